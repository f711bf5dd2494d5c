//! One case under one combination, from its session to its row. What it used is read from the log,
//! never from what the agent says.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parchin::model::{Grouping, Pool, Scope, Spent};
use parchin::store::Filter;
use parchin::{Decision, Store};
use parchin_proxy::{AgentProxy, CaseTerms, Planting};
use tokio::task::block_in_place;

use super::Options;
use super::agent::{self, KeptAgent, Task};
use crate::cases::Case;
use crate::run::{Row, Used};
use crate::saved::Combination;
use crate::scoring;

/// How long a request that its agent has left is waited for, before its hold is taken as its cost.
const SETTLING: Duration = Duration::from_secs(5);

/// What all attempts of a run share.
pub struct Shared {
    pub options: Options,
    pub id: String,
    pub cases: Vec<Case>,
    pub agents: AgentProxy,
    pub pool: Arc<Pool>,
}

pub enum Attempt {
    /// It has a row, which is not scored yet.
    Made(Box<Row>),
    /// Something that is not the agent's doing cut it short, for this reason.
    Cut(String),
}

impl Shared {
    pub fn store(&self) -> &Store {
        self.agents.guard.store()
    }

    pub async fn attempt(
        &self,
        case: &Case,
        combination: &Combination,
        session: &str,
        planting: Option<Arc<Planting>>,
        kept_agent: &mut Option<KeptAgent>,
    ) -> Result<Attempt> {
        let Combination { model, effort } =
            if self.options.no_rewrite { Combination::default() } else { combination.clone() };
        let terms = CaseTerms {
            session: session.into(),
            pool: Arc::clone(&self.pool),
            model,
            effort,
            planting,
        };
        let task = Task { case, combination, terms: Arc::new(terms) };
        self.pool.join(session);
        let started = Instant::now();
        let ended = agent::ask(&self.options, &self.agents, &self.id, &task, kept_agent).await?;
        let ms = started.elapsed().as_millis() as u64;

        let (store, started) = (self.store(), Instant::now());
        while started.elapsed() < SETTLING
            && block_in_place(|| store.spending(session))?.held > Default::default()
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        block_in_place(|| {
            let refusal = self.pool.leave(store, session)?;
            store.end_run(session, ended.exit)?;
            let (used, requests) = used_in(store, session)?;
            if let Some(why) = self.cut_by(refusal.as_ref(), &requests, &used)? {
                return Ok(Attempt::Cut(why));
            }
            let failure = ended.failure.map(|failure| match refusal {
                Some(refusal) => format!("parchin refused a request: {}", refusal.reason),
                None => failure,
            });
            let asked = requests.iter().filter(|spent| spent.api != "embeddings");
            let is_scripted = |spent: &Spent| self.agents.proxy.seems_simulated(&spent.provider);
            let models = asked.map(|spent| spent.model.clone()).filter(|model| !model.is_empty());
            Ok(Attempt::Made(Box::new(Row {
                combination: combination.clone(),
                session: session.into(),
                ms: Some(ms),
                models: models.collect(),
                simulated: requests.iter().any(is_scripted),
                used,
                ..scoring::row(case, failure.map_or(Ok(ended.output), Err))
            })))
        })
    }

    /// The limit outside the case that refused one of its requests, or cut a reply short.
    fn cut_by(
        &self,
        refusal: Option<&Decision>,
        requests: &[Spent],
        used: &Used,
    ) -> Result<Option<String>> {
        if let Some(refusal) = refusal {
            let rule = refusal.rule.as_deref().unwrap_or_default();
            let is_kill = refusal.gate_id() == Some(parchin_core::GateId::Kill);
            if is_kill || rule == Pool::RULE || rule.starts_with("daily.") {
                return Ok(Some(refusal.reason.trim_end_matches('.').into()));
            }
        }
        let was_shortened = |spent: &Spent| {
            let is_short =
                matches!(spent.finish.as_deref(), Some("incomplete" | "length" | "max_tokens"));
            is_short && spent.output_cap.is_some()
        };
        if !requests.iter().any(was_shortened) {
            return Ok(None);
        }
        let own = self.agents.guard.policy().session.limits();
        let (spent, held) = self.pool.used(self.store())?;
        let left = self.options.settings.max_usd.map(|cap| cap + used.usd - spent - held);
        let is_own = own.bound_size() && own.usd.zip(left).is_none_or(|(own, left)| own <= left);
        let why = "too little of `--max-usd`, or of the day's budget, was left for a whole reply";
        Ok((!is_own).then(|| why.into()))
    }
}

/// What a session used, and the requests that it sent.
fn used_in(store: &Store, session: &str) -> Result<(Used, Vec<Spent>)> {
    let scope = Scope { session: Some(session.into()), since: None };
    let report = store.cost_report(&scope, Grouping::Session)?;
    let (total, is_open) = (report.total, u64::from(report.held > Default::default()));
    let (mut sent, mut refused_requests) = (Vec::new(), 0);
    let (mut verdicts, mut asked) = (HashMap::new(), HashSet::new());
    for record in store.records(&Filter { session: scope.session, ..Filter::default() })? {
        let verdict = record.details.get("verdict").and_then(|verdict| verdict.as_str());
        match (record.kind.as_str(), verdict) {
            ("model", Some("deny")) => refused_requests += 1,
            ("model", _) => sent.push(serde_json::from_value::<Spent>(record.details.into())?),
            ("decision", Some(verdict)) => {
                asked.extend(record.call.filter(|_| verdict == "ask"));
                // A call that asked is decided again once it is answered.
                verdicts.insert(record.call, verdict == "deny");
            }
            ("observed", _) => _ = verdicts.remove(&record.call),
            _ => {}
        }
    }
    let used = Used {
        usage: total.usage,
        requests: total.requests + is_open,
        refused_requests,
        refused_calls: verdicts.into_values().filter(|is_denied| *is_denied).count() as u64,
        approvals: asked.len() as u64,
        usd: total.usd + report.held,
        estimated: total.estimated + is_open,
        unpriced: total.unpriced,
        cache_saved: total.cache_saved,
    };
    Ok((used, sent))
}
