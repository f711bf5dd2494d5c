//! The `rag.*` operations of `parchin check`: screen candidates, build messages, check an answer.
//!
//! They keep no state. `rag.screen` returns a context, which the caller hands to the other two.

use anyhow::{Context as _, Result, bail};
use parchin::{Caller, Guard};
use parchin_core::json::to_raw;
use parchin_text::detect::Action;
use parchin_text::rag::{self, Answer, Context, Document, Language};
use parchin_text::sanitise::AllowList;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

const DEFAULT_K: usize = 5;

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
        detector: guard.detector()?.as_ref().clone(),
        links: AllowList::new(allow_links)?,
        on_injection,
        instructions,
        language,
        ..rag::Guard::default()
    };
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
            guard.record_screening(caller, session, &context)?;
            to_raw(&json!({"context": context}))
        }
        "rag.messages" => {
            let MessagesOp { question, context } = parse(line)?;
            to_raw(&json!({"messages": rag.messages(&question, &context)?}))
        }
        "rag.check" => {
            let CheckOp { question, context, answer } = parse(line)?;
            let answer = rag.check(&question, &context, &answer);
            guard.record_answer(caller, session, &context, &answer)?;
            to_raw(&Checked { answered: answer.answered(), answer: &answer })
        }
        _ => bail!("unknown `op`; use \"rag.screen\", \"rag.messages\" or \"rag.check\""),
    })
}

fn parse<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Result<T> {
    serde_json::from_slice(line).context("the line is not a valid operation")
}
