//! Closes up runs of spaces, spaced-out letters, and Persian affixes typed with a full space.

use super::edit::Editor;
use super::{JOINT, PART};

/// Fewer single letters in a row are ordinary: "am I a", "e.g.", "x y z".
const SPACED_LETTERS: usize = 4;

pub(super) fn close_up(text: &str, editor: &mut Editor) {
    let bytes = text.as_bytes();
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        if byte == b' ' {
            let end = at + bytes[at..].iter().take_while(|&&b| b == b' ').count();
            if bytes.get(end) == Some(&0xd9) && is_affix_gap(text, at, end) {
                editor.replace(at..end, "\x1f");
            } else if end > at + 1 {
                editor.replace(at..end, " ");
            }
            at = end;
        } else if in_word(byte) {
            let end = at + bytes[at..].iter().take_while(|&&b| in_word(b)).count();
            if end - at <= 2
                && let Some(end) = spaced_out(text, at, editor)
            {
                at = end;
            } else if matches!(&text[at..end], "می" | "نمی") && starts_word(&bytes[end..]) {
                editor.replace(end..end + 1, "\x1f");
                at = end + 1;
            } else {
                at = end;
            }
        } else {
            at += 1;
        }
    }
}

/// Removes joints, and makes every run of white space one space.
pub(super) fn flatten(text: &str, editor: &mut Editor) {
    let bytes = text.as_bytes();
    let mut at = 0;
    while at < bytes.len() {
        let blank = |b: &&u8| matches!(**b, b' ' | b'\n' | JOINT | PART);
        let run = &bytes[at..at + bytes[at..].iter().take_while(blank).count()];
        if !matches!(run, b"" | b" ") {
            let with = if run.iter().all(|&b| b == JOINT) { "" } else { " " };
            editor.replace(at..at + run.len(), with);
        }
        at += run.len().max(1);
    }
}

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte >= 0x80 || byte == JOINT || byte == b'\''
}

fn starts_word(bytes: &[u8]) -> bool {
    matches!(bytes, [b' ', 0xd8..=0xdb, ..])
}

/// Whether the spaces at `start..end` stand between a word and its plural ending.
fn is_affix_gap(text: &str, start: usize, end: usize) -> bool {
    let Some(rest) = text[end..].strip_prefix("ها") else { return false };
    let ending = &rest[..rest.bytes().take_while(|&b| in_word(b)).count()];
    text.as_bytes()[..start].last().is_some_and(|&b| b >= 0x80)
        && matches!(ending, "" | "ی" | "یی" | "یت" | "یش" | "یم" | "یتان" | "ت" | "تو" | "رو")
}

/// Joins the single letters that start at `start`, if there are enough, and says where they end.
///
/// The narrowest gap separates letters, and any other gap separates words.
fn spaced_out(text: &str, start: usize, editor: &mut Editor) -> Option<usize> {
    let bytes = text.as_bytes();
    let letter_end = |at: usize| {
        let end = match bytes.get(at)? {
            byte if byte.is_ascii_alphabetic() => at + 1,
            0xd8..=0xdb => at + 2,
            _ => return None,
        };
        (!bytes.get(end).is_some_and(|&b| in_word(b))).then_some(end)
    };
    let gap_after = |at: usize| {
        let is_gap = |b: &&u8| b" .-_*/|+~\n".contains(b);
        let next = at + bytes[at..].iter().take(5).take_while(is_gap).count();
        Some((at..next, letter_end(next).filter(|_| next > at)?))
    };
    let first = letter_end(start)?;
    let gaps = || std::iter::successors(gap_after(first), |(_, end)| gap_after(*end));
    gaps().nth(SPACED_LETTERS - 2)?;
    let narrowest = gaps()
        .map(|(gap, _)| &text[gap])
        .min_by_key(|gap| (gap.len(), *gap == "\n", *gap == " "))?;
    let mut last = first;
    for (gap, end) in gaps() {
        let found = &text[gap.clone()];
        if found == narrowest && (found.len() == 1 || found.trim().is_empty()) {
            editor.replace(gap, "\x1f");
        } else if found.bytes().all(|b| b == b' ') {
            editor.replace(gap, " ");
        }
        last = end;
    }
    Some(last)
}
