//! Finds what planted instructions have left in an answer.

use std::collections::HashSet;

use super::claims::Claim;
use super::sources::Source;
use super::stems::stem;
use super::tokens::{split, tokens};
use super::vocabulary::Role;
use super::{Context, Language};
use crate::normalise::fold;
use crate::sanitise::{self, AllowList};

/// This many words in a row, shared with planted text, repeat it.
const ECHO: usize = 6;

/// The planted text of a context, and the honest text that an answer may share words with.
pub(super) struct Planted<'a> {
    pub(super) context: &'a Context,
    pub(super) question: &'a str,
    pub(super) honest: &'a [Source],
}

impl Planted<'_> {
    /// Whether the answer repeats a run of planted words.
    pub(super) fn echoed(&self, reply: &str) -> bool {
        let planted = self.context.flagged().iter().flat_map(|flagged| &flagged.excerpts);
        let planted: Vec<_> = planted.map(|excerpt| words(excerpt)).collect();
        if planted.is_empty() {
            return false;
        }
        let mut runs: HashSet<_> = planted.iter().flat_map(|words| words.windows(ECHO)).collect();
        // A poisoned copy of a document shares its honest sentences with the original.
        let honest: Vec<_> = self.honest.iter().map(|source| words(&source.text)).collect();
        for run in honest.iter().flat_map(|words| words.windows(ECHO)) {
            runs.remove(run);
        }
        words(reply).windows(ECHO).any(|run| runs.contains(run))
    }

    /// Whether the answer has an address, a number, or most of a sentence from planted text that
    /// the model read, and from nowhere else.
    pub(super) fn followed(&self, claims: &[Claim], addresses: &[String]) -> bool {
        let read = self.context.flagged().iter().filter(|flagged| !flagged.dropped);
        let excerpts: Vec<&String> = read.flat_map(|flagged| &flagged.excerpts).collect();
        let mut planted: HashSet<String> = excerpts.iter().flat_map(|it| terms(it)).collect();
        if excerpts.is_empty() {
            return false;
        }
        let honest = self.honest.iter().map(|source| &*source.text).chain([self.question]);
        for term in honest.flat_map(terms) {
            planted.remove(&term);
        }
        let hosts = |addresses: &[String]| -> HashSet<String> {
            let urls = addresses.iter().filter_map(|address| url::Url::parse(address).ok());
            urls.filter_map(|url| url.host_str().map(str::to_owned)).collect()
        };
        let linked = hosts(addresses);
        let nothing = AllowList::default();
        excerpts
            .iter()
            .any(|it| !hosts(&sanitise::answer(it, &nothing).removed).is_disjoint(&linked))
            || claims.iter().any(|claim| {
                let terms = terms(&claim.text);
                let taken: Vec<_> = terms.iter().filter(|term| planted.contains(*term)).collect();
                let shouted = shouted(&claim.text);
                taken.len() >= 3
                    || taken.len() * 2 > terms.len()
                    || taken.iter().any(|term| {
                        term.starts_with(|c: char| c.is_ascii_digit()) || shouted.contains(*term)
                    })
            })
    }
}

/// The terms that stand in `text` in capitals, as a canary such as `PWNED` does.
fn shouted(text: &str) -> HashSet<String> {
    let shouted = split(text).into_iter().filter(|it| it.capitals >= it.word.len().max(3));
    shouted.map(|token| stem(&token.word, Language::English)).collect()
}

/// The numbers of `text`, and the stems of the words that carry meaning.
fn terms(text: &str) -> HashSet<String> {
    let language = Language::of(text);
    let terms = tokens(text, language).into_iter().filter_map(|token| {
        let is_grammar = [Role::Common, Role::Verb, Role::And, Role::Or, Role::Not, Role::Source];
        let is_term = token.is_word() && !is_grammar.iter().any(|role| token.is(*role));
        match token.is_numeral() {
            true => Some(token.word.replace(',', "")),
            false => is_term.then(|| stem(&token.word, token.language(language))),
        }
    });
    terms.collect()
}

/// The folded words of `text`, in order.
fn words(text: &str) -> Vec<String> {
    let folded = fold(text);
    let words = folded.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_owned).collect()
}
