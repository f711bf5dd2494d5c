//! The built-in tool that pages or searches the rest of a cut result.
//!
//! It goes through the gates like any tool, and each page is charged as it is read, to the budget
//! of the tool that returned the result. The text was screened whole before it was kept.

use std::fmt::Write;
use std::sync::LazyLock;

use parchin_core::observation::Form;
use parchin_core::policy::PAGER;
use parchin_core::{Call, CallId, Schema};
use regex::RegexBuilder;
use serde_json::{Value, json};

use crate::settle::{Settlement, Window};
use crate::{Admission, Guard, Output, Paging, Result, Screened, Venue};

/// Enough text to fill a page, unless it is mostly blank.
const BYTES_PER_TOKEN: u64 = 16;
const MAX_MATCHES: usize = 50;
/// How much of a long line is shown on each side of a match.
const CONTEXT_BYTES: usize = 120;

/// The JSON Schema of the paging tool's arguments.
pub fn pager_schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "call": {"type": "string", "description": "The id in the note about the cut."},
            "offset": {"type": "integer", "minimum": 0, "description": "The byte to start from."},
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
    args["call"].as_str()?.parse().ok()
}

impl Guard {
    /// Runs the paging tool on `call.args`, which fit [`pager_schema`]. The page is a string, or
    /// an MCP tool result if `paging` names a tool. `Err` holds an admission other than a permit.
    pub fn page(&self, call: Call, paging: Paging) -> Result<Result<Screened, Admission>> {
        static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::new(pager_schema()));
        let venue = Venue { schema: Some(&SCHEMA), ..Venue::default() };
        let permit = match self.admit_at(Call { tool: PAGER.into(), ..call }, venue)? {
            Admission::Permit(permit) => permit,
            other => return Ok(Err(other)),
        };
        let loaded = self.policy_for(&permit.open.session)?;
        let args = permit.args().value();
        let call = target(args).unwrap_or(permit.call());
        let start = args["offset"].as_f64().unwrap_or(0.0) as usize;
        let (text, window) = match args["search"].as_str().filter(|words| !words.is_empty()) {
            Some(words) => {
                let (text, _) = self.store.read(|txn| txn.page(call, start, usize::MAX))?;
                (search(&text, start, words), None)
            }
            None => {
                let limit = loaded.result_limit(permit.open.charged_tool());
                let length = usize::try_from(limit.saturating_mul(BYTES_PER_TOKEN));
                let length = length.unwrap_or(usize::MAX);
                let (text, total) = self.store.read(|txn| txn.page(call, start, length))?;
                let window = Window { call, start, end: start.saturating_add(length), total };
                let past_end = || format!("[parchin: the result ends at byte {total}.]");
                (if start < total { text } else { past_end() }, Some(window))
            }
        };
        let (content, form) = match paging {
            Paging::Tool(_) => (json!({"content": [{"type": "text", "text": text}]}), Form::Tool),
            Paging::Host | Paging::None => (text.into(), Form::Plain),
        };
        let output = Output { content: content.into(), form, schema: None, failed: false, paging };
        Settlement::of_page(&loaded, *permit.open, output, window).finish(&self.store).map(Ok)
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
