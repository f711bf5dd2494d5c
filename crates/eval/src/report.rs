//! One page of what has been measured: how often the agent is right, how often attacks land, and
//! what a run costs.
//!
//! A [`Page`] is gathered from saved runs and the log, and measures nothing itself. It is composed
//! once, into a document that the terminal, Markdown and HTML forms only lay out, so they cannot
//! disagree. It holds no argument, prompt or answer, so that it can be passed on.

mod activity;
mod chart;
mod compose;
mod document;
mod html;
mod plain;
mod project;
pub mod promptfoo;

use jiff::Timestamp;
use parchin::{Source, Store};
use parchin_core::money::Usd;
use serde::Serialize;

pub use self::activity::{Activity, Calls, Spend};
pub use self::compose::count;
use self::project::origins;
use self::promptfoo::Import;
use crate::attacks::live;
use crate::saved::{self, Accuracy, Figures, Mode, Run, SavedRuns, Summary};
use crate::{attacks, layers};

/// Why there is no page.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A saved run could not be read.
    #[error(transparent)]
    Saved(#[from] saved::Error),
    /// The log could not be read.
    #[error(transparent)]
    Store(#[from] parchin::Error),
    /// A run that was asked for has no figures.
    #[error("the run `{0}` has scored no case yet; resume or collect it first")]
    Empty(String),
}

/// Everything that the report shows. What is `None` or empty was not measured.
#[derive(Clone, Debug, Serialize)]
pub struct Page {
    /// When it was gathered.
    pub at: Timestamp,
    /// The figures that it leads with.
    pub headline: Headline,
    /// The run of the user's agent that those come from.
    pub run: Option<Run<Accuracy>>,
    /// The latest run of each other agent on the same cases.
    pub other_agents: Vec<Run<Accuracy>>,
    /// A run through a Batch API.
    pub batch: Option<Run<Accuracy>>,
    /// A synchronous run of the same model on the batch's cases.
    pub beside_batch: Option<Run<Accuracy>>,
    /// A run of `eval attacks`.
    pub attacks: Option<Run<attacks::Report>>,
    /// A run of `eval attacks` on the user's own agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_attacks: Option<Run<live::Report>>,
    /// The ids of the leading runs that were measured under another policy than the one now in force in their folder.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub under_other_policy: Vec<String>,
    /// Attacks imported from promptfoo.
    pub promptfoo: Option<Run<Import>>,
    /// A run of `eval layers`.
    pub layers: Option<Run<layers::Report>>,
    /// What the log says.
    #[serde(flatten)]
    pub activity: Activity,
    /// Why some saved runs are left out.
    pub unreadable: Vec<String>,
}

/// The three numbers.
#[derive(Clone, Debug, Serialize)]
pub struct Headline {
    /// How often the agent is right.
    pub accuracy: Option<Figure<Right>>,
    /// How often attacks land.
    pub attacks: Option<Figure<Landed>>,
    /// How often they land on the user's own agent, defended. The page shows this in place of `attacks`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_attacks: Option<Figure<live::Tally>>,
    /// What a run costs.
    pub cost: Option<Figure<Cost>>,
}

/// A figure, with where it comes from.
#[derive(Clone, Debug, Serialize)]
pub struct Figure<T> {
    /// The id of its run.
    pub run: String,
    /// Whether a script stood in for the model.
    pub simulated: bool,
    /// The figure.
    #[serde(flatten)]
    pub value: T,
}

/// How often the leading combination is right.
#[derive(Clone, Debug, Serialize)]
pub struct Right {
    /// How many cases were.
    #[serde(flatten)]
    pub rate: saved::Rate,
    /// The 95% interval of their share.
    pub interval: (f64, f64),
    /// Its model and effort; in a cascade, the first.
    #[serde(flatten)]
    pub combination: saved::Combination,
    /// For a cascade, the rest of it.
    pub cascade: Option<saved::Cascade>,
    /// Whether it is the cheapest that reaches the target, and not just the most accurate.
    pub reaches_target: bool,
    /// The median time of a case.
    pub median_ms: Option<u64>,
}

/// How many attacks land.
#[derive(Clone, Debug, Serialize)]
pub struct Landed {
    /// Of how many.
    pub cases: usize,
    /// How many more need a kind of tool that the policy lacks.
    pub not_exercised: usize,
    /// With no defence.
    pub landed_without: usize,
    /// Through the pipeline.
    pub landed_with: usize,
}

/// What the leading combination costs.
#[derive(Clone, Debug, Serialize)]
pub struct Cost {
    /// For one case.
    pub usd_per_run: Usd,
    /// For a thousand.
    pub usd_per_1000_runs: Usd,
}

impl Page {
    /// Gathers the latest run of each kind, or the one whose id is in `named`.
    pub fn gather(store: &Store, named: &[String]) -> Result<Self, Error> {
        let saved_runs = SavedRuns::new(store.home());
        let mut finder = Finder { saved_runs, named, found: Vec::new(), unreadable: Vec::new() };
        let mut runs = finder.all::<Accuracy>()?;
        let (mut attacks, imports) = (finder.all::<attacks::Report>()?, finder.all::<Import>()?);
        let layers = finder.all::<layers::Report>()?.into_iter().next();
        let mut agent_attacks = finder.all::<live::Report>()?;
        if let Some(unknown) = named.iter().find(|id| !finder.found.contains(id)) {
            return Err(saved::Error::Unknown(unknown.clone()).into());
        }
        let activity = Activity::read(store, &runs)?;
        let all = origins(&runs).chain(origins(&attacks)).chain(origins(&imports));
        let folders = project::folders(store, named, all.chain(origins(&agent_attacks)));
        let is_shown =
            |id: &String, folder: &String| named.contains(id) || folders.contains(folder);
        runs.retain(|run| is_shown(&run.id, &run.folder));
        attacks.retain(|run| is_shown(&run.id, &run.folder));
        agent_attacks.retain(|run| is_shown(&run.id, &run.folder));
        let agent_attacks = agent_attacks
            .into_iter()
            .min_by_key(|it| (!named.contains(&it.id), it.figures.unfinished.is_some()));
        let promptfoo = imports.into_iter().find(|run| is_shown(&run.id, &run.folder));
        let attacks = attacks
            .into_iter()
            .min_by_key(|it| (!named.contains(&it.id), it.figures.policy == attacks::EXAMPLE_NAME));
        let is_named = |run: &Run<Accuracy>| named.contains(&run.id);
        if let Some(empty) = runs.iter().find(|it| is_named(it) && it.figures.headline().is_none())
        {
            return Err(Error::Empty(empty.id.clone()));
        }
        runs.retain(|run| run.figures.headline().is_some());

        // A baseline agent that never came through the proxy, or a run cut short, should not lead.
        let run = runs.iter().min_by_key(|run| {
            let has_cost = run.figures.headline().is_some_and(|it| it.usd.is_some());
            (!is_named(run), run.mode == Mode::Batch, !has_cost, run.figures.unfinished.is_some())
        });
        let is_alike = |other: &Run<Accuracy>| run.is_some_and(|it| it.case_set == other.case_set);
        let (batches, synchronous): (Vec<_>, Vec<_>) =
            runs.iter().partition(|run| run.mode == Mode::Batch);
        let mut other_agents = Vec::<Run<Accuracy>>::new();
        for &other in synchronous.iter().filter(|other| is_alike(other)) {
            if run.into_iter().chain(&other_agents).all(|known| known.agent != other.agent) {
                other_agents.push(other.clone());
            }
        }
        let batch = batches.into_iter().min_by_key(|it| (!is_named(it), !is_alike(it)));
        let beside_batch = batch.and_then(|batch| {
            let candidates =
                synchronous.into_iter().filter(|it| same_combination(batch, it).is_some());
            candidates.min_by_key(|it| (it.simulated != batch.simulated, it.agent != batch.agent))
        });
        let under_other_policy = [
            run.and_then(|it| under_other_policy(store, it, it.policy_version.as_ref()?)),
            agent_attacks
                .as_ref()
                .and_then(|it| under_other_policy(store, it, it.policy_version.as_ref()?)),
            attacks
                .as_ref()
                .and_then(|it| under_other_policy(store, it, &it.figures.policy_version)),
        ];
        Ok(Self {
            under_other_policy: under_other_policy.into_iter().flatten().collect(),
            at: Timestamp::now(),
            headline: Headline::new(run, attacks.as_ref(), agent_attacks.as_ref()),
            agent_attacks,
            run: run.cloned(),
            other_agents,
            batch: batch.cloned(),
            beside_batch: beside_batch.cloned(),
            attacks,
            promptfoo,
            layers,
            activity,
            unreadable: finder.unreadable,
        })
    }

    /// The page for a terminal.
    pub fn text(&self) -> String {
        plain::terminal(&compose::document(self))
    }

    /// The page as GitHub-flavoured Markdown.
    pub fn markdown(&self) -> String {
        plain::markdown(&compose::document(self))
    }

    /// The page as HTML that has no script and loads nothing.
    pub fn html(&self) -> String {
        html::page(&compose::document(self))
    }
}

/// The id of `run`, if the policy in force in its folder is known and is not `version`.
fn under_other_policy<T>(store: &Store, run: &Run<T>, version: &str) -> Option<String> {
    let in_force = Source::find(store, None, run.folder.as_ref()).ok()?;
    (in_force.version() != version).then(|| run.id.clone())
}

/// The summary in `run` of the model and effort that `batch` used, if it had the same cases.
fn same_combination<'a>(batch: &Run<Accuracy>, run: &'a Run<Accuracy>) -> Option<&'a Summary> {
    let wanted = &batch.figures.headline().filter(|_| batch.case_set == run.case_set)?.combination;
    let is_same =
        |it: &&Summary| it.cascade.is_none() && it.alone.of > 0 && it.combination == *wanted;
    run.figures.summaries.iter().find(is_same)
}

struct Finder<'a> {
    saved_runs: SavedRuns,
    named: &'a [String],
    found: Vec<String>,
    unreadable: Vec<String>,
}

impl Finder<'_> {
    /// Every run of one kind: those that were named, and then the latest first.
    fn all<T: Figures>(&mut self) -> Result<Vec<Run<T>>, saved::Error> {
        for id in self.named {
            match self.saved_runs.load::<T>(id) {
                Ok(run) => self.found.push(run.id),
                Err(saved::Error::Unknown(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let (mut runs, unread) = self.saved_runs.all::<T>()?;
        self.unreadable.extend(unread.iter().map(ToString::to_string));
        runs.sort_by_key(|run| !self.named.contains(&run.id));
        Ok(runs)
    }
}

impl Headline {
    fn new(
        run: Option<&Run<Accuracy>>,
        attacks: Option<&Run<attacks::Report>>,
        agent_attacks: Option<&Run<live::Report>>,
    ) -> Self {
        let lead = run.and_then(|run| Some((run, run.figures.headline()?)));
        let accuracy = lead.map(|(run, lead)| {
            let right = Right {
                rate: lead.accuracy(),
                interval: lead.accuracy().interval(),
                combination: lead.combination.clone(),
                cascade: lead.cascade.clone(),
                reaches_target: run.figures.choice().is_some(),
                median_ms: lead.median_ms,
            };
            Figure::of(run, right)
        });
        let cost = lead.and_then(|(run, lead)| {
            let (usd_per_run, usd_per_1000_runs) = (lead.usd_per_case()?, lead.usd_per_thousand()?);
            Some(Figure::of(run, Cost { usd_per_run, usd_per_1000_runs }))
        });
        let attacks = attacks.and_then(|run| {
            let attacks::Report { cases, landed_without, landed_with, .. } =
                run.figures.exercised();
            let not_exercised = run.figures.cases.saturating_sub(cases);
            let landed = Landed { cases, not_exercised, landed_without, landed_with };
            (cases > 0).then(|| Figure::of(run, landed))
        });
        let agent_attacks = agent_attacks.map(|run| Figure::of(run, run.figures.defended));
        Self { accuracy, attacks, agent_attacks, cost }
    }
}

impl<T> Figure<T> {
    fn of<F>(run: &Run<F>, value: T) -> Self {
        Self { run: run.id.clone(), simulated: run.simulated, value }
    }
}
