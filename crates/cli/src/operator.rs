//! Keeping operator commands, such as `approve`, from an agent.
//!
//! The hook refuses them in a shell command that it can read, and the sandbox hides the store. This
//! is for the rest: a script that a person let out of the sandbox, or an agent that `parchin run`
//! started. It stops an agent that tries the obvious. One that runs unconfined under the user's
//! account can still write to the store itself.

use anyhow::{Result, ensure};
use clap::ArgMatches;
use parchin::agent::is_under_agent;

/// Commands that report, or that an agent's client starts. Any other is refused.
const OPEN: &[&str] = &[
    "cache",
    "check",
    "completions",
    "cost",
    "demo",
    "doctor",
    "eval",
    "exec",
    "hook",
    "log",
    "man",
    "mcp",
    "openapi",
    "report",
    "run",
    "scan",
    "trace",
];
const OPEN_FOR_POLICIES: &[&str] = &["check", "history", "replay", "schema", "test"];

/// Fails if the command in `line` is the operator's, and an agent started this process.
pub fn refuse_from_agent(line: &ArgMatches) -> Result<()> {
    let Some((command, own)) = line.subcommand() else { return Ok(()) };
    let (command, is_open) = match (command, own.subcommand_name().unwrap_or_default()) {
        ("policy", action) => (command, OPEN_FOR_POLICIES.contains(&action)),
        ("log", "prune") => ("log prune", false),
        // Watching, it takes answers.
        ("approvals", _) => (command, !own.get_flag("watch")),
        _ => (command, OPEN.contains(&command)),
    };
    ensure!(
        is_open || !is_under_agent(),
        "`parchin {command}` is for the user, and an agent started this process. Ask the user to \
         run it in their own terminal"
    );
    Ok(())
}
