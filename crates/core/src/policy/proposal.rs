//! What the policy says about structured proposals: which tools need one, and what it holds.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::ArgRule;
use super::error::Mistake;
use crate::proposal::{NO_ACTION, Risk};

/// With this many for each action, the largest schema is still within what model APIs take.
const MAX_ARGUMENTS: usize = 16;

/// How structured proposals are judged and logged.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Proposals {
    /// The model's own rating from which a call asks, though it would have run. Default: "high".
    pub ask_at: AskAt,
    /// Whether the log keeps the rationale, which may quote what the model read. Default: false.
    pub log_rationale: bool,
}

/// The lowest rating that asks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AskAt {
    /// Medium and high.
    #[serde(alias = "Medium", alias = "MEDIUM")]
    Medium,
    /// Only high.
    #[default]
    #[serde(alias = "High", alias = "HIGH")]
    High,
    /// The rating is only logged.
    #[serde(alias = "Never", alias = "NEVER")]
    Never,
}

/// The tool's part in structured proposals.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ProposalEntry {
    /// Whether a call that comes from no proposal is denied. Default: false.
    required: Option<bool>,
    /// The argument that a proposal's resource fills. Default: the only one that a rule guards.
    resource: Option<String>,
    /// What the tool takes that argument as. Default: "string".
    resource_type: Option<ValueType>,
    /// The other arguments that the model gives in a proposal, with their types.
    arguments: Option<BTreeMap<String, ValueType>>,
}

/// The type of an argument in a proposal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ValueType {
    /// Text.
    #[default]
    String,
    /// A whole number.
    Integer,
    /// Any number.
    Number,
    /// True or false.
    Boolean,
    /// A list of strings.
    List,
}

/// A tool's part in structured proposals, with its defaults filled in.
#[derive(Debug)]
pub(crate) struct ToolProposal {
    pub required: bool,
    pub resource: Option<(String, ValueType)>,
    pub arguments: BTreeMap<String, ValueType>,
}

impl Proposals {
    /// Whether a call that the model rates as `risk` asks.
    pub fn asks_at(&self, risk: Risk) -> bool {
        match self.ask_at {
            AskAt::Medium => risk >= Risk::Medium,
            AskAt::High => risk >= Risk::High,
            AskAt::Never => false,
        }
    }
}

impl ProposalEntry {
    pub fn is_required(&self) -> bool {
        self.required == Some(true)
    }

    pub fn over(&self, base: &Self) -> Self {
        Self {
            required: self.required.or(base.required),
            resource: self.resource.clone().or_else(|| base.resource.clone()),
            resource_type: self.resource_type.or(base.resource_type),
            arguments: self.arguments.clone().or_else(|| base.arguments.clone()),
        }
    }
}

impl ToolProposal {
    pub(super) fn new(
        tool: &str,
        entry: &ProposalEntry,
        rules: &[ArgRule],
    ) -> Result<Self, Mistake> {
        let required = entry.required.unwrap_or(false);
        let arguments = entry.arguments.clone().unwrap_or_default();
        let guarded = rules.iter().filter(|rule| rule.guards_value()).map(|rule| &*rule.name);
        let guarded: Vec<_> =
            guarded.filter(|name| is_plain(name) && !arguments.contains_key(*name)).collect();
        let resource = match (&entry.resource, guarded.as_slice()) {
            (Some(name), _) => Some(name.clone()),
            (None, [only]) => Some((*only).to_owned()),
            (None, [first, ..]) if required => {
                let cause = format!("the resource of `{tool}` could be {}", guarded.join(" or "));
                let fix = format!("say which, as in `proposal.resource = {first:?}`");
                return Err(Mistake::new(cause, fix));
            }
            (None, _) => None,
        };
        let (cause, fix) = if required && tool == NO_ACTION {
            (format!("in a proposal, `{NO_ACTION}` means no action"), "rename the tool")
        } else if let Some(name) = resource.iter().chain(arguments.keys()).find(|n| !is_plain(n)) {
            (format!("a proposal cannot fill `{name}`"), "name an argument at the top level")
        } else if let Some(name) = resource.as_ref().filter(|name| arguments.contains_key(*name)) {
            let fix = "take it out of `arguments`, and give its type as `resource_type`";
            (format!("`{name}` is both the resource and an argument"), fix)
        } else if arguments.len() > MAX_ARGUMENTS {
            (format!("a proposal has at most {MAX_ARGUMENTS} arguments"), "list fewer")
        } else {
            let resource = resource.map(|name| (name, entry.resource_type.unwrap_or_default()));
            return Ok(Self { required, resource, arguments });
        };
        Err(Mistake::new(cause, fix))
    }
}

fn is_plain(name: &str) -> bool {
    !name.is_empty() && !name.contains('.')
}
