//! Sets of labels, as people write them in a cell and as agents print them.

use std::collections::BTreeSet;

use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

/// Labels, each in its [plain] form. Their order and repeats mean nothing.
pub type Labels = BTreeSet<String>;

const SEPARATORS: [char; 7] = [',', ';', '|', '\n', '\t', '،', '؛'];
const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];

/// The labels that an agent's output ends with, or `None` if it is blank.
///
/// That is JSON (a list, or an object with `labels`) from the start of some line to the end, or
/// else the last line, split as a cell is. Code fences are ignored.
pub fn labels_in_answer(output: &str) -> Option<Labels> {
    /// JSON that is spread over lines is looked for at this many places.
    const MOST_STARTS: usize = 20;
    let lines = output.lines().filter(|line| !line.trim().is_empty() && !line.starts_with("```"));
    let lines: Vec<_> = lines.collect();
    let last = lines.last()?;
    let starts = (0..lines.len()).rev().filter(|at| lines[*at].starts_with(['{', '[']));
    let json = starts.take(MOST_STARTS).find_map(|at| {
        let value: Value = serde_json::from_str(&lines[at..].join("\n")).ok()?;
        in_value(if value.is_object() { value.get("labels")? } else { &value })
    });
    Some(json.unwrap_or_else(|| in_text(last)))
}

/// `None` if `value` holds an object or a list of lists.
pub(super) fn in_value(value: &Value) -> Option<Labels> {
    let word = |item: &Value| match item {
        Value::Array(_) | Value::Object(_) => None,
        item => Some(super::text_of(item)),
    };
    match value {
        Value::Array(items) => Some(gather(items.iter().map(word).collect::<Option<Vec<_>>>()?)),
        one => Some(in_text(&word(one)?)),
    }
}

fn in_text(text: &str) -> Labels {
    let text = text.trim();
    let Some(inside) = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) else {
        return gather(text.split(SEPARATORS));
    };
    let json = serde_json::from_str::<Value>(text).ok().and_then(|list| in_value(&list));
    // Python, and so pandas, writes a list with other quotes.
    json.unwrap_or_else(|| gather(inside.split(SEPARATORS)))
}

fn gather(words: impl IntoIterator<Item = impl AsRef<str>>) -> Labels {
    let label = |word: &str| {
        let word = plain(word);
        let word = word.trim_end_matches('.').trim_start_matches("**").trim_end_matches("**");
        word.trim_matches(QUOTES).trim().to_owned()
    };
    let words = words.into_iter().map(|word| label(word.as_ref()));
    words.filter(|word| !matches!(word.as_str(), "" | "none" | "-")).collect()
}

/// Text in the form in which labels are compared: the same whichever keyboard it was typed on.
pub fn plain(text: &str) -> String {
    let digit = |c: char, zero: char| char::from_digit(c as u32 - zero as u32, 10);
    let letters = text.nfkc().filter_map(|c| match c {
        'ي' => Some('ی'),
        'ك' => Some('ک'),
        '۰'..='۹' => digit(c, '۰'),
        '٠'..='٩' => digit(c, '٠'),
        // Persian's half space is often typed as a whole one.
        '\u{200c}' => Some(' '),
        '\0' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}' => None,
        c => Some(c),
    });
    letters.collect::<String>().split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
}

/// `text` without a terminal's colour codes, which some agents print even into a pipe.
pub fn uncoloured(text: &str) -> String {
    let mut parts = text.split("\x1b[");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |all, part| {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        all + rest.strip_prefix(['m', 'K']).unwrap_or(part)
    })
}
