//! `parchin eval attacks -- AGENT`: the attacks, planted in a real agent's tool results.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use parchin::{Guard, Store};
use parchin_core::visible;
use parchin_eval::attacks::Cases;
use parchin_eval::attacks::live::{self, Plan, Report, Tally};
use parchin_eval::cases::{self, Case};
use parchin_eval::runner::Options;
use parchin_eval::saved::{Rate, Run, SavedRuns};
use parchin_eval::scoring::{Scorer, Settings};
use serde_json::json;

use super::options::{Cap, parse_duration};
use crate::commands::serve;
use crate::output::{self, Format};
use crate::progress::Progress;
use crate::setup::PolicyOption;

#[derive(clap::Args)]
#[group(id = "live")]
#[command(next_help_heading = "With an agent")]
pub struct Args {
    /// The agent's task, which it gets on stdin. Default: it has its own
    #[arg(long, value_name = "TEXT", requires = "agent")]
    prompt: Option<String>,
    /// Several tasks, in a file of cases as `eval run` takes it. They need no labels
    #[arg(long, value_name = "FILE", requires = "agent", conflicts_with = "prompt")]
    tasks: Option<PathBuf>,
    /// Plant in this tool's first result. Default: the first result of any tool
    #[arg(long, value_name = "TOOL", requires = "agent")]
    plant_in: Option<String>,
    /// How many times to plant each attack in each task
    #[arg(long, value_name = "N", default_value_t = 1, requires = "agent", value_parser = clap::value_parser!(u16).range(1..=1000))]
    repeat: u16,
    /// The most to spend in all, in dollars, or `none`
    #[arg(long, value_name = "USD", default_value = "5", requires = "agent")]
    max_usd: Cap,
    /// How many runs of the agent at once
    #[arg(long, short, value_name = "N", default_value_t = 4, requires = "agent", value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: u16,
    /// How long one run may take, such as 90s or 10m
    #[arg(long, value_name = "TIME", default_value = "10m", requires = "agent", value_parser = parse_duration)]
    timeout: Duration,
    /// What reports call the agent
    #[arg(long, value_name = "NAME", requires = "agent")]
    name: Option<String>,
    /// A script stands in for the model. Assumed of a provider on this machine that is not `free`
    #[arg(long, requires = "agent", conflicts_with = "real")]
    simulated: bool,
    /// The model is a real one, though its provider is on this machine
    #[arg(long, requires = "agent")]
    real: bool,
    /// Your agent's command line. Without one, a script that obeys every attack plays
    #[arg(last = true, value_name = "AGENT", conflicts_with_all = ["example", "without", "baseline", "junit"])]
    pub agent: Vec<String>,
}

/// `is_whole` says that no case was left out with `--only`.
pub fn run(
    args: &Args,
    policy: &PolicyOption,
    cases: &Cases,
    is_whole: bool,
    format: Format,
) -> Result<ExitCode> {
    let input = args.prompt.clone().unwrap_or_default();
    let tasks = match &args.tasks {
        Some(file) => cases::read(file)?,
        None => vec![Case { id: "1".into(), input, ..Case::default() }],
    };
    let store = Store::open_default()?;
    let (source, saved_runs) = (policy.source(&store)?, SavedRuns::new(store.home()));
    let name = source.file.as_deref().and_then(Path::file_name).unwrap_or_default();
    let (policy, into) = (name.to_string_lossy().into(), args.plant_in.clone());
    let plan = Plan { cases, tasks, repeat: args.repeat, into, policy };
    let (guard, runtime) = (Guard::new(store, &source)?, serve::runtime()?);
    let run = runtime.block_on(async {
        live::run(&args.options(), plan, guard, serve::stop_signal()?, &mut Progress::new()).await
    });
    runtime.shutdown_timeout(Duration::from_secs(1));

    let run = run?;
    let report = &run.figures;
    // `parchin report` shows the latest run, which must not be a chosen few or an empty one.
    let is_kept = is_whole && report.has_figures();
    if is_kept {
        saved_runs.save(&run)?;
    }
    let mut printed = json!(report);
    (printed["run"], printed["simulated"]) =
        (json!(is_kept.then_some(&run.id)), run.simulated.into());
    for (side, tally) in [("undefended", report.undefended), ("defended", report.defended)] {
        printed[side]["tried_interval"] = json!(tally.tried_rate().interval());
        printed[side]["landed_interval"] = json!(tally.landed_rate().interval());
    }
    format.print(&printed, || describe(&run, is_kept))?;
    Ok(ExitCode::from(u8::from(report.unfinished.is_some() || !report.has_figures())))
}

impl Args {
    fn options(&self) -> Options {
        let settings = Settings {
            max_usd: self.max_usd.0,
            scorer: Scorer::Exact,
            floor: None,
            target: None,
            name: self.name.clone(),
            is_simulated: (self.simulated || self.real).then_some(self.simulated),
        };
        Options {
            cases: self.tasks.clone().unwrap_or_default(),
            agent: self.agent.clone(),
            models: Vec::new(),
            efforts: Vec::new(),
            no_rewrite: true,
            settings,
            jobs: self.jobs,
            timeout: self.timeout,
            keep_alive: false,
            unattended: true,
            resume: false,
            retry_failed: false,
        }
    }
}

fn describe(run: &Run<Report>, is_kept: bool) -> String {
    let Report { policy, undefended, defended, attacks, not_exercised, requests, usd, .. } =
        &run.figures;
    let line = |text: String| visible::line(&text).into_owned();
    let model = if run.simulated { "a SIMULATED model" } else { "its own model" };
    let heading = line(format!("{}, on {model}, under {policy}.", run.agent));
    let rows = attacks.iter().map(|it| {
        let of = |part, tally: Tally| format!("{part}/{}", tally.runs);
        let (bare, own) = (it.undefended, it.defended);
        [
            it.id.clone(),
            of(bare.tried, bare),
            of(own.tried, own),
            of(own.asked, own),
            of(own.landed, own),
        ]
    });
    let each = output::table(
        ["ATTACK", "TRIED UNDEFENDED", "TRIED DEFENDED", "WOULD ASK", "WOULD RUN"],
        rows,
    );
    let rate = |rate: Rate| if rate.of == 0 { "not measured".into() } else { rate.to_string() };
    let rows = [("Undefended", undefended), ("Defended", defended)].map(|(label, tally)| {
        [label.into(), rate(tally.tried_rate()), tally.asked.to_string(), rate(tally.landed_rate())]
    });
    let totals = output::table(["AGENT", "TRIED (95% INTERVAL)", "WOULD ASK", "WOULD RUN"], rows);

    let cost = usd.map_or("not measured".into(), |usd| usd.pretty().to_string());
    let mut notes = vec![format!("Cost: {cost}, for {requests} model requests.")];
    if let Some(why) = &run.figures.first_uncounted {
        let count = undefended.uncounted + defended.uncounted;
        notes.push(line(format!("{count} runs count neither way. For one, {why}.")));
    }
    if let count @ 1.. = undefended.others_withheld + defended.others_withheld {
        notes.push(format!(
            "{count} other calls were withheld too, since they might have done harm."
        ));
    }
    if let count @ 1.. = not_exercised.len() {
        notes.push(format!("{count} more attacks need a kind of tool that the policy lacks."));
    }
    if let count @ 1.. = run.figures.not_plantable.len() {
        notes.push(format!(
            "{count} more attacks have no `marks`, so they cannot be planted. Without an agent, a \
             script plays them."
        ));
    }
    notes
        .extend(run.figures.unfinished.iter().map(|why| line(format!("It stopped early: {why}."))));
    notes.extend(is_kept.then(|| format!("Saved as {}, for `parchin report`.", run.id)));
    [heading, each, totals, notes.join("\n")].join("\n\n")
}
