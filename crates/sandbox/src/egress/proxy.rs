//! The proxy itself: it reads a request's head, has its host judged, and relays bytes.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};

use super::relay::{Acceptor, Connection};
use super::{Egress, PATIENCE, Unreached, authority};
use crate::Error;
use crate::error::Doing;

const MAX_HEAD: usize = 32 << 10;
const MAX_CONNECTIONS: usize = 128;

/// On the sandbox's own loopback interface, below the range that the kernel hands out.
pub const PORT: u16 = 31280;

impl Egress {
    /// The variables that send a program's requests to the proxy.
    pub fn variables(&self) -> Vec<(String, OsString)> {
        let url = format!("http://127.0.0.1:{PORT}");
        // Servers that the command starts are reached directly, unless the host's own loopback is on the list.
        let own = ["localhost", "127.0.0.1", "::1"].into_iter();
        let own = own
            .filter(|name| self.hosts.iter().all(|rule| rule.host != *name))
            .collect::<Vec<_>>()
            .join(",");
        let mut variables = vec![("NODE_USE_ENV_PROXY".into(), "1".into())];
        for (name, value) in [("http_proxy", &url), ("https_proxy", &url), ("no_proxy", &own)] {
            variables.extend([(name.into(), value.into()), (name.to_uppercase(), value.into())]);
        }
        variables
    }
}

/// Starts the proxy. Dropping the result closes every connection.
pub fn start(egress: Egress, listener: TcpListener) -> Result<Acceptor, Error> {
    let refuse = |client: &TcpStream| {
        let _ = answer(client, "503 Service Unavailable", "too many connections are open");
    };
    Acceptor::start(listener, MAX_CONNECTIONS, refuse, move |it| serve(&egress, it))
        .doing("start the egress proxy")
}

fn serve(egress: &Egress, connection: &Connection) -> io::Result<()> {
    let mut client = &connection.client;
    client.set_read_timeout(Some(PATIENCE))?;
    let Some(Request { host, port, tunnel, forward }) = Request::read(client)? else {
        return answer(
            client,
            "400 Bad Request",
            "this is an HTTP proxy: send CONNECT, or an absolute http:// URL",
        );
    };
    let upstream = match egress.connect(&host, port) {
        Ok(upstream) => upstream,
        Err(Unreached::Refused(why)) => {
            return answer(client, "403 Forbidden", &format!("{host}:{port} was refused: {why}"));
        }
        Err(Unreached::Silent) => {
            return answer(client, "502 Bad Gateway", &format!("{host}:{port} did not answer"));
        }
    };
    if tunnel {
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
    }
    (&upstream).write_all(&forward)?;
    client.set_read_timeout(None)?;
    connection.join(&upstream)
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
