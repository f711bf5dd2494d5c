//! Passing a stream on, event by event, while it is metered.
//!
//! An event goes on as soon as it is whole, until a tool call begins: from there on the stream is
//! held for its calls to be judged. The last event waits for the request to be settled, so
//! that a client which has seen the end finds its budget up to date. A stream that breaks, breaks
//! for the client too; a client that hangs up stops the provider. If the model is asked again, its
//! next turn takes the place of what was held.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use parchin::model::Ending;
use parchin_core::json::MAX_BYTES;
use tokio::sync::{mpsc, oneshot};

use crate::carry_on::Sequel;
use crate::door::Answer;
use crate::exchange::Exchange;
use crate::upstream::Upstream;
use crate::wire::turns::Joined;
use crate::wire::{CallIndexes, Damaged, Event, Framing, Meter, Next, Splitter, calls};

/// Events that may wait for a slow client before the provider has to.
const BACKLOG: usize = 32;
/// A client that reads nothing for this long must not keep its hold.
const STALLED: Duration = Duration::from_secs(600);

struct Relay<'a> {
    upstream: &'a Upstream,
    reply: reqwest::Response,
    framing: Framing,
    frames: Splitter,
    joined: Joined,
    client: mpsc::Sender<io::Result<Bytes>>,
}

pub(crate) async fn stream(mut exchange: Exchange, mut reply: reqwest::Response, answer: Answer) {
    let (client, mut events) = mpsc::channel(BACKLOG);
    let body =
        Body::from_stream(futures_util::stream::poll_fn(move |context| events.poll_recv(context)));
    let _ = answer.send(exchange.response(&mut reply, body));

    let (arrival, api) = (Arc::clone(&exchange.arrival), exchange.request.api);
    let may_go_on = exchange.turn.has_our_pager
        || (!arrival.sender.observes && Sequel::of(&exchange).turns_left() > 0);
    let (frames, joined) = (Splitter::new(api.framing), Joined::new(&exchange.request, may_go_on));
    let mut relay =
        Relay { upstream: &arrival.upstream, reply, framing: api.framing, frames, joined, client };
    let last_events = loop {
        let (sequel, status) = (Sequel::of(&exchange), relay.reply.status().as_u16());
        let (mut meter, mut held) = (Meter::new(api), Vec::new());
        let ended = relay.turn(&exchange, &mut meter, &mut held).await;
        let context = &exchange.context;
        let read = meter.reply(context);
        let unfinished = (ended == Ok(false) && read.bill.is_err()).then_some("cut");
        let ending = exchange.ending(read, meter.early_usage(context), meter.output_bytes);
        // An SDK hangs up when it reads the provider's error, which is then the cause.
        let broken = ended.err().filter(|it| *it != "client_gone" || ending.error.is_none());
        let error = broken.or(unfinished).or(ending.error);
        let ending = Ending { status: Some(status), error, ..ending };
        if let Err(kind) = ended {
            // Dropping a reply that is under way closes its connection, which stops the provider.
            drop(relay.reply);
            exchange.settle(ending, &[], || true).await;
            let _ = relay.client.send(Err(io::Error::other(kind))).await;
            return;
        }
        let (tool_calls, client) = (calls::gather(api, &held), relay.client.clone());
        let is_whole = ending.error.is_none();
        let mut judged = exchange.settle(ending, &tool_calls, || client.is_closed()).await;
        judged.is_dead_end &= is_whole;
        let adds_usage = sequel.adds_usage();
        // A further request learns that the client has gone as the first did: its answer is closed.
        let ((mut answer, answered), mut bills) = (oneshot::channel(), Vec::new());
        let watch = async {
            client.closed().await;
            drop(answered);
            std::future::pending().await
        };
        let next = tokio::select! {
            biased;
            never = watch => never,
            next = sequel.ask(&tool_calls, &judged, || relay.joined.whole(), &mut answer, &mut bills) => next,
        };
        let Some((next, (reply, _))) = next else {
            break calls::stop_in_stream(api, held, &judged.notes);
        };
        let counted = adds_usage.then(|| relay.joined.whole());
        relay.joined.next_turn(&held, counted);
        (exchange, relay.reply, relay.frames) = (next, reply, Splitter::new(api.framing));
    };
    for event in last_events {
        if !relay.pass(event).await {
            return;
        }
    }
    // Nothing after the last event is judged, so it passes only if it can hold no call.
    while let Ok(Some(event)) = relay.next().await
        && !calls::may_be_in(&event.0)
        && relay.pass(event).await
    {}
}

impl Relay<'_> {
    /// Passes on one reply of the provider, but for the events that must be `held`. True if it reached its last
    /// event, which is then the last of those.
    async fn turn(
        &mut self,
        exchange: &Exchange,
        meter: &mut Meter,
        held: &mut Vec<Event>,
    ) -> Result<bool, &'static str> {
        let (api, mut held_bytes) = (exchange.request.api, 0);
        let mut indexes = CallIndexes::default();
        while let Some(event) = self.next().await? {
            if !exchange.arrival.sender.observes && calls::is_unreadable(api, &event) {
                return Err("unreadable");
            }
            let event = indexes.mend(event);
            self.joined.read(&event);
            match meter.read(&event) {
                Next::Last => {
                    held.push(event);
                    return Ok(true);
                }
                Next::OnlyUsage if exchange.hides_usage => {}
                _ if !held.is_empty()
                    || calls::begins(api, &event)
                    || self.joined.begins_prose(&event) =>
                {
                    held_bytes += event.0.len();
                    held.push(event);
                    if held_bytes > MAX_BYTES {
                        return Err(self.upstream.too_large().kind);
                    }
                }
                _ if self.pass(event).await => {}
                _ => return Err("client_gone"),
            }
        }
        Ok(false)
    }

    /// The next event, or the word for why there will be none.
    async fn next(&mut self) -> Result<Option<Event>, &'static str> {
        loop {
            if let Some(event) = self.frames.pop().map_err(|Damaged| "unreadable")? {
                return Ok(Some(event));
            }
            if self.frames.pending() > MAX_BYTES {
                return Err(self.upstream.too_large().kind);
            }
            let chunk = tokio::select! {
                biased;
                () = self.client.closed() => return Err("client_gone"),
                chunk = self.upstream.chunk(&mut self.reply) => chunk.map_err(|failure| failure.kind)?,
            };
            match chunk {
                Some(chunk) => self.frames.push(&chunk),
                None => return self.frames.rest().map_err(|Damaged| "unreadable"),
            }
        }
    }

    /// False if the client has gone, or has stopped reading.
    async fn pass(&mut self, event: Event) -> bool {
        for event in self.joined.show(event) {
            if self.client.send_timeout(Ok(self.framing.encode(event)), STALLED).await.is_err() {
                return false;
            }
        }
        true
    }
}
