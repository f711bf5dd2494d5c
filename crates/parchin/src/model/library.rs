//! The tools that a library guards in the application whose model client the proxy serves.
//!
//! The proxy leaves their calls to the library, which can put a question to the application's own
//! user. It knows them only by name, so it cannot tell a guarded tool from another of the same name.

use std::collections::HashMap;
use std::sync::{PoisonError, RwLock};

use parchin_core::observation::{self, Form};
use parchin_core::policy::PAGER;
use parchin_core::{Door, Policy};
use serde_json::Value;

use super::ModelSession;
use crate::store::{CallRow, CallState};

/// For each guarded tool, the model's name for it and the policy's.
#[derive(Debug, Default)]
pub struct GuardedTools(RwLock<HashMap<String, String>>);

impl GuardedTools {
    /// Notes more tools, each as the model's name and then the policy's.
    pub fn add(&self, tools: impl IntoIterator<Item = (String, String)>) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).extend(tools);
    }

    fn name_in(&self, policy: &Policy, wire_name: &str) -> Option<String> {
        let tools = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let usual = policy.name_of(wire_name);
        let found = tools.get(wire_name).or_else(|| tools.get(&usual)).cloned();
        // Only parchin can run the paging tool, and it judges each page.
        found.or((usual == PAGER).then_some(usual))
    }
}

impl ModelSession {
    /// The policy's name for a tool, if the sender's library guards it.
    pub(super) fn guarded_name(&self, wire_name: &str) -> Option<String> {
        self.sender.library.as_ref()?.name_in(&self.loaded.policy, wire_name)
    }

    /// The library's call to `tool` that `content` answers, where the arguments do not tell, as when
    /// a function has filled in its defaults. It is the one with this very text, or else the latest.
    /// A wrong choice lets no text through unscreened, since only fingerprints exempt any.
    pub(super) fn library_call(
        &self,
        tool: &str,
        content: &Value,
        mut recent: Vec<CallRow>,
    ) -> Option<CallRow> {
        recent.retain(|row| {
            row.door == Door::Gateway && row.tool == tool && row.state != CallState::Permitted
        });
        let parsed = content.as_str().and_then(|text| serde_json::from_str(text).ok());
        let pieces_of =
            |value| self.loaded.store.key.pieces(&observation::full_text(value, Form::of(value)));
        let forms: Vec<_> = [content].into_iter().chain(&parsed).map(pieces_of).collect();
        let same = recent.iter().find(|row| forms.contains(&row.result.pieces));
        same.or_else(|| recent.iter().find(|row| row.state == CallState::Settled)).cloned()
    }
}
