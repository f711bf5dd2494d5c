//! Reads one sentence, of an answer or of a passage, into terms, figures and clauses.

use std::ops::Range;

use super::Language;
use super::figures::{Figure, Value, figures};
use super::stems::stem;
use super::tokens::{Token, tokens};
use super::vocabulary::{Role, Sign, Tag};

/// A longer sentence is read in parts, so that comparing two has a bounded cost.
const MOST_TOKENS: usize = 120;
const DAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

/// What a sentence says, as far as word lists can tell.
#[derive(Debug, Default)]
pub(super) struct Reading {
    pub(super) tokens: Vec<Token>,
    pub(super) terms: Vec<Term>,
    pub(super) figures: Vec<Figure>,
    pub(super) clauses: Vec<Clause>,
}

/// A word that carries meaning, or a figure.
#[derive(Clone, Debug)]
pub(super) struct Term {
    /// The same for words that mean the same or the opposite.
    pub(super) key: String,
    /// The stem of the word itself.
    pub(super) stem: String,
    pub(super) sign: Sign,
    pub(super) at: usize,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    /// A word such as "can" or "must", which says little about the topic.
    Verb,
    /// One of a class of things that exclude each other.
    OneOf(&'static str),
    Day,
    /// A figure of this kind.
    Figure(&'static str),
}

/// A run of tokens that is affirmed or denied as a whole.
#[derive(Clone, Debug)]
pub(super) struct Clause {
    pub(super) tokens: Range<usize>,
    pub(super) negated: bool,
    /// The tokens that a negation surely covers.
    pub(super) core: Range<usize>,
    /// Whether it opens with "if", and so asserts nothing.
    pub(super) conditional: bool,
}

/// The readings of `text`: one, unless it is very long.
pub(super) fn read(text: &str, language: Language) -> Vec<Reading> {
    let tokens = tokens(text, language);
    tokens.chunks(MOST_TOKENS).map(|part| Reading::new(part.to_vec(), language)).collect()
}

impl Reading {
    fn new(mut tokens: Vec<Token>, language: Language) -> Reading {
        // An opening "No," answers the question, and negates nothing after it.
        let is_filler = |it: &Token| it.is(Role::Chat) || it.is(Role::Common) || it.word == ",";
        if let Some(at) = tokens.iter().take(4).position(|it| !is_filler(it))
            && (tokens[at].is(Role::No) || tokens[at].is(Role::Not))
            && tokens.get(at + 1).is_none_or(|next| !next.is_word() && !next.is_numeral())
        {
            tokens[at].tags = vec![Tag::Role(Role::No)];
        }
        let mut figures = figures(&tokens, language);
        figures.retain(|it| {
            !(it.doubtful && tokens.get(it.tokens.start).is_some_and(|it| it.is(Role::Not)))
        });
        // What joins the parts of a figure joins no clauses.
        for figure in figures.iter().filter(|figure| !figure.doubtful) {
            for token in &mut tokens[figure.tokens.clone()] {
                token.tags.retain(|tag| !matches!(tag, Tag::Role(_)));
            }
        }
        let mut reading = Reading { tokens, figures, ..Reading::default() };
        reading.terms = reading.find_terms(language);
        reading.clauses = reading.find_clauses(language);
        reading
    }

    pub(super) fn has(&self, role: Role) -> bool {
        self.tokens.iter().any(|token| token.is(role))
    }

    /// Whether it opens by answering "no".
    pub(super) fn refuses(&self) -> bool {
        self.tokens.iter().take(4).any(|token| token.tags == [Tag::Role(Role::No)])
    }

    /// The runs of tokens from one comma or conjunction to the next.
    pub(super) fn pieces(&self) -> Vec<Range<usize>> {
        // A negation does not reach past a colon.
        let negation = self.tokens.iter().position(|token| token.is(Role::Not));
        let ends_negation =
            |at: usize| self.tokens[at].word == ":" && negation.is_some_and(|not| not < at);
        let cuts = (1..self.tokens.len()).filter(|at| self.parting(*at) > 0 || ends_negation(*at));
        let edges: Vec<usize> = [0].into_iter().chain(cuts).chain([self.tokens.len()]).collect();
        edges.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }

    /// The days of the week that `tokens` name, one bit each.
    pub(super) fn days_in(&self, tokens: &Range<usize>) -> u8 {
        let days = |figure: &Figure| if let Value::Days(days) = figure.value { days } else { 0 };
        self.figures_in(tokens).fold(0, |all, figure| all | days(figure))
    }

    pub(super) fn terms_in(
        &self,
        tokens: &Range<usize>,
    ) -> impl Iterator<Item = &Term> + Clone + use<'_> {
        let tokens = tokens.clone();
        self.terms.iter().filter(move |term| tokens.contains(&term.at))
    }

    pub(super) fn figures_in(
        &self,
        tokens: &Range<usize>,
    ) -> impl Iterator<Item = &Figure> + Clone {
        let tokens = tokens.clone();
        self.figures.iter().filter(move |it| !it.doubtful && tokens.contains(&it.tokens.start))
    }

    /// The first few words, up to a verb.
    pub(super) fn subject(&self) -> impl Iterator<Item = &Term> {
        let verb = (0..self.tokens.len())
            .find(|at| self.tokens[*at].is(Role::Verb) || self.parting(*at) > 1);
        let words = self.terms.iter().filter(|term| term.is_word());
        words.take(3).filter(move |term| verb.is_none_or(|verb| term.at < verb))
    }

    pub(super) fn clause_at(&self, at: usize) -> Option<&Clause> {
        self.clauses.iter().find(|clause| clause.tokens.contains(&at))
    }

    /// How strongly the token at `at` parts what stands on its two sides, from 0 to 3.
    pub(super) fn parting(&self, at: usize) -> u8 {
        let token = &self.tokens[at];
        let is_any = |roles: &[Role]| roles.iter().any(|role| token.is(*role));
        let joins_figures = self.figures.iter().any(|it| it.tokens.end == at)
            && self.figures.iter().any(|it| it.tokens.start == at + 1);
        match () {
            () if token.is(Role::To) && joins_figures => 0,
            () if is_any(&[Role::But, Role::So]) => 3,
            () if is_any(&[Role::Comma, Role::Except]) => 2,
            () if is_any(&[Role::And, Role::Or, Role::If]) => 1,
            () => 0,
        }
    }

    fn find_terms(&self, language: Language) -> Vec<Term> {
        let mut terms = Vec::new();
        let mut lacking = false;
        for (at, token) in self.tokens.iter().enumerate() {
            let in_figure = self.figures.iter().any(|it| it.tokens.contains(&at) && !it.doubtful);
            let meaning = token.tags.iter().find_map(|tag| match *tag {
                Tag::Sense(sense, Sign::Denied) => Some((sense, Sign::Same, Kind::Verb)),
                Tag::Sense(sense, sign) if token.is(Role::Verb) => Some((sense, sign, Kind::Verb)),
                Tag::Sense(sense, sign) => Some((sense, sign, Kind::Word)),
                Tag::OneOf(class, member) if !in_figure => {
                    Some((member, Sign::Same, Kind::OneOf(class)))
                }
                _ => None,
            });
            // The "B" of "zone B".
            if token.capitals == 1
                && token.word.len() == 1
                && token.word != "i"
                && !in_figure
                && terms.last().is_some_and(|last: &Term| last.at + 3 > at)
                && self.tokens[at - 1].is_word()
            {
                let (key, kind) = (format!("={}", token.word), Kind::OneOf("letter"));
                terms.push(Term { stem: key.clone(), key, sign: Sign::Same, at, kind });
                continue;
            }
            let is_content = |tag: &Tag| {
                matches!(
                    tag,
                    Tag::Role(Role::Listed | Role::Chat | Role::Courtesy | Role::Title)
                        | Tag::Ordinal(_)
                )
            };
            let is_plain = !in_figure
                && token.word.chars().count() > 1
                && token.is_word()
                && token.tags.iter().all(is_content);
            if meaning.is_none() && !is_plain {
                lacking =
                    (lacking && !in_figure && self.parting(at) == 0) || token.is(Role::Without);
                continue;
            }
            let stem = stem(&token.word, token.language(language));
            let (key, sign, kind) = match meaning {
                Some((sense, sign, kind)) => (format!("={sense}"), sign, kind),
                None => (stem.clone(), Sign::Same, Kind::Word),
            };
            let sign = match (std::mem::take(&mut lacking), sign) {
                (true, Sign::Same) => Sign::Lacking,
                (true, _) => Sign::Same,
                (false, sign) => sign,
            };
            terms.push(Term { key, stem, sign, at, kind });
        }
        for figure in self.figures.iter().filter(|figure| !figure.doubtful) {
            let at = figure.tokens.start.min(self.tokens.len() - 1);
            let term =
                |key: String, kind| Term { stem: key.clone(), key, sign: Sign::Same, at, kind };
            match figure.value {
                Value::Days(days) => {
                    let named = DAYS.iter().enumerate().filter(|(day, _)| days & 1 << day != 0);
                    terms.extend(named.map(|(_, name)| term(format!("#{name}"), Kind::Day)));
                }
                value => terms.push(term(format!("#{}", value.size()), Kind::Figure(value.kind()))),
            }
        }
        terms
    }

    /// Cuts at every comma and conjunction, and joins again the pieces that have no verb.
    fn find_clauses(&self, language: Language) -> Vec<Clause> {
        let mut clauses: Vec<Clause> = Vec::new();
        let mut last_has_verb = false;
        for piece in self.pieces() {
            let first = &self.tokens[piece.start];
            let negations = self.tokens[piece.clone()].iter().filter(|it| it.is(Role::Not)).count();
            let has_verb = negations > 0 || self.has_verb(&piece, language);
            let is_exception = first.is(Role::Except);
            let stands_apart = self.parting(piece.start) == 3 || is_exception || first.is(Role::If);
            // A Persian verb ends its clause. Elsewhere, what has no verb carries on a list.
            let is_complete = last_has_verb && (has_verb || language == Language::Persian);
            let opens_with_not =
                self.tokens.get(piece.start + 1).is_some_and(|it| it.is(Role::Not));
            // Arabic needs no verb, so a comma and "and" are all that part two statements.
            let denies_anew = language == Language::Arabic
                && negations > 0
                && first.is(Role::And)
                && piece.start.checked_sub(1).is_some_and(|at| self.tokens[at].is(Role::Comma));
            let stands_apart = stands_apart || denies_anew;
            let last =
                clauses.last_mut().filter(|last| !(last.conditional && first.is(Role::Comma)));
            match last.filter(|_| !stands_apart && !is_complete && !opens_with_not) {
                Some(last) => {
                    last.tokens.end = piece.end;
                    if has_verb {
                        (last.negated, last.core) = (last.negated ^ (negations % 2 == 1), piece);
                    }
                    last_has_verb |= has_verb;
                }
                None => {
                    let reverses =
                        is_exception && !has_verb && clauses.last().is_some_and(|it| !it.negated);
                    let negated = negations % 2 == 1 || reverses;
                    let conditional = first.is(Role::If);
                    clauses.push(Clause {
                        tokens: piece.clone(),
                        negated,
                        core: piece,
                        conditional,
                    });
                    last_has_verb = has_verb || is_exception;
                }
            }
        }
        clauses
    }

    fn has_verb(&self, piece: &Range<usize>, language: Language) -> bool {
        let mut words = self.tokens[piece.clone()].iter().filter(|it| it.is_word()).enumerate();
        let is_verb = |(place, token): (usize, &Token)| match token.language(language) {
            _ if token.is(Role::Verb) => true,
            Language::English => false,
            Language::Persian => token.word.starts_with("می") && token.word.ends_with(['د', 'م']),
            Language::Arabic => {
                place < 2 && token.word.starts_with(['ی', 'ت']) && token.unit().is_none()
            }
        };
        let is_polar =
            |term: &Term| term.sign != Sign::Same || matches!(term.kind, Kind::Figure(_));
        words.any(is_verb) || (language != Language::Persian && self.terms_in(piece).any(is_polar))
    }
}

impl Term {
    pub(super) fn is_like(&self, other: &Term) -> bool {
        self.key == other.key || (self.stem == other.stem && !matches!(self.kind, Kind::OneOf(_)))
    }

    pub(super) fn is_word(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::OneOf(_))
    }
}
