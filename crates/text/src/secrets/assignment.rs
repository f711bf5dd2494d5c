//! Secrets known by where they stand: after a telling name, in a header, or inside a URL.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::apart::{self, Tie};
use super::value::{self, is_code, is_password_like, is_random, is_stand_in};
use super::wording::{is_label, is_passphrase, is_pin, names_a_message};
use super::{Secret, is_base64, is_word, run_end, run_start, token};
use crate::among;

/// Every telling name ends with one of these.
pub(super) const NAME_ANCHORS: &[&str] = &[
    "password",
    "passwords",
    "passwd",
    "passphrase",
    "passcode",
    "pass",
    "_pw",
    "pwd",
    "secret",
    "token",
    "key",
    "key_base",
    "auth",
    "authorization",
    "cookie",
    "credentials",
];
/// What may follow a name to tell one of several, as in `DB_PASSWORD_PROD`.
const STAGES: &str = "prod production live stage staging dev test old new";

const LONGEST_NAME: usize = 80;
const LONGEST_VALUE: usize = 4096;
const MOST_COOKIES: usize = 32;

/// What a name says about its value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Name {
    /// A person may have chosen it.
    Chosen(&'static str),
    /// A machine made it, so it looks random.
    Generated(&'static str),
    Authorization,
    Cookie,
}

/// How a value is written, from the surest sign of a literal to the least.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// `NAME=value`, or a member of structured data.
    Data,
    Quoted,
    Bare,
}

pub(super) fn classify(name: &str) -> Option<Name> {
    let words = value::words(name);
    let (last, before) = words.split_last()?;
    let previous = before.last().map_or("", String::as_str);
    let any_before = |list: &str| before.iter().any(|word| among(list, word));
    let constant = value::is_constant_name(name);
    // An agent must be able to hand a cursor back, and a public key is for handing out.
    if any_before("next page pagination continuation cursor public publishable hashed") {
        return None;
    }
    let grants = "access refresh auth api bearer session id bot secret private oauth security \
        personal admin deploy app github gitlab slack npm vault registry service";
    let locks = "api secret access private account auth encryption signing master app license \
        subscription shared preshared service";
    let last = last.as_str();
    match last {
        "authorization" => Some(Name::Authorization),
        "cookie" if before.is_empty() || previous == "set" => Some(Name::Cookie),
        "pass" | "pwd" if among("db database mysql smtp mail admin user redis ftp", previous) => {
            Some(Name::Chosen("password"))
        }
        "pwd" if name != "PWD" && before.is_empty() => Some(Name::Chosen("password")),
        "passphrase" | "passwords" | "passcode" | "requirepass" => Some(Name::Chosen("password")),
        _ if last.ends_with("password") || last.ends_with("passwd") => {
            Some(Name::Chosen("password"))
        }
        "secret" if constant || among("client jwt api app session webhook", previous) => {
            Some(Name::Chosen("secret"))
        }
        "key" if previous == "secret" && constant => Some(Name::Chosen("secret")),
        "secret" | "clientsecret" | "secretkey" => Some(Name::Generated("secret")),
        "base" if previous == "key" => Some(Name::Generated("secret")),
        "token" if constant || before.is_empty() || among(grants, previous) => {
            Some(Name::Generated("token"))
        }
        "authtoken" | "accesstoken" | "apitoken" | "auth" => Some(Name::Generated("token")),
        "key" if among(locks, previous) => Some(Name::Generated("api-key")),
        "apikey" => Some(Name::Generated("api-key")),
        _ => None,
    }
}

/// The kind of secret that `value` is, given its name and how it is written.
fn judge(name: Name, value: &str, form: Form) -> Option<&'static str> {
    if value.len() < 4 || (form == Form::Bare && is_code(value)) {
        return None;
    }
    let (kind, plausible) = match name {
        Name::Chosen(kind) => (kind, form == Form::Data || is_password_like(value)),
        Name::Generated(kind) => (kind, is_generated(value)),
        Name::Authorization | Name::Cookie => return None,
    };
    (plausible && !is_stand_in(value)).then_some(kind)
}

pub(super) fn is_generated(value: &str) -> bool {
    value.len() >= 16 && !value.starts_with("0x") && value.bytes().all(is_token) && is_random(value)
}

fn is_token(b: u8) -> bool {
    is_word(b) || is_base64(b) || matches!(b, b'.' | b'~' | b':' | b'%' | b'|')
}

/// The kind of secret that a member of structured data holds.
pub(super) fn field(key: &str, value: &str) -> Option<&'static str> {
    if key.len() > LONGEST_NAME || value.len() > LONGEST_VALUE {
        return None;
    }
    if !key.is_ascii() && apart::LABELS.contains(&key) {
        return apart::is_labelled_password(value).then_some("password");
    }
    let stem = key.rfind('_').filter(|at| stage_end(key, *at) == key.len());
    let key = stem.map_or(key, |at| &key[..at]);
    let ends_with = |anchor: &&str| {
        let tail = key.as_bytes().get(key.len().wrapping_sub(anchor.len())..);
        tail.is_some_and(|tail| tail.eq_ignore_ascii_case(anchor.as_bytes()))
    };
    NAME_ANCHORS.iter().find(|anchor| ends_with(anchor))?;
    match classify(key)? {
        Name::Authorization => credentials(value, 0).map(|secret| secret.kind),
        Name::Cookie => cookies(value, 0).map(|secret| secret.kind),
        _ if is_label(value) => None,
        name if is_passphrase(value) && !names_a_message(key) => judge(name, value, Form::Data),
        // Labels and descriptions are prose, in any script.
        _ if value.contains(char::is_whitespace) || !value.is_ascii() => {
            classify(key).and_then(|name| judge(name, value, Form::Quoted))
        }
        name => judge(name, value, Form::Data),
    }
}

/// The secret assigned to the name that ends with `anchor`.
pub(super) fn named(text: &str, anchor: Range<usize>) -> Option<Secret> {
    let blank = |b| b == b' ' || b == b'\t';
    let end = stage_end(text, anchor.end);
    let closed = run_end(text, end, 3, |b| b"\\\"']".contains(&b));
    let sign = run_end(text, closed, 40, blank);
    let operator = [":=", "=>", "=", ":", ">"].into_iter().find(|op| text[sign..].starts_with(op));
    let from = name_start(text, anchor.start);
    let written = text[from..anchor.end].trim_start_matches('-');
    let (start, tie) = match operator {
        Some(operator) => (run_end(text, sign + operator.len(), 40, blank), None),
        None => {
            // A setting's name may have a path: `Smtp:Password`, `db.password`.
            let path =
                run_start(text, from, LONGEST_NAME, |b| is_word(b) || b == b'.' || b == b':');
            apart::tied(text, path..end).map(|(start, tie)| (start, Some(tie)))?
        }
    };
    if start == sign + 1 && text[start..].starts_with(['=', ':']) {
        return None;
    }
    let operator = operator.unwrap_or_default();
    let name = classify(written)?;
    let quote = opening_quote(text, start);
    match name {
        Name::Authorization => return credentials(text, start + quote.map_or(0, str::len)),
        Name::Cookie => return cookies(text, start + quote.map_or(0, str::len)),
        _ => {}
    }
    let tight = operator == "=" && start == end + 1;
    let environment = tight && value::is_constant_name(written);

    let (span, form) = if operator == ">" {
        let end = run_end(text, start, 256, |b| b != b'<' && b != b'\n');
        (text[..from].ends_with('<') && text[end..].starts_with("</")).then_some(())?;
        (start..end, Form::Quoted)
    } else if let Some(quote) = quote {
        (quoted(text, start + quote.len(), quote)?, Form::Quoted)
    } else {
        // YAML needs no quotes around several words, and a name in capitals is not prose.
        let line = start..run_end(text, start, 128, |b| b >= b' ');
        let is_setting = (operator == ":" || tie == Some(Tie::Pair))
            && value::is_constant_name(written)
            && is_passphrase(&text[line.clone()]);
        match is_setting {
            true => (line, Form::Quoted),
            false => (bare(text, from, start, tight)?, Form::Bare),
        }
    };
    let value = &text[span.clone()];
    let in_call = text[span.end..].trim_start_matches(['"', '\'']).starts_with([',', ')']);
    let is_expression = form == Form::Bare && value.contains(['(', '[', '`']) && !is_random(value);
    let ends_line = matches!(text.as_bytes()[span.end..], [] | [b'\r' | b'\n', ..]);
    let environment =
        environment || (tie == Some(Tie::Environment) && (ends_line || quote.is_some()));
    if tie.is_some() && value.contains('_') && value::is_constant_name(value) {
        return None;
    }
    // `ASK_PASSWORD = 16777216` is a flag in a program.
    let is_number = form == Form::Bare && operator == "=" && value::is_constant_name(written);
    let is_plain = ((is_pin(value) && !is_number)
        || (form == Form::Quoted && is_passphrase(value)))
        && !names_a_message(written);
    let is_data = is_plain || (environment && !in_call && !is_expression);
    let form = if is_data { Form::Data } else { form };
    let kind = judge(name, value, form)?;
    Some(issued(text, span.clone()).unwrap_or(Secret { span, kind }))
}

/// Where the name starts that has an anchor at `anchor`. The letter of an escape is no part of it.
pub(super) fn name_start(text: &str, anchor: usize) -> usize {
    let from = run_start(text, anchor, LONGEST_NAME, is_word);
    from + usize::from(text[..from].ends_with('\\') && from < anchor)
}

/// Where a name ends that may go on after `end` with a number or one of [`STAGES`].
fn stage_end(text: &str, end: usize) -> usize {
    let start = run_end(text, end, 1, |b| b == b'_');
    let stop = run_end(text, start, 12, is_word);
    let stage = &text[start..stop];
    let is_number = (1..=2).contains(&stage.len()) && stage.bytes().all(|b| b.is_ascii_digit());
    let is_stage = start > end && among(STAGES, stage);
    if is_number || is_stage { stop } else { end }
}

/// The quote that opens a string at `start`.
pub(super) fn opening_quote(text: &str, start: usize) -> Option<&'static str> {
    ["\"", "'", "\\\""].into_iter().find(|quote| text[start..].starts_with(quote))
}

/// The inside of a string that ends on its line.
pub(super) fn quoted(text: &str, start: usize, quote: &str) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    let mut at = start;
    while at < bytes.len().min(start + LONGEST_VALUE) && bytes[at] != b'\n' {
        if bytes[at..].starts_with(quote.as_bytes()) {
            return Some(start..at);
        }
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    None
}

/// A value without quotes, unless what follows shows it to be part of a program.
pub(super) fn bare(text: &str, name: usize, start: usize, tight: bool) -> Option<Range<usize>> {
    let in_query = text[..name].ends_with(['?', '&']);
    let in_list = text[..name].trim_end_matches(' ').ends_with(';');
    let mut signs = 0;
    let length = text.as_bytes()[start..].iter().take(LONGEST_VALUE).position(|&b| {
        // The values of `a=b=c=…` would overlap, and each be read to the end.
        signs += usize::from(b == b'=' || b == b':');
        signs > 4
            || b <= b' '
            || b"\"'\\".contains(&b)
            || (in_query && b"&#)>".contains(&b))
            || (tight && in_list && b == b';')
    });
    let end = text.floor_char_boundary(length.map_or(start + LONGEST_VALUE, |n| start + n));
    let whole = &text[start..end];
    let value = whole.trim_end_matches([',', ';', ')', '}', '.', ':']);
    // A comma belongs to a password, unless it parts arguments or members.
    let in_arguments = text[..name].trim_end_matches(' ').ends_with(['(', ',', '{']);
    let is_list = value.contains(',')
        && (in_arguments || value.contains(['=', ':', ';', ')', '}']) || !is_password_like(value));
    let is_json_number = is_pin(value) && text[..name].ends_with('"');
    let in_program = whole[value.len()..].contains([',', ')', '}', ':'])
        || (!tight && whole.ends_with(';'))
        || is_list;
    let is_literal = !in_program || is_json_number || (is_random(value) && !value.contains(','));
    (signs <= 4 && is_literal).then_some(start..start + value.len())
}

/// The credentials in the value of an `Authorization` header that starts at `start`.
fn credentials(text: &str, start: usize) -> Option<Secret> {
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
    real.then(|| issued(text, span.clone()).unwrap_or(Secret { span, kind: "authorization" }))
}

/// The cookies from the first to the last that could be a session's, in a header that starts at
/// `start`.
fn cookies(text: &str, start: usize) -> Option<Secret> {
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
    span.map(|span| issued(text, span.clone()).unwrap_or(Secret { span, kind: "cookie" }))
}

/// The token after the word `Bearer`, which ends at `start`.
pub(super) fn bearer(text: &str, start: usize) -> Option<Secret> {
    let end = run_end(text, start, LONGEST_VALUE, is_token);
    let value = text[start..end].trim_end_matches('.');
    let span = start..start + value.len();
    (is_generated(value) && !is_stand_in(value))
        .then(|| issued(text, span.clone()).unwrap_or(Secret { span, kind: "token" }))
}

/// The password of the URL whose authority starts at `start`.
pub(super) fn in_url(text: &str, start: usize) -> Option<Secret> {
    let end = run_end(text, start, 1024, |b| b > b' ' && !b"/\"'`<>\\,".contains(&b));
    let (user_info, host) =
        text[start..end].rsplit_once('@').or_else(|| unescaped(text, start..end))?;
    let Some((user, password)) = user_info.split_once(':') else {
        let span = start..start + user_info.len();
        let real = user_info.len() >= 32 && is_generated(user_info) && !is_stand_in(user_info);
        return real.then(|| issued(text, span.clone()).unwrap_or(Secret { span, kind: "token" }));
    };
    let real = password.len() >= 4
        && password != user
        && !host.is_empty()
        && !user.contains(['?', '#', '['])
        && !password.contains(['{', '[', '('])
        && !is_stand_in(password);
    let from = start + user.len() + 1;
    let span = from..from + password.len();
    real.then(|| issued(text, span.clone()).unwrap_or(Secret { span, kind: "password" }))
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

/// The value at `span` under its issuer's name, if the whole of it has a known shape.
pub(super) fn issued(text: &str, span: Range<usize>) -> Option<Secret> {
    let shaped = token::SHAPES.iter().filter_map(|shape| shape.at(text, span.start));
    shaped.chain(token::jwt(text, span.start)).find(|secret| secret.span == span)
}
