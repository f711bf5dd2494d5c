//! Recording the steps of commands whose attempts are reported, however many run at once.
//!
//! Nothing reports that a command has finished with a file. So a thread looks, soon after each attempt.

use std::io::{self, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::{Claim, Recording, Step};
use crate::Error;
use crate::error::Doing;
use crate::oversight::{Answer, Attempt, Deed, Failure};

/// How long the thread waits after an attempt, and how long at most while a file stays open.
const PAUSES: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(100)];

/// `None` once the step has finished.
type Slot = Mutex<Option<Recording>>;
type Slots = Arc<Mutex<Vec<Weak<Slot>>>>;

/// The steps of the commands in one sandbox.
#[derive(Clone)]
pub struct Recorder {
    slots: Slots,
    wake: SyncSender<()>,
}

/// One command's step. Dropping it finishes the step.
pub struct Watched {
    recorder: Recorder,
    slot: Arc<Slot>,
}

impl Recorder {
    /// Starts one. Its thread ends once it and all its steps have been dropped.
    pub fn start() -> Result<Self, Error> {
        let (slots, (wake, woken)) = (Slots::default(), mpsc::sync_channel(1));
        let settled = Arc::clone(&slots);
        thread::Builder::new()
            .name("undo".into())
            .spawn(move || settle(&settled, &woken))
            .doing("start a thread")?;
        Ok(Self { slots, wake })
    }

    /// Has `recording` record a command's attempts.
    pub fn watch(&self, recording: Recording) -> Watched {
        let slot = Arc::new(Mutex::new(Some(recording)));
        lock(&self.slots).push(Arc::downgrade(&slot));
        Watched { recorder: self.clone(), slot }
    }

    /// Someone else is about to change `path`, so the commands' changes to it are recorded now.
    pub fn give_way(&self, path: &Path) {
        live(&self.slots).iter().for_each(|slot| give_way(slot, path));
    }

    /// Finishes every step, since the sandbox has ended.
    pub fn finish(&self) {
        live(&self.slots).iter().for_each(|slot| _ = lock(slot).take().map(Recording::finish));
    }
}

impl Watched {
    /// Saves what `attempt` is about to change, and says what is to become of it. After an error it must not happen.
    /// `may_lose` says of a path whether a person has agreed that it may change with no copy.
    pub fn allow(
        &self,
        attempt: &Attempt,
        may_lose: impl Fn(&Path) -> bool,
    ) -> Result<Answer, Error> {
        let paths = attempt.paths();
        for other in live(&self.recorder.slots).iter().filter(|it| !Arc::ptr_eq(it, &self.slot)) {
            paths.iter().for_each(|path| give_way(other, path));
        }
        let mut slot = lock(&self.slot);
        let Some(recording) = slot.as_mut() else { return Ok(Answer::Refuse) };
        let mut leaving_for =
            |place| if recording.is_kept(place) { Claim::Move } else { Claim::Replace };
        let claims = match attempt {
            Attempt::Change(Deed::Write, _) => vec![Claim::Write],
            Attempt::Change(Deed::MakeFolder | Deed::SetMode | Deed::Place, _) => {
                vec![Claim::Touch]
            }
            Attempt::Rename { from, to, swaps: true } => vec![leaving_for(to), leaving_for(from)],
            Attempt::Rename { to, .. } => vec![leaving_for(to), Claim::Replace],
            Attempt::Link { from, to } => match recording.may_link(from, to) {
                true => return self.claimed(recording.claim(to, Claim::Touch, &may_lose)),
                false => return Ok(Answer::Fail(Failure::CrossDevice)),
            },
            Attempt::Change(Deed::Remove, _) => vec![Claim::Replace],
            _ => Vec::new(),
        };
        let mut claims = paths.into_iter().zip(claims);
        self.claimed(claims.try_for_each(|(path, claim)| recording.claim(path, claim, &may_lose)))
    }

    fn claimed(&self, claimed: Result<(), Error>) -> Result<Answer, Error> {
        let _ = self.recorder.wake.try_send(());
        claimed.map(|()| Answer::Proceed)
    }

    /// See [`Recording::is_kept`].
    pub fn is_kept(&self, path: &Path) -> bool {
        lock(&self.slot).as_mut().is_none_or(|recording| recording.is_kept(path))
    }

    /// Tells it of a secret file or folder whose name does not give it away.
    pub fn note_secret(&self, path: &Path) {
        lock(&self.slot).iter_mut().for_each(|recording| recording.note_secret(path));
    }

    /// Records the changes that are over by now.
    pub fn settle(&self) {
        lock(&self.slot).iter_mut().for_each(|recording| _ = recording.settle());
    }

    /// Has `next` record the attempts from now on, and returns the step so far, which is yet to be ended.
    pub fn split(&self, next: Recording) -> Self {
        let mut slot = lock(&self.slot);
        let last = slot.as_mut().map(|recording| std::mem::replace(recording, next));
        let slot = Arc::new(Mutex::new(last));
        lock(&self.recorder.slots).push(Arc::downgrade(&slot));
        Self { recorder: self.recorder.clone(), slot }
    }

    /// Whether one of its changes is not over yet, such as that to a file which is still being written.
    pub fn is_open(&self) -> bool {
        lock(&self.slot).as_mut().is_some_and(|recording| recording.settle().unwrap_or(false))
    }

    /// See [`Recording::end`].
    pub fn end(&self) -> Result<Option<Step>, Error> {
        lock(&self.slot).as_mut().map_or(Ok(None), Recording::end)
    }

    /// See [`Recording::finish`].
    pub fn finish(&self) -> Result<Option<Step>, Error> {
        lock(&self.slot).take().map_or(Ok(None), Recording::finish)
    }
}

/// A command's output. What the command has changed goes on record before anyone can read that it has.
pub struct Settled<'a, W>(pub Option<&'a Watched>, pub W);

impl<W: Write> Write for Settled<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.inspect(|step| step.settle());
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

/// If this fails the change stays open on the record, which an undo then treats as a doubt.
fn give_way(slot: &Slot, path: &Path) {
    lock(slot).iter_mut().for_each(|recording| _ = recording.give_way(path));
}

fn settle(slots: &Slots, woken: &Receiver<()>) {
    let [shortest, longest] = PAUSES;
    let mut pause = Duration::MAX;
    loop {
        pause = match woken.recv_timeout(pause) {
            Ok(()) => shortest,
            Err(RecvTimeoutError::Timeout) => (pause * 2).min(longest),
            Err(RecvTimeoutError::Disconnected) => return,
        };
        thread::sleep(shortest);
        let began = Instant::now();
        let is_open =
            |slot: &&Arc<Slot>| lock(slot).as_mut().is_some_and(|it| it.settle().unwrap_or(true));
        if live(slots).iter().filter(is_open).count() == 0 {
            pause = Duration::MAX;
        }
        // A command waits for its step's lock, so this holds it for a third of the time at most.
        thread::sleep((began.elapsed() * 2).min(longest));
    }
}

fn live(slots: &Slots) -> Vec<Arc<Slot>> {
    let mut slots = lock(slots);
    slots.retain(|slot| slot.strong_count() > 0);
    slots.iter().filter_map(Weak::upgrade).collect()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
