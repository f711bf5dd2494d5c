//! Looking at the file system and at git, for what a command would come across.
//!
//! Each look is bounded. One that runs out reports that, which counts as having found a secret.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use ignore::overrides::OverrideBuilder;
use ignore::{DirEntry, WalkBuilder, WalkState};
use parchin_shell::{Act, Files, Query, Search};

/// The most names that the searches of one call look at.
const MAX_NAMES: usize = 200_000;
/// Files are passed on this many at a time, since each time may wake a thread.
const BATCH: usize = 256;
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

/// A part of what a search or a git command would come across. Only `End` says that it was all.
pub(super) enum Listed {
    Files(Vec<PathBuf>),
    /// A file as git names it.
    InProject(String),
    /// Something that cannot be checked.
    Unknown(String),
    End,
}

/// Lists what each search and query would come across, for as long as anyone listens.
pub(super) fn list_all(looks: Vec<(Act, Sender<Listed>)>) {
    let mut budget = MAX_NAMES;
    for (act, listener) in looks {
        let last = match act {
            Act::Search(it) => search(&it, &mut budget, &listener),
            Act::History(it) | Act::Tracked(it) => query(&it, &listener),
            _ => None,
        };
        last.into_iter().for_each(|last| _ = listener.send(last));
    }
}

/// Returns the listing's last part, if it gets there.
fn query(query: &Query, listener: &Sender<Listed>) -> Option<Listed> {
    for name in git_names(query)? {
        // Git names a blob by its hash when it is given one.
        let is_blob = query.args.contains(&name)
            && !query.folder.join(&name).exists()
            && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_blob {
            return Some(Listed::Unknown("an object whose file is not known".into()));
        }
        listener.send(Listed::InProject(name)).ok()?;
    }
    Some(Listed::End)
}

/// Returns the listing's last part, if it gets there.
fn search(search: &Search, budget: &mut usize, listener: &Sender<Listed>) -> Option<Listed> {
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
    let Ok(real_root) = search.root.canonicalize() else { return Some(Listed::End) };
    let is_real = root == real_root;
    let (mut files, mut last) = (Vec::new(), Some(Listed::End));
    let visit = Mutex::new(|entry: DirEntry| {
        let Some(left) = budget.checked_sub(1) else {
            let many =
                format!("more than {MAX_NAMES} files, which is too many to check for secrets");
            last = Some(Listed::Unknown(many));
            return WalkState::Quit;
        };
        *budget = left;
        if !entry.file_type().is_some_and(|kind| kind.is_dir() || kind.is_symlink()) {
            let path = match is_real {
                true => entry.into_path(),
                false => real_root.join(entry.path().strip_prefix(&root).unwrap_or(entry.path())),
            };
            files.extend(links.then(|| path.canonicalize().ok()).flatten());
            files.push(path);
        }
        if files.len() >= BATCH && listener.send(Listed::Files(std::mem::take(&mut files))).is_err()
        {
            return WalkState::Quit;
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
    listener.send(Listed::Files(files)).ok()?;
    last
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
fn git_names(query: &Query) -> Option<Vec<String>> {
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
