//! The `rag.*` operations of `parchin check`: screen candidates, build messages, check an answer.
//!
//! They keep no state. `rag.screen` returns a context, which the caller hands to the other two.

use anyhow::{Context as _, Result, bail};
use parchin::store::{Event, Subject};
use parchin::{Caller, Guard};
use parchin_core::json::to_raw;
use parchin_text::detect::Action;
use parchin_text::rag::{self, Answer, Context, Document, Flagged, Language, Reason};
use parchin_text::sanitise::AllowList;
use parchin_text::secrets;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

const DEFAULT_K: usize = 5;
const LOGGED_FINDINGS: usize = 20;

/// What any of the operations may set.
#[derive(Deserialize, schemars::JsonSchema)]
pub struct Settings {
    #[serde(default)]
    on_injection: Action,
    #[serde(default)]
    allow_links: Vec<String>,
    #[serde(default)]
    instructions: String,
    language: Option<Language>,
}

/// Screens ranked candidates, and returns the context for one question.
#[derive(Deserialize, schemars::JsonSchema)]
pub struct ScreenOp {
    candidates: Vec<Candidate>,
    k: Option<usize>,
    /// The user who asks, and their groups.
    reader: Option<Vec<String>>,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Candidate {
    source: String,
    text: String,
    /// The users and groups that may read it.
    readers: Option<Vec<String>>,
}

/// Builds the messages to send to the model.
#[derive(Deserialize, schemars::JsonSchema)]
pub struct MessagesOp {
    question: String,
    context: Context,
}

/// Decides whether the model's answer may be shown.
#[derive(Deserialize, schemars::JsonSchema)]
pub struct CheckOp {
    question: String,
    context: Context,
    answer: String,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Checked<'a> {
    answered: bool,
    #[serde(flatten)]
    answer: &'a Answer,
}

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

impl Document for Candidate {
    fn source(&self) -> &str {
        &self.source
    }

    fn text(&self) -> &str {
        &self.text
    }
}

/// Carries out `op`, which starts with `rag.`.
pub fn answer(
    guard: &Guard,
    caller: &Caller,
    session: &str,
    op: &str,
    line: &[u8],
) -> Result<Box<RawValue>> {
    let Settings { on_injection, allow_links, instructions, language } = parse(line)?;
    let rag = rag::Guard {
        detector: guard.detector().clone(),
        links: AllowList::new(allow_links)?,
        on_injection,
        instructions,
        language,
        ..rag::Guard::default()
    };
    let session = caller.session_key(session);
    let subject = Subject { session: Some(&session), call: None, tool: Some(op) };
    Ok(match op {
        "rag.screen" => {
            let ScreenOp { candidates, k, reader } = parse(line)?;
            let may_read = |candidate: &Candidate| match (&reader, &candidate.readers) {
                (Some(reader), Some(readers)) => reader.iter().any(|name| readers.contains(name)),
                (None, None) => true,
                // One side is missing or misspelled, which must not open the document to everyone.
                _ => false,
            };
            let context = rag.screen(candidates, k.unwrap_or(DEFAULT_K), may_read);
            for flagged in context.flagged() {
                guard.store().record(subject, &found(flagged))?;
            }
            to_raw(&json!({"context": context}))
        }
        "rag.messages" => {
            let MessagesOp { question, context } = parse(line)?;
            to_raw(&json!({"messages": rag.messages(&question, &context)?}))
        }
        "rag.check" => {
            let CheckOp { question, context, answer } = parse(line)?;
            let answer = rag.check(&question, &context, &answer);
            if !answer.answered() {
                let sources = context.passages().iter().map(|it| logged(&it.source)).collect();
                guard.store().record(subject, &Abstained { reasons: &answer.reasons, sources })?;
            }
            to_raw(&Checked { answered: answer.answered(), answer: &answer })
        }
        _ => bail!("unknown `op`; use \"rag.screen\", \"rag.messages\" or \"rag.check\""),
    })
}

fn parse<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Result<T> {
    serde_json::from_slice(line).context("the line is not a valid operation")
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
