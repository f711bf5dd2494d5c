//! Whether a value in a file is plainly a setting.
//!
//! Whatever is not recognised here counts as secret, so an unusual setting is replaced. A password
//! that looks like an ordinary word cannot be told from one.

use super::{address, names, pem};
use crate::among;
use crate::secrets::value::{is_constant_name, is_random, words};

const LONGEST_WORD: usize = 48;
/// More words than this, with spaces between them, may be a passphrase.
const MOST_WORDS: usize = 3;

/// The parts of `value` to replace: none, all of it, or the credentials of the URLs in it.
pub(super) fn secrets(has_secret_name: bool, value: &str) -> Vec<&str> {
    let trimmed = value.trim();
    if holds_nothing(trimmed) || pem::is_public(trimmed) {
        return Vec::new();
    }
    let in_urls = if has_secret_name { None } else { secrets_of_setting(trimmed) };
    in_urls.unwrap_or_else(|| vec![value])
}

/// Whether `value` is no secret under any name: it is empty, a switch or a reference.
pub(super) fn holds_nothing(value: &str) -> bool {
    value.is_empty()
        || among("true false yes no on off null none ~ 0 1", value)
        || is_reference(value)
}

/// The credentials in a list of settings, or `None` if some item is no setting.
fn secrets_of_setting(value: &str) -> Option<Vec<&str>> {
    // Replacing only part of a value could cut an escape in two.
    (!(value.contains("://") && value.contains('\\'))).then_some(())?;
    // A single URL is not split, because its password may hold a comma.
    if value.matches("://").count() == 1
        && let Some(secrets) = address::secrets(value)
    {
        return Some(secrets);
    }
    let is_word = |item: &&str| item.chars().all(char::is_alphabetic);
    (value.split_whitespace().filter(is_word).count() <= MOST_WORDS).then_some(())?;
    let mut secrets = Vec::new();
    let items = value.split(|c: char| c.is_whitespace() || ",;|[]<>\"'".contains(c));
    for item in items.filter(|item| !item.is_empty()) {
        let (name, item) = match item.split_once('=') {
            Some((name, rest)) if !name.contains("://") && !rest.is_empty() => (name, rest),
            _ if item.starts_with('-') => (item, ""),
            _ => ("", item),
        };
        (!names::is_secret(name) && is_option_name(name)).then_some(())?;
        if item.contains("://") {
            secrets.extend(address::secrets(item)?);
        } else {
            is_item(item).then_some(())?;
        }
    }
    Some(secrets)
}

/// `-Dfile.encoding`, `-XX:+UseG1GC`, `Server`.
fn is_option_name(name: &str) -> bool {
    name.len() <= LONGEST_WORD
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:+/".contains(&b))
        && !is_random(name)
}

/// A number, a time, a mail address, or words and hosts joined as in a path or `host:port`.
pub(super) fn is_item(item: &str) -> bool {
    if is_number(item) || is_time(item) {
        return true;
    }
    // Maven names its mirrors with patterns such as `external:http:*` and `!snapshots`.
    let item = item.trim_start_matches("external:").trim_start_matches(['!', '@', '^']);
    if let Some((user, host)) = item.split_once('@') {
        return is_word(user) && (is_host(host) || host == "localhost");
    }
    let each_after = |sign: char, allowed: fn(char) -> bool| {
        item.split(sign).skip(1).all(|rest| rest.chars().next().is_none_or(allowed))
    };
    // `ann:tulip` is a user and a password, and `${PASSWORD:-tulip}` has one as its default.
    each_after(':', |c| c.is_ascii_digit() || "/\\$-*.~".contains(c))
        && each_after('$', |c| c == '{' || c.is_ascii_uppercase())
        && !item.rsplit_once(":-").is_some_and(|(name, _)| names::is_secret(name))
        && item.split(|c| "/\\:${}~*".contains(c)).all(|part| is_word(part) || is_host(part))
}

pub(super) fn is_number(value: &str) -> bool {
    value.len() <= 24
        && value.contains(|c: char| c.is_ascii_digit())
        && value.parse::<f64>().is_ok()
}

/// `2027-01-02T03:04:05Z`.
fn is_time(value: &str) -> bool {
    value.len() <= 35
        && value.as_bytes().get(4) == Some(&b'-')
        && value.bytes().all(|b| b.is_ascii_digit() || b"-:.+TZ".contains(&b))
}

/// `${OTHER}`, `${env.OTHER}` or `$OTHER`.
fn is_reference(value: &str) -> bool {
    let Some(name) = value.strip_prefix('$') else { return false };
    match name.strip_prefix('{').and_then(|name| name.strip_suffix('}')) {
        Some(name) => is_word(name.trim_end_matches(['?', '-', ':'])),
        None => is_constant_name(name) && !name.contains(|c: char| c.is_ascii_digit()),
    }
}

/// A name with dots, in lower case. A cloud's host names have short generated labels.
fn is_host(value: &str) -> bool {
    let is_label = |label: &str| {
        label.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
            && label.split('-').all(|part| part.len() < 24)
    };
    value.len() <= 253
        && value.split('.').all(is_label)
        && value.rsplit_once('.').is_some_and(|(_, last)| {
            (2..=12).contains(&last.len()) && last.bytes().all(|b| b.is_ascii_lowercase())
        })
}

/// `debug`, `us-east-1`, `en_US.UTF-8`, `RelWithDebInfo`, `1.2.3`.
pub(super) fn is_word(value: &str) -> bool {
    let parts = || value.split(['-', '_', '.', '+']);
    let is_shouted = |part: &str| part.len() >= 5 && part.bytes().all(|b| b.is_ascii_uppercase());
    let is_mixed =
        value.contains(char::is_lowercase) && !value.contains('.') && parts().any(is_shouted);
    value.len() <= LONGEST_WORD && !is_random(value) && !is_mixed && parts().all(is_word_part)
}

fn is_word_part(part: &str) -> bool {
    let digits = part.bytes().filter(u8::is_ascii_digit).count();
    if digits == part.len() {
        return digits <= 20;
    }
    if !part.is_ascii() {
        return part.chars().all(char::is_alphabetic);
    }
    if !part.bytes().all(|b| b.is_ascii_alphanumeric()) {
        return false;
    }
    let words = words(part);
    if digits > 0 {
        // `sqlite3`, `sha256` and `512m` are settings, and `tulip42` is how people make passwords.
        return part.len() <= 10 && words.len() == 1 && (digits == 1 || part.len() - digits <= 4);
    }
    let can_be_spoken = |word: &String| {
        word.len() <= 15 && word.split(|c| "aeiouy".contains(c)).all(|run| run.len() <= 6)
    };
    words.iter().all(can_be_spoken) && (words.len() == 1 || words.len() * 3 <= part.len())
}
