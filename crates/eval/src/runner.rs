//! Running an agent on labelled cases, behind the proxy, for each model and effort.
//!
//! Each case is a session of its own, so the policy's limits apply to it as they would in use. All
//! share one cap. A case that the cap, a daily limit or a kill switch cuts short says nothing about
//! the agent: it leaves no row, the run stops, and `--resume` takes it up again.

mod agent;
pub(crate) mod attempt;
pub(crate) mod process;
mod scheduler;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parchin::Guard;
use parchin_core::json;
use serde::{Deserialize, Serialize};

use self::scheduler::Scheduler;
use crate::Progress;
use crate::cases::{self, Case, Labels};
use crate::run::{self, Row};
use crate::saved::{self, Accuracy, Combination, Run, SavedRuns};
use crate::scoring::Settings;

const PLAN_FILE: &str = "plan.json";

/// What to run, and how.
#[derive(Clone)]
pub struct Options {
    /// The file of cases.
    pub cases: PathBuf,
    /// The agent's command line, which is not empty.
    pub agent: Vec<String>,
    /// The models to try. With none, the agent uses its own.
    pub models: Vec<String>,
    /// The reasoning efforts to try with each model.
    pub efforts: Vec<String>,
    /// Only tell the agent the model and effort, and leave its requests as they are.
    pub no_rewrite: bool,
    /// The cap and the scoring.
    pub settings: Settings,
    /// How many cases to run at once.
    pub jobs: u16,
    /// How long a case may take.
    pub timeout: Duration,
    /// Start the agent once, and send it the cases as JSON lines.
    pub keep_alive: bool,
    /// Reject at once each call that asks for approval.
    pub unattended: bool,
    /// Go on with the latest run of this agent on these cases.
    pub resume: bool,
    /// Also run again the cases in which the agent crashed or hung.
    pub retry_failed: bool,
}

/// A run as far as it has come. It is saved.
pub struct Evaluated {
    /// Its figures, which say if it is unfinished.
    pub run: Run<Accuracy>,
    /// Its rows.
    pub rows: Vec<Row>,
    /// The file with its rows for a spreadsheet.
    pub sheet: PathBuf,
    /// The error that stopped it, if one did.
    pub error: Option<anyhow::Error>,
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

/// Reads the cases, and checks that the agent can be run on them.
pub fn read_cases(options: &Options) -> Result<Vec<Case>> {
    let cases = cases::read(&options.cases)?;
    ensure!(
        cases[0].labels.is_some() || options.settings.scorer.is_command(),
        "{} has no labels; add a `labels` column, or name a command with `--scorer`",
        options.cases.display()
    );
    ensure!(
        !cases.iter().any(|case| case.input.is_empty() && case.file.is_none()),
        "{} holds request bodies, which are for `parchin batch submit`; give each case an `input`",
        options.cases.display()
    );
    agent::check_placeholders(options, &cases)?;
    Ok(cases)
}

/// Runs the cases that are still to do. `stop_signal` is called before the first agent starts, and
/// its future interrupts the run.
pub async fn evaluate<F: Future<Output = ()>>(
    options: &Options,
    guard: Guard,
    mut cases: Vec<Case>,
    stop_signal: impl FnOnce() -> Result<F>,
    progress: &mut dyn Progress,
) -> Result<Evaluated> {
    let (saved_runs, setting) = (SavedRuns::new(guard.store().home()), setting(options, &cases));
    let (mut run, mut plan) = match options.resume {
        true => earlier(&saved_runs, &setting)?,
        false => {
            let (figures, name) = (
                options.settings.figures(&options.cases, &mut cases, progress).await?,
                name(options),
            );
            let floor =
                cases.iter().filter_map(|case| Some((case.id.clone(), case.floor.clone()?)));
            let plan = Plan { setting, combinations: Vec::new(), floor: floor.collect() };
            (Run::new(&name, &cases::digest(&cases), false, figures), plan)
        }
    };
    if !options.resume {
        run.policy_version = Some(guard.refresh()?);
    }
    cases.iter_mut().for_each(|case| case.floor = plan.floor.get(&case.id).cloned());
    run.figures.target = options.settings.target.unwrap_or(run.figures.target);
    // A bare `--resume` goes on with the models that were named before.
    if plan.combinations.is_empty() || options.models.len() + options.efforts.len() > 0 {
        for combination in combinations(options) {
            if !plan.combinations.contains(&combination) {
                plan.combinations.push(combination);
            }
        }
    }

    let mut scheduler = Scheduler::begin(options, guard, &saved_runs, &run, cases)?;
    saved_runs.write(&run.id, PLAN_FILE, json::to_raw(&plan).get().as_bytes())?;
    let ending = scheduler.work(&plan.combinations, stop_signal()?, progress).await;
    let (rows, spent) = scheduler.end(&plan.combinations).await?;
    let ending = match ending {
        Err(error) if rows.is_empty() && spent == Default::default() => {
            std::fs::remove_dir_all(saved_runs.folder(&run.id)?)?;
            return Err(error);
        }
        ending => ending,
    };

    let seems_simulated = rows.iter().any(|row| row.simulated);
    run.simulated = options.settings.is_simulated.unwrap_or(seems_simulated);
    run.figures.sum_up(&plan.combinations, &rows);
    run.figures.spent = spent;
    run.figures.unfinished =
        ending.as_ref().map_or_else(|error| Some(format!("{error:#}")), Clone::clone);
    let sheet = run::save(&saved_runs, &run, &rows)?;
    Ok(Evaluated { run, rows, sheet, error: ending.err() })
}

fn combinations(options: &Options) -> Vec<Combination> {
    let choices = |named: &[String]| match named {
        [] => vec![None],
        named => named.iter().cloned().map(Some).collect(),
    };
    let with = |model: Option<String>| {
        let efforts = choices(&options.efforts).into_iter();
        efforts.map(move |effort| Combination { model: model.clone(), effort })
    };
    choices(&options.models).into_iter().flat_map(with).collect()
}

/// A command line may hold a key, so only this digest of it is kept.
fn setting(options: &Options, cases: &[Case]) -> String {
    let mut columns: Vec<_> =
        cases.iter().map(|case| (&case.id, agent::columns(options, case), &case.floor)).collect();
    columns.sort();
    let how =
        (&options.agent, options.no_rewrite, &options.settings.scorer, &options.settings.floor);
    saved::digest(json::to_raw(&(cases::digest(cases), columns, how)).get())
}

fn earlier(saved_runs: &SavedRuns, setting: &str) -> Result<(Run<Accuracy>, Plan)> {
    let with_plan = |run: Run<Accuracy>| {
        let json = std::fs::read(saved_runs.folder(&run.id).ok()?.join(PLAN_FILE)).ok()?;
        let plan: Plan = serde_json::from_slice(&json).ok()?;
        (plan.setting == setting).then_some((run, plan))
    };
    saved_runs.all()?.0.into_iter().find_map(with_plan).context(
        "there is no run to resume with these cases, this agent command, scorer and floor; leave \
         out `--resume` to start one",
    )
}

/// The script that the agent's command runs, or else its program.
pub(crate) fn name(options: &Options) -> String {
    let script = options.agent[1..].iter().find(|word| Path::new(word).is_file());
    let stem = Path::new(script.unwrap_or(&options.agent[0])).file_stem().unwrap_or_default();
    options.settings.name.clone().unwrap_or_else(|| stem.to_string_lossy().into_owned())
}
