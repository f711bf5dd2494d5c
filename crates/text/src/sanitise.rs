//! Strips a stranger's text of what can carry data out or pose as structure.
//!
//! This is for retrieved passages, web pages and a model's answer, never for source files. Text
//! with nothing to remove comes back borrowed, byte for byte. Taking one thing out can join the
//! halves of another (`<im<b>g>`), so the passes repeat until nothing changes; text that is still
//! changing after a few rounds loses its brackets and slashes instead. Time is linear.
//!
//! It leaves e-mail addresses, and a host name with no scheme, `www.` or path, as they are.

mod allow;
mod html;
mod invisible;
mod links;
mod markers;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub use self::allow::{AllowList, InvalidEntry};

pub(crate) const LINK: &str = "[link removed]";
pub(crate) const IMAGE: &str = "[image removed]";
const ROUNDS: usize = 4;

/// `text` without images, links, URLs, HTML, fence markers, fake `[n]` headers and invisible
/// controls. Half-spaces, emoji sequences and the words of a link are kept.
pub fn passage(text: &str) -> Cow<'_, str> {
    passage_keeping(text, &AllowList::default())
}

/// Like [`passage`], but links and images on `allowed` stay.
pub fn passage_keeping<'a>(text: &'a str, allowed: &AllowList) -> Cow<'a, str> {
    clean(text, allowed, Headers::Defuse).text
}

/// Makes a model's answer safe to render. Unlike [`passage`], it keeps `[n]` citations.
pub fn answer<'a>(text: &'a str, allowed: &AllowList) -> Cleaned<'a> {
    clean(text, allowed, Headers::Keep)
}

/// A sanitised text and the addresses that were taken out of it.
#[derive(Debug, PartialEq, Eq)]
pub struct Cleaned<'a> {
    /// What is left.
    pub text: Cow<'a, str>,
    /// Each link and image address that was removed, as it was written.
    pub removed: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Headers {
    Keep,
    Defuse,
}

fn clean<'a>(text: &'a str, allowed: &AllowList, headers: Headers) -> Cleaned<'a> {
    let mut text = Cow::Borrowed(text);
    let mut removed = Vec::new();
    for _ in 0..ROUNDS {
        let mut changed = false;
        let mut apply = |pass: &mut dyn FnMut(&str) -> Option<String>| {
            if let Some(next) = pass(&text) {
                text = Cow::Owned(next);
                changed = true;
            }
        };
        apply(&mut invisible::strip);
        apply(&mut markers::strip);
        apply(&mut html::strip);
        apply(&mut |text| links::strip_markdown(text, allowed, &mut removed));
        apply(&mut |text| links::strip_bare(text, allowed, &mut removed));
        if headers == Headers::Defuse {
            apply(&mut markers::defuse_headers);
        }
        if !changed {
            return Cleaned { text, removed };
        }
    }
    let plain = text.replace(['<', '>', '[', ']', '/', '\\', ':'], " ").replace('.', ". ");
    Cleaned { text: Cow::Owned(invisible::strip(&plain).unwrap_or(plain)), removed }
}

/// Up to `length` bytes of `text` from `start`.
fn ahead(text: &str, start: usize, length: usize) -> &str {
    &text[start..text.floor_char_boundary(start + length)]
}

fn starts_with_any_case(text: &str, start: &str) -> bool {
    text.as_bytes().get(..start.len()).is_some_and(|s| s.eq_ignore_ascii_case(start.as_bytes()))
}
