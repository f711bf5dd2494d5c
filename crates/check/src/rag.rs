//! The `rag.*` operations of `parchin check`: screen candidates, build messages, check an answer.
//!
//! They keep no state. `rag.screen` returns a context, which the caller hands to the other two.

use anyhow::Result;
use parchin::Guard;
use parchin_text::detect::{Action, neutralise};
use parchin_text::rag::{self, Answer, Context, Document, Language, Message, OnUnsupported};
use parchin_text::sanitise::{self, AllowList};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Sender;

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
pub struct RagScreenOp {
    candidates: Vec<Candidate>,
    k: Option<usize>,
    /// The user who asks, and their groups.
    reader: Option<Vec<String>>,
    #[serde(flatten)]
    settings: Settings,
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
pub struct RagMessagesOp {
    question: String,
    context: Context,
    #[serde(flatten)]
    settings: Settings,
}

/// Decides whether the model's answer may be shown.
#[derive(Deserialize, schemars::JsonSchema)]
pub struct RagCheckOp {
    question: String,
    context: Context,
    answer: String,
    #[serde(default)]
    on_unsupported: OnUnsupported,
    #[serde(flatten)]
    settings: Settings,
}

/// The npm package's `lib.text`, which puts one text through one layer.
#[derive(Deserialize)]
pub(super) struct TextOp {
    layer: Layer,
    text: String,
    #[serde(flatten)]
    settings: Settings,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Layer {
    Detect,
    Neutralise,
    Sanitise,
    Redact,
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
pub struct Checked {
    answered: bool,
    #[serde(flatten)]
    answer: Answer,
}

impl Document for Candidate {
    fn source(&self) -> &str {
        &self.source
    }

    fn text(&self) -> &str {
        &self.text
    }
}

pub(super) fn screen(sender: &Sender, op: RagScreenOp) -> Result<Sifted> {
    let RagScreenOp { candidates, k, reader, settings } = op;
    let rag = layers(sender.guard, settings)?;
    let may_read = |candidate: &Candidate| match (&reader, &candidate.readers) {
        (Some(reader), Some(readers)) => reader.iter().any(|name| readers.contains(name)),
        (None, None) => true,
        // One side is missing or misspelled, which must not open the document to everyone.
        _ => false,
    };
    let context = rag.screen(candidates, k.unwrap_or(DEFAULT_K), may_read);
    sender.guard.record_screening(sender.caller, sender.session, &context)?;
    Ok(Sifted { context })
}

pub(super) fn messages(sender: &Sender, op: RagMessagesOp) -> Result<Messages> {
    let RagMessagesOp { question, context, settings } = op;
    let rag = layers(sender.guard, settings)?;
    Ok(Messages { messages: rag.messages(&question, &context)? })
}

pub(super) fn check(sender: &Sender, op: RagCheckOp) -> Result<Checked> {
    let RagCheckOp { question, context, answer, on_unsupported, settings } = op;
    let judge = sender.guard.support_judge()?;
    let rag = rag::Guard { on_unsupported, judge, ..layers(sender.guard, settings)? };
    let answer = rag.check(&question, &context, &answer);
    sender.guard.record_answer(sender.caller, sender.session, &context, &answer)?;
    Ok(Checked { answered: answer.answered(), answer })
}

pub(super) fn on_text(guard: &Guard, op: TextOp) -> Result<Value> {
    let TextOp { layer, text, settings } = op;
    let rag = layers(guard, settings)?;
    Ok(match layer {
        Layer::Detect => json!(rag.detector.scan(&text)),
        Layer::Neutralise => {
            json!(neutralise(&text, &rag.detector.scan(&text).findings, rag.on_injection))
        }
        Layer::Sanitise => json!(sanitise::passage_keeping(&text, &rag.links)),
        Layer::Redact => json!(rag.redactor.redact(&text)),
    })
}

/// The layers, with the policy's detector and redactor, and an operation's `settings`.
fn layers(guard: &Guard, settings: Settings) -> Result<rag::Guard> {
    let Settings { on_injection, allow_links, instructions, language } = settings;
    Ok(rag::Guard {
        detector: guard.detector()?.as_ref().clone(),
        redactor: guard.redactor()?,
        links: AllowList::new(allow_links)?,
        on_injection,
        instructions,
        language,
        ..rag::Guard::default()
    })
}
