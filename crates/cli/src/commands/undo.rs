//! `parchin undo`: reviewing what an agent changed, and taking it back.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use parchin::Store;
use parchin::sandbox::{ChangeSummary, StepSummary};
use parchin_core::visible;
use parchin_sandbox::Error;
use parchin_sandbox::history::{Consent, History, Selection, Span, State, Step, Undone};
use serde_json::json;

use crate::output::{self, Format};

/// How many steps a list shows, unless it is to show all.
const LISTED_STEPS: usize = 30;
/// How many files are named for each of those, and for an undo.
const LISTED_FILES: [usize; 2] = [6, 40];
const MAX_DIFF_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The step, from `--list`. Default: the latest that is still in effect
    step: Option<u64>,
    /// With all the steps that followed the same prompt
    #[arg(long, conflicts_with = "session")]
    turn: bool,
    /// With all the steps of the same session
    #[arg(long)]
    session: bool,
    /// Only this file or folder. It can be given more than once
    #[arg(long = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// List the latest steps, and change nothing
    #[arg(long, group = "action", conflicts_with_all = ["step", "turn", "session", "yes", "force"])]
    list: bool,
    /// List every step, with every file
    #[arg(long, requires = "list")]
    all: bool,
    /// Show the changes, and change nothing
    #[arg(long, group = "action", conflicts_with_all = ["yes", "force"])]
    diff: bool,
    /// Take back the latest undo
    #[arg(long, group = "action", conflicts_with_all = ["step", "turn", "session", "files"])]
    redo: bool,
    /// Leave the changes as they are for good, so that the next undo goes on to what came before
    #[arg(long, group = "action", conflicts_with_all = ["yes", "force"])]
    keep: bool,
    /// Also take back the changes that parchin could not tell from someone else's
    #[arg(long)]
    yes: bool,
    /// Also overwrite files that have changed since, and go on without what has no copy; `--redo` takes that back
    #[arg(long)]
    force: bool,
    /// The workspace. Default: that of the latest step that was made in or from this folder
    #[arg(short, long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: &Args) -> Result<()> {
    let store = Store::open_default()?;
    let history = match &args.workspace {
        Some(workspace) => store.history_in(workspace)?,
        None => nearest(&store, args.step.is_none() && !args.list && !args.redo)?,
    };
    let selection = args.selection()?;
    if args.list {
        return list(&history, args, &selection.files);
    } else if args.diff {
        return diff(&history, &selection, args.format);
    }
    let consent = match (args.force, args.yes) {
        (true, _) => Consent::Force,
        (_, true) => Consent::Doubts,
        _ => Consent::None,
    };
    let undone = match (args.redo, args.keep) {
        (true, _) => history.redo(consent),
        (_, true) => history.keep(&selection),
        _ => history.undo(&selection, consent),
    };
    let undone = match undone {
        Err(error @ Error::Conflict { can_force: true, .. }) => bail!(
            "{error}. Take back the later steps first, leave a file out with --keep --file PATH, or use --force to \
             overwrite them"
        ),
        Err(error @ Error::Conflict { .. }) => bail!("{error}. Move what is in their way first"),
        Err(error @ Error::Unsure(..)) => bail!(
            "{error}. Read the changes with --diff. Leave out any of your own with --keep --file PATH, and take back \
             the rest with --yes"
        ),
        Err(error @ Error::NoCopy(_)) => bail!("{error}. Use --force to take back the rest"),
        undone => undone?,
    };
    // A full disk is a likely reason to undo, and the files are back by now.
    if let Err(error) = store.note_undo(&history, &undone, &crate::setup::operator()) {
        eprintln!("parchin: this is not in the log: {error}");
    }
    report(&history, &undone, args)
}

impl Args {
    fn selection(&self) -> Result<Selection> {
        let span = match (self.session, self.turn) {
            (true, _) => Span::Session,
            (_, true) => Span::Turn,
            _ => Span::Step,
        };
        let files = self.files.iter().map(|file| locate(file)).collect::<Result<_>>()?;
        Ok(Selection { step: self.step, span, files })
    }
}

/// `file` with the links in its folders resolved. It need not exist.
fn locate(file: &Path) -> Result<PathBuf> {
    let path = parchin_core::path::normalise(&std::path::absolute(file)?);
    let real = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    Ok(path.ancestors().skip(1).find_map(real).unwrap_or(path.clone()))
}

/// The history with the latest step, among the workspaces near the working folder. With `in_effect`, one that has
/// something to undo comes first.
fn nearest(store: &Store, in_effect: bool) -> Result<History> {
    let mut found = Vec::new();
    for workspace in store.workspaces_near(&std::env::current_dir()?)? {
        let history = store.history_in(&workspace)?;
        let rank = |it: &Step| (in_effect && it.is_in_effect() && !it.is_undo(), it.origin.time);
        found.extend(history.steps()?.iter().map(rank).max().map(|rank| (rank, history)));
    }
    let latest = found.into_iter().max_by_key(|(rank, _)| *rank).map(|(_, history)| history);
    latest.context(
        "no agent or sandboxed command has changed this folder. Name another with --workspace",
    )
}

fn list(history: &History, args: &Args, files: &[PathBuf]) -> Result<()> {
    let mut steps = history.steps()?;
    let is_named =
        |path: &Path| files.iter().any(|it| history.workspace().join(path).starts_with(it));
    steps.retain(|it| files.is_empty() || it.changes().iter().any(|it| is_named(it.path())));
    // A program gets them all.
    let shown = if args.all || args.format.json { usize::MAX } else { LISTED_STEPS };
    let summaries: Vec<_> =
        steps.iter().take(shown).map(|it| StepSummary::new(history, it)).collect();
    args.format.print(&summaries, || {
        let (mut lines, mut heading) = (Vec::new(), None);
        for step in &summaries {
            let turn = Some((&step.session, step.prompt_time));
            if std::mem::replace(&mut heading, turn) != turn {
                lines.extend((!lines.is_empty()).then(String::new));
                lines.push(turn_heading(step));
            }
            let state = match (step.state, &step.doubt) {
                (State::Applied | State::Undoing, None) => String::new(),
                (State::Applied | State::Unfinished, Some(doubt)) => format!("  [{doubt}]"),
                (state, _) => {
                    format!("  [{}]", json!(state).as_str().unwrap_or_default().replace('-', " "))
                }
            };
            let (time, command) = (output::time(step.time), visible::excerpt(&step.command));
            lines.push(format!("{:>5}  {time}  {command}{state}", step.run));
            let most = if args.all { usize::MAX } else { LISTED_FILES[0] };
            lines.extend(
                file_lines(&step.changes, most, |it| it)
                    .into_iter()
                    .map(|it| format!("       {it}")),
            );
        }
        if steps.len() > shown {
            lines.push(format!("\nand {} earlier steps, which --all shows", steps.len() - shown));
        }
        if lines.is_empty() { "No step is on record.".into() } else { lines.join("\n") }
    })?;
    Ok(())
}

fn turn_heading(step: &StepSummary) -> String {
    match (&step.prompt, &step.session) {
        (Some(prompt), Some(session)) => {
            format!("> {}  (session {})", visible::excerpt(prompt), visible::excerpt(session))
        }
        (_, Some(session)) => format!("Session {}", visible::excerpt(session)),
        (_, None) => "Outside a session".into(),
    }
}

/// A line for each change that is worth one, up to `most`, with the word that `verb` has for it.
fn file_lines(changes: &[ChangeSummary], most: usize, verb: fn(&str) -> &str) -> Vec<String> {
    let has_names = changes.iter().any(|it| it.name.is_some());
    let shown: Vec<_> = changes.iter().filter(|it| it.name.is_some() || !has_names).collect();
    let line = |change: &&ChangeSummary| {
        let name = visible::line(change.name.as_ref().unwrap_or(&change.path));
        let lines = change.added.zip(change.removed).filter(|it| *it != (0, 0));
        let lines = lines.map(|(added, removed)| format!("  +{added} -{removed}"));
        format!("{:<8} {name}{}", verb(change.change), lines.unwrap_or_default())
    };
    let more = (shown.len() > most).then(|| format!("and {} more", shown.len() - most));
    shown.iter().take(most).map(line).chain(more).collect()
}

fn diff(history: &History, selection: &Selection, format: Format) -> Result<()> {
    let changes = history.changes(selection)?;
    let diff = history
        .diff(&changes, MAX_DIFF_BYTES)
        .context("the diff is over 64 MiB: narrow it with --file")?;
    format.print(
        &json!({"changes": ChangeSummary::of(history, &changes), "diff": diff}),
        || {
            let shown =
                |line: &str| line.split('\t').map(visible::line).collect::<Vec<_>>().join("\t");
            diff.lines().map(shown).collect::<Vec<_>>().join("\n")
        },
    )?;
    Ok(())
}

fn report(history: &History, Undone { steps, undo, left }: &Undone, args: &Args) -> Result<()> {
    let (place, changes) =
        (history.workspace().to_string_lossy(), ChangeSummary::of(history, &undo.changes()));
    let left: Vec<_> = left.iter().map(|path| path.to_string_lossy()).collect();
    let report = json!({
        "workspace": place,
        "undone": steps.first().map(|step| StepSummary::new(history, step)),
        "steps": steps.iter().map(|step| step.id).collect::<Vec<_>>(),
        "changes": changes,
        "left": left,
        "run": undo.id,
    });
    args.format.print(&report, || {
        let what = match &steps[..] {
            [only] if only.origin.label.is_empty() => format!("step {}", only.id),
            [only] => format!("step {} ({})", only.id, visible::excerpt(&only.origin.label)),
            all => format!("{} steps", all.len()),
        };
        let part = if args.files.is_empty() { "" } else { "part of " };
        let mut lines = vec![match args.keep {
            true => format!("Kept {part}{what} in {}.", visible::line(&place)),
            false => format!("Took back {part}{what} in {}:", visible::line(&place)),
        }];
        let verb: fn(&str) -> &str =
            |change| if change == "deleted" { "removed" } else { "restored" };
        lines.extend(
            file_lines(&changes, LISTED_FILES[1], verb).into_iter().map(|it| format!("  {it}")),
        );
        lines.extend((changes.is_empty() && !args.keep).then(|| "  nothing had to change".into()));
        lines.extend(
            left.iter()
                .map(|path| format!("  {:<8} {}, which has no copy", "left", visible::line(path))),
        );
        lines.push(format!("To take this back: parchin undo {}", undo.id));
        lines.join("\n")
    })?;
    Ok(())
}
