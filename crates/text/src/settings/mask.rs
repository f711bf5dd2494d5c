//! Writes what replaces a secret.
//!
//! The result depends only on the secret's length and line breaks, and its characters need no
//! quoting in any format. A program that checks the form of a key will reject it.

use super::MASK;

/// The most digits that every format reads as an integer.
const LONGEST_INTEGER: usize = 15;

/// What a secret is replaced with.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fill {
    /// The mask on each line. Line ends, continuations and indentation stay.
    Text,
    /// A number, where a word without quotes would not parse or would change the type.
    Number,
    /// A comment, in place of a whole line.
    Comment,
    /// The mask over every byte.
    Binary,
}

pub(super) fn overwrite(secret: &mut [u8], fill: Fill) {
    match fill {
        Fill::Text => secret.split_mut(|b| matches!(b, b'\r' | b'\n')).enumerate().for_each(line),
        Fill::Number if secret.len() <= LONGEST_INTEGER => write(secret, "1", b'0'),
        Fill::Number => write(secret, "1.", b'0'),
        Fill::Comment => write(secret, &format!("#{MASK}"), b'x'),
        Fill::Binary => write(secret, MASK, b'x'),
    }
    if fill == Fill::Text
        && let Some(last @ b'\\') = secret.last_mut()
    {
        // No line follows, so this backslash would escape the closing quote.
        *last = b'x';
    }
}

fn line((number, line): (usize, &mut [u8])) {
    let start = if number == 0 { 0 } else { line.len() - line.trim_ascii_start().len() };
    let end = line.len() - usize::from(line.ends_with(b"\\"));
    write(&mut line[start..end], MASK, b'x');
}

fn write(target: &mut [u8], start: &str, padding: u8) {
    let source = start.bytes().chain(std::iter::repeat(padding));
    target.iter_mut().zip(source).for_each(|(old, new)| *old = new);
}
