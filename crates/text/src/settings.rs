//! Tells settings from secrets, in the files and the variables that a sandbox is given.
//!
//! In a file, a value stays only if it is plainly a setting and its name does not say secret. The
//! stand-in is exactly as long as the original, still parses in its format, and holds nothing that
//! [`secrets::find`] finds in the original. A variable stays unless something marks it as secret,
//! because the shell must remain the user's. Time is linear.
//!
//! Not caught: a secret that reads like a setting under a bland name (`DB=tulip`), one that is an
//! ordinary word in a comment or a URL's path, and one that is used as a key or a host name. The
//! length of each secret still shows.

mod address;
mod comment;
pub(crate) mod entries;
mod exact;
mod mask;
mod names;
mod pem;
mod plain;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::HashSet;
use std::ops::Range;

use self::entries::{Entry, Form, Syntax};
pub use self::exact::exact_values;
use self::mask::Fill;
pub use self::variables::is_secret_variable;
use crate::secrets::{self, assignment::is_generated, value::is_password_like};

/// How every replaced value starts, as far as it fits. A number in JSON, TOML or YAML becomes
/// another number instead.
pub const MASK: &str = "parchin-masked";

/// A file with its secrets replaced. It has no `Debug`, so that `values` cannot reach a log.
pub struct StandIn {
    /// The contents. They are exactly as long as the original, since git compares sizes.
    pub bytes: Vec<u8>,
    /// The keys whose values were replaced, in order and each once.
    pub names: Vec<String>,
    /// The secret values without their quotes, in order and each once. A value with escapes is
    /// given both as it is written and as a program reads it. A binary file gives none.
    pub values: Vec<String>,
}

/// A part of a file that is to be replaced.
struct Hidden<'a> {
    span: Range<usize>,
    /// The key that it is assigned to. It is empty if there is none.
    name: &'a str,
    fill: Fill,
}

/// What a sandbox is shown in place of the file called `name`. `None` if it holds no secret.
pub fn stand_in(name: &str, bytes: &[u8]) -> Option<StandIn> {
    let mut shown = bytes.to_vec();
    if bytes.iter().any(|b| b.is_ascii_control() && !b.is_ascii_whitespace()) {
        mask::overwrite(&mut shown, Fill::Binary);
        return Some(StandIn { bytes: shown, names: Vec::new(), values: Vec::new() });
    }
    let text = same_length_text(bytes);
    let hidden = if pem::is_key_file(name) {
        let lines = pem::secret_lines(&text).into_iter();
        lines.map(|span| Hidden { span, name: "", fill: Fill::Text }).collect()
    } else {
        hidden_in_settings(&text, Syntax::of(name, &text))
    };
    if hidden.is_empty() {
        return None;
    }
    for part in &hidden {
        mask::overwrite(&mut shown[part.span.clone()], part.fill);
    }
    // Names are shown to people, and a token can be used as a key.
    let names = hidden.iter().map(|part| part.name).filter(|name| !is_generated(name));
    Some(StandIn {
        bytes: shown,
        names: distinct(names.map(str::to_owned)),
        values: distinct(hidden.iter().flat_map(|part| values(&text, part))),
    })
}

/// The parts of a settings file to replace, in order. They never overlap.
fn hidden_in_settings(text: &str, syntax: Syntax) -> Vec<Hidden<'_>> {
    let mut hidden = Vec::new();
    for entry in entries::read(text, syntax) {
        let (name, written) = (entry.name, &text[entry.span.clone()]);
        let parts = match entry.form {
            Form::Comment => comment::secrets(written),
            Form::Unknown => vec![("", written)],
            Form::Quoted | Form::Bare => {
                let parts = plain::secrets(names::is_secret_within(name, &entry.outer), written);
                parts.into_iter().map(|part| (name, part)).collect()
            }
        };
        let fill = fill_for(&entry, written, syntax);
        let located = |(name, part)| Hidden { span: span_in(text, part), name, fill };
        hidden.extend(parts.into_iter().map(located));
    }
    // In JSON and TOML every value is delimited, so a search that runs on from a hidden value into
    // the next one has misread an escaped quote.
    hidden.sort_by_key(|part| part.span.start);
    let mut found = secrets::find(text);
    if matches!(syntax, Syntax::Json | Syntax::Toml) {
        found.retain(|secret| {
            let next = hidden.partition_point(|part| part.span.end < secret.span.start);
            hidden.get(next).is_none_or(|part| part.span.start > secret.span.start)
        });
    }
    for secret in found {
        // The search knows no format, so the punctuation that a format needs is left in place.
        let parts = text[secret.span].split(|c| "\"'\\<>[]{},\r\n".contains(c)).map(str::trim);
        let spans = parts.filter(|part| !part.is_empty()).map(|part| span_in(text, part));
        hidden.extend(spans.map(|span| Hidden { span, name: "", fill: Fill::Text }));
    }
    hidden.sort_by_key(|part| part.span.start);
    hidden.dedup_by(|later, earlier| {
        let overlaps = later.span.start < earlier.span.end;
        if overlaps {
            earlier.span.end = earlier.span.end.max(later.span.end);
        }
        overlaps
    });
    hidden
}

fn fill_for(entry: &Entry, written: &str, syntax: Syntax) -> Fill {
    match (entry.form, syntax) {
        (Form::Unknown, _) => Fill::Comment,
        (Form::Bare, Syntax::Json | Syntax::Toml) => Fill::Number,
        (Form::Bare, Syntax::Yaml) if plain::is_number(written) => Fill::Number,
        _ => Fill::Text,
    }
}

/// The forms in which the secret of `part` may turn up in a program's output.
fn values(text: &str, part: &Hidden) -> Vec<String> {
    let written = text[part.span.clone()].replace("\r\n", "\n");
    if part.fill == Fill::Comment {
        // Most of a line that was not understood is no secret, and `fi` must not be redacted.
        let words = written.split([' ', '\t', '"', '\'']);
        return words.filter(|word| is_password_like(word)).map(str::to_owned).collect();
    }
    let unescape = |run: &str| run.replace("\\n", "\n").replace("\\\"", "\"").replace("\\/", "/");
    let read = written.split("\\\\").map(unescape).collect::<Vec<_>>().join("\\");
    vec![written, read]
}

/// `bytes` as text with the same offsets: each byte that is not UTF-8 becomes a question mark.
fn same_length_text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| '?'));
    }
    text
}

/// Where `part`, which must be a slice of `text`, lies in it.
fn span_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

fn distinct(items: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    items.filter(|item| !item.is_empty() && seen.insert(item.clone())).collect()
}
