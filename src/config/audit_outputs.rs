//! `[audit]` and `[approvals.webhook]`: where audit records and approval notifications are sent.

use anyhow::Result;
use sentinel_actors::internal::Webhook;
use sentinel_actors::{Builder, HttpSink, JsonLinesSink};

use super::expand::expanded;
use super::file::{Audit, File, WebhookTable};
use super::source::Source;

pub struct AuditOutputs {
    file: Option<std::path::PathBuf>,
    http: Option<HttpSink>,
    webhook: Option<Webhook>,
}

impl AuditOutputs {
    /// Reads the outputs. One that refers to an unset variable is skipped, and left to a node that has the variable.
    pub fn read(source: &Source, file: &File, public_url: Option<&str>, unresolved: &mut Vec<String>) -> Result<Self> {
        Ok(Self {
            file: expanded(source, file.audit.file.as_ref(), unresolved)?
                .map(|path| source.resolve(&path))
                .transpose()?,
            http: http(source, &file.audit, unresolved)?,
            webhook: file
                .approvals
                .webhook
                .as_ref()
                .map_or(Ok(None), |table| webhook(source, table, public_url, unresolved))?,
        })
    }

    pub fn has_skipped_sink(&self, table: &Audit) -> bool {
        self.file.is_some() != table.file.is_some() || self.http.is_some() != table.url.is_some()
    }

    /// Returns the audit file's path, which must be hidden from the built-in tools.
    pub fn file(&self) -> Option<std::path::PathBuf> {
        self.file.clone()
    }

    pub fn add_to(self, builder: Builder) -> Builder {
        // The file sink's name includes the host name, because each machine has its own file.
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let builder = self.file.into_iter().fold(builder, |builder, path| {
            builder.audit_sink(format!("{machine}:{}", path.display()), JsonLinesSink::new(path))
        });
        let builder = self.http.into_iter().fold(builder, |builder, sink| builder.audit_sink("http", sink));
        self.webhook.into_iter().fold(builder, Builder::webhook)
    }
}

fn http(source: &Source, table: &Audit, unresolved: &mut Vec<String>) -> Result<Option<HttpSink>> {
    let Some(written) = &table.url else {
        return table
            .headers
            .values()
            .next()
            .map_or(Ok(None), |header| Err(source.error_at(header.span(), "audit.headers go with audit.url")));
    };
    let Some(url) = expanded(source, Some(written), unresolved)? else { return Ok(None) };
    let mut sink = HttpSink::new(&url).map_err(|problem| source.error_at(written.span(), problem))?;
    for (name, written) in &table.headers {
        let Some(value) = expanded(source, Some(written), unresolved)? else { return Ok(None) };
        sink = sink.header(name, &value).map_err(|problem| source.error_at(written.span(), problem))?;
    }
    Ok(Some(sink))
}

fn webhook(
    source: &Source,
    table: &WebhookTable,
    public_url: Option<&str>,
    unresolved: &mut Vec<String>,
) -> Result<Option<Webhook>> {
    let known = unresolved.len();
    let mut read = |written| expanded(source, written, unresolved);
    let (url, secret, console_url) =
        (read(Some(&table.url))?, read(table.secret.as_ref())?, read(table.console_url.as_ref())?);
    let console_url = console_url.or(public_url.map(Into::into));
    let webhook =
        url.filter(|_| unresolved.len() == known).map(|url| Webhook::new(&url, secret.as_deref(), console_url));
    webhook.transpose().map_err(|problem| source.error_at(table.url.span(), problem))
}
