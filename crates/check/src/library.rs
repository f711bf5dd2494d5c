//! `proxy` and the `lib.*` operations, with which the npm package does what the Python package does natively.
//!
//! They can open a port, answer approvals and read the log, so only the standard input of `parchin check`
//! takes them, never HTTP. The `lib.*` ones change with the package, which brings its own binary.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use parchin::model::GuardedTools;
use parchin::store::{ApprovalState, Filter, Scope};
use parchin::{Admission, Call, CallId, Caller, Guard, Outcome, Output, Permit, Venue, frameworks};
use parchin_core::json::to_raw;
use parchin_core::{Door, Via};
use parchin_proxy::wire::saved::{self, Saved};
use parchin_proxy::{ClientApi, LibraryProxy, ModelClient, record_reply};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::{parse, rag};

/// What one process holds for its program.
#[derive(Default)]
pub struct Library {
    /// The permits that have not ended.
    permits: HashMap<CallId, Permit>,
    /// The tools whose calls the model proxy leaves to the program.
    guarded: Arc<GuardedTools>,
    proxy: Option<LibraryProxy>,
}

/// The fields of `proxy`.
#[derive(Deserialize)]
struct ProxyOp {
    session: Option<String>,
    parent: Option<String>,
    #[serde(default)]
    api: ClientApi,
    upstream: Option<String>,
    #[serde(default)]
    guarded: HashMap<String, String>,
}

#[derive(Deserialize)]
struct Name {
    op: String,
}

/// The fields of all the operations. Each reads those that it needs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    op: String,
    session: String,
    parent: Option<String>,
    call: Option<CallId>,
    tool: Option<String>,
    args: Value,
    turn: Option<u64>,
    cwd: Option<std::path::PathBuf>,
    content: Value,
    failed: bool,
    /// Whether the model has the paging tool.
    pager: bool,
    /// A framework's id for a call.
    call_id: String,
    kind: Option<String>,
    last: Option<u32>,
    by: String,
    /// The scope in which an approval's destinations are kept.
    remember: Option<String>,
    message: Option<String>,
    details: Map<String, Value>,
    /// The policy's name for each tool, by the model's.
    guarded: HashMap<String, String>,
}

impl Library {
    /// Carries out `line`, if it is one of these operations. `session` is for a `proxy` that names none.
    pub fn answer(
        &mut self,
        guard: &Arc<Guard>,
        session: &str,
        line: &[u8],
    ) -> Option<Result<Box<RawValue>>> {
        let Name { op } = parse(line).ok()?;
        if op == "proxy" {
            return Some(parse(line).and_then(|op| self.proxy(guard, session, op)));
        }
        if op == "lib.text" {
            return Some(parse(line).and_then(|op| Ok(to_raw(&rag::on_text(guard, op)?))));
        }
        op.starts_with("lib.").then(|| Ok(to_raw(&self.run(guard, parse(line)?)?)))
    }

    fn run(&mut self, guard: &Arc<Guard>, line: Line) -> Result<Value> {
        let (store, key) = (guard.store(), Caller::local().session_key(&line.session));
        if let Some(parent) = &line.parent {
            guard.adopt(&Caller::local(), &line.session, parent)?;
        }
        let named_call = line.call.context("`call` is missing");
        let paging = frameworks::paging(line.pager);
        match line.op.as_str() {
            "lib.admit" => return self.admit(guard, line),
            "lib.finish" => {
                let mut output = Output { paging, ..Output::new(line.content) };
                output.failed |= line.failed;
                return Ok(json!(guard.settle(self.take(named_call?)?.finish(output))?));
            }
            "lib.page" => {
                let call = Call { turn: line.turn, ..Call::new(line.session, "", line.args) };
                return Ok(guard
                    .page(call, paging)?
                    .map_or_else(|it| verdict(&it), |it| json!(it)));
            }
            "lib.guarded" => self.guarded.add(line.guarded),
            "lib.pager" => return Ok(json!({"schema": parchin::pager_schema()})),
            "lib.log" => {
                let Line { call, kind, last, .. } = line;
                let filter = Filter { session: Some(key), call, kind, last, ..Filter::default() };
                return Ok(json!({"records": store.records(&filter)?}));
            }
            "lib.approvals" => {
                let mut approvals = Vec::new();
                for approval in store.approvals()? {
                    if line.session.is_empty() || approval.session == key {
                        let mut shown = json!(approval);
                        shown["description"] = json!(approval.request.describe());
                        approvals.push(shown);
                    }
                }
                return Ok(json!({"approvals": approvals}));
            }
            "lib.pending" => {
                let is_pending = store.approval_state(named_call?)? == ApprovalState::Pending;
                let wait_seconds = guard.policy().approvals.wait_seconds;
                return Ok(json!({"pending": is_pending, "wait_seconds": wait_seconds}));
            }
            "lib.unused" => {
                guard.close(self.take(named_call?)?, Outcome::Interrupted, "it never ran")?;
            }
            "lib.unscreened" => {
                let cause = "its result could not be screened";
                guard.close(self.take(named_call?)?, Outcome::Succeeded, cause)?;
            }
            "lib.approve" => approve(guard, named_call?, &line)?,
            "lib.reject" => drop(store.reject(named_call?, &line.by, line.message.as_deref())?),
            "lib.declinable" => return Ok(json!({"calls": store.declinable(&key)?})),
            "lib.decline" => store.decline(named_call?, &line.by, line.message.as_deref())?,
            "lib.interruption" => {
                let tool = line.tool.context("`tool` is missing")?;
                frameworks::record_interruption(
                    store,
                    &line.session,
                    named_call?,
                    &tool,
                    &line.call_id,
                )?;
            }
            "lib.span" => {
                frameworks::record_span(store, &line.session, line.tool.as_deref(), line.details)?;
            }
            "lib.reply" => {
                let mut records = Vec::new();
                let read = saved::read(&line.content.to_string(), |_, saved| records.push(saved));
                ensure!(read.is_ok(), "that is not a model's reply");
                if let Some(Saved::Reply(reply)) = records.pop() {
                    record_reply(guard, &line.session, *reply)?;
                }
            }
            other => bail!("unknown `op` {other}; install the same version of both packages"),
        }
        Ok(json!({"ok": true}))
    }

    fn admit(&mut self, guard: &Guard, line: Line) -> Result<Value> {
        let mut call = Call::new(line.session, line.tool.context("`tool` is missing")?, line.args);
        call.turn = line.turn;
        // The model proxy may have seen the call first, and this is the last door.
        call.via = Some(Via::new(Door::Gateway, None));
        let venue = Venue { folders: line.cwd.as_slice(), ..Venue::default() };
        let admission = guard.admit_at(call, venue)?;
        let reply = verdict(&admission);
        if let Admission::Permit(permit) = admission {
            self.permits.insert(permit.call(), permit);
        }
        Ok(reply)
    }

    /// Starts the model proxy if need be, and gives its address for one client.
    fn proxy(&mut self, guard: &Arc<Guard>, session: &str, op: ProxyOp) -> Result<Box<RawValue>> {
        let session = op.session.unwrap_or_else(|| session.into());
        if let Some(parent) = &op.parent {
            guard.adopt(&Caller::local(), &session, parent)?;
        }
        let proxy = match &mut self.proxy {
            Some(proxy) => proxy,
            none => none.insert(LibraryProxy::start(guard, Arc::clone(&self.guarded))?),
        };
        let url = proxy.url(guard, ModelClient { session, api: op.api, upstream: op.upstream })?;
        self.guarded.add(op.guarded);
        Ok(to_raw(&json!({"url": url})))
    }

    fn take(&mut self, call: CallId) -> Result<Permit> {
        let permit = self.permits.remove(&call);
        permit.with_context(|| format!("{call} has ended already; a permit is for one call"))
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        self.proxy.take().into_iter().for_each(LibraryProxy::close);
    }
}

/// The decision, and what to tell the model if the call may not run.
fn verdict(admission: &Admission) -> Value {
    let mut reply = json!(admission.decision());
    reply["call"] = json!(admission.call());
    reply["message"] = match admission {
        Admission::Permit(_) => Value::Null,
        Admission::Pending(pending) => pending.message().into(),
        Admission::Refusal(refusal) => refusal.message().into(),
    };
    reply
}

fn approve(guard: &Guard, call: CallId, line: &Line) -> Result<()> {
    if let Some(objection) = frameworks::objection_to_approving(call) {
        bail!(objection);
    }
    let (store, by) = (guard.store(), &line.by);
    match line.remember.as_deref() {
        None => store.approve(call, by)?,
        Some("session") => store.approve_and_remember(call, by, Scope::Session)?,
        Some("project") => store.approve_and_remember(call, by, Scope::Project)?,
        Some(_) => bail!("`remember` must be \"session\" or \"project\""),
    };
    Ok(())
}
