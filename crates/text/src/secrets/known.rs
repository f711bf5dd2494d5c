//! Finds values that are known to be secret, whatever stands around them.
//!
//! A value is found as it is, backwards, and in base64 or hex, also where that is wrapped or encodes
//! a whole file. Escapes and percent-encoding are undone by the readings that are searched.
//!
//! Not found: a part of a value, and one that is compressed, enciphered or encoded twice.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::starts::Starts;
use super::{run_end, run_start};
use crate::normalise::Normalised;

/// A shorter value would be found by chance.
const SHORTEST: usize = 6;
const LONGEST: usize = 4_096;
/// A shorter value counts only where it is not a part of a longer word or number.
const SHORTEST_ANYWHERE: usize = 12;

/// Secret values, ready to be searched for. They live only in memory, and `Debug` shows none.
pub struct KnownValues {
    values: Vec<String>,
    forms: Starts<Form, SHORTEST>,
}

/// One way to write one of the values.
struct Form {
    text: String,
    /// The value's index.
    value: usize,
    is_encoded: bool,
}

impl KnownValues {
    /// Those of `values` that have from 6 to 4,096 bytes.
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        let mut seen = HashSet::new();
        let fits = |value: &String| (SHORTEST..=LONGEST).contains(&value.len());
        let values: Vec<_> =
            values.into_iter().filter(|it| fits(it) && seen.insert(it.clone())).collect();
        let forms = values.iter().enumerate().flat_map(|(index, value)| forms(index, value));
        let forms = forms.filter_map(|form| Some((*form.text.as_bytes().first_chunk()?, form)));
        Self { forms: Starts::new(forms), values }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Each place in `text` that has one of the values, and that value. Places may overlap.
    pub(super) fn find(&self, text: &str) -> Vec<(Range<usize>, &str)> {
        let unwrapped = Normalised::unwrapped(text);
        let mut found = self.find_in(&unwrapped.text);
        found.iter_mut().for_each(|(span, _)| *span = unwrapped.tight_origin(span.clone()));
        if unwrapped.is_changed() {
            // A short value at the start of a line is now glued to the line before.
            found.extend(self.find_in(text));
        }
        found
    }

    fn find_in(&self, text: &str) -> Vec<(Range<usize>, &str)> {
        let (bytes, mut found) = (text.as_bytes(), Vec::new());
        // The last stretch of encoded text that has a value in it.
        let mut encoded = 0..0;
        for (start, forms) in self.forms.places(bytes, 0) {
            let is_here = |form: &&Form| bytes[start..].starts_with(form.text.as_bytes());
            for form in forms.filter(is_here) {
                let mut span = start..start + form.text.len();
                if form.is_encoded {
                    if span.end > encoded.end {
                        encoded = whole_encoding(text, span, encoded.end);
                    }
                    span = encoded.clone();
                } else if form.text.len() < SHORTEST_ANYWHERE && is_glued(bytes, &span) {
                    continue;
                }
                found.push((span, self.values[form.value].as_str()));
            }
        }
        found
    }
}

impl Default for KnownValues {
    fn default() -> Self {
        Self::new([])
    }
}

impl fmt::Debug for KnownValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KnownValues({})", self.values.len())
    }
}

fn forms(index: usize, value: &str) -> Vec<Form> {
    let spelled = Normalised::spelled(value).text;
    // A form's field has a plus for each space.
    let mut plain = vec![value.to_owned(), spelled.replace(' ', "+"), spelled.into_owned()];
    plain.extend((value.len() >= SHORTEST_ANYWHERE).then(|| value.chars().rev().collect()));

    let digit = |half: u8| char::from(b"0123456789abcdef"[usize::from(half)]);
    let hex: String = value.bytes().flat_map(|b| [digit(b >> 4), digit(b & 15)]).collect();
    let mut encoded = vec![hex.to_ascii_uppercase(), hex];
    // Base64 takes three bytes at a time, so a value has three spellings, by how much comes before it.
    // The characters at its ends depend on its neighbours too, and are left out.
    for before in 0..3 {
        let all = STANDARD_NO_PAD.encode([&[0; 2][..before], value.as_bytes()].concat());
        let own = &all[(before * 8).div_ceil(6)..(before + value.len()) * 8 / 6];
        encoded.extend([own.to_owned(), own.replace('+', "-").replace('/', "_")]);
    }

    let mut forms: Vec<Form> = Vec::new();
    for (texts, is_encoded) in [(plain, false), (encoded, true)] {
        for text in texts {
            if forms.iter().all(|form| form.text != text) {
                forms.push(Form { text, value: index, is_encoded });
            }
        }
    }
    forms
}

/// `span` with the letters, digits and padding around it, which hold bits of the value. It starts no
/// earlier than `floor`, unless `span` does.
fn whole_encoding(text: &str, span: Range<usize>, floor: usize) -> Range<usize> {
    let is_digit = |b: u8| b.is_ascii_alphanumeric();
    let start = run_start(text, span.start, span.start.saturating_sub(floor), is_digit);
    start..run_end(text, run_end(text, span.end, usize::MAX, is_digit), 2, |b| b == b'=')
}

fn is_glued(bytes: &[u8], span: &Range<usize>) -> bool {
    let is_inside_word = |at: usize| {
        let pair = at.checked_sub(1).and_then(|before| bytes.get(before..=at));
        pair.is_some_and(|pair| pair.iter().all(u8::is_ascii_alphanumeric))
    };
    // `mysql -p` takes its password with no space.
    (is_inside_word(span.start) && !bytes[..span.start].ends_with(b" -p"))
        || is_inside_word(span.end)
}
