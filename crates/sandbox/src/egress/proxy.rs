//! The proxy itself: it reads a request's head, has its host judged, and relays bytes.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use super::{Egress, EgressDecision, authority};
use crate::Error;
use crate::error::Doing;

const MAX_HEAD: usize = 32 << 10;
const MAX_CONNECTIONS: usize = 128;
const PATIENCE: Duration = Duration::from_secs(20);

/// The sockets of each open connection; `None` once the proxy has stopped.
type Open = Arc<Mutex<Option<HashMap<usize, Vec<TcpStream>>>>>;

/// A running proxy. Dropping it closes every connection.
pub(crate) struct Proxy {
    listener: TcpListener,
    open: Open,
}

impl Proxy {
    /// On the sandbox's own loopback interface, below the range that the kernel hands out.
    pub const PORT: u16 = 31280;

    /// The variables that send programs to the proxy.
    pub fn variables(egress: &Egress) -> Vec<(String, OsString)> {
        let url = format!("http://127.0.0.1:{}", Self::PORT);
        // Servers that the command starts are reached directly, unless the host's own loopback is on the list.
        let own = ["localhost", "127.0.0.1", "::1"].into_iter();
        let own = own
            .filter(|name| egress.hosts.iter().all(|rule| rule.host != *name))
            .collect::<Vec<_>>()
            .join(",");
        let mut variables = vec![("NODE_USE_ENV_PROXY".into(), "1".into())];
        for (name, value) in [("http_proxy", &url), ("https_proxy", &url), ("no_proxy", &own)] {
            variables.extend([(name.into(), value.into()), (name.to_uppercase(), value.into())]);
        }
        variables
    }

    pub fn start(egress: Egress, listener: TcpListener) -> Result<Self, Error> {
        let open: Open = Arc::new(Mutex::new(Some(HashMap::new())));
        let proxy = Self {
            listener: listener.try_clone().doing("start the egress proxy")?,
            open: open.clone(),
        };
        let accept = move || {
            for (id, client) in listener.incoming().enumerate() {
                if with(&open, |_| ()).is_none() {
                    return;
                }
                let Ok(client) = client else {
                    thread::sleep(Duration::from_millis(10));
                    continue;
                };
                if with(&open, |open| open.len() < MAX_CONNECTIONS) != Some(true)
                    || track(&open, id, &client).is_err()
                {
                    let _ =
                        answer(&client, "503 Service Unavailable", "too many connections are open");
                    continue;
                }
                let (egress, shared) = (egress.clone(), open.clone());
                let served = thread::Builder::new().spawn(move || {
                    let _ = serve(&egress, &client, |upstream| track(&shared, id, upstream));
                    with(&shared, |open| open.remove(&id));
                });
                if served.is_err() {
                    with(&open, |open| open.remove(&id));
                }
            }
        };
        thread::Builder::new()
            .name("egress".into())
            .spawn(accept)
            .doing("start the egress proxy")?;
        Ok(proxy)
    }
}

impl Drop for Proxy {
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

fn with<T>(open: &Open, act: impl FnOnce(&mut HashMap<usize, Vec<TcpStream>>) -> T) -> Option<T> {
    open.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(act)
}

fn track(open: &Open, id: usize, socket: &TcpStream) -> io::Result<()> {
    let socket = socket.try_clone()?;
    with(open, |open| open.entry(id).or_default().push(socket))
        .ok_or_else(|| io::ErrorKind::ConnectionAborted.into())
}

fn serve(
    egress: &Egress,
    mut client: &TcpStream,
    track: impl Fn(&TcpStream) -> io::Result<()>,
) -> io::Result<()> {
    client.set_read_timeout(Some(PATIENCE))?;
    let Some(request) = Request::read(client)? else {
        return answer(
            client,
            "400 Bad Request",
            "this is an HTTP proxy: send CONNECT, or an absolute http:// URL",
        );
    };
    let resolve =
        |host: &str| Ok((host, 0).to_socket_addrs()?.map(|address| address.ip()).collect());
    let EgressDecision { host, port, addresses, refusal } =
        egress.decide(request.host, request.port, resolve);
    if let Some(reason) = refusal {
        return answer(client, "403 Forbidden", &format!("{host}:{port} was refused: {reason}"));
    }
    let dial = |address| TcpStream::connect_timeout(&SocketAddr::new(address, port), PATIENCE).ok();
    let Some(upstream) = addresses.into_iter().find_map(dial) else {
        return answer(client, "502 Bad Gateway", &format!("{host}:{port} did not answer"));
    };
    track(&upstream)?;
    if request.tunnel {
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
    }
    (&upstream).write_all(&request.forward)?;
    client.set_read_timeout(None)?;
    let pump = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = to.set_nodelay(true);
        let how =
            if io::copy(&mut from, &mut to).is_ok() { Shutdown::Write } else { Shutdown::Both };
        let _ = to.shutdown(how);
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || pump(client, &upstream))?;
        pump(&upstream, client);
        Ok(())
    })
}

fn answer(mut client: &TcpStream, status: &str, reason: &str) -> io::Result<()> {
    let body = format!("parchin: {reason}\n");
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nConnection: close\r\nContent-Length: {}",
        body.len()
    );
    client.write_all(format!("{head}\r\n\r\n{body}").as_bytes())
}

#[derive(Debug, PartialEq)]
struct Request {
    host: String,
    port: u16,
    tunnel: bool,
    /// What goes upstream first.
    forward: Vec<u8>,
}

impl Request {
    fn read(mut client: impl Read) -> io::Result<Option<Self>> {
        let (mut bytes, mut filled) = (vec![0; MAX_HEAD], 0);
        loop {
            match client.read(&mut bytes[filled..])? {
                0 => return Ok(None),
                length => filled += length,
            }
            let mut headers = [httparse::EMPTY_HEADER; 128];
            let mut head = httparse::Request::new(&mut headers);
            match head.parse(&bytes[..filled]) {
                Ok(httparse::Status::Complete(end)) => {
                    return Ok(Self::new(&head, &bytes[end..filled]));
                }
                Ok(httparse::Status::Partial) => {}
                Err(_) => return Ok(None),
            }
        }
    }

    fn new(head: &httparse::Request<'_, '_>, rest: &[u8]) -> Option<Self> {
        let (method, target) = (head.method?, head.path?);
        if method == "CONNECT" {
            let (host, port) = authority(target)?;
            return Some(Self { host, port: port?, tunnel: true, forward: rest.to_vec() });
        }
        let target = target.strip_prefix("http://")?;
        let (site, path) = target.split_at(target.find(['/', '?']).unwrap_or(target.len()));
        let (host, port) = authority(site)?;
        // The connection is tied to this host, so the client must not reuse it for another.
        let (path, version) = (path.strip_prefix('/').unwrap_or(path), head.version?);
        let mut forward =
            format!("{method} /{path} HTTP/1.{version}\r\nHost: {site}\r\nConnection: close\r\n")
                .into_bytes();
        let ours = ["host", "connection", "keep-alive", "proxy-connection", "proxy-authorization"];
        for header in head
            .headers
            .iter()
            .filter(|header| !ours.iter().any(|it| header.name.eq_ignore_ascii_case(it)))
        {
            forward.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
        forward.extend([b"\r\n", rest].concat());
        Some(Self { host, port: port.unwrap_or(80), tunnel: false, forward })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_request_goes_to_the_host_that_was_judged() {
        let sent = b"POST http://a.example?q HTTP/1.1\r\nHost: evil.example\r\nProxy-Authorization: x\r\nA: b\r\n\r\nbody";
        let request = Request::read(&sent[..]).unwrap().unwrap();
        assert_eq!((request.host.as_str(), request.port), ("a.example", 80));
        assert_eq!(
            request.forward,
            b"POST /?q HTTP/1.1\r\nHost: a.example\r\nConnection: close\r\nA: b\r\n\r\nbody"
        );
    }

    #[test]
    fn malformed_and_endless_requests_are_refused() {
        let endless = format!("GET http://a.example/ HTTP/1.1\r\nA: {}", "a".repeat(MAX_HEAD));
        for sent in [
            "GET / HTTP/1.1\r\n\r\n",
            "GET http://a.example@b.example/ HTTP/1.1\r\n\r\n",
            "CONNECT a HTTP/1.1\r\n\r\n",
            &endless,
        ] {
            assert_eq!(Request::read(sent.as_bytes()).unwrap(), None);
        }
    }
}
