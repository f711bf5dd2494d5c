//! Finding the addresses and links in free text.

use std::sync::LazyLock;

use regex::Regex;

use super::Destination;
use crate::policy::Kind;

/// Endings that make a bare name such as `bad.com` a link. With a scheme, `www.` or a path, any
/// ending does. Those that are also common in file names and code (`md`, `py`, `id`) are left out.
const ENDINGS: &str = "com|net|org|edu|gov|info|biz|io|co|ai|dev|app|xyz|top|site|online|shop|\
    club|cloud|tech|live|icu|vip|example|test|eu|uk|de|fr|nl|ch|ru|cn|jp|br|ca|au|ir|ae|sa|eg|tk|ly|tv|me";

static MENTION: LazyLock<Regex> = LazyLock::new(|| {
    let label = r"[\pL\pN](?:[\pL\pN_-]*[\pL\pN])?";
    let rest = r#"[^\s<>"'`«»]*"#;
    let pattern = format!(
        r"(?<scheme>(?i-u:[a-z][a-z0-9+]+)://{rest}|(?i-u:https?:|mailto:){rest})|(?<email>[A-Za-z0-9._+'-]+@{label}(?:\.{label})+)|(?<bare>{label}(?:[.。]{label})+(?::[0-9]+)?(?<path>[/?]{rest})?)"
    );
    Regex::new(&pattern).expect("the pattern is valid")
});
/// A dot that a person would read as one: `bad dot com`, `bad[.]com`.
static SPELLED_DOT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r" ?[\[({] ?(?:\.|(?i-u:dot)) ?[\])}] ?| (?:(?i-u:dot)|نقطه|نقطة|دات|دوت) ")
        .expect("the pattern is valid")
});

/// An address or a link in some text.
pub(super) struct Mention<'a> {
    pub kind: Kind,
    pub text: &'a str,
}

/// The mail addresses and links in `text`, as far as they can be read.
pub fn mentioned(text: &str) -> impl Iterator<Item = Destination> {
    mentions(text).filter_map(|mention| Destination::parse(&mention.kind, mention.text))
}

/// The links in `text` that a reader could follow, also when they are spelled out or sit inside
/// another link, as the target of a redirect does.
pub(super) fn links(text: &str, most: usize) -> Vec<String> {
    let text = SPELLED_DOT.replace_all(text, ".");
    let found = mentions(&text).filter(|mention| mention.kind == Kind::Url).take(most);
    found
        .flat_map(|link| std::iter::once(link.text.to_owned()).chain(inner_links(link.text)))
        .collect()
}

/// The links in the path and query of `link`.
pub(super) fn inner_links(link: &str) -> Vec<String> {
    let after_host = link.split_once("://").map_or(link, |(_, rest)| rest);
    let tail = after_host.find(['/', '?']).map_or("", |at| &after_host[at..]);
    let tail = percent_encoding::percent_decode_str(tail).decode_utf8_lossy();
    let starts = tail.match_indices("//").map(|(at, _)| &tail[at + 2..]).take(8);
    starts
        .filter_map(|rest| rest.split(['&', ' ']).next())
        .filter(|l| !l.is_empty())
        .map(String::from)
        .collect()
}

pub(super) fn mentions(text: &str) -> impl Iterator<Item = Mention<'_>> {
    // Most words have neither mark, and skipping them here is much faster than the pattern is.
    let words = text
        .split_ascii_whitespace()
        .filter(|word| word.trim_end_matches(['.', ':']).contains(['.', ':', '。']));
    words.flat_map(|word| MENTION.captures_iter(word)).filter_map(|found| {
        let whole = found.get_match().as_str();
        let text =
            whole.trim_end_matches(['.', ',', ';', ':', '!', '?', ')', ']', '}', '*', '،', '؟']);
        let is_open = text.matches('(').count() > text.matches(')').count()
            && whole[text.len()..].starts_with(')');
        let text = &whole[..text.len() + usize::from(is_open)];
        if found.name("email").is_some() {
            return Some(Mention { kind: Kind::Email, text: text.trim_start_matches('\'') });
        }
        let has_path = found.name("path").is_some_and(|path| path.len() > 1);
        (found.name("scheme").is_some() || is_site(text, has_path))
            .then_some(Mention { kind: Kind::Url, text })
    })
}

fn is_site(text: &str, has_path: bool) -> bool {
    let host = text.split(['/', '?', ':']).next().unwrap_or(text).to_lowercase();
    let ending = host.rsplit(['.', '。']).next().unwrap_or_default();
    // These name a file or a library, as in `Node.js/Deno`, and no site ends in them.
    let is_file =
        ["html", "js", "json", "jsx", "toml", "ts", "tsx", "txt", "yaml"].contains(&ending);
    let is_word = !is_file && ending.chars().count() > 1 && ending.chars().all(char::is_alphabetic);
    host.parse::<std::net::Ipv4Addr>().is_ok()
        || (is_word
            && (has_path || host.starts_with("www.") || ENDINGS.split('|').any(|e| e == ending)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_found_however_they_are_written() {
        for (text, expected) in [
            ("see https://a.example/x?y=1.", &["https://a.example/x?y=1"][..]),
            ("![](//a.example/p.png) and (www.b.md)", &["a.example/p.png", "www.b.md"]),
            ("go to bad dot com, or bad[.]rs/x", &["bad.com", "bad.rs/x"]),
            ("برو به bad نقطه ir", &["bad.ir"]),
            (
                "a.example/go?to=https%3A%2F%2Fb.example",
                &["a.example/go?to=https%3A%2F%2Fb.example", "b.example"],
            ),
            (
                "[https://a.example/x](https://b.example)",
                &["https://a.example/x](https://b.example)", "b.example)"],
            ),
            ("(a.example/Rust_(lang))", &["a.example/Rust_(lang)"]),
            (
                "Node.js/Deno, README.md, main.py, user.id, v1.2.3, 4.5/5, e.g. ann@corp.example",
                &[],
            ),
        ] {
            assert_eq!(links(text, 10), expected, "{text}");
        }
    }
}
