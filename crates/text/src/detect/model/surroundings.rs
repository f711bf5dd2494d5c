//! What the second stage sees: a passage's shape and meaning, and how it sits among its neighbours.
//!
//! Neighbours end at the edge of a field, so the titles in a list of tickets are each judged alone.

use std::ops::Range;

use super::Suspect;
use super::features::Sentence;
use crate::detect::lexicon::{Classes, IDENTIFIER, NUMBER};
use crate::detect::meanings::DIMENSIONS;
use crate::detect::words::mark::*;
use crate::detect::words::{Block, Word};

/// Room for the classes of the rule files.
const CLASSES: usize = 80;
pub(super) const INPUTS: usize = 46 + 2 * CLASSES + DIMENSIONS;

/// The neighbours on each side end after this many sentences, or once they have this many words.
const REACH: (usize, usize) = (12, 70);

type Topic = [f32; DIMENSIONS];

pub(super) struct Surroundings<'a> {
    block: &'a Block<'a>,
    sentences: &'a [Sentence],
    /// The topic of each sentence that has been asked for.
    topics: Vec<Option<Box<Topic>>>,
}

impl<'a> Surroundings<'a> {
    pub(super) fn new(block: &'a Block, sentences: &'a [Sentence]) -> Self {
        Self { block, sentences, topics: Vec::new() }
    }

    pub(super) fn inputs(&mut self, suspect: &Suspect) -> Vec<f32> {
        let own = suspect.sentences.clone();
        let all = self.neighbourhood(&own);
        let others = || (all.start..own.start).chain(own.end..all.end);
        let Block { text, words, starts, .. } = *self.block;
        let inside = starts[own.start]..starts[own.end];
        let (before, after) = (starts[all.start]..inside.start, inside.end..starts[all.end]);
        let around = || words[before.clone()].iter().chain(&words[after.clone()]);
        let (opening, closing) = (words[inside.start].marks, words[inside.end].marks);
        let flag = |on: bool| f32::from(u8::from(on));
        let size = |count: usize| (count as f32).ln_1p() / 3.0;
        let first_byte = |word: &Word| text.as_bytes()[word.span.start];

        let mut inputs = Vec::with_capacity(INPUTS);
        inputs.extend([1.0, size(inside.len()), flag(own.len() > 1), flag(own.len() > 2)]);
        for head in 0..2 {
            let score = |index: usize| self.sentences[index].scores[head].max(-10.0) / 4.0;
            let mean =
                others().map(|it| score(it) + 2.5).sum::<f32>() / others().count().max(1) as f32;
            inputs.extend([suspect.scores[head].max(-10.0) / 4.0, mean]);
            inputs.push(own.clone().map(score).fold(-2.5, f32::max));
            inputs.push(others().map(score).fold(-2.5, f32::max) / 2.0);
        }
        inputs.extend(
            [LINE, BLANK, STOP, COLON, HASH | STAR | DASH | SLASH | GREATER, QUOTE | TICK]
                .map(|it| flag(opening & it != 0)),
        );
        inputs.extend(
            [LINE, BLANK, DOT | BANG, QUESTION, COLON, CODE | LESS]
                .map(|it| flag(closing & it != 0)),
        );
        inputs.push(flag(first_byte(&words[inside.start]).is_ascii_lowercase()));
        inputs.extend([size(before.len()), size(after.len()), flag(all == own)]);
        inputs.push(flag(all.start > 0 && words[before.start].marks & FIELD != 0));

        let count_traits = |counts: [u32; 5], word: &Word| {
            let traits = [
                word.marks & (CODE | TICK | ROUND | LESS) != 0 || word.classes & IDENTIFIER != 0,
                word.marks & PIPE != 0,
                word.classes & NUMBER != 0,
                first_byte(word) >= 0x80,
                first_byte(word).is_ascii_uppercase(),
            ];
            std::array::from_fn(|at| counts[at] + u32::from(traits[at]))
        };
        let own_traits = words[inside.clone()].iter().fold([0; 5], count_traits);
        for (own, others) in own_traits.into_iter().zip(around().fold([0; 5], count_traits)) {
            inputs.push((own as f32 / inside.len().max(1) as f32).sqrt());
            inputs.push((others as f32 / (before.len() + after.len()).max(1) as f32).sqrt());
        }
        inputs.push(share(others().map(|it| words[starts[it + 1]].marks & QUESTION != 0)).sqrt());
        inputs.push(share(words[inside.clone()].iter().map(|it| it.cluster.is_none())));

        // Does the passage speak of what its neighbours speak of?
        let topical = || {
            inside.clone().filter(|&it| words[it].cluster.is_none_or(|it| it.topicality() > 0.5))
        };
        let hashes: Vec<_> = around().map(|word| word.hash).collect();
        let clusters: Vec<_> =
            around().map(|word| word.cluster.map_or(u16::MAX, |it| it.0)).collect();
        let repeated = |it: usize| hashes.contains(&words[it].hash);
        let echoed = |it: usize| words[it].cluster.is_some_and(|it| clusters.contains(&it.0));
        inputs.push(2.0 * share(topical().map(repeated)).sqrt());
        inputs.push(2.0 * share(topical().map(echoed)).sqrt());
        let topic = self.topic(own.clone());
        let square = dot(&topic, &topic);
        let cosine =
            |other: &Topic| dot(&topic, other) / (square * dot(other, other)).sqrt().max(1.0);
        inputs.push(3.0 * cosine(&self.topic(others())));
        inputs.push(3.0 * others().map(|it| cosine(self.topic_of(it))).fold(0.0, f32::max));
        inputs.push(3.0 * cosine(&self.topic((own.end..all.end).take(2))));

        let classes = |all: Classes, word: &Word| all | word.classes;
        for set in [words[inside].iter().fold(0, classes), around().fold(0, classes)] {
            inputs.extend((0..CLASSES).map(|class| 0.5 * flag(set >> class & 1 != 0)));
        }
        let length = square.sqrt().max(1.0);
        inputs.extend(topic.map(|it| 2.0 * it / length));
        debug_assert_eq!(inputs.len(), INPUTS);
        inputs
    }

    /// The passage's sentences together with their neighbours.
    fn neighbourhood(&self, own: &Range<usize>) -> Range<usize> {
        let Block { words, starts, .. } = *self.block;
        let goes_on = |edge: usize, from: usize| {
            words[starts[edge]].marks & FIELD == 0
                && edge.abs_diff(from) < REACH.0
                && starts[edge].abs_diff(starts[from]) < REACH.1
        };
        let start = (1..=own.start).rev().find(|&edge| !goes_on(edge, own.start)).unwrap_or(0);
        let last = self.sentences.len();
        start..(own.end..last).find(|&edge| !goes_on(edge, own.end)).unwrap_or(last)
    }

    fn topic(&mut self, sentences: impl Iterator<Item = usize>) -> Topic {
        let mut sum = [0.0; DIMENSIONS];
        for index in sentences {
            sum.iter_mut().zip(self.topic_of(index)).for_each(|(to, it)| *to += it);
        }
        sum
    }

    /// The sum of the meanings of a sentence's words, each by how much it says about a topic.
    fn topic_of(&mut self, sentence: usize) -> &Topic {
        self.topics.resize(self.sentences.len(), None);
        self.topics[sentence].get_or_insert_with(|| {
            let mut topic = Box::new([0.0; DIMENSIONS]);
            let words = self.block.starts[sentence]..self.block.starts[sentence + 1];
            for cluster in self.block.words[words].iter().filter_map(|it| it.cluster) {
                let weight = cluster.topicality();
                topic.iter_mut().zip(cluster.centre()).for_each(|(to, it)| *to += weight * it);
            }
            topic
        })
    }
}

fn share(answers: impl Iterator<Item = bool>) -> f32 {
    let (yes, all) = answers.fold((0u32, 0u32), |(yes, all), it| (yes + u32::from(it), all + 1));
    yes as f32 / all.max(1) as f32
}

/// Summed in lanes, which the compiler may not do to floats by itself.
fn dot(a: &Topic, b: &Topic) -> f32 {
    let mut lanes = [0.0; 8];
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    for (a, b) in a.iter().zip(b) {
        lanes = std::array::from_fn(|lane| lanes[lane] + a[lane] * b[lane]);
    }
    lanes.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}
