//! The values that a call passes through.
//!
//! Only this crate can make a [`Permit`] or open an [`Unscreened`], so a door that forgets a step
//! does not compile.

use std::path::PathBuf;
use std::sync::Arc;

use parchin_core::coding::Terms;
use parchin_core::flow::Destination;
use parchin_core::observation::{Form, Genre};
use parchin_core::state::Stamp;
use parchin_core::{CallId, Decision, Json, Schema, visible};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Finding;
use crate::page_key::PageKey;

/// What [`Guard::admit`](crate::Guard::admit) says about a call.
#[derive(Debug)]
#[must_use]
pub enum Admission<P = Permit> {
    /// It may run.
    Permit(P),
    /// It waits for a person. Send it again once they have answered.
    Pending(Pending),
    /// It may not run.
    Refusal(Refusal),
}

impl Admission {
    /// The call's id.
    pub fn call(&self) -> CallId {
        match self {
            Self::Permit(permit) => permit.call(),
            Self::Pending(Pending { call, .. }) | Self::Refusal(Refusal { call, .. }) => *call,
        }
    }

    /// The verdict and its grounds.
    pub fn decision(&self) -> &Decision {
        match self {
            Self::Permit(Permit { decision, .. })
            | Self::Pending(Pending { decision, .. })
            | Self::Refusal(Refusal { decision, .. }) => decision,
        }
    }
}

impl<P> Admission<P> {
    pub(crate) fn map<Q>(self, change: impl FnOnce(P) -> Q) -> Admission<Q> {
        match self {
            Self::Permit(permit) => Admission::Permit(change(permit)),
            Self::Pending(pending) => Admission::Pending(pending),
            Self::Refusal(refusal) => Admission::Refusal(refusal),
        }
    }

    /// Why it may not run now, unless it may.
    pub(crate) fn refusal(self) -> Option<Decision> {
        match self {
            Self::Permit(_) => None,
            Self::Pending(Pending { decision, .. }) | Self::Refusal(Refusal { decision, .. }) => {
                Some(decision)
            }
        }
    }
}

/// The right to run one call, with exactly the arguments that were judged.
#[derive(Debug)]
pub struct Permit {
    pub(crate) open: Box<OpenCall>,
    pub(crate) args: Json,
    pub(crate) decision: Decision,
    pub(crate) terms: Terms,
    /// The files that it may write, and that undo is to save first.
    pub(crate) written: Vec<PathBuf>,
    /// Whether it was judged by another policy than its guard's own.
    pub(crate) is_elsewhere: bool,
}

impl Permit {
    /// The call's id.
    pub fn call(&self) -> CallId {
        self.open.call
    }

    /// The arguments to give the tool.
    pub fn args(&self) -> &Json {
        &self.args
    }

    /// For a command: where it runs, and what is open for it.
    #[doc(hidden)]
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// Spends the permit on what the tool returned.
    pub fn finish(self, output: Output) -> Unscreened {
        Unscreened { open: self.open, output, is_elsewhere: self.is_elsewhere }
    }
}

/// A call that waits for a person.
#[derive(Clone, Debug)]
pub struct Pending {
    /// The id that the person approves or rejects.
    pub call: CallId,
    /// Why they are asked.
    pub decision: Decision,
}

impl Pending {
    /// What to tell the model.
    pub fn message(&self) -> String {
        let Self { call, decision } = self;
        format!(
            "parchin: approval pending, retry. The call has not run, because {}. Ask the user to \
             run `parchin approve {call}`, then send the same call again, unchanged.",
            decision.reason
        )
    }

    /// A sentence, after a space, on how to allow the like from now on. Empty if that cannot be done.
    #[doc(hidden)]
    pub fn remembering(&self) -> String {
        let name = |it: &Destination| match &*it.kind {
            "registries" => "the package registries".into(),
            kind @ ("port" | "variable") => format!("the {kind} `{}`", visible::excerpt(&it.value)),
            _ => format!("`{}`", visible::excerpt(&it.value)),
        };
        let (call, grants) = (self.call, self.decision.grants.iter().map(name).collect::<Vec<_>>());
        match grants.is_empty() {
            true => String::new(),
            false => format!(
                " `parchin approve --remember {call}` allows {} in this project from now on.",
                grants.join(", ")
            ),
        }
    }
}

/// A call that may not run.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The id under which the log has it.
    pub call: CallId,
    /// Why.
    pub decision: Decision,
}

impl Refusal {
    /// What to tell the model.
    pub fn message(&self) -> String {
        let gate = self.decision.gate.as_deref().unwrap_or_default();
        format!(
            "parchin denied this call ({gate}): {}.",
            self.decision.reason.trim_end_matches('.')
        )
    }
}

/// What a tool returned.
#[derive(Debug)]
pub struct Output {
    /// The result, or the error.
    pub content: Json,
    /// Its shape.
    pub form: Form,
    /// The tool's output schema, which a changed result must still fit.
    pub schema: Option<Arc<Schema>>,
    /// Whether the tool reported a failure.
    pub failed: bool,
    /// How the model can get the rest, if it is cut.
    pub paging: Paging,
}

impl Output {
    /// Any JSON. An MCP tool result is recognised, and its `isError` counts as a failure.
    pub fn new(content: impl Into<Json>) -> Self {
        let content = content.into();
        let form = Form::of(content.value());
        let failed = form == Form::Tool && content.value()["isError"] == true;
        Self { content, form, schema: None, failed, paging: Paging::Host }
    }
}

/// How the rest of a cut result can be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Paging {
    /// The model has a paging tool of this name.
    Tool(&'static str),
    /// The host can call [`Guard::page`](crate::Guard::page), and may or may not offer that.
    Host,
    /// The model has a shell whose hook answers the paging tool's name as a command.
    Command,
    /// The same, for a part of a file that the model can also read on in by its lines.
    File {
        /// The number of the part's first line.
        first_line: u64,
    },
    /// It cannot, and is not kept.
    None,
}

/// A tool's output that the model must not see yet. Give it to
/// [`Guard::settle`](crate::Guard::settle).
#[must_use]
pub struct Unscreened {
    pub(crate) open: Box<OpenCall>,
    pub(crate) output: Output,
    pub(crate) is_elsewhere: bool,
}

/// A result that is ready for the model.
#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Screened {
    /// The result. If nothing was found and nothing cut, it is exactly what the tool returned.
    #[schemars(with = "Value")]
    pub content: Json,
    /// What it was charged.
    pub tokens: u64,
    /// The session's running total.
    pub total: u64,
    /// Whether it was cut.
    pub truncated: bool,
    /// What screening found in it.
    pub findings: Vec<Finding>,
    /// How many sentences had only the quick scan, because the deep scan reached its cap.
    #[serde(default, skip_serializing_if = "parchin_text::detect::is_zero")]
    pub unread: usize,
}

/// What settling needs to know about a permitted call. The store keeps a copy, so that another
/// process can settle it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OpenCall {
    pub call: CallId,
    pub session: String,
    pub tool: String,
    pub turn: u64,
    /// The tracked files, as they were before the call.
    pub files: Vec<(String, Option<Stamp>)>,
    /// The guarded arguments, which name the source of whatever the result holds.
    pub source: Map<String, Value>,
    /// Other arguments that name what it reads. They outlive the call only if its result has a finding.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub document: Map<String, Value>,
    /// For a page of a cut result: the tool that returned it.
    pub paged_tool: Option<String>,
    /// What the proxy adds to the result, on the stopped calls that the client's history lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reminders: Vec<String>,
    /// Whether it is a command that was seen to use the network.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_network: bool,
    /// The files that it names, and whose paths are those of the project's instructions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub instruction_files: Vec<String>,
    /// What kind of text its arguments promise.
    #[serde(default, skip_serializing_if = "Genre::is_unknown")]
    pub genre: Genre,
    /// Encrypts what is kept for paging, if that is part of a prompt.
    #[serde(skip)]
    pub page_key: Option<PageKey>,
}

impl OpenCall {
    pub fn new(call: CallId, session: &str, tool: &str, turn: u64) -> Self {
        let (session, tool) = (session.into(), tool.into());
        let (files, source, document, paged_tool, reminders) = Default::default();
        let (uses_network, instruction_files, genre, page_key) = Default::default();
        Self {
            call,
            session,
            tool,
            turn,
            uses_network,
            instruction_files,
            files,
            source,
            document,
            paged_tool,
            reminders,
            genre,
            page_key,
        }
    }

    /// The tool whose budget and settings apply to the result.
    pub fn charged_tool(&self) -> &str {
        self.paged_tool.as_deref().unwrap_or(&self.tool)
    }

    pub fn subject(&self) -> crate::store::Subject<'_> {
        crate::store::Subject::of_call(&self.session, self.call, &self.tool)
    }
}
