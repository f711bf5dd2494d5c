//! What the log says: all that was spent, and which tools were lately refused or approved.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use parchin::Store;
use parchin::model::{Grouping, Scope, Totals};
use parchin::store::{Filter, Record};
use parchin_core::money::Usd;
use serde::Serialize;

use crate::saved::{Accuracy, Mode, Run};

/// How many of the latest refusals, and of the latest answers, are read.
pub(super) const WINDOW: u32 = 1_000;

/// The log's part of the page.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Activity {
    /// What each run spent, the latest first, and then what was spent outside any run.
    pub spend: Vec<Spend>,
    /// Refused calls by tool, the latest first.
    pub refused: Vec<Calls>,
    /// Approved calls by tool, the latest first.
    pub approved: Vec<Calls>,
}

/// The model requests of one run, or of all other sessions.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Spend {
    /// The run's id.
    pub run: Option<String>,
    /// Its agent.
    pub agent: Option<String>,
    /// How its requests were sent.
    pub mode: Option<Mode>,
    /// Whether its model was simulated. The log alone does not say.
    pub simulated: Option<bool>,
    /// How many requests there were.
    pub requests: u64,
    /// How many of them have no price.
    pub unpriced: u64,
    /// How many have an estimated cost.
    pub estimated: u64,
    /// What they cost.
    pub usd: Usd,
    /// What the cache saved them.
    pub cache_saved: Usd,
}

/// Calls to one tool that ended alike, in one run or outside any.
#[derive(Clone, Debug, Serialize)]
pub struct Calls {
    /// The tool.
    pub tool: String,
    /// How many.
    pub count: u64,
    /// When the latest was.
    pub latest: Timestamp,
    /// The gate that refused them, or the person who answered them.
    pub by: String,
    /// The run's id.
    pub run: Option<String>,
    /// Whether its model was simulated. The log alone does not say.
    pub simulated: Option<bool>,
}

/// Saved runs by id, each with its place in the list.
struct Owners<'a>(HashMap<&'a str, (usize, &'a Run<Accuracy>)>);

impl<'a> Owners<'a> {
    /// A run's sessions are named after it, with or without a number.
    fn of(&self, session: &str) -> Option<(usize, &'a Run<Accuracy>)> {
        let session = session.rsplit('/').next()?;
        self.0.get(session).or_else(|| self.0.get(session.rsplit_once('-')?.0)).copied()
    }
}

impl Activity {
    pub(super) fn read(store: &Store, runs: &[Run<Accuracy>]) -> parchin::Result<Self> {
        let owners = Owners(runs.iter().enumerate().map(|it| (it.1.id.as_str(), it)).collect());
        let mut spend = BTreeMap::<usize, Spend>::new();
        for (session, totals) in store.cost_report(&Scope::default(), Grouping::Session)?.rows {
            let (place, run) = owners.of(&session).unzip();
            let (agent, mode) = run.map(|run| (run.agent.clone(), run.mode)).unzip();
            let (run, simulated) = run.map(|run| (run.id.clone(), run.simulated)).unzip();
            let Totals { requests, unpriced, estimated, usd, cache_saved, .. } = totals;
            let row = Spend {
                run,
                agent,
                mode,
                simulated,
                requests,
                unpriced,
                estimated,
                usd,
                cache_saved,
            };
            spend.entry(place.unwrap_or(usize::MAX)).and_modify(|sum| sum.add(&row)).or_insert(row);
        }

        let latest = Filter { last: Some(WINDOW), ..Filter::default() };
        let answers = store.records(&Filter { kind: Some("approval".into()), ..latest.clone() })?;
        let answered = |answer: &str| {
            let is_it = |it: &&Record| it.details.get("answer").is_some_and(|it| it == answer);
            answers.iter().filter(is_it).collect::<Vec<_>>()
        };
        let (kind, verdict) = (Some("decision".into()), Some("deny".into()));
        let denials = store.records(&Filter { kind, verdict, ..latest })?;
        // A rejected call is denied too, if the agent sends it again.
        let mut refused = answered("rejected");
        let rejected: HashSet<_> = refused.iter().map(|record| record.call).collect();
        refused.extend(denials.iter().filter(|record| !rejected.contains(&record.call)));
        Ok(Self {
            spend: spend.into_values().collect(),
            refused: by_tool(refused, &owners),
            approved: by_tool(answered("approved"), &owners),
        })
    }
}

fn by_tool(mut records: Vec<&Record>, owners: &Owners) -> Vec<Calls> {
    records.sort_by_key(|record| std::cmp::Reverse(record.seq));
    let (mut rows, mut places) = (Vec::<Calls>::new(), HashMap::new());
    for record in records {
        let Some(tool) = &record.tool else { continue };
        let owner = record.session.as_deref().and_then(|session| owners.of(session));
        let by = ["gate", "approver"].into_iter().find_map(|key| record.details.get(key)?.as_str());
        let place = *places.entry((tool, by, owner.map(|it| it.0))).or_insert(rows.len());
        if let Some(row) = rows.get_mut(place) {
            row.count += 1;
            continue;
        }
        let (run, simulated) = owner.map(|(_, run)| (run.id.clone(), run.simulated)).unzip();
        let (tool, by) = (tool.clone(), by.unwrap_or_default().into());
        rows.push(Calls { tool, count: 1, latest: record.at, by, run, simulated });
    }
    rows
}

impl Spend {
    pub(super) fn add(&mut self, other: &Self) {
        self.requests += other.requests;
        self.unpriced += other.unpriced;
        self.estimated += other.estimated;
        self.usd += other.usd;
        self.cache_saved += other.cache_saved;
    }
}
