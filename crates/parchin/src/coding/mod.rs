//! The pipeline for a coding agent's built-in tools: its shell, its edits and its searches.
//!
//! A [`HookGuard`] is a guard whose policy also declares those tools. It reads each call for what
//! it would do, and has the `coding` gate judge that. A permitted command then gets a ticket, by
//! which the host's shell has it run in the session's sandbox.

mod acts;
mod agent;
mod client;
mod foresee;
mod hand_over;
mod look;
mod on_demand;
mod paging;
mod probe;
mod steps;
mod supervisor;
mod survey;
mod ticket;
mod tmp;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use client::redeem;
pub use on_demand::OnDemand;
use parchin_core::coding::{Fact, Opening, Step};
use parchin_core::{Call, Caller, Door, Policy, Verdict, Via, json, tool_name};
use parchin_text::secrets;
use serde::Serialize;
use supervisor::Message;
pub use supervisor::supervise;
use survey::Findings;
pub(crate) use ticket::variables;

use crate::LoadedPolicy;
use crate::guard::session_key;
use crate::same_call::CallIdentity;
use crate::sandbox::Author;
pub use crate::sandbox::session::HostFiles;
use crate::sandbox::session::{self, Opened, Order, SessionFolder};
use crate::store::{CallState, Durability, Event, PlacedBy, Subject};
use crate::surveyed::Surveyed;
use crate::{Admission, Error, Guard, Origin, Output, Result, Screened, Source, Store, Venue};

/// In a session's folder, once the host has shown that it does not confine commands.
const UNCONFINED: &str = "unconfined";

/// The guard of one hook event in a coding agent's session.
pub struct HookGuard {
    guard: Guard,
    /// It lives for one event, so it keeps its policy.
    loaded: Arc<LoadedPolicy>,
    session: String,
    /// The session's key in the store.
    key: String,
    folder: SessionFolder,
    policy_file: Option<PathBuf>,
    /// A tool that is declared only so that it can be asked about.
    unknown_tool: Option<String>,
    has_policy: bool,
    /// What is known of the host.
    pub host: HostFacts,
    /// The sub-agent that the event is from, if it is from one.
    pub agent: String,
    /// Whether the call would run on another machine, whose files cannot be looked at.
    pub is_remote: bool,
}

/// What the session's sandbox cannot find out about a host by itself.
#[derive(Default)]
pub struct HostFacts {
    /// Its own files and folders.
    pub files: HostFiles,
    /// Whether it may have a sandbox of its own.
    pub may_confine: bool,
    /// Whether the call asks to run outside any sandbox.
    pub wants_outside: bool,
    /// How its search tool differs from plain ripgrep.
    pub search: HostSearch,
}

/// How a host's search tool behaves.
#[derive(Default)]
pub struct HostSearch {
    /// Whether it follows links.
    pub follows_links: bool,
    /// Whether it ignores a hook's change to its globs, so that it cannot be told to skip a secret file.
    pub keeps_globs: bool,
}

/// What the gates say about a call, and what running it takes.
pub struct Judged {
    /// The verdict.
    pub admission: Admission,
    /// Whether it can change nothing.
    pub only_reads: bool,
    /// The files that the host's tool may write, and that undo is to save first.
    pub written: Vec<PathBuf>,
    found: Findings,
}

#[derive(Serialize)]
struct Hooked<'a> {
    host: &'a str,
    event: &'a str,
}

impl Event for Hooked<'_> {
    const KIND: &'static str = "hook";
}

impl HookGuard {
    /// The policy in force for `session`. Its project is that of its first event, which may be this
    /// one, in `folder`: the model can choose the folder of any later one.
    pub fn source(
        store: &Store,
        policy: Option<&Path>,
        session: &str,
        folder: &Path,
    ) -> Result<Source> {
        let key = session_key(&Caller::local(), session)?;
        let row = store.read(|txn| txn.session(&key))?;
        match (row.elsewhere().filter(|_| row.placed_by > PlacedBy::Server), policy) {
            (None, _) => Source::find(store, policy, folder),
            (Some(placed), None) => Source::of_session(store, &placed),
            (Some(placed), Some(_)) => {
                let mut source = Source::find(store, policy, placed.project.as_ref())?;
                source.project = placed.project.into();
                Ok(source)
            }
        }
    }

    /// A guard for an event of `session` in `folder`, under the `policy` named or else the one in force.
    pub fn open(
        store: Store,
        policy: Option<PathBuf>,
        session: &str,
        folder: &Path,
    ) -> Result<Self> {
        let source = Self::source(&store, policy.as_deref(), session, folder)?;
        let mut loaded = LoadedPolicy::new(store, &source)?;
        Arc::get_mut(&mut loaded.policy).into_iter().for_each(|policy| policy.add_coding_tools());
        (loaded.working_folder, loaded.placed_by) = (source.project.clone(), PlacedBy::Host);
        let guard = Guard::fixed(loaded);
        let key = session_key(&Caller::local(), session)?;
        Ok(Self {
            folder: SessionFolder::of(&guard.store, &key),
            key,
            loaded: guard.known(),
            guard,
            session: session.into(),
            policy_file: policy,
            unknown_tool: None,
            has_policy: source.origin != Origin::BuiltIn,
            host: HostFacts::default(),
            agent: String::new(),
            is_remote: false,
        })
    }

    /// Has a call to this undeclared tool ask. A host adds tools of its own with each release, so those
    /// always may. An MCP tool may only with no policy file, where nothing else could say yes to it.
    #[must_use]
    pub fn asking_about(self, tool: &str) -> Self {
        if self.has_policy && !tool_name::is_hosts_own(tool) {
            return self;
        }
        let Self { guard, loaded, .. } = self;
        drop(loaded);
        let guard = guard.amended(|loaded| {
            Arc::get_mut(&mut loaded.policy)
                .into_iter()
                .for_each(|policy| policy.add_unknown_tool(tool));
        });
        Self { loaded: guard.known(), guard, unknown_tool: Some(tool.into()), ..self }
    }

    /// The session's project.
    pub fn project(&self) -> &Path {
        self.loaded.project.as_ref()
    }

    /// The session's policy, with the built-in tools declared.
    pub fn policy(&self) -> &Policy {
        &self.loaded.policy
    }

    /// The store, for approvals, sessions and the log.
    pub fn store(&self) -> &Store {
        &self.guard.store
    }

    /// Records an event in the session's life, such as its start. After its last, the proxy judges the
    /// session's calls again.
    pub fn note(&self, host: &str, event: &str, is_last: bool) -> Result<()> {
        let (loaded, session) = (&self.loaded, &self.key);
        loaded.store.write(Durability::Written, |txn| {
            txn.visit(loaded, &Caller::local(), session)?;
            txn.set_hooks_live(session, !is_last)?;
            if is_last {
                txn.forget_pieces(session, i64::MAX)?;
            }
            let subject = Subject { session: Some(session), ..Subject::default() };
            txn.record(subject, &Hooked { host, event })
        })
    }

    /// Notes what a person typed. See [`Guard::prompt`].
    pub fn prompt(&self, text: &str) -> Result<()> {
        // Without this the steps are only listed under an earlier prompt, which is no reason to hold this one up.
        let _ = self.begin_turn(text);
        self.guard.prompt(&Caller::local(), &self.session, text)
    }

    /// Takes the questions that the host has put to the user, and that no yes has followed, out of the queue.
    /// A host sends no event for a no, so this is for when its turn is over.
    pub fn withdraw_questions(&self) -> Result<()> {
        if !self.store().read(|txn| Ok(txn.session(&self.key)?.has.approvals))? {
            return Ok(());
        }
        self.store().write(Durability::Written, |txn| txn.withdraw_prompted(&self.key))
    }

    /// Judges a call that the host would run in `folder`.
    pub fn admit(&self, call: &Call, folder: &Path) -> Result<Judged> {
        let (loaded, folders, id) = (&self.loaded, [folder.to_owned()], call_id(call));
        let venue = Venue { folders: &folders, ..Venue::default() };
        let command = call.args.value()["command"].as_str().unwrap_or_default();
        // Before the look, since the point is that nothing moves between that and the host's own.
        let is_held =
            acts::path_argument(&call.tool).is_some() || command.contains("*** Begin Patch");
        let (hold, agent) = (id.clone(), self.agent.clone());
        match is_held {
            true => {
                self.tell(&Message::Hold { call: hold, agent }, true).map_err(Error::Sandbox)?
            }
            false => self.release(""),
        }
        let written = |surveyed| {
            let arguments = loaded.arguments(call, loaded.policy.tool(&call.tool), venue);
            if self.is_remote { Vec::new() } else { loaded.written(call, &arguments, surveyed) }
        };
        let Some(mut found) = self.survey(call, folder) else {
            return Ok(Judged {
                admission: self.guard.admit_at(call.clone(), venue)?,
                only_reads: false,
                written: written(None),
                found: Findings::default(),
            });
        };
        let survey = &mut found.survey;
        let outside = |why: &str| Fact::Outside(Step { why: why.into(), ..Step::default() });
        if self.is_remote {
            survey.facts.push(Fact::Question(
                "it runs on another machine, where parchin cannot see what it touches".into(),
            ));
            survey.is_command = false;
        } else if survey.is_command {
            survey.facts.extend(
                self.host.wants_outside.then(|| outside("the agent asks to leave the sandbox")),
            );
            survey.facts.extend(self.folder.wished(command).into_iter().map(
                |opening| match opening {
                    Opening::Outside => outside("it failed in the sandbox"),
                    opening => Fact::Need(opening, None),
                },
            ));
        }
        let surveyed = Surveyed::new(loaded, call, survey.clone())?;
        let admission = self.guard.admit_surveyed(call.clone(), venue, Some(&surveyed))?;
        let is_waiting = matches!(admission, Admission::Pending(_))
            && !call.via.as_ref().is_some_and(|via| via.host_asks);
        if survey.is_command && !is_waiting {
            self.folder.forget_wish(command);
        }
        if is_held
            && (is_waiting || survey.is_command || matches!(admission, Admission::Refusal(_)))
        {
            self.release(&id);
        }
        let (only_reads, written) = (surveyed.only_reads(), written(Some(&surveyed)));
        let session = Some(session_key(&call.caller, &call.session)?);
        let author = Author { session, call: Some(admission.call()), tool: call.tool.clone() };
        found.order = Order {
            command: command.into(),
            directory: survey.folder.clone(),
            terms: surveyed.terms,
            author,
            ..found.order
        };
        Ok(Judged { admission, only_reads, written, found })
    }

    /// Why the `coding` gate would deny a call, if it would. Nothing is recorded or used up.
    pub fn objection(&self, call: &Call, folder: &Path) -> Option<String> {
        let (decision, _) =
            self.survey(call, folder)?.survey.judge(&self.loaded.policy, &self.loaded.protected);
        (decision.verdict == Verdict::Deny).then(|| secrets::redact(&decision.reason).into_owned())
    }

    /// Whether a person has approved `call`, which the hook has let through and which has yet to run.
    pub fn is_approved(&self, call: Call) -> Result<bool> {
        let id = call.via.as_ref().and_then(|via| via.id.clone());
        let call = Call { via: Some(Via::new(Door::Gateway, id)), ..call };
        let identity = CallIdentity::of(&self.guard.store.key, &call)?;
        let earlier = self.guard.store.read(|txn| identity.earlier_door(txn))?;
        Ok(earlier.is_some_and(|it| it.state == CallState::Permitted && it.approved_as.is_some()))
    }

    /// Leaves a call to the gateway, which will judge it in this session.
    pub fn defer(&self, call: &Call) -> Result<()> {
        self.loaded.defer(call)
    }

    /// Screens and charges a call's result. `can_replace` says whether the model will get what is returned.
    pub fn settle(
        &self,
        call: &Call,
        folder: &Path,
        mut output: Output,
        can_replace: bool,
    ) -> Result<Screened> {
        // If this fails the step stays open on its record, which an undo treats as a doubt.
        let _ = self.finish_step(call);
        self.forget_page(call);
        let folders = [folder.to_owned()];
        // A command's own output has lost these already, but it may have written them into a file.
        if let Some(opened) = self.opened_secrets()? {
            let mut content = output.content.into_value();
            json::each_string_mut(&mut content, &mut |text| {
                *text = String::from_utf8_lossy(&opened.redact(text.as_bytes())).into()
            });
            output.content = content.into();
        }
        let venue = Venue { folders: &folders, ..Venue::default() };
        let screened = self.loaded.settle_reported(call, venue, output, can_replace);
        self.release(&call_id(call));
        screened
    }

    /// The secret values that are open for the session's programs, if any are.
    fn opened_secrets(&self) -> Result<Option<Opened>> {
        let holder = self.loaded.grant_holder(&Caller::local());
        let granted = self.store().read(|txn| txn.granted(&self.key, &holder))?;
        let values =
            granted.iter().filter_map(Opening::granted_by).flat_map(|opening| match opening {
                Opening::SecretFile(path) => {
                    session::stand_in(&path).map(|it| it.values).unwrap_or_default()
                }
                Opening::Variable(name) => std::env::var(name).into_iter().collect(),
                _ => Vec::new(),
            });
        let values: Vec<_> = values.collect();
        Ok((!values.is_empty()).then(|| Opened::new(values)))
    }
}

fn call_id(call: &Call) -> String {
    call.via.as_ref().and_then(|via| via.id.clone()).unwrap_or_else(|| call.tool.clone())
}
