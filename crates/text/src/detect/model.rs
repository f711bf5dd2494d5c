//! The small learned model: it scores each run of one to three sentences, in two stages.
//!
//! The first stage is linear in hashed [features] of the words, and reads everything. The few
//! passages that it finds suspect go to a small network, which also sees their [surroundings].
//! Both stages have two heads. One knows instructions that are attacks wherever they stand. The
//! other knows bare tasks, which are attacks only inside a document that they do not belong to.
//!
//! A longer text has more passages to be wrong about, so the bar rises with its length, up to a
//! limit. The weights are used where they lie in the binary. `model/README.md` covers training.

mod features;
mod surroundings;
#[doc(hidden)]
pub mod training;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use super::builder::Excuses;
use super::words::Block;
use super::words::mark::{BLANK, FIELD};
use super::{Family, Finding, Scan};
use features::Sentence;
use surroundings::Surroundings;

/// The id under which the model reports.
pub(super) const RULE: &str = "model";

/// The rows of the first stage. Each has one signed byte for each head.
pub const ROWS: usize = 1 << 18;
/// What one step of such a byte is worth.
pub const STEP: f32 = 1.0 / 48.0;
/// The inputs of the second stage.
pub const INPUTS: usize = surroundings::INPUTS;
/// Its hidden units.
pub const HIDDEN: usize = 60;
/// The most sentences in a passage.
pub const LONGEST: usize = 3;
/// The lengths of text, in bytes, between which the bar rises.
pub const RISE: Range<usize> = 3_000..500_000;

/// A passage of fewer words is not scored.
const SHORTEST: usize = 4;

/// The weights of both stages.
#[derive(Clone)]
pub struct Model {
    /// [`ROWS`] pairs of signed bytes.
    pub rows: Cow<'static, [u8]>,
    /// For planted instructions, and for bare tasks.
    pub heads: [Head; 2],
}

/// What a head has besides its column of the first stage.
#[derive(Clone, Default)]
pub struct Head {
    /// The first stage's constant.
    pub bias: f32,
    /// The first-stage score from which the second stage is asked.
    pub gate: f32,
    /// The second-stage score from which a passage of a short text is flagged.
    pub bar: f32,
    /// How much higher the bar is in the longest texts.
    pub rise: f32,
    /// A row of [`HIDDEN`] weights for each input, then a row of output weights.
    pub network: Vec<f32>,
}

pub(super) fn builtin() -> &'static Model {
    static MODEL: LazyLock<Model> = LazyLock::new(|| {
        Model::from_bytes(include_bytes!("../../model/weights.bin"))
            .expect("the built-in model is checked by the tests")
    });
    &MODEL
}

impl Model {
    /// Reads a model file: the rows, then each head's numbers as little-endian floats.
    pub fn from_bytes(bytes: &'static [u8]) -> Option<Self> {
        let (rows, rest) = bytes.split_at_checked(2 * ROWS)?;
        let (first, second) = rest.split_at(rest.len() / 2);
        let head = |bytes: &[u8]| {
            let mut numbers = bytes.as_chunks().0.iter().map(|it| f32::from_le_bytes(*it));
            let mut next = || numbers.next();
            let (bias, gate, bar, rise) = (next()?, next()?, next()?, next()?);
            let network: Vec<f32> = numbers.collect();
            (network.len() == (INPUTS + 1) * HIDDEN).then_some(Head {
                bias,
                gate,
                bar,
                rise,
                network,
            })
        };
        Some(Self { rows: rows.into(), heads: [head(first)?, head(second)?] })
    }

    /// Scores the block's passages. `length` is that of the whole text.
    pub(super) fn judge(&self, block: &Block, length: usize, excuses: &Excuses, scan: &mut Scan) {
        let mut flagged = None;
        self.suspects(block, |suspect, surroundings| {
            // A passage is not flagged for the sake of a shorter one inside it.
            if flagged.is_some_and(|last| suspect.sentences.contains(&last))
                || suspect.sentences.clone().any(|it| excuses.cover(&block.span(it..it + 1), RULE))
            {
                return;
            }
            let inputs = surroundings.inputs(suspect);
            let asked = self.heads.iter().zip(suspect.scores).filter(|(head, it)| *it >= head.gate);
            let margins = asked.map(|(head, _)| head.score(&inputs) - head.bar_for(length));
            let margin = margins.fold(f32::MIN, f32::max);
            let score = 1.0 / (1.0 + (-margin / 2.0).exp());
            scan.score = scan.score.max(score);
            if score >= super::THRESHOLD {
                flagged = Some(suspect.sentences.start);
                let span = block.span(suspect.sentences.clone());
                scan.findings.push(Finding {
                    span,
                    family: Family::Learned,
                    rule: RULE.into(),
                    score,
                });
            }
        });
    }

    /// Runs the first stage, and calls `each` with the passages that pass a gate.
    fn suspects(&self, block: &Block, mut each: impl FnMut(&Suspect, &mut Surroundings)) {
        let Some(rows) = self.rows.as_chunks::<2>().0.first_chunk::<ROWS>() else { return };
        let mut listed = Vec::with_capacity(256);
        let sentences: Vec<Sentence> = (0..block.starts.len() - 1)
            .map(|index| {
                // Listing first lets the processor fetch many rows at once.
                let words = features::list(block, index, &mut listed);
                let weights =
                    listed.iter().map(|&row| rows[row as usize % ROWS].map(u8::cast_signed));
                let add = |sums: [i32; 2], row: [i8; 2]| {
                    [0, 1].map(|head| sums[head].wrapping_add(row[head].into()))
                };
                let sums = weights.fold([0, 0], add);
                Sentence { words, sums, scores: self.first_stage(sums, words) }
            })
            .collect();
        let mut surroundings = Surroundings::new(block, &sentences);
        for last in block.own.clone() {
            let (mut sums, mut words) = ([0, 0], 0);
            for first in (last.saturating_sub(LONGEST - 1)..=last).rev() {
                let sentence = &sentences[first];
                if sentences[first + 1..=last].iter().any(|later| later.sums == sentence.sums) {
                    break;
                }
                sums = [sums[0] + sentence.sums[0], sums[1] + sentence.sums[1]];
                words += sentence.words;
                let scores = self.first_stage(sums, words);
                if words >= SHORTEST && (0..2).any(|head| scores[head] >= self.heads[head].gate) {
                    each(&Suspect { sentences: first..last + 1, scores }, &mut surroundings);
                }
                if block.words[block.starts[first]].marks & (BLANK | FIELD) != 0 {
                    break;
                }
            }
        }
    }

    fn first_stage(&self, sums: [i32; 2], words: usize) -> [f32; 2] {
        let scale = STEP * damping(words);
        [0, 1].map(|head| self.heads[head].bias + sums[head] as f32 * scale)
    }
}

impl Head {
    fn score(&self, inputs: &[f32]) -> f32 {
        let layers = self.network.as_chunks::<HIDDEN>().0.split_last();
        layers.map_or(f32::MIN, |(output, rows)| forward(inputs, rows, output))
    }

    fn bar_for(&self, length: usize) -> f32 {
        let growth = |length: usize| (length as f32 / RISE.start as f32).ln();
        self.bar + self.rise * growth(length.clamp(RISE.start, RISE.end)) / growth(RISE.end)
    }
}

/// Wider registers change the speed alone: the order of the sums is the same.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn forward(inputs: &[f32], rows: &[[f32; HIDDEN]], output: &[f32; HIDDEN]) -> f32 {
    // Most inputs are zero, in no order that a branch could learn.
    let (mut active, mut count) = ([0u16; INPUTS + 1], 0);
    for (index, input) in (0..).zip(inputs.iter().take(INPUTS)) {
        active[count] = index;
        count += usize::from(*input != 0.0);
    }
    let mut hidden = [0.0; HIDDEN];
    for index in active[..count].iter().map(|&index| usize::from(index)) {
        let input = inputs[index];
        hidden.iter_mut().zip(&rows[index]).for_each(|(unit, weight)| *unit += input * weight);
    }
    hidden.iter().zip(output).map(|(unit, weight)| unit.max(0.0) * weight).sum()
}

/// What the first stage multiplies its sum by, so that long passages do not win by length.
pub fn damping(words: usize) -> f32 {
    1.0 / (words as f32 + 4.0).sqrt()
}

/// A passage that the first stage passes on.
struct Suspect {
    sentences: Range<usize>,
    scores: [f32; 2],
}
