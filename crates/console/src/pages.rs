//! The state that every page polls for, a waiting call, and the versions of the policy.

use jiff::Timestamp;
use jiff::civil::Date;
use parchin::store::{AppliedPolicy, Approval};
use parchin::{CallId, Result, Source, policy_diff};
use parchin_core::Chain;
use parchin_core::policy::without_secrets;
use parchin_core::switch::Switch;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};

use crate::Console;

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
    /// The time of its oldest record, if older ones have been pruned.
    kept_since: Option<Timestamp>,
    /// The day, in UTC.
    today: Date,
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
    /// The sections of that which a running process takes up only when it is restarted.
    needs_restart: Vec<&'static str>,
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
            kept_since: self.store.kept_since()?,
            today: crate::spend::today(),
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
        let parsed = |it: &AppliedPolicy| Source::from(it.clone()).parse().ok();
        let policies = history.first().and_then(parsed).zip(parsed(&chosen));
        Ok(Version {
            needs_restart: policies
                .map(|(old, new)| old.kept_until_restart(&new))
                .unwrap_or_default(),
            changes: policy_diff(&shown(before), &text),
            rollback: policy_diff(&shown(history.first()), &text),
            text,
        })
    }
}
