//! The policy's say on model requests: where they go, what they may cost, and where traces go.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::Policy;
use super::error::Mistake;
use super::file::{Effect, Session, ToolEntry};
use crate::money::Usd;
use crate::money::reserve::Limits;

/// A model API that the proxy forwards to.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Provider {
    /// What an SDK would be given as its base URL. Default for `openai`, `anthropic`, `gemini`, `vertex`
    /// and `ollama`: theirs.
    pub base_url: String,
    /// The variable that holds its key. parchin then adds the key, and callers need a token.
    pub api_key_env: Option<String>,
    /// Whether the model's tool calls are judged, or only recorded.
    pub tools: ToolCalls,
    /// Send requests that name no tier as flex, and as standard if flex has no capacity.
    pub flex: bool,
    /// Every model there costs nothing, as on a server of your own.
    pub free: bool,
    /// Endpoints that parchin cannot read and is to pass on all the same, such as "batches". `*` stands for any text.
    pub unguarded: Vec<String>,
}

/// What the proxy does about the tool calls in a reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ToolCalls {
    /// They go through the gates.
    #[default]
    Enforce,
    /// They are only recorded.
    Observe,
}

/// What one caller may spend on models in a day (UTC), over all sessions.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Daily {
    /// US dollars.
    pub usd: Option<Usd>,
    /// Tokens, in and out.
    pub model_tokens: Option<u64>,
    /// Requests.
    pub model_requests: Option<u64>,
    /// What each of a caller's end users may spend of that.
    pub user: DailyUser,
}

/// What one end user of a service may spend in a day. Requests that name no user count as one user's.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DailyUser {
    /// US dollars.
    pub usd: Option<Usd>,
    /// Tokens, in and out.
    pub model_tokens: Option<u64>,
    /// Requests.
    pub model_requests: Option<u64>,
}

/// Where `parchin serve` sends spans.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Traces {
    /// An OTLP/HTTP collector, such as "http://localhost:4318". Default: they stay here.
    pub otlp_endpoint: Option<String>,
    /// The variable that holds headers for it, as `name=value,name=value`.
    pub headers_env: Option<String>,
}

impl Policy {
    /// Declares every tool that nothing else does as a read, to judge a call that only passes on a conversation or an
    /// answer. An answer may speak of any file or address.
    pub fn add_framework_tools(&mut self) {
        let entry = ToolEntry { effect: Some(Effect::Read), ..ToolEntry::default() };
        self.layers.fall_back_on(entry);
    }
}

impl Session {
    /// The session's limits on model requests.
    pub fn limits(&self) -> Limits {
        Limits { usd: self.usd, tokens: self.model_tokens, requests: self.model_requests }
    }
}

impl Daily {
    /// The day's limits on model requests.
    pub fn limits(&self) -> Limits {
        Limits { usd: self.usd, tokens: self.model_tokens, requests: self.model_requests }
    }
}

impl DailyUser {
    /// One user's limits on model requests.
    pub fn limits(&self) -> Limits {
        Limits { usd: self.usd, tokens: self.model_tokens, requests: self.model_requests }
    }
}

impl Traces {
    pub(super) fn checked(self) -> Result<Self, Mistake> {
        let endpoint = self.otlp_endpoint.as_deref().map(web_address).transpose();
        endpoint.map_err(|mistake| mistake.under(&["traces", "otlp_endpoint"]))?;
        Ok(self)
    }
}

const VENDORS: [(&str, &str); 2] =
    [("openai", "https://api.openai.com/v1"), ("anthropic", "https://api.anthropic.com/v1")];

/// The providers that need no address either, but that a policy has only if it names them.
const OTHERS: [(&str, &str); 3] = [
    ("gemini", "https://generativelanguage.googleapis.com/v1"),
    ("vertex", "https://aiplatform.googleapis.com/v1"),
    ("ollama", "http://127.0.0.1:11434/v1"),
];

/// The providers, each with a base URL to which an API's path can be added. A policy that names
/// none has the two vendors; one that names any has only those.
pub(super) fn providers(
    mut written: BTreeMap<String, Provider>,
) -> Result<BTreeMap<String, Provider>, Mistake> {
    if written.is_empty() {
        written.extend(VENDORS.map(|(name, _)| (name.to_owned(), Provider::default())));
    }
    for (name, provider) in &mut written {
        provider.complete(name).map_err(|mistake| mistake.under(&["providers", name]))?;
    }
    Ok(written)
}

impl Provider {
    /// The names of the providers that need no address.
    pub fn vendors() -> impl Iterator<Item = &'static str> {
        VENDORS.iter().map(|(name, _)| *name)
    }

    /// The address of the provider `name`, if it is one of those.
    pub fn default_url(name: &str) -> Option<&'static str> {
        VENDORS.iter().find(|(vendor, _)| *vendor == name).map(|(_, url)| *url)
    }

    /// Whether it is the vendor `name`, with neither another address nor a key from the policy.
    pub fn is_default(&self, name: &str) -> bool {
        Self::default_url(name) == Some(&self.base_url) && self.api_key_env.is_none()
    }

    /// Whether a policy could have a provider of this name at this address.
    pub fn is_valid(name: &str, base_url: &str) -> bool {
        // A URL parser drops line breaks, which would end a comment.
        !base_url.contains(char::is_control)
            && Self { base_url: base_url.into(), ..Self::default() }.complete(name).is_ok()
    }

    /// The address that the provider `name` has if the policy gives it none.
    pub fn usual_url(name: &str) -> Option<&'static str> {
        VENDORS.iter().chain(&OTHERS).find(|(known, _)| *known == name).map(|(_, url)| *url)
    }

    fn complete(&mut self, name: &str) -> Result<(), Mistake> {
        let is_word = |text: &str, also: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || also.contains(c))
        };
        if !is_word(name, "-_") {
            let cause = format!("`{name}` cannot be part of a URL");
            return Err(Mistake::new(cause, "use letters, digits, `-` and `_`"));
        }
        if self.api_key_env.as_ref().is_some_and(|variable| !is_word(variable, "_")) {
            let fix = "give the variable's name, such as \"OPENAI_API_KEY\", and never the key";
            return Err(Mistake::new("this is not a variable's name", fix).under(&["api_key_env"]));
        }
        if self.base_url.is_empty() {
            let Some(url) = Self::usual_url(name) else {
                let cause = format!("the provider `{name}` has no address");
                return Err(Mistake::new(cause, r#"add `base_url = "http://localhost:8080/v1"`"#));
            };
            self.base_url = url.into();
        }
        let mut url = web_address(&self.base_url).map_err(|m| m.under(&["base_url"]))?;
        let path = url.path().trim_end_matches('/').to_owned();
        // Anthropic's SDKs add the version themselves, so its base URLs are written without.
        let lacks_version = path.is_empty() || (name == "anthropic" && !path.ends_with("/v1"));
        url.set_path(&if lacks_version { path + "/v1" } else { path });
        self.base_url = url.into();
        Ok(())
    }
}

fn web_address(text: &str) -> Result<Url, Mistake> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let fix = "write it in full, from `http://` or `https://` to the end of the path";
    let url = url.ok_or_else(|| Mistake::new("this is not a web address", fix))?;
    if url.password().or(url.query()).or(url.fragment()).is_some() || !url.username().is_empty() {
        return Err(Mistake::new("the address has a password, a query or a fragment", fix));
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use crate::Policy;
    use crate::policy::Folders;

    fn urls(text: &str) -> Result<Vec<String>, String> {
        let policy = Policy::parse(&format!("version = 1\n{text}"), Folders::default(), None);
        let providers = policy.map_err(|error| error.to_string())?.providers;
        Ok(providers.into_values().map(|provider| provider.base_url).collect())
    }

    #[test]
    fn a_base_url_works_with_or_without_its_version() {
        for written in ["http://h:1", "http://h:1/", "http://h:1/v1", "http://h:1/v1/"] {
            let text = format!("providers.openai.base_url = '{written}'");
            assert_eq!(urls(&text).unwrap(), ["http://h:1/v1"]);
        }
        assert_eq!(urls("providers.anthropic.base_url = 'http://h/a'").unwrap(), ["http://h/a/v1"]);
        assert_eq!(urls("providers.other.base_url = 'http://h/a'").unwrap(), ["http://h/a"]);
        assert_eq!(urls("").unwrap().len(), 2);
    }

    #[test]
    fn mistakes_are_named() {
        assert!(
            urls("providers.openai.base_url = 'localhost:1'").unwrap_err().contains("web address")
        );
        assert!(urls("providers.local.free = true").unwrap_err().contains("no address"));
        assert!(urls("session.usd = -1").unwrap_err().contains("between 0"));
    }
}
