//! An installation of Sentinel that shares nothing with the machine or with other tests.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::Arc;

use tempfile::TempDir;

use super::postgres::ScratchDatabase;
use super::sentinel::{Process, Sentinel};

/// A temporary folder that is `HOME`, holds the XDG folders, and is the working folder.
///
/// A clone shares the installation but has its own variables. The folder lasts until every clone and server is dropped.
#[derive(Clone)]
pub struct Home {
    path: PathBuf,
    variables: BTreeMap<String, OsString>,
    _storage: Arc<(TempDir, Option<ScratchDatabase>)>,
}

impl Home {
    pub fn new() -> Self {
        Self::with_database(ScratchDatabase::if_configured)
    }

    /// Creates an installation that uses SQLite even if `SENTINEL_TEST_POSTGRES` is set.
    pub fn on_sqlite() -> Self {
        Self::with_database(|_| None)
    }

    fn with_database(make: impl FnOnce(&str) -> Option<ScratchDatabase>) -> Self {
        let folder = tempfile::Builder::new().prefix("sentinel").tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap();
        let database = make(path.file_name().unwrap().to_str().unwrap());
        let mut variables = BTreeMap::from([
            ("HOME".to_owned(), path.clone().into()),
            ("XDG_CONFIG_HOME".to_owned(), path.join("config").into()),
            ("XDG_DATA_HOME".to_owned(), path.join("data").into()),
            ("PATH".to_owned(), "/usr/bin:/bin".into()),
        ]);
        variables.extend(database.iter().map(|database| ("DATABASE_URL".to_owned(), database.url().into())));
        Self { path, variables, _storage: Arc::new((folder, database)) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder of `sentinel.db`, `secret.key` and `admin.key`.
    pub fn data(&self) -> PathBuf {
        self.path.join("data/sentinel")
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name)?.to_str()
    }

    /// Writes `sentinel.toml` in the working folder, and names it in `SENTINEL_CONFIG` for the stdio commands.
    pub fn config(self, toml: impl AsRef<str>) -> Self {
        let file = self.write("sentinel.toml", toml.as_ref());
        self.env("SENTINEL_CONFIG", file)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    /// Writes a file, creating its parent folders.
    pub fn write(&self, relative: &str, content: &str) -> PathBuf {
        let file = self.path.join(relative);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, content).unwrap();
        file
    }

    /// Returns a command that runs `sentinel` in this installation.
    pub fn command(&self) -> Command {
        self.program(env!("CARGO_BIN_EXE_sentinel"))
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables).current_dir(&self.path).stdin(Stdio::null());
        command
    }

    /// Runs `sentinel` until it exits. The test fails if it hangs.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        let mut files = [tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap()];
        let mut command = self.command();
        command.args(args).stdout(files[0].try_clone().unwrap()).stderr(files[1].try_clone().unwrap());
        let status = Process::spawn(&mut command).wait();
        Output { status, stdout: contents(&mut files[0]), stderr: contents(&mut files[1]) }
    }

    /// Starts `sentinel serve` on a free port, and waits until it listens.
    #[track_caller]
    pub fn serve(&self) -> Sentinel {
        self.serve_with(&[])
    }

    #[track_caller]
    pub fn serve_with(&self, args: &[&str]) -> Sentinel {
        Sentinel::start(self.clone(), args)
    }
}

fn contents(file: &mut File) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    bytes
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}
