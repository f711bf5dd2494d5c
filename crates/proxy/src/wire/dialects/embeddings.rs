//! OpenAI Embeddings.
//!
//! It has no streams and no tool calls, and its model writes nothing.

use parchin_core::money::cache::Kind;
use parchin_core::money::reserve::Demand;

use super::openai;
use crate::wire::dialect::Metadata;
use crate::wire::pieces::Pieces;
use crate::wire::{Api, Framing, fields, hosted};

pub(super) static EMBEDDINGS: Api = Api {
    path: "embeddings",
    in_path: None,
    framing: Framing::Events,
    vendor: &openai::VENDOR,
    batching: None,
    cache_probe: None,
    counting: None,
    has_flex: false,

    asked: fields::asked,
    prompt: |body| {
        let mut pieces = Pieces::new(body, None);
        pieces.push(Kind::User, &body["input"]);
        pieces.finish()
    },
    opening_message: fields::opening_message,
    closing_prompt: fields::closing_prompt,
    demand: |request| {
        let writes = fields::cache_writes(request.body(), false);
        Demand { output: Some(0), writes, ..openai::demand(request, &[]) }
    },
    unmeterable: hosted::unmeterable,
    hosted_tools: hosted::names,
    needs_hosted: hosted::is_forced,

    withhold: hosted::withhold,
    keep_to: |_, _| {},
    ask_for_usage: |_| false,
    answer_calls: |_, _, _| {},
    model: None,
    effort: None,
    text_part: "text",
    text_key: None,

    is_reply: |reply| reply["object"] == "list" && reply["usage"].get("prompt_tokens").is_some(),
    metadata: Metadata { id: "/id", model: "/model", created: "/created", finish: "/status" },
    bill: |reply, context| {
        openai::bill(reply, ("prompt_tokens", None), openai::lifetime(reply, context), context)
    },
    is_continuable: false,
    is_stored_at: |_| false,
    stream: None,
    calls: None,
};
