//! The secrets in a comment: assignments that were commented out, and words that look like keys.
//!
//! Prose stays. A password that is an ordinary word is found only after its name and `=`, `:`,
//! `is` or `was`.

use super::{address, names, plain, span_in};
use crate::secrets::value::is_password_like;

/// The secrets in one line of a comment, each with its name if it has one.
pub(super) fn secrets(line: &str) -> Vec<(&str, &str)> {
    let mut found = Vec::new();
    let mut name = "";
    for word in line.split_whitespace() {
        let is_url = word.contains("://") && !word.split("://").take(1).any(|s| s.contains('='));
        let (before, sign, after) = match word.find(['=', ':', '>']) {
            _ if word == "is" || word == "was" => ("", ":", ""),
            Some(at) if !is_url => {
                // The key of an npm token has a colon in it: `//host/:_authToken=…`.
                let at = word.find('=').unwrap_or(at);
                (&word[..at], &word[at..=at], &word[at + 1..])
            }
            _ => (word, "", ""),
        };
        let before = unwrapped(before);
        if !before.is_empty() {
            name = before;
        }
        let is_secret = !sign.is_empty() && names::is_secret(name);
        // A row of equals signs decorates a heading.
        if is_secret || (sign == "=" && !name.is_empty() && !after.starts_with('=')) {
            let rest = &line[span_in(line, word).end - after.len()..];
            let rest = if sign == ">" { rest.split("</").next().unwrap_or(rest) } else { rest };
            let value = rest.trim().trim_matches(['"', '\'']);
            if value.contains(char::is_alphanumeric) {
                found.extend(plain::secrets(is_secret, value).into_iter().map(|part| (name, part)));
            }
            found.extend(in_word(before).into_iter().map(|part| ("", part)));
            break;
        }
        let words = word.split(['<', '>', '"', '\'', '(', ')', '`']).map(unwrapped);
        found.extend(words.flat_map(in_word).map(|part| ("", part)));
    }
    found
}

fn unwrapped(word: &str) -> &str {
    word.trim_matches(|c| "#;,.:?*\"'`()[]<>".contains(c))
}

fn in_word(word: &str) -> Vec<&str> {
    let is_secret = || {
        let word = word.trim_end_matches('!');
        is_password_like(word) && !word.split(':').all(plain::is_item)
    };
    address::secrets(word).unwrap_or_else(|| is_secret().then_some(word).into_iter().collect())
}
