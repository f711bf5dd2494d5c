//! Answers one connection from the sandbox. Anything inside can connect and say anything.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::wire::{Opening, Reply, Wire};
use super::{Broker, Request, fail, gh, mirror, relay, transport};

const MAX_CONNECTIONS: usize = 32;
static CONNECTIONS: AtomicUsize = AtomicUsize::new(0);

impl Broker {
    /// Serves a shim until it is done or goes away. A failure is reported to the shim.
    pub fn serve(&self, stream: UnixStream) {
        let wire = Wire(stream);
        let has_room = CONNECTIONS.fetch_add(1, Ordering::Relaxed) < MAX_CONNECTIONS;
        let result = self.answer(&wire, has_room);
        CONNECTIONS.fetch_sub(1, Ordering::Relaxed);
        if let Err(error) = result {
            // If this fails too, the shim has gone and there is nobody to tell.
            let _ = wire.send(&Reply::Failed(error.to_string()));
        }
    }

    fn answer(&self, wire: &Wire, has_room: bool) -> io::Result<()> {
        wire.0.set_nonblocking(false)?;
        wire.0.set_read_timeout(Some(Duration::from_secs(10)))?;
        // Read even if there is no room, or the shim's write could fail before it is told why.
        let opening = wire.receive()?;
        if !has_room {
            return fail(
                "too many git and gh commands are running at once. Try again when some have ended.",
            );
        }
        // From here on the shim may wait for a pre-push hook, or for a slow reader of its output.
        let patience = Some(Duration::from_secs(relay::MAX_SECONDS));
        wire.0.set_read_timeout(patience)?;
        wire.0.set_write_timeout(patience)?;
        match opening {
            Opening::Remote { folder, remote, url, is_push } => {
                let Some(repository) = self.authority.repository(&folder) else {
                    return fail(
                        "only the project's own repositories can reach their remotes. Run \
                         the command in one of them.",
                    );
                };
                transport::serve(self, wire, &repository, &remote, is_push.then_some(&url))
            }
            Opening::Upload { mirror } => mirror::upload(self, wire, &mirror),
            Opening::Forge { folder, args, branch } => {
                gh::serve(self, wire, self.authority.repository(&folder).as_ref(), args, branch)
            }
        }
    }

    pub(super) fn permit(&self, request: &Request) -> io::Result<()> {
        self.authority.permit(request).or_else(fail)
    }
}
