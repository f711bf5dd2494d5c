//! Findings with their line, column and surroundings. An excerpt never holds a secret.

use std::ops::Range;

use parchin_text::detect::Finding;
use parchin_text::secrets::{self, Placeholder, Secret};
use serde::Serialize;

/// Bytes shown on either side of a finding, and of the finding itself.
const AROUND: usize = 60;
const WITHIN: usize = 300;

#[derive(Serialize)]
pub struct Located {
    #[serde(flatten)]
    pub finding: Finding,
    /// From 1.
    pub line: usize,
    /// In characters, from 1.
    pub column: usize,
    #[serde(skip)]
    pub before: String,
    pub text: String,
    #[serde(skip)]
    pub after: String,
}

/// Places `findings`, which are in the order of `text`.
pub fn locate(text: &str, findings: Vec<Finding>) -> Vec<Located> {
    let secrets = secrets::find(text);
    let (mut at, mut line, mut column) = (0, 1, 1);
    let located = findings.into_iter().map(|finding| {
        let Range { start, end } = finding.span;
        for c in text[at..start].chars() {
            (line, column) = if c == '\n' { (line + 1, 1) } else { (line, column + 1) };
        }
        at = start;
        let piece = |span| masked(text, span, &secrets);
        let before = piece(text.ceil_char_boundary(start.saturating_sub(AROUND))..start);
        let before = before.rsplit('\n').next().unwrap_or_default().trim_start().to_owned();
        let cut = text.floor_char_boundary(end.min(start + WITHIN));
        let after = match cut < end {
            true => "…".into(),
            false => piece(end..text.floor_char_boundary(end + AROUND)),
        };
        let after = after.split(['\r', '\n']).next().unwrap_or_default().to_owned();
        Located { finding, line, column, before, text: piece(start..cut), after }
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
