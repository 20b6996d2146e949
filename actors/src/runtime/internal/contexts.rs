//! What each principal has read, as flow rules know it.

use super::ContextsApi;
use crate::call::ContextInfo;
use crate::types::error::Result;
use crate::types::principal::{Principal, Role};

impl ContextsApi<'_> {
    pub async fn record_prompt(self, principal: &Principal, text: &str) -> Result<bool> {
        self.0.calls.pipeline.record_prompt(principal, text).await
    }

    pub async fn of(self, viewer: &Principal, principal: String) -> Result<ContextInfo> {
        if !viewer.may_see(&principal) {
            viewer.require(Role::Viewer, "see another principal's context")?;
        }
        self.0.calls.pipeline.context_info(principal).await
    }

    /// Those that `viewer` may see, the most recently active first.
    pub async fn all(self, viewer: &Principal) -> Result<Vec<ContextInfo>> {
        let mut all = Vec::new();
        for principal in
            self.0.ledger().principals_with_context().await?.into_iter().filter(|name| viewer.may_see(name))
        {
            all.push(self.0.calls.pipeline.context_info(principal).await?);
        }
        Ok(all)
    }

    pub async fn clear(self, by: &Principal, principal: String) -> Result<bool> {
        by.require(Role::Approver, "clear a context")?;
        self.0.ledger().clear_context(principal, by.name().into()).await
    }
}
