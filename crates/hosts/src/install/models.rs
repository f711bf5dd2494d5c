//! The part of an install that sends a host's model requests to the proxy.

use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::Result;
use parchin::Policy;
use parchin::model::{ClientProvider, ClientRoutes};
use parchin_core::money::AS_OF;
use parchin_core::policy::Provider;

use super::Install;
use crate::document::save;
use crate::routing::{Route, is_at};

impl Install {
    /// Plans to send the host's model requests to the proxy, if that `is_wanted` and possible. Where it would cost a
    /// feature, the person is asked whether they `accept` that.
    pub fn route_model_requests(
        &mut self,
        is_wanted: bool,
        accept: impl FnOnce(&str) -> Result<bool>,
    ) -> Result<()> {
        let Some(hooks) = &self.host.hooks else { return Ok(()) };
        let (file, title) = ((hooks.settings_file)(&self.roots), self.host.title);
        let Some(api) = &hooks.model_api else {
            self.notes.push(format!("In {title}, {}.", hooks.uncovered));
            return Ok(());
        };
        self.plan.restore_route(&file, api)?;
        if !is_wanted {
            return Ok(());
        }
        let settings = &self.plan.document(&file)?.value;
        let (mut route, provider) = match api.find(settings, &self.roots, Some(&self.proxy)) {
            Ok(found) => found,
            Err(why) => {
                self.notes.push(format!(
                    "{title}'s model requests stay as they are, and are not metered, because {why}."
                ));
                return Ok(());
            }
        };
        // The user has pointed it there by hand.
        if route.base_url.as_ref().is_some_and(|url| is_at(url, &self.proxy)) {
            return Ok(());
        }
        if let Some(loss) = route.loss {
            let offer = format!(
                "Behind the proxy, {loss}. Without it, the hooks and the sandbox still work, but model \
                 requests are not metered.\nUse the proxy?"
            );
            if !accept(&offer)? {
                self.notes.push(format!("{title}'s model requests stay as they are."));
                return Ok(());
            }
            self.notes
                .push(format!("Behind the proxy, {loss}. To leave the proxy out, add --no-proxy."));
        }
        for &(key, value) in api.proxy_settings {
            if self.plan.document(&file)?.get(key).is_null() {
                self.plan.set(&file, key, value.into())?;
            }
        }
        let (base_url, how) = if self.local_proxy().is_some() {
            let how = "The hooks start the proxy there, and it ends after the last session";
            (api.base_url(&self.proxy, self.host.id, &route.provider), how)
        } else {
            // A server elsewhere knows only its policy.
            route.provider = api.vendor.into();
            (
                format!("{}{}", self.proxy, api.path),
                "It cannot work unless `parchin serve` runs there",
            )
        };
        self.notes.push(format!("{title} will send its model requests to {}. {how}.", self.proxy));
        self.plan.set(&file, &route.key, base_url.into())?;
        self.route = Some((route, provider));
        Ok(())
    }

    /// The lines that name the host's own provider, if the policy `text` is to get them.
    pub(super) fn provider_lines(&self, text: &str) -> Result<Option<String>> {
        let Some((Route { provider: name, base_url: Some(_), .. }, provider)) = &self.route else {
            return Ok(None);
        };
        let policy: toml::Table = toml::from_str(text)?;
        let named = policy.get("providers").and_then(toml::Value::as_table);
        let is_local = self.local_proxy().is_some();
        // The local proxy finds the provider without them, so a person's own policy is left alone.
        if (is_local && !self.is_drafted) || named.is_some_and(|named| named.contains_key(name)) {
            return Ok(None);
        }
        let url = toml::Value::from(provider.base_url.as_str());
        let title = self.host.title;
        // A vendor's table would move every other program's requests too, and outlast a change of the host's settings.
        // And a policy adds `/v1` to an address that has no path.
        if is_local
            && (Provider::default_url(name).is_some() || provider.base_url.matches('/').count() < 3)
        {
            return Ok(Some(format!(
                "\n# {title} keeps its own address. To send every program in this project there:\n\
                 # [providers.{name}]\n# base_url = {url}\n"
            )));
        }
        let mut lines = format!(
            "\n# {title}'s own provider. A model with no listed price runs, and is shown as unpriced.\n\
             [providers.{name}]\nbase_url = {url}\n"
        );
        // A policy that names any provider has only those.
        let vendors = Provider::vendors().filter(|vendor| named.is_none() && vendor != name);
        lines.extend(vendors.map(|vendor| format!("\n[providers.{vendor}]\n")));
        Ok(Some(lines))
    }

    /// Notes where `policy` would not let the host's model work as it did.
    pub(super) fn note_model_trouble(&mut self, policy: &Policy) {
        let Some((Route { provider: name, model, .. }, own)) = &self.route else { return };
        let written = policy.providers.get(name).filter(|it| !it.is_default(name));
        if let Some(Provider { base_url, .. }) = written.filter(|it| it.base_url != own.base_url) {
            self.notes.push(format!(
                "In this project the policy sends requests for `{name}` to {base_url}, and not to {}.",
                own.base_url
            ));
        }
        let is_capped = policy.session.usd.or(policy.daily.usd).is_some()
            && !policy.providers.get(name).is_some_and(|it| it.free);
        let is_unpriced = |model: &&String| policy.prices.tariff(model, AS_OF).is_err();
        if let Some(model) = model.as_ref().filter(is_unpriced).filter(|_| is_capped) {
            self.notes.push(format!(
                "The policy caps dollars, and `{model}` has no price, so with an API key its requests will be \
                 refused. Give it one under `[prices]`, or remove the cap."
            ));
        }
    }

    /// Whether the proxy or the hooks have to be told something new.
    pub fn changes_routes(&mut self) -> Result<bool> {
        Ok(self.routes()? != self.store.client_routes(self.host.id)?)
    }

    /// Tells the proxy where to forward, and the hooks where to start it.
    pub(super) fn save_routes(&mut self) -> Result<()> {
        if self.changes_routes()? {
            let text = serde_json::to_string(&self.routes()?)?;
            save(&self.store.client_routes_file(self.host.id), &text)?;
        }
        Ok(())
    }

    fn routes(&mut self) -> Result<ClientRoutes> {
        let mut routes = self.store.client_routes(self.host.id)?;
        let Some(hooks) = &self.host.hooks else { return Ok(routes) };
        // Its telemetry may go there even if its requests do not.
        let settings = self.plan.document(&(hooks.settings_file)(&self.roots))?.value.to_string();
        routes.proxy =
            self.local_proxy().filter(|_| settings.contains(&format!("{}/", self.proxy)));
        let named = |(route, own): &(Route, ClientProvider)| (route.provider.clone(), own.clone());
        routes.providers.extend(self.route.as_ref().map(named));
        Ok(routes)
    }

    /// The proxy's address, if it is one at which a hook can start it.
    fn local_proxy(&self) -> Option<SocketAddr> {
        let address = self.proxy.strip_prefix("http://")?;
        let address = match address.starts_with("localhost:") {
            true => address.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6)?,
            false => address.parse().ok()?,
        };
        Some(address).filter(|it| it.ip().is_loopback())
    }
}
