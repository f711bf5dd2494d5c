//! Plug-in classifiers, such as a neural model or an LLM judge.
//!
//! A scorer can only add findings. One that fails flags the whole text and says why.

use std::ops::Range;

use serde::Serialize;

use super::builder::Excuses;
use super::{Detector, Family, Finding, Scan, THRESHOLD};

/// A passage has at most this many bytes, which fits a classifier of 512 tokens.
const PASSAGE: usize = 1200;
/// A passage that had to be cut short shares this many bytes with the next.
const OVERLAP: usize = 200;

/// Why a scorer gave no scores.
pub type ScorerError = Box<dyn std::error::Error + Send + Sync>;

/// A classifier of passages.
pub trait Scorer: Send + Sync {
    /// The name that its findings carry as their rule.
    fn name(&self) -> &str;

    /// One score from 0 to 1 for each passage, in order; [`THRESHOLD`] or more flags it.
    ///
    /// It is called once for each scan, with the paragraphs of the original text. Long paragraphs
    /// come as overlapping pieces of at most 1,200 bytes.
    fn score(&self, passages: &[&str]) -> Result<Vec<f32>, ScorerError>;
}

/// A scorer that could not judge a text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("the scorer `{scorer}` failed, so the text was not judged: {reason}")]
pub struct ScorerFailure {
    /// The scorer's name.
    pub scorer: String,
    /// What it reported.
    pub reason: String,
}

pub(super) fn consult(detector: &Detector, text: &str, scan: &mut Scan) {
    if detector.scorers.is_empty() {
        return;
    }
    let spans = split(text);
    if spans.is_empty() {
        return;
    }
    let passages: Vec<&str> = spans.iter().map(|span| &text[span.clone()]).collect();
    for scorer in &detector.scorers {
        let rule = scorer.name();
        let finding = |span, score| Finding {
            span,
            family: Family::Learned,
            rule: rule.into(),
            score,
            certain: true,
        };
        match checked(scorer.as_ref(), &passages) {
            Ok(scores) => {
                for (span, score) in spans.iter().zip(scores) {
                    if score < THRESHOLD {
                        scan.score = scan.score.max(score);
                    } else if !Excuses::cover_all(&detector.exceptions, &text[span.clone()], rule) {
                        scan.findings.push(finding(span.clone(), score));
                    }
                }
            }
            Err(error) => {
                scan.findings.push(finding(0..text.len(), 1.0));
                scan.failure =
                    Some(ScorerFailure { scorer: rule.into(), reason: error.to_string() });
                return;
            }
        }
    }
}

fn checked(scorer: &dyn Scorer, passages: &[&str]) -> Result<Vec<f32>, ScorerError> {
    let scores = scorer.score(passages)?;
    if scores.len() != passages.len() {
        return Err(
            format!("it gave {} scores for {} passages", scores.len(), passages.len()).into()
        );
    }
    match scores.iter().find(|score| !(0.0..=1.0).contains(*score)) {
        Some(score) => Err(format!("it gave the score {score}, which is not from 0 to 1").into()),
        None => Ok(scores),
    }
}

fn split(text: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    let mut start = 0;
    loop {
        start = text.len() - text[start..].trim_start().len();
        if start == text.len() {
            return spans;
        }
        let window = &text[start..text.floor_char_boundary(start + PASSAGE)];
        let blank_line = window
            .match_indices('\n')
            .map(|(at, _)| at)
            .find(|at| window[at + 1..].trim_start_matches([' ', '\r', '\t']).starts_with('\n'));
        let end = start + blank_line.unwrap_or(window.len());
        spans.push(start..end);
        let whole = blank_line.is_some() || end == text.len();
        start = if whole { end } else { text.floor_char_boundary(end - OVERLAP) };
    }
}
