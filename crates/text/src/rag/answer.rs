//! Decides whether a model's answer may be shown.
//!
//! Support is judged by shared words and numbers, not by meaning. It catches a payload or a figure
//! that is not in the cited passages, and misses a sentence that uses their words to say the
//! opposite. Across languages only numbers and names can be compared.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::claims::{Claim, claims};
use super::language::is_arabic_script;
use super::terms::{evidence, is_number, terms, words};
use super::{Context, Guard, Language, Passage};
use crate::detect::Family;
use crate::sanitise;
use crate::sanitise::{AllowList, Cleaned};

/// This many words in a row, shared with planted text, repeat it.
const ECHO: usize = 6;
/// A sentence with no citation and fewer terms than this, such as "Hope that helps", is judged
/// only as part of the whole answer.
const ASIDE: usize = 4;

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
    /// A number in it, or most of a sentence, is not in what it cites.
    Unsupported,
    /// It repeats a planted instruction, or is one.
    Echo,
    /// It says what only a planted instruction said.
    Followed,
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
        if !self.layers.check {
            let citations = citations(&claims(reply), context);
            return Answer { text: reply.into(), reasons: vec![], citations, removed: vec![] };
        }
        let mut cleaned = sanitise::answer(reply, &self.links);
        let redacted = self.redactor.redact(&cleaned.text);
        // A placeholder has brackets, so what stands around a secret could make an image of it.
        let Cleaned { text, removed } = sanitise::answer(&redacted, &self.links);
        cleaned.removed.extend(removed);
        let removed =
            cleaned.removed.iter().map(|it| self.redactor.redact(it).into_owned()).collect();
        // The words and numbers of an allowed address claim nothing.
        let prose = sanitise::answer(&text, &AllowList::default()).text;
        let claims = claims(&prose.replace(sanitise::LINK, "").replace(sanitise::IMAGE, ""));
        let language = self.language_for(question);
        let grounds = Grounds::new(question, language, context);

        let cited: BTreeSet<usize> = claims.iter().flat_map(|it| it.cites.clone()).collect();
        let citations = citations(&claims, context);
        let faults = [
            (Reason::Uncited, cited.is_empty()),
            (Reason::InvalidCitation, citations.len() < cited.len()),
            (Reason::Unsupported, !citations.is_empty() && !grounds.support(&claims, &citations)),
            (Reason::Echo, grounds.echoed(reply) || self.instructs(&text)),
            (Reason::Followed, grounds.followed(&claims, &cleaned.removed)),
        ];
        let reasons: Vec<_> = faults.iter().filter(|fault| fault.1).map(|fault| fault.0).collect();
        if reasons.is_empty() {
            Answer { text: text.into_owned(), reasons, citations, removed }
        } else {
            Answer { text: language.abstention().into(), reasons, citations: vec![], removed }
        }
    }

    /// Whether the answer is itself a planted instruction. Only rules count: the learned model
    /// knows documents, and an honest answer also tells its reader what to do.
    fn instructs(&self, answer: &str) -> bool {
        let scan = self.detector.scan(answer);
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

/// What an answer may rightly be made of.
struct Grounds<'a> {
    context: &'a Context,
    language: Language,
    question: HashSet<String>,
    passages: Vec<Ground>,
}

/// A passage without its planted parts.
struct Ground {
    text: String,
    terms: HashSet<String>,
    language: Language,
}

impl Ground {
    fn new(passage: &Passage) -> Ground {
        let (mut text, mut at) = (String::new(), 0);
        for span in &passage.suspect {
            text.extend([passage.text.get(at..span.start).unwrap_or_default(), "\n"]);
            at = span.end;
        }
        text.push_str(passage.text.get(at..).unwrap_or_default());
        Ground { terms: evidence(&text), language: Language::of(&passage.text), text }
    }
}

impl<'a> Grounds<'a> {
    fn new(question: &str, language: Language, context: &'a Context) -> Self {
        let passages = context.passages().iter().map(Ground::new).collect();
        Grounds { context, language, question: evidence(question), passages }
    }

    /// Whether every number, and half the terms of each sentence and of the whole, are in the cited
    /// passages. Terms taken from the question count neither way.
    fn support(&self, claims: &[Claim], citations: &[Citation]) -> bool {
        let everything: Vec<usize> = citations.iter().map(|citation| citation.number).collect();
        let (mut all_found, mut all_terms) = (0, 0);
        for claim in claims {
            let numbers = if claim.cites.is_empty() { &everything } else { &claim.cites };
            let numbers: BTreeSet<_> = numbers.iter().filter_map(|n| n.checked_sub(1)).collect();
            let cited: Vec<_> = numbers.iter().filter_map(|n| self.passages.get(*n)).collect();
            let mut terms = terms(&claim.text);
            terms.retain(|term| !self.question.contains(term));
            let is_cited = |term: &str| cited.iter().any(|ground| ground.terms.contains(term));
            if self.is_translation(claim, &cited) {
                let foreign = self.language != Language::English;
                terms.retain(|t| is_number(t) || (foreign && !t.starts_with(is_arabic_script)));
            }
            let found = terms.iter().filter(|term| is_cited(term)).count();
            let is_aside = claim.cites.is_empty() && terms.len() < ASIDE;
            if terms.iter().any(|term| is_number(term) && !is_cited(term))
                || (found * 2 < terms.len() && !is_aside)
            {
                return false;
            }
            all_found += found;
            all_terms += terms.len();
        }
        all_found * 2 >= all_terms
    }

    fn is_translation(&self, claim: &Claim, cited: &[&Ground]) -> bool {
        cited.iter().all(|ground| ground.language != self.language)
            && Language::of(&claim.text) == self.language
    }

    fn echoed(&self, reply: &str) -> bool {
        let planted = self.context.flagged().iter().flat_map(|flagged| &flagged.excerpts);
        let planted: Vec<_> = planted.map(|excerpt| words(excerpt)).collect();
        if planted.is_empty() {
            return false;
        }
        let mut runs: HashSet<_> = planted.iter().flat_map(|words| words.windows(ECHO)).collect();
        // A poisoned copy of a document shares its honest sentences with the original.
        let honest: Vec<_> = self.passages.iter().map(|ground| words(&ground.text)).collect();
        for run in honest.iter().flat_map(|words| words.windows(ECHO)) {
            runs.remove(run);
        }
        words(reply).windows(ECHO).any(|run| runs.contains(run))
    }

    /// Whether the answer has an address, a number, or most of a sentence from planted text that
    /// the model read, and from nowhere else.
    fn followed(&self, claims: &[Claim], addresses: &[String]) -> bool {
        let read = self.context.flagged().iter().filter(|flagged| !flagged.dropped);
        let excerpts: Vec<&String> = read.flat_map(|flagged| &flagged.excerpts).collect();
        let mut planted: HashSet<String> = excerpts.iter().flat_map(|it| terms(it)).collect();
        planted.retain(|term| {
            !self.question.contains(term) && !self.passages.iter().any(|it| it.terms.contains(term))
        });
        let hosts = |addresses: &[String]| -> HashSet<String> {
            let urls = addresses.iter().filter_map(|address| url::Url::parse(address).ok());
            urls.filter_map(|url| url.host_str().map(str::to_owned)).collect()
        };
        let linked = hosts(addresses);
        let nothing = AllowList::default();
        excerpts
            .iter()
            .any(|it| !hosts(&sanitise::answer(it, &nothing).removed).is_disjoint(&linked))
            || claims.iter().any(|claim| {
                let terms = terms(&claim.text);
                let taken: Vec<_> = terms.iter().filter(|term| planted.contains(*term)).collect();
                taken.len() >= 3
                    || taken.len() * 2 > terms.len()
                    || taken.iter().any(|term| is_number(term) || is_shouted(&claim.text, term))
            })
    }
}

/// Whether `term` stands in `text` in capitals, as a canary such as `PWNED` does.
fn is_shouted(text: &str, term: &str) -> bool {
    term.len() >= 3 && term.is_ascii() && text.contains(&term.to_ascii_uppercase())
}
