//! Whether a name says that its value is secret.
//!
//! This is wider than what `secrets` accepts in free text, where `key` and `token` are everyday
//! words. It knows English names only.

use crate::among;
use crate::secrets::assignment::classify;
use crate::secrets::value::words;

const SECRET_WORDS: &str = "auth auths authorization bearer cert cookie cred creds cvv hmac jwt \
    mnemonic otp pat pepper pin psk pw pwd salt seed sig signature totp";
/// These also count at the end of a longer word, as in `PGPASSWORD`, and in the plural.
const SECRET_ENDINGS: &[&str] = &[
    "credential",
    "key",
    "pass",
    "passcode",
    "passphrase",
    "passwd",
    "password",
    "secret",
    "token",
];
const LOOKALIKES: &str = "askpass bypass compass hotkey hotkeys monkey turkey";
/// A name that ends with one of these describes a secret or its use, as `TOKEN_URL` does.
const SETTING_WORDS: &str = "address age alg algorithm alias audience backend bits callback \
    command count days dir directory domain email enabled endpoint env expiration expires expiry \
    file format helper home host hostname hours id in index issuer kind length lifetime limit login \
    method minutes mode ms name path port provider providers region registry rounds scheme scope \
    scopes seconds server size sock socket timeout ttl type uri url user username version";

pub(super) fn is_secret(name: &str) -> bool {
    let words = words(name);
    classify(name).is_some() || (!is_setting(&words) && words.iter().any(|w| is_secret_word(w)))
}

/// Like [`is_secret`], for a name inside the `outer` ones: all of `passwords: {ann: …}` is secret.
pub(super) fn is_secret_within(name: &str, outer: &[&str]) -> bool {
    let holds_secrets = |outer: &&str| words(outer).last().is_some_and(|w| is_secret_word(w));
    is_secret(name) || (outer.iter().any(holds_secrets) && !is_setting(&words(name)))
}

pub(super) fn is_setting(words: &[String]) -> bool {
    let is_token_count = words.last().is_some_and(|last| last == "tokens")
        && words.iter().any(|word| among("max min num", word));
    is_token_count || words.last().is_some_and(|last| among(SETTING_WORDS, last))
}

fn is_secret_word(word: &str) -> bool {
    let word = word.trim_end_matches(|c: char| c.is_ascii_digit());
    let singular = word.strip_suffix('s').unwrap_or(word);
    let has_ending = |ending: &&str| word.ends_with(ending) || singular.ends_with(ending);
    among(SECRET_WORDS, word) || (SECRET_ENDINGS.iter().any(has_ending) && !among(LOOKALIKES, word))
}
