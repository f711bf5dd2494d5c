//! Secrets in HTTP's notations: an `Authorization` or `Cookie` header, a bearer token, and the
//! user information of a URL.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::assignment::{LONGEST_NAME, LONGEST_VALUE, is_generated, is_token};
use super::value::{is_code, is_password_like, is_random, is_stand_in};
use super::{Secret, is_word, run_end};

const MOST_COOKIES: usize = 32;

/// The credentials in the value of an `Authorization` header that starts at `start`.
pub(super) fn credentials(text: &str, start: usize) -> Option<Secret> {
    let scheme = run_end(text, start, 12, |b| b.is_ascii_alphabetic());
    let from = if text[scheme..].starts_with(' ') { scheme + 1 } else { start };
    let end = run_end(text, from, LONGEST_VALUE, |b| is_token(b) && b != b':' && b != b'=');
    let end = run_end(text, end, 2, |b| b == b'=');
    let value = text[from..end].trim_end_matches('.');
    let real = if text[start..scheme].eq_ignore_ascii_case("basic") {
        let pair = String::from_utf8(STANDARD.decode(value).ok()?).ok()?;
        pair.split_once(':').is_some_and(|(_, password)| !is_stand_in(password))
    } else if from == start {
        is_generated(value) && !is_code(value) && !is_stand_in(value)
    } else {
        // `OAuth oauth2_token=…` starts a list of parameters, which are judged by their names.
        let is_parameter = value.ends_with('=') && !is_random(value);
        value.len() >= 12 && is_password_like(value) && !is_stand_in(value) && !is_parameter
    };
    let span = from..from + value.len();
    real.then(|| Secret::at(text, span, "authorization"))
}

/// The cookies from the first to the last that could be a session's, in a header that starts at
/// `start`.
pub(super) fn cookies(text: &str, start: usize) -> Option<Secret> {
    let (mut at, mut span) = (start, None::<Range<usize>>);
    for _ in 0..MOST_COOKIES {
        let sign = run_end(text, at, LONGEST_NAME, |b| is_word(b) || b == b'.');
        if !text[sign..].starts_with('=') {
            break;
        }
        let end = run_end(text, sign + 1, LONGEST_VALUE, |b| is_token(b) && b != b':' && b != b'=');
        let end = run_end(text, end, 2, |b| b == b'=');
        let value = &text[sign + 1..end];
        if is_generated(value) && !is_stand_in(value) {
            span = Some(span.map_or(sign + 1, |span| span.start)..end);
        }
        if !text[end..].starts_with("; ") {
            break;
        }
        at = end + 2;
    }
    span.map(|span| Secret::at(text, span, "cookie"))
}

/// The token after the word `Bearer`, which ends at `start`.
pub(super) fn bearer(text: &str, start: usize) -> Option<Secret> {
    let end = run_end(text, start, LONGEST_VALUE, is_token);
    let value = text[start..end].trim_end_matches('.');
    let span = start..start + value.len();
    (is_generated(value) && !is_stand_in(value)).then(|| Secret::at(text, span, "token"))
}

/// The password of the URL whose authority starts at `start`.
pub(super) fn in_url(text: &str, start: usize) -> Option<Secret> {
    let end = run_end(text, start, 1024, |b| b > b' ' && !b"/\"'`<>\\,".contains(&b));
    let (user_info, host) =
        text[start..end].rsplit_once('@').or_else(|| unescaped(text, start..end))?;
    let Some((user, password)) = user_info.split_once(':') else {
        let span = start..start + user_info.len();
        let real = user_info.len() >= 32 && is_generated(user_info) && !is_stand_in(user_info);
        return real.then(|| Secret::at(text, span, "token"));
    };
    let real = password.len() >= 4
        && password != user
        && !host.is_empty()
        && !user.contains(['?', '#', '['])
        && !password.contains(['{', '[', '('])
        && !is_stand_in(password);
    let from = start + user.len() + 1;
    let span = from..from + password.len();
    real.then(|| Secret::at(text, span, "password"))
}

/// The user information and host of a URL whose `authority` was cut short by a `/` or `,` that
/// its password should have escaped. `host:8080/a@b` has a port and a path instead.
fn unescaped(text: &str, authority: Range<usize>) -> Option<(&str, &str)> {
    let (user, head) = text[authority.clone()].split_once(':')?;
    let is_port = head.bytes().all(|b| b.is_ascii_digit())
        || head.starts_with(['$', '%', '*'])
        || head.to_ascii_lowercase().contains("port");
    (!is_port).then_some(())?;
    let end = run_end(text, authority.end, 256, |b| b > b' ' && !b"\"'`<>\\".contains(&b));
    let (user_info, host) = text[authority.start..end].split_once('@')?;
    let password = user_info.get(user.len() + 1..)?;
    let real = is_password_like(password)
        && !password.ends_with('/')
        && !password.contains(':')
        && !host.starts_with("sha256:");
    real.then_some((user_info, host))
}
