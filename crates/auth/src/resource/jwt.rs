//! Signed JWTs (RFC 7515, RFC 7517), checked with the same library as TLS.
//!
//! Only public-key algorithms exist here, and only the issuer's published keys are used: a key or
//! an address in the token's own header is ignored.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parchin_core::json;
use parchin_core::policy::Algorithm;
use ring::signature::{self as sig, RsaPublicKeyComponents, UnparsedPublicKey};
use serde::Deserialize;
use serde_json::Value;

/// A token whose signature has not been checked.
pub(super) struct Jwt<'a> {
    pub header: Value,
    pub claims: Value,
    signed: &'a str,
    signature: Vec<u8>,
}

/// One of the issuer's public keys.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Key {
    kty: String,
    kid: Option<String>,
    alg: Option<Algorithm>,
    r#use: Option<String>,
    crv: String,
    n: String,
    e: String,
    x: String,
    y: String,
}

impl<'a> Jwt<'a> {
    /// `None` if the token is not a JWT.
    pub fn parse(token: &'a str) -> Option<Self> {
        let object = |part| json::parse(str::from_utf8(&decode(part)?).ok()?).ok();
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let (header, claims) = (object(header)?, object(claims)?);
        Some(Self { header, claims, signed, signature: decode(signature)? })
    }

    pub fn algorithm(&self) -> Option<Algorithm> {
        self.header["alg"].is_string().then(|| Algorithm::deserialize(&self.header["alg"]).ok())?
    }

    pub fn is_signed_by(&self, key: &Key, algorithm: Algorithm) -> bool {
        let is_named = self.header["kid"].as_str().is_none_or(|id| key.kid.as_deref() == Some(id));
        is_named
            && key.alg.is_none_or(|meant| meant == algorithm)
            && key.r#use.as_ref().is_none_or(|purpose| purpose == "sig")
            && self.verify(key, algorithm).is_some()
    }

    fn verify(&self, key: &Key, algorithm: Algorithm) -> Option<()> {
        let (message, signature) = (self.signed.as_bytes(), self.signature.as_slice());
        let rsa = |parameters| {
            let (n, e) = (decode(&key.n).filter(|_| key.kty == "RSA")?, decode(&key.e)?);
            // Some issuers leave a sign byte before the modulus.
            let n = n.strip_prefix(&[0]).unwrap_or(&n);
            RsaPublicKeyComponents { n, e: &e }.verify(parameters, message, signature).ok()
        };
        let curve = |name, method: &'static dyn sig::VerificationAlgorithm| {
            let x = decode(&key.x).filter(|_| key.crv == name)?;
            let point = if key.kty == "EC" { [vec![4], x, decode(&key.y)?].concat() } else { x };
            UnparsedPublicKey::new(method, point).verify(message, signature).ok()
        };
        match algorithm {
            Algorithm::RS256 => rsa(&sig::RSA_PKCS1_2048_8192_SHA256),
            Algorithm::RS384 => rsa(&sig::RSA_PKCS1_2048_8192_SHA384),
            Algorithm::RS512 => rsa(&sig::RSA_PKCS1_2048_8192_SHA512),
            Algorithm::PS256 => rsa(&sig::RSA_PSS_2048_8192_SHA256),
            Algorithm::PS384 => rsa(&sig::RSA_PSS_2048_8192_SHA384),
            Algorithm::PS512 => rsa(&sig::RSA_PSS_2048_8192_SHA512),
            Algorithm::ES256 => curve("P-256", &sig::ECDSA_P256_SHA256_FIXED),
            Algorithm::ES384 => curve("P-384", &sig::ECDSA_P384_SHA384_FIXED),
            Algorithm::EdDSA => curve("Ed25519", &sig::ED25519),
        }
    }
}

/// The keys of a key set, without those of a kind that is not known here.
pub(super) fn keys(set: &Value) -> Vec<Key> {
    set["keys"].as_array().into_iter().flatten().flat_map(Key::deserialize).collect()
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(text).ok()
}
