//! What a call to a built-in tool would do, as far as its arguments say.

use std::path::{Path, PathBuf};

use parchin_shell::{Act, Files, MAX_BYTES, Search};
use serde_json::Value;

/// Each costs several system calls to resolve.
const MAX_ACTS: usize = 10_000;
const MAX_QUERIES: usize = 16;

/// The argument in which one of the host's tools takes its path.
pub(super) fn path_argument(tool: &str) -> Option<&'static str> {
    match tool {
        "Delete" | "Edit" | "MultiEdit" | "Read" | "Write" => Some("file_path"),
        "NotebookEdit" => Some("notebook_path"),
        "Glob" | "Grep" | "LS" | "view_image" => Some("path"),
        _ => None,
    }
}

/// The acts of a call in `folder`, or why it is forbidden. `None` for a tool that the `coding` gate has no say in.
pub(super) fn read(
    tool: &str,
    args: &Value,
    folder: &Path,
    files: &dyn Files,
) -> Option<Result<Vec<Act>, String>> {
    let text = |key: &str| args[key].as_str().ok_or_else(|| format!("`{key}` must be text"));
    // Hosts' tools read `~` as the shell does.
    let locate = |name: &str| parchin_core::path::locate(name, folder, files.home());
    let path = || text(path_argument(tool).unwrap_or_default()).map(locate);
    let acts = match tool {
        "Bash" | "Monitor" => text("command").and_then(|command| {
            if command.len() > MAX_BYTES || command.contains('\0') {
                return Err(format!(
                    "a command has at most {MAX_BYTES} bytes, and no NUL. Write long text with the edit tool"
                ));
            }
            Ok(parchin_shell::analyse(command, folder, files))
        }),
        "apply_patch" => text("command").and_then(|patch| {
            let acts = Some(parchin_shell::patch::analyse(patch, folder));
            let empty = "the patch names no file. Correct it and retry";
            acts.filter(|acts| !acts.is_empty()).ok_or_else(|| empty.into())
        }),
        "Edit" | "MultiEdit" | "NotebookEdit" | "Write" => path().map(|path| vec![Act::Write(path)]),
        "Delete" => path().map(|path| vec![Act::Remove(path)]),
        "Read" | "view_image" => path().map(|path| vec![Act::Read(path)]),
        "Glob" | "LS" => Ok(path().into_iter().map(Act::List).collect()),
        "Grep" => Ok(grep(args, path().unwrap_or_else(|_| folder.into()), folder, files)),
        _ => return None,
    };
    Some(acts.and_then(checked))
}

/// Why a person must be asked about a call to a built-in tool whose other actions run unasked.
pub(super) fn question(tool: &str, args: &Value) -> Option<&'static str> {
    let is_among = |key: &str, names: &[&str]| names.iter().any(|name| args[key] == *name);
    let is_set = |key: &str| !args[key].is_null() && args[key] != false;
    let project_reads = [
        "project_info",
        "project_read",
        "project_search",
        "project_memory_list",
        "project_memory_read",
    ];
    Some(match tool {
        "Agent" | "Task" if args["isolation"] == "remote" => {
            "the sub-agent runs on another machine, where parchin cannot see its calls"
        }
        "CronCreate" if is_set("durable") => "it saves a prompt that later sessions will run",
        "ExitWorktree" if is_set("discard_changes") => "it discards the work in the worktree",
        "Monitor" if is_set("ws") && args["command"].is_null() => {
            "it opens a WebSocket from outside the sandbox"
        }
        "Projects" if !is_among("method", &project_reads) => {
            "it changes a project in the user's account"
        }
        "RemoteTrigger" if !is_among("action", &["list", "get", "list_runs", "get_run_log"]) => {
            "it sets up or starts an agent on another machine"
        }
        _ => return None,
    })
}

/// Whether a call waits for work under way, or looks at how far that has got. This only lifts the limit
/// on repeats, so the words of a command are enough to go by.
pub(super) fn polls(tool: &str, args: &Value) -> bool {
    let is_log = |name: &str| [".log", ".out", ".output"].iter().any(|end| name.ends_with(end));
    let polls = |part: &str| {
        let words =
            part.split_whitespace().skip_while(|it| ["do", "until", "while", "!"].contains(it));
        match &words.map(|word| word.trim_matches(['"', '\''])).collect::<Vec<_>>()[..] {
            ["jobs" | "pgrep" | "ps" | "sleep" | "tail" | "wait", ..]
            | ["gh", "run", "list" | "view" | "watch", ..]
            | ["gh", "pr", "checks", ..]
            | ["kill", "-0", ..] => true,
            ["cat" | "grep" | "rg" | "wc", operands @ ..] => operands.iter().any(|it| is_log(it)),
            _ => false,
        }
    };
    match tool {
        // What follows a pipe only filters, as in `npm test | tail`.
        "Bash" | "Monitor" => args["command"].as_str().is_some_and(|command| {
            let pipelines = command.split([';', '&', '\n']).flat_map(|it| it.split("||"));
            pipelines.filter_map(|it| it.split('|').next()).any(polls)
        }),
        "Read" => args["file_path"].as_str().is_some_and(is_log),
        _ => false,
    }
}

/// Claude Code's search, which is ripgrep with hidden files.
fn grep(args: &Value, root: PathBuf, folder: &Path, files: &dyn Files) -> Vec<Act> {
    let globs = args["glob"].as_str().unwrap_or_default().split_whitespace();
    let globs = globs
        .flat_map(|glob| if glob.contains('{') { vec![glob] } else { glob.split(',').collect() });
    let globs = globs.filter(|glob| !glob.is_empty()).map(String::from).collect();
    let search = files.is_folder(&root).then(|| Search {
        root: root.clone(),
        from: folder.into(),
        hidden: true,
        globs,
        ..Search::default()
    });
    [Act::Read(root)].into_iter().chain(search.map(Act::Search)).collect()
}

fn checked(mut acts: Vec<Act>) -> Result<Vec<Act>, String> {
    let is_query = |act: &&Act| matches!(act, Act::History(_) | Act::Tracked(_));
    let is_path = |act: &&Act| !matches!(act, Act::Program(_));
    if acts.iter().filter(is_path).count() > MAX_ACTS
        || acts.iter().filter(is_query).count() > MAX_QUERIES
    {
        return Err(format!(
            "the call names more than {MAX_ACTS} paths, or {MAX_QUERIES} views of git's history. Split it up"
        ));
    }
    if acts.contains(&Act::Patch) {
        // The host applies a patch, so it cannot go into the sandbox, and nothing may come with it.
        acts.retain(|act| {
            !matches!(act, Act::List(_)) && *act != Act::Program("apply_patch".into())
        });
        if !acts.iter().all(|act| matches!(act, Act::Patch | Act::Write(_) | Act::Remove(_))) {
            return Err("send `apply_patch` by itself, with no other command".into());
        }
    }
    Ok(acts)
}
