//! What the words of a language mean to the answer check. The lists are in `words/`, whose README
//! gives their format.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::Language;
use super::stems::forms;
use super::tokens::{Token, split};

static ENGLISH: LazyLock<Vocabulary> = LazyLock::new(|| load(include_str!("words/en.txt")));
static PERSIAN: LazyLock<Vocabulary> = LazyLock::new(|| load(include_str!("words/fa.txt")));
static ARABIC: LazyLock<Vocabulary> = LazyLock::new(|| load(include_str!("words/ar.txt")));

/// One meaning of a word or a phrase.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Tag {
    Number(f64),
    Ordinal(f64),
    Scale(f64),
    Fraction(f64),
    Unit(Unit),
    /// A number and its unit in one word, such as "fortnight".
    Amount(f64, Unit),
    /// A rate in one word, such as "daily".
    Every(Unit),
    Month(f64),
    /// Days of the week, with Monday as the lowest bit.
    Days(u8),
    Bound(Bound),
    Role(Role),
    /// A meaning that words share, within a language and across languages.
    Sense(&'static str, Sign),
    /// A class of things that exclude each other, such as colours, and which one this is.
    OneOf(&'static str, &'static str),
}

/// A unit, as a multiple of the smallest that measures the same thing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Unit {
    pub(super) measures: &'static str,
    pub(super) size: f64,
}

/// How a word stands to its sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sign {
    Same,
    /// As "after" to "before".
    Opposite,
    /// As "free" to "charge".
    Lacking,
    /// As "forbidden" to "allowed": it negates its whole clause.
    Denied,
}

/// What is said of a figure's limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bound {
    AtLeast,
    AtMost,
    Over,
    Under,
    UpTo,
}

impl Bound {
    pub(super) fn is_upper(self) -> bool {
        !matches!(self, Bound::AtLeast | Bound::Over)
    }

    /// Whether it states a limit. The others often only say which case a sentence is about.
    pub(super) fn is_limit(self) -> bool {
        matches!(self, Bound::AtLeast | Bound::AtMost)
    }
}

/// The part that a word plays. `words/README.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    Common,
    Verb,
    Article,
    Of,
    And,
    Or,
    Comma,
    But,
    So,
    If,
    Except,
    Despite,
    Always,
    Also,
    With,
    Only,
    All,
    Not,
    Without,
    Yes,
    No,
    To,
    Between,
    Per,
    Lasting,
    About,
    Total,
    Hour,
    Morning,
    Afternoon,
    Night,
    Past,
    Minus,
    Nth,
    Point,
    Ambiguous,
    Listed,
    Source,
    Telling,
    Courtesy,
    Chat,
    Abbreviation,
    Title,
}

/// Phrases by their first word, the longest first.
pub(super) struct Vocabulary(HashMap<String, Vec<Phrase>>);

struct Phrase {
    rest: Vec<String>,
    tags: Vec<Tag>,
}

/// A phrase at the start of some tokens.
pub(super) struct Found {
    pub(super) length: usize,
    pub(super) tags: Vec<Tag>,
    /// The form of the first word under which it is listed.
    pub(super) form: String,
}

impl Vocabulary {
    pub(super) fn of(language: Language) -> &'static Vocabulary {
        match language {
            Language::English => &ENGLISH,
            Language::Persian => &PERSIAN,
            Language::Arabic => &ARABIC,
        }
    }

    /// The tags of exactly this word.
    pub(super) fn word(&'static self, word: &str) -> &'static [Tag] {
        let alone = self.0.get(word).and_then(|all| all.last()).filter(|it| it.rest.is_empty());
        alone.map_or(&[], |phrase| &phrase.tags)
    }

    /// The longest phrase that `tokens` start with, under the fewest affixes.
    pub(super) fn find(&'static self, tokens: &[Token], language: Language) -> Option<Found> {
        let (first, after) = tokens.split_first()?;
        let mut best: Option<Found> = None;
        for form in forms(&first.word, language) {
            let follows = |phrase: &&Phrase| {
                let mut pairs = phrase.rest.iter().zip(after);
                phrase.rest.len() <= after.len()
                    && pairs.all(|(word, token)| forms(&token.word, language).contains(word))
            };
            let Some(phrase) = self.0.get(&form).and_then(|all| all.iter().find(follows)) else {
                continue;
            };
            let length = phrase.rest.len() + 1;
            // "Tens" and "seconds" are not 10 and 2nd.
            let is_plural_number = language == Language::English
                && form != first.word
                && phrase.tags.iter().all(|tag| matches!(tag, Tag::Number(_) | Tag::Scale(_)));
            match best.as_mut().filter(|best| best.length >= length) {
                _ if is_plural_number => {}
                None => best = Some(Found { length, tags: phrase.tags.clone(), form }),
                // "Allowed" is listed as a verb, and has the sense of "allow" too.
                Some(best) if best.length == length && best.tags == [Tag::Role(Role::Verb)] => {
                    best.tags.extend(phrase.tags.iter().filter(|it| matches!(it, Tag::Sense(..))));
                }
                Some(_) => {}
            }
        }
        best
    }
}

fn load(text: &'static str) -> Vocabulary {
    let mut phrases: HashMap<String, Vec<Phrase>> = HashMap::new();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let entry = line.split_once(": ").and_then(|(name, list)| Some((tag(name)?, list)));
        let (tag, list) = entry.expect("the built-in word lists are checked by the tests");
        for phrase in list.split_whitespace() {
            let words = split(&phrase.replace('_', " "));
            let mut words = words.into_iter().map(|token| token.word);
            let all = phrases.entry(words.next().unwrap_or_default()).or_default();
            let rest: Vec<String> = words.collect();
            match all.iter_mut().find(|known| known.rest == rest) {
                Some(known) => known.tags.push(tag),
                None => all.push(Phrase { rest, tags: vec![tag] }),
            }
        }
    }
    for all in phrases.values_mut() {
        all.sort_by_key(|phrase| std::cmp::Reverse(phrase.rest.len()));
    }
    Vocabulary(phrases)
}

fn tag(name: &'static str) -> Option<Tag> {
    use serde::de::{Deserialize, value};
    let unit = |measures, size: &str| Some(Unit { measures, size: size.parse().ok()? });
    Some(match name.split(' ').collect::<Vec<_>>()[..] {
        ["number", value] => Tag::Number(value.parse().ok()?),
        ["ordinal", value] => Tag::Ordinal(value.parse().ok()?),
        ["scale", value] => Tag::Scale(value.parse().ok()?),
        ["fraction", parts] => Tag::Fraction(1.0 / parts.parse::<f64>().ok()?),
        ["unit", measures, size] => Tag::Unit(unit(measures, size)?),
        ["amount", value, measures, size] => {
            Tag::Amount(value.parse().ok()?, unit(measures, size)?)
        }
        ["every", measures, size] => Tag::Every(unit(measures, size)?),
        ["month", number] => Tag::Month(number.parse().ok()?),
        ["days", days] => Tag::Days(days.bytes().fold(0, |all, day| all | 1 << (day - b'1'))),
        ["at_least"] => Tag::Bound(Bound::AtLeast),
        ["at_most"] => Tag::Bound(Bound::AtMost),
        ["over"] => Tag::Bound(Bound::Over),
        ["under"] => Tag::Bound(Bound::Under),
        ["up_to"] => Tag::Bound(Bound::UpTo),
        ["same", sense] => Tag::Sense(sense, Sign::Same),
        ["opposite", sense] => Tag::Sense(sense, Sign::Opposite),
        ["lacking", sense] => Tag::Sense(sense, Sign::Lacking),
        ["denied", sense] => Tag::Sense(sense, Sign::Denied),
        ["one_of", class, member] => Tag::OneOf(class, member),
        [role] => {
            Tag::Role(Role::deserialize(value::StrDeserializer::<value::Error>::new(role)).ok()?)
        }
        _ => return None,
    })
}
