//! Keeping a cut response in its host's shape.
//!
//! A cut puts its note wherever it has left something out, and may drop an object's last members.
//! Claude Code would then show the model the original, so this undoes both.

use std::collections::HashSet;

use parchin_core::observation::TRUNCATED_AT;
use serde_json::Value;

/// An object with more members than this is a map of data, which is valid without them.
const MOST_FIELDS: usize = 32;

/// `screened` with the types that `original` has in each place, and the note that had to be taken out for that.
pub fn restore(original: &Value, mut screened: Value) -> (Value, Option<String>) {
    let mut note = None;
    if original.is_object() && screened.is_string() {
        // Not even its outline has fitted.
        let text = screened.as_str().unwrap_or_default();
        note = Some(text[text.rfind(TRUNCATED_AT).unwrap_or(0)..].to_owned());
        screened = emptied(original);
    }
    mend(original, &mut screened, &mut note);
    (screened, note)
}

fn mend(original: &Value, screened: &mut Value, note: &mut Option<String>) {
    let as_note =
        |it: &Value| it.as_str().filter(|it| it.starts_with(TRUNCATED_AT)).map(String::from);
    match (original, screened) {
        (Value::Array(items), Value::Array(kept)) => {
            if let Some(last) = kept.last().filter(|it| !items.contains(it)).and_then(as_note) {
                kept.pop();
                *note = Some(last);
            }
            // A whole item needs nothing, and may have moved up. One that has changed is most likely in its place.
            let whole: HashSet<_> = items.iter().collect();
            let changed = items.iter().zip(kept).filter(|(_, kept)| !whole.contains(&**kept));
            changed.for_each(|(item, kept)| mend(item, kept, note));
        }
        (Value::Object(members), Value::Object(kept)) => {
            if let Some(found) = kept.get("…").and_then(as_note) {
                kept.shift_remove("…");
                *note = Some(found);
            }
            // Screening may have renamed a key, but only a cut drops any, and then the last ones.
            for (key, member) in
                members.iter().take(MOST_FIELDS).skip(kept.len()).filter(|(key, _)| is_field(key))
            {
                kept.entry(key).or_insert_with(|| emptied(member));
            }
            for (key, kept) in kept {
                members.get(key).into_iter().for_each(|member| mend(member, kept, note));
            }
        }
        _ => {}
    }
}

/// A value of the same type that says nothing. Numbers, flags and the names of variants stay.
fn emptied(value: &Value) -> Value {
    match value {
        Value::String(_) => "".into(),
        Value::Array(_) => Value::Array(Vec::new()),
        Value::Object(members) => {
            let fields = members.iter().filter(|(key, _)| is_field(key)).take(MOST_FIELDS);
            let member = |(key, member): (&String, &Value)| match key.as_str() {
                "type" | "mode" | "status" if member.as_str().is_some_and(is_field) => {
                    (key.clone(), member.clone())
                }
                _ => (key.clone(), emptied(member)),
            };
            Value::Object(fields.map(member).collect())
        }
        other => other.clone(),
    }
}

/// Whether a key could be the name of a field, and so cannot hold what screening has taken out.
fn is_field(key: &str) -> bool {
    key.len() <= 24 && key.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_')
}
