//! Reading the client's lines, on whichever thread is best placed.
//!
//! Waking the worker for each line costs a small call more than judging it does. So the worker reads
//! a lone, whole line itself. All else is left to the main thread, which may block: half a line, a
//! burst, and whatever comes while the worker waits for a client that writes before it reads.

use std::io::{self, BufReader, Stdin};
use std::sync::{Arc, Mutex};

use super::read_line;
use crate::lock;

/// Takes a line, or as an error the start of one that is over the limit.
pub(super) trait Receive: Fn(Result<&[u8], &[u8]>) + Send + Sync + 'static {}
impl<T: Fn(Result<&[u8], &[u8]>) + Send + Sync + 'static> Receive for T {}

struct Input<R> {
    stdin: Mutex<BufReader<Stdin>>,
    receive: R,
}

/// Gives `receive` each line of stdin, in order, until it ends. It needs a runtime's context.
pub(super) fn each_line(receive: impl Receive) -> io::Result<()> {
    let stdin = Mutex::new(BufReader::with_capacity(64 * 1024, io::stdin()));
    let input = Arc::new(Input { stdin, receive });
    #[cfg(unix)]
    if let Some(read) = shared::read(&input) {
        return read;
    }
    while input.pass_line(&mut *lock(&input.stdin))? {}
    Ok(())
}

impl<R: Receive> Input<R> {
    /// Passes on the next line of `lines`, and says whether there was one.
    fn pass_line(&self, lines: &mut impl io::BufRead) -> io::Result<bool> {
        let line = read_line(lines, |start| (self.receive)(Err(start)))?;
        Ok(line.map(|line| (self.receive)(Ok(&line))).is_some())
    }
}

#[cfg(unix)]
mod shared {
    use std::io::BufRead;
    use std::os::fd::AsFd;
    use std::thread::{self, Thread};
    use std::time::Duration;

    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use tokio::io::Interest;
    use tokio::net::unix::pipe::Receiver;
    use tokio::runtime::Handle;

    use super::*;

    /// How often the main thread looks whether the worker is held up, and how soon again if it is.
    const STANDBY: Duration = Duration::from_millis(200);
    const STANDING_IN: Duration = Duration::from_millis(1);

    /// Shares stdin with the worker until it ends. `None` for a file, which cannot be waited for.
    pub(super) fn read(input: &Arc<Input<impl Receive>>) -> Option<io::Result<()>> {
        // It only says when something arrives, and is never read from.
        let copy = io::stdin().as_fd().try_clone_to_owned();
        let arrivals = copy.and_then(Receiver::from_owned_fd_unchecked).ok()?;
        tokio::spawn(read_lone_lines(Arc::clone(input), arrivals, thread::current()));
        Some(stand_by(input))
    }

    fn stand_by(input: &Input<impl Receive>) -> io::Result<()> {
        loop {
            let (mut stdin, mut pause) = (lock(&input.stdin), STANDBY);
            while !stdin.buffer().is_empty() || is_readable() {
                if !input.pass_line(&mut *stdin)? {
                    return Ok(());
                }
                pause = STANDING_IN;
            }
            drop(stdin);
            thread::park_timeout(pause);
        }
    }

    async fn read_lone_lines(input: Arc<Input<impl Receive>>, arrivals: Receiver, main: Thread) {
        while arrivals.ready(Interest::READABLE).await.is_ok_and(|it| !it.is_read_closed()) {
            // This makes the next round wait for a new arrival.
            let _ = arrivals.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
            if read_lone_line(&input).is_none() {
                main.unpark();
            }
        }
        main.unpark();
    }

    /// Never blocks. `None` if there is something that only the main thread can read.
    fn read_lone_line(input: &Input<impl Receive>) -> Option<()> {
        let mut stdin = input.stdin.try_lock().ok()?;
        // A task that starts here would overtake those that the main thread has queued.
        let is_next = Handle::current().metrics().global_queue_depth() == 0;
        (is_next && stdin.buffer().is_empty() && is_readable()).then_some(())?;
        let room = stdin.capacity();
        let mut bytes = stdin.fill_buf().ok()?;
        let length = bytes.len();
        (length < room && bytes.iter().position(|&byte| byte == b'\n')? + 1 == length)
            .then_some(())?;
        input.pass_line(&mut bytes).ok()?;
        stdin.consume(length);
        Some(())
    }

    /// Whether a read would return at once. Making stdin non-blocking would change a shared terminal.
    fn is_readable() -> bool {
        let stdin = io::stdin();
        poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }
}
