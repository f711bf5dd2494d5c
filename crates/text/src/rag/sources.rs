//! The passages as the answer check reads them, and which of their sentences bear on a claim.

use std::collections::{HashMap, HashSet};

use super::claims::claims;
use super::figures::Value;
use super::reading::{Kind, Reading, Term, read};
use super::{Context, Language, Passage};

/// A claim is compared with at most this many sentences, so time is linear in the text.
const MOST_COMPARED: usize = 40;
/// A term leads to at most this many sentences. One that is commoner says little.
const MOST_LISTED: usize = 200;

/// What an answer may rightly be made of.
pub(super) struct Sources {
    pub(super) passages: Vec<Source>,
    sentences: Vec<Statement>,
    by_key: HashMap<String, Vec<usize>>,
}

/// A passage without its planted parts.
pub(super) struct Source {
    pub(super) text: String,
    pub(super) language: Language,
    keys: HashSet<String>,
}

/// A sentence of a passage.
pub(super) struct Statement {
    /// The number that cites its passage.
    pub(super) passage: usize,
    pub(super) reading: Reading,
    /// The terms of its heading, or else of the sentence before it.
    pub(super) setting: Vec<Term>,
}

impl Sources {
    pub(super) fn new(context: &Context) -> Sources {
        let mut sources = Sources { passages: vec![], sentences: vec![], by_key: HashMap::new() };
        for (passage, number) in context.passages().iter().zip(1..) {
            let text = honest_text(passage);
            let language = Language::of(&passage.text);
            let (mut keys, mut setting) = (HashSet::new(), Vec::new());
            for claim in claims(&unwrapped(&text), language) {
                for reading in read(&claim.text, language) {
                    let own: HashSet<String> = keys_of(&reading).collect();
                    for key in &own {
                        let listed = sources.by_key.entry(key.clone()).or_default();
                        listed.extend(
                            (listed.len() < MOST_LISTED).then_some(sources.sentences.len()),
                        );
                    }
                    keys.extend(own);
                    keys.extend(reading.tokens.iter().map(|token| token.word.clone()));
                    let next = (claim.is_heading || !claim.is_item).then(|| reading.terms.clone());
                    sources.sentences.push(Statement {
                        passage: number,
                        reading,
                        setting: setting.clone(),
                    });
                    setting = next.unwrap_or(setting);
                }
            }
            sources.passages.push(Source { text, language, keys });
        }
        sources
    }

    /// The sentences of the `cited` passages that share the most with `claim`.
    pub(super) fn bearing_on(&self, claim: &Reading, cited: &[usize]) -> Vec<&Statement> {
        let mut shares: HashMap<usize, usize> = HashMap::new();
        shares.extend((0..self.sentences.len().min(MOST_LISTED)).map(|index| (index, 0)));
        for key in keys_of(claim).collect::<HashSet<_>>() {
            let listed = self.by_key.get(&key).map_or(&[][..], Vec::as_slice);
            for index in listed {
                *shares.entry(*index).or_default() += MOST_LISTED / listed.len();
            }
        }
        let mut ranked: Vec<_> = shares.into_iter().collect();
        ranked.retain(|(index, _)| cited.binary_search(&self.sentences[*index].passage).is_ok());
        ranked.sort_unstable_by_key(|(index, share)| (std::cmp::Reverse(*share), *index));
        ranked.iter().take(MOST_COMPARED).map(|(index, _)| &self.sentences[*index]).collect()
    }
}

impl Source {
    pub(super) fn has(&self, term: &Term) -> bool {
        self.keys.contains(&term.key)
            || (self.keys.contains(&term.stem) && !matches!(term.kind, Kind::OneOf(_)))
    }

    pub(super) fn has_word(&self, word: &str) -> bool {
        self.keys.contains(word)
    }
}

fn keys_of(reading: &Reading) -> impl Iterator<Item = String> {
    let terms = reading.terms.iter().flat_map(|term| [term.key.clone(), term.stem.clone()]);
    let numbers = reading.figures.iter().map(|figure| match figure.value {
        Value::Amount(number, _) | Value::Date(number, _) => format!("#{number}"),
        other => format!("#{}", other.size()),
    });
    terms.chain(numbers)
}

fn honest_text(passage: &Passage) -> String {
    let (mut text, mut at) = (String::new(), 0);
    for span in &passage.suspect {
        text.extend([passage.text.get(at..span.start).unwrap_or_default(), "\n\n"]);
        at = span.end;
    }
    text + passage.text.get(at..).unwrap_or_default()
}

/// Joins the lines of a paragraph that was wrapped at a fixed width.
fn unwrapped(text: &str) -> String {
    let mut joined = String::with_capacity(text.len());
    let mut lines = text.lines().peekable();
    while let Some(line) = lines.next() {
        let next = lines.peek().and_then(|next| next.trim_start().chars().next());
        let is_full = line.chars().count() >= 60 && !line.contains('|');
        let goes_on = next.is_some_and(|c| c.is_lowercase() || (is_full && c.is_alphabetic()));
        let is_open = line.trim_end().ends_with(|c: char| c.is_alphanumeric() || ",،".contains(c));
        joined
            .extend([line, if goes_on && is_open && !line.starts_with('#') { " " } else { "\n" }]);
    }
    joined
}
