//! The policy's keys for remote MCP: a server that is reached by URL, and the identity provider
//! whose tokens `parchin serve` accepts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::error::Mistake;
use super::file::ServerEntry;
use crate::address;

/// Headers that the transport sets itself. So does it set those that start with `mcp-`.
const RESERVED: &[&str] =
    &["accept", "connection", "content-length", "content-type", "host", "transfer-encoding"];

/// How to reach a server over Streamable HTTP.
#[derive(Clone, Debug)]
pub struct Remote {
    /// Its MCP endpoint.
    pub url: Url,
    /// Headers to send with each request.
    pub headers: BTreeMap<String, String>,
    /// More headers, each with the environment variable that holds its value.
    pub headers_env: BTreeMap<String, String>,
    /// The environment variable that holds a fixed bearer token.
    pub token_env: Option<String>,
    /// How to log in, if it asks for that.
    pub oauth: OAuth,
    /// How long it may stay silent about a request.
    pub timeout_seconds: u32,
}

/// A server's address and headers, as the command line gives them.
#[derive(Clone, Debug, Default)]
pub struct ExtraRemote {
    /// Its MCP endpoint.
    pub url: String,
    /// Headers, each with the environment variable that holds its value.
    pub headers_env: BTreeMap<String, String>,
    /// The environment variable that holds a fixed bearer token.
    pub token_env: Option<String>,
}

/// How parchin logs in to a server. Most servers need none of these keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OAuth {
    /// The only authorization server to use. Default: the one that the server names.
    pub issuer: Option<String>,
    /// The scopes of the first login. Default: those that the server asks for.
    pub scopes: Option<Vec<String>>,
    /// A client that is registered already. Default: parchin registers itself.
    pub client_id: Option<String>,
    /// The environment variable that holds that client's secret.
    pub client_secret_env: Option<String>,
    /// A PEM file (PKCS #8; P-256 or RSA) with that client's private key.
    pub private_key_file: Option<PathBuf>,
    /// The address of a client metadata document, used if the authorization server takes those.
    pub client_metadata_url: Option<String>,
    /// The registered redirect URI, on loopback. Default: a free port of 127.0.0.1.
    pub redirect_uri: Option<String>,
    /// Whether to use the client credentials grant, which needs no person and no browser.
    pub client_credentials: bool,
}

/// The identity provider whose access tokens `/mcp` accepts, beside parchin's own.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Auth {
    /// Its issuer identifier, exactly as its tokens have it.
    pub issuer: String,
    /// The URL of `/mcp` as clients know it.
    pub resource: String,
    /// What a token's `aud` must hold. Default: `resource`.
    pub audience: Option<String>,
    /// The signature algorithms to accept. Default: all of these.
    pub algorithms: Option<Vec<Algorithm>>,
    /// The scopes that a client should ask for at first. Default: the `scope` keys of read tools.
    pub scopes: Option<Vec<String>>,
    /// parchin's client id at the provider, for the introspection of opaque tokens.
    pub client_id: Option<String>,
    /// The environment variable that holds that client's secret.
    pub client_secret_env: Option<String>,
}

/// A public-key signature algorithm of JWS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "RFC 7518 and RFC 8037 define the names")]
pub enum Algorithm {
    RS256,
    RS384,
    RS512,
    PS256,
    PS384,
    PS512,
    ES256,
    ES384,
    #[serde(alias = "Ed25519")]
    EdDSA,
}

impl Remote {
    /// The entry's remote settings, or `None` if it has a command.
    pub(super) fn new(entry: &ServerEntry) -> Result<Option<Self>, Mistake> {
        let for_url = [
            ("headers", !entry.headers.is_empty()),
            ("headers_env", !entry.headers_env.is_empty()),
            ("token_env", entry.token_env.is_some()),
            ("oauth", entry.oauth.is_some()),
            ("timeout_seconds", entry.timeout_seconds.is_some()),
        ];
        let for_command = [
            ("command", !entry.command.is_empty()),
            ("env", !entry.env.is_empty()),
            ("pass_env", !entry.pass_env.is_empty()),
            ("sandbox", entry.sandbox.is_some()),
        ];
        let Some(url) = &entry.url else {
            return refuse_any(&for_url, "is only for a server with a `url`").map(|()| None);
        };
        refuse_any(&for_command, "cannot go with `url`")?;
        let mut authorizations = usize::from(entry.token_env.is_some());
        for (key, headers) in [("headers", &entry.headers), ("headers_env", &entry.headers_env)] {
            for (name, value) in headers {
                check_header(name, value).map_err(|mistake| mistake.under(&[key, name]))?;
                authorizations += usize::from(name.eq_ignore_ascii_case("authorization"));
            }
        }
        if authorizations + usize::from(entry.oauth.is_some()) > 1 {
            let cause = "`oauth`, `token_env` and an `Authorization` header exclude each other";
            return Err(Mistake::new(cause, "keep one of them"));
        }
        if entry.timeout_seconds == Some(0) {
            let mistake = Mistake::new("no answer comes in 0 seconds", "write 1 or more");
            return Err(mistake.under(&["timeout_seconds"]));
        }
        let oauth = entry.oauth.clone().unwrap_or_default();
        oauth.check().map_err(|mistake| mistake.under(&["oauth"]))?;
        Ok(Some(Self {
            url: endpoint("url", url)?,
            headers: entry.headers.clone(),
            headers_env: entry.headers_env.clone(),
            token_env: entry.token_env.clone(),
            oauth,
            timeout_seconds: entry.timeout_seconds.unwrap_or(300),
        }))
    }

    /// Whether the policy supplies the `Authorization` header, so that there is no logging in.
    pub fn has_fixed_authorization(&self) -> bool {
        let mut names = self.headers.keys().chain(self.headers_env.keys());
        self.token_env.is_some() || names.any(|name| name.eq_ignore_ascii_case("authorization"))
    }
}

impl ExtraRemote {
    /// The policy's entry for the server, at this address. The policy's credentials go only to its own
    /// URL, and give way to those of the command line.
    pub(super) fn over(self, known: ServerEntry) -> ServerEntry {
        let Self { url, headers_env, token_env } = self;
        let is_same = known.url.as_ref().is_some_and(|own| Url::parse(own) == Url::parse(&url));
        if is_same && headers_env.is_empty() && token_env.is_none() {
            return known;
        }
        let is_authorized = token_env.is_some()
            || headers_env.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
        let pack = || super::pack::Pack::for_command(&known.command).map(String::from);
        ServerEntry {
            url: Some(url),
            headers_env,
            token_env,
            pack: known.pack.or_else(pack),
            oauth: known.oauth.filter(|_| is_same && !is_authorized),
            timeout_seconds: known.timeout_seconds,
            confine: known.confine,
            prefix: known.prefix,
            ..ServerEntry::default()
        }
    }
}

impl OAuth {
    fn check(&self) -> Result<(), Mistake> {
        let urls = [("issuer", &self.issuer), ("client_metadata_url", &self.client_metadata_url)];
        for (key, text) in urls {
            text.as_ref().map(|text| endpoint(key, text)).transpose()?;
        }
        check_scopes(self.scopes.as_deref())?;
        let proofs = [self.client_secret_env.is_some(), self.private_key_file.is_some()];
        let (has_proof, has_both) = (proofs.contains(&true), !proofs.contains(&false));
        if has_both || (self.client_credentials && !has_proof) {
            let fix = "give one of `client_secret_env` and `private_key_file`";
            return Err(Mistake::new("the client needs one way to prove who it is", fix));
        } else if has_proof && (self.client_id.is_none() || self.issuer.is_none()) {
            return Err(Mistake::new(
                "a client's secret or key belongs to one client of one authorization server",
                "add `client_id` and `issuer`, so that the server cannot have it sent elsewhere",
            ));
        }
        let is_local = |url: Url| {
            url.scheme() == "http"
                && url.port().is_some()
                && matches!(url.host_str(), Some("127.0.0.1" | "[::1]" | "localhost"))
        };
        match self.redirect_uri.as_ref().is_none_or(|uri| Url::parse(uri).is_ok_and(is_local)) {
            true => Ok(()),
            false => Err(Mistake::new(
                "the redirect URI is not a port of this machine",
                "write one like `http://127.0.0.1:8788/callback`",
            )
            .under(&["redirect_uri"])),
        }
    }
}

impl Auth {
    pub(super) fn checked(self) -> Result<Self, Mistake> {
        let check = || {
            endpoint("issuer", &self.issuer)?;
            endpoint("resource", &self.resource)?;
            check_scopes(self.scopes.as_deref())?;
            if self.algorithms.as_ref().is_some_and(Vec::is_empty) {
                let mistake = Mistake::new("no algorithm is allowed", "name one, or drop the key");
                return Err(mistake.under(&["algorithms"]));
            } else if self.client_id.is_some() != self.client_secret_env.is_some() {
                let cause = "introspection needs both `client_id` and `client_secret_env`";
                return Err(Mistake::new(cause, "give both or neither"));
            }
            Ok(())
        };
        check().map_err(|mistake| mistake.under(&["auth"]))?;
        Ok(self)
    }
}

/// Whether `text` is one scope (RFC 6749, 3.3), and so can stand in a header as it is.
pub fn is_scope(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_graphic() && !matches!(b, b'"' | b'\\'))
}

fn check_scopes(scopes: Option<&[String]>) -> Result<(), Mistake> {
    match scopes.unwrap_or_default().iter().all(|scope| is_scope(scope)) {
        true => Ok(()),
        false => Err(Mistake::new(
            "a scope is empty, or has a space, a quote or a character outside ASCII",
            r#"write each by itself, as in ["read", "write"]"#,
        )
        .under(&["scopes"])),
    }
}

fn refuse_any(keys: &[(&str, bool)], why: &str) -> Result<(), Mistake> {
    match keys.iter().find(|(_, is_given)| *is_given) {
        Some((key, _)) => Err(Mistake::new(format!("`{key}` {why}"), "remove it").under(&[key])),
        None => Ok(()),
    }
}

fn endpoint(key: &str, text: &str) -> Result<Url, Mistake> {
    let mistake =
        |cause: &str, fix| Err(Mistake::new(format!("`{key}` {cause}"), fix).under(&[key]));
    let in_full = "write it in full, from `https://`";
    match address::parse_url(text) {
        Err(cause) => mistake(cause, in_full),
        Ok(url) if !text.contains("://") || !matches!(url.scheme(), "http" | "https") => {
            mistake("is not a web address", in_full)
        }
        Ok(url) if url.fragment().is_some() => mistake("has a fragment", "end it before the `#`"),
        Ok(url) if url.scheme() == "http" && !address::has_private_host(&url) => {
            mistake("would cross the internet in the clear", "use `https://`")
        }
        Ok(url) => Ok(url),
    }
}

fn check_header(name: &str, value: &str) -> Result<(), Mistake> {
    let is_token = |b: u8| b.is_ascii_alphanumeric() || b"-_.".contains(&b);
    let lower = name.to_ascii_lowercase();
    if name.is_empty() || !name.bytes().all(is_token) || value.contains(char::is_control) {
        let fix = "use letters, digits and `-` in its name, and keep its value on one line";
        Err(Mistake::new("this cannot be sent as an HTTP header", fix))
    } else if RESERVED.contains(&lower.as_str()) || lower.starts_with("mcp-") {
        Err(Mistake::new(format!("parchin sets `{name}` itself"), "remove it"))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::Policy;

    fn cause(text: &str) -> Option<String> {
        let policy = Policy::parse(&format!("version = 1\n{text}"), Default::default(), None);
        policy.err().map(|error| error.cause)
    }

    #[test]
    fn unsafe_or_contradictory_settings_are_refused() {
        let url = "url = 'https://a.example/mcp'";
        for (keys, expected) in [
            ("url = 'http://a.example/mcp'".into(), "in the clear"),
            ("url = 'a.example/mcp'".into(), "not a web address"),
            ("url = 'https://me:pw@a.example'".into(), "user name"),
            ("command = ['x']\ntoken_env = 'T'".into(), "only for a server with"),
            (format!("{url}\ncommand = ['x']"), "cannot go with"),
            (format!("{url}\nheaders.Mcp-Name = 'x'"), "sets `Mcp-Name` itself"),
            (format!("{url}\nheaders.A = \"x\\r\\nB: y\""), "HTTP header"),
            (format!("{url}\ntoken_env = 'T'\noauth.scopes = []"), "exclude each other"),
            (format!("{url}\noauth = {{client_id = 'c', client_secret_env = 'S'}}"), "belongs to"),
            (format!("{url}\noauth.client_credentials = true"), "prove who it is"),
            (format!("{url}\noauth.scopes = ['read write']"), "a space"),
            (format!("{url}\noauth.redirect_uri = 'https://b.example/cb'"), "this machine"),
        ] {
            let cause = cause(&format!("[servers.a]\n{keys}")).unwrap_or_default();
            assert!(cause.contains(expected), "{keys}: {cause}");
        }
        assert_eq!(cause(&format!("[servers.a]\n{url}\ntoken_env = 'T'")), None);
        assert_eq!(cause("[servers.a]\nurl = 'http://tools:8000/mcp'"), None);
    }

    #[test]
    fn no_policy_can_accept_unsigned_or_shared_secret_tokens() {
        let auth = "[auth]\nissuer = 'https://id.example'\nresource = 'https://a.example/mcp'";
        for (algorithm, is_accepted) in [("none", false), ("HS256", false), ("ES256", true)] {
            assert_eq!(
                cause(&format!("{auth}\nalgorithms = ['{algorithm}']")).is_none(),
                is_accepted
            );
        }
    }
}
