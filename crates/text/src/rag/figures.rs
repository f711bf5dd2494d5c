//! Finds the amounts, clock times, dates and weekdays of a sentence, and says when two are equal.

use std::ops::Range;

use super::Language;
use super::numbers::{Number, number};
use super::stems::{forms, stem};
use super::tokens::Token;
use super::vocabulary::{Bound, Role, Tag, Unit, Vocabulary};

pub(super) const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;
const MONTH: f64 = 30.0 * DAY;
const YEAR: f64 = 12.0 * MONTH;
const PER_CENT: Unit = Unit { measures: "percent", size: 1.0 };

/// Something that a sentence says in numbers.
#[derive(Clone, Debug)]
pub(super) struct Figure {
    pub(super) value: Value,
    pub(super) tokens: Range<usize>,
    pub(super) bound: Option<Bound>,
    /// The "month" of "5 euros a month".
    pub(super) per: Option<Unit>,
    /// The stem of what it counts.
    pub(super) noun: Option<String>,
    pub(super) approximate: bool,
    /// Whether it may be no figure at all, as in "one of them" or "first, sign in".
    pub(super) doubtful: bool,
    scale: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Value {
    Amount(f64, Option<Unit>),
    /// Hours since midnight, and whether the half of the day is known.
    Clock(f64, bool),
    /// A month and its day, or 0 for the whole month. A year is a number of its own.
    Date(f64, f64),
    /// Days of the week, with Monday as the lowest bit.
    Days(u8),
}

impl Value {
    /// Figures of one kind can be mistaken for each other.
    pub(super) fn kind(self) -> &'static str {
        match self {
            Value::Amount(_, unit) => unit.map_or("count", |unit| unit.measures),
            Value::Clock(..) => "clock",
            Value::Date(..) => "date",
            Value::Days(_) => "days",
        }
    }

    /// Its size in the smallest unit of its kind.
    pub(super) fn size(self) -> f64 {
        match self {
            Value::Amount(count, unit) => count * unit.map_or(1.0, |unit| unit.size),
            Value::Clock(hours, _) => hours % 12.0,
            Value::Date(month, day) => month * 100.0 + day,
            Value::Days(days) => days.into(),
        }
    }

    /// Whether a source that says `source` has said this.
    pub(super) fn follows_from(self, source: Value) -> bool {
        use Value::{Amount, Clock, Date, Days};
        match (self, source) {
            (Amount(_, Some(a)), Amount(_, Some(b))) => {
                let is_year = |a: Value, b: Value| a.size() == YEAR && b.size() == 365.0 * DAY;
                // The lists know only the dollar's cent, but the euro has one too.
                let is_cent = |a: Unit, b: Unit| {
                    a.measures == "money_dollar" && a.size < 1.0 && b.measures == "money_euro"
                };
                (a.measures == b.measures || is_cent(a, b) || is_cent(b, a))
                    && (equal(self.size(), source.size())
                        || is_year(self, source)
                        || is_year(source, self))
            }
            // "۱۱ شب" is eleven nights, or eleven at night.
            (Amount(a, Some(Unit { measures: "nights", .. })), Clock(b, _) | Amount(b, None)) => {
                equal(a, b) || (a <= 12.0 && equal(a + 12.0, b))
            }
            (Amount(a, _), Amount(b, _)) => equal(a, b),
            (Clock(a, true), Clock(b, true)) => equal(a % 24.0, b % 24.0),
            (Clock(a, _), Clock(b, _)) => equal(a % 12.0, b % 12.0),
            (clock @ Clock(..), Amount(b, None)) | (Amount(b, None), clock @ Clock(..)) => {
                b <= 24.0 && clock.follows_from(Clock(b, b >= 13.0))
            }
            (Date(a, day), Date(b, other)) => a == b && (day == other || day == 0.0),
            (Amount(a, None), Date(_, day)) => a == day,
            (Days(a), Days(b)) => a & !b == 0,
            _ => false,
        }
    }
}

pub(super) fn equal(a: f64, b: f64) -> bool {
    (a - b).abs() <= a.abs() * 1e-14
}

impl Figure {
    fn new(value: Value, tokens: Range<usize>) -> Figure {
        let (approximate, doubtful) = (false, false);
        Figure {
            value,
            tokens,
            bound: None,
            per: None,
            noun: None,
            approximate,
            doubtful,
            scale: 1.0,
        }
    }

    fn doubtful(self, doubtful: bool) -> Figure {
        Figure { doubtful, ..self }
    }

    /// Whether this is an amount such as "one month", and `other` only "the first" or "one of them".
    pub(super) fn is_stricter_than(&self, other: &Figure) -> bool {
        let is_vague = other.doubtful && other.value.kind() == "count" && other.value.size() <= 2.0;
        is_vague && !self.doubtful && self.value.kind() != "count"
    }

    /// Whether `source` says the same: the same value, and no other rate.
    pub(super) fn follows_from(&self, source: &Figure) -> bool {
        let (mine, theirs) = (self.value.size(), source.value.size());
        let same_kind = self.value.kind() == source.value.kind();
        match self.per.zip(source.per).filter(|(a, b)| a != b && a.measures == b.measures) {
            Some((a, b)) => same_kind && equal(mine / a.size, theirs / b.size),
            None => {
                let is_rounded = self.approximate && !source.approximate && same_kind;
                let is_amount = matches!(self.value, Value::Amount(..));
                // Four weeks are about a month.
                let slack =
                    if self.value.kind() == "time" && theirs > 27.0 * DAY { 0.08 } else { 0.04 };
                (self.value.follows_from(source.value) && !self.is_stricter_than(source))
                    || (is_rounded && is_amount && (mine - theirs).abs() <= theirs * slack)
            }
        }
    }
}

/// The figures among `tokens`, in order.
pub(super) fn figures(tokens: &[Token], language: Language) -> Vec<Figure> {
    let mut reader = Reader { tokens, language, found: Vec::new() };
    let mut at = 0;
    while at < tokens.len() {
        reader.read(at);
        at = reader.done().max(at + 1);
    }
    reader.join_neighbours();
    (0..reader.found.len()).for_each(|index| reader.qualify(index));
    reader.found
}

struct Reader<'a> {
    tokens: &'a [Token],
    language: Language,
    found: Vec<Figure>,
}

impl Reader<'_> {
    fn done(&self) -> usize {
        self.found.last().map_or(0, |figure| figure.tokens.end)
    }

    fn is(&self, at: usize, role: Role) -> bool {
        self.tokens.get(at).is_some_and(|token| token.is(role))
    }

    fn is_before(&self, at: usize, role: Role) -> bool {
        at > self.done() && self.is(at - 1, role)
    }

    fn tag<T>(&self, at: usize, pick: impl Fn(Tag) -> Option<T>) -> Option<T> {
        self.tokens.get(at)?.tags.iter().copied().find_map(pick)
    }

    fn month(&self, at: usize) -> Option<f64> {
        self.tag(at, |tag| if let Tag::Month(month) = tag { Some(month) } else { None })
    }

    fn bound(&self, at: usize) -> Option<Bound> {
        self.tag(at, |tag| if let Tag::Bound(bound) = tag { Some(bound) } else { None })
    }

    fn fraction(&self, at: usize) -> Option<f64> {
        self.tag(at, |tag| if let Tag::Fraction(part) = tag { Some(part) } else { None })
    }

    fn unit(&self, at: usize) -> Option<Unit> {
        self.tokens.get(at)?.unit()
    }

    /// The part, and the end, of an "and a half" at `at`.
    fn and_a_part(&self, at: usize) -> Option<(f64, usize)> {
        let word = at + 1 + usize::from(self.is(at + 1, Role::Article));
        let is_next_amount = self.unit(word + 1).is_some_and(|unit| unit.measures == "time");
        let part = self.fraction(word).filter(|_| self.is(at, Role::And) && !is_next_amount)?;
        Some((part, word + 1))
    }

    fn read(&mut self, at: usize) {
        let word = self.tag(at, |tag| match tag {
            Tag::Days(days) => Some(Value::Days(days)),
            Tag::Amount(hours, Unit { measures: "clock", .. }) => Some(Value::Clock(hours, true)),
            Tag::Amount(count, unit) => Some(Value::Amount(count, Some(unit))),
            _ => None,
        });
        if let Some(value) = word {
            let figure = self.with_part(Figure::new(value, at..at + 1));
            self.found.push(figure.doubtful(self.is(at, Role::Ambiguous)));
        } else if self.read_separated(at).is_none() {
            let figure = match number(self.tokens, at, self.language) {
                Some(number) => Some(self.numbered(at, number)),
                None => self.month_first(at).or_else(|| self.unnumbered(at)),
            };
            self.found.extend(figure);
        }
    }

    /// Reads `9:30`, `2027-03-15`, `15/3/2027`, or the parts of `1.2.3` and `24/7`.
    fn read_separated(&mut self, at: usize) -> Option<()> {
        let word = &self.tokens.get(at).filter(|token| token.is_numeral())?.word;
        let dashed = self.tokens.get(at..at + 5).filter(|all| {
            all[1].word == "-"
                && all[3].word == "-"
                && all.iter().map(|it| it.word.len()).sum::<usize>() == 10
        });
        let (parts, end): (Vec<&str>, _) = match dashed {
            Some(all) => (all.iter().step_by(2).map(|token| &*token.word).collect(), at + 5),
            None => (word.split([':', '/', '.']).collect(), at + 1),
        };
        let values: Vec<f64> = parts.iter().map_while(|part| part.parse().ok()).collect();
        let count = |value| Figure::new(Value::Amount(value, None), at..end);
        let date = |month, day| Figure::new(Value::Date(month, day), at..end);
        let is_clock = word.contains(':')
            || (word.contains('.') && self.is(end, Role::Morning))
            || (word.contains('.') && self.is(end, Role::Afternoon) && self.unit(end).is_none());
        match values[..] {
            [hours, minutes, ..] if is_clock && hours <= 24.0 && parts[1].len() == 2 => {
                let clock = self.clock(hours + minutes / 60.0, at..end, word.starts_with('0'));
                self.found.push(clock);
            }
            [year, month, day] if parts[0].len() == 4 && month <= 12.0 && day <= 31.0 => {
                self.found.extend([count(year), date(month, day)]);
            }
            // Either may be the month.
            [a, b, year] if parts[2].len() == 4 && a.min(b) <= 12.0 && a.max(b) <= 31.0 => {
                let (month, day) = if b <= 12.0 { (b, a) } else { (a, b) };
                self.found.extend([count(year), date(day, month).doubtful(true), date(month, day)]);
            }
            _ if number(self.tokens, at, self.language).is_some() => return None,
            _ => self.found.extend(values.into_iter().map(count)),
        }
        Some(())
    }

    /// A clock time, with the word for its part of the day if one follows.
    fn clock(&self, hours: f64, mut tokens: Range<usize>, is_known: bool) -> Figure {
        tokens.end +=
            usize::from(self.is(tokens.end, Role::Hour) && self.unit(tokens.end).is_none());
        let is = |role| self.is(tokens.end, role);
        let by_day = match hours % 12.0 {
            early if is(Role::Morning) || (is(Role::Night) && early < 5.0) => Some(early),
            late if is(Role::Afternoon) || is(Role::Night) => Some(late + 12.0),
            _ => None,
        };
        tokens.end += usize::from(by_day.is_some());
        let value =
            Value::Clock(by_day.unwrap_or(hours), is_known || by_day.is_some() || hours >= 13.0);
        Figure::new(value, tokens)
    }

    fn numbered(&self, at: usize, number: Number) -> Figure {
        let Number { value, end, .. } = number;
        let after_of = end + usize::from(self.is(end, Role::Of));
        let is_day = (1.0..=31.0).contains(&value) && value.fract() == 0.0;
        let is_verb = self.is(after_of, Role::Verb) && self.tokens[after_of].capitals == 0;
        if let Some(month) = self.month(after_of).filter(|_| is_day && !is_verb) {
            return Figure::new(Value::Date(month, value), at..after_of + 1);
        }
        if let Some(clock) = self.spoken_clock(at, number) {
            return clock;
        }
        let sign = at.checked_sub(1).filter(|sign| *sign >= self.done()).filter(|sign| {
            let token = &self.tokens[*sign];
            token.unit().is_some() && (!token.is_word() || token.capitals == 3)
        });
        let mut figure =
            Figure { scale: number.scale, ..Figure::new(Value::Amount(value, None), at..end) };
        if let Some(sign) = sign {
            let is_millions = self.tokens.get(end).is_some_and(|token| token.word == "m");
            let value = if is_millions { value * 1e6 } else { value };
            figure.value = Value::Amount(value, self.unit(sign));
            figure.tokens = sign..end + usize::from(is_millions);
        } else if let Some(unit) = self.unit_after(number) {
            figure.value = Value::Amount(value, self.unit(unit));
            figure.tokens.end = unit + 1;
            return self.with_part(figure);
        } else if number.spelled && value < 1.0 && value > 0.0 {
            figure.value = Value::Amount(value * 100.0, Some(PER_CENT));
            figure.doubtful = true;
        } else {
            let is_rank = number.ordinal && number.spelled;
            let is_noun_first = is_rank && self.language != Language::English;
            let noun = if is_noun_first { at.wrapping_sub(1) } else { end };
            figure.noun = self.noun(noun);
            // "The first night" is one night.
            if is_rank && value == 1.0 {
                figure.value = Value::Amount(value, self.unit(noun));
            }
            let is_listing = (end..end + 2).any(|at| self.is(at, Role::Listed)) && value <= 10.0;
            let is_ambiguous = end == at + 1 && self.is(at, Role::Ambiguous);
            figure.doubtful = (is_rank && value <= 10.0) || is_listing || is_ambiguous;
        }
        figure
    }

    /// Where the unit of `number` is. English may put a word between, as in "5 working days".
    fn unit_after(&self, number: Number) -> Option<usize> {
        let Number { end, value, .. } = number;
        let is_between = |at: usize| match self.tokens.get(at) {
            Some(token) if value < 1.0 => token.is(Role::Of) || token.is(Role::Article),
            Some(token) => {
                let is_plain = token.tags.iter().all(|tag| matches!(tag, Tag::Sense(..)));
                let is_time = self.unit(at + 1).is_some_and(|unit| unit.measures == "time");
                token.is_word() && token.word.is_ascii() && is_plain && is_time
            }
            None => false,
        };
        let at = (end..end + 3).find(|at| !is_between(*at))?;
        self.unit(at).filter(|_| !number.ordinal).map(|_| at)
    }

    /// Adds the "and a half" of "an hour and a half".
    fn with_part(&self, mut figure: Figure) -> Figure {
        if let (Value::Amount(count, _), Some((part, end))) =
            (&mut figure.value, self.and_a_part(figure.tokens.end))
        {
            *count += part;
            (figure.tokens.end, figure.doubtful) = (end, false);
        }
        figure
    }

    /// Reads "9 pm", "half past nine", "ساعت هشت و نیم" or "الثامنة إلا ربعًا".
    fn spoken_clock(&self, at: usize, number: Number) -> Option<Figure> {
        let Number { value, mut end, .. } = number;
        if self.is(end, Role::Past) {
            let hour =
                self::number(self.tokens, end + 1, self.language).filter(|it| it.value <= 12.0)?;
            let part = if value < 1.0 { value } else { value / 60.0 };
            return Some(self.clock(hour.value + part, at..hour.end, false));
        }
        let mut hours = Some(value).filter(|hours| *hours <= 24.0)?;
        if let Some(part) = self.fraction(end + 1).filter(|_| self.is(end, Role::Minus)) {
            (hours, end) = (hours - part, end + 2);
        } else if let Some(minutes) = self::number(self.tokens, end + 1, self.language)
            && self.is(end, Role::And)
            && self
                .unit(minutes.end)
                .is_some_and(|unit| unit.measures == "time" && unit.size == 60.0)
        {
            (hours, end) = (hours + minutes.value / 60.0, minutes.end + 1);
        }
        let is_marked = self.is_before(at, Role::Hour);
        let ends_range = self.is_before(at, Role::To)
            && self
                .found
                .last()
                .is_some_and(|it| it.value.kind() == "clock" && it.tokens.end + 1 == at);
        let is_named =
            [Role::Morning, Role::Afternoon, Role::Night].iter().any(|it| self.is(end, *it));
        // "۳ شب" is three nights, unless something else says that it is a time.
        let is_clock = match self.unit(end) {
            Some(_) => is_named && (is_marked || ends_range),
            None => is_named || is_marked || ends_range || self.is(end, Role::Hour),
        };
        is_clock.then(|| self.clock(hours, at - usize::from(is_marked)..end, false))
    }

    /// Reads "March 15", or a month alone.
    fn month_first(&self, at: usize) -> Option<Figure> {
        let (month, token) = (self.month(at)?, &self.tokens[at]);
        if token.is(Role::Verb) && (token.capitals == 0 || at == 0) {
            return None;
        }
        let next = number(self.tokens, at + 1, self.language);
        let day = next.filter(|it| it.value <= 31.0 && self.unit(it.end).is_none());
        Some(match day.filter(|_| token.word.is_ascii()) {
            Some(day) => Figure::new(Value::Date(month, day.value), at..day.end),
            None => Figure::new(Value::Date(month, 0.0), at..at + 1)
                .doubtful(token.is(Role::Ambiguous) && next.is_none()),
        })
    }

    /// Reads an amount that has no number: "a week", "سنة واحدة", or an Arabic dual.
    fn unnumbered(&self, at: usize) -> Option<Figure> {
        let token = &self.tokens[at];
        let is_arabic = token.language(self.language) == Language::Arabic;
        if let Some(dual) = self.dual(at).filter(|_| is_arabic) {
            return Some(self.with_part(dual));
        }
        let one = number(self.tokens, at + 1, self.language);
        let one = one.filter(|it| is_arabic && it.spelled && it.value == 1.0 && !it.ordinal);
        let value = Value::Amount(1.0, token.unit());
        if let Some(one) = one.filter(|_| token.is_word() && !token.is(Role::Common)) {
            let noun = self.noun(at).filter(|_| token.unit().is_none());
            let start = at + usize::from(token.unit().is_none());
            return Some(
                Figure { noun, ..Figure::new(value, start..one.end) }.doubtful(start > at),
            );
        }
        token.unit().filter(|unit| unit.measures == "time")?;
        let start = match self.is_before(at, Role::Article) {
            true => at - 1,
            false if is_arabic && !token.word.contains("ال") && !token.is(Role::Ambiguous) => at,
            false => return None,
        };
        let before = start.checked_sub(1);
        let lasts = before.is_some_and(|it| self.is(it, Role::Lasting) || self.bound(it).is_some());
        let is_rate = self.is_before(start, Role::Per)
            || (!is_arabic && self.done() + 2 > start && self.done() > 0);
        // "يوم الجمعة" and "عام 2020" name a time, and measure none.
        let names = self.tokens.get(at + 1).is_some_and(|next| {
            next.is_numeral()
                || (next.word.starts_with("ال") && self.bound(at + 1).is_none())
                || self.month(at + 1).is_some()
        });
        let figure = Figure::new(value, start..at + 1).doubtful(!lasts);
        (!names && (lasts || !is_rate)).then(|| self.with_part(figure))
    }

    fn dual(&self, at: usize) -> Option<Figure> {
        let word = &self.tokens[at].word;
        let is_listed = !Vocabulary::of(Language::Arabic).word(word).is_empty();
        let single = word.strip_suffix("ین").or(word.strip_suffix("ان"))?;
        let single = single.strip_suffix('ت').map_or(single.to_owned(), |it| format!("{it}ه"));
        let vocabulary = Vocabulary::of(Language::Arabic);
        let units =
            forms(&single, Language::Arabic).into_iter().flat_map(|it| vocabulary.word(&it));
        let unit =
            units.copied().find_map(|tag| if let Tag::Unit(it) = tag { Some(it) } else { None });
        let two =
            number(self.tokens, at + 1, self.language).filter(|it| it.spelled && it.value == 2.0);
        let figure = Figure::new(Value::Amount(2.0, unit), at..two.map_or(at + 1, |two| two.end));
        if unit.is_some() {
            return Some(figure);
        }
        // Many plurals end as a dual does. They have the article, or are participles.
        let is_plural =
            is_listed || word.contains("ال") || word.starts_with("لل") || word.starts_with('م');
        let noun =
            self.noun(at).filter(|_| !is_plural || single.ends_with('ه') || two.is_some())?;
        let tokens = at + 1..figure.tokens.end;
        Some(Figure { noun: Some(noun), tokens, ..figure }.doubtful(two.is_none()))
    }

    fn noun(&self, at: usize) -> Option<String> {
        let token = self.tokens.get(at).filter(|token| token.is_word())?;
        let is_grammar =
            token.tags.iter().any(|it| matches!(it, Tag::Role(role) if *role != Role::Listed));
        let sense =
            self.tag(at, |tag| if let Tag::Sense(sense, _) = tag { Some(sense) } else { None });
        let stem = || stem(&token.word, token.language(self.language));
        (!is_grammar).then(|| sense.map_or_else(stem, str::to_owned))
    }

    /// Makes one figure of "1 hour 30 minutes" and of "Monday to Friday", and gives the start of
    /// "3 to 5 million rials" what only its end says.
    fn join_neighbours(&mut self) {
        use Value::{Amount, Clock, Date, Days};
        for mut next in std::mem::take(&mut self.found) {
            let Some(mut last) = self.found.pop() else {
                self.found.push(next);
                continue;
            };
            let (end, start) = (last.tokens.end, next.tokens.start);
            let gap = self.tokens.get(end..start).unwrap_or_default();
            let is_and = matches!(gap, [only] if only.is(Role::And));
            let is_between = is_and && self.is(last.tokens.start.wrapping_sub(1), Role::Between);
            let is_range = is_between
                || (gap.is_empty() && self.tokens.get(start).is_some_and(|it| it.hyphenated))
                || matches!(gap, [to, rest @ ..] if to.is(Role::To) && rest.len() < 2 && rest.iter().all(|it| it.unit().is_some()));
            let shares = is_range || matches!(gap, [only] if only.is(Role::Or));
            match (last.value, next.value) {
                (Days(from), Days(to)) if is_range && (from | to).count_ones() == 2 => {
                    let days = (from.ilog2()..from.ilog2() + 7).map(|day| 1u8 << (day % 7));
                    next.value =
                        Days(days.take_while(|day| *day != to).fold(to, |all, day| all | day));
                    next.tokens.start = last.tokens.start;
                    self.found.push(next);
                    continue;
                }
                (Amount(_, Some(large)), Amount(_, Some(small)))
                    if (is_and || gap.is_empty())
                        && !is_range
                        && large.measures == small.measures
                        && next.value.size() < large.size
                        && small.size < large.size =>
                {
                    next.value =
                        Amount((last.value.size() + next.value.size()) / small.size, Some(small));
                    next.tokens.start = last.tokens.start;
                    self.found.push(next);
                    continue;
                }
                (Amount(from, None), Amount(to, unit)) if shares && !last.doubtful => {
                    let takes_scale = last.scale == 1.0 && from * next.scale <= to;
                    last.value = Amount(if takes_scale { from * next.scale } else { from }, unit);
                    last.noun.clone_from(&next.noun);
                }
                (Amount(from, Some(unit)), Amount(to, None))
                    if is_range && from < to && next.noun.is_none() =>
                {
                    next.value = Amount(to, Some(unit));
                }
                (Amount(from, None), Clock(..)) if shares && from <= 24.0 => {
                    last.value = Clock(from, from >= 13.0)
                }
                (Amount(from, None), Date(month, to)) if (shares || is_and) && from < to => {
                    last.value = Date(month, from)
                }
                (Date(month, from), Amount(to, None)) if is_range && from < to && to <= 31.0 => {
                    next.value = Date(month, to)
                }
                _ => {}
            }
            // "8 to 16" is on the 24-hour clock.
            if let (Clock(from, known), Clock(to, true)) = (&mut last.value, next.value) {
                *known |= is_range && *from >= 7.0 && *from < to && *from + 12.0 >= to;
            }
            self.found.extend([last, next]);
        }
    }

    /// Finds the bound, the rate and the "about" that stand around a figure.
    fn qualify(&mut self, index: usize) {
        let Range { start, end } = self.found[index].tokens;
        let previous = index.checked_sub(1).map(|index| &self.found[index]);
        let floor = previous.map_or(0, |figure| figure.tokens.end).min(start);
        let next = self.found.get(index + 1).map(|figure| figure.tokens.start.max(end));
        let in_phrase = |at: &usize| {
            let stops = [Role::Comma, Role::And, Role::But, Role::So, Role::If];
            !stops.iter().any(|role| self.is(*at, *role))
        };
        let before = (floor..start).rev().take(8).take_while(in_phrase);
        let after = (end..next.unwrap_or(self.tokens.len())).take(4).take_while(in_phrase);

        let limit = |at| self.bound(at).filter(|bound| bound.is_limit());
        let is_taken =
            |at: usize| previous.is_some() && in_phrase(&floor) && at < floor + 2 && at + 1 < start;
        let near = before
            .clone()
            .take(3)
            .find(|at| !self.is(*at, Role::Common) || self.bound(*at).is_some());
        let ends_range = |at: &usize| previous.is_some() && *at == floor && self.is(*at, Role::To);
        let mut bound = (before.clone().filter(|at| !is_taken(*at)).find_map(limit))
            .or(after.clone().take(3).filter(|at| next != Some(at + 1)).find_map(limit))
            .or(near.filter(|at| !ends_range(at)).and_then(|at| self.bound(at)));
        // "Up to a day before" means at least a day before.
        let is_before =
            |tag: Tag| (tag == Tag::Sense("before", super::vocabulary::Sign::Same)).then_some(());
        if near.and_then(|at| self.bound(at)) == Some(Bound::UpTo)
            && after.clone().any(|at| self.tag(at, is_before).is_some())
        {
            bound = None;
        }

        let rate = |at: usize| {
            let every =
                self.tag(at, |tag| if let Tag::Every(unit) = tag { Some(unit) } else { None });
            let is_per = self.is(at, Role::Per)
                || (self.is(at, Role::Article) && at > start && at < end + 2);
            every.or(self.unit(at + 1).filter(|_| is_per))
        };
        let own = before.clone().take_while(|at| previous.is_none() || *at > floor + 1);
        let per = after.clone().find_map(rate).or(own.clone().find_map(rate));
        let approximate = before.take(2).chain(after.take(1)).any(|at| self.is(at, Role::About));
        let figure = &mut self.found[index];
        figure.approximate = approximate;
        if let Value::Amount(..) = figure.value {
            (figure.bound, figure.per) = (bound, per);
        }
    }
}
