//! The messages in an HTTP response: one JSON value, or a stream of server-sent events.

use parchin_core::json::MAX_BYTES;
use parchin_http::read_body;
use parchin_http::sse::{Frames, without_mark};
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;

use super::events::Bookmark;
use crate::wire::Message;

pub(super) struct Messages {
    /// `None` once it has ended.
    response: Option<Response>,
    /// `None` if the body is plain JSON.
    frames: Option<Frames>,
    pub bookmark: Bookmark,
}

/// Why no more messages can be read.
pub(super) enum Stop {
    /// The body ended, or its connection did.
    Ended,
    /// It held something that cannot be read, for this reason.
    Unreadable(String),
}

impl Messages {
    pub fn new(response: Response, bookmark: Bookmark) -> Self {
        let kind =
            response.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
        let is_stream = kind.is_some_and(|kind| kind.starts_with(b"text/event-stream"));
        Self { response: Some(response), frames: is_stream.then(Frames::default), bookmark }
    }

    pub fn is_stream(&self) -> bool {
        self.frames.is_some()
    }

    pub async fn next(&mut self) -> Result<Message, Stop> {
        let Some(frames) = &mut self.frames else {
            let body = read_body(&mut self.response.take().ok_or(Stop::Ended)?, MAX_BYTES).await;
            return parse(&body.map_err(|_| Stop::Ended)?.ok_or_else(too_large)?);
        };
        let response = self.response.as_mut().ok_or(Stop::Ended)?;
        loop {
            while let Some(event) = frames.pop() {
                if let Some(data) = self.bookmark.pass(&event) {
                    return parse(&data);
                }
            }
            if frames.pending() > MAX_BYTES {
                return Err(too_large());
            }
            let Ok(Some(chunk)) = response.chunk().await else {
                frames.rest().iter().for_each(|rest| self.bookmark.note_retry(rest));
                return Err(Stop::Ended);
            };
            frames.push(&chunk);
        }
    }
}

fn parse(bytes: &[u8]) -> Result<Message, Stop> {
    let text = String::from_utf8_lossy(without_mark(bytes));
    // The parser's own message may quote the server, whose words must not reach the model unscreened.
    Message::parse(text.as_bytes())
        .map_err(|_| Stop::Unreadable("it sent something that is not a JSON-RPC message".into()))
}

fn too_large() -> Stop {
    Stop::Unreadable(format!("it sent a message over the limit of {} MB", MAX_BYTES >> 20))
}
