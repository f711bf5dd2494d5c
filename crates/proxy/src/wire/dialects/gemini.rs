//! Google's `generateContent`, on the Gemini API and on Vertex AI.
//!
//! The path names the model and asks for a stream. Each event of a stream has the form of a whole
//! reply, and none marks the end. A call need not have an id.
//!
//! Google reads a request as protocol buffers in JSON, so a key may be in camel case or snake case,
//! a list of one may be the bare item, and a number may be a string. Its SDKs use all of these.

use std::collections::BTreeSet;

use parchin_core::Via;
use parchin_core::money::cache::Kind;
use parchin_core::money::reserve::{Allowance, Demand};
use parchin_core::money::{Bill, Tier, Usage};
use parchin_core::policy::WIRE_PAGER;
use serde_json::{Value, json};

use super::{CHAT, openai};
use crate::wire::calls::{Notes, Unanswered};
use crate::wire::dialect::{
    Asked, Calls, Counting, Events, InPath, Metadata, Prompt, SignIn, Stream, Target, Turns,
};
use crate::wire::pieces::Pieces;
use crate::wire::stream::{Meter, append, text_bytes};
use crate::wire::turns::{next_choice, resume_text};
use crate::wire::usage::{self, Read, optional, required};
use crate::wire::{
    Api, Context, Framing, Next, Request, ToolCall, Vendor, count, items, items_mut, label,
};

pub(super) static GEMINI: Api = Api {
    path: "generateContent",
    in_path: Some(InPath { target, check }),
    framing: Framing::Events,
    vendor: &VENDOR,
    batching: None,
    cache_probe: None,
    counting: Some(Counting { request: count_request, tokens: "totalTokens" }),
    has_flex: false,

    asked: |_| Asked { model: "", is_streamed: false, is_background: false, previous: None },
    prompt,
    opening_message,
    closing_prompt,
    demand,
    unmeterable,
    hosted_tools: |body| tool_keys(body).filter_map(hosted_name).collect::<BTreeSet<_>>(),
    // Gemini CLI searches and fetches with a request of its own, whose reply it would take for results.
    needs_hosted: |body, _| tool_keys(body).all(|key| hosted_name(key).is_some()),

    withhold,
    keep_to,
    ask_for_usage: ask_for_whole_calls,
    answer_calls: |_, _, _| {},
    model: None,
    effort: None,
    text_part: "text",
    text_key: Some("output"),

    is_reply: |reply| reply["usageMetadata"].is_object(),
    metadata: Metadata {
        id: "/responseId",
        model: "/modelVersion",
        created: "/createTime",
        finish: "/candidates/0/finishReason",
    },
    bill,
    is_continuable: false,
    is_stored_at: |_| false,
    stream: Some(&Stream { position: |_| None, gather }),
    calls: Some(&Calls {
        name: "gemini",
        word: "functionCall",
        streams_replies: true,
        in_reply: calls,
        stop_in_reply: |reply, notes| stop(reply, notes, &mut None),
        begins: |event| !calls(event).is_empty(),
        in_stream: |events| events.flat_map(|event| calls(&event)).collect(),
        stop_in_stream: |notes| {
            let mut signature = None;
            Box::new(move |mut event| {
                stop(&mut event, notes, &mut signature);
                vec![event]
            })
        },
        turns: Some(&Turns {
            whole,
            follow,
            tool: |it| {
                let function = json!({"name": it["name"], "description": it["description"], "parametersJsonSchema": it["parameters"]});
                json!({"functionDeclarations": [function]})
            },
            join: |_, _| {},
            resume: |shown, _| resume_text(shown, "/candidates/0/content/parts/0/text"),
            usage: &[("/usageMetadata", "/usageMetadata")],
        }),
    }),
};

static VENDOR: Vendor = Vendor {
    name: "gemini",
    main_api: &CHAT,
    makes: |_| false,
    version_header: Some(("x-goog-api-client", "parchin")),
    key_header: KEY_HEADER,
    key_parameter: Some("key"),
    needs_key_header: |headers, _| headers.contains_key(KEY_HEADER),
    sign_in: SignIn { is_used: |_| false, provider: "gemini", base_url: None },
    is_free: |parts| {
        let method = parts.last().and_then(|last| last.split_once(':')).unwrap_or_default().1;
        matches!(method, "counttokens" | "computetokens") || matches!(parts, ["upload", _, "files"])
    },
    error,
    ..openai::VENDOR
};

const KEY_HEADER: &str = "x-goog-api-key";
const SIGNATURE: &str = "thoughtSignature";

/// The kinds of tool that the client runs. Google runs any other.
const CLIENT_TOOLS: [&str; 2] = ["functionDeclarations", "computerUse"];
/// The policy's names for the tools that Google runs. One that is not here goes by its own, in snake case.
const HOSTED: [(&str, &str); 8] = [
    ("googleSearch", "web_search"),
    ("googleSearchRetrieval", "web_search"),
    ("enterpriseWebSearch", "web_search"),
    ("parallelAiSearch", "web_search"),
    ("exaAiSearch", "web_search"),
    ("urlContext", "web_fetch"),
    ("retrieval", "file_search"),
    ("mcpServers", "mcp"),
];

/// A value in a request, with its JSON pointer.
type Placed<'a> = (String, &'a Value);

fn target(path: &str) -> Option<Target> {
    let (resource, method) = path.rsplit_once(':')?;
    let is_streamed = method == "streamGenerateContent";
    let model = resource.rsplit('/').next()?.into();
    (is_streamed || method == "generateContent")
        .then_some(Target { model, is_streamed: Some(is_streamed) })
}

fn check(request: &Request, query: &str) -> Result<(), &'static str> {
    let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    let forms: Vec<_> = pairs.filter(|(key, _)| key.ends_with("alt")).map(|it| it.1).collect();
    match (request.asked().is_streamed, &forms[..]) {
        (false, [] | ["json"]) | (true, ["sse"]) => Ok(()),
        (false, _) => Err("only a reply in JSON can be read; take `alt` out of the URL"),
        (true, _) => {
            Err("only a stream of server-sent events can be read; put `alt=sse` in the URL")
        }
    }
}

fn count_request(request: &Request, path: &str) -> (String, Value) {
    let (resource, mut body) =
        (path.rsplit_once(':').unwrap_or_default().0, request.body().clone());
    if resource.contains("publishers/") || resource.contains("endpoints/") {
        let keys = ["contents", "systemInstruction", "tools", "generationConfig"];
        let is_counted = |key: &str| keys.iter().any(|name| is_spelling(key, name));
        body.as_object_mut().into_iter().for_each(|it| it.retain(|key, _| is_counted(key)));
    } else {
        body["model"] = format!("models/{}", request.model()).into();
        body = json!({"generateContentRequest": body});
    }
    (format!("{resource}:countTokens"), body)
}

fn prompt(body: &Value) -> Prompt<'_> {
    let (mut pieces, mut unanswered) = (Pieces::bare(body), Unanswered::default());
    for name in ["responseSchema", "responseJsonSchema", "responseFormat"] {
        find(body, &["generationConfig", name])
            .iter()
            .for_each(|it| pieces.push(Kind::Settings, it.1));
    }
    find(body, &["cachedContent"]).iter().for_each(|it| pieces.reference(it.1));
    find(body, &["tools", "functionDeclarations"]).iter().for_each(|it| pieces.tool(it.1));
    find(body, &["tools", "computerUse"]).iter().for_each(|it| pieces.reference(it.1));
    for (_, part) in find(body, &["systemInstruction", "parts"]) {
        add_part(&mut pieces, Kind::Instructions, part);
    }
    let mut last_kind = Kind::User;
    for (at, content) in find(body, &["contents"]) {
        let kind = if content["role"] == "model" { Kind::Assistant } else { Kind::User };
        // A client may keep each event of a stream as a turn of its own.
        match (last_kind, kind) {
            (Kind::Assistant, Kind::Assistant) => unanswered.extend(calls_of(content)),
            (_, Kind::Assistant) => unanswered.replace(calls_of(content)),
            _ => {}
        }
        last_kind = kind;
        for (place, part) in find(content, &["parts"]) {
            let results = find(part, &["functionResponse"]);
            if results.is_empty() {
                add_part(&mut pieces, kind, part);
            }
            for (key, result) in results {
                let answered = unanswered.take(result["id"].as_str(), result["name"].as_str());
                if let Some((inner, content)) = content_of(result) {
                    pieces.answer(format!("{at}{place}{key}{inner}"), answered, content);
                }
                find(result, &["parts"]).iter().for_each(|it| add_part(&mut pieces, kind, it.1));
            }
        }
    }
    pieces.finish()
}

/// What a tool returned. SDKs wrap a text in an object, which is taken off so that it is cut by its lines.
fn content_of(result: &Value) -> Option<Placed<'_>> {
    let response = result.get("response").filter(|it| !it.is_null())?;
    let is_alone = response.as_object().is_some_and(|members| members.len() == 1);
    let mut wrappers = ["output", "result", "error", "content"].into_iter();
    Some(match wrappers.find(|key| is_alone && response[key].is_string()) {
        Some(key) => (format!("/response/{key}"), &response[key]),
        None => ("/response".into(), response),
    })
}

fn add_part<'a>(pieces: &mut Pieces<'a>, kind: Kind, part: &'a Value) {
    let is_image = |data| {
        let mime = find(data, &["mimeType"]).pop().and_then(|it| it.1.as_str());
        mime.is_some_and(|mime| mime.starts_with("image/"))
    };
    match find(part, &["inlineData"]).pop().or_else(|| find(part, &["fileData"]).pop()) {
        Some((_, data)) => pieces.media(kind, data, is_image(data)),
        None if part.as_object().is_some_and(|it| it.len() == 1) && part["text"].is_string() => {
            pieces.push(kind, &part["text"]);
        }
        None => pieces.push(kind, part),
    }
}

fn opening_message(request: &Request) -> Option<String> {
    let (body, contents) = (request.body(), find(request.body(), &["contents"]));
    let is_fresh = contents.iter().all(|it| it.1["role"] != "model")
        && find(body, &["cachedContent"]).is_empty();
    let first = contents.first().filter(|_| is_fresh)?.1;
    Some(texts(first).collect::<Vec<_>>().join("\n"))
}

fn closing_prompt(body: &Value) -> Option<String> {
    let last = find(body, &["contents"]).pop()?.1;
    let is_prompt = last["role"] != "model"
        && find(last, &["parts", "functionResponse"]).is_empty()
        && !find(body, &["tools", "functionDeclarations"]).is_empty();
    // Agents put what they add to a prompt in parts of its own, between tags.
    texts(last).find(|text| is_prompt && !text.starts_with('<')).map(String::from)
}

fn texts(content: &Value) -> impl Iterator<Item = &str> {
    find(content, &["parts", "text"]).into_iter().filter_map(|it| it.1.as_str())
}

fn demand(request: &Request) -> Demand {
    let body = request.body();
    let numbers = |name| find(body, &["generationConfig", name]).into_iter().map(|it| number(it.1));
    let caps: Option<Vec<_>> = numbers("maxOutputTokens").map(|it| it.filter(|n| *n > 0)).collect();
    let asked = find(body, &["serviceTier"]).pop().and_then(|it| it.1.as_str());
    Demand {
        // Thinking counts towards this cap.
        output: caps.and_then(|caps| caps.into_iter().max()),
        // Google takes no more than eight.
        choices: numbers("candidateCount").map(|it| it.unwrap_or(8)).fold(1, u64::max),
        tier: asked.and_then(tier).unwrap_or_default(),
        ..Demand::default()
    }
}

/// Google has no limit on the calls of its own tools, and prices other media than text apart.
fn unmeterable(body: &Value) -> Option<&str> {
    let media = find(body, &["generationConfig", "responseModalities"]);
    let is_text = |it: &Placed| it.1.as_str().is_some_and(|it| it.eq_ignore_ascii_case("text"));
    let makes_media = (!media.iter().all(is_text)).then_some("responseModalities");
    tool_keys(body).find(|key| hosted_name(key).is_some()).or(makes_media)
}

fn tool_keys(body: &Value) -> impl Iterator<Item = &str> {
    let members = find(body, &["tools"]).into_iter().filter_map(|it| it.1.as_object()).flatten();
    members.filter(|(_, tool)| !tool.is_null()).map(|(key, _)| key.as_str())
}

fn hosted_name(key: &str) -> Option<String> {
    if CLIENT_TOOLS.iter().any(|name| is_spelling(key, name)) {
        return None;
    }
    let known = HOSTED.iter().find(|(name, _)| is_spelling(key, name));
    Some(known.map_or_else(|| label(&snake_case(key)), |it| it.1.into()))
}

fn withhold(request: &mut Request, name: &str) {
    let kept = find(request.body(), &["tools"]).into_iter().filter_map(|(_, tool)| {
        let mut tool = tool.as_object()?.clone();
        tool.retain(|key, _| hosted_name(key).as_deref() != Some(name));
        (!tool.is_empty()).then_some(Value::from(tool))
    });
    request.replace("/tools", kept.collect());
}

fn keep_to(request: &mut Request, allowance: &Allowance) {
    let Some(cap) = allowance.output else { return };
    let pointers = |names| find(request.body(), names).into_iter().map(|it| it.0);
    let mut places: Vec<_> = pointers(&["generationConfig", "maxOutputTokens"]).collect();
    if places.is_empty() {
        let config = pointers(&["generationConfig"]).next().unwrap_or("/generationConfig".into());
        places.push(config + "/maxOutputTokens");
    }
    places.iter().for_each(|pointer| request.set(pointer, cap.into()));
}

/// A stream always states its usage. Vertex can send a call's arguments piece by piece, which is of no use to a
/// client that gets none of them until the call has been judged.
fn ask_for_whole_calls(request: &mut Request) -> bool {
    let names = ["toolConfig", "functionCallingConfig", "streamFunctionCallArguments"];
    let pointers: Vec<_> = find(request.body(), &names).into_iter().map(|it| it.0).collect();
    pointers.iter().for_each(|pointer| request.replace(pointer, false.into()));
    false
}

fn bill(reply: &Value, context: &Context) -> Read<Bill> {
    let counts = reply.get("usageMetadata").filter(|it| it.is_object());
    let (counts, mut bill) = (counts.ok_or("the reply has no usage")?, Bill::default());
    let cache_read = optional(&counts["cachedContentTokenCount"])?;
    let all_input =
        required(&counts["promptTokenCount"])? + optional(&counts["toolUsePromptTokenCount"])?;
    let reasoning = optional(&counts["thoughtsTokenCount"])?;
    let stated = optional(&counts["candidatesTokenCount"])? + reasoning;
    let total = counts.get("totalTokenCount").map_or(Ok(all_input + stated), required)?;
    if total != all_input + stated {
        bill.notes.push(usage::DOES_NOT_ADD_UP);
    }
    let input =
        all_input.checked_sub(cache_read).ok_or("the usage has more cached tokens than input")?;
    let output = stated.max(total.saturating_sub(all_input));
    bill.passes.push((None, Usage { input, cache_read, output, reasoning, ..Usage::default() }));

    let named = ["serviceTier", "trafficType"].iter().find_map(|key| tier(counts[key].as_str()?));
    bill.tier = named.or(context.tier.clone()).unwrap_or_default();
    let has = |key: &str, media: &[&str]| {
        items(&counts[key]).iter().any(|it| media.iter().any(|medium| it["modality"] == *medium))
    };
    if has("promptTokensDetails", &["AUDIO"]) || has("candidatesTokensDetails", &["AUDIO", "IMAGE"])
    {
        bill.notes.push("sound and generated images were priced as text");
    }
    if items(&reply["candidates"]).iter().any(|it| is_grounded(&it["groundingMetadata"])) {
        bill.notes.push("the fee for grounding is not included");
    }
    Ok(bill)
}

fn is_grounded(metadata: &Value) -> bool {
    metadata.as_object().is_some_and(|members| !members.is_empty())
}

fn tier(name: &str) -> Option<Tier> {
    let name = name.to_ascii_lowercase();
    match name.trim_start_matches("on_demand_") {
        name if name.ends_with("unspecified") => None,
        "on_demand" | "provisioned_throughput" => Some(Tier::STANDARD),
        "priority" => Some(Tier::FAST),
        other => Some(usage::tier(other)),
    }
}

fn gather(meter: &mut Meter, mut event: Value) -> Next {
    if meter.reply["candidates"].is_null() {
        meter.reply["candidates"] = json!([{}]);
    }
    // All candidates are gathered into one.
    let whole = &mut meter.reply["candidates"][0];
    for candidate in items(&event["candidates"]) {
        for part in items(&candidate["content"]["parts"]) {
            meter.output_bytes += text_bytes(&part["text"]) + text_bytes(&part["functionCall"]);
            if call_in(part).is_some() {
                append(&mut whole["content"]["parts"], part.clone());
            }
        }
        if candidate["finishReason"].is_string() {
            whole["finishReason"] = candidate["finishReason"].clone();
        }
        if is_grounded(&candidate["groundingMetadata"]) {
            whole["groundingMetadata"] = candidate["groundingMetadata"].clone();
        }
    }
    // The counts are running totals. Vertex sends the key with no counts until the end.
    if event["usageMetadata"].get("promptTokenCount").is_some() {
        meter.is_counted =
            whole["finishReason"].is_string() || event["promptFeedback"]["blockReason"].is_string();
        meter.reply["usageMetadata"] = event["usageMetadata"].take();
    } else if whole["finishReason"].is_string()
        && text_bytes(&event["candidates"][0]["content"]) == 0
    {
        meter.is_counted |= meter.reply["usageMetadata"].is_object();
    }
    for key in ["responseId", "modelVersion"] {
        if let Some(value) = event.get_mut(key) {
            meter.reply[key] = value.take();
        }
    }
    Next::Part
}

fn calls(reply: &Value) -> Vec<ToolCall> {
    items(&reply["candidates"]).iter().flat_map(|it| calls_of(&it["content"])).collect()
}

fn calls_of(content: &Value) -> impl Iterator<Item = ToolCall> {
    find(content, &["parts"]).into_iter().filter_map(|it| call_in(it.1))
}

fn call_in(part: &Value) -> Option<ToolCall> {
    let call = find(part, &["functionCall"]).pop()?.1;
    let is_partial = call["willContinue"] == true || !call["partialArgs"].is_null();
    let arguments = match &call["args"] {
        _ if is_partial => Value::Null,
        Value::Null => json!({}),
        args => args.clone(),
    };
    let text = |key: &str| call[key].as_str().unwrap_or_default();
    Some(ToolCall { id: text("id").into(), name: label(text("name")), arguments }.with_some_id())
}

/// Of parallel calls only the first is signed, and Google refuses a history whose first call is not. So the
/// `signature` of a stopped call goes to the next one that runs.
fn stop(reply: &mut Value, notes: &Notes, signature: &mut Option<Value>) {
    let contents = items_mut(reply, "candidates").iter_mut().filter_map(|it| it.get_mut("content"));
    for part in contents.flat_map(|content| items_mut(content, "parts")) {
        let Some(call) = call_in(part) else { continue };
        if let Some(note) = notes.get(&call.id) {
            *signature = part.get(SIGNATURE).cloned().or(signature.take());
            *part = json!({"text": format!("\n{note}")});
        } else if let Some(signature) = signature.take().filter(|_| part[SIGNATURE].is_null()) {
            part[SIGNATURE] = signature;
        }
    }
}

fn whole(events: Events) -> Value {
    let (mut parts, mut usage) = (Vec::new(), Value::Null);
    for event in events {
        let said = items(&event["candidates"][0]["content"]["parts"]).iter();
        // Google ends a stream with an empty text, and refuses one in a request.
        parts.extend(said.filter(|part| **part != json!({"text": ""})).cloned());
        if event["usageMetadata"].is_object() {
            usage = event["usageMetadata"].clone();
        }
    }
    json!({"candidates": [{"content": {"parts": parts}}], "usageMetadata": usage})
}

fn follow(request: &mut Request, reply: &Value, notes: &Notes, is_last: bool) -> bool {
    let said = &reply["candidates"][0]["content"];
    let result = |call: ToolCall| {
        let key = if call.name == WIRE_PAGER { "output" } else { "error" };
        let mut result = json!({"name": call.name, "response": {key: notes.get(&call.id)}});
        if !call.id.starts_with(Via::MADE_UP) {
            result["id"] = call.id.into();
        }
        json!({"functionResponse": result})
    };
    let results: Vec<_> = calls_of(said).map(result).collect();
    if results.is_empty() || request.demand().choices > 1 {
        return false;
    }
    // The model's parts go back as they came, with their signatures.
    let added = [
        json!({"role": "model", "parts": said["parts"]}),
        json!({"role": "user", "parts": results}),
    ];
    let history = find(request.body(), &["contents"]).into_iter().map(|it| it.1.clone());
    request.replace("/contents", history.chain(added).collect());
    choose_again(request, is_last);
    true
}

fn choose_again(request: &mut Request, is_last: bool) {
    let (body, names) = (request.body(), ["toolConfig", "functionCallingConfig"]);
    let (pointer, config) = find(body, &names).pop().unwrap_or_else(|| {
        let parent = find(body, &names[..1]).pop().map_or("/toolConfig".into(), |it| it.0);
        (parent + "/functionCallingConfig", &Value::Null)
    });
    let is_forced = config["mode"].as_str().is_some_and(|mode| mode.eq_ignore_ascii_case("any"));
    let tools = match find(config, &["allowedFunctionNames"]).len() {
        0 => find(body, &["tools", "functionDeclarations"]).len(),
        allowed => allowed,
    };
    if let Some(mode) = next_choice(if is_forced { "any" } else { "auto" }, tools, is_last) {
        request.set(&pointer, json!({"mode": mode.to_ascii_uppercase()}));
    }
}

fn error(status: u16, code: &str, message: &str) -> Value {
    let name = match status {
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        504 => "DEADLINE_EXCEEDED",
        500.. => "UNAVAILABLE",
        _ => "INVALID_ARGUMENT",
    };
    let detail = json!({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": code});
    json!({"error": {"code": status, "message": message, "status": name, "details": [detail]}})
}

/// The values under these `names`, one inside the other, in either spelling. A list counts as its items.
fn find<'a>(value: &'a Value, names: &[&str]) -> Vec<Placed<'a>> {
    names.iter().fold(vec![(String::new(), value)], |holders, name| {
        let mut found = Vec::new();
        for (pointer, holder) in holders {
            let members = holder.as_object().into_iter().flatten();
            for (key, member) in members.filter(|(key, _)| is_spelling(key, name)) {
                match member {
                    Value::Null => {}
                    Value::Array(all) => found.extend(
                        all.iter()
                            .enumerate()
                            .map(|(at, it)| (format!("{pointer}/{key}/{at}"), it)),
                    ),
                    _ => found.push((format!("{pointer}/{key}"), member)),
                }
            }
        }
        found
    })
}

fn is_spelling(key: &str, name: &str) -> bool {
    key == name || (key.contains('_') && key == snake_case(name))
}

fn snake_case(name: &str) -> String {
    let letters =
        |c: char| c.is_ascii_uppercase().then_some('_').into_iter().chain(c.to_lowercase());
    name.chars().flat_map(letters).collect()
}

fn number(value: &Value) -> Option<u64> {
    count(value).or_else(|| value.as_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(body: Value) -> Request {
        let place = ("models/m:generateContent", "");
        Request::at(&GEMINI, place, body.to_string().into(), body).unwrap()
    }

    #[test]
    fn every_spelling_of_a_request_is_read() {
        let result = json!({"function_response": {"name": "read", "response": {"output": "old"}}});
        let mut request = request(json!({
            "contents": {"parts": result},
            "tools": {"url_context": {}, "function_declarations": {"name": "read"}},
            "generation_config": {"max_output_tokens": "900", "candidate_count": "3"},
        }));
        let demand = request.demand();
        assert_eq!((demand.output, demand.choices), (Some(900), 3));
        assert_eq!(request.hosted_tools(), BTreeSet::from(["web_fetch".into()]));

        let pointer = request.prompt().1[0].pointer.clone();
        request.replace(&pointer, "new".into());
        withhold(&mut request, "web_fetch");
        request.keep_to(&Allowance { output: Some(50), ..Allowance::default() });
        let result = json!({"function_response": {"name": "read", "response": {"output": "new"}}});
        let expected = json!({
            "contents": {"parts": result},
            "tools": [{"function_declarations": {"name": "read"}}],
            "generation_config": {"max_output_tokens": 50, "candidate_count": "3"},
        });
        let sent: Value = serde_json::from_slice(&request.to_bytes(None).unwrap()).unwrap();
        assert_eq!(sent, expected);
    }

    #[test]
    fn thoughts_are_output_and_a_wrong_total_is_not_exact() {
        let billed = |total: u64| {
            let counts = json!({"promptTokenCount": 100, "cachedContentTokenCount": 60, "totalTokenCount": total,
                "toolUsePromptTokenCount": 5, "candidatesTokenCount": 10, "thoughtsTokenCount": 30,
                "trafficType": "ON_DEMAND_PRIORITY"});
            bill(&json!({"usageMetadata": counts}), &Context::default()).unwrap()
        };
        let usage =
            Usage { input: 45, cache_read: 60, output: 40, reasoning: 30, ..Usage::default() };
        let (right, wrong) = (billed(145), billed(200));
        assert_eq!((right.usage(), right.notes.len(), right.tier), (usage, 0, Tier::FAST));
        assert_eq!((wrong.usage().output, wrong.notes.len()), (95, 1));
    }

    #[test]
    fn the_signature_of_a_stopped_call_goes_to_the_next() {
        let call = |name| json!({"name": name, "args": {}});
        let reply = |parts| json!({"candidates": [{"content": {"parts": parts}}]});
        let mut sent = reply(
            json!([{"functionCall": call("a"), SIGNATURE: "s"}, {"functionCall": call("b")}]),
        );
        let notes = Notes::from([(calls(&sent).remove(0).id, "No.".into())]);
        stop(&mut sent, &notes, &mut None);
        assert_eq!(
            sent,
            reply(json!([{"text": "\nNo."}, {"functionCall": call("b"), SIGNATURE: "s"}]))
        );
    }
}
