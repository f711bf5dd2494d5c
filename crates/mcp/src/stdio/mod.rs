//! Serving one client on stdin and stdout, one JSON message a line.

mod input;

use std::io::{self, BufRead, Read, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use parchin::{Caller, Guard};
use parchin_core::json::{MAX_BYTES, to_raw};
use tokio::time::timeout;

pub use crate::client::Session;
use crate::client::{Client, Outbox};
use crate::wire::{Failure, Message, batch, salvage_id};
use crate::{Gateway, lock};

/// How long requests may go on after the client has closed its end, as a script with a pipe does.
const LAST_REQUESTS: Duration = Duration::from_secs(3);

/// Serves the guard's servers until stdin ends, then stops them.
pub fn serve(guard: Arc<Guard>, session: Session) -> io::Result<()> {
    // Waking a second worker costs more than a small call does. Slow work moves to other threads.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let _context = runtime.enter();
    let gateway = Gateway::new(Arc::clone(&guard));
    gateway.start_servers();
    std::thread::spawn(move || guard.warm_up());

    let outbox: Outbox = Arc::new(|message| write_line(message.encode()));
    let client = gateway.sole_client.get_or_init(|| Client::new(Caller::local(), session, outbox));
    let receiver = (Arc::clone(&gateway), Arc::clone(client));
    input::each_line(move |line: Result<&[u8], &[u8]>| match line {
        Ok(line) => receive(&receiver.0, &receiver.1, line),
        Err(start) => refuse(start, Failure::invalid(&too_long())),
    })?;

    runtime.block_on(async {
        gateway.requests.close();
        let _ = timeout(LAST_REQUESTS, gateway.requests.wait()).await;
        client.gone.cancel();
        gateway.stop_servers().await;
        let _ = timeout(LAST_REQUESTS, gateway.requests.wait()).await;
    });
    runtime.shutdown_background();
    Ok(())
}

/// The next line that is not blank, without a byte-order mark. A line over the limit is skipped,
/// after `refuse` has been given its start.
pub fn read_line(
    input: &mut impl BufRead,
    mut refuse: impl FnMut(&[u8]),
) -> io::Result<Option<Vec<u8>>> {
    loop {
        let mut line = Vec::new();
        match input.take(MAX_BYTES as u64 + 1).read_until(b'\n', &mut line)? {
            0 => return Ok(None),
            length if length > MAX_BYTES && !line.ends_with(b"\n") => {
                refuse(&line);
                input.skip_until(b'\n')?;
            }
            _ => {
                if line.starts_with("\u{feff}".as_bytes()) {
                    line.drain(..3);
                }
                if !line.trim_ascii().is_empty() {
                    return Ok(Some(line));
                }
            }
        }
    }
}

/// What to say about a line that [`read_line`] refuses.
pub fn too_long() -> String {
    format!("the message is over the limit of {} MB; send less at once", MAX_BYTES >> 20)
}

fn receive(gateway: &Arc<Gateway>, client: &Arc<Client>, line: &[u8]) {
    if !line.trim_ascii_start().starts_with(b"[") {
        return match Message::parse(line) {
            Ok(message) => {
                gateway.receive(client, &client.identity(), message, client.outbox.clone())
            }
            Err(failure) => refuse(line, failure),
        };
    }
    let batch = match batch(line) {
        Ok(batch) => batch,
        Err(failure) => return refuse(line, failure),
    };
    // Revision 2025-03-26 has batches, which are answered together.
    let answers = Batch::default();
    let outbox: Outbox = Arc::new(move |message| match message {
        Message::Response { .. } => lock(&answers.0).push(message.encode()),
        other => write_line(other.encode()),
    });
    for item in batch.iter().map(|item| item.get().as_bytes()) {
        match Message::parse(item) {
            Ok(message) => gateway.receive(client, &client.identity(), message, outbox.clone()),
            Err(failure) => outbox(refusal(item, failure)),
        }
    }
}

/// A batch's answers, written when the last of its requests lets go of them.
#[derive(Default)]
struct Batch(Mutex<Vec<Vec<u8>>>);

impl Drop for Batch {
    fn drop(&mut self) {
        let answers = lock(&self.0).join(&b',');
        if !answers.is_empty() {
            write_line([b"[", answers.as_slice(), b"]"].concat());
        }
    }
}

fn refuse(message: &[u8], failure: Failure) {
    write_line(refusal(message, failure).encode());
}

fn refusal(message: &[u8], failure: Failure) -> Message {
    Message::Response {
        id: salvage_id(message).unwrap_or_else(|| to_raw(&())),
        reply: Err(failure),
    }
}

/// Blocks while the client is not reading, which holds the servers back too.
fn write_line(mut line: Vec<u8>) {
    line.push(b'\n');
    // A client that has closed its end has gone, and stdin is about to end.
    let _ = io::stdout().lock().write_all(&line);
}
