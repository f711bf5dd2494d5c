//! Folding leaves nothing invisible and grows text by a bounded factor, and every finding leads
//! back to real characters of the original.
#![no_main]

use std::sync::LazyLock;

use parchin_text::detect::{Action, Detector, neutralise};
use parchin_text::normalise::fold;

static DETECTOR: LazyLock<Detector> = LazyLock::new(Detector::default);

libfuzzer_sys::fuzz_target!(|text: &str| {
    let folded = fold(text);
    assert!(!folded.contains(['\u{200b}', '\u{202e}', '\u{feff}', '\0', '\r']), "{folded:?}");
    assert!(!folded.contains(|c: char| c.is_ascii_uppercase()));
    assert!(folded.len() <= 12 * text.len());
    let scan = DETECTOR.scan(text);
    assert!(scan.findings.iter().all(|finding| text.get(finding.span.clone()).is_some()));
    for action in [Action::Drop, Action::Flag] {
        assert_eq!(neutralise(text, &scan.findings, action) == text, scan.findings.is_empty());
    }
});
