//! Finding records in the log, quickly however long it is.
//!
//! Each search is led by one index, chosen here. The other conditions are written so that the
//! database cannot prefer theirs, since it does not know which values are rare.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use parchin_core::CallId;
use parchin_core::tool_name::ToolPattern;

use super::audit::{COLUMNS, read_record};
use super::query::Query;
use super::{Record, Row, Store, Txn, params};
use crate::{Error, Result};

/// Records read in one transaction of a scan.
const BATCH: u32 = 1_000;
/// The index of times has every so-manieth record.
const SAMPLE: i64 = 1_024;
/// How many of a session's records are read for the rest of a call, after its start and after its answer.
const CALL_REACH: u32 = 400;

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
    /// Only records written before this time.
    pub until: Option<Timestamp>,
    /// Only records that hold each of these words. No index helps, so bound the search in some other way too.
    pub text: Option<String>,
    /// Only records after this one.
    pub after: i64,
    /// Only records before this one.
    pub before: Option<i64>,
    /// Only the last so many.
    pub last: Option<u32>,
}

impl Txn<'_> {
    /// Up to `most` matching records from one end of the log, oldest first.
    fn search(&self, filter: &Filter, most: Option<u32>, from_end: bool) -> Result<Vec<Record>> {
        let order = if from_end { "DESC" } else { "ASC" };
        let mut found: Vec<i64> = Vec::new();
        for query in self.queries(filter)? {
            let (sql, most) = (&query.sql, most.map_or(i64::MAX, i64::from));
            let sql = format!(
                "SELECT seq FROM records WHERE true{sql} ORDER BY seq {order} LIMIT {most}"
            );
            found.extend(self.all(&sql, &query.params()[..], |row| row.get::<i64>(0))?);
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
        let mut before = filter.before.unwrap_or(i64::MAX);
        if let Some(until) = filter.until.map(Timestamp::as_millisecond) {
            let sql = "SELECT min(seq + 0) FROM records WHERE seq % 1024 = 0 AND at >= ?1";
            let sampled: Option<i64> = self.one(sql, [until], |row| row.get(0))?.flatten();
            before = before.min(sampled.map_or(i64::MAX, |seq| seq + SAMPLE));
            query.and("at + 0 < ?", until);
        }
        query.and("seq > ?", after);
        query.and("seq < ?", before);
        // A passage that has expired is not searched, even if it has yet to be deleted.
        let notes = match filter.findings && filter.text.is_some() {
            true => format!(
                " || coalesce((SELECT document || places || CASE WHEN expires > {} THEN passages ELSE '' END
                               FROM finding_notes n WHERE n.seq = records.seq), '')",
                self.millis()
            ),
            false => String::new(),
        };
        let words =
            format!("coalesce(session, '') || ' ' || coalesce(tool, '') || ' ' || details{notes}");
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
        query.and_contains(&words, filter.text.as_deref());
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

    /// The other records of the calls that `records` belong to, so that a page shows how each one ended.
    fn rest_of_calls(&self, records: &[Record]) -> Result<Vec<Record>> {
        let mut sessions = BTreeMap::<&str, BTreeSet<i64>>::new();
        for (session, call) in records.iter().filter_map(|it| it.session.as_deref().zip(it.call)) {
            sessions.entry(session).or_default().insert(call.number());
        }
        let mut found = BTreeSet::new();
        for (session, calls) in sessions {
            // An answer can come long after its question, and the rest of the call follows it.
            let mut starts = BTreeSet::new();
            for &call in &calls {
                let sql = "SELECT seq FROM records WHERE kind = 'approval' AND call = ?1";
                starts.extend(self.all(sql, [call], |row| row.get::<i64>(0))?);
                starts.insert(CallId::from_number(call).first_record());
            }
            let mut read_to = 0;
            for start in starts {
                let sql = "SELECT seq, call FROM records WHERE session = ?1 AND seq >= ?2 ORDER BY seq LIMIT ?3";
                if start < read_to {
                    continue;
                }
                let read = |row: &Row| Ok((row.get::<i64>(0)?, row.get::<Option<i64>>(1)?));
                let rows = self.all(sql, params![session, start, 2 * CALL_REACH], read)?;
                // The calls that start in the first half have had their reach.
                let is_last = rows.len() < 2 * CALL_REACH as usize;
                read_to = if is_last { i64::MAX } else { rows[CALL_REACH as usize].0 };
                let ours =
                    rows.into_iter().filter(|(_, call)| call.is_some_and(|it| calls.contains(&it)));
                found.extend(ours.map(|(seq, _)| seq));
            }
        }
        records.iter().for_each(|record| _ = found.remove(&record.seq));
        found.into_iter().filter_map(|seq| self.record_at(seq).transpose()).collect()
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

    /// The other records of the calls that `records` belong to, oldest first.
    #[doc(hidden)]
    pub fn rest_of_calls(&self, records: &[Record]) -> Result<Vec<Record>> {
        self.read(|txn| txn.rest_of_calls(records))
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
