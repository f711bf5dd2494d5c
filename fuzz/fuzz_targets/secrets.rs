//! Secrets lie in order on whole characters, no text shields a token that follows it, and a
//! reviewer is shown everything that a shell could act on.
#![no_main]

use parchin_text::secrets::{candidates, field_kind, find, redact, redact_for_review};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut at = 0;
    for secret in find(text) {
        assert!(at <= secret.span.start && text.get(secret.span.clone()).is_some());
        secret.remembered(text);
        at = secret.span.end;
    }
    candidates(text);
    text.split_once('\n').map(|(key, value)| field_kind(key, value));

    let body = "k7Q2".repeat(9);
    if !text.contains("k7Q2") {
        assert!(!redact(&format!("{text} ghp_{body}")).contains(&body));
    }
    let active = |text: &str| text.matches([';', '|', '&', '`', '\n', '(']).count();
    assert_eq!(active(&redact_for_review(text, "")), active(text));
});
