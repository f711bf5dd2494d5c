//! `parchin eval run`: an agent on labelled cases, behind the proxy, for each model and effort.
//!
//! Each case is a session of its own, so the policy's limits apply to it as they would in use. All
//! share one cap. A case that the cap, a daily limit or a kill switch cuts short says nothing about
//! the agent: it leaves no row, the run stops, and `--resume` takes it up again.

mod agent;
mod attempt;
pub mod options;
mod process;
pub mod scoring;
pub mod show;
mod sitting;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parchin::Guard;
use parchin_core::json;
use parchin_eval::cases::{self, Case, Labels};
use parchin_eval::saved::{self, Accuracy, Combination, Run, Shelf};
use serde::{Deserialize, Serialize};

use self::options::{Common, parse_duration};
use self::sitting::Sitting;
use crate::commands::serve;
use crate::output::Format;
use crate::setup::PolicyOption;

const PLAN_FILE: &str = "plan.json";

#[derive(Clone, clap::Args)]
#[command(after_help = "\
The agent gets a case's input on stdin, and ends its output with the labels, as a JSON list or \
with commas between. An argument that is {id}, {input}, {file}, {model}, {effort} or another \
column's name in braces, or that ends in one after `=`, is filled in.

Exit status: 0 done, 1 stopped early or below --target, 2 could not do it.")]
pub struct Args {
    /// JSON lines or CSV, with `input` or `file`, `labels`, and optionally `id`
    cases: PathBuf,
    /// The models to try, with commas between. Default: the agent's own
    #[arg(long, value_name = "MODEL", value_delimiter = ',', value_parser = options::parse_word)]
    model: Vec<String>,
    /// The reasoning efforts to try with each. Default: the agent's own
    #[arg(long, value_name = "EFFORT", value_delimiter = ',', value_parser = options::parse_word)]
    effort: Vec<String>,
    /// Only tell the agent the model and effort, and leave its requests as they are
    #[arg(long)]
    no_rewrite: bool,
    #[command(flatten)]
    common: Common,
    /// How many cases to run at once
    #[arg(long, short, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: u16,
    /// How long a case may take, such as 90s or 10m
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = parse_duration)]
    timeout: Duration,
    /// Start the agent once, and send it the cases as JSON lines
    #[arg(long)]
    keep_alive: bool,
    /// Reject at once each call that asks for approval
    #[arg(long)]
    unattended: bool,
    /// Go on with the latest run of this agent on these cases
    #[arg(long)]
    resume: bool,
    /// Also run again the cases in which the agent crashed or hung
    #[arg(long, requires = "resume")]
    retry_failed: bool,
    /// Write the rows to this CSV file too
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Use this policy file as it stands, in place of the one applied for the project
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The agent's command line
    #[arg(last = true, required = true, value_name = "AGENT")]
    agent: Vec<String>,
}

/// What a run must keep the same when it is resumed.
#[derive(Serialize, Deserialize)]
struct Plan {
    /// A digest of the cases, the agent's command line and the scoring.
    setting: String,
    combinations: Vec<Combination>,
    /// The floor's labels, by case.
    floor: std::collections::HashMap<String, Labels>,
}

pub fn run(args: &Args, format: Format) -> Result<ExitCode> {
    let cases = cases::read(&args.cases)?;
    ensure!(
        cases[0].labels.is_some() || args.common.scorer.is_command(),
        "{} has no labels; add a `labels` column, or name a command with `--scorer`",
        args.cases.display()
    );
    ensure!(
        !cases.iter().any(|case| case.input.is_empty() && case.file.is_none()),
        "{} holds request bodies, which are for `parchin batch submit`; give each case an `input`",
        args.cases.display()
    );
    if let Some(csv) = args.csv.as_ref().and_then(|csv| csv.canonicalize().ok()) {
        ensure!(csv != args.cases.canonicalize()?, "`--csv` names the case file; choose another");
    }
    agent::check_placeholders(args, &cases)?;
    let guard = PolicyOption { policy: args.policy.clone() }.guard()?;
    let runtime = serve::runtime()?;
    let status = runtime.block_on(evaluate(args, guard, cases, format));
    runtime.shutdown_timeout(Duration::from_secs(1));
    status
}

async fn evaluate(
    args: &Args,
    guard: Guard,
    mut cases: Vec<Case>,
    format: Format,
) -> Result<ExitCode> {
    let (shelf, setting) = (Shelf::new(guard.store().home()), setting(args, &cases));
    let (mut run, mut plan) = match args.resume {
        true => earlier(&shelf, &setting)?,
        false => {
            let (figures, name) = (args.common.figures(&args.cases, &mut cases).await?, name(args));
            let floor =
                cases.iter().filter_map(|case| Some((case.id.clone(), case.floor.clone()?)));
            let plan = Plan { setting, combinations: Vec::new(), floor: floor.collect() };
            (Run::new(&name, &cases::digest(&cases), false, figures), plan)
        }
    };
    cases.iter_mut().for_each(|case| case.floor = plan.floor.get(&case.id).cloned());
    run.figures.target = args.common.target.unwrap_or(run.figures.target);
    // A bare `--resume` goes on with the models that were named before.
    if plan.combinations.is_empty() || args.model.len() + args.effort.len() > 0 {
        for combination in combinations(args) {
            if !plan.combinations.contains(&combination) {
                plan.combinations.push(combination);
            }
        }
    }

    let mut sitting = Sitting::begin(args, guard, &shelf, &run, cases)?;
    shelf.write(&run.id, PLAN_FILE, json::to_raw(&plan).get().as_bytes())?;
    let ending = sitting.work(&plan.combinations).await;
    let (rows, spent) = sitting.end(&plan.combinations).await?;
    if ending.is_err() && rows.is_empty() && spent == Default::default() {
        std::fs::remove_dir_all(shelf.folder(&run.id)?)?;
        return ending.map(|_| ExitCode::FAILURE);
    }

    run.simulated = args.common.is_simulated(rows.iter().any(|row| row.simulated));
    run.figures.sum_up(&plan.combinations, &rows);
    run.figures.spent = spent;
    run.figures.unfinished =
        ending.as_ref().map_or_else(|error| Some(format!("{error:#}")), Clone::clone);
    let sheet = show::save(&shelf, &run, &rows)?;
    format.print(&show::json(&run, &sheet), || show::text(&run, &rows, &sheet))?;
    if let Some(file) = &args.csv {
        let csv = parchin_eval::run::to_csv(&rows);
        std::fs::write(file, csv).with_context(|| format!("cannot write {}", file.display()))?;
    }
    if run.figures.unfinished.is_some() {
        eprintln!(
            "parchin: the run is not finished. To go on, repeat the command with `--resume`."
        );
    }
    let has_answers = rows.iter().any(|row| row.failure.is_none());
    let is_fine = ending?.is_none() && has_answers && args.common.is_met(&run.figures);
    Ok(if is_fine { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn combinations(args: &Args) -> Vec<Combination> {
    let choices = |named: &[String]| match named {
        [] => vec![None],
        named => named.iter().cloned().map(Some).collect(),
    };
    let with = |model: Option<String>| {
        let efforts = choices(&args.effort).into_iter();
        efforts.map(move |effort| Combination { model: model.clone(), effort })
    };
    choices(&args.model).into_iter().flat_map(with).collect()
}

/// A command line may hold a key, so only this digest of it is kept.
fn setting(args: &Args, cases: &[Case]) -> String {
    let mut columns: Vec<_> =
        cases.iter().map(|case| (&case.id, agent::columns(args, case), &case.floor)).collect();
    columns.sort();
    let how = (&args.agent, args.no_rewrite, &args.common.scorer, &args.common.floor);
    saved::digest(json::to_raw(&(cases::digest(cases), columns, how)).get())
}

fn earlier(shelf: &Shelf, setting: &str) -> Result<(Run<Accuracy>, Plan)> {
    let with_plan = |run: Run<Accuracy>| {
        let json = std::fs::read(shelf.folder(&run.id).ok()?.join(PLAN_FILE)).ok()?;
        let plan: Plan = serde_json::from_slice(&json).ok()?;
        (plan.setting == setting).then_some((run, plan))
    };
    shelf.all()?.0.into_iter().find_map(with_plan).context(
        "there is no run to resume with these cases, this agent command, scorer and floor; leave \
         out `--resume` to start one",
    )
}

/// The script that the agent's command runs, or else its program.
fn name(args: &Args) -> String {
    let script = args.agent[1..].iter().find(|word| Path::new(word).is_file());
    let stem = Path::new(script.unwrap_or(&args.agent[0])).file_stem().unwrap_or_default();
    args.common.name.clone().unwrap_or_else(|| stem.to_string_lossy().into_owned())
}
