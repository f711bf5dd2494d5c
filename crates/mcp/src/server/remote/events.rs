//! Server-sent events from an MCP server, split from bytes however those are chunked.

use std::collections::VecDeque;
use std::time::Duration;

/// Where a stream that has ended can be picked up.
#[derive(Clone, Default)]
pub(super) struct Bookmark {
    pub id: Option<Vec<u8>>,
    pub retry: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Events {
    line: Vec<u8>,
    follows_return: bool,
    data: Vec<u8>,
    is_foreign: bool,
    /// It counts only once its event is whole.
    id: Option<Vec<u8>>,
    pub bookmark: Bookmark,
    /// The data of the events that have ended.
    pub whole: VecDeque<Vec<u8>>,
}

impl Events {
    /// For a stream that goes on from `bookmark`.
    pub fn after(bookmark: Bookmark) -> Self {
        Self { bookmark, ..Self::default() }
    }

    /// How many bytes wait for the end of their event.
    pub fn pending(&self) -> usize {
        self.line.len() + self.data.len()
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            let followed_return =
                std::mem::replace(&mut self.follows_return, piece.ends_with(b"\r"));
            match piece {
                b"\n" if followed_return => {}
                [text @ .., b'\n' | b'\r'] => {
                    self.line.extend_from_slice(text);
                    let line = std::mem::take(&mut self.line);
                    self.take(without_mark(&line));
                }
                _ => self.line.extend_from_slice(piece),
            }
        }
    }

    fn take(&mut self, line: &[u8]) {
        let mut parts = line.splitn(2, |byte| *byte == b':');
        let (field, value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field {
            _ if line.is_empty() => {
                self.bookmark.id = self.id.take().or(self.bookmark.id.take());
                let data = std::mem::take(&mut self.data);
                if !std::mem::take(&mut self.is_foreign) && !data.trim_ascii().is_empty() {
                    self.whole.push_back(data);
                }
            }
            b"data" => self.data.extend(value.iter().chain(b"\n")),
            b"event" => self.is_foreign = !matches!(value, b"" | b"message"),
            b"id" => self.id = Some(value.to_vec()).filter(|id| !id.is_empty()),
            b"retry" => {
                let millis = str::from_utf8(value).ok().and_then(|text| text.parse().ok());
                self.bookmark.retry = millis.map(Duration::from_millis).or(self.bookmark.retry);
            }
            _ => {}
        }
    }
}

pub(super) fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_line_ends_nor_chunks_change_the_events() {
        let text = "\u{feff}retry: 7\n: hello\n\nid: 1\ndata: a\ndata:b\n\nevent: ping\ndata: x\n\n\
                    id: 2\ndata: cut";
        for end in ["\n", "\r\n", "\r"] {
            for size in [1, 2, 3, 1_000] {
                let mut events = Events::default();
                text.replace('\n', end)
                    .as_bytes()
                    .chunks(size)
                    .for_each(|chunk| events.feed(chunk));
                assert_eq!(events.whole, [b"a\nb\n"]);
                assert_eq!(events.bookmark.id.unwrap(), b"1");
                assert_eq!(events.bookmark.retry, Some(Duration::from_millis(7)));
            }
        }
    }
}
