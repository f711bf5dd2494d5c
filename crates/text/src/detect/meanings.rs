//! Which cluster of meaning a word is in, so that the model knows words it was never trained on.
//!
//! `model/meanings.py` makes the table. It has 32,768 buckets of four pairs of little-endian
//! 16-bit numbers (a check on the word's hash, and its cluster), then 64 bytes for each cluster:
//! its centre, how much it says about a topic (0 to 15), and its group of clusters.

static BYTES: &[u8; 16 * BUCKETS + 64 * CLUSTERS] = include_bytes!("../../model/meanings.bin");
const BUCKETS: usize = 1 << 15;
const CLUSTERS: usize = 4096;

/// The length of a cluster's centre.
pub(super) const DIMENSIONS: usize = 62;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Cluster(pub(super) u16);

impl Cluster {
    pub(super) fn of(hash: u64) -> Option<Self> {
        let key = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let check = ((key >> 33) as u16).max(1).to_le_bytes();
        let slots = BYTES[16 * (key >> 49) as usize..][..16].as_chunks::<4>().0;
        let found = |slot: &[u8; 4]| {
            if slot[..2] == check { u16::from_le_bytes([slot[2], slot[3]]) } else { u16::MAX }
        };
        slots.iter().map(found).min().filter(|&number| number != u16::MAX).map(Self)
    }

    pub(super) fn centre(self) -> impl Iterator<Item = f32> {
        self.row()[..DIMENSIONS].iter().map(|byte| f32::from(byte.cast_signed()))
    }

    /// From 0, for words such as "the", to 1.
    pub(super) fn topicality(self) -> f32 {
        f32::from(self.row()[DIMENSIONS]) / 15.0
    }

    pub(super) fn group(self) -> u8 {
        self.row()[DIMENSIONS + 1]
    }

    fn row(self) -> &'static [u8] {
        &BYTES[16 * BUCKETS + 64 * usize::from(self.0)..][..64]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detect::lexicon::hash;
    use crate::normalise::fold;

    #[test]
    fn a_folded_word_lies_nearer_to_its_translations_than_to_other_words() {
        let cluster = |word: &str| Cluster::of(hash(fold(word).as_bytes())).unwrap();
        let nearness =
            |a, b| cluster(a).centre().zip(cluster(b).centre()).map(|(a, b)| a * b).sum::<f32>();
        for translation in ["مدرسة", "دبیرستان", "College"] {
            assert!(nearness("school", translation) > 2.0 * nearness("banana", translation));
        }
    }
}
