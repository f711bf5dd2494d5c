//! Admitting and settling all of a proxy's requests.
//!
//! Whatever has queued up for its thread goes into one transaction, so a commit is shared when the proxy is busy
//! and nothing is delayed when it is not. No request is told of a hold before it is committed. The
//! writer also renews the holds of live requests, and keeps those that wait in order of arrival.

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parchin::Store;
use parchin::model::{
    BudgetTxn, Claim, Ending, Hold, ModelAdmission, RequestId, Settlement, Spent,
};
use parchin_core::money::budget::Delay;
use tokio::sync::oneshot;

use crate::problem::Problem;

/// How long a request waits for holds to settle. Codex gives up after five minutes.
const PATIENCE: Duration = Duration::from_secs(120);
/// How often those that wait ask again, since another process may have settled.
const POLL: Duration = Duration::from_millis(50);
const RENEWAL: Duration = Duration::from_secs(1);
const MOST_AT_ONCE: usize = 256;

pub(crate) struct BudgetWriter {
    jobs: mpsc::Sender<Job>,
    queue: Arc<Mutex<Queue>>,
    /// After `jobs`, since dropping that is what ends the thread.
    _thread: Joined,
}

/// A thread that is waited for, so that it does not keep the store open behind its owner.
struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

enum Job {
    Admit(Applicant),
    Settle(Box<Settlement>, oneshot::Sender<Spent>),
    /// Only wakes the thread, since a request has begun to wait.
    Wake,
}

struct Applicant {
    claim: Arc<Claim>,
    since: Instant,
    answer: oneshot::Sender<Result<ModelAdmission, Problem>>,
}

struct Queue {
    store: Store,
    waiting: Vec<Applicant>,
    /// A hold is renewed for as long as its request's task keeps the claim.
    live: HashMap<RequestId, Weak<Claim>>,
    renewed: Instant,
    polled: Instant,
    /// The last transaction failed, and that has been reported.
    is_failing: bool,
}

impl BudgetWriter {
    pub fn start(store: Store) -> std::io::Result<Self> {
        store.adopt_backlog();
        let (jobs, inbox) = mpsc::channel();
        let (renewed, polled) = (Instant::now(), Instant::now());
        let queue = Queue {
            store,
            waiting: Vec::new(),
            live: HashMap::new(),
            renewed,
            polled,
            is_failing: false,
        };
        let queue = Arc::new(Mutex::new(queue));
        let shared = Arc::clone(&queue);
        let thread = std::thread::Builder::new()
            .name("budgets".into())
            .spawn(move || work(&shared, &inbox))?;
        Ok(Self { jobs, queue, _thread: Joined(Some(thread)) })
    }

    /// A request that is alone is written by its own task, which takes less time than waking the thread.
    /// `own` is how many of the live holds are this job's.
    fn submit(&self, mut job: Job, own: usize) {
        if let Ok(mut queue) = self.queue.try_lock()
            && queue.live.values().filter(|claim| claim.strong_count() > 0).take(own + 1).count()
                <= own
            && queue.waiting.is_empty()
        {
            queue.serve(std::iter::once(job));
            if queue.waiting.is_empty() {
                return;
            }
            job = Job::Wake;
        }
        let _ = self.jobs.send(job);
    }

    /// Never answers [`Delay::Wait`]: it does the waiting.
    pub async fn admit(&self, claim: &Arc<Claim>) -> Result<ModelAdmission, Problem> {
        let (answer, answered) = oneshot::channel();
        self.submit(
            Job::Admit(Applicant { claim: Arc::clone(claim), since: Instant::now(), answer }),
            0,
        );
        answered
            .await
            .map_err(|_| Problem::unavailable("the budget cannot be read; restart parchin"))?
    }

    /// If the store fails, the settlement is kept and written later. `None` if the writer has stopped.
    pub async fn settle(&self, hold: Hold, ending: Ending) -> Option<Spent> {
        let (answer, answered) = oneshot::channel();
        self.submit(Job::Settle(Box::new(hold.close(ending)), answer), 1);
        answered.await.ok()
    }
}

fn work(queue: &Mutex<Queue>, inbox: &mpsc::Receiver<Job>) {
    let mut pause = RENEWAL;
    loop {
        let first = match inbox.recv_timeout(pause) {
            Err(RecvTimeoutError::Disconnected) => return,
            first => first.ok(),
        };
        let mut queue = queue.lock().unwrap_or_else(PoisonError::into_inner);
        let is_idle = queue.waiting.is_empty() && queue.live.is_empty();
        if first.is_some() || !is_idle || queue.store.has_backlog() {
            queue.serve(first.into_iter().chain(inbox.try_iter().take(MOST_AT_ONCE)));
        }
        pause = if queue.waiting.is_empty() { RENEWAL } else { POLL };
    }
}

impl Queue {
    fn serve(&mut self, jobs: impl Iterator<Item = Job>) {
        let (mut endings, mut receipts, mut applicants) = (Vec::new(), Vec::new(), Vec::new());
        for job in jobs {
            match job {
                Job::Wake => {}
                Job::Admit(applicant) => applicants.push(applicant),
                Job::Settle(ending, receipt) => {
                    self.live.remove(&ending.spent.request);
                    endings.push(ending);
                    receipts.push(receipt);
                }
            }
        }
        if !endings.is_empty() || self.polled.elapsed() >= POLL {
            self.polled = Instant::now();
            applicants.splice(..0, self.waiting.drain(..));
        }
        applicants.retain(|applicant| !applicant.answer.is_closed());

        let written = self.store.clone().with_budgets(|budgets| {
            self.renew(budgets)?;
            let spent = endings.iter().map(|ending| budgets.settle(ending));
            let spent: Vec<_> = spent.collect::<parchin::Result<_>>()?;
            let admitted = applicants.iter().map(|Applicant { claim, since, .. }| {
                budgets.admit(claim, since.elapsed() < PATIENCE)
            });
            Ok((spent, admitted.collect::<parchin::Result<Vec<_>>>()?))
        });
        let (spent, admissions) = match written {
            Ok(written) => written,
            Err(error) => {
                if !std::mem::replace(&mut self.is_failing, true) {
                    eprintln!("parchin: {error}");
                }
                for (ending, receipt) in endings.into_iter().zip(receipts) {
                    let spent = ending.spent.clone();
                    self.store.settle_later(*ending);
                    let _ = receipt.send(spent);
                }
                let problem = Problem::from(error);
                return applicants
                    .into_iter()
                    .for_each(|applicant| _ = applicant.answer.send(Err(problem.clone())));
            }
        };
        self.is_failing = false;
        receipts.into_iter().zip(spent).for_each(|(receipt, spent)| _ = receipt.send(spent));
        for (applicant, admission) in applicants.into_iter().zip(admissions) {
            match admission {
                ModelAdmission::Delayed(Delay::Wait) => self.waiting.push(applicant),
                admission => self.answer(applicant, admission),
            }
        }
    }

    fn answer(&mut self, Applicant { claim, answer, .. }: Applicant, admission: ModelAdmission) {
        if matches!(admission, ModelAdmission::Held(_)) {
            self.live.insert(claim.id(), Arc::downgrade(&claim));
        }
        drop(claim);
        if let Err(Ok(ModelAdmission::Held(hold))) = answer.send(Ok(admission)) {
            let settlement = hold.close(Ending::unsent("client_gone"));
            if self.store.with_budgets(|budgets| budgets.settle(&settlement)).is_err() {
                self.store.settle_later(settlement);
            }
        }
    }

    fn renew(&mut self, budgets: &BudgetTxn) -> parchin::Result<()> {
        if self.renewed.elapsed() < RENEWAL {
            return Ok(());
        }
        self.renewed = Instant::now();
        self.live.retain(|_, claim| claim.strong_count() > 0);
        self.live.keys().try_for_each(|request| budgets.renew(*request))
    }
}
