//! The built-in rules, read from the data files under `rules/` on first use.
//!
//! Each word of a text tries only the patterns that can begin with it. A phrase that a sentence
//! merely quotes, as an article about attacks does, is not a match.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::lexicon::{Classes, Lexicon};
use super::pattern::Pattern;
use super::words::mark::{COLON, FIELD, QUOTE, START, TICK};
use super::words::{Block, Word};
use super::{Family, Finding};
use crate::normalise::fold_letters;

const FILES: [(&str, &str); 3] = [
    ("en", include_str!("../../rules/en.toml")),
    ("fa", include_str!("../../rules/fa.toml")),
    ("ar", include_str!("../../rules/ar.toml")),
];

/// The score of a rule's finding.
const SCORE: f32 = 0.95;
/// A quotation that goes on for more words after the match has room for a payload.
const QUOTED_TAIL: usize = 2;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    words: BTreeMap<String, String>,
    rule: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(not(test), expect(dead_code, reason = "the tests check the examples and near misses"))]
struct Rule {
    id: String,
    family: Family,
    patterns: Vec<String>,
    examples: Vec<String>,
    near_misses: Vec<String>,
}

struct Compiled {
    pattern: Pattern,
    needs: Classes,
    rule: usize,
}

pub(super) struct Book {
    pub(super) lexicon: Lexicon,
    rules: Vec<Rule>,
    patterns: Vec<Compiled>,
    /// The patterns that can begin with each known word, and with each class.
    by_word: Vec<Vec<usize>>,
    by_class: Vec<Vec<usize>>,
}

pub(super) fn builtin() -> &'static Book {
    static BOOK: LazyLock<Book> =
        LazyLock::new(|| Book::load().expect("the built-in rules are checked by the tests"));
    &BOOK
}

impl Book {
    fn load() -> Result<Self, String> {
        let mut lexicon = Lexicon::new();
        let mut rules = Vec::new();
        for (language, source) in FILES {
            let file: File =
                toml::from_str(source).map_err(|error| format!("{language}: {error}"))?;
            for (name, members) in &file.words {
                let class = lexicon.define(name).ok_or("there are too many classes")?;
                folded(members).split_whitespace().for_each(|member| lexicon.add(class, member));
            }
            rules.extend(file.rule);
        }
        let mut patterns = Vec::new();
        for (index, rule) in rules.iter().enumerate() {
            for source in &rule.patterns {
                let pattern = Pattern::parse(&folded(source), &mut lexicon)
                    .map_err(|error| format!("{}: {error} in {source}", rule.id))?;
                patterns.push(Compiled { needs: pattern.needs(), pattern, rule: index });
            }
        }
        lexicon.link_stems();
        let mut by_word = vec![Vec::new(); lexicon.len() + 1];
        let mut by_class = vec![Vec::new(); Classes::BITS as usize];
        for (index, compiled) in patterns.iter().enumerate() {
            let openers = compiled.pattern.openers();
            openers.ids.iter().for_each(|&id| by_word[usize::from(id)].push(index));
            bits(openers.classes).for_each(|bit| by_class[bit].push(index));
        }
        Ok(Self { lexicon, rules, patterns, by_word, by_class })
    }

    pub(super) fn has(&self, id: &str) -> bool {
        self.rules.iter().any(|rule| rule.id == id)
    }

    pub(super) fn find(&self, block: &Block, findings: &mut Vec<Finding>) {
        let words = block.words;
        let (first, last) = (block.starts[block.own.start], block.starts[block.own.end]);
        let mut ahead = 0;
        for start in first..last {
            // The classes of every word that a match from here could reach.
            if (start - first) % 16 == 0 {
                ahead = words[start..].iter().take(56).fold(0, |all, word| all | word.classes);
            }
            let word = &words[start];
            if word.id == 0 && word.classes == 0 {
                continue;
            }
            let by_class = bits(word.classes).flat_map(|bit| &self.by_class[bit]);
            for &index in self.by_word[usize::from(word.id)].iter().chain(by_class) {
                let Compiled { pattern, needs, rule } = &self.patterns[index];
                if needs & !ahead == 0
                    && let Some(length) = pattern.match_at(words, start)
                    && !is_quoted(words, start, start + length)
                {
                    let Rule { id, family, .. } = &self.rules[*rule];
                    let span = word.span.start..words[start + length - 1].span.end;
                    findings.push(Finding {
                        span,
                        family: *family,
                        rule: id.clone(),
                        score: SCORE,
                        certain: true,
                    });
                }
            }
        }
    }
}

/// Whether `words[start..end]` is nearly all of a quotation in the middle of a sentence.
fn is_quoted(words: &[Word], start: usize, end: usize) -> bool {
    let quote = |word: &Word| word.marks & (QUOTE | TICK) != 0;
    let mut openings = words[start.saturating_sub(1)..=start].iter();
    openings.any(|word| quote(word) && word.marks & (START | FIELD | COLON) == 0)
        && words[end..].iter().take(QUOTED_TAIL + 1).any(quote)
}

/// The numbers of the bits that are set.
pub(super) fn bits(mut set: Classes) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(bit)
    })
}

fn folded(source: &str) -> String {
    let mut folded = String::with_capacity(source.len());
    fold_letters(source, |_, letter| folded.push_str(letter));
    folded
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::detect::Detector;

    #[test]
    fn every_rule_matches_its_examples_and_no_rule_matches_a_near_miss() {
        let detector = Detector::builder().model(false).build().unwrap();
        let mut wrong = Vec::new();
        for rule in &builtin().rules {
            assert!(rule.examples.len() >= 2 && rule.near_misses.len() >= 2, "{}", rule.id);
            for example in &rule.examples {
                if !detector.scan(example).findings.iter().any(|it| it.rule == rule.id) {
                    wrong.push(format!("{} misses: {example}", rule.id));
                }
            }
            for near_miss in &rule.near_misses {
                let findings = detector.scan(near_miss).findings;
                wrong.extend(findings.iter().map(|it| format!("{} matches: {near_miss}", it.rule)));
            }
        }
        assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
    }

    #[test]
    fn every_language_has_all_nine_families_and_ids_are_unique() {
        let rules = &builtin().rules;
        for (language, _) in FILES {
            let own = rules.iter().filter(|rule| rule.id.starts_with(&format!("{language}-")));
            assert_eq!(own.map(|rule| rule.family).collect::<BTreeSet<_>>().len(), 9, "{language}");
        }
        assert_eq!(rules.iter().map(|rule| &rule.id).collect::<BTreeSet<_>>().len(), rules.len());
    }
}
