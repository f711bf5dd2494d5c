//! What the server-sent events of an MCP server mean: messages, and where to pick the stream up.

use std::time::Duration;

use parchin_http::sse::Event;

/// Where a stream that has ended can be picked up.
#[derive(Clone, Default)]
pub(super) struct Bookmark {
    pub id: Option<Vec<u8>>,
    pub retry: Option<Duration>,
}

impl Bookmark {
    /// Moves past a whole event, and returns its data if that is a message.
    pub fn pass(&mut self, event: &Event) -> Option<Vec<u8>> {
        let id = event.field("id").last().filter(|id| !id.is_empty());
        self.id = id.map(Vec::from).or(self.id.take());
        self.note_retry(event);
        let is_message = matches!(event.field("event").last(), None | Some(b"" | b"message"));
        let data = event.data();
        (is_message && !data.trim_ascii().is_empty()).then(|| data.into())
    }

    /// The pause that a server asks for counts even if its event never ends.
    pub fn note_retry(&mut self, event: &Event) {
        let pauses = event.field("retry").filter_map(|ms| str::from_utf8(ms).ok()?.parse().ok());
        self.retry = pauses.last().map(Duration::from_millis).or(self.retry);
    }
}

#[cfg(test)]
mod tests {
    use parchin_http::sse::Frames;

    use super::*;

    #[test]
    fn neither_line_ends_nor_chunks_change_the_events() {
        let text = "\u{feff}retry: 7\n: hello\n\nid: 1\ndata: a\ndata:b\n\nevent: ping\ndata: x\n\n\
                    id: 2\ndata: cut";
        for end in ["\n", "\r\n", "\r"] {
            for size in [1, 2, 3, 1_000] {
                let (mut frames, mut bookmark) = (Frames::default(), Bookmark::default());
                let mut messages = Vec::new();
                for chunk in text.replace('\n', end).as_bytes().chunks(size) {
                    frames.push(chunk);
                    let events = std::iter::from_fn(|| frames.pop());
                    messages.extend(events.filter_map(|event| bookmark.pass(&event)));
                }
                assert_eq!(messages, [b"a\nb"]);
                assert_eq!(bookmark.id.unwrap(), b"1");
                assert_eq!(bookmark.retry, Some(Duration::from_millis(7)));
            }
        }
    }
}
