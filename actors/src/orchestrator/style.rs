//! The three built-in styles, as they are configured and as a run stores its own.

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

/// The main name of a built-in style, for any of its names.
pub(super) fn built_in_name(name: &str) -> Option<&'static str> {
    let name = name.to_lowercase();
    NAMES.iter().find(|(main, others)| *main == name || others.contains(&&*name)).map(|(main, _)| *main)
}

impl Style {
    pub(super) fn usual() -> impl Iterator<Item = (String, Self)> {
        let definitions = [("graph", Graph::usual()), ("crew", Crew::usual()), ("chat", Chat::usual())];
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

    /// The role that makes the call of a task that needs no model.
    pub(super) fn tool_user(&self) -> &str {
        let role = match self {
            Self::Graph(graph) => graph.tool_user(),
            Self::Crew(crew) => crew.tool_user(),
            Self::Chat(chat) => chat.tool_user(),
        };
        role.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_styles_pass_their_own_checks() {
        let found: Vec<_> =
            Style::usual().map(|(_, style)| style.check().map(|()| style.tool_user().to_owned())).collect();
        assert_eq!(found, ["act", "investigator", "assistant"].map(|role| Ok(role.into())));
    }
}
