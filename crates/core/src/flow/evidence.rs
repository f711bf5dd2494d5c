//! What a result proves, read from the fields that the policy says no outsider can write.

use std::borrow::Cow;

use serde_json::Value;

use super::Destination;
use crate::policy::Tool;
use crate::{Policy, json};

/// What one result adds to what a session knows.
#[derive(Debug, Default)]
pub struct Evidence {
    /// The destinations in its vouching fields.
    pub vouched: Vec<Destination>,
    /// The objects that it describes, each with everyone who can read it.
    pub audiences: Vec<(Destination, Vec<Reader>)>,
}

/// A member of an object's audience: a destination, or the text that could not be read as one.
pub type Reader = Result<Destination, String>;

impl Evidence {
    /// Reads a successful result of `tool`.
    pub fn in_result(result: &Value, tool: &Tool, policy: &Policy) -> Self {
        let mut evidence = Self::default();
        if tool.flow.vouches.is_empty() && tool.flow.returns.is_empty() {
            return evidence;
        }
        for data in documents(result) {
            for (kind, path) in &tool.flow.vouches {
                evidence
                    .vouched
                    .extend(texts(&data, path).filter_map(|text| Destination::parse(kind, &text)));
            }
            for (name, path) in &tool.flow.returns {
                let Some(object) = policy.flow.objects.get(name) else { continue };
                for item in select(&data, path).0 {
                    let fields = object.audience.iter();
                    // A summary that leaves the audience out does not show that there is none.
                    let is_complete = fields.clone().all(|(_, path)| select(&item, path).1);
                    let Some(id) = texts(&item, &object.id).next().filter(|_| is_complete) else {
                        continue;
                    };
                    let readers = fields.flat_map(|(kind, path)| {
                        texts(&item, path).map(|text| Destination::parse(kind, &text).ok_or(text))
                    });
                    evidence.audiences.push((object_id(name, id), readers.collect()));
                }
            }
        }
        evidence
    }
}

/// Ids are compared exactly: two that differ only in letter case are often different objects.
pub(super) fn object_id(object: &str, id: String) -> Destination {
    Destination { kind: object.into(), value: id }
}

/// The data in a result: its structured copy, the JSON in its text, or the result itself. JSON
/// inside a field is never opened, since whoever wrote that field chose it.
fn documents(result: &Value) -> Vec<Cow<'_, Value>> {
    let opened = |text: &Value| Some(Cow::Owned(json::parse(text.as_str()?).ok()?));
    if let Some(data) = result.get("structuredContent") {
        return vec![Cow::Borrowed(data)];
    }
    match crate::observation::Form::of(result).key().and_then(|key| result[key].as_array()) {
        Some(blocks) => {
            let texts = blocks.iter().map(|block| &block["text"]);
            texts.map(|text| opened(text).unwrap_or(Cow::Borrowed(text))).collect()
        }
        None => vec![opened(result).unwrap_or(Cow::Borrowed(result))],
    }
}

/// The values at a dotted path, and whether every field on the way was there. Lists are walked
/// through, `.` is the value itself, and `*` stands for an object's keys.
fn select<'a>(root: &'a Value, path: &str) -> (Vec<Cow<'a, Value>>, bool) {
    fn walk<'a>(value: &'a Value, steps: &[&str], found: &mut Vec<Cow<'a, Value>>) -> bool {
        match (value, steps) {
            (Value::Null, _) => {}
            (Value::Array(items), _) => {
                return items.iter().filter(|item| !walk(item, steps, found)).count() == 0;
            }
            (_, []) => found.push(Cow::Borrowed(value)),
            (Value::Object(members), ["*"]) => {
                found.extend(members.keys().map(|key| Cow::Owned(key.as_str().into())));
            }
            (_, [step, rest @ ..]) => return value.get(step).is_some_and(|v| walk(v, rest, found)),
        }
        true
    }
    let steps: Vec<_> = path.split('.').filter(|step| !step.is_empty()).collect();
    let mut found = Vec::new();
    let is_complete = walk(root, &steps, &mut found);
    (found, is_complete)
}

fn texts<'a>(root: &'a Value, path: &str) -> impl Iterator<Item = String> + use<'a> {
    select(root, path).0.into_iter().map(|value| json::as_text(&value).into_owned())
}
