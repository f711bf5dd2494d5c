//! `parchin batch`: one-shot cases through OpenAI's Batch API, within the budgets.
//!
//! A job is a saved run. It notes each step before it takes the next, so that any command can be
//! repeated after a crash, and nothing is sent, charged or lost twice.

mod collect;
mod job;
mod submit;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use parchin::Store;
use parchin_eval::saved::Shelf;

use self::job::Job;
use super::serve;
use crate::output::Format;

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
    Submit(Box<submit::Args>),
    /// Show how far a job has got, or every job that is not collected
    Status(Which),
    /// Fetch a job's results, charge and score them, and delete the provider's files
    Collect(collect::Args),
    /// Stop a job. What has run is billed, and is still to be collected
    Cancel(Which),
}

#[derive(clap::Args)]
struct Which {
    /// The job's id, if more than one is not collected
    job: Option<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (store, policy) = (Store::open_default()?, args.policy.as_deref());
    serve::runtime()?.block_on(async {
        match &args.command {
            Command::Submit(own) => submit::run(own, store, policy, args.format).await,
            Command::Collect(own) => collect::run(own, store, policy, args.format).await,
            Command::Status(which) => status(args, store, which.job.as_deref()).await,
            Command::Cancel(which) => cancel(args, store, which.job.as_deref()).await,
        }
    })
}

async fn status(args: &Args, store: Store, id: Option<&str>) -> Result<ExitCode> {
    let shelf = Shelf::new(store.home());
    let mut jobs = match id {
        Some(id) => vec![Job::load(&shelf, id)?],
        None => Job::open_ones(&shelf)?,
    };
    for job in jobs.iter_mut().filter(|job| !job.has_ended()) {
        let client = job.client(&job.guard(store.clone(), args.policy.as_deref())?)?;
        job.refresh(&client).await.with_context(|| format!("cannot ask about {}", job.id))?;
    }
    let text = || match jobs.is_empty() {
        true => "No batch is waiting to be collected.".into(),
        false => jobs.iter().map(Job::describe).collect::<Vec<_>>().join("\n\n"),
    };
    args.format.print(&jobs.iter().map(Job::json).collect::<Vec<_>>(), text)?;
    Ok(ExitCode::SUCCESS)
}

async fn cancel(args: &Args, store: Store, id: Option<&str>) -> Result<ExitCode> {
    let mut job = Job::choose(&Shelf::new(store.home()), id)?;
    let client = job.client(&job.guard(store, args.policy.as_deref())?)?;
    job.refresh(&client).await?;
    for remote in job.parts.iter_mut().filter_map(|part| part.remote.as_mut()) {
        if !remote.has_ended() && remote.status != "cancelling" {
            *remote = client.cancel(&remote.id).await?;
        }
    }
    args.format.print(&job.json(), || job.describe())?;
    Ok(ExitCode::SUCCESS)
}
