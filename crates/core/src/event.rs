//! The log's records of a call's life, as types that both their writers and their readers use.
//!
//! Enforcement never reads them back. Receipts and replays do, through [`Logged`].

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::flow::FirstSeen;
use crate::policy::Effect;
use crate::proposal::Link;
use crate::{Decision, Verdict};

/// Something that the log records. It serialises to a JSON object, and holds no content.
pub trait Event: Serialize {
    /// What the log calls this kind of record.
    const KIND: &'static str;
}

macro_rules! logged {
    ($($event:ident = $kind:literal,)+) => {
        /// One of this module's records, read back.
        #[derive(Debug)]
        #[expect(clippy::large_enum_variant, reason = "records are read one at a time")]
        pub enum Logged {
            $(#[doc = concat!("`", $kind, "`")] $event($event),)+
        }

        impl Logged {
            /// `None` for a record of another kind.
            pub fn read(kind: &str, details: &Map<String, Value>) -> Option<Self> {
                match kind {
                    $($kind => Deserialize::deserialize(details).ok().map(Self::$event),)+
                    _ => None,
                }
            }
        }

        $(impl Event for $event {
            const KIND: &'static str = $kind;
        })+
    };
}

logged! {
    Decided = "decision",
    Answered = "approval",
    Observed = "observed",
    Unjudged = "seen",
    Bypassed = "bypass",
    Settled = "result",
    ReadBack = "verify",
    Sandboxed = "sandbox",
    Exit = "run",
}

/// The verdict on a call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Decided {
    /// The verdict and its grounds.
    #[serde(flatten)]
    pub decision: Decision,
    /// Who made the call.
    pub caller: String,
    /// The version of the policy.
    pub policy: String,
    /// What the call does: its tool's effect, or `read` for a command that can change nothing.
    pub effect: Option<Effect>,
    /// Whether the policy wants it read back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub read_back: bool,
    /// The session's turn.
    pub turn: u64,
    /// The result in which the session had met a planted instruction, if it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planted: Option<FirstSeen>,
    /// The guarded arguments, by dotted name.
    pub args: Map<String, Value>,
    /// A keyed digest of the tool and all its arguments.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub digest: String,
    /// Who approved or rejected it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
    /// The caller's trace context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// The structured proposal that it came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proposal: Option<Link>,
    /// For a prepared command's changes: the number of their run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<u64>,
    /// And their digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<String>,
}

/// What became of a question to a person.
#[derive(Debug, Serialize, Deserialize)]
pub struct Answered {
    /// `approved`, `rejected` or `withdrawn`.
    pub answer: String,
    /// By whom.
    pub approver: String,
    /// What they told the model when they rejected it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl Answered {
    /// An answer with no message.
    pub fn new(answer: &str, approver: &str) -> Self {
        Self { answer: answer.into(), approver: approver.into(), message: None }
    }
}

/// A call that ran only because its session is observed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Observed {
    /// The verdict that it got.
    pub would: Verdict,
}

/// A call of which only the result was seen, in a model request.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unjudged {
    /// Who sent the request.
    pub caller: String,
    /// The session's turn.
    pub turn: u64,
    /// The caller's trace context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
}

/// A call that a host ran though no decision let it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Bypassed {
    /// Whose it is.
    pub caller: String,
    /// What is wrong.
    pub reason: String,
    /// The guarded arguments.
    pub args: Map<String, Value>,
}

/// How a permitted call ended, as far as parchin could see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The tool returned a result.
    Succeeded,
    /// The tool returned an error, or never got the call.
    Failed,
    /// The caller gave up on it.
    Interrupted,
    /// The tool got the call and never answered, so it may or may not have had its effect.
    Unknown,
}

/// The end of a call.
#[derive(Debug, Serialize, Deserialize)]
pub struct Settled {
    /// How it ended.
    pub outcome: Outcome,
    /// If it has no output for the model: why, in our own words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// If it has: its row of the ledger.
    #[serde(flatten)]
    pub charge: Option<Charged>,
}

/// A row of the ledger.
#[derive(Debug, Serialize, Deserialize)]
pub struct Charged {
    /// The turn of the call.
    pub turn: u64,
    /// What the result was charged.
    pub tokens: u64,
    /// The session's running total.
    pub total: u64,
    /// Whether the result was cut.
    pub truncated: bool,
    /// How many sentences had only the quick scan, because the deep scan reached its cap.
    #[serde(default, skip_serializing_if = "parchin_text::detect::is_zero")]
    pub unread: usize,
    /// A keyed digest of the result.
    pub digest: String,
    /// What screening found in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Value>,
    /// The guarded arguments, which name the document that the findings are in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Map<String, Value>>,
}

/// What reading a write back showed.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReadBack {
    /// `None` if the read could not be made.
    pub verified: Option<bool>,
    /// The tool that read.
    pub by: String,
    /// Why it is not verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

/// A line in a sandbox's life.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sandboxed {
    /// `start`, `did not start`, `end`, `apply` or `undo`.
    pub event: String,
    /// What was started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// The folder that it can change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    /// The folder that parchin was started in, by which `undo` finds the workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// How it ended, such as `exit 1` or `memory limit`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ending: Option<String>,
    /// The number by which its changes can be undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<u64>,
    /// How many paths it changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed: Option<usize>,
    /// The files that were renamed, because programs outside would obey them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub quarantined: Vec<String>,
    /// The person who took steps back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
}

/// How an agent's process ended.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exit {
    /// By itself, with this status.
    Status(i32),
    /// By this signal.
    Signal(i32),
}

impl From<std::process::ExitStatus> for Exit {
    fn from(status: std::process::ExitStatus) -> Self {
        #[cfg(unix)]
        if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
            return Self::Signal(signal);
        }
        Self::Status(status.code().unwrap_or(1))
    }
}
