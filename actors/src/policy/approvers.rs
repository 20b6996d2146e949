//! Who may approve a held call, and how many must.

use std::collections::BTreeSet;

use super::matchers::{GROUP_PREFIX, names_caller};
use super::{Access, RuleError};
use crate::types::decision::Verdict;
use crate::types::principal::Principal;

impl Verdict {
    /// Whether it asks for more than any one approver.
    pub(crate) fn restricts_approval(&self) -> bool {
        !self.approvers.is_empty() || self.quorum.is_some()
    }

    pub(crate) fn names_approver(&self, by: &Principal, access: &Access) -> bool {
        let names = |pattern: &str| names_caller(pattern, by.name(), access.groups_of(by));
        let (excepted, included): (Vec<_>, Vec<_>) = self.approvers.iter().partition(|it| it.starts_with('!'));
        (included.is_empty() || included.iter().any(|it| names(it))) && !excepted.iter().any(|it| names(&it[1..]))
    }

    pub(crate) fn counts_approval_of(&self, by: &Principal, access: &Access) -> bool {
        access.is_approver(by) && self.names_approver(by, access)
    }

    /// How many more approvals it takes. One no longer counts if its key has since lost the right to give it.
    pub(crate) fn missing_approvals(&self, given: impl IntoIterator<Item = Principal>, access: &Access) -> usize {
        let counted = given.into_iter().filter(|by| !self.restricts_approval() || self.counts_approval_of(by, access));
        (self.quorum.unwrap_or(1) as usize)
            .saturating_sub(BTreeSet::from_iter(counted.map(|by| by.shared_name())).len())
    }

    /// Who may approve, for a message.
    pub(crate) fn approvers_in_words(&self) -> String {
        if self.approvers.is_empty() { "any approver".into() } else { self.approvers.join(", ") }
    }
}

/// Puts a rule's `approvers` and `quorum` in their one form, and refuses those that nobody could meet.
pub(super) fn check(verdict: &mut Verdict) -> Result<(), RuleError> {
    for (index, pattern) in verdict.approvers.iter_mut().enumerate() {
        let (mark, name) = pattern.trim().strip_prefix('!').map_or(("", pattern.trim()), |rest| ("!", rest.trim()));
        let (prefix, name) = name.strip_prefix(GROUP_PREFIX).map_or(("", name), |group| (GROUP_PREFIX, group.trim()));
        if name.is_empty() {
            return Err(RuleError::pattern("approvers", index, pattern, "name a key, or a group as in `group:dba`"));
        }
        *pattern = [mark, prefix, name].concat();
    }
    let is_name = |pattern: &String| !pattern.starts_with(GROUP_PREFIX) && !pattern.contains(['*', '?', '!']);
    let named = BTreeSet::from_iter(&verdict.approvers).len();
    let problem = match verdict.quorum {
        Some(0) => "a quorum must be at least 1".into(),
        Some(quorum) if named > 0 && verdict.approvers.iter().all(is_name) && named < quorum as usize => {
            format!("the quorum is {quorum}, but `approvers` names only {named}")
        }
        _ => {
            verdict.quorum.take_if(|quorum| *quorum == 1);
            return Ok(());
        }
    };
    Err(RuleError::Matcher { key: "quorum", index: 0, problem })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(approvers: &[&str], quorum: u32) -> Result<Verdict, RuleError> {
        let approvers = approvers.iter().map(ToString::to_string).collect();
        let mut verdict = Verdict { approvers, quorum: Some(quorum), ..Verdict::default() };
        check(&mut verdict).map(|()| verdict)
    }

    #[test]
    fn a_quorum_counts_different_approvers_who_are_named() {
        let mut access = Access::default();
        ["kim", "lee"].into_iter().for_each(|name| access.add_to_group(name.into(), "dba"));
        let verdict = verdict(&[" group: dba", "ann", "! lee"], 2).unwrap();
        for (given, missing) in
            [(&["kim", "kim"][..], 1), (&["kim", "lee", "admin"], 1), (&["ann", "kim"], 0), (&[], 2)]
        {
            assert_eq!(
                verdict.missing_approvals(given.iter().map(|name| Principal::approver(name, None)), &access),
                missing,
                "{given:?}"
            );
        }
    }

    #[test]
    fn what_nobody_could_meet_is_refused() {
        for (approvers, quorum) in [(&["ann", "ann"][..], 2), (&[], 0), (&["group:"], 1), (&[""], 1)] {
            assert!(verdict(approvers, quorum).is_err(), "{approvers:?}");
        }
        assert!(!verdict(&[], 1).unwrap().restricts_approval());
    }
}
