//! Tells passwords made of plain words or digits from the labels and messages of an interface.

use super::value::words;
use crate::among;

/// What is said about a password.
const STATES: &str = "accepted bad blank changed confirm denied disabled empty enabled err error \
    expired failed forgot hidden incorrect invalid locked mandatory masked match max min mismatch \
    missing msg ok optional rejected required reset short success unchanged unknown updated \
    valid weak wrong";

/// Words that give a sentence away.
const PROSE: &str = "again and are been can cannot characters choose contain could does enter \
    for from has have here least letters long must need needs not only please provide should \
    that the this too type use used was when will with you your";

/// "Password" in other languages, where it is written in ASCII.
const TRANSLATIONS: &str = "adgangskode cyfrinair clave contrasena contrasenya geslo haslo heslo \
    jelszo kennwort kodeord losenord lozinka nenosiri parola parole parool pasahitza passord \
    passwords passwort salasana sandi senha sifre wachtwoord wagwoord";

/// What a declaration or a docstring may give as a password's type.
const TYPES: &str =
    "binary buffer bytearray bytestring callable integer number object unicode varchar";

pub(super) fn is_type(word: &str) -> bool {
    among(TYPES, word)
}

/// Whether `value` is a status, or the word for password.
pub(super) fn is_label(value: &str) -> bool {
    let word = value.trim_end_matches([':', '.']);
    among(STATES, word) || among(TRANSLATIONS, word)
}

/// Whether `name` is that of a message or a code, like `ERROR_BAD_PASSWORD`.
pub(super) fn names_a_message(name: &str) -> bool {
    words(name).iter().any(|word| among(STATES, word))
}

/// Six to twenty digits of any script, other than `123456` or `000000`.
pub(crate) fn is_pin(value: &str) -> bool {
    value.chars().all(char::is_numeric)
        && (6..=20).contains(&value.chars().count())
        && !"01234567890".contains(value)
        && value.chars().any(|c| !value.starts_with(c))
}

/// Up to twelve words that make no sentence and no label: `correct horse battery staple`.
pub(super) fn is_passphrase(value: &str) -> bool {
    let parts = || value.trim_end_matches('!').split(' ');
    let capital = |word: &str| word.starts_with(|c: char| c.is_ascii_uppercase());
    let is_number = |word: &str| word.len() >= 2 && word.bytes().all(|b| b.is_ascii_digit());
    let fits = |word: &str| {
        (word.len() >= 3 || is_number(word))
            && word.bytes().all(|b| b.is_ascii_alphanumeric())
            && !is_label(word)
            && !among(PROSE, word)
            && !["pass", "secret"].iter().any(|part| word.to_ascii_lowercase().contains(part))
    };
    let count = parts().count();
    let is_title = parts().all(|word| capital(word) || is_number(word));
    value.len() >= 6
        && count <= 12
        && !parts().all(is_number)
        && (!capital(value) || (is_title && (count > 3 || parts().any(is_number))))
        && parts().all(fits)
}
