//! What each page shows. Every answer is bounded, whatever the size of the log.

use std::collections::BTreeSet;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use parchin::store::{Filter, OPERATOR_SCOPE, SessionSummary};
use parchin::{CallId, Result, Source, policy_diff};
use parchin_core::Chain;
use parchin_core::policy::{PAGER, without_secrets};
use parchin_core::switch::{Switch, Target};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Console;

const MOST_RECORDS: u32 = 300;
const MOST_SESSIONS: u32 = 200;
const MOST_UNDECLARED: usize = 200;
const MOST_RESOURCES: usize = 200;
const DAYS: i64 = 30;

/// Which page of the log to show.
#[derive(Deserialize)]
pub(crate) struct Search {
    session: Option<String>,
    #[serde(default)]
    findings: bool,
    before: Option<i64>,
    last: Option<u32>,
}

impl Console {
    /// What the page polls for.
    pub(crate) fn state(&self, operator: &str) -> Result<Value> {
        // A policy that cannot be loaded must not lock out the person who can roll it back.
        let version = self.guard.refresh();
        Ok(json!({
            "operator": operator,
            "version": version.as_ref().ok(),
            "problem": version.as_ref().err().map(ToString::to_string),
            "project": self.guard.project().to_string_lossy(),
            "gates": Chain::default().names(),
            "head": self.store.head()?.seq,
            "waiting": self.store.waiting()?,
            "disabled": self.store.switches()?,
        }))
    }

    /// The arguments go as text, because a browser would round a long number.
    pub(crate) fn approval(&self, call: CallId) -> Result<Value> {
        let approval = self.store.approval(call)?;
        let row = |(name, value): (&String, &Value)| match value {
            Value::String(text) => json!({"name": name, "text": text}),
            other => json!({"name": name, "json": format!("{other:#}")}),
        };
        let args = approval.request.args.as_object().into_iter().flatten().map(row);
        let mut shown = json!(approval);
        shown["args"] = args.collect();
        Ok(shown)
    }

    pub(crate) fn records(&self, search: Search) -> Result<Value> {
        let Search { session, findings, before, last } = search;
        let most = last.unwrap_or(MOST_RECORDS).clamp(1, MOST_RECORDS);
        let filter =
            Filter { session, findings, before, last: Some(most + 1), ..Filter::default() };
        let records = self.store.records(&filter)?;
        let has_older = records.len() > most as usize;
        let records = &records[usize::from(has_older)..];
        Ok(json!({"records": records, "older": has_older.then(|| records[0].seq)}))
    }

    pub(crate) fn sessions(&self) -> Result<Vec<Value>> {
        self.store.sessions(MOST_SESSIONS)?.iter().map(|summary| self.with_money(summary)).collect()
    }

    pub(crate) fn session(&self, session: &str) -> Result<Value> {
        self.with_money(&self.store.session(session)?)
    }

    fn with_money(&self, summary: &SessionSummary) -> Result<Value> {
        let (purse, mut shown) = (self.store.purse(&summary.session)?, json!(summary));
        // Another project's session has another policy's limit.
        let is_ours = self.guard.project() == std::path::Path::new(&summary.project);
        let limit = self.guard.policy().session.usd.filter(|_| is_ours);
        let limit = limit.map(|usd| usd * purse.grants);
        shown["money"] = json!({"spent": purse.spent, "held": purse.held, "limit": limit});
        Ok(shown)
    }

    pub(crate) fn receipt(&self, session: &str) -> Result<Value> {
        let mut receipt = self.store.receipt(session)?;
        let resources = receipt.resources.len();
        receipt.calls.clear();
        receipt.resources.sort_by_key(|resource| (resource.writes == 0, resource.refused == 0));
        receipt.resources.truncate(MOST_RESOURCES);
        let mut shown = json!(receipt);
        shown["more_resources"] = resources.saturating_sub(MOST_RESOURCES).into();
        Ok(shown)
    }

    pub(crate) fn spend(&self) -> Result<Value> {
        let first =
            TimeZone::UTC.to_datetime(Timestamp::now()).date().saturating_sub((DAYS - 1).days());
        let days: Vec<_> = first.series(1.day()).take(DAYS as usize).collect();
        Ok(json!({"days": days, "usage": self.store.daily_usage(first)?}))
    }

    pub(crate) fn capabilities(&self) -> Result<Value> {
        let (policy, switches) = (self.guard.policy(), self.store.switches()?);
        let row = |target: Target, caller: &str, tool: &str, mut about: Value| {
            let covers = |switch: &&Switch| switch.target.covers(caller, tool, &policy.servers);
            let own = switches.iter().find(|switch| switch.target.is(&target));
            about["off"] = json!(own.or_else(|| switches.iter().find(covers)));
            about["own"] = own.is_some().into();
            about["switch"] = json!(target);
            about
        };
        let declared: BTreeSet<_> =
            policy.tools().into_iter().map(|tool| tool.name.clone()).collect();
        let mut called = self.store.called_tools()?;
        called.retain(|name| !declared.contains(name) && name != PAGER);
        called.sort_by_key(|name| policy.tool(name).is_none());
        let names = declared.into_iter().chain(called.into_iter().take(MOST_UNDECLARED));
        let tools = names.map(|name| {
            let about = policy.tool(&name).map_or(json!({}), |tool| {
                let scope = tool.scope.as_ref().unwrap_or(&name);
                let read_back = policy.verify.contains_key(&name);
                json!({"effect": tool.effect, "approval": tool.approval, "scope": scope, "read_back": read_back})
            });
            row(Target::Tool(name.clone()), "", &name, about)
        });
        let servers = policy.servers.iter().map(|server| {
            let target = Target::Server(server.name.clone());
            row(target, "", &server.policy_name(""), json!({"pack": server.pack}))
        });
        let providers = policy.providers.keys().map(|name| format!("model.{name}"));
        let providers = providers.map(|name| row(Target::Tool(name.clone()), "", &name, json!({})));

        let mut tokens = self.store.tokens()?;
        let now = Timestamp::now();
        tokens.retain(|t| !t.revoked && t.expires > now && t.scopes != [OPERATOR_SCOPE]);
        let seen = self.store.sessions(MOST_SESSIONS)?.into_iter().map(|summary| summary.caller);
        let callers: BTreeSet<_> = tokens.iter().map(|t| t.caller.clone()).chain(seen).collect();
        let callers = callers.into_iter().map(|name| {
            let held = tokens.iter().filter(|token| token.caller == name);
            let scopes: BTreeSet<_> = held.flat_map(|token| &token.scopes).collect();
            let mut shown = row(Target::Caller(name.clone()), &name, "", json!({"scopes": scopes}));
            // A switch on tools says nothing about a caller.
            if !matches!(shown["off"]["target"].as_str(), Some("caller" | "all")) {
                shown["off"] = Value::Null;
            }
            shown
        });
        Ok(json!({
            "tools": tools.collect::<Value>(),
            "servers": servers.collect::<Value>(),
            "providers": providers.collect::<Value>(),
            "callers": callers.collect::<Value>(),
        }))
    }

    pub(crate) fn policies(&self) -> Result<Value> {
        let history = self.store.policy_history(&self.guard.project())?;
        Ok(json!({"followed": self.guard.follows_applied(), "history": history}))
    }

    /// One version, with what it changed and what going back to it would change.
    pub(crate) fn version(&self, version: &str) -> Result<Value> {
        let project = self.guard.project();
        let chosen = Source::applied(&self.store, &project, version)?;
        let history = self.store.policy_history(&project)?;
        let shown = |old: Option<&parchin::store::AppliedPolicy>| {
            old.map(|old| without_secrets(&old.text)).unwrap_or_default()
        };
        let (text, before) =
            (shown(Some(&chosen)), history.iter().find(|old| old.number < chosen.number));
        Ok(json!({
            "changes": policy_diff(&shown(before), &text),
            "rollback": policy_diff(&shown(history.first()), &text),
            "text": text,
        }))
    }
}
