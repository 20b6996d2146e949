//! Profiles list the commands that run without approval and the commands that are always denied.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

const READ_ONLY_COMMANDS: [&str; 18] = [
    "ls", "cat", "grep", "find", "head", "tail", "file", "stat", "wc", "du", "df", "free", "ps", "uptime", "hostname",
    "uname", "env", "id",
];
/// Each built-in profile's name, and how many commands it takes from the start of [`READ_ONLY_COMMANDS`].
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
    let bytes = std::fs::read(path)?;
    // A byte order mark selects UTF-16, which PowerShell and Notepad write.
    let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    let members: serde_json::Map<_, _> = jsonc_parser::parse_to_serde_value(&text, &Default::default())?;
    Ok((path.file_stem().unwrap_or_default().to_string_lossy().into_owned(), serde_json::from_value(members.into())?))
}

fn merge<'a>(list: &mut Vec<String>, more: impl IntoIterator<Item = &'a String>) {
    for entry in more {
        if !list.contains(entry) {
            list.push(entry.clone());
        }
    }
}

fn upsert(named: &mut Vec<(String, Profile)>, (name, profile): (String, Profile)) {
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
                Ok(file) => upsert(&mut files, file),
                Err(error) => log::warn!("the profile {} is skipped: {error}", path.display()),
            }
        }
        let mut merged = Profile::default();
        merge(&mut merged.always_deny, &DENIED.map(String::from));
        for (_, file) in &files {
            merge(&mut merged.auto_approve, &file.auto_approve);
            merge(&mut merged.always_deny, &file.always_deny);
        }
        let built_in = |(name, count): (&str, usize)| {
            (
                name.to_owned(),
                Profile {
                    auto_approve: READ_ONLY_COMMANDS[..count].iter().map(ToString::to_string).collect(),
                    always_deny: Vec::new(),
                },
            )
        };
        let merged_name = files.iter().map(|(name, _)| &**name).collect::<Vec<_>>().join("+");
        let mut named = BUILT_IN.map(built_in).to_vec();
        files.into_iter().for_each(|file| upsert(&mut named, file));
        named.iter_mut().for_each(|(_, profile)| merge(&mut profile.always_deny, &merged.always_deny));
        let default = if merged_name.is_empty() { named[0].clone() } else { (merged_name, merged) };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_loads_however_it_was_saved() {
        let text = "\u{feff}{\r\n  // Never.\r\n  \"always_deny\": [\"shred é\",],\r\n}\r\n";
        let wide = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        for bytes in [text.into(), text.replace("\r\n", "\r").into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
            std::fs::write(&path, bytes).unwrap();
            assert_eq!(read(&path).unwrap().1.always_deny, ["shred é"]);
        }
    }
}
