//! `[model]`, `[runs]`, `[graphs]`, `[crews]` and `[chats]`.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use sentinel_actors::Model;
use sentinel_actors::internal::{RunSettings, Style};

use super::expand::expanded;
use super::file::{File, ModelTable};
use super::source::Source;
use super::variable;

pub fn settings(source: &Source, file: &File, unresolved: &mut Vec<String>) -> Result<RunSettings> {
    let mut settings = RunSettings::default();
    let graphs = file.graphs.iter().map(|(name, graph)| (name, "graph", Style::Graph(graph.clone())));
    let crews = file.crews.iter().map(|(name, crew)| (name, "crew", Style::Crew(crew.clone())));
    let chats = file.chats.iter().map(|(name, chat)| (name, "chat", Style::Chat(chat.clone())));
    let mut names = BTreeSet::new();
    for (name, kind, style) in graphs.chain(crews).chain(chats) {
        let checked = if names.insert(name.get_ref()) {
            style.check()
        } else {
            Err("another graph, crew or chat has that name".into())
        };
        checked.map_err(|problem| source.error_at(name.span(), format!("{kind} {}: {problem}", name.get_ref())))?;
        settings.styles.insert(name.get_ref().clone(), style);
    }
    let runs = &file.runs;
    let chosen = variable("ORCHESTRATOR").or_else(|| runs.orchestrator.clone());
    settings.default =
        settings.resolve_name(chosen.as_deref()).context("ORCHESTRATOR, or runs.orchestrator")?.to_owned();
    settings.budget.steps = runs.max_steps.map_or(settings.budget.steps, Into::into);
    settings.budget.tokens = runs.max_tokens.map_or(settings.budget.tokens, Into::into);
    settings.budget.time = runs.timeout.map_or(settings.budget.time, |span| span.0);
    settings.max_live = runs.max_live.unwrap_or(settings.max_live);
    settings.model = model(source, &file.model, unresolved)?;
    Ok(settings)
}

/// There is no default URL, so nothing is contacted that the user did not name.
fn model(source: &Source, table: &ModelTable, unresolved: &mut Vec<String>) -> Result<Option<Model>> {
    let mut setting = |name, written: &Option<_>| {
        variable(name).map_or_else(|| expanded(source, written.as_ref(), unresolved), |value| Ok(Some(value)))
    };
    let (url, name) = (setting("OPENAI_API_BASE", &table.url)?, setting("OPENAI_MODEL_NAME", &table.name)?);
    let Some((url, name)) = url.zip(name) else { return Ok(None) };
    let model =
        Model::new(&url, name.trim()).context("OPENAI_API_BASE, or model.url")?.streaming(table.stream != Some(false));
    Ok(Some(setting("OPENAI_API_KEY", &table.api_key)?.iter().try_fold(model, |model, key| model.api_key(key))?))
}
