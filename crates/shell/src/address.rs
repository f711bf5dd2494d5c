//! The host and port in a URL, or in a program's `HOST:PORT`.

use std::net::IpAddr;

use crate::word::Word;

const PORTS: &[(&str, u16)] = &[
    ("ftp", 21),
    ("http", 80),
    ("https", 443),
    ("mongodb", 27017),
    ("mysql", 3306),
    ("postgres", 5432),
    ("postgresql", 5432),
    ("redis", 6379),
    ("rediss", 6379),
    ("ws", 80),
    ("wss", 443),
];

/// Where a program connects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// `None` if `host` is neither a name nor an IP address.
    pub fn new(host: &str, port: u16) -> Option<Self> {
        let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
        let number = host.parse::<IpAddr>().ok();
        let is_name = host.starts_with(|c: char| c.is_ascii_alphanumeric())
            && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
        let is_local = host.ends_with(".localhost")
            || number.is_some_and(|it| it.is_loopback() || it.is_unspecified());
        let host = if is_local { "localhost".into() } else { host };
        (port != 0 && (is_name || number.is_some())).then_some(Self { host, port })
    }

    /// The address in a URL, which may end in text that is not known. With no scheme, `port` is the
    /// default.
    pub fn of_url(url: &Word, port: u16) -> Option<Self> {
        let (rest, port) = match url.start().split_once("://").filter(|it| !it.0.contains('/')) {
            Some((scheme, rest)) => {
                (rest, PORTS.iter().find(|it| it.0.eq_ignore_ascii_case(scheme))?.1)
            }
            None => (url.start(), port),
        };
        let end = rest.find(['/', '?', '#']).or(url.known().map(|_| rest.len()))?;
        let site = rest[..end].rsplit('@').next()?;
        match site.rsplit_once(':').filter(|_| !site.ends_with(']')) {
            Some((host, port)) => Self::new(host, port.parse().ok()?),
            None => Self::new(site, port),
        }
    }
}
