//! Anthropic Messages on Amazon Bedrock. The path names the model and asks for a stream, which is binary.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{MESSAGES, vertex};
use crate::wire::dialect::{Counting, InPath, Target};
use crate::wire::{Api, Framing, Request, paths};

pub(super) static BEDROCK_MESSAGES: Api = Api {
    path: "invoke",
    in_path: Some(InPath { target, check }),
    framing: Framing::Aws,
    cache_probe: None,
    counting: Some(Counting { request: count_request, tokens: "inputTokens" }),
    model: None,
    bill: vertex::bill,
    is_continuable: false,
    ..MESSAGES
};

pub(super) const MODELS: &str = "model/";

fn target(path: &str) -> Option<Target> {
    let (id, method) = path.strip_prefix(MODELS)?.rsplit_once('/')?;
    let is_streamed = Some(method == "invoke-with-response-stream");
    if method != "invoke" && is_streamed == Some(false) {
        return None;
    }
    let id = paths::unescaped(id);
    // The ARN of an application's profile does not say whose model is behind it. `check` goes by the body.
    let model = match id.split_once("anthropic.") {
        Some((_, name)) => without_revision(name),
        None => Some(&*id).filter(|id| id.starts_with("arn:"))?,
    };
    Some(Target { model: model.into(), is_streamed })
}

/// `name` without the `-v1` or `-v1:0` that Bedrock adds to Anthropic's name for a model.
fn without_revision(name: &str) -> &str {
    let is_revision = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b':');
    name.rsplit_once("-v").filter(|(_, revision)| is_revision(revision)).map_or(name, |it| it.0)
}

fn check(request: &Request, _: &str) -> Result<(), &'static str> {
    let body = request.body();
    let is_messages = body["anthropic_version"].is_string() && body["messages"].is_array();
    is_messages.then_some(()).ok_or(
        "on Bedrock, only Anthropic's Messages can be read; send `anthropic_version` and `messages`",
    )
}

fn count_request(request: &Request, path: &str) -> (String, Value) {
    let model = path.rsplit_once('/').unwrap_or_default().0;
    let body = BASE64_STANDARD.encode(request.body().to_string());
    (format!("{model}/count-tokens"), json!({"input": {"invokeModel": {"body": body}}}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_has_anthropic_s_name_for_it() {
        let profile = "arn:aws:bedrock:us-east-1:1:application-inference-profile/a1";
        for (id, name) in [
            ("us.anthropic.claude-haiku-4-5-20251001-v1%3A0", Some("claude-haiku-4-5-20251001")),
            ("anthropic.claude-opus-4-6-v1", Some("claude-opus-4-6")),
            (
                "arn:aws:bedrock:::inference-profile%2Feu.anthropic.claude-fable-5",
                Some("claude-fable-5"),
            ),
            (profile, Some(profile)),
            ("meta.llama3-70b-instruct-v1:0", None),
        ] {
            assert_eq!(target(&format!("model/{id}/invoke")).map(|it| it.model).as_deref(), name);
        }
        assert!(target("model/anthropic.claude-fable-5/converse").is_none());
    }
}
