//! Cuts a sentence into folded words, numerals and signs, and tags those that the vocabulary has.

use super::Language;
use super::language::is_arabic_script;
use super::vocabulary::{Role, Sign, Tag, Unit, Vocabulary};
use crate::normalise::{JOINT, Normalised};

/// What folding would misread or lose. A half-space parts words as a space does.
const RESPELLED: [(char, &str); 6] =
    [('\u{200c}', " "), ('%', " % "), ('½', " 1/2"), ('¼', " 1/4"), ('¾', " 3/4"), ('—', " - ")];

/// A word, a listed phrase, a numeral or a sign.
#[derive(Clone, Debug, Default)]
pub(super) struct Token {
    /// Folded, and in lower case.
    pub(super) word: String,
    pub(super) tags: Vec<Tag>,
    pub(super) capitals: usize,
    /// Whether a hyphen joins it to the token before.
    pub(super) hyphenated: bool,
}

impl Token {
    pub(super) fn is(&self, role: Role) -> bool {
        self.tags.contains(&Tag::Role(role))
    }

    pub(super) fn is_numeral(&self) -> bool {
        self.word.starts_with(|c: char| c.is_ascii_digit())
    }

    pub(super) fn is_word(&self) -> bool {
        self.word.starts_with(char::is_alphabetic)
    }

    pub(super) fn unit(&self) -> Option<Unit> {
        self.tags.iter().find_map(|tag| if let Tag::Unit(unit) = tag { Some(*unit) } else { None })
    }

    /// Its own language, in a text whose Arabic letters are in `language`.
    pub(super) fn language(&self, language: Language) -> Language {
        match language {
            _ if !self.word.starts_with(is_arabic_script) => Language::English,
            Language::English => Language::Persian,
            other => other,
        }
    }

    fn of(role: Role) -> Token {
        Token { tags: vec![Tag::Role(role)], ..Token::default() }
    }
}

/// The tagged tokens of `text`. An affix that means "and", "not" or "without" is a token too.
pub(super) fn tokens(text: &str, language: Language) -> Vec<Token> {
    let plain = split(text);
    let (mut tokens, mut at) = (Vec::with_capacity(plain.len()), 0);
    while let Some(first) = plain.get(at) {
        let language = first.language(language);
        let vocabulary = Vocabulary::of(language);
        let mut token = first.clone();
        let found = vocabulary.find(&plain[at..], language);
        at += found.as_ref().map_or(1, |found| found.length);
        if language == Language::Arabic && token.word.starts_with('و') {
            let is_long = token.word.chars().count() > 4;
            if found.as_ref().map_or(is_long, |found| !found.form.starts_with('و')) {
                tokens.push(Token::of(Role::And));
                token.word.remove(0);
            }
        }
        if let Some(found) = found {
            token.tags = found.tags;
        } else if let Some((prefix, rest)) = prefixed(&token.word, language) {
            tokens.push(prefix);
            token.word = rest;
            let found = vocabulary.find(std::slice::from_ref(&token), language);
            token.tags = found.map(|found| found.tags).unwrap_or_default();
        }
        if token.tags.iter().any(|tag| matches!(tag, Tag::Sense(_, Sign::Denied))) {
            tokens.push(Token::of(Role::Not));
        }
        tokens.push(token);
    }
    tokens
}

/// Parts an unlisted word such as "unused", "نمی‌شود" or "دوساله" into its prefix and the rest.
fn prefixed(word: &str, language: Language) -> Option<(Token, String)> {
    let vocabulary = Vocabulary::of(language);
    let after = |prefix: &str, role, shortest| {
        let rest = word.strip_prefix(prefix).filter(|rest| rest.chars().count() >= shortest)?;
        Some((Token::of(role), rest.to_owned()))
    };
    match language {
        Language::English if word.starts_with("uni") || word.starts_with("under") => None,
        Language::English => after("un", Role::Without, 4).or(after("non", Role::Without, 4)),
        Language::Persian => {
            let is_verb = |(_, rest): &(Token, String)| {
                rest.starts_with("می") || vocabulary.word(rest).contains(&Tag::Role(Role::Verb))
            };
            let counted = || {
                word.char_indices().skip(2).take(5).find_map(|(at, _)| {
                    let (number, rest) = word.split_at(at);
                    let tags = vocabulary.word(number).to_vec();
                    let unit = vocabulary.word(rest.strip_suffix('ه').unwrap_or(rest));
                    let is_counted = matches!(tags[..], [Tag::Number(_) | Tag::Fraction(_), ..])
                        && matches!(unit, [Tag::Unit(_) | Tag::Scale(_), ..]);
                    let number = Token { word: number.into(), tags, ..Token::default() };
                    is_counted.then(|| (number, rest.to_owned()))
                })
            };
            let negated = after("ن", Role::Not, 2).filter(is_verb);
            // "بیست‌وهشتم" has no space after its "and".
            let and = after("و", Role::And, 2).filter(|(_, rest)| {
                let tags = vocabulary.word(rest);
                matches!(tags, [Tag::Number(_) | Tag::Ordinal(_) | Tag::Fraction(_), ..])
            });
            negated.or(and).or(after("غیر", Role::Without, 3)).or_else(counted)
        }
        Language::Arabic => None,
    }
}

/// The tokens of `text`, without tags. `1,200.5`, `9:30` and `1403/05/12` are one each.
pub(super) fn split(text: &str) -> Vec<Token> {
    let mut respelled = String::with_capacity(text.len());
    for c in text.chars() {
        match RESPELLED.iter().find(|it| it.0 == c) {
            Some((_, spelling)) => respelled.push_str(spelling),
            None => respelled.push(c),
        }
    }
    // Without its vowel sign, "a thousand" would be "two thousand".
    let respelled = respelled.replace("لفًا", "لف").replace("لفاً", "لف");
    let folded = Normalised::new(&respelled, &[]).text;
    let chars: Vec<char> = folded.chars().filter(|c| *c != char::from(JOINT)).collect();
    let is_digit = |at: usize| chars.get(at).is_some_and(char::is_ascii_digit);
    let is_letter = |at: usize| chars.get(at).is_some_and(|c| c.is_alphabetic());
    let (mut tokens, mut at) = (Vec::new(), 0);
    while let Some(&c) = chars.get(at) {
        let start = at;
        let goes_on = |at: usize| match chars.get(at) {
            Some('.' | ':' | '/') if is_digit(start) => is_digit(at + 1),
            Some(',') if is_digit(start) => (1..=3).all(|n| is_digit(at + n)) && !is_digit(at + 4),
            Some('\'') => is_letter(start) && is_letter(at + 1),
            _ if is_letter(start) && is_letter(at) => {
                is_arabic_script(c) == is_arabic_script(chars[at])
            }
            _ => is_digit(start) && is_digit(at),
        };
        at += 1;
        while goes_on(at) {
            at += 1;
        }
        let is_hyphen = c == '-' && start > 0 && chars[start - 1] != ' ' && is_letter(at);
        if !(is_hyphen || c.is_whitespace() || "*_`\"'#".contains(c)) {
            let letters = &chars[start..at];
            tokens.push(Token {
                word: letters.iter().map(char::to_ascii_lowercase).collect(),
                tags: Vec::new(),
                capitals: letters.iter().filter(|c| c.is_ascii_uppercase()).count(),
                hyphenated: start > 0 && chars[start - 1] == '-',
            });
        }
    }
    tokens
}
