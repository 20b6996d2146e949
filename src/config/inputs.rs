//! The files that shape the config without being part of it. A tool that could change one could change the policy.

use std::path::PathBuf;

use super::expand;
use super::import::Entry;
use super::source::Source;

/// The files that the config and the imported servers read, and those that a later start would take for the config.
pub fn files(source: &Source, imported: &[Entry]) -> Vec<PathBuf> {
    let mut files = super::locate::usual_places();
    let of_entry =
        |entry: &Entry| Some(Source { path: entry.file.clone(), text: entry.to_toml().ok()?, is_derived: true });
    for source in imported.iter().filter_map(of_entry).collect::<Vec<_>>().iter().chain([source]) {
        let table: toml::Table = source.parse_toml().unwrap_or_default();
        table.iter().for_each(|(key, value)| collect(source, key, value, &mut files));
    }
    files
}

fn collect(source: &Source, key: &str, value: &toml::Value, files: &mut Vec<PathBuf>) {
    match value {
        toml::Value::String(text) => {
            let whole = ["env_file", "profiles"].contains(&key).then(|| expand::from_environment(text).ok()).flatten();
            let references = text.split("${file:").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
            files.extend(references.chain(whole.as_deref()).filter_map(|path| source.resolve(path).ok()));
        }
        toml::Value::Array(items) => items.iter().for_each(|item| collect(source, key, item, files)),
        toml::Value::Table(members) => members.iter().for_each(|(key, member)| collect(source, key, member, files)),
        _ => {}
    }
}
