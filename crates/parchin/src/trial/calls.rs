//! The calls that a policy is tried on, made as their callers would have made them.

use parchin_core::{Call, CallId, Caller, Json, Wildcard};
use serde_json::Value;

use crate::{Result, Store};

/// A call by `caller`, with the scopes of its latest token, or else by the local user. `key` is
/// the store's name for the session.
pub fn call_by(
    store: &Store,
    caller: Option<&str>,
    key: &str,
    tool: &str,
    args: Json,
) -> Result<Call> {
    let caller = match caller {
        None => Caller::local(),
        Some(name) => {
            let token = store.tokens()?.into_iter().rfind(|token| token.caller == name);
            let scopes = token.map(|token| token.scopes.iter().map(Wildcard::new).collect());
            Caller { name: name.into(), scopes }
        }
    };
    let id = key.strip_prefix(&caller.session_key("")).unwrap_or(key);
    let session = id.replace("%2F", "/").replace("%25", "%");
    Ok(Call { caller, ..Call::new(session, tool, args) })
}

/// A call of the log as far as that has it, and the details of the first decision on it.
pub fn recorded_call(store: &Store, id: CallId) -> Result<Option<(Call, Value)>> {
    let Some(record) = store.first_decision(id)? else { return Ok(None) };
    let details = Value::from(record.details);
    let (key, tool) = (record.session.unwrap_or_default(), record.tool.unwrap_or_default());
    let caller = details["caller"].as_str().unwrap_or_default();
    Ok(Some((call_by(store, Some(caller), &key, &tool, details["args"].clone().into())?, details)))
}
