//! The variables that hold Sentinel's own secrets. The child of `MCP_STDIO_CMD` inherits all the others.

use std::cell::RefCell;

use sentinel_actors::internal::{KeyHash, NamedKey};

use super::file::File;
use super::{expand, variable};

pub fn variables(file: &File, keys: &[NamedKey]) -> Vec<String> {
    let secrets = file.keys.iter().flatten().filter_map(|(_, key)| key.secret.as_ref());
    let webhook = file.approvals.webhook.iter().flat_map(|hook| [Some(&hook.url), hook.secret.as_ref()]).flatten();
    let audit = file.audit.url.iter().chain(file.audit.headers.values());
    let oauth = file.servers.values().filter_map(|server| server.oauth.as_ref()?.get_ref().client_secret.as_ref());
    let secrets = secrets.chain(oauth).chain(file.auth.oidc.iter().flat_map(|oidc| &oidc.client_secret));
    let names = RefCell::new(Vec::new());
    for text in secrets.chain(webhook).chain(audit).chain(&file.model.api_key) {
        let _ = expand::expand(text.get_ref(), |name| {
            names.borrow_mut().push(name.to_owned());
            Some(String::new())
        });
    }
    let mut names = names.into_inner();
    // The config may hold only a key's hash, so keys are also looked for by value.
    let admin = variable("SENTINEL_ADMIN_KEY").map(|key| KeyHash::of(key.trim()));
    let hashes: Vec<_> = keys.iter().flat_map(|key| key.hashes.iter().copied()).chain(admin).collect();
    for (name, value) in std::env::vars_os() {
        let value = KeyHash::of(value.to_string_lossy().trim());
        names.extend(name.into_string().ok().filter(|_| hashes.iter().any(|hash| hash.matches(&value))));
    }
    if variable("DATABASE_URL").is_some_and(|url| url.trim().starts_with("postgres")) {
        names.push("PGPASSWORD".into());
    }
    names.sort_unstable();
    names.dedup();
    names
}
