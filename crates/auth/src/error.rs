//! What can go wrong with OAuth. A model may read these messages, so of what another party wrote
//! they repeat only host names and error codes.

/// A result whose error says what to do next.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why there is no token, or no verdict on one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message documents its variant and fields")]
pub enum Error {
    #[error("it needs a login; run `parchin login {0}`")]
    NotLoggedIn(String),
    #[error("the login has expired and cannot be renewed; run `parchin login {0}`")]
    Expired(String),
    #[error("it does not accept parchin's token (401); run `parchin login {0}`")]
    Unauthorized(String),
    #[error("another process is renewing the token and has not finished; try again")]
    Busy,
    #[error("the policy names the variable {0}, which is not set; set it")]
    Unset(String),
    #[error("cannot reach {host}: {cause}")]
    Unreachable { host: String, cause: String },
    #[error("{0} did not answer in time; try again")]
    Timeout(String),
    #[error(
        "discovery led to {0}, which is a more private address than the server's, so parchin did \
         not go there. If it is your authorization server, name it as `oauth.issuer`"
    )]
    Private(String),
    #[error("discovery led to an address that is not HTTPS, so parchin did not go there")]
    Insecure,
    #[error("{host} {problem}")]
    Protocol { host: String, problem: String },
    #[error("{host} refused {what} ({code})")]
    Refused { host: String, what: &'static str, code: String },
    #[error("the server names no authorization server; if it takes a fixed token, set `token_env`")]
    NoMetadata,
    #[error(
        "{0} does not let clients register themselves; register parchin there, and set \
         `oauth.client_id`"
    )]
    NoRegistration(String),
    #[error("the server does not use {0}, which is the policy's `oauth.issuer`; check that key")]
    OtherIssuer(String),
    #[error("the browser came back from another issuer than {0}, so its code was not used")]
    MixUp(String),
    #[error("the browser did not come back within {0} minutes; run the command again")]
    NoCallback(u64),
    #[error("cannot listen for the browser at {uri}: {cause}")]
    Listen { uri: String, cause: std::io::Error },
    #[error("cannot sign with {0}; it must be a PKCS #8 PEM file with a P-256 or RSA key")]
    Key(String),
    #[error("the system has no random numbers to give")]
    Random,
    #[error("cannot make an HTTP client: {0}")]
    Client(reqwest::Error),
    #[error(transparent)]
    Store(#[from] parchin::Error),
}

impl Error {
    pub(crate) fn protocol(url: &url::Url, problem: impl Into<String>) -> Self {
        Self::Protocol { host: crate::web::host(url), problem: problem.into() }
    }

    /// A refusal with the OAuth error `code`, if that is one.
    pub(crate) fn refused(url: &url::Url, what: &'static str, code: &str) -> Self {
        let is_code = |b: u8| b.is_ascii_lowercase() || b == b'_';
        let is_code = (1..=40).contains(&code.len()) && code.bytes().all(is_code);
        let code = if is_code { code } else { "no reason given" }.into();
        Self::Refused { host: crate::web::host(url), what, code }
    }
}
