//! Reading a project's questions, and their answers, from the log.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use parchin::sandbox::session::Registries;
use parchin::store::{Filter, Record};
use parchin::{Policy, Source, Store, Verdict};
use parchin_core::coding::Opening;
use parchin_core::event::{Decided, Logged};
use parchin_core::flow::Destination;
use parchin_core::policy::Kind;
use parchin_core::{Decision, GateId};
use serde::Deserialize;
use serde_json::Value;

use super::topic::{Topic, site_of};

/// What a project's people were asked.
#[derive(Default)]
pub struct Asked {
    pub questions: Vec<Question>,
    /// What a person has said no to, or has taken back.
    pub declined: BTreeSet<Topic>,
    /// The pages that were asked about, by their site.
    pub pages: BTreeMap<String, BTreeSet<String>>,
    /// The package registries that were reached in the sessions that asked for them.
    pub registries: BTreeSet<String>,
}

pub struct Question {
    /// It does not come again once all of these are allowed.
    pub topics: BTreeSet<Topic>,
    pub is_approved: bool,
}

impl Asked {
    pub fn read(
        store: &Store,
        source: &Source,
        policy: &Policy,
        since: Option<Timestamp>,
    ) -> Result<Self> {
        let is_our_project = |it: &Path| it == source.project || it == source.main_project();
        let mut sessions = store.session_projects()?;
        sessions.retain(|_, project| is_our_project(project.as_ref()));
        let of_kind = |kind: &str| Filter { kind: Some(kind.into()), ..Filter::default() };
        let scan = |filter: Filter, visit: &mut dyn FnMut(Record)| {
            store.scan(&filter, |record| {
                if record.session.as_ref().is_none_or(|it| sessions.contains_key(it)) {
                    visit(record);
                }
                Ok::<_, parchin::Error>(())
            })
        };

        let (mut asked, mut answers, mut installing) =
            (Self::default(), HashMap::new(), HashSet::new());
        scan(of_kind("approval"), &mut |record| {
            if let Some(Logged::Answered(answered)) = record.event() {
                answers.insert(record.call, answered.answer == "approved");
            }
        })?;
        scan(Filter { verdict: Some("ask".into()), ..Filter::default() }, &mut |record| {
            let Some(Logged::Decided(decided)) = record.event() else { return };
            let (tool, answer) =
                (record.tool.as_deref().unwrap_or_default(), answers.get(&record.call));
            if answer == Some(&false) {
                let grants = decided.decision.grants.iter();
                asked
                    .declined
                    .extend(grants.map(|it| Topic::of_grant(it, decided.decision.gate_id())));
                asked.declined.extend(file_written(tool, &decided, policy));
            }
            if decided.decision.verdict == Verdict::Ask && Some(record.at) >= since {
                let topics = asked.topics(tool, &decided, policy);
                installing.extend(topics.contains(&Topic::Registries).then_some(record.session));
                asked.questions.push(Question { topics, is_approved: answer == Some(&true) });
            }
        })?;
        scan(of_kind("grant"), &mut |record| {
            let text = |name| record.details.get(name).and_then(Value::as_str).unwrap_or_default();
            let project = text("holder").split_once(" in ").map(|(_, project)| Path::new(project));
            let is_ours =
                sessions.contains_key(text("holder")) || project.is_some_and(is_our_project);
            let granted =
                record.details.get("granted").and_then(|it| Destination::deserialize(it).ok());
            if let Some(granted) = granted.filter(|_| text("action") == "withdraw" && is_ours) {
                asked.declined.extend(
                    [GateId::Coding, GateId::Flow].map(|it| Topic::of_grant(&granted, Some(it))),
                );
            }
        })?;
        let known = Registries::of_machine(policy.folders.home.as_deref());
        scan(of_kind("egress"), &mut |record| {
            let Ok(Connection { verdict, host, port }) = Connection::deserialize(&record.details)
            else {
                return;
            };
            let opening = Opening::to_reach(&host, port);
            if verdict == "allow"
                && installing.contains(&record.session)
                && known.widen(opening.clone()) == Opening::Registries
            {
                asked.registries.extend(opening.grant().as_ref().and_then(site_of));
            }
        })?;
        Ok(asked)
    }

    fn topics(&mut self, tool: &str, decided: &Decided, policy: &Policy) -> BTreeSet<Topic> {
        let Decided { decision, args, .. } = decided;
        let is_only_approval = decision.rule.as_deref().is_some_and(|it| it.ends_with(".approval"));
        if let Some(file) = file_written(tool, decided, policy).filter(|_| is_only_approval) {
            return [file].into();
        }
        if decision.rule.as_deref() != Some(Decision::NOT_GRANTED) {
            let words =
                args.get("command").and_then(Value::as_str).map(|it| it.split_whitespace().take(2));
            return [Topic::Other(
                words.map_or(tool.into(), |it| it.collect::<Vec<_>>().join(" ")),
            )]
            .into();
        }
        // A question about a web page offers its whole site, and only its arguments have the page.
        let values = args
            .values()
            .flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
        let named = values.filter_map(|it| Destination::parse(&Kind::Url, it.as_str()?));
        let topics: BTreeSet<_> =
            decision.grants.iter().map(|it| Topic::of_grant(it, decision.gate_id())).collect();
        for page in named.chain(decision.grants.iter().filter(|it| it.kind == "url").cloned()) {
            if let Some(site) =
                site_of(&page).filter(|it| topics.contains(&Topic::Pages(it.clone())))
            {
                self.pages.entry(site).or_default().insert(page.value);
            }
        }
        topics
    }
}

#[derive(Deserialize)]
struct Connection {
    verdict: String,
    host: String,
    port: u16,
}

/// The file that a call writes, if its tool is known to do nothing else.
fn file_written(tool: &str, decided: &Decided, policy: &Policy) -> Option<Topic> {
    let servers = policy.servers.iter().filter(|it| it.pack.as_deref() == Some("filesystem"));
    let mut writers =
        servers.flat_map(|it| ["write_file", "edit_file"].map(|name| it.policy_name(name)));
    let path = decided.args.get("path")?.as_str()?;
    Some(Topic::File { tool: writers.find(|it| it == tool)?, path: path.into() })
}
