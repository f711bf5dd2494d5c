//! The proxy of an agent that is in the sandbox as a whole.
//!
//! Any program in there can send a request, so a request names neither its session nor its caller, and nothing in
//! it counts as a person's word. The providers' keys stay in this process.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::sync::Arc;

use axum::Router;
use axum::routing::any;
use parchin::model::AgentSandbox;
use parchin::{Guard, Policy};
use parchin_core::policy::Provider;

use crate::sdks::{self, Sdk};
use crate::{AgentProxy, SetupError, door, inherit_address, variable, wire};

/// What the agent has in place of a key, since an SDK wants one.
const HELD: &str = "held-by-parchin";

impl AgentProxy {
    /// The proxy for the agent in `sandbox`, all of whose requests are in `session`.
    pub fn for_sandbox(
        guard: &Arc<Guard>,
        session: &str,
        observe: bool,
        sandbox: Arc<dyn AgentSandbox>,
    ) -> Result<Self, SetupError> {
        Self::with(guard, Some(session), observe, Some(sandbox))
    }

    /// The routes to serve inside the sandbox. They need no secret path, since nothing else can connect. The metrics
    /// and the receiver of logs are left out, because they reach beyond the session.
    pub fn sandbox_router(&self) -> Router {
        // Some SDKs take Anthropic's base URL to end in `/v1`, and so leave that out.
        let paths = ["/v1/{*path}", "/providers/{*path}", "/messages"];
        let routes =
            paths.into_iter().fold(Router::new(), |all, it| all.route(it, any(door::enter)));
        routes.with_state(Arc::clone(&self.proxy))
    }

    /// The variables that point the agent's SDKs at `base`, and that stand in for the keys.
    pub fn sandbox_variables(&self, session: &str, base: &str) -> Vec<(String, OsString)> {
        let (command, policy) =
            (self.command(&[String::new()], session, base), self.guard.policy());
        let usual =
            command.get_envs().filter_map(|(name, it)| Some((name.to_str()?.into(), it?.into())));
        let held = names(&policy).filter_map(|name| provider(&policy, name).ok()?.api_key_env);
        usual.chain(held.map(|name| (name, HELD.into()))).collect()
    }

    /// The base URLs that the sandbox is not to reach by itself: the providers', and their vendors'.
    pub fn provider_urls(&self) -> Vec<String> {
        let policy = self.guard.policy();
        let in_use = names(&policy).filter_map(|name| Some(provider(&policy, name).ok()?.base_url));
        let written = policy.providers.values().map(|it| it.base_url.clone());
        let vendors = ["gemini", "vertex"].into_iter().filter_map(Provider::usual_url);
        in_use.chain(written).chain(vendors.map(String::from)).collect()
    }
}

fn names(policy: &Policy) -> impl Iterator<Item = &str> {
    let names =
        policy.providers.keys().map(String::as_str).chain(Sdk::all().map(|sdk| sdk.provider));
    names.collect::<BTreeSet<_>>().into_iter()
}

/// The provider `name` as the sandbox has it. The agent does not get its usual variable, so the proxy holds that key.
///
/// Where the policy names no providers, a vendor is one only if the user has set its key or its address. Otherwise a
/// program could bring a key of its own, and upload the project to a stranger's account.
pub(crate) fn provider(policy: &Policy, name: &str) -> Result<Provider, SetupError> {
    let usual = sdks::provider(policy, name);
    let usual = usual.ok_or_else(|| SetupError::NoProvider(wire::label(name)))?;
    let (mut provider, key) = (usual.clone(), sdks::key_variable(name));
    inherit_address(name, &mut provider);
    let has_address = provider != usual || Sdk::of(name).and_then(Sdk::set_address).is_some();
    if provider.api_key_env.is_none() && variable("", &key).is_ok() {
        provider.api_key_env = Some(key);
    } else if !has_address && !policy.names_providers {
        return Err(SetupError::NoKey(key));
    }
    Ok(provider)
}

#[cfg(test)]
mod tests {
    use parchin_core::policy::Folders;

    use super::*;

    #[test]
    fn a_provider_with_no_key_is_there_only_if_the_user_has_named_it() {
        let text = "version = 1\nproviders.keyless.base_url = 'http://models.example'";
        let mut policy = Policy::parse(text, Folders::default(), None).unwrap();
        assert_eq!(provider(&policy, "keyless").unwrap().api_key_env, None);
        assert!(matches!(provider(&policy, "gemini"), Err(SetupError::NoProvider(_))));

        policy.names_providers = false;
        assert!(matches!(provider(&policy, "keyless"), Err(SetupError::NoKey(_))));
    }
}
