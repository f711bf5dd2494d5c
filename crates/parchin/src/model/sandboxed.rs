//! What the proxy and the sandbox of a whole agent tell each other.
//!
//! The sandbox sees what the agent does, but not why. The proxy sees its prompts and its tool calls, and is the
//! only way to tell the model anything. Any program in the sandbox can send a request, so what is reported here
//! only names and divides the steps for undo. It grants nothing.

use std::fmt::Debug;

use parchin_core::json;
use serde_json::Value;

use super::ReplyCall;

/// What tools call the argument that says most about a call.
const SUBJECTS: &[&str] = &["command", "cmd", "filePath", "file_path", "path", "pattern", "url"];

/// The sandbox that holds the sender of a model request.
pub trait AgentSandbox: Debug + Send + Sync {
    /// A request ends with this `prompt`. With `is_first`, the model has not spoken in that conversation yet.
    fn note_prompt(&self, prompt: &str, is_first: bool);

    /// The agent is about to get calls to run, which `label` describes.
    fn begin_calls(&self, label: &str);

    /// Results with this `text` have come. Returns what the model is to be told besides.
    fn end_calls(&self, text: &str) -> Vec<String>;
}

/// How `parchin undo --list` names the step of these calls.
pub(super) fn label<'a>(calls: impl Iterator<Item = &'a ReplyCall<'a>>) -> String {
    let describe = |call: &ReplyCall| match SUBJECTS.iter().find_map(|it| call.args[it].as_str()) {
        Some(subject) => format!("{}: {subject}", call.tool),
        None => call.tool.to_owned(),
    };
    calls.map(describe).collect::<Vec<_>>().join("; ")
}

/// All the text in `results`.
pub(super) fn text_of<'a>(results: impl Iterator<Item = &'a Value>) -> String {
    let mut all = String::new();
    results.for_each(|result| json::each_string(result, &mut |text| all.extend([text, "\n"])));
    all
}

/// A result's `content`, followed by `notes`.
pub(super) fn with_notes(mut content: Value, notes: &[String]) -> Value {
    let notes: String = notes.iter().map(|note| format!("\nparchin: {note}.")).collect();
    if let Some(blocks) = content.get_mut("content").and_then(Value::as_array_mut) {
        blocks.push(serde_json::json!({"type": "text", "text": notes.trim_start()}));
        return content;
    }
    (content.as_str().map_or_else(|| content.to_string(), String::from) + &notes).into()
}
