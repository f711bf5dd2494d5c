//! Showing untrusted text to a person, so that what they see is what is there.
//!
//! Control characters can rewrite a terminal, and bidirectional controls can reorder a line. Both
//! are spelled out, as is anything else that has no glyph.

use std::borrow::Cow;
use std::sync::LazyLock;

use parchin_text::secrets;
use regex::{Captures, Regex};
use unicode_width::UnicodeWidthStr;

const EXCERPT_BYTES: usize = 300;
/// A wider cell overflows, so that it does not pad every other row.
const MAX_COLUMN_WIDTH: usize = 200;

static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]")
        .expect("the pattern is valid")
});

/// `text` on one line, with every invisible character spelled out, as in `\u{202e}`.
pub fn line(text: &str) -> Cow<'_, str> {
    spell_out(text, &[])
}

/// Like [`line`], but line feeds and tabs stay as they are.
pub fn block(text: &str) -> Cow<'_, str> {
    spell_out(text, &["\n", "\t"])
}

/// Like [`line`], without secrets, and short enough to quote in a message.
pub fn excerpt(text: &str) -> String {
    // A secret that the cut falls in must be seen whole to be known.
    let text = secrets::redact(&text[..text.floor_char_boundary(16 * EXCERPT_BYTES)]);
    let end = text.floor_char_boundary(EXCERPT_BYTES);
    format!("{}{}", line(&text[..end]), if end < text.len() { "…" } else { "" })
}

/// What to do about a line of a settings file that looks right, if an editor has spoiled it.
pub fn editor_slip(line: &str) -> Option<&'static str> {
    let is_odd_space = |c: char| c.is_whitespace() && !c.is_ascii();
    let slips = [
        (line.trim_end().contains('\r'), "its lines end in CR alone; save it with LF or CRLF"),
        (line.contains(is_odd_space), "it has a no-break or wide space; type an ordinary one"),
        (line.contains(['“', '”', '‘', '’']), "it has curly quotes; type straight ones"),
        (line.starts_with("```"), "remove the Markdown fence around it"),
    ];
    slips.into_iter().find_map(|(found, advice)| found.then_some(advice))
}

fn spell_out<'a>(text: &'a str, kept: &[&str]) -> Cow<'a, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    INVISIBLE.replace_all(text, |found: &Captures| {
        let found = found.get_match();
        let is_arabic = |c: Option<char>| c.is_some_and(|c| ('\u{620}'..='\u{6ff}').contains(&c));
        // Between two letters, the half-space is ordinary Persian spelling.
        let is_half_space = found.as_str() == "\u{200c}"
            && is_arabic(text[..found.start()].chars().next_back())
            && is_arabic(text[found.end()..].chars().next());
        match is_half_space || kept.contains(&found.as_str()) {
            true => found.as_str().to_owned(),
            false => found.as_str().escape_default().to_string(),
        }
    })
}

/// Rows under a heading, in columns, with each cell on one line.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = rows.into_iter().map(|row| row.map(|cell| line(&cell).into_owned()));
    let rows: Vec<_> = std::iter::once(heading.map(String::from)).chain(rows).collect();
    columns(&rows, &[false; N], "  ")
}

/// Lines up `rows`, with `gap` between their cells. A column that `is_number` is aligned right.
pub fn columns(rows: &[impl AsRef<[String]>], is_number: &[bool], gap: &str) -> String {
    let rows = || rows.iter().map(AsRef::as_ref);
    let widest =
        |column| rows().filter_map(|row| row.get(column)).map(|it: &String| it.width()).max();
    let widths: Vec<_> = (0..is_number.len())
        .map(|column| widest(column).unwrap_or(0).min(MAX_COLUMN_WIDTH))
        .collect();
    let lines = rows().map(|row| {
        let cells = row.iter().zip(&widths).zip(is_number).map(|((cell, width), is_number)| {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            if *is_number { padding + cell } else { format!("{cell}{padding}") }
        });
        cells.collect::<Vec<_>>().join(gap).trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_spelled_out() {
        assert_eq!(line("a\u{1b}[2K\r\u{202e}b\u{e0041}\n"), r"a\u{1b}[2K\r\u{202e}b\u{e0041}\n");
        assert_eq!(block("a\n\tb\r"), "a\n\tb\\r");
    }

    #[test]
    fn persian_spelling_is_left_alone() {
        assert_eq!(line("می\u{200c}روم"), "می\u{200c}روم");
        assert_eq!(line("a\u{200c}b"), r"a\u{200c}b");
    }
}
