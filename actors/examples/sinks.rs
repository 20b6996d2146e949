//! Copies audit records to memory, a file and a custom sink. If a URL is given as an argument, also posts them there.

use sentinel_actors::{
    Arguments, AuditRecord, AuditSink, HttpSink, JsonLinesSink, MemorySink, Principal, Proposal, Runtime, Server,
    SinkError,
};

struct Print;

impl AuditSink for Print {
    async fn write(&self, records: &[AuditRecord]) -> Result<(), SinkError> {
        records.iter().for_each(|record| println!("{} {} {}", record.id(), record.kind(), record.data()));
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (folder, memory) = (tempfile::tempdir()?, MemorySink::default());
    let file = folder.path().join("audit.jsonl");
    let mut builder = Runtime::builder(folder.path().join("data"))
        .server(Server::files(folder.path().join("workspace")))
        .audit_sink("memory", memory.clone())
        .audit_sink("file", JsonLinesSink::new(&file))
        .audit_sink("print", Print);
    if let Some(url) = std::env::args().nth(1) {
        builder = builder.audit_sink("http", HttpSink::new(&url)?);
    }
    let sentinel = builder.start().await?;
    sentinel.propose(Proposal::new(Principal::agent("reader"), "fs.list_dir", Arguments::default())).await?;
    // Sinks are written in the background and flushed at shutdown.
    sentinel.shutdown().await;

    assert_eq!(memory.records().iter().map(AuditRecord::kind).collect::<Vec<_>>(), ["call_proposed", "call_moved"]);
    assert_eq!(std::fs::read_to_string(file)?.lines().count(), 2);
    Ok(())
}
