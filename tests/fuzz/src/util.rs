#[path = "../../../actors/src/util/lock.rs"]
pub mod lock;
#[path = "../../../actors/src/util/paths.rs"]
pub mod paths;
#[path = "../../../actors/src/util/random.rs"]
pub mod random;
