//! Finding a server's authorization server, and that one's endpoints (RFC 9728, RFC 8414).
//!
//! Each document must be about the party that it was asked of. Otherwise one server could collect
//! tokens that are meant for another.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::web::Web;
use crate::{Challenge, Error, Result};

/// What a server says of itself.
#[derive(Debug, Deserialize)]
pub(crate) struct Resource {
    pub resource: String,
    #[serde(default)]
    pub authorization_servers: Vec<String>,
    pub scopes_supported: Option<Vec<String>>,
}

/// What an authorization server says of itself.
#[derive(Debug, Deserialize)]
pub(crate) struct Issuer {
    pub issuer: String,
    pub authorization_endpoint: Option<Url>,
    pub token_endpoint: Option<Url>,
    pub registration_endpoint: Option<Url>,
    pub revocation_endpoint: Option<Url>,
    pub introspection_endpoint: Option<Url>,
    pub jwks_uri: Option<Url>,
    pub scopes_supported: Option<Vec<String>>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

impl Resource {
    /// The metadata of the server at `url`, if it has any.
    pub async fn find(web: &Web, url: &Url, challenge: &Challenge) -> Result<Option<Self>> {
        let named = challenge.resource_metadata.as_ref().and_then(|text| url.join(text).ok());
        let usual = || {
            let name = "/.well-known/oauth-protected-resource";
            vec![at(url, &format!("{name}{}", path(url))), at(url, name)]
        };
        let found = first::<Self>(web, named.map_or_else(usual, |named| vec![named])).await?;
        match found {
            Some(found) if !covers(&found.resource, url) => {
                Err(Error::protocol(url, "has metadata that is about another resource"))
            }
            found => Ok(found),
        }
    }
}

impl Issuer {
    /// The metadata of `issuer`, if it has any.
    pub async fn find(web: &Web, issuer: &str) -> Result<Option<Self>> {
        let url = Url::parse(issuer).map_err(|_| Error::Insecure)?;
        let path = path(&url);
        let places = [
            format!("/.well-known/oauth-authorization-server{path}"),
            format!("/.well-known/openid-configuration{path}"),
            format!("{path}/.well-known/openid-configuration"),
        ];
        match first::<Self>(web, places.iter().map(|place| at(&url, place)).collect()).await? {
            // Servers commonly write a bare origin with a slash in one document and not the other.
            Some(found) if path.is_empty() && Url::parse(&found.issuer).as_ref() == Ok(&url) => {
                Ok(Some(found))
            }
            Some(found) if found.issuer != issuer => {
                Err(Error::protocol(&url, "has metadata that is about another issuer"))
            }
            found => Ok(found),
        }
    }

    /// Like [`Self::find`], for an issuer that must have metadata.
    pub async fn require(web: &Web, issuer: &str) -> Result<Self> {
        let url = Url::parse(issuer).map_err(|_| Error::Insecure)?;
        let missing = || Error::protocol(&url, "has no authorization server metadata");
        Self::find(web, issuer).await?.ok_or_else(missing)
    }

    /// `endpoint`, which is the metadata's member `name`.
    pub fn endpoint<'a>(&self, name: &str, endpoint: &'a Option<Url>) -> Result<&'a Url> {
        endpoint.as_ref().ok_or_else(|| self.fault(format!("has no `{name}` in its metadata")))
    }

    pub fn fault(&self, problem: impl Into<String>) -> Error {
        Error::Protocol { host: self.host(), problem: problem.into() }
    }

    pub fn host(&self) -> String {
        Url::parse(&self.issuer).map(|url| crate::web::host(&url)).unwrap_or_default()
    }
}

/// Whether one of the metadata's lists has `item`.
pub(crate) fn lists(list: &Option<Vec<String>>, item: &str) -> bool {
    list.iter().flatten().any(|listed| listed == item)
}

async fn first<T: DeserializeOwned>(web: &Web, mut places: Vec<Url>) -> Result<Option<T>> {
    places.dedup();
    for place in &places {
        if let Some(document) = web.document(place).await? {
            let malformed = |_| Error::protocol(place, "has malformed metadata");
            return serde_json::from_value(document).map(Some).map_err(malformed);
        }
    }
    Ok(None)
}

fn path(url: &Url) -> &str {
    url.path().trim_end_matches('/')
}

fn at(url: &Url, path: &str) -> Url {
    let mut url = url.clone();
    url.set_path(path);
    url.set_query(None);
    url
}

/// Whether `resource` is the server at `url`, or a part of its origin that holds it.
fn covers(resource: &str, url: &Url) -> bool {
    Url::parse(resource).is_ok_and(|resource| {
        resource.origin() == url.origin()
            && format!("{}/", path(url)).starts_with(&format!("{}/", path(&resource)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_cannot_claim_to_be_another() {
        let url = "https://a.example/team/mcp".parse().unwrap();
        for (resource, expected) in [
            ("https://a.example/team/mcp/", true),
            ("https://A.example", true),
            ("https://a.example/tea", false),
            ("https://a.example/other/mcp", false),
            ("https://a.example:8443/team/mcp", false),
            ("https://b.example/team/mcp", false),
        ] {
            assert_eq!(covers(resource, &url), expected, "{resource}");
        }
    }
}
