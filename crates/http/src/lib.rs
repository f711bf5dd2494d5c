//! The HTTP client that all of parchin uses, and the parser of [server-sent events](sse).

pub mod sse;

use std::error::Error as _;

use reqwest::header::HeaderMap;
use reqwest::{Client, ClientBuilder, Response, redirect};
use url::{Host, Url};

/// A client that trusts the system's certificates, goes through the environment's proxy unless
/// `url` is this machine, and never sends a request twice.
pub fn builder(url: &Url) -> ClientBuilder {
    // This fails only if a provider is installed already.
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but needs no CMake and builds in seconds"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = Client::builder().retry(reqwest::retry::never());
    if is_loopback(url) { builder.no_proxy() } else { builder }
}

/// The same, but it follows no redirect, so that a key goes only to `url`.
pub fn direct_builder(url: &Url) -> ClientBuilder {
    let builder = builder(url).redirect(redirect::Policy::none());
    // Plain HTTP to this machine works even where the system has no certificates.
    if url.scheme() == "http" && is_loopback(url) { builder.tls_certs_only([]) } else { builder }
}

/// The rest of a response's body, or `None` if that is longer than `limit` bytes.
pub async fn read_body(response: &mut Response, limit: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > limit {
            return Ok(None);
        }
    }
    Ok(Some(body))
}

/// A header's value, if it is text and not empty.
pub fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(str::from_utf8(headers.get(name)?.as_bytes()).ok()?.trim()).filter(|text| !text.is_empty())
}

/// The innermost cause of a failed request, which says the most and has no URL in it.
pub fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let innermost = std::iter::successors(error.source(), |&cause| cause.source()).last();
    innermost.map_or_else(|| error.to_string(), ToString::to_string)
}

fn is_loopback(url: &Url) -> bool {
    let address = match url.host() {
        Some(Host::Ipv4(address)) => address.into(),
        Some(Host::Ipv6(address)) => address.to_canonical(),
        name => return name == Some(Host::Domain("localhost")),
    };
    address.is_loopback() || address.is_unspecified()
}
