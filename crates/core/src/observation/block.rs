//! One content block: what is in it, and what it costs.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parchin_text::tokens;
use serde_json::Value;

pub(super) const MEDIA_LEFT_OUT: &str =
    "[parchin: an image, sound or file was left out, because it is over the token limit.]";
/// Providers charge about a token for this many pixels, and scale larger images down.
const PIXELS_PER_TOKEN: u64 = 750;
const IMAGE_TOKENS: std::ops::RangeInclusive<u64> = 85..=5_000;
/// 32 tokens a second at 32 kbit/s. Better recordings are charged more than they cost.
const AUDIO_BYTES_PER_TOKEN: u64 = 125;
/// A block's type, MIME type and the like are free up to this size.
const FREE_LABEL_BYTES: usize = 128;

pub(super) enum Body<'a> {
    Text(&'a str),
    /// Base64, which is of no use in part.
    Media(&'a str),
    /// A link, or a type that we do not know. It is read as JSON.
    Other,
}

pub(super) fn body(block: &Value) -> Body<'_> {
    let inner = innermost(block);
    let field = |key| inner.get(key).and_then(Value::as_str);
    match (field("text"), field("data").or_else(|| field("blob"))) {
        (Some(text), None) => Body::Text(text),
        (None, Some(payload)) if is_base64(payload) => Body::Media(payload),
        _ => Body::Other,
    }
}

/// Whether the member `key` of a block holds an image, a sound or a file and not text.
pub fn is_media_payload(key: &str, text: &str) -> bool {
    matches!(key, "data" | "blob") && is_base64(text)
}

/// Whether a string that is no block's payload holds media all the same: it is a `data:` URL, or an
/// image in base64.
pub(super) fn is_encoded_media(text: &str) -> bool {
    let url = text.strip_prefix("data:").and_then(|url| url.split_once(";base64,"));
    match url {
        Some((_, payload)) => is_base64(payload.trim_end()),
        None => text.len() > FREE_LABEL_BYTES && is_base64(text) && image_size(text).is_some(),
    }
}

/// The block as text, unless it is media.
pub(super) fn text(block: &Value) -> Option<Cow<'_, str>> {
    match body(block) {
        Body::Text(text) => Some(text.into()),
        Body::Media(_) => None,
        Body::Other => Some(block.to_string().into()),
    }
}

/// A copy of a text block with other text in it.
pub(super) fn with_text(block: &Value, text: &str) -> Value {
    let Some(members) = block.as_object() else { return block.clone() };
    let wrapper = wrapper_key(block);
    let member = |(key, value): (&String, &Value)| match key.as_str() {
        key if Some(key) == wrapper => (key.to_owned(), with_text(value, text)),
        "text" if wrapper.is_none() => (key.clone(), text.into()),
        _ => (key.clone(), value.clone()),
    };
    Value::Object(members.iter().map(member).collect())
}

/// The tokens in a block, or `None` if there are more than `limit`.
pub(super) fn cost(block: &Value, limit: u64) -> Option<u64> {
    let (tokens, payload) = match body(block) {
        Body::Text(text) => (tokens::count_within(text, limit)?, text),
        Body::Media(payload) => (media_cost(innermost(block), payload, limit)?, payload),
        Body::Other => return tokens::count_within(&block.to_string(), limit),
    };
    // An empty block is not free, or a million of them would be.
    let tokens = tokens.max(1);
    Some(tokens + tokens::count_within(&labels(block, payload), limit.checked_sub(tokens)?)?)
}

/// Everything in a block besides its payload, if that is more than a few labels.
pub(super) fn labels(block: &Value, payload: &str) -> String {
    let size = super::shrink::size(block, payload.len() + FREE_LABEL_BYTES);
    if size <= payload.len() + FREE_LABEL_BYTES {
        return String::new();
    }
    super::replace_copies(block, std::slice::from_ref(block), |_| String::new()).to_string()
}

fn media_cost(media: &Value, payload: &str, limit: u64) -> Option<u64> {
    let mime = media.get("mimeType").and_then(Value::as_str).unwrap_or_default();
    let pixels = || image_size(payload).map(|(width, height)| width.saturating_mul(height));
    let tokens = if mime.starts_with("audio/") {
        (payload.len() as u64 / 4 * 3).div_ceil(AUDIO_BYTES_PER_TOKEN)
    } else if let Some(pixels) = mime.starts_with("image/").then(pixels).flatten() {
        (pixels / PIXELS_PER_TOKEN).clamp(*IMAGE_TOKENS.start(), *IMAGE_TOKENS.end())
    } else {
        tokens::count_within(payload, limit)?
    };
    (tokens <= limit).then_some(tokens)
}

/// The width and height of an image in base64, if its header can be read.
pub fn image_size(payload: &str) -> Option<(u64, u64)> {
    // Most formats say at once, and a photograph after its camera's notes.
    [1_024, 256 * 1_024, usize::MAX].into_iter().find_map(|length| {
        let head = STANDARD.decode(&payload.as_bytes()[..length.min(payload.len())]).ok()?;
        let size = imagesize::blob_size(&head).ok()?;
        Some((size.width as u64, size.height as u64))
    })
}

/// An embedded resource and a prompt's message wrap the object that holds the payload.
fn wrapper_key(block: &Value) -> Option<&'static str> {
    ["resource", "content"].into_iter().find(|key| block.get(key).is_some_and(Value::is_object))
}

fn innermost(block: &Value) -> &Value {
    wrapper_key(block).map_or(block, |key| innermost(&block[key]))
}

fn is_base64(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
}
