//! What the build script and the tokenizer must agree on about their tables.
//!
//! - `token_bytes` has all tokens in the order of their ranks, and `token_starts` where each begins.
//! - `token_slots` is a hash table with linear probing. A slot has a tag from the token's hash above
//!   its rank plus one, or is zero.
//! - `classes` has a [`Class`] for each code point.
//!
//! Numbers have 32 bits, little-endian.

pub const SLOTS: usize = 1 << 19;
pub const RANK_BITS: u32 = 18;

/// The kinds of character that o200k splits a text by.
#[derive(Clone, Copy)]
pub enum Class {
    Upper = 1,
    Lower = 2,
    /// A letter of a script without case.
    Caseless = 4,
    Mark = 8,
    Number = 16,
    Space = 32,
    Other = 64,
}

/// The first slot in which to look for `token`, and its tag.
pub fn locate(token: &[u8]) -> (usize, u32) {
    let hash = token.chunks(8).fold(token.len() as u64, |hash, chunk| {
        let word = chunk.iter().fold(0, |word, byte| word << 8 | u64::from(*byte));
        let product = u128::from(hash.rotate_left(56) ^ word) * 0x9e37_79b9_7f4a_7c15;
        (product >> 64) as u64 ^ product as u64
    });
    ((hash >> 32) as usize % SLOTS, hash as u32 >> RANK_BITS)
}
