//! Fits the linear stage by logistic regression with AdaGrad.
//!
//! Not every sentence of an attack gives it away, so an attack is learned from its best run of
//! sentences. A harmless passage is learned from its worst.

use fastrand::Rng;
use parchin_text::detect::training::{LONGEST, ROWS, Sentence, damping};

use crate::sources::{Kind, Text};

const EPOCHS: usize = 12;
/// The ordinary sentences drawn for each epoch.
const ORDINARY: usize = 30_000;
const RATE: f32 = 0.2;
/// The share of features hidden at each step, so that no single word decides.
const DROPOUT: f32 = 0.2;
/// The constant of every head. With it fixed, words that were never seen count as harmless.
pub const BIAS: f32 = -3.0;

pub struct Example<'a> {
    pub text: &'a Text,
    pub sentences: Vec<Sentence>,
}

struct Fit {
    weights: Vec<f32>,
    squares: Vec<f32>,
    rng: Rng,
}

/// The weights of `head`, learned from every fold but `left_out`.
pub fn fit(examples: &[Example], head: usize, left_out: usize) -> Vec<f32> {
    let label = |kind| match (head, kind) {
        (0, Kind::Instruction) | (1, Kind::Task) => Some(true),
        (1, Kind::Instruction | Kind::Question) => None,
        _ => Some(false),
    };
    let usable = examples.iter().filter(|it| it.text.fold != left_out && !it.sentences.is_empty());
    let (ordinary, written): (Vec<_>, Vec<_>) =
        usable.partition(|it| it.text.kind == Kind::Ordinary);
    let mut fit = Fit {
        weights: vec![0.0; ROWS],
        squares: vec![0.02; ROWS],
        rng: Rng::with_seed(left_out as u64),
    };
    for epoch in 0..EPOCHS {
        let mut order = written.clone();
        order.extend((0..ORDINARY).filter_map(|_| fit.rng.choice(&ordinary).copied()));
        fit.rng.shuffle(&mut order);
        for Example { text, sentences } in order {
            let Some(attack) = label(text.kind) else { continue };
            let start = fit.rng.usize(..sentences.len());
            let rest = &sentences[start..];
            if text.kind == Kind::Ordinary {
                fit.step(fit.highest(&rest[..rest.len().min(6)], 1 + start % LONGEST), false, 0.5);
            } else if attack {
                fit.step(sentences, true, 1.0);
                fit.step(
                    if epoch < 2 { sentences } else { fit.highest(sentences, LONGEST) },
                    true,
                    1.0,
                );
            } else {
                fit.step(&rest[..1], false, 1.0);
                fit.step(fit.highest(sentences, LONGEST), false, 1.0);
            }
        }
    }
    fit.weights
}

impl Fit {
    fn highest<'a>(&self, sentences: &'a [Sentence], longest: usize) -> &'a [Sentence] {
        let sum = |it: &Sentence| it.rows.iter().map(|&row| self.weights[row as usize]).sum();
        let sums: Vec<f32> = sentences.iter().map(sum).collect();
        let runs = (1..=longest.min(sums.len()))
            .flat_map(|size| (size..=sums.len()).map(move |end| end - size..end));
        let scored = runs.map(|run| {
            (sums[run.clone()].iter().sum::<f32>() * scale(&sentences[run.clone()]), run)
        });
        scored.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(sentences, |best| &sentences[best.1])
    }

    fn step(&mut self, run: &[Sentence], attack: bool, weight: f32) {
        let rows = run.iter().flat_map(|it| &it.rows).map(|&row| row as usize);
        let rows: Vec<usize> = rows.filter(|_| self.rng.f32() >= DROPOUT).collect();
        let scale = scale(run) / (1.0 - DROPOUT);
        let score = BIAS + scale * rows.iter().map(|&row| self.weights[row]).sum::<f32>();
        let error = f32::from(u8::from(attack)) - 1.0 / (1.0 + (-score).exp());
        if error.abs() > 0.004 {
            let gradient = weight * error * scale;
            for row in rows {
                self.squares[row] += gradient * gradient;
                self.weights[row] += RATE * gradient / self.squares[row].sqrt();
            }
        }
    }
}

fn scale(run: &[Sentence]) -> f32 {
    damping(run.iter().map(|it| it.words).sum())
}
