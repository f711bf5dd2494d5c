//! Token counts with the o200k tokenizer, and cuts that fit a count.
//!
//! Other model families tokenize differently, so for them a count is a close estimate. The
//! vocabulary is loaded on first use, which a process that counts nothing never pays for.

use bpe_openai::o200k_base;

/// No o200k token is longer than this many bytes.
const LONGEST_TOKEN: usize = 128;

/// Loads the vocabulary, so that the first count does not wait for it.
pub fn warm_up() {
    count("warm up");
}

/// The number of tokens in `text`.
pub fn count(text: &str) -> u64 {
    if text.is_empty() { 0 } else { o200k_base().count(text) as u64 }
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
    if text.is_empty() {
        return (0, 0);
    }
    let tokenizer = o200k_base();
    let reach = usize::try_from(limit).unwrap_or(usize::MAX).saturating_mul(LONGEST_TOKEN);
    let (mut end, mut tokens) = (0, 0);
    for piece in tokenizer.split(&text[..text.floor_char_boundary(reach)]) {
        let cost = tokenizer.bpe.count(piece.as_bytes()) as u64;
        if tokens + cost > limit {
            // One piece can be a whole file, such as a run of letters with no space in it.
            let encoded = tokenizer.bpe.encode_via_backtracking(piece.as_bytes());
            let fitting = encoded.iter().take((limit - tokens) as usize);
            let bytes = fitting.map(|token| tokenizer.bpe.token_len(*token)).sum();
            return (end + piece.floor_char_boundary(bytes), limit);
        }
        end += piece.len();
        tokens += cost;
    }
    (end, tokens)
}

#[cfg(test)]
mod tests {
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

    proptest! {
        #[test]
        fn a_cut_is_a_prefix_that_fits(text in "[a-c \n.سلام😀]{0,300}", limit in 0u64..60) {
            let kept = head(&text, limit);
            prop_assert!(text.starts_with(kept));
            prop_assert!(count(kept) <= limit);
            prop_assert_eq!(kept == text, count(&text) <= limit);
        }
    }
}
