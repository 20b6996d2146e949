//! What a script never sees: credentials, and Sentinel's own files.

use std::path::{Path, PathBuf};

#[rustfmt::skip]
const IN_EACH_HOME: &[&str] = &[
    ".ssh", ".gnupg", ".aws", ".azure", ".oci", ".kube", ".docker", ".terraform.d", ".vault-token", ".netrc", ".git-credentials", ".npmrc", ".pypirc",
    ".pgpass", ".my.cnf", ".s3cfg", ".env", ".password-store", ".pki", ".cargo/credentials", ".cargo/credentials.toml", ".m2/settings.xml",
    ".bash_history", ".zsh_history", ".mozilla", ".claude", ".claude.json", ".codex", ".cursor", ".gemini", ".cache/huggingface/token",
    ".config/gcloud", ".config/gh", ".config/git/credentials", ".config/rclone", ".config/op", ".config/sops", ".config/Claude", ".config/OpenPets",
    ".config/chromium", ".config/google-chrome", ".config/sentinel", ".local/share/keyrings", ".local/share/sentinel",
];

#[rustfmt::skip]
const IN_THE_SYSTEM: &[&str] = &[
    "/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private", "/etc/pki/tls/private", "/etc/krb5.keytab",
    "/etc/ssh/ssh_host_rsa_key", "/etc/ssh/ssh_host_ecdsa_key", "/etc/ssh/ssh_host_ed25519_key", "/run/secrets", "/run/credentials", "/run/user",
];

/// Real paths, whether or not anything is there.
pub(super) struct Hidden(Vec<PathBuf>);

impl Hidden {
    /// Worked out for each script, since credentials come and go.
    pub fn now(own_files: &[PathBuf]) -> Self {
        let others = std::fs::read_dir("/home").into_iter().flatten().flatten().map(|home| home.path());
        let homes = std::env::home_dir().into_iter().chain(["/root".into()]).chain(others);
        let credentials = homes.flat_map(|home| IN_EACH_HOME.iter().map(move |name| home.join(name)));
        // SQLite keeps two more files beside a database.
        let own = own_files
            .iter()
            .flat_map(|file| ["", "-wal", "-shm"].map(|suffix| PathBuf::from(format!("{}{suffix}", file.display()))));
        let mut paths: Vec<_> = credentials
            .chain(IN_THE_SYSTEM.iter().map(PathBuf::from))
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

    pub fn covers(&self, real: &Path) -> bool {
        self.0.iter().any(|hidden| real.starts_with(hidden))
    }

    pub fn lies_inside(&self, real: &Path) -> bool {
        self.existing().any(|hidden| hidden.starts_with(real))
    }
}

/// With the links resolved in as much of it as exists.
pub(super) fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| real_entry(path))
}

/// Like [`real_path`], but a link at the very end stays itself.
pub(super) fn real_entry(path: &Path) -> PathBuf {
    path.parent().zip(path.file_name()).map_or_else(|| path.to_owned(), |(folder, name)| real_path(folder).join(name))
}
