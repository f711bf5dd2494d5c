//! The tools that the provider runs, as OpenAI's and Anthropic's APIs list them.
//!
//! A request may define a tool in `tools` or in the middle of its conversation. Both count alike.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Request, items, kind};

/// How the types start of tools that the provider runs. These are their names in a policy.
const HOSTED: [&str; 10] = [
    "web_search",
    "web_fetch",
    "file_search",
    "code_interpreter",
    "code_execution",
    "image_generation",
    "advisor",
    "mcp",
    "clock",
    "video_read",
];

/// The policy's names for those in a request.
pub(super) fn names(body: &Value) -> BTreeSet<String> {
    let searches = (!body["web_search_options"].is_null()).then_some("web_search");
    let connects = (!items(&body["mcp_servers"]).is_empty()).then_some("mcp");
    tools(body).filter_map(hosted_name).chain(searches).chain(connects).map(String::from).collect()
}

/// Those whose cost is bounded by limiting their calls.
pub(super) fn limited(body: &Value) -> impl Iterator<Item = &Value> {
    let names = ["web_search", "web_fetch", "file_search", "mcp", "video_read"];
    tools(body).filter(move |tool| hosted_name(tool).is_some_and(|name| names.contains(&name)))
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
    withhold_inline(request, name);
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

/// Takes out the blocks that define such a tool or refer to one. A message may not be empty, so a
/// note takes a block's place there.
fn withhold_inline(request: &mut Request, name: &str) {
    let is_it = |tool: &&Value| hosted_name(tool) == Some(name);
    let called: Vec<_> = tools(request.body()).filter(is_it).map(|it| it["name"].clone()).collect();
    let is_about_it = |block: &Value| {
        let tool = &block["tool"];
        is_tool_change(block)
            && match kind(tool) {
                "tool_definition" => is_it(&&tool["definition"]),
                "tool_reference" => called.contains(&tool["name"]),
                other => name == "mcp" && other.starts_with("mcp"),
            }
    };
    let note = json!({"type": "text", "text": format!("[parchin: `{name}` is not available.]")});
    let mut changes = Vec::new();
    for (pointer, blocks) in change_lists(request.body()) {
        if blocks.iter().any(is_about_it) {
            let note = pointer.ends_with("/content").then_some(&note);
            let kept = blocks.iter().filter_map(|it| if is_about_it(it) { note } else { Some(it) });
            let kept: Value = kept.cloned().collect();
            changes.push((pointer, kept));
        }
    }
    changes.into_iter().for_each(|(pointer, blocks)| request.replace(&pointer, blocks));
}

/// Whether an item of a response is a call that the provider has run, though it has a `call_id`.
pub(super) fn is_providers_call(item: &Value) -> bool {
    match kind(item) {
        "clock_call" => true,
        "video_read_call" | "video_metadata_call" | "tool_search_call" => {
            item["execution"] == "server"
        }
        "shell_call" => is_in_container(item),
        _ => false,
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

/// Every tool that a request defines, with its JSON pointer.
pub(super) fn located(body: &Value) -> impl Iterator<Item = (String, &Value)> {
    let listed = tool_lists(body).into_iter().flat_map(|list| {
        let tools = body.pointer(&list).map_or(&[][..], items).iter().enumerate();
        tools.map(move |(at, tool)| (format!("{list}/{at}"), tool))
    });
    let inline = change_lists(body).into_iter().flat_map(|(list, blocks)| {
        let changes = blocks.iter().enumerate().filter(|(_, block)| is_tool_change(block));
        changes.filter_map(move |(at, block)| {
            Some((format!("{list}/{at}/tool/definition"), block["tool"].get("definition")?))
        })
    });
    listed.chain(inline)
}

fn tools(body: &Value) -> impl Iterator<Item = &Value> {
    located(body).map(|(_, tool)| tool)
}

/// The lists of blocks that add or remove a tool, with their JSON pointers: a message's content,
/// and after it the changes that each of its compactions carries.
fn change_lists(body: &Value) -> Vec<(String, &[Value])> {
    let mut lists = Vec::new();
    for (at, message) in items(&body["messages"]).iter().enumerate() {
        let blocks = items(&message["content"]);
        if blocks.iter().any(is_tool_change) {
            lists.push((format!("/messages/{at}/content"), blocks));
        }
        for (place, block) in blocks.iter().enumerate() {
            if let Value::Array(changes) = &block["tool_changes"] {
                lists.push((format!("/messages/{at}/content/{place}/tool_changes"), &changes[..]));
            }
        }
    }
    lists
}

fn is_tool_change(block: &Value) -> bool {
    matches!(kind(block), "tool_addition" | "tool_removal")
}

/// The JSON pointers of a request's lists of tools.
fn tool_lists(body: &Value) -> Vec<String> {
    let input = items(&body["input"]).iter().enumerate();
    let added =
        input.filter(|(_, item)| matches!(kind(item), "additional_tools" | "tool_search_output"));
    ["/tools".into()].into_iter().chain(added.map(|(at, _)| format!("/input/{at}/tools"))).collect()
}

fn hosted_name(tool: &Value) -> Option<&'static str> {
    if kind(tool) == "video_read" && tool["execution"] == "client" {
        return None;
    }
    let in_container = is_in_container(tool).then_some("code_execution");
    HOSTED.into_iter().find(|name| kind(tool).starts_with(name)).or(in_container)
}

fn is_in_container(tool: &Value) -> bool {
    kind(&tool["environment"]).starts_with("container")
}
