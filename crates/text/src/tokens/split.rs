//! Splits a text into the pieces that no o200k token crosses.
//!
//! The tokenizer defines them by a regular expression, which takes longer to compile than a short
//! text takes to count. This follows its alternatives in order, and a test compares the two.

use super::layout::Class::{Caseless, Lower, Mark, Number, Other, Space, Upper};

static CLASSES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/classes"));

const STARTS_WORD: u8 = Upper as u8 | Caseless as u8 | Mark as u8;
const ENDS_WORD: u8 = Lower as u8 | Caseless as u8 | Mark as u8;
const SIGN: u8 = Other as u8 | Mark as u8;
const LINE_BREAKS: [char; 2] = ['\r', '\n'];
/// In any case. Unicode takes the long s for a form of `s`.
const CONTRACTIONS: [&str; 8] = ["'s", "'ſ", "'t", "'re", "'ve", "'m", "'ll", "'d"];

pub(super) fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let first = text.chars().next()?;
        let rest = word(text, first).or_else(|| number(text)).or_else(|| signs(text));
        let piece;
        (piece, text) = text.split_at(text.len() - rest.unwrap_or_else(|| spaces(text)).len());
        Some(piece)
    })
}

/// What follows the word that starts `text`. A word may have one sign or space before it.
fn word(text: &str, first: char) -> Option<&str> {
    let may_lead = is(first, SIGN | Space as u8) && !LINE_BREAKS.contains(&first);
    let starts = [may_lead.then(|| &text[first.len_utf8()..]), Some(text)].into_iter().flatten();
    let capitals = |text| Some(skip(text, STARTS_WORD)).filter(|rest| rest.len() < str::len(text));
    let rest = starts.clone().find_map(lower_case).or_else(|| starts.clone().find_map(capitals))?;
    let contraction = CONTRACTIONS
        .iter()
        .find(|it| rest.get(..it.len()).is_some_and(|next| next.eq_ignore_ascii_case(it)));
    Some(&rest[contraction.map_or(0, |it| it.len())..])
}

/// What follows any capitals and then letters that are not, if there is one of those.
fn lower_case(text: &str) -> Option<&str> {
    let rest = skip(text, STARTS_WORD);
    if rest.starts_with(|c| is(c, Lower as u8)) {
        return Some(skip(rest, ENDS_WORD));
    }
    let letters = text[..text.len() - rest.len()].trim_end_matches(|c| is(c, Upper as u8));
    (!letters.is_empty()).then(|| &text[letters.len()..])
}

fn number(text: &str) -> Option<&str> {
    let digits = text.chars().take(3).take_while(|c| is(*c, Number as u8));
    let length: usize = digits.map(char::len_utf8).sum();
    (length > 0).then(|| &text[length..])
}

fn signs(text: &str) -> Option<&str> {
    let signs = text.strip_prefix(' ').unwrap_or(text);
    let rest = skip(signs, SIGN);
    (rest.len() < signs.len()).then(|| rest.trim_start_matches(['\r', '\n', '/']))
}

/// What follows white space up to its last line break, or else all but the last space before a word.
fn spaces(text: &str) -> &str {
    let rest = skip(text, Space as u8);
    let run = &text[..text.len() - rest.len()];
    match (run.rfind(LINE_BREAKS), run.char_indices().next_back()) {
        (Some(at), _) => &text[at + 1..],
        (None, Some((last, _))) if last > 0 && !rest.is_empty() => &text[last..],
        _ => rest,
    }
}

fn skip(text: &str, classes: u8) -> &str {
    text.trim_start_matches(|c| is(c, classes))
}

fn is(c: char, classes: u8) -> bool {
    CLASSES[c as usize] & classes != 0
}
