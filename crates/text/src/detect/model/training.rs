//! The model's view of a text, for the trainer in `examples/detector`. Not a stable interface.

use std::ops::Range;
use std::sync::Arc;

pub use super::{HIDDEN, Head, INPUTS, LONGEST, Model, RISE, ROWS, STEP, damping};
use crate::detect::words::{Block, Reader};
use crate::detect::{Detector, rules};
use crate::normalise::Normalised;

/// A sentence as the first stage sees it.
pub struct Sentence {
    /// Its number of words.
    pub words: usize,
    /// The row of each of its features.
    pub rows: Vec<u32>,
}

/// A passage as the second stage sees it.
#[derive(Clone)]
pub struct Passage {
    /// Where it is in the text.
    pub span: Range<usize>,
    /// What the first stage gave it.
    pub scores: [f32; 2],
    /// The network's inputs.
    pub inputs: Vec<f32>,
}

/// The sentences of `text`.
pub fn sentences(text: &str) -> Vec<Sentence> {
    let mut sentences = Vec::new();
    each_block(text, |block, _| {
        for index in block.own.clone() {
            let mut rows = Vec::new();
            let words = super::features::list(block, index, &mut rows);
            sentences.push(Sentence { words, rows });
        }
    });
    sentences
}

/// The passages of `text` that pass one of the model's gates.
pub fn passages(text: &str, model: &Model) -> Vec<Passage> {
    let mut passages = Vec::new();
    each_block(text, |block, normalised| {
        model.suspects(block, |suspect, surroundings| {
            let span = normalised.origin(block.span(suspect.sentences.clone()));
            passages.push(Passage {
                span,
                scores: suspect.scores,
                inputs: surroundings.inputs(suspect),
            });
        });
    });
    passages
}

/// `detector` with `model` in place of the built-in one.
pub fn with_model(detector: Detector, model: Model) -> Detector {
    Detector { weights: Some(Arc::new(model)), ..detector }
}

fn each_block(text: &str, mut each: impl FnMut(&Block, &Normalised)) {
    let normalised = Normalised::new(text, &[]);
    let mut reader = Reader::new(&normalised.text, &rules::builtin().lexicon, true);
    while let Some(block) = reader.next_block() {
        each(&block, &normalised);
    }
}
