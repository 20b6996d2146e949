//! Heuristics that find secrets in a server's configuration.

use std::path::Path;

use super::server::Source;
use crate::redact::{Secrets, is_secret_name};

/// Collects the values in a server's configuration that could be secret, so that its output can be scrubbed of them.
pub(super) fn secrets_of(source: &Source) -> Secrets {
    let mut secrets = Secrets::default();
    let mut consider = |name: &str, value: &str| {
        let is_plain_word = value.chars().all(|letter| letter.is_ascii_lowercase());
        let looks_harmless = value.len() < 6 || is_plain_word || value.starts_with(['/', '.', '~', '@', '-']);
        if is_secret_name(name) || !looks_harmless {
            // A server may print only part of a multi-line key or of `Bearer TOKEN`, so add the parts too.
            value
                .split_whitespace()
                .filter(|part| part.len() >= 8)
                .chain([value])
                .for_each(|secret| secrets.add(secret));
        }
    };
    match source {
        Source::Child(program) => {
            program.env.iter().for_each(|(name, value)| consider(name, value));
            let is_inherited_secret = |name: &str| is_secret_name(name) && !name.ends_with("PWD");
            program
                .inherited_environment()
                .filter(|(name, _)| is_inherited_secret(name))
                .for_each(|(name, value)| consider(&name, &value));
            // A launcher's first positional argument is the package name, which must stay readable in error messages.
            let is_launcher = ["npx", "uvx", "bunx", "pipx", "node", "python", "python3"]
                .iter()
                .any(|launcher| Path::new(&program.command).ends_with(launcher));
            let package = program.args.iter().position(|word| !word.starts_with('-')).filter(|_| is_launcher);
            let flags = std::iter::once("").chain(
                program.args.iter().map(|word| if word.starts_with('-') && !word.contains('=') { word } else { "" }),
            );
            for (_, (flag, word)) in flags
                .zip(&program.args)
                .enumerate()
                .filter(|(position, (flag, _))| Some(*position) != package || is_secret_name(flag))
            {
                let (name, value) = word
                    .split_once('=')
                    .filter(|(_, value)| !value.trim_matches('=').is_empty())
                    .unwrap_or((flag, word));
                if flag != "--servers" {
                    consider(name, value);
                }
            }
        }
        Source::Http { url, headers, .. } => {
            headers.iter().for_each(|(name, value)| consider(name, value));
            url::Url::parse(url)
                .iter()
                .flat_map(url::Url::query_pairs)
                .for_each(|(name, value)| consider(&name, &value));
        }
        Source::Runner(_, (_, token)) => token.iter().for_each(|token| consider("token", token)),
        _ => {}
    }
    secrets
}
