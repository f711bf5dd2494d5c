//! An incident bundle: what some sessions did, for someone who has no access to the store.
//!
//! It holds what the log holds, which is no content, and policies without their credentials.

use std::collections::BTreeSet;
use std::path::Path;

use jiff::Timestamp;
use parchin_core::policy::{BUILT_IN, without_secrets};

use serde::Serialize;
use serde_json::{Value, json};

use crate::screen::redact_json;
use crate::store::{Filter, Record};
use crate::{Error, Receipt, Result, Source, Store};

/// The kinds of record that operators make outside any session.
const OPERATIONS: [&str; 4] = ["switch", "policy", "token", "prune"];

#[derive(Serialize)]
struct SessionHistory {
    caller: String,
    project: String,
    #[serde(flatten)]
    receipt: Receipt,
    timeline: Vec<Record>,
}

impl Store {
    /// The bundle for every session that has a record that matches. `draft` is a policy that was
    /// not applied, to include if it is one that decided a call. `progress` is as for `verify`.
    pub fn export(
        &self,
        filter: &Filter,
        draft: Option<&Source>,
        progress: impl FnMut(i64),
    ) -> Result<Value> {
        let mut names = BTreeSet::<String>::new();
        self.scan(filter, |record| {
            names.extend(record.session);
            Ok::<_, Error>(())
        })?;
        let sessions =
            names.iter().map(|name| self.session_history(name)).collect::<Result<Vec<_>>>()?;
        let records = sessions.iter().flat_map(|history| &history.timeline);
        let start = records.clone().map(|record| record.seq).min().ok_or(Error::NothingToExport)?;

        let mut operations = Vec::new();
        for kind in OPERATIONS {
            let since = Filter { kind: Some(kind.into()), after: start, ..Filter::default() };
            operations.extend(self.records(&since)?);
        }
        operations.sort_by_key(|record| record.seq);

        let mut known = vec![Source::from_text(BUILT_IN, ".")?];
        for project in sessions.iter().map(|history| &history.project).collect::<BTreeSet<_>>() {
            known.extend(self.policy_history(Path::new(project))?.into_iter().map(Source::from));
        }
        let used: BTreeSet<_> = records.filter_map(|r| r.details.get("policy")?.as_str()).collect();
        let policies = used.into_iter().map(|version| {
            let source = known.iter().chain(draft).find(|source| source.version() == version);
            json!({"version": version, "text": source.map(|s| without_secrets(s.text()))})
        });
        let bundle = json!({
            "format": "parchin incident bundle 1",
            "exported": Timestamp::now(),
            "log": self.verify(None, progress)?,
            "disabled": self.switches()?,
            "sessions": sessions,
            "operations": operations,
            "policies": Value::from_iter(policies),
        });
        // A host chooses its session ids and a model its tool names, so they too could hold a secret.
        Ok(redact_json(&bundle))
    }

    fn session_history(&self, session: &str) -> Result<SessionHistory> {
        let (caller, project) = match self.session(session) {
            Err(Error::NoSession(_)) => Default::default(),
            summary => summary.map(|summary| (summary.caller, summary.project))?,
        };
        let receipt = self.receipt(session)?;
        let timeline =
            self.records(&Filter { session: Some(session.into()), ..Filter::default() })?;
        Ok(SessionHistory { caller, project, receipt, timeline })
    }
}
