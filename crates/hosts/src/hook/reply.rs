//! What a hook can answer, and the wording and JSON that hosts share. A host's file picks from them.
//!
//! Having no objection is never said with `allow`, which would skip the host's own prompt.

use parchin::Pending;
use serde_json::{Value, json};

use super::response::Response;

pub const CONFINED: &str =
    "parchin runs this in the session's sandbox, and `parchin undo` takes its changes back";

pub enum Reply<'a> {
    /// The host is to go on as it would without a hook. Most hosts take silence for that.
    NoObjection,
    /// The call must not run, for this reason.
    Deny(String),
    /// The call needs a person's approval. If the host gets that itself, it then runs `input`.
    Ask { pending: &'a Pending, input: Option<Value> },
    /// The host is to run `input`, a command in the sandbox, in place of the call's own.
    Confine { input: Value, only_reads: bool },
    /// The host need not ask about a call, because a person has just approved it.
    AlreadyApproved,
    /// The model is to see the screened `content` in place of the response.
    Replace { response: &'a Response, content: Value },
    /// The result could not be screened, so the model is to see only this note.
    Withhold(String),
}

/// The question about a call, for a host that puts it to the user.
pub fn question(pending: &Pending) -> String {
    format!("parchin asks, because {}.{}", pending.decision.reason, pending.remembering())
}

/// What the model is told while a call waits, on a host that cannot ask the user.
pub fn waiting(pending: &Pending) -> String {
    format!("{}{}", pending.message(), pending.remembering())
}

/// The answer to a `PermissionRequest` that a person has given already.
pub fn permission_granted() -> Value {
    json!({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}})
}

/// The answer to a `PreToolUse`.
pub fn decision(verdict: &str, reason: &str, input: Option<Value>) -> Value {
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
