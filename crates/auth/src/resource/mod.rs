//! parchin as a resource server: whom an identity provider's access token names, and for what.
//!
//! A JWT is checked here against the issuer's keys, so it works until it expires. Any other token
//! is introspected, and the answer is believed for half a minute.

mod jwt;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jwt::{Jwt, Key};
use parchin_core::policy::{Algorithm, Auth, Effect, is_scope};
use parchin_core::{Caller, Policy, Wildcard};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tokio::sync::{OnceCell, Semaphore};
use url::Url;

use crate::discovery::Issuer;
use crate::web::Web;
use crate::{Error, Result, lock, now, variable};

const MAX_TOKEN_BYTES: usize = 16 * 1024;
const MAX_SUBJECT_BYTES: usize = 255;
/// A key that the issuer has withdrawn stops working after this long.
const KEYS_FRESH: Duration = Duration::from_secs(300);
/// Or after this long, if the issuer cannot be reached.
const KEYS_USABLE: Duration = Duration::from_secs(3_600);
/// Anyone can send a token with an unknown key, and must not make us flood the issuer.
const KEYS_PAUSE: Duration = Duration::from_secs(2);
const ANSWER_FRESH: Duration = Duration::from_secs(30);
const MAX_ANSWERS: usize = 4_096;
const MAX_INTROSPECTIONS: usize = 32;
/// How many seconds the issuer's clock may be ahead of ours.
const CLOCK_SKEW: f64 = 60.0;

/// Checks the access tokens of the policy's identity provider.
pub struct Verifier {
    auth: Auth,
    resource: Url,
    scopes: Vec<String>,
    secret: Option<String>,
    web: Web,
    issuer: OnceCell<Issuer>,
    keys: Mutex<Option<(Instant, Arc<[Key]>)>>,
    /// Held while fetching keys. It keeps when that was last tried, and any failure.
    fetch: tokio::sync::Mutex<Option<(Instant, Option<String>)>>,
    /// What introspection said of active tokens, by their digest.
    answers: Mutex<HashMap<Vec<u8>, (Instant, Value)>>,
    introspections: Semaphore,
}

/// Why a token names no caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// It is not valid here, for this reason, which can stand in a header.
    Invalid(&'static str),
    /// There is no telling, because the identity provider failed in this way.
    Unavailable(String),
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl Verifier {
    /// A verifier for the policy's `[auth]`, if it has one. The provider is not called yet.
    pub fn new(policy: &Policy) -> Result<Option<Self>> {
        let Some(auth) = policy.auth.clone() else { return Ok(None) };
        let url = |text| Url::parse(text).map_err(|_| Error::Insecure);
        let mut scopes = auth.scopes.clone().unwrap_or_else(|| {
            let reads = policy.tools().into_iter().filter(|tool| tool.effect == Effect::Read);
            reads.filter_map(|tool| tool.scope.clone()).filter(|scope| is_scope(scope)).collect()
        });
        scopes.sort();
        scopes.dedup();
        Ok(Some(Self {
            resource: url(&auth.resource)?,
            secret: auth.client_secret_env.as_deref().map(variable).transpose()?,
            web: Web::new(&url(&auth.issuer)?, None),
            auth,
            scopes,
            issuer: OnceCell::new(),
            keys: Mutex::default(),
            fetch: tokio::sync::Mutex::default(),
            answers: Mutex::default(),
            introspections: Semaphore::new(MAX_INTROSPECTIONS),
        }))
    }

    /// The Protected Resource Metadata (RFC 9728).
    pub fn metadata(&self) -> Value {
        let mut metadata = json!({
            "resource": self.auth.resource,
            "resource_name": "parchin",
            "authorization_servers": [self.auth.issuer],
            "bearer_methods_supported": ["header"],
        });
        if !self.scopes.is_empty() {
            metadata["scopes_supported"] = self.scopes.clone().into();
        }
        metadata
    }

    /// Where clients find the metadata.
    pub fn metadata_url(&self) -> String {
        let (origin, path) = (self.resource.origin().ascii_serialization(), self.resource.path());
        format!("{origin}/.well-known/oauth-protected-resource{}", path.trim_end_matches('/'))
    }

    /// The scopes that a client should ask for at first.
    pub fn first_scopes(&self) -> &[String] {
        &self.scopes
    }

    /// The caller whom `token` names.
    pub async fn verify(&self, token: &str) -> Result<Caller, Rejection> {
        require(token.len() <= MAX_TOKEN_BYTES, "the token is too long")?;
        let Some(jwt) = Jwt::parse(token) else {
            return caller(&self.auth, &self.introspect(token).await?, now());
        };
        let allowed = self.auth.algorithms.as_ref();
        let algorithm = jwt.algorithm().filter(|used| allowed.is_none_or(|all| all.contains(used)));
        let algorithm =
            algorithm.ok_or(Rejection::Invalid("the token's algorithm is not allowed"))?;
        require(jwt.header.get("crit").is_none(), "the token needs an unknown extension")?;
        require(jwt.claims["iss"] == self.auth.issuer, "the token is from another issuer")?;
        require(jwt.claims["exp"].is_number(), "the token has no expiry")?;
        require(self.is_signed(&jwt, algorithm).await?, "the token's signature is not valid")?;
        caller(&self.auth, &jwt.claims, now())
    }

    async fn is_signed(&self, jwt: &Jwt<'_>, algorithm: Algorithm) -> Result<bool, Rejection> {
        let by_keys_within = |age| {
            let keys = lock(&self.keys).clone().filter(|(fetched, _)| fetched.elapsed() < age);
            keys.is_some_and(|(_, keys)| keys.iter().any(|key| jwt.is_signed_by(key, algorithm)))
        };
        if by_keys_within(KEYS_FRESH) {
            return Ok(true);
        }
        let (arrived, is_known) = (Instant::now(), by_keys_within(KEYS_USABLE));
        let mut last = match self.fetch.try_lock() {
            Ok(last) => last,
            Err(_) if is_known => return Ok(true),
            Err(_) => self.fetch.lock().await,
        };
        // Only a fetch that began after the token arrived is sure to have seen a new key.
        let tried = last.as_ref().map(|(tried, _)| *tried);
        let pause =
            tried.map_or(Duration::ZERO, |tried| KEYS_PAUSE.saturating_sub(tried.elapsed()));
        if tried.is_none_or(|tried| tried < arrived) && (pause.is_zero() || !is_known) {
            tokio::time::sleep(pause).await;
            *last = Some((Instant::now(), Some("the issuer's keys have not come yet".into())));
            let failure = self.fetch_keys().await.err().map(|error| error.to_string());
            last.iter_mut().for_each(|(_, outcome)| outcome.clone_from(&failure));
        }
        let failure = last.as_ref().and_then(|(_, failure)| failure.clone());
        drop(last);
        match (by_keys_within(KEYS_USABLE), failure) {
            (false, Some(failure)) => Err(Rejection::Unavailable(failure)),
            (is_signed, _) => Ok(is_signed),
        }
    }

    async fn fetch_keys(&self) -> Result<()> {
        let issuer = self.issuer().await?;
        let set = self.web.document(issuer.endpoint("jwks_uri", &issuer.jwks_uri)?).await?;
        let set = set.ok_or_else(|| issuer.fault("publishes no keys"))?;
        *lock(&self.keys) = Some((Instant::now(), jwt::keys(&set).into()));
        Ok(())
    }

    /// The claims of an active opaque token (RFC 7662).
    async fn introspect(&self, token: &str) -> Result<Value, Rejection> {
        let client = self.auth.client_id.as_deref().zip(self.secret.as_deref());
        require(client.is_some(), "the token is neither a JWT nor one of parchin's")?;
        let key = digest(&SHA256, token.as_bytes()).as_ref().to_vec();
        let known = lock(&self.answers).get(&key).cloned();
        if let Some((_, claims)) = known.filter(|(asked, _)| asked.elapsed() < ANSWER_FRESH) {
            return Ok(claims);
        }
        let _turn = self.introspections.acquire().await;
        let issuer = self.issuer().await?;
        let endpoint = issuer.endpoint("introspection_endpoint", &issuer.introspection_endpoint)?;
        let fields = [("token", token.into()), ("token_type_hint", "access_token".into())];
        let answer = self.web.post_form(endpoint, &fields, client).await?;
        let claims = answer.body;
        if !answer.status.is_success() {
            let code = claims["error"].as_str().unwrap_or_default();
            return Err(Error::refused(endpoint, "to introspect a token", code).into());
        }
        require(claims["active"] == true, "the token is unknown, expired or revoked")?;
        let is_ours = claims.get("iss").is_none_or(|issuer| *issuer == self.auth.issuer);
        require(is_ours, "the token is from another issuer")?;
        let mut answers = lock(&self.answers);
        if answers.len() >= MAX_ANSWERS {
            answers.clear();
        }
        answers.insert(key, (Instant::now(), claims.clone()));
        Ok(claims)
    }

    async fn issuer(&self) -> Result<&Issuer> {
        self.issuer.get_or_try_init(|| Issuer::require(&self.web, &self.auth.issuer)).await
    }
}

/// The caller that the issuer's `claims` name, if they are meant for us and for the time `now`.
fn caller(auth: &Auth, claims: &Value, now: i64) -> Result<Caller, Rejection> {
    let audience = auth.audience.as_ref().unwrap_or(&auth.resource);
    let audiences = claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), |a| a);
    require(audiences.iter().any(|named| named == audience), "the token is for another audience")?;
    let holds = |name, test: &dyn Fn(f64) -> bool| {
        claims.get(name).is_none_or(|time: &Value| time.as_f64().is_some_and(test))
    };
    require(holds("exp", &|end| (now as f64) < end), "the token has expired")?;
    require(holds("nbf", &|start| start <= now as f64 + CLOCK_SKEW), "the token is not valid yet")?;
    // Whoever holds such a token must also prove that they hold a key, which is not checked here.
    require(claims.get("cnf").is_none(), "the token is bound to a key; send a bearer token")?;
    let name = [("user", "sub"), ("client", "client_id")].into_iter().find_map(|(kind, claim)| {
        let name = claims[claim].as_str().filter(|name| !name.is_empty())?;
        Some((name.len() <= MAX_SUBJECT_BYTES).then(|| format!("{kind}:{name}")))
    });
    let name = name.flatten().ok_or(Rejection::Invalid("the token has no usable subject"))?;
    let scopes = match claims.get("scope").or(claims.get("scp")) {
        Some(Value::String(list)) => list.split_whitespace().map(Wildcard::new).collect(),
        Some(Value::Array(list)) => {
            list.iter().filter_map(Value::as_str).map(Wildcard::new).collect()
        }
        _ => Vec::new(),
    };
    Ok(Caller { name, scopes: Some(scopes) })
}

fn require(condition: bool, otherwise: &'static str) -> Result<(), Rejection> {
    condition.then_some(()).ok_or(Rejection::Invalid(otherwise))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(changes: Value) -> Result<Caller, Rejection> {
        let auth = serde_json::from_value(json!({"issuer": "i", "resource": "r"})).unwrap();
        let mut claims = json!({"aud": ["other", "r"], "exp": 1_001, "sub": "local"});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        caller(&auth, &claims, 1_000)
    }

    #[test]
    fn a_token_with_no_scopes_has_none_and_cannot_pose_as_the_local_user() {
        let expected = Caller { name: "user:local".into(), scopes: Some(Vec::new()) };
        assert_eq!(judge(json!({})), Ok(expected));
        assert_eq!(judge(json!({"scp": ["a"]})).unwrap().scopes, Some(vec![Wildcard::new("a")]));
    }

    #[test]
    fn each_claim_is_checked() {
        for (changes, reason) in [
            (json!({"aud": "r/"}), "the token is for another audience"),
            (json!({"aud": null}), "the token is for another audience"),
            (json!({"exp": 1_000}), "the token has expired"),
            (json!({"exp": "2000"}), "the token has expired"),
            (json!({"nbf": 1_061}), "the token is not valid yet"),
            (json!({"cnf": {"jkt": "k"}}), "the token is bound to a key; send a bearer token"),
            (json!({"sub": ""}), "the token has no usable subject"),
        ] {
            assert_eq!(judge(changes), Err(Rejection::Invalid(reason)));
        }
    }
}
