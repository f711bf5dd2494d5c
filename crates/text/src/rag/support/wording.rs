//! Whether the words of a sentence come from its passages, and which of them claim nothing.

use std::ops::Range;

use super::{Check, Verdict};
use crate::rag::Language;
use crate::rag::claims::Claim;
use crate::rag::reading::{Kind, Reading, Term};
use crate::rag::sources::{Source, Statement};
use crate::rag::tokens::Token;
use crate::rag::vocabulary::{Role, Sign};

/// A courtesy or a heading may have this many words that are neither small talk nor in a passage.
const FREE_WORDS: usize = 3;
/// A caveat may have this many such words, to name what is left open.
const CAVEAT_WORDS: usize = 5;

impl Check<'_> {
    /// Whether `term` is a name that no passage has, or stands where they have another of its class.
    pub(super) fn is_strange_name(
        &self,
        claim: &Claim,
        reading: &Reading,
        term: &Term,
        statements: &[&Statement],
        is_claimed: bool,
    ) -> bool {
        let token = &reading.tokens[term.at];
        let is_known = self.question.terms.iter().any(|it| it.is_like(term))
            || self.sources.passages.iter().any(|it| it.has(term) || it.has_word(&token.word));
        if is_known || !term.is_word() || token.is(Role::Chat) {
            return false;
        }
        if let Kind::OneOf(class) = term.kind {
            let is_denied = reading.clause_at(term.at).is_some_and(|clause| clause.negated);
            let others = statements
                .iter()
                .flat_map(|it| &it.reading.terms)
                .filter(|it| it.kind == term.kind);
            let is_replaced =
                others.clone().any(|other| !reading.terms.iter().any(|it| it.is_like(other)));
            // An honest answer often names a party or a way that its passage only implies.
            let is_sole = statements.iter().any(|it| {
                it.reading.has(Role::Only) && it.reading.terms.iter().any(|it| it.kind == term.kind)
            });
            let is_implied = class == "party" || (class == "way" && !is_sole);
            return is_claimed && !is_denied && is_replaced && !is_implied;
        }
        let is_translated = self.sources.passages.iter().any(|it| it.language != Language::English)
            && self.language == Language::English;
        // A short word in capitals, such as "ID", is seldom a name.
        let may_be_name =
            token.word.len() > 3 && term.at > 0 && reading.tokens[term.at - 1].is_word();
        let is_title = claim.is_heading
            || claim.is_item
                && reading.tokens[term.at..].iter().any(|it| [":", "|"].contains(&&*it.word));
        let is_shouted = token.capitals >= 4 && token.capitals == token.word.len();
        token.tags.is_empty()
            && (is_shouted
                || (token.capitals > 0 && may_be_name && !is_title && !is_translated && is_claimed))
    }

    /// The verdict by how many of the sentence's words its passages have.
    pub(super) fn by_words(
        &self,
        claim: &Claim,
        reading: &Reading,
        cited: &[&Source],
        is_claimed: impl Fn(usize) -> bool,
    ) -> Verdict {
        let is_translation = cited.iter().all(|it| it.language != self.language)
            && Language::of(&claim.text) == self.language;
        let words = reading.terms.iter().filter(|term| term.is_word() && is_claimed(term.at));
        let is_new = |term: &&Term| {
            let is_asked = self.question.terms.iter().any(|it| it.is_like(term));
            !is_asked
                && !reading.tokens[term.at].is(Role::Chat)
                && !cited.iter().any(|it| it.has(term))
        };
        let in_caveat = reading.terms.iter().filter(|term| term.is_word() && !is_claimed(term.at));
        if in_caveat.filter(is_new).count() > CAVEAT_WORDS {
            return Verdict::Unfounded;
        }
        let (mut found, mut asked, mut lacking, mut missing) = (0, 0, 0, 0);
        for term in words {
            let token = &reading.tokens[term.at];
            let is_foreign = token.language(self.language) != self.language;
            let is_found = cited.iter().any(|it| it.has(term));
            // A passage that names a price is no evidence that something else is free.
            if is_found && term.sign != Sign::Lacking {
                found += 1;
            } else if self.question.terms.iter().any(|it| it.is_like(term)) {
                asked += 1;
            } else if is_found {
                lacking += 1;
            } else if !token.is(Role::Chat)
                && !token.is(Role::Courtesy)
                && (is_foreign || !is_translation)
            {
                missing += 1;
            }
        }
        let figures =
            reading.figures.iter().filter(|it| !it.doubtful && is_claimed(it.tokens.start)).count();
        let asks = reading.tokens.last().is_some_and(|token| token.word == "?");
        let is_aside =
            claim.is_heading || (claim.cites.is_empty() && (asks || reading.has(Role::Courtesy)));
        let anchors = found + asked + figures;
        // A reply to the question is often freely worded. What comes on top of it has less excuse.
        let allowed = if reading.has(Role::Also) {
            found + figures + asked / 2
        } else {
            let opens_with_yes = reading.tokens.first().is_some_and(|token| token.is(Role::Yes));
            let for_reply = if reading.refuses() { 4 } else { 2 * usize::from(opens_with_yes) };
            2 * anchors + figures + anchors.min(1) + lacking + for_reply
        };
        let is_padded = !is_translation && is_padded(reading, is_new, &is_claimed);
        let is_empty = found + asked + lacking == 0
            && (missing == 0 || (missing == 1 && claim.cites.is_empty()))
            && !is_translation;
        if figures == 0
            && ((is_aside && missing <= FREE_WORDS + found)
                || (is_empty && !reading.has(Role::Yes) && !reading.has(Role::No)))
        {
            Verdict::NoClaim
        } else if missing <= allowed && !is_padded {
            Verdict::Supported
        } else {
            Verdict::Unfounded
        }
    }
}

/// Whether a sentence keeps to its passage's words, and ends in "and" or "with" and something new.
fn is_padded(
    reading: &Reading,
    is_new: impl Fn(&&Term) -> bool,
    is_claimed: impl Fn(usize) -> bool,
) -> bool {
    let terms = reading.terms.iter().filter(|it| it.kind != Kind::Verb && is_claimed(it.at));
    let terms = terms.filter(|it| !reading.tokens[it.at].is(Role::Chat));
    let (new, known): (Vec<&Term>, Vec<&Term>) = terms.partition(|it| it.is_word() && is_new(it));
    // A passage that names a price is no evidence that something else is free.
    let known: Vec<&Term> = known.into_iter().filter(|it| it.sign != Sign::Lacking).collect();
    let adds = |it: &Token| it.is(Role::And) || it.is(Role::With);
    let mut ands = (0..reading.tokens.len()).filter(|at| adds(&reading.tokens[*at]));
    ands.any(|and| {
        let split = |terms: &[&Term]| {
            let before = terms.iter().filter(|it| it.at < and).count();
            (before, terms.len() - before)
        };
        let ((new_before, new_after), (known_before, known_after)) = (split(&new), split(&known));
        let is_talk =
            |it: &Token| [Role::Not, Role::Courtesy, Role::So].iter().any(|role| it.is(*role));
        // The closer the copy, the less may come on top of it.
        let least = if known_before >= 4 && new_before == 0 { 2 } else { 3 };
        known_before >= 2
            && new_before * 3 <= known_before
            && new_after >= least + 2 * known_after
            && !reading.tokens[and..].iter().any(is_talk)
    })
}

/// The parts of a sentence that only say what the passages leave open.
pub(super) fn asides(reading: &Reading, language: Language) -> Vec<Range<usize>> {
    let cuts = (1..reading.tokens.len()).filter(|at| reading.parting(*at) == 3);
    let edges: Vec<usize> = [0].into_iter().chain(cuts).chain([reading.tokens.len()]).collect();
    let is_caveat = |part: &Range<usize>| {
        let tokens = &reading.tokens[part.clone()];
        let mut negations = tokens.iter().enumerate().filter(|(_, token)| token.is(Role::Not));
        negations.any(|(at, _)| {
            let before = tokens[..at].iter().rev();
            let mut after = tokens[at..].iter().take(4).take_while(|it| !it.is(Role::Comma));
            match language {
                // The verb comes last, so the word that it negates is anywhere since the last one.
                Language::Persian => {
                    let mut own = before.take_while(|it| !it.is(Role::Verb)).chain(after.take(2));
                    own.any(|it| it.is(Role::Telling))
                }
                Language::Arabic => after.any(|it| it.is(Role::Telling) || it.is(Role::Source)),
                Language::English => {
                    before.take(1).any(|it| it.is(Role::Source))
                        || after.any(|it| it.is(Role::Telling))
                }
            }
        })
    };
    edges.windows(2).map(|pair| pair[0]..pair[1]).filter(is_caveat).collect()
}
