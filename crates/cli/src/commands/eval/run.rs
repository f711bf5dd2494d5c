//! `parchin eval run`: an agent on labelled cases, for each model and effort.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parchin_eval::runner::{self, Evaluated, Options};

use super::options::{self, Common, parse_duration};
use super::show;
use crate::commands::serve;
use crate::output::Format;
use crate::progress::Progress;
use crate::setup::PolicyOption;

#[derive(clap::Args)]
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
    #[command(flatten)]
    policy: PolicyOption,
    /// The agent's command line
    #[arg(last = true, required = true, value_name = "AGENT")]
    agent: Vec<String>,
}

pub fn run(args: &Args, format: Format) -> Result<ExitCode> {
    let options = Options {
        cases: args.cases.clone(),
        agent: args.agent.clone(),
        models: args.model.clone(),
        efforts: args.effort.clone(),
        no_rewrite: args.no_rewrite,
        settings: args.common.settings(),
        jobs: args.jobs,
        timeout: args.timeout,
        keep_alive: args.keep_alive,
        unattended: args.unattended,
        resume: args.resume,
        retry_failed: args.retry_failed,
    };
    let cases = runner::read_cases(&options)?;
    if let Some(csv) = args.csv.as_ref().and_then(|csv| csv.canonicalize().ok()) {
        ensure!(csv != args.cases.canonicalize()?, "`--csv` names the case file; choose another");
    }
    let guard = args.policy.guard()?;
    let runtime = serve::runtime()?;
    let evaluated = runtime.block_on(runner::evaluate(
        &options,
        guard,
        cases,
        serve::stop_signal,
        &mut Progress::new(),
    ));
    runtime.shutdown_timeout(Duration::from_secs(1));

    let Evaluated { run, rows, sheet, error } = evaluated?;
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
    error.map_or(Ok(()), Err)?;
    let has_answers = rows.iter().any(|row| row.failure.is_none());
    let is_met = args.common.target.is_none() || run.figures.is_reached();
    let is_fine = run.figures.unfinished.is_none() && has_answers && is_met;
    Ok(if is_fine { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
