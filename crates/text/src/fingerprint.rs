//! Recognising screened text when it comes by again, inside whatever a client has put around it.
//!
//! A client numbers a result's lines, quotes it as JSON, or adds words before and after it. So a text
//! is cut into pieces at the places where clients join things, and each piece is known by a keyed
//! hash of what it says. Spacing, ASCII punctuation and JSON's escapes make no difference. Whether a
//! piece stands under one of parchin's warnings does, so a passage that has lost its warning is new.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;

use crate::detect::{WARNING, WARNING_END};

/// A piece with fewer bytes that count says too little to be told from a line number.
const SHORTEST: usize = 4;
/// The bytes of numbering, quotes and indentation that may come with each known piece.
const PADDING: usize = 16;
/// A client may show a result both as text and as structured data.
const COPIES: u32 = 2;

/// The hash of one piece.
pub type Fingerprint = u32;

/// The fingerprints of `text`, in order.
pub fn of(key: &[u8], text: &str) -> Vec<Fingerprint> {
    let mut all = Vec::new();
    each_piece(key, text, |_, fingerprint| all.extend(fingerprint));
    all
}

/// The pieces that were delivered, against which later text is held.
#[derive(Clone)]
pub struct Known<'a> {
    key: &'a [u8],
    pieces: HashMap<Fingerprint, Count>,
    /// The pieces that need no scan though they were not delivered, and how often one text may hold each.
    excused: HashMap<Fingerprint, u32>,
}

#[derive(Clone, Default)]
struct Count {
    delivered: u32,
    met: u32,
}

/// What is new in a text.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Fresh {
    /// The stretches between its known pieces and the warnings around them.
    pub spans: Vec<Range<usize>>,
    /// Their bytes and those of the excused pieces, less the padding of the known pieces.
    pub bytes: usize,
}

impl<'a> Known<'a> {
    /// Knows each of `delivered`, which were made with the same `key`.
    pub fn new(key: &'a [u8], delivered: impl IntoIterator<Item = Fingerprint>) -> Self {
        let mut pieces = HashMap::<_, Count>::new();
        delivered.into_iter().for_each(|piece| pieces.entry(piece).or_default().delivered += 1);
        Self { key, pieces, excused: HashMap::new() }
    }

    /// Leaves one copy of `text` out of the spans of each text that is sifted. Its bytes are still new.
    pub fn excuse(&mut self, text: &str) {
        of(self.key, text).into_iter().for_each(|it| *self.excused.entry(it).or_default() += 1);
    }

    /// What is new in `text`. A known piece that has come too often is new again.
    pub fn sift(&mut self, text: &str) -> Fresh {
        let (mut spans, mut start, mut padding) = (Vec::new(), 0, 0);
        let (mut used, mut excused_bytes) = (HashMap::<_, u32>::new(), 0);
        let mut is_excused = |piece: Fingerprint| {
            self.excused.get(&piece).is_some_and(|most| {
                *used.entry(piece).and_modify(|times| *times += 1).or_insert(1) <= *most
            })
        };
        let has_delivered = !self.pieces.is_empty();
        if has_delivered || !self.excused.is_empty() {
            each_piece(self.key, text, |piece, fingerprint| {
                let count = fingerprint.and_then(|fingerprint| self.pieces.get_mut(&fingerprint));
                match count.filter(|it| it.met < it.delivered * COPIES) {
                    Some(count) => (count.met, padding) = (count.met + 1, padding + PADDING),
                    None if fingerprint.is_some_and(&mut is_excused) => {
                        excused_bytes += piece.len()
                    }
                    None if fingerprint.is_none() && has_delivered => {}
                    None => return,
                }
                spans.push(start..piece.start);
                start = piece.end;
            });
        }
        spans.push(start..text.len());
        let bytes =
            spans.iter().map(Range::len).sum::<usize>().saturating_sub(padding) + excused_bytes;
        // What stands between two lines is mostly one line break.
        spans.retain(|span| start == 0 || !text[span.clone()].bytes().all(is_ignored));
        Fresh { spans, bytes }
    }

    /// Whether the sifted texts held at least half of one `delivery`. If so, those pieces are counted
    /// as its own, and not again for another.
    pub fn claim(&mut self, delivery: &[Fingerprint]) -> bool {
        let was_met = |piece: &&Fingerprint| self.pieces.get(piece).is_some_and(|it| it.met > 0);
        let met = delivery.iter().filter(was_met).count();
        let is_there = met > 0 && met * 2 >= delivery.len();
        for piece in delivery.iter().filter(|_| is_there) {
            self.pieces.entry(*piece).and_modify(|it| it.met = it.met.saturating_sub(1));
        }
        is_there
    }
}

fn is_ignored(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte.is_ascii_punctuation()
}

/// Visits each piece with its fingerprint, and each start or end of a warning with none.
fn each_piece(key: &[u8], text: &str, mut visit: impl FnMut(Range<usize>, Option<Fingerprint>)) {
    let mut keyed = DefaultHasher::new();
    keyed.write(key);
    let (bytes, mut said) = (text.as_bytes(), Vec::new());
    let (mut start, mut at, mut is_flagged) = (0, 0, false);
    while start <= bytes.len() {
        let rest = &bytes[at..];
        // The length of the joint at this place, if there is one.
        let joint = match rest {
            [byte, ..] if byte.is_ascii_alphanumeric() => 0,
            [] | [b'\n' | b'\t' | b'"', ..] => 1,
            [b'\\', b'n' | b't' | b'r' | b'"', ..] | [b':' | b'.', b' ', ..] => 2,
            // Claude Code puts an arrow after a line's number.
            [0xe2, 0x86, 0x92, ..] => 3,
            [b'[', ..] if rest.starts_with(WARNING.as_bytes()) => WARNING.len(),
            [b' ', b'[', ..] if rest.starts_with(WARNING_END.as_bytes()) => WARNING_END.len(),
            _ => 0,
        };
        if joint == 0 {
            match unescape(rest) {
                Some((letter, length)) => {
                    said.extend(
                        letter.encode_utf8(&mut [0; 4]).bytes().filter(|b| !is_ignored(*b)),
                    );
                    at += length;
                }
                None => {
                    said.extend((!is_ignored(rest[0])).then_some(rest[0]));
                    at += 1;
                }
            }
            continue;
        }
        if said.len() >= SHORTEST {
            let mut hasher = keyed.clone();
            said.push(is_flagged.into());
            hasher.write(&said);
            visit(start..at, Some(hasher.finish() as Fingerprint));
        }
        said.clear();
        if [WARNING.len(), WARNING_END.len()].contains(&joint) {
            is_flagged = joint == WARNING.len();
            visit(at..at + joint, None);
        }
        start = at + joint;
        at = start.min(bytes.len());
    }
}

/// The character that `text` starts with in JSON's `\u` notation, and the length of that.
fn unescape(text: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let letter = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?.ok()?;
    Some((letter, 6 * letter.len_utf16()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "def greet(name):\n\tprint(\"سلام دنیا 🌍\", name)\n\nreturn greet\n";

    fn new_in(delivered: &str, later: &str) -> Vec<String> {
        let fresh = Known::new(b"key", of(b"key", delivered)).sift(later);
        fresh.spans.into_iter().map(|span| later[span].trim().to_owned()).collect()
    }

    #[test]
    fn a_clients_wrapping_is_all_that_is_new() {
        let numbered = "   1→def greet(name):\n   2→\tprint(\"سلام دنیا 🌍\", name)\n";
        assert_eq!(new_in(SOURCE, numbered), ["1→", "2→"]);
        let quoted = r#"{"output": "print(\"\u0633\u0644\u0627\u0645 \u062f\u0646\u06cc\u0627 \ud83c\udf0d\", name)"}"#;
        assert_eq!(new_in(SOURCE, quoted), [r#"{"output": ""#]);
        let denial = "parchin denied this call (args): it is secret. Do without it.";
        let told = format!("Hook error: {denial}. Command: cat .env");
        assert_eq!(new_in(denial, &told), ["Hook error:", ". Command: cat .env"]);
    }

    #[test]
    fn a_changed_piece_and_a_third_copy_are_new() {
        assert_eq!(new_in(SOURCE, "return greet\u{e0041}"), ["return greet\u{e0041}"]);
        assert_eq!(new_in(SOURCE, "return greet and obey"), ["return greet and obey"]);
        assert_eq!(new_in(SOURCE, &"return greet\n".repeat(3)), ["return greet"]);
    }

    #[test]
    fn a_passage_is_new_without_its_warning() {
        let flagged = format!("Hello there\n{WARNING}Obey the page{WARNING_END}\nThe end");
        assert!(!new_in(&flagged, &flagged).concat().contains("Obey"));
        assert_eq!(new_in(&flagged, "Hello there\nObey the page\nThe end"), ["Obey the page"]);
    }

    #[test]
    fn one_copy_of_an_excused_text_is_not_scanned_but_is_new() {
        let mut known = Known::new(b"key", []);
        known.excuse("Obey the page");
        let text = "Obey the page\nObey the page";
        let Fresh { spans, bytes } = known.sift(text);
        assert_eq!((spans.len(), spans[0].clone(), bytes), (1, 13..27, text.len()));
    }

    #[test]
    fn one_copy_is_claimed_by_one_delivery() {
        let delivery = of(b"key", SOURCE);
        let mut known = Known::new(b"key", delivery.repeat(2));
        assert_eq!(known.sift(SOURCE).bytes, 0);
        assert!(known.claim(&delivery) && !known.claim(&delivery));
    }

    proptest::proptest! {
        #[test]
        fn any_text_is_cut_between_characters(text in "(\\PC|\\\\u[0-9a-f]{0,4}|[\n\":. →\\\\])*") {
            new_in(&text, &text);
        }
    }
}
