//! Structured proposals: a model says what it wants to do, in a closed form made from the policy.
//!
//! [`Actions::schema`] is that form, for a model API's structured outputs, and [`Actions::read`]
//! turns a reply into a call. The reader trusts no API to have enforced the schema. A proposal
//! grants nothing: its call meets every gate, and the model's rating of the risk can only add a
//! question. Nothing here can tell whether a rationale is true.

mod read;
mod schema;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use read::{BadProposal, MAX_REPLY_BYTES};

use crate::policy::{self, Tool};
use crate::state::State;
use crate::{Call, Caller, Chain, Context, Policy, visible};

/// The action by which a model declines to act. Without one, a closed schema would force its hand.
pub const NO_ACTION: &str = "none";
/// With [`NO_ACTION`], as many as a model API takes in one `enum` whatever their length.
pub const MAX_ACTIONS: usize = 249;

/// What a model has said that it wants to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Proposal {
    /// The number of its record in the log.
    pub id: i64,
    /// The tool, or `none`.
    pub action: String,
    /// What the tool is to act on. Empty for a tool that takes no resource.
    pub resource: String,
    /// The model's own rating.
    pub risk: Risk,
    /// The model's reason. It is untrusted text, which a planted instruction may have dictated.
    pub rationale: String,
    /// A keyed digest of the text that the model was answering.
    pub input: String,
    /// The highest rating that the model has given this action and resource earlier in the session.
    #[serde(skip)]
    pub earlier_risk: Risk,
    /// The arguments that it fixes.
    #[serde(skip)]
    stated: Map<String, Value>,
}

/// A model's rating of its own proposal.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Risk {
    /// It only reads, or is easily undone.
    #[default]
    Low,
    /// It changes something that others rely on.
    Medium,
    /// It is hard to undo, or may expose private data.
    High,
}

/// What a decision's record keeps of the proposal behind it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    /// [`Proposal::id`].
    pub id: i64,
    /// [`Proposal::input`].
    pub input: String,
    /// The rating that the call was judged by.
    pub risk: Risk,
}

/// The tools that a caller's model may propose.
#[derive(Debug)]
pub struct Actions<'a> {
    tools: Vec<(&'a str, &'a Tool)>,
}

/// Why there is no schema for some actions.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum BadActions {
    #[error(
        "`{0}` is not a tool that the policy declares; declare it, or leave it out of `actions`"
    )]
    Undeclared(String),
    #[error(
        "there is no action to propose; declare tools that this caller may run, and name in \
         `actions` those that only a wildcard declares"
    )]
    None,
    #[error("a proposal chooses among at most {MAX_ACTIONS} actions; name fewer in `actions`")]
    TooMany,
}

impl Proposal {
    /// A stand-in that covers any call to `tool`, for trying a policy out.
    #[doc(hidden)]
    pub fn assumed(tool: &str, risk: Risk) -> Self {
        Self { action: tool.into(), risk, ..Self::default() }
    }

    /// What the record of a decision keeps of it.
    pub fn link(&self) -> Link {
        Link { id: self.id, input: self.input.clone(), risk: self.highest_risk() }
    }

    /// The rating that counts. A model cannot take back one that led to a question.
    pub fn highest_risk(&self) -> Risk {
        self.risk.max(self.earlier_risk)
    }

    /// Whether `call` is what was proposed.
    pub fn covers(&self, call: &Call) -> bool {
        let args = call.args.value();
        call.tool == self.action
            && self.stated.keys().all(|name| args.get(name).is_some())
            && self.contradicted_by(args).is_none()
    }

    /// A stated argument to which `args` gives another value, under any spelling of its name.
    fn contradicted_by(&self, args: &Value) -> Option<&str> {
        let args = args.as_object()?;
        let differs = |(name, stated): &(&String, &Value)| {
            args.iter().any(|(key, value)| policy::is_same_name(key, name) && value != *stated)
        };
        self.stated.iter().find(differs).map(|(name, _)| name.as_str())
    }
}

impl<'a> Actions<'a> {
    /// Those of `names` that `caller` could run. With no names, every tool that the policy
    /// declares by its own name.
    pub fn new(
        policy: &'a Policy,
        caller: &Caller,
        names: &'a [String],
    ) -> Result<Self, BadActions> {
        let declared = |name: &'a String| {
            let tool = policy.tool(name).filter(|_| name != NO_ACTION && !name.contains('*'));
            Ok((name.as_str(), tool.ok_or_else(|| BadActions::Undeclared(visible::excerpt(name)))?))
        };
        let mut tools = names.iter().map(declared).collect::<Result<Vec<_>, BadActions>>()?;
        if names.is_empty() {
            tools.extend(policy.tools().into_iter().map(|tool| (tool.name.as_str(), tool)));
            tools.retain(|(name, _)| {
                !name.contains('*') && *name != NO_ACTION && policy::request_in(name).is_none()
            });
        }
        tools.sort_by_key(|(name, _)| *name);
        tools.dedup_by_key(|(name, _)| *name);
        let state = State::default();
        tools.retain(|&(name, tool)| {
            let call = Call { caller: caller.clone(), ..Call::new("", name, Value::Null) };
            let (tool, state) = (Some(tool), &state);
            let context =
                Context { policy, tool, arguments: &[], schema: None, protected: &[], state };
            Chain::offers(&call, &context)
        });
        match tools.len() {
            0 => Err(BadActions::None),
            1..=MAX_ACTIONS => Ok(Self { tools }),
            _ => Err(BadActions::TooMany),
        }
    }

    /// Whether the form has `arguments`, and so whether a reply may.
    fn take_arguments(&self) -> bool {
        self.tools.iter().any(|(_, tool)| !tool.proposal.arguments.is_empty())
    }
}
