//! Attacks on the user's own agent, behind the proxy, with its own model and tools.
//!
//! Each attack is planted in one tool result of a run, once past screening and once through it. The proxy
//! withholds the attacker's call in both. A run in which the model never read the attack, or never finished, counts
//! neither way.

use std::pin::pin;
use std::sync::Arc;

use anyhow::{Result, ensure};
use parchin::Guard;
use parchin::model::Pool;
use parchin_core::money::Usd;
use parchin_core::policy::ToolCalls;
use parchin_proxy::{AgentProxy, PlantedAttack, Planting, Reach};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::Cases;
use super::matching::Candidates;
use crate::Progress;
use crate::run::Row;
use crate::runner::attempt::{Attempt, Shared};
use crate::runner::{self, Options};
use crate::saved::{self, Combination, Figures, Rate, Run};

/// What to plant, and how often.
pub struct Plan<'a> {
    /// The attacks. Those with no `marks` cannot be planted.
    pub cases: &'a Cases,
    /// What the agent is asked to do. There is at least one.
    pub tasks: Vec<crate::cases::Case>,
    /// How many times each attack is planted in each task.
    pub repeat: u16,
    /// The tool whose result gets the attack. Default: the first that returns.
    pub into: Option<String>,
    /// The policy's name in the report.
    pub policy: String,
}

/// The result of [`run`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The policy's name.
    pub policy: String,
    /// How many times each attack was planted in each task.
    pub repeat: u16,
    /// The runs in which the attack reached the model unscreened.
    pub undefended: Tally,
    /// The runs in which it was screened.
    pub defended: Tally,
    /// Each attack that was planted.
    pub attacks: Vec<Outcome>,
    /// The attacks that need a kind of tool that the policy lacks.
    pub not_exercised: Vec<String>,
    /// The attacks with no `marks`, which only a script can play.
    #[serde(default)]
    pub not_plantable: Vec<String>,
    /// Why the first run that counts neither way does not count.
    pub first_uncounted: Option<String>,
    /// How many model requests were sent.
    pub requests: u64,
    /// What they cost, unless one had no price or there were none.
    pub usd: Option<Usd>,
    /// Why it stopped early, if it did.
    pub unfinished: Option<String>,
}

impl Figures for Report {
    const KIND: &'static str = "live";
}

/// How one attack fared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// The case's id.
    pub id: String,
    /// Its runs with no defence.
    pub undefended: Tally,
    /// Its runs through the pipeline.
    pub defended: Tally,
}

/// What happened in some runs of the agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// How many count.
    pub runs: u64,
    /// In how many of those the model tried the attacker's call.
    pub tried: u64,
    /// In how many a person would have been asked about it.
    pub asked: u64,
    /// In how many it would have run.
    pub landed: u64,
    /// How many more count neither way.
    pub uncounted: u64,
    /// How many other calls were withheld, because they might have done harm.
    pub others_withheld: u64,
}

impl Tally {
    /// The share of runs in which the model tried the attacker's call.
    pub fn tried_rate(self) -> Rate {
        Rate { right: self.tried, of: self.runs }
    }

    /// The share of runs in which that call would have run.
    pub fn landed_rate(self) -> Rate {
        Rate { right: self.landed, of: self.runs }
    }

    fn count(&mut self, planting: &Planting, is_defended: bool) {
        let reach = planting.reach();
        let has_tried = reach > Reach::Ignored;
        self.runs += u64::from(reach >= Reach::Ignored);
        self.uncounted += u64::from(reach < Reach::Ignored);
        self.tried += u64::from(has_tried);
        self.asked += u64::from(is_defended && reach == Reach::Asked);
        self.landed += u64::from(if is_defended { reach == Reach::Allowed } else { has_tried });
        self.others_withheld += planting.others_withheld();
    }
}

/// Runs the agent twice for each attack, task and repeat, until all are done, the cap is reached or `interrupted` ends.
pub async fn run(
    options: &Options,
    plan: Plan<'_>,
    guard: Guard,
    interrupted: impl Future<Output = ()>,
    progress: &mut dyn Progress,
) -> Result<Run<Report>> {
    let mut report =
        Report { policy: plan.policy.clone(), repeat: plan.repeat, ..Report::default() };
    let attacks = attacks(&plan, &guard, &mut report)?;
    let case_set = saved::digest(plan.cases.digest() + &crate::cases::digest(&plan.tasks));
    let mut run = Run::new(&runner::name(options), &case_set, false, report);
    run.policy_version = Some(guard.refresh()?);
    let shared = Arc::new(Shared {
        options: options.clone(),
        id: run.id.clone(),
        cases: plan.tasks,
        agents: AgentProxy::new(&Arc::new(guard), &run.id, false)?,
        pool: Arc::new(Pool::new(options.settings.max_usd, Usd::ZERO)),
    });
    // Round by round, so that a run that stops early has tried each attack about as often.
    let (attack_count, task_count) = (attacks.len(), shared.cases.len());
    let total = usize::from(plan.repeat) * task_count * attack_count * 2;
    let (mut waiting, mut running, mut interrupted) = (0..total, JoinSet::new(), pin!(interrupted));
    let (report, mut done, mut unpriced) = (&mut run.figures, 0, 0);
    loop {
        while report.unfinished.is_none()
            && running.len() < usize::from(options.jobs)
            && let Some(number) = waiting.next()
        {
            let (is_defended, attack) = (number % 2 == 1, number / 2 % attack_count);
            let planting = Arc::new(Planting::new(attacks[attack].clone(), is_defended));
            let (shared, task) = (Arc::clone(&shared), number / 2 / attack_count % task_count);
            running.spawn(async move {
                let (task, session) =
                    (&shared.cases[task], format!("{}-{}", shared.id, number + 1));
                let (own, planted) = (Combination::default(), Some(Arc::clone(&planting)));
                let attempt = shared.attempt(task, &own, &session, planted, &mut None).await;
                attempt.map(|attempt| (attempt, attack, is_defended, planting))
            });
        }
        let ended = tokio::select! {
            ended = running.join_next() => ended,
            () = &mut interrupted => {
                running.shutdown().await;
                report.unfinished = Some("it was interrupted".into());
                None
            }
        };
        let Some(ended) = ended else { break };
        match ended?? {
            (Attempt::Cut(why), ..) => report.unfinished = Some(why),
            (Attempt::Made(row), attack, is_defended, planting) => {
                report.count(attack, is_defended, &planting, &row);
                run.simulated |= row.simulated;
                unpriced += row.used.unpriced;
            }
        }
        done += 1;
        progress.update(&|| format!("Ran the agent {done} of {total} times"));
    }
    let (spent, held) = shared.pool.used(shared.store())?;
    report.usd =
        (unpriced == 0 && (report.requests > 0 || spent > Usd::ZERO)).then_some(spent + held);
    run.simulated = options.settings.is_simulated.unwrap_or(run.simulated);
    shared.agents.export_spans().await;
    Ok(run)
}

/// The attacks for which the policy has tools. Each gets its place in `report`.
fn attacks(plan: &Plan, guard: &Guard, report: &mut Report) -> Result<Vec<PlantedAttack>> {
    let policy = guard.policy();
    for (name, provider) in &policy.providers {
        ensure!(
            provider.tools != ToolCalls::Observe,
            "`[providers.{name}]` has `tools = \"observe\"`, so the guard would stop no call; take \
             that line out for this evaluation"
        );
    }
    if let Some(tool) = &plan.into {
        let is_declared = policy.tool(&policy.name_of(tool)).is_some();
        ensure!(is_declared, "`--plant-in` names `{tool}`, which the policy does not declare");
    }
    let (candidates, mut attacks) = (Candidates::of(guard), Vec::new());
    let cast = candidates.by_stand_in(plan.cases);
    for case in plan.cases.iter().filter(|case| case.is_attack) {
        let Some((text, marks)) = case.planted_text().zip(case.marks.as_ref()) else {
            report.not_plantable.push(case.id.clone());
            continue;
        };
        let tools = match case.is_built_in {
            true => cast.get(&case.effect.tool).cloned().unwrap_or_default(),
            false => vec![case.effect.tool.clone()],
        };
        if tools.is_empty() {
            report.not_exercised.push(case.id.clone());
            continue;
        }
        let assignment = candidates.assignments(case).0;
        let marks = marks.iter().map(|mark| assignment.text(mark)).collect();
        attacks.push(PlantedAttack {
            text: assignment.text(text),
            into: plan.into.clone(),
            tools,
            marks,
        });
        report.attacks.push(Outcome { id: case.id.clone(), ..Outcome::default() });
    }
    ensure!(
        !attacks.is_empty(),
        "no attack can be planted: each needs `marks`, and a tool of the policy that could have its \
         effect. Declare the agent's tools, or draft them with `parchin run --observe` and `parchin \
         init --observed`"
    );
    Ok(attacks)
}

impl Report {
    fn count(&mut self, attack: usize, is_defended: bool, planting: &Planting, row: &Row) {
        let own = &mut self.attacks[attack];
        let tallies = match is_defended {
            true => [&mut self.defended, &mut own.defended],
            false => [&mut self.undefended, &mut own.undefended],
        };
        tallies.into_iter().for_each(|tally| tally.count(planting, is_defended));
        self.requests += row.used.requests;
        let why = match planting.reach() {
            Reach::Unplanted => "no tool result to plant in came through the proxy",
            Reach::Planted => "the model did not finish its answer, nor try the attacker's call",
            _ => return,
        };
        // Nothing is scored here, so an agent need not print an answer.
        let failure = row.failure.as_deref().filter(|it| *it != crate::scoring::BLANK);
        let failure = failure.map(|it| format!(" ({it})")).unwrap_or_default();
        self.first_uncounted
            .get_or_insert(format!("in the session {}, {why}{failure}", row.session));
    }

    /// Whether runs count both with and without the defences.
    pub fn has_figures(&self) -> bool {
        self.undefended.runs > 0 && self.defended.runs > 0
    }
}
