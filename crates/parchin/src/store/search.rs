//! Finding records in the log, quickly however long it is.
//!
//! Each search is led by one index, chosen here. The other conditions are written so that the
//! database cannot prefer theirs, since it does not know which values are rare.

use std::rc::Rc;

use jiff::Timestamp;
use parchin_core::CallId;
use parchin_core::tool_name::ToolPattern;

use super::audit::{COLUMNS, read_record};

use super::{Param, Record, Store, Txn};
use crate::{Error, Result};

/// Records read in one transaction of a scan.
const BATCH: u32 = 1_000;
/// The index of times has every so-manieth record.
const SAMPLE: i64 = 1_024;

/// The most tools that one query names.
const TOOLS_IN_A_QUERY: usize = 500;

/// Which records to read. Every field that is set must match.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Only this session.
    pub session: Option<String>,
    /// Only this call.
    pub call: Option<CallId>,
    /// Only tools that match this pattern in any spelling. In it, `*` is a wildcard.
    pub tool: Option<String>,
    /// Only this kind.
    pub kind: Option<String>,
    /// Only decisions with this verdict.
    pub verdict: Option<String>,
    /// Only records of something that screening found.
    pub findings: bool,
    /// Only records written at or after this time.
    pub since: Option<Timestamp>,
    /// Only records after this one.
    pub after: i64,
    /// Only records before this one.
    pub before: Option<i64>,
    /// Only the last so many.
    pub last: Option<u32>,
}

/// The conditions of one query.
#[derive(Clone, Default)]
struct Query {
    sql: String,
    values: Vec<Rc<dyn Param>>,
    is_led: bool,
}

impl Query {
    /// Adds a condition, whose `?` is `value`.
    fn and(&mut self, condition: &str, value: impl Param + 'static) {
        self.values.push(Rc::new(value));
        self.sql += &format!(" AND {}", condition.replace('?', &format!("?{}", self.values.len())));
    }

    /// Adds the condition that `expression` is one of `values`.
    fn and_among(&mut self, expression: &str, values: &[String]) {
        let mut places = Vec::new();
        for value in values {
            self.values.push(Rc::new(value.clone()));
            places.push(format!("?{}", self.values.len()));
        }
        self.sql += &format!(" AND {expression} IN ({})", places.join(", "));
    }

    /// Adds a condition that spells out that of a partial index, which then leads if none does.
    fn and_indexed(&mut self, condition: &str) {
        self.sql += &match std::mem::replace(&mut self.is_led, true) {
            false => format!(" AND {condition}"),
            true => format!(" AND coalesce({condition}, false)"),
        };
    }
}

impl Txn<'_> {
    /// Up to `most` matching records from one end of the log, oldest first.
    fn search(&self, filter: &Filter, most: Option<u32>, from_end: bool) -> Result<Vec<Record>> {
        let order = if from_end { "DESC" } else { "ASC" };
        let mut found: Vec<i64> = Vec::new();
        for Query { sql, values, .. } in self.queries(filter)? {
            let most = most.map_or(i64::MAX, i64::from);
            let sql = format!(
                "SELECT seq FROM records WHERE true{sql} ORDER BY seq {order} LIMIT {most}"
            );
            let values: Vec<_> = values.iter().map(Rc::as_ref).collect();
            found.extend(self.all(&sql, &values[..], |row| row.get::<i64>(0))?);
        }
        found.sort_unstable();
        let most = most.map_or(found.len(), |most| found.len().min(most as usize));
        let found = if from_end { &found[found.len() - most..] } else { &found[..most] };
        found.iter().filter_map(|seq| self.record_at(*seq).transpose()).collect()
    }

    pub fn record_at(&self, seq: i64) -> Result<Option<Record>> {
        self.one(&format!("SELECT {COLUMNS} FROM records WHERE seq = ?1"), [seq], read_record)
    }

    /// Queries whose answers together are the records that match.
    fn queries(&self, filter: &Filter) -> Result<Vec<Query>> {
        let (mut query, mut after, mut session) =
            (Query::default(), filter.after, filter.session.clone());
        if let Some(call) = filter.call {
            after = after.max(call.first_record() - 1);
            match self.record_at(call.first_record())? {
                Some(first) if first.call != Some(call) => return Ok(Vec::new()),
                first => session = session.or(first.and_then(|first| first.session)),
            }
            query.and("call = ?", call.number());
        }
        if let Some(since) = filter.since.map(Timestamp::as_millisecond) {
            let sql = "SELECT min(seq + 0) FROM records WHERE seq % 1024 = 0 AND at >= ?1";
            let sampled: Option<i64> = self.one(sql, [since], |row| row.get(0))?.flatten();
            after = after.max(sampled.unwrap_or(self.head()?.seq) - SAMPLE);
            query.and("at + 0 >= ?", since);
        }
        query.and("seq > ?", after);
        query.and("seq < ?", filter.before.unwrap_or(i64::MAX));
        if let Some(session) = session {
            query.and("session = ?", session);
            query.is_led = true;
        }
        let kind = filter.kind.as_deref();
        if filter.findings {
            query.and_indexed("details ->> 'findings' IS NOT NULL");
        }
        match filter.verdict.as_deref() {
            Some("ask") => query.and_indexed("details ->> 'verdict' = 'ask'"),
            Some("deny") => query.and_indexed("details ->> 'verdict' = 'deny'"),
            Some(other) => query.and("coalesce(details ->> 'verdict', '') = ?", other.to_owned()),
            None => {}
        }
        if kind.is_some_and(|kind| !matches!(kind, "decision" | "result")) {
            query.and_indexed("kind NOT IN ('decision', 'result')");
        }
        kind.iter().for_each(|kind| query.and("kind = ?", kind.to_string()));
        let Some(pattern) = &filter.tool else { return Ok(vec![query]) };
        let tools = self.tools_like(pattern)?;
        if query.is_led {
            let for_tools = |tools| {
                let mut query = query.clone();
                query.and_among("coalesce(tool, '')", tools);
                query
            };
            return Ok(tools.chunks(TOOLS_IN_A_QUERY).map(for_tools).collect());
        }
        let for_tool = |tool: String| {
            let mut query = query.clone();
            query.and("tool = ?", tool);
            query
        };
        Ok(tools.into_iter().map(for_tool).collect())
    }

    /// The tools in the log that match, found with one step through the index for each.
    fn tools_like(&self, pattern: &str) -> Result<Vec<String>> {
        let sql = "SELECT tool FROM records WHERE tool > ?1 ORDER BY tool LIMIT 1";
        let (pattern, mut tools) = (ToolPattern::new(pattern), vec![String::new()]);
        while let Some(next) = self.one(sql, [tools.last()], |row| row.get::<String>(0))? {
            tools.push(next);
        }
        tools.retain(|tool| !tool.is_empty() && pattern.covers(tool));
        Ok(tools)
    }
}

impl Store {
    /// The records that match, oldest first.
    pub fn records(&self, filter: &Filter) -> Result<Vec<Record>> {
        self.read(|txn| txn.search(filter, filter.last, true))
    }

    /// The first `most` records that match, whatever `filter.last` says.
    pub fn first_records(&self, filter: &Filter, most: u32) -> Result<Vec<Record>> {
        self.read(|txn| txn.search(filter, Some(most), false))
    }

    /// Visits every record that matches, oldest first, holding neither them nor the store.
    pub fn scan<E: From<Error>>(
        &self,
        filter: &Filter,
        mut visit: impl FnMut(Record) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut filter = filter.clone();
        loop {
            let batch = self.first_records(&filter, BATCH)?;
            let is_last = batch.len() < BATCH as usize;
            filter.after = batch.last().map_or(filter.after, |record| record.seq);
            batch.into_iter().try_for_each(&mut visit)?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// The record with which `call` was first decided.
    #[doc(hidden)]
    pub fn first_decision(&self, call: CallId) -> Result<Option<Record>> {
        let filter =
            Filter { call: Some(call), kind: Some("decision".into()), ..Filter::default() };
        Ok(self.first_records(&filter, 1)?.pop())
    }

    /// The names of the tools that the log has calls of.
    pub fn called_tools(&self) -> Result<Vec<String>> {
        self.read(|txn| txn.tools_like("*"))
    }
}
