//! `parchin batch`: one-shot cases through OpenAI's Batch API, within the budgets.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use parchin::{Guard, Store};
use parchin_core::json;
use parchin_core::money::Usd;
use parchin_eval::batch::{self, Collected, Job, Options, Part, Submission};
use parchin_eval::saved::SavedRuns;
use parchin_eval::scoring::Scorer;
use parchin_proxy::batch::Remote;
use serde_json::{Value, json};

use super::eval::options::{Common, parse_word};
use super::eval::show;
use super::serve;
use crate::output::{self, Format, count, table};
use crate::progress::Progress;
use crate::setup::{self, PolicyOption};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Use this policy file as it stands. Default: the one that the job was submitted under
    #[arg(long, value_name = "FILE", global = true)]
    policy: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check the cases, reserve the most that they can cost, and send them
    Submit(Box<SubmitArgs>),
    /// Show how far a job has got, or every job that is not collected
    Status(Which),
    /// Fetch a job's results, charge and score them, and delete the provider's files
    Collect(CollectArgs),
    /// Stop a job. What has run is billed, and is still to be collected
    Cancel(Which),
}

#[derive(clap::Args)]
struct Which {
    /// The job's id, if more than one is not collected
    job: Option<String>,
}

#[derive(clap::Args)]
struct SubmitArgs {
    /// Cases as for `eval run`, or the Batch API's own lines with `custom_id` and `body`
    cases: PathBuf,
    /// The model, unless each body names it
    #[arg(long, value_name = "MODEL", value_parser = parse_word)]
    model: Option<String>,
    /// The reasoning effort
    #[arg(long, value_name = "EFFORT", value_parser = parse_word)]
    effort: Option<String>,
    /// A file with the instructions that come before each input
    #[arg(long, value_name = "FILE")]
    instructions: Option<PathBuf>,
    /// The output cap of a request that has none. It bounds what is reserved
    #[arg(long, value_name = "N", default_value_t = 4_000, value_parser = clap::value_parser!(u64).range(16..=10_000_000))]
    max_output_tokens: u64,
    /// Use Chat Completions in place of Responses, where a line names no `url`
    #[arg(long)]
    chat: bool,
    /// The provider's name in the policy
    #[arg(long, value_name = "NAME", default_value = "openai")]
    provider: String,
    #[command(flatten)]
    common: Common,
    /// Check the cases and price them, but reserve and send nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
struct CollectArgs {
    /// The job's id, if more than one is not collected
    job: Option<String>,
    /// Wait until the provider has finished
    #[arg(long)]
    wait: bool,
    /// Score with this, in place of the scorer that was named at submission
    #[arg(long, value_name = "SCORER")]
    scorer: Option<Scorer>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let store = Store::open_default()?;
    serve::runtime()?.block_on(async {
        match &args.command {
            Command::Submit(own) => submit(args, store, own).await,
            Command::Collect(own) => collect(args, store, own).await,
            Command::Status(which) => status(args, store, which.job.as_deref()).await,
            Command::Cancel(which) => cancel(args, store, which.job.as_deref()).await,
        }
    })
}

async fn submit(args: &Args, store: Store, own: &SubmitArgs) -> Result<ExitCode> {
    let source = PolicyOption { policy: args.policy.clone() }.source(&store)?;
    let guard = Guard::new(store, &source)?;
    let options = Options {
        cases: &own.cases,
        model: own.model.as_deref(),
        effort: own.effort.as_deref(),
        instructions: own.instructions.as_deref(),
        max_output: own.max_output_tokens,
        is_chat: own.chat,
        provider: &own.provider,
        settings: &own.common.settings(),
        session: setup::named_session(),
        policy: source.file.filter(|_| args.policy.is_some()),
    };
    let submission = Submission::new(options, &guard, &mut Progress::new())?;
    if own.dry_run {
        let ((requests, batches), most) = (submission.size(), submission.most_usd());
        let found = json!({"requests": requests, "batches": batches, "most_usd": most});
        let (requests, most) = (count(requests as u64), most.map(Usd::pretty));
        let cost = most.map_or("have no price".into(), |most| format!("cost at most {most}"));
        let files = if batches == 1 { "one batch".into() } else { format!("{batches} batches") };
        args.format.print(&found, || format!("{requests} requests fit {files}, and {cost}."))?;
    } else {
        let job = submission.send(&mut Progress::new()).await?;
        args.format.print(&as_json(&job), || describe(&job))?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn collect(args: &Args, store: Store, own: &CollectArgs) -> Result<ExitCode> {
    let (id, policy, scorer) = (own.job.as_deref(), args.policy.as_deref(), own.scorer.as_ref());
    let (job, collected) =
        batch::collect(store, id, policy, own.wait, scorer, &mut Progress::new()).await?;
    let Some(Collected { run, rows, sheet, tally, stray, retry }) = collected else {
        args.format.print(&as_json(&job), || describe(&job))?;
        eprintln!("parchin: the job has not ended. Collect it later, or add `--wait`.");
        return Ok(ExitCode::FAILURE);
    };
    let mut all = show::json(&run, &sheet);
    (all["lines"], all["stray_lines"]) = (json!(tally), stray.into());
    all["retry"] = json!(retry.as_ref().map(|path| path.to_string_lossy()));
    all["files_at_provider"] = json!(job.files());
    args.format.print(&all, || {
        let counts = tally.iter().map(|(word, ids)| format!("{} {word}", count(ids.len() as u64)));
        let mut lines = vec![show::text(&run, &rows, &sheet)];
        lines.push(format!("Lines: {}.", counts.collect::<Vec<_>>().join(", ")));
        if stray > 0 {
            lines.push(format!("Left out {stray} results that match no open case."));
        }
        lines.extend(retry.iter().map(|file| format!("Cases with no answer: {}", file.display())));
        lines.extend(job.files().is_empty().then(|| "The provider's files are deleted.".into()));
        lines.join("\n")
    })?;
    let is_met = !job.has_target || run.figures.is_reached();
    let is_fine = retry.is_none() && job.files().is_empty() && is_met;
    Ok(if is_fine { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn status(args: &Args, store: Store, id: Option<&str>) -> Result<ExitCode> {
    let saved_runs = SavedRuns::new(store.home());
    let mut jobs = match id {
        Some(id) => vec![Job::load(&saved_runs, id)?],
        None => Job::open_ones(&saved_runs)?,
    };
    for job in jobs.iter_mut().filter(|job| !job.has_ended()) {
        let client = job.client(&job.guard(store.clone(), args.policy.as_deref())?)?;
        job.refresh(&client).await.with_context(|| format!("cannot ask about {}", job.id))?;
    }
    let text = || match jobs.is_empty() {
        true => "No batch is waiting to be collected.".into(),
        false => jobs.iter().map(describe).collect::<Vec<_>>().join("\n\n"),
    };
    args.format.print(&jobs.iter().map(as_json).collect::<Vec<_>>(), text)?;
    Ok(ExitCode::SUCCESS)
}

async fn cancel(args: &Args, store: Store, id: Option<&str>) -> Result<ExitCode> {
    let mut job = Job::choose(&SavedRuns::new(store.home()), id)?;
    let client = job.client(&job.guard(store, args.policy.as_deref())?)?;
    job.cancel(&client).await?;
    args.format.print(&as_json(&job), || describe(&job))?;
    Ok(ExitCode::SUCCESS)
}

fn state(job: &Job) -> &'static str {
    match (job.is_collected, job.is_running()) {
        (true, _) => "collected",
        (false, true) => "running",
        (false, false) => "ready",
    }
}

fn as_json(job: &Job) -> Value {
    json!({
        "id": job.id,
        "state": state(job),
        "model": job.batch.model,
        "requests": job.progress().1,
        "done": job.progress().0,
        "reserved_usd": job.reserved.filter(|_| !job.is_collected),
        "batches": job.remotes().map(json::to_raw).collect::<Vec<_>>(),
        "files_at_provider": job.files(),
    })
}

fn describe(job: &Job) -> String {
    let rows = job.parts.iter().map(|Part { lines, remote, .. }| {
        let counts = remote.as_ref().and_then(|it| it.request_counts).unwrap_or_default();
        let cause = remote.as_ref().and_then(Remote::cause).map(|why| format!(": {why}"));
        let status = remote.as_ref().map_or("not sent", |remote| &remote.status);
        [
            remote.as_ref().map_or("-", |remote| &remote.id).to_owned(),
            count(lines.len() as u64),
            count(counts.completed),
            count(counts.failed),
            format!("{status}{}", cause.unwrap_or_default()),
        ]
    });
    let (id, sent) = (&job.id, output::time(job.batch.sent));
    let mut lines = vec![
        format!("{id} is {}: {}, sent {sent}", state(job), job.combination),
        table(["BATCH", "REQUESTS", "COMPLETED", "FAILED", "STATUS"], rows),
    ];
    if let Some(usd) = job.reserved.filter(|_| !job.is_collected) {
        lines.push(format!("{} is reserved until it is collected.", usd.pretty()));
    }
    if !job.files().is_empty() {
        lines.push(format!(
            "The requests and their results stay in files at {} until `parchin batch collect \
                 {id}` deletes them.",
            job.origin
        ));
    }
    lines.join("\n")
}
