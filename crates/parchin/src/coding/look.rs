//! Looking at the file system and at git, for what a command would come across.
//!
//! Each look is bounded. One that runs out reports that, which counts as having found a secret.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;
use parchin_shell::{Files, Query, Search};

/// The most names that the searches of one call look at.
pub(super) const MAX_NAMES: usize = 200_000;
const GIT_TIME: Duration = Duration::from_secs(1);
const MAX_GIT_BYTES: u64 = 32 << 20;
/// What git says when the command itself would fail too, and so show nothing.
const NOTHING_TO_SHOW: &[&str] = &[
    "ambiguous argument",
    "bad revision",
    "does not have any commits",
    "no merge base",
    "not a git repository",
];

/// The real file system, and the user's home folder.
pub(super) struct Disk<'a>(pub Option<&'a Path>);

impl Files for Disk<'_> {
    fn home(&self) -> Option<&Path> {
        self.0
    }

    fn list(&self, folder: &Path) -> Option<Vec<String>> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_NAMES);
        entries.map(|entry| entry.file_name().into_string().ok()).collect()
    }

    fn exists(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok()
    }

    fn is_folder(&self, path: &Path) -> bool {
        path.join(".").is_dir()
    }
}

/// What `test` says of the first file in `search` that it objects to.
pub(super) fn search(
    search: &Search,
    budget: &mut usize,
    test: impl Fn(&Path) -> Option<String>,
) -> Option<String> {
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
    walk.filter_entry(|entry| !entry.path().ends_with(".git/objects"));
    let real_root = search.root.canonicalize().ok()?;
    for entry in walk.build().flatten() {
        let Some(left) = budget.checked_sub(1) else {
            return Some(format!(
                "more than {MAX_NAMES} files, which is too many to check for secrets"
            ));
        };
        *budget = left;
        if entry.file_type().is_some_and(|kind| kind.is_dir() || kind.is_symlink()) {
            continue;
        }
        let path = real_root.join(entry.path().strip_prefix(&root).unwrap_or(entry.path()));
        let linked = || links.then(|| test(&path.canonicalize().ok()?)).flatten();
        if let Some(found) = test(&path).or_else(linked) {
            return Some(found);
        }
    }
    None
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
pub(super) fn git_names(query: &Query) -> Option<Vec<String>> {
    if is_planted_repository(&query.folder) {
        return None;
    } else if !query.folder.is_dir() {
        return Some(Vec::new());
    }
    let (output, writer) = std::io::pipe().ok()?;
    let mut git = Command::new("git")
        .args(["--no-pager", "--no-optional-locks", "-c", "core.fsmonitor=false"])
        .args(&query.args)
        .current_dir(&query.folder)
        .envs([("LC_ALL", "C"), ("GIT_NO_LAZY_FETCH", "1")])
        .stdin(Stdio::null())
        .stderr(writer.try_clone().ok()?)
        .stdout(writer)
        .spawn()
        .ok()?;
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
    let (status, bytes) = (git.wait().ok()?, bytes?);
    let text = String::from_utf8_lossy(&bytes);
    // Comparing two files outside a repository ends with 1 if they differ.
    if matches!(status.code(), Some(0 | 1)) {
        return Some(
            text.split(['\0', '\n']).filter(|name| !name.is_empty()).map(String::from).collect(),
        );
    }
    let text = text.to_lowercase();
    let shows_nothing = NOTHING_TO_SHOW.iter().any(|words| text.contains(words));
    (shows_nothing && !text.contains("expected commit type")).then(Vec::new)
}
