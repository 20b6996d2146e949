#[path = "../../../actors/src/types/arguments.rs"]
pub mod arguments;

pub mod error {
    pub enum Error {
        Invalid(String),
    }
}
