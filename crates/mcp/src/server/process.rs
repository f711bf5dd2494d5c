//! Starting a server's process, and making sure that it ends when we do.
//!
//! Each server joins the process group of a keeper: a shell that waits on a pipe from us. However
//! we end, even by SIGKILL, the pipe closes and the keeper ends the whole group, with whatever
//! `npx` or `uvx` started inside it. A process that leaves its group on purpose escapes this.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use parchin_core::policy::Server;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

/// The variables that every server gets, if we have them. None of them holds a secret.
const BASE_ENV: &[&str] = &[
    "HOME",
    "LANG",
    "LC_ALL",
    "LOGNAME",
    "NODE_EXTRA_CA_CERTS",
    "PATH",
    "SHELL",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TMPDIR",
    "TZ",
    "USER",
    // Windows programs do not start without these.
    "APPDATA",
    "LOCALAPPDATA",
    "PATHEXT",
    "SYSTEMROOT",
    "TEMP",
    "USERPROFILE",
];
/// How long a server has to end by itself, and then to obey SIGTERM.
const GRACE: Duration = Duration::from_millis(500);

/// Windows finds only an `.exe` by a bare name, and `npx` is a `.cmd`.
fn script_on_path(program: &str) -> Option<std::path::PathBuf> {
    let folders = std::env::var_os("PATH").filter(|_| !program.contains(['/', '\\']))?;
    let named = |folder: std::path::PathBuf| {
        ["exe", "cmd", "bat"].map(|kind| folder.join(format!("{program}.{kind}")))
    };
    std::env::split_paths(&folders).flat_map(named).find(|file| file.is_file())
}

/// A running server. Dropping it ends the server and all that it started.
pub(super) struct Process {
    child: Child,
    #[cfg(unix)]
    keeper: Child,
}

impl Process {
    pub fn spawn(server: &Server, folder: &Path) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        let (program, args) = server.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let passed = BASE_ENV.iter().copied().chain(server.pass_env.iter().map(String::as_str));
        let script = cfg!(windows).then(|| script_on_path(program)).flatten();
        let mut command = Command::new(script.unwrap_or_else(|| program.into()));
        command.args(args).current_dir(folder).env_clear();
        command.envs(passed.filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.envs(&server.env).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        #[cfg(unix)]
        let keeper = start_keeper(&mut command)?;
        let mut child = command.spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let process = Self {
            child,
            #[cfg(unix)]
            keeper,
        };
        Ok((process, pipes.0, pipes.1))
    }

    /// Waits for the server's first process to end, and says how it did.
    pub async fn ended(&mut self) -> String {
        self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string())
    }

    /// Ends a server whose stdin has been closed, as gently as it allows, and says how it ended.
    pub async fn stop(mut self) -> String {
        let mut status = timeout(GRACE, self.ended()).await;
        #[cfg(unix)]
        if status.is_err() {
            self.signal(rustix::process::Signal::TERM);
            status = timeout(GRACE, self.ended()).await;
        }
        status.unwrap_or_else(|_| "killed".into())
    }

    #[cfg(unix)]
    fn signal(&self, signal: rustix::process::Signal) {
        // The keeper is never reaped before this, so its id still names its group.
        let group =
            self.keeper.id().and_then(|id| rustix::process::Pid::from_raw(id.cast_signed()));
        if let Some(group) = group {
            let _ = rustix::process::kill_process_group(group, signal);
        }
    }
}

#[cfg(unix)]
impl Drop for Process {
    fn drop(&mut self) {
        self.signal(rustix::process::Signal::KILL);
    }
}

/// Starts a keeper, and makes `server` join its group.
#[cfg(unix)]
fn start_keeper(server: &mut Command) -> io::Result<Child> {
    let keeper = Command::new("/bin/sh")
        .args(["-c", "trap '' HUP INT TERM; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0"])
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    server.process_group(keeper.id().ok_or(io::ErrorKind::NotFound)?.cast_signed());
    Ok(keeper)
}
