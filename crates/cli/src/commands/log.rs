//! `parchin log`: reading, verifying, exporting and pruning the audit log.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, Zoned, civil};
use parchin::store::{Filter, Head, Record};
use parchin::{CallId, Source, Status, Store};
use parchin_core::visible;
use serde_json::Value;

use crate::output::{self, Format, count};
use crate::setup::{self, operator};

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
    /// Only planted instructions and secrets that were found
    #[arg(long)]
    findings: bool,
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
    /// Show how a session's calls ended, and so how its run did
    Receipt {
        /// The session [default: the latest]
        session: Option<String>,
    },
    /// Write an incident bundle, with no secrets
    Export(Export),
    /// Remove old records and idle sessions, leaving the rest verifiable
    Prune {
        /// What is older than this time or length of time goes: 2026-10-01, 90d
        #[arg(long, value_name = "TIME", value_parser = parse_since)]
        before: Timestamp,
    },
}

#[derive(clap::Args)]
struct Export {
    /// The session [default: the latest, unless an option chooses]
    #[arg(value_name = "SESSION", conflicts_with = "session")]
    named: Option<String>,
    /// The same, as other commands spell it
    #[arg(long)]
    session: Option<String>,
    /// Every session that called this tool; `*` is a wildcard
    #[arg(long)]
    tool: Option<String>,
    /// Every session that was at work since this time, or this long ago
    #[arg(long, value_parser = parse_since)]
    since: Option<Timestamp>,
    /// A policy file that was in force without being applied [default: the project's parchin.toml]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The file to write, which must not exist [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Args { action, session, call, tool, verdict, kind, findings, since, format, .. } = args;
    let store = Store::open_default()?;
    match action {
        Some(Action::Verify { head }) => verify(&store, head, format),
        Some(Action::Receipt { session }) => {
            let receipt = store.receipt(&session.map_or_else(|| latest(&store), Ok)?)?;
            format.print(&receipt, || receipt.to_string())?;
            Ok(if receipt.status == Status::Verified {
                ExitCode::SUCCESS
            } else {
                ExitCode::FAILURE
            })
        }
        Some(Action::Export(args)) => export(&store, args),
        Some(Action::Prune { before }) => prune(&store, before, format),
        None => {
            let last = (!args.all).then_some(args.last);
            let filter = Filter {
                session,
                call,
                tool,
                kind,
                verdict,
                findings,
                since,
                last,
                ..Filter::default()
            };
            show(&store, filter, args.follow, format)
        }
    }
}

fn show(store: &Store, mut filter: Filter, follow: bool, format: Format) -> Result<ExitCode> {
    // The log must be readable while its disk is full.
    let _ = store.close_abandoned();
    let (as_array, mut count) = (format.json && !follow, 0);
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    loop {
        let end = store.head()?.seq;
        filter.before = Some(end + 1);
        let mut print = |record: Record| {
            let text = if format.json { serde_json::to_string(&record)? } else { line(&record) };
            count += 1;
            anyhow::Ok(match as_array {
                true => write!(out, "{}{text}", if count == 1 { "[" } else { "," }),
                false => writeln!(out, "{text}"),
            }?)
        };
        match filter.last {
            Some(_) => store.records(&filter)?.into_iter().try_for_each(print)?,
            None => store.scan(&filter, &mut print)?,
        }
        if as_array {
            writeln!(out, "{}]", if count == 0 { "[" } else { "" })?;
        }
        out.flush()?;
        if filter.last == Some(DEFAULT_LAST) && count == DEFAULT_LAST {
            eprintln!("parchin: these are the last {DEFAULT_LAST} records; --all shows every one.");
        }
        if !follow {
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(POLL);
        filter = Filter { after: end, last: None, ..filter };
    }
}

fn verify(store: &Store, head: Option<Head>, format: Format) -> Result<ExitCode> {
    let meter = Meter::new(store.head()?.seq);
    let report = store.verify(head, |done| meter.show(done))?;
    drop(meter);
    let pruned = match report.pruned {
        0 => String::new(),
        pruned => format!(", after {pruned} that were pruned"),
    };
    format.print(&report, || match &report.problem {
        None => {
            format!("The log is intact: {} records{pruned}.\nhead: {}", report.records, report.head)
        }
        Some(problem) => format!("The log is NOT intact: {problem}."),
    })?;
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn export(store: &Store, args: Export) -> Result<ExitCode> {
    let Export { named, session, tool, since, policy, output } = args;
    let session = match named.or(session) {
        None if tool.is_none() && since.is_none() => Some(latest(store)?),
        session => session,
    };
    let folder = std::env::current_dir()?;
    let draft = match policy {
        Some(file) => Some(Source::from_file(file)?),
        None => Source::find(store, None, &folder)?
            .draft(&folder)
            .and_then(|f| Source::from_file(f).ok()),
    };
    let (filter, meter) =
        (Filter { session, tool, since, ..Filter::default() }, Meter::new(store.head()?.seq));
    let bundle = store.export(&filter, draft.as_ref(), |done| meter.show(done))?;
    drop(meter);
    match output {
        None => output::json_line(&bundle)?,
        Some(path) => {
            // Made beside its place, it is private from the start, and never there by halves.
            let mut file = tempfile::NamedTempFile::new_in(folder.join(&path).with_file_name(""))
                .with_context(|| format!("cannot write {}", path.display()))?;
            file.write_all(format!("{bundle:#}\n").as_bytes())?;
            file.persist_noclobber(&path).map_err(|error| error.error).with_context(|| {
                format!("cannot write {}; name a file that does not exist yet", path.display())
            })?;
            let head = bundle["log"]["head"].as_str().unwrap_or_default();
            eprintln!("parchin: wrote {}. The log's head is {head}", path.display());
        }
    }
    let Some(problem) = bundle["log"]["problem"].as_str() else { return Ok(ExitCode::SUCCESS) };
    eprintln!("parchin: the log is NOT intact: {problem}.");
    Ok(ExitCode::FAILURE)
}

fn prune(store: &Store, before: Timestamp, format: Format) -> Result<ExitCode> {
    ensure!(before <= Timestamp::now(), "that time is in the future; give one that has passed");
    let meter = Meter::new(0);
    let pruned = store.prune(before, &operator(), |done| meter.show(done))?;
    drop(meter);
    let (records, sessions, before) = (pruned.records, pruned.sessions, output::time(before));
    let text =
        || format!("Removed {records} records and {sessions} sessions from before {before}.");
    format.print(&pruned, text)?;
    Ok(ExitCode::SUCCESS)
}

fn latest(store: &Store) -> Result<String> {
    let latest = store.sessions(1)?.pop().map(|summary| summary.session);
    setup::named_session().or(latest).context("no session has been recorded yet")
}

/// A count of records on the terminal's last line, for as long as it lives.
pub struct Meter(Option<i64>);

impl Meter {
    /// `total` is 0 if it is not known.
    pub fn new(total: i64) -> Self {
        Self(std::io::stderr().is_terminal().then_some(total))
    }

    pub fn show(&self, done: i64) {
        match self.0 {
            Some(0) => eprint!("{done} records\r"),
            Some(total) if done < total => eprint!("{done} of {total} records\r"),
            _ => {}
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.0.iter().for_each(|_| eprint!("\x1b[K"));
    }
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

/// An object's members as `key=value`.
pub fn pairs(object: &Value) -> String {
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
