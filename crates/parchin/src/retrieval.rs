//! What the log keeps of a retrieval-augmented answer: sources and reasons, and none of the text.

use parchin_core::Caller;
use parchin_text::detect::Action;
use parchin_text::rag::{Answer, Context, Flagged, Reason};
use parchin_text::secrets;
use serde::Serialize;
use serde_json::{Value, json};

use crate::guard::session_key;
use crate::store::{Event, Subject};
use crate::{Guard, Result};

const LOGGED_FINDINGS: usize = 20;

/// The log's record of a flagged candidate, in the shape of the pipeline's own.
#[derive(Serialize)]
struct Found {
    source: String,
    findings: Vec<Value>,
}

impl Event for Found {
    const KIND: &'static str = "finding";
}

/// The log's record of a withheld answer.
#[derive(Serialize)]
struct Abstained<'a> {
    reasons: &'a [Reason],
    sources: Vec<String>,
}

impl Event for Abstained<'_> {
    const KIND: &'static str = "abstention";
}

impl Guard {
    /// Logs the source of each candidate that screening flagged.
    pub fn record_screening(
        &self,
        caller: &Caller,
        session: &str,
        context: &Context,
    ) -> Result<()> {
        let session = session_key(caller, session)?;
        let subject = Subject { session: Some(&session), call: None, tool: Some("rag.screen") };
        context.flagged().iter().try_for_each(|it| self.store.record(subject, &found(it)))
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
        let session = session_key(caller, session)?;
        let subject = Subject { session: Some(&session), call: None, tool: Some("rag.check") };
        let sources = context.passages().iter().map(|it| logged(&it.source)).collect();
        self.store.record(subject, &Abstained { reasons: &answer.reasons, sources })
    }
}

fn found(flagged: &Flagged) -> Found {
    let action = if flagged.dropped { Action::Drop } else { Action::Flag };
    let findings = flagged.findings.iter().take(LOGGED_FINDINGS).map(|it| {
        json!({"kind": "injection", "family": it.family, "rule": it.rule, "score": it.score,
            "span": it.span, "action": action})
    });
    Found { source: logged(&flagged.source), findings: findings.collect() }
}

/// A source can be a signed URL, of any length.
fn logged(source: &str) -> String {
    secrets::redact(source).chars().take(500).collect()
}
