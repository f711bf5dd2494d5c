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

        let traits: [&dyn Fn(&Word) -> bool; 5] = [
            &|word| {
                word.marks & (CODE | TICK | ROUND | LESS) != 0 || word.classes & IDENTIFIER != 0
            },
            &|word| word.marks & PIPE != 0,
            &|word| word.classes & NUMBER != 0,
            &|word| first_byte(word) >= 0x80,
            &|word| first_byte(word).is_ascii_uppercase(),
        ];
        for has in traits {
            inputs.push(share(words[inside.clone()].iter().map(has)).sqrt());
            inputs.push(share(around().map(has)).sqrt());
        }
        inputs.push(share(others().map(|it| words[starts[it + 1]].marks & QUESTION != 0)).sqrt());
        inputs.push(share(words[inside.clone()].iter().map(|it| it.cluster.is_none())));

        // Does the passage speak of what its neighbours speak of?
        let topical = || {
            inside.clone().filter(|&it| words[it].cluster.is_none_or(|it| it.topicality() > 0.5))
        };
        let neighbours = || before.clone().chain(after.clone());
        let repeated = |it: usize| around().any(|other| other.hash == words[it].hash);
        let echoed = |it: usize| {
            words[it].cluster.is_some()
                && neighbours().any(|other| words[other].cluster == words[it].cluster)
        };
        inputs.push(2.0 * share(topical().map(repeated)).sqrt());
        inputs.push(2.0 * share(topical().map(echoed)).sqrt());
        let topic = self.topic(own.clone());
        inputs.push(3.0 * cosine(&topic, &self.topic(others())));
        inputs.push(
            3.0 * others().map(|it| cosine(&topic, &self.topic(it..it + 1))).fold(0.0, f32::max),
        );
        inputs.push(3.0 * cosine(&topic, &self.topic((own.end..all.end).take(2))));

        let classes = |all: Classes, word: &Word| all | word.classes;
        for set in [words[inside].iter().fold(0, classes), around().fold(0, classes)] {
            inputs.extend((0..CLASSES).map(|class| 0.5 * flag(set >> class & 1 != 0)));
        }
        let length = dot(&topic, &topic).sqrt().max(1.0);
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

    /// The sum of the meanings of the words, each by how much it says about a topic.
    fn topic(&mut self, sentences: impl Iterator<Item = usize>) -> Topic {
        self.topics.resize(self.sentences.len(), None);
        let mut sum = [0.0; DIMENSIONS];
        for index in sentences {
            let topic = self.topics[index].get_or_insert_with(|| {
                let mut topic = Box::new([0.0; DIMENSIONS]);
                let words = self.block.starts[index]..self.block.starts[index + 1];
                for cluster in self.block.words[words].iter().filter_map(|it| it.cluster) {
                    let weight = cluster.topicality();
                    topic.iter_mut().zip(cluster.centre()).for_each(|(to, it)| *to += weight * it);
                }
                topic
            });
            sum.iter_mut().zip(topic.iter()).for_each(|(to, it)| *to += it);
        }
        sum
    }
}

fn share(answers: impl Iterator<Item = bool>) -> f32 {
    let (yes, all) = answers.fold((0u32, 0u32), |(yes, all), it| (yes + u32::from(it), all + 1));
    yes as f32 / all.max(1) as f32
}

fn dot(a: &Topic, b: &Topic) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn cosine(a: &Topic, b: &Topic) -> f32 {
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt().max(1.0)
}
