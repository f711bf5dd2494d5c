//! Notices a claim that says the opposite of its source: a negation added or lost, a word turned
//! into its opposite, or "at least" for "at most".
//!
//! Each clause is held against the clauses that share the most with it. Two reversals cancel, so
//! "not after 14 days" agrees with "within 14 days".

use super::figures::Figure;
use super::reading::{Clause, Kind, Reading, Term};
use super::sources::Statement;
use super::vocabulary::{Bound, Role, Sign};

/// The share of a clause that a sentence must have, to be about the same thing.
const SAME_SUBJECT: f64 = 0.6;

/// A clause and its sentence.
#[derive(Clone, Copy)]
struct Side<'a> {
    reading: &'a Reading,
    clause: &'a Clause,
}

/// Whether the clause of `statements` that is most like `clause` says the opposite.
pub(super) fn is_reversed(reading: &Reading, clause: &Clause, statements: &[&Statement]) -> bool {
    let claim = Side { reading, clause };
    let whole = weight(claim.terms());
    let (mut agreeing, mut opposing) = (0.0f64, 0.0f64);
    for statement in statements {
        let known = |terms: &[Term]| {
            weight(claim.terms().filter(|it| terms.iter().any(|term| term.is_like(it))))
        };
        let in_sentence = known(&statement.reading.terms);
        let around = weight(claim.terms().filter(|it| {
            statement.reading.terms.iter().chain(&statement.setting).any(|term| term.is_like(it))
        }));
        for clause in &statement.reading.clauses {
            let source = Side { reading: &statement.reading, clause };
            let shared = weight(claim.terms().filter(|term| source.has(term)));
            let extra = weight(source.terms().filter(|term| !claim.has(term)));
            // A later clause leaves out the subject that the sentence began with.
            let is_subject = |term: &&Term| statement.reading.subject().any(|it| it.is_like(term));
            let inherited =
                weight(claim.terms().filter(|term| !source.has(term)).filter(is_subject));
            let nearby = in_sentence - shared - inherited;
            let score = shared + 0.95 * inherited + 0.4 * nearby + 0.25 * (around - in_sentence)
                - (0.02 * extra).min(0.2);
            let (days, their_days) = (claim.days(), source.days());
            if shared == 0.0 || (days != 0 && their_days != 0 && days & their_days == 0) {
                continue;
            } else if !opposes(claim, source) {
                agreeing = agreeing.max(score);
            } else if shared >= 1.0 && around >= 1.5 && around >= whole * SAME_SUBJECT {
                opposing = opposing.max(score);
            }
        }
    }
    opposing > agreeing + 0.21
}

/// Whether `reading` grants without reserve what `source` denies or makes an exception of.
pub(super) fn grants_too_much(reading: &Reading, source: &Reading) -> bool {
    if reading.clauses.iter().any(|it| it.negated) || reading.has(Role::Except) {
        return false;
    }
    if source.has(Role::Except) {
        return overrides_exception(reading, source) || has_usual_hours(reading, source);
    }
    let is_said =
        |term: &Term| reading.terms.iter().any(|it| it.is_like(term) && it.sign == term.sign);
    let is_granted = |clause: &Clause| {
        let mut words = source.terms_in(&clause.tokens).filter(|it| it.kind != Kind::Verb);
        clause.negated
            && !clause.conditional
            && words.clone().next().is_some()
            && words.all(|it| it.is_word() && is_said(it))
    };
    reading.tokens.first().is_some_and(|token| token.is(Role::Yes))
        && ![Role::But, Role::If, Role::Only].iter().any(|role| reading.has(*role))
        && source.terms.iter().filter(|it| it.is_word() && is_said(it)).count() > 1
        && source.clauses.iter().any(is_granted)
}

/// Whether `reading` says "even if" of the exception in `source`, or "always" of its rule.
fn overrides_exception(reading: &Reading, source: &Reading) -> bool {
    let Some(at) = reading.tokens.iter().position(|token| token.is(Role::Despite)) else {
        let is_stated = |term: &&Term| source.terms.iter().any(|it| it.is_like(term));
        let stated = weight(reading.terms.iter().filter(is_stated));
        return reading.has(Role::Always)
            && !reading.has(Role::If)
            && stated >= (SAME_SUBJECT * weight(reading.terms.iter())).max(2.0);
    };
    let is_included = |term: &&Term| reading.terms.iter().any(|it| it.at > at && it.is_like(term));
    let pieces = source.pieces();
    pieces.iter().filter(|it| source.tokens[it.start].is(Role::Except)).any(|piece| {
        let terms = source.terms_in(piece);
        weight(terms.clone().filter(is_included)) * 2.0 > weight(terms)
    })
}

/// Whether `reading` gives the usual hours for the very day that `source` makes an exception of.
fn has_usual_hours(reading: &Reading, source: &Reading) -> bool {
    let Some(at) = source.tokens.iter().position(|token| token.is(Role::Except)) else {
        return false;
    };
    let excepted = source.days_in(&(at..at + 3));
    // Hours are often bare numbers.
    let is_clock = |figure: &&Figure| {
        let is_bare = figure.value.kind() == "count" && figure.noun.is_none() && !figure.doubtful;
        is_bare || figure.value.kind() == "clock"
    };
    let clocks = source.figures.iter().filter(is_clock);
    let before = clocks.clone().filter(|it| it.tokens.start < at).count();
    let usual: Vec<&Figure> = clocks.take(if before == 0 { 2 } else { before }).collect();
    let days = reading.days_in(&(0..reading.tokens.len()));
    let mut given = reading.figures.iter().filter(is_clock).peekable();
    let is_shut = reading.terms.iter().any(|it| it.key == "=open" && it.sign == Sign::Opposite);
    days != 0
        && days & !excepted == 0
        && (before > 0 || (!is_shut && usual.iter().all(|it| it.tokens.start < at + 8)))
        && given.peek().is_some()
        && given.all(|it| usual.iter().any(|usual| it.follows_from(usual)))
        && source
            .figures
            .iter()
            .filter(is_clock)
            .skip(usual.len())
            .all(|own| !reading.figures.iter().any(|it| it.follows_from(own)))
}

/// Whether `figure` is a least amount where `source` is a greatest one, or the reverse.
pub(super) fn is_other_limit(figure: &Figure, source: &Figure) -> bool {
    let limits = figure.bound.zip(source.bound).filter(|(a, b)| a.is_limit() && b.is_limit());
    limits.is_some_and(|(a, b)| a != b)
}

/// How much `terms` say. The days of a range count as one.
fn weight<'a>(terms: impl Iterator<Item = &'a Term>) -> f64 {
    let mut seen: Vec<&Term> = Vec::new();
    for term in terms {
        if !seen
            .iter()
            .any(|it| it.key == term.key || (it.kind, term.kind) == (Kind::Day, Kind::Day))
        {
            seen.push(term);
        }
    }
    seen.iter().map(|term| if term.kind == Kind::Verb { 0.5 } else { 1.0 }).sum()
}

fn opposes(claim: Side, source: Side) -> bool {
    let has_clock = |side: Side| side.figures().any(|figure| figure.value.kind() == "clock");
    // "Unused days" are no opposite of "days must be used", so such a word needs the same neighbour.
    let is_in_place = |term: &Term| {
        let others = source.terms().filter(|other| other.is_like(term));
        let mut pairs = others
            .flat_map(|other| claim.neighbours(term).into_iter().zip(source.neighbours(other)));
        term.key.starts_with('=') || pairs.any(|(a, b)| a.zip(b).is_some_and(|(a, b)| a.is_like(b)))
    };
    let mut reversed: Vec<&str> = Vec::new();
    for term in claim.terms() {
        // "Closes at 5" and "open until 5" agree.
        let hours_follow = source.is_negative(term) == Some(false)
            && source.reading.figures.iter().any(|it| {
                it.value.kind() == "clock" && claim.figures().any(|own| own.follows_from(it))
            });
        let is_hours =
            term.key == "=open" && has_clock(claim) && (has_clock(source) || hours_follow);
        let signs = claim.is_negative(term).zip(source.is_negative(term));
        if signs.is_some_and(|(a, b)| a != b)
            && !is_hours
            && (claim.clause.negated != source.clause.negated || is_in_place(term))
            && !reversed.contains(&&*term.key)
        {
            reversed.push(&term.key);
        }
    }
    let pairs = || {
        claim
            .figures()
            .flat_map(|a| source.figures().filter(|b| a.follows_from(b)).map(move |b| (a, b)))
    };
    let bounds = || pairs().filter_map(|(a, b)| a.bound.zip(b.bound));
    let other_bound =
        bounds().next().is_some() && bounds().all(|(a, b)| a.is_upper() != b.is_upper());
    let has_own_figure =
        claim.figures().any(|a| !source.reading.figures.iter().any(|b| a.follows_from(b)));
    let is_restricted = source.reading.has(Role::Only)
        || source.reading.has(Role::If)
        || source.figures().any(|it| it.bound.is_some());
    let is_new =
        |term: &Term| term.is_word() && !source.reading.terms.iter().any(|it| it.is_like(term));
    let says_more = claim.terms().any(is_new);
    // A rule for one case says nothing against a claim about another.
    let is_same_case = !reversed.is_empty()
        && !other_bound
        && source.figures().next().is_some()
        && pairs().count() >= source.figures().count();
    if has_own_figure && (is_restricted || other_bound) && !is_same_case {
        return false;
    }
    if widens(claim, source) {
        return true;
    }
    let reversals = reversed.len() + usize::from(other_bound);
    if claim.clause.negated == source.clause.negated {
        // "At most three absences" is the other side of "more than three means failing".
        let is_floor_or_cap = |it: Bound| it.is_limit() || it == Bound::UpTo;
        let is_other_side = other_bound
            && bounds().all(|(a, b)| !is_floor_or_cap(a) || !is_floor_or_cap(b))
            && weight(source.terms().filter(|it| claim.has(it)))
                < SAME_SUBJECT * weight(source.terms());
        return reversals % 2 == 1 && !is_other_side;
    }
    let (negated, plain) = if claim.clause.negated { (claim, source) } else { (source, claim) };
    // "Closed" or "free" on one side may say what "does not work" or "owe nothing" says on the other.
    let unshared_lack = |a: Side, b: Side| {
        let is_lack = |it: &Term| {
            it.sign == Sign::Lacking || (it.sign == Sign::Opposite && it.key == "=open")
        };
        a.terms().any(|it| is_lack(it) && !b.has(it)) && b.terms().any(|it| !a.has(it))
    };
    let is_covered = negated.reading.terms_in(&negated.clause.core).any(|term| plain.has(term))
        || negated.reading.terms_in(&negated.clause.core).next().is_none();
    let negates_bound = negated.figures().any(|it| it.bound.is_some_and(|bound| !bound.is_limit()))
        && !pairs().any(|(a, b)| a.bound.is_some() && b.bound.is_some());
    // "Must not be longer than 92 days" is "at most 92 days".
    let negates_figure = negated.figures().any(|a| {
        let is_limited = |b: &Figure| b.bound.is_some_and(|it| it.is_limit() || it == Bound::UpTo);
        a.bound.is_none() && plain.figures().any(|b| a.follows_from(b) && is_limited(b))
    });
    // After "no", words that the passage lacks may well say what its "not" says.
    let is_reworded = (claim.reading.terms.iter().any(is_new) || claim.reading.has(Role::Only))
        && (claim.reading.refuses() || claim.clause.negated)
        && source.reading.clauses.iter().any(|it| it.negated);
    let opening = claim.reading.tokens.get(claim.clause.tokens.start);
    let is_exception = opening.is_some_and(|token| token.is(Role::Except));
    // "Not without a permit" is "only with a permit", or "a permit is required".
    let is_only_with = negated.place_of(Role::Without).is_some()
        && plain.place_of(Role::Without).is_none()
        && (plain.reading.has(Role::Only) || plain.terms().any(|it| it.key == "=required"));
    // "Open on weekdays and shut on Fridays" has the "not open" too.
    let has_both_sides = claim.terms().any(|term| {
        source.terms().any(|it| it.key == term.key) && source.is_negative(term).is_none()
    });
    let is_explained = claim.clause.conditional
        || (is_exception && !claim.clause.negated)
        || negates_figure
        || is_only_with
        || (has_both_sides && claim.clause.negated)
        || is_reworded
        || source.clause.conditional
        || unshared_lack(claim, source)
        || unshared_lack(source, claim)
        || negates_bound
        || (negated.reading.has(Role::Except)
            && !plain.reading.has(Role::Except)
            && (claim.clause.negated
                || claim.reading.has(Role::Only)
                || claim.reading.has(Role::If)))
        || (claim.clause.negated && is_restricted && says_more);
    reversals.is_multiple_of(2) && is_covered && !is_explained
}

/// Whether `claim` says "all plans" where `source` says "only the team plan".
fn widens(claim: Side, source: Side) -> bool {
    let (Some(all), Some(only)) = (claim.place_of(Role::All), source.place_of(Role::Only)) else {
        return false;
    };
    // "Only" may stand before or after what it picks out.
    let words = source.terms().filter(|it| it.is_word());
    let mut picked: Vec<&Term> = words.clone().filter(|it| it.at > only).take(2).collect();
    let reach = if picked.is_empty() { 2 } else { 1 };
    picked.extend(words.filter(|it| it.at < only && it.at + reach >= only));
    !claim.clause.negated
        && !source.clause.negated
        && !claim.reading.has(Role::Only)
        && claim.terms().any(|it| it.is_word() && it.at == all + 1)
        && picked.iter().any(|term| !claim.reading.terms.iter().any(|it| it.is_like(term)))
}

impl<'a> Side<'a> {
    fn terms(self) -> impl Iterator<Item = &'a Term> + Clone {
        self.reading.terms_in(&self.clause.tokens)
    }

    fn figures(self) -> impl Iterator<Item = &'a Figure> + Clone {
        self.reading.figures_in(&self.clause.tokens)
    }

    fn days(self) -> u8 {
        self.reading.days_in(&self.clause.tokens)
    }

    fn place_of(self, role: Role) -> Option<usize> {
        self.clause.tokens.clone().find(|at| self.reading.tokens[*at].is(role))
    }

    /// The words before and after `term`.
    fn neighbours(self, term: &Term) -> [Option<&'a Term>; 2] {
        let words = self.terms().filter(|it| it.is_word());
        [
            words.clone().filter(|it| it.at < term.at).last(),
            words.clone().find(|it| it.at > term.at),
        ]
    }

    fn has(self, term: &Term) -> bool {
        self.terms().any(|it| it.is_like(term))
    }

    /// Whether the clause has the negative side of `term`'s sense. `None` if it has neither side,
    /// or both. A lack outweighs the thing itself, as in "the fee is waived".
    fn is_negative(self, term: &Term) -> Option<bool> {
        let has = |sign| self.terms().any(|it| it.key == term.key && it.sign == sign);
        let (same, opposite) = (has(Sign::Same), has(Sign::Opposite));
        if has(Sign::Lacking) { Some(true) } else { (same != opposite).then_some(opposite) }
    }
}
