//! Making any JSON value smaller while keeping its shape.
//!
//! Lists lose their last items, and long strings their ends. An object keeps its small members,
//! which tend to be ids and flags, and its large ones share the room that is left.

use parchin_text::tokens;
use serde_json::{Map, Value};

const SMALL_MEMBER_BYTES: usize = 128;
/// A large member is not worth keeping in less room than this.
const LEAST_SHARE_BYTES: usize = 16;

/// A version of `value` with at most `limit` tokens besides `note`, which goes where the first
/// thing was left out. `None` if not even its outline fits.
pub(super) fn shrink(value: &Value, limit: u64, note: Option<&str>) -> Option<Value> {
    let mut room = tokens::head(&value.to_string(), limit).len();
    for _ in 0..12 {
        let tokens = tokens::count(&fit(value, room, &mut None).to_string());
        if tokens <= limit {
            return Some(fit(value, room, &mut { note }));
        }
        room = (room as f64 * limit as f64 / tokens as f64 * 0.95) as usize;
    }
    None
}

/// About how many bytes `value` takes as JSON. Counting stops soon after `enough`.
pub(super) fn size(value: &Value, enough: usize) -> usize {
    let mut total = 2;
    let mut add = |key: usize, member| {
        total += key + 1;
        total += size(member, enough.saturating_sub(total));
        total <= enough
    };
    match value {
        Value::String(text) => return text.len() + 2,
        Value::Array(items) => items.iter().all(|item| add(0, item)),
        Value::Object(members) => members.iter().all(|(key, member)| add(key.len() + 3, member)),
        other => return other.to_string().len(),
    };
    total
}

fn fit(value: &Value, room: usize, note: &mut Option<&str>) -> Value {
    if size(value, room) <= room {
        return value.clone();
    }
    match value {
        Value::String(text) => {
            let kept = tokens::at_boundary(&text[..text.floor_char_boundary(room)]);
            note.take().map_or_else(|| kept.into(), |note| format!("{kept}\n{note}").into())
        }
        Value::Array(items) => fit_list(items, room, note),
        Value::Object(members) => fit_object(members, room, note),
        other => other.clone(),
    }
}

fn fit_list(items: &[Value], room: usize, note: &mut Option<&str>) -> Value {
    let (mut kept, mut left) = (Vec::new(), room);
    for item in items {
        let Some(rest) = left.checked_sub(size(item, left) + 1) else {
            // Whole items are worth more than part of one, unless most of the room is unused.
            if left > room / 2 {
                kept.push(fit(item, left, note));
            }
            kept.extend(note.take().map(Value::from));
            break;
        };
        kept.push(item.clone());
        left = rest;
    }
    kept.into()
}

fn fit_object(members: &Map<String, Value>, room: usize, note: &mut Option<&str>) -> Value {
    let mut kept = Vec::new();
    let mut left = room;
    for (key, member) in members {
        let size = size(member, SMALL_MEMBER_BYTES);
        let is_small = size <= SMALL_MEMBER_BYTES;
        let needed = key.len() + 4 + if is_small { size } else { LEAST_SHARE_BYTES };
        let Some(rest) = left.checked_sub(needed) else { break };
        kept.push((key, member, is_small));
        left = rest;
    }
    let is_partial = kept.len() < members.len();
    let mut large = kept.iter().filter(|(.., is_small)| !is_small).count();
    let mut result = Map::new();
    for (key, member, is_small) in kept {
        let mut share = SMALL_MEMBER_BYTES;
        if !is_small {
            share = LEAST_SHARE_BYTES + left / large;
            left -= size(member, share).min(share) - LEAST_SHARE_BYTES;
            large -= 1;
        }
        result.insert(key.clone(), fit(member, share, note));
    }
    if is_partial && let Some(note) = note.take() {
        result.insert("…".into(), note.into());
    }
    result.into()
}
