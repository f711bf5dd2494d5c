//! One rewriting pass over a text, with a record of how offsets moved.

use std::ops::Range;

use crate::edits::Edits;

/// [`Edits`] that remember where each part of the result came from.
pub(super) struct Editor<'a> {
    edits: Edits<'a>,
    anchors: Vec<(usize, usize)>,
}

impl<'a> Editor<'a> {
    pub(super) fn new(source: &'a str) -> Self {
        Self { edits: Edits::new(source), anchors: Vec::new() }
    }

    /// Replaces `span`, which must not be empty. Replacements must come in order.
    pub(super) fn replace(&mut self, span: Range<usize>, with: &str) {
        self.edits.replace(span.clone(), with);
        if with.len() != span.len() {
            let written = self.edits.out().len();
            self.anchors.pop_if(|last| last.0 == written);
            self.anchors.push((written, span.end));
        }
    }

    pub(super) fn finish(self) -> Option<(String, Offsets)> {
        Some((self.edits.finish()?, Offsets(self.anchors)))
    }
}

/// Pairs of output and source offsets, between which both advance together.
pub(super) struct Offsets(Vec<(usize, usize)>);

impl Offsets {
    pub(super) fn source(&self, at: usize) -> usize {
        let next = self.0.partition_point(|anchor| anchor.0 <= at);
        let (output, source) = next.checked_sub(1).map_or((0, 0), |last| self.0[last]);
        (source + (at - output)).min(self.0.get(next).map_or(usize::MAX, |anchor| anchor.1))
    }
}
