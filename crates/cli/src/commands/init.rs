//! `parchin init`: drafting a policy from the servers that the user's clients already have.

use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use parchin_core::visible;
use parchin_hosts::init::{Drafted, Init, Save};
use parchin_hosts::{HOSTS, Host};

use crate::output::{self, Format};
use crate::setup;

#[derive(clap::Args)]
pub struct Args {
    /// Take only this client's servers; may be repeated [default: every client's]
    #[arg(long = "client", value_name = "CLIENT", value_parser = setup::host_parser(|_| true))]
    clients: Vec<&'static Host>,
    /// Start the servers without asking
    #[arg(long, short)]
    yes: bool,
    /// Start nothing, and declare only what packs do
    #[arg(long, conflicts_with = "yes")]
    no_start: bool,
    /// Also declare the tools called under `parchin run --observe` [default: its latest session]
    #[arg(long, value_name = "SESSION")]
    observed: Option<Option<String>>,
    /// Replace an existing parchin.toml
    #[arg(long)]
    force: bool,
    /// Print the draft, and neither write nor pin it
    #[arg(long, conflicts_with = "force")]
    print: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let hosts = if args.clients.is_empty() { HOSTS } else { &args.clients };
    let save = match (args.print, args.force) {
        (true, _) => Save::No,
        (false, true) => Save::Replace,
        (false, false) => Save::New,
    };
    let mut init = Init::new(hosts, save)?;
    if !args.no_start {
        let asks = !args.yes && std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
        let servers = init.servers_to_start(asks);
        if !servers.is_empty() {
            confirm(&servers, args.yes, asks)?;
            eprintln!("Listing their tools. A server that must first be downloaded takes a while.");
        }
        init.list_tools();
    }
    let drafted = init.finish(args.observed.clone())?;
    args.format.print(&drafted, || match &drafted.file {
        Some(file) => summary(&drafted, file),
        None => drafted.policy.trim_end().into(),
    })?;
    for problem in drafted.problems.iter().filter(|_| !args.format.json) {
        eprintln!("parchin: {}", visible::line(problem));
    }
    Ok(if drafted.problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Shows what is about to run, and fails unless somebody has agreed to it. The user's own servers
/// are shown too, since `npx` and `python -m` prefer code that they find in the project.
fn confirm(servers: &[String], yes: bool, asks: bool) -> Result<()> {
    eprintln!("To list their tools, these servers must be started or contacted:");
    servers.iter().for_each(|line| eprintln!("  {}", visible::line(line)));
    if yes {
        return Ok(());
    }
    let risk = "They run as you, and a cloned project's config can name any program.";
    ensure!(
        asks,
        "nothing was started. {risk} Add --yes to start them, or --no-start to do without"
    );
    ensure!(
        output::is_agreed(&format!("{risk} Start them?"))?,
        "nothing was started or written. With --no-start, the draft needs no server"
    );
    Ok(())
}

fn summary(Drafted { servers, matrix, notes, .. }: &Drafted, file: &Path) -> String {
    let mut parts = Vec::new();
    if servers.is_empty() {
        parts.push("No client has an MCP server for this project, so the draft has none.".into());
    } else if !matrix.tools.is_empty() {
        parts.push(matrix.table());
    }
    parts.extend(matrix.leak.as_ref().map(|leak| leak.warning()));
    let wrote = format!("Wrote {}. Read it, then run `parchin policy apply`.", file.display());
    let notes = notes.iter().chain([&wrote]);
    parts.push(notes.map(|note| visible::line(note)).collect::<Vec<_>>().join("\n"));
    parts.join("\n\n")
}
