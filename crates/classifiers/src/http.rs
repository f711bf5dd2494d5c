//! The HTTP client: blocking, with the system's certificates and proxy settings.

use std::sync::Arc;
use std::time::Duration;

use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

/// A client for `server` that gives a request `patience` in all, and returns every status.
pub(crate) fn agent(server: &Uri, patience: Duration) -> Agent {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider);
    let is_local = matches!(server.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
    Agent::config_builder()
        .tls_config(tls.build())
        .proxy(Proxy::try_from_env().filter(|_| !is_local))
        .http_status_as_error(false)
        .timeout_connect(Some(Duration::from_secs(15)))
        .timeout_global(Some(patience))
        .user_agent(concat!("parchin/", env!("CARGO_PKG_VERSION")))
        .build()
        .into()
}

/// `url` if it is a web address with no credentials in it, which errors would repeat.
pub(crate) fn web_address(url: &str) -> Option<Uri> {
    let uri: Uri = url.parse().ok()?;
    let plain = !uri.authority()?.as_str().contains('@') && uri.query().is_none();
    (plain && matches!(uri.scheme_str(), Some("http" | "https"))).then_some(uri)
}
