//! A server's process, in the sandbox if the policy says so.
//!
//! A server whose sandbox cannot start does not start. One that a limit ends is started afresh when
//! it is next needed, like any server that has died.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parchin::Guard;
use parchin::sandbox::{self, Ending, Pipes, Stopper};
use parchin_core::policy::Server;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::watch;
use tokio::time::timeout;

use super::process;

/// How long a server has to end by itself.
const GRACE: Duration = Duration::from_millis(500);

pub(super) enum Process {
    Plain(Box<process::Process>),
    Confined(Confined),
}

/// Dropping it ends the sandbox.
pub(super) struct Confined {
    stopper: Stopper,
    /// How it ended, once it has.
    ending: watch::Receiver<Option<String>>,
}

impl Process {
    pub fn spawn(
        guard: &Arc<Guard>,
        server: &Server,
        folder: &Path,
    ) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        let Some(settings) = &server.sandbox else {
            let (process, stdin, stdout) = process::Process::spawn(server, folder)?;
            return Ok((Self::Plain(Box::new(process)), stdin, stdout));
        };
        let served = tokio::task::block_in_place(|| guard.serve_sandboxed(server, folder));
        let (running, Pipes { stdin, stdout, mut stderr }) = served.map_err(io::Error::other)?;
        let (limits, (tell, ending)) = (sandbox::limits(settings), watch::channel(None));
        let confined = Confined { stopper: running.stopper(), ending };
        std::thread::Builder::new().spawn(move || {
            // Not `io::copy`, which would hold the lock on our stderr while it waits.
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = stderr.read(&mut buffer) {
                let _ = io::stderr().write_all(&buffer[..length]);
            }
            tell.send_replace(Some(match running.wait() {
                Ok(outcome) => match outcome.ending {
                    Ending::Exited(127) => {
                        "its program is not in the sandbox: see `sandbox.read`".into()
                    }
                    Ending::Exited(status) => format!("exit status: {status}"),
                    ending => sandbox::explain(&ending, &limits).unwrap_or("killed".into()),
                },
                Err(error) => error.to_string(),
            }));
        })?;
        #[cfg(unix)]
        type Pipe = std::os::fd::OwnedFd;
        #[cfg(windows)]
        type Pipe = std::os::windows::io::OwnedHandle;
        let stdin = ChildStdin::from_std(Pipe::from(stdin).into())?;
        Ok((Self::Confined(confined), stdin, ChildStdout::from_std(Pipe::from(stdout).into())?))
    }

    /// Waits for the server to end, and says how it did.
    pub async fn ended(&mut self) -> String {
        match self {
            Self::Plain(process) => process.ended().await,
            Self::Confined(confined) => confined.ended().await,
        }
    }

    /// Ends a server whose stdin has been closed, and says how it ended.
    pub async fn stop(self) -> String {
        match self {
            Self::Plain(process) => process.stop().await,
            Self::Confined(mut confined) => {
                let _ = timeout(GRACE, confined.ended()).await;
                confined.stopper.stop();
                confined.ended().await
            }
        }
    }
}

impl Confined {
    async fn ended(&mut self) -> String {
        let ending = self.ending.wait_for(Option::is_some).await;
        ending.ok().and_then(|ending| ending.clone()).unwrap_or_else(|| "killed".into())
    }
}

impl Drop for Confined {
    fn drop(&mut self) {
        self.stopper.stop();
    }
}
