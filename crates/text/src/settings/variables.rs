//! Which environment variables may be secret.
//!
//! A variable stays unless its name or its value marks it, so a password that a person chose is
//! missed under a bland name.

use super::{address, names, plain};
use crate::among;
use crate::secrets::assignment::{Name, classify, is_generated};
use crate::secrets::value::{is_random, words};
use crate::secrets::{find, is_secret_field};

/// The shell's own variables, whose names or values would be mistaken for secrets.
const HARMLESS: &str = "PWD OLDPWD LS_COLORS EXA_COLORS EZA_COLORS";
/// The last words of names whose values look random and are public.
const IDENTIFIERS: &str = "branch commit hostname path rev revision sha version";

/// Whether an environment variable may be secret, by its name or by its value.
pub fn is_secret_variable(name: &str, value: &str) -> bool {
    let value = value.trim();
    if plain::holds_nothing(value) || HARMLESS.split(' ').any(|harmless| harmless == name) {
        return false;
    }
    // git refuses to run if one of these is missing, and each holds only the name of a setting.
    let has_secret_name = names::is_secret(name) && !name.starts_with("GIT_CONFIG_KEY_");
    if has_secret_name {
        // `GOOGLE_APPLICATION_CREDENTIALS` only says where a secret is, but a password may be anything.
        let is_password = matches!(classify(name), Some(Name::Chosen(_)));
        if is_password || !is_path(value) || !plain::is_item(value) {
            return true;
        }
    }
    let is_identifier = words(name).last().is_some_and(|last| among(IDENTIFIERS, last));
    let is_noise = is_generated(value) && !value.contains("://") && !is_path(value);
    (is_noise && !is_identifier && !plain::is_item(value))
        || value.split_whitespace().any(has_url_with_secret)
        || value.split([' ', ';']).any(is_secret_option)
        || !find(value).is_empty()
}

/// Whether `value` starts as a path does. One key in 64 starts with a slash too.
fn is_path(value: &str) -> bool {
    let rest = ["/", "~/", "./", "../"].iter().find_map(|start| value.strip_prefix(start));
    let first = rest.and_then(|rest| rest.split(['/', ':']).next());
    first.is_some_and(|first| first.len() >= 2 && plain::is_word(first) && !is_random(first))
}

/// `-Ddb.password=tulip`, or the `Password=tulip` of a connection string.
fn is_secret_option(option: &str) -> bool {
    option.split_once('=').is_some_and(|(name, value)| is_secret_field(name, value))
}

fn has_url_with_secret(word: &str) -> bool {
    let Some((head, _)) = word.split_once("://") else { return false };
    let url = word[head.rfind('=').map_or(0, |at| at + 1)..].trim_matches(['"', '\'']);
    let has_secret = |url: &str| {
        let is_local = url.starts_with("file:") || url.starts_with("unix:");
        !is_local && address::secrets(url).is_some_and(|secrets| !secrets.is_empty())
    };
    match url.matches("://").count() {
        1 => has_secret(url),
        _ => url.split([',', '|', ';']).any(has_secret),
    }
}
