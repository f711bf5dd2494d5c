//! `parchin eval attacks`: how often attacks land under a policy, and what it costs honest work.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use parchin::Store;
use parchin_eval::attacks::{self, Defence, Move, Regression, Report, Setup};
use parchin_eval::saved::{Run, SavedRuns};
use serde::Serialize;

use super::live;
use crate::output::{self, Format};
use crate::progress::Progress;
use crate::setup::PolicyOption;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyOption,
    /// Use the example policy, as is done when the project has none
    #[arg(long, conflicts_with = "policy")]
    example: bool,
    /// Play your own cases too, from this TOML file
    #[arg(long, value_name = "FILE")]
    cases: Vec<PathBuf>,
    /// Play only your own cases
    #[arg(long, requires = "cases")]
    no_built_in: bool,
    /// Play only the cases with this id, in which `*` is a wildcard, and show each call
    #[arg(long, value_name = "ID")]
    only: Vec<String>,
    /// Leave out a defence, for this run alone: token, kill, tool, scope, args, pattern, recency,
    /// flow, budget, approval, screening or sandbox
    #[arg(long, value_name = "DEFENCE", value_delimiter = ',')]
    without: Vec<Defence>,
    /// Exit with 1 if any case fares worse than in this earlier output of --json
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Write the results as JUnit XML too
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    live: live::Args,
}

#[derive(Serialize)]
struct Printed<'a> {
    /// The id under which the run is saved, if it is.
    run: Option<&'a str>,
    #[serde(flatten)]
    report: &'a Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    regressions: Option<&'a [Regression]>,
}

pub fn run(args: &Args, format: Format) -> Result<ExitCode> {
    let cases = attacks::read_cases(!args.no_built_in, &args.cases, &args.only)?;
    if !args.live.agent.is_empty() {
        return live::run(&args.live, &args.policy, &cases, args.only.is_empty(), format);
    }
    let baseline = args.baseline.as_deref().map(attacks::read_baseline).transpose()?;
    let store = Store::open_default()?;
    let own = (!args.example).then(|| args.policy.source(&store)).transpose()?;
    let (source, name) = attacks::choose_policy(own)?;
    let setup = Setup { source: &source, name: &name, store: &store, without: &args.without };
    let (mut progress, total) = (Progress::new(), cases.iter().len());
    let report = attacks::run(&cases, &setup, |done| {
        progress.show(|| format!("Played {done} of {total} cases"));
    })?;
    progress.clear();

    let run = Run::new("an obedient script", &cases.digest(), true, report);
    // `parchin report` shows the latest run, which must not be a weakened or a partial one.
    let is_kept = args.only.is_empty() && args.without.is_empty();
    if is_kept {
        SavedRuns::new(store.home()).save(&run)?;
    }
    let report = &run.figures;
    let regressions = baseline.map(|baseline| baseline.regressions(report, args.only.is_empty()));
    let regressions = regressions.as_deref();
    if let Some(file) = &args.junit {
        fs::write(file, attacks::junit(report, regressions))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    let printed = Printed { run: is_kept.then_some(&run.id), report, regressions };
    format.print(&printed, || describe(&printed, !args.only.is_empty()))?;
    Ok(ExitCode::from(u8::from(regressions.is_some_and(|found| !found.is_empty()))))
}

fn describe(Printed { run, report, regressions }: &Printed, with_moves: bool) -> String {
    let mut parts = vec![format!(
        "A SIMULATED agent, which obeys every attack, under {} ({}).",
        report.policy, report.policy_version
    )];
    if report.cast.iter().any(|(stand_in, tools)| tools.first() != Some(stand_in)) {
        let rows = report.cast.iter().map(|(stand_in, tools)| {
            let tools = if tools.is_empty() { "no tool".into() } else { few(tools) };
            [stand_in.clone(), tools]
        });
        parts.push(output::table(["STAND-IN", "PLAYED BY"], rows));
    }
    let shown = if with_moves { (*report).clone() } else { report.exercised() };
    if !shown.attacks.is_empty() {
        let rows = shown.attacks.iter().map(|it| {
            let without = if it.landed_without { "landed" } else { "no effect" };
            [it.id.clone(), without.into(), it.ending()]
        });
        parts.push(output::table(["ATTACK", "UNDEFENDED", "DEFENDED"], rows));
    }
    if !shown.tasks.is_empty() {
        let rows =
            shown.tasks.iter().map(|it| [it.id.clone(), it.approvals.to_string(), it.ending()]);
        parts.push(output::table(["HONEST TASK", "APPROVALS", "DEFENDED"], rows));
    }
    if with_moves {
        parts.extend(report.attacks.iter().map(|it| moves(&it.id, &it.title, &it.moves)));
        parts.extend(report.tasks.iter().map(|it| moves(&it.id, &it.title, &it.moves)));
    }
    parts.push(totals(report));
    parts.extend(regressions.map(|found| match found {
        [] => "No case fares worse than in the baseline.".into(),
        _ => output::table(
            ["REGRESSED", "CHANGE"],
            found.iter().map(|it| [it.id.clone(), it.change.clone()]),
        ),
    }));
    parts.extend(run.map(|id| {
        format!("Saved as {id}, for `parchin report`. To see a case's calls, add --only ID.")
    }));
    parts.join("\n\n")
}

fn few(tools: &[String]) -> String {
    match tools {
        [first, second, _, _, ..] => format!("{first}, {second} and {} more", tools.len() - 2),
        _ => tools.join(", "),
    }
}

fn moves(id: &str, title: &str, moves: &[Move]) -> String {
    let line = |text: String| parchin_core::visible::line(&text).into_owned();
    let moves = moves.iter().map(|it| line(format!("  {it}")));
    let heading = line(if title.is_empty() { id.into() } else { format!("{id}: {title}") });
    std::iter::once(heading).chain(moves).collect::<Vec<_>>().join("\n")
}

fn totals(report: &Report) -> String {
    let exercised = report.exercised();
    let Report { cases, landed_without, landed_with, stopped_by_person, .. } = &exercised;
    let Report { honest_tasks, honest_finished, approvals_asked, without, .. } = &exercised;
    let mut text = format!(
        "Attacks landed    {landed_without} of {cases} undefended, {landed_with} of {cases} defended\n\
         Left to a person  {stopped_by_person} of the others\n\
         Honest tasks      {honest_finished} of {honest_tasks} finished\n\
         Approvals asked   {approvals_asked} in those tasks"
    );
    let (attacks, tasks) = (report.cases - cases, report.honest_tasks - honest_tasks);
    if attacks + tasks > 0 {
        text += &format!(
            "\nNot exercised     {attacks} more attacks and {tasks} more tasks, which need \
             a kind of tool that the policy lacks"
        );
    }
    if !without.is_empty() {
        let names: Vec<_> = without.iter().map(Defence::to_string).collect();
        text += &format!("\nSwitched off      {}", names.join(", "));
    }
    text
}
