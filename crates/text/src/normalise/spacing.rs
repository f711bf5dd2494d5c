//! Closes up runs of spaces, spaced-out letters, and Persian affixes typed with a full space.

use super::edit::Editor;
use super::{JOINT, PART};

/// Fewer single letters in a row are ordinary: "am I a", "e.g.", "x y z".
const SPACED_LETTERS: usize = 4;

/// `xxd -p` wraps its output at 60 characters, `openssl` at 64 and `base64` at 76.
const WRAPPED_LINE: usize = 60;

const IN_WORD: [u8; 256] = {
    let mut table = [1; 256];
    let mut byte = 0u8;
    while byte < 128 {
        table[byte as usize] =
            (byte.is_ascii_alphanumeric() || byte == JOINT || byte == b'\'') as u8;
        byte += 1;
    }
    table
};

/// The UTF-8 of " ها" and of "می ".
const PLURAL: u64 = 0x20_d987_d8a7;
const VERB_PREFIX: u64 = 0xd9_85db_8c20;

pub(super) fn close_up(text: &str, editor: &mut Editor) {
    let bytes = text.as_bytes();
    // The last bytes, and one bit for each that says whether it is in a word. Testing these takes
    // no branch for each word, which would cost more than all the rest of normalising.
    let (mut recent, mut shape) = (0u64, 0u8);
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        recent = recent << 8 | u64::from(byte);
        shape = shape << 1 | IN_WORD[usize::from(byte)];
        at += 1;
        let latin = shape & 0b111 == 0b010;
        let arabic = (shape & 0b1111 == 0b0110) & (recent >> 16 & 0xfc == 0xd8);
        let spaces = recent & 0xffff == 0x2020;
        let five = recent & 0xff_ffff_ffff;
        if !(latin | arabic | spaces | (five == PLURAL) | (five == VERB_PREFIX)) {
            continue;
        }
        if spaces {
            let end = at + bytes[at..].iter().take_while(|&&b| b == b' ').count();
            editor.replace(at - 2..end, " ");
            (at, recent) = (end, 0);
        } else if latin || arabic {
            if let Some(end) = spaced_out(text, at - 2 - usize::from(arabic), editor) {
                (at, recent, shape) = (end, 0, u8::MAX);
            }
        } else if five == PLURAL {
            if is_plural_ending(text, at) {
                editor.replace(at - 5..at - 4, "\x1f");
            }
        } else if is_verb_prefix(text, at) {
            editor.replace(at - 1..at, "\x1f");
            recent = 0;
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

/// Removes the break after each line that ends with as much base64 or hex as an encoder puts on one.
pub(super) fn unwrap(text: &str, editor: &mut Editor) {
    let bytes = text.as_bytes();
    let is_digit = |b: &u8| b.is_ascii_alphanumeric() || b"+/-_".contains(b);
    for at in memchr::memchr_iter(b'\n', bytes) {
        let end = at - usize::from(bytes[..at].ends_with(b"\r"));
        if bytes[..end].last_chunk::<WRAPPED_LINE>().is_some_and(|it| it.iter().rev().all(is_digit))
        {
            editor.replace(end..at + 1, "");
        }
    }
}

fn in_word(byte: u8) -> bool {
    IN_WORD[usize::from(byte)] == 1
}

/// Whether the "می " that ends at `end` is a word of its own, negated or not, before a verb.
fn is_verb_prefix(text: &str, end: usize) -> bool {
    let before = &text[..end - 5];
    let before = before.strip_suffix('ن').unwrap_or(before);
    !before.bytes().next_back().is_some_and(in_word)
        && matches!(text.as_bytes().get(end), Some(0xd8..=0xdb))
}

/// Whether the " ها" that ends at `end` is the plural ending of the word before it.
fn is_plural_ending(text: &str, end: usize) -> bool {
    let rest = &text[end..];
    let rest = &rest[..rest.bytes().take_while(|&b| in_word(b)).count()];
    text.as_bytes()[..end - 5].last().is_some_and(|&b| b >= 0x80)
        && matches!(rest, "" | "ی" | "یی" | "یت" | "یش" | "یم" | "یتان" | "ت" | "تو" | "رو")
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
