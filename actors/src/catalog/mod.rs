//! Which server offers what, and under which names.

mod actor;
mod index;
mod keeper;
mod mount;
mod names;
mod notice;
mod shelf;

pub(crate) use actor::Catalog;
pub use index::Item;
pub(crate) use index::{Index, Resolution, Target};
pub(crate) use mount::{Mount, Selection, Start};
pub use notice::Notice;
pub(crate) use shelf::{Shelf, Stock};
