//! The language of the built-in rules: patterns over words. `rules/README.md` describes it.
//!
//! Unlike regular expressions, these need no compiling at start-up, see through Persian and
//! Arabic affixes, and share their word classes with the model. Matching carries a set of
//! positions forward and never backtracks; a match has fewer than 64 words.

use std::iter::Peekable;

use super::lexicon::{Classes, Lexicon};
use super::words::Word;
use super::words::mark::*;

/// Marks after which a clause begins.
const CLAUSE: Marks =
    START | LINE | COMMA | COLON | QUOTE | OPEN | CLOSE | ROUND | DASH | STAR | HASH | OTHER;

/// Positions counted in words from where the match began, one bit each.
type Positions = u64;

/// Words and classes, of which a word must be one.
#[derive(Clone, Default)]
pub(super) struct Choice {
    pub(super) classes: Classes,
    pub(super) ids: Vec<u16>,
}

impl Choice {
    fn admits(&self, word: &Word) -> bool {
        word.classes & self.classes != 0 || word.id != 0 && self.ids.contains(&word.id)
    }

    fn add(&mut self, other: &Self) {
        self.classes |= other.classes;
        self.ids.extend(&other.ids);
    }
}

enum Step {
    One(Choice),
    Either(Vec<Pattern>),
    Optional(Box<Step>),
    /// Up to so many words, which stop at these marks.
    Gap(u32, Marks),
    Marked(Marks),
    /// A clause begins here, or one of these words went before.
    Command(Classes),
    NotNext(Choice),
    NotAfter(Choice),
}

pub(super) struct Pattern(Vec<Step>);

impl Pattern {
    /// Parses a pattern whose letters are folded already.
    pub(super) fn parse(source: &str, lexicon: &mut Lexicon) -> Result<Self, String> {
        let mut tokens = tokens(source).peekable();
        let pattern = sequence(&mut tokens, lexicon)?;
        match tokens.next() {
            Some(token) => Err(format!("`{token}` stands outside any brackets")),
            None => Ok(pattern),
        }
    }

    /// The words that a match can begin with.
    pub(super) fn openers(&self) -> Choice {
        let mut openers = Choice::default();
        self.0.iter().any(|step| step.add_openers(&mut openers));
        openers
    }

    /// Classes that every match has a word of.
    pub(super) fn needs(&self) -> Classes {
        self.0.iter().fold(0, |needs, step| match step {
            Step::One(it) if it.ids.is_empty() && it.classes.is_power_of_two() => {
                needs | it.classes
            }
            _ => needs,
        })
    }

    /// The number of words in the longest match that begins at `words[start]`.
    pub(super) fn match_at(&self, words: &[Word], start: usize) -> Option<usize> {
        let ends = self.advance(&Place { words, start }, 1, &mut 0) & !1;
        ends.checked_ilog2().map(|length| length as usize)
    }

    /// `crossing` holds the positions at which a new sentence may begin.
    fn advance(&self, place: &Place, mut from: Positions, crossing: &mut Positions) -> Positions {
        for step in &self.0 {
            from = step.advance(place, from, crossing);
            if from == 0 {
                break;
            }
        }
        from
    }
}

struct Place<'a> {
    words: &'a [Word],
    start: usize,
}

impl Place<'_> {
    /// The positions in `from` whose word passes `test`.
    fn keep(&self, from: Positions, test: impl Fn(usize, &Word) -> bool) -> Positions {
        let (mut left, mut kept) = (from, 0);
        while left != 0 {
            let offset = left.trailing_zeros();
            let at = self.start + offset as usize;
            if self.words.get(at).is_some_and(|word| test(at, word)) {
                kept |= 1 << offset;
            }
            left &= left - 1;
        }
        kept
    }

    /// The positions after each word in `from` that passes `test` and may be taken.
    fn take(
        &self,
        from: Positions,
        crossing: Positions,
        test: impl Fn(&Word) -> bool,
    ) -> Positions {
        let free = |at: usize| (crossing | 1) >> (at - self.start) & 1 != 0;
        let last = self.words.len() - 1;
        self.keep(from, |at, word| test(word) && at < last && (word.marks & STOP == 0 || free(at)))
            << 1
    }
}

impl Step {
    fn advance(&self, place: &Place, from: Positions, crossing: &mut Positions) -> Positions {
        match self {
            Self::One(choice) => {
                let mut last = place.take(from, *crossing, |word| choice.admits(word));
                let mut all = last;
                // A class takes all the words of a phrase.
                for _ in 0..3 {
                    last = place.take(last, 0, |word| word.classes & choice.classes != 0);
                    all |= last;
                }
                all & !place
                    .keep(all, |_, word| word.in_phrase && word.classes & choice.classes != 0)
            }
            Self::Either(options) => {
                options.iter().fold(0, |all, it| all | it.advance(place, from, crossing))
            }
            Self::Optional(step) => from | step.advance(place, from, crossing),
            Self::Gap(most, stops) => {
                let open = if stops & STOP == 0 { Positions::MAX } else { *crossing };
                let (mut last, mut all) = (from, from);
                for _ in 0..*most {
                    last = place.take(last, open, |word| {
                        word.marks & stops & FIELD == 0 || word.marks & STOP == 0
                    }) & !all;
                    all |= last;
                }
                if stops & STOP == 0 {
                    *crossing |= all;
                }
                all
            }
            Self::Marked(marks) => {
                let kept = place.keep(from, |_, word| word.marks & marks != 0);
                *crossing |= kept;
                kept
            }
            Self::Command(leads) => place.keep(from, |at, word| {
                word.marks & CLAUSE != 0 || at > 0 && place.words[at - 1].classes & leads != 0
            }),
            Self::NotNext(choice) => {
                place.keep(from, |_, word| word.marks & START != 0 || !choice.admits(word))
            }
            Self::NotAfter(choice) => place.keep(from, |at, _| {
                let mut clause = (at.saturating_sub(2)..at)
                    .rev()
                    .take_while(|&it| place.words[it + 1].marks & (START | COMMA) == 0);
                !clause.any(|it| choice.admits(&place.words[it]))
            }),
        }
    }

    /// Adds the words that this step can take first, and says whether it must take one.
    fn add_openers(&self, openers: &mut Choice) -> bool {
        match self {
            Self::One(choice) => openers.add(choice),
            Self::Either(options) => {
                let empty =
                    options.iter().filter(|it| !it.0.iter().any(|step| step.add_openers(openers)));
                return empty.count() == 0;
            }
            Self::Optional(step) => {
                step.add_openers(openers);
                return false;
            }
            _ => return false,
        }
        true
    }
}

fn tokens(source: &str) -> impl Iterator<Item = &str> {
    const SIGNS: [char; 6] = ['(', ')', '|', '?', '!', '-'];
    source.split_whitespace().flat_map(|chunk| chunk.split_inclusive(SIGNS)).flat_map(|piece| {
        let (word, sign) = piece.split_at(piece.strip_suffix(SIGNS).unwrap_or(piece).len());
        [word, sign].into_iter().filter(|token| !token.is_empty())
    })
}

fn sequence<'a>(
    tokens: &mut Peekable<impl Iterator<Item = &'a str>>,
    lexicon: &mut Lexicon,
) -> Result<Pattern, String> {
    let mut steps = Vec::new();
    while tokens.peek().is_some_and(|token| !matches!(*token, "|" | ")")) {
        let step = step(tokens, lexicon)?;
        steps.push(match tokens.next_if_eq(&"?") {
            Some(_) => Step::Optional(Box::new(step)),
            None => step,
        });
    }
    Ok(Pattern(steps))
}

fn step<'a>(
    tokens: &mut Peekable<impl Iterator<Item = &'a str>>,
    lexicon: &mut Lexicon,
) -> Result<Step, String> {
    let token = tokens.next().ok_or("the pattern ends too early")?;
    let class = |name: &str| lexicon.class(name).ok_or(format!("there is no class `@{name}`"));
    Ok(match token {
        "(" => return group(tokens, lexicon),
        "!" | "-" => match step(tokens, lexicon)? {
            Step::One(choice) if token == "!" => Step::NotNext(choice),
            Step::One(choice) => Step::NotAfter(choice),
            _ => return Err(format!("`{token}` must be followed by single words or classes")),
        },
        "%" => Step::Command(class("lead")? | class("please")? | class("must")?),
        "^" => Step::Marked(START),
        "," => Step::Marked(CLAUSE),
        ":" => Step::Marked(COLON),
        "[" => Step::Marked(OPEN),
        "]" => Step::Marked(CLOSE),
        "<" => Step::Marked(LESS),
        ">" => Step::Marked(GREATER),
        "/" => Step::Marked(SLASH),
        "#" => Step::Marked(HASH),
        "\"" => Step::Marked(QUOTE),
        _ if token.starts_with('~') => {
            let most = token
                .trim_start_matches('~')
                .parse()
                .map_err(|_| format!("`{token}` is no gap"))?;
            Step::Gap(most, if token.starts_with("~~") { FIELD } else { FIELD | STOP })
        }
        _ => Step::One(match token.strip_prefix('@') {
            Some(name) => Choice { classes: class(name)?, ids: Vec::new() },
            None if token.starts_with(char::is_alphabetic) => {
                Choice { classes: 0, ids: vec![lexicon.intern(token)] }
            }
            None => return Err(format!("`{token}` is neither a word nor a sign")),
        }),
    })
}

fn group<'a>(
    tokens: &mut Peekable<impl Iterator<Item = &'a str>>,
    lexicon: &mut Lexicon,
) -> Result<Step, String> {
    let mut single = Choice::default();
    let mut longer = Vec::new();
    loop {
        let option = sequence(tokens, lexicon)?;
        match option.0.as_slice() {
            [Step::One(choice)] => single.add(choice),
            _ => longer.push(option),
        }
        if tokens.next().ok_or("a bracket is not closed")? == ")" {
            break;
        }
    }
    if longer.is_empty() {
        return Ok(Step::One(single));
    }
    longer.push(Pattern(vec![Step::One(single)]));
    Ok(Step::Either(longer))
}
