//! Keeping operator commands, such as `approve`, from an agent.
//!
//! The hook refuses them in a shell command that it can read, and the sandbox hides the store. This
//! is for the rest: a script that a person let out of the sandbox, or an agent that `parchin run`
//! started. It stops an agent that tries the obvious. One that runs unconfined under the user's
//! account can still write to the store itself.

use anyhow::{Result, ensure};
pub use parchin::agent::AGENT_MARKER;
use parchin::agent::is_under_agent;

/// Commands that report, or that an agent's client starts. Any other is refused.
const OPEN: &[&str] = &[
    "approvals",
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

/// Fails if this process's command is the operator's, and an agent started it.
pub fn refuse_from_agent() -> Result<()> {
    let args: Vec<_> =
        std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned()).collect();
    let mut words = args.iter().map(String::as_str).filter(|word| !word.starts_with('-'));
    let (command, action) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let is_open = match command {
        "policy" => OPEN_FOR_POLICIES.contains(&action),
        // Watching, it takes answers.
        "approvals" => args[1..].iter().all(|word| word == "--json"),
        _ => OPEN.contains(&command),
    };
    ensure!(
        is_open || !is_under_agent(),
        "`parchin {command}` is for the user, and an agent started this process. Ask the user to \
         run it in their own terminal"
    );
    Ok(())
}
