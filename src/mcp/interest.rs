//! The list changes and resource updates that a client has subscribed to.

use std::collections::BTreeMap;

use sentinel_actors::Kind;
use sentinel_actors::internal::{Claim, Notice, Subscription};
use sentinel_actors::json::Object;

#[derive(Default)]
pub(super) struct Interest {
    pub lists: Vec<Kind>,
    /// Keyed by the URI that the client uses.
    pub resources: BTreeMap<String, (Subscription, Claim)>,
}

pub(super) type Notification = (String, Object<'static>);

impl Interest {
    pub fn in_all_lists() -> Self {
        Self { lists: Kind::ALL.into(), ..Self::default() }
    }

    pub fn forget(&mut self, uri: &str) {
        self.resources.remove(uri);
    }

    pub fn notifications(&self, notice: &Notice) -> Vec<Notification> {
        match notice {
            Notice::ListChanged(kind) if self.lists.contains(kind) => {
                vec![(format!("notifications/{kind}s/list_changed"), Object::new())]
            }
            Notice::ResourceUpdated { server, uri, only_for } => {
                let watched = self
                    .resources
                    .iter()
                    .filter(|(_, (subscription, _))| subscription.covers(server, uri, only_for.as_deref()));
                watched
                    .map(|(known_as, _)| {
                        ("notifications/resources/updated".into(), Object::new().with("uri", known_as))
                    })
                    .collect()
            }
            _ => Vec::new(),
        }
    }
}
