//! What the users of Senteniel, which Sentinel replaces, rely on.

mod backends;
mod calls;
mod docker_gateway;
mod logical_servers;
mod registration;
mod runner;
