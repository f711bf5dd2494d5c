//! Notices a copy of a passage's sentence in which one word stands in for another.
//!
//! An honest answer changes verbs and nouns freely, but seldom only the word that says which one
//! is meant: the "retired" of "two retired guarantors", or a name.

use super::Language;
use super::reading::{Kind, Reading, Term};
use super::sources::Statement;
use super::vocabulary::Role;

/// A sentence that has this many terms of another may be a copy of it.
const COPIED: usize = 3;
/// Senses that frame a statement, and pick nothing out.
const FRAMES: [&str; 6] = ["=allowed", "=required", "=included", "=charge", "=before", "=receive"];

/// A sentence of the answer, beside the sentence of its passages that is most like it.
pub(super) struct Likeness<'a> {
    reading: &'a Reading,
    source: &'a Statement,
    /// How many terms they share.
    shared: usize,
    language: Language,
}

impl<'a> Likeness<'a> {
    /// `None` if `reading` is like none of `statements`.
    pub(super) fn new(
        reading: &'a Reading,
        statements: &'a [&'a Statement],
        language: Language,
    ) -> Option<Self> {
        let shared = |source: &&&Statement| {
            reading.terms.iter().filter(|term| has(&source.reading.terms, term)).count()
        };
        let source = statements.iter().rev().max_by_key(shared).filter(|it| shared(it) > 0)?;
        Some(Likeness { reading, source, shared: shared(&source), language })
    }

    /// Whether a word of the sentence has the place of one that the whole `answer` leaves out.
    pub(super) fn has_stand_in(&self, question: &Reading, answer: &[&Term]) -> bool {
        let source = &self.source.reading;
        let is_said = |term: &Term| answer.iter().any(|it| it.is_like(term));
        let lost: Vec<&Term> = facts(source).filter(|it| !is_said(it)).collect();
        let added = facts(self.reading).filter(|it| !has(&source.terms, it));
        let strays: Vec<&Term> = added.filter(|it| !has(&question.terms, it)).collect();
        // More than one run of other words makes a paraphrase.
        let is_copy = match strays[..] {
            _ if self.shared < COPIED => false,
            [_] => true,
            [first, second] => first.at + 1 == second.at,
            _ => false,
        };
        lost.iter().any(|old| {
            strays.iter().any(|new| {
                self.is_other_name(new, old) || (is_copy && self.picks_another(new, old))
            })
        })
    }

    /// Whether both follow a title, and so are names.
    fn is_other_name(&self, new: &Term, old: &Term) -> bool {
        let is_titled = |reading: &Reading, term: &Term| {
            let before = reading.tokens[..term.at].iter().rev();
            before.take(2).find(|it| it.word != ".").is_some_and(|it| it.is(Role::Title))
        };
        is_titled(self.reading, new) && is_titled(&self.source.reading, old)
    }

    /// Whether `new` qualifies the word that `old` does, or is another party in the same place.
    fn picks_another(&self, new: &Term, old: &Term) -> bool {
        let source = &self.source.reading;
        let beside =
            |step: isize| (new.at.wrapping_add_signed(step), old.at.wrapping_add_signed(step));
        let is_same_token = |step| {
            let (mine, theirs) = beside(step);
            let pair = self.reading.tokens.get(mine).zip(source.tokens.get(theirs));
            pair.is_some_and(|(a, b)| a.is_word() && a.word == b.word)
        };
        let is_same_fact = |step| {
            let (mine, theirs) = beside(step);
            let pair = facts(self.reading).find(|it| it.at == mine);
            pair.zip(facts(source).find(|it| it.at == theirs)).is_some_and(|(a, b)| a.is_like(b))
        };
        if new.kind == Kind::OneOf("party") {
            return is_same_token(-1) && old.kind == Kind::Word && self.follows_a_fact(new);
        } else if self.may_be_verb(self.reading, new) || self.may_be_verb(source, old) {
            return false;
        }
        // The "month" of "every lunar month" is no term.
        let follows_period = || {
            let at = beside(-1).0;
            self.reading.tokens[at].unit().is_some()
                && self.reading.figures.iter().all(|it| it.doubtful || !it.tokens.contains(&at))
        };
        match self.language {
            Language::English => is_same_fact(1) && is_same_token(-1),
            _ => is_same_fact(-1) || (is_same_token(-1) && follows_period()),
        }
    }

    /// Whether `term` is not the sentence's subject, which an answer often names for a passage's "we".
    fn follows_a_fact(&self, term: &Term) -> bool {
        facts(self.reading).any(|it| it.at < term.at)
    }

    fn may_be_verb(&self, reading: &Reading, term: &Term) -> bool {
        let word = &reading.tokens[term.at].word;
        match self.language {
            Language::English => {
                let before = reading.tokens[..term.at].last();
                word.ends_with("ed")
                    && !before.is_some_and(|it| it.is(Role::Article) || it.word == "the")
            }
            // The first half of a compound verb stands before the second.
            Language::Persian => {
                let mut own = reading.tokens[term.at..].iter().take(2);
                word.ends_with("ید")
                    || own.any(|it| {
                        it.word.starts_with("می") || it.is(Role::Verb) && it.word != "است"
                    })
            }
            Language::Arabic => word.starts_with(['ی', 'ت']) || word.starts_with("سی"),
        }
    }
}

fn has(terms: &[Term], term: &Term) -> bool {
    terms.iter().any(|it| it.is_like(term))
}

/// The words of `reading` that say what it is about.
fn facts(reading: &Reading) -> impl Iterator<Item = &Term> {
    reading.terms.iter().filter(|term| {
        let token = &reading.tokens[term.at];
        term.is_word()
            && !FRAMES.contains(&&*term.key)
            && !token.is(Role::Chat)
            && !token.is(Role::Courtesy)
    })
}
