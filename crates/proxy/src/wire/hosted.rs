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
