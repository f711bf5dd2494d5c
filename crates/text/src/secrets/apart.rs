//! Passwords that do not follow their name as `name = value`: in a `name` and `value` pair, a
//! call, a Dockerfile, an option of curl, or after a Persian or Arabic label.
//!
//! Each look is bounded, and asks for the whole of its construct, so prose and code pass.

use std::ops::Range;

use super::assignment::{bare, opening_quote, quoted};
use super::value::{is_code, is_constant_name, is_password_like, is_stand_in};
use super::wording::{is_passphrase, is_pin};
use super::{Secret, is_pair_name, is_pair_value, is_word, run_end, run_start};

/// The options that give curl `user:password`.
pub(super) const USER_OPTIONS: &[&str] = &[" -u", "\t-u", " -su", "--user", "--proxy-user"];

/// "Password" in Persian and Arabic, as people type it.
pub(super) const LABELS: &[&str] = &[
    "رمز عبور",
    "رمز\u{200c}عبور",
    "رمزعبور",
    "رمز ورود",
    "گذرواژه",
    "گذر واژه",
    "گذر\u{200c}واژه",
    "کلمه عبور",
    "كلمه عبور",
    "پسورد",
    "كلمة المرور",
    "كلمه المرور",
    "كلمة مرور",
    "كلمة السر",
    "كلمه السر",
    "الرقم السري",
];

/// What ties a value to a name that no operator follows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tie {
    /// `name: NAME, value: …`
    Pair,
    /// `define("NAME", "…")`
    Call,
    /// `ENV NAME …`
    Environment,
}

fn is_blank(b: u8) -> bool {
    b == b' ' || b == b'\t'
}

fn is_quote(b: u8) -> bool {
    b"\\\"'".contains(&b)
}

fn word_before(text: &str, end: usize) -> &str {
    &text[run_start(text, end, 24, is_word)..end]
}

/// Where the value of the name at `name` starts, and what ties the two.
pub(super) fn tied(text: &str, name: Range<usize>) -> Option<(usize, Tie)> {
    let opened = run_start(text, name.start, 2, is_quote);
    let lead = run_start(text, opened, 8, is_blank);
    let closed = run_end(text, name.end, 2, is_quote);
    match text.as_bytes()[..lead].last()? {
        b':' | b'=' => {
            let key_end = run_start(text, lead - 1, 8, |b| is_quote(b) || b == b' ');
            let key = word_before(text, key_end);
            is_pair_name(key).then_some(())?;
            let start = value_after(text, closed);
            Some((start.or_else(|| value_before(text, key_end - key.len()))?, Tie::Pair))
        }
        b'(' if opened < name.start && text[closed..].starts_with(',') => {
            let callee = word_before(text, lead - 1).to_ascii_lowercase();
            let sets = ["define", "set", "put"].iter().any(|verb| callee.starts_with(verb));
            let reads = callee.contains("env") && is_constant_name(&text[name]);
            let start = run_end(text, closed + 1, 8, is_blank);
            ((sets || reads) && opening_quote(text, start).is_some()).then_some((start, Tie::Call))
        }
        _ => {
            let command = word_before(text, lead);
            matches!(command, "ENV" | "setenv" | "SetEnv").then_some(())?;
            let line = &text[..run_start(text, lead - command.len(), 40, |b| b == b' ')];
            let start = run_end(text, name.end, 40, is_blank);
            let first = line.is_empty() || line.ends_with(['\n', '\t', '\u{feff}', '+', '"']);
            (first && start > name.end).then_some((start, Tie::Environment))
        }
    }
}

/// Where the next member of a pair starts. A line break may be escaped, and its line numbered.
fn next_member(text: &str, from: usize) -> usize {
    let gap = |b: u8| b.is_ascii_whitespace() || b == b',' || is_quote(b);
    let mut at = run_end(text, from, 80, gap);
    if text[..at].ends_with('\\') && text[at..].starts_with('n') {
        at += 1;
    }
    run_end(text, at, 80, |b| gap(b) || b.is_ascii_digit())
}

/// The key of the member at `at`, and where its value starts.
fn member(text: &str, at: usize) -> Option<(&str, usize)> {
    let end = run_end(text, at, 24, |b| b.is_ascii_alphabetic());
    let sign = run_end(text, end, 8, |b| is_quote(b) || is_blank(b));
    let assigns = end > at && text[sign..].starts_with([':', '=']);
    assigns.then(|| (&text[at..end], run_end(text, sign + 1, 40, is_blank)))
}

/// Where a member's value ends, which starts at `start`.
fn value_end(text: &str, start: usize) -> Option<usize> {
    Some(match opening_quote(text, start) {
        Some(quote) => quoted(text, start + quote.len(), quote)?.end,
        None => run_end(text, start, 256, |b| b > b' ' && b != b'\\'),
    })
}

/// Where the value of a pair starts, if it is among the two members after `from`.
fn value_after(text: &str, from: usize) -> Option<usize> {
    let (key, start) = member(text, next_member(text, from))?;
    if is_pair_value(key) || is_pair_name(key) {
        return is_pair_value(key).then_some(start);
    }
    let (key, start) = member(text, next_member(text, value_end(text, start)?))?;
    is_pair_value(key).then_some(start)
}

/// Where the value of a pair starts, if it is the member before the one at `key`.
fn value_before(text: &str, key: usize) -> Option<usize> {
    let from = text.ceil_char_boundary(key.saturating_sub(400));
    text[from..key].rmatch_indices("alue").take(2).find_map(|(at, _)| {
        let (name, start) =
            member(text, run_start(text, from + at, 12, |b| b.is_ascii_alphabetic()))?;
        (is_pair_value(name) && next_member(text, value_end(text, start)?) == key).then_some(start)
    })
}

/// The password after the one of [`USER_OPTIONS`] that is at `option`.
pub(super) fn of_curl(text: &str, option: Range<usize>) -> Option<Secret> {
    let start = run_end(text, option.end, 8, |b| is_blank(b) || b == b'=');
    let quote = opening_quote(text, start);
    let user = start + quote.map_or(0, str::len);
    let colon = run_end(text, user, 80, |b| is_word(b) || b"@.${}".contains(&b));
    text[colon..].starts_with(':').then_some(())?;

    let before = &text[text.ceil_char_boundary(option.start.saturating_sub(512))..option.start];
    let between = before.rsplit_once("curl")?.1;
    let continued = |(at, _): (usize, &str)| between[..at].trim_end_matches('\r').ends_with('\\');
    let same_command = between.match_indices('\n').all(continued)
        && !["| ", "&&", "$("].iter().any(|sign| between.contains(sign));

    let from = colon + 1;
    let span = match quote {
        Some(quote) => quoted(text, from, quote)?,
        None => from..run_end(text, from, 256, |b| b > b' ' && !is_quote(b) && b != b'`'),
    };
    let value = &text[span.clone()];
    let real = value.len() >= 4 && value != &text[user..colon] && !is_stand_in(value);
    (same_command && real).then(|| Secret::at(text, span, "password"))
}

/// The password after the one of [`LABELS`] that ends at `end`.
pub(super) fn labelled(text: &str, end: usize) -> Option<Secret> {
    // A few words may qualify the label, as in "your new password".
    let sign = run_end(text, end, 40, |b| !b.is_ascii() || b == b' ' || b == b'*' || is_quote(b));
    text[sign..].starts_with([':', '=']).then_some(())?;
    let filler = |c: &char| " \t*`\u{200e}\u{200f}".contains(*c);
    let gap: usize = text[sign + 1..].chars().take(40).take_while(filler).map(char::len_utf8).sum();
    let start = sign + 1 + gap;
    let quote = opening_quote(text, start);
    let span = if let Some(quote) = quote {
        quoted(text, start + quote.len(), quote)?
    } else if text[start..].starts_with(|c: char| !c.is_ascii()) {
        let digits = text[start..].chars().take(40).take_while(|c| c.is_numeric());
        start..start + digits.map(char::len_utf8).sum::<usize>()
    } else {
        let end = run_end(text, start, 256, |b| b.is_ascii() && !b"`<".contains(&b));
        bare(&text[..end], sign, start, false)?
    };
    let value = &text[span.clone()];
    (is_labelled_password(value) && (quote.is_some() || !is_code(value)))
        .then(|| Secret::at(text, span, "password"))
}

/// Whether `value`, under one of [`LABELS`], is a password rather than more of the text.
pub(super) fn is_labelled_password(value: &str) -> bool {
    (is_pin(value)
        || (is_passphrase(value) && value.contains(' '))
        || (value.is_ascii() && is_password_like(value)))
        && !is_stand_in(value)
}
