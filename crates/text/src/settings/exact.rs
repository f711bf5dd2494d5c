//! The values of a secret file that can be redacted wherever they turn up.
//!
//! A mask on a setting costs little, but a setting that is redacted everywhere ruins every text that
//! has it. So this takes fewer values than a stand-in hides: none that could be an ordinary word,
//! none that is meant to be public, and none that the file also has as a plain setting.

use std::collections::HashSet;

use super::entries::Syntax;
use super::{Hidden, distinct, hidden_in_settings, names, pem, plain, same_length_text, values};
use crate::among;
use crate::secrets::assignment::{classify, is_generated};
use crate::secrets::find;
use crate::secrets::value::{is_password_like, is_random, is_stand_in, words};
use crate::secrets::wording::is_pin;

/// From this length on, a password of plain words is unlikely to stand in a text by chance.
const SHORTEST_PHRASE: usize = 12;
/// More last words of settings, whose values a stand-in may hide but a result must keep.
const NAMES_OF_THINGS: &str = "arn branch bucket class cluster commit database db deployment image \
    model namespace pattern prefix project queue regex schema sha table tag title topic";

/// The secret values in the file called `name`, each once. Of a key, they are its lines.
pub fn exact_values(name: &str, bytes: &[u8]) -> Vec<String> {
    if bytes.iter().any(|b| b.is_ascii_control() && !b.is_ascii_whitespace()) {
        return Vec::new();
    }
    let text = same_length_text(bytes);
    if pem::is_key_file(name) {
        let lines = pem::secret_lines(&text).into_iter().map(|span| &text[span]);
        return distinct(lines.filter(|line| is_noise(line)).map(str::to_owned));
    }
    let hidden = hidden_in_settings(&text, Syntax::of(name, &text));
    // Terraform's state and a shell's history are full of ids that look random.
    let name = name.to_ascii_lowercase();
    let is_all_secret = ["env", "secret", "credential", ".vars"].iter().any(|it| name.contains(it));
    let settings = settings(&text, &hidden);
    let mut exact = Vec::new();
    for part in hidden.iter().filter(|part| !is_public(part.name)) {
        let may_be_secret = is_all_secret && !names_a_setting(part.name);
        for value in values(&text, part) {
            let value = value.trim();
            let is_named = is_password_of_url(&text, part) || names_a_secret(part.name, value);
            if value.contains('\n') {
                let lines = value.lines().map(str::trim).filter(|_| is_named || may_be_secret);
                exact.extend(lines.filter(|line| is_noise(line)).map(str::to_owned));
            } else if !settings.contains(value)
                && ((is_named && is_rare(value))
                    || (may_be_secret && is_no_setting(value))
                    || (is_all_secret && is_in_url(&text, part) && is_noise(value)))
            {
                exact.push(value.to_owned());
            }
            // A connection string is hidden whole, and its password may turn up alone.
            let inside = find(value).into_iter().map(|secret| &value[secret.span]);
            let inside =
                inside.filter(|it| !it.contains('\n') && !settings.contains(it) && is_rare(it));
            exact.extend(inside.map(str::to_owned));
        }
    }
    distinct(exact.into_iter())
}

/// The words that a stand-in would leave as they are, such as a user's name that is the password too.
fn settings<'a>(text: &'a str, hidden: &[Hidden]) -> HashSet<&'a str> {
    let starts = [0].into_iter().chain(hidden.iter().map(|part| part.span.end));
    let ends = hidden.iter().map(|part| part.span.start).chain([text.len()]);
    let is_between = |c: char| c.is_whitespace() || "=:/@\"',;?&".contains(c);
    let shown = starts.zip(ends).flat_map(|(start, end)| text[start..end].split(is_between));
    shown.collect()
}

fn is_public(name: &str) -> bool {
    words(name).iter().any(|word| among("pub public publishable", word))
}

fn names_a_setting(name: &str) -> bool {
    let words = words(name);
    names::is_setting(&words) || words.last().is_some_and(|last| among(NAMES_OF_THINGS, last))
}

/// Whether `name` says that `value` is a secret. `AUTH_DRIVER` and `TOKEN_LIFETIME` do not.
fn names_a_secret(name: &str, value: &str) -> bool {
    let words = words(name);
    let ends_with = |list: &str| words.last().is_some_and(|last| among(list, last));
    let digits = value.bytes().filter(u8::is_ascii_digit).count();
    // `STRIPE_KEY` may name a secret, `SORT_KEY` a column, and `RANDOM_SEED` a number.
    let may_be_one = ends_with("key seed") || words.iter().any(|it| among("password secret", it));
    classify(name).is_some()
        || ends_with("pass pw pwd pin salt pepper secret token mnemonic phrase")
        || (may_be_one && (2..value.len()).contains(&digits) && !names_a_setting(name))
}

fn is_in_url(text: &str, part: &Hidden) -> bool {
    let before = &text.as_bytes()[..part.span.start];
    let mut word = before.rchunks(512).next().unwrap_or_default().rsplit(u8::is_ascii_whitespace);
    word.next().is_some_and(|word| word.windows(3).any(|it| it == b"://"))
}

fn is_password_of_url(text: &str, part: &Hidden) -> bool {
    text[..part.span.start].ends_with(':') && text[part.span.end..].starts_with('@')
}

/// Whether a value under a secret's name can be told from ordinary text.
fn is_rare(value: &str) -> bool {
    let is_path = value.contains('/') && !is_random(value) && plain::is_item(value);
    let is_long = value.chars().count() >= SHORTEST_PHRASE;
    (is_pin(value) || is_password_like(value) || is_long)
        && !is_path
        && (is_generated(value) || !is_stand_in(value))
}

/// Whether a value is a secret by its looks alone. A model's name mixes letters and digits too, but
/// in short parts.
fn is_no_setting(value: &str) -> bool {
    let is_made_up = |part: &str| {
        let is_mixed = part.contains(char::is_uppercase) && part.contains(char::is_lowercase);
        let is_marked = part.contains(['!', '#', '$', '%', '^', '&', '*']);
        part.len() >= 8 && is_password_like(part) && (is_random(part) || is_mixed || is_marked)
    };
    value.split(['-', '_', '.', '/', ':', ',', '=']).any(is_made_up)
        && value.bytes().all(|b| b.is_ascii_graphic())
        && !plain::secrets(false, value).is_empty()
        && !is_stand_in(value)
}

fn is_noise(line: &str) -> bool {
    is_generated(line) && !is_stand_in(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_taken_and_settings_left() {
        let file = "PORT=5432\nDEBUG=true\nHOST=localhost\nAPP_NAME=\"The Little Shop Of Tulips\"\n\
            DB_PASSWORD=tulip-42x\nREDIS_PASSWORD=postgres\nMAIL_PASSWORD=changeme\nAUTH_DRIVER=sqlite3\n\
            POSTGRES_USER=tulip_shop_dev\nPOSTGRES_PASSWORD=tulip_shop_dev\nSORT_KEY=created_at_time\n\
            DB_URL=postgres://app:Wint3r!x@db:5432/shop\nBLAND=Zq8x7Lm2w9\nBUCKET=shop-assets-2031\n\
            CLIENT_ID=7f3k9a2m5x8q1z4w\nNEXT_PUBLIC_API_KEY=9a2m5x8q1z4w7f3k\nSECRET_KEY=your-secret-key-here\n\
            PRIVATE_KEY=/etc/ssl/private/shop.key\nHOOK_URL=https://a.test/in/k3x9m2q8w7z1f5a4\n\
            LLM=Qwen/Qwen2.5-Coder-32B-Instruct\nAPP_TITLE=TulipShop2031\nCRON=*/5\n\
            RANDOM_SEED=20310101\nAUTH_SESSION_DURATION=2592000\nCACHE_KEY_PREFIX=shop_v2_2031\n\
            # OLD_PASSWORD=Summer2030\nPASSPHRASE='correct horse battery staple'\nADMIN_PIN=837492\n";
        let secrets = [
            "tulip-42x",
            "Wint3r!x",
            "Zq8x7Lm2w9",
            "k3x9m2q8w7z1f5a4",
            "Summer2030",
            "correct horse battery staple",
            "837492",
        ];
        assert_eq!(exact_values(".env", file.as_bytes()), secrets);
        let saved = format!("\u{feff}{}", file.replace('\n', "\r\n"));
        assert_eq!(exact_values(".env", saved.as_bytes()), secrets);
    }

    #[test]
    fn a_connection_string_gives_its_password_too() {
        let file = b"SHOP='Server=db;Password=plum-harbor-92;'\nSTRIPE_KEY=plum-harbor-93\n";
        let values = exact_values(".env", file);
        assert!(
            ["plum-harbor-92", "plum-harbor-93"].iter().all(|it| values.contains(&(*it).into()))
        );
    }

    #[test]
    fn a_file_of_ids_gives_only_what_is_named_as_a_secret() {
        let state = br#"{"subnets": ["subnet-0a1b2c3d4e5f6a7b8"], "password": "Wint3r!x"}"#;
        assert_eq!(exact_values("terraform.tfstate", state), ["Wint3r!x"]);
    }

    #[test]
    fn a_key_gives_its_lines_and_not_its_markers() {
        let line = "k3X9m2Q8w7Z1f5A4".repeat(4);
        let key =
            format!("-----BEGIN PRIVATE {0}-----\n{line}\n-----END PRIVATE {0}-----\n", "KEY");
        assert_eq!(exact_values("server.key", key.as_bytes()), [line.as_str()]);
        let in_json = format!(r#"{{"private_key": "{}"}}"#, key.replace('\n', "\\n"));
        assert!(exact_values("credentials.json", in_json.as_bytes()).contains(&line));
    }
}
