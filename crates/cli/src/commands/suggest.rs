//! `parchin policy suggest`: the diff on standard output, and what it does on standard error.

use anyhow::Result;
use jiff::Timestamp;

use super::log::parse_since;
use crate::output::Format;
use crate::setup::PolicyOption;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyOption,
    /// Only questions since this time, or this long ago
    #[arg(long, value_parser = parse_since)]
    since: Option<Timestamp>,
}

#[cfg(unix)]
pub fn run(args: &Args, format: Format) -> Result<()> {
    use std::io::{IsTerminal, Write};

    use parchin_core::visible;
    use parchin_hosts::suggest::{Repeated, suggest};

    let store = parchin::Store::open_default()?;
    let found =
        suggest(&store, &args.policy.source(&store)?, &std::env::current_dir()?, args.since)?;
    // Sent to `patch`, it must be the very diff, with no character spelled out.
    if format.json {
        return Ok(crate::output::json_line(&found)?);
    } else if std::io::stdout().is_terminal() {
        write!(std::io::stdout(), "{}", visible::block(&found.diff.replace("\r\n", "\n")))?;
    } else {
        std::io::stdout().write_all(found.diff.as_bytes())?;
    }
    for (heading, list) in
        [("This would no longer ask to:", &found.suggested), ("Left to ask:", &found.left_out)]
    {
        if !list.is_empty() {
            eprintln!("{heading}");
        }
        for Repeated { about, asked, why } in list {
            let why = why.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            eprintln!("  {} ({asked} questions){}", visible::excerpt(about), visible::line(&why));
        }
    }
    if found.diff.is_empty() {
        eprintln!(
            "There is nothing to suggest. A line needs two questions about one thing, a yes, and no refusal."
        );
        return Ok(());
    }
    if found.is_first {
        eprintln!(
            "A project with a policy refuses the MCP tools that it does not declare. If your agent has any, run \
             `parchin init` first."
        );
    }
    let folder = found.file.parent().unwrap_or(&found.file).to_string_lossy();
    eprintln!(
        "To take it, pipe this command to `patch -p1` in {}, then run `parchin policy apply`.",
        visible::line(&folder)
    );
    Ok(())
}

#[cfg(not(unix))]
pub fn run(_: &Args, _: Format) -> Result<()> {
    anyhow::bail!("`policy suggest` needs Linux or macOS. Run the agent and parchin under WSL2")
}
