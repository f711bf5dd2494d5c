//! The credentials inside a URL: its password, and a token as its user, in its path or its query.
//!
//! Only those parts are named, so the URL still parses when they are replaced. A token that is
//! part of the host name, or that reads like a word, is not found.

use percent_encoding::percent_decode_str;

use super::{names, plain};

/// A part of a path that is shorter than this is too short to be a token.
const SHORTEST_TOKEN: usize = 8;

/// The secret parts of `url`, or `None` if it is not a URL.
pub(super) fn secrets(url: &str) -> Option<Vec<&str>> {
    let (scheme, rest) = url.split_once("://")?;
    let is_scheme = scheme.bytes().all(|b| b.is_ascii_alphanumeric() || b"+-:_".contains(&b));
    (is_scheme && scheme.split(':').all(plain::is_word)).then_some(())?;
    (!rest.contains(char::is_whitespace)).then_some(())?;
    let (user_info, rest) = split_user_info(rest);
    let (hosts, tail) = rest.split_at(authority_end(rest));
    hosts.split([',', '|']).all(is_host_and_port).then_some(())?;

    let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
    let mut secrets = Vec::new();
    secrets.extend(is_token(user).then_some(user));
    secrets.extend((!plain::holds_nothing(password)).then_some(password));
    let (path, query) = tail.split_at(tail.find(['?', ';', '#']).unwrap_or(tail.len()));
    secrets.extend(path.split(['/', ',', '|']).filter(|part| is_token(part)));
    for parameter in query.split(['?', '&', ';', '#']) {
        let (name, value) = parameter.split_once('=').unwrap_or(("", parameter));
        if is_token(name) && value.bytes().all(|b| b == b'=') {
            secrets.push(parameter);
        } else if is_token(value) || (names::is_secret(name) && !plain::holds_nothing(value)) {
            secrets.push(value);
        }
    }
    Some(secrets)
}

/// Splits at the `@` before the host. People leave `/`, `#` and `@` unescaped in passwords, while
/// `host/@scope`, `host/package@1` and `host:25/?from=a@b` have no user.
fn split_user_info(rest: &str) -> (&str, &str) {
    let authority = &rest[..authority_end(rest)];
    let path = rest.split('?').next().unwrap_or(rest);
    let goes_on = path[authority.len().min(path.len())..].rsplit_once('@');
    let goes_on = goes_on.is_some_and(|(before, _)| !before.ends_with('/'));
    let hosts = authority.rsplit('@').next().unwrap_or(authority);
    let is_whole = hosts.split([',', '|']).all(is_host_and_port);
    let within = match (is_whole, goes_on && authority.contains(':')) {
        (false, _) => rest,
        (true, true) => path,
        (true, false) => authority,
    };
    within.rfind('@').map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]))
}

fn authority_end(rest: &str) -> usize {
    rest.find(['/', '?', '#', ';']).unwrap_or(rest.len())
}

fn is_host_and_port(value: &str) -> bool {
    let after_ipv6 = value.rsplit(']').next().unwrap_or(value);
    let port = after_ipv6.split_once(':').map_or("", |(_, port)| port);
    value.chars().all(|c| c.is_alphanumeric() || "-._:[]${}*%".contains(c))
        && (port.is_empty() || port.parse::<u16>().is_ok() || port.starts_with(['$', '-']))
}

fn is_token(part: &str) -> bool {
    part.len() >= SHORTEST_TOKEN
        && !percent_decode_str(part).decode_utf8_lossy().split([' ', ',']).all(plain::is_item)
}
