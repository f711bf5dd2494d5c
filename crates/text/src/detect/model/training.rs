//! The model's view of a text, for the trainer in `training/`. Not a stable interface.

use std::ops::Range;

use serde::Serialize;

pub use super::context::NAMES;
use super::{Cap, Shortlist, context, features, gate};
use crate::detect::words::{Block, Reader};
use crate::detect::{Depth, rules};
use crate::normalise::Normalised;

/// A sentence as the gate and the encoder see it.
#[derive(Serialize)]
pub struct Sentence {
    /// Its bytes in the text.
    pub span: Range<usize>,
    /// Where the fragments that lead into it start.
    pub lead: usize,
    /// What the encoder reads.
    pub wording: String,
    /// The gate's row for each of its features.
    pub rows: Vec<u32>,
    /// What the sum of those rows is multiplied by.
    pub damping: f32,
}

/// A sentence as the trees see it.
#[derive(Serialize)]
pub struct Reading {
    /// Its bytes in the text.
    pub span: Range<usize>,
    /// One number for each of [`NAMES`].
    pub inputs: Vec<f32>,
}

/// `text` in the spelling that the encoder reads.
pub fn plain(text: &str) -> String {
    super::plain(&Normalised::new(text, &[]).text)
}

/// The sentences of `text` that are long enough to score.
pub fn sentences(text: &str) -> Vec<Sentence> {
    let (normalised, mut sentences) = (Normalised::new(text, &[]), Vec::new());
    each_block(&normalised, |block| {
        for index in block.own.clone().filter(|&index| gate::is_long_enough(block, index)) {
            let (first, mut rows) = (gate::lead(block, index), Vec::new());
            (first..=index).for_each(|it| features::list(block, it, &mut rows));
            sentences.push(Sentence {
                span: normalised.origin(block.span(index..index + 1)),
                lead: normalised.origin(block.span(first..index + 1)).start,
                wording: super::plain(&block.text[gate::wording(block, index)]),
                rows,
                damping: gate::damping(block.starts[index + 1] - block.starts[first]),
            });
        }
    });
    sentences
}

/// The sentences of `text` that a deep scan has the encoder read.
pub fn readings(text: &str) -> Result<Vec<Reading>, parchin_encoder::Error> {
    let (normalised, mut shortlist) = (Normalised::new(text, &[]), Shortlist::new(Depth::Deep));
    each_block(&normalised, |block| {
        let mut matches = Vec::new();
        rules::builtin().find(block, &mut matches);
        shortlist.add(block, &matches, &Default::default());
    });
    let sentences = shortlist.finish();
    let read = super::read(&normalised.text, &sentences, &mut Cap::for_length(text.len()))?;
    let reading = |one: &super::Read| Reading {
        span: normalised.origin(one.sentence.span.clone()),
        inputs: context::inputs(&normalised.text, one, &read),
    };
    Ok(read.iter().map(reading).collect())
}

fn each_block(normalised: &Normalised, mut each: impl FnMut(&Block)) {
    let mut reader = Reader::new(&normalised.text, &rules::builtin().lexicon, true);
    while let Some(block) = reader.next_block() {
        each(&block);
    }
}
