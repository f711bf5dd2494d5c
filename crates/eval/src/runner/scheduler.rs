//! Runs the cases that are still to do, a few at a time, until all are done or
//! something stops it. Each row is in the journal as soon as it is known.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parchin::Guard;
use parchin::model::Pool;
use parchin_core::money::Usd;
use parchin_proxy::AgentProxy;
use tokio::task::JoinSet;

use super::Options;
use super::agent::KeptAgent;
use super::attempt::{Attempt, Shared};
use crate::Progress;
use crate::cases::Case;
use crate::report::count;
use crate::run::{Journal, Row};
use crate::saved::{Accuracy, Combination, Run, SavedRuns};

const TICK: Duration = Duration::from_millis(100);
/// How long requests that are under way at the end may take to settle.
const SETTLING: Duration = Duration::from_secs(3);

pub struct Scheduler {
    shared: Arc<Shared>,
    journal: Journal,
    rows: HashMap<(String, Combination), Row>,
    sessions: usize,
    idle: Vec<KeptAgent>,
}

/// What a task hands back. A row whose scorer failed comes with that error, since it is paid for.
struct Done {
    row: Option<Row>,
    stop: Result<Option<String>>,
    kept_agent: Option<KeptAgent>,
}

impl Scheduler {
    pub fn begin(
        options: &Options,
        guard: Guard,
        saved_runs: &SavedRuns,
        run: &Run<Accuracy>,
        cases: Vec<Case>,
    ) -> Result<Self> {
        let agents = AgentProxy::new(&Arc::new(guard), &run.id, false)?;
        if !options.resume {
            saved_runs.save(run)?;
        }
        let (journal, past) = Journal::open(saved_runs, &run.id)?;
        let mut spent = Usd::ZERO;
        for session in &past.sessions {
            let spending = agents.guard.store().spending(session)?;
            spent += spending.spent + spending.held;
        }
        // Sessions that have been reset or pruned since were paid for all the same.
        let pool = Arc::new(Pool::new(options.settings.max_usd, spent.max(run.figures.spent)));
        let shared =
            Arc::new(Shared { options: options.clone(), id: run.id.clone(), cases, agents, pool });
        let rows = past.rows.into_iter().map(|row| (key(&row), row)).collect();
        Ok(Self { shared, journal, rows, sessions: past.sessions.len(), idle: Vec::new() })
    }

    /// Returns why it stopped, unless every case is done.
    pub async fn work(
        &mut self,
        combinations: &[Combination],
        interrupted: impl Future<Output = ()>,
        progress: &mut dyn Progress,
    ) -> Result<Option<String>> {
        let shared = Arc::clone(&self.shared);
        if shared.options.retry_failed {
            self.rows.retain(|_, row| row.failure.is_none());
        }
        // Case by case, so that a run that stops early has asked every model the same things.
        let all =
            (0..shared.cases.len()).flat_map(|at| combinations.iter().map(move |it| (at, it)));
        let (mut all, total) = (all.fuse(), shared.cases.len() * combinations.len());
        let (mut tasks, mut stop) = (JoinSet::new(), Ok(None));
        // Agents are in groups of their own, so they get no signal and must be ended here.
        let (mut interrupted, mut ticks) = (pin!(interrupted), tokio::time::interval(TICK));
        let mut has_told = false;
        loop {
            while matches!(stop, Ok(None))
                && tasks.len() < usize::from(shared.options.jobs)
                && let Some((at, combination)) = all.next()
            {
                self.start(&mut tasks, at, combination)?;
            }
            tokio::select! {
                done = tasks.join_next() => {
                    let Some(done) = done else { return stop };
                    let done: Done = done?;
                    self.idle.extend(done.kept_agent);
                    if let Some(row) = done.row {
                        self.journal.end(&row)?;
                        self.rows.insert(key(&row), row);
                    }
                    if matches!(stop, Ok(None)) {
                        stop = done.stop;
                    }
                }
                () = &mut interrupted => {
                    tasks.shutdown().await;
                    return Ok(Some("it was interrupted".into()));
                }
                _ = ticks.tick() => {
                    if self.has_waiting_call()? && !std::mem::replace(&mut has_told, true) {
                        progress.warn(
                            "a call waits for approval. Answer with `parchin approvals \
                             --watch`, or run with `--unattended`"
                        );
                    }
                    progress.update(&|| self.state(total));
                }
            }
        }
    }

    fn start(
        &mut self,
        tasks: &mut JoinSet<Done>,
        at: usize,
        combination: &Combination,
    ) -> Result<()> {
        let (shared, combination) = (Arc::clone(&self.shared), combination.clone());
        let known = self.rows.get(&(shared.cases[at].id.clone(), combination.clone()));
        if known.is_some_and(|row| row.right.is_some()) {
            return Ok(());
        }
        let (unscored, mut kept_agent) = (known.cloned(), self.idle.pop());
        self.sessions += 1;
        let session = format!("{}-{}", shared.id, self.sessions);
        self.journal.begin(&session)?;
        tasks.spawn(async move {
            let case = &shared.cases[at];
            let attempt = match unscored {
                Some(row) => Ok(Attempt::Made(row.into())),
                None => shared.attempt(case, &combination, &session, None, &mut kept_agent).await,
            };
            let (row, stop) = match attempt {
                Ok(Attempt::Made(mut row)) => {
                    let scored = shared.options.settings.scorer.score(case, &mut row).await;
                    (Some(*row), scored.map(|()| None))
                }
                Ok(Attempt::Cut(why)) => (None, Ok(Some(why))),
                Err(error) => (None, Err(error)),
            };
            Done { row, stop, kept_agent }
        });
        Ok(())
    }

    /// Whether a call of this run waits for a person. With `--unattended` it is rejected instead.
    fn has_waiting_call(&self) -> Result<bool> {
        let Shared { options, id, .. } = &*self.shared;
        let mut waiting = self.shared.store().approvals()?;
        waiting.retain(|approval| approval.session.starts_with(id));
        for approval in waiting.iter().filter(|_| options.unattended) {
            let message = Some("nobody is there to approve it");
            match self.shared.store().reject(approval.call, "eval --unattended", message) {
                Ok(_) | Err(parchin::Error::NotPending(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(!options.unattended && !waiting.is_empty())
    }

    fn state(&self, total: usize) -> String {
        let with =
            |has: fn(&Row) -> bool| count(self.rows.values().filter(|row| has(row)).count() as u64);
        let spent = self.shared.pool.used(self.shared.store()).unwrap_or_default().0;
        format!(
            "Ran {} of {}: {} right, {} failed, {} spent",
            with(|row| row.right.is_some()),
            count(total as u64),
            with(|row| row.right == Some(true)),
            with(|row| row.failure.is_some()),
            spent.pretty()
        )
    }

    /// All rows so far, in the order of the combinations and the cases, and all that was spent.
    pub async fn end(&mut self, combinations: &[Combination]) -> Result<(Vec<Row>, Usd)> {
        self.idle.drain(..).map(KeptAgent::dismiss).collect::<JoinSet<_>>().join_all().await;
        let (shared, started) = (&self.shared, Instant::now());
        let spent = loop {
            let (spent, held) = shared.pool.used(shared.store())?;
            if held == Usd::ZERO || started.elapsed() > SETTLING {
                break spent + held;
            }
            tokio::time::sleep(TICK).await;
        };
        shared.agents.export_spans().await;
        let keys = combinations.iter().flat_map(|combination| {
            shared.cases.iter().map(move |case| (case.id.clone(), combination.clone()))
        });
        Ok((keys.filter_map(|key| self.rows.remove(&key)).collect(), spent))
    }
}

fn key(row: &Row) -> (String, Combination) {
    (row.id.clone(), row.combination.clone())
}
