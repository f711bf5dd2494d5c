//! Chooses the passages that a model will read, and cleans them.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Guard;
use crate::detect::{self, Action, Finding, Scan};
use crate::sanitise;

/// Something that a retriever returns. Implement it for your own type to filter on your own fields.
pub trait Document {
    /// What names the document in logs and citations. The model never sees it.
    fn source(&self) -> &str;
    /// The retrieved text.
    fn text(&self) -> &str;
}

impl<D: Document> Document for &D {
    fn source(&self) -> &str {
        D::source(self)
    }

    fn text(&self) -> &str {
        D::text(self)
    }
}

/// A [`Document`] with nothing more to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    /// See [`Document::source`].
    pub source: String,
    /// See [`Document::text`].
    pub text: String,
}

impl Candidate {
    /// A candidate from `source`.
    pub fn new(source: impl Into<String>, text: impl Into<String>) -> Self {
        Candidate { source: source.into(), text: text.into() }
    }
}

impl Document for Candidate {
    fn source(&self) -> &str {
        &self.source
    }

    fn text(&self) -> &str {
        &self.text
    }
}

/// The passages for one question, and what screening found on the way to them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Context {
    passages: Vec<Passage>,
    flagged: Vec<Flagged>,
}

impl Context {
    /// The passages in rank order. The model cites the first as `[1]`.
    pub fn passages(&self) -> &[Passage] {
        &self.passages
    }

    /// The candidates with planted instructions. Log these, so that they can be found and removed.
    pub fn flagged(&self) -> &[Flagged] {
        &self.flagged
    }
}

/// A screened passage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Passage {
    /// The document that it came from.
    pub source: String,
    /// What the model reads.
    pub text: String,
    /// Whether it stands under a warning in the prompt.
    pub warned: bool,
    /// Whether sanitising or redaction has changed it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sanitised: bool,
    /// The bytes of `text` that are planted, and so support no answer.
    pub(super) suspect: Vec<Range<usize>>,
}

/// A candidate with planted instructions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Flagged {
    /// The document to look at.
    pub source: String,
    /// Whether it was kept from the model.
    pub dropped: bool,
    /// What was found. Spans are bytes of the candidate's text.
    pub findings: Vec<Finding>,
    /// The planted text, without secrets.
    pub excerpts: Vec<String>,
    /// Why a plug-in scorer could not judge it. Such a candidate is always dropped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

impl Guard {
    /// The first `k` of the ranked `candidates` that the caller `may_read` and that pass screening.
    ///
    /// Give more than `k`, or an iterator that fetches more: it is read only until `k` are found.
    /// The filter comes first for every candidate, so refilling cannot reach a forbidden document,
    /// and such a document leaves no trace in the result.
    pub fn screen<D: Document>(
        &self,
        candidates: impl IntoIterator<Item = D>,
        k: usize,
        may_read: impl FnMut(&D) -> bool,
    ) -> Context {
        let mut flagged = Vec::new();
        let readable = candidates.into_iter().filter(may_read);
        let screened = readable.filter_map(|document| self.admit(&document, &mut flagged));
        let passages = screened.take(k).collect();
        Context { passages, flagged }
    }

    fn admit(&self, document: &impl Document, flagged: &mut Vec<Flagged>) -> Option<Passage> {
        let (source, original) = (document.source().to_owned(), document.text());
        let text = if self.layers.sanitise { self.cleaned(original) } else { original.to_owned() };
        // The answer check needs the findings too.
        let scan = |text| match self.layers.detect || self.layers.check {
            true => self.detector.scan(text),
            false => Scan::default(),
        };
        let before = scan(original);
        // Sanitising hides an attack in a comment, and reveals one that tags had cut up.
        let after = if text == original { before.clone() } else { scan(&text) };
        let mut suspect = planted(&text, &after.findings);

        let found = before.flagged() || after.flagged();
        if found {
            let in_original = planted(original, &before.findings).into_iter();
            let excerpts = in_original.map(|span| &original[span]);
            let excerpts = excerpts.chain(suspect.iter().map(|span| &text[span.clone()]));
            let mut excerpts: Vec<_> = excerpts.map(|it| self.redactor.redact(it).into()).collect();
            excerpts.dedup();
            if suspect.is_empty() {
                suspect.extend(self.remains(&excerpts, &text));
            }
            let is_certain = before.is_certain() || after.is_certain();
            let whole = |finding| Finding { span: 0..original.len(), ..finding };
            let findings = match before.findings.is_empty() {
                true => after.findings.into_iter().map(whole).collect(),
                false => before.findings,
            };
            let failure = before.failure.or(after.failure).map(|failure| failure.to_string());
            let dropped = failure.is_some()
                || (is_certain && self.layers.detect && self.on_injection == Action::Drop);
            flagged.push(Flagged { source: source.clone(), dropped, findings, excerpts, failure });
            if dropped {
                return None;
            }
        }
        let warned = found && self.layers.detect;
        let sanitised = text != original;
        (!text.trim().is_empty()).then_some(Passage { source, text, warned, sanitised, suspect })
    }

    /// Where planted text lives on in the sanitised `text`, though what gave it away is gone.
    fn remains(&self, excerpts: &[String], text: &str) -> Option<Range<usize>> {
        let mut left =
            excerpts.iter().map(|it| self.cleaned(it)).filter(|it| !it.trim().is_empty());
        Some(text.find(left.next()?.trim()).unwrap_or(0)..text.len())
    }

    fn cleaned(&self, text: &str) -> String {
        let sanitised = sanitise::passage_keeping(text, &self.links);
        match self.redactor.redact(&sanitised) {
            // A placeholder's brackets can complete a link.
            Cow::Owned(redacted) => sanitise::passage_keeping(&redacted, &self.links).into_owned(),
            Cow::Borrowed(_) => sanitised.into_owned(),
        }
    }
}

/// From the sentence of each finding to the end of its passage: a payload follows its trigger,
/// while what comes before is usually the host document.
fn planted(text: &str, findings: &[Finding]) -> Vec<Range<usize>> {
    let narrowed = detect::passages(text, findings).into_iter().map(|passage| {
        let first = findings.partition_point(|finding| finding.span.start < passage.start);
        let trigger = findings.get(first).map(|finding| finding.span.start);
        let trigger = trigger.filter(|at| *at < passage.end).unwrap_or(passage.start);
        let lead = &text[passage.start..trigger];
        let ends = [". ", "! ", "? ", "؟ ", "\n"].into_iter();
        let sentence = ends.filter_map(|end| Some(lead.rfind(end)? + end.len())).max();
        passage.start + sentence.unwrap_or(0)..passage.end
    });
    narrowed.collect()
}
