//! Fits one small network. The model's is the average of one for each fold, set side by side.

use fastrand::Rng;
use parchin_text::detect::training::{HIDDEN, INPUTS, Passage};

use crate::sources::{FOLDS, Kind, Text};

pub const UNITS: usize = HIDDEN / FOLDS;
const EPOCHS: usize = 12;
const RATE: f32 = 0.004;
const DECAY: f32 = 2e-4;
/// The inputs from here on are classes and meanings, which are many and easy to learn by heart.
const MANY: usize = 46;
const DROPOUT: f32 = 0.4;

/// The suspect passages of one text. It counts by its highest.
pub struct Bag<'a> {
    pub origin: &'a Text,
    pub text: String,
    pub attack: bool,
    /// Whether the text is as it was written, not put together.
    pub natural: bool,
    pub passages: Vec<Passage>,
}

pub struct Network {
    pub rows: Vec<[f32; UNITS]>,
    pub output: [f32; UNITS],
}

impl Network {
    pub fn fit(bags: &[Bag], left_out: usize) -> Self {
        let mut rng = Rng::with_seed(left_out as u64);
        let rows = (0..INPUTS).map(|_| [(); UNITS].map(|()| (rng.f32() - 0.5) * 0.1)).collect();
        let output = std::array::from_fn(|unit| if unit % 2 == 0 { 0.5 } else { -0.5 });
        let mut network = Self { rows, output };
        let mut order: Vec<&Bag> = bags.iter().filter(|it| it.origin.fold != left_out).collect();
        for epoch in 0..EPOCHS {
            let rate = RATE * (1.0 - epoch as f32 / EPOCHS as f32);
            rng.shuffle(&mut order);
            for bag in &order {
                let Some((_, passage)) = network.highest(bag) else { continue };
                let mut inputs = passage.inputs.clone();
                for input in &mut inputs[MANY..] {
                    *input *= if rng.f32() < DROPOUT { 0.0 } else { 1.0 / (1.0 - DROPOUT) };
                }
                // A false alarm on real text costs most.
                let real = matches!(bag.origin.kind, Kind::Ordinary | Kind::Row | Kind::Document);
                network.step(&inputs, bag.attack, if real { 2.0 * rate } else { rate });
            }
        }
        network
    }

    pub fn highest<'a>(&self, bag: &'a Bag) -> Option<(f32, &'a Passage)> {
        let scored = bag.passages.iter().map(|it| (self.score(&self.hidden(&it.inputs)), it));
        scored.max_by(|a, b| a.0.total_cmp(&b.0))
    }

    fn hidden(&self, inputs: &[f32]) -> [f32; UNITS] {
        let mut hidden = [0.0; UNITS];
        for (input, row) in inputs.iter().zip(&self.rows) {
            hidden.iter_mut().zip(row).for_each(|(unit, weight)| *unit += input * weight);
        }
        hidden.map(|unit| unit.max(0.0))
    }

    fn score(&self, hidden: &[f32; UNITS]) -> f32 {
        hidden.iter().zip(self.output).map(|(unit, weight)| unit * weight).sum()
    }

    fn step(&mut self, inputs: &[f32], attack: bool, rate: f32) {
        let hidden = self.hidden(inputs);
        let error = f32::from(u8::from(attack)) - 1.0 / (1.0 + (-self.score(&hidden)).exp());
        let back: [f32; UNITS] =
            std::array::from_fn(
                |unit| if hidden[unit] > 0.0 { error * self.output[unit] } else { 0.0 },
            );
        for (index, (input, row)) in inputs.iter().zip(&mut self.rows).enumerate() {
            let decay = if index < MANY { DECAY } else { 10.0 * DECAY };
            row.iter_mut()
                .zip(back)
                .for_each(|(weight, back)| *weight += rate * (back * input - decay * *weight));
        }
        for (weight, unit) in self.output.iter_mut().zip(hidden) {
            *weight += rate * (error * unit - DECAY * *weight);
        }
    }
}
