//! What each host honours. Codex takes an unknown key for a failed hook, and then runs the tool.
//!
//! Having no objection is said by saying nothing: `allow` would skip the host's own prompt.

use anyhow::Result;
use parchin::Pending;
use parchin_core::flow::Destination;
use parchin_core::visible;
use serde_json::{Value, json};

use super::Agent;
use super::event::Event;
use super::response::Response;

const CONFINED: &str =
    "parchin runs this in the session's sandbox, and `parchin undo` takes its changes back";

pub fn deny(reason: &str) -> Value {
    decision("deny", reason, None)
}

/// An ask, for a host that cannot put one to a person.
pub fn pending(pending: &Pending) -> Value {
    deny(&format!("{}{}", pending.message(), remembering(pending)))
}

pub fn ask(pending: &Pending, input: Option<Value>) -> Value {
    let reason =
        format!("parchin asks, because {}.{}", pending.decision.reason, remembering(pending));
    decision("ask", &reason, input)
}

/// Runs `input`, which is a command in the sandbox, in place of the call's own.
pub fn confined(input: Value, is_asked: bool) -> Value {
    decision(if is_asked { "ask" } else { "allow" }, CONFINED, Some(input))
}

/// The answer to a `PermissionRequest` that a person has given already.
pub fn permit() -> Value {
    json!({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}})
}

/// Shows the model `content` in place of the response, where the host can.
pub fn replace(agent: Agent, event: &Event, response: &Response, content: Value) -> Option<Value> {
    match (agent, event.hook_event_name.as_str()) {
        (Agent::Codex, _) => {
            let text = Response::text(&content);
            let reason = format!("[parchin: the call ran. This is its screened result.]\n{text}");
            Some(json!({"decision": "block", "reason": reason}))
        }
        (Agent::ClaudeCode, "PostToolUse") => {
            let output = json!({"hookEventName": "PostToolUse", "updatedToolOutput": response.with(content)});
            Some(json!({"hookSpecificOutput": output}))
        }
        (Agent::ClaudeCode, _) => None,
    }
}

/// What to say when `event` could not be handled. An error here ends in status 2, which blocks.
pub fn failure(agent: Agent, event: &Event, error: anyhow::Error) -> Result<Option<Value>> {
    let cause = format!("{error:#}");
    let cause = visible::line(&cause);
    match event.hook_event_name.as_str() {
        // Claude Code shows the model a blocked result all the same.
        "PostToolUse" if agent == Agent::ClaudeCode => {
            let note = format!("[parchin: the call ran, but its result is withheld: {cause}]");
            let output = Response::withheld(event, &note);
            let output = json!({"hookEventName": "PostToolUse", "updatedToolOutput": output});
            Ok(Some(json!({"decision": "block", "reason": note, "hookSpecificOutput": output})))
        }
        // Blocking a stop would tell the agent to go on.
        "Stop" | "SubagentStop" | "SessionEnd" => {
            eprintln!("parchin: {cause}");
            Ok(None)
        }
        _ => Err(error),
    }
}

fn decision(verdict: &str, reason: &str, input: Option<Value>) -> Value {
    let mut output = json!({
        "hookEventName": "PreToolUse",
        "permissionDecision": verdict,
        "permissionDecisionReason": reason,
    });
    if let Some(input) = input {
        output["updatedInput"] = input;
    }
    json!({"hookSpecificOutput": output})
}

fn remembering(Pending { call, decision }: &Pending) -> String {
    let name = |it: &Destination| match &*it.kind {
        "registries" => "the package registries".into(),
        kind @ ("port" | "variable") => format!("the {kind} `{}`", visible::excerpt(&it.value)),
        _ => format!("`{}`", visible::excerpt(&it.value)),
    };
    let grants: Vec<_> = decision.grants.iter().map(name).collect();
    match grants.is_empty() {
        true => String::new(),
        false => format!(
            " `parchin approve --remember {call}` allows {} in this project from now on.",
            grants.join(", ")
        ),
    }
}
