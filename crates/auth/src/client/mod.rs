//! parchin as an OAuth client: the token for one remote server.
//!
//! The token is read from the store for each request, so a login or logout holds at once in every
//! process. A refresh goes to the endpoint that was recorded at login, whatever the server says
//! later, and one process makes it while the others wait.

mod callback;
mod grant;
mod login;
mod proof;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grant::OAuthGrant;
pub use login::{Granted, Login};
use parchin::Store;
use parchin_core::policy::Remote;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use tokio::task::block_in_place;
use url::Url;

use crate::web::{self, Web};
use crate::{Challenge, Error, Result, variable};

/// Longer than a refresh can take, with its look-up.
const LEASE: Duration = Duration::from_secs(2 * web::TIMEOUT.as_secs() + 5);
const POLL: Duration = Duration::from_millis(50);

/// What parchin shows one server to be let in.
pub struct Credentials {
    store: Store,
    name: String,
    remote: Remote,
    key: String,
    web: Web,
    /// Held while getting a token, so that one task of this process does it for all.
    turn: tokio::sync::Mutex<()>,
}

/// How a logout went.
#[derive(Debug)]
pub enum LoggedOut {
    /// There was no login.
    WasNotLoggedIn,
    /// The tokens are deleted here and revoked at the issuer.
    Revoked,
    /// They are deleted here, but the issuer did not revoke them, for this reason.
    Forgotten(String),
}

impl Credentials {
    /// The credentials for the server `name`. `folder` is where the policy's paths start.
    pub fn new(store: Store, name: &str, remote: &Remote, folder: &Path) -> Arc<Self> {
        let mut remote = remote.clone();
        remote.oauth.private_key_file = remote.oauth.private_key_file.map(|file| folder.join(file));
        let issuer = remote.oauth.issuer.as_ref().and_then(|issuer| Url::parse(issuer).ok());
        Arc::new(Self {
            store,
            name: name.into(),
            key: format!("{name} {}", remote.url),
            web: Web::new(&remote.url, issuer.as_ref()),
            remote,
            turn: tokio::sync::Mutex::default(),
        })
    }

    /// The key of the server's grant in the store.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The headers that the policy gives the server, with their values from the environment.
    pub fn fixed_headers(&self) -> Result<HeaderMap> {
        let Remote { headers, headers_env, token_env, url, .. } = &self.remote;
        let mut all: Vec<_> = headers.iter().map(|(name, v)| (name.as_str(), v.clone())).collect();
        for (name, source) in headers_env {
            all.push((name, variable(source)?));
        }
        if let Some(source) = token_env {
            all.push(("authorization", format!("Bearer {}", variable(source)?)));
        }
        let header = |(name, value): (&str, String)| {
            let pair = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let problem = format!("cannot be sent `{name}`; check its value for line breaks");
            let (name, mut value) = pair.ok_or_else(|| Error::protocol(url, problem))?;
            value.set_sensitive(true);
            Ok((name, value))
        };
        all.into_iter().map(header).collect()
    }

    /// The access token to send, refreshed if it is about to expire. `None` if there is no login.
    pub async fn token(self: &Arc<Self>) -> Result<Option<String>> {
        let Some((grant, _)) = self.load()? else { return Ok(None) };
        if !grant.is_stale() {
            return Ok(Some(grant.access_token));
        }
        match self.replace(Some(grant.access_token.clone()), Challenge::default()).await {
            Err(_) if !grant.has_expired() => Ok(Some(grant.access_token)),
            renewed => renewed.map(Some),
        }
    }

    /// A token in place of `rejected`, which the server answered with 401 and `challenge`.
    pub async fn replace(
        self: &Arc<Self>,
        rejected: Option<String>,
        challenge: Challenge,
    ) -> Result<String> {
        // A task of its own is not dropped with a cancelled call, between spending the old refresh
        // token and saving the new one.
        let this = Arc::clone(self);
        let task = tokio::spawn(async move { this.renew(rejected, &challenge).await });
        task.await.unwrap_or(Err(Error::Busy))
    }

    /// Deletes the server's tokens, and asks their issuer to revoke them.
    pub async fn logout(&self, author: &str) -> Result<LoggedOut> {
        let secrets = self.store.remove_login(&self.key, &self.name, author)?;
        let Some(grant) = secrets.as_deref().and_then(OAuthGrant::decode) else {
            return Ok(LoggedOut::WasNotLoggedIn);
        };
        Ok(match self.revoke(&grant).await {
            Ok(()) => LoggedOut::Revoked,
            Err(error) => LoggedOut::Forgotten(error.to_string()),
        })
    }

    async fn renew(&self, rejected: Option<String>, challenge: &Challenge) -> Result<String> {
        let _turn = self.turn.lock().await;
        let deadline = Instant::now() + LEASE + POLL;
        let is_unattended = self.remote.oauth.client_credentials;
        while Instant::now() <= deadline {
            let Some((grant, version)) = self.load()? else {
                return match is_unattended {
                    true => {
                        Ok(self.log_in_unattended(challenge, &[], "parchin").await?.access_token)
                    }
                    false => Err(Error::NotLoggedIn(self.name.clone())),
                };
            };
            if Some(&grant.access_token) != rejected.as_ref() && !grant.has_expired() {
                return Ok(grant.access_token);
            } else if grant.refresh_token.is_none() && !is_unattended {
                let error = if grant.has_expired() { Error::Expired } else { Error::Unauthorized };
                return Err(error(self.name.clone()));
            } else if block_in_place(|| self.store.lease_login(&self.key, version, LEASE))? {
                return self.refresh_leased(grant, version).await;
            }
            tokio::time::sleep(POLL).await;
        }
        Err(Error::Busy)
    }

    async fn refresh_leased(&self, mut grant: OAuthGrant, version: i64) -> Result<String> {
        let mut outcome = self.refresh(&mut grant).await;
        // Any other failure may pass, so the refresh token is kept for the next attempt.
        if matches!(&outcome, Err(Error::Refused { code, .. }) if code == "invalid_grant") {
            grant.refresh_token = None;
            outcome = Err(Error::Expired(self.name.clone()));
        }
        block_in_place(|| self.store.renew_login(&self.key, version, &grant.encode()))?;
        outcome.map(|()| grant.access_token)
    }

    /// The stored grant and its version, unless the policy has since named another issuer or client.
    fn load(&self) -> Result<Option<(OAuthGrant, i64)>> {
        if self.remote.has_fixed_authorization() {
            return Ok(None);
        }
        let Some(stored) = self.store.login(&self.key)? else { return Ok(None) };
        let oauth = &self.remote.oauth;
        let grant = OAuthGrant::decode(&stored.secrets).filter(|grant| {
            oauth.issuer.as_ref().is_none_or(|issuer| is_same_issuer(issuer, &grant.issuer))
                && oauth.client_id.as_ref().is_none_or(|id| *id == grant.client.id)
                && oauth.client_credentials == grant.client.redirect_uri.is_none()
        });
        Ok(grant.map(|grant| (grant, stored.version)))
    }
}

/// For a policy's `issuer`, which a person may have typed with or without its last slash.
fn is_same_issuer(first: &str, second: &str) -> bool {
    first.trim_end_matches('/') == second.trim_end_matches('/')
}

/// 256 random bits, as text that can stand in a URL.
fn random() -> Result<String> {
    let bits = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
    Ok(encode(bits.map_err(|_| Error::Random)?.expose()))
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    base64::Engine::encode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, bytes)
}
