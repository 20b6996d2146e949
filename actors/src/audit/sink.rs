//! Audit sinks: the destinations that history is copied to.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::AuditRecord;
use crate::protocol::json;
use crate::types::error::{Error, Result};
use crate::util::lock::Lock;
use crate::util::net::{self, Endpoint};

/// The error from a sink's write. It is logged, and the same records are retried.
pub type SinkError = Box<dyn std::error::Error + Send + Sync>;

/// The error of a sink whose receiver answers over HTTP.
#[derive(Debug, thiserror::Error)]
#[error("it answered HTTP {status}")]
pub(super) struct Rejected {
    status: http::StatusCode,
    pub retry_after: Option<Duration>,
}

impl Rejected {
    pub fn of(response: &net::Response) -> Self {
        Self { status: response.status(), retry_after: net::retry_after(response) }
    }
}

/// Receives every record of the ledger, in order for each node. Delivery resumes where it stopped after a failure or a
/// restart. A record can arrive twice, with the same [id](AuditRecord::id). A slow sink never slows a call.
pub trait AuditSink: Send + Sync + 'static {
    /// Writes all of the records, or returns an error.
    fn write(&self, records: &[AuditRecord]) -> impl Future<Output = Result<(), SinkError>> + Send;
}

/// Keeps all records in memory without a limit, which suits tests. Clones share the records.
#[derive(Clone, Debug, Default)]
pub struct MemorySink(Arc<Lock<Vec<AuditRecord>>>);

impl MemorySink {
    /// Returns the records received so far.
    pub fn records(&self) -> Vec<AuditRecord> {
        self.0.lock().clone()
    }
}

impl AuditSink for MemorySink {
    async fn write(&self, records: &[AuditRecord]) -> Result<(), SinkError> {
        self.0.lock().extend_from_slice(records);
        Ok(())
    }
}

fn lines(records: &[AuditRecord]) -> String {
    records.iter().map(|record| json::text(record) + "\n").collect()
}

/// Appends a line of JSON for each record to a file, which may be rotated by renaming it.
#[derive(Clone, Debug)]
pub struct JsonLinesSink(PathBuf);

impl JsonLinesSink {
    /// A sink that writes to this file. A missing file is created, readable only by its owner.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }
}

fn append(path: &Path, lines: &str) -> io::Result<()> {
    let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
    let (metadata, mut last) = (file.metadata()?, [b'\n']);
    // A crash or a full disk may have left half a line.
    if let Some(end) = metadata.len().checked_sub(1) {
        file.read_exact_at(&mut last, end)?;
    }
    file.write_all(if last == [b'\n'] { b"" } else { b"\n" })?;
    file.write_all(lines.as_bytes())?;
    if metadata.is_file() { file.sync_data() } else { Ok(()) }
}

impl AuditSink for JsonLinesSink {
    async fn write(&self, records: &[AuditRecord]) -> Result<(), SinkError> {
        let (path, lines) = (self.0.clone(), lines(records));
        Ok(tokio::task::spawn_blocking(move || append(&path, &lines))
            .await?
            .map_err(|error| format!("{}: {error}", self.0.display()))?)
    }
}

/// Posts records as JSON Lines, up to a thousand at a time. Any 2xx status counts as delivered.
#[derive(Clone)]
pub struct HttpSink(Endpoint);

impl HttpSink {
    /// A sink at this URL. Nothing is contacted yet.
    pub fn new(url: &str) -> Result<Self> {
        Endpoint::new(url, [("content-type", "application/x-ndjson")]).map(Self).map_err(Error::Invalid)
    }

    /// Sends this header with every request.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self> {
        self.0.set_header(name, value).map(|()| self).map_err(Error::Invalid)
    }
}

impl AuditSink for HttpSink {
    async fn write(&self, records: &[AuditRecord]) -> Result<(), SinkError> {
        let response = self.0.post(lines(records)).await?;
        let rejected = Rejected::of(&response);
        let _ = net::read_body(response, 64 * 1024).await;
        if rejected.status.is_success() { Ok(()) } else { Err(rejected.into()) }
    }
}
