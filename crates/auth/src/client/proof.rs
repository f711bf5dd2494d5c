//! Who parchin is to an authorization server, and how it proves that.

use std::path::Path;

use parchin_core::policy::OAuth;
use ring::rand::SystemRandom;
use ring::signature::{self as sig, EcdsaKeyPair, RsaKeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{encode, random};
use crate::discovery::{Issuer, lists};
use crate::web::Web;
use crate::{Error, Result, now, variable};

const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";
const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

/// A client of one authorization server.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Client {
    pub id: String,
    /// `None` for the client credentials grant.
    pub redirect_uri: Option<String>,
    /// Whether parchin registered it. The secret of any other stays where the policy says.
    pub is_dynamic: bool,
    secret: Option<String>,
    /// Whether the secret goes in the body, and not in a header.
    posts_secret: bool,
}

impl Client {
    /// The client that the policy names for `issuer`, if it names one.
    pub fn named(oauth: &OAuth, issuer: &Issuer, redirect_uri: Option<&str>) -> Option<Self> {
        let takes_documents = issuer.client_id_metadata_document_supported == Some(true);
        let document = oauth.client_metadata_url.as_ref().filter(|_| takes_documents);
        let methods = &issuer.token_endpoint_auth_methods_supported;
        Some(Self {
            id: oauth.client_id.as_ref().or(document)?.clone(),
            redirect_uri: redirect_uri.map(String::from),
            is_dynamic: false,
            secret: None,
            posts_secret: lists(methods, POST) && !lists(methods, BASIC),
        })
    }

    /// Registers a new client (RFC 7591).
    pub async fn register(web: &Web, issuer: &Issuer, redirect_uri: &str) -> Result<Self> {
        let endpoint = issuer.registration_endpoint.as_ref();
        let endpoint = endpoint.ok_or_else(|| Error::NoRegistration(issuer.host()))?;
        let methods = &issuer.token_endpoint_auth_methods_supported;
        let method = ["none", BASIC, POST].into_iter().find(|method| lists(methods, method));
        let method = method.unwrap_or(BASIC);
        let request = json!({
            "client_name": "parchin",
            "application_type": "native",
            "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": method,
        });
        let answer = web.post_json(endpoint, &request).await?;
        let text = |name| answer.body[name].as_str();
        let refused =
            || Error::refused(endpoint, "to register parchin", text("error").unwrap_or(""));
        let id = text("client_id").filter(|_| answer.status.is_success()).ok_or_else(refused)?;
        let method = text("token_endpoint_auth_method").unwrap_or(method);
        Ok(Self {
            id: id.into(),
            redirect_uri: Some(redirect_uri.into()),
            is_dynamic: true,
            secret: text("client_secret").filter(|_| method != "none").map(String::from),
            posts_secret: method == POST,
        })
    }

    /// Adds the client's proof to a form, or returns the secret for Basic authentication.
    pub fn prove(
        &self,
        oauth: &OAuth,
        issuer: &str,
        fields: &mut Vec<(&str, String)>,
    ) -> Result<Option<String>> {
        // A logout may be of a grant from before the policy named its present issuer.
        let is_policys =
            oauth.issuer.as_ref().is_some_and(|own| super::is_same_issuer(own, issuer))
                && oauth.client_id.as_ref() == Some(&self.id);
        let secret = match oauth.client_secret_env.as_ref().filter(|_| is_policys) {
            Some(source) => Some(variable(source)?),
            None => self.secret.clone(),
        };
        if secret.is_some() && !self.posts_secret {
            return Ok(secret);
        }
        fields.push(("client_id", self.id.clone()));
        fields.extend(secret.map(|secret| ("client_secret", secret)));
        if let Some(file) = oauth.private_key_file.as_ref().filter(|_| is_policys) {
            fields.push(("client_assertion_type", ASSERTION_TYPE.into()));
            fields.push(("client_assertion", self.assertion(file, issuer)?));
        }
        Ok(None)
    }

    /// A JWT that only the key's holder can make, and only `issuer` takes (RFC 7523).
    fn assertion(&self, file: &Path, issuer: &str) -> Result<String> {
        let claims = json!({
            "iss": self.id, "sub": self.id, "aud": issuer,
            "iat": now(), "exp": now() + 60, "jti": random()?,
        });
        let unsigned = |algorithm| {
            let header = json!({"alg": algorithm, "typ": "JWT"});
            format!("{}.{}", encode(header.to_string()), encode(claims.to_string()))
        };
        let sign = || {
            let (key, noise) = (PrivatePkcs8KeyDer::from_pem_file(file).ok()?, SystemRandom::new());
            let key = key.secret_pkcs8_der();
            if let Ok(pair) = RsaKeyPair::from_pkcs8(key) {
                let (text, mut signature) =
                    (unsigned("RS256"), vec![0; pair.public().modulus_len()]);
                pair.sign(&sig::RSA_PKCS1_SHA256, &noise, text.as_bytes(), &mut signature).ok()?;
                return Some(format!("{text}.{}", encode(signature)));
            }
            let pair = EcdsaKeyPair::from_pkcs8(&sig::ECDSA_P256_SHA256_FIXED_SIGNING, key, &noise);
            let text = unsigned("ES256");
            let signature = pair.ok()?.sign(&noise, text.as_bytes()).ok()?;
            Some(format!("{text}.{}", encode(signature)))
        };
        sign().ok_or_else(|| Error::Key(file.display().to_string()))
    }
}
