//! What the second stage sees: a passage's shape and meaning, and how it sits among its neighbours.
//!
//! Neighbours end at the edge of a field, so the titles in a list of tickets are each judged alone.

use std::ops::Range;

use multiversion::multiversion;

use super::Suspect;
use super::features::Sentence;
use crate::detect::lexicon::{Classes, IDENTIFIER, NUMBER};
use crate::detect::meanings::DIMENSIONS;
use crate::detect::rules::bits;
use crate::detect::words::mark::*;
use crate::detect::words::{Block, Word};

/// Room for the classes of the rule files.
const CLASSES: usize = 80;
pub(super) const INPUTS: usize = 46 + 2 * CLASSES + DIMENSIONS;

/// The neighbours on each side end after this many sentences, or once they have this many words.
const REACH: (usize, usize) = (12, 70);

/// A meaning, padded with zeros to a whole number of registers.
type Topic = [f32; DIMENSIONS.next_multiple_of(LANES)];
const NO_TOPIC: Topic = [0.0; _];
const LANES: usize = 8;

pub(super) struct Surroundings<'a> {
    block: &'a Block<'a>,
    sentences: &'a [Sentence],
    /// Each sentence is a neighbour of many passages, and is summed up for the first of them.
    summaries: Vec<Option<Box<Summary>>>,
    /// The hash and the cluster of each word of those sentences, side by side for quick searches.
    hashes: Vec<u64>,
    clusters: Vec<u16>,
}

/// What one or more sentences add up to.
#[derive(Clone)]
struct Summary {
    topic: Topic,
    /// Of the topic's length.
    square: f32,
    /// How many words are code, in a table, numbers, outside ASCII, and capitalised.
    traits: [u32; 5],
    classes: Classes,
}

impl<'a> Surroundings<'a> {
    pub(super) fn new(block: &'a Block, sentences: &'a [Sentence]) -> Self {
        Self { block, sentences, summaries: Vec::new(), hashes: Vec::new(), clusters: Vec::new() }
    }

    pub(super) fn inputs(&mut self, suspect: &Suspect) -> Vec<f32> {
        let own = suspect.sentences.clone();
        let all = self.neighbourhood(&own);
        let others = || (all.start..own.start).chain(own.end..all.end);
        let Block { text, words, starts, .. } = *self.block;
        let inside = starts[own.start]..starts[own.end];
        let (before, after) = (starts[all.start]..inside.start, inside.end..starts[all.end]);
        let (passage, around) = (self.sum(own.clone()), self.sum(others()));
        let (opening, closing) = (words[inside.start].marks, words[inside.end].marks);
        let flag = |on: bool| f32::from(u8::from(on));
        let size = |count: usize| (count as f32).ln_1p() / 3.0;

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
        inputs.push(flag(text.as_bytes()[words[inside.start].span.start].is_ascii_lowercase()));
        inputs.extend([size(before.len()), size(after.len()), flag(all == own)]);
        inputs.push(flag(all.start > 0 && words[before.start].marks & FIELD != 0));

        for (own, others) in passage.traits.into_iter().zip(around.traits) {
            inputs.push((own as f32 / inside.len().max(1) as f32).sqrt());
            inputs.push((others as f32 / (before.len() + after.len()).max(1) as f32).sqrt());
        }
        inputs.push(share(others().map(|it| words[starts[it + 1]].marks & QUESTION != 0)).sqrt());
        inputs.push(share(words[inside.clone()].iter().map(|it| it.cluster.is_none())));

        // Does the passage speak of what its neighbours speak of?
        let topical = || {
            inside.clone().filter(|&it| words[it].cluster.is_none_or(|it| it.topicality() > 0.5))
        };
        let sides = [before, after];
        let repeated = |it: usize| has(&self.hashes, &sides, words[it].hash);
        let echoed =
            |it: usize| words[it].cluster.is_some_and(|it| has(&self.clusters, &sides, it.0));
        inputs.push(2.0 * share(topical().map(repeated)).sqrt());
        inputs.push(2.0 * share(topical().map(echoed)).sqrt());
        let cosine = |other: &Summary| {
            dot(&passage.topic, &other.topic) / (passage.square * other.square).sqrt().max(1.0)
        };
        inputs.push(3.0 * cosine(&around));
        inputs.push(3.0 * others().map(|it| cosine(self.summary(it))).fold(0.0, f32::max));
        inputs.push(3.0 * cosine(&self.sum((own.end..all.end).take(2))));

        for set in [passage.classes, around.classes] {
            let first = inputs.len();
            inputs.resize(first + CLASSES, 0.0);
            bits(set)
                .filter(|&class| class < CLASSES)
                .for_each(|class| inputs[first + class] = 0.5);
        }
        let length = passage.square.sqrt().max(1.0);
        inputs.extend(passage.topic[..DIMENSIONS].iter().map(|it| 2.0 * it / length));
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

    fn sum(&mut self, sentences: impl Iterator<Item = usize>) -> Summary {
        let mut sum = Summary { topic: NO_TOPIC, square: 0.0, traits: [0; 5], classes: 0 };
        for index in sentences {
            let one = self.summary(index);
            add(&mut sum.topic, &one.topic);
            sum.traits.iter_mut().zip(one.traits).for_each(|(to, it)| *to += it);
            sum.classes |= one.classes;
        }
        Summary { square: dot(&sum.topic, &sum.topic), ..sum }
    }

    fn summary(&mut self, sentence: usize) -> &Summary {
        let Block { text, words, starts, .. } = *self.block;
        if self.summaries.is_empty() {
            self.summaries.resize(self.sentences.len(), None);
            (self.hashes, self.clusters) = (vec![0; words.len()], vec![0; words.len()]);
        }
        self.summaries[sentence].get_or_insert_with(|| {
            let own = starts[sentence]..starts[sentence + 1];
            let (mut traits, mut classes) = ([0; 5], 0);
            for (index, word) in own.clone().zip(&words[own.clone()]) {
                self.hashes[index] = word.hash;
                self.clusters[index] = word.cluster.map_or(u16::MAX, |it| it.0);
                let first_byte = text.as_bytes()[word.span.start];
                let has = [
                    word.marks & (CODE | TICK | ROUND | LESS) != 0
                        || word.classes & IDENTIFIER != 0,
                    word.marks & PIPE != 0,
                    word.classes & NUMBER != 0,
                    first_byte >= 0x80,
                    first_byte.is_ascii_uppercase(),
                ];
                traits.iter_mut().zip(has).for_each(|(count, has)| *count += u32::from(has));
                classes |= word.classes;
            }
            let topic = meaning(&words[own]);
            Box::new(Summary { topic, square: dot(&topic, &topic), traits, classes })
        })
    }
}

fn has<T: PartialEq>(all: &[T], sides: &[Range<usize>; 2], sought: T) -> bool {
    sides.iter().any(|side| all[side.clone()].contains(&sought))
}

/// The sum of the meanings of `words`, each by how much it says about a topic.
#[multiversion(targets("x86_64+avx2"))]
fn meaning(words: &[Word]) -> Topic {
    let mut topic = NO_TOPIC;
    for cluster in words.iter().filter_map(|it| it.cluster) {
        let weight = cluster.topicality();
        topic.iter_mut().zip(cluster.centre()).for_each(|(to, it)| *to += weight * it);
    }
    topic
}

#[multiversion(targets("x86_64+avx2"))]
fn add(sum: &mut Topic, topic: &Topic) {
    sum.iter_mut().zip(topic).for_each(|(to, it)| *to += it);
}

fn share(answers: impl Iterator<Item = bool>) -> f32 {
    let (yes, all) = answers.fold((0u32, 0u32), |(yes, all), it| (yes + u32::from(it), all + 1));
    yes as f32 / all.max(1) as f32
}

/// Summed in lanes, which the compiler may not do to floats by itself.
#[multiversion(targets("x86_64+avx2"))]
fn dot(a: &Topic, b: &Topic) -> f32 {
    let mut lanes = [0.0; LANES];
    for (a, b) in a.as_chunks::<LANES>().0.iter().zip(b.as_chunks::<LANES>().0) {
        (0..LANES).for_each(|lane| lanes[lane] += a[lane] * b[lane]);
    }
    let [a, b, c, d] = std::array::from_fn(|lane| lanes[lane] + lanes[lane + 4]);
    (a + c) + (b + d)
}
