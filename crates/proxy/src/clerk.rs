//! Keeping the books for all of a proxy's requests.
//!
//! Whatever has queued up for its thread goes into one transaction, so a commit is shared when the proxy is busy
//! and nothing is delayed when it is not. No request is told of a hold before it is committed. The
//! clerk also renews the holds of live requests, and keeps those that wait in order of arrival.

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use parchin::Guard;
use parchin::model::{Books, Claim, Ending, Hold, Patience, RequestId, Reservation, Spent};
use tokio::sync::oneshot;

use crate::problem::Problem;

/// How long a request waits for holds to settle. Codex gives up after five minutes.
const PATIENCE: Duration = Duration::from_secs(120);
/// How often those that wait ask again, since another process may have settled.
const POLL: Duration = Duration::from_millis(50);
const RENEWAL: Duration = Duration::from_secs(1);
const MOST_AT_ONCE: usize = 256;

pub(crate) struct Clerk {
    jobs: mpsc::Sender<Job>,
    desk: Arc<Mutex<Desk>>,
}

enum Job {
    Reserve(Applicant),
    Settle(Box<(Hold, Ending)>, oneshot::Sender<Spent>),
    /// Only wakes the thread, since a request has begun to wait.
    Wake,
}

struct Applicant {
    claim: Arc<Claim>,
    since: Instant,
    answer: oneshot::Sender<Result<Reservation, Problem>>,
}

struct Desk {
    guard: Arc<Guard>,
    waiting: Vec<Applicant>,
    /// A hold is renewed for as long as its request's task keeps the claim.
    live: HashMap<RequestId, Weak<Claim>>,
    renewed: Instant,
    polled: Instant,
}

impl Clerk {
    pub fn start(guard: Arc<Guard>) -> std::io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let (renewed, polled) = (Instant::now(), Instant::now());
        let desk = Desk { guard, waiting: Vec::new(), live: HashMap::new(), renewed, polled };
        let desk = Arc::new(Mutex::new(desk));
        let shared = Arc::clone(&desk);
        std::thread::Builder::new().name("clerk".into()).spawn(move || work(&shared, &queue))?;
        Ok(Self { jobs, desk })
    }

    /// A request that is alone does its own books, which takes less time than waking the thread.
    /// `own` is how many of the live holds are this job's.
    fn submit(&self, mut job: Job, own: usize) {
        if let Ok(mut desk) = self.desk.try_lock()
            && desk.live.len() <= own
            && desk.waiting.is_empty()
        {
            desk.serve(std::iter::once(job));
            if desk.waiting.is_empty() {
                return;
            }
            job = Job::Wake;
        }
        let _ = self.jobs.send(job);
    }

    /// Never answers [`Reservation::Wait`]: it does the waiting.
    pub async fn reserve(&self, claim: &Arc<Claim>) -> Result<Reservation, Problem> {
        let (answer, answered) = oneshot::channel();
        self.submit(
            Job::Reserve(Applicant { claim: Arc::clone(claim), since: Instant::now(), answer }),
            0,
        );
        answered
            .await
            .map_err(|_| Problem::unavailable("the budget cannot be read; restart parchin"))?
    }

    /// `None` if the store failed. The hold then lapses, and is charged in full.
    pub async fn settle(&self, hold: Hold, ending: Ending) -> Option<Spent> {
        let (answer, answered) = oneshot::channel();
        self.submit(Job::Settle(Box::new((hold, ending)), answer), 1);
        answered.await.ok()
    }
}

fn work(desk: &Mutex<Desk>, queue: &mpsc::Receiver<Job>) {
    let mut pause = RENEWAL;
    loop {
        let first = match queue.recv_timeout(pause) {
            Err(RecvTimeoutError::Disconnected) => return,
            first => first.ok(),
        };
        let mut desk = desk.lock().unwrap_or_else(PoisonError::into_inner);
        if first.is_some() || !desk.waiting.is_empty() || !desk.live.is_empty() {
            desk.serve(first.into_iter().chain(queue.try_iter().take(MOST_AT_ONCE)));
        }
        pause = if desk.waiting.is_empty() { RENEWAL } else { POLL };
    }
}

impl Desk {
    fn serve(&mut self, jobs: impl Iterator<Item = Job>) {
        let (mut endings, mut receipts, mut applicants) = (Vec::new(), Vec::new(), Vec::new());
        for job in jobs {
            match job {
                Job::Wake => {}
                Job::Reserve(applicant) => applicants.push(applicant),
                Job::Settle(ending, receipt) => {
                    self.live.remove(&ending.0.id());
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

        let booked = Arc::clone(&self.guard).books(|books| {
            self.renew(books)?;
            let spent = endings.into_iter().map(|ending| books.settle(ending.0, ending.1));
            let spent: Vec<_> = spent.collect::<parchin::Result<_>>()?;
            let reserved = applicants.iter().map(|Applicant { claim, since, .. }| {
                books.reserve(
                    claim,
                    if since.elapsed() < PATIENCE { Patience::Waits } else { Patience::Spent },
                )
            });
            Ok((spent, reserved.collect::<parchin::Result<Vec<_>>>()?))
        });
        let (spent, reservations) = match booked {
            Ok(booked) => booked,
            Err(error) => {
                eprintln!("parchin: {error}");
                let problem = Problem::from(error);
                return applicants
                    .into_iter()
                    .for_each(|applicant| _ = applicant.answer.send(Err(problem.clone())));
            }
        };
        receipts.into_iter().zip(spent).for_each(|(receipt, spent)| _ = receipt.send(spent));
        for (applicant, reservation) in applicants.into_iter().zip(reservations) {
            match reservation {
                Reservation::Wait => self.waiting.push(applicant),
                reservation => self.answer(applicant, reservation),
            }
        }
    }

    fn answer(&mut self, Applicant { claim, answer, .. }: Applicant, reservation: Reservation) {
        if matches!(reservation, Reservation::Held(_)) {
            self.live.insert(claim.id(), Arc::downgrade(&claim));
        }
        drop(claim);
        if let Err(Ok(Reservation::Held(hold))) = answer.send(Ok(reservation)) {
            let ending = Ending { error: Some("client_gone"), ..Ending::default() };
            // If this fails, the hold lapses.
            let _ = self.guard.books(|books| books.settle(*hold, ending));
        }
    }

    fn renew(&mut self, books: &Books) -> parchin::Result<()> {
        if self.renewed.elapsed() < RENEWAL {
            return Ok(());
        }
        self.renewed = Instant::now();
        self.live.retain(|_, claim| claim.strong_count() > 0);
        self.live.keys().try_for_each(|request| books.renew(*request))
    }
}
