#[path = "../../../actors/src/types/arguments.rs"]
pub mod arguments;

pub mod error {
    pub enum Error {
        Invalid(String),
    }
}

pub mod flow {
    #[derive(Default)]
    pub struct ContextValues {
        pub labels: Vec<std::sync::Arc<str>>,
        pub vouched: bool,
        pub prompted: bool,
    }
}
