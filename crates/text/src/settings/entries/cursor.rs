//! A position in a settings file, and the steps that all formats share.
//!
//! It only moves forwards, and always rests between characters. It knows no format itself.

use super::{Entry, Form};
use crate::settings::span_in;

/// How many enclosing names an entry keeps. The bound keeps deep nesting linear.
const MOST_OUTER: usize = 6;

pub(super) struct Cursor<'a> {
    text: &'a str,
    /// What has not been read yet.
    pub(super) rest: &'a str,
    pub(super) entries: Vec<Entry<'a>>,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, rest: text.trim_start_matches('\u{feff}'), entries: Vec::new() }
    }

    pub(super) fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.ceil_char_boundary(length));
        self.rest = rest;
        taken
    }

    pub(super) fn take_until(&mut self, stop: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(stop).unwrap_or(self.rest.len()))
    }

    /// Takes the text before `end`, and steps over `end`.
    pub(super) fn take_through(&mut self, end: &str) -> &'a str {
        let taken = self.take(self.rest.find(end).unwrap_or(self.rest.len()));
        self.eat(end);
        taken
    }

    /// Takes the rest of the line, without its end.
    pub(super) fn take_line(&mut self) -> &'a str {
        self.take_until(is_line_end)
    }

    /// Takes a string in quotes, if one starts here and is closed, and gives its inside.
    pub(super) fn take_quoted(&mut self) -> Option<&'a str> {
        let (inside, rest) = quoted(self.rest)?;
        self.rest = rest;
        Some(inside)
    }

    pub(super) fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    pub(super) fn skip_blanks(&mut self) -> &'a str {
        self.take_until(|c| c != ' ' && c != '\t')
    }

    pub(super) fn skip_whitespace(&mut self) -> &'a str {
        self.take_until(|c| !c.is_whitespace())
    }

    /// Records `part` of the text under `name`. The `outer` names go from the inside out.
    pub(super) fn record(
        &mut self,
        form: Form,
        name: &'a str,
        outer: impl Iterator<Item = &'a str>,
        part: &'a str,
    ) {
        if !part.is_empty() {
            let outer = outer.take(MOST_OUTER).collect();
            self.entries.push(Entry { name, outer, span: span_in(self.text, part), form });
        }
    }

    pub(super) fn record_unnamed(&mut self, form: Form, part: &'a str) {
        self.record(form, "", std::iter::empty(), part);
    }
}

pub(super) fn is_line_end(c: char) -> bool {
    c == '\r' || c == '\n'
}

/// The inside of the string that `text` starts with, and what follows the string.
pub(super) fn quoted(text: &str) -> Option<(&str, &str)> {
    let quote = ["\"\"\"", "'''", "\"", "'", "`"].into_iter().find(|q| text.starts_with(q))?;
    let body = &text[quote.len()..];
    let mut at = 0;
    while let Some(rest @ [first, ..]) = body.as_bytes().get(at..) {
        // TOML lets a long string end with a quote, so the last three quotes close it.
        let goes_on = quote.len() == 3 && rest.get(3) == Some(first);
        if rest.starts_with(quote.as_bytes()) && !goes_on {
            return Some((&body[..at], &body[at + quote.len()..]));
        }
        at += if *first == b'\\' && quote.starts_with('"') { 2 } else { 1 };
    }
    None
}
