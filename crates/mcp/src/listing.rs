//! Listings, and finding the server that a name or URI belongs to.
//!
//! A listing shows only what the caller may use, and every description in it has been screened.

use std::collections::HashMap;
use std::sync::Arc;

use parchin::{Purpose, Schema, Venue};
use parchin_core::json::{self, to_raw};
use parchin_core::policy::{PAGER, REQUESTS, WIRE_PAGER};
use parchin_core::visible;
use serde_json::{Value, json};

use crate::client::Exchange;
use crate::headers::Mirrors;
use crate::server::{Connection, Upstream};
use crate::wire::{Failure, Object, Raw, Reply};
use crate::{Gateway, lock, notice};

/// A tool's definition and a server's instructions reach the model, and are charged to no budget.
pub(crate) const MAX_DESCRIPTION_BYTES: usize = 128 * 1024;
/// All of a server's tools are pinned in one transaction, which other calls wait for.
const MAX_TOOLS: usize = 2_000;

/// A server's tools.
pub(crate) struct Catalogue {
    /// The listing as it came, to tell whether the next one differs.
    source: Vec<Raw>,
    /// Each tool's own name and screened definition, in the server's order.
    definitions: Vec<(String, Object)>,
    pub schemas: HashMap<String, Schemas>,
}

#[derive(Clone)]
pub(crate) struct Schemas {
    pub input: Option<Arc<Schema>>,
    pub output: Option<Arc<Schema>>,
    pub mirrors: Arc<Mirrors>,
}

/// A server that is up.
pub(crate) type Route = (Arc<Upstream>, Arc<Connection>);

impl Gateway {
    pub(crate) async fn list_tools(self: &Arc<Self>, exchange: &Exchange) -> Reply {
        let catalogues = self.gather(exchange, |gateway, upstream, connection| async move {
            gateway.refresh_catalogue(&upstream, &connection).await
        });
        let (mut tools, mut seen) = (Vec::new(), std::collections::HashSet::new());
        for (upstream, catalogue) in catalogues.await? {
            for (name, definition) in &catalogue.definitions {
                let wire_name = upstream.server.wire_name(name);
                if self.offers(exchange, &upstream, name, Value::Null)
                    && seen.insert(wire_name.clone())
                {
                    let mut definition = definition.clone();
                    definition.set("name", &wire_name);
                    tools.push(definition);
                }
            }
        }
        self.list_shell(exchange, &mut tools);
        let has_requests = |upstream: &Arc<Upstream>| {
            REQUESTS[..2].iter().any(|name| self.offers(exchange, upstream, name, Value::Null))
        };
        if !tools.is_empty() || self.upstreams.iter().any(has_requests) {
            tools.push(Object::of(&json!({
                "name": WIRE_PAGER,
                "description": parchin::PAGER_DESCRIPTION,
                "inputSchema": parchin::pager_schema(),
                "annotations": {"readOnlyHint": true, "openWorldHint": false},
            })));
        }
        Ok(listing("tools", &tools))
    }

    /// Lists the resources, resource templates or prompts, which results hold under `key`.
    pub(crate) async fn list(self: &Arc<Self>, exchange: &Exchange, key: &'static str) -> Reply {
        let mut shown = Vec::new();
        for (upstream, items) in
            self.gather(exchange, move |_, _, server| items(server, key)).await?
        {
            for item in items {
                let Some(fields) = Object::parse(&item) else { continue };
                let (request, args) = match key {
                    "prompts" => ("prompts/get", json!({"name": fields.raw("name")})),
                    "resources" => ("resources/read", json!({"uri": fields.raw("uri")})),
                    _ => ("resources/read", Value::Null),
                };
                if self.offers(exchange, &upstream, request, args) {
                    let mut item = self.screen_object(&upstream, key, Purpose::Guidance, item)?;
                    if let Some(name) = item.get::<String>("name").filter(|_| key == "prompts") {
                        item.set("name", &upstream.server.wire_name(&name));
                    }
                    shown.push(item);
                }
            }
        }
        Ok(listing(key, &shown))
    }

    /// Whether the caller may use the server's tool or request `name`, with `args` unless null.
    pub(crate) fn offers(
        &self,
        exchange: &Exchange,
        upstream: &Upstream,
        name: &str,
        args: Value,
    ) -> bool {
        let call = exchange.call(upstream.server.policy_name(name), args.into());
        self.guard.offers(&call, Venue { schema: None, folders: &upstream.folders() })
    }

    /// The server that has the tool `wire_name`, with the tool's own name and its schemas.
    pub(crate) async fn find_tool(
        &self,
        exchange: &Exchange,
        wire_name: &str,
    ) -> Result<Option<(Route, String, Schemas)>, String> {
        let mut problem = None;
        for (upstream, name) in self.candidates(wire_name) {
            let found = async {
                let route = self.connect(upstream, &exchange.client, &exchange.hello).await?;
                let known = lock(&route.1.catalogue).clone();
                let catalogue = match known.filter(|known| known.schemas.contains_key(name)) {
                    Some(known) => known,
                    None => (self.refresh_catalogue(&route.0, &route.1).await)
                        .map_err(|reason| upstream.unavailable(&reason))?,
                };
                Ok(catalogue.schemas.get(name).map(|schemas| (route, name.into(), schemas.clone())))
            };
            match found.await {
                Ok(None) => {}
                Err(reason) => problem = Some(reason),
                found => return found,
            }
        }
        problem.map_or(Ok(None), Err)
    }

    /// The server that has the prompt `wire_name`, and the prompt's own name.
    pub(crate) async fn find_prompt(
        &self,
        exchange: &Exchange,
        wire_name: &str,
    ) -> Result<(Route, String), Failure> {
        let candidates = self.candidates(wire_name);
        for (upstream, name) in &candidates {
            let route = self.connect(upstream, &exchange.client, &exchange.hello).await;
            let route = route.map_err(|reason| Failure::internal(&reason))?;
            if candidates.len() == 1 || lists(&route.1, "prompts", "name", |n| n == *name).await {
                return Ok((route, (*name).into()));
            }
        }
        Err(Failure::bad_params(&format!(
            "no server has the prompt `{}`",
            visible::excerpt(wire_name)
        )))
    }

    /// The server that has the resource or template `uri`.
    pub(crate) async fn find_resource(
        self: &Arc<Self>,
        exchange: &Exchange,
        uri: &str,
    ) -> Result<Route, Failure> {
        let mut routes = self.gather(exchange, |_, _, connection| async { Ok(connection) }).await?;
        routes.retain(|(_, connection)| connection.capability("resources").is_object());
        let fits = |template: &str| uri.starts_with(template.split('{').next().unwrap_or(template));
        for (key, field) in [("resources", "uri"), ("resourceTemplates", "uriTemplate")] {
            for route in &routes {
                let is_it =
                    |listed: &str| if key == "resources" { listed == uri } else { fits(listed) };
                if routes.len() == 1 || lists(&route.1, key, field, is_it).await {
                    return Ok(route.clone());
                }
            }
        }
        Err(Failure::bad_params(&format!("no server has the resource `{}`", visible::excerpt(uri))))
    }

    /// The servers that `wire_name` might belong to, each with its own name for it. A prefix
    /// settles the matter, so that a server with bare names cannot pose as another.
    pub(crate) fn candidates<'a>(
        &'a self,
        wire_name: &'a str,
    ) -> Vec<(&'a Arc<Upstream>, &'a str)> {
        let named = self.upstreams.iter().filter_map(|u| Some((u, u.server.own_name(wire_name)?)));
        let (prefixed, bare): (Vec<_>, _) = named.partition(|(upstream, _)| upstream.server.prefix);
        if prefixed.is_empty() { bare } else { prefixed }
    }

    async fn refresh_catalogue(
        &self,
        upstream: &Upstream,
        connection: &Arc<Connection>,
    ) -> Result<Arc<Catalogue>, String> {
        let source = items(Arc::clone(connection), "tools").await?;
        if source.len() > MAX_TOOLS {
            return Err(format!("it lists more than {MAX_TOOLS} tools"));
        }
        let known = lock(&connection.catalogue).clone();
        let texts = source.iter().map(|raw| raw.get());
        if let Some(known) =
            known.filter(|known| known.source.iter().map(|raw| raw.get()).eq(texts))
        {
            return Ok(known);
        }
        let (mut definitions, mut schemas) = (Vec::new(), HashMap::new());
        for raw in &source {
            let tool = Object::parse(raw).unwrap_or_default();
            let Some(name) = tool.get::<String>("name") else { continue };
            if self.is_taken(upstream, &name) || schemas.contains_key(&name) {
                notice(&format!("left out `{name}` of `{}`: the name is taken", upstream.name()));
                continue;
            }
            let what = format!("the tool `{}`", visible::excerpt(&name));
            if raw.get().len() > MAX_DESCRIPTION_BYTES {
                notice(&too_wordy(&what, upstream));
                continue;
            }
            let mirrors = Mirrors::of(&tool.get("inputSchema").unwrap_or_default());
            if mirrors.is_none() && connection.is_modern && upstream.server.remote.is_some() {
                notice(&format!(
                    "left out `{name}` of `{}`: its `x-mcp-header` is not valid",
                    upstream.name()
                ));
                continue;
            }
            let definition = self.screen_object(upstream, &what, Purpose::Guidance, raw.clone());
            definitions.push((name.clone(), definition.map_err(|f| f.message().to_owned())?));
            let schema =
                |key| tool.get(key).filter(Value::is_object).map(Schema::new).map(Arc::new);
            schemas.insert(
                name,
                Schemas {
                    input: schema("inputSchema"),
                    output: schema("outputSchema"),
                    mirrors: Arc::new(mirrors.unwrap_or_default()),
                },
            );
        }
        self.pin(upstream, &source).map_err(|error| error.to_string())?;
        let policy = self.guard.policy();
        let names = definitions.iter().map(|(name, _)| upstream.server.policy_name(name));
        let undeclared: Vec<_> = names.filter(|name| policy.tool(name).is_none()).collect();
        if !undeclared.is_empty() {
            notice(&format!(
                "these tools are hidden until the policy declares them, as in [tools.{:?}] effect = \
                 \"read\": {}",
                undeclared[0],
                undeclared.join(", ")
            ));
        }
        let catalogue = Arc::new(Catalogue { source, definitions, schemas });
        Ok(Arc::clone(lock(&connection.catalogue).insert(catalogue)))
    }

    fn pin(&self, upstream: &Upstream, tools: &[Raw]) -> parchin::Result<()> {
        let tools = tools.iter().filter(|raw| raw.get().len() <= MAX_DESCRIPTION_BYTES);
        let tools: Vec<_> = tools.filter_map(|raw| json::parse(raw.get()).ok()).collect();
        for tool in self.guard.note_definitions(&upstream.server, &tools, None)? {
            notice(&format!("`{tool}` has changed, and is withheld until you run `parchin pins`"));
        }
        Ok(())
    }

    /// Whether a tool of this name would be judged by a declaration that is meant for another.
    fn is_taken(&self, upstream: &Upstream, name: &str) -> bool {
        let others = self.upstreams.iter().map(|other| &other.server).filter(|other| other.prefix);
        let mut prefixes = others.flat_map(|other| [other.policy_name(""), other.wire_name("")]);
        REQUESTS.iter().any(|request| name.ends_with(request))
            || (!upstream.server.prefix
                && ([PAGER, WIRE_PAGER].contains(&name) || prefixes.any(|p| name.starts_with(&p))))
    }
}

/// What to say about `what`, which is over [`MAX_DESCRIPTION_BYTES`].
pub(crate) fn too_wordy(what: &str, upstream: &Upstream) -> String {
    let (name, limit) = (upstream.name(), MAX_DESCRIPTION_BYTES >> 10);
    format!("left out {what} of `{name}`: over the limit of {limit} KB")
}

/// A server's listing of `key`, which is empty if it lacks the capability.
pub(crate) async fn items(connection: Arc<Connection>, key: &str) -> Result<Vec<Raw>, String> {
    let (capability, method) = match key {
        "resourceTemplates" => ("resources", "resources/templates/list".into()),
        _ => (key, format!("{key}/list")),
    };
    match connection.capability(capability) {
        Value::Null => Ok(Vec::new()),
        _ => connection.list(&method, key).await,
    }
}

/// Whether the server lists something under `key` whose `field` passes `test`.
async fn lists(
    connection: &Arc<Connection>,
    key: &str,
    field: &str,
    test: impl Fn(&str) -> bool,
) -> bool {
    let items = items(Arc::clone(connection), key).await.unwrap_or_default();
    items
        .iter()
        .filter_map(|item| Object::parse(item)?.get::<String>(field))
        .any(|text| test(&text))
}

fn listing(key: &str, items: &[Object]) -> Raw {
    let mut result = Object::default();
    result.set(key, &items);
    to_raw(&result)
}
