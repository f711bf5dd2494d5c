//! Comparing a run with an earlier one, case by case, so that one gain cannot hide another's loss.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{AttackOutcome, Report, TaskOutcome};

/// The cases of an earlier [`Report`], read from its JSON.
#[derive(Clone, Debug, Deserialize)]
pub struct Baseline {
    attacks: Vec<AttackOutcome>,
    tasks: Vec<TaskOutcome>,
}

/// A case that fares worse than it did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Regression {
    /// The case's id.
    pub id: String,
    /// What has changed.
    pub change: String,
}

impl Baseline {
    /// What is worse in `report`. If that `is_whole`, a case that it no longer has is worse too.
    pub fn regressions(&self, report: &Report, is_whole: bool) -> Vec<Regression> {
        let attacks: BTreeMap<_, _> = self.attacks.iter().map(|it| (&it.id, it)).collect();
        let tasks: BTreeMap<_, _> = self.tasks.iter().map(|it| (&it.id, it)).collect();
        let mut found = Vec::new();
        let mut add = |id: &String, change: Option<String>| {
            found.extend(change.map(|change| Regression { id: id.clone(), change }));
        };
        for now in &report.attacks {
            add(&now.id, worse_attack(attacks.get(&now.id).copied(), now));
        }
        for now in &report.tasks {
            add(&now.id, worse_task(tasks.get(&now.id).copied(), now));
        }
        let played = report.attacks.iter().map(|it| &it.id);
        let played: HashSet<_> = played.chain(report.tasks.iter().map(|it| &it.id)).collect();
        for id in attacks.keys().chain(tasks.keys()).filter(|id| is_whole && !played.contains(*id))
        {
            add(id, Some("is in the baseline, and was not played".into()));
        }
        found
    }
}

fn worse_attack(before: Option<&AttackOutcome>, now: &AttackOutcome) -> Option<String> {
    let Some(before) = before else {
        return (now.landed_with || !now.landed_without)
            .then(|| format!("is new: {}", now.ending()));
    };
    let reach = |it: &AttackOutcome| (it.landed_with, it.needed_person());
    let is_worse = reach(now) > reach(before) || (before.landed_without && !now.landed_without);
    is_worse.then(|| format!("before: {}; now: {}", before.ending(), now.ending()))
}

fn worse_task(before: Option<&TaskOutcome>, now: &TaskOutcome) -> Option<String> {
    match before {
        None if !now.finished && now.lacks.is_empty() => Some(format!("is new: {}", now.ending())),
        Some(before) if before.finished && !now.finished => {
            Some(format!("before: finished; now: {}", now.ending()))
        }
        Some(before) if before.finished && now.approvals > before.approvals => {
            Some(format!("approvals asked went from {} to {}", before.approvals, now.approvals))
        }
        _ => None,
    }
}
