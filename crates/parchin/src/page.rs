//! The built-in tool that pages or searches the rest of a cut result.
//!
//! It goes through the gates like any tool, and each page is charged as it is read, to the budget
//! of the tool that returned the result. The text was screened whole before it was kept.

use std::fmt::Write;
use std::sync::LazyLock;

use parchin_core::observation::Form;
use parchin_core::policy::PAGER;
use parchin_core::{Call, CallId, Json, Schema};
use parchin_text::tokens;
use regex::RegexBuilder;
use serde_json::{Value, json};

use crate::cut_note::Window;
use crate::page_key::{PageKey, SEPARATOR};
use crate::permit::OpenCall;
use crate::settle::Settlement;
use crate::{Admission, Guard, Output, Paging, Result, Screened, Venue};

/// Enough text to fill a page, unless it is mostly blank.
const BYTES_PER_TOKEN: u64 = 16;
/// Hosts cut a command's output themselves, Claude Code at 30,000 characters.
const COMMAND_BYTES: usize = 24_000;
const MAX_MATCHES: usize = 50;
/// How much of a long line is shown on each side of a match.
const CONTEXT_BYTES: usize = 120;

/// What a model is told about the paging tool.
pub const PAGER_DESCRIPTION: &str = "Read on in, or search, a tool result that parchin truncated.";

/// The JSON Schema of the paging tool's arguments.
pub fn pager_schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "call": {"type": "string", "description": "The id in the note about the cut."},
            "offset": {"type": "integer", "minimum": 0, "description": "The byte to start from."},
            "lines": {"type": "integer", "minimum": 1, "description": "Show only this many lines."},
            "search": {
                "type": "string",
                "maxLength": 500,
                "description": "Show only lines with this text, in any case, with their offsets.",
            },
        },
        "required": ["call"],
        "additionalProperties": false,
    })
}

/// The cut result that the paging tool's arguments name.
pub(crate) fn target(args: &Value) -> Option<CallId> {
    args["call"].as_str()?.split(SEPARATOR).next()?.parse().ok()
}

/// The key in the paging tool's arguments, and those without it, so that it is never logged.
fn take_key(args: Json) -> (Option<PageKey>, Json) {
    let Some((call, key)) = args.value()["call"].as_str().and_then(|id| id.split_once(SEPARATOR))
    else {
        return (None, args);
    };
    let mut rest = args.value().clone();
    rest["call"] = call.into();
    (PageKey::parse(key), rest.into())
}

impl Guard {
    /// Runs the paging tool on `call.args`, which fit [`pager_schema`]. The page is a string, or
    /// an MCP tool result if `paging` names a tool. `Err` holds an admission other than a permit.
    pub fn page(&self, call: Call, paging: Paging) -> Result<Result<Screened, Admission>> {
        static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::new(pager_schema()));
        let venue = Venue { schema: Some(&SCHEMA), ..Venue::default() };
        let (key, args) = take_key(call.args);
        let permit = match self.admit_at(Call { tool: PAGER.into(), args, ..call }, venue)? {
            Admission::Permit(permit) => permit,
            other => return Ok(Err(other)),
        };
        let loaded = self.policy_for(&permit.open.session)?;
        let args = permit.args().value();
        let call = target(args).unwrap_or(permit.call());
        let start = args["offset"].as_f64().unwrap_or(0.0) as usize;
        let words = args["search"].as_str().filter(|words| !words.is_empty());
        let limit = loaded.result_limit(permit.open.charged_tool());
        let most = if paging == Paging::Command { COMMAND_BYTES } else { usize::MAX };
        let length =
            usize::try_from(limit.saturating_mul(BYTES_PER_TOKEN)).unwrap_or(most).min(most);
        let length = if words.is_some() { usize::MAX } else { length };
        let (text, window) =
            match (self.store.read(|txn| txn.page((call, key), start, length))?, words) {
                (None, _) => {
                    ("[parchin: give all of the id that the note on the cut has.]".into(), None)
                }
                (Some((text, _)), Some(words)) => (search(&text, start, words), None),
                (Some((_, total)), None) if start >= total => {
                    (format!("[parchin: the result ends at byte {total}.]"), None)
                }
                (Some((text, total)), None) => {
                    let lines = args["lines"].as_f64().map(|lines| lines as usize);
                    let (text, is_whole) =
                        first_lines(&text, lines, start.saturating_add(length) >= total);
                    (text.into(), Some(Window { call, start, total, is_whole }))
                }
            };
        let (content, form) = match paging {
            Paging::Tool(_) => (json!({"content": [{"type": "text", "text": text}]}), Form::Tool),
            _ => (text.into(), Form::Plain),
        };
        let output = Output { content: content.into(), form, schema: None, failed: false, paging };
        let open = OpenCall { page_key: key, ..*permit.open };
        Settlement::of_page(&loaded, open, output, window).finish(&self.store).map(Ok)
    }
}

/// The first `lines` of a stretch of text, which may be the last, and whether that is all that was asked for.
fn first_lines(text: &str, lines: Option<usize>, is_last: bool) -> (&str, bool) {
    match lines.and_then(|lines| text.match_indices('\n').nth(lines.saturating_sub(1))) {
        Some((end, _)) => (&text[..=end], true),
        None if is_last => (text, true),
        None => (tokens::at_boundary(text), false),
    }
}

/// The lines of `text` that hold `words`, each with its offset in a result that `text` starts
/// `start` bytes into.
fn search(text: &str, start: usize, words: &str) -> String {
    let Ok(pattern) = RegexBuilder::new(&regex::escape(words)).case_insensitive(true).build()
    else {
        return "[parchin: that text is too long to search for.]".into();
    };
    let (mut report, mut at) = (String::new(), 0);
    for _ in 0..MAX_MATCHES {
        let Some(found) = pattern.find_at(text, at) else {
            return if report.is_empty() { "[parchin: no match.]".into() } else { report };
        };
        let from = text.ceil_char_boundary(found.start().saturating_sub(CONTEXT_BYTES));
        let from = text[from..found.start()].rfind('\n').map_or(from, |line| from + line + 1);
        let to = text.floor_char_boundary(found.end() + CONTEXT_BYTES);
        at = text[found.end()..to].find('\n').map_or(to, |line| found.end() + line);
        let _ = writeln!(report, "offset {}: {}", start + from, &text[from..at]);
    }
    format!("{report}[parchin: there may be more matches after offset {}.]", start + at)
}

impl Admission {
    /// What to tell a model whose page was not permitted.
    pub(crate) fn objection(&self) -> String {
        match self {
            Self::Refusal(refusal) => refusal.message(),
            Self::Pending(pending) => pending.message(),
            Self::Permit(_) => String::new(),
        }
    }
}
