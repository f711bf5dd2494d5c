//! What the log keeps of a retrieval-augmented answer: sources and reasons, and none of the text.

use parchin_core::Caller;
use parchin_text::detect::Action;
use parchin_text::rag::{Answer, Context, Flagged};
use parchin_text::secrets;

use serde_json::{Value, json};

use crate::guard::session_key;
use crate::store::{Durability, Subject};
use crate::{Guard, Result};

const LOGGED_FINDINGS: usize = 20;

impl Guard {
    /// Logs the source of each candidate that screening flagged.
    pub fn record_screening(
        &self,
        caller: &Caller,
        session: &str,
        context: &Context,
    ) -> Result<()> {
        context
            .flagged()
            .iter()
            .try_for_each(|it| self.record_rag(caller, session, "rag.screen", "finding", found(it)))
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
        self.record_rag(caller, session, "rag.check", "abstention", fields)
    }

    fn record_rag(
        &self,
        caller: &Caller,
        session: &str,
        tool: &str,
        kind: &str,
        fields: Value,
    ) -> Result<()> {
        let session = session_key(caller, session)?;
        let subject = Subject { tool: Some(tool), ..Subject::of_session(&session) };
        self.store.write(Durability::Written, |txn| txn.record_fields(kind, subject, fields))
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
