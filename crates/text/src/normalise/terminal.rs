//! What a terminal obeys and does not show: colours, cursor moves, links and overstruck letters
//! (ECMA-48). The escape character may be there itself, or spelled out as JSON and logs have it.
//!
//! Only codes are named here, never text that a model could read: a link keeps its address.

use std::ops::Range;

use super::edit::Editor;
use super::letters::is_invisible;

/// The ways to write the escape character.
const ESCAPES: [&str; 9] =
    ["\x1b", r"\u001b", r"\u001B", r"\x1b", r"\x1B", r"\033", r"\e", "^[", "␛"];
/// The letters that end a code with numbers. With none, only `m` and `K` do, since any other could
/// be the first of a word.
const FINALS: &[u8] = b"ABCDEFGHJKSTfhlmnsu";
const LONGEST_NUMBERS: usize = 64;

/// The first bytes of [`ESCAPES`], of a backspace, and of the invisible characters.
const MAY_START: [bool; 256] = {
    let mut table = [false; 256];
    let bytes = b"\x08\x1b\\^\xc2\xcd\xd8\xe1\xe2\xef\xf0\xf3";
    let mut at = 0;
    while at < bytes.len() {
        table[bytes[at] as usize] = true;
        at += 1;
    }
    table
};

/// Removes the codes and the direction marks. Between what may be two words, a joint stays.
pub(super) fn mark(text: &str, editor: &mut Editor) {
    let mut runs: Vec<(Range<usize>, &str)> = Vec::new();
    each_code(text, is_direction_mark, |span, with| match runs.last_mut() {
        Some((last, "")) if last.end == span.start && with.is_empty() => last.end = span.end,
        _ => runs.push((span, with)),
    });
    fn starts_word(letters: impl Iterator<Item = char>) -> bool {
        letters.take(2).filter(|c| c.is_alphanumeric()).count() == 2
    }
    let mut done = 0;
    for (index, (span, with)) in runs.iter().enumerate() {
        let next = runs.get(index + 1).map_or(text.len(), |run| run.0.start);
        let (before, after) = (&text[done..span.start], &text[span.end..next]);
        let may_part =
            with.is_empty() && starts_word(before.chars().rev()) && starts_word(after.chars());
        editor.replace(span.clone(), if may_part { "\x1f" } else { with });
        done = span.end;
    }
}

/// Removes the codes and all invisible characters.
pub(super) fn strip(text: &str, editor: &mut Editor) {
    each_code(text, is_unseen, |span, with| editor.replace(span, with));
}

/// Visits each code, and each character that `is_left_out`, with what stands in its place.
fn each_code(
    text: &str,
    is_left_out: fn(char) -> bool,
    mut visit: impl FnMut(Range<usize>, &'static str),
) {
    let bytes = text.as_bytes();
    let mut at = 0;
    while let Some(skipped) = bytes[at..].iter().position(|b| MAY_START[usize::from(*b)]) {
        at += skipped;
        let rest = &text[at..];
        let invisible = || {
            let c = rest.chars().next().filter(|c| is_left_out(*c))?;
            Some((c.len_utf8(), ""))
        };
        match code(rest).or_else(|| overstrike(text, at)).or_else(invisible) {
            Some((length, with)) => {
                visit(at..at + length, with);
                at += length;
            }
            None => at += 1,
        }
    }
}

fn is_direction_mark(c: char) -> bool {
    matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Whether `c` shows nothing, also if it is a mark or a variation selector, which folding drops anyway.
fn is_unseen(c: char) -> bool {
    is_invisible(c) || matches!(c, '\u{34f}' | '\u{fe00}'..='\u{fe0f}')
}

/// The length of the code that `text` starts with, and what stands in its place.
pub(crate) fn code(text: &str) -> Option<(usize, &'static str)> {
    if let Some(rest) = text.strip_prefix('\u{9b}') {
        return Some((2 + control_sequence(rest.as_bytes())?, ""));
    }
    // JSON inside JSON doubles the backslash.
    let spelled = text.strip_prefix('\\').filter(|it| it.starts_with('\\')).unwrap_or(text);
    let rest = ESCAPES.iter().find_map(|escape| spelled.strip_prefix(escape))?;
    let (length, with) = match rest.as_bytes() {
        [b'[', rest @ ..] => (1 + control_sequence(rest)?, ""),
        // `tput sgr0` starts with this.
        [b'(', b'B', ..] => (2, ""),
        // A link is its address, `ESC \`, its text, and then a link with no address.
        [b']', b'8', b';', b';', 0x1b, b'\\', ..] => (6, ""),
        [b']', b'8', b';', b';', 0x07, ..] => (5, ""),
        [b']', b'8', b';', b';', ..] => (4, " "),
        [b'\\', ..] if text.starts_with('\x1b') => (1, " "),
        _ => return None,
    };
    Some((text.len() - rest.len() + length, with))
}

/// The length of the numbers and the letter that follow `ESC [`.
fn control_sequence(bytes: &[u8]) -> Option<usize> {
    let is_number = |b: &&u8| b.is_ascii_digit() || b";:?".contains(b);
    let numbers = bytes.iter().take(LONGEST_NUMBERS).take_while(is_number).count();
    let finals = if numbers == 0 { b"mK" } else { FINALS };
    finals.contains(bytes.get(numbers)?).then_some(numbers + 1)
}

/// A backspace at `at` and the letter after it, if that is the one before it: bold type in `man`.
fn overstrike(text: &str, at: usize) -> Option<(usize, &'static str)> {
    let again = text[at..].strip_prefix('\x08')?.chars().next()?;
    text[..at].ends_with(again).then_some((1 + again.len_utf8(), ""))
}
