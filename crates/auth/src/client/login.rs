//! Logging in to a server: discovery, registration, and the authorization code flow with PKCE.
//!
//! The first login asks for what the policy names, else for what the server calls its minimum. A
//! later one adds only scopes that a person has approved or typed.

use reqwest::StatusCode;
use ring::digest::{SHA256, digest};
use serde::Serialize;
use serde_json::json;
use tokio::task::block_in_place;
use url::Url;

use super::callback::Callback;
use super::grant::OAuthGrant;
use super::proof::Client;
use super::{Credentials, encode, is_same_issuer, random};
use crate::discovery::{Issuer, Resource, lists};
use crate::{Challenge, Error, Result, web};

/// Asks for a refresh token. It is no access to anything.
const OFFLINE: &str = "offline_access";

/// A login that waits for a person's browser.
pub struct Login<'a> {
    credentials: &'a Credentials,
    url: Url,
    grant: OAuthGrant,
    callback: Callback,
    state: String,
    verifier: String,
    names_itself: bool,
}

/// What a login obtained.
#[derive(Debug, Serialize)]
pub struct Granted {
    /// The authorization server.
    pub issuer: String,
    /// The token's scopes.
    pub scopes: Vec<String>,
    /// Whether parchin can renew the token by itself.
    pub renewable: bool,
}

/// What discovery and the earlier login say about the next one.
struct Plan {
    issuer: Issuer,
    resource: String,
    scopes: Vec<String>,
    /// The client of the earlier login at the same issuer.
    client: Option<Client>,
}

impl Credentials {
    /// Starts a login for a person, with `more` scopes beside the usual ones.
    pub async fn begin_login(&self, more: &[String]) -> Result<Login<'_>> {
        let plan = self.plan(&self.probe().await?, more).await?;
        let issuer = &plan.issuer;
        let endpoint = issuer.endpoint("authorization_endpoint", &issuer.authorization_endpoint)?;
        self.web.check(endpoint)?;
        if !lists(&issuer.code_challenge_methods_supported, "S256") {
            return Err(issuer.fault("does not offer PKCE with S256, so a login would not be safe"));
        }
        let (client, callback) = self.client_and_callback(&plan).await?;
        let (state, verifier, mut url) = (random()?, random()?, endpoint.clone());
        let mut scopes = plan.scopes.clone();
        let mut query = url.query_pairs_mut();
        query.extend_pairs([
            ("response_type", "code"),
            ("client_id", &client.id),
            ("redirect_uri", &callback.uri),
            ("state", &state),
            ("code_challenge", &encode(digest(&SHA256, verifier.as_bytes()))),
            ("code_challenge_method", "S256"),
            ("resource", &plan.resource),
        ]);
        if !scopes.is_empty() {
            if lists(&issuer.scopes_supported, OFFLINE) {
                add(&mut scopes, [OFFLINE.into()]);
                // OpenID Connect ignores that scope without this.
                query.append_pair("prompt", "consent");
            }
            query.append_pair("scope", &scopes.join(" "));
        }
        drop(query);
        let names_itself = issuer.authorization_response_iss_parameter_supported == Some(true);
        let grant = plan.into_grant(client)?;
        Ok(Login { credentials: self, url, grant, callback, state, verifier, names_itself })
    }

    /// Gets a token by the client credentials grant, with `more` scopes beside the usual ones.
    pub async fn log_in_as_client(&self, more: &[String], author: &str) -> Result<Granted> {
        let _turn = self.turn.lock().await;
        let grant = self.log_in_unattended(&self.probe().await?, more, author).await?;
        Ok(self.granted(grant))
    }

    pub(super) async fn log_in_unattended(
        &self,
        challenge: &Challenge,
        more: &[String],
        author: &str,
    ) -> Result<OAuthGrant> {
        let plan = self.plan(challenge, more).await?;
        let client = Client::named(&self.remote.oauth, &plan.issuer, None);
        let client = client.ok_or_else(|| Error::NoRegistration(plan.issuer.host()))?;
        let mut grant = plan.into_grant(client)?;
        self.refresh(&mut grant).await?;
        self.save(&grant, author)?;
        Ok(grant)
    }

    /// What the server says to a request with no token.
    async fn probe(&self) -> Result<Challenge> {
        let (url, version) = (&self.remote.url, "2026-07-28");
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": {
            "io.modelcontextprotocol/protocolVersion": version,
            "io.modelcontextprotocol/clientCapabilities": {},
        }}});
        let request = (web::builder(url).build().map_err(Error::Client)?.post(url.clone()))
            .headers(self.fixed_headers()?)
            .header("accept", "application/json, text/event-stream")
            .header("content-type", "application/json")
            .header("mcp-protocol-version", version)
            .header("mcp-method", "tools/list")
            .timeout(web::TIMEOUT)
            .body(body.to_string());
        let response = request.send().await.map_err(|error| web::failure(url, error))?;
        Ok(match response.status() {
            StatusCode::UNAUTHORIZED => Challenge::of(response.headers()),
            _ => Challenge::default(),
        })
    }

    async fn plan(&self, challenge: &Challenge, more: &[String]) -> Result<Plan> {
        let Self { web, remote, .. } = self;
        let resource = Resource::find(web, &remote.url, challenge).await?;
        let offered = resource.as_ref().map(|resource| &resource.authorization_servers);
        let issuer = match (offered, &remote.oauth.issuer) {
            (Some(offered), Some(named)) => {
                let found = offered.iter().find(|offered| is_same_issuer(offered, named));
                Issuer::require(web, found.ok_or_else(|| Error::OtherIssuer(named.clone()))?)
                    .await?
            }
            (Some(offered), None) => {
                Issuer::require(web, offered.first().ok_or(Error::NoMetadata)?).await?
            }
            (None, Some(named)) => Issuer::require(web, named).await?,
            // In revision 2025-03-26 a server is its own authorization server.
            (None, None) => {
                let own = remote.url.origin().ascii_serialization();
                Issuer::find(web, &own).await?.ok_or(Error::NoMetadata)?
            }
        };
        let earlier = self.load()?.map(|(grant, _)| grant).filter(|g| g.issuer == issuer.issuer);
        let (client, held) = earlier.map(|grant| (grant.client, grant.asked)).unzip();
        let challenged = Some(challenge.scopes.clone()).filter(|scopes| !scopes.is_empty());
        let (resource, supported) = resource.map(|r| (r.resource, r.scopes_supported)).unzip();
        // Once logged in, a server that names more scopes does not get them by merely naming them.
        let usual = || held.clone().or(challenged).or(supported.flatten());
        let mut scopes = remote.oauth.scopes.clone().or_else(usual).unwrap_or_default();
        add(&mut scopes, held.into_iter().flatten());
        add(&mut scopes, self.store.approved_scopes(&self.key)?.into_iter().chain(more.to_vec()));
        let resource = resource.unwrap_or_else(|| remote.url[..url::Position::AfterPath].into());
        Ok(Plan { issuer, resource, scopes, client })
    }

    /// The redirect URI must be exactly the registered one, so a client whose port is taken is
    /// registered anew.
    async fn client_and_callback(&self, plan: &Plan) -> Result<(Client, Callback)> {
        let oauth = &self.remote.oauth;
        let is_usable = |client: &&Client| client.is_dynamic && oauth.redirect_uri.is_none();
        if let Some(client) = plan.client.as_ref().filter(is_usable)
            && let Ok(callback) = Callback::listen(client.redirect_uri.as_deref()).await
        {
            return Ok((client.clone(), callback));
        }
        let callback = Callback::listen(oauth.redirect_uri.as_deref()).await?;
        let client = match Client::named(oauth, &plan.issuer, Some(&callback.uri)) {
            Some(client) => client,
            None => Client::register(&self.web, &plan.issuer, &callback.uri).await?,
        };
        Ok((client, callback))
    }

    fn save(&self, grant: &OAuthGrant, author: &str) -> Result<()> {
        let (server, issuer, scopes) = (&self.name, &grant.issuer, &grant.asked);
        let login = parchin::store::Login { server, issuer, scopes, author };
        Ok(block_in_place(|| self.store.save_login(&self.key, &grant.encode(), &login))?)
    }

    fn granted(&self, grant: OAuthGrant) -> Granted {
        let renewable = grant.refresh_token.is_some() || self.remote.oauth.client_credentials;
        Granted { issuer: grant.issuer, scopes: grant.granted, renewable }
    }
}

impl Login<'_> {
    /// The page for the person to open.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The scopes that are asked for.
    pub fn scopes(&self) -> &[String] {
        &self.grant.asked
    }

    /// Waits for the browser to come back, and redeems and stores what it brings.
    pub async fn finish(self, author: &str) -> Result<Granted> {
        let Self { credentials, mut grant, url, .. } = self;
        let redirect_uri = self.callback.uri.clone();
        let mut answer = self.callback.wait(self.state).await?;
        // RFC 9207. Until this holds, not even an error in the answer can be believed.
        if !answer.get("iss").map_or(!self.names_itself, |issuer| *issuer == grant.issuer) {
            return Err(Error::MixUp(web::host(&url)));
        }
        let Some(code) = answer.remove("code") else {
            return Err(Error::refused(
                &url,
                "the login",
                &answer.remove("error").unwrap_or_default(),
            ));
        };
        let fields = vec![
            ("grant_type", "authorization_code".into()),
            ("code", code),
            ("redirect_uri", redirect_uri),
            ("code_verifier", self.verifier),
        ];
        credentials.redeem(&mut grant, fields).await?;
        credentials.save(&grant, author)?;
        Ok(credentials.granted(grant))
    }
}

impl Plan {
    /// A grant with no tokens yet.
    fn into_grant(self, client: Client) -> Result<OAuthGrant> {
        let Self { issuer, resource, scopes, .. } = self;
        Ok(OAuthGrant {
            token_endpoint: issuer.endpoint("token_endpoint", &issuer.token_endpoint)?.clone(),
            revocation_endpoint: issuer.revocation_endpoint,
            issuer: issuer.issuer,
            resource,
            client,
            granted: scopes.clone(),
            asked: scopes,
            access_token: String::new(),
            refresh_token: None,
            times: None,
        })
    }
}

fn add(scopes: &mut Vec<String>, more: impl IntoIterator<Item = String>) {
    for scope in more {
        if !scopes.contains(&scope) {
            scopes.push(scope);
        }
    }
}
