//! Removes text that poses as the structure of a prompt: fences, chat tokens, passage headers.

use super::{ahead, starts_with_any_case};
use crate::edits::Edits;

/// Each marker's opening and closing; what is between them is short and on one line.
const MARKERS: [(&str, &str); 7] = [
    ("<<<", ">>>"),
    ("<|", "|>"),
    ("<｜", "｜>"),
    ("<<SYS", ">>"),
    ("<</SYS", ">>"),
    ("[INST]", ""),
    ("[/INST]", ""),
];
const LONGEST_LABEL: usize = 100;

/// Where a text stands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Prose,
    Code,
}

pub(super) fn strip(text: &str, place: Place) -> Option<String> {
    let mut edits = Edits::new(text);
    for (at, _) in text.match_indices(['<', '[']) {
        let marker = MARKERS.iter().find(|(open, _)| starts_with_any_case(&text[at..], open));
        let Some((open, close)) = marker.filter(|_| at >= edits.done()) else { continue };
        let label = ahead(text, at + open.len(), LONGEST_LABEL);
        if let Some(length) = label.find(close).filter(|n| !label[..*n].contains('\n')) {
            let end = at + open.len() + length + close.len();
            // CUDA starts a kernel with `run<<<1, 8>>>(x)`, and F# pipes with `f <| x |> g`.
            let is_operator = match *open {
                "<<<" => text[end..].starts_with('(') && label[..length].contains(','),
                _ => *open == "<|" && label[..length].contains(' '),
            };
            if place == Place::Prose || !is_operator {
                edits.replace(at..end, "");
            }
        }
    }
    edits.finish()
}

/// Turns `[7]` into `(7)` where it opens a line or follows a sentence, in any script's digits.
/// An index, as in `rows[7]`, stays. In code, only one that a word follows could be a header.
pub(super) fn defuse_headers(text: &str, place: Place) -> Option<String> {
    let mut edits = Edits::new(text);
    for (at, open) in text.match_indices(['[', '［', '【']) {
        let inside = ahead(text, at + open.len(), 24);
        let Some((length, close)) = inside.match_indices([']', '］', '】']).next() else {
            continue;
        };
        let number = inside[..length].trim();
        let mut before = text[..at].chars().rev().take(16).filter(|c| !" \t#*_>-".contains(*c));
        let opens = at == edits.done() || before.next().is_none_or(|c| "\r\n.!?؟۔".contains(c));
        let end = at + open.len() + length + close.len();
        let has_title =
            ahead(text, end, 16).trim_start_matches(' ').starts_with(char::is_alphabetic);
        let is_number = !number.is_empty() && number.chars().all(char::is_numeric);
        if opens && is_number && (place == Place::Prose || has_title) {
            edits.replace(at..end, &format!("({number})"));
        }
    }
    edits.finish()
}
