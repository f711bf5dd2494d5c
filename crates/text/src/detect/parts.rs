//! Hands what was found in texts joined together back to each of them.

use std::ops::Range;

use super::{Finding, Scan};

/// How many bytes on each side of a seam are read for an attack that was cut there.
const SEAM: usize = 1000;

/// A stretch of one part, and where it starts in the joined text.
struct Piece {
    part: usize,
    span: Range<usize>,
    start: usize,
}

/// Shares out the findings in `parts` joined with one byte between them.
pub(super) fn share_out(findings: &[Finding], parts: &[&str], scans: &mut [Scan]) {
    if findings.is_empty() {
        return;
    }
    let mut next = 0;
    let pieces = parts.iter().enumerate().map(|(part, text)| {
        let start = next;
        next += text.len() + 1;
        Piece { part, span: 0..text.len(), start }
    });
    deal(findings, &pieces.collect::<Vec<_>>(), 1, scans);
}

/// Has `find` read the ends of the parts with nothing between them, and keeps what crosses a seam.
pub(super) fn across_seams(
    parts: &[&str],
    find: impl FnOnce(&str) -> Vec<Finding>,
    scans: &mut [Scan],
) {
    let mut joined = String::new();
    let mut pieces = Vec::with_capacity(parts.len());
    for (part, text) in parts.iter().enumerate() {
        let mut span = 0..text.len();
        if text.len() > 2 * SEAM {
            let head = 0..text.floor_char_boundary(SEAM);
            pieces.push(Piece { part, span: head.clone(), start: joined.len() });
            joined.extend([&text[head], ".\n\n"]);
            span.start = text.floor_char_boundary(text.len() - SEAM);
        }
        pieces.push(Piece { part, span: span.clone(), start: joined.len() });
        joined.push_str(&text[span]);
    }
    deal(&find(&joined), &pieces, 2, scans);
}

/// Gives each finding that touches `fewest` pieces or more to the parts that they are from.
fn deal(findings: &[Finding], pieces: &[Piece], fewest: usize, scans: &mut [Scan]) {
    for finding in findings {
        let first = pieces.partition_point(|it| it.start <= finding.span.start).saturating_sub(1);
        let touched =
            &pieces[first..pieces.partition_point(|it| it.start < finding.span.end).max(first)];
        for piece in touched.iter().filter(|_| touched.len() >= fewest) {
            let within =
                |at: usize| (piece.span.start + at.saturating_sub(piece.start)).min(piece.span.end);
            let span = within(finding.span.start)..within(finding.span.end);
            if !span.is_empty() {
                scans[piece.part].findings.push(Finding { span, ..finding.clone() });
            }
        }
    }
}
