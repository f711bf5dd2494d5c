//! Findings with their place and surroundings. An excerpt never holds a secret.

use std::collections::HashSet;
use std::ops::Range;

use parchin_text::detect::Finding;
use parchin_text::secrets::{self, Placeholder, Secret};
use serde::Serialize;

use crate::document::{Origin, Text};

/// Bytes shown on either side of a finding, and of the finding itself.
const AROUND: usize = 60;
const WITHIN: usize = 300;

/// A finding, with where it is.
#[derive(Serialize)]
pub struct Located {
    /// Its span is in the text that was extracted, which for a text file is the file's own.
    #[serde(flatten)]
    pub finding: Finding,
    /// Where it is in a document, such as `message 2, attachment offer.pdf, page 3, line 7`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    /// From 1. With a `place`, it is the line or the paragraph that this ends with.
    pub line: usize,
    /// In characters, from 1.
    pub column: usize,
    /// What stands before it on its line.
    #[serde(skip)]
    pub before: String,
    /// What was found.
    pub text: String,
    /// What stands after it on its line.
    #[serde(skip)]
    pub after: String,
}

/// Places `findings`, which are in the order of the text. What several readings of one passage have
/// in common is reported once.
pub fn locate(document: &Text, findings: Vec<Finding>) -> Vec<Located> {
    let text = document.content();
    let origins = document.origins(findings.iter().map(|finding| finding.span.start));
    let mut findings: Vec<_> = origins.into_iter().zip(findings).collect();
    findings.sort_by_key(|((_, is_other_reading), _)| *is_other_reading);
    let (mut lines, mut words) = (HashSet::new(), HashSet::new());
    findings.retain(|((origin, is_other_reading), finding)| {
        let is_new_line = lines.insert((finding.rule.clone(), origin.part, origin.line));
        let are_new_words = words.insert((origin.part, &text[finding.span.clone()]));
        !is_other_reading || is_new_line && are_new_words
    });
    findings.sort_by_key(|((origin, _), _)| *origin);

    let secrets = secrets::find(text);
    let located = findings.into_iter().map(|((origin, _), finding)| {
        let Range { start, end } = finding.span;
        let piece = |span| masked(text, span, &secrets);
        let before = piece(text.ceil_char_boundary(start.saturating_sub(AROUND))..start);
        let before = before.rsplit('\n').next().unwrap_or_default().trim_start().to_owned();
        let cut = text.floor_char_boundary(end.min(start + WITHIN));
        let after = match cut < end {
            true => "…".into(),
            false => piece(end..text.floor_char_boundary(end + AROUND)),
        };
        let after = after.split(['\r', '\n']).next().unwrap_or_default().to_owned();
        let place = document.describe(origin).map(|place| secrets::redact(&place).to_string());
        let Origin { line, column, .. } = origin;
        Located { finding, place, line, column, before, text: piece(start..cut), after }
    });
    located.collect()
}

/// The `span` of `text`, with whatever part of a secret it holds replaced.
fn masked(text: &str, span: Range<usize>, secrets: &[Secret]) -> String {
    let first = secrets.partition_point(|secret| secret.span.end <= span.start);
    let (mut piece, mut at) = (String::new(), span.start);
    for secret in secrets[first..].iter().take_while(|secret| secret.span.start < span.end) {
        piece += &text[at..secret.span.start.max(at)];
        piece += &Placeholder(secret.kind).to_string();
        at = secret.span.end.min(span.end);
    }
    piece + &text[at..span.end]
}
