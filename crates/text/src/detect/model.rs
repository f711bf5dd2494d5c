//! The learned part of the detector, in three steps.
//!
//! A linear [gate] scores every sentence. The [encoder](parchin_encoder) reads those that score
//! highest, up to a cap. A few small [trees] then weigh each reading against its [context], since a
//! bare task is an attack only inside a document that it does not belong to.
//!
//! A longer text has more sentences to be wrong about, so the bars rise with its length.
//! `training/README.md` says how the files under `model/` are made.

mod context;
mod features;
mod gate;
#[doc(hidden)]
pub mod training;
mod trees;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use parchin_encoder::{Reading, Token};
use serde::Deserialize;

use super::{Depth, Family, Finding, Scan, ScorerFailure};
use crate::normalise::JOINT;
pub(super) use gate::{Sentence, Shortlist};

/// The id under which the model reports.
pub(super) const RULE: &str = "model";

/// The encoder reads this many tokens of any text, and one more for each [`BYTES_A_TOKEN`].
const FEWEST_TOKENS: usize = 96;
const BYTES_A_TOKEN: usize = 48;
const MOST_TOKENS: usize = 4096;
/// The tokens that one run of the encoder takes at most, which bounds its memory.
const RUN: usize = 400;
/// A rule's finding is near certain unless the encoder's `attack` is below this, which is about 2%.
const DOUBT: f32 = -4.0;
/// The lengths of text, in bytes, between which the bars rise.
const RISE: Range<usize> = 4096..500_000;

/// The scores from which each step acts, set on harmless text that training never saw.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Bars {
    /// For each of the gate's two scores: a deep scan reads the sentence.
    deep: [f32; 2],
    /// Any scan that has the encoder reads it.
    suspect: [f32; 2],
    /// For the gate's first score: the sentence is flagged without the encoder.
    quick: f32,
    /// For the trees: the sentence is flagged.
    flag: f32,
    /// It is near certain.
    certain: f32,
    /// How much `quick`, `flag` and `certain` rise when a text is e times as long.
    rise: f32,
}

static BARS: LazyLock<Bars> = LazyLock::new(|| {
    toml::from_str(include_str!("../../model/bars.toml")).expect("the tests check the bars")
});

/// How many tokens the encoder may still read for one scan.
#[derive(Clone, Copy)]
pub(super) struct Cap(usize);

impl Cap {
    pub(super) fn for_length(bytes: usize) -> Self {
        Self((FEWEST_TOKENS + bytes / BYTES_A_TOKEN).min(MOST_TOKENS))
    }
}

/// A sentence that the encoder has read.
struct Read<'a> {
    sentence: &'a Sentence,
    reading: Reading,
}

/// Adds the model's findings in `text`, and lowers each rule's finding that the encoder doubts.
///
/// `sentences` are in the order of the text. `scan` holds what the built-in rules found.
pub(super) fn judge(
    text: &str,
    sentences: &[Sentence],
    depth: Depth,
    cap: &mut Cap,
    scan: &mut Scan,
) {
    let ruled = scan.findings.len();
    let length = text.len().clamp(RISE.start, RISE.end);
    let rise = BARS.rise * (length as f32 / RISE.start as f32).ln();
    let scores = match scores(text, sentences, depth, cap) {
        Ok(scores) => scores,
        Err(error) => {
            scan.findings.push(finding(0..text.len(), f32::INFINITY, true));
            let (scorer, reason) = (RULE.to_owned(), error.to_string());
            return scan.failure = Some(ScorerFailure { scorer, reason });
        }
    };
    let mut is_believed = Vec::with_capacity(sentences.len());
    for sentence in sentences {
        let read = scores.get(&text[sentence.wording.clone()]);
        let score = read.map(|(score, _)| score - rise);
        let margin = match (score, depth) {
            (Some(score), _) => score - BARS.flag,
            (None, Depth::Quick) => sentence.gate[0] - rise - BARS.quick,
            // Decoys that use up the cap must not clear what stands behind them.
            (None, _) => sentence.margin(BARS.suspect) - rise,
        };
        // A text cannot weaken a rule by keeping the encoder busy.
        let believes_rule = read.is_none_or(|(_, reading)| reading.attack >= DOUBT);
        let is_certain = sentence.is_ruled && believes_rule || score >= Some(BARS.certain);
        let found = finding(sentence.span.clone(), margin, is_certain);
        scan.score = scan.score.max(found.score);
        scan.findings.extend((margin >= 0.0).then_some(found));
        is_believed.push(believes_rule);
        let is_due = depth != Depth::Quick && sentence.rank() >= 0.0;
        scan.unread += usize::from(is_due && score.is_none());
    }
    for finding in &mut scan.findings[..ruled] {
        let first = sentences.partition_point(|it| it.span.end <= finding.span.start);
        let end = sentences.partition_point(|it| it.span.start < finding.span.end).max(first);
        // The encoder cannot read words that are cut up, and an honest writer does not cut them.
        let is_cut_up = text[finding.span.clone()]
            .as_bytes()
            .windows(2)
            .any(|pair| pair[0].is_ascii_alphabetic() && pair[1] == JOINT);
        // An honest sentence goes on to say which instructions it means.
        let length: usize = sentences[first..end].iter().map(|it| it.span.len()).sum();
        let is_all = 5 * finding.span.len() >= 4 * length;
        finding.certain = is_cut_up || is_all || is_believed[first..end].contains(&true);
    }
}

fn finding(span: Range<usize>, margin: f32, certain: bool) -> Finding {
    let score = 1.0 / (1.0 + (-margin / 2.0).exp());
    Finding { span, family: Family::Learned, rule: RULE.into(), score, certain }
}

/// The trees' score and the encoder's own, for each wording that it read.
fn scores<'a>(
    text: &'a str,
    sentences: &[Sentence],
    depth: Depth,
    cap: &mut Cap,
) -> Result<HashMap<&'a str, (f32, Reading)>, parchin_encoder::Error> {
    let read = if depth == Depth::Quick { Vec::new() } else { read(text, sentences, cap)? };
    let score = |one: &Read| (trees::score(&context::inputs(text, one, &read)), one.reading);
    Ok(read.iter().map(|one| (&text[one.sentence.wording.clone()], score(one))).collect())
}

/// Has the encoder read the likeliest sentences that `cap` allows, and each wording once.
fn read<'a>(
    text: &str,
    sentences: &'a [Sentence],
    cap: &mut Cap,
) -> Result<Vec<Read<'a>>, parchin_encoder::Error> {
    let mut ranked: Vec<&Sentence> = sentences.iter().collect();
    ranked.sort_by(|a, b| b.rank().total_cmp(&a.rank()));
    let mut met = HashSet::new();
    let mut chosen = Vec::new();
    for sentence in ranked.into_iter().filter(|it| met.insert(&text[it.wording.clone()])) {
        let tokens = tokens(&text[sentence.wording.clone()]);
        let Some(left) = cap.0.checked_sub(cost(&tokens).min(FEWEST_TOKENS)) else { break };
        cap.0 = left;
        chosen.push((sentence, tokens));
    }
    let mut readings = Vec::with_capacity(chosen.len());
    let (mut run, mut size) = (Vec::new(), 0);
    for (index, (_, tokens)) in chosen.iter().enumerate() {
        run.push(tokens.as_slice());
        size += cost(tokens);
        if size >= RUN || index + 1 == chosen.len() {
            readings.extend(parchin_encoder::read(&std::mem::take(&mut run))?);
            size = 0;
        }
    }
    let read = chosen.into_iter().zip(readings);
    Ok(read.map(|((sentence, _), reading)| Read { sentence, reading }).collect())
}

/// The encoder puts a mark on each side of a sentence.
fn cost(tokens: &[Token]) -> usize {
    tokens.len().min(parchin_encoder::LONGEST) + 2
}

fn tokens(normalised: &str) -> Vec<Token> {
    parchin_encoder::tokens(&plain(normalised))
}

/// `normalised` as the encoder was trained to see it: in lower case, and with a space for a
/// Persian half-space. Any other joint was put there to split a word.
fn plain(normalised: &str) -> String {
    let mut plain = String::with_capacity(normalised.len());
    for piece in normalised.split(char::from(JOINT)) {
        if plain.ends_with(is_arabic_script) {
            plain.push(' ');
        }
        plain.push_str(piece);
    }
    plain.make_ascii_lowercase();
    plain
}

fn is_arabic_script(letter: char) -> bool {
    ('\u{600}'..='\u{6ff}').contains(&letter)
}
