//! One HTTP request to a server, with parchin's own credentials, and what its status means.
//!
//! No header of a caller's comes near this. A request is sent a second time only after a 401, which
//! says that it was not carried out.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parchin::Guard;
use parchin_auth::{Challenge, Credentials, Error, web};
use parchin_core::policy::Remote;
use reqwest::header::HeaderMap;
use reqwest::{Client, Method, Response, StatusCode};

use crate::server::{Cause, Event};

const MAX_SCOPES: usize = 16;
const MAX_SCOPE_BYTES: usize = 128;

/// A server's URL, shared by all the lanes to it.
pub(crate) struct Endpoint {
    name: String,
    remote: Remote,
    pub credentials: Arc<Credentials>,
    /// With the policy's headers. Made when first needed, because that reads the certificates.
    client: OnceLock<Result<Client, String>>,
}

impl Endpoint {
    pub fn new(name: &str, remote: &Remote, guard: &Guard) -> Self {
        let (store, policy) = (guard.store().clone(), guard.policy());
        let credentials = Credentials::new(store, name, remote, &policy.folders.policy);
        Self { name: name.into(), remote: remote.clone(), credentials, client: OnceLock::new() }
    }

    pub(super) fn timeout(&self) -> Duration {
        Duration::from_secs(self.remote.timeout_seconds.into())
    }

    /// Any response but a 401 or a 403. Fails with what to tell whoever waits for the answer.
    pub(super) async fn send(
        &self,
        method: Method,
        headers: &HeaderMap,
        body: &axum::body::Bytes,
    ) -> Result<Response, Event> {
        let client = self.client.get_or_init(|| self.make_client().map_err(|e| e.to_string()));
        let client =
            client.as_ref().map_err(|reason| Event::Unserved(Cause::Other, reason.clone()))?;
        let attempt = async |token: Option<&String>| {
            let mut request = client.request(method.clone(), self.remote.url.clone());
            if let Some(token) = token {
                request = request.bearer_auth(token);
            }
            request.headers(headers.clone()).body(body.clone()).send().await.map_err(unsent)
        };
        let token = self.credentials.token().await.map_err(no_token)?;
        let mut response = attempt(token.as_ref()).await?;
        if response.status() == StatusCode::UNAUTHORIZED && !self.remote.has_fixed_authorization() {
            let token = self.credentials.replace(token, Challenge::of(response.headers())).await;
            response = attempt(Some(&token.map_err(no_token)?)).await?;
        }
        match response.status() {
            StatusCode::UNAUTHORIZED if self.remote.has_fixed_authorization() => {
                let reason = "it does not accept the token that the policy names (401); replace it";
                Err(Event::Unserved(Cause::Login, reason.into()))
            }
            StatusCode::UNAUTHORIZED => Err(no_token(Error::Unauthorized(self.name.clone()))),
            StatusCode::FORBIDDEN => Err(self.forbidden(Challenge::of(response.headers()))),
            _ => Ok(response),
        }
    }

    fn make_client(&self) -> parchin_auth::Result<Client> {
        let builder = web::builder(&self.remote.url);
        builder.default_headers(self.credentials.fixed_headers()?).build().map_err(Error::Client)
    }

    fn forbidden(&self, Challenge { error, scopes, .. }: Challenge) -> Event {
        // The model reads these, and a person may paste them into a shell.
        let is_plain = |scope: &String| {
            scope.len() <= MAX_SCOPE_BYTES
                && !scope.starts_with('-')
                && scope.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:/@+=".contains(&b))
        };
        let is_named = (1..=MAX_SCOPES).contains(&scopes.len()) && scopes.iter().all(is_plain);
        let lacks = format!("parchin's token lacks the scope `{}` (403)", scopes.join(" "));
        let (cause, reason) = match error.as_deref() {
            Some("insufficient_scope") if !is_named => {
                (Cause::Login, "parchin's token lacks a scope that it does not name (403)".into())
            }
            Some("insufficient_scope") if self.remote.has_fixed_authorization() => {
                (Cause::Login, format!("{lacks}; replace the token that the policy names"))
            }
            Some("insufficient_scope") => {
                let login =
                    format!("parchin login {} --scope {}", self.name, scopes.join(" --scope "));
                (Cause::Scopes(scopes), format!("{lacks}; run `{login}`"))
            }
            _ => (Cause::Other, "it forbids this request (403); check the account's rights".into()),
        };
        Event::Unserved(cause, reason)
    }
}

/// What a status that is not a success means, when the body has no JSON-RPC error to tell more.
pub(super) fn refusal(status: StatusCode) -> Event {
    let code = status.as_u16();
    let (cause, reason) = match code {
        300..400 => (
            Cause::Other,
            format!("it redirects elsewhere ({code}); put its new `url` into the policy"),
        ),
        404 | 410 => {
            (Cause::Declined, format!("there is nothing at its address ({code}); check its `url`"))
        }
        413 => (Cause::Other, "the request is too large for it (413); send less".into()),
        429 => (Cause::Other, "it has had too many requests (429); try again later".into()),
        400..500 => (
            Cause::Declined,
            format!(
                "it refused the request ({code}); check that its `url` is a Streamable HTTP endpoint"
            ),
        ),
        _ => return Event::Lost(format!("it failed with HTTP status {code}")),
    };
    Event::Unserved(cause, reason)
}

fn no_token(error: Error) -> Event {
    let needs_login =
        matches!(error, Error::NotLoggedIn(_) | Error::Expired(_) | Error::Unauthorized(_));
    Event::Unserved(if needs_login { Cause::Login } else { Cause::Other }, error.to_string())
}

/// Only a request that never had a connection is known not to have arrived.
fn unsent(error: reqwest::Error) -> Event {
    match error.is_connect() {
        true => Event::Unserved(
            Cause::Other,
            format!("cannot connect to it: {}", parchin_http::cause(error)),
        ),
        false => Event::Lost(format!("the connection broke: {}", parchin_http::cause(error))),
    }
}
