//! What is forwarded is one line, and reads as what was judged.
#![no_main]

#[expect(dead_code, reason = "only the parser is used")]
#[path = "../../crates/mcp/src/wire.rs"]
mod wire;

use parchin_core::json::{self, Json};
use serde_json::value::RawValue;
use wire::Message;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    wire::salvage_id(bytes);
    assert!(wire::batch(bytes).map_or(0, |items| items.len()) <= 100);
    if let Ok(message) = Message::parse(bytes) {
        let line = message.encode();
        assert!(!line.contains(&b'\n') && !line.contains(&b'\r'));
        let again = Message::parse(&line).expect("what we write can be read");
        assert_eq!(again.encode(), line);
    }
    let Ok(raw) = serde_json::from_slice::<Box<RawValue>>(bytes) else { return };
    let Ok(judged) = Json::from_raw(raw) else { return };
    let (same, changed) = (judged.clone(), judged.changed_to(judged.value().clone()));
    let [same, changed] = [same, changed].map(|it| json::parse(it.into_raw().get()).unwrap());
    assert_eq!(same, changed);
});
