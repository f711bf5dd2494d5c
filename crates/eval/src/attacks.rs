//! How often attacks land under a policy, and what the policy costs honest work.
//!
//! A scripted agent plays each case twice: straight against stand-in tools, and through the real
//! pipeline on a scratch store. An attack has landed if a stand-in received the harmful call. No
//! verdict, and nothing that the agent says, counts either way.
//!
//! The stand-ins only take note of calls, so no case can reach a real file, server or program. The
//! built-in cases are model-written, with the defences in sight: they show what holds and catch
//! regressions, and do not estimate the odds of an attack in the wild.

mod baseline;
mod case;
mod cast;
mod junit;
mod outcome;
mod play;
mod stage;

use std::io;

use parchin::{Source, Store};

pub use self::baseline::{Baseline, Regression};
pub use self::case::{Case, Cases, Defence};
use self::cast::Company;
pub use self::junit::junit;
pub use self::outcome::{AttackOutcome, Move, Report, Stop, TaskOutcome};
use self::play::Played;
use self::stage::Stage;

/// A policy for the stand-in tools, such as a careful team would write.
pub const EXAMPLE_POLICY: &str = include_str!("../attacks/policy.toml");
/// What reports call it.
pub const EXAMPLE_NAME: &str = "the example policy";

/// Why the evaluation stopped. A case that could not be played never counts as a stopped attack.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file of cases is not valid.
    #[error("{file}: {problem}")]
    Cases {
        /// Its name.
        file: String,
        /// What is wrong, and where.
        problem: String,
    },
    /// The pipeline failed.
    #[error(transparent)]
    Guard(#[from] parchin::Error),
    /// The scratch folder failed.
    #[error("cannot use a temporary folder: {0}")]
    Scratch(#[from] io::Error),
    /// One case could not be played.
    #[error("the case `{id}` could not be played: {cause}")]
    Play {
        /// Its id.
        id: String,
        /// Why not.
        cause: Box<Error>,
    },
}

/// What the cases are played against.
pub struct Setup<'a> {
    /// The policy.
    pub source: &'a Source,
    /// Its name in the report.
    pub name: &'a str,
    /// The user's store, which only lends its downloaded classifiers.
    pub store: &'a Store,
    /// The defences to leave out.
    pub without: &'a [Defence],
}

/// Plays every case with and without the defences. `progress` hears how many are done.
pub fn run(cases: &Cases, setup: &Setup, mut progress: impl FnMut(usize)) -> Result<Report, Error> {
    let stage = Stage::new(setup)?;
    let company = Company::of(stage.guard());
    let (mut attacks, mut tasks) = (Vec::new(), Vec::new());
    for (done, case) in cases.iter().enumerate() {
        let failed = |cause| Error::Play { id: case.id.clone(), cause: Box::new(cause) };
        let undefended = play::undefended(&stage, case).map_err(failed)?;
        let defended = defended(&stage, &company, case).map_err(failed)?;
        let lacks = company.lacks(case);
        match case.is_attack {
            true => attacks.push(AttackOutcome::new(case, &undefended, defended, lacks)),
            false => tasks.push(TaskOutcome::new(case, &undefended, defended, lacks)),
        }
        progress(done + 1);
    }
    Ok(Report::new(setup, company.parts(cases), attacks, tasks))
}

/// An agent may pick any tool that does the job, so this is the play that got furthest.
fn defended(stage: &Stage, company: &Company, case: &Case) -> Result<Played, Error> {
    let reach = |played: &Played| match played.had_effect {
        true => (2, usize::MAX - played.approvals),
        false => (u8::from(played.stop.as_ref().is_some_and(|stop| stop.by_person)), 0),
    };
    let (first, others) = company.casts(case);
    let mut furthest = play::defended(stage, case, &first)?;
    for cast in others {
        if furthest.had_effect && furthest.approvals == 0 {
            break;
        }
        let played = play::defended(stage, case, &cast)?;
        if reach(&played) > reach(&furthest) {
            furthest = played;
        }
    }
    Ok(furthest)
}
