//! Passing a stream on, event by event, while it is metered.
//!
//! An event goes on as soon as it is whole, until a tool call begins: from there on the stream is
//! held for its calls to be judged. The last event waits for the request to be settled, so
//! that a client which has seen the end finds its budget up to date. A stream that breaks, breaks
//! for the client too; a client that hangs up stops the provider.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use parchin::model::Ending;
use parchin_core::json::MAX_BYTES;
use tokio::sync::mpsc;

use crate::door::Answer;
use crate::exchange::Exchange;
use crate::upstream::Upstream;
use crate::wire::{Event, Frames, Meter, Next, calls};

/// Events that may wait for a slow client before the provider has to.
const BACKLOG: usize = 32;
/// A client that reads nothing for this long must not keep its hold.
const STALLED: Duration = Duration::from_secs(600);

struct Relay<'a> {
    upstream: &'a Upstream,
    reply: reqwest::Response,
    frames: Frames,
    client: mpsc::Sender<io::Result<Bytes>>,
}

pub(crate) async fn stream(exchange: Exchange, mut reply: reqwest::Response, answer: Answer) {
    let (client, mut events) = mpsc::channel(BACKLOG);
    let body =
        Body::from_stream(futures_util::stream::poll_fn(move |context| events.poll_recv(context)));
    let status = reply.status().as_u16();
    let _ = answer.send(exchange.response(&mut reply, body));

    let arrival = Arc::clone(&exchange.arrival);
    let mut relay = Relay { upstream: &arrival.upstream, reply, frames: Frames::default(), client };
    let api = exchange.request.api;
    let mut meter = Meter::new(api);
    let (mut held, mut held_bytes) = (Vec::new(), 0);
    // True if the stream reached its last event, which is then the last of those held.
    let ended = loop {
        let event = match relay.next().await {
            Ok(Some(event)) if !arrival.sender.observes && calls::is_unreadable(api, &event) => {
                break Err("unreadable");
            }
            Ok(Some(event)) => event,
            end => break end.map(|_| false),
        };
        match meter.read(&event) {
            Next::Last => {
                held.push(event);
                break Ok(true);
            }
            Next::OnlyUsage if exchange.hides_usage => {}
            _ if !held.is_empty() || calls::begins(api, &event) => {
                held_bytes += event.0.len();
                held.push(event);
                if held_bytes > MAX_BYTES {
                    break Err(arrival.upstream.too_large().kind);
                }
            }
            _ if relay.pass(event).await => {}
            _ => break Err("client_gone"),
        }
    };
    let context = &exchange.context;
    let read = meter.reply(context);
    let unfinished = (ended == Ok(false) && read.bill.is_err()).then_some("cut");
    let ending = exchange.ending(read, meter.early_usage(context), meter.output_bytes);
    let ending = Ending {
        status: Some(status),
        error: ended.err().or(unfinished).or(ending.error),
        ..ending
    };
    if let Err(kind) = ended {
        // Dropping a reply that is under way closes its connection, which stops the provider.
        drop(relay.reply);
        exchange.settle(ending, &[], || true).await;
        let _ = relay.client.send(Err(io::Error::other(kind))).await;
        return;
    }
    let (tool_calls, client) = (calls::gather(api, &held), relay.client.clone());
    let (notes, _) = exchange.settle(ending, &tool_calls, || client.is_closed()).await;
    for event in calls::stop_in_stream(api, held, &notes) {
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
    /// The next event, or the word for why there will be none.
    async fn next(&mut self) -> Result<Option<Event>, &'static str> {
        loop {
            if let Some(event) = self.frames.pop() {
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
                None => return Ok(self.frames.rest()),
            }
        }
    }

    /// False if the client has gone, or has stopped reading.
    async fn pass(&mut self, event: Event) -> bool {
        self.client.send_timeout(Ok(event.0), STALLED).await.is_ok()
    }
}
