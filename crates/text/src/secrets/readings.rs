//! The ways in which one text is read for secrets, and the way back to its bytes.
//!
//! Names, quotes and columns are parsed in the text as it looks on a screen. Folding its escapes and
//! letters loses that structure, and turns words of other languages into ASCII. So the folded text only
//! adds what is a secret by its own looks.

use std::ops::Range;

use super::nearby::is_strong;
use super::{Secret, merged, search};
use crate::normalise::Normalised;

pub(super) struct Readings<'a> {
    written: &'a str,
    visible: &'a Normalised<'a>,
    /// The visible text with its escapes and letters folded, if that changes it.
    spelled: Option<Normalised<'a>>,
}

impl<'a> Readings<'a> {
    /// `visible` is [`Normalised::visible`] of `written`.
    pub(super) fn of(written: &'a str, visible: &'a Normalised<'a>) -> Self {
        let bytes = visible.text.as_bytes();
        // A NUL is every second byte of UTF-16 that was read as UTF-8.
        let may_change = !bytes.is_ascii()
            || memchr::memchr3(b'\\', b'&', b'%', bytes).is_some()
            || memchr::memchr(0, bytes).is_some();
        let spelled = may_change.then(|| Normalised::spelled(&visible.text));
        Self { written, visible, spelled: spelled.filter(Normalised::is_changed) }
    }

    /// The secrets that a shape or a name tells of, in order and apart.
    pub(super) fn secrets(&self) -> Vec<Secret> {
        let seen = search(&self.visible.text).into_iter();
        let seen: Vec<_> =
            seen.map(|it| Secret { span: self.written_span(it.span), ..it }).collect();
        let mut more = Vec::new();
        if self.visible.is_changed() {
            // A code may be all that parts a token from the word before it.
            more.extend(search(self.written).into_iter().filter(|secret| !secret.is_guess));
        }
        if let Some(spelled) = &self.spelled {
            for secret in search(&spelled.text) {
                let span = self.written_span(spelled.origin(secret.span.clone()));
                let next = seen.get(seen.partition_point(|other| other.span.end <= span.start));
                let is_new = next.is_none_or(|other| other.span.start >= span.end);
                let value = &spelled.text[secret.span];
                let is_plain = value.bytes().all(|b| b.is_ascii_graphic());
                if !secret.is_guess || (is_new && is_plain && is_strong(value)) {
                    more.push(Secret { span, ..secret });
                }
            }
        }
        merged(seen, more)
    }

    /// What `find` finds in any reading, each with its span in the written text.
    pub(super) fn each<T>(
        &self,
        find: impl Fn(&str) -> Vec<(Range<usize>, T)>,
    ) -> Vec<(Range<usize>, T)> {
        let mut found = find(&self.visible.text);
        if let Some(spelled) = &self.spelled {
            found.extend(
                find(&spelled.text).into_iter().map(|(span, it)| (spelled.origin(span), it)),
            );
        }
        found.iter_mut().for_each(|(span, _)| *span = self.written_span(span.clone()));
        if self.visible.is_changed() {
            found.extend(find(self.written));
        }
        found
    }

    fn written_span(&self, visible: Range<usize>) -> Range<usize> {
        self.visible.tight_origin(visible)
    }
}
