//! Which server offers what, and under which names.

mod actor;
mod index;
mod keeper;
mod mount;
mod names;
mod shelf;

pub(crate) use actor::Catalog;
pub use actor::Notice;
pub use index::Item;
pub(crate) use index::{Index, Resolution, Target};
pub(crate) use mount::{Mount, Selection, Start};
pub(crate) use shelf::{Shelf, Stock};
