//! What a request offers the model to call, and what its sender typed.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Api, Request, items, kind};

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

impl Request {
    /// The names of the tools in it that the provider would run.
    pub fn hosted_tools(&self) -> BTreeSet<String> {
        let (body, lists) = (self.body(), self.tool_lists());
        let tools = lists.iter().filter_map(|pointer| body.pointer(pointer)).flat_map(items);
        let searches = (!body["web_search_options"].is_null()).then_some("web_search");
        let connects = (!items(&body["mcp_servers"]).is_empty()).then_some("mcp");
        tools.filter_map(hosted_name).chain(searches).chain(connects).map(String::from).collect()
    }

    /// Takes out the provider-run tools of this name.
    pub fn withhold(&mut self, name: &str) {
        for pointer in self.tool_lists() {
            let tools = self.body().pointer(&pointer).map_or(&[][..], items);
            let kept: Vec<_> =
                tools.iter().filter(|tool| hosted_name(tool) != Some(name)).cloned().collect();
            if kept.len() < tools.len() {
                self.replace(&pointer, kept.into());
            }
        }
        match name {
            "web_search" if !self.body()["web_search_options"].is_null() => {
                self.replace("/web_search_options", Value::Null)
            }
            "mcp" if !self.body()["mcp_servers"].is_null() => {
                self.replace("/mcp_servers", json!([]))
            }
            _ => {}
        }
    }

    /// Gives `text` as the result of calls in the response that it continues.
    pub fn answer_calls(&mut self, ids: &[String], text: &str) {
        if self.api() != Api::Responses || ids.is_empty() {
            return;
        }
        let input = match &self.body()["input"] {
            Value::String(text) => vec![json!({"role": "user", "content": text})],
            input => items(input).to_vec(),
        };
        let open = ids.iter().filter(|id| !input.iter().any(|item| item["call_id"] == **id));
        let mut all: Vec<_> = open
            .map(|id| json!({"type": "function_call_output", "call_id": id, "output": text}))
            .collect();
        all.extend(input);
        self.replace("/input", all.into());
    }

    /// The text of its first user message, if the model has not spoken in it yet.
    pub fn opening_message(&self) -> Option<String> {
        let body = self.body();
        let history = || items(&body["input"]).iter().chain(items(&body["messages"]));
        let is_fresh =
            |item: &Value| matches!(item["role"].as_str(), Some("user" | "system" | "developer"));
        if self.previous().is_some() || !body["conversation"].is_null() || !history().all(is_fresh)
        {
            return None;
        }
        let content = history()
            .find(|item| item["role"] == "user")
            .map_or(&body["input"], |item| &item["content"]);
        let parts = items(content).iter().filter_map(|part| part["text"].as_str());
        Some(content.as_str().into_iter().chain(parts).collect::<Vec<_>>().join("\n"))
    }

    fn tool_lists(&self) -> Vec<String> {
        let added = items(&self.body()["input"])
            .iter()
            .enumerate()
            .filter(|(_, item)| kind(item) == "additional_tools");
        added.map(|(at, _)| format!("/input/{at}/tools")).chain(["/tools".into()]).collect()
    }
}

fn hosted_name(tool: &Value) -> Option<&'static str> {
    let in_container =
        kind(&tool["environment"]).starts_with("container").then_some("code_execution");
    HOSTED.into_iter().find(|name| kind(tool).starts_with(name)).or(in_container)
}
