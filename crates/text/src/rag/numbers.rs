//! Reads one number, in digits, in words or in both: `4.5 million`, `دویست و پنجاه هزار`,
//! `خمسة وعشرون`, `two and a half`.

use super::Language;
use super::tokens::Token;
use super::vocabulary::{Role, Tag};

/// A number, and where it ends.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Number {
    pub(super) value: f64,
    /// The word of scale that it ends in, or 1.
    pub(super) scale: f64,
    pub(super) spelled: bool,
    pub(super) ordinal: bool,
    pub(super) end: usize,
}

/// The number that starts at token `start`.
pub(super) fn number(tokens: &[Token], start: usize, language: Language) -> Option<Number> {
    let spelled = !tokens.get(start)?.is_numeral();
    let mut read = Number { scale: 1.0, spelled, end: start, ..Number::default() };
    // What was read up to the last word of scale, and the smaller number since then.
    let (mut scaled, mut group): (Option<Number>, f64) = (None, 0.0);
    loop {
        let is_first = read.end == start;
        let is = |at: usize, role| tokens.get(at).is_some_and(|token| token.is(role));
        let and = !is_first && is(read.end, Role::And);
        let at = read.end + usize::from(and) + usize::from(and && is(read.end + 1, Role::Article));
        let Some(token) = tokens.get(at) else { break };
        let follows_scale = scaled.is_some_and(|scaled| scaled.end == read.end);
        let last_scale = scaled.map_or(f64::INFINITY, |scaled| scaled.scale);
        let total = scaled.map_or(0.0, |scaled| scaled.value);
        let mut scale = None;
        match token.tags.iter().find(|tag| is_numeric(tag)).copied() {
            _ if token.is_numeral() => match numeral(&token.word, language) {
                Some(value) if is_first || (follows_scale && and && value < last_scale) => {
                    group = value;
                }
                Some(part) if part < 1.0 && token.word.contains('/') && !and => group += part,
                _ => break,
            },
            _ if token.is(Role::Point) && !is_first => {
                let Some(part) = decimal_digit(tokens.get(at + 1)) else { break };
                group += part / 10.0;
                read = Number { value: total + group, scale: 1.0, end: at + 2, ..read };
                continue;
            }
            Some(Tag::Number(value)) if value >= 1000.0 && is_first => {
                (group, scale) = (2.0, Some(value / 2.0));
            }
            // "ألفا" is two thousand by itself, and a thousand after a number.
            Some(Tag::Number(value)) if value >= 1000.0 && !and && group > 2.0 => {
                scale = Some(value / 2.0);
            }
            Some(tag @ (Tag::Number(value) | Tag::Ordinal(value))) => {
                let adds = read.spelled && adds(group, value, and, token.language(language));
                let is_unit = token.unit().is_some() && !is_first && !token.hyphenated;
                if is_unit || !(is_first || adds || (follows_scale && value < last_scale)) {
                    break;
                }
                group += value;
                read.ordinal |= matches!(tag, Tag::Ordinal(_));
            }
            Some(Tag::Fraction(part)) if is_first => group = part,
            Some(Tag::Fraction(part)) if and && follows_scale => group = part * last_scale,
            Some(Tag::Fraction(part)) if and => group += part,
            Some(Tag::Fraction(part)) if read.spelled && group < 4.0 && !follows_scale => {
                group *= part;
            }
            Some(Tag::Scale(_)) if is_first && token.word.len() < 3 => break,
            Some(Tag::Scale(100.0)) if group < 100.0 && (!and || follows_scale) => {
                group = group.max(1.0) * 100.0;
            }
            Some(Tag::Scale(size)) if follows_scale && !and => {
                (group, scaled, scale) = (total, None, Some(size));
            }
            // "مليون ونصف مليون" names its scale twice.
            Some(Tag::Scale(size)) if size == last_scale && group == size / 2.0 => {}
            // "Between 2 million and 3 million" is two numbers.
            Some(Tag::Scale(size)) if size >= last_scale => return scaled,
            Some(Tag::Scale(size)) if !and || follows_scale => scale = Some(size),
            _ => break,
        }
        let total = scaled.map_or(0.0, |scaled| scaled.value);
        read = Number { value: total + group, scale: 1.0, end: at + 1, ..read };
        if let Some(scale) = scale {
            let count = if group == 0.0 { 1.0 } else { group };
            read = Number { value: total + count * scale, scale, ..read };
            (scaled, group) = (Some(read), 0.0);
        }
    }
    if tokens.get(read.end).is_some_and(|token| token.is(Role::Nth)) && !read.spelled {
        read = Number { ordinal: true, end: read.end + usize::from(read.end > start), ..read };
    }
    (read.end > start).then_some(read)
}

fn is_numeric(tag: &Tag) -> bool {
    matches!(tag, Tag::Number(_) | Tag::Ordinal(_) | Tag::Scale(_) | Tag::Fraction(_))
}

fn decimal_digit(token: Option<&Token>) -> Option<f64> {
    token?.tags.iter().find_map(|tag| match tag {
        Tag::Number(digit) if *digit < 10.0 => Some(*digit),
        _ => None,
    })
}

/// Whether the word for `value` carries on the number `group`, and is no new one.
fn adds(group: f64, value: f64, and: bool, language: Language) -> bool {
    let tail = group % 100.0;
    let units_first = language == Language::Arabic && (1.0..10.0).contains(&tail);
    (group >= 100.0 && tail == 0.0 && value < 100.0)
        || (tail >= 20.0 && tail % 10.0 == 0.0 && value < 10.0)
        || (units_first && if and { (20.0..100.0).contains(&value) } else { value == 10.0 })
}

/// The value of digits with their separators. Persian also parts thousands with a full stop, and
/// decimals with a slash.
fn numeral(word: &str, language: Language) -> Option<f64> {
    let word = word.replace(',', "");
    if let Some((above, below)) = word.split_once('/') {
        let (top, bottom): (f64, f64) = (above.parse().ok()?, below.parse().ok()?);
        return match language {
            Language::Persian if below.len() == 3 => format!("{above}{below}").parse().ok(),
            Language::Persian => format!("{above}.{below}").parse().ok(),
            _ => (top < bottom && bottom <= 8.0).then_some(top / bottom),
        };
    }
    let groups = word.split('.').skip(1);
    let are_thousands = groups.clone().all(|group| group.len() == 3)
        && (groups.count() > 1 || (language == Language::Persian && !word.starts_with('0')));
    if are_thousands { word.replace('.', "") } else { word }.parse().ok()
}
