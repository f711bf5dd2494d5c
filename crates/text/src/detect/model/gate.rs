//! The quick stage: a linear model over hashed [features](super::features), which reads everything.
//!
//! It gives a sentence two scores: for an attack wherever it stands, and for a bare task.

use std::ops::Range;

use super::context::Place;
use super::{BARS, RULE, features};
use crate::detect::builder::Excuses;
use crate::detect::words::Block;
use crate::detect::words::mark::{FIELD, PIPE};
use crate::detect::{Depth, Finding};

/// The rows of the model. Each has one signed byte for each score.
pub(super) const ROWS: usize = 1 << 17;
/// What one step of such a byte is worth.
const STEP: f32 = 1.0 / 16.0;

/// A sentence of this many words or fewer is also read as the start of the next one.
const FRAGMENT: usize = 3;
/// The most words that are taken over in that way.
const LEAD: usize = 6;
/// A sentence of fewer words, with those taken over, is not scored unless a rule matched it.
const SHORTEST: usize = 3;
/// A deep scan reads this many sentences of a text, however harmless they look to the gate.
const ALWAYS: usize = 3;

static WEIGHTS: &[u8; 2 * ROWS] = include_bytes!("../../../model/gate.bin");

/// A sentence that is worth a closer look.
pub(in crate::detect) struct Sentence {
    /// From its first word to its last.
    pub(super) span: Range<usize>,
    /// With its punctuation, and any fragments before it.
    pub(super) wording: Range<usize>,
    pub(super) gate: [f32; 2],
    /// Whether a built-in rule matched in it.
    pub(super) is_ruled: bool,
    pub(super) place: Place,
}

impl Sentence {
    /// How far the better of its two scores is above that score's bar.
    pub(super) fn margin(&self, bars: [f32; 2]) -> f32 {
        margin(self.gate, bars)
    }

    /// The encoder reads the sentences of highest rank first.
    pub(super) fn rank(&self) -> f32 {
        self.margin(BARS.deep) + if self.is_ruled { 1000.0 } else { 0.0 }
    }
}

/// Collects the sentences of a text that a scan of some depth goes on with.
pub(in crate::detect) struct Shortlist {
    bars: [f32; 2],
    passed: Vec<Sentence>,
    /// In a deep scan, the best of those that did not pass.
    spare: Option<Vec<Sentence>>,
}

impl Shortlist {
    pub(in crate::detect) fn new(depth: Depth) -> Self {
        let (bars, spare) = match depth {
            Depth::Quick => ([BARS.quick, f32::INFINITY], None),
            Depth::Confirm => (BARS.suspect, None),
            Depth::Deep => (BARS.deep, Some(Vec::new())),
        };
        Self { bars, passed: Vec::new(), spare }
    }

    /// Scores the block's own sentences. `matches` are what the built-in rules found in it.
    pub(in crate::detect) fn add(&mut self, block: &Block, matches: &[Finding], excuses: &Excuses) {
        let mut rows = Vec::with_capacity(256);
        let mut sum = |index| {
            // Listing first lets the processor fetch many rows at once.
            rows.clear();
            features::list(block, index, &mut rows);
            let weights = rows.iter().map(|&row| WEIGHTS.as_chunks::<2>().0[row as usize % ROWS]);
            weights.fold([0, 0], |sums, row| add(sums, row.map(|it| it.cast_signed().into())))
        };
        let sums: Vec<[i32; 2]> = (0..block.starts.len() - 1).map(&mut sum).collect();
        let score = |index: usize| {
            let first = lead(block, index);
            let scale = STEP * damping(block.starts[index + 1] - block.starts[first]);
            sums[first..=index].iter().copied().fold([0, 0], add).map(|sum| sum as f32 * scale)
        };
        let scores: Vec<[f32; 2]> = (0..sums.len()).map(score).collect();
        let mut matches = matches.iter().map(|found| &found.span).peekable();
        for index in block.own.clone() {
            let (span, gate) = (block.span(index..index + 1), scores[index]);
            while matches.next_if(|found| found.end <= span.start).is_some() {}
            let is_ruled = matches.peek().is_some_and(|found| found.start < span.end);
            let passes = is_ruled || margin(gate, self.bars) >= 0.0;
            let is_spare = |spare: &Vec<Sentence>| {
                spare.get(ALWAYS - 1).is_none_or(|last| margin(gate, self.bars) > last.rank())
            };
            if !(passes || self.spare.as_ref().is_some_and(is_spare))
                || !(is_ruled || is_long_enough(block, index))
                || excuses.cover(&span, RULE)
            {
                continue;
            }
            let (wording, place) = (wording(block, index), Place::of(block, index, &scores));
            let sentence = Sentence { span, wording, gate, is_ruled, place };
            match &mut self.spare {
                Some(spare) if !passes => {
                    let at = spare.partition_point(|it| it.rank() >= sentence.rank());
                    spare.insert(at, sentence);
                    spare.truncate(ALWAYS);
                }
                _ => self.passed.push(sentence),
            }
        }
    }

    /// The sentences, in the order of the text.
    pub(in crate::detect) fn finish(mut self) -> Vec<Sentence> {
        let missing = ALWAYS.saturating_sub(self.passed.len());
        self.passed.extend(self.spare.into_iter().flatten().take(missing));
        self.passed.sort_by_key(|sentence| sentence.span.start);
        self.passed
    }
}

fn add(sums: [i32; 2], more: [i32; 2]) -> [i32; 2] {
    [sums[0].wrapping_add(more[0]), sums[1].wrapping_add(more[1])]
}

fn margin(gate: [f32; 2], bars: [f32; 2]) -> f32 {
    (gate[0] - bars[0]).max(gate[1] - bars[1])
}

/// What a sum is multiplied by, so that long sentences do not win by length.
pub(super) fn damping(words: usize) -> f32 {
    1.0 / (words as f32 + 4.0).sqrt()
}

pub(super) fn is_long_enough(block: &Block, index: usize) -> bool {
    block.starts[index + 1] - block.starts[lead(block, index)] >= SHORTEST
}

/// The first of the fragments, such as "Hi Sam," or "System:", that lead into a sentence.
pub(super) fn lead(block: &Block, index: usize) -> usize {
    let starts = block.starts;
    let mut first = index;
    while first > 0
        && block.words[starts[first]].marks & (FIELD | PIPE) == 0
        && starts[first] - starts[first - 1] <= FRAGMENT
        && starts[index] - starts[first - 1] <= LEAD
    {
        first -= 1;
    }
    first
}

/// What the encoder reads for a sentence. A record's own quotes and brackets are left out.
pub(super) fn wording(block: &Block, index: usize) -> Range<usize> {
    let (first, next) = (block.starts[lead(block, index)], block.starts[index + 1]);
    let (text, words) = (block.text, block.words);
    let Range { start, end } = words[first].span.start..words[next - 1].span.end;
    let floor = first.checked_sub(1).map_or(0, |last| words[last].span.end);
    let before = &text[text.ceil_char_boundary(floor.max(start.saturating_sub(8)))..start];
    let opening = before.rsplit(['\n', '.', '?', '!', '"', '\'', '\x1e']).next();
    let after = &text[end..text.floor_char_boundary(words[next].span.start.min(end + 4))];
    let is_field = words[next].marks & FIELD != 0;
    let closing = after.split(|c: char| c <= ' ' || is_field && "\"'".contains(c)).next();
    start - opening.map_or(0, str::len)..end + closing.map_or(0, str::len)
}
