//! A grant, and the requests that fill, refresh and revoke its tokens.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::Credentials;
use super::proof::Client;
use crate::{Error, Result, now, web};

/// A token is refreshed this many seconds before it expires, or a quarter of its life if that is less.
const MARGIN: i64 = 60;

/// The tokens for one server, with all that is needed to refresh them at their own issuer.
#[derive(Serialize, Deserialize)]
pub(super) struct OAuthGrant {
    pub issuer: String,
    pub token_endpoint: Url,
    pub revocation_endpoint: Option<Url>,
    /// The resource indicator (RFC 8707).
    pub resource: String,
    pub client: Client,
    /// What was asked for, and what the issuer gave.
    pub asked: Vec<String>,
    pub granted: Vec<String>,
    pub access_token: String,
    pub refresh_token: Option<String>,
    /// When the access token is due for a refresh, and when it expires.
    pub times: Option<(i64, i64)>,
}

impl OAuthGrant {
    pub fn decode(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn encode(&self) -> String {
        parchin_core::json::to_raw(self).get().into()
    }

    pub fn is_stale(&self) -> bool {
        self.times.is_some_and(|(due, _)| now() >= due)
    }

    pub fn has_expired(&self) -> bool {
        self.times.is_some_and(|(_, end)| now() >= end)
    }

    fn take_tokens(&mut self, answer: &Value, asked_at: i64) -> Result<()> {
        let is_bearer =
            answer["token_type"].as_str().is_none_or(|t| t.eq_ignore_ascii_case("bearer"));
        let is_text =
            |token: &&str| !token.is_empty() && token.bytes().all(|b| b.is_ascii_graphic());
        let token = answer["access_token"].as_str().filter(is_text).filter(|_| is_bearer);
        let missing = || Error::protocol(&self.token_endpoint, "gave no bearer token");
        self.access_token = token.ok_or_else(missing)?.into();
        if let Some(token) = answer["refresh_token"].as_str() {
            self.refresh_token = Some(token.into());
        }
        if let Some(scopes) = answer["scope"].as_str() {
            self.granted = scopes.split_whitespace().map(String::from).collect();
        }
        let life = &answer["expires_in"];
        let life = life.as_i64().or_else(|| life.as_str()?.parse().ok()).filter(|life| *life > 0);
        self.times = life.map(|life| {
            let end = asked_at.saturating_add(life);
            (end - MARGIN.min(life / 4), end)
        });
        Ok(())
    }
}

impl Credentials {
    /// Asks the token endpoint for tokens, and puts them into `grant`.
    pub(super) async fn redeem(
        &self,
        grant: &mut OAuthGrant,
        mut fields: Vec<(&str, String)>,
    ) -> Result<()> {
        fields.push(("resource", grant.resource.clone()));
        let asked_at = now();
        let answer = self.post_as_client(grant, &grant.token_endpoint, fields).await?;
        match answer.body["error"].as_str() {
            None if answer.status.is_success() => grant.take_tokens(&answer.body, asked_at),
            Some(code) if !answer.status.is_server_error() => {
                Err(Error::refused(&grant.token_endpoint, "to issue a token", code))
            }
            _ => Err(Error::protocol(&grant.token_endpoint, format!("failed ({})", answer.status))),
        }
    }

    /// Gets new tokens with no person: by the refresh token, or by the client's own credentials.
    pub(super) async fn refresh(&self, grant: &mut OAuthGrant) -> Result<()> {
        let fields = match &grant.refresh_token {
            Some(token) if !self.remote.oauth.client_credentials => {
                vec![("grant_type", "refresh_token".into()), ("refresh_token", token.clone())]
            }
            _ => {
                let scope = (!grant.asked.is_empty()).then(|| ("scope", grant.asked.join(" ")));
                [("grant_type", "client_credentials".into())].into_iter().chain(scope).collect()
            }
        };
        self.redeem(grant, fields).await
    }

    /// RFC 7009. Revoking a refresh token also revokes its access tokens, where the issuer can.
    pub(super) async fn revoke(&self, grant: &OAuthGrant) -> Result<()> {
        let missing = || Error::protocol(&grant.token_endpoint, "has no revocation endpoint");
        let endpoint = grant.revocation_endpoint.as_ref().ok_or_else(missing)?;
        let token = grant.refresh_token.as_ref().unwrap_or(&grant.access_token);
        let answer = self.post_as_client(grant, endpoint, vec![("token", token.clone())]).await?;
        let code = answer.body["error"].as_str().unwrap_or_default();
        match answer.status.is_success() {
            true => Ok(()),
            false => Err(Error::refused(endpoint, "to revoke the token", code)),
        }
    }

    async fn post_as_client(
        &self,
        grant: &OAuthGrant,
        endpoint: &Url,
        mut fields: Vec<(&str, String)>,
    ) -> Result<web::Answer> {
        let secret = grant.client.prove(&self.remote.oauth, &grant.issuer, &mut fields)?;
        let basic = secret.as_deref().map(|secret| (grant.client.id.as_str(), secret));
        self.web.post_form(endpoint, &fields, basic).await
    }
}
