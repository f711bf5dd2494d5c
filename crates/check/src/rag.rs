//! The `rag.*` operations of `parchin check`: screen candidates, build messages, check an answer.
//!
//! They keep no state. `rag.screen` returns a context, which the caller hands to the other two.

use anyhow::Result;
use parchin_core::json::to_raw;
use parchin_text::detect::Action;
use parchin_text::rag::{self, Answer, Context, Document, Language, Message};
use parchin_text::sanitise::AllowList;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::{Asker, parse};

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

/// The reply to `rag.screen`.
#[derive(Serialize, schemars::JsonSchema)]
pub struct Sifted {
    context: Context,
}

/// The reply to `rag.messages`.
#[derive(Serialize, schemars::JsonSchema)]
pub struct Messages {
    messages: Vec<Message>,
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

pub(super) fn screen(asker: &Asker, line: &[u8]) -> Result<Box<RawValue>> {
    let rag = layers(asker, line)?;
    let ScreenOp { candidates, k, reader } = parse(line)?;
    let may_read = |candidate: &Candidate| match (&reader, &candidate.readers) {
        (Some(reader), Some(readers)) => reader.iter().any(|name| readers.contains(name)),
        (None, None) => true,
        // One side is missing or misspelled, which must not open the document to everyone.
        _ => false,
    };
    let context = rag.screen(candidates, k.unwrap_or(DEFAULT_K), may_read);
    asker.guard.record_screening(asker.caller, asker.session, &context)?;
    Ok(to_raw(&json!(Sifted { context })))
}

pub(super) fn messages(asker: &Asker, line: &[u8]) -> Result<Box<RawValue>> {
    let rag = layers(asker, line)?;
    let MessagesOp { question, context } = parse(line)?;
    Ok(to_raw(&Messages { messages: rag.messages(&question, &context)? }))
}

pub(super) fn check(asker: &Asker, line: &[u8]) -> Result<Box<RawValue>> {
    let rag = layers(asker, line)?;
    let CheckOp { question, context, answer } = parse(line)?;
    let answer = rag.check(&question, &context, &answer);
    asker.guard.record_answer(asker.caller, asker.session, &context, &answer)?;
    Ok(to_raw(&Checked { answered: answer.answered(), answer: &answer }))
}

/// The layers, with the policy's detector and the [`Settings`] in `line`.
fn layers(asker: &Asker, line: &[u8]) -> Result<rag::Guard> {
    let Settings { on_injection, allow_links, instructions, language } = parse(line)?;
    Ok(rag::Guard {
        detector: asker.guard.detector()?.as_ref().clone(),
        links: AllowList::new(allow_links)?,
        on_injection,
        instructions,
        language,
        ..rag::Guard::default()
    })
}
