//! Making any JSON value smaller while keeping its shape.
//!
//! Lists lose their last items, and long strings their ends, or their middles if they are logs. An
//! object keeps its small members, which tend to be ids, flags and exit statuses, and its large ones
//! share the room that is left. An image is kept whole or not at all.

use std::collections::BTreeMap;

use parchin_text::{tokens, work};
use serde_json::{Map, Value};

use super::block::{MEDIA_LEFT_OUT, is_encoded_media};
use super::log::Log;

const SMALL_MEMBER_BYTES: usize = 128;
/// A large member is not worth keeping in less room than this.
const LEAST_SHARE_BYTES: usize = 16;
/// A log in less room than this is cut like any text.
const LEAST_LOG_BYTES: usize = 200;
/// Lists are searched for failures only this deep, since each search reads all that is below.
const DEEPEST_REPORT: usize = 3;

/// A version of `value` with at most `limit` tokens besides `note`, which goes where the first
/// thing was left out. `None` if not even its outline fits.
pub(super) fn shrink(value: &Value, limit: u64, is_log: bool, note: Option<&str>) -> Option<Value> {
    let mut room = tokens::head(&value.to_string(), limit).len();
    for _ in 0..12 {
        let tokens =
            tokens::count(&Shrinker { is_log, depth: 0, note: None }.fit(value, room).to_string());
        if tokens <= limit {
            return Some(Shrinker { is_log, depth: 0, note }.fit(value, room));
        }
        room = (room as f64 * limit as f64 / tokens as f64 * 0.95) as usize;
    }
    None
}

/// About how many bytes `value` takes as JSON. Counting stops soon after `enough`.
pub(super) fn size(value: &Value, enough: usize) -> usize {
    work::add(1);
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

/// Whether `value` is an image, a sound or a file in base64, or a part of a message that holds one.
pub(super) fn is_media(value: &Value) -> bool {
    let is_payload = |value: &Value| value.as_str().is_some_and(is_encoded_media);
    let members = |value| Value::as_object(value).into_iter().flat_map(Map::values);
    let kind = value["type"].as_str().unwrap_or_default();
    let is_part = ["image", "audio", "media", "file"].iter().any(|word| kind.contains(word));
    is_payload(value)
        || (is_part && members(value).any(|it| is_payload(it) || members(it).any(is_payload)))
}

fn reports_failure(item: &Value) -> bool {
    let mut has_failed = false;
    crate::json::each_string(item, &mut |text| {
        has_failed = has_failed
            || ["fail", "failed", "error"].iter().any(|status| text.eq_ignore_ascii_case(status))
            || Log::read(text).has_failure();
    });
    has_failed
}

struct Shrinker<'a> {
    is_log: bool,
    /// How many lists the value is inside.
    depth: usize,
    /// Until it has been placed.
    note: Option<&'a str>,
}

impl Shrinker<'_> {
    fn fit(&mut self, value: &Value, room: usize) -> Value {
        if size(value, room) <= room {
            return value.clone();
        }
        match value {
            Value::String(text) if is_encoded_media(text) => MEDIA_LEFT_OUT.into(),
            Value::String(text) => self.fit_text(text, room).into(),
            Value::Array(items) => {
                self.depth += 1;
                let kept = self.fit_list(items, room);
                self.depth -= 1;
                kept
            }
            Value::Object(members) => self.fit_object(members, room),
            other => other.clone(),
        }
    }

    fn fit_text(&mut self, text: &str, room: usize) -> String {
        let kept = match self.is_log && room >= LEAST_LOG_BYTES {
            true => Log::read(text).within_bytes(room, None),
            false => tokens::at_boundary(&text[..text.floor_char_boundary(room)]).into(),
        };
        self.note.take().map(|note| format!("{kept}\n{note}")).unwrap_or(kept)
    }

    fn fit_list(&mut self, items: &[Value], room: usize) -> Value {
        let as_line = |item| Value::as_str(item).filter(|line| !line.contains('\n'));
        if self.is_log
            && let Some(lines) = items.iter().map(as_line).collect::<Option<Vec<_>>>()
        {
            return self.fit_text(&lines.join("\n"), room).lines().collect();
        }
        let (mut kept, mut left) = (BTreeMap::new(), room);
        if self.is_log && items.len() > 1 && self.depth <= DEEPEST_REPORT {
            // The items are events or tests, of which the last and those that failed come first.
            let share = room / (items.len().min(3) + 1);
            let failed = (0..items.len()).filter(|index| reports_failure(&items[*index]));
            for index in items.len().checked_sub(1).into_iter().chain(failed) {
                let item = Shrinker { note: None, ..*self }.fit(&items[index], share);
                let Some(rest) = left.checked_sub(size(&item, left) + 1) else { break };
                left = if kept.insert(index, item).is_none() { rest } else { left };
            }
        }
        for (index, item) in items.iter().enumerate() {
            match left.checked_sub(size(item, left) + 1) {
                _ if kept.contains_key(&index) => {}
                Some(rest) => {
                    kept.insert(index, item.clone());
                    left = rest;
                }
                None if is_media(item) => {}
                None => {
                    // Whole items are worth more than part of one, unless most of the room is unused.
                    kept.extend((left > room / 2).then(|| (index, self.fit(item, left))));
                    break;
                }
            }
        }
        kept.into_values().chain(self.note.take().map(Value::from)).collect()
    }

    fn fit_object(&mut self, members: &Map<String, Value>, room: usize) -> Value {
        let (mut kept, mut large, mut left) = (Vec::new(), Vec::new(), room);
        for (key, member) in members {
            let size = size(member, room.max(SMALL_MEMBER_BYTES));
            let share = if size <= SMALL_MEMBER_BYTES { size } else { LEAST_SHARE_BYTES };
            let Some(rest) = left.checked_sub(key.len() + 4 + share) else { break };
            large.extend((share < size).then_some((size, kept.len())));
            kept.push((key, member, share));
            left = rest;
        }
        // The shorter ones go first, so that what they do not need is left for the longer.
        large.sort_unstable();
        for (done, (size, index)) in large.iter().enumerate() {
            let more = (left / (large.len() - done)).min(size - LEAST_SHARE_BYTES);
            kept[*index].2 += more;
            left -= more;
        }
        let fitted =
            kept.iter().map(|&(key, member, share)| (key.clone(), self.fit(member, share)));
        let mut result: Map<_, _> = fitted.collect();
        if let Some(note) = self.note.take_if(|_| kept.len() < members.len()) {
            result.insert("…".into(), note.into());
        }
        result.into()
    }
}
