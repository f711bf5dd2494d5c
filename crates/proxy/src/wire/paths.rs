//! The paths of requests, as the different SDKs write them.
//!
//! OpenAI's and Anthropic's SDKs write what follows `/v1/`. The others write a path from the root of
//! the server, which may have a version of its own or none.

/// The starts of paths that begin at the root of the server, and whether what follows is the endpoint.
const ROOTS: [(&str, bool); 8] = [
    ("v1beta/", true),
    ("v1beta1/", true),
    ("v1alpha/", true),
    ("openai/v1/", true),
    ("openai/", true),
    ("api/", false),
    ("model/", false),
    ("upload/", false),
];

/// The path of an endpoint, without any version before it.
pub(crate) fn endpoint(path: &str) -> &str {
    let versions = ROOTS.iter().filter(|it| it.1);
    versions.fold(path, |path, (root, _)| path.strip_prefix(root).unwrap_or(path))
}

/// The path to ask a provider for, whose base URL has the path `base`.
pub(crate) fn join(base: &str, path: &str) -> String {
    let mut base = base.trim_end_matches('/');
    if let Some((root, _)) = ROOTS.iter().find(|(root, _)| path.starts_with(root)) {
        let mut versions = ["/v1", "/v1beta", "/v1beta1", "/v1alpha"].into_iter();
        base = versions.find_map(|version| base.strip_suffix(version)).unwrap_or(base);
        let first = root.split('/').next().unwrap_or_default();
        base = base.strip_suffix(&format!("/{first}")).unwrap_or(base);
    }
    format!("{base}/{path}")
}

/// A model's name in a path, with the escapes undone that SDKs use there.
pub(crate) fn unescaped(name: &str) -> String {
    name.replace("%2F", "/").replace("%3A", ":").replace("%40", "@")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_from_the_root_replaces_the_version_of_the_base() {
        for (base, path, joined, its_endpoint) in [
            ("/v1", "responses", "/v1/responses", "responses"),
            ("/team/v1", "v1beta/models", "/team/v1beta/models", "models"),
            ("/v1beta/openai", "embeddings", "/v1beta/openai/embeddings", "embeddings"),
            ("/v1", "v1beta/openai/embeddings", "/v1beta/openai/embeddings", "embeddings"),
            ("/v1", "openai/responses", "/openai/responses", "responses"),
            ("/openai/v1", "openai/deployments/d", "/openai/deployments/d", "deployments/d"),
            ("/openai", "openai/v1/responses", "/openai/v1/responses", "responses"),
            ("/v1", "api/chat", "/api/chat", "api/chat"),
            ("/v1", "model/m/invoke", "/model/m/invoke", "model/m/invoke"),
        ] {
            assert_eq!((&*join(base, path), endpoint(path)), (joined, its_endpoint));
        }
    }
}
