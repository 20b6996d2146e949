//! Logical servers behind one stdio gateway, such as Docker's.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Server;
use super::server::{Provenance, Source};
use crate::catalog::{Selection, StartMode};
use crate::types::error::{Error, Result};
use crate::util::process::Program;

/// A gateway may pull images for minutes before its first answer.
pub(super) const STARTUP_TIMEOUT: Duration = Duration::from_secs(900);

/// The settings of `TOOL_BACKEND=mcp_stdio`, from its environment variables.
#[derive(Clone, PartialEq)]
pub struct StdioGateway {
    /// The program and its arguments. It is never empty.
    pub command: Vec<String>,
    pub default_server: String,
    pub placeholder_url: String,
    pub auto_sync: bool,
    pub markers: BTreeMap<String, Vec<String>>,
    pub prefix_overrides: BTreeMap<String, String>,
    pub strip_prefixes: Vec<String>,
    pub timeout: Option<Duration>,
    pub max_pages: usize,
    /// Variables that the command must not inherit.
    pub private_variables: Vec<String>,
    /// The URL and token of the tool runner that runs the children. If `None`, this process supervises them.
    pub runner: Option<(String, Option<String>)>,
}

/// Checks that the gateway could not parse a server name as a flag, a list or an empty value.
pub(super) fn check_server_name(name: &str) -> Result<()> {
    let is_plain = name.len() <= 64
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
    let advice = "use up to 64 letters, digits, hyphens, underscores and dots, starting with a letter or digit";
    is_plain
        .then_some(())
        .ok_or_else(|| Error::Invalid(format!("{:?} is not a plain server name; {advice}", format!("{name:.80}"))))
}

impl StdioGateway {
    /// Returns a logical server's tool prefix, including the trailing dot.
    pub fn prefix_of(&self, server: &str) -> String {
        let derived = || server.to_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        format!(
            "{}.",
            self.prefix_overrides.get(server).map_or_else(derived, |prefix| prefix.trim_end_matches('.').to_owned())
        )
    }

    /// Returns the values of `flag` in the command.
    fn values_of(&self, flag: &str) -> impl Iterator<Item = &str> {
        let following = self.command.iter().skip(1).map(|word| &**word).chain([""]);
        self.command.iter().zip(following).filter_map(move |(word, next)| {
            if word == flag { Some(next) } else { word.strip_prefix(flag)?.strip_prefix('=') }
        })
    }

    fn has(&self, flag: &str) -> bool {
        self.values_of(flag).next().is_some()
    }

    /// Rejects a command that Docker's gateway would reject, or would interpret dangerously.
    pub fn check(&self) -> Result<(), String> {
        if self.values_of("--servers").any(|names| names.trim_matches([',', ' ']).is_empty()) {
            return Err(
                "an empty --servers switches on the gateway's tools that add servers; name some, or leave the flag out"
                    .into(),
            );
        }
        match ["--profile", "--enable-all-servers"].into_iter().find(|flag| self.has(flag) && self.has("--servers")) {
            Some(flag) => Err(format!("the gateway does not take --servers together with {flag}; keep one of them")),
            None => Ok(()),
        }
    }

    pub(super) fn chooses_servers(&self) -> bool {
        ["--servers", "--enable-all-servers", "--profile"].iter().any(|flag| self.has(flag))
    }

    /// Builds the gateway's command. Adds `--servers` for `server`, unless the command already chooses its servers.
    pub(super) fn program(&self, server: Option<&str>) -> Program {
        let choice = server
            .filter(|_| !self.chooses_servers())
            .into_iter()
            .flat_map(|server| ["--servers".into(), server.into()]);
        let mut words = self.command.iter().cloned().chain(choice);
        Program {
            command: words.next().unwrap_or_default(),
            args: words.collect(),
            inherits_environment: true,
            private_variables: self.private_variables.clone(),
            ..Program::default()
        }
    }

    fn selection_of(&self, server: &str) -> Selection {
        let configured =
            [server, "*"].into_iter().find_map(|key| self.markers.get(key).filter(|markers| !markers.is_empty()));
        let words = server.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| word.len() >= 3);
        match configured {
            Some(markers) => Selection::Marked { markers: markers.clone(), all_if_none: false },
            None if server == self.default_server => Selection::default(),
            None => Selection::Marked { markers: words.map(str::to_owned).collect(), all_if_none: true },
        }
    }

    pub(super) fn server(&self, name: &str, is_synced: bool) -> Server {
        let program = self.program(Some(name).filter(|name| *name != self.default_server));
        let source = match &self.runner {
            Some(runner) => Source::Runner(
                shlex::try_join(std::iter::once(&program.command).chain(&program.args).map(|word| &**word))
                    .unwrap_or_default(),
                runner.clone(),
            ),
            None => Source::Child(program),
        };
        let server = Server::new(name, source);
        let stripped = self.strip_prefixes.iter().filter(|_| name == self.default_server);
        Server {
            prefix: self.prefix_of(name),
            aliases: stripped.map(|prefix| format!("{prefix}.")).collect(),
            selection: self.selection_of(name),
            timeout: self.timeout.unwrap_or(server.timeout),
            startup_timeout: STARTUP_TIMEOUT,
            max_pages: self.max_pages,
            start: if is_synced {
                StartMode::Eager
            } else if self.auto_sync {
                StartMode::OnDemand
            } else {
                StartMode::OnSync
            },
            provenance: Provenance::Logical(self.placeholder_url.clone()),
            ..server
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl StdioGateway {
        fn command_of(&self, server: &str) -> Vec<String> {
            let Source::Child(Program { command, args, .. }) = self.server(server, true).source else {
                panic!("not a child")
            };
            [vec![command], args].concat()
        }
    }

    fn gateway(command: &str) -> StdioGateway {
        StdioGateway {
            command: command.split(' ').map(str::to_owned).collect(),
            default_server: "gateway".into(),
            placeholder_url: String::new(),
            auto_sync: true,
            markers: BTreeMap::new(),
            prefix_overrides: [("github-official".into(), "gh".into())].into(),
            strip_prefixes: Vec::new(),
            timeout: None,
            runner: None,
            max_pages: 100,
            private_variables: Vec::new(),
        }
    }

    #[test]
    fn a_server_is_chosen_only_where_the_command_has_not() {
        assert_eq!(gateway("gw run").command_of("a"), ["gw", "run", "--servers", "a"]);
        assert_eq!(gateway("gw run").command_of("gateway"), ["gw", "run"]);
        for command in ["gw --servers=x", "gw --servers x", "gw --enable-all-servers", "gw --profile p"] {
            assert_eq!(gateway(command).command_of("a").join(" "), command);
        }
    }

    #[test]
    fn a_prefix_is_its_override_or_the_name_made_plain() {
        assert_eq!(
            ["github-official", "OpenBnB-airbnb"].map(|name| gateway("gw").prefix_of(name)),
            ["gh.", "openbnb_airbnb."]
        );
    }

    #[test]
    fn a_name_cannot_smuggle_in_a_flag_or_a_list() {
        for name in ["", "--enable-all-servers", "a,b", "a b", "a=b"] {
            assert!(check_server_name(name).is_err(), "{name}");
        }
    }
}
