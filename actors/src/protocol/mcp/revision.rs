use serde::{Deserialize, Serialize};

/// A published revision of the protocol. Older revisions sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "&'static str", try_from = "String")]
pub enum Revision {
    V2024_11_05,
    V2025_03_26,
    V2025_06_18,
    V2025_11_25,
    V2026_07_28,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Era {
    /// The client starts with `initialize` and keeps a session.
    Legacy,
    /// Every request is self-contained.
    Modern,
}

impl Revision {
    pub const NEWEST_FIRST: [Self; 5] =
        [Self::V2026_07_28, Self::V2025_11_25, Self::V2025_06_18, Self::V2025_03_26, Self::V2024_11_05];
    pub const MODERN: Self = Self::V2026_07_28;
    pub const NEWEST_LEGACY: Self = Self::V2025_11_25;

    pub fn parse(text: &str) -> Option<Self> {
        Self::NEWEST_FIRST.into_iter().find(|revision| revision.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::V2024_11_05 => "2024-11-05",
            Self::V2025_03_26 => "2025-03-26",
            Self::V2025_06_18 => "2025-06-18",
            Self::V2025_11_25 => "2025-11-25",
            Self::V2026_07_28 => "2026-07-28",
        }
    }

    pub fn era(self) -> Era {
        if self < Self::MODERN { Era::Legacy } else { Era::Modern }
    }

    /// Returns the revision that a server replies with, given the version that the client offered in `initialize`.
    pub fn negotiate(offered: &str) -> Self {
        Self::parse(offered).filter(|revision| revision.era() == Era::Legacy).unwrap_or(Self::NEWEST_LEGACY)
    }

    pub fn has_batches(self) -> bool {
        self == Self::V2025_03_26
    }
}

impl From<Revision> for &'static str {
    fn from(revision: Revision) -> Self {
        revision.as_str()
    }
}

impl TryFrom<String> for Revision {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let known = Self::NEWEST_FIRST.map(Self::as_str).join(", ");
        Self::parse(&text).ok_or_else(|| format!("{text:?} is not an MCP revision; use one of {known}"))
    }
}
