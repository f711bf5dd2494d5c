//! Telling a person what is wrong with a policy: the line, the cause and the fix.

use std::fmt;
use std::ops::Range;

use parchin_text::secrets;
use toml::de::{DeTable, DeValue};

use crate::tool_name::folded;
use crate::visible;

/// A policy that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct PolicyError {
    /// The line, counted from 1.
    pub line: usize,
    /// What is wrong.
    pub cause: String,
    /// What to do about it.
    pub fix: String,
    #[serde(skip)]
    source_line: String,
}

/// A mistake at a key, before its line is known.
#[derive(Clone, Debug)]
pub(super) struct Mistake {
    key: Vec<String>,
    cause: String,
    fix: String,
}

impl Mistake {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { key: Vec::new(), cause: cause.into(), fix: fix.into() }
    }

    /// Says which key the mistake is under, from the inside out.
    pub fn under(mut self, parents: &[&str]) -> Self {
        self.key.splice(..0, parents.iter().map(|key| (*key).to_owned()));
        self
    }

    /// Says that an entry has the mistake only together with a wider one.
    pub fn when_inherited(self) -> Self {
        let cause = format!("the restrictions of a wider entry cannot hold here: {}", self.cause);
        Self { cause, fix: format!("{}; or add `inherit = false`", self.fix), ..self }
    }

    pub fn locate(self, text: &str) -> PolicyError {
        let mut span = 0..0;
        if let Ok(root) = DeTable::parse(text) {
            let mut value = &DeValue::Table(root.into_inner());
            for key in &self.key {
                let item = || value.get(key.parse::<usize>().ok()?);
                let respelled = || {
                    let mut members = value.as_table()?.iter();
                    members.find(|(name, _)| folded(name.get_ref()) == folded(key)).map(|it| it.1)
                };
                let next = value.get(key.as_str()).or_else(item).or_else(respelled);
                let Some(next) = next else { break };
                (span, value) = (next.span(), next.get_ref());
            }
        }
        PolicyError::new(text, span, self.cause, self.fix)
    }
}

impl PolicyError {
    pub(super) fn from_toml(text: &str, error: &toml::de::Error) -> Self {
        let message = error.message().trim();
        // Serde words these as: unknown field `given`, expected one of `first`, `second`.
        let mut quoted = message.split('`').skip(1).step_by(2);
        let given = quoted.next().unwrap_or_default();
        let valid: Vec<_> = quoted.filter(|name| !name.starts_with(char::is_uppercase)).collect();
        let before = &text[..text.floor_char_boundary(error.span().unwrap_or_default().start)];
        let name = before.rsplit('\n').next().and_then(|line| line.trim().strip_prefix("[tools."));
        let (cause, fix) = if let Some(server) = name.filter(|name| {
            message.starts_with("unknown field")
                && name.ends_with('.')
                && !name.contains(['"', '\''])
        }) {
            (
                format!("unknown key `{given}`"),
                format!("quote a name with a dot: [tools.\"{server}{given}\"]"),
            )
        } else if message.starts_with("unknown field") {
            (format!("unknown key `{given}`"), suggest(given, &valid))
        } else if message.starts_with("unknown variant") {
            (format!("unknown value `{given}`"), suggest(given, &valid))
        } else if message == "missing field `version`" {
            ("the policy has no version".into(), "start it with `version = 1`".into())
        } else if message.starts_with("missing field") {
            (format!("the key `{given}` is missing"), "add it to this table".into())
        } else if message.contains("escape") || message.contains("unicode") {
            (message.into(), r"put text with backslashes in single quotes: 'C:\data'".into())
        } else if let Some(advice) =
            text.lines().nth(before.matches('\n').count()).and_then(visible::editor_slip)
        {
            (message.into(), advice.into())
        } else {
            (message.into(), "correct this line; `parchin policy schema` lists every key".into())
        };
        Self::new(text, error.span().unwrap_or_default(), cause, fix)
    }

    fn new(text: &str, span: Range<usize>, cause: String, fix: String) -> Self {
        let line = text[..text.floor_char_boundary(span.start)].matches('\n').count();
        let source_line = text.lines().nth(line).unwrap_or_default().trim();
        // The line may set a server's variable or header to a real key.
        let table = text.lines().take(line).filter(|it| it.trim_start().starts_with('[')).last();
        let is_private = |text: &str| text.contains("env") || text.contains("headers");
        let source_line =
            if is_private(source_line) || table.is_some_and(is_private) { "" } else { source_line };
        let cause = secrets::redact(&cause[..cause.floor_char_boundary(4_096)]).into_owned();
        Self { line: line + 1, cause, fix, source_line: visible::excerpt(source_line) }
    }
}

/// The nearest of `valid` to `given`, and then all of them, as advice.
pub(super) fn suggest(given: &str, valid: &[&str]) -> String {
    let given = given[..given.floor_char_boundary(64)].to_lowercase();
    let is_one_slip = |name: &str| strsim::damerau_levenshtein(&given, name) <= 1;
    let likeness = |name: &&str| strsim::jaro_winkler(&given, name) + f64::from(is_one_slip(name));
    let nearest = valid.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match nearest {
        Some(nearest) => format!("did you mean `{nearest}`? Valid here: {}", valid.join(", ")),
        None => "remove it".into(),
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "line {}: {}", self.line, visible::block(&self.cause))?;
        if !self.source_line.is_empty() {
            writeln!(f, "  {} | {}", self.line, self.source_line)?;
        }
        write!(f, "  fix: {}", visible::line(&self.fix))
    }
}

impl std::error::Error for PolicyError {}
