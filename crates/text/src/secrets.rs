//! Finds keys, tokens, private keys and passwords in text, and replaces them with placeholders.
//!
//! One pass looks for short anchors (`ghp_`, `://`, `passw`), and a small parser judges each hit,
//! so time is linear and first use compiles no regular expression. A secret is known by its shape
//! or by the name it is assigned to, never by entropy alone: hashes, lock files and ids pass. A
//! [`Redactor`] adds the values of a project's own secret files, and personal numbers.
//!
//! The search reads a text as it looks on a screen, and again with its characters spelled as the
//! detector has them, so colours, direction marks and escapes hide nothing.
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
mod known;
mod literal;
mod nearby;
mod personal;
mod private_key;
mod readings;
mod redactor;
mod sql;
mod starts;
#[cfg(test)]
mod tests;
mod token;
pub(crate) mod value;
pub(crate) mod wording;

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::ops::Range;

use self::anchors::{Anchor, Hit};
pub use self::candidates::{candidates, remembered};
pub use self::known::KnownValues;
pub use self::personal::PersonalNumber;
use self::readings::Readings;
pub use self::redactor::{Redacted, Redactor};
use crate::normalise::Normalised;

const PLACEHOLDER: &str = "[parchin:redacted ";

/// A secret found in a text. It holds no part of the secret, so it is safe to log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Secret {
    /// Where the secret is, in bytes. The name that it is assigned to is not included.
    pub span: Range<usize>,
    /// What it is, such as `github-token` or `password`.
    pub kind: &'static str,
    /// Whether only a name or a place tells of it, so that it may be a test's password or no secret at all.
    pub is_guess: bool,
}

impl Secret {
    /// The secret at `span`: of its issuer's kind if all of it has a known shape, and else a guess of `kind`.
    fn at(text: &str, span: Range<usize>, kind: &'static str) -> Self {
        let jwt = || token::jwt(text, span.start).filter(|secret| secret.span == span);
        let issued = anchors::token_at(text, &span).or_else(jwt);
        issued.unwrap_or(Self { span, kind, is_guess: true })
    }

    fn sure(span: Range<usize>, kind: &'static str) -> Self {
        Self { span, kind, is_guess: false }
    }

    /// The strings to keep digests of, so that [`candidates`] recognises this secret later.
    /// `text` is the text in which it was found. A guess gives only those of the tokens inside it.
    pub fn remembered(&self, text: &str) -> Vec<String> {
        let visible = Normalised::visible(text.get(self.span.clone()).unwrap_or_default());
        if !self.is_guess {
            let spelled = Normalised::spelled(&visible.text);
            let respelled = spelled.is_changed().then(|| remembered(&spelled.text));
            return [remembered(&visible.text), respelled.unwrap_or_default()].concat();
        }
        let inside = find(&visible.text).into_iter().filter(|secret| !secret.is_guess);
        inside.flat_map(|secret| secret.remembered(&visible.text)).collect()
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
    let visible = Normalised::visible(text);
    Readings::of(text, &visible).secrets()
}

/// The secrets in `text`, read as it is written.
fn search(text: &str) -> Vec<Secret> {
    let mut found: Vec<Secret> = Vec::new();
    // Other secrets may stand between these and their names, so the search does not skip to them.
    let mut distant = Vec::new();
    let (mut next_table, mut next_statement) = (0, 0);
    let mut at = 0;
    while let Some(hit) = anchors::next(text, at) {
        let floor = found.last().map_or(0, |last| last.span.end);
        let (hit, anchor) = match hit {
            Hit::Anchor(span, anchor) => (span, anchor),
            Hit::Token(secret) => {
                at = secret.span.end;
                // What a token has before its prefix may belong to the last secret.
                if secret.span.start < floor { &mut distant } else { &mut found }.push(secret);
                continue;
            }
        };
        if matches!(anchor, Anchor::Name | Anchor::Label) && hit.start >= next_table {
            next_table = columns::below(text, hit.clone(), &mut distant);
        }
        if matches!(anchor, Anchor::Name) {
            if hit.start >= next_statement {
                next_statement = sql::rows(text, hit.clone(), &mut distant);
            }
            distant.extend(literal::after_name(text, hit.clone()));
        }
        let secret = match anchor {
            Anchor::Name => dsn::in_connection_string(text, hit.clone())
                .or_else(|| assignment::named(text, hit.clone()))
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
    merged(found, distant)
}

/// `found`, which are in order and apart, with `more`. Those that overlap become one, of the first one's kind.
fn merged(mut found: Vec<Secret>, mut more: Vec<Secret>) -> Vec<Secret> {
    if !more.is_empty() {
        found.append(&mut more);
        found.sort_by_key(|secret| secret.span.start);
        found.dedup_by(|later, earlier| {
            let overlaps = later.span.start < earlier.span.end;
            if overlaps && later.span.end > earlier.span.end {
                (earlier.span.end, earlier.is_guess) =
                    (later.span.end, earlier.is_guess || later.is_guess);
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
    for secret in find(text) {
        let value = &text[secret.span.clone()];
        if !value.contains(parts_words) || known.contains(value) {
            hidden.push(secret);
            continue;
        }
        let is_noise = |word: &&str| word.len() >= 12 && value::is_random(word);
        hidden.extend(value.split(parts_words).filter(is_noise).map(|word| {
            let start = word.as_ptr().addr() - text.as_ptr().addr();
            Secret { span: start..start + word.len(), ..secret }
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
