//! Looking at the file system and at git, for what a call would come across.
//!
//! Each look is bounded, and says so if it runs out.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use ignore::overrides::OverrideBuilder;
use ignore::{DirEntry, WalkBuilder, WalkState};
use parchin_git::Git;
use parchin_shell::{Query, Search};

/// The most names that the searches of one call look at.
pub(super) const MAX_NAMES: usize = 200_000;
/// Stands in a listing for an object that is not a commit, and whose path git does not give.
pub(super) const NO_NAME: &str = "\0";
const GIT_TIME: Duration = Duration::from_secs(1);
const MAX_GIT_BYTES: u64 = 32 << 20;
/// What git says when the command itself would fail too, and so show nothing.
const NOTHING_TO_SHOW: &[&str] = &[
    "ambiguous argument",
    "bad revision",
    "does not have any commits",
    "no merge base",
    "no such path",
    "not a git repository",
];

/// The files that `search` would read and `is_wanted` picks. `None` if it passes more names than `budget` has left.
pub(super) fn search(
    search: &Search,
    budget: &mut usize,
    is_wanted: &(dyn Fn(&Path) -> bool + Sync),
) -> Option<Vec<PathBuf>> {
    let mut globs = OverrideBuilder::new(&search.from);
    let is_understood = search.globs.iter().all(|glob| globs.add(glob).is_ok());
    // The user's own settings for ripgrep may turn any of its filters off.
    let sees_all = !is_understood || std::env::var_os("RIPGREP_CONFIG_PATH").is_some();
    let (ignored, links) = (search.ignored || sees_all, search.links);
    // A `.` on the way would keep an anchored glob from matching.
    let root: PathBuf = search.root.components().collect();
    let mut walk = WalkBuilder::new(&root);
    walk.standard_filters(!ignored).hidden(!search.hidden && !sees_all).follow_links(links);
    if !ignored {
        walk.add_custom_ignore_filename(".rgignore");
    }
    if let Some(globs) = globs.build().ok().filter(|_| is_understood) {
        walk.overrides(globs);
    }
    // Git's objects are compressed, and bear no file's name.
    walk.filter_entry(|it| it.file_name() != "objects" || !it.path().ends_with(".git/objects"));
    let Ok(real_root) = search.root.canonicalize() else { return Some(Vec::new()) };
    let (is_real, mut found) = (root == real_root, Some(Vec::new()));
    let visit = Mutex::new(|entry: DirEntry| {
        let Some((left, files)) = budget.checked_sub(1).zip(found.as_mut()) else {
            found = None;
            return WalkState::Quit;
        };
        *budget = left;
        if !entry.file_type().is_some_and(|kind| kind.is_dir() || kind.is_symlink()) {
            let path = match is_real {
                true => entry.into_path(),
                false => real_root.join(entry.path().strip_prefix(&root).unwrap_or(entry.path())),
            };
            let target = links.then(|| path.canonicalize().ok()).flatten();
            files.extend(target.into_iter().chain([path]).filter(|path| is_wanted(path)));
        }
        WalkState::Continue
    });
    // Unlike the plain walker, this one does not probe every folder for five ignore files.
    walk.threads(1).build_parallel().run(|| {
        Box::new(|entry| match (entry, visit.lock()) {
            (Ok(entry), Ok(mut visit)) => visit(entry),
            _ => WalkState::Continue,
        })
    });
    found
}

/// Whether git might take a folder for a bare repository. Anyone who can write plain files can
/// make one, and its settings can name programs to run.
pub(super) fn is_planted_repository(folder: &Path) -> bool {
    let folder = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let has = |folder: &Path, name| folder.join(name).symlink_metadata().is_ok();
    let nearest = folder
        .ancestors()
        .find(|it| it.join(".git").is_file() || has(it, ".git/HEAD") || has(it, "HEAD"));
    nearest.is_some_and(|it| has(it, "HEAD") && !has(it, ".git/HEAD") && !it.ends_with(".git"))
}

/// The names that git lists for `query`. `None` if it could not say.
pub(super) fn git_names(git: &Git, query: &Query) -> Option<Vec<String>> {
    if is_planted_repository(&query.folder) {
        return None;
    } else if !query.folder.is_dir() {
        return Some(Vec::new());
    }
    let command = || {
        let mut command = git.command();
        command
            .current_dir(&query.folder)
            .env("LC_ALL", "C")
            .args(["-c", "log.showSignature=false"]);
        command
    };
    let mut listing = command();
    if query.args.first().is_some_and(|name| name == "diff") {
        // To compare the work tree git would run its filters, and one may be a script in the project.
        let (_, keys) =
            output(command().args(["config", "-z", "--name-only", "--get-regexp", r"^filter\."]))?;
        for key in keys.split_terminator('\0') {
            (!key.contains('=')).then_some(())?;
            listing.arg("-c").arg(format!("{key}="));
        }
        listing.args(["-c", "diff.ignoreSubmodules=dirty"]);
    }
    let (status, text) = output(listing.args(&query.args))?;
    // Comparing two files outside a repository ends with 1 if they differ.
    if matches!(status, 0 | 1) {
        return Some(
            text.split(['\0', '\n']).filter(|name| !name.is_empty()).map(String::from).collect(),
        );
    }
    let text = text.to_lowercase();
    if text.contains("expected commit type") {
        return Some(vec![NO_NAME.into()]);
    }
    NOTHING_TO_SHOW.iter().any(|words| text.contains(words)).then(Vec::new)
}

/// A command's status, and all that it printed.
fn output(command: &mut Command) -> Option<(i32, String)> {
    let (output, writer) = std::io::pipe().ok()?;
    let mut git = command.stderr(writer.try_clone().ok()?).stdout(writer).spawn().ok()?;
    // It holds the pipe's other end.
    command.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null());
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        let read = output.take(MAX_GIT_BYTES).read_to_end(&mut bytes);
        sender.send(read.is_ok_and(|count| (count as u64) < MAX_GIT_BYTES).then_some(bytes))
    });
    let bytes = receiver.recv_timeout(GIT_TIME).ok().flatten();
    if bytes.is_none() {
        let _ = git.kill();
    }
    Some((git.wait().ok()?.code()?, String::from_utf8_lossy(&bytes?).into_owned()))
}
