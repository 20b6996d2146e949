//! The three built-in orchestrator styles. The same types are read from the config and stored with each run.

use serde::{Deserialize, Serialize};

use super::{Chat, Crew, Graph};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Style {
    Graph(Graph),
    Crew(Crew),
    Chat(Chat),
}

const NAMES: [(&str, [&str; 2]); 3] =
    [("langgraph", ["lg", "default"]), ("crewai", ["crew", "crew"]), ("autogen", ["agentchat", "ag"])];

/// Returns the canonical name of a built-in style, given that name or an alias.
pub(super) fn built_in_name(name: &str) -> Option<&'static str> {
    let name = name.to_lowercase();
    NAMES.iter().find(|(main, others)| *main == name || others.contains(&&*name)).map(|(main, _)| *main)
}

impl Style {
    pub(super) fn defaults() -> impl Iterator<Item = (String, Self)> {
        let definitions = [
            ("graph", Graph::default_definition()),
            ("crew", Crew::default_definition()),
            ("chat", Chat::default_definition()),
        ];
        NAMES.into_iter().zip(definitions).map(|((name, _), (kind, definition))| {
            (
                name.to_owned(),
                serde_json::from_value(serde_json::json!({kind: definition}))
                    .expect("the built-in definitions are well formed"),
            )
        })
    }

    pub fn check(&self) -> Result<(), String> {
        match self {
            Self::Graph(graph) => graph.check(),
            Self::Crew(crew) => crew.check(),
            Self::Chat(chat) => chat.check(),
        }
    }

    /// Returns the role that makes the call when a task needs no model.
    pub(super) fn tool_role(&self) -> &str {
        let role = match self {
            Self::Graph(graph) => graph.tool_role(),
            Self::Crew(crew) => crew.tool_role(),
            Self::Chat(chat) => chat.tool_role(),
        };
        role.unwrap_or_default().0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_styles_pass_their_own_checks() {
        let found: Vec<_> =
            Style::defaults().map(|(_, style)| style.check().map(|()| style.tool_role().to_owned())).collect();
        assert_eq!(found, ["act", "investigator", "assistant"].map(|role| Ok(role.into())));
    }
}
