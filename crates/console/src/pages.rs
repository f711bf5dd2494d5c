//! What each page shows. Every answer is bounded, whatever the size of the log.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use parchin::store::{AppliedPolicy, Approval, DailyUsage, Filter, Record, SessionSummary};
use parchin::{CallId, Receipt, Result, Source, policy_diff};
use parchin_core::Chain;
use parchin_core::money::Usd;
use parchin_core::policy::without_secrets;
use parchin_core::switch::Switch;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Console;

const MOST_RECORDS: u32 = 300;
pub(crate) const MOST_SESSIONS: u32 = 200;
const MOST_RESOURCES: usize = 200;
const DAYS: i64 = 30;

/// Which page of the log to show.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Search {
    /// Only this session.
    session: Option<String>,
    /// Only records of something that screening found.
    #[serde(default)]
    findings: bool,
    /// Only records before this one.
    before: Option<i64>,
    /// How many, up to 300.
    last: Option<u32>,
}

/// What the console polls for.
#[derive(Serialize, JsonSchema)]
pub(crate) struct State {
    /// Whose token this is.
    operator: String,
    /// The digest of the policy in force.
    version: Option<String>,
    /// Why the applied policy cannot be loaded.
    problem: Option<String>,
    /// The project's folder.
    project: String,
    /// The built-in gates, in order.
    gates: Vec<String>,
    /// The number of the log's last record.
    head: i64,
    /// The calls that wait for a person.
    waiting: Vec<CallId>,
    /// What is turned off.
    disabled: Vec<Switch>,
}

/// A waiting call, whose `args` have been made into a list of [`ShownArgument`].
#[derive(Serialize)]
pub(crate) struct Shown(Approval);

/// An argument as text, because a browser would round a long number.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum ShownArgument {
    Text { name: String, text: String },
    Other { name: String, json: String },
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Records {
    records: Vec<Record>,
    /// What to give as `before` for the page before this one.
    older: Option<i64>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Session {
    #[serde(flatten)]
    summary: SessionSummary,
    money: Money,
}

/// Where a session's money stands.
#[derive(Serialize, JsonSchema)]
struct Money {
    spent: Usd,
    /// For its requests under way.
    held: Usd,
    limit: Option<Usd>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct ShortReceipt {
    #[serde(flatten)]
    receipt: Receipt,
    /// How many resources are left out.
    more_resources: usize,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Spend {
    /// The last 30 days, in UTC.
    days: Vec<Date>,
    usage: Vec<DailyUsage>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Policies {
    /// Whether this server takes up what is applied. One started with `--policy` does not.
    followed: bool,
    history: Vec<AppliedPolicy>,
}

/// One version of the policy, without its secrets.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Version {
    /// What it changed, as a unified diff.
    changes: String,
    /// What going back to it would change.
    rollback: String,
    text: String,
}

impl JsonSchema for Shown {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        Approval::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = Approval::json_schema(generator);
        let args = generator.subschema_for::<Vec<ShownArgument>>();
        schema.ensure_object()["properties"]["args"] = args.into();
        schema
    }
}

impl Console {
    pub(crate) fn state(&self, operator: &str) -> Result<State> {
        // A policy that cannot be loaded must not lock out the person who can roll it back.
        let version = self.guard.refresh();
        Ok(State {
            operator: operator.into(),
            problem: version.as_ref().err().map(ToString::to_string),
            version: version.ok(),
            project: self.guard.project().to_string_lossy().into(),
            gates: Chain::default().names(),
            head: self.store.head()?.seq,
            waiting: self.store.waiting()?,
            disabled: self.store.switches()?,
        })
    }

    pub(crate) fn approval(&self, call: CallId) -> Result<Shown> {
        let mut approval = self.store.approval(call)?;
        let row = |(name, value): (&String, &Value)| match value {
            Value::String(text) => ShownArgument::Text { name: name.clone(), text: text.clone() },
            other => ShownArgument::Other { name: name.clone(), json: format!("{other:#}") },
        };
        let rows: Vec<_> =
            approval.request.args.as_object().into_iter().flatten().map(row).collect();
        approval.request.args = json!(rows);
        Ok(Shown(approval))
    }

    pub(crate) fn records(&self, search: Search) -> Result<Records> {
        let Search { session, findings, before, last } = search;
        let most = last.unwrap_or(MOST_RECORDS).clamp(1, MOST_RECORDS);
        let filter =
            Filter { session, findings, before, last: Some(most + 1), ..Filter::default() };
        let mut records = self.store.records(&filter)?;
        let has_older = records.len() > most as usize;
        let records = records.split_off(usize::from(has_older));
        Ok(Records { older: has_older.then(|| records[0].seq), records })
    }

    pub(crate) fn sessions(&self) -> Result<Vec<Session>> {
        let sessions = self.store.sessions(MOST_SESSIONS)?;
        sessions.into_iter().map(|summary| self.with_money(summary)).collect()
    }

    pub(crate) fn session(&self, session: &str) -> Result<Session> {
        self.with_money(self.store.session(session)?)
    }

    fn with_money(&self, summary: SessionSummary) -> Result<Session> {
        let spending = self.store.spending(&summary.session)?;
        // Another project's session has another policy's limit.
        let is_ours = self.guard.project() == std::path::Path::new(&summary.project);
        let limit = self.guard.policy().session.usd.filter(|_| is_ours);
        let limit = limit.map(|usd| usd * spending.grants);
        Ok(Session { summary, money: Money { spent: spending.spent, held: spending.held, limit } })
    }

    pub(crate) fn receipt(&self, session: &str) -> Result<ShortReceipt> {
        let mut receipt = self.store.receipt(session)?;
        let more_resources = receipt.resources.len().saturating_sub(MOST_RESOURCES);
        receipt.calls.clear();
        // The timeline and the Changes page show all of these.
        receipt.work.files.iter_mut().for_each(|files| files.truncate(MOST_RESOURCES));
        receipt.work.questions.truncate(MOST_RESOURCES);
        receipt.resources.sort_by_key(|resource| (resource.writes == 0, resource.refused == 0));
        receipt.resources.truncate(MOST_RESOURCES);
        Ok(ShortReceipt { receipt, more_resources })
    }

    pub(crate) fn spend(&self) -> Result<Spend> {
        let first =
            TimeZone::UTC.to_datetime(Timestamp::now()).date().saturating_sub((DAYS - 1).days());
        let days = first.series(1.day()).take(DAYS as usize).collect();
        Ok(Spend { days, usage: self.store.daily_usage(first)? })
    }

    pub(crate) fn policies(&self) -> Result<Policies> {
        let history = Source::history(&self.store, &self.guard.project())?;
        Ok(Policies { followed: self.guard.follows_applied(), history })
    }

    pub(crate) fn version(&self, version: &str) -> Result<Version> {
        let project = self.guard.project();
        let chosen = Source::applied(&self.store, &project, version)?;
        let history = Source::history(&self.store, &project)?;
        let shown = |old: Option<&AppliedPolicy>| {
            old.map(|old| without_secrets(&old.text)).unwrap_or_default()
        };
        let (text, before) =
            (shown(Some(&chosen)), history.iter().find(|old| old.number < chosen.number));
        Ok(Version {
            changes: policy_diff(&shown(before), &text),
            rollback: policy_diff(&shown(history.first()), &text),
            text,
        })
    }
}
