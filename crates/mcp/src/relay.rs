//! What a server says to a client besides results: questions, progress and log messages.
//!
//! Sampling and elicitation borrow the client's model and its user, so they are admitted like tool
//! calls. All of it is screened.

use std::sync::Arc;

use parchin::{Json, Outcome, Permit, Purpose};
use parchin_core::json::to_raw;
use serde_json::{Value, json};
use url::Url;

use crate::client::Exchange;
use crate::lanes::Tenants;
use crate::server::{Link, Upstream};
use crate::wire::{Failure, Message, Object, Raw, Reply};
use crate::{Gateway, era, lock};

/// Progress and log messages are not charged to any budget, so large ones are dropped.
const MAX_NOTIFICATION_BYTES: usize = 16 * 1024;

impl Gateway {
    /// Takes a request or a notification from a server, which is `about` a client's request if the
    /// transport says so.
    pub(crate) fn receive_from_server(
        self: &Arc<Self>,
        upstream: &Arc<Upstream>,
        link: &Arc<Link>,
        message: Message,
        about: Option<Arc<Exchange>>,
    ) {
        match message {
            Message::Request { id, method, params } => {
                let (gateway, upstream, link) =
                    (Arc::clone(self), Arc::clone(upstream), Arc::clone(link));
                let audience = about.or_else(|| self.audience(&upstream, &link));
                tokio::spawn(async move {
                    let reply = match (method.as_str(), audience) {
                        ("ping", _) => Ok(to_raw(&json!({}))),
                        (_, Some(to)) => {
                            gateway.relay_request(&to, &upstream, &method, &params).await
                        }
                        (_, None) => Err(Failure::invalid("there is no client to ask")),
                    };
                    link.send(Message::Response { id, reply });
                });
            }
            Message::Notification { method, params } if method == "notifications/message" => {
                let params = self.screen_notification(upstream, "a log message", &params);
                match params.zip(about.or_else(|| self.audience(upstream, link))) {
                    Some((params, to)) if to.round().is_none() && !to.hello.is_modern() => {
                        (to.client.outbox)(Message::notification(&method, params));
                    }
                    Some((params, to))
                        if !to.hello.is_modern() || to.meta.raw(era::LOG_LEVEL).is_some() =>
                    {
                        to.notify(&method, params);
                    }
                    _ => {}
                }
            }
            Message::Notification { method, params } => {
                if method == "notifications/tools/list_changed"
                    && let Some(open) = upstream.connected()
                {
                    *lock(&open.catalogue) = None;
                }
                self.subscriptions.announce(upstream, &method, &params);
            }
            Message::Response { .. } => {}
        }
    }

    pub(crate) fn relay_progress(&self, exchange: &Exchange, upstream: &Upstream, params: &Object) {
        if let Some(params) = self.screen_notification(upstream, "a progress message", params) {
            exchange.notify("notifications/progress", params);
        }
    }

    /// Puts a modern server's `inputRequests` to the client, apart from those that it has answered
    /// `early`. Fails with the cause, in our words.
    pub(crate) async fn relay_questions(
        self: &Arc<Self>,
        exchange: &Arc<Exchange>,
        upstream: &Upstream,
        requests: &Value,
        mut early: Object,
    ) -> Result<Object, String> {
        let (mut questions, mut permits) = (Vec::new(), Vec::new());
        let answers = async {
            let mut keyed = Object::default();
            for (key, request) in requests.as_object().into_iter().flatten() {
                let method = request["method"].as_str().unwrap_or_default();
                let params = to_raw(&Object::of(&request["params"]));
                let (params, permit) =
                    self.admit_question(exchange, upstream, method, params).await?;
                match early.remove(key).filter(|answer| Object::parse(answer).is_some()) {
                    Some(answer) => {
                        note_roots(upstream, method, &answer);
                        keyed.set(key, &answer);
                    }
                    None => questions.push((key.clone(), method.to_owned(), params)),
                }
                permits.extend(permit);
            }
            if !questions.is_empty() {
                let answers = self.rounds.ask_all(exchange, questions.clone()).await?;
                for ((key, method, _), answer) in questions.iter().zip(answers) {
                    note_roots(upstream, method, &answer);
                    keyed.set(key, &answer);
                }
            }
            Ok(keyed)
        };
        let answers: Result<_, Failure> = answers.await;
        for permit in permits {
            self.close_question(permit, answers.is_ok()).map_err(|error| error.to_string())?;
        }
        answers.map_err(|failure| {
            format!("the server's question was not answered: {}", failure.message())
        })
    }

    /// Forwards `logging/setLevel` to the legacy servers that only this client uses. A modern one
    /// is told with each request.
    pub(crate) async fn set_log_level(
        self: &Arc<Self>,
        exchange: &Exchange,
        params: &Object,
    ) -> Reply {
        *lock(&exchange.client.log_level) = params.get("level");
        for connection in self.connections(&exchange.client) {
            if !connection.is_modern && connection.capability("logging").is_object() {
                let set = connection.query(&exchange.method, params.clone()).await;
                set.map_err(|reason| Failure::internal(&reason))?;
            }
        }
        Ok(to_raw(&json!({})))
    }

    /// Puts a legacy server's request to the client.
    async fn relay_request(
        self: &Arc<Self>,
        exchange: &Arc<Exchange>,
        upstream: &Upstream,
        method: &str,
        params: &Object,
    ) -> Reply {
        let (params, permit) =
            self.admit_question(exchange, upstream, method, to_raw(params)).await?;
        let answer = self.rounds.ask(exchange, method, params).await;
        permit.map(|permit| self.close_question(permit, answer.is_ok())).transpose()?;
        answer.inspect(|answer| note_roots(upstream, method, answer))
    }

    /// The screened parameters of a server's question, and its permit if it needs one.
    async fn admit_question(
        self: &Arc<Self>,
        exchange: &Arc<Exchange>,
        upstream: &Upstream,
        method: &str,
        params: Raw,
    ) -> Result<(Object, Option<Permit>), Failure> {
        let capability = match method {
            "roots/list" => "roots",
            "sampling/createMessage" => "sampling",
            "elicitation/create" => "elicitation",
            _ => return Err(Failure::new(Failure::UNKNOWN_METHOD, "parchin does not relay it")),
        };
        if exchange.hello.capabilities.get(capability).is_none() {
            return Err(Failure::invalid(&format!("the client has no `{capability}` capability")));
        } else if capability == "roots" && !upstream.may_use(capability) {
            return Err(Failure::invalid(
                "a remote client's roots are not folders of this machine",
            ));
        } else if capability == "roots" {
            return Ok((Object::default(), None));
        }
        let shown = self.screen_object(upstream, method, Purpose::Guidance, params)?;
        let args = Json::from_raw(to_raw(&shown)).map_err(|e| Failure::invalid(&e.to_string()))?;
        let call = exchange.call(upstream.server.policy_name(method), args);
        Ok((shown, Some(self.admit(exchange, call, None, &upstream.folders()).await?)))
    }

    fn close_question(&self, permit: Permit, is_answered: bool) -> parchin::Result<()> {
        match is_answered {
            true => self.guard.close(permit, Outcome::Succeeded, "the client answered"),
            false => self.guard.close(permit, Outcome::Failed, "the client did not answer"),
        }
    }

    /// Whom a server's message is for, when it names no request: the client that the server is
    /// working for, if that is beyond doubt. A server can speak of a call after it has ended, so it
    /// is not enough that all its open calls are one caller's.
    fn audience(&self, upstream: &Upstream, link: &Link) -> Option<Arc<Exchange>> {
        let latest = link.exchanges().into_iter().next();
        let client = match &upstream.tenants {
            Tenants::Sole => self.sole_client.get(),
            Tenants::Own(_, client) => client.as_ref(),
            tenants => return latest.filter(|_| tenants.is_one()),
        };
        latest.or_else(|| {
            let (client, hello) = (client?, lock(&client?.hello).clone()?);
            Some(Arc::new(Exchange::new(client, &client.identity(), hello, "", Object::default())))
        })
    }

    fn screen_notification(
        &self,
        upstream: &Upstream,
        what: &str,
        params: &Object,
    ) -> Option<Object> {
        let raw = Some(to_raw(params)).filter(|raw| raw.get().len() <= MAX_NOTIFICATION_BYTES)?;
        self.screen_object(upstream, what, Purpose::Data, raw).ok()
    }
}

/// A server that is told the client's roots may read relative paths from them.
fn note_roots(upstream: &Upstream, method: &str, answer: &Raw) {
    if method == "roots/list" && upstream.server.remote.is_none() {
        let roots = Object::parse(answer).and_then(|answer| answer.get::<Vec<Object>>("roots"));
        let folders = roots.unwrap_or_default().into_iter().filter_map(|root| {
            let path = Url::parse(&root.get::<String>("uri")?).ok()?.to_file_path().ok()?;
            path.canonicalize().ok().filter(|path| path.is_dir())
        });
        upstream.add_roots(&folders.collect::<Vec<_>>());
    }
}
