//! The replies in the session logs that Claude Code and Codex keep, each one once.
//!
//! Claude Code writes a reply again for each of its content blocks, and copies a conversation when
//! it is resumed. Codex writes a reply's usage in two kinds of record, and repeats one of them.
//! Only usage and ids are read, never what was said.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use jiff::Timestamp;
use parchin_core::money::{Lifetime, Usage};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::wire::{Context, MESSAGES, RESPONSES, Reply};

/// How many records at the start of a file may show that it is a session log.
const OPENING: usize = 32;

/// A reply, and where it was found.
#[derive(Debug, Clone)]
pub struct Logged {
    /// The reply.
    pub reply: Reply,
    /// Its file's name, and its line there.
    pub place: (String, usize),
    /// The session, or else the file's name.
    pub session: String,
    /// The conversation within the session. A sub-agent has its own.
    pub thread: String,
    /// The program that logged it. A saved reply has none.
    pub client: Option<&'static str>,
    /// The folder in which the agent worked.
    pub folder: Option<String>,
}

/// The replies of some files, in the order in which they first appear.
#[derive(Debug, Default)]
pub struct Replies {
    /// Each reply, once.
    pub all: Vec<Logged>,
    places: HashMap<(String, Option<String>, u64), usize>,
}

/// What the records of both clients have at the top. The rest is skipped unparsed, since a log
/// may hold text that is not valid Unicode.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record<'a> {
    #[serde(rename = "type", default)]
    kind: String,
    timestamp: Option<Value>,
    session_id: Option<String>,
    /// As `claude --output-format stream-json` spells it.
    #[serde(rename = "session_id")]
    printed_session: Option<String>,
    agent_id: Option<String>,
    is_sidechain: Option<bool>,
    cwd: Option<String>,
    #[serde(borrow)]
    message: Option<&'a RawValue>,
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaudeMessage {
    id: Option<String>,
    model: Option<String>,
    stop_reason: Option<String>,
    usage: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CodexPayload {
    #[serde(rename = "type")]
    kind: String,
    id: Option<String>,
    session_id: Option<String>,
    cwd: Option<String>,
    model: Option<String>,
    service_tier: Option<String>,
    response_id: Option<String>,
    usage: Value,
    info: Value,
    thread_settings: Value,
}

/// What Codex's earlier records say about the replies that follow.
#[derive(Default)]
struct CodexState {
    opening: Option<CodexPayload>,
    /// The thread that made the records. A fork of an older Codex starts with its parent's.
    author: String,
    model: Option<String>,
    tier: Option<String>,
    has_usage_records: bool,
}

/// Whether `text` is a session log of either client.
pub fn is_log(text: &str) -> bool {
    records(text).take(OPENING).filter_map(|(_, record)| record).any(|record| {
        let of_claude = record.session_id.is_some()
            || ["summary", "file-history-snapshot"].contains(&&*record.kind)
            || (["assistant", "user"].contains(&&*record.kind) && record.message.is_some());
        of_claude || (record.payload.is_some() && record.timestamp.is_some())
    })
}

impl Replies {
    /// Adds the replies of the session log `text`, and returns the lines that cannot be read. A
    /// client that is still writing leaves one, so they do not stop the reading.
    pub fn read_log(&mut self, file: &str, text: &str) -> Vec<usize> {
        let (mut unread, mut codex) = (Vec::new(), CodexState::default());
        for (line, record) in records(text) {
            let place = || (file.to_owned(), line);
            let found = record.and_then(|record| {
                let logged = match (record.payload, record.message, &*record.kind) {
                    (Some(_), _, "response_item") => None,
                    (Some(payload), _, kind) => codex.read(kind, parse(payload)?, place()),
                    (_, Some(message), "assistant") => claude(&record, parse(message)?, place()),
                    _ => None,
                };
                let time = record.timestamp.and_then(|time| time.as_str()?.parse().ok());
                Some(logged.map(|logged| (logged, time)))
            });
            match found {
                Some(Some((mut logged, time))) => {
                    logged.reply.created = time.filter(|time| *time > Timestamp::UNIX_EPOCH);
                    self.add("", logged);
                }
                Some(None) => {}
                None => unread.push(line),
            }
        }
        unread
    }

    /// Adds a reply that was saved in `file`. Each such file is a run of its own.
    pub fn add_saved(&mut self, file: &str, line: usize, reply: Reply) {
        self.add(file, Logged::new(reply, (file.into(), line)));
    }

    /// Of a reply's copies in one `scope`, the one with the most output is the finished one. Some
    /// servers give every reply the same id, so a copy must also have the same model and input.
    fn add(&mut self, scope: &str, mut logged: Logged) {
        logged.reply.calls = Vec::new();
        let Some(id) = &logged.reply.id else { return self.all.push(logged) };
        let key =
            (format!("{scope}\n{id}"), logged.reply.model.clone(), logged.usage().all_input());
        match self.places.entry(key) {
            Entry::Vacant(place) => {
                place.insert(self.all.len());
                self.all.push(logged);
            }
            Entry::Occupied(place) => {
                let kept = &mut self.all[*place.get()];
                let progress = |it: &Logged| (it.usage().output, it.reply.finish.is_some());
                if progress(&logged) > progress(kept) {
                    kept.reply = logged.reply;
                }
            }
        }
    }
}

impl Logged {
    fn new(reply: Reply, place: (String, usize)) -> Self {
        let (session, thread) = (place.0.clone(), String::new());
        Self { reply, place, session, thread, client: None, folder: None }
    }

    /// What the reply used, as far as it says.
    pub fn usage(&self) -> Usage {
        self.reply.bill.as_ref().map(|bill| bill.usage()).unwrap_or_default()
    }
}

fn claude(record: &Record, message: ClaudeMessage, place: (String, usize)) -> Option<Logged> {
    // Claude Code words errors as replies of this model.
    if message.model.as_deref() == Some("<synthetic>") {
        return None;
    }
    let ClaudeMessage { id, model, stop_reason, usage } = message;
    let body = json!({"id": id, "model": model, "stop_reason": stop_reason, "usage": usage});
    let mut reply = Reply::read(&MESSAGES, &body, &Context::default());
    if let (Ok(bill), None) = (&mut reply.bill, stop_reason) {
        bill.notes.push("the log does not have the reply's end, so it may lack output tokens");
    }
    let logged = Logged::new(reply, place);
    let session = record.session_id.clone().or(record.printed_session.clone());
    let side = (record.is_sidechain == Some(true)).then(|| logged.place.0.clone() + " side");
    Some(Logged {
        session: session.unwrap_or(logged.session),
        thread: record.agent_id.clone().or(side).unwrap_or_default(),
        client: Some("claude-code"),
        folder: record.cwd.clone(),
        ..logged
    })
}

impl CodexState {
    fn read(
        &mut self,
        kind: &str,
        payload: CodexPayload,
        place: (String, usize),
    ) -> Option<Logged> {
        let (id, usage) = match (kind, &*payload.kind) {
            ("session_meta", _) => {
                self.author = payload.id.clone().unwrap_or_default();
                self.opening.get_or_insert(payload);
                return None;
            }
            ("turn_context", _) => {
                self.model = payload.model;
                return None;
            }
            ("event_msg", "thread_settings_applied") => {
                self.tier = payload.thread_settings["service_tier"].as_str().map(String::from);
                return None;
            }
            ("token_usage_record", _) => {
                self.has_usage_records = true;
                (payload.response_id, &payload.usage)
            }
            // An older Codex has only these. It repeats one whenever its rate limits change, with
            // the same running total, and writes one with no input after a compaction.
            ("event_msg", "token_count") if !self.has_usage_records => {
                let usage = &payload.info["last_token_usage"];
                usage.get("input_tokens").filter(|tokens| **tokens != 0)?;
                let total = &payload.info["total_token_usage"]["total_tokens"];
                (Some(format!("{}-{total}", self.author)), usage)
            }
            _ => return None,
        };
        let body = json!({
            "model": payload.model.as_ref().or(self.model.as_ref()),
            "service_tier": payload.service_tier.as_ref().or(self.tier.as_ref()),
            "usage": {
                "input_tokens": usage["input_tokens"],
                "input_tokens_details": {
                    "cached_tokens": usage["cached_input_tokens"],
                    "cache_write_tokens": usage["cache_write_input_tokens"],
                },
                "output_tokens": usage["output_tokens"],
                "output_tokens_details": {"reasoning_tokens": usage["reasoning_output_tokens"]},
            },
        });
        // Codex does not ask for the long lifetime.
        let context = Context { writes: Some(Lifetime::Short), ..Context::default() };
        let logged = Logged::new(Reply { id, ..Reply::read(&RESPONSES, &body, &context) }, place);
        let opening = self.opening.as_ref();
        let thread = opening.and_then(|it| it.id.clone());
        let session = opening.and_then(|it| it.session_id.clone()).or(thread.clone());
        Some(Logged {
            session: session.unwrap_or(logged.session),
            thread: thread.unwrap_or_default(),
            client: Some("codex"),
            folder: opening.and_then(|it| it.cwd.clone()),
            ..logged
        })
    }
}

fn parse<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> Option<T> {
    serde_json::from_str(raw.get()).ok()
}

/// Each record with its line. After one that cannot be read, the next starts on the next line.
fn records(text: &str) -> impl Iterator<Item = (usize, Option<Record<'_>>)> {
    let (mut rest, mut line) = (text.trim_start_matches('\u{feff}'), 1);
    std::iter::from_fn(move || {
        let lines = |text: &str| memchr::memchr_iter(b'\n', text.as_bytes()).count();
        let start = rest.trim_start();
        line += lines(&rest[..rest.len() - start.len()]);
        let mut values = serde_json::Deserializer::from_str(start).into_iter::<Record>();
        let (first, record) = (line, values.next()?.ok());
        let end = match record {
            Some(_) => values.byte_offset(),
            None => start.find('\n').unwrap_or(start.len()),
        };
        line += lines(&start[..end]);
        rest = &start[end..];
        Some((first, record))
    })
}
