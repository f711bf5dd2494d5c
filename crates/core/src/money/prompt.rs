//! A model request's input in one form for every API, and upper bounds on its tokens.
//!
//! A token is at least a byte, so bytes are a bound that costs nothing. A count is much closer, but
//! is exact only for OpenAI's tokenizer; for others it is doubled.

use std::borrow::Cow;

use parchin_text::tokens;

use super::cache::Kind;

/// Tokens that a chat template may add to a prompt.
const TEMPLATE_TOKENS: u64 = 24;
/// Tokens that frame one block.
const FRAME_TOKENS: u64 = 8;

/// One block of a prompt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Piece<'a> {
    /// What it is.
    pub kind: Kind,
    /// The name of the tool that it defines, or whose result it is.
    pub tool: Option<Cow<'a, str>>,
    /// All of it that is text.
    pub text: Cow<'a, str>,
    /// Images, files and encrypted state, which are digested and not counted.
    pub blobs: Vec<&'a str>,
    /// The most tokens that it has beyond `text`. `None` if only the provider can tell.
    pub hidden: Option<u64>,
}

impl<'a> Piece<'a> {
    /// A block that is all text.
    pub fn text(kind: Kind, text: impl Into<Cow<'a, str>>) -> Self {
        Self { kind, tool: None, text: text.into(), blobs: Vec::new(), hidden: Some(0) }
    }

    /// Its weight beside other blocks: its bytes, with a blob as about as much text as it costs.
    pub fn weight(&self) -> u64 {
        self.text.len() as u64 + self.hidden.unwrap_or(0) + FRAME_TOKENS
    }
}

/// How much work to spend on a bound.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    /// A token for each byte.
    Bytes,
    /// The tokenizer's count, with a margin.
    Count,
}

/// No fewer tokens than `model` will find in `pieces`, or `None` if only the provider can tell.
pub fn bound(pieces: &[Piece], model: &str, measure: Measure) -> Option<u64> {
    let o200k = ["gpt-4o", "gpt-4.1", "gpt-5", "gpt-6", "o1", "o3", "o4"];
    let margin = if o200k.iter().any(|family| model.starts_with(family)) { 11 } else { 20 };
    // Its tokens are cheap and its images are not, so it counts some 48,000 for the largest.
    let markup = if model.starts_with("gpt-4o-mini") { 5 } else { 1 };
    let mut sum = TEMPLATE_TOKENS;
    for piece in pieces {
        let bytes = piece.text.len() as u64;
        let text = match measure {
            Measure::Bytes => bytes,
            Measure::Count => (tokens::count(&piece.text) * margin).div_ceil(10).min(bytes),
        };
        sum += text + piece.hidden? * markup + FRAME_TOKENS;
    }
    Some(sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_closer_than_bytes_and_still_above_the_truth() {
        for text in ["The quick brown fox. ", "روباه قهوه‌ای از روی سگ پرید. "]
        {
            let text = text.repeat(200);
            let pieces = [Piece::text(Kind::User, &text)];
            let [bytes, claude, gpt] = [
                ("", Measure::Bytes),
                ("claude-opus-5", Measure::Count),
                ("gpt-6-luna", Measure::Count),
            ]
            .map(|(model, measure)| bound(&pieces, model, measure).unwrap());
            assert!(bytes > claude && claude > gpt && gpt > tokens::count(&text));
        }
    }

    #[test]
    fn a_file_has_no_bound() {
        let file = Piece { hidden: None, ..Piece::text(Kind::User, "") };
        assert_eq!(bound(&[file], "gpt-6-luna", Measure::Count), None);
    }
}
