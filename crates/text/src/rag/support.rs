//! Gives each sentence of an answer its verdict, by holding it against the passages that it cites.
//!
//! It reads with word lists, and understands nothing. It compares figures by value and unit, ties
//! them to their subjects, and notices negations and listed opposites. It misses a wrong statement
//! that is made of the passage's own words in another order.

mod amounts;
mod wording;

use std::cell::Cell;

use serde::{Deserialize, Serialize};

use self::wording::asides;
use super::claims::Claim;
use super::figures::Figure;
use super::reading::{Clause, Reading, Term, read};
use super::sources::{Source, Sources, Statement};
use super::stand_ins::Likeness;
use super::vocabulary::Role;
use super::{Language, polarity, swaps};

/// How many of the answer's own figures a later sum or summary may draw on.
const REMEMBERED: usize = 24;
/// How many of the answer's terms are searched for a word that one sentence leaves out.
const MOST_TERMS: usize = 200;

/// What the check found in one sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "SentenceVerdict")]
pub enum Verdict {
    /// Its passages say so, as far as the check can tell.
    Supported,
    /// It claims nothing: a courtesy, a heading, or a note of what the passages leave open.
    NoClaim,
    /// Its passages lack an amount, a time or a date in it, and no simple sum gives it.
    WrongFigure,
    /// Its passages have the figure, but say it of something else.
    WrongSubject,
    /// Its passages say the opposite.
    Contradicted,
    /// Its passages lack a name in it, or most of its words.
    Unfounded,
    /// The judge found that its passages do not support it.
    Rejected,
}

impl Verdict {
    /// Whether the sentence may be shown as it is.
    pub fn passes(self) -> bool {
        matches!(self, Verdict::Supported | Verdict::NoClaim)
    }
}

/// The numbers of the passages that `claim` is held against, in order. One that cites none may
/// rest on any, since models often cite only at the end of a paragraph.
pub(super) fn held_against(claim: &Claim, count: usize) -> Vec<usize> {
    let mut cited: Vec<usize> =
        claim.cites.iter().copied().filter(|n| (1..=count).contains(n)).collect();
    cited.sort_unstable();
    cited.dedup();
    if cited.is_empty() { (1..=count).collect() } else { cited }
}

/// The verdict on each of `claims`, which are written in `language`.
pub(super) fn verdicts(
    question: &str,
    claims: &[Claim],
    language: Language,
    sources: &Sources,
) -> Vec<Verdict> {
    let readings: Vec<Vec<Reading>> = claims.iter().map(|it| read(&it.text, language)).collect();
    // A question is at the end of whatever the user pasted before it.
    let question = read(question, Language::of(question)).pop().unwrap_or_default();
    let said = readings.iter().flatten().flat_map(|reading| &reading.figures);
    let said = said.filter(|figure| !figure.doubtful).take(REMEMBERED).collect();
    let mut check = Check {
        question: &question,
        language,
        sources,
        terms: readings.iter().flatten().flat_map(|it| &it.terms).take(MOST_TERMS).collect(),
        said,
        settled: vec![],
        setting: vec![],
        sums: Cell::new(0),
    };
    // A closing "Sources:" opens no section.
    let has_sections = claims.iter().rev().skip(1).filter(|it| it.is_heading).count() > 1;
    // A total may come before its parts, so what fails is tried again when the rest is settled.
    let mut verdicts = vec![Verdict::WrongFigure; claims.len()];
    for _ in 0..3 {
        check.setting.clear();
        for ((claim, readings), verdict) in claims.iter().zip(&readings).zip(&mut verdicts) {
            if *verdict == Verdict::WrongFigure {
                let each: Vec<_> = readings.iter().map(|it| check.verdict(claim, it)).collect();
                let worst = each
                    .iter()
                    .find(|it| !it.passes())
                    .or(each.iter().find(|it| **it == Verdict::Supported));
                *verdict = worst.copied().unwrap_or(Verdict::NoClaim);
            }
            if claim.is_heading && has_sections {
                check.setting = readings.iter().take(1).flat_map(|it| &it.terms).collect();
            }
        }
    }
    verdicts
}

/// Whether one of `claims` says that the passages leave open something that `question` names.
pub(super) fn names_a_gap(question: &str, claims: &[Claim], language: Language) -> bool {
    let question = read(question, Language::of(question)).pop().unwrap_or_default();
    let is_asked = |term: &Term| term.is_word() && question.terms.iter().any(|it| it.is_like(term));
    claims.iter().flat_map(|claim| read(&claim.text, language)).any(|reading| {
        asides(&reading, language).iter().any(|aside| reading.terms_in(aside).any(is_asked))
    })
}

struct Check<'a> {
    question: &'a Reading,
    language: Language,
    sources: &'a Sources,
    /// The first terms of the answer.
    terms: Vec<&'a Term>,
    /// The first figures of the answer, right or wrong.
    said: Vec<&'a Figure>,
    /// The latest figures of the answer that were found right.
    settled: Vec<&'a Figure>,
    /// The terms of the last heading, in an answer that has several.
    setting: Vec<&'a Term>,
    sums: Cell<usize>,
}

impl<'a> Check<'a> {
    fn verdict(&mut self, claim: &Claim, reading: &'a Reading) -> Verdict {
        let cited = held_against(claim, self.sources.passages.len());
        let statements = self.sources.bearing_on(reading, &cited);
        let cited: Vec<&Source> = cited.iter().map(|n| &self.sources.passages[n - 1]).collect();
        let asides = asides(reading, self.language);
        let is_claimed = |at: usize| !asides.iter().any(|aside| aside.contains(&at));

        let mut faults = Vec::new();
        for figure in &reading.figures {
            if self.names_passage(reading, figure) {
                continue;
            }
            match self.fault_in(
                claim,
                reading,
                figure,
                &statements,
                is_claimed(figure.tokens.start),
            ) {
                Some(fault) => faults.push(fault),
                None if !figure.doubtful => {
                    self.settled.insert(0, figure);
                    self.settled.truncate(REMEMBERED);
                }
                None => {}
            }
        }
        if let Some(fault) = faults.first() {
            return *fault;
        }
        let asks = reading.tokens.last().is_some_and(|token| token.word == "?");
        // The "none" in one cell of a row is said of the other cells.
        let is_denying_row = claim.text.contains('|') && reading.has(Role::Not);
        let mut clauses = reading
            .clauses
            .iter()
            .filter(|it| is_claimed(it.tokens.start) && !asks && (it.negated || !is_denying_row));
        if clauses.any(|clause| polarity::is_reversed(reading, clause, &statements))
            || self.is_wrong_reply(reading, &statements)
            || statements.iter().any(|it| polarity::grants_too_much(reading, &it.reading))
        {
            return Verdict::Contradicted;
        }
        let mut claimed = reading.terms.iter().filter(|term| is_claimed(term.at) && !asks);
        if swaps::is_crossed(reading, &statements)
            || claimed.any(|term| swaps::stands_for_another(reading, term, &statements))
        {
            return Verdict::WrongSubject;
        }
        if reading.terms.iter().any(|term| {
            self.is_strange_name(claim, reading, term, &statements, is_claimed(term.at))
        }) {
            return Verdict::Unfounded;
        }
        let verdict = self.by_words(claim, reading, &cited, is_claimed);
        let has_stand_in = || {
            let said: Vec<&Term> = self.terms.iter().copied().chain(&reading.terms).collect();
            let likeness = Likeness::new(reading, &statements, self.language);
            likeness.is_some_and(|it| it.has_stand_in(self.question, &said))
        };
        if verdict == Verdict::Supported && asides.is_empty() && has_stand_in() {
            return Verdict::Unfounded;
        }
        verdict
    }

    /// Whether a bare "yes" or "no" gets the question wrong.
    fn is_wrong_reply(&self, reading: &Reading, statements: &[&Statement]) -> bool {
        let [clause] = &self.question.clauses[..] else { return false };
        let Some(first) = reading.tokens.first() else { return false };
        let is_bare = reading.terms.is_empty()
            && !clause.negated
            && (first.is(Role::Yes) || first.is(Role::No));
        let meant = Clause { negated: first.is(Role::No), ..clause.clone() };
        is_bare && polarity::is_reversed(self.question, &meant, statements)
    }
}
