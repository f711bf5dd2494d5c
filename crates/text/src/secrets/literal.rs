//! Passwords that a program holds as a string away from their name: the default of a setting, or
//! the second of a user and a password. Plain words do not count, since they may be labels.

use std::ops::Range;

use super::assignment::{field, name_start, opening_quote, quoted};
use super::value::is_password_like;
use super::{Secret, is_word, run_end, run_start};

/// What stands between a setting that is read and its default.
const FALLBACKS: [&str; 5] = ["||", "??", "?:", "or ", ".unwrap_or("];

/// The secret that the name ending with `anchor` tells of.
pub(super) fn after_name(text: &str, anchor: Range<usize>) -> Option<Secret> {
    let name = || &text[name_start(text, anchor.start)..anchor.end];
    let (name, span) = match second_of_pair(text, anchor.clone()) {
        Some(span) => ("password", span),
        None => default(text, anchor.clone()).map(|span| (name(), span))?,
    };
    let value = &text[span.clone()];
    let kind = field(name, value).filter(|_| is_password_like(value))?;
    Some(Secret::at(text, span, kind))
}

/// `get("NAME", "…")`, `env.NAME || "…"`, and Terraform's `variable "name" { default = "…" }`.
fn default(text: &str, anchor: Range<usize>) -> Option<Range<usize>> {
    let closed = run_end(text, anchor.end, 1, |b| b == b'"' || b == b'\'');
    let next = run_end(text, closed, 8, |b| b")] ".contains(&b));
    if let Some(sign) = FALLBACKS.iter().find(|sign| text[next..].starts_with(**sign)) {
        return string(text, next + sign.len());
    }
    (closed > anchor.end && text[closed..].starts_with([',', ' '])).then_some(())?;
    let path = run_start(text, anchor.start, 80, |b| is_word(b) || b == b'.' || b == b':');
    let lead = text[..path].strip_suffix(['"', '\''])?;
    if lead.ends_with("variable ") && text[next..].starts_with('{') {
        let block = &text[next..run_end(text, next, 1024, |b| b != b'}')];
        let starts = block.match_indices("default").map(|(at, word)| next + at + word.len());
        return starts.filter_map(|at| string(text, after(text, at, "=")?)).next();
    }
    let call = lead[..run_start(lead, lead.len(), 40, is_space)].strip_suffix('(')?;
    let callee = call[run_start(call, call.len(), 40, is_word)..].to_ascii_lowercase();
    let reads = ["get", "env", "fetch", "config"].iter().any(|verb| callee.contains(verb));
    let start = after(text, closed, ",").filter(|_| reads)?;
    let keyword = ["default=", "fallback="].iter().find_map(|word| after(text, start, word));
    string(text, keyword.unwrap_or(start))
}

/// `auth=("bob", "…")` and `HTTPBasicAuth(user, "…")`.
fn second_of_pair(text: &str, anchor: Range<usize>) -> Option<Range<usize>> {
    text[anchor.clone()].eq_ignore_ascii_case("auth").then_some(())?;
    let open = after(text, after(text, anchor.end, "=").unwrap_or(anchor.end), "(")?;
    let user = run_end(text, open, 120, |b| is_word(b) || is_space(b) || b"\"'.@".contains(&b));
    let password = string(text, after(text, user, ",")?)?;
    after(text, password.end + 1, ")").map(|_| password)
}

fn is_space(b: u8) -> bool {
    b.is_ascii_whitespace()
}

/// Where `sign` ends, if it is the next thing after `at`.
fn after(text: &str, at: usize, sign: &str) -> Option<usize> {
    let start = run_end(text, at, 40, is_space);
    text[start..].starts_with(sign).then_some(start + sign.len())
}

/// The inside of the string that is the next thing after `at`.
fn string(text: &str, at: usize) -> Option<Range<usize>> {
    let start = run_end(text, at, 40, is_space);
    let quote = opening_quote(text, start)?;
    quoted(text, start + quote.len(), quote)
}
