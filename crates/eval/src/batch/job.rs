//! What is kept of a batch job between the commands, beside its saved run.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use parchin::model::Batch;
use parchin::{Guard, Source, Store};
use parchin_core::money::{Usage, Usd};
use parchin_proxy::batch::{self, Client, Remote};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cases::Case;
use crate::saved::{Accuracy, Combination, Mode, SavedRuns};
use crate::scoring::Scorer;

const JOB_FILE: &str = "batch.json";
pub(super) const LINES_FILE: &str = "cases.json";

/// The requests of one case file, in one or more batches.
#[derive(Serialize, Deserialize)]
pub struct Job {
    /// That of its run.
    pub id: String,
    /// What the budgets know of it.
    pub batch: Batch,
    /// Its model and effort.
    pub combination: Combination,
    /// Its batches.
    pub parts: Vec<Part>,
    /// The most that it can cost, if it has a price.
    pub reserved: Option<Usd>,
    /// The provider's address when it was sent.
    pub origin: String,
    /// Where it was submitted.
    pub folder: PathBuf,
    /// The policy file that was named, if one was.
    pub policy: Option<PathBuf>,
    /// How to tell a right answer.
    pub scorer: Scorer,
    /// Whether missing the target is a finding.
    pub has_target: bool,
    /// Its lines are charged and scored.
    pub is_collected: bool,
}

/// One of the provider's batches.
#[derive(Default, Serialize, Deserialize)]
pub struct Part {
    /// Which of the job's lines it has.
    pub lines: Range<usize>,
    /// Its uploaded file. With no `remote`, a batch may or may not have been made from it.
    pub input: Option<String>,
    /// What the provider last said of it.
    pub remote: Option<Remote>,
    /// Its results are in the job's folder.
    pub is_fetched: bool,
    /// The provider has none of its files.
    pub is_cleared: bool,
}

/// The cases, and the most that each can use. They never change, so they have a file of their own.
#[derive(Serialize, Deserialize)]
pub(super) struct Lines {
    pub cases: Vec<Case>,
    pub worst: Vec<Usage>,
}

impl Job {
    pub(super) fn save(&self, saved_runs: &SavedRuns) -> Result<()> {
        Ok(saved_runs.write(&self.id, JOB_FILE, &serde_json::to_vec(self)?).map(drop)?)
    }

    /// The job `id`.
    pub fn load(saved_runs: &SavedRuns, id: &str) -> Result<Self> {
        let run = saved_runs.load::<Accuracy>(id).context("see `parchin batch status`")?;
        ensure!(run.mode == Mode::Batch, "{id} is not a batch; see `parchin batch status`");
        read(&saved_runs.folder(id)?.join(JOB_FILE))
    }

    /// The jobs that are not collected, or whose files the provider still has.
    pub fn open_ones(saved_runs: &SavedRuns) -> Result<Vec<Self>> {
        let runs =
            saved_runs.all::<Accuracy>()?.0.into_iter().filter(|run| run.mode == Mode::Batch);
        let mut jobs =
            runs.map(|run| Self::load(saved_runs, &run.id)).collect::<Result<Vec<_>>>()?;
        jobs.retain(|job| !job.is_collected || !job.files().is_empty());
        Ok(jobs)
    }

    /// The job `id`, or else the only open one.
    pub fn choose(saved_runs: &SavedRuns, id: Option<&str>) -> Result<Self> {
        if let Some(id) = id {
            return Self::load(saved_runs, id);
        }
        let mut jobs = Self::open_ones(saved_runs)?;
        if jobs.len() > 1 {
            let ids: Vec<_> = jobs.iter().map(|job| job.id.as_str()).collect();
            bail!("several jobs are open; name one of {}", ids.join(", "));
        }
        jobs.pop().context("no batch is waiting to be collected; see `parchin batch submit --help`")
    }

    /// A guard with the policy `named`, or else the one in force where the job was submitted.
    pub fn guard(&self, store: Store, named: Option<&Path>) -> Result<Guard> {
        let folder = if self.folder.is_dir() { &self.folder } else { Path::new(".") };
        let source = Source::find(&store, named.or(self.policy.as_deref()), folder)?;
        Ok(Guard::new(store, &source)?)
    }

    /// A client for its provider, which must still be at the same address.
    pub fn client(&self, guard: &Guard) -> Result<Client> {
        let client = Client::new(guard, &self.batch.provider)?;
        let (id, then, now) = (&self.id, &self.origin, client.origin());
        ensure!(
            *then == now,
            "{id} went to {then}, but its provider is now at {now}; change it back"
        );
        Ok(client)
    }

    /// Asks the provider about each part that may still change.
    pub async fn refresh(&mut self, client: &Client) -> Result<(), batch::Error> {
        for part in self.parts.iter_mut().filter(|part| !part.has_ended()) {
            part.remote = match (&part.remote, &part.input) {
                (Some(remote), _) => Some(client.get(&remote.id).await?),
                (None, Some(file)) => client.find(file, self.batch.sent).await?,
                (None, None) => None,
            };
        }
        Ok(())
    }

    /// Asks the provider to stop each part that is still running.
    pub async fn cancel(&mut self, client: &Client) -> Result<(), batch::Error> {
        self.refresh(client).await?;
        for remote in self.parts.iter_mut().filter_map(|part| part.remote.as_mut()) {
            if !remote.has_ended() && remote.status != "cancelling" {
                *remote = client.cancel(&remote.id).await?;
            }
        }
        Ok(())
    }

    /// Whether the provider need not be asked about it again.
    pub fn has_ended(&self) -> bool {
        self.parts.iter().all(Part::has_ended)
    }

    /// Whether the provider is still working on any part.
    pub fn is_running(&self) -> bool {
        self.remotes().any(|remote| !remote.has_ended())
    }

    /// How many of its lines the provider has dealt with, and out of how many.
    pub fn progress(&self) -> (u64, u64) {
        let counts = self.remotes().filter_map(|remote| remote.request_counts);
        let total = self.parts.last().map_or(0, |part| part.lines.end as u64);
        let done = counts.flat_map(|counts| [counts.completed, counts.failed]);
        (done.fold(0, u64::saturating_add), total)
    }

    /// The files that the provider has.
    pub fn files(&self) -> Vec<&String> {
        self.parts.iter().flat_map(Part::files).collect()
    }

    /// The batches that the provider has made.
    pub fn remotes(&self) -> impl Iterator<Item = &Remote> {
        self.parts.iter().filter_map(|part| part.remote.as_ref())
    }
}

impl Part {
    fn has_ended(&self) -> bool {
        self.is_fetched || self.remote.as_ref().map_or(self.input.is_none(), Remote::has_ended)
    }

    /// The files with its results, each with the word for it in the name of our copy.
    pub(super) fn results(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let both = self.remote.iter().flat_map(|remote| {
            [("output", &remote.output_file_id), ("errors", &remote.error_file_id)]
        });
        both.filter_map(|(word, file)| Some((word, file.as_ref()?)))
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &String> {
        let all = self.input.iter().chain(self.results().map(|(_, file)| file));
        all.filter(|_| !self.is_cleared)
    }
}

pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}
