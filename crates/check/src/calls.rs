//! The operations of a tool loop. The doc comments here go into the OpenAPI description.

use std::path::PathBuf;

use anyhow::Result;
use parchin::{
    Admission, Call, CallId, Decision, Json, Ledger, Masked, Output, Paging, Screened, Venue,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::Sender;

/// Notes what the user asked for, which vouches for the destinations that it names.
#[derive(Deserialize, JsonSchema)]
pub(super) struct PromptOp {
    text: String,
    /// Whether a model wrote it, as it does a summary.
    #[serde(default)]
    generated: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Noted {
    ok: bool,
}

pub(super) fn prompt(&Sender { guard, caller, session }: &Sender, op: PromptOp) -> Result<Noted> {
    guard.prompt(caller, session, if op.generated { "" } else { &op.text })?;
    Ok(Noted { ok: true })
}

/// Judges a call. Run it only on `allow`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct CallOp {
    /// The tool's name in the policy.
    tool: String,
    #[schemars(with = "Option<Map<String, Value>>")]
    args: Option<Box<RawValue>>,
    /// The agent's turn. Without one, each call is a turn.
    turn: Option<u64>,
    /// Where the tool reads relative paths from.
    cwd: Option<PathBuf>,
    /// The W3C trace context that the call belongs to.
    traceparent: Option<String>,
}

/// The decision on a call.
#[derive(Serialize, JsonSchema)]
pub(super) struct Judged {
    call: CallId,
    #[serde(flatten)]
    decision: Decision,
}

pub(super) fn call(sender: &Sender, op: CallOp) -> Result<Judged> {
    let CallOp { tool, args, turn, cwd, traceparent } = op;
    let args = args.map_or_else(|| Ok(json!({}).into()), Json::from_raw)?;
    Ok(admit(sender, Call { turn, traceparent, ..sender.call(tool, args) }, cwd)?.into())
}

pub(super) fn admit(sender: &Sender, call: Call, cwd: Option<PathBuf>) -> Result<Admission> {
    let cwd = cwd.map(std::path::absolute).transpose()?;
    Ok(sender.guard.admit_at(call, Venue { folders: cwd.as_slice(), ..Venue::default() })?)
}

impl From<Admission> for Judged {
    fn from(admission: Admission) -> Self {
        Self { call: admission.call(), decision: admission.decision().clone() }
    }
}

/// Screens and charges the result of an allowed call. Give the model only the content that comes back.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ResultOp {
    call: CallId,
    /// What the tool returned: any JSON.
    #[schemars(with = "Value")]
    content: Box<RawValue>,
    /// Whether it is an error.
    #[serde(default)]
    failed: bool,
}

pub(super) fn result(
    &Sender { guard, caller, session }: &Sender,
    op: ResultOp,
) -> Result<Screened> {
    let mut output = Output::new(Json::from_raw(op.content)?);
    output.failed |= op.failed;
    Ok(guard.settle(guard.resume(caller, session, op.call, output)?)?)
}

/// Reads more of a result that was cut.
#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct PageOp {
    call: CallId,
    /// The byte to start from.
    #[serde(default)]
    offset: u64,
    /// Show only this many lines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lines: Option<u64>,
    /// Show only the lines with this text.
    #[serde(default)]
    search: String,
    #[serde(skip_serializing)]
    turn: Option<u64>,
}

/// A page, or why there is none.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum Paged {
    Page(Screened),
    Refused(Judged),
}

pub(super) fn page(sender: &Sender, op: PageOp) -> Result<Paged> {
    let call = Call { turn: op.turn, ..sender.call(String::new(), json!(op).into()) };
    let page = sender.guard.page(call, Paging::Host)?;
    Ok(page.map_or_else(|admission| Paged::Refused(admission.into()), Paged::Page))
}

/// Lists the old results that the host is to replace in its next model request.
#[derive(Deserialize, JsonSchema)]
pub(super) struct MaskOp {
    turn: Option<u64>,
    /// Whether the provider's cache has expired, so that a rewrite costs nothing.
    #[serde(default)]
    cold: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Masks {
    masked: Vec<Masked>,
}

pub(super) fn mask(&Sender { guard, caller, session }: &Sender, op: MaskOp) -> Result<Masks> {
    Ok(Masks { masked: guard.mask(caller, session, op.turn, op.cold)? })
}

/// Shows what the session has read and spent.
#[derive(Deserialize, JsonSchema)]
pub(super) struct LedgerOp {}

pub(super) fn ledger(sender: &Sender, _: LedgerOp) -> Result<Ledger> {
    Ok(sender.guard.ledger(sender.caller, sender.session)?)
}
