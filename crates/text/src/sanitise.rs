//! Strips a stranger's text of what can carry data out or pose as structure.
//!
//! This is for retrieved passages, web pages and a model's answer, never for source files. Text
//! with nothing to remove comes back borrowed, byte for byte. Taking one thing out can join the
//! halves of another (`<im<b>g>`), so the passes repeat until nothing changes; text that is still
//! changing after a few rounds loses its brackets and slashes instead. Time is linear.
//!
//! Code keeps its brackets and, in a passage, its addresses; `code.rs` says what counts as code.
//! It leaves e-mail addresses, and a host name with no scheme, `www.` or path, as they are.

mod allow;
mod code;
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
/// Tells the reader of a page that it is not as it came.
pub const NOTICE: &str = "[parchin removed links, images, markup or hidden text from this page.]";
const ROUNDS: usize = 4;

/// `text` without images, links, URLs, HTML, fence markers, fake `[n]` headers and invisible
/// controls. Code, half-spaces, emoji sequences and the words of a link are kept.
pub fn passage(text: &str) -> Cow<'_, str> {
    passage_keeping(text, &AllowList::default())
}

/// Like [`passage`], but links and images on `allowed` stay.
pub fn passage_keeping<'a>(text: &'a str, allowed: &AllowList) -> Cow<'a, str> {
    clean(text, allowed, Kind::Passage).text
}

/// Makes a model's answer safe to render. Unlike [`passage`], it keeps `[n]` citations.
pub fn answer<'a>(text: &'a str, allowed: &AllowList) -> Cleaned<'a> {
    clean(text, allowed, Kind::Answer)
}

/// A sanitised text and the addresses that were taken out of it.
#[derive(Debug, PartialEq, Eq)]
pub struct Cleaned<'a> {
    /// What is left.
    pub text: Cow<'a, str>,
    /// Each link and image address that was removed, as it was written.
    pub removed: Vec<String>,
}

/// Whose text it is.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A stranger's, for the model to read.
    Passage,
    /// The model's, for a program to render.
    Answer,
}

fn clean<'a>(original: &'a str, allowed: &AllowList, kind: Kind) -> Cleaned<'a> {
    let mut text = Cow::Borrowed(original);
    let mut removed = Vec::new();
    // What is code can change with the text around it, so a text is done only when a round leaves it as it is.
    for _ in 0..ROUNDS {
        let visible = invisible::strip(&text);
        let visible = visible.as_deref().unwrap_or(&text);
        let (mut code, known) = (code::Pieces::default(), removed.len());
        let prose = code.take_from(visible, kind);
        let prose = prose.as_deref().unwrap_or(visible);
        let Some(prose) = clean_prose(prose, &mut code, allowed, kind, &mut removed) else { break };
        removed[known..].iter_mut().for_each(|address| *address = code.put_back(address));
        code.clean(kind, allowed, &mut removed);
        let next = code.put_back(&prose);
        if next == text {
            return Cleaned { text, removed };
        }
        text = Cow::Owned(next);
    }
    let plain = text.replace(['<', '>', '[', ']', '/', '\\', ':'], " ").replace('.', ". ");
    Cleaned { text: Cow::Owned(invisible::strip(&plain).unwrap_or(plain)), removed }
}

/// Cleans a text whose `code` has been set aside. `None` if it never stops changing.
fn clean_prose<'a>(
    text: &'a str,
    code: &mut code::Pieces,
    allowed: &AllowList,
    kind: Kind,
    removed: &mut Vec<String>,
) -> Option<Cow<'a, str>> {
    let mut text = Cow::Borrowed(text);
    for _ in 0..ROUNDS {
        let mut changed = false;
        let mut apply = |pass: &mut dyn FnMut(&str) -> Option<String>| {
            if let Some(next) = pass(&text) {
                text = Cow::Owned(next);
                changed = true;
            }
        };
        apply(&mut |text| markers::strip(text, markers::Place::Prose));
        apply(&mut |text| html::strip(text, Some(code)));
        apply(&mut |text| links::strip_markdown(text, allowed, removed));
        apply(&mut |text| links::strip_bare(text, allowed, removed));
        if kind == Kind::Passage {
            apply(&mut |text| markers::defuse_headers(text, markers::Place::Prose));
        }
        if !changed {
            return Some(text);
        }
    }
    None
}

/// Up to `length` bytes of `text` from `start`.
fn ahead(text: &str, start: usize, length: usize) -> &str {
    &text[start..text.floor_char_boundary(start + length)]
}

fn starts_with_any_case(text: &str, start: &str) -> bool {
    text.as_bytes().get(..start.len()).is_some_and(|s| s.eq_ignore_ascii_case(start.as_bytes()))
}
