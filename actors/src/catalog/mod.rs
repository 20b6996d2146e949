//! The catalogue of every server's tools, prompts and resources, and the names that they are called by.

mod actor;
mod index;
mod mount;
pub(crate) mod names;
mod notice;
mod refresher;
mod server_listing;

pub(crate) use actor::Catalog;
pub use index::Item;
pub(crate) use index::{Index, Resolution, Target};
pub(crate) use mount::{Mount, Selection, StartMode};
pub use notice::Notice;
pub(crate) use server_listing::{ListingState, ServerListing};
