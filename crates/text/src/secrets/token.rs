//! Tokens that their issuer gave a recognisable shape. `shapes.txt` lists the shapes, and explains
//! its notation.
//!
//! Nothing is compiled: a pattern is read only where its prefix has been found.

use super::{Secret, is_base64, is_word, run_end, run_start, value};

const TABLE: &str = include_str!("shapes.txt");
/// The most characters of a token that come before its prefix.
pub(super) const LONGEST_LEAD: usize = 80;

/// One prefix of one row of the table.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    kind: &'static str,
    /// The run before the prefix, without its braces. It is empty if the token starts there.
    lead: &'static str,
    pub(super) prefix: &'static str,
    /// The pattern after the prefix.
    rest: &'static str,
}

/// The columns of each row of the table.
pub(super) fn rows() -> impl Iterator<Item = impl Iterator<Item = &'static str>> {
    let is_row = |line: &&str| !line.is_empty() && !line.starts_with('#');
    TABLE.lines().filter(is_row).map(str::split_ascii_whitespace)
}

pub(super) fn shapes() -> impl Iterator<Item = Shape> {
    rows().filter_map(|mut row| row.next().zip(row.next())).flat_map(|(kind, pattern)| {
        let lead = pattern.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (lead, pattern) = lead.unwrap_or(("", pattern));
        let (prefixes, rest) = pattern.split_at(pattern.find(['{', '^']).unwrap_or(pattern.len()));
        prefixes.split(',').map(move |prefix| Shape { kind, lead, prefix, rest })
    })
}

impl Shape {
    /// The token of this shape whose prefix starts at `prefix`.
    pub(super) fn at(&self, text: &str, prefix: usize) -> Option<Secret> {
        text.get(prefix..)?.starts_with(self.prefix).then_some(())?;
        let mut start = prefix;
        if !self.lead.is_empty() {
            let lead = Run::parse(self.lead)?;
            start = run_start(text, prefix, lead.most, |b| lead.allows(b));
            lead.accepts(&text[start..prefix]).then_some(())?;
        }
        let is_glued = text.as_bytes()[start].is_ascii_alphanumeric() && !starts_word(text, start);
        // What only leads up to a secret may be the end of a longer name.
        (!is_glued || self.rest.contains('^')).then_some(())?;

        let (mut at, mut rest) = (prefix + self.prefix.len(), self.rest);
        while !rest.is_empty() {
            if let Some(after) = rest.strip_prefix('^') {
                (start, rest) = (at, after);
            } else if let Some((run, after)) =
                rest.strip_prefix('{').and_then(|it| it.split_once('}'))
            {
                let run = Run::parse(run)?;
                let end = run_end(text, at, run.most + 1, |b| run.allows(b));
                let found = text[at..end].trim_end_matches('.');
                run.accepts(found).then_some(())?;
                (at, rest) = (at + found.len(), after);
            } else {
                let (literal, after) = rest.split_at(rest.find(['{', '^']).unwrap_or(rest.len()));
                text[at..].starts_with(literal).then_some(())?;
                (at, rest) = (at + literal.len(), after);
            }
        }
        let goes_on = text.as_bytes().get(at).is_some_and(u8::is_ascii_alphanumeric);
        (!goes_on && !value::is_masked(&text[start..at]))
            .then(|| Secret::sure(start..at, self.kind))
    }
}

/// So many characters of one class: `a36`, `w20-255`.
struct Run {
    class: u8,
    least: usize,
    most: usize,
}

impl Run {
    fn parse(text: &str) -> Option<Self> {
        let (class, lengths) = text.split_at_checked(1)?;
        let (least, most) = lengths.split_once('-').unwrap_or((lengths, lengths));
        Some(Self {
            class: class.as_bytes()[0],
            least: least.parse().ok()?,
            most: most.parse().ok()?,
        })
    }

    fn allows(&self, b: u8) -> bool {
        match self.class.to_ascii_lowercase() {
            b'd' => b.is_ascii_digit(),
            b'h' => b.is_ascii_hexdigit(),
            b'g' => b.is_ascii_hexdigit() || b == b'-',
            b'u' => b.is_ascii_digit() || b.is_ascii_uppercase(),
            b'a' => b.is_ascii_alphanumeric(),
            b'w' | b'n' => is_word(b),
            b'p' => is_word(b) || b"./~".contains(&b),
            b'b' => is_word(b) || is_base64(b),
            b'q' => is_word(b) || is_base64(b) || b"%~".contains(&b),
            _ => false,
        }
    }

    fn accepts(&self, found: &str) -> bool {
        let has_long_part = || found.split(['-', '_', '.', '/']).any(|part| part.len() >= 16);
        (self.least..=self.most).contains(&found.len())
            && match self.class {
                b'A'..=b'Z' => value::is_random(found),
                b'w' | b'p' | b'b' | b'q' if self.least >= 16 => {
                    has_long_part() || value::is_random(found)
                }
                _ => true,
            }
    }
}

/// The signed JSON Web Token that starts at `start`.
pub(super) fn jwt(text: &str, start: usize) -> Option<Secret> {
    if !text[start..].starts_with("eyJ") || !starts_word(text, start) {
        return None;
    }
    let mut end = start;
    for (least, then) in [(12, ".ey"), (8, "."), (16, "")] {
        let from = if end == start { start } else { end + 1 };
        end = run_end(text, from, 16 * 1024, is_word);
        if end - from < least || !text[end..].starts_with(then) {
            return None;
        }
    }
    Some(Secret::sure(start..end, "jwt"))
}

/// Whether a token can start here: not inside a word, though perhaps after `\n`, `%20`, a
/// terminal's colour code or the `-` of a diff.
fn starts_word(text: &str, start: usize) -> bool {
    match &text.as_bytes()[..start] {
        [.., b'\\', b'n' | b'r' | b't'] => true,
        [.., b'%', a, b] if a.is_ascii_hexdigit() && b.is_ascii_hexdigit() => true,
        [.., b'[', b'm'] | [.., b'[' | b';', _, b'm'] | [.., b'[' | b';', _, _, b'm'] => true,
        [.., before, b'-' | b'_'] => !is_word(*before),
        // Megabytes of base64 have every short prefix after some sign.
        [before @ .., b'/' | b'+'] => !before
            .last_chunk::<64>()
            .is_some_and(|run| run.iter().all(|b| is_base64(*b) && *b != b'=')),
        [.., last] => !last.is_ascii_alphanumeric(),
        [] => true,
    }
}
