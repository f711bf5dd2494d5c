//! `parchin policy`: checking a policy, and putting it in force.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use parchin::{Error, Policy, Source, Store};
use parchin_core::policy::{Approval, Tool};
use serde_json::json;

use crate::output::{self, Format};
use crate::setup::operator;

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
    /// Put a policy file in force for this project
    Apply(File),
    /// Print the policy's JSON Schema, for editors
    Schema,
}

#[derive(clap::Args)]
struct File {
    /// The policy file [default: the project's parchin.toml]
    file: Option<PathBuf>,
    /// The same, as other commands spell it
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    policy: Option<PathBuf>,
}

pub fn run(Args { action, format }: Args) -> Result<ExitCode> {
    match action {
        Action::Check(file) => return check(&Source::from_file(file.path()?)?, format),
        Action::Apply(file) => {
            let (store, folder) = (Store::open_default()?, std::env::current_dir()?);
            let source = Source::apply(&store, &file.path()?, &folder, &operator())?;
            let (policy, version, project) = (source.parse()?, source.version(), &source.project);
            format.print(&json!({"version": version, "project": project}), || {
                format!(
                    "{}\nApplied as version {version} for {}.",
                    matrix(&policy),
                    project.display()
                )
            })?;
        }
        Action::Schema => output::line(&format!("{:#}", Policy::json_schema()))?,
    }
    Ok(ExitCode::SUCCESS)
}

impl File {
    fn path(self) -> Result<PathBuf> {
        if let Some(file) = self.file.or(self.policy) {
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
