//! A policy is read alike with either line ending, and a mistake is shown safely, on a real line.
#![no_main]

use parchin_core::policy::{Folders, without_secrets};
use parchin_core::{Policy, visible};

fn read(text: &str) -> Result<Vec<String>, usize> {
    match Policy::parse(text, Folders { policy: "/p".into(), home: Some("/h".into()) }, None) {
        Ok(policy) => {
            without_secrets(text);
            Ok(policy
                .tools()
                .iter()
                .map(|tool| format!("{} {:?}", tool.name, tool.effect))
                .collect())
        }
        Err(error) => {
            let shown = error.to_string();
            assert_eq!(visible::block(&shown), shown);
            assert!((1..=text.matches('\n').count() + 1).contains(&error.line));
            Err(error.line)
        }
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let plain = read(text);
    // A string of several lines keeps its line endings, and so may differ.
    if !["\r", "'''", "\"\"\""].iter().any(|part| text.contains(part)) {
        assert_eq!(plain.ok(), read(&text.replace('\n', "\r\n")).ok());
    }
});
