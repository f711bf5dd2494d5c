//! `parchin cost`: what model requests cost, from the store, session logs or saved replies.

mod estimate;
mod files;

use std::process::ExitCode;

use anyhow::Result;
pub use files::Files;
use jiff::Timestamp;
use jiff::civil::Date;
use parchin::model::{Grouping, Report, Scope, Totals};
use parchin::{Source, Store};
use parchin_core::money::Usd;
use parchin_core::policy;
use parchin_eval::run::csv_text;
use serde::Serialize;

use super::log::parse_since;
use crate::output::{self, Format, count};
use crate::setup::PolicyOption;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    files: Files,
    /// What the rows are [default: session, or model for files]
    #[arg(long)]
    by: Option<By>,
    /// Only this session
    #[arg(long)]
    session: Option<String>,
    /// Only since this time, or this long ago: 2026-12-31, 7d
    #[arg(long, value_parser = parse_since)]
    since: Option<Timestamp>,
    /// Price the files at this day's prices [default: each reply's own day, or today]
    #[arg(long, requires = "sources")]
    date: Option<Date>,
    /// Price the files in this tier, such as `batch` or `background_8h` [default: as they say]
    #[arg(long, requires = "sources")]
    tier: Option<String>,
    #[command(flatten)]
    policy: PolicyOption,
    /// Print CSV
    #[arg(long, global = true, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Compare models and tiers for given token counts
    Estimate(estimate::Args),
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum By {
    Session,
    Model,
    Tool,
    Day,
    Caller,
    Project,
}

#[derive(Serialize)]
struct Printed<'a> {
    #[serde(flatten)]
    total: &'a Totals,
    held_usd: Usd,
    prices_as_of: Date,
    notes: &'a std::collections::BTreeMap<String, u64>,
    by: By,
    rows: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    #[serde(flatten)]
    totals: &'a Totals,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(Action::Estimate(estimate)) = &args.action {
        return estimate::run(estimate, args.format, args.csv).map(|()| ExitCode::SUCCESS);
    }
    let by = args.by.unwrap_or(if args.files.is_empty() { By::Session } else { By::Model });
    let (grouping, heading) = match by {
        By::Session => (Grouping::Session, "SESSION"),
        By::Model => (Grouping::Model, "MODEL"),
        By::Tool => (Grouping::Tool, "TOOL"),
        By::Day => (Grouping::Day, "DAY (UTC)"),
        By::Caller => (Grouping::Caller, "CALLER"),
        By::Project => (Grouping::Project, "PROJECT"),
    };
    let store = Store::open_default()?;
    // What the store has is priced already, so a mistake in the policy must not hide it.
    let source = match args.files.is_empty() {
        true => Source::from_text(policy::BUILT_IN, store.home())?,
        false => args.policy.source(&store)?,
    };
    let prices = source.parse_for(&store)?.prices;
    let prices_as_of = prices.as_of()?;
    let report = if args.files.is_empty() {
        args.session.iter().try_for_each(|session| store.session(session).map(drop))?;
        store.cost_report(&Scope { session: args.session.clone(), since: args.since }, grouping)?
    } else {
        files::report(&args, &prices, grouping)?
    };
    let mut rows: Vec<_> = report.rows.iter().map(|(name, totals)| Row { name, totals }).collect();
    if grouping != Grouping::Day {
        rows.sort_by_key(|row| std::cmp::Reverse(row.totals.usd));
    }
    let Report { total, notes, held, .. } = &report;
    let printed = Printed { total, held_usd: *held, prices_as_of, notes, by, rows };
    if args.csv {
        output::line(&as_csv(&printed.rows))?;
    } else {
        args.format.print(&printed, || as_text(heading, &printed))?;
    }
    if args.files.is_empty() && total.requests == 0 && !args.format.json && !args.csv {
        output::line("\n`parchin cost --logs` reads the session logs of Claude Code and Codex.")?;
    }
    Ok(if total.unpriced == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn as_text(heading: &str, Printed { total, held_usd, notes, rows, .. }: &Printed) -> String {
    let cells = |name: &str, totals: &Totals| {
        let cost = match (totals.unpriced, totals.estimated) {
            (unpriced, _) if unpriced > 0 && unpriced == totals.requests => "unpriced".into(),
            (0, 0) => totals.usd.pretty(),
            (0, _) => format!("~{}", totals.usd.pretty()),
            (unpriced, _) => format!("{} + {unpriced} unpriced", totals.usd.pretty()),
        };
        let hit_rate = totals.hit_rate().map_or("-".into(), |rate| format!("{:.0}%", rate * 100.0));
        let [requests, input, output] =
            [totals.requests, totals.usage.all_input(), totals.usage.output].map(count);
        [name.into(), requests, input, output, hit_rate, totals.cache_saved.pretty(), cost]
    };
    let rows = rows.iter().map(|row| cells(row.name, row.totals)).chain([cells("total", total)]);
    let mut lines = vec![output::table(
        [heading, "REQUESTS", "INPUT", "OUTPUT", "CACHE HITS", "CACHE SAVED", "COST"],
        rows,
    )];
    if let runs @ 1.. = total.runs() {
        let (each, thousand) =
            (total.usd.share(runs).pretty(), (total.usd * 1_000).share(runs).pretty());
        let plural = if runs == 1 { "" } else { "s" };
        lines.push(format!(
            "\n{} run{plural}: {each} a run, {thousand} for a thousand.",
            count(runs)
        ));
    }
    if total.subscription_usd > Usd::ZERO {
        let covered = total.subscription_usd.pretty();
        lines.push(format!(
            "{covered} of the total is the list-price equivalent of requests under a subscription."
        ));
    }
    if *held_usd > Usd::ZERO {
        lines.push(format!("{} more is held for requests under way.", held_usd.pretty()));
    }
    lines.extend(
        notes.iter().map(|(note, requests)| format!("Not exact ({}): {note}.", count(*requests))),
    );
    lines.join("\n")
}

fn as_csv(rows: &[Row]) -> String {
    let heading = "name,requests,runs,input,cache_read,cache_write,cache_write_long,output,reasoning,\
                   cache_hit_rate,cache_saved_usd,usd,usd_per_run,usd_per_1000_runs,estimated,unpriced";
    let line = |Row { name, totals }: &Row| {
        let (usage, runs) = (&totals.usage, totals.runs());
        let counts = [
            totals.requests,
            runs,
            usage.input,
            usage.cache_read,
            usage.cache_write,
            usage.cache_write_long,
            usage.output,
            usage.reasoning,
        ];
        let dollars = [
            totals.cache_saved,
            totals.usd,
            totals.usd.share(runs),
            (totals.usd * 1_000).share(runs),
        ];
        format!(
            "{},{},{},{},{},{}",
            csv_text(name),
            counts.map(|count| count.to_string()).join(","),
            totals.hit_rate().map(|rate| format!("{rate:.4}")).unwrap_or_default(),
            dollars.map(|usd| usd.to_string()).join(","),
            totals.estimated,
            totals.unpriced,
        )
    };
    std::iter::once(heading.into()).chain(rows.iter().map(line)).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_become_a_formula_under_either_separator() {
        for (name, cell) in [("=1", "\"'=1\","), ("a;=1", "\"a;'=1\","), ("＝1", "\"'＝1\",")] {
            let sheet = as_csv(&[Row { name, totals: &Totals::default() }]);
            assert!(sheet.lines().nth(1).unwrap().starts_with(cell), "{sheet}");
        }
    }
}
