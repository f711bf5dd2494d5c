//! Deciding what in a host's config may be written into a file that gets committed.
//!
//! Being wrong one way costs a line of set-up, and the other way a credential, so this suspects far
//! more than redaction does. It cannot recognise a password that looks like a word and that nothing
//! around it names.

use std::path::Path;

use parchin_text::secrets;

/// Parts of a name that say that its value may be a credential.
const TELLING: &[&str] = &[
    "auth", "bearer", "cookie", "cred", "dsn", "header", "key", "licen", "pass", "private", "pwd",
    "salt", "secret", "session", "sign", "token", "webhook",
];
/// Words that are too short to look for inside other words.
const TELLING_WORDS: &[&str] = &["code", "h", "k", "otp", "pat", "pin", "pw", "sid", "sk"];
/// Last words of names whose values are choices.
const SETTINGS: &str = "encoding env format host lang level locale mode model region timezone \
                        toolsets transport tz version";
const SWITCHES: &str = "true false yes no on off debug info warn error";
const HIDDEN: &str = "<secret>";

/// Whether the variable `name` may be written down with its `value`: only if that is a switch, a
/// small number, a path, a bare address, or words under a name such as `LOG_FORMAT`.
pub fn is_plain_setting(name: &str, value: &str) -> bool {
    let is_among = |word: &str, all: &str| all.split(' ').any(|w| w.eq_ignore_ascii_case(word));
    let is_words = is_among(name.rsplit('_').next().unwrap_or(name), SETTINGS)
        && value.chars().all(|c| c.is_ascii_alphanumeric() || " ,-_./".contains(c));
    let is_place = ["/", "./", "../", "~/", "http://", "https://"]
        .iter()
        .any(|start| value.starts_with(start))
        || value.get(1..3) == Some(":\\");
    let is_switch = value.is_empty() || is_among(value, SWITCHES) || is_port(value);
    (is_words || is_place || is_switch) && !is_telling(name) && !is_suspect(value)
}

/// `command` with each word that may hold a secret hidden, or the part of it after a name.
pub fn mask(command: &[String]) -> Vec<String> {
    let before = std::iter::once("").chain(command.iter().map(String::as_str));
    let words = before.zip(command).map(|(before, word)| {
        // `-p` gives a password as often as a port or a package.
        let is_password = before == "-p" && !word.contains([':', '@', '/']) && !is_port(word);
        let is_flag = before.starts_with('-') && !before.contains('=') && is_telling(before);
        if !(is_suspect(word) || ((is_flag || is_password) && !word.starts_with("--"))) {
            return word.clone();
        }
        match word.split_once('=') {
            Some((name, _)) if name.starts_with("--") && !is_suspect(name) => {
                format!("{name}={HIDDEN}")
            }
            _ => HIDDEN.into(),
        }
    });
    words.collect()
}

fn is_port(word: &str) -> bool {
    word.parse::<u16>().is_ok()
}

fn is_telling(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.split(|c: char| !c.is_ascii_alphanumeric());
    TELLING.iter().any(|part| name.contains(part)) || words.any(|w| TELLING_WORDS.contains(&w))
}

fn is_suspect(text: &str) -> bool {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "-_\"'".contains(c);
    let is_assigned = text.match_indices(['=', ':']).any(|(at, _)| {
        is_telling(text[..at].rsplit(|c| !is_name(c)).next().unwrap_or_default())
            && !text[at..].starts_with(":\\")
    });
    // A whole command line in one word, as after `sh -c`.
    let has_flag =
        text.contains(' ') && text.split(' ').any(|w| w.starts_with('-') && is_telling(w));
    let has_query = text.contains("://") && text.contains('?');
    is_assigned
        || has_flag
        || has_query
        || has_login(text)
        || is_opaque(text)
        || !secrets::find(text).is_empty()
}

/// Whether `text` is like `scheme://token@host` or `user:password@host`.
fn has_login(text: &str) -> bool {
    let Some((before, _)) = text.rsplit_once('@') else { return false };
    match before.split_once("://") {
        Some((_, login)) => login != "git" && (login.contains(':') || !login.contains('/')),
        None => before.split_once(':').is_some_and(|(user, password)| {
            !["npm", "jsr", "github"].contains(&user) && !password.contains(['/', '\\'])
        }),
    }
}

/// Whether `text` has a run that no person would choose as a name.
fn is_opaque(text: &str) -> bool {
    // The name of a file that exists is no secret, and nor is an image's digest.
    let exists = |path: &&Path| path.is_absolute() && path.exists();
    let known = Path::new(text).ancestors().find(exists).map_or(0, |path| path.as_os_str().len());
    let rest = text.get(known..).unwrap_or(text);
    is_random(rest.split("@sha256:").next().unwrap_or(rest))
}

fn is_random(text: &str) -> bool {
    let is_uuid =
        |run: &str| run.len() >= 32 && run.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let is_mixed = |run: &str| {
        let count = |test: fn(&u8) -> bool| run.bytes().filter(test).count();
        let (digits, capitals) = (count(u8::is_ascii_digit), count(u8::is_ascii_uppercase));
        run.len() >= 24 || (run.len() >= 12 && (digits >= 2 || capitals >= 4))
    };
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_mixed)
        || text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').any(is_uuid)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(command: &str) -> String {
        mask(&command.split('|').map(String::from).collect::<Vec<_>>()).join("|")
    }

    #[test]
    fn secrets_in_a_command_are_hidden() {
        for (command, shown) in [
            ("db|postgres://app:tulip@db.example/app", "db|<secret>"),
            ("s|--api-key|tulip|--verbose", "s|--api-key|<secret>|--verbose"),
            ("s|--accessToken=tulip", "s|--accessToken=<secret>"),
            ("db|app:tulip@tcp(db)/app", "db|<secret>"),
            ("s|-p|tulip", "s|-p|<secret>"),
            ("docker|run|-e|DB_PW=tulip|image", "docker|run|-e|<secret>|image"),
            ("sh|-c|server --token tulip", "sh|-c|<secret>"),
            (r#"s|--config|{"apiKey":"tulip"}"#, "s|--config|<secret>"),
            ("remote|https://h.example/s/Zm9vYmFyMTIzNDU2/mcp", "remote|<secret>"),
            ("remote|https://h.example/mcp?key=tulip", "remote|<secret>"),
            ("s|0b1c2d3e-aaaa-bbbb-cccc-dddddddddddd", "s|<secret>"),
        ] {
            assert_eq!(masked(command), shown);
        }
    }

    #[test]
    fn ordinary_commands_are_left_alone() {
        for command in [
            "npx|-y|@modelcontextprotocol/server-filesystem@2026.8.31|.|~/notes",
            "docker|run|-i|-p|8080:80|-e|GITHUB_PERSONAL_ACCESS_TOKEN|ghcr.io/github/github-mcp-server",
            "uvx|--from|git+https://h.example/a/b@v1|npm:server@2",
            "uvx|mcp-server-git==2026.10.19|--repository|.",
            r"node|H:\servers\index.js|--no-auth|--port=3000",
        ] {
            assert_eq!(masked(command), command);
        }
    }

    #[test]
    fn only_plainly_harmless_settings_are_plain() {
        for (name, value) in
            [("LOG_LEVEL", "DEBUG"), ("AWS_REGION", "eu-west-1"), ("FILE", "./m.jsonl")]
        {
            assert!(is_plain_setting(name, value), "{name}");
        }
        for (name, value) in [
            ("DB_PW", "tulip"),
            ("ACME", "tulip"),
            ("URL", "https://h.example/?a=tulip"),
            ("PIN", "1234"),
            ("URL", "https://me:tulip@h.example"),
            ("HOOK", "https://h.example/T0A1B2C3D4E5F6"),
        ] {
            assert!(!is_plain_setting(name, value), "{name}");
        }
    }
}
