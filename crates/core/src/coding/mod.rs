//! Judging a coding agent's built-in tools: its shell, its edits and its searches.
//!
//! The pipeline reads the call and looks at the file system, and sums that up as a [`Survey`].
//! [`Survey::judge`] then says whether the call may run, and on what [`Terms`]. Every command runs
//! in the session's sandbox, so a survey that misses something is no danger: the sandbox refuses it.
//! Only where there is no sandbox does a command run as it is, if it provably just reads.

mod files;
mod instructions;
mod needs;
mod opening;
mod places;
mod terms;

use std::collections::BTreeSet;
use std::path::PathBuf;

pub use files::{Obeyed, RUNS_LATER, START_UP, is_hook_settings, may_be_obeyed};
pub use instructions::{is_in_dependency, is_instruction_file};
pub use opening::{Opening, Push};
pub use places::{Places, Region};
use serde::{Deserialize, Serialize};

use crate::argument::Place;
use crate::flow::{Destination, FirstSeen};
use crate::{Decision, Policy};

/// What a call to a built-in tool would do.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The session's places.
    pub places: Places,
    /// The folder that the call starts in.
    pub folder: PathBuf,
    /// Whether it is a command line, which can be put into the sandbox.
    pub is_command: bool,
    /// What it does.
    pub facts: Vec<Fact>,
    /// Whether the facts rest on a look at folders, which the command's own writes could outdate.
    pub looked_ahead: bool,
    /// Whether it waits for work under way, so that sending it again and again is no loop.
    pub polls: bool,
    /// What could confine it.
    pub sandbox: Available,
    /// What a person has granted to the session or its project.
    pub granted: BTreeSet<Destination>,
    /// The result that made the session secret, if one has.
    pub secret_read: Option<FirstSeen>,
}

/// What can confine a session's commands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Available {
    /// Our own sandbox.
    Ours {
        /// Whether it can show the whole machine to a command that only reads. A container cannot.
        can_look_around: bool,
    },
    /// Ours cannot, for this reason, but the host may have a sandbox of its own.
    Host(String),
    /// Nothing, for this reason.
    None(String),
}

impl Default for Available {
    fn default() -> Self {
        Self::Ours { can_look_around: true }
    }
}

/// One thing that a call does.
#[derive(Clone, Debug)]
pub enum Fact {
    /// It reads a file that it names.
    Read(Target),
    /// It looks at names, or at whichever files it comes across.
    Look(Target),
    /// It creates or changes a file.
    Write(Target),
    /// It removes a file, or a folder with all that is in it.
    Remove(Target),
    /// It hands a file to a program that may do anything with it.
    Mention(Target),
    /// It hands a file of variables to programs.
    Load(Target),
    /// A program that may do anything runs in this folder.
    WorkIn(Target),
    /// Along with other files, it may read this, which the sandbox would mask.
    Uncover(String),
    /// It only looks at the machine's processes or services.
    Machine,
    /// It prints a variable that it did not set itself.
    ShowVariable,
    /// It asks whatever has been granted, for this reason.
    Question(String),
    /// It is a call to this tool, which no policy declares.
    Undeclared(String),
    /// It runs something that cannot be proved harmless.
    Opaque(Step),
    /// It runs something that reaches beyond the machine, or to a port of it.
    Connect(Step),
    /// It needs an opening, for the part of it that has this prefix.
    Need(Opening, Option<String>),
    /// It runs something that cannot work in a sandbox.
    Outside(Step),
    /// It cannot run whatever anyone says, for this reason.
    Forbidden(String),
}

/// A path that a call names.
#[derive(Clone, Debug)]
pub struct Target {
    /// Where it leads.
    pub place: Place,
    /// Whether anything is there.
    pub exists: bool,
    /// Whether it is a file that has been read, and holds no secret whatever its name says.
    pub is_harmless: bool,
    /// Whether it is to be written, and git's settings or a link have other programs obey it.
    pub is_obeyed: bool,
    /// What an opening for it would open: its repository, or else its folder.
    pub holder: PathBuf,
}

/// A part of a command that needs the sandbox or a person.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// A clause that says why.
    pub why: String,
    /// The words by which a person can allow commands like it.
    pub prefix: Option<String>,
    /// Its program and first arguments, as far as they are known.
    pub words: Vec<String>,
}

/// On what terms a permitted call runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// Where it runs.
    pub confinement: Confinement,
    /// What is open for it, whether or not a grant keeps that open.
    pub opened: Vec<Opening>,
}

/// Where a permitted command runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Confinement {
    /// As the host would run it.
    #[default]
    None,
    /// In the host's own sandbox, after a snapshot, once it has shown that it is confined.
    Host,
    /// With the whole machine in view, read-only and with secrets masked.
    Around,
    /// In the sandbox. It only reads, so it need not wait for a snapshot.
    Reading,
    /// In the sandbox, which shows it the project read-only.
    ReadOnly,
    /// In the sandbox.
    Project,
}

impl Survey {
    /// Whether the call may run, and on what terms if it does. `protected` is parchin's own files.
    pub fn judge(&self, policy: &Policy, protected: &[PathBuf]) -> (Decision, Terms) {
        needs::Needs::of(self, policy, protected)
            .and_then(needs::Needs::conclude)
            .unwrap_or_else(|denial| (denial, Terms::default()))
    }

    /// The files that the call would change.
    pub fn targets(&self) -> impl Iterator<Item = &PathBuf> {
        self.changed_places().map(|place| &place.path)
    }

    /// The other names that lead to those, among them the links on the way.
    pub fn links(&self) -> impl Iterator<Item = &PathBuf> {
        self.changed_places().flat_map(|place| &place.aliases)
    }

    /// The files that the call names in order to read them.
    pub fn read_places(&self) -> impl Iterator<Item = &Place> {
        self.facts.iter().filter_map(|fact| match fact {
            Fact::Read(target) | Fact::Mention(target) => Some(&target.place),
            _ => None,
        })
    }

    /// Whether the call is seen to use the network, so that its output may be a stranger's text.
    pub fn uses_network(&self) -> bool {
        use Opening::{Forge, Registries, Remote, Site};
        self.facts.iter().any(|fact| {
            matches!(
                fact,
                Fact::Connect(_) | Fact::Need(Site(..) | Registries | Remote(_) | Forge(_), _)
            )
        })
    }

    fn changed_places(&self) -> impl Iterator<Item = &Place> {
        self.facts.iter().filter_map(|fact| match fact {
            Fact::Write(target) | Fact::Remove(target) => Some(&target.place),
            _ => None,
        })
    }
}
