//! The guard: calls, approvals, the ledger and the log. Every caller is the local user.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use parchin::store::{ApprovalState, Filter, Scope};
use parchin::{Call, CallId, Caller, Reply, Source, Venue, frameworks};
use parchin_core::{Door, Via};
use parchin_proxy::ModelClient;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use serde::Serialize;
use serde_json::json;

use crate::error::{PolicyError, UsageError, failed, invalid, permit_of};
use crate::gate::PythonGate;
use crate::permit::{self, Permit, Settled};
use crate::process::{is_unsound, released};
use crate::proposal::{self, Proposal};
use crate::shared::Shared;
use crate::value::{self, Schema};

/// A policy and a store.
#[pyclass(frozen, module = "parchin._native")]
pub struct Guard {
    pub shared: Arc<Shared>,
    /// Whether the host has named a session, in which the model proxy may see the calls first.
    joins: bool,
}

#[pymethods]
impl Guard {
    #[new]
    fn new(
        py: Python<'_>,
        file: Option<PathBuf>,
        text: Option<String>,
        folder: PathBuf,
        home: Option<PathBuf>,
        joins: bool,
    ) -> PyResult<Self> {
        let find = |store: &parchin::Store| {
            let source = match text {
                Some(text) => Source::from_text(text, &folder),
                None => Source::find(store, file.as_deref(), &folder),
            };
            source.map_err(|error| match error {
                parchin::Error::File { .. } => PolicyError::new_err(error.to_string()),
                other => failed(other),
            })
        };
        Ok(Self { shared: released(py, || Shared::new(home, find))?, joins })
    }

    /// The store's folder, the policy's file, a file that looks like the policy and is not in
    /// force, and how long the policy says to wait for an approval.
    #[expect(clippy::type_complexity, reason = "Python unpacks it at once")]
    fn describe(
        &self,
        py: Python<'_>,
        folder: PathBuf,
    ) -> PyResult<(PathBuf, Option<PathBuf>, Option<PathBuf>, Option<u32>)> {
        let source = &self.shared.source;
        self.shared.with(py, |guard| {
            let (home, wait) = (guard.store().home().into(), guard.policy().approvals.wait_seconds);
            Ok((home, source.file.clone(), source.unapplied_draft(&folder), wait))
        })
    }

    fn add_gate(&self, py: Python<'_>, name: String, judge: Py<PyAny>) -> PyResult<()> {
        released(py, || self.shared.add_gate(PythonGate { name, judge: Arc::new(judge) }))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        released(py, || self.shared.close())
    }

    /// The root of the model proxy for one client, which had the base URL `upstream`.
    fn proxy(
        &self,
        py: Python<'_>,
        session: String,
        api: &str,
        upstream: Option<String>,
    ) -> PyResult<String> {
        let api = serde_json::from_value(api.into()).map_err(invalid)?;
        let client = ModelClient { session, api, upstream };
        released(py, || self.shared.cap.url(&self.shared.guard()?, client))
    }

    /// Has the proxy leave these tools to this library. Each is the policy's name, by the model's.
    fn note_guarded(&self, py: Python<'_>, tools: HashMap<String, String>) -> PyResult<()> {
        // Such a process can still import a module that defines tools.
        if is_unsound() {
            return Ok(());
        }
        released(py, || {
            self.shared.cap.tools.add(tools);
            Ok(())
        })
    }

    fn warm_up(&self, py: Python<'_>) -> PyResult<()> {
        self.shared.with(py, |guard| {
            guard.warm_up();
            Ok(())
        })
    }

    #[pyo3(signature = (session, tool, args, turn, proposals, cwd=None, schema=None, traceparent=None))]
    #[expect(clippy::too_many_arguments, reason = "a struct would cost each call an allocation")]
    fn admit(
        &self,
        py: Python<'_>,
        session: String,
        tool: String,
        args: &Bound<'_, PyAny>,
        turn: Option<u64>,
        proposals: &Bound<'_, PyTuple>,
        cwd: Option<PathBuf>,
        schema: Option<&Bound<'_, Schema>>,
        traceparent: Option<String>,
    ) -> PyResult<Permit> {
        let mut call = Call::new(session, tool, value::arguments(args)?);
        (call.turn, call.traceparent) = (turn, traceparent);
        proposal::attach(&mut call, proposals)?;
        // The tool runs here, so like the gateway this is the last door.
        call.via = self.joins.then(|| Via::new(Door::Gateway, None));
        let schema = schema.map(|schema| &schema.get().0);
        self.shared.with(py, |guard| {
            // The program may have changed its folder since the guard was made.
            let folder = cwd.map_or_else(std::env::current_dir, std::path::absolute);
            let folders = [folder.map_err(|e| invalid(format!("no working folder: {e}")))?];
            let admission = guard.admit_at(call, Venue { schema, folders: &folders });
            Ok(Permit::new(&self.shared, permit_of(admission.map_err(failed)?)?))
        })
    }

    fn page(
        &self,
        py: Python<'_>,
        session: String,
        args: &Bound<'_, PyAny>,
        turn: Option<u64>,
        has_pager: bool,
    ) -> PyResult<Settled> {
        let mut call = Call::new(session, "", value::arguments(args)?);
        call.turn = turn;
        self.shared.with(py, |guard| {
            match guard.page(call, frameworks::paging(has_pager)).map_err(failed)? {
                Ok(page) => Ok(permit::settled(page, None)),
                Err(refusal) => permit_of(refusal).and(Err(invalid("there is no such page"))),
            }
        })
    }

    fn proposal_schema(&self, py: Python<'_>, actions: Vec<String>) -> PyResult<String> {
        self.shared.with(py, |guard| reply(guard.proposal_schema(&Caller::local(), &actions)))
    }

    fn propose(
        &self,
        py: Python<'_>,
        session: &str,
        input: &str,
        text: &str,
        actions: Vec<String>,
        args: &Bound<'_, PyAny>,
    ) -> PyResult<Proposal> {
        let args = value::arguments(args)?;
        self.shared.with(py, |guard| {
            let reply = Reply { actions: &actions, args, ..Reply::new(session, input, text) };
            Proposal::new(guard.propose(reply).map_err(failed)?)
        })
    }

    fn trail(&self, py: Python<'_>, session: &str, input: &str) -> PyResult<String> {
        self.shared.with(py, |guard| reply(guard.trail(&Caller::local(), session, input)))
    }

    fn prompt(&self, py: Python<'_>, session: &str, text: &str) -> PyResult<()> {
        self.shared.with(py, |guard| guard.prompt(&Caller::local(), session, text).map_err(failed))
    }

    fn adopt(&self, py: Python<'_>, session: &str, parent: &str) -> PyResult<()> {
        self.shared.with(py, |guard| guard.adopt(&Caller::local(), session, parent).map_err(failed))
    }

    fn ledger(&self, py: Python<'_>, session: &str) -> PyResult<String> {
        self.shared.with(py, |guard| reply(guard.ledger(&Caller::local(), session)))
    }

    fn mask(
        &self,
        py: Python<'_>,
        session: &str,
        turn: Option<u64>,
        cold: bool,
    ) -> PyResult<String> {
        self.shared.with(py, |guard| reply(guard.mask(&Caller::local(), session, turn, cold)))
    }

    fn log(
        &self,
        py: Python<'_>,
        session: Option<&str>,
        call: Option<&str>,
        kind: Option<String>,
        last: u32,
    ) -> PyResult<String> {
        let (session, call) = (session.map(key), call.map(call_id).transpose()?);
        let filter = Filter { session, call, kind, last: Some(last), ..Filter::default() };
        self.shared.with(py, |guard| reply(guard.store().records(&filter)))
    }

    /// Adds a record of the agent's own to the log. `details` must hold no content.
    fn note(
        &self,
        py: Python<'_>,
        session: &str,
        tool: Option<&str>,
        details: &str,
    ) -> PyResult<()> {
        self.shared.with(py, |guard| {
            let details = serde_json::from_str(details).map_err(invalid)?;
            frameworks::record_span(guard.store(), session, tool, details).map_err(failed)
        })
    }

    /// Records that an SDK asks a person about `call`, which it knows as `call_id`.
    fn note_interruption(
        &self,
        py: Python<'_>,
        session: &str,
        call: &str,
        tool: &str,
        call_id: &str,
    ) -> PyResult<()> {
        let call = self::call_id(call)?;
        self.shared.with(py, |guard| {
            frameworks::record_interruption(guard.store(), session, call, tool, call_id)
                .map_err(failed)
        })
    }

    /// Charges a model's reply to the session, unless the proxy has done so.
    fn record_reply(&self, py: Python<'_>, session: &str, reply: &str) -> PyResult<()> {
        self.shared.with(py, |guard| {
            parchin_proxy::record_reply(guard, session, crate::cost::read(reply)?).map_err(failed)
        })
    }

    fn approvals(&self, py: Python<'_>, session: Option<&str>) -> PyResult<String> {
        let session = session.map(key);
        self.shared.with(py, |guard| {
            let waiting = guard.store().approvals().map_err(failed)?.into_iter();
            let waiting = waiting.filter(|it| session.as_ref().is_none_or(|s| *s == it.session));
            let shown = waiting.map(|it| json!([it, it.request.describe()]));
            Ok(value::text(&shown.collect::<Vec<_>>()))
        })
    }

    fn is_pending(&self, py: Python<'_>, call: &str) -> PyResult<bool> {
        let call = call_id(call)?;
        self.shared.with(py, |guard| {
            Ok(guard.store().approval_state(call).map_err(failed)? == ApprovalState::Pending)
        })
    }

    fn approve(
        &self,
        py: Python<'_>,
        call: &str,
        by: &str,
        remember: Option<&str>,
    ) -> PyResult<()> {
        let call = call_id(call)?;
        let scope = remember.map(|scope| match scope {
            "session" => Ok(Scope::Session),
            "project" => Ok(Scope::Project),
            _ => Err(invalid("`remember` must be \"session\", \"project\" or None")),
        });
        let scope = scope.transpose()?;
        self.shared.with(py, |guard| {
            if let Some(objection) = frameworks::objection_to_approving(call) {
                return Err(UsageError::new_err(objection));
            }
            let approved = match scope {
                Some(scope) => guard.store().approve_and_remember(call, by, scope),
                None => guard.store().approve(call, by),
            };
            approved.map(drop).map_err(failed)
        })
    }

    fn declinable(&self, py: Python<'_>, session: &str) -> PyResult<String> {
        self.shared.with(py, |guard| reply(guard.store().declinable(&key(session))))
    }

    fn decline(&self, py: Python<'_>, call: &str, by: &str, message: Option<&str>) -> PyResult<()> {
        let call = call_id(call)?;
        self.shared.with(py, |guard| guard.store().decline(call, by, message).map_err(failed))
    }

    fn reject(&self, py: Python<'_>, call: &str, by: &str, message: Option<&str>) -> PyResult<()> {
        let call = call_id(call)?;
        self.shared
            .with(py, |guard| guard.store().reject(call, by, message).map(drop).map_err(failed))
    }
}

/// The JSON Schema of the paging tool's arguments.
#[pyfunction]
pub fn pager_schema() -> String {
    parchin::pager_schema().to_string()
}

fn reply(result: parchin::Result<impl Serialize>) -> PyResult<String> {
    result.map(|value| value::text(&value)).map_err(failed)
}

fn key(session: &str) -> String {
    Caller::local().session_key(session)
}

fn call_id(text: &str) -> PyResult<CallId> {
    text.parse().map_err(invalid)
}
