//! What a built-in tool's call would do and come across, as far as no policy has a say in it.
//!
//! Walking a tree or running git takes longer than all the rest of a hook. So that goes on in a
//! thread of its own, while the caller opens the store and reads the policy.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};

use parchin_shell::{Act, MAX_BYTES, Search};
use serde_json::Value;

use super::look::{self, Disk, Listed};

/// Each costs several system calls to resolve.
const MAX_ACTS: usize = 10_000;
const MAX_QUERIES: usize = 16;

/// A look ahead at one call. It shows the files as they are now, so make one for each judgement.
pub struct Scout {
    pub(super) folder: PathBuf,
    pub(super) is_command: bool,
    /// Or why the call is forbidden.
    pub(super) acts: Result<Vec<Act>, String>,
    /// One for each search and query among the acts, in order. Dropping one ends its look.
    pub(super) listings: Vec<Receiver<Listed>>,
}

impl Scout {
    /// Starts on a call that would run in `folder`. `None` for a tool that the `coding` gate has no
    /// say in.
    pub fn start(tool: &str, args: &Value, folder: &Path) -> Option<Self> {
        let folder = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
        let acts = read(tool, args, &folder)?.and_then(checked);
        let is_patch = acts.as_ref().is_ok_and(|acts| acts.contains(&Act::Patch));
        let is_command =
            matches!(tool, "Bash" | "Monitor") && args["command"].is_string() && !is_patch;
        let (looks, listings): (Vec<(Act, Sender<Listed>)>, _) = (acts.iter().flatten())
            .filter(|act| matches!(act, Act::Search(_)) || is_query(act))
            .map(|act| (act.clone(), mpsc::channel()))
            .map(|(act, (sender, receiver))| ((act, sender), receiver))
            .unzip();
        if !looks.is_empty() {
            // If the thread cannot start, no listing comes, which counts as having found a secret.
            let _ = std::thread::Builder::new().spawn(|| look::list_all(looks));
        }
        Some(Self { folder, is_command, acts, listings })
    }
}

fn read(tool: &str, args: &Value, folder: &Path) -> Option<Result<Vec<Act>, String>> {
    let text = |key: &str| args[key].as_str().ok_or_else(|| format!("`{key}` must be text"));
    let home = crate::source::home();
    // Claude Code's tools read `~` as the shell does.
    let path = |name: &str| match Path::new(name).strip_prefix("~").ok().zip(home.as_ref()) {
        Some((rest, home)) => home.join(rest),
        None => folder.join(name),
    };
    Some(match tool {
        "Bash" | "Monitor" => text("command").and_then(|command| {
            if command.len() > MAX_BYTES || command.contains('\0') {
                return Err(format!(
                    "a command has at most {MAX_BYTES} bytes, and no NUL. Write long text with the edit tool"
                ));
            }
            Ok(parchin_shell::analyse(command, folder, &Disk(home.as_deref())))
        }),
        "apply_patch" => text("command").and_then(|patch| {
            let acts = Some(parchin_shell::patch::analyse(patch, folder));
            let empty = "the patch names no file. Correct it and retry";
            acts.filter(|acts| !acts.is_empty()).ok_or_else(|| empty.into())
        }),
        "Edit" | "MultiEdit" | "Write" => text("file_path").map(|name| vec![Act::Write(path(name))]),
        "NotebookEdit" => text("notebook_path").map(|name| vec![Act::Write(path(name))]),
        "Read" => text("file_path").map(|name| vec![Act::Read(path(name))]),
        "Grep" => Ok(grep(args, &path(text("path").unwrap_or(".")), folder)),
        _ => return None,
    })
}

/// Claude Code's search, which is ripgrep with hidden files.
fn grep(args: &Value, root: &Path, folder: &Path) -> Vec<Act> {
    let globs = args["glob"].as_str().unwrap_or_default().split_whitespace();
    let globs = globs
        .flat_map(|glob| if glob.contains('{') { vec![glob] } else { glob.split(',').collect() });
    let globs = globs.filter(|glob| !glob.is_empty()).map(String::from).collect();
    let search =
        Search { root: root.into(), from: folder.into(), hidden: true, globs, ..Search::default() };
    [Act::Read(root.into())]
        .into_iter()
        .chain(root.is_dir().then_some(Act::Search(search)))
        .collect()
}

fn checked(acts: Vec<Act>) -> Result<Vec<Act>, String> {
    if acts.len() > MAX_ACTS || acts.iter().filter(|act| is_query(act)).count() > MAX_QUERIES {
        return Err(format!(
            "the call names more than {MAX_ACTS} paths, or {MAX_QUERIES} views of git's history. Split it up"
        ));
    }
    // The host applies a patch, so it cannot go into the sandbox, and nothing may come with it.
    let is_edit = |act: &Act| matches!(act, Act::Patch | Act::Write(_) | Act::Remove(_));
    if acts.contains(&Act::Patch) && !acts.iter().all(is_edit) {
        return Err("send `apply_patch` by itself, with no other command".into());
    }
    Ok(acts)
}

fn is_query(act: &Act) -> bool {
    matches!(act, Act::History(_) | Act::Tracked(_))
}
