//! Bytes as text, and whether they were text.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

#[derive(Clone, Copy, PartialEq)]
pub enum Legible {
    /// A few stray bytes do not count, since they cannot hold a word.
    All,
    /// Some words are in another encoding.
    Most,
    None,
}

/// Decodes `bytes`, and returns the encoding that was used. A byte-order mark overrides `encoding`.
pub fn decode<'a>(
    bytes: &'a [u8],
    encoding: &'static Encoding,
) -> (Cow<'a, str>, &'static Encoding, Legible) {
    // An old code page accepts any bytes, so it would turn UTF-8 into nonsense that scans as clean.
    let is_utf8 = !bytes.is_ascii() && !bytes.contains(&0) && str::from_utf8(bytes).is_ok();
    let (text, encoding, has_errors) = if is_utf8 { UTF_8 } else { encoding }.decode(bytes);
    let is_stray = |c| matches!(c, '\0'..='\x06' | char::REPLACEMENT_CHARACTER);
    let legible = if text.matches(is_stray).count() * 20 > text.len() {
        Legible::None
    } else if has_errors && text.contains("\u{fffd}\u{fffd}\u{fffd}") {
        Legible::Most
    } else {
        Legible::All
    };
    (text, encoding, legible)
}
