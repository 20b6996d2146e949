//! Drives the real `sentinel` binary, as its users do.
//!
//! With `SENTINEL_TEST_POSTGRES` set to a server's URL, every test gets a database of its own there.

// In a test's helpers, as in a test, a failed unwrap is a failed test.
#![allow(clippy::unwrap_used)]

mod access;
mod bad_requests;
mod bounds;
mod children;
mod commands;
mod compatibility;
mod config;
mod config_secrets;
mod files;
mod fixture;
mod flow;
mod hooks;
mod import;
mod init;
mod limits;
mod mcp_approval;
mod mcp_http;
mod mcp_stdio;
mod operator;
mod policy;
mod polls;
mod promises;
mod protocol;
mod readme;
mod reload;
mod rules;
mod runs;
mod senteniel;
mod shutdown;
mod sign_in;
mod support;
mod team;
mod tool_search;
mod upstreams;
