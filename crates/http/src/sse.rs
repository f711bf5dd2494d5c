//! Server-sent events, split from bytes however those are chunked.
//!
//! An event keeps the bytes that it came as, so that forwarding it changes nothing. The published
//! parsers return only the fields, which is why this one exists. The caller bounds an event's size,
//! by [`Frames::pending`].

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};

/// Splits a byte stream into events.
#[derive(Debug, Default)]
pub struct Frames {
    buffer: BytesMut,
    /// Where the search for the next line end resumes.
    searched: usize,
    /// Where the current line starts.
    line: usize,
    /// The last line ended in a CR, so an LF that comes next is part of that ending.
    after_cr: bool,
}

/// One event, with the blank line that ends it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event(pub Bytes);

impl Frames {
    /// Takes the next bytes of the stream.
    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    /// How many bytes wait for the end of their event.
    pub fn pending(&self) -> usize {
        self.buffer.len()
    }

    /// The next whole event.
    pub fn pop(&mut self) -> Option<Event> {
        while let Some(found) = memchr::memchr2(b'\n', b'\r', &self.buffer[self.searched..]) {
            let at = self.searched + found;
            let (byte, is_blank) = (self.buffer[at], at == self.line);
            let ends_nothing = is_blank && byte == b'\n' && self.after_cr;
            let is_pair = byte == b'\r' && self.buffer.get(at + 1) == Some(&b'\n');
            self.after_cr = byte == b'\r' && !is_pair;
            self.searched = at + 1 + usize::from(is_pair);
            self.line = self.searched;
            if is_blank && !ends_nothing {
                return Some(self.take(self.searched));
            }
        }
        self.searched = self.buffer.len();
        None
    }

    /// What is left when the stream has ended.
    pub fn rest(&mut self) -> Option<Event> {
        (!self.buffer.is_empty()).then(|| self.take(self.buffer.len()))
    }

    fn take(&mut self, length: usize) -> Event {
        (self.searched, self.line) = (0, 0);
        Event(self.buffer.split_to(length).freeze())
    }
}

impl Event {
    /// The value of each line with this field `name`, without the space around it.
    pub fn field(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let lines = without_mark(&self.0).split(|byte| matches!(byte, b'\n' | b'\r'));
        lines.filter_map(move |line| {
            Some(line.strip_prefix(name.as_bytes())?.strip_prefix(b":")?.trim_ascii())
        })
    }

    /// Its `data` lines, joined.
    pub fn data(&self) -> Cow<'_, [u8]> {
        let lines: Vec<_> = self.field("data").collect();
        if let [only] = lines[..] { only.into() } else { lines.join(&b'\n').into() }
    }
}

/// `bytes` without a leading byte-order mark.
pub fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn chunking_and_line_endings_change_nothing(
            data in proptest::collection::vec("[a-z{}:]{1,12}", 1..6),
            ending in prop_oneof![Just("\n"), Just("\r\n"), Just("\r")],
            size in 1usize..40,
        ) {
            let event = |data| format!("event: x{ending}data: {data}{ending}{ending}");
            let stream: String = data.iter().map(event).collect();
            let (mut frames, mut events) = (Frames::default(), Vec::new());
            for chunk in stream.as_bytes().chunks(size) {
                frames.push(chunk);
                events.extend(std::iter::from_fn(|| frames.pop()));
            }
            let read: Vec<_> = events.iter().map(|event| String::from_utf8(event.data().into()).unwrap()).collect();
            prop_assert_eq!(read, data);
            let bytes: Vec<u8> = events.into_iter().chain(frames.rest()).flat_map(|event| event.0).collect();
            prop_assert_eq!(bytes, stream.into_bytes());
        }
    }
}
