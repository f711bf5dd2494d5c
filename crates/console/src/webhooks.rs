//! Telling other systems of a pending approval, a spent budget or a finding.
//!
//! Each webhook follows the log from a place that the store keeps, so it also hears of what other
//! processes did, and of what happened while the server was down. An event is sent at least once,
//! always under the same id, and signed as the Standard Webhooks specification says. It names the
//! call, and holds none of its arguments.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, Timestamp};
use parchin::store::{Filter, Record};
use parchin::{Guard, Store};
use parchin_core::policy::{Topic, Webhook};
use reqwest::{Client, Url};
use ring::hmac;
use serde_json::{Value, json};
use tokio::task::{JoinSet, block_in_place};
use tokio::time::sleep;

const POLL: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// An older event is not sent, so that one which is always refused cannot hold up the rest for ever.
const STALE: SignedDuration = SignedDuration::from_hours(6);
/// An agent that keeps hitting one spent budget is told of once in this long.
const QUIET: SignedDuration = SignedDuration::from_mins(10);
/// How many records of the log are searched at once.
const STRIDE: i64 = 5_000;
const SHORTEST_SECRET: usize = 24;

/// Why a webhook cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant and fields")]
pub enum SetupError {
    #[error(
        "a webhook's `secret_env` names {0}, which must hold `whsec_` and at least \
         {SHORTEST_SECRET} bytes in base 64. Make one with: echo whsec_$(openssl rand -base64 32)"
    )]
    Secret(String),
    #[error("a webhook's `url` is not a web address; write it in full, from `https://`")]
    Address,
    #[error("cannot make an HTTP client for a webhook: {0}")]
    Client(#[from] reqwest::Error),
    #[error(transparent)]
    Store(#[from] parchin::Error),
}

struct Sender {
    hook: Webhook,
    url: Url,
    key: hmac::Key,
    client: Client,
    store: Store,
    /// The name under which the store keeps its place.
    cursor: String,
    /// When each session's spent budget was last told of.
    told: HashMap<String, Timestamp>,
}

/// A task that serves the webhooks of whichever policy is in force. Fails now if one cannot work.
pub fn follow(guard: Arc<Guard>, store: Store) -> Result<impl Future<Output = ()>, SetupError> {
    let mut hooks = guard.policy().webhooks.clone();
    let first =
        hooks.iter().map(|hook| Sender::new(hook, &store)).collect::<Result<Vec<_>, _>>()?;
    Ok(async move {
        let mut tasks: JoinSet<_> = first.into_iter().map(Sender::run).collect();
        loop {
            sleep(POLL * 4).await;
            let policy = block_in_place(|| guard.refresh()).map(|_| guard.policy());
            let Some(policy) = policy.ok().filter(|policy| policy.webhooks != hooks) else {
                continue;
            };
            tasks.shutdown().await;
            hooks.clone_from(&policy.webhooks);
            for hook in &hooks {
                match block_in_place(|| Sender::new(hook, &store)) {
                    Ok(sender) => drop(tasks.spawn(sender.run())),
                    Err(error) => eprintln!("parchin: {error}"),
                }
            }
        }
    })
}

impl Sender {
    fn new(hook: &Webhook, store: &Store) -> Result<Self, SetupError> {
        let secret = std::env::var(&hook.secret_env).unwrap_or_default();
        let secret = STANDARD.decode(secret.trim().trim_start_matches("whsec_")).ok();
        let secret = secret.filter(|secret| secret.len() >= SHORTEST_SECRET);
        let secret = secret.ok_or_else(|| SetupError::Secret(hook.secret_env.clone()))?;

        let url = Url::parse(&hook.url).map_err(|_| SetupError::Address)?;
        let client = parchin_http::direct_builder(&url).timeout(TIMEOUT).build()?;
        let cursor = format!("webhook {} {:?}", hook.url, hook.events);
        store.add_follower(&cursor)?;
        Ok(Self {
            url,
            key: hmac::Key::new(hmac::HMAC_SHA256, &secret),
            hook: hook.clone(),
            store: store.clone(),
            told: HashMap::new(),
            client,
            cursor,
        })
    }

    async fn run(mut self) {
        let mut pause = POLL;
        loop {
            match self.catch_up().await {
                Ok(()) => pause = POLL,
                Err(cause) => {
                    if pause == POLL {
                        let host = self.url.host_str().unwrap_or_default();
                        eprintln!(
                            "parchin: the webhook at {host} failed: {cause}. It will be tried again"
                        );
                    }
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
            }
            sleep(pause).await;
        }
    }

    /// Sends what is new, unless another replica is doing that.
    async fn catch_up(&mut self) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let head = block_in_place(|| self.store.head())?.seq;
        while block_in_place(|| self.store.is_behind(&self.cursor, head))?
            && let Some(mut cursor) = block_in_place(|| self.store.take_cursor(&self.cursor))?
        {
            let (after, end) = (cursor.after, head.min(cursor.after + STRIDE));
            for (topic, record) in block_in_place(|| self.events(after, end))? {
                let budget = format!("{:?}", (&record.session, record.details.get("rule")));
                self.told.retain(|_, at| record.at.duration_since(*at) < QUIET);
                if topic != Topic::Budget || !self.told.contains_key(&budget) {
                    self.send(topic, &record).await?;
                    self.told.extend((topic == Topic::Budget).then_some((budget, record.at)));
                    if !block_in_place(|| cursor.advance(record.seq))? {
                        return Ok(());
                    }
                }
            }
            block_in_place(|| cursor.advance(end))?;
        }
        Ok(())
    }

    fn events(&self, after: i64, end: i64) -> parchin::Result<Vec<(Topic, Record)>> {
        let range = Filter { after, before: Some(end + 1), ..Filter::default() };
        let (now, mut events) = (Timestamp::now(), Vec::new());
        for (topic, filter) in [
            (Topic::Approval, Filter { verdict: Some("ask".into()), ..range.clone() }),
            (Topic::Budget, Filter { verdict: Some("deny".into()), ..range.clone() }),
            (Topic::Finding, Filter { findings: true, ..range }),
        ] {
            if self.hook.events.as_ref().is_none_or(|wanted| wanted.contains(&topic)) {
                events
                    .extend(self.store.records(&filter)?.into_iter().map(|record| (topic, record)));
            }
        }
        events.retain(|(topic, record)| {
            let is = |name: &str, value: &str| {
                record.details.get(name).is_some_and(|found| found == value)
            };
            let is_spent = is("gate", "budget") && !is("rule", "session.max_repeats");
            (*topic != Topic::Budget || is_spent) && now.duration_since(record.at) < STALE
        });
        events.sort_by_key(|(_, record)| record.seq);
        Ok(events)
    }

    async fn send(&self, topic: Topic, record: &Record) -> Result<(), String> {
        let body = payload(topic, record).to_string();
        let id = format!("msg_{}_{}", record.at.as_millisecond(), record.seq);
        let time = Timestamp::now().as_second();
        let signature = hmac::sign(&self.key, format!("{id}.{time}.{body}").as_bytes());
        let request = (self.client.post(self.url.clone()))
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", time)
            .header("webhook-signature", format!("v1,{}", STANDARD.encode(signature)));
        match request.body(body).send().await {
            Ok(reply) if reply.status().is_success() => Ok(()),
            Ok(reply) => Err(format!("it answered {}", reply.status())),
            Err(error) => Err(parchin_http::cause(error)),
        }
    }
}

fn payload(topic: Topic, record: &Record) -> Value {
    let kind = match topic {
        Topic::Approval => "approval.pending",
        Topic::Budget => "budget.spent",
        Topic::Finding => "finding.detected",
    };
    let mut data = json!({"session": record.session, "call": record.call, "tool": record.tool});
    for name in ["caller", "gate", "rule", "findings"] {
        record.details.get(name).into_iter().for_each(|value| data[name] = value.clone());
    }
    json!({"type": kind, "timestamp": record.at, "data": data})
}
