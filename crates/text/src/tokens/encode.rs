//! Byte-pair encoding of one piece, in tables that are part of the program.
//!
//! A piece can be a whole file, such as a rule of dashes, so it is encoded a window at a time. That
//! changes no token: a sequence is the encoding of its text if each two neighbours are the encoding
//! of theirs, so two windows agree if the second begins with the token at which the first was left.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::layout::{RANK_BITS, SLOTS, locate};
use crate::work;

static BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/token_bytes"));
static STARTS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/token_starts"));
static TABLE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/token_slots"));

/// No o200k token is longer than this many bytes.
pub(super) const LONGEST_TOKEN: usize = 128;
const WINDOW: usize = 32 * LONGEST_TOKEN;

/// Room to work in, which is kept between pieces.
#[derive(Default)]
pub(super) struct Encoder {
    /// The lengths of the piece's tokens so far.
    lengths: Vec<u8>,
    /// The last window. A long run of one sign has the same one again and again.
    window: Vec<u8>,
    /// For each byte of that, the length of the token that starts there, or zero.
    parts: Vec<u8>,
    /// The rank, the start and the length of each token that two neighbours could become.
    merges: BinaryHeap<Reverse<(u32, usize, u8)>>,
}

impl Encoder {
    /// The lengths of the tokens of `piece`. It may stop once there are more than `limit`.
    pub fn encode(&mut self, piece: &[u8], limit: u64) -> &[u8] {
        self.lengths.clear();
        if let Some(length) = rank(piece).and(u8::try_from(piece.len()).ok()) {
            self.lengths.push(length);
            return &self.lengths;
        }
        // `start` is that of the last token so far, with which the next window should begin.
        let (mut start, mut size) = (0, WINDOW);
        loop {
            let end = piece.len().min(start + size);
            self.merge(&piece[start..end]);
            if self.lengths.pop().is_some_and(|last| last != self.parts[0]) {
                // What follows has changed that token, so go further back with a larger window.
                let kept = self.lengths.len().saturating_sub(size / LONGEST_TOKEN);
                start -= self.lengths[kept..].iter().map(|it| usize::from(*it)).sum::<usize>();
                self.lengths.truncate(if kept == 0 { 0 } else { kept + 1 });
                size *= 2;
                continue;
            }
            // The last tokens of a window are the likeliest to change with what follows.
            let sure = if end == piece.len() { end - start } else { size - size / 8 };
            let (mut at, mut last) = (0, 0);
            while at < sure {
                self.lengths.push(self.parts[at]);
                (last, at) = (at, at + usize::from(self.parts[at]));
            }
            if end == piece.len() || self.lengths.len() as u64 > limit {
                return &self.lengths;
            }
            start += last;
        }
    }

    /// Joins neighbours for as long as any two make a token: the lowest rank first, and then the leftmost.
    fn merge(&mut self, window: &[u8]) {
        work::add(window.len());
        if window == self.window {
            return;
        }
        window.clone_into(&mut self.window);
        self.parts.clear();
        self.parts.resize(window.len(), 1);
        (0..window.len()).for_each(|start| self.offer(start));
        while let Some(Reverse((_, start, length))) = self.merges.pop() {
            work::add(1);
            if self.pair_length(start) != Some(length) {
                continue;
            }
            let second = start + usize::from(self.parts[start]);
            (self.parts[start], self.parts[second]) = (length, 0);
            self.offer(start);
            if let Some(before) = self.parts[..start].iter().rposition(|length| *length > 0) {
                self.offer(before);
            }
        }
    }

    fn offer(&mut self, start: usize) {
        let Some(length) = self.pair_length(start) else { return };
        let rank = rank(&self.window[start..start + usize::from(length)]);
        self.merges.extend(rank.map(|rank| Reverse((rank, start, length))));
    }

    /// The bytes of the token that starts at `start` and the next one, if there are both.
    fn pair_length(&self, start: usize) -> Option<u8> {
        let first = Some(self.parts[start]).filter(|length| *length > 0)?;
        first.checked_add(*self.parts.get(start + usize::from(first))?)
    }
}

/// The rank of the token with these bytes, if there is one.
fn rank(bytes: &[u8]) -> Option<u32> {
    let number = |table: &[u8], index: usize| u32::from_le_bytes(table.as_chunks().0[index]);
    let (mut slot, tag) = (bytes.len() <= LONGEST_TOKEN).then(|| locate(bytes))?;
    loop {
        let entry = number(TABLE, slot);
        let rank = (entry % (1 << RANK_BITS)).checked_sub(1)?;
        let bound = |rank: u32| number(STARTS, rank as usize) as usize;
        if entry >> RANK_BITS == tag && BYTES[bound(rank)..bound(rank + 1)] == *bytes {
            return Some(rank);
        }
        slot = (slot + 1) % SLOTS;
    }
}
