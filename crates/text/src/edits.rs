//! Rewriting a text from left to right, with no copy if nothing changes.

use std::ops::Range;

/// A text, and the replacements made in it so far.
pub struct Edits<'a> {
    source: &'a str,
    out: String,
    done: usize,
}

impl<'a> Edits<'a> {
    /// A text with no replacement yet.
    pub fn new(source: &'a str) -> Self {
        Self { source, out: String::new(), done: 0 }
    }

    /// Replaces `span`, which must not be empty, nor start before the end of the last one.
    pub fn replace(&mut self, span: Range<usize>, with: &str) {
        if self.done == 0 {
            self.out.reserve(self.source.len());
        }
        self.out.push_str(&self.source[self.done..span.start]);
        self.out.push_str(with);
        self.done = span.end;
    }

    /// How much of the source has been copied or replaced.
    pub(crate) fn done(&self) -> usize {
        self.done
    }

    /// What that much of the source has become.
    pub(crate) fn out(&self) -> &str {
        &self.out
    }

    /// The whole text, unless nothing was replaced.
    pub fn finish(mut self) -> Option<String> {
        (self.done > 0).then(|| {
            self.out.push_str(&self.source[self.done..]);
            self.out
        })
    }
}
