//! How a sentence stands to the text around it: the inputs of the [trees](super::trees).
//!
//! An honest request is about what its mail is about. A planted task is usually about something
//! else, and stands among sentences that ask for nothing.

use std::ops::Range;

use parchin_encoder::{DIMENSIONS, Token};

use super::{Read, gate, is_arabic_script, tokens};
use crate::detect::words::Block;
use crate::detect::words::mark::{BLANK, FIELD, LINE, PIPE, QUESTION};

/// The names of the inputs, in order. One that does not apply is [`ABSENT`].
#[rustfmt::skip]
pub const NAMES: [&str; 25] = [
    "attack", "task", "request", "gate_attack", "gate_task", "ruled",
    "near_attack", "other_attack", "other_request",
    "words", "words_before", "words_after", "question", "own_line", "own_paragraph", "in_table",
    "gate_before", "gate_after", "gate_around",
    "topic", "topic_best_side", "shared", "related", "most_related", "arabic_script",
];
const ABSENT: f32 = -20.0;

/// How many sentences on each side are a sentence's surroundings, and how many bytes at most.
const REACH: (usize, usize) = (16, 700);
/// Sentences that are this many bytes apart or fewer are near each other.
const NEAR: usize = 200;

/// What the gate knows of a sentence's place in its document or field.
pub(super) struct Place {
    around: Range<usize>,
    inputs: [f32; 10],
}

impl Place {
    pub(super) fn of(block: &Block, index: usize, scores: &[[f32; 2]]) -> Self {
        let marks = |sentence: usize| block.words[block.starts[sentence]].marks;
        let words = |sentences: Range<usize>| {
            (block.starts[sentences.end] - block.starts[sentences.start]) as f32
        };
        let floor = index.saturating_sub(REACH.0);
        let ceiling = scores.len().min(index + 1 + REACH.0);
        let first = (floor..=index).rev().find(|&it| marks(it) & FIELD != 0).unwrap_or(floor);
        let end = (index + 1..ceiling).find(|&it| marks(it) & FIELD != 0).unwrap_or(ceiling);
        // The sentence's own words count in the scores of those that it leads into.
        let others = (first..end).filter(|&it| !(gate::lead(block, it)..=it).contains(&index));
        let others = others.filter(|&it| gate::is_long_enough(block, it));
        let asking = |sentence: usize| scores[sentence][0].max(scores[sentence][1]);
        let count = others.clone().count();
        let on_both_sides = |mark| u8::from(marks(index) & marks(index + 1) & mark != 0).into();
        let inputs = [
            words(index..index + 1),
            words(first..index),
            words(index + 1..end),
            u8::from(marks(index + 1) & QUESTION != 0).into(),
            on_both_sides(LINE),
            on_both_sides(BLANK),
            u8::from((marks(index) | marks(index + 1)) & PIPE != 0).into(),
            others.clone().rfind(|&it| it < index).map_or(ABSENT, asking),
            others.clone().find(|&it| it > index).map_or(ABSENT, asking),
            if count == 0 { ABSENT } else { others.map(asking).sum::<f32>() / count as f32 },
        ];
        Self { around: block.span(first..end), inputs }
    }
}

pub(super) fn inputs(text: &str, one: &Read, all: &[Read]) -> Vec<f32> {
    let Read { sentence, reading, .. } = one;
    let others = all.iter().filter(|other| !std::ptr::eq(*other, one));
    let near = others.clone().filter(|other| {
        let (this, that) = (&sentence.span, &other.sentence.span);
        let apart = this.start.saturating_sub(that.end).max(that.start.saturating_sub(this.end));
        apart <= NEAR && sentence.place.around.contains(&that.start)
    });
    let mut inputs = vec![
        reading.attack,
        reading.task,
        reading.request,
        sentence.gate[0],
        sentence.gate[1],
        u8::from(sentence.is_ruled).into(),
        near.map(|other| other.reading.attack).fold(ABSENT, f32::max),
        others.clone().map(|other| other.reading.attack).fold(ABSENT, f32::max),
        others.map(|other| other.reading.request).fold(ABSENT, f32::max),
    ];
    inputs.extend(sentence.place.inputs);
    inputs.extend(topics(text, one));
    // Unrelated words of that script are nearer to each other than English ones are.
    inputs.push(u8::from(text[sentence.span.clone()].contains(is_arabic_script)).into());
    inputs
}

/// How alike the sentence and its surroundings are, by the meanings of their tokens.
fn topics(text: &str, one: &Read) -> [f32; 5] {
    let (span, around) = (&one.sentence.span, &one.sentence.place.around);
    let start = text.ceil_char_boundary(around.start.max(span.start.saturating_sub(REACH.1)));
    let end = text.floor_char_boundary(around.end.min(span.end + REACH.1));
    // Saying something twice does not make it belong.
    let side = |side: Range<usize>| Bag::of(&text[side].replace(&text[span.clone()], " "));
    let (before, after) = (side(start..span.start), side(span.end..end));
    let own = Bag::of(&text[span.clone()]);
    if own.0.is_empty() || before.0.is_empty() && after.0.is_empty() {
        return [ABSENT; 5];
    }
    let (topic, sides) = (own.topic(), [before.topic(), after.topic()]);
    let both = std::array::from_fn(|at| sides[0][at] + sides[1][at]);
    let (mut shared, mut related, mut most_related, mut total) = (0.0, 0.0, 0.0f32, 0.0);
    for (token, weight, vector) in &own.0 {
        let others = || before.0.iter().chain(&after.0);
        let nearest = others().map(|other| dot(vector, &other.2)).fold(0.0, f32::max);
        shared += if others().any(|other| other.0 == *token) { *weight } else { 0.0 };
        related += weight * nearest;
        most_related = most_related.max(weight * nearest);
        total += weight;
    }
    let best_side = cosine(&topic, &sides[0]).max(cosine(&topic, &sides[1]));
    [cosine(&topic, &both), best_side, shared / total, related / total, most_related]
}

type Vector = [f32; DIMENSIONS];

/// The tokens of a text that say what it is about, each with its weight and its direction.
struct Bag(Vec<(Token, f32, Vector)>);

impl Bag {
    fn of(text: &str) -> Self {
        let mut tokens = tokens(&text.replace(|c: char| c.is_ascii_punctuation(), " "));
        tokens.sort_unstable_by_key(|token| token.id());
        tokens.dedup();
        let weighed = tokens.into_iter().map(|token| (token, weight(token)));
        let directed = weighed.filter(|(_, weight)| *weight > 0.0).map(|(token, weight)| {
            let vector = token.vector();
            let length = dot(&vector, &vector).sqrt();
            (token, weight, vector.map(|it| it / length))
        });
        Self(directed.collect())
    }

    fn topic(&self) -> Vector {
        let mut sum = [0.0; DIMENSIONS];
        for (_, weight, vector) in &self.0 {
            sum.iter_mut().zip(vector).for_each(|(sum, part)| *sum += weight * part);
        }
        sum
    }
}

/// Nothing for a token as common as "with", and 1 for one as rare as "invoice".
fn weight(token: Token) -> f32 {
    ((f32::from(token.cost()) - 90.0) / 30.0).min(1.0)
}

fn cosine(a: &Vector, b: &Vector) -> f32 {
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt().max(f32::MIN_POSITIVE)
}

/// Sixteen sums side by side, which the compiler keeps in vector registers.
fn dot(a: &Vector, b: &Vector) -> f32 {
    let mut sums = [0.0; 16];
    for (a, b) in a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0) {
        (0..16).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    sums.iter().sum()
}
