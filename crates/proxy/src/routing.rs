//! Choosing the provider that a request goes to.
//!
//! The policy has the last word on a provider that it gives an address or a key. Otherwise a coding agent's request
//! goes where the agent would have sent it, and a sign-in goes to the service that takes it. An application's
//! client that had an address of its own keeps it.

use std::sync::Arc;

use axum::http::HeaderMap;
use parchin::Policy;
use parchin::model::ClientProvider;
use parchin_core::policy::Provider;

use crate::upstream::Upstream;
use crate::wire::{self, Vendor};
use crate::{ModelClient, Proxy, SetupError};

/// What a request's path says of its provider.
#[derive(Clone, Copy)]
pub(crate) enum Route<'a> {
    /// `/v1/`: that of the API's vendor.
    Vendor,
    /// `/providers/NAME/`.
    Named(&'a str),
    /// `/clients/CLIENT/NAME/`: one of a coding agent's own.
    Client { client: &'a str, name: &'a str },
}

/// Where a request goes.
pub(crate) struct Destination {
    pub upstream: Arc<Upstream>,
    /// Whether a flat-rate plan pays for it.
    pub is_subscription: bool,
}

impl<'a> Route<'a> {
    /// The route that `path` starts with, and the rest of it.
    pub fn split(path: &'a str) -> (Self, &'a str) {
        let named = || {
            let (name, rest) = path.strip_prefix("/providers/")?.split_once('/')?;
            Some((Self::Named(name), rest))
        };
        let of_client = || {
            let (client, rest) = path.strip_prefix("/clients/")?.split_once('/')?;
            let (name, rest) = rest.split_once('/')?;
            Some((Self::Client { client, name }, rest))
        };
        named().or_else(of_client).unwrap_or((Self::Vendor, path.trim_start_matches('/')))
    }
}

impl Proxy {
    /// Where a request for one of `vendor`'s APIs goes under `policy`.
    pub(crate) fn destination(
        &self,
        policy: &Policy,
        route: Route,
        vendor: &Vendor,
        headers: &HeaderMap,
        client: Option<&ModelClient>,
    ) -> Result<Destination, SetupError> {
        if let Some((name, own)) = client.map(|it| it.provider(policy)).transpose()?.flatten() {
            return Ok(Destination { upstream: self.connect(&name, own)?, is_subscription: false });
        }
        let sign_in = &vendor.sign_in;
        let (mut name, mut provider, sign_in_url) = match route {
            Route::Vendor => {
                let provider = self.provider(policy, vendor.name)?;
                let url = sign_in.base_url.filter(|_| provider.is_default(vendor.name));
                (vendor.name, provider, url.map(String::from))
            }
            Route::Named(name) => (name, self.provider(policy, name)?, None),
            Route::Client { client, name } => {
                let ClientProvider { base_url, sign_in_url } =
                    self.client_provider(client, name)?;
                let provider = match policy.providers.get(name).cloned() {
                    Some(written) if !written.is_default(name) => written,
                    written => Provider { base_url, ..written.unwrap_or_default() },
                };
                (name, provider, sign_in_url)
            }
        };
        let is_signed_in = (sign_in.is_used)(headers);
        if let Some(base_url) = sign_in_url.filter(|_| is_signed_in) {
            name = sign_in.provider;
            let usual = Provider { base_url, tools: provider.tools, ..Provider::default() };
            provider = policy.providers.get(name).cloned().unwrap_or(usual);
        }
        // Anyone can send a sign-in's headers, so they lift no cap where something else may pay.
        let takes_sign_ins = name == sign_in.provider || matches!(route, Route::Client { .. });
        let upstream = self.connect(name, provider)?;
        let is_subscription = is_signed_in && takes_sign_ins && !upstream.holds_key();
        Ok(Destination { upstream, is_subscription })
    }

    fn client_provider(&self, client: &str, name: &str) -> Result<ClientProvider, SetupError> {
        let is_word = client.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let found = match self.agent_routes.get() {
            Some(routes) => routes.providers.get(name).cloned(),
            None if is_word => self.guard.store().client_routes(client)?.providers.remove(name),
            None => None,
        };
        found.ok_or_else(|| SetupError::NotInstalled(wire::label(client)))
    }
}
