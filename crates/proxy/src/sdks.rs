//! The SDKs of providers other than OpenAI and Anthropic: the variables that point them at the proxy, and where they
//! would have gone otherwise.

use parchin::Policy;
use parchin_core::policy::Provider;
use reqwest::Url;

use crate::variable;

/// What the SDKs of one provider read from their environment.
pub(crate) struct Sdk {
    /// The provider's name.
    pub provider: &'static str,
    /// The variables that take an address, each with what it needs after `/providers/NAME`.
    addresses: &'static [(&'static str, &'static str)],
    /// The variables that take a key. The first that is set counts.
    keys: &'static [&'static str],
    /// The provider's address, from what one of the `addresses` holds, if any is set.
    base_url: fn(Option<&str>) -> Option<String>,
}

/// Google's SDK drops the project and the whole path from a Vertex URL, unless its base URL ends like this.
pub(crate) const LIKE_VERTEX: &str = "aiplatform.googleapis.com";

static ALL: [Sdk; 5] = [
    Sdk {
        provider: "gemini",
        addresses: &[("GOOGLE_GEMINI_BASE_URL", "")],
        keys: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        base_url: |set| set.map(versioned).or(Provider::usual_url("gemini").map(String::from)),
    },
    Sdk {
        provider: "vertex",
        addresses: &[("GOOGLE_VERTEX_BASE_URL", LIKE_VERTEX), ("ANTHROPIC_VERTEX_BASE_URL", "v1")],
        keys: &["GOOGLE_API_KEY"],
        base_url: |set| set.map(versioned).or(Provider::usual_url("vertex").map(String::from)),
    },
    Sdk {
        provider: "azure",
        addresses: &[("AZURE_OPENAI_ENDPOINT", "")],
        keys: &["AZURE_OPENAI_API_KEY"],
        base_url: |set| set.map(String::from),
    },
    Sdk {
        provider: "bedrock",
        addresses: &[("ANTHROPIC_BEDROCK_BASE_URL", "")],
        keys: &[BEDROCK_KEY],
        base_url: |set| set.map(String::from).or_else(bedrock_url),
    },
    Sdk {
        provider: "ollama",
        addresses: &[("OLLAMA_HOST", "")],
        keys: &["OLLAMA_API_KEY"],
        base_url: |set| set.map_or(Provider::usual_url("ollama").map(String::from), ollama_url),
    },
];

const BEDROCK_KEY: &str = "AWS_BEARER_TOKEN_BEDROCK";

impl Sdk {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        ALL.iter()
    }

    pub fn of(provider: &str) -> Option<&'static Self> {
        Self::all().find(|sdk| sdk.provider == provider)
    }

    /// The address that the user has set.
    pub fn set_address(&self) -> Option<String> {
        self.addresses.iter().find_map(|(name, _)| variable("", name).ok())
    }

    /// The address that an agent would have used.
    pub fn inherited_url(&self) -> Option<String> {
        (self.base_url)(self.set_address().as_deref().map(|url| url.trim_end_matches('/')))
    }
}

/// The provider `name` as an agent's proxy has it: the policy's, or where that names none, the one that the agent
/// would have used.
pub(crate) fn provider(policy: &Policy, name: &str) -> Option<Provider> {
    let written = policy.providers.get(name).cloned();
    let Some(base_url) = Sdk::of(name).and_then(Sdk::inherited_url) else { return written };
    match written {
        Some(it) if it.api_key_env.is_some() || Provider::usual_url(name) != Some(&it.base_url) => {
            Some(it)
        }
        None if policy.names_providers => None,
        usual => Some(Provider { base_url, ..usual.unwrap_or_default() }),
    }
}

/// The variable in which the SDKs of `provider` look for a key.
pub(crate) fn key_variable(provider: &str) -> String {
    let keys = Sdk::of(provider).map_or(&[][..], |sdk| sdk.keys);
    let name = keys.iter().find(|name| variable("", name).is_ok()).or(keys.first());
    name.map_or_else(|| format!("{}_API_KEY", provider.to_uppercase()), |name| (*name).into())
}

/// The variables that point the SDKs at the proxy at `base`. One whose provider the policy leaves out is pointed
/// there too, to be refused. One that has nowhere to go is not, since programs take its variable for a choice.
pub(crate) fn variables(
    policy: &Policy,
    base: &str,
    is_sandboxed: bool,
) -> Vec<(&'static str, String)> {
    let is_used =
        |sdk: &&Sdk| policy.providers.contains_key(sdk.provider) || sdk.inherited_url().is_some();
    let mut all = Vec::new();
    for Sdk { provider, addresses, .. } in Sdk::all().filter(is_used) {
        let url = |end| format!("{base}/providers/{provider}/{end}").trim_end_matches('/').into();
        all.extend(addresses.iter().map(|(name, end)| (*name, url(end))));
    }
    let holds_key = policy.providers.get("gemini").is_some_and(|it| it.api_key_env.is_some());
    if holds_key || is_sandboxed || variable("", "GEMINI_API_KEY").is_ok() {
        // Gemini CLI would otherwise want a sign-in, or take the address for a gateway's and stop.
        all.push(("GEMINI_CLI_AUTH_OVERRIDE", "gemini-api-key".into()));
    }
    all
}

/// Vertex has a host for each location, which its SDKs choose only when they are given no address.
pub(crate) fn vertex_host(base: &Url, path: &str) -> Option<String> {
    let location = path.split_once("/locations/")?.1.split('/').next()?;
    let is_word = location.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    match location {
        _ if base.host_str() != Some(LIKE_VERTEX) || !is_word => None,
        "global" => None,
        "us" | "eu" => Some(format!("aiplatform.{location}.rep.googleapis.com")),
        _ => Some(format!("{location}-{LIKE_VERTEX}")),
    }
}

fn versioned(url: &str) -> String {
    format!("{}/v1", url.trim_end_matches("/v1"))
}

/// Without an API key the SDK signs its requests for one address, and they cannot be sent on to another.
fn bedrock_url() -> Option<String> {
    variable("", BEDROCK_KEY).ok()?;
    let region =
        ["AWS_REGION", "AWS_DEFAULT_REGION"].iter().find_map(|it| variable("", it).ok())?;
    Some(format!("https://bedrock-runtime.{region}.amazonaws.com"))
}

/// `OLLAMA_HOST` may lack a scheme, and then a port or a host. It may also be the address that the server listens on.
fn ollama_url(host: &str) -> Option<String> {
    let (has_scheme, local) =
        (host.contains("://"), if host.starts_with(':') { "127.0.0.1" } else { "" });
    let mut url =
        Url::parse(&if has_scheme { host.into() } else { format!("http://{local}{host}") }).ok()?;
    if !has_scheme && url.port().is_none() && !host.ends_with(":80") {
        url.set_port(Some(11_434)).ok()?;
    }
    if url.host_str() == Some("0.0.0.0") {
        url.set_host(Some("127.0.0.1")).ok()?;
    }
    Some(versioned(url.as_str().trim_end_matches('/')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ollama_s_host_is_read_as_its_sdk_reads_it() {
        for (host, url) in [
            ("0.0.0.0", "http://127.0.0.1:11434/v1"),
            (":9000", "http://127.0.0.1:9000/v1"),
            ("box.example:9000/llm", "http://box.example:9000/llm/v1"),
            ("https://box.example", "https://box.example/v1"),
        ] {
            assert_eq!(ollama_url(host).unwrap(), url);
        }
    }

    #[test]
    fn only_vertex_s_own_address_follows_the_location() {
        let host = |base, location| {
            vertex_host(&Url::parse(base).unwrap(), &format!("projects/p/locations/{location}/x"))
        };
        let usual = Provider::usual_url("vertex").unwrap();
        assert_eq!(host(usual, "us-east5").unwrap(), "us-east5-aiplatform.googleapis.com");
        assert_eq!(host(usual, "eu").unwrap(), "aiplatform.eu.rep.googleapis.com");
        assert_eq!(host(usual, "global"), None);
        assert_eq!(host(usual, "a.example@b"), None);
        assert_eq!(host("https://gateway.example/v1", "us-east5"), None);
    }
}
