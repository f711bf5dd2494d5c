//! A whole agent as the one command of a session's sandbox, for `parchin run --sandbox`.
//!
//! Nothing of the agent is trusted, and nothing tells it from the commands that it starts. The sandbox bounds what
//! they do. The proxy, which listens inside, reports where one tool call ends and the next begins.

mod questions;
mod steps;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::net::TcpListener;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{fmt, io, thread};

use parchin_core::Caller;
use parchin_core::coding::{Confinement, Opening, Terms};
use parchin_sandbox::lasting::{Attached, Controls};
use parchin_sandbox::{Backend, Ending, Janitor, Stopper};
use parchin_text::secrets;

use self::questions::Questions;
use self::steps::Steps;
use super::agent_folders::AgentFolders;
use super::command::Command;
use super::explain::Evidence;
use super::live::Live;
use super::{AGENT_TOOL, HostFiles, Order, SessionFolder, SessionSandbox, lock};
use crate::Guard;
use crate::model::AgentSandbox;
use crate::sandbox::{Error, Result, backend, explain};

/// The proxy's port on the sandbox's own loopback interface. It is always the same, so that settings can name it.
pub const PROXY_PORT: u16 = 8787;
/// How often refusals become questions, and answers take effect.
const PULSE: Duration = Duration::from_millis(100);
/// How much of the end of a tool's result is searched for what the sandbox had to do with it.
const SEARCHED_BYTES: usize = 16 << 10;

/// A sandbox that stands ready for one agent. Dropping it ends all that runs in it.
pub struct WholeAgent {
    session: SessionSandbox,
    live: Arc<Live>,
    order: Order,
    command: Arc<Command>,
    /// The variables that the agent was not given.
    withheld: Mutex<Vec<String>>,
    /// What the folders and secret files were last brought in line with.
    open: Mutex<Vec<Opening>>,
    questions: Mutex<Questions>,
    steps: Mutex<Steps>,
}

/// An agent that has been started.
pub struct RunningAgent {
    agent: Arc<WholeAgent>,
    attached: Attached,
}

impl WholeAgent {
    /// Makes the sandbox for the command line `words`, in the guard's project. The agent has not run yet.
    pub fn prepare(guard: Arc<Guard>, session: &str, words: &[String]) -> Result<Arc<Self>> {
        let (policy, project) = (guard.policy(), guard.project());
        let refuse = |why: &str| Err(Error::Refused(why.into()));
        if backend(&policy.sandbox) != Backend::Bubblewrap {
            return refuse(
                "`run --sandbox` needs bubblewrap; remove `sandbox.backend` from the policy",
            );
        } else if policy.folders.home.as_ref() == Some(&project) {
            return refuse(
                "`run --sandbox` does not work in the home folder; start it in a project",
            );
        } else if policy.limits_coding() {
            return refuse(
                "the policy's `[coding]` settings need an agent's hooks, so `run --sandbox` cannot \
                 enforce them; use `--policy` with a policy that has none",
            );
        }
        // The command line is all that surely comes from the person. Any program inside can send a prompt.
        if !crate::agent::is_under_agent() {
            guard.prompt(
                &Caller::local(),
                session,
                &words.get(1..).unwrap_or_default().join(" "),
            )?;
        }
        let key = Caller::local().session_key(session);
        let folders = AgentFolders::of(words.first().map_or("", |it| it), &project, guard.store())?;
        let folder = SessionFolder::of_gateway(guard.store(), &key);
        let held = folder.make()?;
        held.try_lock().map_err(io::Error::from)?;
        let mut session =
            SessionSandbox::for_host(guard, session, &project, HostFiles::default(), held);
        session.janitor = Some(Janitor::removing(&[&folder.tmp, &folder.path])?);
        let (name, program) =
            (folders.name.clone(), folders.program.to_string_lossy().into_owned());
        (session.folder, session.agent, session.author.tool) =
            (folder, Some(folders), AGENT_TOOL.into());

        let quoted = [&program].into_iter().chain(words.iter().skip(1));
        let quoted: Vec<_> =
            quoted.map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
        let order = Order {
            command: format!("exec {}", quoted.join(" ")),
            directory: std::env::current_dir()?,
            env: crate::coding::variables(),
            terms: Terms { confinement: Confinement::Project, opened: Vec::new() },
            author: session.author.clone(),
            ..Order::default()
        };
        let prepared = session.prepare(&order)?;
        let (live, open) = (prepared.live, Mutex::new(prepared.open));
        let steps = Steps::new(name, &live, &secrets::redact(&words.join(" ")))?;
        let step = live.steps.as_ref().map(|it| it.watch(&steps.name));
        let command = Arc::new(live.command(1, &order, step, &Stopper::default()));
        let (withheld, questions, steps) = (Mutex::default(), Mutex::default(), Mutex::new(steps));
        Ok(Arc::new(Self { session, live, order, command, withheld, open, questions, steps }))
    }

    /// Listens on [`PROXY_PORT`] inside, where nothing outside can connect. From then on the `providers`, given by
    /// their URLs, are never reached directly, and nobody is asked about them.
    pub fn listen(&self, providers: &[String]) -> Result<TcpListener> {
        let opening = |url: &String| {
            let url = url::Url::parse(url).ok()?;
            Some(Opening::to_reach(url.host_str()?, url.port_or_known_default()?))
        };
        let _ = self.live.access.providers.set(providers.iter().filter_map(opening).collect());
        let network = self.live.network.as_ref().ok_or(io::Error::from(io::ErrorKind::NotFound))?;
        Ok(network.listen(PROXY_PORT)?)
    }

    /// Starts the agent, with `variables` besides those of ours that hold no secret.
    pub fn start(self: &Arc<Self>, variables: Vec<(String, OsString)>) -> Result<RunningAgent> {
        let (mut launch, environment) = self.live.launch(&self.order, &[], &self.command);
        *lock(&self.withheld) = environment.withheld;
        launch.env.extend(variables);
        self.live.access.commands.begin(&self.command);
        let attached = self.live.sandbox.attach(launch)?;
        let (agent, is_quiet) = (Arc::downgrade(self), attached.controls().has_terminal());
        thread::Builder::new().name("agent".into()).spawn(move || follow(&agent, is_quiet))?;
        Ok(RunningAgent { agent: Arc::clone(self), attached })
    }

    /// Has the agent and all that it started killed.
    pub fn stop(&self) {
        self.command.stopper.stop();
    }

    /// Turns refusals into questions, and lets the answers take effect. `results` is what tools have just returned.
    fn attend(&self, results: Option<&str>) {
        let mut questions = lock(&self.questions);
        let mut news = self.live.access.commands.take(&self.command);
        if let Some(said) = results {
            let said = &said[said.floor_char_boundary(said.len().saturating_sub(SEARCHED_BYTES))..];
            let (files, withheld) = (lock(&self.live.files), lock(&self.withheld));
            let (order, covers, sandbox) = (&self.order, &files.covers, &*self.live.sandbox);
            Evidence { order, has_failed: false, said, withheld: &withheld, covers, sandbox }
                .add_to(&mut news);
        }
        questions.take_in(news, self);
        questions.take_answers(self);
        let (open, mut before) = (self.live.access.open(), lock(&self.open));
        if open != *before {
            self.live.with_files(|files| files.open(&open, Some(&self.live.sandbox)));
            *before = open;
        }
    }

    fn project(&self) -> &Path {
        &self.session.project
    }
}

impl RunningAgent {
    /// What resizes and signals it.
    pub fn controls(&self) -> Controls {
        self.attached.controls()
    }

    /// Connects it to this process's streams until it ends. Then ends the sandbox, and returns what the person has
    /// yet to be told.
    pub fn wait(self) -> Result<(Ending, Vec<String>)> {
        let Self { agent, attached } = self;
        let (live, command) = (&agent.live, &agent.command);
        let ending = attached.wait(&command.stopper);
        let cause = live.sandbox.health().err().map(|_| lock(&live.cause).clone());
        agent.session.end();
        command.is_running.store(false, Ordering::Relaxed);
        let ending = ending?;
        let mut notes: Vec<_> = explain(&ending, &live.limits).into_iter().collect();
        if let Some(cause) = cause.filter(|_| notes.is_empty()) {
            notes.push(format!(
                "the sandbox ended: {}",
                cause.as_deref().unwrap_or("it was killed")
            ));
        }
        let mut questions = lock(&agent.questions);
        questions.take_in(live.access.commands.end(command), &agent);
        notes.extend(questions.close());
        live.access.loaded.note_end(&agent.order.author, &ending, agent.project(), None)?;
        Ok((ending, notes))
    }
}

impl AgentSandbox for WholeAgent {
    fn note_prompt(&self, prompt: &str, is_first: bool) {
        lock(&self.steps).note_prompt(self, &secrets::redact(prompt), is_first);
    }

    fn begin_calls(&self, label: &str) {
        // An answer that has just been given is to hold for these calls.
        self.attend(None);
        lock(&self.steps).begin_calls(self, &secrets::redact(label));
    }

    fn end_calls(&self, text: &str) -> Vec<String> {
        self.live.with_files(|files| files.conclude(&self.live.sandbox, true));
        lock(&self.steps).end_calls(self);
        self.attend(Some(text));
        lock(&self.questions).tell_model()
    }
}

impl fmt::Debug for WholeAgent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("WholeAgent").field("project", &self.project()).finish_non_exhaustive()
    }
}

/// Attends to the agent for as long as it runs. With `is_quiet` it prints nothing, since the screen is the agent's.
fn follow(agent: &Weak<WholeAgent>, is_quiet: bool) {
    let mut printed = BTreeSet::new();
    loop {
        thread::sleep(PULSE);
        let Some(agent) = agent.upgrade().filter(|it| it.command.is_running()) else { return };
        agent.attend(None);
        lock(&agent.steps).tidy(&agent);
        let waiting = lock(&agent.questions).waiting();
        for (id, opening) in waiting.into_iter().filter(|(id, _)| !is_quiet && printed.insert(*id))
        {
            eprintln!(
                "parchin: the agent wants to {opening}. To allow that, run `parchin approve {id}`."
            );
        }
    }
}
