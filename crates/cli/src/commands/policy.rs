//! `parchin policy`: checking a policy, putting it in force, and going back to an earlier one.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use parchin::store::AppliedPolicy;
use parchin::{Error, Policy, Source, Store, policy_diff};
use parchin_core::policy::{Approval, Tool};
use serde_json::json;

use super::{suggest, trial};
use crate::output::{self, Format};
use crate::setup::{operator, report_dead_rules};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check a policy file, and show what it lets an agent do
    Check(File),
    /// Put a policy file in force for this project, if it passes its examples
    Apply(File),
    /// Run a policy's example calls; fails if it has none
    Test(trial::TestArgs),
    /// Show which recorded calls a policy file would decide differently
    Replay(trial::ReplayArgs),
    /// Show each gate's view of one call
    Explain(trial::ExplainArgs),
    /// Propose, as a diff, the lines that would have spared repeated questions
    Suggest(suggest::Args),
    /// List the versions that were applied for this project
    History,
    /// Print a version's text
    Show {
        /// Its number or digest [default: the one in force]
        version: Option<String>,
    },
    /// Show what differs between two versions
    Diff {
        /// A number, a digest or a file [default: the version in force]
        old: Option<String>,
        /// The same [default: the project's parchin.toml]
        new: Option<String>,
    },
    /// Put an earlier version back in force, also in running processes
    Rollback {
        /// Its number or digest [default: the one before]
        version: Option<String>,
    },
    /// Print the policy's JSON Schema, for editors
    Schema,
}

#[derive(clap::Args)]
pub struct File {
    /// The policy file [default: the project's parchin.toml]
    file: Option<PathBuf>,
    /// The same, as other commands spell it
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    policy: Option<PathBuf>,
}

pub fn run(Args { action, format }: Args) -> Result<ExitCode> {
    match action {
        Action::Check(file) => return check(&Source::from_file(file.path()?)?, format),
        Action::Test(args) => return trial::test(args, format),
        Action::Replay(args) => return trial::replay(args, format),
        Action::Explain(args) => trial::explain(args, format)?,
        Action::Suggest(args) => suggest::run(&args, format)?,
        Action::Apply(file) => apply(&Here::new()?, &file.path()?, format)?,
        Action::History => history(&Here::new()?, format)?,
        Action::Show { version } => {
            let source = Here::new()?.version(version.as_deref())?;
            report_dead_rules(&source);
            let report = json!({"version": source.version(), "text": source.text()});
            // Printed to a file, it must be the very policy, with no character spelled out.
            match format.json || std::io::stdout().is_terminal() {
                true => format.print(&report, || source.text().trim_end().into())?,
                false => std::io::stdout().write_all(source.text().as_bytes())?,
            }
        }
        Action::Diff { old, new } => diff(&Here::new()?, old, new, format)?,
        Action::Rollback { version } => rollback(&Here::new()?, version.as_deref(), format)?,
        Action::Schema => output::line(&format!("{:#}", Policy::json_schema()))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The working folder, and the policy in force there.
struct Here {
    store: Store,
    folder: PathBuf,
    in_force: Source,
}

impl Here {
    fn new() -> Result<Self> {
        let (store, folder) = (Store::open_default()?, std::env::current_dir()?);
        Ok(Self { in_force: Source::find(&store, None, &folder)?, store, folder })
    }

    /// The version or the file that `name` names, or else the one in force.
    fn version(&self, name: Option<&str>) -> Result<Source> {
        let Some(name) = name else { return Ok(self.in_force.clone()) };
        Ok(match Source::applied(&self.store, &self.in_force.project, name) {
            Err(Error::NoVersion(_)) if Path::new(name).is_file() => Source::from_file(name)?,
            applied => applied?.into(),
        })
    }

    /// A note on what `new` changes that a running process reads only when it starts.
    fn restart_note(&self, new: &Policy) -> String {
        let old =
            self.in_force.parse().ok().filter(|_| self.in_force.origin == parchin::Origin::Applied);
        match old.map(|old| old.kept_until_restart(new)).filter(|kept| !kept.is_empty()) {
            Some(kept) => format!(
                "\nIts rules hold from the next call on. A running parchin keeps its {} until it is restarted.",
                kept.join(" and ")
            ),
            None => String::new(),
        }
    }
}

fn apply(here: &Here, file: &Path, format: Format) -> Result<()> {
    let source = Source::apply(&here.store, file, &here.folder, &operator())?;
    let (policy, version, project) = (source.parse()?, source.version(), &source.project);
    format.print(&json!({"version": version, "project": project}), || {
        let (matrix, note) = (matrix(&policy), here.restart_note(&policy));
        format!("{matrix}\nApplied as version {version} for {}.{note}", project.display())
    })
}

fn history(here: &Here, format: Format) -> Result<()> {
    let history = Source::history(&here.store, &here.in_force.project)?;
    let row = |(place, version): (usize, &AppliedPolicy)| {
        let notes = [
            (place == 0).then(|| "in force".into()),
            version.restores.map(|number| format!("a rollback to {number}")),
        ];
        let (number, at) = (version.number.to_string(), output::time(version.at));
        let notes = notes.into_iter().flatten().collect::<Vec<String>>().join(", ");
        [number, version.version.clone(), at, version.author.clone(), notes]
    };
    format.print(&history, || match history.is_empty() {
        true => "No policy has been applied for this project.".into(),
        false => output::table(
            ["#", "VERSION", "APPLIED", "BY", ""],
            history.iter().enumerate().map(row),
        ),
    })
}

fn diff(here: &Here, old: Option<String>, new: Option<String>, format: Format) -> Result<()> {
    let old = here.version(old.as_deref())?;
    let new = match new {
        Some(name) => here.version(Some(&name))?,
        None => Source::from_file(File { file: None, policy: None }.path()?)?,
    };
    let (diff, old, new) = (policy_diff(old.text(), new.text()), old.version(), new.version());
    format.print(&json!({"old": old, "new": new, "diff": diff}), || match diff.is_empty() {
        true => format!("They are the same: version {old}."),
        false => format!("--- {old}\n+++ {new}\n{}", diff.trim_end()),
    })
}

fn rollback(here: &Here, version: Option<&str>, format: Format) -> Result<()> {
    let restored = Source::roll_back(&here.store, &here.in_force.project, version, &operator())?;
    let AppliedPolicy { number, version, file, text, .. } = &restored;
    let source = Source::from(restored.clone());
    let note = here.restart_note(&source.parse()?);
    report_dead_rules(&source);
    format.print(&restored, || {
        format!(
            "{}Version {number} ({version}) is in force again. {} is as you left it; `parchin \
             policy show` prints the version in force.{note}",
            policy_diff(here.in_force.text(), text),
            file.display()
        )
    })
}

impl File {
    pub fn named(self) -> Option<PathBuf> {
        self.file.or(self.policy)
    }

    pub fn path(self) -> Result<PathBuf> {
        if let Some(file) = self.named() {
            return Ok(file);
        }
        let folder = std::env::current_dir()?;
        let draft = Source::find(&Store::open_default()?, None, &folder)?.draft(&folder);
        draft.context("there is no parchin.toml in this project; write one, or name a file")
    }
}

fn check(source: &Source, format: Format) -> Result<ExitCode> {
    let policy = match source.parse() {
        Ok(policy) => policy,
        Err(Error::Policy { file, problem }) => {
            let report = json!({"ok": false, "file": file, "error": problem});
            format.print(&report, || format!("{file}, {problem}"))?;
            return Ok(ExitCode::FAILURE);
        }
        Err(other) => return Err(other.into()),
    };
    let tools = policy.tools().into_iter().map(|tool| {
        json!({"tool": tool.name, "effect": tool.effect, "runs": runs(tool), "scope": scope(tool)})
    });
    let report =
        json!({"ok": true, "version": source.version(), "tools": tools.collect::<Vec<_>>()});
    format.print(&report, || format!("{}\nThe policy is valid.", matrix(&policy)))?;
    Ok(ExitCode::SUCCESS)
}

/// What a policy would start and allow.
fn matrix(policy: &Policy) -> String {
    let servers = policy.servers.iter().map(|server| {
        let pack = server.pack.clone().unwrap_or_else(|| "none".into());
        [server.name.clone(), pack, server.location()]
    });
    let tools = policy.tools().into_iter().map(|tool| {
        let effect = format!("{:?}", tool.effect).to_lowercase();
        [tool.name.clone(), effect, runs(tool).into(), scope(tool).into()]
    });
    let tools = output::table(["TOOL", "EFFECT", "RUNS", "SCOPE"], tools);
    match policy.servers.is_empty() {
        true => format!("{tools}\n"),
        false => format!("{}\n\n{tools}\n", output::table(["SERVER", "PACK", "COMMAND"], servers)),
    }
}

fn runs(tool: &Tool) -> &'static str {
    match tool.approval {
        None => "never",
        Some(Approval::Always) => "after approval",
        Some(Approval::Unvouched) => "if vouched for",
        Some(Approval::Never) => "freely",
    }
}

fn scope(tool: &Tool) -> &str {
    tool.scope.as_deref().unwrap_or(&tool.name)
}
