//! Putting the proxy between a host and the provider that its own settings name.

use parchin::model::ClientProvider;
use parchin_core::policy::Provider;
use serde_json::Value;

use crate::configs::ConfigRoots;
use crate::hosts::Key;

/// How a host's model requests can be sent to the proxy.
pub struct ModelApi {
    /// The name in a policy of the provider that it uses unless it is told otherwise.
    pub vendor: &'static str,
    /// Where it sends them with these settings, or why they cannot pass through a proxy.
    pub route: fn(&Value, &ConfigRoots) -> Result<Route, String>,
    /// The variable that holds the base URL when its settings have none.
    pub base_url_variable: &'static str,
    /// How much of `/v1` belongs to its base URL: all or none.
    pub path: &'static str,
    /// Settings that it needs behind a proxy. A value that the user has set is kept.
    pub proxy_settings: &'static [(Key, &'static str)],
}

/// Where a host sends its model requests.
pub struct Route {
    /// The provider's name in a policy.
    pub provider: String,
    /// The key of the setting that holds the base URL.
    pub key: Vec<String>,
    /// That setting's value, if it has one.
    pub base_url: Option<String>,
    /// Where it sends a sign-in, if that is not where an API key goes.
    pub sign_in_url: Option<String>,
    /// The model, if its settings name one.
    pub model: Option<String>,
    /// What the user loses behind a proxy, as a clause.
    pub loss: Option<&'static str>,
}

impl ModelApi {
    /// The route with these `settings`, and the provider that the proxy must forward to; or why it cannot.
    /// `installed` is the address of a proxy that the environment may already name.
    pub fn find(
        &self,
        settings: &Value,
        roots: &ConfigRoots,
        installed: Option<&str>,
    ) -> Result<(Route, ClientProvider), String> {
        let mut route = (self.route)(settings, roots)?;
        let is_theirs =
            |url: &String| !url.is_empty() && !installed.is_some_and(|it| is_at(url, it));
        let inherited = || std::env::var(self.base_url_variable).ok().filter(is_theirs);
        route.base_url = route.base_url.or_else(inherited);
        let version = if self.path.is_empty() { "/v1" } else { "" };
        let base_url = match &route.base_url {
            Some(url) => format!("{}{version}", url.trim_end_matches('/')),
            None => Provider::default_url(self.vendor).unwrap_or_default().into(),
        };
        if !route
            .sign_in_url
            .iter()
            .chain([&base_url])
            .all(|it| Provider::is_valid(&route.provider, it))
        {
            return Err("its provider's name or address is not a plain one".into());
        }
        let provider = ClientProvider { base_url, sign_in_url: route.sign_in_url.clone() };
        Ok((route, provider))
    }

    /// The base URL by which `host` reaches its own `provider` through `proxy`.
    pub fn base_url(&self, proxy: &str, host: &str, provider: &str) -> String {
        format!("{proxy}/clients/{host}/{provider}{}", self.path)
    }
}

/// Whether `url` is `root` or a path under it.
pub fn is_at(url: &str, root: &str) -> bool {
    url.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A setting's text, unless it is empty.
pub fn text(setting: &Value) -> Option<String> {
    setting.as_str().filter(|text| !text.is_empty()).map(String::from)
}
