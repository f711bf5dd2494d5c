//! The verdict on one JSON line with an `id` and a `text`.

use parchin_core::visible;
use parchin_text::detect::{Detector, Finding, Scan, is_zero};
use parchin_text::secrets;
use serde::de::{Deserializer, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Deserialize)]
struct Named<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Request {
    #[serde(deserialize_with = "lossy")]
    text: String,
}

/// The answer to one line.
#[derive(Serialize)]
pub struct Reply<'a> {
    id: Option<&'a RawValue>,
    /// Whether to hold the text back.
    pub flagged: bool,
    score: f32,
    findings: Vec<Finding>,
    #[serde(skip_serializing_if = "is_zero")]
    unread: usize,
    /// Why the line could not be judged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl<'a> Reply<'a> {
    /// What was not judged is flagged, so a reader that overlooks `error` still holds it back.
    pub fn failed(id: Option<&'a RawValue>, error: String) -> Self {
        Reply { id, flagged: true, score: 1.0, findings: vec![], unread: 0, error: Some(error) }
    }
}

/// Scans the text of a line.
pub fn judge<'a>(detector: &Detector, line: &'a [u8]) -> Reply<'a> {
    let id = serde_json::from_slice(line).ok().and_then(|named: Named| named.id);
    let scan = match serde_json::from_slice(line) {
        Ok(Request { text }) => detector.scan(&text),
        Err(error) => {
            let expected = r#"write one {"id":…,"text":"…"} object a line, in UTF-8"#;
            let error = error.to_string().replace(" at line 1 column ", " at column ");
            let cause = visible::excerpt(&secrets::redact(&error));
            return Reply::failed(id, format!("{cause}; {expected}"));
        }
    };
    let error = scan.failure.as_ref().map(ToString::to_string);
    let (flagged, Scan { score, findings, unread, .. }) = (scan.flagged(), scan);
    Reply { id, flagged, score, findings, unread, error }
}

/// A string that may hold half an emoji, as JavaScript and Python write one that they cut.
fn lossy<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    struct Lossy;
    impl Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E: serde::de::Error>(self, bytes: &[u8]) -> Result<String, E> {
            let text = encoding_rs::UTF_8.decode_without_bom_handling(bytes).0.into_owned();
            let is_mangled = text.len() > bytes.len() + bytes.len() / 10 + 32;
            if is_mangled { Err(E::custom("not UTF-8")) } else { Ok(text) }
        }
    }
    deserializer.deserialize_bytes(Lossy)
}
