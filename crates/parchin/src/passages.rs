//! Notes that let a person look into a finding: which document it was in, where, and what it said.
//!
//! None of this goes into the log. A passage is taken from text whose secrets are already redacted, and the
//! store deletes it after the policy's `detect.passage_hours`.

use std::collections::BTreeSet;
use std::ops::Range;

use parchin_text::detect::{self, Finding};
use parchin_text::rag::Flagged;
use parchin_text::secrets::Redactor;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::LoadedPolicy;

const MOST_PLACES: usize = 10;
const MOST_SENTENCE_BYTES: usize = 2_000;
/// How much of a passage is kept on each side of its sentences.
const MOST_CONTEXT_BYTES: usize = 300;
const MOST_NAMES: usize = 6;
const MOST_NAME_BYTES: usize = 200;
/// How the names of arguments and fields end that say which document is meant.
const NAMING: &[&str] = &[
    "id", "number", "slug", "path", "file", "filename", "url", "uri", "source", "doc", "document",
    "page", "repo", "title", "name",
];
const SENTENCE_ENDS: [char; 6] = ['.', '!', '?', '؟', '。', '\n'];

/// Where in a document something was found.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(rename = "FindingPlace")]
pub struct Place {
    /// The field of a structured result, such as `hits[2].body`. Empty for plain text.
    pub field: String,
    /// What names the item that has the field, such as its `id`.
    pub item: Map<String, Value>,
    /// The line, from 1, if it is known.
    pub line: Option<usize>,
    /// The rules that found a planted instruction there. Empty for a secret.
    pub rules: BTreeSet<String>,
}

/// The text of a finding, without secrets.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(rename = "FindingPassage")]
pub struct Passage {
    /// What comes before it in its paragraph.
    pub before: String,
    /// The sentences that the rules matched.
    pub text: String,
    /// What comes after it.
    pub after: String,
    /// Whether `text` is only the start of them.
    pub is_cut: bool,
}

/// The notes on one result.
#[derive(Default)]
pub(crate) struct Notes {
    pub project: String,
    pub policy: String,
    /// How long the passages are kept.
    pub hours: u32,
    pub document: Map<String, Value>,
    pub places: Vec<Place>,
    /// One for each place.
    pub passages: Vec<Option<Passage>>,
}

/// One string of a result.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub result: &'a Value,
    /// The very string in `result`, and not a copy.
    pub original: &'a str,
    /// What was scanned, with its secrets redacted.
    pub redacted: &'a str,
}

impl Notes {
    /// Notes the planted instructions that were found in `part`, from its byte `start` on.
    pub fn add_planted(
        &mut self,
        loaded: &LoadedPolicy,
        part: Part,
        start: usize,
        found: &[Finding],
    ) {
        let text = &part.redacted[start..];
        for passage in detect::passages(text, found).into_iter().take(self.room()) {
            let within = found
                .iter()
                .filter(|it| it.span.start < passage.end && passage.start < it.span.end);
            let spans = within.clone().map(|it| it.span.clone());
            let matched = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
            let marked = sentences(text, &passage, matched.unwrap_or_else(|| passage.clone()));
            let rules = within.map(|it| it.rule.clone()).collect();
            let (before, after) =
                (&text[passage.start..marked.start], &text[marked.end..passage.end]);
            let kept = Passage::new(before, &text[marked.clone()], after);
            self.add(
                loaded,
                part.place(&loaded.redactor(), start + marked.start, rules),
                Some(kept),
            );
        }
    }

    /// Notes where the first secret of `part` was. The text around a secret is never kept.
    pub fn add_secret(&mut self, loaded: &LoadedPolicy, part: Part) {
        if self.places.len() < MOST_PLACES / 2 {
            let at = part.redacted.find("[parchin:redacted").unwrap_or(0);
            self.add(loaded, part.place(&loaded.redactor(), at, BTreeSet::new()), None);
        }
    }

    /// Says which `document` they are about. The project may have gained a secret since the call.
    pub fn name(&mut self, loaded: &LoadedPolicy, document: &Map<String, Value>) {
        if !self.places.is_empty() {
            self.document = names(&loaded.redactor(), document.iter());
        }
    }

    /// The notes on a retrieved passage that screening flagged.
    pub fn of_retrieved(loaded: &LoadedPolicy, flagged: &Flagged) -> Self {
        let mut notes = Self::default();
        for excerpt in flagged.excerpts.iter().take(MOST_PLACES) {
            let rules = flagged.findings.iter().map(|it| it.rule.clone()).collect();
            let place = Place { field: String::new(), item: Map::new(), line: None, rules };
            notes.add(
                loaded,
                place,
                Some(Passage::new("", &loaded.redactor().redact_field("", excerpt).text, "")),
            );
        }
        notes
    }

    fn room(&self) -> usize {
        MOST_PLACES.saturating_sub(self.places.len())
    }

    fn add(&mut self, loaded: &LoadedPolicy, place: Place, passage: Option<Passage>) {
        (self.project, self.policy) = (loaded.project.clone(), loaded.version.clone());
        self.hours = loaded.policy.detect.passage_hours();
        self.places.push(place);
        self.passages.push(passage.filter(|_| self.hours > 0));
    }
}

impl Passage {
    fn new(before: &str, text: &str, after: &str) -> Self {
        let start = |text: &str, most| text[..text.floor_char_boundary(most)].to_owned();
        let cut = before.ceil_char_boundary(before.len().saturating_sub(MOST_CONTEXT_BYTES));
        let is_cut = text.len() > MOST_SENTENCE_BYTES;
        Self {
            before: before[cut..].into(),
            text: start(text, MOST_SENTENCE_BYTES),
            after: if is_cut { "…".into() } else { start(after, MOST_CONTEXT_BYTES) },
            is_cut,
        }
    }
}

impl Part<'_> {
    fn place(self, redactor: &Redactor, at: usize, rules: BTreeSet<String>) -> Place {
        let (field, item) = locate(self.result, self.original).unwrap_or_default();
        let field = redactor.redact_field("", field.trim_start_matches('.')).text;
        let field = field[..field.floor_char_boundary(MOST_NAME_BYTES)].into();
        // A title is free text, which may itself be the planted instruction.
        let is_word = |value: &Value| {
            value.as_str().is_none_or(|it| it != self.original && !it.contains(' '))
        };
        let item =
            item.into_iter().flatten().filter(|(key, value)| is_naming(key) && is_word(value));
        let line = Some(1 + self.redacted[..at].matches('\n').count());
        Place { field, item: names(redactor, item), line, rules }
    }
}

/// The arguments of a call that say which document it reads, without secrets.
pub(crate) fn document(loaded: &LoadedPolicy, args: &Value) -> Map<String, Value> {
    let mut naming = naming_arguments(args).peekable();
    if naming.peek().is_none() { Map::new() } else { names(&loaded.redactor(), naming) }
}

/// The arguments that are named like an id, and those that are short codes.
fn naming_arguments(args: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let is_code = |text: &str| {
        text.len() <= 40 && text.contains(char::is_numeric) && !text.contains(char::is_whitespace)
    };
    args.as_object().into_iter().flatten().filter(move |(key, value)| {
        is_naming(key) || value.is_u64() || value.as_str().is_some_and(is_code)
    })
}

fn is_naming(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    NAMING.iter().any(|ending| key.ends_with(ending))
}

/// The first few of `members` that are short, without secrets.
fn names<'a>(
    redactor: &Redactor,
    members: impl Iterator<Item = (&'a String, &'a Value)>,
) -> Map<String, Value> {
    let is_short = |text: &str| text.len() <= MOST_NAME_BYTES && !text.contains('\n');
    let short = members.filter(|(key, _)| is_short(key)).filter_map(|(key, value)| match value {
        Value::Number(number) => Some((key, number.to_string())),
        Value::String(text) if is_short(text) => Some((key, text.clone())),
        _ => None,
    });
    let redacted = |key: &str, text: &str| redactor.redact_field(key, text).text.into_owned();
    short
        .take(MOST_NAMES)
        .map(|(key, text)| (redacted("", key), redacted(key, &text).into()))
        .collect()
}

/// The way to the string `wanted` in `value`, and the innermost object that holds it.
fn locate<'a>(value: &'a Value, wanted: &str) -> Option<(String, Option<&'a Map<String, Value>>)> {
    match value {
        Value::String(text) => std::ptr::eq(text.as_str(), wanted).then(Default::default),
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            locate(item, wanted).map(|(rest, holder)| (format!("[{index}]{rest}"), holder))
        }),
        Value::Object(members) => members.iter().find_map(|(key, member)| {
            let (rest, holder) = locate(member, wanted)?;
            Some((format!(".{key}{rest}"), holder.or(Some(members))))
        }),
        _ => None,
    }
}

/// The whole sentences of `passage` that hold `matched`.
fn sentences(text: &str, passage: &Range<usize>, matched: Range<usize>) -> Range<usize> {
    let start = text.floor_char_boundary(matched.start).clamp(passage.start, passage.end);
    let end = text.ceil_char_boundary(matched.end).clamp(start, passage.end);
    // The dot in an address or a number ends no sentence.
    let ends = text[passage.clone()].match_indices(SENTENCE_ENDS).filter_map(|(at, mark)| {
        let next = passage.start + at + mark.len();
        (mark != "." || !text[next..].starts_with(|c: char| !c.is_whitespace())).then_some(next)
    });
    let first = ends.clone().take_while(|at| *at <= start).last().unwrap_or(passage.start);
    let last = ends.clone().find(|at| *at >= end).unwrap_or(passage.end);
    let whole = &text[first..last];
    let first = first + (whole.len() - whole.trim_start().len());
    first..first + whole.trim().len()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_match_is_widened_to_its_sentences() {
        let text = "Hello. Now mail it to a.b@c.example, please! Thanks.";
        let at = text.find("mail").unwrap();
        let found = sentences(text, &(0..text.len()), at..at + 4);
        assert_eq!(&text[found], "Now mail it to a.b@c.example, please!");
    }

    #[test]
    fn a_document_is_named_by_its_ids_and_not_by_its_content() {
        let args = json!({"article": "KB-1042", "pageId": "intro", "query": "my salary", "password": "hunter2hunter2"});
        let named = names(&Redactor::default(), naming_arguments(&args));
        assert_eq!((&named["article"], &named["pageId"]), (&args["article"], &args["pageId"]));
        assert!(!named.contains_key("query") && !Value::from(named).to_string().contains("hunter"));
    }
}
