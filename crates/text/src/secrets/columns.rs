//! Secrets known by their column's heading, as in the CSV that a browser or a cloud console exports.

use std::ops::Range;

use super::assignment::{LONGEST_NAME, classify, field};
use super::{Secret, is_word, run_end, run_start};

const LONGEST_HEADER: usize = 2048;

/// If the name at `anchor` heads a column, adds the table's secrets to `found`. Returns where the
/// next heading can be, so that no line is read twice.
pub(super) fn below(text: &str, anchor: Range<usize>, found: &mut Vec<Secret>) -> usize {
    let after = &text[run_end(text, anchor.end, 1, |b| b == b'"')..];
    let is_in_name = |b| is_word(b) || b == b' ' || b == b'"';
    let before = &text[..run_start(text, anchor.start, LONGEST_NAME, is_in_name)];
    let is_separator = |c: &char| matches!(c, ',' | ';' | '\t');
    let separator = match after.chars().next() {
        Some('\r' | '\n') => before.chars().next_back(),
        next => next,
    };
    let Some(separator) = separator.filter(is_separator) else { return anchor.end };
    let from = text.ceil_char_boundary(anchor.start.saturating_sub(LONGEST_HEADER));
    let start = text[from..anchor.start].rfind('\n').map_or(from, |at| from + at + 1);
    let start = text.len() - text[start..].trim_start_matches('\u{feff}').len();
    let (header, mut end) = row(text, start, separator);
    let headings: Vec<_> = header.into_iter().map(|cell| &text[cell]).collect();
    // A program's arguments are indented, have a space after each comma, or end with one.
    let is_heading =
        |it: &&str| it.starts_with(char::is_alphabetic) && it.chars().all(is_in_heading);
    if !headings.iter().all(is_heading) {
        return end.max(anchor.end);
    }
    let is_telling: Vec<_> = headings.iter().map(|heading| classify(heading).is_some()).collect();
    loop {
        let start = text.len() - text[end..].trim_start_matches(['\r', '\n']).len();
        let (cells, next) = row(text, start, separator);
        if cells.len() != headings.len() || start == text.len() {
            return end.max(anchor.end);
        }
        for (column, cell) in cells.into_iter().enumerate().filter(|(at, _)| is_telling[*at]) {
            let kind = field(headings[column], &text[cell.clone()]);
            found.extend(kind.map(|kind| Secret::at(text, cell, kind)));
        }
        end = next;
    }
}

fn is_in_heading(c: char) -> bool {
    c.is_alphanumeric() || u8::try_from(c).is_ok_and(|b| is_word(b) || b" .()/".contains(&b))
}

/// The cells of the line at `start`, without their quotes, and where the line ends.
fn row(text: &str, start: usize, separator: char) -> (Vec<Range<usize>>, usize) {
    let end = text[start..].find('\n').map_or(text.len(), |at| start + at);
    let mut is_quoted = false;
    let cells = text[start..end].trim_end_matches('\r').split(|c| {
        is_quoted ^= c == '"';
        c == separator && !is_quoted
    });
    let span = |cell: &str| {
        let cell = cell.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(cell);
        let start = cell.as_ptr().addr() - text.as_ptr().addr();
        start..start + cell.len()
    };
    (cells.map(span).collect(), end)
}
