//! A request's input as the blocks that a provider caches, in the provider's order.
//!
//! Cache markers are left out, because clients move them from turn to turn, and a string is the
//! same block as one text part.

use std::borrow::Cow;
use std::collections::HashMap;

use parchin_core::money::cache::Kind;
use parchin_core::money::prompt::Piece;
use serde_json::Value;

use super::dialect::Prompt;
use super::{ToolCall, ToolResult, fields, hosted, images, items, kind};

/// The most that a provider adds to a prompt to define a tool of its own.
const BUILT_IN_TOOL_TOKENS: u64 = 5_000;

/// Options that are part of the cache key, or that a provider writes into the prompt.
const SETTINGS: [&str; 8] = [
    "prompt_cache_key",
    "reasoning",
    "reasoning_effort",
    "text",
    "response_format",
    "thinking",
    "output_config",
    "speed",
];

/// The blocks of a request, as a dialect adds them.
pub(super) struct Pieces<'a> {
    body: &'a Value,
    pieces: Vec<Piece<'a>>,
    /// Each tool result, with how many times the model had spoken before it.
    results: Vec<(ToolResult<'a>, u64)>,
    /// How many times the model has spoken.
    replies: u64,
}

impl<'a> Pieces<'a> {
    /// The settings and the tools of a request. `tool_preamble` is the most tokens that the provider
    /// adds to a prompt to explain tools, if it adds any.
    pub fn new(body: &'a Value, tool_preamble: Option<u64>) -> Self {
        let mut settings = Piece::text(Kind::Settings, "");
        SETTINGS.iter().for_each(|key| flatten(&body[key], key, "", &mut settings));
        if !body["conversation"].is_null() || !body["prompt"].is_null() {
            settings.hidden = None;
        }
        let tools = || items(&body["tools"]).iter().chain(items(&body["functions"]));
        if tool_preamble.is_some()
            && (tools().next().is_some() || hosted::located(body).next().is_some())
        {
            settings.hidden = tool_preamble;
        }
        let mut all = Self { body, pieces: vec![settings], results: Vec::new(), replies: 0 };
        tools().for_each(|tool| all.tool(tool));
        all
    }

    /// No blocks but empty settings, for an API that writes its tools and settings in a way of its own.
    pub fn bare(body: &'a Value) -> Self {
        let pieces = vec![Piece::text(Kind::Settings, "")];
        Self { body, pieces, results: Vec::new(), replies: 0 }
    }

    /// Adds the request's `system` and `messages`.
    pub fn with_messages(mut self) -> Self {
        let body = self.body;
        self.content(Kind::Instructions, &body["system"]);
        items(&body["messages"]).iter().enumerate().for_each(|(at, it)| self.message(at, it));
        self
    }

    /// The blocks, and each tool result with the call that it answers.
    pub fn finish(self) -> Prompt<'a> {
        let history = fields::history(self.body).filter(|_| !self.results.is_empty());
        let calls: HashMap<String, ToolCall> =
            history.flat_map(ToolCall::all_in).map(|call| (call.id.clone(), call)).collect();
        let results = self.results.into_iter().map(|(result, replies_before)| ToolResult {
            origin: result.origin.or_else(|| calls.get(&*result.call).cloned()),
            age: self.replies - replies_before,
            ..result
        });
        (self.pieces, results.collect())
    }

    pub fn tool(&mut self, tool: &'a Value) {
        let mut piece = self.piece(Kind::Tool, tool);
        let name = [&tool["name"], &tool["function"]["name"], &tool["type"]]
            .into_iter()
            .find_map(Value::as_str);
        piece.tool = name.map(Cow::from);
        if is_built_in(tool) {
            piece.hidden = Some(BUILT_IN_TOOL_TOKENS);
        }
        self.pieces.push(piece);
    }

    /// Adds a reference to something that only the provider has, and so can count.
    pub fn reference(&mut self, item: &'a Value) {
        self.pieces.push(Piece { hidden: None, ..self.piece(Kind::Assistant, item) });
    }

    /// A tool result is a whole message or one of its blocks. Compatible servers take either.
    fn message(&mut self, at: usize, message: &'a Value) {
        let content = &message["content"];
        if matches!(message["role"].as_str(), Some("tool" | "function")) && !content.is_null() {
            return self.result(format!("/messages/{at}/content"), message, content);
        }
        match content {
            Value::Array(blocks) => {
                for (place, block) in blocks.iter().enumerate() {
                    match block.get("content").filter(|_| kind(block) == "tool_result") {
                        Some(content) => self.result(
                            format!("/messages/{at}/content/{place}/content"),
                            block,
                            content,
                        ),
                        None => self.push(role(message), block),
                    }
                }
            }
            content => self.content(role(message), content),
        }
        let others = message.as_object().into_iter().flatten();
        for (_, value) in others.filter(|(key, _)| !matches!(key.as_str(), "role" | "content")) {
            self.content(role(message), value);
        }
    }

    /// Adds the tool result `item`, whose `content` is at `pointer`.
    pub fn result(&mut self, pointer: String, item: &'a Value, content: &'a Value) {
        let keys = ["call_id", "tool_call_id", "tool_use_id", "id", "name"];
        let call = keys.iter().find_map(|key| item[key].as_str()).unwrap_or_default().into();
        let piece = self.pieces.len();
        let failed = item["is_error"] == true;
        let result = ToolResult { call, origin: None, content, failed, pointer, piece, age: 0 };
        self.results.push((result, self.replies));
        self.push(Kind::Result, content);
    }

    /// Adds a tool result whose id and call the dialect has found.
    pub fn answer(
        &mut self,
        pointer: String,
        (id, origin): (String, Option<ToolCall>),
        content: &'a Value,
    ) {
        let (call, piece) = (id.into(), self.pieces.len());
        let result = ToolResult { call, origin, content, failed: false, pointer, piece, age: 0 };
        self.results.push((result, self.replies));
        self.push(Kind::Result, content);
    }

    /// Adds an image that the provider scales down, or else a file that only the provider can count.
    pub fn media(&mut self, kind: Kind, data: &'a Value, is_image: bool) {
        let mut piece =
            Piece { hidden: is_image.then_some(images::SCALED_TOKENS), ..Piece::text(kind, "") };
        strings(data, &mut piece.blobs);
        self.pieces.push(piece);
    }

    pub fn content(&mut self, kind: Kind, content: &'a Value) {
        match content {
            Value::Null => {}
            Value::Array(parts) => parts.iter().for_each(|part| self.push(kind, part)),
            other => self.push(kind, other),
        }
    }

    pub fn push(&mut self, kind: Kind, value: &'a Value) {
        let last = self.pieces.last().map(|piece| piece.kind);
        self.replies += u64::from(kind == Kind::Assistant && last != Some(kind));
        self.pieces.push(self.piece(kind, value));
    }

    fn piece(&self, of: Kind, value: &'a Value) -> Piece<'a> {
        let only = if let [only] = items(value) { only } else { value };
        let is_text = matches!(kind(only), "text" | "input_text" | "output_text");
        if let Some(text) = if is_text { only["text"].as_str() } else { value.as_str() } {
            return Piece::text(of, text);
        }
        let mut piece = Piece::text(of, "");
        flatten(value, "", self.body["model"].as_str().unwrap_or_default(), &mut piece);
        piece
    }
}

pub(super) fn role(message: &Value) -> Kind {
    match message["role"].as_str() {
        Some("system" | "developer") => Kind::Instructions,
        Some("assistant") => Kind::Assistant,
        _ => Kind::User,
    }
}

/// Writes `value` into `piece` with no escapes, setting apart what is not text.
fn flatten<'a>(value: &'a Value, key: &str, model: &str, piece: &mut Piece<'a>) {
    // A tool's definition and a call's arguments may use any of the words below for their own ends.
    let may_be_media = piece.kind != Kind::Tool && piece.kind != Kind::Assistant;
    match value {
        Value::Null => {}
        Value::String(text) if is_encrypted(key, text) => {
            piece.blobs.push(text);
            piece.hidden = piece.hidden.map(|hidden| hidden + text.len() as u64 / 3);
        }
        Value::String(text) => piece.text.to_mut().extend(["\"", text, "\" "]),
        Value::Array(items) => items.iter().for_each(|item| flatten(item, key, model, piece)),
        Value::Object(_) if may_be_media && let Some(tokens) = media_tokens(value, model) => {
            strings(value, &mut piece.blobs);
            piece.hidden = piece.hidden.zip(tokens).map(|(a, b)| a + b);
        }
        Value::Object(members) => {
            if kind(value) == "tool_definition" && is_built_in(&value["definition"]) {
                piece.hidden = piece.hidden.map(|hidden| hidden + BUILT_IN_TOOL_TOKENS);
            }
            for (key, member) in members.iter().filter(|(key, _)| !is_marker(key)) {
                piece.text.to_mut().extend([key, ":"]);
                flatten(member, key, model, piece);
            }
        }
        other => piece.text.to_mut().extend([&other.to_string(), " "]),
    }
}

fn is_built_in(tool: &Value) -> bool {
    !matches!(kind(tool), "" | "function" | "custom" | "namespace")
}

pub(super) fn is_marker(key: &str) -> bool {
    matches!(key, "cache_control" | "prompt_cache_breakpoint")
}

fn is_encrypted(key: &str, text: &str) -> bool {
    matches!(key, "encrypted_content" | "signature" | "thoughtSignature") && !text.contains(' ')
}

/// For a part that is an image, a file or sound: the most tokens in it, if that can be told.
fn media_tokens(part: &Value, model: &str) -> Option<Option<u64>> {
    match kind(part) {
        "image" | "input_image" | "image_url" | "computer_screenshot" => {
            Some(images::tokens(part, model))
        }
        "document" if matches!(kind(&part["source"]), "text" | "content") => None,
        "document" | "file" | "input_file" | "input_audio" | "video" | "container_upload" => {
            Some(None)
        }
        _ => None,
    }
}

fn strings<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => found.push(text),
        Value::Object(members) => {
            members
                .iter()
                .filter(|(key, _)| !is_marker(key))
                .for_each(|(_, member)| strings(member, found));
        }
        _ => {}
    }
}

/// Every cache marker in `value`.
pub(super) fn markers<'a>(value: &'a Value, found: &mut Vec<&'a Value>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| markers(item, found)),
        Value::Object(members) => {
            for (key, member) in members {
                if is_marker(key) && !member.is_null() {
                    found.push(member)
                } else {
                    markers(member, found)
                }
            }
        }
        _ => {}
    }
}
