//! Whether one figure of an answer is right.

use super::{Check, REMEMBERED, Verdict};
use crate::rag::claims::Claim;
use crate::rag::figures::{Figure, Value};
use crate::rag::polarity;
use crate::rag::reading::{Reading, Term};
use crate::rag::sources::Statement;
use crate::rag::sums::{Operand, restates, works_out};
use crate::rag::ties::{Around, Stated, fits_better, is_of_other_days, leaning, share, subject};
use crate::rag::vocabulary::{Bound, Role, Sign, Tag};

/// How often a sum is searched for in one answer. The search is slow.
const MOST_SUMS: usize = 300;
/// A figure that the passages have more often than this is tied to no subject.
const MOST_EQUAL: usize = 6;

/// A figure of the answer, beside those of its passages.
struct Compared<'a> {
    reading: &'a Reading,
    figure: &'a Figure,
    equal: Vec<Stated<'a>>,
    others: Vec<Stated<'a>>,
    /// The others that it could be mistaken for.
    rivals: Vec<Stated<'a>>,
}

impl<'a> Compared<'a> {
    fn new(reading: &'a Reading, figure: &'a Figure, statements: &[&'a Statement]) -> Self {
        let stated = statements.iter().copied().flat_map(|statement| {
            statement.reading.figures.iter().map(move |figure| Stated { figure, statement })
        });
        let (equal, others): (Vec<Stated>, Vec<Stated>) =
            stated.partition(|it| figure.follows_from(it.figure));
        // A bare number is of the kind that the passage gives it.
        let kind = match (figure.value.kind(), equal.first()) {
            ("count", Some(equal)) => equal.figure.value.kind(),
            ("clock", Some(_)) if equal.iter().all(|it| it.figure.value.kind() == "count") => {
                "count"
            }
            (kind, _) => kind,
        };
        let is_rival = |other: &&Stated| {
            let is_beside = |equal: &Stated| {
                std::ptr::eq(equal.statement, other.statement)
                    || equal.figure.noun == other.figure.noun
            };
            let counts_alike = other.figure.noun == figure.noun || equal.iter().any(is_beside);
            !other.figure.doubtful
                && other.figure.value.kind() == kind
                && (kind != "count" || counts_alike)
        };
        let rivals = others.iter().filter(is_rival).take(REMEMBERED).copied().collect();
        Compared { reading, figure, equal, others, rivals }
    }

    fn counts_same(&self, stated: &Stated) -> bool {
        self.figure.noun.is_some() && stated.figure.noun == self.figure.noun
    }

    /// Whether it is "half" or the like, and the passages speak only of the whole.
    fn halves_the_whole(&self, statements: &[&Statement]) -> bool {
        let has_whole = |reading: &Reading| reading.terms.iter().any(|it| it.key == "=whole");
        let is_share = |figure: &Figure| figure.value.kind() == "percent";
        is_share(self.figure)
            && !has_whole(self.reading)
            && !self.others.iter().any(|it| is_share(it.figure))
            && statements.first().is_some_and(|it| has_whole(&it.reading))
    }

    /// Whether it is "a year" or the like, where the passages say "for each claim".
    fn has_other_rate(&self, statements: &[&Statement]) -> bool {
        let Some(per) = self.figure.per else { return false };
        let mut tokens = statements.iter().flat_map(|it| &it.reading.tokens);
        let is_per_thing = |it: &Stated| {
            let (reading, end) = (&it.statement.reading, it.figure.tokens.end);
            reading.terms_in(&(end + 1..end + 3)).any(|term| {
                reading.tokens[term.at - 1].is(Role::Per)
                    && !self.reading.terms.iter().any(|own| own.is_like(term))
            })
        };
        self.equal.iter().all(is_per_thing)
            && !tokens.any(|it| it.unit() == Some(per) || it.tags.contains(&Tag::Every(per)))
    }

    /// Whether the passages count this thing otherwise, and have this number only of other things.
    fn is_miscounted(&self) -> bool {
        let is_of_other_thing = |it: &Stated| {
            !self.counts_same(it) && (it.figure.noun.is_some() || it.figure.value.kind() != "count")
        };
        self.others.iter().any(|it| self.counts_same(it))
            && self.equal.iter().all(is_of_other_thing)
    }
}

impl Check<'_> {
    /// Whether `figure` is the 2 of "according to passage 2".
    pub(super) fn names_passage(&self, reading: &Reading, figure: &Figure) -> bool {
        let before = figure.tokens.start.checked_sub(1);
        before.is_some_and(|at| reading.tokens[at].is(Role::Source))
            && matches!(figure.value, Value::Amount(n, None) if n <= self.sources.passages.len() as f64)
    }

    /// What is wrong with `figure`, if anything.
    pub(super) fn fault_in(
        &self,
        claim: &Claim,
        reading: &Reading,
        figure: &Figure,
        statements: &[&Statement],
        is_claimed: bool,
    ) -> Option<Verdict> {
        let it = Compared::new(reading, figure, statements);
        let mut asked = self.question.figures.iter().filter(|it| !figure.is_stricter_than(it));
        let is_asked = asked.any(|asked| figure.value.follows_from(asked.value));
        let is_few = figure.value.kind() == "count" && figure.value.size() <= 10.0;
        // A heading counts the items under it, and a worked example has its own "two adults".
        let counts_items =
            is_few && (claim.is_heading || (reading.has(Role::Total) && figure.noun.is_some()));
        let is_wrong = if figure.doubtful || counts_items {
            let differs = |other: &Stated| {
                it.counts_same(other)
                    && !is_next_period(reading, figure, other.figure)
                    && !self.is_said(other)
                    && (!other.figure.doubtful || figure.value.size() > 1.0)
            };
            it.equal.is_empty()
                && !is_asked
                && (it.others.iter().any(differs) || it.halves_the_whole(statements))
        } else if let Value::Days(days) = figure.value {
            self.are_other_days(&it, days)
        } else if it.equal.is_empty() || it.is_miscounted() {
            let is_settled = self
                .settled
                .iter()
                .any(|settled| !std::ptr::eq(*settled, figure) && figure.follows_from(settled));
            match is_asked {
                true => is_claimed && self.takes_a_place(&it),
                false => {
                    !is_settled
                        && !self.is_incidental(&it)
                        && !self.is_restated(&it)
                        && !self.is_sum(reading, figure, &it.others)
                }
            }
        } else if it.equal.iter().all(|equal| polarity::is_other_limit(figure, equal.figure)) {
            return Some(Verdict::Contradicted);
        } else if it.has_other_rate(statements) {
            true
        } else {
            let is_misplaced = is_claimed && !is_asked && self.is_misplaced(claim, &it);
            return (is_misplaced && !self.is_sum(reading, figure, &[]))
                .then_some(Verdict::WrongSubject);
        };
        is_wrong.then_some(Verdict::WrongFigure)
    }

    fn is_said(&self, stated: &Stated) -> bool {
        self.said.iter().any(|said| said.follows_from(stated.figure))
    }

    /// Whether it is a small count, as in "two things" or "once", that displaces none of the passages'.
    fn is_incidental(&self, it: &Compared) -> bool {
        let (kind, size) = (it.figure.value.kind(), it.figure.value.size());
        let is_displaced = |other: &Stated| {
            (other.figure.value.kind() == kind && !other.figure.doubtful && !self.is_said(other))
                || it.counts_same(other)
        };
        ["count", "times"].contains(&kind) && size <= 3.0 && !it.others.iter().any(is_displaced)
    }

    /// Whether it says a figure of the passages in another way, and does not take that one's place.
    fn is_restated(&self, it: &Compared) -> bool {
        let own = subject(it.reading, it.figure);
        it.others.iter().filter(|other| restates(it.figure, other.figure)).any(|other| {
            let theirs = subject(&other.statement.reading, other.figure);
            let has_rival = it.rivals.iter().any(|rival| !self.is_said(rival));
            !has_rival || it.reading.has(Role::Total) || leaning(&own, &[], &theirs).1 < 0.4
        })
    }

    /// Whether nobody named one of `days`, or they stretch the range for which hours are given.
    fn are_other_days(&self, it: &Compared, days: u8) -> bool {
        let days_of = |figure: &Figure| if let Value::Days(days) = figure.value { days } else { 0 };
        let stated = it.equal.iter().chain(&it.others).map(|stated| days_of(stated.figure));
        let named =
            stated.chain(self.question.figures.iter().map(days_of)).fold(0, |all, days| all | days);
        let has_hours = it.reading.clause_at(it.figure.tokens.start).is_some_and(|clause| {
            it.reading.figures_in(&clause.tokens).any(|figure| figure.value.kind() == "clock")
        });
        let has_range = it.rivals.iter().any(|rival| days_of(rival.figure).count_ones() > 2);
        let is_stretched = has_hours && has_range && days.count_ones() > 2 && it.equal.is_empty();
        // "The weekend" is other days in other countries.
        let is_word =
            |figure: &Figure| figure.tokens.len() == 1 && days_of(figure).count_ones() > 1;
        // Opening days also say on which days it is closed.
        let is_closed = it.reading.clause_at(it.figure.tokens.start).is_some_and(|clause| {
            let mut terms = it.reading.terms_in(&clause.tokens);
            clause.negated || terms.any(|term| term.key == "=open" && term.sign == Sign::Opposite)
        });
        let is_unsaid = |rival: &Stated| is_word(rival.figure) && !self.is_said(rival);
        let is_loose = is_word(it.figure)
            && (is_closed || days.count_ones() > 2 || !it.rivals.iter().any(is_unsaid));
        let is_rest = has_range && is_closed && !has_hours && (days | named) == 0x7f;
        !is_loose && !is_rest && (days & !named != 0 || is_stretched)
    }

    /// Whether the user's own figure is affirmed in place of the passage's, and not just repeated.
    fn takes_a_place(&self, it: &Compared) -> bool {
        let own = subject(it.reading, it.figure);
        let is_replaced = |rival: &Stated| {
            let theirs = subject(&rival.statement.reading, rival.figure);
            let shared =
                theirs.iter().filter(|term| own.iter().any(|mine| mine.is_like(term))).count();
            rival.figure.bound == it.figure.bound && shared * 2 >= theirs.len().max(1)
        };
        let clause = it.reading.clause_at(it.figure.tokens.start);
        clause.is_none_or(|clause| !clause.negated && !clause.conditional)
            && !it.rivals.iter().any(|rival| self.is_said(rival))
            && it.rivals.iter().any(is_replaced)
    }

    /// Whether each equal figure of the passages is said of something else.
    fn is_misplaced(&self, claim: &Claim, it: &Compared) -> bool {
        let own = subject(it.reading, it.figure);
        let heading: Vec<&Term> = if claim.is_item { self.setting.clone() } else { vec![] };
        let asked: Vec<&Term> = self.question.terms.iter().collect();
        let around = Around { subject: &own, heading: &heading, question: &asked };
        // Nothing says which words go with which of two figures that no comma parts.
        let share = share(it.reading, it.figure);
        let is_beside = |rival: &Stated| {
            it.reading.figures_in(&share).any(|own| own.follows_from(rival.figure))
        };
        let start = it.figure.tokens.start;
        let lead = &it.reading.tokens[start.saturating_sub(3)..start];
        let is_exceeded = lead.iter().any(|token| token.tags.contains(&Tag::Bound(Bound::Over)));
        let is_outdone = |equal: &Stated| {
            // The threshold of "over 200" is not taken for a price.
            let is_threshold = equal.figure.bound == Some(Bound::Over) && is_exceeded;
            let mut rivals = it.rivals.iter().filter(|rival| {
                !is_beside(rival) && (!is_threshold || rival.figure.bound.is_some())
            });
            rivals.any(|rival| fits_better(&around, *equal, *rival, self.is_said(rival)))
        };
        it.equal.len() <= MOST_EQUAL
            && it
                .equal
                .iter()
                .all(|equal| is_of_other_days(it.reading, it.figure, *equal) || is_outdone(equal))
    }

    fn is_sum(&self, reading: &Reading, figure: &Figure, stated: &[Stated]) -> bool {
        if self.sums.replace(self.sums.get() + 1) >= MOST_SUMS {
            return false;
        }
        // "Half" and an Arabic dual are often no figures, but a sum may use them.
        let is_factor = |it: &Figure| it.value.kind() != "time" && it.value.size() > 1.0;
        let asked = self
            .question
            .figures
            .iter()
            .filter(|it| !it.doubtful || is_factor(it))
            .map(|figure| Operand { figure, asked: true });
        // "95 for the visa" has the unit that the passage gives it.
        let settled = self.settled.iter().filter(|it| it.value != figure.value).map(|own| {
            let is_bare = own.value.kind() == "count";
            let source = stated.iter().find(|it| is_bare && own.follows_from(it.figure));
            source.map_or(*own, |it| it.figure)
        });
        let vague = reading.figures.iter().filter(|it| it.doubtful && is_factor(it));
        let shown = settled.chain(vague);
        let shown = shown.map(|figure| Operand { figure, asked: figure.value.kind() == "clock" });
        let mut operands: Vec<Operand> = asked.chain(shown).collect();
        let is_announced = reading.has(Role::Total) || self.question.has(Role::Total);
        if works_out(figure, &operands, is_announced || reading.has(Role::So), true) {
            return true;
        }
        let stated = stated.iter().filter(|it| !it.figure.doubtful);
        operands.extend(stated.map(|it| Operand { figure: it.figure, asked: false }));
        works_out(figure, &operands, is_announced, false)
    }
}

/// Whether `figure` is the "second year" that follows the "first year" of `stated`.
fn is_next_period(reading: &Reading, figure: &Figure, stated: &Figure) -> bool {
    let around = figure.tokens.start.saturating_sub(1)..figure.tokens.end + 1;
    matches!((figure.value, stated.value), (Value::Amount(2.0, None), Value::Amount(1.0, _)))
        && around.filter_map(|at| reading.tokens.get(at)?.unit()).any(|it| it.measures == "time")
}
