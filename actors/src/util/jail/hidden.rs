//! The paths hidden from scripts and confined servers: credentials and Sentinel's own files.

use std::path::{Path, PathBuf};

#[rustfmt::skip]
const HOME_CREDENTIALS: &[&str] = &[
    ".ssh", ".gnupg", ".aws", ".azure", ".oci", ".kube", ".docker", ".terraform.d", ".vault-token", ".netrc", ".git-credentials", ".npmrc", ".pypirc",
    ".pgpass", ".my.cnf", ".s3cfg", ".env", ".password-store", ".pki", ".cargo/credentials", ".cargo/credentials.toml", ".m2/settings.xml",
    ".bash_history", ".zsh_history", ".mozilla", ".claude", ".claude.json", ".codex", ".cursor", ".gemini", ".cache/huggingface/token",
    ".config/gcloud", ".config/gh", ".config/git/credentials", ".config/rclone", ".config/op", ".config/sops", ".config/Claude", ".config/OpenPets",
    ".config/chromium", ".config/google-chrome", ".config/sentinel", ".local/share/keyrings", ".local/share/sentinel",
    ".copilot", ".config/github-copilot", ".config/opencode", ".local/share/opencode",
];

#[rustfmt::skip]
const SYSTEM_CREDENTIALS: &[&str] = &[
    "/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private", "/etc/pki/tls/private", "/etc/krb5.keytab",
    "/etc/ssh/ssh_host_rsa_key", "/etc/ssh/ssh_host_ecdsa_key", "/etc/ssh/ssh_host_ed25519_key", "/run/secrets", "/run/credentials", "/run/user",
];

/// The hidden paths, with symbolic links resolved. Some of them may not exist.
pub(crate) struct HiddenPaths(Vec<PathBuf>);

impl HiddenPaths {
    /// Collects the paths to hide. This runs for each jail, because credential files can be added or removed.
    pub fn collect(own_files: &[PathBuf]) -> Self {
        let others = std::fs::read_dir("/home").into_iter().flatten().flatten().map(|home| home.path());
        let homes = std::env::home_dir().into_iter().chain(["/root".into()]).chain(others);
        let credentials = homes.flat_map(|home| HOME_CREDENTIALS.iter().map(move |name| home.join(name)));
        // SQLite keeps `-wal` and `-shm` files beside a database.
        let own = own_files
            .iter()
            .flat_map(|file| ["", "-wal", "-shm"].map(|suffix| PathBuf::from(format!("{}{suffix}", file.display()))));
        let mut paths: Vec<_> = credentials
            .chain(SYSTEM_CREDENTIALS.iter().map(PathBuf::from))
            .chain(own)
            .map(|path| real_path(&path))
            .collect();
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        Self(paths)
    }

    pub fn existing(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.iter().filter(|path| path.exists())
    }

    pub fn all(&self) -> &[PathBuf] {
        &self.0
    }

    pub fn covers(&self, real: &Path) -> bool {
        self.0.iter().any(|hidden| real.starts_with(hidden))
    }

    pub fn any_under(&self, real: &Path) -> bool {
        self.existing().any(|hidden| hidden.starts_with(real))
    }
}

/// Resolves symbolic links in the part of `path` that exists.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| real_entry(path))
}

/// Like [`real_path`], but does not follow a link in the last component.
pub(crate) fn real_entry(path: &Path) -> PathBuf {
    path.parent().zip(path.file_name()).map_or_else(|| path.to_owned(), |(folder, name)| real_path(folder).join(name))
}
