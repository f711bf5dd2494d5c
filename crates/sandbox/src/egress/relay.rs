//! Accepting connections and passing their bytes on, for the proxy and for forwarded ports.

use std::collections::HashMap;
use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

/// The sockets of each open connection; `None` once the acceptor has stopped.
type Open = Arc<Mutex<Option<HashMap<usize, Vec<TcpStream>>>>>;

/// Serves a listener. Dropping it closes the listener and every connection.
pub(crate) struct Acceptor {
    listener: TcpListener,
    open: Open,
}

/// One accepted connection.
pub(crate) struct Connection {
    pub client: TcpStream,
    id: usize,
    open: Open,
}

impl Acceptor {
    /// Gives each connection to `serve` on a thread of its own, or to `refuse` while `most` are open.
    pub fn start(
        listener: TcpListener,
        most: usize,
        refuse: fn(&TcpStream),
        serve: impl Fn(&Connection) -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let open: Open = Arc::new(Mutex::new(Some(HashMap::new())));
        let acceptor = Self { listener: listener.try_clone()?, open: open.clone() };
        let serve = Arc::new(serve);
        let accept = move || {
            for (id, client) in listener.incoming().enumerate() {
                let Some(count) = with(&open, |open| open.len()) else { return };
                let Ok(client) = client else {
                    thread::sleep(Duration::from_millis(10));
                    continue;
                };
                let (connection, serve) =
                    (Connection { client, id, open: open.clone() }, serve.clone());
                if count >= most || connection.track(&connection.client).is_err() {
                    refuse(&connection.client);
                    continue;
                }
                let _ = thread::Builder::new().spawn(move || serve(&connection));
            }
        };
        thread::Builder::new().name("accept".into()).spawn(accept).map(|_| acceptor)
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        let open = self.open.lock().unwrap_or_else(PoisonError::into_inner).take();
        for socket in open.into_iter().flat_map(HashMap::into_values).flatten() {
            let _ = socket.shutdown(Shutdown::Both);
        }
        // Wakes the thread that waits in `accept`.
        #[cfg(target_os = "linux")]
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}

impl Connection {
    /// Passes bytes between the client and `other` until both have finished.
    pub fn join(&self, other: &TcpStream) -> io::Result<()> {
        self.track(other)?;
        let pump = |mut from: &TcpStream, mut to: &TcpStream| {
            let _ = to.set_nodelay(true);
            let how =
                if io::copy(&mut from, &mut to).is_ok() { Shutdown::Write } else { Shutdown::Both };
            let _ = to.shutdown(how);
        };
        thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, || pump(&self.client, other))?;
            pump(other, &self.client);
            Ok(())
        })
    }

    fn track(&self, socket: &TcpStream) -> io::Result<()> {
        let socket = socket.try_clone()?;
        with(&self.open, |open| open.entry(self.id).or_default().push(socket))
            .ok_or_else(|| io::ErrorKind::ConnectionAborted.into())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        with(&self.open, |open| open.remove(&self.id));
    }
}

fn with<T>(open: &Open, act: impl FnOnce(&mut HashMap<usize, Vec<TcpStream>>) -> T) -> Option<T> {
    open.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(act)
}
