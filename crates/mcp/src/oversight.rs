//! The gateway's part in operating parchin: cancelling a call that an operator turns off, reading a
//! write back, and telling clients that the policy has changed.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parchin::{Admission, Form, Json, Outcome, Output, Permit, Probe, Venue};
use parchin_core::json::to_raw;
use serde_json::json;
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use crate::Gateway;
use crate::client::Exchange;
use crate::guarded::{Unanswered, with_note};
use crate::wire::Object;

/// A call that is quicker than this is never looked at again.
const WATCH: Duration = Duration::from_millis(200);
const RENEWAL: Duration = Duration::from_secs(1);
const POLICY_POLL: Duration = Duration::from_secs(1);
const READ_BACK: Duration = Duration::from_secs(10);

/// A digest of the kill switches, and when they were read.
#[derive(Clone, Copy)]
pub(crate) struct SwitchReading {
    at: Instant,
    switches: blake3::Hash,
}

impl Gateway {
    /// Waits for `answer`, unless a kill switch comes to cover the call. Dropping `answer` tells the
    /// server to stop.
    pub(crate) async fn watched<T>(
        &self,
        exchange: &Exchange,
        permit: &Permit,
        answer: impl Future<Output = Result<T, Unanswered>>,
    ) -> Result<T, Unanswered> {
        tokio::select! {
            biased;
            answer = answer => answer,
            cancelled = self.until_switched_off(exchange, permit) => Err(cancelled),
        }
    }

    /// Checking one call is a write, so that is done only to renew its lease, or if the switches
    /// have changed. Waiting calls take turns, so a thousand of them need one thread.
    async fn until_switched_off(&self, exchange: &Exchange, permit: &Permit) -> Unanswered {
        let mut own: Option<SwitchReading> = None;
        loop {
            sleep(WATCH).await;
            let mut latest = self.latest_reading.lock().await;
            if latest.is_none_or(|look| look.at.elapsed() >= WATCH / 4) {
                let switches = block_in_place(|| self.guard.store().switches()).ok();
                let switches = blake3::hash(to_raw(&switches).get().as_bytes());
                *latest = Some(SwitchReading { at: Instant::now(), switches });
            }
            let is_current = own.zip(*latest).is_some_and(|(own, latest)| {
                own.switches == latest.switches && own.at.elapsed() < RENEWAL
            });
            if !is_current {
                own = *latest;
                if let Err(cancelled) = self.look_at_switches(exchange, permit) {
                    return cancelled;
                }
            }
        }
    }

    /// The call is permitted already, so a store that fails is no reason to lose its answer.
    pub(crate) fn look_at_switches(
        &self,
        exchange: &Exchange,
        permit: &Permit,
    ) -> Result<(), Unanswered> {
        let watched = block_in_place(|| self.guard.watch(&exchange.client.caller, permit));
        let Ok(Some(refusal)) = watched else { return Ok(()) };
        let cause = "the call was cancelled, and may have had an effect";
        Err((Outcome::Interrupted, format!("{cause}: {}", refusal.reason)))
    }

    /// Reads a write back. Its screened `result` gains a note unless that verifies it.
    pub(crate) async fn read_back(
        self: &Arc<Self>,
        exchange: &Arc<Exchange>,
        probe: Option<Probe>,
        result: Json,
    ) -> Json {
        let Some(probe) = probe else { return result };
        let read = self.read(exchange, &probe).await;
        let note = block_in_place(|| self.guard.confirm(probe, read)).unwrap_or_else(|error| {
            Some(format!("[parchin: this write is not verified: {error}.]"))
        });
        with_note(result, note)
    }

    async fn read(
        self: &Arc<Self>,
        exchange: &Arc<Exchange>,
        probe: &Probe,
    ) -> Result<(Permit, Output), String> {
        let call = probe.call(exchange.call(String::new(), json!({}).into()))?;
        let wire_name = self.upstreams.iter().filter(|up| up.server.prefix).find_map(|up| {
            Some(up.server.wire_name(call.tool.strip_prefix(&up.server.policy_name(""))?))
        });
        let found = self.find_tool(exchange, wire_name.as_ref().unwrap_or(&call.tool)).await?;
        let (route, name, schemas) = found.ok_or("no server has the tool to read it with")?;
        let venue = Venue { schema: schemas.input.as_deref(), folders: &route.0.folders() };
        let permit = match self.guard.admit_at(call, venue).map_err(|error| error.to_string())? {
            Admission::Permit(permit) => permit,
            other => return Err(format!("its read-back, {}, was refused", other.call())),
        };
        let mut params = Object::of(&json!({"name": name}));
        params.set("arguments", permit.args());
        let late = (Outcome::Unknown, "its read-back took too long".to_owned());
        match timeout(READ_BACK, self.converse(exchange, &route, &permit, params))
            .await
            .unwrap_or(Err(late))
        {
            Ok((content, is_error)) => {
                let output = Output::new(content);
                Ok((
                    permit,
                    Output { failed: is_error || output.failed, form: Form::Tool, ..output },
                ))
            }
            Err((outcome, cause)) => {
                self.guard.close(permit, outcome, &cause).map_err(|error| error.to_string())?;
                Err(cause)
            }
        }
    }

    /// Tells clients to list everything again whenever another policy comes into force.
    pub(crate) async fn follow_policy(gateway: Weak<Self>, mut policy: Arc<parchin::Policy>) {
        loop {
            sleep(POLICY_POLL).await;
            let Some(gateway) = gateway.upgrade().filter(|g| g.guard.follows_applied()) else {
                return;
            };
            let latest = block_in_place(|| gateway.guard.refresh()).map(|_| gateway.guard.policy());
            if let Some(latest) = latest.ok().filter(|latest| !Arc::ptr_eq(latest, &policy)) {
                policy = latest;
                gateway.subscriptions.announce_all(None);
            }
        }
    }
}
