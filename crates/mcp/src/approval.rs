//! Getting a call admitted, which may mean waiting for a person.
//!
//! The person answers in a terminal, or in a form if the client can show one. Either way the answer
//! goes into the store, and the call is then admitted afresh: nothing here lets a call through.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parchin::{Admission, Call, CallId, Caller, Pending, Permit, Schema, Venue};
use parchin_core::policy::REQUESTS;
use parchin_core::visible;
use serde_json::{Value, json};
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use crate::client::Exchange;
use crate::guarded::Halt;
use crate::wire::{Failure, Object};
use crate::{Gateway, lock, notice};

/// The least patient client that we know gives up after 5 seconds.
const WAIT: Duration = Duration::from_secs(3);
/// The least patient client with forms gives up after 60.
const WAIT_WITH_FORM: Duration = Duration::from_secs(50);
/// A longer request is left to the terminal, where it can be read whole.
const MAX_FORM_BYTES: usize = 32 * 1024;

/// How a form was closed.
#[derive(PartialEq, Eq)]
pub(crate) enum Closed {
    Answered,
    /// By a person, or by a client that declines every form by itself.
    Declined,
    Unanswered,
}

impl Gateway {
    pub(crate) async fn admit(
        self: &Arc<Self>,
        exchange: &Arc<Exchange>,
        call: Call,
        schema: Option<&Schema>,
        folders: &[PathBuf],
    ) -> Result<Permit, Halt> {
        let venue = Venue { schema, folders };
        // A write waits for the disk, which must not hold up other calls.
        let writes = self.guard.policy().tool(&call.tool).is_some_and(|tool| tool.writes());
        let admit = |call| match writes {
            true => block_in_place(|| self.guard.admit_at(call, venue)),
            false => self.guard.admit_at(call, venue),
        };
        let tool = call.tool.clone();
        let mut admission = admit(call.clone())?;
        if let Admission::Pending(pending) = &admission {
            let id = pending.call;
            notice(&format!("`{}` waits for you: parchin approve {id}", call.tool));
            // The call may have joined a hook's session, by a row that the question has replaced.
            let asked_in = self.guard.store().approval(id).map(|it| it.session);
            let session = asked_in.map_or(call.session.clone(), |key| Caller::of_key(&key).1);
            let waited = exchange.cancelled.run_until_cancelled(self.wait(exchange, pending)).await;
            match waited.transpose()? {
                Some(Closed::Answered) => admission = admit(Call { session, ..call })?,
                Some(Closed::Declined) => {
                    return Err(Halt::Ours(format!(
                        "parchin: the approval form was declined, so the call has not run. Retry \
                         only if the user says that they have run `parchin approve {id}`."
                    )));
                }
                Some(Closed::Unanswered) | None => {}
            }
        }
        match admission {
            Admission::Permit(permit) => Ok(permit),
            // A client that is told so over HTTP can get a wider token. For a server's question
            // that would be too late, since the call behind it has begun.
            Admission::Refusal(refusal)
                if refusal.decision.rule.as_deref() == Some("token")
                    && !REQUESTS[2..].iter().any(|question| tool.ends_with(question)) =>
            {
                let policy = self.guard.policy();
                let (declared, held) =
                    (policy.tool(&tool), exchange.caller.scopes.iter().flatten());
                let is_lacking = |scope: &&String| !held.clone().any(|held| held.matches(scope));
                let wider = declared.and_then(|it| it.wider_scopes.iter().find(is_lacking));
                exchange
                    .lacks(wider.or(declared.and_then(|it| it.scope.as_ref())).unwrap_or(&tool));
                Err(Halt::Theirs(Failure::new(Failure::REFUSED, &refusal.message())))
            }
            other => Err(other.into()),
        }
    }

    /// Waits for an answer, for less time than the client will wait for us.
    pub(crate) async fn wait(
        self: &Arc<Self>,
        exchange: &Arc<Exchange>,
        pending: &Pending,
    ) -> parchin::Result<Closed> {
        let id = pending.call;
        let chosen = self.guard.policy().approvals.wait_seconds;
        let patience = |usual| chosen.map_or(usual, |seconds| Duration::from_secs(seconds.into()));
        let form = exchange.hello.has_forms().then(|| self.form(id)).flatten();
        let closed = match form {
            // The request is answered with the form, so the client is not kept waiting.
            Some(form) if exchange.hello.is_modern() => self.show(exchange, id, form).await?,
            Some(form) if lock(&self.forms).insert(id) => {
                // The form stays open after the call has said "pending", and can still be answered.
                let (gateway, asker) = (Arc::clone(self), Arc::clone(exchange));
                let shown = tokio::spawn(async move {
                    let closed = tokio::select! {
                        closed = gateway.show(&asker, id, form) => closed,
                        answered = gateway.answered(id) => answered,
                    };
                    lock(&gateway.forms).remove(&id);
                    closed
                });
                match timeout(patience(WAIT_WITH_FORM), shown).await {
                    Ok(Ok(closed)) => closed?,
                    _ => return Ok(Closed::Unanswered),
                }
            }
            _ => Closed::Unanswered,
        };
        if closed != Closed::Unanswered {
            return Ok(closed);
        }
        timeout(patience(WAIT), self.answered(id)).await.unwrap_or(Ok(Closed::Unanswered))
    }

    async fn answered(&self, id: CallId) -> parchin::Result<Closed> {
        let pause = |time| async move {
            sleep(time).await;
            true
        };
        self.guard.store().answered(id, None, pause).await.map(|_| Closed::Answered)
    }

    /// The form has a required field, because some clients accept an empty form by themselves.
    fn form(&self, id: CallId) -> Option<Object> {
        let approval = self.guard.store().approval(id).ok()?;
        let (tool, details) = (visible::line(&approval.tool), approval.request.describe());
        let message = format!("parchin: may the agent call {tool}? ({id})\n\n{details}");
        let schema = json!({
            "type": "object",
            "properties": {
                "approve": {"type": "boolean", "title": "Run this call, once"},
                "message": {"type": "string", "title": "If not, a message for the agent"},
            },
            "required": ["approve"],
        });
        let form = json!({"mode": "form", "message": message, "requestedSchema": schema});
        (message.len() <= MAX_FORM_BYTES).then(|| Object::of(&form))
    }

    /// Shows the form, and puts its answer into the store.
    async fn show(&self, exchange: &Exchange, id: CallId, form: Object) -> parchin::Result<Closed> {
        let reply = self.rounds.ask(exchange, "elicitation/create", form).await.ok();
        let reply: Value =
            reply.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();
        let client = visible::excerpt(exchange.hello.info["name"].as_str().unwrap_or("a client"));
        let approver = format!("{}, by a form in {client}", exchange.client.caller.name);
        let (store, content) = (self.guard.store(), &reply["content"]);
        let recorded =
            block_in_place(|| match (reply["action"].as_str(), content["approve"].as_bool()) {
                (Some("accept"), Some(true)) => {
                    store.approve(id, &approver).map(|_| Closed::Answered)
                }
                (Some("accept"), Some(false)) => store
                    .reject(id, &approver, content["message"].as_str())
                    .map(|_| Closed::Answered),
                (Some("decline"), _) => Ok(Closed::Declined),
                _ => Ok(Closed::Unanswered),
            });
        match recorded {
            // Someone was quicker in a terminal.
            Err(parchin::Error::NotPending(_)) => Ok(Closed::Answered),
            other => other,
        }
    }
}
