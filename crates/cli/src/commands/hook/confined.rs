//! Rewriting a command to run in `parchin exec`, and running it there.
//!
//! The hook leaves a ticket in parchin's state, which fixes the session, the project and the
//! confinement. So neither the folder nor the variables of the host's shell can choose the policy.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use parchin::coding::{Confinement, Host};
use parchin::sandbox::{Author, Ending, Job, Limit, Stopper};
use parchin::{Call, CallId, Caller, Guard, Store};
use parchin_core::visible;
use parchin_shell::quote;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Hook;

const TICKET_FILE: &str = "ticket.json";
const TICKET_LASTS: Duration = Duration::from_secs(2 * 3_600);

// The options of `parchin exec` that only the hook gives.
#[derive(clap::Args)]
pub struct Options {
    /// Take every setting from this ticket, which `parchin hook` wrote
    #[arg(long, value_name = "DIR", hide = true)]
    pub ticket: Option<PathBuf>,
    /// Wait for the same command line to be run inside the host's sandbox, and run it out here
    #[arg(long, value_name = "SECONDS", requires = "ticket", hide = true)]
    relay: Option<u64>,
}

/// How one permitted command is to run.
#[derive(Serialize, Deserialize)]
pub(super) struct Ticket {
    state: PathBuf,
    policy: Option<PathBuf>,
    session: String,
    call: CallId,
    tool: String,
    pub project: PathBuf,
    folder: PathBuf,
    hook_files: Vec<PathBuf>,
    pub confinement: Confinement,
}

/// The call's arguments, with its command put into the sandbox.
pub(super) fn rewrite(
    hook: &Hook,
    call: &Call,
    id: CallId,
    confinement: Confinement,
    is_asked: bool,
) -> Result<Value> {
    let mut input = call.args.value().clone();
    let command = ["bash", "-c", input["command"].as_str().context("`command` must be text")?];
    let ticket = Ticket {
        state: hook.host.store().home().into(),
        policy: hook.policy.clone(),
        session: hook.session.clone(),
        call: id,
        tool: call.tool.clone(),
        project: hook.host.project().into(),
        folder: hook.event.cwd.canonicalize()?,
        hook_files: hook.host.hook_files.clone(),
        confinement,
    };
    let (program, folder) = (env::current_exe()?, ticket.save().context("cannot write a ticket")?);
    #[cfg(unix)]
    super::relay::start(&program, &folder, &command, is_asked).context("cannot start the relay")?;
    #[cfg(not(unix))]
    let _ = is_asked;
    let [program, folder] = [&program, &folder].map(|path| path.to_str());
    let (program, folder) = program.zip(folder).context("parchin's paths must be valid Unicode")?;
    let words = [program, "exec", "--ticket", folder, "--"].into_iter().chain(command);
    input["command"] = words.map(quote).collect::<Vec<_>>().join(" ").into();
    Ok(input)
}

/// `parchin exec --ticket`.
pub fn run(options: &Options, folder: &Path, command: Vec<OsString>) -> Result<ExitCode> {
    let ticket = fs::read(folder.join(TICKET_FILE));
    let ticket: Ticket = serde_json::from_slice(&ticket.context(
        "this command's ticket has lapsed or cannot be read; send the command itself again",
    )?)?;
    #[cfg(unix)]
    if let Some(seconds) = options.relay {
        return super::relay::serve(ticket, folder, command, Duration::from_secs(seconds));
    } else if let Some(status) = super::relay::join(&ticket, folder)? {
        return Ok(ExitCode::from(status));
    }
    #[cfg(not(unix))]
    let _ = options.relay;
    let watch = |stopper| crate::commands::exec::stop_on_signal(stopper).map(drop);
    ticket.run(command, io::stdin(), io::stdout(), io::stderr(), watch).map(ExitCode::from)
}

impl Ticket {
    /// Writes the ticket into a new folder, and removes those that have lapsed.
    fn save(&self) -> io::Result<PathBuf> {
        let all = self.state.join("tickets");
        fs::create_dir_all(&all)?;
        for entry in fs::read_dir(&all)?.flatten() {
            let age = entry.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok());
            if age > Some(TICKET_LASTS) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let folder = tempfile::Builder::new().prefix("").tempdir_in(all)?.keep();
        fs::write(folder.join(TICKET_FILE), serde_json::to_vec(self)?).map(|()| folder)
    }

    /// Runs `command` in the sandbox, and returns the status to end with.
    pub(super) fn run(
        self,
        command: Vec<OsString>,
        input: impl Read + Send + 'static,
        stdout: impl Write + Send,
        mut stderr: impl Write + Send,
        watch: impl FnOnce(Stopper) -> Result<()>,
    ) -> Result<u8> {
        let store = Store::open_default_in(&self.state)?;
        let source = Host::source(&store, self.policy.as_deref(), &self.session, &self.project)?;
        let mut host = Host::new(Guard::new(store, &source)?, &self.session);
        host.hook_files = self.hook_files;
        let (guard, settings) = host.into_sandbox(self.confinement);
        let is_read_only = settings.read_only;
        let session = Some(Caller::local().session_key(&self.session));
        let author = Author { session, call: Some(self.call), tool: self.tool };
        let job = Job { command, settings, directory: Some(self.folder), author };
        let started = Arc::new(guard).start_sandboxed(job)?;
        watch(started.stopper())?;
        let mut report = started.relay(input, stdout, &mut stderr)?;
        let status = match report.ending {
            Ending::Exited(status) => u8::try_from(status).unwrap_or(u8::MAX),
            Ending::Limit(Limit::Time) => 124,
            Ending::Limit(_) | Ending::Uncovered(_) | Ending::Stopped => 137,
        };
        // Status 1 is how a search says that it found nothing, and a test that it failed.
        if status > 1 {
            let project =
                if is_read_only { "the project read-only" } else { "only the project writable" };
            report.notes.push(format!(
                "this ran in a sandbox, with no network, secret files empty, and {project}"
            ));
        }
        report
            .notes
            .iter()
            .for_each(|note| _ = writeln!(stderr, "parchin: {}.", visible::line(note)));
        Ok(status)
    }
}
