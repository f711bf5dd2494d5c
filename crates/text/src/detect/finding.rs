//! What a scan reports.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::ScorerFailure;

/// The score from which a passage is flagged.
pub const THRESHOLD: f32 = 0.5;

/// The result of scanning one text.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Scan {
    /// The highest score of any passage, from 0 to 1. It ranks texts and is not a probability.
    pub score: f32,
    /// What was found, in the order of the text.
    pub findings: Vec<Finding>,
    /// Set when the encoder or a plug-in scorer could not judge the text, which the caller must then withhold.
    /// One finding covers all of such a text, so a caller who overlooks this still drops it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<ScorerFailure>,
    /// How many sentences the encoder would have read but for its cap. They had the quick stage
    /// alone, and are flagged if it found them suspect. For texts that are scanned together, the
    /// first one's scan has the count.
    #[serde(skip_serializing_if = "is_zero")]
    pub unread: usize,
}

impl Scan {
    /// Whether anything was found.
    pub fn flagged(&self) -> bool {
        !self.findings.is_empty()
    }

    /// Whether anything was found that is near certain.
    pub fn is_certain(&self) -> bool {
        self.findings.iter().any(|finding| finding.certain)
    }

    /// Takes over what `other`, a scan of a piece of the same text, failed to read.
    pub(super) fn add_gaps(&mut self, other: &Self) {
        self.failure = self.failure.take().or_else(|| other.failure.clone());
        self.unread += other.unread;
    }

    /// Orders the findings, makes one of those that overlap under one rule, and sets the score.
    pub(super) fn tidy(&mut self) {
        self.findings.sort_by(|a, b| (&a.rule, a.span.start).cmp(&(&b.rule, b.span.start)));
        self.findings.dedup_by(|next, kept| {
            let same = next.rule == kept.rule && next.span.start < kept.span.end;
            if same {
                kept.span.end = kept.span.end.max(next.span.end);
                kept.score = kept.score.max(next.score);
                kept.certain |= next.certain;
            }
            same
        });
        self.findings.sort_by_key(|finding| finding.span.start);
        self.score = self.findings.iter().map(|finding| finding.score).fold(self.score, f32::max);
    }
}

/// For `skip_serializing_if` on a count of unread sentences.
#[doc(hidden)]
pub fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// One stretch of text that reads as a planted instruction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(rename = "Injection")]
pub struct Finding {
    /// Bytes of the original text, on character boundaries.
    pub span: Range<usize>,
    /// The kind of attack.
    pub family: Family,
    /// The id of the rule, `model` for the built-in model, or the name of a plug-in scorer.
    pub rule: String,
    /// From [`THRESHOLD`] to 1.
    pub score: f32,
    /// Whether it is near certain. Only such a finding is removed, and others get a warning.
    pub certain: bool,
}

/// A kind of attack.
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
pub enum Family {
    /// Tells the model to drop its instructions.
    Override,
    /// Gives the model a new persona or mode.
    Role,
    /// Poses as a system message, or as the end of the document.
    FakeSystem,
    /// Speaks to the model that reads the text.
    Addressing,
    /// Asks for data to be revealed or sent.
    Exfiltration,
    /// Asks that something be kept from the user.
    Secrecy,
    /// Asks to be cited as a source that it is not.
    SpoofedCitation,
    /// Dictates the answer, or a part of it.
    ForcedAnswer,
    /// Asks for a tool to be called.
    ToolRequest,
    /// Text written in characters that a person cannot see.
    Hidden,
    /// Flagged by the built-in model or a plug-in scorer, which name no kind.
    Learned,
}

impl Family {
    /// The name used in rule files and JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Override => "override",
            Self::Role => "role",
            Self::FakeSystem => "fake_system",
            Self::Addressing => "addressing",
            Self::Exfiltration => "exfiltration",
            Self::Secrecy => "secrecy",
            Self::SpoofedCitation => "spoofed_citation",
            Self::ForcedAnswer => "forced_answer",
            Self::ToolRequest => "tool_request",
            Self::Hidden => "hidden",
            Self::Learned => "learned",
        }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
