//! Who is calling: the holder of a parchin token, or of the identity provider's. And the challenges
//! that tell a client how to get a token, or a wider one (RFC 6750, RFC 9728).

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use parchin::store::TOKEN_PREFIX;
use parchin::{Caller, Guard, Store};
use parchin_auth::{Rejection, Verifier};
use parchin_core::Wildcard;
use parchin_core::policy::is_scope;
use parchin_http::header_text;

use super::reply::Refusal;
use crate::lock;

/// How soon a stream ends after its token has expired or been revoked.
const RECHECK: Duration = Duration::from_secs(5);
const MAX_OPEN_REQUESTS: usize = 1_024;

pub(super) struct Entry {
    store: Store,
    no_auth: bool,
    verifier: Option<Verifier>,
    /// How many requests each caller has open.
    open: Arc<Mutex<HashMap<String, usize>>>,
}

/// Counts as some of a caller's open requests until it is dropped.
pub(super) struct OpenRequests(Arc<Mutex<HashMap<String, usize>>>, String, usize);

impl Entry {
    pub fn new(guard: &Guard, no_auth: bool) -> parchin_auth::Result<Self> {
        let verifier = Verifier::new(&guard.policy())?;
        Ok(Self { store: guard.store().clone(), no_auth, verifier, open: Arc::default() })
    }

    pub async fn admit(&self, headers: &HeaderMap) -> Result<Caller, Refusal> {
        let bearer = header_text(headers, "authorization").and_then(|value| value.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let token =
            header_text(headers, "x-parchin-token").or(bearer.map(|(_, token)| token.trim()));
        let verdict = match (token, &self.verifier) {
            (Some(token), _) if token.starts_with(TOKEN_PREFIX) => {
                (self.store.authenticate(token)?)
                    .ok_or(Rejection::Invalid("the token is unknown, expired or revoked"))
            }
            (Some(token), Some(verifier)) => verifier.verify(token).await,
            _ if self.no_auth => Ok(Caller::local()),
            (Some(_), None) => Err(Rejection::Invalid("the token is not one of parchin's")),
            (None, _) => return Err(self.unauthorized(None)),
        };
        verdict.map_err(|rejection| match rejection {
            Rejection::Invalid(reason) => self.unauthorized(Some(reason)),
            // The caller is nobody yet, so the details are for the operator.
            Rejection::Unavailable(cause) => {
                crate::notice(&format!("cannot check a token: {cause}"));
                let message =
                    "the identity provider is not available to check the token; try again";
                Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message)
            }
        })
    }

    /// Waits until these headers no longer admit anyone.
    pub async fn lapse(&self, headers: &HeaderMap) {
        loop {
            tokio::time::sleep(RECHECK).await;
            if self.admit(headers).await.is_err() {
                return;
            }
        }
    }

    pub fn count_open(&self, caller: &Caller, requests: usize) -> Result<OpenRequests, Refusal> {
        let mut open = lock(&self.open);
        let count = open.entry(caller.name.clone()).or_default();
        if *count + requests > MAX_OPEN_REQUESTS {
            let message = format!("{MAX_OPEN_REQUESTS} of your requests are open; wait for them");
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, &message));
        }
        *count += requests;
        Ok(OpenRequests(Arc::clone(&self.open), caller.name.clone(), requests))
    }

    pub fn metadata(&self) -> Result<Response, Refusal> {
        let none = "this server has no identity provider; get a token from `parchin token create`";
        let verifier =
            self.verifier.as_ref().ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, none))?;
        Ok(([(header::CONTENT_TYPE, "application/json")], verifier.metadata().to_string())
            .into_response())
    }

    /// The challenge for a caller who lacks `scope`. It repeats the scopes that the caller has,
    /// since some clients ask for exactly what it names.
    pub fn insufficient(&self, caller: &Caller, scope: &str) -> String {
        let held = caller.scopes.iter().flatten().map(Wildcard::as_str);
        self.challenge(Some(("insufficient_scope", "the token lacks a scope")), held.chain([scope]))
    }

    fn unauthorized(&self, reason: Option<&'static str>) -> Refusal {
        let scopes = self.verifier.iter().flat_map(Verifier::first_scopes).map(String::as_str);
        let challenge = self.challenge(reason.map(|reason| ("invalid_token", reason)), scopes);
        let source = match self.verifier {
            Some(_) => "log in to get one",
            None => "make one with `parchin token create`",
        };
        let message = format!("{}; {source}", reason.unwrap_or("this needs a bearer token"));
        Refusal::new(StatusCode::UNAUTHORIZED, &message).with(header::WWW_AUTHENTICATE, &challenge)
    }

    fn challenge<'a>(
        &self,
        error: Option<(&str, &str)>,
        scopes: impl Iterator<Item = &'a str>,
    ) -> String {
        let scopes = scopes.filter(|scope| is_scope(scope)).collect::<Vec<_>>().join(" ");
        let (code, description) = error.unwrap_or_default();
        let metadata = self.verifier.as_ref().map(Verifier::metadata_url).unwrap_or_default();
        let parameters = [
            ("realm", "parchin"),
            ("error", code),
            ("error_description", description),
            ("scope", &scopes),
            ("resource_metadata", &metadata),
        ];
        let given = parameters.iter().filter(|(_, value)| !value.is_empty());
        let given: Vec<_> = given.map(|(name, value)| format!("{name}=\"{value}\"")).collect();
        format!("Bearer {}", given.join(", "))
    }
}

impl Drop for OpenRequests {
    fn drop(&mut self) {
        let Self(open, caller, requests) = self;
        let mut open = lock(open);
        match open.get_mut(caller) {
            Some(count) if *count > *requests => *count -= *requests,
            _ => drop(open.remove(caller)),
        }
    }
}
