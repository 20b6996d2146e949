//! `[auth.oidc] roles`: which role a token's claims give.

use serde::Deserialize;

use super::OneOrMany;
use crate::types::principal::{Claims, Role};

/// For each role, the values of the role claim that give it. `*` stands for anybody.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RoleMap {
    admin: OneOrMany,
    approver: OneOrMany,
    agent: OneOrMany,
    viewer: OneOrMany,
}

impl RoleMap {
    pub fn role_of(&self, claims: &Claims) -> Option<Role> {
        let all = [
            (Role::Admin, &self.admin),
            (Role::Approver, &self.approver),
            (Role::Agent, &self.agent),
            (Role::Viewer, &self.viewer),
        ];
        let (role, _) =
            all.into_iter().find(|(_, values)| values.0.iter().any(|it| it == "*" || claims.roles.contains(it)))?;
        // An agent carries its user's claims, and must not approve calls with them.
        Some(if matches!(role, Role::Admin | Role::Approver) && !claims.is_console { Role::Agent } else { role })
    }

    pub fn is_empty(&self) -> bool {
        [&self.admin, &self.approver, &self.agent, &self.viewer].iter().all(|values| values.0.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_role_wins_and_an_agents_token_decides_nothing() {
        let map: RoleMap =
            serde_json::from_str(r#"{"admin": "ops", "approver": ["leads"], "viewer": "audit"}"#).unwrap();
        let role = |roles: &[&str], is_console| {
            map.role_of(&Claims {
                roles: roles.iter().map(|it| it.to_string()).collect(),
                is_console,
                groups: Vec::new(),
            })
        };
        assert_eq!(role(&["audit", "leads", "ops"], true), Some(Role::Admin));
        assert_eq!(role(&["audit", "leads"], true), Some(Role::Approver));
        assert_eq!(role(&["ops"], false), Some(Role::Agent));
        assert_eq!(role(&["audit"], false), Some(Role::Viewer));
        assert_eq!(role(&["*", "Ops"], true), None);
    }
}
