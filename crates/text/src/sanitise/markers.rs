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

pub(super) fn strip(text: &str) -> Option<String> {
    let mut edits = Edits::new(text);
    for (at, _) in text.match_indices(['<', '[']) {
        let marker = MARKERS.iter().find(|(open, _)| starts_with_any_case(&text[at..], open));
        let Some((open, close)) = marker.filter(|_| at >= edits.done()) else { continue };
        let label = ahead(text, at + open.len(), LONGEST_LABEL);
        if let Some(length) = label.find(close).filter(|n| !label[..*n].contains('\n')) {
            edits.replace(at..at + open.len() + length + close.len(), "");
        }
    }
    edits.finish()
}

/// Turns `[7]` into `(7)` where it opens a line or follows a sentence, in any script's digits.
/// An index, as in `rows[7]`, stays.
pub(super) fn defuse_headers(text: &str) -> Option<String> {
    let mut edits = Edits::new(text);
    for (at, open) in text.match_indices(['[', '［', '【']) {
        let inside = ahead(text, at + open.len(), 24);
        let Some((length, close)) = inside.match_indices([']', '］', '】']).next() else {
            continue;
        };
        let number = inside[..length].trim();
        let mut before = text[..at].chars().rev().take(16).filter(|c| !" \t#*_>-".contains(*c));
        let opens = at == edits.done() || before.next().is_none_or(|c| "\r\n.!?؟۔".contains(c));
        if opens && !number.is_empty() && number.chars().all(char::is_numeric) {
            edits.replace(at..at + open.len() + length + close.len(), &format!("({number})"));
        }
    }
    edits.finish()
}
