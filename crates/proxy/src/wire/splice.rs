//! Changes to JSON text that leave every other byte as it was.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use serde_json::Value;
use serde_json::value::RawValue;

/// New values, by their place in a document.
#[derive(Debug, Default, Clone)]
pub(super) struct Edits {
    value: Option<Value>,
    inner: BTreeMap<String, Edits>,
}

impl Edits {
    /// Sets the value at a JSON pointer whose parent exists.
    pub(super) fn set(&mut self, pointer: &str, value: Value) {
        let Some(rest) = pointer.strip_prefix('/') else { return self.value = Some(value) };
        if let Some(whole) = &mut self.value {
            let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
            if let Some(Value::Object(parent)) = whole.pointer_mut(parent) {
                parent.insert(key.into(), value);
            }
            return;
        }
        let (step, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        self.inner.entry(step.to_owned()).or_default().set(rest, value);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.inner.is_empty()
    }

    /// `json` with the edits made.
    pub(super) fn apply(&self, json: &str) -> serde_json::Result<String> {
        let mut changes = Vec::new();
        self.locate(json, json.trim(), &mut changes)?;
        changes.sort_by_key(|(range, _)| range.start);
        let (mut edited, mut copied) = (String::with_capacity(json.len()), 0);
        for (range, text) in changes {
            edited.extend([&json[copied..range.start], &text]);
            copied = range.end;
        }
        Ok(edited + &json[copied..])
    }

    fn locate(
        &self,
        all: &str,
        here: &str,
        changes: &mut Vec<(Range<usize>, String)>,
    ) -> serde_json::Result<()> {
        let start = here.as_ptr().addr() - all.as_ptr().addr();
        if let Some(value) = &self.value {
            changes.push((start..start + here.len(), value.to_string()));
            return Ok(());
        }
        let members: HashMap<String, &RawValue> = if here.starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(here)?;
            items.into_iter().enumerate().map(|(at, item)| (at.to_string(), item)).collect()
        } else {
            serde_json::from_str(here)?
        };
        let mut comma = if members.is_empty() { "" } else { "," };
        for (key, edits) in &self.inner {
            if let Some(member) = members.get(key) {
                edits.locate(all, member.get(), changes)?;
            } else if let Some(value) = &edits.value {
                let brace = start + here.len() - 1;
                changes.push((brace..brace, format!("{comma}{}:{value}", Value::from(&**key))));
                comma = ",";
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_edited_values_change() {
        let mut edits = Edits::default();
        edits.set("/a/1/b", json!("new"));
        edits.set("/empty/x", json!(1));
        edits.set("/empty/y", json!(2));
        edits.set("/added", json!(true));
        let json = r#" {"big": 123456789012345678901234567890, "a": [1.10, {"b" : [ 0 ] }], "empty": { }, "s":"\u00e9"} "#;
        let edited = r#" {"big": 123456789012345678901234567890, "a": [1.10, {"b" : "new" }], "empty": { "x":1,"y":2}, "s":"\u00e9","added":true} "#;
        assert_eq!(edits.apply(json).unwrap(), edited);
    }
}
