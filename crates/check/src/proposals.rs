//! The operations for structured proposals. The doc comments here go into the OpenAPI description.

use std::path::PathBuf;

use anyhow::{Context, Result};
use parchin::store::Record;
use parchin::{Call, CallId, Decision, Json, Proposal, Proposed, Reply};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{Sender, calls};

/// Makes the closed JSON Schema of a proposal, for a model API's strict structured outputs.
#[derive(Deserialize, JsonSchema)]
pub(super) struct SchemaOp {
    /// The tools to choose among. Default: all that the caller could run.
    #[serde(default)]
    actions: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ProposalSchema {
    #[schemars(with = "Map<String, Value>")]
    schema: Value,
}

pub(super) fn schema(sender: &Sender, op: SchemaOp) -> Result<ProposalSchema> {
    Ok(ProposalSchema { schema: sender.guard.proposal_schema(sender.caller, &op.actions)? })
}

/// Validates a model's reply, turns it into a call, and judges that. On `allow`, run `tool` with `args`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ProposeOp {
    /// What the model was answering. The log keeps a keyed digest of it.
    input: String,
    /// What the model wrote: its text, or the object in it.
    #[schemars(with = "Value")]
    reply: Box<RawValue>,
    /// As the schema was asked for.
    #[serde(default)]
    actions: Vec<String>,
    /// More arguments for the call. They must agree with those that the reply states.
    #[schemars(with = "Option<Map<String, Value>>")]
    args: Option<Box<RawValue>>,
    /// The agent's turn. Without one, each call is a turn.
    turn: Option<u64>,
    /// Where the tool reads relative paths from.
    cwd: Option<PathBuf>,
    /// The W3C trace context that the call belongs to.
    traceparent: Option<String>,
}

/// The decision on a reply. One that makes no call is denied, so that only `allow` ever runs anything.
#[derive(Serialize, JsonSchema)]
pub(super) struct Heard {
    /// Null if the reply makes no call.
    call: Option<CallId>,
    #[serde(flatten)]
    decision: Decision,
    /// The call's tool.
    tool: Option<String>,
    /// The call's arguments.
    #[schemars(with = "Option<Map<String, Value>>")]
    args: Option<Json>,
    /// Null if the reply is not valid.
    proposal: Option<Proposal>,
}

pub(super) fn propose(sender: &Sender, op: ProposeOp) -> Result<Heard> {
    let ProposeOp { input, reply, actions, args, turn, cwd, traceparent } = op;
    let text = match reply.get().starts_with('"') {
        true => serde_json::from_str(reply.get()).context("`reply` is not valid text")?,
        false => reply.get().to_owned(),
    };
    let reply = Reply {
        caller: sender.caller.clone(),
        actions: &actions,
        args: args.map(Json::from_raw).transpose()?.unwrap_or_default(),
        ..Reply::new(sender.session, &input, &text)
    };
    let no_call = |reason: String, proposal| {
        let decision = Decision::deny(reason).by_gate(parchin_core::GateId::Proposal);
        Heard { call: None, decision, tool: None, args: None, proposal }
    };
    Ok(match sender.guard.propose(reply)? {
        Proposed::Invalid(problem) => no_call(problem.to_string(), None),
        Proposed::Nothing(said) => no_call("the model chose no action".into(), Some(said)),
        Proposed::Call(call) => {
            let (tool, args) = (Some(call.tool.clone()), Some(call.args.clone()));
            let proposal = call.proposal.as_deref().cloned();
            let admission = calls::admit(sender, Call { turn, traceparent, ..call }, cwd)?;
            let decision = admission.decision().clone();
            Heard { call: Some(admission.call()), decision, tool, args, proposal }
        }
    })
}

/// Finds what came of an input: the proposals that answered it, and every record of their calls.
#[derive(Deserialize, JsonSchema)]
pub(super) struct TrailOp {
    /// Exactly as `propose` was given it.
    input: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Trail {
    records: Vec<Record>,
}

pub(super) fn trail(sender: &Sender, op: TrailOp) -> Result<Trail> {
    Ok(Trail { records: sender.guard.trail(sender.caller, sender.session, &op.input)? })
}
