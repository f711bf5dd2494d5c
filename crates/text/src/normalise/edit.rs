//! One rewriting pass over a text, with a record of how offsets moved.

use std::ops::Range;

/// Copies a text with replacements, which must come in order. Without any it copies nothing.
pub(super) struct Editor<'a> {
    source: &'a str,
    copied: usize,
    output: String,
    anchors: Vec<(usize, usize)>,
}

impl<'a> Editor<'a> {
    pub(super) fn new(source: &'a str) -> Self {
        Self { source, copied: 0, output: String::new(), anchors: Vec::new() }
    }

    /// Replaces `span`, which must not be empty.
    pub(super) fn replace(&mut self, span: Range<usize>, with: &str) {
        if self.copied == 0 {
            self.output.reserve(self.source.len());
        }
        self.output.push_str(&self.source[self.copied..span.start]);
        self.output.push_str(with);
        self.copied = span.end;
        if with.len() != span.len() {
            self.anchors.pop_if(|last| last.0 == self.output.len());
            self.anchors.push((self.output.len(), span.end));
        }
    }

    pub(super) fn finish(mut self) -> Option<(String, Offsets)> {
        (self.copied > 0).then(|| {
            self.output.push_str(&self.source[self.copied..]);
            (self.output, Offsets(self.anchors))
        })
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
