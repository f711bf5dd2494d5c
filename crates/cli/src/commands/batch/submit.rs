//! `parchin batch submit`. Nothing is sent until every line has been checked and reserved for.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail, ensure};
use parchin::model::Batch;
use parchin::{Guard, Store};
use parchin_core::money::Usd;
use parchin_eval::cases::{self, Case};
use parchin_eval::run::lock;
use parchin_eval::saved::{Combination, Mode, Run, Shelf};
use parchin_proxy::batch::{self, Client, Line};
use parchin_proxy::wire::{Api, Defaults};
use serde_json::json;

use super::job::{Job, Lines, Part};
use crate::commands::eval::run::options::{Common, parse_word};
use crate::output::{Format, count};
use crate::progress::Progress;
use crate::setup::{self, PolicyOption};

const MAX_INSTRUCTIONS: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Args {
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

pub async fn run(
    args: &Args,
    store: Store,
    policy: Option<&Path>,
    format: Format,
) -> Result<ExitCode> {
    let mut cases = cases::read(&args.cases)?;
    let common = &args.common;
    ensure!(
        cases[0].labels.is_some()
            || common.scorer.is_command()
            || (common.target.is_none() && common.floor.is_none() && cases[0].floor.is_none()),
        "{} has no labels to score by; add a `labels` column",
        args.cases.display()
    );
    let (api, lines) = prepare(args, &cases)?;
    let parts = batch::split(lines.iter().map(|line| line.text.len()));
    let worst: Vec<_> = lines.iter().map(|line| line.worst).collect();
    let source = PolicyOption { policy: policy.map(Into::into) }.source(&store)?;
    let (shelf, guard) = (Shelf::new(store.home()), Guard::new(store, &source)?);
    let mut batch = Batch {
        provider: args.provider.clone(),
        api: api.path().into(),
        model: lines[0].model.clone(),
        sent: jiff::Timestamp::now(),
        shares: guard.batch_shares(&parts)?,
        ..Batch::default()
    };
    let reserved = guard.batch_cost(&batch, &worst).ok();
    if args.dry_run {
        let found = json!({"requests": lines.len(), "batches": parts.len(), "most_usd": reserved});
        let (requests, most) = (count(lines.len() as u64), reserved.map(Usd::pretty));
        let cost = most.map_or("have no price".into(), |most| format!("cost at most {most}"));
        let files =
            if parts.len() == 1 { "one batch".into() } else { format!("{} batches", parts.len()) };
        format.print(&found, || format!("{requests} requests fit {files}, and {cost}."))?;
        return Ok(ExitCode::SUCCESS);
    }

    let client = Client::new(&guard, &args.provider)?;
    let figures = common.figures(&args.cases, &mut cases).await?;
    let simulated = common.is_simulated(client.seems_simulated());
    let name = common.name.as_deref().unwrap_or("one-shot");
    let mut run = Run::new(name, &cases::digest(&cases), simulated, figures);
    (run.mode, run.figures.unfinished) = (Mode::Batch, Some("it is not collected".into()));
    batch.session = setup::named_session().unwrap_or_else(|| run.id.clone());
    batch.caller = client.caller().name.clone();
    let effort = lines[0].effort.clone();
    let effort =
        if lines.iter().all(|line| line.effort == effort) { effort } else { Some("mixed".into()) };
    let mut job = Job {
        id: run.id.clone(),
        combination: Combination { model: Some(batch.model.clone()), effort },
        batch,
        parts: parts.into_iter().map(|lines| Part { lines, ..Part::default() }).collect(),
        reserved,
        origin: client.origin(),
        folder: std::env::current_dir()?,
        policy: policy.and(source.file),
        scorer: common.scorer.clone(),
        has_target: common.target.is_some(),
        is_collected: false,
    };
    let saved = Lines { cases, worst };
    saved.save(&shelf, &job.id)?;
    let _lock = lock(&shelf, &job.id)?;
    job.save(&shelf)?;
    shelf.save(&run)?;

    let sent = match guard.reserve_batch(&job.batch, &saved.worst, common.max_usd.0)? {
        Some(refusal) => Err(anyhow!("{}", refusal.reason.trim_end_matches('.'))),
        None => send(&mut job, &shelf, &client, lines).await,
    };
    if let Err(error) = sent {
        if job.parts.iter().any(|part| part.input.is_some()) {
            bail!(
                "{error:#}. Some of the job may be running, so its budget stays reserved. `parchin \
                 batch collect {}` finds out, and lists the cases to send again",
                job.id
            );
        }
        for share in &job.batch.shares {
            guard.settle_batch(&job.batch, share, &[], &[])?;
        }
        std::fs::remove_dir_all(shelf.folder(&job.id)?)?;
        bail!("{error:#}. No batch was started");
    }
    format.print(&job.json(), || job.describe())?;
    Ok(ExitCode::SUCCESS)
}

/// A line for each case, all for one API and one model.
fn prepare(args: &Args, cases: &[Case]) -> Result<(Api, Vec<Line>)> {
    let instructions = args.instructions.as_ref();
    let instructions =
        instructions.map(|file| parchin::read_text(file, MAX_INSTRUCTIONS)).transpose()?;
    let instructions = instructions.map(|text| text.replace("\r\n", "\n"));
    let defaults = Defaults {
        model: args.model.as_deref(),
        effort: args.effort.as_deref(),
        instructions: instructions.as_deref(),
        max_output: args.max_output_tokens,
    };
    let (mut first, mut lines, mut mistakes) = (None, Vec::new(), Vec::new());
    let (mut progress, total) = (Progress::new(), count(cases.len() as u64));
    for (done, case) in cases.iter().enumerate() {
        progress.show(|| format!("Checked {} of {total} requests", count(done as u64)));
        let line = api_of(args, case).and_then(|api| {
            let body =
                case.fields.get("body").filter(|body| body.is_object() || case.input.is_empty());
            let line = Line::new(&case.id, api, body.cloned(), &case.input, &defaults)?;
            let (its_api, model) = first
                .get_or_insert_with(|| (api, defaults.model.unwrap_or(&line.model).to_owned()));
            if (*its_api, &*model) != (api, &line.model) {
                return Err(format!(
                    "it is for {} at /v1/{}, and the job for {model} at /v1/{}; a batch has one \
                     model and one API, so split the file",
                    line.model,
                    api.path(),
                    its_api.path()
                ));
            }
            Ok(line)
        });
        match line {
            Ok(line) => lines.push(line),
            Err(what) => mistakes.push((case.line, what)),
        }
    }
    match first.filter(|_| mistakes.is_empty()) {
        Some((api, _)) => Ok((api, lines)),
        None => Err(cases::Error::Rows(args.cases.clone(), mistakes).into()),
    }
}

fn api_of(args: &Args, case: &Case) -> Result<Api, String> {
    let body = case.fields.get("body").filter(|body| body.is_object());
    let is_chat = args.chat || body.is_some_and(|body| body["messages"].is_array());
    let Some(url) = body.and_then(|_| case.column("url")) else {
        return Ok(if is_chat { Api::CHAT } else { Api::RESPONSES });
    };
    let apis = || Api::all().filter(|api| api.batching().is_some());
    let url_of = |api: &Api| format!("/v1/{}", api.path());
    apis().find(|api| url_of(api) == url).ok_or_else(|| {
        let urls: Vec<_> = apis().map(|api| url_of(&api)).collect();
        format!("its `url` must be {}", urls.join(" or "))
    })
}

async fn send(job: &mut Job, shelf: &Shelf, client: &Client, lines: Vec<Line>) -> Result<()> {
    let (mut texts, parts) = (lines.into_iter().map(|line| line.text), job.parts.len());
    for at in 0..parts {
        let (name, size) = (format!("{}-{}", job.id, at + 1), job.parts[at].lines.len());
        if parts > 1 {
            eprintln!("parchin: sending batch {} of {parts}", at + 1);
        }
        let file = client.upload(&name, texts.by_ref().take(size)).await?;
        job.parts[at].input = Some(file.clone());
        job.save(shelf)?;
        let created = client.create(&file, &job.batch.api, &job.id).await;
        if created.as_ref().is_err_and(|error| !error.may_have_worked())
            && client.delete(&file).await.is_ok()
        {
            job.parts[at].input = None;
        }
        job.parts[at].remote = created.as_ref().ok().cloned();
        job.save(shelf)?;
        created?;
    }
    Ok(())
}
