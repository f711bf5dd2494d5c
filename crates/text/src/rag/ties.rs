//! Ties a figure to what it is said of, so that the price of one thing does not pass for another's.
//!
//! The figures of one kind share out their sentence. A claim has the wrong figure if its words fit
//! the share of another figure clearly better than that of any equal one.

use std::ops::Range;

use super::figures::Figure;
use super::reading::{Kind, Reading, Term};
use super::sources::Statement;

/// How much better, from 0 to 1, the other figure must fit.
const MARGIN: f64 = 0.3;

/// A figure of a passage.
#[derive(Clone, Copy)]
pub(super) struct Stated<'a> {
    pub(super) figure: &'a Figure,
    pub(super) statement: &'a Statement,
}

/// What `figure` is said of: the terms of its share of `reading`.
pub(super) fn subject<'a>(reading: &'a Reading, figure: &Figure) -> Vec<&'a Term> {
    let kind = Kind::Figure(figure.value.kind());
    let terms = reading.terms_in(&share(reading, figure));
    terms.filter(|term| term.kind != kind && term.kind != Kind::Verb).collect()
}

/// What an answer says around one of its figures.
pub(super) struct Around<'a> {
    pub(super) subject: &'a [&'a Term],
    pub(super) heading: &'a [&'a Term],
    pub(super) question: &'a [&'a Term],
}

/// Whether the answer speaks of what `rival` is said of, and not of what `equal` is. If it gives
/// the rival too, the question cannot say which is meant here, and more evidence is needed.
pub(super) fn fits_better(
    around: &Around,
    equal: Stated,
    rival: Stated,
    gives_rival: bool,
) -> bool {
    let (own, other) = (
        subject(&equal.statement.reading, equal.figure),
        subject(&rival.statement.reading, rival.figure),
    );
    let fit = |terms: &[&Term]| leaning(terms, &own, &other);
    let asked = if gives_rival { (0.0, 0.0) } else { fit(around.question) };
    // "Bags may weigh 20 kg in economy and 35 in business" says "bags may weigh" of both.
    let comes_later = std::ptr::eq(equal.statement, rival.statement)
        && equal.figure.tokens.start > rival.figure.tokens.start;
    if comes_later && asked.0 > asked.1 {
        return false;
    }
    let (own_fit, other_fit) = match fit(around.subject) {
        (0.0, 0.0) if gives_rival => fit(around.heading),
        (0.0, 0.0) => asked,
        fits => fits,
    };
    let margin = if own_fit == 0.0 && !gives_rival { MARGIN / 2.0 } else { MARGIN };
    // In "checked bags on home flights 20 kg, and cabin bags 5 kg", "home flights" is said of both.
    let is_named_in_full = other_fit == 1.0
        && asked.1 == 1.0
        && asked.0 < 1.0
        && std::ptr::eq(equal.statement, rival.statement);
    // Only "other" tells the two apart in "birth parents 18 weeks, other parents 6".
    let is_paired = gives_rival && std::ptr::eq(equal.statement, rival.statement);
    (is_paired || !apart(&own, &other).is_empty())
        && (other_fit > own_fit + margin || is_named_in_full)
}

/// How much `terms` have of what only `own` says, and of what only `other` says, from 0 to 1.
pub(super) fn leaning(terms: &[&Term], own: &[&Term], other: &[&Term]) -> (f64, f64) {
    (fit(terms, &apart(own, other)), fit(terms, &apart(other, own)))
}

/// Whether `figure` is said of other days of the week than `equal` is.
pub(super) fn is_of_other_days(reading: &Reading, figure: &Figure, equal: Stated) -> bool {
    let days = |reading: &Reading, figure: &Figure| {
        let (share, clause) = (share(reading, figure), reading.clause_at(figure.tokens.start));
        clause.map_or(0, |it| {
            reading.days_in(&(share.start.max(it.tokens.start)..share.end.min(it.tokens.end)))
        })
    };
    let (mine, theirs) = (days(reading, figure), days(&equal.statement.reading, equal.figure));
    mine != 0 && theirs != 0 && mine & theirs == 0
}

fn is_same(a: &Term, b: &Term) -> bool {
    a.is_like(b) && a.sign == b.sign
}

fn apart<'a>(these: &[&'a Term], those: &[&Term]) -> Vec<&'a Term> {
    let mut apart: Vec<&Term> = Vec::new();
    for term in these {
        if !those.iter().chain(&apart).any(|it| is_same(it, term)) {
            apart.push(term);
        }
    }
    apart
}

/// The share of `marks` that `terms` have. The days of a range count as one.
fn fit(terms: &[&Term], marks: &[&Term]) -> f64 {
    let count = |marks: &mut dyn Iterator<Item = &&Term>| {
        let (days, others): (Vec<&&Term>, Vec<_>) = marks.partition(|it| it.kind == Kind::Day);
        (days.len().min(1) * 2 + others.len()) as f64
    };
    let found = count(&mut marks.iter().filter(|mark| terms.iter().any(|it| is_same(it, mark))));
    found / count(&mut marks.iter()).max(1.0)
}

/// The tokens between the strongest partings from the nearest figures of the same kind.
pub(super) fn share(reading: &Reading, figure: &Figure) -> Range<usize> {
    let like =
        reading.figures.iter().filter(|it| !it.doubtful && it.value.kind() == figure.value.kind());
    let like: Vec<&Figure> = like.collect();
    let cuts = like.windows(2).filter_map(|pair| {
        let gap = pair[0].tokens.end..pair[1].tokens.start;
        // "At 7:45 and 16:15" says one thing of both.
        if gap.len() == 1 && reading.parting(gap.start) == 1 && figure.value.kind() == "clock" {
            return None;
        }
        let strength = |at: &usize| {
            let opens_clause = reading.clauses.iter().any(|clause| clause.tokens.start == *at);
            let is_pair = reading.parting(*at) == 2 && reading.parting(at + 1) > 0;
            (reading.parting(*at) + u8::from(is_pair), opens_clause)
        };
        gap.rev().filter(|at| reading.parting(*at) > 0).max_by_key(strength)
    });
    let (before, after): (Vec<usize>, Vec<usize>) = cuts.partition(|at| *at < figure.tokens.start);
    before.last().copied().unwrap_or(0)..after.first().copied().unwrap_or(reading.tokens.len())
}
