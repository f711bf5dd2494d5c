//! A child process that may crash, hang, print without end or leave children behind, and harms
//! nothing else by it.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use parchin::Exit;
use parchin_core::visible;
use parchin_text::secrets;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

/// How much of the end of an answer is kept.
pub const MOST_OUTPUT: usize = 1 << 20;
const MOST_ERRORS: usize = 4_096;
/// How long to wait for a pipe that something outside the process's group still holds.
const LINGER: Duration = Duration::from_secs(2);

/// How a process dealt with one input.
pub struct Ended {
    pub output: String,
    pub exit: Exit,
    /// Why there is no answer.
    pub failure: Option<String>,
}

/// Dropping it kills the process, and on Unix all that it started.
pub struct Process {
    child: Child,
    id: Option<u32>,
    errors: Tail,
}

/// Runs `command` on `input`, for at most `patience`.
pub async fn once(command: Command, input: String, patience: Duration) -> io::Result<Ended> {
    let (mut process, mut stdin, stdout) = Process::start(command)?;
    let mut output = Tail::of(stdout, MOST_OUTPUT);
    // It is free to leave its input unread.
    let feeding = tokio::spawn(async move { stdin.write_all(input.as_bytes()).await });
    let has_hung = timeout(patience, process.child.wait()).await.is_err();
    let (exit, failure) = process.end(has_hung.then_some(patience)).await?;
    feeding.abort();
    Ok(Ended { output: output.text().await, exit, failure })
}

/// The user's own command line, as their shell reads it.
pub fn shell(line: &str) -> Command {
    let (shell, option) = if cfg!(windows) { ("cmd", "/C") } else { ("sh", "-c") };
    let mut command = Command::new(shell);
    command.args([option, line]);
    command
}

impl Process {
    pub fn start(mut command: Command) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        #[cfg(unix)]
        command.process_group(0);
        let mut child = command.kill_on_drop(true).spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), stderr) = pipes.ok_or_else(|| io::Error::other("it has no pipes"))?;
        Ok((Self { id: child.id(), child, errors: Tail::of(stderr, MOST_ERRORS) }, stdin, stdout))
    }

    /// Waits until it has ended by itself.
    pub async fn gone(&mut self) {
        let _ = self.child.wait().await;
    }

    /// Ends it, and says what went wrong, if anything did. `hung` is how long it was waited for.
    pub async fn end(&mut self, hung: Option<Duration>) -> io::Result<(Exit, Option<String>)> {
        self.kill();
        let exit = Exit::from(self.child.wait().await?);
        let what = match (hung, exit) {
            (Some(patience), _) => format!("it did not answer within {patience:?}"),
            (None, Exit::Status(0)) => return Ok((exit, None)),
            (None, Exit::Status(status)) => format!("it exited with status {status}"),
            (None, Exit::Signal(signal)) => format!("it was stopped by signal {signal}"),
        };
        let errors = self.errors.text().await;
        let errors = secrets::redact(&errors);
        let last = errors.lines().map(str::trim).rfind(|line| !line.is_empty());
        let said = last.map(|line| format!(": {}", visible::excerpt(line))).unwrap_or_default();
        Ok((exit, Some(what + &said)))
    }

    fn kill(&mut self) {
        // These fail only if nothing is left to kill.
        #[cfg(unix)]
        if let Some(group) = self.id.take().and_then(|id| rustix::process::Pid::from_raw(id as i32))
        {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
        let _ = self.child.start_kill();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The end of what comes through a pipe, which is read all the while so that it never fills.
struct Tail {
    bytes: watch::Receiver<Vec<u8>>,
    reading: JoinHandle<()>,
    most: usize,
}

impl Tail {
    fn of(mut pipe: impl AsyncRead + Unpin + Send + 'static, most: usize) -> Self {
        let (kept, bytes) = watch::channel(Vec::new());
        let reading = tokio::spawn(async move {
            let mut chunk = vec![0; 16_384];
            while let Ok(count @ 1..) = pipe.read(&mut chunk).await {
                kept.send_modify(|kept: &mut Vec<u8>| {
                    kept.extend_from_slice(&chunk[..count]);
                    if kept.len() > 2 * most {
                        kept.drain(..kept.len() - most);
                    }
                });
            }
        });
        Self { bytes, reading, most }
    }

    async fn text(&mut self) -> String {
        if !self.reading.is_finished() {
            let _ = timeout(LINGER, &mut self.reading).await;
        }
        let bytes = self.bytes.borrow();
        let start = bytes.len().saturating_sub(self.most);
        encoding_rs::UTF_8.decode(&bytes[start..]).0.into_owned()
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        self.reading.abort();
    }
}
