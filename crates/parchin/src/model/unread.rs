//! Requests to endpoints that may return a model's output in a shape that no door can read.

use parchin_core::{Decision, Wildcard};

use super::Claim;
use crate::Result;
use crate::store::Durability;

impl Claim {
    /// Refuses the request and logs that, unless the policy lets `endpoint` through unguarded or only observes.
    pub fn unread_refusal(&self, endpoint: &str) -> Result<Option<Decision>> {
        let (session, name) = (&self.session, &self.request.provider);
        let provider = session.loaded.policy.providers.get(name);
        let mut patterns = provider.into_iter().flat_map(|provider| &provider.unguarded);
        if session.sender.observes || patterns.any(|it| Wildcard::new(it).matches(endpoint)) {
            return Ok(None);
        }
        let refusal = Decision::deny(format!(
            "`{endpoint}` is not an endpoint that parchin can read, so tool calls and results there would be \
             neither judged nor screened. To let it through unguarded, add `unguarded = [\"{endpoint}\"]` under \
             `[providers.{name}]` in the policy"
        ))
        .at_gate("unread");
        session.loaded.store.write(Durability::Written, |txn| {
            txn.visit(&session.loaded, &session.sender.caller, &session.key)?;
            txn.record_refusal(&session.key, self.draft(txn)?, &refusal)
        })?;
        Ok(Some(refusal))
    }
}
