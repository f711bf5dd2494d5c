//! Submitting a job. Nothing is sent until every line has been checked and reserved for.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use parchin::Guard;
use parchin::model::Batch;
use parchin_core::money::{Usage, Usd};
use parchin_proxy::batch::{self, Client, Line};
use parchin_proxy::wire::{Api, CHAT, Defaults, RESPONSES};

use super::job::{Job, LINES_FILE, Lines, Part};
use crate::Progress;
use crate::cases::{self, Case};
use crate::report::count;
use crate::run::lock;
use crate::saved::{Combination, Mode, Run, SavedRuns};
use crate::scoring::Settings;

const MAX_INSTRUCTIONS: usize = 4 << 20;

/// What to submit, and where.
pub struct Options<'a> {
    /// The file of cases.
    pub cases: &'a Path,
    /// The model, unless each body names it.
    pub model: Option<&'a str>,
    /// The reasoning effort.
    pub effort: Option<&'a str>,
    /// A file with the instructions that come before each input.
    pub instructions: Option<&'a Path>,
    /// The output cap of a request that has none.
    pub max_output: u64,
    /// Use Chat Completions in place of Responses, where a line names no `url`.
    pub is_chat: bool,
    /// The provider's name in the policy.
    pub provider: &'a str,
    /// The cap and the scoring.
    pub settings: &'a Settings,
    /// The session to charge. By default the job has its own.
    pub session: Option<String>,
    /// The policy file to collect it under, if one was named.
    pub policy: Option<PathBuf>,
}

/// Cases that are checked and priced. Nothing is reserved or sent yet.
pub struct Submission<'a> {
    options: Options<'a>,
    guard: &'a Guard,
    cases: Vec<Case>,
    lines: Vec<Line>,
    parts: Vec<Range<usize>>,
    worst: Vec<Usage>,
    batch: Batch,
}

impl<'a> Submission<'a> {
    /// Reads the cases, and makes a request of each.
    pub fn new(
        options: Options<'a>,
        guard: &'a Guard,
        progress: &mut dyn Progress,
    ) -> Result<Self> {
        let (cases, settings) = (cases::read(options.cases)?, options.settings);
        ensure!(
            cases[0].labels.is_some()
                || settings.scorer.is_command()
                || (settings.target.is_none()
                    && settings.floor.is_none()
                    && cases[0].floor.is_none()),
            "{} has no labels to score by; add a `labels` column",
            options.cases.display()
        );
        let (api, lines) = prepare(&options, &cases, progress)?;
        let parts = batch::split(lines.iter().map(|line| line.text.len()));
        let worst: Vec<_> = lines.iter().map(|line| line.worst).collect();
        let batch = Batch {
            provider: options.provider.into(),
            api: api.path.into(),
            model: lines[0].model.clone(),
            sent: jiff::Timestamp::now(),
            shares: guard.batch_shares(&parts)?,
            ..Batch::default()
        };
        Ok(Self { options, guard, cases, lines, parts, worst, batch })
    }

    /// How many requests it has, and how many batches they need.
    pub fn size(&self) -> (usize, usize) {
        (self.lines.len(), self.parts.len())
    }

    /// The most that it can cost, if it has a price.
    pub fn most_usd(&self) -> Option<Usd> {
        self.guard.batch_cost(&self.batch, &self.worst).ok()
    }

    /// Saves the job, reserves the most that it can cost, and sends it.
    pub async fn send(self, progress: &mut dyn Progress) -> Result<Job> {
        let reserved = self.most_usd();
        let Self { options, guard, mut cases, lines, parts, worst, mut batch } = self;
        let (saved_runs, settings) = (SavedRuns::new(guard.store().home()), options.settings);
        let client = Client::new(guard, options.provider)?;
        let figures = settings.figures(options.cases, &mut cases, progress).await?;
        let simulated = settings.is_simulated.unwrap_or(client.seems_simulated());
        let name = settings.name.as_deref().unwrap_or("one-shot");
        let mut run = Run::new(name, &cases::digest(&cases), simulated, figures);
        (run.mode, run.figures.unfinished) = (Mode::Batch, Some("it is not collected".into()));
        batch.session = options.session.unwrap_or_else(|| run.id.clone());
        batch.caller = client.caller().name.clone();
        let is_mixed = lines.iter().any(|line| line.effort != lines[0].effort);
        let effort = if is_mixed { Some("mixed".into()) } else { lines[0].effort.clone() };
        let mut job = Job {
            id: run.id.clone(),
            combination: Combination { model: Some(batch.model.clone()), effort },
            batch,
            parts: parts.into_iter().map(|lines| Part { lines, ..Part::default() }).collect(),
            reserved,
            origin: client.origin(),
            folder: std::env::current_dir()?,
            policy: options.policy,
            scorer: settings.scorer.clone(),
            has_target: settings.target.is_some(),
            is_collected: false,
        };
        let saved = Lines { cases, worst };
        saved_runs.write(&job.id, LINES_FILE, &serde_json::to_vec(&saved)?)?;
        let _lock = lock(&saved_runs, &job.id)?;
        job.save(&saved_runs)?;
        saved_runs.save(&run)?;

        let sent = match guard.reserve_batch(&job.batch, &saved.worst, settings.max_usd)? {
            Some(refusal) => Err(anyhow!("{}", refusal.reason.trim_end_matches('.'))),
            None => send(&mut job, &saved_runs, &client, lines, progress).await,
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
            std::fs::remove_dir_all(saved_runs.folder(&job.id)?)?;
            bail!("{error:#}. No batch was started");
        }
        Ok(job)
    }
}

/// A line for each case, all for one API and one model.
fn prepare(
    options: &Options,
    cases: &[Case],
    progress: &mut dyn Progress,
) -> Result<(&'static Api, Vec<Line>)> {
    let instructions =
        options.instructions.map(|file| parchin::read_text(file, MAX_INSTRUCTIONS)).transpose()?;
    let instructions = instructions.map(|text| text.replace("\r\n", "\n"));
    let defaults = Defaults {
        model: options.model,
        effort: options.effort,
        instructions: instructions.as_deref(),
        max_output: options.max_output,
    };
    let (mut first, mut lines, mut mistakes) = (None, Vec::new(), Vec::new());
    let total = count(cases.len() as u64);
    for (done, case) in cases.iter().enumerate() {
        progress.update(&|| format!("Checked {} of {total} requests", count(done as u64)));
        let line = api_of(options, case).and_then(|api| {
            let body =
                case.fields.get("body").filter(|body| body.is_object() || case.input.is_empty());
            let line = Line::new(&case.id, api, body.cloned(), &case.input, &defaults)?;
            let (its_api, model) = first
                .get_or_insert_with(|| (api, defaults.model.unwrap_or(&line.model).to_owned()));
            if (its_api.path, &*model) != (api.path, &line.model) {
                return Err(format!(
                    "it is for {} at /v1/{}, and the job for {model} at /v1/{}; a batch has one \
                     model and one API, so split the file",
                    line.model, api.path, its_api.path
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
        None => Err(cases::Error::Rows(options.cases.into(), mistakes).into()),
    }
}

fn api_of(options: &Options, case: &Case) -> Result<&'static Api, String> {
    let body = case.fields.get("body").filter(|body| body.is_object());
    let is_chat = options.is_chat || body.is_some_and(|body| body["messages"].is_array());
    let Some(url) = body.and_then(|_| case.column("url")) else {
        return Ok(if is_chat { &CHAT } else { &RESPONSES });
    };
    let apis = || Api::all().filter(|api| api.batching.is_some());
    let url_of = |api: &Api| format!("/v1/{}", api.path);
    apis().find(|api| url_of(api) == url).ok_or_else(|| {
        let urls: Vec<_> = apis().map(url_of).collect();
        format!("its `url` must be {}", urls.join(" or "))
    })
}

async fn send(
    job: &mut Job,
    saved_runs: &SavedRuns,
    client: &Client,
    lines: Vec<Line>,
    progress: &mut dyn Progress,
) -> Result<()> {
    let (mut texts, parts) = (lines.into_iter().map(|line| line.text), job.parts.len());
    for at in 0..parts {
        let (name, size) = (format!("{}-{}", job.id, at + 1), job.parts[at].lines.len());
        if parts > 1 {
            progress.warn(&format!("sending batch {} of {parts}", at + 1));
        }
        let file = client.upload(&name, texts.by_ref().take(size)).await?;
        job.parts[at].input = Some(file.clone());
        job.save(saved_runs)?;
        let created = client.create(&file, &job.batch.api, &job.id).await;
        if created.as_ref().is_err_and(|error| !error.may_have_worked())
            && client.delete(&file).await.is_ok()
        {
            job.parts[at].input = None;
        }
        job.parts[at].remote = created.as_ref().ok().cloned();
        job.save(saved_runs)?;
        created?;
    }
    Ok(())
}
