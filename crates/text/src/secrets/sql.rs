//! Secrets in the rows of a database's dump: `INSERT` and `COPY` statements that list their columns.

use std::ops::Range;

use super::columns::{Column, Table, line_start};
use super::gutter::Gutter;
use super::{Secret, is_word, run_end, run_start};

/// If the name at `anchor` is in a statement's list of columns, adds the secrets of its rows to
/// `found`. Returns where the next such list can be, so that nothing is read twice.
pub(super) fn rows(text: &str, anchor: Range<usize>, found: &mut Vec<Secret>) -> usize {
    if !text[run_end(text, anchor.end, 40, is_padding)..].starts_with([',', ')']) {
        return anchor.end;
    }
    let is_in_list = |b| is_word(b) || is_padding(b) || b == b',';
    let close = run_end(text, anchor.end, usize::MAX, is_in_list);
    let (copied, inserted) = (after(text, close, ") from stdin;"), after(text, close, ") values"));
    let Some(start) = copied.or(inserted) else { return close };
    let open = run_start(text, anchor.start, usize::MAX, is_in_list);
    let names = text[open..close].split(',');
    let names = names.map(|name| name.trim_matches(|c| u8::try_from(c).is_ok_and(is_padding)));
    let mut columns: Vec<_> = names.map(Column::headed).collect();
    if copied.is_none() {
        return tuples(text, start, &mut columns, found);
    }
    if !text[start..].starts_with(['\r', '\n']) {
        return start;
    }
    let (gutter, _) = Gutter::of(&text[line_start(text, open)..open]);
    Table { gutter, separator: '\t', columns, is_ruled: false, is_loose: false }
        .read(text, start, found)
}

fn is_padding(b: u8) -> bool {
    b.is_ascii_whitespace() || b"\"`[]".contains(&b)
}

/// Where `words` end, if they stand at `at` in any case and with any spacing.
fn after(text: &str, at: usize, words: &str) -> Option<usize> {
    words.split(' ').try_fold(at, |at, word| {
        let start = run_end(text, at, 80, |b| b.is_ascii_whitespace());
        let end = start + word.len();
        text.get(start..end)?.eq_ignore_ascii_case(word).then_some(end)
    })
}

/// Reads `(…), (…)` from `at` on, and returns how far it came.
fn tuples(
    text: &str,
    mut at: usize,
    columns: &mut [Option<Column>],
    found: &mut Vec<Secret>,
) -> usize {
    let (mut depth, mut column) = (0_usize, 0);
    while let Some(&b) = text.as_bytes().get(at) {
        match b {
            b'(' => depth += 1,
            b',' if depth == 0 => column = 0,
            // Between rows there may be a gutter.
            _ if depth == 0 && !b.is_ascii_alphabetic() && b != b';' && b != b'"' => {}
            _ if depth == 0 || b == b';' => break,
            b')' => depth -= 1,
            b',' if depth == 1 => column += 1,
            b'\'' => {
                let span = at + 1..string_end(text, at + 1);
                let value = &text[span.clone()];
                // A program that builds the statement has `'" + password + "'` or `row['a']`.
                let is_literal = !value.contains(['"', '\n']) && !text[..at].ends_with('[');
                at = span.end;
                let column = columns.get_mut(column).and_then(Option::as_mut);
                let kind = column.filter(|_| is_literal).and_then(|it| it.judge(value, depth > 1));
                found.extend(kind.map(|kind| Secret::at(text, span, kind)));
            }
            _ => {}
        }
        at += 1;
    }
    at
}

/// Where the string that starts at `at` closes. MySQL escapes a quote as `\'`, and others as `''`.
fn string_end(text: &str, mut at: usize) -> usize {
    loop {
        match text.as_bytes()[at..] {
            [b'\\', b'\'', b',' | b')', ..] => return at + 1,
            [b'\\', _, ..] | [b'\'', b'\'', ..] => at += 2,
            [] | [b'\'', ..] => return at,
            _ => at += 1,
        }
    }
}
