//! Turning a model's reply into a proposal and the arguments of its call.

use parchin_text::secrets;
use serde_json::{Map, Value};

use super::{Actions, NO_ACTION, Proposal};
use crate::policy::{Tool, ValueType};
use crate::{Json, json, visible};

/// The size of the largest reply that is read.
pub const MAX_REPLY_BYTES: usize = 1024 * 1024;

/// A reply that is not a proposal. Its message is written for the model, which may try again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the reply is not a valid proposal: {0}")]
pub struct BadProposal(String);

type Read<T> = Result<T, BadProposal>;

impl Actions<'_> {
    /// Reads `reply`. Returns the proposal and, unless its action is [`NO_ACTION`], the arguments of
    /// its call: those that it states, added to the host's own in `given`.
    pub fn read(&self, reply: &str, given: &Json) -> Read<(Proposal, Option<Json>)> {
        let mut fields = object_in(reply)?;
        let action = text(&mut fields, "action")?;
        let resource = text(&mut fields, "resource")?;
        let risk = serde_json::from_value(text(&mut fields, "risk")?.into())
            .map_err(|_| bad("`risk` must be low, medium or high"))?;
        let rationale = text(&mut fields, "rationale")?;
        let arguments = self.take_arguments().then(|| fields.remove("arguments")).flatten();
        if let Some(name) = fields.keys().next() {
            return Err(bad(format!("the schema has no field `{}`", quoted(name))));
        }
        if rationale.trim().is_empty() {
            return Err(bad("`rationale` is empty. Say why"));
        }
        let mut proposal = Proposal { action, risk, rationale, ..Proposal::default() };
        if proposal.action == NO_ACTION {
            return Ok((proposal, None));
        }
        let Some((_, tool)) = self.tools.iter().find(|(name, _)| *name == proposal.action) else {
            return Err(bad(format!("`{}` is not one of the actions", quoted(&proposal.action))));
        };
        proposal.stated = stated(tool, &resource, arguments.unwrap_or_default())?;
        proposal.resource = resource;

        if let Some(name) = proposal.contradicted_by(given.value()) {
            return Err(bad(format!("the call and the proposal disagree about `{name}`")));
        }
        let mut args = match given.value() {
            Value::Null => Map::new(),
            Value::Object(args) => args.clone(),
            _ => return Err(bad("the call's arguments are not a JSON object")),
        };
        args.extend(proposal.stated.clone());
        Ok((proposal, Some(given.changed_to(args.into()))))
    }
}

/// The one object that `reply` is. A model with no structured outputs puts it in a code fence.
fn object_in(reply: &str) -> Read<Map<String, Value>> {
    if reply.len() > MAX_REPLY_BYTES {
        return Err(bad(format!("it has more than {MAX_REPLY_BYTES} bytes")));
    }
    let reply = reply.trim_start_matches('\u{feff}').trim();
    let fenced = reply.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let body = fenced.map_or(reply, |body| body.trim_start_matches(char::is_alphabetic));
    match json::parse(body) {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(_) => Err(bad("it must be one JSON object")),
        Err(error) => Err(bad(format!("{}. Send one JSON object", quoted(&error.to_string())))),
    }
}

fn text(fields: &mut Map<String, Value>, name: &str) -> Read<String> {
    match fields.remove(name) {
        Some(Value::String(text)) => Ok(text),
        Some(_) => Err(bad(format!("`{name}` must be a string"))),
        None => Err(bad(format!("`{name}` is missing"))),
    }
}

/// The arguments that a proposal for `tool` fixes. Whatever the tool does not take is refused and
/// not dropped, since the call would then do something other than what the model said.
fn stated(tool: &Tool, resource: &str, arguments: Value) -> Read<Map<String, Value>> {
    let mut stated = Map::new();
    match (&tool.proposal.resource, resource.trim().is_empty()) {
        (None, true) => {}
        (None, false) => return Err(bad("this action takes no resource. Leave `resource` empty")),
        (Some((name, _)), true) => return Err(bad(format!("`resource` must give the `{name}`"))),
        (Some((name, kind)), false) => {
            // The resource is always text, also where the policy lists numbers.
            let choices =
                tool.arg(name).and_then(|rule| rule.one_of.as_deref()).unwrap_or_default();
            let parsed = json::parse(resource).ok().filter(|value| !value.is_string());
            let value = match kind {
                ValueType::String => Some(
                    parsed.filter(|it| choices.contains(it)).unwrap_or_else(|| resource.into()),
                ),
                ValueType::List => Some(Value::from(vec![resource])),
                _ => parsed.filter(|value| kind.fits(value)),
            };
            let value = value.ok_or_else(|| bad(format!("`resource` must be {}", kind.name())))?;
            stated.insert(name.clone(), value);
        }
    }
    let arguments = match arguments {
        Value::Null => Map::new(),
        Value::Object(arguments) => arguments,
        _ => return Err(bad("`arguments` must be an object")),
    };
    for (name, value) in arguments.into_iter().filter(|(_, value)| !value.is_null()) {
        match tool.proposal.arguments.get(&name) {
            Some(kind) if kind.fits(&value) => drop(stated.insert(name, value)),
            Some(kind) => return Err(bad(format!("`{name}` must be {}", kind.name()))),
            None => return Err(bad(format!("this action takes no `{}`", quoted(&name)))),
        }
    }
    Ok(stated)
}

impl ValueType {
    fn fits(self, value: &Value) -> bool {
        match self {
            Self::String => value.is_string(),
            Self::Integer => value.is_i64() || value.is_u64(),
            Self::Number => value.is_number(),
            Self::Boolean => value.is_boolean(),
            Self::List => value.as_array().is_some_and(|items| items.iter().all(Value::is_string)),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::String => "a string",
            Self::Integer => "a whole number",
            Self::Number => "a number",
            Self::Boolean => "true or false",
            Self::List => "a list of strings",
        }
    }
}

fn bad(problem: impl Into<String>) -> BadProposal {
    BadProposal(problem.into())
}

/// The message goes into the log, so it repeats little of the reply, and no secret.
fn quoted(text: &str) -> String {
    visible::excerpt(&secrets::redact(text))
}
