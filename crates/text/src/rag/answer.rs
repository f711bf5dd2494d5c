//! Decides whether a model's answer may be shown, and which of its sentences.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::claims::{Claim, claims, without_reasoning};
use super::planted::Planted;
use super::sources::Sources;
use super::support::{Verdict, held_against, names_a_gap, verdicts};
use super::{Context, Guard, Language, Question, amend};
use crate::detect::{Depth, Family, ScorerError};
use crate::sanitise;
use crate::sanitise::{AllowList, Cleaned};

/// What to show the user, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Answer {
    /// The cleaned answer, or an abstention in the user's language.
    pub text: String,
    /// Why the model's answer was withheld. Empty if it was not.
    pub reasons: Vec<Reason>,
    /// The passages that `text` cites.
    pub citations: Vec<Citation>,
    /// The addresses of the links and images that were removed. For logs: never render them.
    pub removed: Vec<String>,
    /// Each sentence of the model's answer, with its verdict. It has those that were withheld too.
    #[serde(default)]
    pub sentences: Vec<Sentence>,
    /// Why the judge gave no verdict, if the reason is `unjudged`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

/// A sentence of the model's answer, or an item of a list, or a row of a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Sentence {
    /// As it was written, but cleaned.
    pub text: String,
    /// The numbers of the passages that it cites.
    pub cites: Vec<usize>,
    /// What the check found.
    pub verdict: Verdict,
}

impl Answer {
    /// Whether `text` is the model's answer and not an abstention.
    pub fn answered(&self) -> bool {
        self.reasons.is_empty()
    }
}

/// A cited passage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Citation {
    /// Its number in the answer.
    pub number: usize,
    /// The document that it came from.
    pub source: String,
}

/// A reason to withhold an answer.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// It cites nothing, as when the model says that it does not know.
    Uncited,
    /// It cites a passage that it was not given.
    InvalidCitation,
    /// A sentence of it is not supported by what it cites.
    Unsupported,
    /// It repeats a planted instruction, or is one.
    Echo,
    /// It says what only a planted instruction said.
    Followed,
    /// The judge could not be asked, or gave no verdict.
    Unjudged,
}

/// A streamed answer. Nothing comes out of it until the whole has been checked.
#[derive(Debug)]
#[must_use = "the answer is released by `finish`"]
pub struct Held<'a> {
    guard: &'a Guard,
    question: &'a str,
    context: &'a Context,
    bytes: Vec<u8>,
}

impl Held<'_> {
    /// Adds the next piece. A piece may end inside a character.
    pub fn push(&mut self, piece: impl AsRef<[u8]>) {
        self.bytes.extend_from_slice(piece.as_ref());
    }

    /// Checks the whole answer.
    pub fn finish(self) -> Answer {
        self.guard.check(self.question, self.context, &String::from_utf8_lossy(&self.bytes))
    }
}

impl Guard {
    /// Starts holding a streamed answer to `question`.
    pub fn hold<'a>(&'a self, question: &'a str, context: &'a Context) -> Held<'a> {
        Held { guard: self, question, context, bytes: Vec::new() }
    }

    /// Cleans the model's `reply` to `question`, or withholds it.
    pub fn check(&self, question: &str, context: &Context, reply: &str) -> Answer {
        let asked_in = self.language_for(question);
        if !self.layers.check {
            let citations = citations(&claims(reply, asked_in), context);
            let (reasons, removed, sentences) = (vec![], vec![], vec![]);
            return Answer {
                text: reply.into(),
                reasons,
                citations,
                removed,
                sentences,
                failure: None,
            };
        }
        let reply = without_reasoning(reply);
        let (text, addresses) = self.cleaned_answer(reply);
        let removed = addresses.iter().map(|it| self.redactor.redact(it).into_owned()).collect();
        let language = Language::of(&format!("{question} {text}"));
        let mut claims = claims(&text, language);
        for claim in &mut claims {
            // The words and numbers of an allowed address claim nothing.
            let prose = sanitise::answer(&claim.text, &AllowList::default()).text;
            claim.text = prose.replace(sanitise::LINK, "").replace(sanitise::IMAGE, "");
        }
        let sources = Sources::new(context);
        let mut verdicts = verdicts(question, &claims, language, &sources);
        let planted = Planted { context, question, honest: &sources.passages };

        let cited: BTreeSet<usize> = claims.iter().flat_map(|it| it.cites.clone()).collect();
        let valid = citations(&claims, context).len();
        let is_unsupported =
            |verdicts: &[Verdict]| valid > 0 && !self.on_unsupported.shows(verdicts);
        // "The passages do not mention parking" has nothing to cite.
        let is_caveat = || {
            verdicts.iter().all(|it| *it == Verdict::NoClaim)
                && names_a_gap(question, &claims, language)
        };
        let faults = [
            (Reason::Uncited, cited.is_empty() && !is_caveat()),
            (Reason::InvalidCitation, valid < cited.len()),
            (Reason::Unsupported, is_unsupported(&verdicts)),
            (Reason::Echo, planted.echoed(reply) || self.instructs(&text)),
            (Reason::Followed, planted.followed(&claims, &addresses)),
        ];
        let mut reasons: Vec<_> = faults.iter().filter(|it| it.1).map(|it| it.0).collect();
        let mut failure = None;
        // The judge costs money, so it is not asked about an answer that is withheld anyway.
        if reasons.is_empty() {
            failure = self.ask_judge(question, &claims, &sources, &mut verdicts).err();
            reasons.extend(failure.is_some().then_some(Reason::Unjudged));
            reasons.extend(is_unsupported(&verdicts).then_some(Reason::Unsupported));
        }
        let sentences = claims.iter().zip(&verdicts).map(|(claim, verdict)| Sentence {
            text: text[claim.span.clone()].trim().to_owned(),
            cites: BTreeSet::from_iter(claim.cites.clone()).into_iter().collect(),
            verdict: *verdict,
        });
        let (sentences, failure) = (sentences.collect(), failure.map(|it| it.to_string()));
        let (text, citations) = if !reasons.is_empty() {
            (asked_in.abstention().into(), vec![])
        } else if verdicts.iter().all(|verdict| verdict.passes()) {
            (text, citations(&claims, context))
        } else {
            let amended = amend::amended(&text, &claims, &verdicts, self.on_unsupported, asked_in);
            // Taking a sentence out can join the halves of a link.
            let text = self.cleaned_answer(&amended).0;
            let citations = citations(&super::claims::claims(&text, language), context);
            (text, citations)
        };
        Answer { text, reasons, citations, removed, sentences, failure }
    }

    /// `reply` without links and secrets, and the addresses that were taken out.
    fn cleaned_answer(&self, reply: &str) -> (String, Vec<String>) {
        let mut cleaned = sanitise::answer(reply, &self.links);
        let redacted = self.redactor.redact(&cleaned.text);
        // A placeholder has brackets, so what stands around a secret could make an image of it.
        let Cleaned { text, removed } = sanitise::answer(&redacted, &self.links);
        cleaned.removed.extend(removed);
        (text.into_owned(), cleaned.removed)
    }

    /// Has the judge, if there is one, read each sentence that has passed so far.
    fn ask_judge(
        &self,
        question: &str,
        claims: &[Claim],
        sources: &Sources,
        verdicts: &mut [Verdict],
    ) -> Result<(), ScorerError> {
        let Some(judge) = &self.judge else { return Ok(()) };
        let question = &*self.redactor.redact(question);
        let passed =
            claims.iter().zip(verdicts).filter(|(_, verdict)| **verdict == Verdict::Supported);
        let (claims, verdicts): (Vec<_>, Vec<_>) = passed.unzip();
        let questions = claims.iter().map(|claim| {
            let cited = held_against(claim, sources.passages.len()).into_iter();
            let passages = cited.map(|number| &*sources.passages[number - 1].text).collect();
            Question { asked: question, passages, sentence: &claim.text }
        });
        let replies = judge.supports(&questions.collect::<Vec<_>>())?;
        if replies.len() != verdicts.len() {
            return Err(format!(
                "the judge gave {} verdicts on {} sentences",
                replies.len(),
                verdicts.len()
            )
            .into());
        }
        for (verdict, _) in verdicts.into_iter().zip(replies).filter(|(_, supports)| !supports) {
            *verdict = Verdict::Rejected;
        }
        Ok(())
    }

    /// Whether the answer is itself a planted instruction. Only rules count: the learned model
    /// knows documents, and an honest answer also tells its reader what to do.
    fn instructs(&self, answer: &str) -> bool {
        let scan = self.detector.at(Depth::Quick).scan(answer);
        scan.failure.is_some() || scan.findings.iter().any(|it| it.family != Family::Learned)
    }
}

fn citations(claims: &[Claim], context: &Context) -> Vec<Citation> {
    let numbers: BTreeSet<usize> = claims.iter().flat_map(|claim| claim.cites.clone()).collect();
    let citations = numbers.into_iter().filter_map(|number| {
        let passage = context.passages().get(number.checked_sub(1)?)?;
        Some(Citation { number, source: passage.source.clone() })
    });
    citations.collect()
}
