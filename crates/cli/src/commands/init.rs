//! `parchin init`: drafting a policy from the servers that the user's clients already have.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use parchin::{Source, Store};
use parchin_core::visible;
use serde_json::json;

use crate::output::{self, Format};
use parchin_hosts::clients::{self, Client, Level, Places};
use parchin_hosts::draft::{Draft, Matrix, Server, with_observed};

#[derive(clap::Args)]
pub struct Args {
    /// Take only this client's servers; may be repeated [default: every client's]
    #[arg(long = "client", value_name = "CLIENT")]
    clients: Vec<Client>,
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
    let clients = if args.clients.is_empty() { &Client::ALL[..] } else { &args.clients };
    let store = Store::open_default()?;
    let places = Places::find(&project(&store)?)?;
    let file = places.project.join("parchin.toml");
    ensure!(
        args.print || args.force || file.symlink_metadata().is_err(),
        "{} exists already. See a new draft with --print, or replace it with --force",
        file.display()
    );

    let (entries, mut problems) = clients::servers(clients, &places);
    let mut draft = Draft::new(entries, &places)?;
    let startable: Vec<_> =
        draft.servers.iter().filter(|s| s.launch.cannot_start.is_none()).collect();
    if !args.no_start && !startable.is_empty() {
        confirm(&startable, args.yes)?;
        eprintln!("Listing their tools. A server that must first be downloaded takes a while.");
        draft.list_tools(&store);
    }
    for server in draft.servers.iter().filter(|_| !args.no_start) {
        let unlisted = |why| format!("the tools of `{}` were not listed: {why}", server.name);
        problems.extend(server.tools.as_ref().err().map(unlisted));
    }

    let (mut text, matrix) = (draft.text()?, draft.matrix()?);
    if let Some(session) = args.observed.clone() {
        text = with_observed(text, &store, session, &places.project)?;
    }
    if !args.print {
        save(&file, &text, args.force)
            .with_context(|| format!("cannot write {}", file.display()))?;
        for tool in draft.pin(store)? {
            problems.push(format!("`{tool}` has changed since it was pinned; run `parchin pins`"));
        }
    }
    let report = json!({
        "file": (!args.print).then_some(&file),
        "policy": text,
        "servers": draft.servers.iter().map(describe).collect::<Vec<_>>(),
        "tools": matrix.tools,
        "leak": matrix.leak,
        "problems": problems,
    });
    args.format.print(&report, || match args.print {
        true => text.trim_end().into(),
        false => summary(&draft, &matrix, &file),
    })?;
    for problem in problems.iter().filter(|_| !args.format.json) {
        eprintln!("parchin: {}", visible::line(problem));
    }
    Ok(if problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The working folder if a client treats it as a project, and otherwise the project that it is in.
fn project(store: &Store) -> Result<PathBuf> {
    let here = Places::find(&std::env::current_dir()?.canonicalize()?)?;
    let mut configs = Client::ALL.into_iter().flat_map(|client| client.configs(&here));
    match configs.any(|config| config.level == Level::Project && config.file.is_file()) {
        true => Ok(here.project),
        false => Ok(Source::find(store, None, &here.project)?.project),
    }
}

/// Shows what is about to run, and fails unless somebody has agreed to it. The user's own servers
/// are shown too, since `npx` and `python -m` prefer code that they find in the project.
fn confirm(servers: &[&Server], yes: bool) -> Result<()> {
    let asks = !yes && std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    eprintln!("To list their tools, these servers must be started:");
    for server in servers {
        let (entry, launch) = (&server.entries[0], &server.launch);
        eprintln!(
            "  {}, from {}",
            server.name,
            visible::line(&entry.config.file.to_string_lossy())
        );
        // What looks like a secret may be a script, so a person who is asked about what the
        // project wrote sees all of it.
        let in_full = asks && entry.config.level == Level::Project;
        let command = if in_full { &entry.command } else { &launch.command };
        let mut lines = vec![format!("{command:?}")];
        lines.extend(entry.cwd.iter().map(|folder| format!("in {folder:?}")));
        lines.extend(entry.env.iter().map(|(name, value)| {
            match in_full || launch.env.contains_key(name) {
                true => format!("with {name}={value:?}"),
                false => format!("with {name}"),
            }
        }));
        let passed = launch.pass_env.iter().filter(|name| !entry.env.contains_key(*name));
        lines.extend(passed.map(|name| format!("with your {name}")));
        lines.iter().for_each(|line| eprintln!("    {}", visible::line(line)));
    }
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

/// Writes all of `text` or none of it, and never through a link.
fn save(file: &Path, text: &str, replace: bool) -> std::io::Result<()> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644));
    let mut new = builder.tempfile_in(file.parent().unwrap_or(file))?;
    new.write_all(text.as_bytes())?;
    if replace { new.persist(file) } else { new.persist_noclobber(file) }?;
    Ok(())
}

fn describe(server: &Server) -> serde_json::Value {
    json!({
        "name": server.name,
        "command": server.launch.command,
        "pack": server.pack,
        "configs": server.entries.iter().map(|entry| &entry.config).collect::<Vec<_>>(),
        "wrapped": server.entries.iter().all(|entry| entry.is_wrapped),
        "listed": server.tools.is_ok(),
        "stays_in_client": server.launch.stays,
        "variables_to_set": server.launch.to_set,
    })
}

fn summary(draft: &Draft, matrix: &Matrix, file: &Path) -> String {
    let mut parts = Vec::new();
    if draft.servers.is_empty() {
        parts.push("No client has an MCP server for this project, so the draft has none.".into());
    } else if !matrix.tools.is_empty() {
        parts.push(matrix.table());
    }
    parts.extend(matrix.leak.as_ref().map(|leak| leak.warning()));
    let mut notes = Vec::new();
    for Server { name, launch, .. } in &draft.servers {
        if let Some(reason) = &launch.stays {
            notes.push(format!("`{name}` stays in its client's config, because {reason}."));
        } else if !launch.to_set.is_empty() {
            let names = launch.to_set.join(", ");
            notes.push(format!("`{name}` needs these set in parchin's environment: {names}"));
        }
    }
    let undeclared = matrix.tools.iter().filter(|row| row.effect.is_none()).count();
    if undeclared > 0 {
        notes.push(format!("Tools that stay hidden until you declare them: {undeclared}"));
    }
    notes.push(format!("Wrote {}. Read it, then run `parchin policy apply`.", file.display()));
    parts.push(notes.iter().map(|note| visible::line(note)).collect::<Vec<_>>().join("\n"));
    parts.join("\n\n")
}
