//! The policy's judge of a retrieval-augmented answer, and what the log keeps of one: sources and
//! reasons, and none of the text.

use std::sync::Arc;

use parchin_core::Caller;
use parchin_text::detect::Action;
use parchin_text::rag::{Answer, Context, Flagged, SupportJudge};
use parchin_text::secrets;

use serde_json::{Value, json};

use crate::guard::session_key;
use crate::passages::Notes;
use crate::store::{Durability, Subject};
use crate::{Guard, Result};

const LOGGED_FINDINGS: usize = 20;
/// What the log and a question call the screening of retrieved passages.
const SCREEN: &str = "rag.screen";

impl Guard {
    /// The judge that checks support, if the policy in force sets `[detect.judge] support`.
    pub fn support_judge(&self) -> Result<Option<Arc<dyn SupportJudge>>> {
        let loaded = self.current()?;
        let entry = loaded.policy.detect.judge.as_ref().filter(|entry| entry.support);
        entry.map(crate::detector::load_support_judge).transpose()
    }

    /// Logs the source of each candidate that screening flagged. Any such tightens the session.
    pub fn record_screening(
        &self,
        caller: &Caller,
        session: &str,
        context: &Context,
    ) -> Result<()> {
        if context.flagged().is_empty() {
            return Ok(());
        }
        let session = session_key(caller, session)?;
        let loaded = self.policy_for(&session)?;
        let subject = Subject { tool: Some(SCREEN), ..Subject::of_session(&session) };
        self.store.write(Durability::Written, |txn| {
            txn.visit(&loaded, caller, &session)?;
            if context.flagged().iter().flat_map(|it| &it.findings).any(|it| it.certain) {
                txn.note_planted(&session, SCREEN, txn.session(&session)?.turn)?;
            }
            context.flagged().iter().try_for_each(|it| {
                txn.record_fields("finding", subject, found(it))?;
                txn.keep_notes(&Notes::of_retrieved(&loaded, it))
            })
        })
    }

    /// Logs why `answer` was withheld, if it was.
    pub fn record_answer(
        &self,
        caller: &Caller,
        session: &str,
        context: &Context,
        answer: &Answer,
    ) -> Result<()> {
        if answer.answered() {
            return Ok(());
        }
        let sources: Vec<_> = context.passages().iter().map(|it| logged(&it.source)).collect();
        let fields = json!({"reasons": answer.reasons, "sources": sources});
        let session = session_key(caller, session)?;
        let subject = Subject { tool: Some("rag.check"), ..Subject::of_session(&session) };
        self.store
            .write(Durability::Written, |txn| txn.record_fields("abstention", subject, fields))
    }
}

/// The log's record of a flagged candidate, in the shape of the pipeline's own.
fn found(flagged: &Flagged) -> Value {
    let action = if flagged.dropped { Action::Drop } else { Action::Flag };
    let findings = flagged.findings.iter().take(LOGGED_FINDINGS).map(|it| {
        json!({"kind": "injection", "family": it.family, "rule": it.rule, "score": it.score,
            "span": it.span, "action": action})
    });
    json!({"source": logged(&flagged.source), "findings": Value::from_iter(findings)})
}

/// A source can be a signed URL, of any length.
fn logged(source: &str) -> String {
    secrets::redact(source).chars().take(500).collect()
}
