//! `sentinel hook`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use sentinel_actors::json::{Object, Raw};

use super::hook_answer::{Connection, answer_event, deny_on_panic};
use super::{Api, Global, hook_settings};
use crate::hook::Agent;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Options {
    /// The agent whose event is on standard input
    #[arg(required = true)]
    agent: Option<Agent>,
    #[command(subcommand)]
    action: Option<hook_settings::Action>,
}

impl Options {
    pub fn answers_an_event(&self) -> bool {
        self.action.is_none()
    }
}

pub async fn run(global: Global, Options { agent, action }: Options) -> Result<ExitCode> {
    match action {
        Some(action) => hook_settings::run(&global, action),
        None => {
            deny_on_panic();
            Ok(answer_event(agent.context("name the agent")?, Api::as_agent(&global)).await)
        }
    }
}

impl Connection for Api {
    async fn ask(&self, query: &str, variables: Object<'_>) -> Result<Raw> {
        Self::ask(self, query, variables).await
    }

    fn is_at(&self, url: &str) -> bool {
        self.served().is_some_and(|served| served.is_at(url))
    }

    async fn close(self) {
        Self::close(self).await;
    }
}
