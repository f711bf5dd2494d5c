//! Redaction for one project: what [`find`](super::find) finds anywhere, the values of the project's
//! own secret files, and the personal numbers that its policy names.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::readings::Readings;
use super::{KnownValues, PersonalNumber, Secret, field_kind, merged, remembered, replace};
use crate::normalise::Normalised;

/// What is to be redacted. The default is what [`redact`](super::redact) takes out.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    /// Values that are redacted wherever they turn up.
    pub known: Arc<KnownValues>,
    /// The kinds of personal number that are redacted too.
    pub personal: Vec<PersonalNumber>,
}

/// A text after redaction. It has no `Debug`, so that `remembered` cannot reach a log.
pub struct Redacted<'a> {
    /// The text, with placeholders. Borrowed when nothing was found.
    pub text: Cow<'a, str>,
    /// The kind of each placeholder, in order.
    pub kinds: Vec<&'static str>,
    /// The strings to keep digests of, so that [`candidates`](super::candidates) recognises the secrets
    /// later. A guess gives none, nor does a personal number, which a user may well ask to have sent.
    pub remembered: Vec<String>,
}

impl Redactor {
    /// `text` with each secret replaced by a placeholder. Borrowed when there is none.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.redact_field("", text).text
    }

    /// Redacts the string that stands under `key` in structured data.
    pub fn redact_field<'a>(&self, key: &str, text: &'a str) -> Redacted<'a> {
        let visible = Normalised::visible(text);
        let readings = Readings::of(text, &visible);
        let mut found = readings.secrets();
        let mut kept: Vec<_> = found.iter().flat_map(|secret| secret.remembered(text)).collect();
        if let Some(kind) = field_kind(key, text) {
            found = vec![Secret { span: 0..text.len(), kind, is_guess: true }];
        }
        let mut more = Vec::new();
        if !self.known.is_empty() {
            let places = readings.each(|text| self.known.find(text));
            let values: BTreeSet<_> = places.iter().map(|(_, value)| *value).collect();
            kept.extend(values.into_iter().flat_map(remembered));
            more.extend(places.into_iter().map(|(span, _)| Secret::sure(span, "secret")));
        }
        for number in &self.personal {
            let find = |text: &str| number.find(key, text).into_iter().map(|it| (it, ())).collect();
            let places = readings.each(find).into_iter();
            more.extend(places.map(|(span, ())| Secret {
                span,
                kind: number.kind(),
                is_guess: true,
            }));
        }
        let found = merged(found, more);
        let kinds = found.iter().map(|secret| secret.kind).collect();
        Redacted { text: replace(text, &found), kinds, remembered: kept }
    }

    /// Whether the JSON number under `key` is to be redacted, as a password or a personal number.
    pub fn hides_number(&self, key: &str, number: u64) -> bool {
        let is_listed = || {
            let digits = number.to_string();
            !self.known.find(&digits).is_empty()
                || self.personal.iter().any(|kind| !kind.find(key, &digits).is_empty())
        };
        let has_lists = !(self.known.is_empty() && self.personal.is_empty());
        super::is_secret_pin(key, number) || (has_lists && number >= 100_000 && is_listed())
    }
}
