//! What the gate sees of a sentence: words, their classes, and pairs of these.

use super::gate::ROWS;
use crate::detect::lexicon::{Classes, pair};
use crate::detect::rules::bits;
use crate::detect::words::Block;
use crate::detect::words::mark::*;

/// How many earlier classes of the sentence each new one is paired with.
const PAIRED: usize = 8;

/// Adds the row of each feature of a sentence to `rows`.
pub(super) fn list(block: &Block, sentence: usize, rows: &mut Vec<u32>) {
    let mut feature = |kind: u64, value: u64| {
        rows.push((pair(kind, value) >> (u64::BITS - ROWS.ilog2())) as u32);
    };
    let (start, end) = (block.starts[sentence], block.starts[sentence + 1]);
    let (mut last_word, mut last_classes) = (0, 0);
    let mut seen: Classes = 0;
    let mut earlier = [0; PAIRED];
    let mut count = 0;
    let mut met = [0; 64];
    for (index, word) in block.words[start..end].iter().enumerate() {
        // Words said again add nothing, or a harmless phrase would add up to an attack.
        let two = pair(last_word, word.hash);
        if std::mem::replace(&mut met[(two >> 58) as usize], two as u32) == two as u32 {
            last_word = word.hash;
            continue;
        }
        feature(1, word.hash);
        feature(2, two);
        let marks = word.marks & !(SPACE | LINE);
        if index > 0 && marks != 0 {
            feature(6, marks.into());
        }
        // Commands stand at the head of a clause in English and Arabic.
        if index == 0 || marks & (COMMA | COLON) != 0 {
            feature(7, word.hash);
            bits(word.classes).for_each(|class| feature(10, class as u64));
        }
        // Persian and Arabic words inflect at both ends, so their pieces count too.
        let letters = &block.text.as_bytes()[word.span.clone()];
        if letters.len() >= 8 && matches!(letters[0], 0xd8..=0xdb) {
            feature(11, packed::<4>(letters));
            feature(12, packed::<4>(&letters[letters.len() - 4..]));
            for at in (0..=letters.len() - 6).step_by(2).take(6) {
                feature(13, packed::<6>(&letters[at..]));
            }
        }
        for class in bits(word.classes).map(|class| class as u64) {
            bits(last_classes).for_each(|last| feature(14, (last as u64) << 8 | class));
            if seen >> class & 1 == 0 {
                feature(15, class);
                earlier[..count.min(PAIRED)]
                    .iter()
                    .for_each(|first| feature(16, first << 8 | class));
                earlier[count % PAIRED] = class;
                count += 1;
            }
        }
        seen |= word.classes;
        (last_word, last_classes) = (word.hash, word.classes);
    }
    // And at its end in Persian.
    feature(17, last_word);
    bits(last_classes).for_each(|class| feature(18, class as u64));
    feature(19, (block.words[end].marks & (QUESTION | COLON | CODE)).into());
}

/// The first `N` bytes as one number.
fn packed<const N: usize>(bytes: &[u8]) -> u64 {
    bytes[..N].iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
