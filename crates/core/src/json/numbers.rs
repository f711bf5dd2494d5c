//! Keeping every digit of numbers that neither a 64-bit integer nor a float can hold.
//!
//! A value that is cut or redacted is written out again, which would round them. So each is read as
//! a float within a hair of it that nothing else in the text shares, and is put back on writing.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

/// A float holds any decimal number of this many digits.
const EXACT_DIGITS: usize = 15;
const NUMBER: &str = r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?";

static ANY_NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(NUMBER));
static STRING_OR_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r#""(?:[^"\\]|\\.)*"|{NUMBER}"#)));

/// The numbers as they were written, by the text of the floats that stand in for them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Exact(HashMap<String, String>);

impl Exact {
    /// `text`, which parses as `value`, with stand-ins for its long numbers, if it has any.
    pub fn take_from(text: &str, value: &Value) -> Option<(Self, String)> {
        if !has_float(value) {
            return None;
        }
        let tokens = STRING_OR_NUMBER.find_iter(text).map(|token| token.as_str());
        let long: Vec<_> =
            tokens.filter(|t| t.len() > EXACT_DIGITS && !t.starts_with('"')).collect();
        let written: HashSet<_> = long.iter().copied().collect();
        let (mut exact, mut stand_ins, mut last) =
            (Self::default(), HashMap::new(), HashMap::new());
        for literal in long {
            let Some(nearest) = rounded(literal).filter(|_| !stand_ins.contains_key(literal))
            else {
                continue;
            };
            let float: &mut f64 = last.entry(nearest.to_bits()).or_insert(nearest.next_down());
            let stand_in = (0..64).find_map(|_| {
                *float = float.next_up();
                let text = serde_json::Number::from_f64(*float)?.to_string();
                let is_free = !written.contains(text.as_str()) && !exact.0.contains_key(&text);
                (is_free && text.len() > EXACT_DIGITS).then_some(text)
            });
            if let Some(stand_in) = stand_in {
                exact.0.insert(stand_in.clone(), literal.to_owned());
                stand_ins.insert(literal, stand_in);
            }
        }
        let replace =
            |token: &Captures| stand_ins.get(&token[0]).map_or(&token[0], |s| s).to_owned();
        (!stand_ins.is_empty()).then(|| (exact, STRING_OR_NUMBER.replace_all(text, replace).into()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `text` with the numbers back in place of their stand-ins.
    pub fn restore<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.is_empty() {
            return text.into();
        }
        ANY_NUMBER
            .replace_all(text, |n: &Captures| self.0.get(&n[0]).map_or(&n[0], |s| s).to_owned())
    }
}

/// The float that `literal` is read as, if that loses digits.
fn rounded(literal: &str) -> Option<f64> {
    let number: serde_json::Number = literal.parse().ok()?;
    let digits = literal.split(['e', 'E']).next()?.replace(['-', '.'], "");
    let is_whole = !literal.contains(['.', 'e', 'E']);
    let is_long = is_whole || digits.trim_matches('0').len() > EXACT_DIGITS;
    number.as_f64().filter(|_| number.is_f64() && is_long && number.to_string() != literal)
}

fn has_float(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_float),
        Value::Object(members) => members.values().any(has_float),
        other => other.is_f64(),
    }
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}
