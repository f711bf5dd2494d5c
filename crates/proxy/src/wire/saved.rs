//! Replies as people save them: one JSON value, an array, JSON lines, batch output or a raw stream.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use parchin::model::{Basis, Spent};
use parchin_core::money::{Prices, Tier};
use serde_json::Value;

use super::dialect::Position;
use super::{Api, Context, Frames, Meter, Next, Reply, items};

/// The price table knows nothing of the time before 2025, so an older reply is priced as of today.
const HISTORY_STARTS: Timestamp = Timestamp::constant(1_735_689_600, 0);

/// One record of a file.
#[derive(Debug, Clone, PartialEq)]
pub enum Saved {
    /// A reply, whose usage may be missing.
    Reply(Box<Reply>),
    /// An error, which costs nothing.
    Failed,
}

/// Calls `each` with the line and content of every record in `text`.
///
/// Fails at the first that is not JSON or not a reply, since a total without it would mislead.
pub fn read(text: &str, mut each: impl FnMut(usize, Saved)) -> Result<(), String> {
    let text = text.trim_start_matches('\u{feff}');
    if ["event:", "data:", ":"].iter().any(|start| text.trim_start().starts_with(start)) {
        return streams(text, each);
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut line, mut counted) = (1, 0);
    loop {
        let start = text.len() - text[values.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        let Some(value) = values.next() else { return Ok(()) };
        let value = value.map_err(|error| format!("not JSON: {error}"))?;
        for record in if value.is_array() { items(&value) } else { std::slice::from_ref(&value) } {
            let unknown = || {
                format!(
                    "line {line} is not a reply of Responses, Chat Completions, Messages or a batch"
                )
            };
            each(line, record_in(record).ok_or_else(unknown)?);
        }
    }
}

/// What `reply` cost: on its own day and in its own tier, unless others are given.
pub fn price(reply: Reply, prices: &Prices, day: Option<Date>, tier: Option<&str>) -> Spent {
    let started =
        reply.created.filter(|time| *time >= HISTORY_STARTS).unwrap_or_else(Timestamp::now);
    let day = day.unwrap_or_else(|| TimeZone::UTC.to_datetime(started).date());
    let mut spent = Spent {
        model: reply.model.clone().unwrap_or_else(|| "unknown".into()),
        started,
        ..Spent::default()
    };
    let cost = reply.bill.map_err(String::from).and_then(|mut bill| {
        spent.usage = bill.usage();
        bill.tier = tier.map_or(bill.tier, Tier::named);
        let model = reply.model.ok_or("the reply names no model")?;
        prices.cost(&model, &bill, day).map_err(|unpriced| unpriced.to_string())
    });
    match cost {
        Ok(cost) => spent.take_cost(cost),
        Err(why) => (spent.basis, spent.note) = (Basis::Unpriced, Some(why)),
    }
    spent
}

fn record_in(record: &Value) -> Option<Saved> {
    let batch = Context { tier: Some(Tier::BATCH), writes: None };
    let (reply, context) = match record {
        _ if record["response"].get("body").is_some() => (&record["response"]["body"], batch),
        _ if record["result"].get("message").is_some() => (&record["result"]["message"], batch),
        _ if record.get("custom_id").is_some() && record.get("body").is_none() => {
            return Some(Saved::Failed);
        }
        _ if record["response"].is_object() => (&record["response"], Context::default()),
        _ => (record, Context::default()),
    };
    if reply["error"].is_object() && reply["usage"].is_null() {
        return Some(Saved::Failed);
    }
    let api = Api::all().find(|api| (api.is_reply)(reply))?;
    Some(Saved::Reply(Box::new(Reply::read(api, reply, &context))))
}

fn streams(text: &str, mut each: impl FnMut(usize, Saved)) -> Result<(), String> {
    let mut frames = Frames::default();
    frames.push(text.as_bytes());
    let (mut open, mut line) = (None::<(usize, Meter)>, 1);
    let mut close = |open: Option<(usize, Meter)>| {
        open.into_iter().for_each(|(line, meter)| {
            each(line, Saved::Reply(meter.reply(&Context::default()).into()))
        });
    };
    while let Some(event) = frames.pop().or_else(|| frames.rest()) {
        let data: Value = serde_json::from_slice(&event.data()).unwrap_or_default();
        let found = Api::all().find_map(|api| Some((api, (api.stream?.position)(&data)?)));
        if matches!(found, Some((_, Position::First))) {
            close(open.take());
        }
        if open.is_none() && data.is_object() {
            let (api, _) =
                found.ok_or_else(|| format!("line {line} does not start a reply's stream"))?;
            open = Some((line, Meter::new(api)));
        }
        if open.as_mut().is_some_and(|(_, meter)| meter.read(&event) == Next::Last) {
            close(open.take());
        }
        line += memchr::memchr_iter(b'\n', &event.0).count();
    }
    close(open);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tiers(text: &str) -> Result<Vec<(usize, String)>, String> {
        let mut found = Vec::new();
        read(text, |line, saved| match saved {
            Saved::Reply(reply) => found.push((line, reply.bill.unwrap().tier.to_string())),
            Saved::Failed => found.push((line, "failed".into())),
        })
        .map(|()| found)
    }

    const CHAT: &str = r#"{"service_tier":"default","choices":[],"usage":{"prompt_tokens":1,"completion_tokens":1}}"#;

    #[test]
    fn batch_lines_are_priced_as_batch_and_failed_ones_not_at_all() {
        let text = format!(
            "\u{feff}{CHAT}\r\n\r\n{{\"custom_id\":\"a\",\"response\":{{\"body\":{CHAT}}}}}\r\n\
             {{\"custom_id\":\"b\",\"result\":{{\"type\":\"expired\"}}}}"
        );
        assert_eq!(
            tiers(&text).unwrap(),
            [(1, "standard".into()), (3, "batch".into()), (4, "failed".into())]
        );
    }

    #[test]
    fn arrays_and_streams_hold_replies_too() {
        assert_eq!(tiers(&format!("[{CHAT},{CHAT}]")).unwrap().len(), 2);
        assert_eq!(tiers(&format!("data: {CHAT}\n\ndata: [DONE]\n\n").repeat(2)).unwrap()[1].0, 5);
    }

    #[test]
    fn anything_else_is_named_by_its_line() {
        assert!(tiers(&format!("{CHAT}\n{{\"a\":1}}")).unwrap_err().starts_with("line 2 "));
        assert!(tiers(&format!("{CHAT}\n{{")).unwrap_err().contains("line 2"));
    }
}
