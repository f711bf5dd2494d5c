//! OpenAI Embeddings.
//!
//! It has no streams and no tool calls, and its model writes nothing.

use std::collections::BTreeSet;

use parchin_core::money::Bill;
use parchin_core::money::cache::Kind;
use parchin_core::money::prompt::Piece;
use parchin_core::money::reserve::{Allowance, Demand};
use serde_json::Value;

use super::openai;
use crate::wire::calls::Notes;
use crate::wire::dialect::{Asked, Dialect, Endpoint, Events, Metadata, Position};
use crate::wire::pieces::Pieces;
use crate::wire::stream::Gathered;
use crate::wire::usage::Read;
use crate::wire::{Context, Next, Request, ToolCall, ToolResult, fields, hosted};

pub(super) struct Embeddings;

const ENDPOINT: Endpoint = Endpoint {
    path: "embeddings",
    vendor: openai::VENDOR,
    call_word: None,
    text_part: "text",
    effort: None,
    has_flex: false,
    is_continuable: false,
    is_stored_at: |_| false,
    counting: None,
    batching: None,
    cache_probe: None,
};

impl Dialect for Embeddings {
    fn endpoints(&self) -> &'static [Endpoint] {
        &[ENDPOINT]
    }

    fn asked<'a>(&self, request: &'a Request) -> Asked<'a> {
        fields::asked(request.body())
    }

    fn prompt<'a>(&self, body: &'a Value) -> (Vec<Piece<'a>>, Vec<ToolResult<'a>>) {
        let mut pieces = Pieces::new(body, None);
        pieces.push(Kind::User, &body["input"]);
        pieces.finish()
    }

    fn opening_message(&self, request: &Request) -> Option<String> {
        fields::opening_message(request)
    }

    fn demand(&self, request: &Request) -> Demand {
        let writes = fields::cache_writes(request.body(), false);
        Demand { output: Some(0), writes, ..openai::demand(request, &[]) }
    }

    fn unmeterable<'a>(&self, body: &'a Value) -> Option<&'a str> {
        hosted::unmeterable(body)
    }

    fn hosted_tools(&self, body: &Value) -> BTreeSet<String> {
        hosted::names(body)
    }

    fn withhold(&self, request: &mut Request, name: &str) {
        hosted::withhold(request, name);
    }

    fn keep_to(&self, _: &mut Request, _: &Allowance) {}

    fn ask_for_usage(&self, _: &mut Request) -> bool {
        false
    }

    fn answer_calls(&self, _: &mut Request, _: &[String], _: &str) {}

    fn set_model(&self, _: &mut Request, _: &str) {}

    fn is_reply(&self, reply: &Value) -> bool {
        reply["object"] == "list" && reply["usage"].get("prompt_tokens").is_some()
    }

    fn metadata<'a>(&self, reply: &'a Value) -> Metadata<'a> {
        Metadata {
            id: &reply["id"],
            model: &reply["model"],
            created: &reply["created"],
            finish: &reply["status"],
        }
    }

    fn bill(&self, reply: &Value, context: &Context) -> Read<Bill> {
        openai::bill(reply, ("prompt_tokens", None), openai::lifetime(reply, context), context)
    }

    fn calls(&self, _: &Value) -> Vec<ToolCall> {
        Vec::new()
    }

    fn stop_in_reply(&self, _: &mut Value, _: &Notes) {}

    fn position(&self, _: &Value) -> Option<Position> {
        None
    }

    fn meter(&self, _: &mut Gathered, _: Value) -> Next {
        Next::Part
    }

    fn begins_call(&self, _: &Value) -> bool {
        false
    }

    fn streamed_calls(&self, _: Events) -> Vec<ToolCall> {
        Vec::new()
    }

    fn stop_in_stream<'a>(&self, _: &'a Notes) -> Box<dyn FnMut(Value) -> Vec<Value> + 'a> {
        Box::new(|event| vec![event])
    }
}
