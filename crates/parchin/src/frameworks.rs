//! What the Python and npm packages both need in order to stand inside an agent framework.

use parchin_text::secrets;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::store::{Event, Subject};
use crate::{CallId, Caller, Paging, Result, Store};

/// What an agent's SDK says of its own work.
#[derive(Serialize)]
struct Span(Map<String, Value>);

impl Event for Span {
    const KIND: &'static str = "telemetry";
}

/// The link between a waiting call and a framework's own question about it.
#[derive(Serialize)]
struct Interruption<'a> {
    call_id: &'a str,
}

impl Event for Interruption<'_> {
    const KIND: &'static str = "interruption";
}

/// Adds a span of the framework's trace to the log. `details` must hold no content.
pub fn record_span(
    store: &Store,
    session: &str,
    tool: Option<&str>,
    mut details: Map<String, Value>,
) -> Result<()> {
    for value in details.values_mut() {
        if let Value::String(text) = value {
            *text = label(text);
        }
    }
    let (session, tool) = (Caller::local().session_key(session), tool.map(label));
    let subject = Subject { session: Some(&session), call: None, tool: tool.as_deref() };
    store.record(subject, &Span(details))
}

/// Records that a framework asks a person about `call`, which it knows as `call_id`.
pub fn record_interruption(
    store: &Store,
    session: &str,
    call: CallId,
    tool: &str,
    call_id: &str,
) -> Result<()> {
    let (session, tool) = (Caller::local().session_key(session), label(tool));
    let subject = Subject { session: Some(&session), call: Some(call), tool: Some(&tool) };
    store.record(subject, &Interruption { call_id })
}

/// Why this process may not approve `call`, if it may not.
pub fn objection_to_approving(call: CallId) -> Option<String> {
    crate::agent::is_under_agent().then(|| {
        format!(
            "approving is for the user, and an agent started this process. Ask the user to run \
             `parchin approve {call}` in their own terminal"
        )
    })
}

/// How the model is told to get the rest of a cut result. `has_pager` says that it has the paging tool.
pub fn paging(has_pager: bool) -> Paging {
    if has_pager { Paging::Tool("parchin__more") } else { Paging::Host }
}

/// A name as the log keeps it.
fn label(text: &str) -> String {
    secrets::redact(text).chars().take(256).collect()
}
