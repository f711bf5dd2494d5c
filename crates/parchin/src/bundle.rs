//! An incident bundle: what some sessions did, for someone who has no access to the store.
//!
//! It holds what the log holds, which is no content, and policies without their credentials. It is
//! written piece by piece as the log is read, one record a line, and so is never whole in memory.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use jiff::Timestamp;
use parchin_core::policy::{BUILT_IN, without_secrets};
use serde::Serialize;
use serde_json::{Value, json};

use crate::screen::redact_json;
use crate::store::{Filter, Record, Spill, Verification};
use crate::{Error, Result, Source, Store};

/// The kinds of record that operators make outside any session.
const OPERATIONS: [&str; 5] = ["switch", "policy", "token", "prune", "store"];

/// What the sessions that have been written need from the rest of the bundle.
#[derive(Default)]
struct Needs {
    projects: BTreeSet<String>,
    policies: BTreeSet<String>,
}

impl Store {
    /// Writes to `out` the bundle for every session that has a record that matches, and returns what
    /// checking the log found. `draft` is a policy that was not applied, to include if it is one that
    /// decided a call. `progress` is as for `verify`.
    pub fn export(
        &self,
        filter: &Filter,
        draft: Option<&Source>,
        out: impl Write,
        progress: impl FnMut(i64),
    ) -> Result<Verification> {
        let names = self.sessions_matching(filter)?;
        let mut start = None;
        for name in &names {
            let own = Filter { session: Some(name.clone()), ..Filter::default() };
            let first = self.first_records(&own, 1)?.pop().map(|record| record.seq);
            start = start.into_iter().chain(first).min();
        }
        let start = start.ok_or(Error::NothingToExport)?;

        let (mut out, mut needs) = (JsonWriter::new(out), Needs::default());
        out.open(None, '{')?;
        out.members(&json!({"format": "parchin incident bundle 1", "exported": Timestamp::now()}))?;
        out.open(Some("sessions"), '[')?;
        let spill = Spill::new()?;
        names.iter().try_for_each(|name| self.write_session(name, &spill, &mut out, &mut needs))?;
        out.close(']')?;
        out.open(Some("operations"), '[')?;
        self.write_operations(start, &mut out)?;
        out.close(']')?;

        let mut known = vec![Source::from_text(BUILT_IN, ".")?];
        for project in &needs.projects {
            let history = self.policy_history(Path::new(project))?.into_iter();
            known.extend(
                history.filter(|it| needs.policies.contains(&it.version)).map(Source::from),
            );
        }
        let policies = needs.policies.iter().map(|version| {
            let source = known.iter().chain(draft).find(|source| source.version() == *version);
            json!({"version": version, "text": source.map(|s| without_secrets(s.text()))})
        });
        let (policies, log) = (Value::from_iter(policies), self.verify(None, progress)?);
        out.members(&json!({"policies": policies, "disabled": self.switches()?, "log": log}))?;
        out.close('}')?;
        out.finish().map(|()| log)
    }

    fn sessions_matching(&self, filter: &Filter) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        let mut take = |record: Record| {
            names.extend(record.session);
            Ok::<_, Error>(())
        };
        match filter.session {
            Some(_) => self.first_records(filter, 1)?.into_iter().try_for_each(take)?,
            None => self.scan(filter, &mut take)?,
        }
        Ok(names)
    }

    fn write_session(
        &self,
        session: &str,
        spill: &Spill,
        out: &mut JsonWriter<impl Write>,
        needs: &mut Needs,
    ) -> Result<()> {
        let (caller, project) = match self.session(session) {
            Err(Error::NoSession(_)) => Default::default(),
            summary => summary.map(|summary| (summary.caller, summary.project))?,
        };
        out.open(None, '{')?;
        out.members(&json!({"caller": caller, "project": project}))?;
        needs.projects.insert(project);
        self.write_receipt(session, spill, out)?;
        out.open(Some("timeline"), '[')?;
        self.scan(&Filter { session: Some(session.into()), ..Filter::default() }, |record| {
            let policy = record.details.get("policy").and_then(Value::as_str);
            needs.policies.extend(policy.map(String::from));
            out.item(&record)
        })?;
        out.close(']')?;
        out.close('}')
    }

    fn write_receipt(
        &self,
        session: &str,
        spill: &Spill,
        out: &mut JsonWriter<impl Write>,
    ) -> Result<()> {
        spill.clear()?;
        let mut summary = json!(self.read_receipt(session, Some(spill))?);
        if let Value::Object(members) = &mut summary {
            members.retain(|name, _| name != "calls" && name != "resources");
        }
        out.members(&summary)?;
        out.open(Some("resources"), '[')?;
        spill.resources(|resource| out.item(&resource))?;
        out.close(']')?;
        out.open(Some("calls"), '[')?;
        spill.calls(|calls| calls.iter().try_for_each(|call| out.item(call)))?;
        out.close(']')
    }

    /// Merges the records of each kind, in the order of the log.
    fn write_operations(&self, after: i64, out: &mut JsonWriter<impl Write>) -> Result<()> {
        let next = |kind: &str, after| {
            let filter = Filter { kind: Some(kind.into()), after, ..Filter::default() };
            self.first_records(&filter, 1)
        };
        let mut waiting = Vec::new();
        for kind in OPERATIONS {
            waiting.extend(next(kind, after)?);
        }
        while let Some(first) = (0..waiting.len()).min_by_key(|index| waiting[*index].seq) {
            let record = waiting.swap_remove(first);
            out.item(&record)?;
            waiting.extend(next(&record.kind, record.seq)?);
        }
        Ok(())
    }
}

/// Writes nested JSON with a value a line. A host chooses its session ids and a model its tool names,
/// so any value could hold a secret, and each is redacted.
struct JsonWriter<W: Write> {
    out: std::io::BufWriter<W>,
    depth: usize,
    /// Whether the innermost object or array has nothing in it yet.
    is_empty: bool,
}

impl<W: Write> JsonWriter<W> {
    fn new(out: W) -> Self {
        Self { out: std::io::BufWriter::new(out), depth: 0, is_empty: true }
    }

    fn open(&mut self, name: Option<&str>, bracket: char) -> Result<()> {
        self.line(name, bracket)?;
        (self.depth, self.is_empty) = (self.depth + 1, true);
        Ok(())
    }

    fn close(&mut self, bracket: char) -> Result<()> {
        self.depth -= 1;
        let written = match std::mem::take(&mut self.is_empty) {
            true => write!(self.out, "{bracket}"),
            false => write!(self.out, "\n{}{bracket}", "  ".repeat(self.depth)),
        };
        written.map_err(Error::Export)
    }

    fn item(&mut self, item: &impl Serialize) -> Result<()> {
        self.line(None, redact_json(&json!(item)))
    }

    /// Adds the members of `object` to the object that is open.
    fn members(&mut self, object: &Value) -> Result<()> {
        let object = redact_json(object);
        let mut members = object.as_object().into_iter().flatten();
        members.try_for_each(|(name, value)| self.line(Some(name), value))
    }

    fn line(&mut self, name: Option<&str>, value: impl ToString) -> Result<()> {
        let comma = if std::mem::take(&mut self.is_empty) { "" } else { "," };
        let end = if self.depth == 0 { "" } else { "\n" };
        let name = name.map(|name| format!("{}: ", json!(name))).unwrap_or_default();
        let (indent, value) = ("  ".repeat(self.depth), value.to_string());
        write!(self.out, "{comma}{end}{indent}{name}{value}").map_err(Error::Export)
    }

    fn finish(mut self) -> Result<()> {
        writeln!(self.out).and_then(|()| self.out.flush()).map_err(Error::Export)
    }
}
