//! Pages of the log. Each request does a bounded amount of work, whatever the size of the log.

use jiff::Timestamp;
use parchin::store::{Filter, Record};
use parchin::{CallId, Fate, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Console;

const MOST_RECORDS: u32 = 300;
/// A search that no index serves reads one such stretch of the log for each request. Stretches start at multiples
/// of this, so a client can keep what it was told of the earlier ones.
const STRETCH: i64 = 50_000;

/// Which page of the log to show.
#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct Search {
    /// Only this session.
    pub session: Option<String>,
    /// Only this call.
    pub call: Option<CallId>,
    /// Only tools that match this pattern, in which `*` is a wildcard.
    pub tool: Option<String>,
    /// Only this kind of record.
    pub kind: Option<String>,
    /// Only this verdict: `allow`, `ask` or `deny`.
    pub verdict: Option<String>,
    /// With `session`: only the first record of each call that ended in this way.
    pub outcome: Option<Fate>,
    /// Only records of something that screening found.
    #[serde(default)]
    pub findings: bool,
    /// Words that the record must hold.
    pub q: Option<String>,
    /// Only records written at or after this time.
    pub since: Option<Timestamp>,
    /// Only records written before this time.
    pub until: Option<Timestamp>,
    /// Only records before this one.
    pub before: Option<i64>,
    /// Only records after this one, and the first of them in place of the last.
    pub after: Option<i64>,
    /// How many, up to 300.
    pub last: Option<u32>,
    /// Whether to fill in `related`.
    #[serde(default)]
    pub related: bool,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Records {
    /// Oldest first. A search can give few or none, and still have more to read.
    pub records: Vec<Record>,
    /// The other records of their calls.
    pub related: Vec<Record>,
    /// What to give as `before` to go on.
    pub older: Option<i64>,
    /// What to give as `after` to go on, if that was given.
    pub newer: Option<i64>,
}

impl Console {
    pub(crate) fn records(&self, search: Search) -> Result<Records> {
        let Search { session, call, tool, kind, verdict, findings, since, until, before, .. } =
            search;
        let (is_forward, after) = (search.after.is_some(), search.after.unwrap_or(0).max(0));
        let most = search.last.unwrap_or(MOST_RECORDS).clamp(1, MOST_RECORDS);
        let text = search.q.filter(|text| !text.trim().is_empty());
        let last = Some(most + 1);
        let mut filter = Filter {
            session,
            call,
            tool,
            kind,
            verdict,
            findings,
            since,
            until,
            text,
            after,
            before,
            last,
        };
        let (mut records, edge) = match (search.outcome, filter.session.clone()) {
            (Some(outcome), Some(session)) => {
                (self.ended_as(&session, outcome, &filter, is_forward)?, None)
            }
            _ => {
                let edge = self.keep_to_one_stretch(&mut filter, is_forward)?;
                match is_forward {
                    true => (self.store.first_records(&filter, most + 1)?, edge),
                    false => (self.store.records(&filter)?, edge),
                }
            }
        };
        let next = match (records.len() > most as usize, is_forward) {
            (false, _) => edge,
            (true, true) => records.pop().and(records.last()).map(|last| last.seq),
            (true, false) => {
                records.remove(0);
                records.first().map(|first| first.seq)
            }
        };
        let related = if search.related { self.store.rest_of_calls(&records)? } else { Vec::new() };
        let (older, newer) = if is_forward { (None, next) } else { (next, None) };
        Ok(Records { records, related, older, newer })
    }

    /// Bounds a search that may have to read many records for each match. Returns where to go on from.
    fn keep_to_one_stretch(&self, filter: &mut Filter, is_forward: bool) -> Result<Option<i64>> {
        let conditions =
            [&filter.tool, &filter.kind, &filter.verdict].into_iter().flatten().count();
        let is_indexed = filter.text.is_none()
            && conditions + usize::from(filter.findings) <= 1
            && filter.verdict.as_deref().is_none_or(|it| matches!(it, "ask" | "deny"));
        if is_indexed || filter.session.is_some() || filter.call.is_some() {
            return Ok(None);
        }
        let period = Filter {
            since: filter.since,
            until: filter.until,
            after: filter.after,
            before: filter.before,
            last: Some(1),
            ..Filter::default()
        };
        let first = self.store.first_records(&period, 1)?.pop();
        let Some((first, last)) = first.zip(self.store.records(&period)?.pop()) else {
            return Ok(None);
        };
        Ok(if is_forward {
            let end = (first.seq / STRETCH + 1) * STRETCH;
            (end <= last.seq).then(|| *filter.before.insert(end) - 1)
        } else {
            let start = last.seq / STRETCH * STRETCH;
            (start > first.seq).then(|| {
                filter.after = start - 1;
                start
            })
        })
    }

    /// The first records of the calls of `session` that its receipt counts under `outcome`.
    fn ended_as(
        &self,
        session: &str,
        outcome: Fate,
        filter: &Filter,
        is_forward: bool,
    ) -> Result<Vec<Record>> {
        let calls =
            self.store.receipt(session)?.calls.into_iter().filter(|it| it.outcome == outcome);
        let mut starts: Vec<_> = calls.map(|it| it.call.first_record()).collect();
        starts
            .retain(|seq| filter.after < *seq && filter.before.is_none_or(|before| *seq < before));
        if !is_forward {
            starts.reverse();
        }
        let mut found = Vec::new();
        for seq in starts {
            found.extend(self.store.records(&Filter {
                after: seq - 1,
                before: Some(seq + 1),
                ..filter.clone()
            })?);
            if filter.last.is_some_and(|most| found.len() >= most as usize) {
                break;
            }
        }
        found.sort_by_key(|record| record.seq);
        Ok(found)
    }
}
