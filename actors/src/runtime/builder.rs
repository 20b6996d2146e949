use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use actix::{Arbiter, System};
use tokio::sync::oneshot;

use super::mounting::MountFactory;
use super::{Lifespan, Runtime, RuntimeInner, Server, ServerRegistry, Setup, data};
use crate::audit::{self, AuditSink, LiveCalls, NamedSink, SinkWorkers, Webhook};
use crate::call::Calls;
use crate::catalog::Catalog;
use crate::gateway::{Gateways, OAuthServices};
use crate::lease::Heartbeat;
use crate::lease::node::NodeLease;
use crate::ledger::keyring::{Keyring, SecretKey};
use crate::ledger::{Database, Ledger, LedgerSettings};
use crate::orchestrator::{Budget, Model, Orchestrator, Runs};
use crate::policy::{Policy, PolicyHandle};
use crate::poll::{Notifier, PollRecord, Polls};
use crate::throttle::Limit;
use crate::types::error::{Error, Result};

/// Describes a [`Runtime`] before it starts.
#[must_use]
pub struct Builder {
    data_folder: PathBuf,
    database: Option<Database>,
    secret_key: Option<SecretKey>,
    flush_always: bool,
    lifespan: Lifespan,
    setup: Setup,
    poll_notifiers: Vec<Notifier>,
    sinks_to_start: Vec<NamedSink>,
    webhook: Option<Webhook>,
    retain: Option<Duration>,
}

impl Runtime {
    /// Starts describing a runtime that keeps its key, and by default its ledger, in `data_folder`.
    pub fn builder(data_folder: impl Into<PathBuf>) -> Builder {
        Builder::new(data_folder.into())
    }
}

impl Builder {
    fn new(data_folder: PathBuf) -> Self {
        Self {
            data_folder,
            database: None,
            secret_key: None,
            flush_always: false,
            lifespan: Lifespan::Long,
            setup: Setup::default(),
            poll_notifiers: Vec::new(),
            sinks_to_start: Vec::new(),
            webhook: None,
            retain: None,
        }
    }

    /// Keeps the ledger here rather than in the data folder.
    pub fn database(self, database: Database) -> Self {
        Self { database: Some(database), ..self }
    }

    /// Uses this key rather than the file `secret.key` in the data folder.
    pub fn secret_key(self, key: SecretKey) -> Self {
        Self { secret_key: Some(key), ..self }
    }

    /// Flushes every commit to disk. Otherwise a commit survives the process, and only the steps of held calls
    /// are sure to survive a power cut.
    pub fn flush_every_commit(self, flush_always: bool) -> Self {
        Self { flush_always, ..self }
    }

    /// Adds a server of tools.
    pub fn server(mut self, server: Server) -> Self {
        self.setup.servers.push(server);
        self
    }

    /// Sets the rules. Without any, every call is blocked that a built-in's own rules do not decide.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.setup.policy = policy;
        self
    }

    /// Adds a limit on rate or concurrency.
    pub fn limit(mut self, limit: Limit) -> Self {
        self.setup.limits.push(limit);
        self
    }

    /// Calls `notifier` whenever a poll task ends. It runs on one of Sentinel's threads, and must not block.
    pub fn on_poll_end(mut self, notifier: impl Fn(&PollRecord) + Send + Sync + 'static) -> Self {
        self.poll_notifiers.push(Arc::new(notifier));
        self
    }

    /// Sets the model that agent runs use. Without one, only tasks that spell out their call can be run.
    pub fn model(mut self, model: Model) -> Self {
        self.setup.runs.model = Some(model);
        self
    }

    /// Adds an orchestrator of your own. Its runs go on after a restart in a runtime that has one of the same name.
    pub fn orchestrator(mut self, name: impl Into<String>, orchestrator: impl Orchestrator) -> Self {
        self.setup.runs.custom.insert(name.into(), Arc::new(orchestrator));
        self
    }

    /// Sets what each run may spend.
    pub fn run_budget(mut self, budget: Budget) -> Self {
        self.setup.runs.budget = budget;
        self
    }

    /// Sets how long a held call waits for a person; by default, 24 hours.
    pub fn approvals_expire(mut self, after: Duration) -> Self {
        self.setup.approvals_expire = after;
        self
    }

    /// Sets the longest [grant](crate::GrantRequest) for a rule that sets none; by default, 8 hours. Zero forbids grants.
    pub fn max_grant(mut self, longest: Duration) -> Self {
        self.setup.max_grant = longest;
        self
    }

    /// Puts principals in a group, which a rule names as `group:NAME`.
    pub fn group(mut self, name: &str, members: impl IntoIterator<Item: Into<String>>) -> Self {
        members.into_iter().for_each(|member| self.setup.access.add_to_group(member.into(), name));
        self
    }

    /// Copies history to a sink. The ledger remembers how far the sink of each name has come; a new one starts at the beginning.
    pub fn audit_sink(mut self, name: impl Into<String>, sink: impl AuditSink) -> Self {
        self.sinks_to_start.push(NamedSink::new(name.into(), sink));
        self
    }

    /// Prunes history, and runs that have ended, once they are this old. By default they are kept for ever.
    pub fn retain(self, span: Duration) -> Self {
        Self { retain: Some(span), ..self }
    }

    #[doc(hidden)]
    pub fn webhook(self, webhook: Webhook) -> Self {
        Self { webhook: Some(webhook), ..self }
    }

    #[doc(hidden)]
    pub fn setup(self, setup: Setup, lifespan: Lifespan) -> Self {
        Self { setup, lifespan, ..self }
    }

    /// Opens the ledger and starts the actors. Servers start in the background.
    pub async fn start(self) -> Result<Runtime> {
        let (started, runtime) = oneshot::channel();
        let thread = std::thread::Builder::new().name("sentinel-actors".into()).spawn(move || {
            let system = System::new();
            let assembled = system.block_on(self.assemble());
            if assembled.is_err() {
                System::current().stop();
            }
            drop(started.send(assembled));
            let _ = system.run();
        });
        thread.map_err(|error| Error::Unavailable(format!("cannot start a thread: {error}")))?;
        runtime.await.map_err(|_| Error::Unavailable("Sentinel failed while it started".into()))?
    }

    async fn assemble(self) -> Result<Runtime> {
        let Self {
            data_folder,
            database,
            secret_key,
            flush_always,
            lifespan,
            setup,
            poll_notifiers,
            mut sinks_to_start,
            webhook,
            retain,
        } = self;
        let sinks: Vec<_> = sinks_to_start.iter().map(|sink| sink.name.clone()).collect();
        if let Some((_, name)) = sinks.iter().enumerate().find(|(place, name)| sinks[..*place].contains(name)) {
            return Err(Error::Invalid(format!("two audit sinks are named {name}; rename one")));
        }
        let database = match database {
            Some(database) => database,
            None => {
                data::create_folder(&data_folder).map(|()| Database::sqlite(data_folder.join(data::DATABASE_FILE)))?
            }
        };
        let key = secret_key.map_or_else(|| data::secret_key(&data_folder, &database), Ok)?;
        let own_files = [Some(&*data_folder), database.file()].into_iter().flatten().map(PathBuf::from).collect();
        let presence = data::create_folder(&data_folder).is_ok().then(|| data_folder.join(crate::lease::NODES_FOLDER));

        let (here, writer) = (Arbiter::current(), Arbiter::new());
        let has_exited = &|database_id: &str, node| crate::lease::has_exited(&data_folder, database_id, node);
        let settings = LedgerSettings { database, flush_always, has_exited };
        let ledger = Ledger::open(settings, Arc::new(Keyring::new(&key)), &writer.handle())?;
        let lease = Arc::new(NodeLease::new(ledger.clone(), presence));
        let heartbeat = Heartbeat::start(&here, lease.clone());
        let (catalog, gateways) = (Catalog::start(&here, ledger.clone()), Gateways::start(&here));
        let policy = PolicyHandle::start(&here);
        let calls = Calls::start(&here, catalog, policy, ledger.clone(), lifespan == Lifespan::Long);
        // Thousands of timers get a thread of their own, away from the children's input and output.
        let jobs = Arbiter::new().handle();
        let polls = Polls::new(jobs.clone(), calls.clone(), setup.polls.clone());
        let runs = Runs::new(jobs, calls.clone(), setup.runs.clone());
        let public_url = setup.public_url.clone().map(Arc::new).into();
        let oauth = Arc::new(OAuthServices { ledger: ledger.clone(), public_url, refreshes: Default::default() });
        let registry = ServerRegistry::start(
            calls.pipeline.clone(),
            own_files,
            MountFactory::new(
                gateways.clone(),
                calls.clone(),
                polls.clone(),
                lifespan,
                setup.sole_client.clone(),
                oauth.clone(),
            ),
        );
        let applied = registry.apply(setup).await;
        // The first renewal marks the calls that a dead node of this machine left running as unknown.
        heartbeat.lease_state().await;
        if let Err(error) = applied {
            heartbeat.release().await;
            return Err(error);
        }
        polls.follow(lifespan == Lifespan::Long, poll_notifiers);
        runs.follow(lifespan == Lifespan::Long, retain);
        let sink_workers = SinkWorkers::default();
        sinks_to_start.extend(webhook.map(|webhook| webhook.into_sink(ledger.clone())));
        for sink in sinks_to_start {
            sink_workers.add(sink, &ledger, &calls.pipeline.metrics).await;
        }
        if lifespan == Lifespan::Long {
            let watcher = lease.clone();
            tokio::spawn(async move { watcher.watch_peers().await });
            retain.map(|retain| tokio::spawn(audit::prune_periodically(ledger.clone(), retain, sinks, Runs::KIND)));
        }
        Ok(Runtime(Arc::new(RuntimeInner {
            calls,
            polls,
            runs,
            registry,
            gateways,
            oauth,
            sink_workers,
            live: LiveCalls::new(ledger),
            lease,
            heartbeat,
            ledger_thread: writer.handle(),
            system: System::current(),
        })))
    }
}
