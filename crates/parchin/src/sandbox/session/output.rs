//! A command's output on its way to the host: opened secrets are taken out, and its end is kept to be looked at.

use std::io::{self, Write};

use aho_corasick::{AhoCorasick, MatchKind};
use parchin_text::secrets::Placeholder;

/// A shorter value is more likely a word than a secret.
const SHORTEST: usize = 6;
const TAIL_BYTES: usize = 8 << 10;

/// The secret values that a person has opened for programs, and that the model is still not to read.
pub struct Opened {
    values: Vec<String>,
    finder: Option<AhoCorasick>,
}

/// Passes one stream on.
pub(super) struct Output<'a> {
    to: &'a mut (dyn Write + Send),
    opened: &'a Opened,
    /// What may be the start of a secret.
    held: Vec<u8>,
    tail: Vec<u8>,
}

impl Opened {
    /// These values, as far as they can be told from ordinary words.
    pub fn new(mut values: Vec<String>) -> Self {
        values.retain(|it| {
            it.len() >= SHORTEST
                && (it.len() > 10 || !it.bytes().all(|byte| byte.is_ascii_lowercase()))
        });
        let finder =
            AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&values).ok();
        Self { finder: finder.filter(|_| !values.is_empty()), values }
    }

    /// `text` with each of them replaced.
    pub fn redact(&self, text: &[u8]) -> Vec<u8> {
        let placeholders = vec![Placeholder("secret").to_string(); self.values.len()];
        self.finder
            .as_ref()
            .map_or_else(|| text.to_owned(), |finder| finder.replace_all_bytes(text, &placeholders))
    }

    /// How many bytes at the end of `text` could be the start of one.
    fn unfinished(&self, text: &[u8]) -> usize {
        let overlap = |value: &String| {
            (1..value.len().min(text.len() + 1))
                .rev()
                .find(|it| text.ends_with(&value.as_bytes()[..*it]))
        };
        self.values.iter().filter_map(overlap).max().unwrap_or(0)
    }
}

impl<'a> Output<'a> {
    pub fn new(to: &'a mut (dyn Write + Send), opened: &'a Opened) -> Self {
        Self { to, opened, held: Vec::new(), tail: Vec::new() }
    }

    /// Passes on what is left, and returns the stream's end.
    pub fn finish(self) -> String {
        let _ = self.to.write_all(&self.held).and_then(|()| self.to.flush());
        String::from_utf8_lossy(&self.tail).into_owned()
    }
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.tail.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        if self.opened.finder.is_none() {
            return self.to.write_all(bytes).map(|()| bytes.len());
        }
        self.held.extend(bytes);
        let mut text = self.opened.redact(&self.held);
        self.held = text.split_off(text.len() - self.opened.unfinished(&text));
        self.to.write_all(&text).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_taken_out_however_the_stream_is_cut() {
        let (opened, text) =
            (Opened::new(vec!["Tulip-77".into(), "postgres".into()]), "a Tulip-77 postgres Tul");
        for size in 1..text.len() {
            let mut passed = Vec::new();
            let mut output = Output::new(&mut passed, &opened);
            text.as_bytes().chunks(size).for_each(|piece| output.write_all(piece).unwrap());
            assert_eq!(output.finish(), text);
            assert_eq!(
                String::from_utf8(passed).unwrap(),
                "a [parchin:redacted secret] postgres Tul"
            );
        }
    }
}
