//! The catalogue of every server's tools, prompts and resources, and the names that they are called by.

mod actor;
pub(crate) mod docker;
mod freshness;
mod index;
mod item;
pub(crate) mod links;
mod mount;
pub(crate) mod names;
mod notice;
mod preview;
mod refresher;
mod selection;
mod server_listing;
mod uris;
mod waiting;

pub(crate) use actor::{Catalog, DEFAULT_STARTUP_WAIT};
pub(crate) use index::Index;
pub use item::Item;
pub(crate) use item::{Resolution, Target};
pub(crate) use mount::{Mount, StartMode};
pub use names::as_clients_spell;
pub use notice::Notice;
pub(crate) use selection::Selection;
pub(crate) use server_listing::{ListingState, ServerListing};
