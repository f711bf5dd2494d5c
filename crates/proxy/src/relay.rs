//! Passing a stream on, event by event, while it is metered.
//!
//! An event goes on as soon as it is whole. Only the last waits, for the request to be settled, so
//! that a client which has seen the end finds its budget up to date. A stream that breaks, breaks
//! for the client too; a client that hangs up stops the provider.

use std::io;

use axum::body::Body;
use bytes::Bytes;
use parchin::model::Ending;
use parchin_core::json::MAX_BYTES;
use tokio::sync::mpsc;

use crate::door::Answer;
use crate::exchange::Exchange;
use crate::upstream::Upstream;
use crate::wire::{Event, Frames, Meter, Next};

/// Events that may wait for a slow client before the provider has to.
const BACKLOG: usize = 32;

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

    let upstream = std::sync::Arc::clone(&exchange.arrival.upstream);
    let mut relay = Relay { upstream: &upstream, reply, frames: Frames::default(), client };
    let mut meter = Meter::new(exchange.request.api());
    let last = loop {
        match relay.next().await {
            Ok(Some(event)) => match meter.read(&event) {
                Next::Last => break Ok(Some(event)),
                Next::OnlyUsage if exchange.hides_usage => {}
                Next::OnlyUsage | Next::Part => relay.pass(event).await,
            },
            end => break end,
        }
    };
    let context = &exchange.context;
    let read = meter.reply(context);
    let unfinished = (matches!(last, Ok(None)) && read.bill.is_err()).then_some("cut");
    let ending = exchange.ending(read, meter.early_usage(context), meter.output_bytes());
    let error = last.as_ref().err().copied().or(unfinished).or(ending.error);
    let Relay { reply, frames, client, .. } = relay;
    // Dropping a reply that is under way closes its connection, which stops the provider.
    let reply = last.is_ok().then_some(reply);
    exchange.settle(Ending { status: Some(status), error, ..ending }).await;

    match (last, reply) {
        (Ok(Some(event)), Some(reply)) => {
            let mut relay = Relay { upstream: &upstream, reply, frames, client };
            relay.pass(event).await;
            while let Ok(Some(event)) = relay.next().await {
                relay.pass(event).await;
            }
        }
        (Err(kind), _) => _ = client.send(Err(io::Error::other(kind))).await,
        _ => {}
    }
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

    /// A client that has gone is noticed by [`Relay::next`].
    async fn pass(&mut self, event: Event) {
        let _ = self.client.send(Ok(event.0)).await;
    }
}
