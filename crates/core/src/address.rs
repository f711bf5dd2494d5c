//! Reading URLs, and telling private addresses from public ones.
//!
//! Names are never looked up here: a lookup would itself send the name to an outsider before
//! anyone had approved it. A public name that resolves to a private address therefore passes, and
//! whoever connects must judge the resolved address with [`is_private`].

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use url::{Host, Url};

/// Names that are private by definition, and public services that map names onto any address.
const PRIVATE_DOMAINS: &[&str] = &[
    "home.arpa",
    "internal",
    "lan",
    "local",
    "localdomain",
    "localhost",
    "localtest.me",
    "lvh.me",
    "nip.io",
    "sslip.io",
];

/// Reads a URL, taking one with no scheme for a web address.
///
/// Spellings that URL parsers are known to read differently are refused, because the tool's parser
/// might see another host than ours does.
pub fn parse_url(text: &str) -> Result<Url, &'static str> {
    if text.contains(|c: char| c.is_control() || c == '\\') || text.trim() != text {
        return Err("has a backslash, a control character or a space at one end");
    }
    let has_scheme = text.split_once(':').is_some_and(|(scheme, rest)| {
        let is_port = rest.split(['/', '?', '#']).next().is_some_and(|p| p.parse::<u16>().is_ok());
        !is_port && !scheme.contains(['/', '[', '?', '#', '@'])
    });
    let url = if has_scheme { Url::parse(text) } else { Url::parse(&format!("https://{text}")) };
    let url = url.map_err(|_| "is not a URL")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("has a user name or password before its host");
    }
    Ok(url)
}

/// Whether `url` is fetched from the web.
pub fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https" | "ws" | "wss")
}

/// Whether `url` points at this machine or a private network.
pub fn has_private_host(url: &Url) -> bool {
    // Only web URLs have their host decoded, so `gopher://0x7f.1` needs a second reading.
    match url.host_str().map(Host::parse) {
        Some(Ok(Host::Ipv4(address))) => is_private(address.into()),
        Some(Ok(Host::Ipv6(address))) => is_private(address.into()),
        Some(Ok(Host::Domain(name))) => {
            let name = name.trim_end_matches('.');
            (is_web(url) && !name.contains('.'))
                || PRIVATE_DOMAINS.iter().any(|domain| {
                    name.strip_suffix(domain).is_some_and(|s| s.is_empty() || s.ends_with('.'))
                })
        }
        Some(Err(_)) | None => false,
    }
}

/// Whether `address` is anything but a public unicast address.
pub fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_private_v4(address),
        IpAddr::V6(address) => is_private_v6(address),
    }
}

fn is_private_v4(address: Ipv4Addr) -> bool {
    address.is_private()
        || address.is_loopback()
        || address.is_link_local()
        || matches!(
            address.octets(),
            [0, ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18..=19, ..] | [224..=255, ..]
        )
}

fn is_private_v6(address: Ipv6Addr) -> bool {
    let embedded = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low));
    match address.segments() {
        // IPv4-mapped, NAT64 and 6to4 addresses reach the IPv4 address inside them.
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => is_private_v4(embedded(high, low)),
        // Teredo.
        [0x2001, 0, ..] => true,
        [first, ..] => !(0x2000..=0x3fff).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_addresses_are_seen_in_any_spelling() {
        for text in [
            "http://127.0.0.1/",
            "http://2130706433/",
            "http://0x7f.1/",
            "http://0177.0.0.1/",
            "http://127.1:8080",
            "http://①②⑦.0.0.1/",
            "http://%31%32%37.0.0.1/",
            "http:127.0.0.1",
            "HTTP://LOCALHOST./",
            "localhost:8080/admin",
            "http://0/",
            "http://10.1.2.3/",
            "http://100.100.100.200/",
            "http://169.254.169.254/",
            "http://[::1]/",
            "http://[::ffff:169.254.169.254]/",
            "http://[64:ff9b::a00:1]/",
            "http://[fd00::1]/",
            "http://[fe80::1]/",
            "http://intranet/",
            "http://db.corp.internal/",
            "http://10.0.0.1.nip.io/",
            "gopher://0x7f.1:6379/",
        ] {
            assert!(has_private_host(&parse_url(text).unwrap()), "{text}");
        }
    }

    #[test]
    fn public_addresses_are_not() {
        for text in ["https://example.com", "example.com/a:b", "http://8.8.8.8", "memo://notes/1"] {
            assert!(!has_private_host(&parse_url(text).unwrap()), "{text}");
        }
        assert!(!is_private("2606:4700::1111".parse().unwrap()));
    }

    #[test]
    fn spellings_that_parsers_disagree_on_are_refused() {
        for text in ["http://a.example\\@b.example", "http://a.example@b.example", "http://a\n.b"] {
            assert!(parse_url(text).is_err(), "{text}");
        }
    }
}
