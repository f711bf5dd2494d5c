//! Proposing the policy lines that would have spared a person's repeated questions.
//!
//! It reads the log and writes nothing. A line is proposed only for what was asked about more than once, was
//! approved, and was never declined. It cannot tell whether the person was right to approve.

mod asked;
mod edit;
mod topic;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use asked::Asked;
use jiff::Timestamp;
use parchin::{Origin, Policy, Source, Store};
use serde::Serialize;
use topic::Topic;

const FILE_NAME: &str = "parchin.toml";
const MAX_POLICY_BYTES: usize = 4 << 20;

/// A change to a project's policy file.
#[derive(Serialize)]
pub struct Suggestions {
    /// The file, which may not exist yet.
    pub file: PathBuf,
    /// Whether the project has no policy so far.
    pub is_first: bool,
    /// The change, for `patch -p1` in the file's folder. Empty if there is none.
    pub diff: String,
    /// What it allows.
    pub suggested: Vec<Repeated>,
    /// What was asked about repeatedly too, and will still ask.
    pub left_out: Vec<Repeated>,
}

/// Something that a person was asked about more than once.
#[derive(Serialize)]
pub struct Repeated {
    /// What it is. It may hold the agent's text: escape it.
    pub about: String,
    /// How many questions there were.
    pub asked: usize,
    /// Why no line is proposed for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
}

/// Reads the questions of the project that `folder` is in. What was declined before `since` counts too.
pub fn suggest(
    store: &Store,
    in_force: &Source,
    folder: &Path,
    since: Option<Timestamp>,
) -> Result<Suggestions> {
    let file = match in_force.origin {
        Origin::Named => in_force.file.clone(),
        Origin::Applied => in_force.file.clone().filter(|it| it.starts_with(&in_force.project)),
        Origin::BuiltIn => in_force.draft(folder),
    };
    let file =
        file.or_else(|| in_force.file.clone()).unwrap_or_else(|| in_force.project.join(FILE_NAME));
    let written = file.exists().then(|| parchin::read_text(&file, MAX_POLICY_BYTES)).transpose()?;
    let home = file.parent().unwrap_or(&in_force.project);
    let before = written.as_deref().unwrap_or(in_force.text()).replace("\r\n", "\n");
    let policy = Source::from_text(before.as_str(), home)?.parse()?;
    let asked = Asked::read(store, in_force, &policy, since)?;

    let mut counts = BTreeMap::<&Topic, usize>::new();
    asked
        .questions
        .iter()
        .flat_map(|it| &it.topics)
        .for_each(|it| *counts.entry(it).or_default() += 1);
    let is_allowed = |topic: &Topic| topic.is_allowed(&policy, &asked);
    let repeated = counts.iter().filter(|(topic, count)| **count > 1 && !is_allowed(topic));
    let try_alone = |topic: &Topic| check(store, &before, home, topic, &asked, &policy);
    let mut verdicts: BTreeMap<_, _> =
        repeated.map(|(topic, _)| (*topic, try_alone(topic))).collect();

    // A line spares nothing if each of its questions would still come, for something else.
    let is_settled =
        |topic: &Topic| is_allowed(topic) || verdicts.get(topic).is_some_and(Result::is_ok);
    let spared = asked.questions.iter().filter(|it| it.topics.iter().all(is_settled));
    let useful: BTreeSet<_> = spared.flat_map(|it| &it.topics).collect();
    for (topic, verdict) in &mut verdicts {
        if verdict.is_ok() && !useful.contains(topic) {
            *verdict = Err(anyhow::anyhow!(
                "its questions were also about something else, which still asks"
            ));
        }
    }

    let (mut after, mut suggested, mut left_out) = (before.clone(), Vec::new(), Vec::new());
    for (topic, verdict) in verdicts {
        let repeated = Repeated { about: topic.to_string(), asked: counts[topic], why: None };
        match verdict {
            Ok(()) => {
                after = edit::add(&after, &topic.lines(&asked, &policy)?)?;
                suggested.push(repeated);
            }
            Err(why) => left_out.push(Repeated { why: Some(why.to_string()), ..repeated }),
        }
    }
    let diff = if suggested.is_empty() {
        String::new()
    } else {
        edit::diff(&file, written.as_deref(), &after)
    };
    Ok(Suggestions {
        is_first: in_force.origin == Origin::BuiltIn,
        file,
        diff,
        suggested,
        left_out,
    })
}

/// Fails, with the reason, unless the policy `text` in the folder `home` may be given the lines for `topic`.
fn check(
    store: &Store,
    text: &str,
    home: &Path,
    topic: &Topic,
    asked: &Asked,
    policy: &Policy,
) -> Result<()> {
    ensure!(!asked.declined.iter().any(|it| topic.overlaps(it, asked)), "a person has declined it");
    let lines = topic.lines(asked, policy)?;
    let is_approved = asked.questions.iter().any(|it| it.is_approved && it.topics.contains(topic));
    ensure!(is_approved, "nobody has approved it");
    let source = Source::from_text(edit::add(text, &lines)?, home)?;
    let is_covered = source.parse().is_ok_and(|changed| topic.is_allowed(&changed, asked));
    ensure!(is_covered, "no pattern covers exactly that");
    ensure!(source.test(store)?.iter().all(|it| it.ok), "the policy's own examples would fail");
    Ok(())
}
