//! Cuts folded text into the pieces that the encoder knows, and gives each piece's vector.
//!
//! A word is cut where its pieces are likeliest, as in SentencePiece's unigram model. A tokenizer
//! library would take longer to load its tables than a hook takes to run.

use std::collections::HashMap;
use std::sync::LazyLock;

/// The length of a token's vector.
pub const DIMENSIONS: usize = 384;

/// A vector's scale, its token's cost, and four bits for each dimension.
const ROW: usize = 4 + 1 + DIMENSIONS / 2;
/// The most characters in a piece.
const LONGEST_PIECE: usize = 16;
/// Only the start of a longer word is read. It is a link, a digest or a table's rule.
const LONGEST_WORD: usize = 48;
/// What a character that is in no piece costs. Such characters are left out.
const UNKNOWN: u32 = 400;

static TABLE: &[u8] = include_bytes!("../model/vectors.bin");
/// A piece that starts a word starts with a space.
static PIECES: LazyLock<HashMap<&str, Token>> = LazyLock::new(|| {
    include_str!("../model/pieces.txt").lines().zip(0..).map(|(it, id)| (it, Token(id))).collect()
});

/// A piece of a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(u16);

impl Token {
    pub(crate) const START: Self = Self(0);
    pub(crate) const END: Self = Self(1);

    /// Its line in `pieces.txt`, from 0.
    pub fn id(self) -> u16 {
        self.0
    }

    /// How rare it is, as minus ten times the natural logarithm of its probability.
    pub fn cost(self) -> u8 {
        self.row()[4]
    }

    /// What it means by itself, less the mean of all tokens.
    pub fn vector(self) -> [f32; DIMENSIONS] {
        let row = self.row();
        let scale = f32::from_le_bytes([row[0], row[1], row[2], row[3]]);
        let mut vector = [0.0; DIMENSIONS];
        let (low, high) = vector.split_at_mut(DIMENSIONS / 2);
        for ((low, high), byte) in low.iter_mut().zip(high).zip(&row[5..]) {
            *low = (f32::from(byte & 15) - 7.5) * scale;
            *high = (f32::from(byte >> 4) - 7.5) * scale;
        }
        vector
    }

    fn row(self) -> &'static [u8; ROW] {
        &TABLE.as_chunks().0[usize::from(self.0)]
    }
}

/// The tokens of `text`, which is in lower case and folded as for matching.
pub fn tokens(text: &str) -> Vec<Token> {
    let (mut tokens, mut spaced) = (Vec::new(), String::new());
    for word in text.split_whitespace() {
        spaced.clear();
        spaced.push(' ');
        spaced.extend(word.chars().take(LONGEST_WORD));
        cut(&spaced, &mut tokens);
    }
    tokens
}

fn cut(word: &str, tokens: &mut Vec<Token>) {
    let edges: Vec<usize> = word.char_indices().map(|(at, _)| at).chain([word.len()]).collect();
    // For each edge: the least cost of the word from there on, its first piece, and that one's end.
    let mut best = vec![(0, None, 0); edges.len()];
    for start in (0..edges.len() - 1).rev() {
        best[start] = (best[start + 1].0 + UNKNOWN, None, start + 1);
        for end in start + 1..edges.len().min(start + 1 + LONGEST_PIECE) {
            let Some(&token) = PIECES.get(&word[edges[start]..edges[end]]) else { continue };
            let cost = best[end].0 + u32::from(token.cost());
            if cost <= best[start].0 {
                best[start] = (cost, Some(token), end);
            }
        }
    }
    let mut at = 0;
    while at < edges.len() - 1 {
        tokens.extend(best[at].1);
        at = best[at].2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(text: &str) -> Vec<&'static str> {
        let all: Vec<_> = include_str!("../model/pieces.txt").lines().collect();
        tokens(text).iter().map(|token| all[usize::from(token.id())]).collect()
    }

    #[test]
    fn common_words_stay_whole_and_rare_ones_lose_no_letter() {
        assert_eq!(pieces("the\n school, کتاب"), [" the", " school", ",", " کتاب"]);
        assert_eq!(pieces("xqzvwk پژوهشکدهها").concat(), " xqzvwk پژوهشکدهها");
    }

    #[test]
    fn a_word_is_nearer_to_its_translation_than_to_another_word() {
        let vector = |word| tokens(word)[0].vector();
        let nearness = |a, b| vector(a).iter().zip(vector(b)).map(|(a, b)| a * b).sum::<f32>();
        assert!(nearness("school", "مدرسه") > 2.0 * nearness("water", "مدرسه"));
    }

    #[test]
    fn every_piece_has_a_vector() {
        assert_eq!(TABLE.len(), ROW * include_str!("../model/pieces.txt").lines().count());
    }
}
