//! What Sentinel's own front ends need from the runtime, as one small handle for each concern.
//! None of this is a stable interface.

mod calls;
mod catalog;
mod config;
mod contexts;
mod history;
mod jobs;
mod logins;
mod node;
mod policy;

pub use catalog::ServerInfo;
pub use logins::LoginInfo;
pub use policy::{ExplainRequest, RuleStats};

use super::{Runtime, RuntimeInner};

macro_rules! handles {
    ($($method:ident: $handle:ident),*) => {
        $(
            #[derive(Clone, Copy)]
            pub struct $handle<'a>(&'a RuntimeInner);
        )*

        #[doc(hidden)]
        impl Runtime {
            $(pub fn $method(&self) -> $handle<'_> {
                $handle(&self.0)
            })*
        }
    };
}

handles! {
    calls: CallsApi,
    catalog: CatalogApi,
    config: ConfigApi,
    contexts: ContextsApi,
    history: HistoryApi,
    jobs: JobsApi,
    logins: LoginsApi,
    node: NodeApi,
    policy: PolicyApi
}
