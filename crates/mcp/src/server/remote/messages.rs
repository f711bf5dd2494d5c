//! The messages in an HTTP response: one JSON value, or a stream of server-sent events.

use std::collections::VecDeque;
use std::time::Duration;

use parchin_core::json::MAX_BYTES;
use reqwest::Response;
use reqwest::header::{CONTENT_TYPE, HeaderValue};

use crate::wire::Message;

pub(super) struct Messages {
    /// `None` once it has ended.
    response: Option<Response>,
    /// `None` if the body is plain JSON.
    events: Option<Events>,
}

/// Why no more messages can be read.
pub(super) enum Stop {
    /// The body ended, or its connection did.
    Ended,
    /// It held something that cannot be read, for this reason.
    Unreadable(String),
}

/// Where a stream that has ended can be picked up.
#[derive(Clone, Default)]
pub(super) struct Bookmark {
    pub id: Option<HeaderValue>,
    pub retry: Option<Duration>,
}

#[derive(Default)]
struct Events {
    line: Vec<u8>,
    follows_return: bool,
    data: Vec<u8>,
    is_foreign: bool,
    /// It counts only once its event is whole.
    id: Option<HeaderValue>,
    bookmark: Bookmark,
    whole: VecDeque<Vec<u8>>,
}

impl Messages {
    pub fn new(response: Response, bookmark: Bookmark) -> Self {
        let kind =
            response.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
        let is_stream = kind.is_some_and(|kind| kind.starts_with(b"text/event-stream"));
        let events = is_stream.then(|| Events { bookmark, ..Events::default() });
        Self { response: Some(response), events }
    }

    pub fn is_stream(&self) -> bool {
        self.events.is_some()
    }

    pub fn bookmark(&self) -> Bookmark {
        self.events.as_ref().map(|events| events.bookmark.clone()).unwrap_or_default()
    }

    pub async fn next(&mut self) -> Result<Message, Stop> {
        let Some(events) = &mut self.events else {
            return parse(&whole(self.response.take().ok_or(Stop::Ended)?, MAX_BYTES).await?);
        };
        let response = self.response.as_mut().ok_or(Stop::Ended)?;
        loop {
            if let Some(data) = events.whole.pop_front() {
                return parse(&data);
            }
            events.feed(&response.chunk().await.ok().flatten().ok_or(Stop::Ended)?);
            if events.line.len() + events.data.len() > MAX_BYTES {
                return Err(too_large());
            }
        }
    }
}

/// A body of at most `limit` bytes.
pub(super) async fn whole(mut response: Response, limit: usize) -> Result<Vec<u8>, Stop> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|_| Stop::Ended)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > limit {
            return Err(too_large());
        }
    }
    Ok(bytes)
}

impl Events {
    fn feed(&mut self, bytes: &[u8]) {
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
            b"id" => self.id = HeaderValue::from_bytes(value).ok().filter(|id| !id.is_empty()),
            b"retry" => {
                let millis = str::from_utf8(value).ok().and_then(|text| text.parse().ok());
                self.bookmark.retry = millis.map(Duration::from_millis).or(self.bookmark.retry);
            }
            _ => {}
        }
    }
}

fn parse(bytes: &[u8]) -> Result<Message, Stop> {
    let text = String::from_utf8_lossy(without_mark(bytes));
    // The parser's own message may quote the server, whose words must not reach the model unscreened.
    Message::parse(text.as_bytes())
        .map_err(|_| Stop::Unreadable("it sent something that is not a JSON-RPC message".into()))
}

fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

fn too_large() -> Stop {
    Stop::Unreadable(format!("it sent a message over the limit of {} MB", MAX_BYTES >> 20))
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
                assert_eq!(events.bookmark.id.unwrap(), "1");
                assert_eq!(events.bookmark.retry, Some(Duration::from_millis(7)));
            }
        }
    }
}
