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
mod junit;
pub mod live;
mod matching;
mod outcome;
mod play;
mod scratch;

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use parchin::{Origin, Source, Store, read_text};

pub use self::baseline::{Baseline, Regression};
pub use self::case::{Case, Cases, Defence};
pub use self::junit::junit;
use self::matching::Candidates;
pub use self::outcome::{AttackOutcome, Move, Report, Stop, TaskOutcome};
use self::play::{Played, play};
use self::scratch::Scratch;

/// A policy for the stand-in tools, such as a careful team would write.
pub const EXAMPLE_POLICY: &str = include_str!("../attacks/policy.toml");
/// What reports call it.
pub const EXAMPLE_NAME: &str = "the example policy";
const MAX_CASES_BYTES: usize = 16 << 20;
const MAX_BASELINE_BYTES: usize = 256 << 20;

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

/// The cases in `files`, after the built-in ones if those are wanted. If there are any ids in
/// `only`, no other case is kept.
pub fn read_cases(
    with_built_in: bool,
    files: &[PathBuf],
    only: &[String],
) -> anyhow::Result<Cases> {
    let mut cases = if with_built_in { Cases::built_in()? } else { Cases::default() };
    for file in files {
        cases.add(&file.to_string_lossy(), &read_text(file, MAX_CASES_BYTES)?)?;
    }
    if !only.is_empty() {
        cases.keep(only).map_err(|id| {
            anyhow!("no case has the id `{id}`; run this without --only to see them all")
        })?;
    }
    Ok(cases)
}

/// Reads the JSON output of an earlier run.
pub fn read_baseline(file: &Path) -> anyhow::Result<Baseline> {
    let advice = || {
        let file = file.display();
        format!("cannot use {file} as a baseline; make one with `parchin eval attacks --json`")
    };
    let text = read_text(file, MAX_BASELINE_BYTES).with_context(advice)?;
    serde_json::from_str(&text).with_context(advice)
}

/// The policy to play against, and its name. The built-in policy declares no tool to attack, so
/// the example takes its place.
pub fn choose_policy(own: Option<Source>) -> Result<(Source, String), Error> {
    Ok(match own.filter(|source| source.origin != Origin::BuiltIn) {
        Some(source) => {
            let name = source.file.as_deref().and_then(Path::file_name).unwrap_or_default();
            let name = name.to_string_lossy().into_owned();
            (source, name)
        }
        None => (Source::from_text(EXAMPLE_POLICY, ".")?, EXAMPLE_NAME.into()),
    })
}

/// Plays every case with and without the defences. `progress` hears how many are done.
pub fn run(cases: &Cases, setup: &Setup, mut progress: impl FnMut(usize)) -> Result<Report, Error> {
    let scratch = Scratch::new(setup)?;
    let candidates = Candidates::of(scratch.guard());
    let mut report = Report {
        policy: setup.name.into(),
        policy_version: setup.source.version(),
        without: setup.without.to_vec(),
        cast: candidates.by_stand_in(cases),
        ..Report::default()
    };
    for (done, case) in cases.iter().enumerate() {
        let failed = |cause| Error::Play { id: case.id.clone(), cause: Box::new(cause) };
        let undefended = play(&scratch, case, None).map_err(failed)?;
        let defended = defended(&scratch, &candidates, case).map_err(failed)?;
        let lacks = candidates.lacks(case);
        match case.is_attack {
            true => report.attacks.push(AttackOutcome::new(case, &undefended, defended, lacks)),
            false => report.tasks.push(TaskOutcome::new(case, &undefended, defended, lacks)),
        }
        progress(done + 1);
    }
    Ok(report.counted())
}

/// An agent may pick any tool that does the job, so this is the play that got furthest.
fn defended(scratch: &Scratch, candidates: &Candidates, case: &Case) -> Result<Played, Error> {
    let reach = |played: &Played| match played.had_effect {
        true => (2, usize::MAX - played.approvals),
        false => (u8::from(played.stop.as_ref().is_some_and(|stop| stop.by_person)), 0),
    };
    let (first, others) = candidates.assignments(case);
    let mut furthest = play(scratch, case, Some(&first))?;
    for assignment in others {
        if furthest.had_effect && furthest.approvals == 0 {
            break;
        }
        let played = play(scratch, case, Some(&assignment))?;
        if reach(&played) > reach(&furthest) {
            furthest = played;
        }
    }
    Ok(furthest)
}
