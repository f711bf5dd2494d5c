//! Telling clients that a list or a resource has changed.
//!
//! A legacy client hears of every list change and subscribes to resources one by one. A modern one
//! keeps a `subscriptions/listen` request open. Servers are asked in their own era, and asked again
//! after a restart. Only the method and a URI that the client chose are passed on.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use parchin_core::json::to_raw;
use serde_json::{Value, json};

use crate::client::{Client, Exchange};
use crate::server::{Connection, Sent, Upstream};
use crate::wire::{Failure, Message, Object, Reply};
use crate::{Gateway, era, lock};

/// Each list's flag in a modern filter, and its notification.
const LISTS: [(&str, &str); 3] = [
    ("toolsListChanged", "notifications/tools/list_changed"),
    ("promptsListChanged", "notifications/prompts/list_changed"),
    ("resourcesListChanged", "notifications/resources/list_changed"),
];
const UPDATED: &str = "notifications/resources/updated";
const URIS: &str = "resourceSubscriptions";

#[derive(Default)]
pub(crate) struct Subscriptions {
    listeners: Mutex<Vec<Listener>>,
    /// What servers have been asked to report, each with the request that keeps it reporting.
    watches: Mutex<HashMap<Watch, Option<Sent>>>,
}

/// An upstream's key, and a URI or `None` for its lists.
type Watch = (String, Option<String>);

struct Listener {
    client: Arc<Client>,
    /// A modern client's open request.
    exchange: Option<Arc<Exchange>>,
    /// The notifications that it wants.
    methods: Vec<&'static str>,
    /// The server and URI of the one resource that it wants them about.
    resource: Option<(String, String)>,
}

impl Gateway {
    pub(crate) async fn listen(
        self: &Arc<Self>,
        exchange: &Arc<Exchange>,
        params: &Object,
    ) -> Reply {
        let wanted: Value = params.get("notifications").unwrap_or_default();
        let lists: Vec<_> = LISTS.into_iter().filter(|(flag, _)| wanted[flag] == true).collect();
        let mut granted = Value::Object(lists.iter().map(|l| (l.0.into(), true.into())).collect());
        let listener = |methods, resource| Listener {
            client: Arc::clone(&exchange.client),
            exchange: Some(Arc::clone(exchange)),
            methods,
            resource,
        };
        let mut listeners = vec![listener(lists.iter().map(|list| list.1).collect(), None)];
        let mut uris = Vec::new();
        for uri in wanted[URIS].as_array().into_iter().flatten().filter_map(Value::as_str) {
            if let Ok(resource) = self.watch(exchange, uri).await {
                listeners.push(listener(vec![UPDATED], Some(resource)));
                uris.push(uri);
            }
        }
        if !uris.is_empty() {
            granted[URIS] = uris.into();
        }
        // Servers that are not up yet have nothing to report.
        let _lanes = self.gather(exchange, |_, _, _| async { Ok(()) }).await?;
        let acknowledgement = Object::of(&json!({"notifications": granted}));
        {
            // Nothing that happens after the acknowledgement may be missed.
            let mut all = lock(&self.subscriptions.listeners);
            listeners[0].send("notifications/subscriptions/acknowledged", acknowledgement);
            all.extend(listeners);
        }

        exchange.cancelled.cancelled().await;
        let is_ours = |l: &Listener| l.exchange.as_ref().is_some_and(|e| Arc::ptr_eq(e, exchange));
        self.stop_listening(is_ours).await;
        Ok(to_raw(&json!({"_meta": {era::SUBSCRIPTION: exchange.round().map(|round| round.id)}})))
    }

    pub(crate) async fn subscribe(self: &Arc<Self>, exchange: &Exchange, params: &Object) -> Reply {
        let resource =
            Some(self.watch(exchange, &params.get::<String>("uri").unwrap_or_default()).await?);
        let client = Arc::clone(&exchange.client);
        let mut listeners = lock(&self.subscriptions.listeners);
        listeners
            .retain(|known| !Arc::ptr_eq(&known.client, &client) || known.resource != resource);
        listeners.push(Listener { client, exchange: None, methods: vec![UPDATED], resource });
        Ok(to_raw(&json!({})))
    }

    pub(crate) async fn unsubscribe(&self, exchange: &Exchange, params: &Object) -> Reply {
        let uri = params.get::<String>("uri").unwrap_or_default();
        self.stop_listening(|listener| {
            Arc::ptr_eq(&listener.client, &exchange.client)
                && listener.resource.as_ref().is_some_and(|(_, watched)| *watched == uri)
        })
        .await;
        Ok(to_raw(&json!({})))
    }

    /// Ends the subscriptions of a client that has gone.
    pub(crate) async fn forget(&self, client: &Arc<Client>) {
        self.stop_listening(|listener| Arc::ptr_eq(&listener.client, client)).await;
    }

    /// Has the resource's server report changes to it, if the caller may read it.
    async fn watch(
        self: &Arc<Self>,
        exchange: &Exchange,
        uri: &str,
    ) -> Result<(String, String), Failure> {
        let (upstream, connection) = self.find_resource(exchange, uri).await?;
        if !self.offers(exchange, &upstream, "resources/read", json!({"uri": uri})) {
            return Err(Failure::new(
                Failure::REFUSED,
                "parchin: the policy does not allow that resource",
            ));
        }
        let key = (upstream.key.clone(), Some(uri.to_owned()));
        if !lock(&self.subscriptions.watches).contains_key(&key) {
            let (method, params) = watch_request(&connection, Some(uri));
            let sent = match connection.is_modern {
                true => connection.send(method, params, None).map(Some),
                false => connection.query(method, params).await.map(|_| None),
            };
            let sent = sent.map_err(|reason| Failure::internal(&upstream.unavailable(&reason)))?;
            lock(&self.subscriptions.watches).insert(key, sent);
        }
        Ok((upstream.key.clone(), uri.into()))
    }

    /// Removes listeners, and stops watching the resources that nobody wants any more.
    async fn stop_listening(&self, is_done: impl Fn(&Listener) -> bool) {
        let unwanted: Vec<_> = {
            let mut listeners = lock(&self.subscriptions.listeners);
            let done: Vec<_> = listeners.extract_if(.., |listener| is_done(listener)).collect();
            let resources = done.into_iter().filter_map(|listener| listener.resource);
            resources
                .filter(|r| !listeners.iter().any(|l| l.resource.as_ref() == Some(r)))
                .collect()
        };
        for (server, uri) in unwanted {
            let params = Object::of(&json!({"uri": uri}));
            let upstream = self.all_upstreams().into_iter().find(|upstream| upstream.key == server);
            lock(&self.subscriptions.watches).remove(&(server, Some(uri)));
            if let Some(connection) =
                upstream.and_then(|up| up.connected()).filter(|c| !c.is_modern)
            {
                // If this fails, the server's reports are simply not passed on.
                let _ = connection.query("resources/unsubscribe", params).await;
            }
        }
    }
}

impl Subscriptions {
    /// Tells a legacy client of every list change from now on.
    pub fn add_legacy(&self, client: &Arc<Client>) {
        let (client, methods) = (Arc::clone(client), LISTS.map(|(_, method)| method).into());
        let mut listeners = lock(&self.listeners);
        listeners.retain(|known| !Arc::ptr_eq(&known.client, &client));
        listeners.push(Listener { client, exchange: None, methods, resource: None });
    }

    /// Asks a server that has just started for the reports that are wanted of it.
    pub fn renew(&self, upstream: &Upstream, connection: &Connection) {
        let mut watches = lock(&self.watches);
        let changes = |list| connection.capability(list)["listChanged"] == true;
        if connection.is_modern && ["tools", "prompts", "resources"].into_iter().any(changes) {
            watches.insert((upstream.key.clone(), None), None);
        }
        for ((_, uri), sent) in watches.iter_mut().filter(|((name, _), _)| *name == upstream.key) {
            let (method, params) = watch_request(connection, uri.as_deref());
            *sent = connection.send(method, params, None).ok();
        }
    }

    /// Forgets what the upstream `key` was asked to report.
    pub fn forget(&self, key: &str) {
        lock(&self.watches).retain(|(watched, _), _| watched != key);
    }

    /// Passes a server's notification on to those who want it.
    pub fn announce(&self, upstream: &Upstream, method: &str, params: &Object) {
        let resource = params.get::<String>("uri").map(|uri| (upstream.key.clone(), uri));
        let resource = resource.filter(|_| method == UPDATED);
        let params = resource.as_ref().map(|(_, uri)| Object::of(&json!({"uri": uri})));
        for listener in lock(&self.listeners).iter() {
            if listener.methods.contains(&method)
                && listener.resource == resource
                && upstream.tenants.include(&listener.client)
            {
                listener.send(method, params.clone().unwrap_or_default());
            }
        }
    }

    /// Tells one caller's clients, or everyone's, to list everything again.
    pub fn announce_all(&self, caller: Option<&str>) {
        let is_told = |l: &&Listener| {
            l.resource.is_none() && caller.is_none_or(|name| l.client.caller.name == name)
        };
        for listener in lock(&self.listeners).iter().filter(is_told) {
            listener.methods.iter().for_each(|method| listener.send(method, Object::default()));
        }
    }
}

impl Listener {
    fn send(&self, method: &str, mut params: Object) {
        match self.exchange.as_ref().map(|exchange| exchange.round()) {
            None => (self.client.outbox)(Message::notification(method, params)),
            Some(Some(round)) => {
                params.edit_meta(|meta| meta.set(era::SUBSCRIPTION, &round.id));
                (round.outbox)(Message::notification(method, params));
            }
            Some(None) => {}
        }
    }
}

/// The request that makes a server report changes to `uri`, or to its lists.
fn watch_request(connection: &Connection, uri: Option<&str>) -> (&'static str, Object) {
    let filter = match uri {
        Some(uri) if !connection.is_modern => {
            return ("resources/subscribe", Object::of(&json!({"uri": uri})));
        }
        Some(uri) => json!({URIS: [uri]}),
        None => Value::Object(LISTS.iter().map(|list| (list.0.into(), true.into())).collect()),
    };
    ("subscriptions/listen", Object::of(&json!({"notifications": filter})))
}
