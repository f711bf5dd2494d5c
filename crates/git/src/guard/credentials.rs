//! Decides how a setting appears inside the sandbox: without credentials, and switched off if it
//! needs a key or a service that is not there.
//!
//! A secret with neither a known shape nor a telling name is not found.

use parchin_text::secrets;

use super::among;
use super::settings::Setting;

/// Names that hold a credential or lead to one, in any section.
const SECRET_NAMES: &str =
    "extraheader cookiefile sslcert sslkey proxysslcert proxysslkey askpass pass smtppass";
const SECRET_WORDS: [&str; 6] = ["token", "password", "passwd", "secret", "apikey", "api-key"];

/// Signing needs the user's key, and the file monitor is a service outside.
pub(super) const SWITCHED_OFF: &str =
    "commit.gpgsign tag.gpgsign tag.forcesignannotated push.gpgsign core.fsmonitor";

/// `setting` as the sandbox sees it, or `None` if it is left out.
pub(super) fn visible(setting: &Setting) -> Option<Setting> {
    let Setting { section, subsection, name, value } = setting;
    // An alias may well be called `token`, so only its value counts.
    let has_secret_name = section != "alias"
        && (among(SECRET_NAMES, name) || SECRET_WORDS.iter().any(|word| name.contains(word)));
    if section == "credential" || has_secret_name {
        return None;
    }
    let mut shown = Setting {
        subsection: subsection.as_deref().map(without_logins),
        value: without_logins(value),
        ..setting.clone()
    };
    if among(SWITCHED_OFF, &setting.pattern()) {
        shown.value = b"false".to_vec();
    }
    if name == "proxy" && !shown.value.windows(3).any(|three| three == b"://") {
        // A proxy may be written without a scheme.
        shown.value = shown.value.rsplit(|byte| *byte == b'@').next()?.to_vec();
    }
    let has_secret = |text: &[u8]| !secrets::find(&String::from_utf8_lossy(text)).is_empty();
    if has_secret(&shown.value) {
        if !among("url pushurl", name) {
            return None;
        }
        shown.value = secrets::redact(&String::from_utf8_lossy(&shown.value)).as_bytes().to_vec();
    }
    (!shown.subsection.as_deref().is_some_and(has_secret)).then_some(shown)
}

/// The key of `setting`, fit to be shown in a message.
pub(super) fn printable_key(setting: &Setting) -> String {
    let key = without_logins(&setting.key());
    let key = secrets::redact(&String::from_utf8_lossy(&key)).escape_debug().to_string();
    key.chars().take(200).collect()
}

/// `text` without the `user:password@` of its URLs. Over ssh the user's name stays; elsewhere it is
/// often a token itself.
fn without_logins(text: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    let mut rest = text;
    while let Some(at) = rest.windows(3).position(|three| three == b"://") {
        let (before, after) = rest.split_at(at + 3);
        kept.extend(before);
        let authority = after.split(|byte| b"/ \t\n".contains(byte)).next().unwrap_or_default();
        rest = after;
        if let Some(end) = authority.iter().rposition(|byte| *byte == b'@') {
            if before.ends_with(b"ssh://") {
                kept.extend(authority[..end].iter().take_while(|byte| **byte != b':'));
                kept.push(b'@');
            }
            rest = &after[end + 1..];
        }
    }
    kept.extend(rest);
    kept
}
