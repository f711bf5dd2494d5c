//! `parchin policy test`, `replay` and `explain`: trying a policy out.

use std::process::ExitCode;

use anyhow::{Context, Result};
use jiff::Timestamp;
use parchin::trial::{self, Replayed, wording};
use parchin::{Call, CallId, Json, Source, Store, Verdict};
use serde_json::json;
use serde_json::value::RawValue;

use super::log::parse_since;
use super::log::words::pairs;
use crate::output::{self, Format, count};
use crate::progress;
use crate::setup::{self, PolicyOption};

/// More rows than this are left to `--json`.
const MOST_SHOWN: usize = 50;

#[derive(clap::Args)]
pub struct TestArgs {
    #[command(flatten)]
    file: super::policy::File,
    /// Test the version in force instead of a file
    #[arg(long, conflicts_with_all = ["file", "policy"])]
    applied: bool,
}

#[derive(clap::Args)]
pub struct ReplayArgs {
    #[command(flatten)]
    file: super::policy::File,
    /// Only this session [default: all of the project's]
    #[arg(long)]
    session: Option<String>,
    /// Only calls since this time, or this long ago
    #[arg(long, value_parser = parse_since)]
    since: Option<Timestamp>,
}

#[derive(clap::Args)]
pub struct ExplainArgs {
    /// The tool
    #[arg(required_unless_present = "call")]
    tool: Option<String>,
    /// Its arguments, as a JSON object
    #[arg(default_value = "{}")]
    args: String,
    /// A call in the log instead, with the arguments that the log keeps
    #[arg(long, conflicts_with_all = ["tool", "session", "caller"])]
    call: Option<CallId>,
    /// The session to judge it in [default: a new one]
    #[arg(long)]
    session: Option<String>,
    /// The caller, with the scopes of its latest token [default: the local user]
    #[arg(long)]
    caller: Option<String>,
    #[command(flatten)]
    policy: PolicyOption,
}

pub fn test(args: TestArgs, format: Format) -> Result<ExitCode> {
    let (store, folder) = (Store::open_default()?, std::env::current_dir()?);
    let in_force = Source::find(&store, None, &folder)?;
    let draft = args.file.named().or(in_force.draft(&folder)).filter(|_| !args.applied);
    let source = draft.map_or(Ok(in_force), Source::from_file)?;
    let (tested, version) = (source.test(&store)?, source.version());
    setup::report_dead_rules(&source);
    let failed = tested.iter().filter(|example| !example.ok).count();
    let passed = tested.len() - failed;
    let is_ok = failed == 0 && passed > 0;
    let report = json!({
        "ok": is_ok, "version": version, "passed": passed, "failed": failed, "examples": tested,
    });
    format.print(&report, || match tested.is_empty() {
        true => {
            format!("Version {version} has no examples, so nothing was tested. Add [[examples]].")
        }
        false => {
            let lines: String = tested.iter().map(|example| format!("{example}\n")).collect();
            format!("{lines}Version {version}: {passed} passed, {failed} failed.")
        }
    })?;
    Ok(if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn replay(args: ReplayArgs, format: Format) -> Result<ExitCode> {
    let store = Store::open_default()?;
    let draft = Source::find(&store, Some(&args.file.path()?), &std::env::current_dir()?)?;
    let progress = progress::records(Some(store.head()?.seq));
    let report = draft.replay(&store, args.session, args.since, progress)?;
    let total = |rows: &[Replayed]| count(rows.iter().map(|row| row.count).sum());
    format.print(&report, || {
        let changed = rows("Decided differently", &report.changed, |row| {
            row.after.decision.reason.to_string()
        });
        let unjudged =
            rows("Cannot be judged", &report.unjudged, |row| row.after.blind_spots.join("; "));
        format!(
            "{changed}{unjudged}{} recorded calls: {} the same, {} different, {} cannot be judged.",
            count(report.calls),
            count(report.same),
            total(&report.changed),
            total(&report.unjudged)
        )
    })?;
    Ok(if report.changed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn rows(title: &str, calls: &[Replayed], why: impl Fn(&Replayed) -> String) -> String {
    if calls.is_empty() {
        return String::new();
    }
    let rows = calls.iter().take(MOST_SHOWN).map(|row| {
        let (after, doubt) =
            (&row.after.decision, if row.after.blind_spots.is_empty() { "" } else { "?" });
        let after = wording(after.verdict, after.gate.as_deref()) + doubt;
        let (call, times) = (format!("{} {}", row.tool, pairs(&row.args)), count(row.count));
        [row.call.to_string(), times, call, wording(row.before, None), after, why(row)]
    });
    let table = output::table(["FIRST", "TIMES", "CALL", "WAS", "WOULD BE", "WHY"], rows);
    let more = calls.len().checked_sub(MOST_SHOWN).filter(|more| *more > 0);
    let more = more.map(|more| format!("\nand {more} more; --json has them all"));
    format!("{title}:\n{table}{}\n\n", more.unwrap_or_default())
}

pub fn explain(args: ExplainArgs, format: Format) -> Result<()> {
    let store = Store::open_default()?;
    let (call, recorded) = match args.call {
        Some(id) => recorded_call(&store, id)?,
        None => {
            let json = RawValue::from_string(args.args).context("the arguments are not JSON")?;
            let key = args.session.map_or_else(|| setup::new_session("explain"), Ok)?;
            let (caller, tool) = (args.caller.as_deref(), args.tool.unwrap_or_default());
            (trial::call_by(&store, caller, &key, &tool, Json::from_raw(json)?)?, String::new())
        }
    };
    let explained = args.policy.source(&store)?.explain(&store, call)?;
    format.print(&explained, || {
        let rows = explained.gates.iter().map(|view| {
            let says = match view.verdict {
                Verdict::Allow => "pass".into(),
                verdict => wording(verdict, None),
            };
            let [gate, rule] =
                [&view.gate, &view.rule].map(|text| text.clone().unwrap_or_default());
            [gate, says, rule, view.reason.to_string()]
        });
        let (table, end) =
            (output::table(["GATE", "SAYS", "RULE", "WHY"], rows), &explained.decision);
        let verdict = wording(end.verdict, end.gate.as_deref());
        format!("{recorded}{table}\n\nVerdict: {verdict}. Nothing was run or recorded.")
    })
}

/// A call of the log as far as that has it, and what was decided then.
fn recorded_call(store: &Store, id: CallId) -> Result<(Call, String)> {
    let recorded = trial::recorded_call(store, id)?;
    let (call, details) = recorded.with_context(|| format!("the log has no decision on {id}"))?;
    let text = |name: &str| details[name].as_str().unwrap_or_default();
    let then = format!(
        "Then, under version {}: {} ({})\nNow, with only the arguments that the log keeps:\n\n",
        text("policy"),
        text("verdict"),
        parchin_core::visible::line(text("reason"))
    );
    Ok((call, then))
}
