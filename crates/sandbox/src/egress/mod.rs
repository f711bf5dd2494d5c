//! The only way out of a sandbox: an HTTP proxy, on the outside, for an allow-list of hosts.
//!
//! A name that is not listed is never looked up, so DNS carries nothing out. A listed name is resolved once; every
//! address is judged, and only those addresses are dialled. The proxy does not open TLS, so it cannot tell what is
//! sent to an allowed host, nor which site is asked for where several share that host's address.

pub(crate) mod proxy;
pub(crate) mod relay;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use crate::Error;

const PATIENCE: Duration = Duration::from_secs(20);

type HostTest = dyn Fn(&str, u16) -> bool + Send + Sync;
type AddressTest = dyn Fn(&str, SocketAddr) -> Result<(), String> + Send + Sync;
type Route = dyn Fn(&str) -> Option<Upstream> + Send + Sync;

/// The hosts that a sandbox may reach, and who judges and records each attempt.
#[derive(Clone)]
pub struct Egress {
    /// The allow-list.
    pub hosts: Vec<HostRule>,
    /// Whether a host and port that the list lacks have been opened since. It is asked at each connection.
    pub opened: Option<Arc<HostTest>>,
    /// Given a host, the machine's own HTTP proxy for it, if it has one. That proxy then resolves the name.
    pub upstream: Option<Arc<Route>>,
    /// Given a listed host and an address that it resolved to, says why that address may not be reached.
    pub address: Arc<AddressTest>,
    /// Records a decision before it takes effect. If it returns `false` the connection is refused.
    pub record: Arc<dyn Fn(&EgressDecision) -> bool + Send + Sync>,
}

/// An HTTP proxy through which this machine reaches the network.
#[derive(Clone)]
pub struct Upstream {
    /// Its host and port.
    pub address: (String, u16),
    /// The value of `Proxy-Authorization`, if it wants one.
    pub authorization: Option<String>,
}

/// Why no connection was made.
pub(crate) enum Unreached {
    Refused(String),
    Silent,
}

/// What the proxy decided about one connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EgressDecision {
    /// The host that was asked for, in lower case. It is a valid name or address, so it is safe to print.
    pub host: String,
    /// The port.
    pub port: u16,
    /// What the host resolved to. Empty if it was not looked up.
    pub addresses: Vec<IpAddr>,
    /// Why the connection was refused, if it was.
    pub refusal: Option<String>,
}

/// `example.com`, `*.example.com` or an IP address, with an optional `:port`. With no port, 80 and 443.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostRule {
    host: String,
    subdomains: bool,
    port: Option<u16>,
}

impl FromStr for HostRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (subdomains, rest) =
            text.trim().strip_prefix("*.").map_or((false, text.trim()), |rest| (true, rest));
        match authority(rest) {
            Some((host, port)) if !(subdomains && host.parse::<IpAddr>().is_ok()) => {
                Ok(Self { host, subdomains, port })
            }
            _ => Err(Error::Spec(format!(
                "{text:?} is not a host: write it like example.com, *.example.com or example.com:8443"
            ))),
        }
    }
}

impl HostRule {
    /// Whether it covers `host`, which is a name in lower case or an address.
    pub fn allows(&self, host: &str, port: u16) -> bool {
        let named = match self.subdomains {
            true => host.strip_suffix(&self.host).is_some_and(|rest| rest.ends_with('.')),
            false => host == self.host,
        };
        named && self.port.map_or(matches!(port, 80 | 443), |only| only == port)
    }
}

/// Splits `host[:port]`, and gives the host one spelling.
pub(crate) fn authority(text: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => {
            (host, Some(port.parse().ok().filter(|&port| port != 0)?))
        }
        _ => (text, None),
    };
    if let Some(address) = host.strip_prefix('[') {
        return Some((
            address.strip_suffix(']')?.parse::<std::net::Ipv6Addr>().ok()?.to_string(),
            port,
        ));
    }
    let host = host.strip_suffix('.').unwrap_or(host);
    let label = |label: &str| {
        !label.is_empty()
            && label.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
    };
    (host.len() <= 253 && host.split('.').all(label)).then(|| (host.to_ascii_lowercase(), port))
}

impl Egress {
    pub(crate) fn lists(&self, host: &str, port: u16) -> bool {
        self.hosts.iter().any(|rule| rule.allows(host, port))
            || self.opened.as_ref().is_some_and(|opened| opened(host, port))
    }

    /// Judges and records a connection, and makes it if it is allowed.
    pub(crate) fn connect(&self, host: &str, port: u16) -> Result<TcpStream, Unreached> {
        let resolve = |host: &str| match host {
            // A service may listen on either, whatever the machine's hosts file says.
            "localhost" => Ok(vec![[127, 0, 0, 1].into(), std::net::Ipv6Addr::LOCALHOST.into()]),
            _ => Ok((host, 0).to_socket_addrs()?.map(|address| address.ip()).collect()),
        };
        let EgressDecision { addresses, refusal, .. } = self.decide(host.into(), port, resolve);
        if let Some(why) = refusal {
            return Err(Unreached::Refused(why));
        }
        let dial = |ip| TcpStream::connect_timeout(&SocketAddr::new(ip, port), PATIENCE).ok();
        match self.route(host) {
            Some(upstream) => upstream.tunnel(host, port).ok(),
            None => addresses.into_iter().find_map(dial),
        }
        .ok_or(Unreached::Silent)
    }

    fn route(&self, host: &str) -> Option<Upstream> {
        let is_direct = host == "localhost" || host.parse::<IpAddr>().is_ok();
        self.upstream.as_ref().filter(|_| !is_direct).and_then(|route| route(host))
    }

    fn decide(
        &self,
        host: String,
        port: u16,
        resolve: impl Fn(&str) -> io::Result<Vec<IpAddr>>,
    ) -> EgressDecision {
        let mut addresses = Vec::new();
        let refusal = if !self.lists(&host, port) {
            Some("it is not among the sandbox's allowed hosts".into())
        } else if self.route(&host).is_some() {
            None
        } else {
            addresses = resolve(&host).unwrap_or_default();
            let objection = |address: &IpAddr| {
                (self.address)(&host, SocketAddr::new(address.to_canonical(), port)).err()
            };
            addresses
                .iter()
                .find_map(objection)
                .or_else(|| addresses.is_empty().then(|| "the name did not resolve".into()))
        };
        let mut decision = EgressDecision { host, port, addresses, refusal };
        if !(self.record)(&decision) {
            decision.refusal.get_or_insert_with(|| "the decision could not be recorded".into());
        }
        decision
    }
}

impl Upstream {
    fn tunnel(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let mut stream = TcpStream::connect((self.address.0.as_str(), self.address.1))?;
        let login = self.authorization.iter().map(|it| format!("Proxy-Authorization: {it}\r\n"));
        let login: String = login.collect();
        let head = format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n{login}\r\n");
        stream.write_all(head.as_bytes())?;
        stream.set_read_timeout(Some(PATIENCE))?;
        // One byte at a time, since what follows the head is the tunnel's.
        let lines = BufReader::with_capacity(1, (&stream).take(32 << 10)).lines();
        let head: Vec<_> = lines.map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        match head.first().and_then(|status| status.split(' ').nth(1)) {
            Some("200") => stream.set_read_timeout(None).map(|()| stream),
            _ => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn egress(rule: &str, recorded: bool) -> Egress {
        Egress {
            hosts: vec![rule.parse().unwrap()],
            opened: None,
            upstream: None,
            address: Arc::new(|_, address| {
                if address.ip().is_loopback() { Err("private".into()) } else { Ok(()) }
            }),
            record: Arc::new(move |_| recorded),
        }
    }

    fn resolving_to(addresses: &[&str]) -> impl Fn(&str) -> io::Result<Vec<IpAddr>> {
        move |_| Ok(addresses.iter().map(|address| address.parse().unwrap()).collect())
    }

    #[test]
    fn rules_match_whole_labels_and_web_ports() {
        for (rule, target, allowed) in [
            ("a.example", "a.example:443", true),
            (" A.Example ", "a.EXAMPLE.:80", true),
            ("a.example", "a.example:22", false),
            ("a.example:22", "a.example:22", true),
            ("a.example:22", "a.example:443", false),
            ("a.example", "b.a.example:443", false),
            ("a.example", "a.example.evil.example:443", false),
            ("*.a.example", "b.c.a.example:443", true),
            ("*.a.example", "a.example:443", false),
            ("*.a.example", "evila.example:443", false),
            ("[2001:db8::1]", "[2001:DB8:0::1]:443", true),
        ] {
            let (host, port) = authority(target).unwrap();
            assert_eq!(
                rule.parse::<HostRule>().unwrap().allows(&host, port.unwrap()),
                allowed,
                "{rule} {target}"
            );
        }
        for bad in [
            "",
            "*",
            "*.",
            "https://a.example",
            "a.example/path",
            "a..example",
            "a.example:0",
            "*.192.0.2.1",
            "u@a",
        ] {
            assert!(bad.parse::<HostRule>().is_err(), "{bad}");
        }
    }

    #[test]
    fn an_unlisted_name_is_never_looked_up() {
        let decision = egress("a.example", true)
            .decide("data.evil.example".into(), 443, |_| panic!("looked up"));
        assert!(decision.refusal.unwrap().contains("allowed hosts"));
    }

    #[test]
    fn every_resolved_address_is_judged() {
        let refusal = |addresses| {
            egress("a.example", true)
                .decide("a.example".into(), 443, resolving_to(addresses))
                .refusal
        };
        assert_eq!(refusal(&["192.0.2.1"]), None);
        assert_eq!(refusal(&["192.0.2.1", "127.0.0.1"]).unwrap(), "private");
        assert_eq!(refusal(&["::ffff:127.0.0.1"]).unwrap(), "private");
        assert_eq!(refusal(&[]).unwrap(), "the name did not resolve");
    }

    #[test]
    fn a_decision_that_cannot_be_recorded_is_a_refusal() {
        let decision = egress("a.example", false).decide(
            "a.example".into(),
            443,
            resolving_to(&["192.0.2.1"]),
        );
        assert!(decision.refusal.unwrap().contains("recorded"));
    }
}
