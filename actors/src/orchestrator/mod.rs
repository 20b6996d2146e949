//! Agent runs. An orchestrator is a stateless function from the steps so far to the next move. The stored steps are
//! therefore a complete checkpoint, and any node can resume a run from them.

mod actor;
mod calling;
mod chat;
mod crew;
mod direct;
mod graph;
mod model;
mod moves;
mod record;
mod runs;
mod settings;
mod step;
mod style;
mod task;
mod thinking;
mod tool_globs;

pub use chat::Chat;
pub use crew::Crew;
pub use graph::Graph;
pub use model::Model;
pub use moves::{Move, Orchestrator, Turn};
pub use record::{Budget, RunRecord, RunRequest, RunStatus};
pub(crate) use runs::Runs;
pub use settings::RunSettings;
pub use step::{RunStep, StepKind};
pub use style::Style;
pub use task::typed_arguments;
