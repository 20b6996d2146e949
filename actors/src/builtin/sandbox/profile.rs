//! Which commands run at once, and which never.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

const READING: [&str; 18] = [
    "ls", "cat", "grep", "find", "head", "tail", "file", "stat", "wc", "du", "df", "free", "ps", "uptime", "hostname",
    "uname", "env", "id",
];
/// Each takes so many of [`READING`].
const BUILT_IN: [(&str, usize); 3] = [("minimal", 4), ("readonly", 10), ("diagnostics", 18)];
const DENIED: [&str; 3] = ["rm -rf /", "dd if=/dev/zero", ":(){ :|:& };:"];

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Profile {
    pub auto_approve: Vec<String>,
    pub always_deny: Vec<String>,
}

pub(super) struct Profiles {
    named: Vec<(String, Profile)>,
    default: (String, Profile),
}

fn read(path: &Path) -> Result<(String, Profile), Box<dyn std::error::Error>> {
    let text = std::fs::read_to_string(path)?;
    let members: serde_json::Map<_, _> = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    Ok((path.file_stem().unwrap_or_default().to_string_lossy().into_owned(), serde_json::from_value(members.into())?))
}

fn merge<'a>(list: &mut Vec<String>, more: impl IntoIterator<Item = &'a String>) {
    for entry in more {
        if !list.contains(entry) {
            list.push(entry.clone());
        }
    }
}

fn put(named: &mut Vec<(String, Profile)>, (name, profile): (String, Profile)) {
    match named.iter_mut().find(|(known, _)| *known == name) {
        Some(earlier) => earlier.1 = profile,
        None => named.push((name, profile)),
    }
}

impl Profiles {
    pub fn load(paths: &[PathBuf]) -> Self {
        let mut files = Vec::new();
        for path in paths {
            match read(path) {
                Ok(file) => put(&mut files, file),
                Err(error) => log::warn!("the profile {} is skipped: {error}", path.display()),
            }
        }
        let mut stacked = Profile::default();
        merge(&mut stacked.always_deny, &DENIED.map(String::from));
        for (_, file) in &files {
            merge(&mut stacked.auto_approve, &file.auto_approve);
            merge(&mut stacked.always_deny, &file.always_deny);
        }
        let built_in = |(name, count): (&str, usize)| {
            (
                name.to_owned(),
                Profile {
                    auto_approve: READING[..count].iter().map(ToString::to_string).collect(),
                    always_deny: Vec::new(),
                },
            )
        };
        let stack_name = files.iter().map(|(name, _)| &**name).collect::<Vec<_>>().join("+");
        let mut named = BUILT_IN.map(built_in).to_vec();
        files.into_iter().for_each(|file| put(&mut named, file));
        named.iter_mut().for_each(|(_, profile)| merge(&mut profile.always_deny, &stacked.always_deny));
        let default = if stack_name.is_empty() { named[0].clone() } else { (stack_name, stacked) };
        Self { named, default }
    }

    pub fn names(&self) -> Vec<&str> {
        self.named.iter().map(|(name, _)| &**name).collect()
    }

    pub fn choose(&self, name: Option<&str>) -> Result<(&str, &Profile), String> {
        let wanted = name.unwrap_or(&self.default.0);
        let found = self.named.iter().chain([&self.default]).find(|(known, _)| known == wanted);
        let (name, profile) = found
            .ok_or_else(|| format!("Unknown profile '{wanted:.80}'; the profiles are {}", self.names().join(", ")))?;
        Ok((name, profile))
    }
}
