//! The destinations that a person named in their own words.
//!
//! A mention is not always a request. Text that was pasted in (code blocks, quoted lines, forwarded
//! mail) vouches for nothing, and neither does a sentence that forbids or warns. A mistake in that
//! direction costs one question.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::Destination;
use super::mentions::mentions;
use crate::Policy;
use crate::path::normalise;
use crate::policy::Kind;

/// Nobody types more than this; the rest is pasted.
const MAX_BYTES: usize = 32 * 1024;
const MAX_NAME_WORDS: usize = 5;
const WARNINGS: &[&str] = &[
    "avoid",
    "block",
    "cannot",
    "dont",
    "except",
    "never",
    "nor",
    "not",
    "phishing",
    "scam",
    "spam",
    "suspicious",
    "هرگز",
    "نباید",
    "نفرست",
    "نفرستید",
    "نکن",
    "نکنید",
    "نده",
    "ندهید",
    "نرو",
    "بجز",
    "جز",
    "مشکوک",
    "لا",
    "ولا",
    "أبدا",
    "أبداً",
    "إياك",
    "عدا",
    "باستثناء",
    "مشبوه",
];

/// A line after which everything is someone else's text.
static PASTE_BEGINS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)^[\s-]*(?:(?:begin )?forwarded message|original message|from:|on .* wrote:|از:|من:)",
    )
});
/// A code block, a quoted line, or a quotation too long to be a name.
static PASTED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?ms)```.*?(?:```|\z)|""".*?(?:"""|\z)|^ *>[^\n]*|"[^"]*"|“[^”]*”|«[^»]*»"#)
});
static SENTENCE_END: LazyLock<Regex> = LazyLock::new(|| pattern(r"[.!?؟;؛](?:\s|\z)|\n\s*\n"));
static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?:^|[\s(:])["'`“‘«]+([^"`“”‘’«»\n]+?)["'`”’»]+(?:[\s.,:;!?)،]|$)"#)
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// What the prompt `text` vouches for. Its relative paths start at `folder`.
pub fn vouched_by_prompt(text: &str, policy: &Policy, folder: &Path) -> BTreeSet<Destination> {
    let lines = text[..text.floor_char_boundary(MAX_BYTES)].lines();
    let own = lines.take_while(|line| !PASTE_BEGINS.is_match(line)).collect::<Vec<_>>().join("\n");
    let own = PASTED.replace_all(&own, |found: &regex::Captures| {
        let is_name =
            !found[0].starts_with(['`', '>', ' ']) && found[0].split_whitespace().count() <= 8;
        if is_name && !found[0].starts_with("\"\"\"") { found[0].to_owned() } else { "\n".into() }
    });
    let (mut vouched, mut said) = (BTreeSet::new(), BTreeSet::new());
    for sentence in SENTENCE_END.split(&own).filter(|sentence| !warns(sentence)) {
        vouched.extend(mentions(sentence).filter_map(|m| Destination::parse(&m.kind, m.text)));
        let words: Vec<_> = sentence.split_whitespace().map(bare).collect();
        said.extend(words.iter().map(|word| word.to_lowercase()));
        for path in words.iter().filter(|word| is_path(word)) {
            let path = normalise(&folder.join(path));
            vouched.extend(Destination::parse(&Kind::Path, &path.to_string_lossy()));
        }
        for kind in policy.flow.own_kinds() {
            let names = names(sentence, &words, kind.family());
            vouched.extend(names.iter().filter_map(|name| Destination::parse(kind, name)));
        }
    }
    let is_said = |topic: &String| said.contains(topic) || said.contains(&format!("{topic}s"));
    let asked_for = policy.tools().into_iter().filter(|tool| tool.flow.topics.iter().any(is_said));
    vouched.extend(asked_for.map(Destination::tool));
    vouched
}

fn warns(sentence: &str) -> bool {
    sentence.split_whitespace().map(|word| bare(word).to_lowercase()).any(|word| {
        WARNINGS.contains(&word.as_str()) || word.ends_with("n't") || word.ends_with("n’t")
    })
}

/// A word without the punctuation around it.
fn bare(word: &str) -> &str {
    let word = word.trim_start_matches(|c| "\"'`“‘«([<*".contains(c));
    word.trim_end_matches(|c| "\"'`”’»)]>*.,:;!?،؟".contains(c))
}

fn is_path(word: &str) -> bool {
    word.contains(['/', '.']) && word.contains(char::is_alphabetic) && !word.contains(['@', ':'])
}

/// The stretches of a sentence that are written as names. Were every word to count, an attacker
/// would only have to open a channel called `please`.
fn names(sentence: &str, words: &[&str], kind: &str) -> Vec<String> {
    let mut names: Vec<String> =
        QUOTED.captures_iter(sentence).map(|found| found[1].into()).collect();
    let is_marked = |word: &str| {
        word.contains(|c: char| c.is_uppercase() || c.is_numeric() || "#@_-/".contains(c))
    };
    let is_kind = |at: Option<usize>| {
        at.and_then(|at| words.get(at)).is_some_and(|w| w.eq_ignore_ascii_case(kind))
    };
    for (at, word) in words.iter().enumerate() {
        // Any word may be capitalised at the start of a sentence.
        let starts_plainly = at == 0 && !is_marked(word.get(1..).unwrap_or_default());
        let run = words[at..].iter().take(if kind == "iban" { 9 } else { MAX_NAME_WORDS });
        let run = run.take_while(|word| is_marked(word)).count();
        names.extend(
            (1 + usize::from(starts_plainly)..=run).map(|length| words[at..at + length].join(" ")),
        );
        let is_filler =
            ["a", "an", "and", "each", "every", "in", "of", "that", "the", "this", "to", "with"];
        if (is_kind(at.checked_sub(1)) || is_kind(Some(at + 1))) && !is_filler.contains(word) {
            names.push((*word).into());
        }
    }
    names
}
