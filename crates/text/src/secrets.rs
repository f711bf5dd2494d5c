//! Finds keys, tokens, private keys and passwords in text, and replaces them with placeholders.
//!
//! One pass looks for short anchors (`ghp_`, `://`, `passw`), and a small parser judges each hit,
//! so time is linear and first use compiles no regular expression. A secret is known by its shape
//! or by the name it is assigned to, never by entropy alone: hashes, lock files and ids pass.
//!
//! Not found: a secret with neither a known shape nor a telling name, and a password that is a
//! plain word or a few, without quotes and outside a settings file or a table, which cannot be told
//! from code or prose.

mod anchors;
mod apart;
pub(crate) mod assignment;
mod candidates;
mod columns;
mod dsn;
mod gutter;
mod http;
mod literal;
mod nearby;
mod private_key;
mod sql;
#[cfg(test)]
mod tests;
mod token;
pub(crate) mod value;
mod wording;

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::ops::Range;

use anchors::Anchor;

pub use self::candidates::{candidates, remembered};

const PLACEHOLDER: &str = "[parchin:redacted ";

/// A secret found in a text. It holds no part of the secret, so it is safe to log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Secret {
    /// Where the secret is, in bytes. The name that it is assigned to is not included.
    pub span: Range<usize>,
    /// What it is, such as `github-token` or `password`.
    pub kind: &'static str,
}

impl Secret {
    /// The secret at `span`: of its issuer's kind if all of it has a known shape, and else of `kind`.
    fn at(text: &str, span: Range<usize>, kind: &'static str) -> Self {
        let shaped = token::SHAPES.iter().filter_map(|shape| shape.at(text, span.start));
        let issued = shaped.chain(token::jwt(text, span.start)).find(|secret| secret.span == span);
        issued.unwrap_or(Self { span, kind })
    }

    /// The strings to keep digests of, so that [`candidates`] recognises this secret later.
    /// `text` is the text in which it was found.
    pub fn remembered(&self, text: &str) -> Vec<String> {
        remembered(text.get(self.span.clone()).unwrap_or_default())
    }
}

/// The text that stands in for a secret of some kind: `[parchin:redacted KIND]`.
#[derive(Clone, Copy, Debug)]
pub struct Placeholder<'a>(pub &'a str);

impl fmt::Display for Placeholder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PLACEHOLDER}{}]", self.0)
    }
}

/// The secrets in `text`, in order. They never overlap.
pub fn find(text: &str) -> Vec<Secret> {
    let mut found: Vec<Secret> = Vec::new();
    // Other secrets may stand between these and their names, so the search does not skip to them.
    let mut distant = Vec::new();
    let (mut next_table, mut next_statement) = (0, 0);
    let mut at = 0;
    while let Some((hit, anchor)) = anchors::next(text, at) {
        if matches!(anchor, Anchor::Name | Anchor::Label) && hit.start >= next_table {
            next_table = columns::below(text, hit.clone(), &mut distant);
        }
        if matches!(anchor, Anchor::Name) {
            if hit.start >= next_statement {
                next_statement = sql::rows(text, hit.clone(), &mut distant);
            }
            distant.extend(literal::after_name(text, hit.clone()));
        }
        let floor = found.last().map_or(0, |last| last.span.end);
        let secret = match anchor {
            Anchor::Prefix(shape) => shape.at(text, hit.start),
            Anchor::Name => assignment::named(text, hit.clone())
                .or_else(|| nearby::after_name(text, hit.clone())),
            Anchor::Phrase => nearby::after_phrase(text, hit.end),
            Anchor::ShortOption => nearby::after_short_option(text, hit.clone()),
            Anchor::Label => apart::labelled(text, hit.end),
            Anchor::UserOption => apart::of_curl(text, hit.clone()),
            Anchor::Bearer => http::bearer(text, hit.end),
            Anchor::Url => http::in_url(text, hit.end),
            Anchor::MysqlAddress => dsn::of_mysql(text, hit.start),
            Anchor::OracleAddress => dsn::of_oracle(text, hit.end),
            Anchor::Jwt => token::jwt(text, hit.start),
            Anchor::KeyMarker => private_key::at_marker(text, hit.clone(), floor),
            Anchor::EncodedKey => private_key::encoded(text, hit.start),
        };
        at = hit.start + 1;
        if let Some(secret) = secret.filter(|secret| secret.span.start >= floor) {
            at = at.max(secret.span.end);
            found.push(secret);
        }
    }
    if !distant.is_empty() {
        found.append(&mut distant);
        found.sort_by_key(|secret| secret.span.start);
        found.dedup_by(|later, earlier| {
            let overlaps = later.span.start < earlier.span.end;
            if overlaps {
                earlier.span.end = earlier.span.end.max(later.span.end);
            }
            overlaps
        });
    }
    found
}

/// `text` with each secret replaced by a placeholder. Borrowed when there is none.
pub fn redact(text: &str) -> Cow<'_, str> {
    replace(text, &find(text))
}

/// Like [`redact`], for text that a person is to approve and a program may then run.
///
/// Whoever writes `echo "PASSWORD=" ; rm x ; echo "y"` has a command taken for a password. So of a
/// secret that a shell could read as more than one word, only the random-looking words are hidden.
/// The secrets of `before`, the text that this one replaces, are not its writer's, and go whole.
pub fn redact_for_review<'a>(text: &'a str, before: &str) -> Cow<'a, str> {
    let known: HashSet<_> = find(before).into_iter().map(|secret| &before[secret.span]).collect();
    let parts_words = |c: char| !c.is_ascii_graphic() || "`;|&<>()\"'\\".contains(c);
    let mut hidden = Vec::new();
    for Secret { span, kind } in find(text) {
        let value = &text[span.clone()];
        if !value.contains(parts_words) || known.contains(value) {
            hidden.push(Secret { span, kind });
            continue;
        }
        let is_noise = |word: &&str| word.len() >= 12 && value::is_random(word);
        hidden.extend(value.split(parts_words).filter(is_noise).map(|word| {
            let start = word.as_ptr().addr() - text.as_ptr().addr();
            Secret { span: start..start + word.len(), kind }
        }));
    }
    replace(text, &hidden)
}

/// `text` with `secrets`, as [`find`] returned them for it, replaced by placeholders.
pub fn replace<'a>(text: &'a str, secrets: &[Secret]) -> Cow<'a, str> {
    let mut edits = crate::edits::Edits::new(text);
    secrets.iter().for_each(|it| edits.replace(it.span.clone(), &Placeholder(it.kind).to_string()));
    edits.finish().map_or(Cow::Borrowed(text), Cow::Owned)
}

/// Whether `text` holds one of our placeholders. Writing it to a file would destroy the real text.
///
/// Prose about placeholders, such as `[parchin:redacted KIND]`, is not one: kinds are lower case.
pub fn has_placeholder(text: &str) -> bool {
    text.match_indices(PLACEHOLDER).any(|(at, _)| {
        let start = at + PLACEHOLDER.len();
        let end = run_end(text, start, 40, |b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        end > start && text[end..].starts_with(']')
    })
}

/// Whether the whole `value` of a JSON member or a header called `key` is a secret.
pub fn is_secret_field(key: &str, value: &str) -> bool {
    field_kind(key, value).is_some()
}

/// Whether the number in a JSON member called `key` is a password.
pub fn is_secret_pin(key: &str, number: u64) -> bool {
    let digits = || number.to_string();
    number >= 100_000
        && is_secret_field(key, &digits())
        && wording::is_pin(&digits())
        && !wording::names_a_message(key)
}

/// The kind of secret that a JSON member or a header holds, if [`is_secret_field`].
pub fn field_kind(key: &str, value: &str) -> Option<&'static str> {
    assignment::field(key, value)
}

/// Whether a member called `key` names the value beside it, as in `{"name": …, "value": …}`.
pub fn is_pair_name(key: &str) -> bool {
    ["name", "key", "ParameterKey", "ParameterName", "OptionName"]
        .iter()
        .any(|word| key.eq_ignore_ascii_case(word))
}

/// Whether a member called `key` is the value of such a pair.
pub fn is_pair_value(key: &str) -> bool {
    ["value", "ParameterValue"].iter().any(|word| key.eq_ignore_ascii_case(word))
}

/// Where the run of bytes that satisfy `keep` ends, looking at no more than `most` of them.
fn run_end(text: &str, start: usize, most: usize, keep: impl Fn(u8) -> bool) -> usize {
    let length = text.as_bytes()[start..].iter().take(most).take_while(|b| keep(**b)).count();
    text.floor_char_boundary(start + length)
}

/// Where the run of ASCII bytes before `end` starts, looking at no more than `most` of them.
fn run_start(text: &str, end: usize, most: usize, keep: impl Fn(u8) -> bool) -> usize {
    end - text.as_bytes()[..end].iter().rev().take(most).take_while(|b| keep(**b)).count()
}

fn is_word(b: u8) -> bool {
    b.is_ascii_alphanumeric() || b == b'_' || b == b'-'
}

fn is_base64(b: u8) -> bool {
    b.is_ascii_alphanumeric() || matches!(b, b'+' | b'/' | b'=')
}
