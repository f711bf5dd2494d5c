//! Chunking changes neither side's events, no byte is lost, and no call gets past the hold.

#[path = "../../crates/mcp/src/server/remote/events.rs"]
mod events;

use crate::wire::{Api, Context, Event, Frames, Meter, calls};

fn split(bytes: &[u8], size: usize) -> Vec<Event> {
    let (mut frames, mut events) = (Frames::default(), Vec::new());
    for chunk in bytes.chunks(size) {
        frames.push(chunk);
        events.extend(std::iter::from_fn(|| frames.pop()));
    }
    events.extend(frames.rest());
    assert_eq!(events.iter().flat_map(|event| event.0.to_vec()).collect::<Vec<_>>(), bytes);
    events
}

fn data(events: &[Event]) -> Vec<Vec<u8>> {
    events.iter().map(|event| event.data().to_vec()).filter(|data| !data.is_empty()).collect()
}

fn messages(events: &[Event]) -> impl PartialEq + std::fmt::Debug {
    let mut bookmark = events::Bookmark::default();
    let messages: Vec<_> = events.iter().filter_map(|event| bookmark.pass(event)).collect();
    (messages, bookmark.id, bookmark.retry)
}

pub fn check(bytes: &[u8]) {
    let whole = split(bytes, usize::MAX);
    for size in [1, 2 + bytes.len() % 61] {
        assert_eq!(data(&split(bytes, size)), data(&whole));
        assert_eq!(messages(&split(bytes, size)), messages(&whole));
    }
    for api in Api::all() {
        let passed = whole.iter().take_while(|event| !calls::begins(api, event)).count();
        assert_eq!(calls::gather(api, &whole[..passed]), []);
        let held = &whole[passed..];
        let stopped = calls::gather(api, held).into_iter();
        let notes = stopped.map(|call| (call.id, "No.".into())).collect();
        let mut meter = Meter::new(api);
        whole.iter().for_each(|event| _ = meter.read(event));
        meter.reply(&Context::default());
        for event in calls::stop_in_stream(api, held.to_vec(), &notes) {
            assert!(held.contains(&event) || !calls::is_unreadable(api, &event));
        }
    }
}
