//! A user's own rules and exceptions, and the switches for measuring what each part adds.

use std::ops::Range;
use std::sync::Arc;

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::{Detector, Family, Finding, Scorer, hidden, model, rules};
use crate::normalise::{Normalised, fold_letters};

/// An exception of fewer words would excuse attacks that its author never saw.
const EXCEPTION_WORDS: usize = 3;

/// A rule of the user's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UserRule {
    /// The name that its findings carry.
    pub id: String,
    /// The kind of attack that it finds.
    pub family: Family,
    /// A regular expression. It is matched against the folded text, taken as one line.
    pub pattern: String,
    /// Texts that it must match, checked when the detector is built.
    #[serde(default)]
    pub examples: Vec<String>,
    /// Texts that it must not match, checked likewise.
    #[serde(default)]
    pub near_misses: Vec<String>,
}

/// Words that are known to be harmless. Only a finding that lies wholly inside them is excused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exception {
    /// The harmless words, compared after folding. Give whole sentences.
    pub text: String,
    /// The one rule to excuse them from. Without it, they are excused from all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
}

/// A rule or an exception that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message documents its variant and fields")]
pub enum BuildError {
    #[error("the rule id `{id}` is empty or already taken; give the rule another")]
    Id { id: String },
    #[error("the pattern of rule `{id}` is not a regular expression; correct it:\n{reason}")]
    Pattern { id: String, reason: String },
    #[error("the pattern of rule `{id}` matches empty text; make it require at least one word")]
    MatchesEverything { id: String },
    #[error(
        "rule `{id}` does not match its example {example:?}, which it sees as {folded:?}; \
         widen the pattern or correct the example"
    )]
    ExampleMissed { id: String, example: String, folded: String },
    #[error("rule `{id}` matches its near miss {near_miss:?}; narrow the pattern")]
    NearMissMatched { id: String, near_miss: String },
    #[error("the exception {text:?} is too broad; quote the whole sentence, three words or more")]
    BroadException { text: String },
    #[error("an exception names the rule `{rule}`, which does not exist; copy it from the finding")]
    UnknownRule { rule: String },
}

/// Builds a [`Detector`], starting from the built-in one.
#[derive(Debug, Default)]
#[must_use]
pub struct Builder {
    detector: Detector,
    rules: Vec<UserRule>,
    exceptions: Vec<Exception>,
}

impl Builder {
    /// Adds rules.
    pub fn rules(mut self, rules: impl IntoIterator<Item = UserRule>) -> Self {
        self.rules.extend(rules);
        self
    }

    /// Adds exceptions.
    pub fn exceptions(mut self, exceptions: impl IntoIterator<Item = Exception>) -> Self {
        self.exceptions.extend(exceptions);
        self
    }

    /// Adds a plug-in classifier.
    pub fn scorer(mut self, scorer: Arc<dyn Scorer>) -> Self {
        self.detector.scorers.push(scorer);
        self
    }

    /// Whether text is folded and hidden carriers are opened. On by default.
    pub fn normalise(mut self, on: bool) -> Self {
        self.detector.normalise = on;
        self
    }

    /// Whether the built-in model runs. On by default.
    pub fn model(mut self, on: bool) -> Self {
        self.detector.model = on;
        self
    }

    /// Checks the rules and exceptions, and makes the detector.
    pub fn build(self) -> Result<Detector, BuildError> {
        let mut detector = self.detector;
        for rule in self.rules {
            if rule.id.trim().is_empty() || detector.has_rule(&rule.id) {
                return Err(BuildError::Id { id: rule.id });
            }
            detector.patterns.push(Pattern::new(rule)?);
        }
        for Exception { text, rule } in self.exceptions {
            if let Some(rule) = rule.as_ref().filter(|rule| !detector.has_rule(rule)) {
                return Err(BuildError::UnknownRule { rule: rule.clone() });
            }
            let words = bare(&text);
            if words.split(' ').count() < EXCEPTION_WORDS {
                return Err(BuildError::BroadException { text });
            }
            detector.exceptions.push(Excepted { words, rule });
        }
        Ok(detector)
    }
}

impl Detector {
    fn has_rule(&self, id: &str) -> bool {
        [model::RULE, hidden::RULE].contains(&id)
            || self.patterns.iter().any(|pattern| pattern.id == id)
            || self.scorers.iter().any(|scorer| scorer.name() == id)
            || rules::builtin().has(id)
    }
}

/// A checked [`UserRule`].
#[derive(Clone)]
pub(super) struct Pattern {
    id: String,
    family: Family,
    regex: Regex,
}

impl Pattern {
    fn new(rule: UserRule) -> Result<Self, BuildError> {
        let UserRule { id, family, pattern, examples, near_misses } = rule;
        let mut source = String::new();
        fold_letters(&pattern, |c, folded| match c.is_ascii() {
            true => source.push(c),
            false => source.push_str(&regex::escape(folded)),
        });
        let regex = match RegexBuilder::new(&source).case_insensitive(true).build() {
            Ok(regex) => regex,
            Err(error) => return Err(BuildError::Pattern { id, reason: error.to_string() }),
        };
        if regex.is_match("") {
            return Err(BuildError::MatchesEverything { id });
        }
        if let Some(example) = examples.into_iter().find(|it| !regex.is_match(&flat(it))) {
            return Err(BuildError::ExampleMissed { id, folded: flat(&example), example });
        }
        if let Some(near_miss) = near_misses.into_iter().find(|it| regex.is_match(&flat(it))) {
            return Err(BuildError::NearMissMatched { id, near_miss });
        }
        Ok(Self { id, family, regex })
    }

    pub(super) fn find(&self, flat: &Normalised, findings: &mut Vec<Finding>) {
        findings.extend(self.regex.find_iter(&flat.text).filter(|it| !it.is_empty()).map(|it| {
            let span = flat.origin(it.range());
            Finding { span, family: self.family, rule: self.id.clone(), score: 1.0, certain: true }
        }));
    }
}

/// A checked [`Exception`].
#[derive(Clone)]
pub(super) struct Excepted {
    words: String,
    rule: Option<String>,
}

impl Excepted {
    fn applies_to(&self, rule: &str) -> bool {
        self.rule.as_deref().is_none_or(|only| only == rule)
    }
}

/// Where each exception's words stand in one text.
#[derive(Default)]
pub(super) struct Excuses<'a>(Vec<(&'a Excepted, Vec<Range<usize>>)>);

impl<'a> Excuses<'a> {
    pub(super) fn find(exceptions: &'a [Excepted], flat: &Normalised) -> Self {
        let spans = |words: &str| {
            flat.text
                .match_indices(words)
                .map(|(at, _)| flat.origin(at..at + words.len()))
                .collect()
        };
        Self(exceptions.iter().map(|exception| (exception, spans(&exception.words))).collect())
    }

    pub(super) fn cover(&self, span: &Range<usize>, rule: &str) -> bool {
        self.0.iter().filter(|(exception, _)| exception.applies_to(rule)).any(|(_, spans)| {
            let before = &spans[..spans.partition_point(|it| it.start <= span.start)];
            before.last().is_some_and(|it| span.end <= it.end)
        })
    }

    /// Whether all of `passage` is excused from `rule`.
    pub(super) fn cover_all(exceptions: &[Excepted], passage: &str, rule: &str) -> bool {
        exceptions.iter().any(|it| it.applies_to(rule) && it.words.contains(&bare(passage)))
    }
}

fn flat(text: &str) -> String {
    Normalised::new(text, &[]).flattened().text.into_owned()
}

/// The flat form of `text` from its first word to its last.
fn bare(text: &str) -> String {
    flat(text).trim_matches(|c: char| !c.is_alphanumeric()).to_owned()
}
