//! The stdio transport to a server: one JSON message a line.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parchin_core::json::MAX_BYTES;
use parchin_core::policy::Server;
use parchin_core::visible;
use parchin_text::secrets;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::task::TaskTracker;

use super::confined::Process;
use super::link::{Inbox, Link};
use crate::notice;
use crate::wire::{Failure, Message, salvage_id};

/// How long to go on reading after a server has ended, if something it started holds its stdout.
const DRAIN_TIME: Duration = Duration::from_millis(200);

/// Starts `server` in `folder`. `tasks` is done when the server has ended.
pub(super) fn start(
    guard: &Arc<parchin::Guard>,
    server: &Server,
    folder: &Path,
    inbox: Inbox,
    tasks: &TaskTracker,
) -> io::Result<Arc<Link>> {
    let (mut process, stdin, stdout) = Process::spawn(guard, server, folder)?;
    let (link, outgoing) = Link::new(inbox);
    let (name, ours) = (server.name.clone(), Arc::clone(&link));
    tasks.spawn(async move {
        let ended = async {
            process.ended().await;
            tokio::time::sleep(DRAIN_TIME).await;
        };
        let problem = tokio::select! {
            problem = read(&name, &ours, stdout) => problem,
            () = write(stdin, outgoing) => None,
            () = ended => None,
            () = ours.hang_up.cancelled() => None,
        };
        let status = process.stop().await;
        let reason = problem.unwrap_or_else(|| format!("it ended ({status})"));
        if !ours.hang_up.is_cancelled() {
            notice(&format!("lost the server `{name}`: {reason}"));
        }
        ours.close(&reason);
    });
    Ok(link)
}

async fn write(mut stdin: ChildStdin, mut outgoing: UnboundedReceiver<Message>) {
    while let Some(message) = outgoing.recv().await {
        let mut line = message.encode();
        line.push(b'\n');
        if stdin.write_all(&line).await.is_err() {
            // Answers that the server has already written are still worth reading.
            return tokio::time::sleep(DRAIN_TIME).await;
        }
    }
}

/// Reads until the server closes its stdout, or does something that we cannot go on from.
async fn read(name: &str, link: &Arc<Link>, stdout: ChildStdout) -> Option<String> {
    let mut stdout = BufReader::with_capacity(64 * 1024, stdout);
    loop {
        let mut line = Vec::new();
        match (&mut stdout).take(MAX_BYTES as u64 + 1).read_until(b'\n', &mut line).await {
            Ok(0) | Err(_) => return None,
            // There is no telling which call it answers, so all of them must fail.
            Ok(length) if length > MAX_BYTES => {
                return Some(format!("it sent a message over the limit of {} MB", MAX_BYTES >> 20));
            }
            Ok(_) => {}
        }
        let text = String::from_utf8_lossy(&line);
        let text = text.trim_start_matches('\u{feff}').trim();
        match Message::parse(text.as_bytes()) {
            Ok(message) => link.receive(message, None),
            Err(_) if text.is_empty() => {}
            Err(failure) => {
                let start = secrets::redact(&text[..text.floor_char_boundary(4_096)]);
                notice(&format!(
                    "dropped a stray line from `{name}`: {}",
                    visible::excerpt(&start)
                ));
                // A broken answer must not leave its call waiting for ever.
                let is_answer = text.contains("\"jsonrpc\"") && !text.contains("\"method\"");
                if let Some(id) = salvage_id(text.as_bytes()).filter(|_| is_answer) {
                    let problem = format!("the server's answer was {}", failure.message());
                    let reply = Err(Failure::internal(&problem));
                    link.receive(Message::Response { id, reply }, None);
                }
            }
        }
    }
}
