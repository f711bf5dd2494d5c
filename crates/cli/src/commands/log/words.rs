//! A record of the log, in words.

use std::collections::BTreeSet;

use parchin::model::{Basis, Spent};
use parchin::store::Record;
use parchin_core::visible;
use serde_json::Value;

use crate::output::{self, count};

/// A record on one line.
pub fn line(record: &Record) -> String {
    let call = record.call.map(|call| call.to_string()).unwrap_or_default();
    let (session, tool) = (record.session.as_deref(), record.tool.as_deref());
    let (at, (word, rest)) = (output::time(record.at), summary(record));
    let text = format!(
        "{at}  {}  {call:7}  {word:9}  {}  {rest}",
        session.unwrap_or("-"),
        tool.unwrap_or("-")
    );
    visible::line(text.trim_end()).into_owned()
}

/// One word for what happened, and the details.
fn summary(record: &Record) -> (&str, String) {
    let field = |name| record.details.get(name).unwrap_or(&Value::Null);
    let text = |name| field(name).as_str().unwrap_or_default();
    match record.kind.as_str() {
        "decision" => {
            let why = match (text("gate"), text("approver")) {
                ("", "") => String::new(),
                ("", approver) => format!("(approved by {approver})"),
                (gate, _) => format!("({gate}: {})", text("reason")),
            };
            (text("verdict"), format!("{} {why}", pairs(field("args"))).trim().into())
        }
        "approval" => (text("answer"), format!("by {}", text("approver"))),
        "result" if field("tokens").is_null() => (text("outcome"), text("cause").into()),
        "result" => {
            let number = |name| count(field(name).as_u64().unwrap_or_default());
            let cut = if field("truncated") == true { ", cut" } else { "" };
            let mut rest = format!("{} tokens{cut}, {} in all", number("tokens"), number("total"));
            if let Some(findings) = field("findings").as_array() {
                rest += &format!("; found {} in {}", found(findings), pairs(field("source")));
            }
            if field("unread").is_u64() {
                rest += &format!("; {} sentences had only the quick scan", number("unread"));
            }
            (text("outcome"), rest)
        }
        "verify" if field("verified") == true => ("verified", format!("by {}", text("by"))),
        "verify" => ("unverified", text("cause").into()),
        "switch" => {
            let what = format!("{} {}", text("target"), text("name"));
            let done = format!("{}, by {}: {}", what.trim(), text("author"), text("reason"));
            (text("action"), done.trim_end_matches(": ").into())
        }
        "finding" => {
            let findings = field("findings").as_array().map_or(&[][..], Vec::as_slice);
            ("found", format!("{} in {}", found(findings), text("source")))
        }
        "model" => (text("verdict"), model_request(record)),
        kind => (kind, pairs(&record.details.clone().into())),
    }
}

fn model_request(record: &Record) -> String {
    let spent: Spent = serde_json::from_value(record.details.clone().into()).unwrap_or_default();
    let what = if spent.model.is_empty() { &spent.api } else { spent.answering_model() };
    if let Some(gate) = &spent.gate {
        return format!("{what} ({gate}: {})", spent.rule.as_deref().unwrap_or_default())
            .replace(": )", ")");
    }
    let cost = match (spent.usd, spent.basis) {
        (None, _) => "unpriced".into(),
        (Some(usd), Basis::Exact) => usd.pretty(),
        (Some(usd), _) => format!("about {}", usd.pretty()),
    };
    let plan = if spent.subscription { " under a subscription" } else { "" };
    let usage = spent.usage;
    let [input, cached, output] = [usage.all_input(), usage.cache_read, usage.output].map(count);
    let status = spent.status.filter(|status| *status >= 400).map(|status| status.to_string());
    let failure = status.or(spent.error.clone()).map(|why| format!(" ({why})")).unwrap_or_default();
    format!("{what} {input} in ({cached} cached), {output} out, {cost}{plan}{failure}")
}

fn found(findings: &[Value]) -> String {
    let name = |finding: &Value| {
        let detail = finding["family"].as_str().or(finding["rule"].as_str()).unwrap_or_default();
        format!("{} ({detail})", finding["kind"].as_str().unwrap_or_default())
    };
    let names: BTreeSet<_> = findings.iter().map(name).collect();
    names.into_iter().collect::<Vec<_>>().join(", ")
}

/// An object's members as `key=value`.
pub fn pairs(object: &Value) -> String {
    let pair = |(key, value): (&String, &Value)| match value {
        Value::String(text) => format!("{key}={text}"),
        other => format!("{key}={other}"),
    };
    object.as_object().into_iter().flatten().map(pair).collect::<Vec<_>>().join(" ")
}
