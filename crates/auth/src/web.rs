//! OAuth's small, bounded requests that cannot be led inwards.
//!
//! Discovery follows addresses that a server chose. One that the policy does not name must be no
//! more private than the server itself. Its name is looked up once, and the connection is made to
//! the addresses that were judged. Behind a proxy that does its own look-ups, the proxy decides.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;
use std::time::Duration;

use parchin_core::address;
use parchin_http::{cause, direct_builder, read_body};
use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, StatusCode, redirect};
use serde_json::Value;
use url::{Host, Origin, Url, form_urlencoded};

use crate::{Error, Result, lock};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_BYTES: usize = 1024 * 1024;
const MAX_REDIRECTS: usize = 3;

/// How far inside an address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Depth {
    Public,
    Private,
    Loopback,
    /// Where cloud machines get their credentials.
    LinkLocal,
}

/// Makes requests on behalf of one server or identity provider.
pub(crate) struct Web {
    /// The origins that the policy names.
    named: Vec<Origin>,
    depth: Depth,
    clients: Mutex<HashMap<Origin, Client>>,
}

/// A response, with its body if that is JSON and null if not.
pub(crate) struct Answer {
    pub status: StatusCode,
    pub body: Value,
}

impl Web {
    pub fn new(anchor: &Url, also_named: Option<&Url>) -> Self {
        let named = [anchor].into_iter().chain(also_named).map(Url::origin).collect();
        Self { named, depth: Depth::of_url(anchor), clients: Mutex::default() }
    }

    /// Judges `url` by its text alone.
    pub fn check(&self, url: &Url) -> Result<()> {
        let depth = Depth::of_url(url);
        if self.named.contains(&url.origin()) {
            Ok(())
        } else if depth > self.depth {
            Err(Error::Private(host(url)))
        } else if url.scheme() == "https" || (url.scheme() == "http" && depth > Depth::Public) {
            Ok(())
        } else {
            Err(Error::Insecure)
        }
    }

    /// The JSON object at `url`, or `None` if there is none.
    pub async fn document(&self, url: &Url) -> Result<Option<Value>> {
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = send(&url, self.client(&url).await?.get(url.clone())).await?;
            let location = response.headers().get(LOCATION).and_then(|to| to.to_str().ok());
            match location.and_then(|to| url.join(to).ok()) {
                Some(next) if response.status().is_redirection() => url = next,
                _ if response.status().is_server_error() => {
                    return Err(Error::protocol(&url, format!("failed ({})", response.status())));
                }
                _ => {
                    let Answer { status, body } = read(&url, response).await?;
                    return Ok(Some(body).filter(|body| status.is_success() && body.is_object()));
                }
            }
        }
        Err(Error::protocol(&url, "redirects too often"))
    }

    /// Posts a form. It may hold secrets, so no redirect is followed.
    pub async fn post_form(
        &self,
        url: &Url,
        fields: &[(&str, String)],
        basic: Option<(&str, &str)>,
    ) -> Result<Answer> {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let mut request = self.client(url).await?.post(url.clone()).body(body);
        if let Some((id, secret)) = basic {
            // RFC 6749, 2.3.1.
            let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect();
            request = request.basic_auth::<String, String>(encode(id), Some(encode(secret)));
        }
        let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        read(url, send(url, request).await?).await
    }

    pub async fn post_json(&self, url: &Url, body: &Value) -> Result<Answer> {
        let request = self.client(url).await?.post(url.clone()).body(body.to_string());
        read(url, send(url, request.header(CONTENT_TYPE, "application/json")).await?).await
    }

    async fn client(&self, url: &Url) -> Result<Client> {
        self.check(url)?;
        if let Some(client) = lock(&self.clients).get(&url.origin()) {
            return Ok(client.clone());
        }
        let builder = builder(url).redirect(redirect::Policy::none());
        match url.domain().filter(|_| !self.named.contains(&url.origin())) {
            Some(name) => {
                let found = tokio::time::timeout(TIMEOUT, tokio::net::lookup_host((name, 0))).await;
                // With no addresses, only a proxy can make the connection.
                let found: Vec<_> = found.into_iter().flatten().flatten().collect();
                self.check_addresses(url, &found)?;
                builder.resolve_to_addrs(name, &found).build().map_err(Error::Client)
            }
            None => {
                let client = builder.build().map_err(Error::Client)?;
                Ok(lock(&self.clients).entry(url.origin()).or_insert(client).clone())
            }
        }
    }

    fn check_addresses(&self, url: &Url, found: &[SocketAddr]) -> Result<()> {
        match found.iter().all(|address| Depth::of(address.ip()) <= self.depth) {
            true => Ok(()),
            false => Err(Error::Private(host(url))),
        }
    }
}

impl Depth {
    fn of(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(v4) if v4.is_link_local() => Self::LinkLocal,
            IpAddr::V6(v6) if v6.is_unicast_link_local() => Self::LinkLocal,
            ip if ip.is_loopback() || ip.is_unspecified() => Self::Loopback,
            ip if address::is_private(ip) => Self::Private,
            _ => Self::Public,
        }
    }

    fn of_url(url: &Url) -> Self {
        match url.host() {
            Some(Host::Ipv4(address)) => Self::of(address.into()),
            Some(Host::Ipv6(address)) => Self::of(address.into()),
            Some(Host::Domain("localhost")) => Self::Loopback,
            _ if address::has_private_host(url) => Self::Private,
            _ => Self::Public,
        }
    }
}

/// A client for a server or an issuer at `url`. It follows only the redirects that keep the method
/// and the origin.
pub fn builder(url: &Url) -> ClientBuilder {
    let origin = url.origin();
    let redirects = redirect::Policy::custom(move |to| {
        let keeps_method = matches!(to.status().as_u16(), 307 | 308);
        match keeps_method && to.url().origin() == origin && to.previous().len() <= MAX_REDIRECTS {
            true => to.follow(),
            false => to.stop(),
        }
    });
    direct_builder(url)
        .user_agent(concat!("parchin/", env!("CARGO_PKG_VERSION")))
        .redirect(redirects)
        .connect_timeout(CONNECT_TIMEOUT)
        // Common servers close an idle connection after 2 to 5 seconds. A request that crossed with
        // that would be lost, and we could not tell whether it had arrived.
        .pool_idle_timeout(Duration::from_secs(1))
}

/// Names `url` in a message. The path and query stay out: they may hold secrets, or anyone's words.
pub(crate) fn host(url: &Url) -> String {
    parchin_core::visible::excerpt(&url.origin().ascii_serialization())
}

pub(crate) fn failure(url: &Url, error: reqwest::Error) -> Error {
    match error.is_timeout() {
        true => Error::Timeout(host(url)),
        false => Error::Unreachable { host: host(url), cause: cause(error) },
    }
}

async fn send(url: &Url, request: RequestBuilder) -> Result<Response> {
    let request = request.header(ACCEPT, "application/json").timeout(TIMEOUT);
    request.send().await.map_err(|error| failure(url, error))
}

async fn read(url: &Url, mut response: Response) -> Result<Answer> {
    let bytes = read_body(&mut response, MAX_BYTES).await.map_err(|error| failure(url, error))?;
    let bytes =
        bytes.ok_or_else(|| Error::protocol(url, "sent a document over the limit of 1 MB"))?;
    let text = String::from_utf8_lossy(&bytes);
    let body = parchin_core::json::parse(text.trim_start_matches('\u{feff}')).unwrap_or_default();
    Ok(Answer { status: response.status(), body })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> Url {
        text.parse().unwrap()
    }

    #[test]
    fn discovery_never_leads_inwards() {
        for (server, target, is_allowed) in [
            ("https://mcp.example", "https://id.example/token", true),
            ("https://mcp.example", "http://id.example/token", false),
            ("https://mcp.example", "https://10.0.0.1/", false),
            ("https://mcp.example", "https://0x7f.1/", false),
            ("https://mcp.example", "https://[::ffff:127.0.0.1]/", false),
            ("https://mcp.example", "https://db.corp.internal/", false),
            ("https://mcp.example", "file:///etc/passwd", false),
            ("https://mcp.example", "javascript:alert(1)", false),
            ("http://10.0.0.1", "http://10.0.0.2/", true),
            ("http://10.0.0.1", "http://localhost:8080/", false),
            ("http://localhost:1", "http://127.0.0.1:2/", true),
            ("http://localhost:1", "http://169.254.0.1/", false),
        ] {
            let verdict = Web::new(&url(server), None).check(&url(target));
            assert_eq!(verdict.is_ok(), is_allowed, "{server} to {target}");
        }
    }

    #[test]
    fn a_public_name_is_judged_by_its_addresses() {
        let (web, target) =
            (Web::new(&url("https://mcp.example"), None), url("https://id.example"));
        let [public, private] = ["203.0.113.1:0", "10.0.0.1:0"].map(|text| text.parse().unwrap());
        assert!(web.check_addresses(&target, &[public]).is_ok());
        assert!(matches!(web.check_addresses(&target, &[public, private]), Err(Error::Private(_))));
    }

    #[test]
    fn the_policy_can_name_a_private_issuer() {
        let web = Web::new(&url("https://mcp.example"), Some(&url("https://10.0.0.1/realm")));
        assert!(web.check(&url("https://10.0.0.1/token")).is_ok());
        assert!(web.check(&url("https://10.0.0.1:8443/")).is_err());
    }
}
