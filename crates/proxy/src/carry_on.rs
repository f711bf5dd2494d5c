//! Asking the model again when the calls of its reply were stopped.
//!
//! Calls to the paging tool are answered in the same way, with the page as their result.
//!
//! Each reason goes to the model as its call's result. The further request is admitted, held and charged like any
//! other, in the same session. If some calls of a reply may run, the client must run those first, so the reasons for
//! the others go with them as text. So they do when the model cannot be asked again, or only a person can help.

use std::sync::Arc;

use axum::response::Response;
use bytes::Bytes;
use parchin::model::{Basis, ModelSession, Spent};
use parchin_core::{json, visible};
use serde_json::Value;
use tokio::task::block_in_place;

use crate::door::{Answer, Arrival};
use crate::exchange::{Answered, Exchange, Finished, set_cost};
use crate::reply_calls::Judged;
use crate::wire::framework_tools::FrameworkTools;
use crate::wire::{self, Api, Request, ToolCall, calls, turns};

/// The replies that ran out of room. Their calls are cut short, and the client must see why.
const CUT_SHORT: [&str; 3] = ["length", "max_tokens", "incomplete"];
/// How many turns of one request may go on paging.
const MOST_PAGES: u32 = 8;
const NOT_DELIVERED: &str =
    "parchin has not delivered this answer, because another call of the same reply was stopped.";

/// One request to the provider: the client's, or one that follows from it.
#[derive(Clone)]
pub(crate) struct Turn {
    pub api: &'static Api,
    /// Before screening, and before any change for the budgets.
    pub body: Bytes,
    /// The session, if an earlier turn has settled which it is.
    pub session: Option<Arc<ModelSession>>,
    /// How many of the last results in the body are parchin's own words, which need no screening.
    pub own_results: usize,
    /// How many turns with stopped calls came before it.
    pub number: u32,
    /// How many turns that only paged a cut result came before it.
    pub pages: u32,
    /// Whether the proxy offers the paging tool in it.
    pub has_our_pager: bool,
    /// As the client's own request shows them.
    pub framework_tools: Arc<FrameworkTools>,
}

/// What it takes to follow an [`Exchange`] that has been settled.
pub(crate) struct Sequel {
    arrival: Arc<Arrival>,
    session: Arc<ModelSession>,
    turn: Turn,
    is_streamed: bool,
}

/// Settles an unstreamed reply and those that follow from it, and makes them one.
pub(crate) async fn reply(
    mut exchange: Exchange,
    mut answered: Answered,
    answer: &mut Answer,
) -> Response {
    let (mut earlier, mut bills, mut last) = (Vec::new(), Vec::new(), None::<Finished>);
    let (api, adds_usage) = (exchange.turn.api, Sequel::of(&exchange).adds_usage());
    loop {
        let sequel = Sequel::of(&exchange);
        let finished = exchange.finish(answered, answer).await;
        bills.extend(finished.judged.spent.clone());
        if !finished.head.status().is_success() && last.is_some() {
            break;
        }
        earlier.extend(last.take().map(|last| last.json));
        let Finished { calls, judged, json, .. } = last.insert(finished);
        match sequel.ask(calls, judged, || json.clone(), answer, &mut bills).await {
            Some(next) => (exchange, answered) = next,
            None => break,
        }
    }
    let Some(Finished { mut head, body, mut json, judged, .. }) = last else {
        unreachable!("the first turn is kept whatever its status")
    };
    let Some(mut body) = body else { return head };
    if head.status().is_success() {
        total(&bills).inspect(|total| set_cost(head.headers_mut(), total));
    }
    if !earlier.is_empty() {
        turns::join(api, &earlier, &mut json, adds_usage);
        head.headers_mut().insert("x-parchin-turns", (earlier.len() + 1).into());
        body = json.to_string().into();
    }
    head.map(|_| calls::stop_in_reply(body, json, &judged.notes).into())
}

impl Turn {
    /// The client's own request.
    pub fn first(api: &'static Api, body: Bytes) -> Self {
        Self {
            api,
            body,
            session: None,
            own_results: 0,
            number: 0,
            pages: 0,
            has_our_pager: false,
            framework_tools: Arc::default(),
        }
    }
}

impl Sequel {
    pub fn of(exchange: &Exchange) -> Self {
        Self {
            arrival: Arc::clone(&exchange.arrival),
            session: Arc::clone(exchange.session()),
            turn: exchange.turn.clone(),
            is_streamed: exchange.request.asked().is_streamed,
        }
    }

    /// How many more times the model may be asked.
    pub fn turns_left(&self) -> u32 {
        self.session.loaded.policy.session.turns_after_denial.saturating_sub(self.turn.number)
    }

    /// A coding agent takes a reply's usage for the size of its context, so a sum would make it compact early.
    pub fn adds_usage(&self) -> bool {
        !self.arrival.sender.may_have_hooks
    }

    /// Sends the request that tells the model why the `calls` of its `reply` were stopped, if the agent could not go
    /// on otherwise. `None` if no reply to it has begun. What it cost all the same is then added to `bills`.
    pub async fn ask(
        self,
        calls: &[ToolCall],
        judged: &Judged,
        reply: impl FnOnce() -> Value,
        answer: &mut Answer,
        bills: &mut Vec<Spent>,
    ) -> Option<(Exchange, Answered)> {
        let spent = judged.spent.as_ref().filter(|_| judged.is_dead_end)?;
        let turns_left = match judged.pages.len() == calls.len() {
            true => MOST_PAGES.saturating_sub(self.turn.pages),
            false => self.turns_left(),
        };
        if turns_left == 0 || spent.finish.as_deref().is_some_and(is_cut_short) {
            return None;
        }
        let turn = block_in_place(|| self.next_turn(calls, judged, spent, &reply()))?;
        let mut arrival = Arrival::clone(&self.arrival);
        // With the first request's key, a provider would repeat its first reply.
        arrival.headers.remove("idempotency-key");
        let not_asked = |why: &str| eprintln!("parchin: the model was not asked again: {why}.");
        let opened = Exchange::open(arrival, turn, answer).await;
        let mut exchange = opened.inspect_err(|problem| not_asked(&problem.message)).ok()?;
        let finished = match exchange.send(answer).await {
            Ok((reply, body))
                if reply.status().is_success()
                    && exchange.is_stream(&reply) == self.is_streamed =>
            {
                return Some((exchange, (reply, body)));
            }
            Ok(answered) => exchange.finish(answered, answer).await,
            Err(failure) => exchange.fail(failure).await,
        };
        not_asked(&format!("the request ended with the status {}", finished.head.status()));
        bills.extend(finished.judged.spent);
        None
    }

    fn next_turn(
        &self,
        calls: &[ToolCall],
        judged: &Judged,
        spent: &Spent,
        reply: &Value,
    ) -> Option<Turn> {
        let Turn { api, body, own_results, number, pages, .. } = self.turn.clone();
        let value = json::parse(str::from_utf8(&body).ok()?).ok()?;
        let mut request = Request::at(api, self.arrival.place(), body, value).ok()?;
        let mut notes = judged.notes.clone();
        for call in calls {
            notes.entry(call.id.clone()).or_insert_with(|| NOT_DELIVERED.into());
        }
        for call in &judged.pages {
            notes.insert(call.id.clone(), self.session.page(&call.id, &call.arguments).ok()?);
        }
        let only_pages = judged.pages.len() == calls.len();
        let is_last = match only_pages {
            true => pages + 1 == MOST_PAGES,
            false => self.turns_left() == 1 && number > 0,
        };
        if !turns::follow(&mut request, reply, &notes, is_last) {
            return None;
        }
        let stopped = calls.iter().filter(|call| !judged.pages.contains(call));
        let stopped = stopped.filter_map(|call| Some((&*call.name, judged.notes.get(&call.id)?)));
        let stopped: Vec<_> = stopped.map(|(tool, note)| (tool, &**note)).collect();
        // The client will show none of this. A coding agent has the terminal to itself, and an
        // evaluation of attacks counts these calls in its report.
        let sender = &self.arrival.sender;
        let is_quiet =
            sender.may_have_hooks || sender.sandbox.is_some() || self.arrival.planting().is_some();
        for (tool, note) in stopped.iter().filter(|_| !is_quiet) {
            eprintln!(
                "parchin: the model is told of its call to `{tool}`: {}",
                visible::line(note)
            );
        }
        let previous = request.asked().previous.map(wire::label);
        let session = self
            .session
            .carried_on(spent.request, previous.as_deref(), &stopped, &judged.rejected)
            .ok()?;
        Some(Turn {
            api,
            body: request.to_bytes(None).ok()?,
            session: Some(session),
            own_results: own_results + calls.len(),
            number: number + u32::from(!only_pages),
            pages: pages + u32::from(only_pages),
            ..self.turn.clone()
        })
    }
}

/// Whether a reply that ended for the reason `finish` ran out of room.
pub(crate) fn is_cut_short(finish: &str) -> bool {
    CUT_SHORT.iter().any(|it| finish.eq_ignore_ascii_case(it))
}

/// What several requests cost together. It is only as sure as the least sure of them.
fn total(bills: &[Spent]) -> Option<Spent> {
    bills.iter().cloned().reduce(|sum, more| Spent {
        usd: sum.usd.zip(more.usd).map(|(one, other)| one + other),
        basis: match (sum.basis, more.basis) {
            (Basis::Exact, other) | (_, other @ Basis::Unpriced) => other,
            (own, _) => own,
        },
        ..more
    })
}
