//! Notices words of the passages that have changed places: who pays for what, or which day is whose.

use super::reading::{Kind, Reading, Term};
use super::sources::Statement;
use super::ties::leaning;
use super::vocabulary::Role;

/// At most this many phrases of a sentence are compared, and of this many sentences.
const MOST_PHRASES: usize = 8;
/// How much better, from 0 to 1, the phrase about the other must fit.
const MARGIN: f64 = 0.45;
/// The share of one phrase that another must have, to be a copy of it.
const COPIED: f64 = 0.65;

/// The terms between one comma or conjunction and the next.
type Phrase<'a> = Vec<&'a Term>;

/// Whether `reading` pairs A with D and C with B, where its passages pair A with B and C with D.
pub(super) fn is_crossed(reading: &Reading, statements: &[&Statement]) -> bool {
    let (claimed, stated) = (phrases(reading), stated_phrases(statements));
    let is_in = |term: &Term, phrase: &Phrase| {
        phrase.iter().any(|it| it.stem == term.stem && it.sign == term.sign)
    };
    claimed.windows(2).any(|mine| {
        stated.windows(2).any(|theirs| {
            let links = |a: usize, b: usize| {
                mine[a].iter().any(|term| {
                    is_in(term, &theirs[b])
                        && !is_in(term, &theirs[1 - b])
                        && !is_in(term, &mine[1 - a])
                })
            };
            links(0, 0) && links(0, 1) && links(1, 0) && links(1, 1)
        })
    })
}

/// Whether `term` is a weekday, a party or the like, and the passages say of another of its class
/// what `reading` says of it.
pub(super) fn stands_for_another(
    reading: &Reading,
    term: &Term,
    statements: &[&Statement],
) -> bool {
    if !matches!(term.kind, Kind::Day | Kind::OneOf(_))
        || reading.clause_at(term.at).is_none_or(|it| it.negated || it.conditional)
    {
        return false;
    }
    let claimed = phrases(reading);
    let Some(own) = claimed.iter().find(|phrase| phrase.iter().any(|it| it.at == term.at)) else {
        return false;
    };
    let stated = stated_phrases(statements);
    let is_said = |other: &Term| reading.terms.iter().any(|it| it.key == other.key);
    let equals: Vec<&Phrase> =
        stated.iter().filter(|phrase| phrase.iter().any(|it| it.key == term.key)).collect();
    let mut rivals = stated.iter().filter(|phrase| {
        let mut members = phrase.iter().filter(|it| it.kind == term.kind).peekable();
        members.peek().is_some() && members.all(|it| !is_said(it))
    });
    let own = subject(own, term.kind);
    rivals.any(|rival| {
        let rival = subject(rival, term.kind);
        if equals.is_empty() {
            let (taken, kept) = (leaning(&own, &[], &rival).1, leaning(&rival, &[], &own).1);
            return (taken >= COPIED && (rival.len() > 1 || reading.has(Role::Only)))
                || (kept >= COPIED && own.len() > 2);
        }
        equals.iter().all(|equal| {
            let (own_fit, other_fit) = leaning(&own, &subject(equal, term.kind), &rival);
            other_fit > own_fit + MARGIN
        })
    })
}

fn subject<'a>(phrase: &Phrase<'a>, class: Kind) -> Phrase<'a> {
    phrase.iter().copied().filter(|it| it.kind != class && it.kind != Kind::Verb).collect()
}

fn stated_phrases<'a>(statements: &[&'a Statement]) -> Vec<Phrase<'a>> {
    statements.iter().take(MOST_PHRASES).flat_map(|it| phrases(&it.reading)).collect()
}

/// A phrase of one term is an item of a list, and goes with the phrase before it.
fn phrases(reading: &Reading) -> Vec<Phrase<'_>> {
    let mut phrases: Vec<Phrase> = Vec::new();
    for piece in reading.pieces() {
        let terms: Phrase = reading.terms_in(&piece).collect();
        match phrases.last_mut() {
            Some(last) if terms.len() < 2 || last.len() < 2 => last.extend(terms),
            _ => phrases.push(terms),
        }
    }
    phrases.truncate(MOST_PHRASES);
    phrases
}
