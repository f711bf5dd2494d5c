//! A tool result's content, between an API's form and the one that the pipeline screens.
//!
//! A string stays a string. Parts become the blocks of an MCP tool result, so that an image is
//! charged as an image and a cut ends on a block of its own.

use std::collections::HashMap;

use parchin_core::observation::stream_texts;
use serde_json::{Value, json};

use super::pieces::is_marker;
use super::{Api, items, kind};

/// `content` as the pipeline reads it. Cache markers are left out, since they come and go.
pub fn neutral(content: &Value) -> Value {
    match items(content) {
        [] => content.clone(),
        parts if is_shell_output(parts) => match &streams(parts)[..] {
            [] => "".into(),
            [(index, name)] => parts[*index][name].clone(),
            streams => {
                let block = |(index, name): &(usize, &str)| json!({"type": "text", "text": parts[*index][name]});
                json!({"content": streams.iter().map(block).collect::<Value>()})
            }
        },
        parts => json!({"content": parts.iter().map(block).collect::<Vec<_>>()}),
    }
}

/// What the pipeline made of `original`, in the form that `api` takes in its place.
pub fn restore(api: &Api, original: &Value, changed: &Value) -> Value {
    let parts = items(original);
    if let Some(key) = api.text_key.filter(|_| original.is_object() && !changed.is_object()) {
        return json!({key: changed});
    }
    if parts.is_empty() {
        return changed.clone();
    } else if is_shell_output(parts) {
        let (mut restored, mut streams) = (parts.to_vec(), streams(parts));
        streams.extend(streams.is_empty().then_some((0, "stdout")));
        let mut texts = stream_texts(changed, streams.len()).into_iter();
        for (index, name) in streams {
            restored[index][name] = texts.next().unwrap_or_default().into();
        }
        return restored.into();
    }
    let Some(blocks) = changed["content"].as_array() else {
        let text = changed.as_str().map_or_else(|| changed.to_string(), String::from);
        return restore(api, original, &json!({"content": [{"type": "text", "text": text}]}));
    };
    let images: HashMap<&str, &Value> =
        parts.iter().filter_map(|part| Some((image(part)?.1, part))).collect();
    let part = |block: &Value| match (kind(block), block["data"].as_str()) {
        ("image", Some(data)) => images.get(data).map(|part| without_markers(part)),
        ("text", _) if api.text_part != "text" => {
            Some(json!({"type": api.text_part, "text": block["text"]}))
        }
        _ => Some(block.clone()),
    };
    let mut restored: Vec<_> = blocks.iter().filter_map(part).collect();
    if let Some(Value::Object(end)) = restored.last_mut() {
        let members = parts.iter().filter_map(Value::as_object).flatten();
        end.extend(
            members
                .filter(|(key, _)| is_marker(key))
                .map(|(key, marker)| (key.clone(), marker.clone())),
        );
    }
    restored.into()
}

fn is_shell_output(parts: &[Value]) -> bool {
    parts.iter().all(|part| part["stdout"].is_string())
}

/// The streams that say something: the index of each one's part, and its name there.
fn streams(parts: &[Value]) -> Vec<(usize, &'static str)> {
    let all = (0..parts.len()).flat_map(|index| [(index, "stdout"), (index, "stderr")]);
    all.filter(|(index, name)| parts[*index][name].as_str().is_some_and(|it| !it.is_empty()))
        .collect()
}

fn block(part: &Value) -> Value {
    match image(part) {
        Some((mime, data)) => json!({"type": "image", "mimeType": mime, "data": data}),
        None => without_markers(part),
    }
}

/// The type and the base64 of an image that a part holds.
fn image(part: &Value) -> Option<(&str, &str)> {
    match kind(part) {
        "image" => part["source"]["media_type"].as_str().zip(part["source"]["data"].as_str()),
        "input_image" | "image_url" => {
            let url = part["image_url"].as_str().or(part["image_url"]["url"].as_str())?;
            url.strip_prefix("data:")?.split_once(";base64,")
        }
        _ => None,
    }
}

fn without_markers(part: &Value) -> Value {
    let mut part = part.clone();
    part.as_object_mut().into_iter().for_each(|members| members.retain(|key, _| !is_marker(key)));
    part
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{CHAT, MESSAGES, RESPONSES};

    #[test]
    fn parts_come_back_as_they_were() {
        let cases = [
            (
                &RESPONSES,
                json!([{"type": "input_text", "text": "a"},
                {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "low"}]),
            ),
            (
                &MESSAGES,
                json!([{"type": "image", "source": {"media_type": "image/png", "data": "AAAA"}},
                {"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}]),
            ),
            (
                &RESPONSES,
                json!([{"stdout": "a", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]),
            ),
            (&CHAT, json!("a")),
        ];
        for (api, content) in cases {
            assert!(!neutral(&content).to_string().contains("cache_control"));
            assert_eq!(restore(api, &content, &neutral(&content)), content);
        }
    }

    #[test]
    fn a_note_takes_the_api_s_own_part_type() {
        let original = json!([{"type": "input_text", "text": "long"}]);
        assert_eq!(
            restore(&RESPONSES, &original, &json!("note")),
            json!([{"type": "input_text", "text": "note"}])
        );
    }
}
