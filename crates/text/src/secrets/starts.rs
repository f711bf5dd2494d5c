//! Where in a text one of many strings may start.
//!
//! A hook lives for milliseconds, and an automaton for a few hundred strings takes about one to
//! build. This takes microseconds: it knows only the first `N` bytes of each string, in any ASCII
//! case, and the caller compares the rest.

use std::iter::successors;

const FILTER_BITS: u32 = 16;

pub(super) struct Starts<T, const N: usize> {
    /// One bit for the hash of each key, which rules out nearly every place in a text.
    filter: Box<[u64; 1 << (FILTER_BITS - 6)]>,
    /// By key, and else in the order in which they were given.
    entries: Vec<(u64, T)>,
}

impl<T, const N: usize> Starts<T, N> {
    pub(super) fn new(entries: impl IntoIterator<Item = ([u8; N], T)>) -> Self {
        let entries =
            entries.into_iter().map(|(start, item)| (start.into_iter().fold(0, Self::push), item));
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_key(|(key, _)| *key);
        let mut filter = Box::new([0; _]);
        for (word, bit) in entries.iter().map(|(key, _)| place(*key)) {
            filter[word] |= bit;
        }
        Self { filter, entries }
    }

    /// Each place from the byte `from` on at which a string may start, with those strings' items.
    pub(super) fn places<'a>(
        &'a self,
        text: &'a [u8],
        from: usize,
    ) -> impl Iterator<Item = (usize, impl Iterator<Item = &'a T> + Clone)> {
        let first = self.next_place(text, from);
        successors(first, move |(at, _)| self.next_place(text, at + 1)).map(|(at, key)| {
            let entries = &self.entries[self.entries.partition_point(|entry| entry.0 < key)..];
            (at, entries.iter().take_while(move |entry| entry.0 == key).map(|entry| &entry.1))
        })
    }

    /// The next place whose key passes the filter, and that key.
    fn next_place(&self, text: &[u8], from: usize) -> Option<(usize, u64)> {
        let (filter, mut key) = (&*self.filter, 0);
        for (before, byte) in text.get(from..)?.iter().enumerate() {
            key = Self::push(key, *byte);
            let (word, bit) = place(key);
            if filter[word] & bit != 0 && before + 1 >= N {
                return Some((from + before + 1 - N, key));
            }
        }
        None
    }

    /// The key of the last `N` bytes, after one more.
    fn push(key: u64, byte: u8) -> u64 {
        (key << 8 | u64::from(byte | 0x20)) & const { (1 << (8 * N)) - 1 }
    }
}

fn place(key: u64) -> (usize, u64) {
    let hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - FILTER_BITS);
    (hash as usize >> 6, 1 << (hash & 63))
}
