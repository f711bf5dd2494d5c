//! `parchin log`: reading and verifying the audit log.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, Zoned, civil};
use parchin::store::{Filter, Head, Record};
use parchin::{CallId, Store};
use parchin_core::visible;
use serde_json::Value;

use crate::output::{self, Format, count};

const POLL: Duration = Duration::from_millis(200);
const DEFAULT_LAST: u32 = 1_000;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only this session
    #[arg(long)]
    session: Option<String>,
    /// Only this call
    #[arg(long)]
    call: Option<CallId>,
    /// Only this tool; `*` is a wildcard
    #[arg(long)]
    tool: Option<String>,
    /// Only decisions with this verdict
    #[arg(long, value_parser = ["allow", "ask", "deny"])]
    verdict: Option<String>,
    /// Only this kind of record, such as `decision`, `approval` or `result` (the ledger)
    #[arg(long)]
    kind: Option<String>,
    /// Only since this time, or this long ago: 2026-12-31, "2026-12-31 14:00", 90m
    #[arg(long, value_parser = parse_since)]
    since: Option<Timestamp>,
    /// Only the last so many records
    #[arg(short = 'n', long, default_value_t = DEFAULT_LAST)]
    last: u32,
    /// Every record that matches
    #[arg(long, conflicts_with = "last")]
    all: bool,
    /// Keep printing records as they are written; with --json, one a line
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check that no record was changed, removed or reordered
    Verify {
        /// A head that an earlier check printed, to show that the log still holds it
        #[arg(long)]
        head: Option<Head>,
    },
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Args { action, session, call, tool, verdict, kind, since, last, all, follow, format } =
        args;
    let store = Store::open_default()?;
    if let Some(Action::Verify { head }) = action {
        return verify(&store, head, format);
    }
    let last = (!all).then_some(last);
    let mut filter = Filter { session, call, tool, kind, verdict, since, last, after: 0 };
    let mut records = store.records(&filter)?;
    if last == Some(DEFAULT_LAST) && records.len() == DEFAULT_LAST as usize {
        eprintln!("parchin: these are the last {DEFAULT_LAST} records; --all shows every one.");
    }
    if format.json && !follow {
        output::json_line(&records)?;
        return Ok(ExitCode::SUCCESS);
    }
    loop {
        records.iter().try_for_each(|record| format.print(record, || line(record)))?;
        if !follow {
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(POLL);
        filter =
            Filter { after: records.last().map_or(filter.after, |r| r.seq), last: None, ..filter };
        records = store.records(&filter)?;
    }
}

fn verify(store: &Store, head: Option<Head>, format: Format) -> Result<ExitCode> {
    let (total, shows_progress) = (store.head()?.seq, std::io::stderr().is_terminal());
    let report = store.verify(head, |done| {
        if shows_progress && done < total {
            eprint!("{done} of {total} records\r");
        }
    })?;
    format.print(&report, || match &report.problem {
        None => format!("The log is intact: {} records.\nhead: {}", report.records, report.head),
        Some(problem) => format!("The log is NOT intact: {problem}."),
    })?;
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A record on one line.
fn line(record: &Record) -> String {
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
            (text("outcome"), rest)
        }
        "finding" => {
            let findings = field("findings").as_array().map_or(&[][..], Vec::as_slice);
            ("found", format!("{} in {}", found(findings), text("source")))
        }
        "model" => (text("verdict"), super::cost::summary(record)),
        kind => (kind, pairs(&record.details.clone().into())),
    }
}

fn found(findings: &[Value]) -> String {
    let name = |finding: &Value| {
        let detail = finding["family"].as_str().or(finding["rule"].as_str()).unwrap_or_default();
        format!("{} ({detail})", finding["kind"].as_str().unwrap_or_default())
    };
    let names: std::collections::BTreeSet<_> = findings.iter().map(name).collect();
    names.into_iter().collect::<Vec<_>>().join(", ")
}

fn pairs(object: &Value) -> String {
    let pair = |(key, value): (&String, &Value)| match value {
        Value::String(text) => format!("{key}={text}"),
        other => format!("{key}={other}"),
    };
    object.as_object().into_iter().flatten().map(pair).collect::<Vec<_>>().join(" ")
}

/// A moment, a time on the user's clock, or a length of time before now.
pub fn parse_since(text: &str) -> Result<Timestamp, String> {
    let local = || text.parse::<civil::DateTime>()?.to_zoned(TimeZone::system());
    let ago = || Zoned::now().checked_sub(text.parse::<Span>()?.abs());
    (text.parse().or_else(|_| local().or_else(|_| ago()).map(|time| time.timestamp()))).map_err(
        |_| "write a date such as 2026-12-31, or a length of time such as 90m or 2d".into(),
    )
}
