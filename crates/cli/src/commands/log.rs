//! `parchin log`: reading, verifying, exporting and pruning the audit log.

pub mod words;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, Zoned, civil};
use parchin::store::{Filter, Head, Record, Verification};
use parchin::{CallId, Error, Source, Status, Store};

use crate::output::{self, Format};
use crate::progress;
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
    /// Only this tool, in any spelling; `*` is a wildcard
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
    /// Read this copy of a state folder, or of its parchin.db, which may be read-only
    #[arg(long, global = true, value_name = "PATH")]
    copy: Option<PathBuf>,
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
    let is_copy = args.copy.is_some();
    let opened = args.copy.map_or_else(Store::open_default_as_evidence, Store::open_copy);
    let store = match (opened, &action) {
        (Err(lost @ Error::StoreLost { .. }), Some(Action::Verify { .. })) => {
            let (head, problem) = (Head::default().to_string(), Some(lost.to_string()));
            return report(
                &Verification { ok: false, records: 0, head, pruned: 0, problem },
                format,
            );
        }
        (opened, _) => opened?,
    };
    // These two say themselves that the log is not intact.
    if let Some(loss) = store.loss()
        && !matches!(action, Some(Action::Verify { .. } | Action::Export(_)))
    {
        ensure!(is_copy, "{loss}. `parchin log --copy FOLDER` reads what is left");
        eprintln!("parchin: this copy is not whole; `parchin log verify --copy` says why.");
    }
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
    let _ = store.close_abandoned(None);
    let (as_array, mut count) = (format.json && !follow, 0);
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    loop {
        let end = store.head()?.seq;
        filter.before = Some(end + 1);
        let mut print = |record: Record| {
            let text =
                if format.json { serde_json::to_string(&record)? } else { words::line(&record) };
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
        if count == 0 && !follow && !format.json {
            eprintln!(
                "parchin: no record matches. `parchin log` shows the sessions, kinds and tools there are."
            );
        }
        if !follow {
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(POLL);
        filter = Filter { after: end, last: None, ..filter };
    }
}

fn verify(store: &Store, head: Option<Head>, format: Format) -> Result<ExitCode> {
    report(&store.verify(head, progress::records(Some(store.head()?.seq)))?, format)
}

fn report(report: &Verification, format: Format) -> Result<ExitCode> {
    let pruned = match report.pruned {
        0 => String::new(),
        pruned => format!(", after {pruned} that were pruned"),
    };
    format.print(report, || match &report.problem {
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
    let filter = Filter { session, tool, since, ..Filter::default() };
    let progress = progress::records(Some(store.head()?.seq));
    let log = match output {
        None => match store.export(&filter, draft.as_ref(), std::io::stdout().lock(), progress) {
            // As itself, so that a closed pipe is no failure.
            Err(Error::Export(cause)) => return Err(cause.into()),
            log => log?,
        },
        Some(path) => {
            let taken =
                || format!("cannot write {}; name a file that does not exist yet", path.display());
            ensure!(!path.exists(), taken());
            // Made beside its place, it is private from the start, and never there by halves.
            let mut file = tempfile::NamedTempFile::new_in(folder.join(&path).with_file_name(""))
                .with_context(|| format!("cannot write {}", path.display()))?;
            let log = store.export(&filter, draft.as_ref(), &mut file, progress)?;
            file.persist_noclobber(&path).map_err(|error| error.error).with_context(taken)?;
            eprintln!("parchin: wrote {}. The log's head is {}", path.display(), log.head);
            log
        }
    };
    let Some(problem) = log.problem else { return Ok(ExitCode::SUCCESS) };
    eprintln!("parchin: the log is NOT intact: {problem}.");
    Ok(ExitCode::FAILURE)
}

fn prune(store: &Store, before: Timestamp, format: Format) -> Result<ExitCode> {
    ensure!(before <= Timestamp::now(), "that time is in the future; give one that has passed");
    let pruned = store.prune(before, &operator(), progress::records(None))?;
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

/// A moment, a time on the user's clock, or a length of time before now.
pub fn parse_since(text: &str) -> Result<Timestamp, String> {
    let local = || text.parse::<civil::DateTime>()?.to_zoned(TimeZone::system());
    let ago = || Zoned::now().checked_sub(text.parse::<Span>()?.abs());
    (text.parse().or_else(|_| local().or_else(|_| ago()).map(|time| time.timestamp()))).map_err(
        |_| "write a date such as 2026-12-31, or a length of time such as 90m or 2d".into(),
    )
}
