//! How a stream's events are set apart on the wire.
//!
//! The rest of the proxy knows only server-sent events. A stream in another framing is turned into
//! those as it comes, and back as it goes.

use aws_smithy_eventstream::frame::{read_message_from, write_message_to};
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Bytes, BytesMut};
use serde_json::{Value, json};

use super::{Event, Frames, calls};

/// The field of an event that holds, in base64, an AWS message that is no part of the reply.
const WHOLE_MESSAGE: &str = "aws-message";

/// A way to frame a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Framing {
    /// Server-sent events.
    Events,
    /// One JSON value to a line.
    Lines,
    /// AWS's binary event stream, with each value in base64 inside a `chunk` message.
    Aws,
}

/// Splits a byte stream into events. The caller bounds an event's size, by [`Splitter::pending`].
pub(crate) struct Splitter {
    framing: Framing,
    frames: Frames,
    buffer: BytesMut,
    /// How much of `buffer` is known to have no line end.
    searched: usize,
}

/// The stream cannot be split any further.
#[derive(Debug)]
pub(crate) struct Damaged;

impl Framing {
    /// Whether a reply with this media type is such a stream. Clients of the other framings go by what they asked for.
    pub fn is_stream(self, media_type: Option<&str>, was_asked: bool) -> bool {
        match media_type {
            Some(kind) if self == Self::Events => kind.starts_with("text/event-stream"),
            _ => was_asked,
        }
    }

    /// The bytes to send for `event`. None for a comment, unless the framing has comments.
    pub fn encode(self, event: Event) -> Bytes {
        if self == Self::Events {
            return event.0;
        }
        match (self, event.field(WHOLE_MESSAGE).next(), event.data()) {
            (_, Some(message), _) => BASE64_STANDARD.decode(message).unwrap_or_default().into(),
            (.., data) if data.is_empty() => Bytes::new(),
            (Self::Aws, _, data) => aws_chunk(&data),
            (.., data) => [&data[..], b"\n"].concat().into(),
        }
    }
}

impl Splitter {
    pub fn new(framing: Framing) -> Self {
        Self { framing, frames: Frames::default(), buffer: BytesMut::new(), searched: 0 }
    }

    /// Takes the next bytes of the stream.
    pub fn push(&mut self, chunk: &[u8]) {
        match self.framing {
            Framing::Events => self.frames.push(chunk),
            Framing::Lines | Framing::Aws => self.buffer.extend_from_slice(chunk),
        }
    }

    /// How many bytes wait for the end of their event.
    pub fn pending(&self) -> usize {
        self.frames.pending() + self.buffer.len()
    }

    /// The next whole event.
    pub fn pop(&mut self) -> Result<Option<Event>, Damaged> {
        match self.framing {
            Framing::Events => Ok(self.frames.pop()),
            Framing::Lines => {
                let end = memchr::memchr(b'\n', &self.buffer[self.searched..]);
                let line = end.map(|end| self.buffer.split_to(self.searched + end + 1));
                self.searched = if line.is_some() { 0 } else { self.buffer.len() };
                Ok(line.map(|line| event_of(&line)))
            }
            Framing::Aws => {
                let length = self.buffer.first_chunk().map(|it| u32::from_be_bytes(*it) as usize);
                let whole = length.filter(|length| *length <= self.buffer.len());
                whole.map(|length| aws_event(&self.buffer.split_to(length))).transpose()
            }
        }
    }

    /// What is left when the stream has ended.
    pub fn rest(&mut self) -> Result<Option<Event>, Damaged> {
        self.searched = 0;
        match self.framing {
            Framing::Events => Ok(self.frames.rest()),
            _ if self.buffer.is_empty() => Ok(None),
            Framing::Lines => Ok(Some(event_of(&self.buffer.split()))),
            Framing::Aws => Err(Damaged),
        }
    }
}

/// In JSON, a line break is only ever white space.
fn event_of(json: &[u8]) -> Event {
    let one_line = json.iter().map(|it| if matches!(it, b'\n' | b'\r') { &b' ' } else { it });
    Event(b"data: ".iter().chain(one_line).chain(b"\n\n").copied().collect())
}

fn aws_event(frame: &[u8]) -> Result<Event, Damaged> {
    let message = read_message_from(frame).map_err(|_| Damaged)?;
    let is_chunk = message.headers().iter().any(|header| {
        header.name().as_str() == ":event-type"
            && header.value().as_string().is_ok_and(|name| name.as_str() == "chunk")
    });
    if is_chunk {
        let payload: Value = serde_json::from_slice(message.payload()).map_err(|_| Damaged)?;
        let json = BASE64_STANDARD.decode(payload["bytes"].as_str().ok_or(Damaged)?);
        return Ok(event_of(&json.map_err(|_| Damaged)?));
    }
    let is_error = message
        .headers()
        .iter()
        .any(|header| matches!(header.name().as_str(), ":exception-type" | ":error-code"));
    if !is_error && calls::may_be_in(message.payload()) {
        return Err(Damaged);
    }
    Ok(Event(format!("{WHOLE_MESSAGE}: {}\n\n", BASE64_STANDARD.encode(frame)).into()))
}

fn aws_chunk(json: &[u8]) -> Bytes {
    let headers = [
        (":event-type", "chunk"),
        (":content-type", "application/json"),
        (":message-type", "event"),
    ];
    let headers = headers.map(|(name, value)| Header::new(name, HeaderValue::String(value.into())));
    let payload = json!({"bytes": BASE64_STANDARD.encode(json)}).to_string();
    let mut frame = Vec::new();
    // This fails only for a message of over 4 GiB, and an event is far smaller.
    let _ = write_message_to(&Message::new_from_parts(headers.into(), payload), &mut frame);
    frame.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn split(framing: Framing, stream: &[u8], size: usize) -> Result<Vec<Event>, Damaged> {
        let (mut splitter, mut events) = (Splitter::new(framing), Vec::new());
        for chunk in stream.chunks(size) {
            splitter.push(chunk);
            while let Some(event) = splitter.pop()? {
                events.push(event);
            }
        }
        events.extend(splitter.rest()?);
        Ok(events)
    }

    proptest! {
        #[test]
        fn chunking_changes_nothing(
            framing in prop_oneof![Just(Framing::Events), Just(Framing::Lines), Just(Framing::Aws)],
            texts in proptest::collection::vec(".{0,12}", 1..6),
            size in 1usize..200,
        ) {
            let events = texts.iter().map(|text| event_of(json!({"text": text}).to_string().as_bytes()));
            let stream: Vec<u8> = events.flat_map(|event| framing.encode(event)).collect();
            let read = split(framing, &stream, size).unwrap();
            prop_assert_eq!(read.len(), texts.len());
            prop_assert_eq!(read.into_iter().flat_map(|it| framing.encode(it)).collect::<Vec<_>>(), stream);
        }

        #[test]
        fn a_damaged_aws_message_is_an_error(at in 0usize..100, bit in 0u8..8) {
            let mut frame = aws_chunk(br#"{"type": "ping"}"#).to_vec();
            frame[at] ^= 1 << bit;
            prop_assert!(split(Framing::Aws, &frame, 7).is_err());
        }
    }
}
