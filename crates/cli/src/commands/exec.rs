//! `parchin exec`: one command, in the sandbox.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use parchin::sandbox::{self, Author, Ending, Job, Review, Stopper};
use parchin::{Caller, Guard, Store};
use parchin_core::policy::{Sandbox, SandboxBackend};
use parchin_core::visible;
use signal_hook::consts::TERM_SIGNALS;

use crate::setup::{self, PolicyOption};

const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(after_help = "Options add to the policy's [sandbox] settings, or take their place.\n\
    Exit status: the command's own; 124 at the time limit, 137 at another limit, 1 if prepared \
    changes were not applied, 2 if the sandbox could not start.")]
pub struct Args {
    #[command(flatten)]
    policy: PolicyOption,
    /// The folder that the command may change. Default: an empty one that ends with it
    #[arg(short, long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Work on a copy, and put the changes to a person before they are applied
    #[arg(long)]
    prepare: bool,
    /// Save nothing for `parchin undo`
    #[arg(long, conflicts_with = "prepare")]
    no_snapshot: bool,
    /// Make the workspace read-only too
    #[arg(long)]
    read_only: bool,
    /// Let it read this path; may be repeated
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let it reach this host; may be repeated
    #[arg(long, value_name = "HOST")]
    network: Vec<String>,
    /// Pass a variable on, or set it; may be repeated
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// What confines it
    #[arg(long, value_parser = backends())]
    backend: Option<SandboxBackend>,
    /// The container image
    #[arg(long)]
    image: Option<String>,
    /// Limit on time
    #[arg(long, visible_alias = "timeout", value_name = "N")]
    seconds: Option<u32>,
    /// Limit on processor time
    #[arg(long, value_name = "N")]
    cpu_seconds: Option<u32>,
    /// Limit on memory
    #[arg(long, value_name = "N")]
    memory_mb: Option<u32>,
    /// Limit on processes and threads
    #[arg(long, value_name = "N")]
    processes: Option<u32>,
    /// Limit on what it writes
    #[arg(long, value_name = "N")]
    disk_mb: Option<u32>,
    /// Limit on its output
    #[arg(long, value_name = "N")]
    output_mb: Option<u32>,
    /// Have the session's sandbox run the command of this ticket, which `parchin hook` wrote
    #[arg(long, value_name = "DIR", hide = true)]
    ticket: Option<PathBuf>,
    /// Hold the sandbox of the session that has this folder
    #[arg(long, value_name = "DIR", hide = true, exclusive = true)]
    session: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

fn backends() -> impl TypedValueParser<Value = SandboxBackend> {
    PossibleValuesParser::new(["bubblewrap", "podman", "docker"])
        .try_map(|name| serde_json::from_value(name.into()))
}

pub fn run(args: Args) -> Result<ExitCode> {
    #[cfg(unix)]
    if let Some(ticket) = &args.ticket {
        return Ok(ExitCode::from(parchin::coding::redeem(ticket, &args.command)?));
    } else if let Some(folder) = &args.session {
        return Ok(parchin::coding::supervise(folder).map(|()| ExitCode::SUCCESS)?);
    }
    let store = Store::open_default()?;
    let source = args.policy.source(&store)?;
    // Nothing is screened here, so the policy's classifiers are not loaded.
    let guard = Arc::new(Guard::without_classifiers(store, &source)?);
    // With no session of the host's, one name for all, so that a second run finds its approval.
    let session = setup::named_session().unwrap_or_else(|| "exec".into());
    let session = Some(Caller::local().session_key(&session));
    let job = Job {
        settings: args.over(guard.policy().sandbox.clone())?,
        command: args.command,
        directory: std::env::current_dir().ok(),
        author: Author { session, call: None, tool: "exec".into() },
    };
    if let Some(review) = guard.review(&job)? {
        return Ok(ExitCode::from(conclude(&guard, &job, review)?));
    }
    let started = guard.exec(job.clone())?;
    let signal = stop_on_signal(started.stopper())?;
    let report = started.relay(io::stdin(), io::stdout(), io::stderr())?;
    report.notes.iter().for_each(|note| say(note));
    let status = match report.ending {
        Ending::Stopped => 128 + u8::try_from(signal.load(Ordering::Relaxed)).unwrap_or(9),
        ending => sandbox::status(&ending),
    };
    let Some(pending) = report.pending else { return Ok(ExitCode::from(status)) };
    for &signal in TERM_SIGNALS {
        signal_hook::flag::register_conditional_default(signal, Arc::new(true.into()))?;
    }
    Ok(ExitCode::from(status.max(conclude(&guard, &job, Review::Waiting(pending))?)))
}

impl Args {
    fn over(&self, mut settings: Sandbox) -> Result<Sandbox> {
        // The policy's paths start at its own folder, and these at the working folder.
        let absolute = |path: &PathBuf| {
            let text = std::path::absolute(path)?.into_os_string().into_string().ok();
            text.with_context(|| format!("{path:?} is not valid Unicode: rename it"))
        };
        settings.workspace =
            self.workspace.as_ref().map(absolute).transpose()?.or(settings.workspace);
        settings.read.extend(self.read.iter().map(absolute).collect::<Result<Vec<_>>>()?);
        settings.network.extend(self.network.iter().cloned());
        for variable in &self.env {
            match variable.split_once('=') {
                Some((name, value)) => drop(settings.env.insert(name.into(), value.into())),
                None => settings.pass_env.push(variable.clone()),
            }
        }
        Ok(Sandbox {
            prepare: self.prepare || settings.prepare,
            snapshot: self.no_snapshot.then_some(false).or(settings.snapshot),
            read_only: self.read_only || settings.read_only,
            backend: self.backend.or(settings.backend),
            image: self.image.clone().or(settings.image),
            seconds: self.seconds.or(settings.seconds),
            cpu_seconds: self.cpu_seconds.or(settings.cpu_seconds),
            memory_mb: self.memory_mb.or(settings.memory_mb),
            processes: self.processes.or(settings.processes),
            disk_mb: self.disk_mb.or(settings.disk_mb),
            output_mb: self.output_mb.or(settings.output_mb),
            ..settings
        })
    }
}

/// Lets Ctrl-C or a closed terminal end the command and not us, so that what it changed is still checked and recorded.
fn stop_on_signal(stopper: Stopper) -> Result<Arc<AtomicUsize>> {
    let caught = Arc::new(AtomicUsize::new(0));
    #[cfg(unix)]
    let signals = [TERM_SIGNALS, &[signal_hook::consts::SIGHUP]].concat();
    #[cfg(not(unix))]
    let signals = TERM_SIGNALS.to_vec();
    for signal in signals {
        signal_hook::flag::register_usize(signal, Arc::clone(&caught), usize::try_from(signal)?)?;
    }
    let seen = Arc::clone(&caught);
    std::thread::spawn(move || {
        while seen.load(Ordering::Relaxed) == 0 {
            std::thread::sleep(POLL);
        }
        stopper.stop();
    });
    Ok(caught)
}

/// Waits as long as the policy says for an answer about prepared changes, and returns the status.
fn conclude(guard: &Arc<Guard>, job: &Job, mut review: Review) -> Result<u8> {
    say(&review.message());
    if let Review::Waiting(pending) = &review {
        let patience = guard.policy().approvals.wait_seconds.unwrap_or(0);
        if !guard.store().wait_for_answer(pending.call, Duration::from_secs(patience.into()))? {
            return Ok(1);
        }
        review = guard.review(job)?.context("the approval has lapsed: run the command again")?;
        say(&review.message());
    }
    Ok(u8::from(!matches!(review, Review::Applied(_))))
}

fn say(note: &str) {
    let _ = writeln!(io::stderr(), "parchin: {}.", visible::line(note));
}
