//! Token counts with the o200k tokenizer, and cuts that fit a count.
//!
//! Other model families tokenize differently, so for them a count is a close estimate. The tables
//! are made at build time and read where they lie in the program, so nothing is loaded at the start.

mod encode;
mod layout;
mod split;

use std::cell::RefCell;

use self::encode::{Encoder, LONGEST_TOKEN};
use crate::work;

const SLOT_BYTES: usize = 32;
const SLOT_BITS: u32 = 14;

/// The number of tokens in `text`.
pub fn count(text: &str) -> u64 {
    measure(text, u64::MAX).1
}

/// The number of tokens in `text`, or `None` if it has more than `limit`.
///
/// The time taken depends on `limit`, not on the length of the text beyond it.
pub fn count_within(text: &str, limit: u64) -> Option<u64> {
    let (end, tokens) = measure(text, limit);
    (end == text.len()).then_some(tokens)
}

/// The longest start of `text` that has at most `limit` tokens and ends at a sensible place: after
/// a line or a word, where one ends in its last fifth.
pub fn head(text: &str, limit: u64) -> &str {
    let (end, _) = measure(text, limit);
    if end == text.len() {
        return text;
    }
    let mut kept = at_boundary(&text[..end]);
    // The last word of a cut text can tokenize differently from the same word in the whole.
    while count_within(kept, limit).is_none() {
        kept = &kept[..kept.floor_char_boundary(kept.len() - 1 - kept.len() / 64)];
    }
    kept
}

/// Shortens `text` to its last line or word, unless that loses more than a fifth of it.
pub fn at_boundary(text: &str) -> &str {
    let floor = text.floor_char_boundary(text.len() - text.len() / 5);
    let tail = &text[floor..];
    match tail.rfind('\n').or_else(|| tail.rfind(' ')) {
        Some(at) => &text[..=floor + at],
        None => text,
    }
}

/// How many bytes of `text` fit in `limit` tokens, and how many tokens those are.
fn measure(text: &str, limit: u64) -> (usize, u64) {
    let reach = usize::try_from(limit).unwrap_or(usize::MAX).saturating_mul(LONGEST_TOKEN);
    let (mut end, mut tokens) = (0, 0);
    MEMO.with_borrow_mut(|memo| {
        for word in words(&text[..text.floor_char_boundary(reach)]) {
            work::add(word.len());
            let (bytes, cost) = match memo.words.get(word).filter(|cost| tokens + cost <= limit) {
                Some(cost) => (word.len(), cost),
                None => measure_word(word, limit - tokens, memo),
            };
            (end, tokens) = (end + bytes, tokens + cost);
            if bytes < word.len() {
                break;
            }
        }
    });
    (end, tokens)
}

fn measure_word(word: &str, limit: u64, memo: &mut Memo) -> (usize, u64) {
    let (mut end, mut tokens) = (0, 0);
    for piece in split::pieces(word) {
        let room = limit - tokens;
        let cost = match memo.pieces.get(piece).filter(|cost| *cost <= room) {
            Some(cost) => cost,
            None => {
                let lengths = memo.encoder.encode(piece.as_bytes(), room);
                if lengths.len() as u64 > room {
                    let bytes = lengths[..room as usize].iter().map(|it| usize::from(*it)).sum();
                    return (end + piece.floor_char_boundary(bytes), limit);
                }
                memo.pieces.put(piece, lengths.len() as u64)
            }
        };
        (end, tokens) = (end + piece.len(), tokens + cost);
    }
    (end, memo.words.put(word, tokens))
}

/// Cuts `text` before each space that follows something other than white space. No token crosses
/// such a place, so the parts can be counted apart.
fn words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let ends_word = |at: &usize| text[..*at].ends_with(|c: char| !c.is_whitespace());
        let mut spaces =
            text.bytes().enumerate().filter(|(_, byte)| *byte == b' ').map(|(at, _)| at);
        let word;
        (word, text) = text.split_at(spaces.find(ends_word).unwrap_or(text.len()));
        (!word.is_empty()).then_some(word)
    })
}

thread_local! {
    static MEMO: RefCell<Memo> = RefCell::default();
}

/// Counts already worked out. Any text repeats most of its words.
#[derive(Default)]
struct Memo {
    words: Counts,
    pieces: Counts,
    encoder: Encoder,
}

/// A fixed number of slots, each holding a short string's bytes, its length and its count. A
/// collision only overwrites a slot, so no input can make a look-up slow.
struct Counts(Vec<[u8; SLOT_BYTES]>);

impl Default for Counts {
    fn default() -> Self {
        Self(vec![[0; SLOT_BYTES]; 1 << SLOT_BITS])
    }
}

impl Counts {
    fn get(&self, text: &str) -> Option<u64> {
        let (index, key) = Self::slot(text)?;
        let slot = &self.0[index];
        (slot[..SLOT_BYTES - 1] == key[..SLOT_BYTES - 1]).then_some(slot[SLOT_BYTES - 1].into())
    }

    fn put(&mut self, text: &str, count: u64) -> u64 {
        if let Some((index, mut slot)) = Self::slot(text) {
            // A token has at least one byte, so the count fits wherever the length does.
            slot[SLOT_BYTES - 1] = count as u8;
            self.0[index] = slot;
        }
        count
    }

    fn slot(text: &str) -> Option<(usize, [u8; SLOT_BYTES])> {
        let mut key = [0; SLOT_BYTES];
        key[..SLOT_BYTES - 2].get_mut(..text.len())?.copy_from_slice(text.as_bytes());
        key[SLOT_BYTES - 2] = text.len() as u8;
        let mix = |hash: u64, part: &[u8; 8]| {
            (hash.rotate_left(23) ^ u64::from_le_bytes(*part)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        Some(((key.as_chunks().0.iter().fold(0, mix) >> (64 - SLOT_BITS)) as usize, key))
    }
}

#[cfg(test)]
mod tests {
    use bpe_openai::o200k_base;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn counts_are_those_of_o200k() {
        assert_eq!(count("The quick brown fox jumps over the lazy dog."), 10);
        assert_eq!(count_within("The quick brown fox", 4), Some(4));
        assert_eq!(count_within("The quick brown fox", 3), None);
    }

    #[test]
    fn a_cut_ends_after_a_line() {
        let text = "one two three four five\n".repeat(100);
        assert_eq!(head(&text, 100), "one two three four five\n".repeat(16));
    }

    #[test]
    fn one_endless_word_is_cut_inside() {
        let text = "ab".repeat(100_000);
        assert!((90..=100).contains(&count(head(&text, 100))));
    }

    #[test]
    fn every_token_is_found_and_is_its_own_encoding() {
        let (vocabulary, mut encoder) = (&o200k_base().bpe, Encoder::default());
        for rank in 0..vocabulary.num_tokens() as u32 {
            let token = vocabulary.token_bytes(rank);
            assert_eq!(encoder.encode(token, 1), [token.len() as u8]);
            assert_eq!(vocabulary.count(token), 1);
        }
    }

    #[test]
    fn real_text_in_three_languages_has_the_counts_of_the_library() {
        let corpus = walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/blind"));
        let files = corpus.into_iter().flatten().flat_map(|it| std::fs::read_to_string(it.path()));
        let text = files.collect::<String>() + include_str!("tokens.rs");
        assert!(text.len() > 50_000);
        for line in text.split_inclusive('\n') {
            assert_eq!(count(line), o200k_base().count(line) as u64, "{line}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn a_long_piece_has_the_tokens_of_the_library(
            runs in prop::collection::vec(("[-=*_ .ab\n]{1,3}|[a-z]{40}|[一-十]{9}", 1usize..2500), 1..5),
        ) {
            let piece: String = runs.iter().map(|(run, times)| run.repeat(*times)).collect();
            let vocabulary = &o200k_base().bpe;
            let tokens = vocabulary.encode_via_backtracking(piece.as_bytes());
            let lengths: Vec<_> = tokens.iter().map(|it| vocabulary.token_len(*it) as u8).collect();
            prop_assert!(Encoder::default().encode(piece.as_bytes(), u64::MAX) == lengths);
        }
    }

    proptest! {
        #[test]
        fn a_text_is_split_as_the_library_splits_it(
            text in "(\\PC|[ \n\r\t\u{a0}\u{2028}aABǅʰس\u{301}1½/.]{1,4}|'(s|S|ſ|RE|lL|d)){0,200}",
        ) {
            let expected: Vec<_> = o200k_base().split(&text).collect();
            prop_assert_eq!(split::pieces(&text).collect::<Vec<_>>(), expected);
        }

        #[test]
        fn counting_word_by_word_changes_no_count(
            text in "([ \n\r\t\u{a0}\u{85}]{0,3}[aB1'./س😀\u{301}\0s]{0,4}){0,40}",
        ) {
            prop_assert_eq!(count(&text), o200k_base().count(text.as_str()) as u64);
        }

        #[test]
        fn a_cut_is_a_prefix_that_fits(text in "[a-c \n.سلام😀]{0,300}", limit in 0u64..60) {
            let kept = head(&text, limit);
            prop_assert!(text.starts_with(kept));
            prop_assert!(count(kept) <= limit);
            prop_assert_eq!(kept == text, count(&text) <= limit);
        }
    }
}
