use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::builtin::hosted::{Hosted, Invoker, Tool};
use crate::builtin::pets::PetSettings;
use crate::builtin::sandbox::SandboxSettings;
use crate::catalog::{Selection, StartMode};
use crate::gateway::{InstanceSettings, OAuthSettings, UpstreamSettings};
use crate::protocol::mcp::Revision;
use crate::util::process::{Confinement, Program};

/// A server of tools, and how Sentinel reaches it. Its tools are named `NAME.tool`.
///
/// ```
/// use sentinel_actors::Server;
///
/// let files = Server::stdio("files", "npx", ["-y", "@modelcontextprotocol/server-filesystem", "/srv/docs"]);
/// let issues = Server::http("issues", "http://127.0.0.1:9000/mcp").header("Authorization", "Bearer …");
/// ```
#[derive(Clone, PartialEq)]
#[must_use]
pub struct Server {
    pub(super) name: String,
    pub(super) source: Source,
    pub(super) prefix: String,
    pub(super) aliases: Vec<String>,
    pub(super) selection: Selection,
    pub(super) timeout: Duration,
    pub(super) startup_timeout: Duration,
    pub(super) health_interval: Duration,
    pub(super) max_in_flight: usize,
    pub(super) max_pages: usize,
    pub(super) revision: Option<Revision>,
    pub(super) start: StartMode,
    pub(super) pins: bool,
    pub(super) root: Option<String>,
    pub(super) instances: InstanceSettings,
    pub(super) oauth: Option<OAuthSettings>,
    pub(super) provenance: Provenance,
}

#[derive(Clone, PartialEq)]
pub(super) enum Source {
    Child(Program),
    /// A shell-quoted command, and the URL and token of the tool runner that runs it.
    Runner(String, (String, Option<String>)),
    Http {
        url: String,
        headers: BTreeMap<String, String>,
        sse: bool,
    },
    Files(PathBuf),
    Mock,
    Hosted(Hosted),
    AgentTools,
    Polls,
    Sandbox(SandboxSettings),
    Pets(PetSettings),
    /// The server's configuration could not be resolved, for this reason.
    Broken(String),
}

#[derive(Clone, PartialEq)]
pub(super) enum Provenance {
    /// Configured by the operator, so the API cannot replace it.
    Configured,
    /// Built into Sentinel, or implied by `TOOL_BACKEND`.
    Implied,
    /// Added by `registerMcpServer`.
    Registered,
    /// One of the servers behind `MCP_STDIO_CMD`, shown with this URL.
    Logical(String),
}

pub(super) fn clash(one: &Server, other: &Server) -> bool {
    one.name == other.name || (one.prefix == other.prefix && !one.prefix.is_empty())
}

/// A registered server replaces an implied one of the same name or prefix, but never a configured one.
pub(super) fn add_registered(servers: &mut Vec<Server>, registered: impl IntoIterator<Item = Server>) {
    for server in registered {
        if !servers.iter().any(|other| other.provenance == Provenance::Configured && clash(other, &server)) {
            servers.retain(|other| !clash(other, &server));
            servers.push(server);
        }
    }
}

impl Server {
    pub(super) fn new(name: impl Into<String>, source: Source) -> Self {
        let name = name.into();
        Self {
            prefix: format!("{name}."),
            name,
            source,
            aliases: Vec::new(),
            selection: Selection::default(),
            timeout: Duration::from_secs(600),
            startup_timeout: Duration::from_secs(120),
            health_interval: Duration::from_secs(15),
            max_in_flight: 512,
            max_pages: 100,
            revision: None,
            start: StartMode::Eager,
            pins: true,
            root: None,
            instances: InstanceSettings::default(),
            oauth: None,
            provenance: Provenance::Configured,
        }
    }

    pub(super) fn settings(&self, max_message_size: usize) -> UpstreamSettings {
        let Self { timeout, startup_timeout, health_interval, max_pages, revision, .. } = *self;
        UpstreamSettings { max_message_size, timeout, startup_timeout, health_interval, max_pages, revision }
    }

    /// Whether the server is given the list of Sentinel's own files when it is mounted, in order to hide them.
    pub(super) fn hides_own_files(&self) -> bool {
        matches!(self.source, Source::Files(_) | Source::Sandbox(_)) || self.is_confined()
    }

    pub(super) fn is_confined(&self) -> bool {
        matches!(&self.source, Source::Child(program) if program.confinement.is_some())
    }

    /// An MCP server that Sentinel runs as a child process and supervises.
    pub fn stdio(
        name: impl Into<String>,
        command: impl Into<String>,
        args: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        Self::new(
            name,
            Source::Child(Program {
                command: command.into(),
                args: args.into_iter().map(Into::into).collect(),
                ..Program::default()
            }),
        )
    }

    /// An MCP server at a URL, over streamable HTTP or the older HTTP+SSE.
    pub fn http(name: impl Into<String>, url: impl Into<String>) -> Self {
        Self::new(name, Source::Http { url: url.into(), headers: BTreeMap::new(), sse: false })
    }

    /// The built-in `fs.*` tools, confined to `folder`, which agents see as `/sandbox`.
    pub fn files(folder: impl Into<PathBuf>) -> Self {
        Self::new("sandbox", Source::Files(folder.into())).prefix("fs").implied()
    }

    /// Tools that your program runs itself.
    pub fn from_tools(name: impl Into<String>, tools: impl IntoIterator<Item = Tool>) -> Self {
        Self::new(name, Source::Hosted(Hosted::of_tools(tools)))
    }

    /// Passes every call of `NAME.anything` to your program, so that Sentinel opens no connection.
    pub fn from_invoker(name: impl Into<String>, invoker: impl Invoker) -> Self {
        Self::new(name, Source::Hosted(Hosted::of_invoker(invoker)))
    }

    /// The four `mcp_sentinel_*` tools, with which an agent starts and follows poll tasks.
    pub fn poll_tools() -> Self {
        // `attach` waits for as long as a task lasts.
        Self {
            max_in_flight: 4096,
            ..Self::new("sentinel-poll", Source::Polls).prefix("").timeout(Duration::from_secs(30 * 24 * 3600))
        }
    }

    /// Sets a variable for a stdio server, which otherwise gets a minimal environment.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        if let Source::Child(program) = &mut self.source {
            program.env.insert(name.into(), value.into());
        }
        self
    }

    /// Sets the working folder of a stdio server.
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        if let Source::Child(program) = &mut self.source {
            program.cwd = Some(folder.into());
        }
        self
    }

    /// Says from which absolute folder the server takes relative paths, so that [`Rule::paths`](crate::Rule::paths)
    /// can tell where they lead.
    pub fn root(self, folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        Self { root: Some(std::path::absolute(&folder).unwrap_or(folder).to_string_lossy().into_owned()), ..self }
    }

    /// Sets a header on every request to an HTTP server.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        if let Source::Http { headers, .. } = &mut self.source {
            headers.insert(name.into(), value.into());
        }
        self
    }

    /// Names its tools `PREFIX.tool`. With `""` they keep their own names, and the server also receives
    /// the names that no server lists.
    pub fn prefix(self, prefix: &str) -> Self {
        let dot = if prefix.is_empty() || prefix.ends_with('.') { "" } else { "." };
        Self { prefix: format!("{prefix}{dot}"), ..self }
    }

    /// Sets whether an MCP server's tools are withheld when their definitions change. The default is `true`.
    pub fn pin(self, pins: bool) -> Self {
        Self { pins, ..self }
    }

    /// Sets the timeout of each call. The default is ten minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

/// Further options, used by the config file and Senteniel's environment variables.
#[doc(hidden)]
impl Server {
    pub fn broken(name: impl Into<String>, why: String) -> Self {
        Self::new(name, Source::Broken(why))
    }

    pub fn sandbox(settings: SandboxSettings) -> Self {
        // A script keeps its in-flight slot while it proposes its session. The session needs no slot until it runs.
        Self {
            max_in_flight: 16,
            ..Self::new("sentinel-sandbox", Source::Sandbox(settings)).prefix("").timeout(Duration::from_secs(3600))
        }
    }

    pub fn agent_tools() -> Self {
        Self::new("agent", Source::AgentTools)
    }

    pub fn is_agent_tools(&self) -> bool {
        self.source == Source::AgentTools
    }

    pub fn is_sandbox(&self) -> bool {
        matches!(self.source, Source::Sandbox(_))
    }

    pub fn pets(settings: PetSettings) -> Self {
        Self::new("open-pets", Source::Pets(settings)).prefix("")
    }

    pub fn mocks() -> [Self; 2] {
        [
            Self::new("sandbox", Source::Mock).prefix("fs").implied(),
            Self::new("mock", Source::Mock).prefix("").implied(),
        ]
    }

    pub fn implied(self) -> Self {
        Self { provenance: Provenance::Implied, ..self }
    }

    pub fn renamed(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn instances(self, instances: InstanceSettings) -> Self {
        Self { instances, ..self }
    }

    pub fn oauth(self, settings: OAuthSettings) -> Self {
        Self { oauth: Some(settings), ..self }
    }

    pub fn search_path(mut self, folders: &[PathBuf]) -> Self {
        if let Source::Child(program) = &mut self.source {
            program.search_path = folders.into();
        }
        self
    }

    pub fn confined(mut self, confinement: Confinement) -> Self {
        if let Source::Child(program) = &mut self.source {
            program.confinement = Some(confinement);
        }
        self
    }

    /// Says where a confined server's private home is kept.
    pub fn data_folder(mut self, folder: &std::path::Path) -> Self {
        if let Source::Child(Program { confinement: Some(confinement), .. }) = &mut self.source {
            confinement.homes = folder.join("confined");
        }
        self
    }

    pub fn over_sse(mut self) -> Self {
        if let Source::Http { sse, .. } = &mut self.source {
            *sse = true;
        }
        self
    }

    pub fn tools(self, only: Option<Vec<String>>, except: Vec<String>) -> Self {
        Self { selection: Selection::Named { only, except }, ..self }
    }

    pub fn startup_timeout(self, startup_timeout: Duration) -> Self {
        Self { startup_timeout, ..self }
    }

    pub fn health_interval(self, health_interval: Duration) -> Self {
        Self { health_interval, ..self }
    }

    pub fn max_in_flight(self, max_in_flight: usize) -> Self {
        Self { max_in_flight, ..self }
    }

    pub fn revision(self, revision: Revision) -> Self {
        Self { revision: Some(revision), ..self }
    }
}
