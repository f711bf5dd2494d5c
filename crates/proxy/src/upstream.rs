//! Sending to a provider, with the caller's headers and the right key.
//!
//! Redirects are not followed, so a key goes only to the address in the policy. A parchin token
//! never goes anywhere.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use bytes::{Bytes, BytesMut};
use parchin::store::TOKEN_PREFIX;
use parchin_core::json::MAX_BYTES;
use parchin_core::policy::{Provider, ToolCalls};
use parchin_http::{cause, direct_builder, header_text};
use reqwest::{Client, Url};

use crate::access::is_loopback;
use crate::problem::Problem;
use crate::wire::{Vendor, paths};
use crate::{SetupError, sdks, variable};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// The longest wait for a reply to begin, or for its next bytes.
pub(crate) const SILENCE: Duration = Duration::from_secs(3_600);

const HOP_BY_HOP: [HeaderName; 9] = [
    header::CONNECTION,
    header::EXPECT,
    header::HOST,
    header::PROXY_AUTHENTICATE,
    header::PROXY_AUTHORIZATION,
    header::TE,
    header::TRAILER,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
];

pub(crate) struct Upstream {
    pub name: String,
    pub flex: bool,
    pub tools: ToolCalls,
    /// It is on this machine, and yet the policy does not call it a free server of the user's own.
    pub seems_simulated: bool,
    pub base: Url,
    /// The key that parchin holds: bare, and as a bearer token.
    key: Option<[HeaderValue; 2]>,
    client: Client,
}

/// Why there is no reply.
pub(crate) struct Failure {
    /// The word for it in the log.
    pub kind: &'static str,
    /// Whether the provider may have got the request, and so may bill it.
    pub was_sent: bool,
    pub problem: Problem,
}

impl Upstream {
    pub fn new(name: &str, provider: &Provider) -> Result<Self, SetupError> {
        let base = Url::parse(&provider.base_url).map_err(|_| SetupError::Address)?;
        let key = provider.api_key_env.as_ref().map(|source| {
            let key = variable(&format!("providers.{name}.api_key_env"), source)?;
            Ok::<_, SetupError>([secret(source, &key)?, secret(source, &format!("Bearer {key}"))?])
        });
        Ok(Self {
            name: name.into(),
            flex: provider.flex,
            tools: provider.tools,
            seems_simulated: base.host_str().is_some_and(is_loopback) && !provider.free,
            client: client(&base)?,
            base,
            key: key.transpose()?,
        })
    }

    pub fn holds_key(&self) -> bool {
        self.key.is_some()
    }

    /// The caller's headers as the provider is to get them at `endpoint`.
    pub fn headers(&self, mut headers: HeaderMap, endpoint: &str) -> HeaderMap {
        end_to_end(&mut headers);
        // The client offers what it can decompress itself, since it must read the reply.
        headers.remove(header::ACCEPT_ENCODING);
        let key_header = Vendor::needed_key_header(&headers, endpoint);
        let is_ours = |value: &HeaderValue| {
            memchr::memmem::find(value.as_bytes(), TOKEN_PREFIX.as_bytes()).is_some()
        };
        for name in Vendor::key_headers().chain(["cookie"]) {
            if self.holds_key() || headers.get_all(name).iter().any(is_ours) {
                headers.remove(name);
            }
        }
        if let Some([bare, bearer]) = &self.key {
            match key_header {
                Some(name) => headers.insert(name, bare.clone()),
                None => headers.insert(header::AUTHORIZATION, bearer.clone()),
            };
        }
        headers
    }

    /// Sends a request, and waits at most `patience` for the reply to begin.
    pub async fn send(
        &self,
        method: Method,
        (path, query): (&str, Option<&str>),
        headers: HeaderMap,
        body: Option<reqwest::Body>,
        patience: Duration,
    ) -> Result<reqwest::Response, Failure> {
        let mut url = self.base.clone();
        if let Some(host) = sdks::vertex_host(&self.base, path) {
            // The host is a plain word under Google's domain, which cannot fail.
            let _ = url.set_host(Some(&host));
        }
        url.set_path(&paths::join(self.base.path(), path));
        url.set_query(query);
        let mut request = reqwest::Request::new(method, url);
        (*request.headers_mut(), *request.body_mut()) = (headers, body);
        self.within(patience, self.client.execute(request)).await
    }

    /// The next bytes of a reply.
    pub async fn chunk(&self, reply: &mut reqwest::Response) -> Result<Option<Bytes>, Failure> {
        self.within(SILENCE, reply.chunk()).await
    }

    /// The rest of a reply, decompressed.
    pub async fn whole(&self, reply: &mut reqwest::Response) -> Result<Bytes, Failure> {
        let mut body = BytesMut::new();
        while let Some(chunk) = self.chunk(reply).await? {
            if body.len() + chunk.len() > MAX_BYTES {
                return Err(self.too_large());
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.freeze())
    }

    pub fn too_large(&self) -> Failure {
        self.failure(
            "too_large",
            &format!("sent more than the limit of {} MiB at once", MAX_BYTES >> 20),
        )
    }

    async fn within<T>(
        &self,
        patience: Duration,
        work: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Failure> {
        match tokio::time::timeout(patience, work).await {
            Ok(Ok(done)) => Ok(done),
            Ok(Err(error)) if error.is_connect() => {
                let what = format!("cannot be reached ({}); check its `base_url`", cause(error));
                Err(Failure { was_sent: false, ..self.failure("unreachable", &what) })
            }
            Ok(Err(error)) => Err(self.failure("broken", &format!("broke off ({})", cause(error)))),
            Err(_) => Err(self.failure(
                "timeout",
                &format!("was silent for {} minutes", patience.as_secs() / 60),
            )),
        }
    }

    fn failure(&self, kind: &'static str, what: &str) -> Failure {
        let status =
            if kind == "timeout" { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY };
        Failure {
            kind,
            was_sent: true,
            problem: Problem::new(status, kind, format!("the provider `{}` {what}", self.name)),
        }
    }
}

/// A client for `url`. It sends nothing twice, which might be billed twice.
pub(crate) fn client(url: &Url) -> Result<Client, SetupError> {
    Ok(direct_builder(url).connect_timeout(CONNECT_TIMEOUT).build()?)
}

/// A header value that stays out of debug output. `source` names it in an error.
pub(crate) fn secret(source: &str, value: &str) -> Result<HeaderValue, SetupError> {
    let mut value =
        HeaderValue::from_str(value).map_err(|_| SetupError::NotAHeader(source.into()))?;
    value.set_sensitive(true);
    Ok(value)
}

/// Removes the headers that are about one connection (RFC 9110, 7.6.1), and parchin's own.
pub(crate) fn end_to_end(headers: &mut HeaderMap) {
    let listed = header_text(headers, "connection").unwrap_or_default();
    let is_ours = |name: &&HeaderName| {
        let is_listed =
            listed.split(',').any(|item| item.trim().eq_ignore_ascii_case(name.as_str()));
        is_listed
            || HOP_BY_HOP.contains(name)
            || *name == "keep-alive"
            || name.as_str().starts_with("x-parchin-")
    };
    for name in headers.keys().filter(is_ours).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}
