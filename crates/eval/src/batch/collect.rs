//! Collecting a job: fetch, charge, delete, score.
//!
//! The provider's files are deleted only once a copy is on the disk and the lines are charged.
//! Everything after that works from the copy, so collecting again needs no provider.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parchin::model::{Basis, Ending, Spent, Used};
use parchin::{Guard, Store};
use parchin_core::money::{Lifetime, Usage, Usd};
use parchin_proxy::batch::{Client, Outcome, Remote, read_result};
use parchin_proxy::wire::Api;
use serde_json::json;

use super::job::{Job, LINES_FILE, Lines, Part, read};
use crate::Progress;
use crate::cases::Case;
use crate::report::count;
use crate::run::{self, Row, lock};
use crate::saved::{Accuracy, Run, SavedRuns};
use crate::scoring::{self, Scorer};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How often in a row the provider may fail to answer while a job is waited for.
const MOST_FAILURES: u32 = 10;

/// A job's results, charged, scored and saved.
pub struct Collected {
    /// Its figures.
    pub run: Run<Accuracy>,
    /// Its rows.
    pub rows: Vec<Row>,
    /// The file with its rows for a spreadsheet.
    pub sheet: PathBuf,
    /// The ids of the cases, by what became of them.
    pub tally: BTreeMap<&'static str, Vec<String>>,
    /// How many of the provider's results match no open case.
    pub stray: u64,
    /// A case file of those that have no answer, if any has none.
    pub retry: Option<PathBuf>,
}

/// What became of each line, and what it used. Both are `None` for one that was never sent.
#[derive(Default)]
struct Results {
    outcomes: Vec<Option<Outcome>>,
    endings: Vec<Option<Ending>>,
    /// Lines of the provider's files that cannot be read, repeat an id, or have none of ours.
    stray: u64,
}

/// Collects the job `id`, or the only open one. It has no results yet if it is still running and
/// `wait` is false. `policy` and `scorer` take the place of those that it was submitted with.
///
/// The process changes to the folder in which the job was submitted, unless `scorer` is given.
pub async fn collect(
    store: Store,
    id: Option<&str>,
    policy: Option<&Path>,
    wait: bool,
    scorer: Option<&Scorer>,
    progress: &mut dyn Progress,
) -> Result<(Job, Option<Collected>)> {
    let saved_runs = SavedRuns::new(store.home());
    let id = Job::choose(&saved_runs, id)?.id;
    let _lock = lock(&saved_runs, &id)?;
    let (mut job, folder) = (Job::load(&saved_runs, &id)?, saved_runs.folder(&id)?);
    let guard = job.guard(store, policy)?;
    let client = (!job.files().is_empty()).then(|| job.client(&guard)).transpose()?;
    if let Some(client) = &client {
        follow(&mut job, client, wait, progress).await?;
        if job.is_running() {
            return Ok((job, None));
        }
        fetch(&mut job, &saved_runs, client, progress).await?;
    }
    let Lines { mut cases, worst } = read(&folder.join(LINES_FILE))?;
    let results = join(&job, &folder, &cases, &worst)?;
    let spent = settle(&guard, &job, &worst, &results, progress)?;
    if let Some(client) = &client {
        clear(&mut job, &saved_runs, client, progress).await?;
    }

    let mut run: Run<Accuracy> = saved_runs.load(&id)?;
    match scorer {
        Some(scorer) => {
            run.figures.scorer = (*scorer != Scorer::Exact).then(|| scorer.to_string());
            run.figures.floor = scoring::run_floor(None, scorer, &mut cases, progress).await?;
            job.scorer = scorer.clone();
        }
        // A command may name its files from where it was given.
        None if job.folder.is_dir() => std::env::set_current_dir(&job.folder)?,
        None => {}
    }
    let again = || format!("the results are safe; score them with `parchin batch collect {id}`");
    let rows = score(&job, &run, &cases, &results, &spent, progress).await.with_context(again)?;
    run.figures.sum_up(std::slice::from_ref(&job.combination), &rows);
    run.figures.spent = spent.iter().flatten().map(|spent| spent.charged).sum();
    let unsent = (cases.len() - rows.len()) as u64;
    run.figures.unfinished = (unsent > 0).then(|| format!("{} cases were not sent", count(unsent)));
    let sheet = run::save(&saved_runs, &run, &rows)?;
    let retry = save_unanswered(&saved_runs, &id, &cases, &results)?;
    job.is_collected = true;
    job.save(&saved_runs)?;

    let (tally, stray) = (tally(&cases, &results), results.stray);
    Ok((job, Some(Collected { run, rows, sheet, tally, stray, retry })))
}

/// Asks how the job stands, and with `wait`, asks until it has ended.
async fn follow(
    job: &mut Job,
    client: &Client,
    wait: bool,
    progress: &mut dyn Progress,
) -> Result<()> {
    let (mut pause, mut failures) = (Duration::from_millis(250), 0);
    loop {
        let mut asked = Duration::ZERO;
        match job.refresh(client).await {
            Ok(()) if !wait || !job.is_running() => return Ok(()),
            Ok(()) => failures = 0,
            Err(error) => match error.pause().filter(|_| wait && failures < MOST_FAILURES) {
                Some(pause) => (asked, failures) = (pause, failures + 1),
                None => return Err(error.into()),
            },
        }
        let (started, (done, total)) = (Instant::now(), job.progress());
        while started.elapsed() < pause.max(asked) {
            tokio::time::sleep(Duration::from_millis(250)).await;
            progress
                .update(&|| format!("The provider has run {} of {}", count(done), count(total)));
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

fn copy_name(word: &str, part: usize) -> String {
    format!("{word}-{}.jsonl", part + 1)
}

async fn fetch(
    job: &mut Job,
    saved_runs: &SavedRuns,
    client: &Client,
    progress: &mut dyn Progress,
) -> Result<()> {
    let folder = saved_runs.folder(&job.id)?;
    for at in 0..job.parts.len() {
        let part = &job.parts[at];
        for (word, file) in part.results().filter(|_| !part.is_fetched) {
            let mut copy = tempfile::NamedTempFile::new_in(&folder)?;
            if !client
                .download(file, &mut copy)
                .await
                .with_context(|| format!("cannot fetch {file}"))?
            {
                progress.warn(&format!("the provider no longer has the job's {word} file"));
            }
            copy.as_file().sync_all()?;
            copy.persist(folder.join(copy_name(word, at)))?;
        }
        job.parts[at].is_fetched = true;
        job.save(saved_runs)?;
    }
    Ok(())
}

/// Matches results to cases by `custom_id`, since they come in any order.
fn join(job: &Job, folder: &Path, cases: &[Case], worst: &[Usage]) -> Result<Results> {
    let api = Api::at(&job.batch.api).context("the job names no API")?;
    let places: HashMap<_, _> = cases.iter().zip(0..).map(|(case, at)| (&*case.id, at)).collect();
    let writes = |id: &str| match places.get(id).and_then(|at: &usize| worst.get(*at)) {
        Some(usage) if usage.cache_write_long > 0 => Lifetime::Long,
        _ => Lifetime::Short,
    };
    let mut all = Results::default();
    all.outcomes.resize(cases.len(), None);
    all.endings.resize(cases.len(), None);
    for (number, part) in job.parts.iter().enumerate() {
        let Some(remote) = &part.remote else { continue };
        for (word, _) in part.results() {
            let path = folder.join(copy_name(word, number));
            let unread = || format!("cannot read {}", path.display());
            for line in BufReader::new(File::open(&path).with_context(unread)?).split(b'\n') {
                let line = line.with_context(unread)?;
                let result = read_result(&line, api, writes).and_then(|(id, outcome, ending)| {
                    let at = *places.get(&*id).filter(|at| part.lines.contains(at))?;
                    all.outcomes[at].is_none().then_some((at, outcome, ending))
                });
                match result {
                    Some((at, outcome, ending)) => {
                        (all.outcomes[at], all.endings[at]) = (Some(outcome), Some(ending));
                    }
                    None => all.stray += u64::from(!line.trim_ascii().is_empty()),
                }
            }
        }
        account_for_the_rest(part, remote, &mut all);
    }
    Ok(all)
}

/// A line with no result is charged its worst case, unless the provider's own count of what it
/// completed shows that it cannot have been billed.
fn account_for_the_rest(part: &Part, remote: &Remote, all: &mut Results) {
    let endings = all.endings[part.lines.clone()].iter().flatten();
    let seen = endings.filter(|ending| !matches!(ending.used, Used::Nothing)).count() as u64;
    let unknown = if remote.status == "failed" { 0 } else { u64::MAX };
    let may_be_billed = remote.request_counts.map_or(unknown, |counts| counts.completed) > seen;
    let outcome = match (remote.status.as_str(), remote.cause()) {
        _ if may_be_billed => Outcome::Missing,
        ("failed", cause) => Outcome::Failed(cause.unwrap_or("the whole batch failed".into())),
        ("expired", _) => Outcome::Expired,
        ("cancelled", _) => Outcome::Cancelled,
        _ => Outcome::Missing,
    };
    let used = Used::Open("a batch line has no result, and may have been billed");
    let ending =
        may_be_billed.then(|| Ending { used, error: Some("missing"), ..Ending::default() });
    for at in part.lines.clone() {
        if all.outcomes[at].is_none() {
            (all.outcomes[at], all.endings[at]) = (Some(outcome.clone()), ending.clone());
        }
    }
}

fn settle(
    guard: &Guard,
    job: &Job,
    worst: &[Usage],
    results: &Results,
    progress: &mut dyn Progress,
) -> Result<Vec<Option<Spent>>> {
    let mut spent = Vec::new();
    for share in &job.batch.shares {
        progress.update(&|| format!("Charged {} lines", count(spent.len() as u64)));
        spent.extend(guard.settle_batch(&job.batch, share, worst, &results.endings)?);
    }
    Ok(spent)
}

/// A file that cannot be deleted now keeps the job open, so that it is tried again.
async fn clear(
    job: &mut Job,
    saved_runs: &SavedRuns,
    client: &Client,
    progress: &mut dyn Progress,
) -> Result<()> {
    for part in &mut job.parts {
        let mut is_cleared = true;
        for file in part.files() {
            if let Err(error) = client.delete(file).await {
                is_cleared = false;
                progress.warn(&format!("{file} is not deleted ({error}); collect the job again"));
            }
        }
        part.is_cleared = is_cleared;
    }
    job.save(saved_runs)
}

async fn score(
    job: &Job,
    run: &Run<Accuracy>,
    cases: &[Case],
    results: &Results,
    spent: &[Option<Spent>],
    progress: &mut dyn Progress,
) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for ((case, outcome), spent) in cases.iter().zip(&results.outcomes).zip(spent) {
        progress.update(&|| format!("Scored {} lines", count(rows.len() as u64)));
        let output = match outcome {
            None => continue,
            Some(Outcome::Answered(text)) => Ok(text.clone()),
            Some(Outcome::Failed(why)) => Err(why.clone()),
            Some(Outcome::Expired) => Err("the batch expired before it ran".into()),
            Some(Outcome::Cancelled) => Err("the batch was cancelled before it ran".into()),
            Some(Outcome::Missing) => Err("the results have no line for it".into()),
        };
        let mut row = Row {
            combination: job.combination.clone(),
            session: job.batch.session.clone(),
            models: [job.batch.model.clone()].into(),
            simulated: run.simulated,
            used: spent.as_ref().map(used).unwrap_or_default(),
            ..scoring::row(case, output)
        };
        if case.labels.is_some() || job.scorer.is_command() {
            job.scorer.score(case, &mut row).await?;
        }
        rows.push(row);
    }
    Ok(rows)
}

fn used(spent: &Spent) -> run::Used {
    let usd = spent.usd.unwrap_or_default();
    run::Used {
        usage: spent.usage,
        requests: 1,
        usd,
        estimated: (spent.basis == Basis::Estimate).into(),
        unpriced: spent.usd.is_none().into(),
        cache_saved: spent.uncached_usd.map_or(Usd::ZERO, |uncached| uncached - usd),
        ..run::Used::default()
    }
}

fn tally(cases: &[Case], results: &Results) -> BTreeMap<&'static str, Vec<String>> {
    let mut tally = BTreeMap::<_, Vec<_>>::new();
    for (case, outcome) in cases.iter().zip(&results.outcomes) {
        let word = match outcome {
            Some(Outcome::Answered(_)) => "answered",
            Some(Outcome::Failed(_)) => "failed",
            Some(Outcome::Expired) => "expired",
            Some(Outcome::Cancelled) => "cancelled",
            Some(Outcome::Missing) => "missing",
            None => "unsent",
        };
        tally.entry(word).or_default().push(case.id.clone());
    }
    tally
}

/// Writes the cases that have no answer as a case file, if there are any.
fn save_unanswered(
    saved_runs: &SavedRuns,
    id: &str,
    cases: &[Case],
    results: &Results,
) -> Result<Option<PathBuf>> {
    let mut lines = String::new();
    for (case, outcome) in cases.iter().zip(&results.outcomes) {
        if !matches!(outcome, Some(Outcome::Answered(_))) {
            let mut line = json!(case.fields);
            (line["id"], line["input"]) = (json!(case.id), json!(case.input));
            lines += &format!("{line}\n");
        }
    }
    Ok((!lines.is_empty())
        .then(|| saved_runs.write(id, "retry.jsonl", lines.as_bytes()))
        .transpose()?)
}
