//! One sitting of a run: the cases that are still to do, a few at a time, until all are done or
//! something stops it. Each row is in the journal as soon as it is known.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parchin::Guard;
use parchin::model::Pool;
use parchin_core::money::Usd;
use parchin_eval::cases::Case;
use parchin_eval::run::{Journal, Row};
use parchin_eval::saved::{Accuracy, Combination, Run, Shelf};
use tokio::task::JoinSet;

use super::Args;
use super::agent::Resident;
use super::attempt::{Attempt, Bench};
use crate::commands::serve::stop_signal;
use crate::output::count;
use crate::progress::Progress;
use parchin_proxy::AgentProxy;

const TICK: Duration = Duration::from_millis(100);
/// How long requests that are under way at the end may take to settle.
const SETTLING: Duration = Duration::from_secs(3);

pub struct Sitting {
    bench: Arc<Bench>,
    journal: Journal,
    rows: HashMap<(String, Combination), Row>,
    sessions: usize,
    idle: Vec<Resident>,
}

/// What a task hands back. A row whose scorer failed comes with that error, since it is paid for.
struct Done {
    row: Option<Row>,
    stop: Result<Option<String>>,
    resident: Option<Resident>,
}

impl Sitting {
    pub fn begin(
        args: &Args,
        guard: Guard,
        shelf: &Shelf,
        run: &Run<Accuracy>,
        cases: Vec<Case>,
    ) -> Result<Self> {
        let host = AgentProxy::new(&Arc::new(guard), &run.id, false)?;
        if !args.resume {
            shelf.save(run)?;
        }
        let (journal, past) = Journal::open(shelf, &run.id)?;
        let mut spent = Usd::ZERO;
        for session in &past.sessions {
            let purse = host.guard.store().purse(session)?;
            spent += purse.spent + purse.held;
        }
        // Sessions that have been reset or pruned since were paid for all the same.
        let pool = Arc::new(Pool::new(args.common.max_usd.0, spent.max(run.figures.spent)));
        let bench = Arc::new(Bench { args: args.clone(), id: run.id.clone(), cases, host, pool });
        let rows = past.rows.into_iter().map(|row| (key(&row), row)).collect();
        Ok(Self { bench, journal, rows, sessions: past.sessions.len(), idle: Vec::new() })
    }

    /// Returns why it stopped, unless every case is done.
    pub async fn work(&mut self, combinations: &[Combination]) -> Result<Option<String>> {
        let bench = Arc::clone(&self.bench);
        if bench.args.retry_failed {
            self.rows.retain(|_, row| row.failure.is_none());
        }
        // Case by case, so that a run that stops early has asked every model the same things.
        let all = (0..bench.cases.len()).flat_map(|at| combinations.iter().map(move |it| (at, it)));
        let (mut all, total) = (all.fuse(), bench.cases.len() * combinations.len());
        let (mut tasks, mut stop, mut progress) = (JoinSet::new(), Ok(None), Progress::new());
        // Agents are in groups of their own, so they get no signal and must be ended here.
        let (mut interrupted, mut ticks) = (pin!(stop_signal()?), tokio::time::interval(TICK));
        let mut has_told = false;
        loop {
            while matches!(stop, Ok(None))
                && tasks.len() < usize::from(bench.args.jobs)
                && let Some((at, combination)) = all.next()
            {
                self.start(&mut tasks, at, combination)?;
            }
            tokio::select! {
                done = tasks.join_next() => {
                    let Some(done) = done else { return stop };
                    let done: Done = done?;
                    self.idle.extend(done.resident);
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
                        progress.clear();
                        eprintln!(
                            "parchin: a call waits for approval. Answer with `parchin approvals \
                             --watch`, or run with `--unattended`."
                        );
                    }
                    progress.show(|| self.state(total));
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
        let (bench, combination) = (Arc::clone(&self.bench), combination.clone());
        let known = self.rows.get(&(bench.cases[at].id.clone(), combination.clone()));
        if known.is_some_and(|row| row.right.is_some()) {
            return Ok(());
        }
        let (unscored, mut resident) = (known.cloned(), self.idle.pop());
        self.sessions += 1;
        let session = format!("{}-{}", bench.id, self.sessions);
        self.journal.begin(&session)?;
        tasks.spawn(async move {
            let case = &bench.cases[at];
            let attempt = match unscored {
                Some(row) => Ok(Attempt::Made(row.into())),
                None => bench.attempt(case, &combination, &session, &mut resident).await,
            };
            let (row, stop) = match attempt {
                Ok(Attempt::Made(mut row)) => {
                    let scored = bench.args.common.scorer.score(case, &mut row).await;
                    (Some(*row), scored.map(|()| None))
                }
                Ok(Attempt::Cut(why)) => (None, Ok(Some(why))),
                Err(error) => (None, Err(error)),
            };
            Done { row, stop, resident }
        });
        Ok(())
    }

    /// Whether a call of this run waits for a person. With `--unattended` it is rejected instead.
    fn has_waiting_call(&self) -> Result<bool> {
        let Bench { args, id, .. } = &*self.bench;
        let mut waiting = self.bench.store().approvals()?;
        waiting.retain(|approval| approval.session.starts_with(id));
        for approval in waiting.iter().filter(|_| args.unattended) {
            let message = Some("nobody is there to approve it");
            match self.bench.store().reject(approval.call, "eval --unattended", message) {
                Ok(_) | Err(parchin::Error::NotPending(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(!args.unattended && !waiting.is_empty())
    }

    fn state(&self, total: usize) -> String {
        let with =
            |has: fn(&Row) -> bool| count(self.rows.values().filter(|row| has(row)).count() as u64);
        let spent = self.bench.pool.used(self.bench.store()).unwrap_or_default().0;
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
        self.idle.drain(..).map(Resident::dismiss).collect::<JoinSet<_>>().join_all().await;
        let (bench, started) = (&self.bench, Instant::now());
        let spent = loop {
            let (spent, held) = bench.pool.used(bench.store())?;
            if held == Usd::ZERO || started.elapsed() > SETTLING {
                break spent + held;
            }
            tokio::time::sleep(TICK).await;
        };
        bench.host.export_spans().await;
        let keys = combinations.iter().flat_map(|combination| {
            bench.cases.iter().map(move |case| (case.id.clone(), combination.clone()))
        });
        Ok((keys.filter_map(|key| self.rows.remove(&key)).collect(), spent))
    }
}

fn key(row: &Row) -> (String, Combination) {
    (row.id.clone(), row.combination.clone())
}
