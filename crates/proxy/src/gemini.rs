//! Passing on requests to the Gemini API.
//!
//! No dialect reads them, so they go as any [unmetered](crate::unmetered) request does. This is only where they go,
//! and how they carry their key.

use parchin_core::policy::Provider;

use crate::variable;

/// The provider's name.
pub(crate) const NAME: &str = "gemini";
pub(crate) const BASE_URL: &str = "https://generativelanguage.googleapis.com/v1";
/// Where Google's SDKs look for an address, which they take without a version.
pub(crate) const ADDRESS_VARIABLE: &str = "GOOGLE_GEMINI_BASE_URL";
/// Has Gemini CLI use a key. It would otherwise want a sign-in, or take the address for a gateway's and stop.
pub(crate) const USE_KEY: (&str, &str) = ("GEMINI_CLI_AUTH_OVERRIDE", "gemini-api-key");
pub(crate) const KEY_HEADER: &str = "x-goog-api-key";

pub(crate) fn provider() -> Provider {
    Provider { base_url: BASE_URL.into(), ..Provider::default() }
}

/// As for the other vendors, the address that the agent would have used is kept.
pub(crate) fn inherit_address(provider: &mut Provider) {
    let is_default = provider.base_url == BASE_URL && provider.api_key_env.is_none();
    if is_default && let Ok(url) = variable("", ADDRESS_VARIABLE) {
        provider.base_url = format!("{}/v1", url.trim_end_matches('/'));
    }
}

/// What of a base URL's path goes before a request's `path`. A version in the request replaces that of the base.
pub(crate) fn base_path<'a>(base: &'a str, path: &str) -> &'a str {
    let has_version = ["v1beta/", "v1alpha/"].iter().any(|it| path.starts_with(it));
    let without = ["/v1", "/v1beta"].iter().find_map(|it| base.strip_suffix(it));
    without.filter(|_| has_version).unwrap_or(base)
}
