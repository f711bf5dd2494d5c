//! Starts the user's git so that nothing in the caller's surroundings steers it.
//!
//! A command starts in `/`, so it finds no repository unless it is given one. Once it is given one,
//! it obeys that repository's settings, apart from those that [`Git::command`] switches off.

use std::ffi::OsString;
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use crate::Error;

/// How long a local command may take. A pipe in place of an object would hold git for ever.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The most that a local command may print.
const MAX_OUTPUT: u64 = 64 * 1024 * 1024;

/// The `GIT_` variables that describe the user's own set-up and not one repository or command.
const KEPT: &[&str] = &[
    "GIT_ASKPASS",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_NOSYSTEM",
    "GIT_CONFIG_SYSTEM",
    "GIT_SSH",
    "GIT_SSH_COMMAND",
    "GIT_SSH_VARIANT",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
    "GIT_SSL_CERT",
    "GIT_SSL_KEY",
];

/// A git program and a `PATH` that the agent cannot have written.
#[derive(Clone, Debug)]
pub struct Git {
    program: PathBuf,
    path: OsString,
    variables: Vec<(OsString, OsString)>,
}

impl Git {
    /// The caller vouches for `program` and for every folder in `path`.
    pub fn new(program: PathBuf, path: OsString) -> Self {
        Self { program, path, variables: Vec::new() }
    }

    /// Sets a variable, such as `HOME`, for every command.
    #[must_use]
    pub fn with_variable(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// The value that git will see for a variable, unless it is empty.
    pub(crate) fn variable(&self, name: &str) -> Option<OsString> {
        let given = self.variables.iter().rfind(|(given, _)| given == name);
        let value = given.map(|(_, value)| value.clone()).or_else(|| std::env::var_os(name));
        value.filter(|value| !value.is_empty())
    }

    /// The user's folder of git files, which is usually `~/.config/git`.
    pub(crate) fn user_folder(&self) -> Option<PathBuf> {
        let below = |name, rest| self.variable(name).map(|base| PathBuf::from(base).join(rest));
        below("XDG_CONFIG_HOME", "git").or_else(|| below("HOME", ".config/git"))
    }

    /// A git command with no pager, hooks, file monitor, optional locks, prompts, replaced objects
    /// or input. It keeps the user's global settings, which hold their credentials.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        for (name, _) in std::env::vars_os() {
            if name.as_bytes().starts_with(b"GIT_") && !KEPT.iter().any(|kept| name == *kept) {
                command.env_remove(name);
            }
        }
        command
            .envs(self.variables.iter().map(|(name, value)| (name, value)))
            .env("PATH", &self.path)
            .env("GIT_OPTIONAL_LOCKS", "0")
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("GIT_NO_REPLACE_OBJECTS", "1")
            .env("GIT_NO_LAZY_FETCH", "1")
            .env("GIT_GRAFT_FILE", "/dev/null/none")
            .env("GCM_INTERACTIVE", "never")
            .args(["--no-pager", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"])
            .current_dir("/")
            .stdin(Stdio::null());
        command
    }
}

/// Runs `command` on `input` within the limits of time and size. Gives its output if it succeeds,
/// and `None` if it reports a failure.
pub(crate) fn output(command: &mut Command, input: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    run(command, input).map_err(Error::Program)
}

/// Gives `command` its input as a file, which unlike a pipe cannot fill up while git waits for its
/// output to be read.
pub(crate) fn feed(command: &mut Command, input: impl AsRef<[u8]>) -> io::Result<&mut Command> {
    if !input.as_ref().is_empty() {
        let mut file = tempfile::tempfile()?;
        file.write_all(input.as_ref())?;
        file.rewind()?;
        command.stdin(file);
    }
    Ok(command)
}

fn run(command: &mut Command, input: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let mut child = feed(command, input)?.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (sender, receiver) = mpsc::channel();
    if let Some(stdout) = child.stdout.take() {
        std::thread::spawn(move || {
            let mut printed = Vec::new();
            let read = stdout.take(MAX_OUTPUT + 1).read_to_end(&mut printed);
            let _ = sender.send(read.map(|_| printed));
        });
    }
    let failure = match receiver.recv_timeout(TIMEOUT) {
        Ok(Ok(printed)) if printed.len() as u64 <= MAX_OUTPUT => {
            return Ok(child.wait()?.success().then_some(printed));
        }
        Ok(Ok(_)) => io::Error::other("it printed too much"),
        Ok(Err(error)) => error,
        Err(_) => io::Error::other("it took too long"),
    };
    let _ = child.kill();
    let _ = child.wait();
    Err(failure)
}
