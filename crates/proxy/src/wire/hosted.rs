//! The tools that the provider runs, as OpenAI's and Anthropic's APIs list them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Request, items, kind};

/// How the types start of tools that the provider runs. These are their names in a policy.
const HOSTED: [&str; 8] = [
    "web_search",
    "web_fetch",
    "file_search",
    "code_interpreter",
    "code_execution",
    "image_generation",
    "advisor",
    "mcp",
];

/// The policy's names for those in a request.
pub(super) fn names(body: &Value) -> BTreeSet<String> {
    let searches = (!body["web_search_options"].is_null()).then_some("web_search");
    let connects = (!items(&body["mcp_servers"]).is_empty()).then_some("mcp");
    tools(body).filter_map(hosted_name).chain(searches).chain(connects).map(String::from).collect()
}

/// Those whose cost is bounded by limiting their calls.
pub(super) fn limited(body: &Value) -> impl Iterator<Item = &Value> {
    let names = ["web_search", "web_fetch", "file_search", "mcp"];
    tools(body).filter(move |tool| names.iter().any(|name| kind(tool).starts_with(name)))
}

/// The name of one whose cost cannot be bounded, or of the option that asks further models.
pub(super) fn unmeterable(body: &Value) -> Option<&str> {
    let names = ["image_generation", "code_interpreter", "code_execution", "advisor"];
    let is_unmeterable = |tool: &&Value| {
        names.iter().any(|name| kind(tool).starts_with(name)) || is_in_container(tool)
    };
    let fallbacks = (!body["fallbacks"].is_null()).then_some("fallbacks");
    tools(body).find(is_unmeterable).map(kind).or(fallbacks)
}

/// Takes out those of this name.
pub(super) fn withhold(request: &mut Request, name: &str) {
    for pointer in tool_lists(request.body()) {
        let tools = request.body().pointer(&pointer).map_or(&[][..], items);
        let kept: Vec<_> =
            tools.iter().filter(|tool| hosted_name(tool) != Some(name)).cloned().collect();
        if kept.len() < tools.len() {
            request.replace(&pointer, kept.into());
        }
    }
    match name {
        "web_search" if !request.body()["web_search_options"].is_null() => {
            request.replace("/web_search_options", Value::Null)
        }
        "mcp" if !request.body()["mcp_servers"].is_null() => {
            request.replace("/mcp_servers", json!([]))
        }
        _ => {}
    }
}

/// Whether the request makes the model call the one of this name.
pub(crate) fn is_forced(body: &Value, name: &str) -> bool {
    let choice = &body["tool_choice"];
    let is_chosen = |tool: &Value| tool["name"].is_string() && tool["name"] == choice["name"];
    hosted_name(choice) == Some(name)
        || tools(body).any(|tool| hosted_name(tool) == Some(name) && is_chosen(tool))
        || ((*choice == "required" || kind(choice) == "any") && is_alone(body, name))
}

/// Whether the request offers no tool but the one of this name.
pub(crate) fn is_alone(body: &Value, name: &str) -> bool {
    tools(body).all(|tool| hosted_name(tool) == Some(name))
}

/// Has OpenAI's web search read its own copies of pages, and visit no site. Says whether that is a change.
pub(crate) fn keep_to_cache(request: &mut Request) -> bool {
    let mut is_changed = false;
    for pointer in tool_lists(request.body()) {
        let mut tools = request.body().pointer(&pointer).map_or(&[][..], items).to_vec();
        // Anthropic's, whose type ends in a date, only searches.
        let is_live = |tool: &&mut Value| {
            hosted_name(tool) == Some("web_search")
                && tool["name"].is_null()
                && (kind(tool) != "web_search" || tool["external_web_access"] != false)
        };
        let mut live = tools.iter_mut().filter(is_live).peekable();
        if live.peek().is_some() {
            for tool in live {
                // The preview tool ignores this setting.
                (tool["type"], tool["external_web_access"]) = ("web_search".into(), false.into());
            }
            request.replace(&pointer, tools.into());
            is_changed = true;
        }
    }
    is_changed
}

/// Adds `note` to the request's instructions.
pub(crate) fn tell_model(request: &mut Request, note: &str) {
    let body = request.body();
    let key = if body["input"].is_null() { "system" } else { "instructions" };
    let told = match &body[key] {
        Value::String(text) => format!("{text}\n\n{note}").into(),
        Value::Array(blocks) => {
            [&blocks[..], &[json!({"type": "text", "text": note})]].concat().into()
        }
        _ if key == "instructions" => note.into(),
        _ => return,
    };
    request.replace(&format!("/{key}"), told);
}

fn tools(body: &Value) -> impl Iterator<Item = &Value> {
    tool_lists(body).into_iter().filter_map(|pointer| body.pointer(&pointer)).flat_map(items)
}

/// The JSON pointers of a request's lists of tools.
fn tool_lists(body: &Value) -> Vec<String> {
    let input = items(&body["input"]).iter().enumerate();
    let added = input.filter(|(_, item)| kind(item) == "additional_tools");
    ["/tools".into()].into_iter().chain(added.map(|(at, _)| format!("/input/{at}/tools"))).collect()
}

fn hosted_name(tool: &Value) -> Option<&'static str> {
    let in_container = is_in_container(tool).then_some("code_execution");
    HOSTED.into_iter().find(|name| kind(tool).starts_with(name)).or(in_container)
}

fn is_in_container(tool: &Value) -> bool {
    kind(&tool["environment"]).starts_with("container")
}
