//! `parchin undo`: bringing back what a sandboxed command changed.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use parchin::{Store, sandbox};
use parchin_core::visible;
use parchin_sandbox::history::{History, Run, State};
use serde_json::{Value, json};

use crate::output::{self, Format};

const MAX_LISTED: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// The run to take back, from `--list`. Default: the latest that is still in effect
    run: Option<u64>,
    /// The workspace. Default: that of the latest command that was run in or from this folder
    #[arg(short, long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// List the recorded runs, and change nothing
    #[arg(long, conflicts_with_all = ["run", "force"])]
    list: bool,
    /// Also overwrite files that have changed since; that can be undone in turn
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: &Args) -> Result<()> {
    let store = Store::open_default()?;
    let history = match &args.workspace {
        Some(workspace) => store.runs_in(workspace)?,
        None => nearest(&store, args.run.is_none())?,
    };
    if args.list {
        return list(&history, args.format);
    }
    let (undone, undoing) = match store.undo(&history, args.run, args.force) {
        Err(sandbox::Error::Sandbox(error @ parchin_sandbox::Error::Conflict(_)))
            if !args.force =>
        {
            bail!("{error}. Use --force to overwrite them")
        }
        Err(sandbox::Error::Sandbox(error @ parchin_sandbox::Error::Unsaved(..))) => {
            bail!("{error}. If it was moved, move it back first. Use --force to undo the rest")
        }
        undone => undone?,
    };
    let report = json!({
        "workspace": history.workspace().to_string_lossy(),
        "undone": describe(&undone),
        "run": undoing.id,
    });
    args.format.print(&report, || {
        let (label, place) =
            (visible::excerpt(&undone.label), history.workspace().to_string_lossy());
        let mut text = format!("Undid run {} ({label}) in {}:\n", undone.id, visible::line(&place));
        for change in undoing.changes.iter().take(MAX_LISTED) {
            let verb = if change.verb() == "deleted" { "removed " } else { "restored" };
            text += &format!("  {verb} {}\n", visible::line(&change.path().to_string_lossy()));
        }
        if undoing.changes.len() > MAX_LISTED {
            text += &format!("  and {} more\n", undoing.changes.len() - MAX_LISTED);
        }
        text + &format!("To take this back: parchin undo {}", undoing.id)
    })
}

/// The history with the latest run, among the workspaces near the working folder. With `in_effect`,
/// one that has something to undo comes first.
fn nearest(store: &Store, in_effect: bool) -> Result<History> {
    let mut found = Vec::new();
    for workspace in store.workspaces_near(&std::env::current_dir()?)? {
        let history = store.runs_in(&workspace)?;
        let rank = |run: &Run| {
            (in_effect && matches!(run.state, State::Applied | State::Unfinished), run.time)
        };
        found.extend(history.runs()?.iter().map(rank).max().map(|rank| (rank, history)));
    }
    let latest = found.into_iter().max_by_key(|(rank, _)| *rank).map(|(_, history)| history);
    latest.context("no sandboxed command has changed this folder. Name another with --workspace")
}

fn list(history: &History, format: Format) -> Result<()> {
    let runs = history.runs()?;
    format.print(&runs.iter().map(describe).collect::<Vec<_>>(), || {
        let rows = runs.iter().map(|run| {
            let (id, paths) = (run.id.to_string(), run.changes.len().to_string());
            [id, output::time(time(run)), state(run), paths, visible::excerpt(&run.label)]
        });
        output::table(["RUN", "TIME", "STATE", "PATHS", "COMMAND"], rows)
    })
}

fn describe(run: &Run) -> Value {
    let changes = run
        .changes
        .iter()
        .map(|change| json!({"path": change.path().to_string_lossy(), "change": change.verb()}));
    let changes: Vec<_> = changes.collect();
    json!({"run": run.id, "time": time(run), "state": state(run), "command": run.label, "changes": changes})
}

fn state(run: &Run) -> String {
    format!("{:?}", run.state).to_lowercase()
}

fn time(run: &Run) -> Timestamp {
    run.time.try_into().unwrap_or_default()
}
