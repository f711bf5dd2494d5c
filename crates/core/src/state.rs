//! What the store knows about a session at the moment of one call.

use std::path::PathBuf;

use crate::flow::Exposure;
use crate::switch::Switch;
use crate::{Caller, Decision, Policy};

/// Everything remembered that a gate may need, read in the transaction that records the decision.
#[derive(Clone, Debug, Default)]
pub struct State {
    /// What operators have turned off.
    pub switches: Vec<Switch>,
    /// The turn that this call belongs to.
    pub turn: u64,
    /// Tool output so far in the session.
    pub observed: Meter,
    /// This tool's part of it.
    pub observed_by_tool: Meter,
    /// How many times in a row this very call has just run with the same outcome.
    pub repeats: u64,
    /// Whether the session is a coding agent's, whose user can be asked for more of a reading budget.
    pub is_attended: bool,
    /// Each file that this call would write, as the agent last read or wrote it.
    pub sightings: Vec<KnownFile>,
    /// For a call that pages a cut result: that result, if the session has it.
    pub paged: Option<Paged>,
    /// Whether the arguments hold a secret that was redacted earlier in the session.
    pub carries_secret: bool,
    /// Whether the tool's definition has changed since a person reviewed it.
    pub withheld: bool,
    /// For a call that the flow gate judges: where it reaches, and what vouches for that.
    pub exposure: Option<Exposure>,
    /// For a call to a coding agent's built-in tool: the verdict on what it would do.
    pub survey: Option<Decision>,
    /// A file that the call would write, and that is too large for undo to keep a copy of.
    pub too_large: Option<PathBuf>,
    /// A person's unused answer to this very call.
    pub answer: Option<Answer>,
}

impl State {
    /// The refusal of `caller`'s use of `tool`, if a kill switch covers it.
    pub fn switched_off(&self, caller: &Caller, tool: &str, policy: &Policy) -> Option<Decision> {
        let covers = |set: &&Switch| set.target.covers(&caller.name, tool, &policy.servers);
        self.switches.iter().find(covers).map(Switch::refusal)
    }
}

/// A cut result whose rest is kept.
#[derive(Clone, Debug)]
pub struct Paged {
    /// The tool that returned it, whose budget its pages are charged to.
    pub tool: String,
    /// The turn in which it was returned.
    pub turn: u64,
}

/// Tokens used of one budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Meter {
    /// Tokens charged so far.
    pub used: u64,
    /// Tokens that a person added to the policy's limit.
    pub extension: u64,
}

impl Meter {
    /// What is left of `limit` and its extension.
    pub fn left(self, limit: u64) -> u64 {
        limit.saturating_add(self.extension).saturating_sub(self.used)
    }
}

/// When the agent last read or wrote a file, and what was in it.
#[derive(Clone, Debug)]
pub struct KnownFile {
    /// The file.
    pub path: PathBuf,
    /// The turn of the read or write.
    pub turn: u64,
    /// The file's content at that time.
    pub stamp: Stamp,
}

/// A digest of a file's content.
pub type Stamp = [u8; 16];

/// What a person said about a pending call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It may run, once.
    Approved,
    /// It may not, with a message for the model.
    Rejected(Option<String>),
}
