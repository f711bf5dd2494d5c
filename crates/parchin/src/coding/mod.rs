//! The pipeline for a coding agent's built-in tools: its shell, its edits and its searches.
//!
//! A [`Host`] is a guard whose policy also declares those tools. It reads each call for what it
//! would do, and has the `coding` gate judge that. A permit then comes with the [`Confinement`] under
//! which the command must run.

mod look;
mod probe;
mod scout;
mod survey;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use parchin_core::coding::Confinement;
use parchin_core::coding::{Fact, Step, Survey, grant};
use parchin_core::policy::Sandbox;
use parchin_core::{Call, Caller, Door, Verdict, Via};
use parchin_text::secrets;
pub use scout::Scout;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::digest::{Digest, Key};
use crate::edition::Edition;
use crate::guard::session_key;
use crate::store::{Durability, Event, Subject};
use crate::{Admission, Error, Guard, Output, Request, Result, Screened, Source, Store, Venue};

const MAX_LOGGED_COMMAND_BYTES: usize = 200;
const MAX_LOGGED_PATHS: usize = 20;

/// A guard for one session of a coding agent.
pub struct Host {
    guard: Guard,
    /// A host lives for one event, so it keeps its policy.
    edition: Arc<Edition>,
    session: String,
    /// The files of the host's that decide whether its hooks run, besides those in the usual places.
    pub hook_files: Vec<PathBuf>,
}

/// What a built-in tool's call adds to its case.
pub(crate) struct Surveyed {
    pub survey: Survey,
    confinement: Confinement,
    /// Whether the `coding` gate asks about it.
    pub asks: bool,
}

#[derive(Serialize)]
struct Hooked<'a> {
    host: &'a str,
    event: &'a str,
}

impl Event for Hooked<'_> {
    const KIND: &'static str = "hook";
}

impl Host {
    /// The policy in force for `session`. Its project is that of its first event, which may be this
    /// one, in `folder`: the model can choose the folder of any later one.
    pub fn source(
        store: &Store,
        policy: Option<&Path>,
        session: &str,
        folder: &Path,
    ) -> Result<Source> {
        let key = session_key(&Caller::local(), session)?;
        let Some(project) = store.read(|txn| txn.project_of(&key))? else {
            return Source::find(store, policy, folder).map(|source| source.fixed());
        };
        let mut source = Source::find(store, policy, project.as_ref())?;
        source.project = project.into();
        // A host lives for one event, and a successor would not know the built-in tools.
        Ok(source.fixed())
    }

    /// Makes `guard` one for the built-in tools of `session`.
    pub fn new(guard: Guard, session: &str) -> Self {
        let guard = guard.amended(|edition| {
            // If the policy is shared already, the tools stay undeclared, and so denied.
            Arc::get_mut(&mut edition.policy)
                .into_iter()
                .for_each(|policy| policy.add_coding_tools());
            edition.working_folder = edition.project.clone().into();
        });
        Self { edition: guard.known(), guard, session: session.into(), hook_files: Vec::new() }
    }

    /// The session's project.
    pub fn project(&self) -> &Path {
        self.edition.project.as_ref()
    }

    /// Whether the policy declares `tool`.
    pub fn declares(&self, tool: &str) -> bool {
        self.edition.policy.tool(tool).is_some()
    }

    /// Whether the policy declares `tool` by more than `"*"`.
    pub fn names(&self, tool: &str) -> bool {
        self.edition.policy.tool(tool).is_some_and(|tool| tool.name != "*")
    }

    /// How long the policy says to wait for a person, if it says.
    pub fn patience(&self) -> Option<Duration> {
        self.edition
            .policy
            .approvals
            .wait_seconds
            .map(|seconds| Duration::from_secs(seconds.into()))
    }

    /// The store, for approvals, sessions and the log.
    pub fn store(&self) -> &Store {
        &self.guard.store
    }

    /// Records an event in the session's life, such as its start.
    pub fn note(&self, host: &str, event: &str) -> Result<()> {
        let (caller, edition) = (Caller::local(), &self.edition);
        let session = session_key(&caller, &self.session)?;
        edition.store.write(Durability::Written, |txn| {
            txn.visit(&edition.visit(&caller, &session, None), None)?;
            txn.record(
                Subject { session: Some(&session), ..Subject::default() },
                &Hooked { host, event },
            )
        })
    }

    /// Notes what a person typed. See [`Guard::prompt`].
    pub fn prompt(&self, text: &str) -> Result<()> {
        self.guard.prompt(&Caller::local(), &self.session, text)
    }

    /// Judges a call that the host would run in `folder`. If the call runs, now or after the
    /// person's answer to the host, it must run under the confinement returned. With `is_remote`,
    /// it would run on another machine, whose files cannot be looked at. `early` is its scout, if one
    /// has been started already.
    pub fn admit(
        &self,
        call: Call,
        early: Option<Scout>,
        folder: &Path,
        is_remote: bool,
    ) -> Result<(Admission, Confinement)> {
        let (edition, folders) = (&self.edition, [folder.to_owned()]);
        let venue = Venue { folders: &folders, ..Venue::default() };
        let scout = early.or_else(|| Scout::start(&call.tool, call.args.value(), folder));
        if scout.as_ref().is_some_and(|scout| !scout.listings.is_empty()) {
            self.warm_up(&call, venue);
        }
        let Some(mut survey) = scout.map(|scout| self.survey(scout)) else {
            return Ok((self.guard.admit_at(call, venue)?, Confinement::None));
        };
        if is_remote {
            let why = "it runs on another machine, where parchin cannot see what it touches".into();
            survey.facts.push(Fact::Outside(Step { why, prefix: None }));
        }
        self.add_grants(&call, &mut survey)?;
        let judge = |survey: &Survey| survey.judge(&edition.policy, &edition.protected);
        // Most commands only read, and need not find out whether a sandbox works.
        let (mut decision, mut confinement) = judge(&survey);
        if survey.is_command
            && (confinement != Confinement::None || decision.verdict != Verdict::Allow)
        {
            survey.no_sandbox = self.why_no_sandbox(&survey.folder);
            (decision, confinement) = judge(&survey);
        }
        let surveyed = Surveyed { survey, confinement, asks: decision.verdict == Verdict::Ask };
        Ok((edition.admit_surveyed(call, venue, Some(&surveyed))?, confinement))
    }

    /// Judges `call` once in vain, in a transaction that is rolled back. A new process spends most of
    /// its first one compiling statements, and this way it does so while a scout is still looking.
    fn warm_up(&self, call: &Call, venue: Venue) {
        if !self.edition.store.is_remote() {
            let rehearsal =
                Edition { store: self.edition.store.rehearsal(), ..(*self.edition).clone() };
            let blank =
                Surveyed { survey: Survey::default(), confinement: Confinement::None, asks: false };
            let _ = rehearsal.admit_surveyed(call.clone(), venue, Some(&blank));
        }
    }

    /// Why the `coding` gate would deny a call, if it would. Nothing is recorded or used up.
    pub fn objection(&self, call: &Call, folder: &Path) -> Option<String> {
        let survey = self.survey(Scout::start(&call.tool, call.args.value(), folder)?);
        let (decision, _) = survey.judge(&self.edition.policy, &self.edition.protected);
        (decision.verdict == Verdict::Deny).then(|| secrets::redact(&decision.reason).into_owned())
    }

    /// Whether a person has approved `call`, which the hook has let through and which has yet to run.
    pub fn is_approved(&self, call: Call) -> Result<bool> {
        let id = call.via.as_ref().and_then(|via| via.id.clone());
        let call = Call { via: Some(Via::new(Door::Gateway, id)), ..call };
        let digest = self.guard.store.key.call_digest(&call);
        let earlier = self.guard.store.read(|txn| txn.permitted_earlier(&call, &digest))?;
        Ok(earlier.is_some_and(|earlier| earlier.is_approved()))
    }

    /// Leaves a call to the gateway. See [`Guard::defer`].
    pub fn defer(&self, call: &Call) -> Result<()> {
        self.guard.defer(call)
    }

    /// Screens a call's result. See [`Guard::settle_reported`].
    pub fn settle(&self, call: &Call, folder: &Path, output: Output) -> Result<Option<Screened>> {
        let folders = [folder.to_owned()];
        self.guard.settle_reported(call, Venue { folders: &folders, ..Venue::default() }, output)
    }

    /// The guard, and the sandbox settings of a command under `confinement`.
    pub fn into_sandbox(self, confinement: Confinement) -> (Guard, Sandbox) {
        let mut settings = self.edition.policy.sandbox.clone();
        let obeyed = self.hook_files.iter().cloned();
        // A link may be of an earlier command's making, and lead anywhere.
        let is_real = |path: &PathBuf| {
            path.starts_with(self.project()) && path.canonicalize().is_ok_and(|it| it == *path)
        };
        settings
            .read
            .extend(obeyed.filter(is_real).filter_map(|path| Some(path.to_str()?.to_owned())));
        settings.workspace = Some(self.edition.project.clone());
        settings.read_only |= confinement != Confinement::Project;
        settings.prepare = false;
        (self.guard, settings)
    }

    fn add_grants(&self, call: &Call, survey: &mut Survey) -> Result<()> {
        let prefixes = survey.facts.iter().filter_map(|fact| match fact {
            Fact::Opaque(step) | Fact::Outside(step) => step.prefix.as_ref(),
            _ => None,
        });
        let (edition, prefixes) = (&self.edition, prefixes.collect::<Vec<_>>());
        if prefixes.is_empty() {
            return Ok(());
        }
        let session = session_key(&call.caller, &call.session)?;
        edition.store.write(Durability::Written, |txn| {
            // A project's grants are found through the session.
            txn.visit(&edition.visit(&call.caller, &session, None), None)?;
            for prefix in prefixes {
                survey
                    .granted
                    .extend(txn.is_granted(&session, &grant(prefix))?.then(|| prefix.clone()));
            }
            Ok::<_, Error>(())
        })
    }
}

impl Surveyed {
    /// An approval covers the same folder, the same files and the same confinement.
    pub fn bind(&self, key: &Key, binding: &Digest) -> Digest {
        let mut hasher = key.hasher();
        hasher.bytes(binding).bytes([self.confinement as u8]);
        for path in self.survey.targets().chain([&self.survey.folder]) {
            hasher.bytes(path.as_os_str().as_encoded_bytes());
        }
        hasher.finish()
    }

    /// Adds what the log keeps: the start of a command, but not a document that it carries.
    pub fn log(&self, call: &Call, kept: &mut Map<String, Value>) {
        if let Some(command) = self.command(call).filter(|_| self.survey.is_command) {
            let command = secrets::redact(command);
            let line = command.trim_start().lines().next().unwrap_or_default();
            kept.insert(
                "command".into(),
                line[..line.floor_char_boundary(MAX_LOGGED_COMMAND_BYTES)].into(),
            );
        }
        let paths = self.survey.targets().take(MAX_LOGGED_PATHS).map(|path| path.to_string_lossy());
        let paths: Vec<_> = paths.map(|path| secrets::redact(&path).into_owned()).collect();
        if !paths.is_empty() && self.command(call).is_some() {
            kept.insert("writes".into(), paths.into());
        }
        if self.confinement != Confinement::None {
            kept.insert("sandbox".into(), serde_json::json!(self.confinement));
        }
    }

    /// Adds what the person is shown.
    pub fn show(&self, call: &Call, request: &mut Request) {
        let Some(command) = self.command(call) else { return };
        let targets =
            self.survey.targets().map(|path| secrets::redact(&path.to_string_lossy()).into_owned());
        request.targets.extend(targets);
        if self.survey.is_command {
            let place = if self.confinement == Confinement::None { "outside" } else { "inside" };
            request
                .targets
                .push(format!("runs in {}, {place} the sandbox", self.survey.folder.display()));
        } else {
            request.diff = Some(secrets::redact_for_review(command, "").into_owned());
        }
    }

    fn command<'a>(&self, call: &'a Call) -> Option<&'a str> {
        call.args.value()["command"].as_str()
    }
}
