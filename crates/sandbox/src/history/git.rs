//! git's state: which of its files matter, and how refs and the index are read and put back.
//!
//! Objects that a step adds are left where they are, since they harm nothing and a redo needs them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::content::Digest;
use super::copies::Copies;
use crate::platform;

/// The files that git writes in passing, by the start of their path in a git folder.
const PASSING: &[&str] = &[
    "AUTO_MERGE",
    "COMMIT_EDITMSG",
    "FETCH_HEAD",
    "ORIG_HEAD",
    "TAG_EDITMSG",
    "gc.log",
    "gc.pid",
    "info/refs",
    "logs/refs/remotes",
    "objects/info/packs",
    "packed-refs.new",
    "refs/remotes",
];
const MAX_PACKED_BYTES: u64 = 256 << 20;

/// What a path in a git folder is to undo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Ref,
    /// The file that holds many refs. They are recorded one by one.
    PackedRefs,
    Index,
    /// Objects and reflogs, which only grow. One that is deleted comes back.
    Store,
    /// Locks, drafts and what the next fetch makes again.
    Passing,
    /// `HEAD`, the list of stashes, the state of a merge, and anything else that is a file like any other.
    Plain,
}

/// A path in a git folder.
pub(super) struct InGit<'a> {
    pub folder: &'a Path,
    pub rest: &'a Path,
}

/// The entries of an index by their file, each as `git update-index --index-info` reads it.
pub(super) type Entries = BTreeMap<Vec<u8>, Vec<Vec<u8>>>;

impl<'a> InGit<'a> {
    /// `common` is the git folder of a linked work tree, which may have any name.
    pub fn find(path: &'a Path, common: Option<&Path>) -> Option<Self> {
        let top =
            path.ancestors().skip(1).find(|it| it.ends_with(".git") || Some(*it) == common)?;
        let rest = path.strip_prefix(top).ok()?;
        // Work trees and submodules have git folders in there, and a submodule's name may have slashes.
        let mut depth = 0;
        if rest.starts_with("worktrees") || rest.starts_with("modules") {
            let own = ["index", "logs", "objects", "packed-refs", "refs"];
            let is_own = |name: &OsStr| own.iter().any(|it| name == *it);
            depth =
                rest.iter().skip(2).position(is_own).map_or(rest.iter().count() - 1, |at| at + 2);
        }
        let folder = path.ancestors().nth(rest.iter().count() - depth)?;
        Some(Self { folder, rest: path.strip_prefix(folder).ok()? })
    }

    pub fn role(&self, is_folder: bool) -> Role {
        let (rest, name) = (self.rest, self.rest.file_name().unwrap_or_default().to_string_lossy());
        let is_draft = name.ends_with(".lock")
            || name.starts_with("index.")
            || (rest.starts_with("objects") && rest.to_string_lossy().contains("tmp"));
        match () {
            () if is_draft || PASSING.iter().any(|it| rest.starts_with(it)) => Role::Passing,
            () if rest == Path::new("logs/refs/stash") => Role::Plain,
            () if rest.starts_with("objects") || rest.starts_with("logs") => Role::Store,
            () if rest.starts_with("refs") && is_folder => Role::Store,
            () if rest.starts_with("refs") => Role::Ref,
            () if rest == Path::new("packed-refs") => Role::PackedRefs,
            () if rest == Path::new("index") => Role::Index,
            () => Role::Plain,
        }
    }
}

/// What a person calls the part of git's state that is at `path`.
pub(super) fn name(path: &Path) -> Option<String> {
    let place = InGit::find(path, None)?;
    let below = |top: &str| Some(place.rest.strip_prefix(top).ok()?.display().to_string());
    let what = match place.rest.to_str()? {
        "HEAD" => "git's HEAD".into(),
        "index" => "git's index".into(),
        "refs/stash" => "git's stash".into(),
        _ if place.role(false) != Role::Ref => return None,
        _ => below("refs/heads")
            .map(|name| format!("branch {name}"))
            .or_else(|| below("refs/tags").map(|name| format!("tag {name}")))?,
    };
    let is_own = place.folder == Path::new(".git");
    Some(if is_own { what } else { format!("{what} in {}", place.folder.display()) })
}

fn packed_text(folder: &Path) -> String {
    let file = platform::open_exactly(&folder.join("packed-refs"));
    file.and_then(|it| io::read_to_string(it.take(MAX_PACKED_BYTES))).unwrap_or_default()
}

/// The values of the refs in the `packed-refs` of the git folder `folder`, by the path that each would have.
pub(super) fn packed_refs(folder: &Path) -> BTreeMap<PathBuf, String> {
    let entry = |line: &str| {
        let (value, name) = line.split_once(' ')?;
        let is_plain = name.starts_with("refs/") && !name.contains("..");
        is_plain.then(|| (folder.join(name), value.to_owned()))
    };
    packed_text(folder).lines().filter_map(entry).collect()
}

/// The text of `packed-refs` without the refs `names`, if it has any of them.
pub(super) fn packed_without(folder: &Path, names: &HashSet<&Path>) -> Option<String> {
    let (text, mut is_dropped) = (packed_text(folder), false);
    let kept = text.split_inclusive('\n').filter(|line| {
        // A line that starts so belongs to the tag above it.
        if !line.starts_with('^') {
            let name = line.trim_end().split_once(' ').map(|it| Path::new(it.1));
            is_dropped = name.is_some_and(|name| names.contains(name));
        }
        !is_dropped
    });
    Some(kept.collect::<String>()).filter(|kept| *kept != text)
}

/// Runs the user's git on the git folder `folder`, with nothing switched on that could start another program.
fn run(folder: &Path, index: Option<&Path>, words: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
    let program = platform::find_tool("git", folder.parent())
        .ok_or_else(|| io::Error::other("git is not on the PATH"))?;
    let mut command = Command::new(program);
    command.env_clear().env("GIT_DIR", folder).envs(index.map(|it| ("GIT_INDEX_FILE", it)));
    command.env("GIT_NO_LAZY_FETCH", "1").current_dir(folder).stderr(Stdio::null());
    for setting in ["core.fsmonitor=false", "core.hooksPath=/dev/null", "protocol.allow=never"] {
        command.args(["-c", setting]);
    }
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(input).and_then(|()| stdin.rewind())?;
    let output = command.args(words).stdin(stdin).output()?;
    match output.status.success() {
        true => Ok(output.stdout),
        false => Err(io::Error::other(format!("`git {}` failed in {folder:?}", words[0]))),
    }
}

/// The files that git tracks in the work tree `top`, and their folders.
pub(super) fn tracked(top: &Path) -> HashSet<PathBuf> {
    let listed = run(&git_folder(top), None, &["ls-files", "-z"], b"").unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    let paths: HashSet<_> = listed.split('\0').flat_map(|it| Path::new(it).ancestors()).collect();
    paths.into_iter().map(|path| top.join(path)).collect()
}

/// The git folder of the work tree `top`.
pub(super) fn git_folder(top: &Path) -> PathBuf {
    let pointer = platform::open_exactly(&top.join(".git"));
    let pointer = pointer.and_then(|it| io::read_to_string(it.take(4096))).unwrap_or_default();
    top.join(pointer.strip_prefix("gitdir:").map_or(".git", str::trim))
}

/// The entries of a copy of the index of `folder`.
pub(super) fn entries(folder: &Path, copies: &Copies, index: &Digest) -> io::Result<Entries> {
    let listed = run(folder, Some(&copies.draft(index)?), &["ls-files", "--stage", "-z"], b"")?;
    let mut entries = Entries::new();
    for line in listed.split(|byte| *byte == 0) {
        if let Some(tab) = line.iter().position(|byte| *byte == b'\t') {
            entries.entry(line[tab + 1..].into()).or_default().push(line.into());
        }
    }
    Ok(entries)
}

/// The files whose entries differ.
pub(super) fn differing<'a>(one: &'a Entries, other: &'a Entries) -> BTreeSet<&'a Vec<u8>> {
    one.keys().chain(other.keys()).filter(|file| one.get(*file) != other.get(*file)).collect()
}

/// Stores the index that `index`, whose entries are `from`, becomes when it is given the entries `to`.
pub(super) fn with_entries(
    folder: &Path,
    copies: &Copies,
    index: &Digest,
    [from, to]: [&Entries; 2],
) -> io::Result<Digest> {
    let mut input = Vec::new();
    for file in differing(from, to) {
        // The mode 0 takes a file's entries out, and wants an object's name of the right length.
        if let Some(old) = from.get(file).and_then(|lines| lines.first()) {
            input.extend([b"0", &old[b"100644".len()..], b"\0"].concat());
        }
        to.get(file)
            .into_iter()
            .flatten()
            .for_each(|line| input.extend([line, &b"\0"[..]].concat()));
    }
    let draft = copies.draft(index)?;
    run(folder, Some(&draft), &["update-index", "-z", "--index-info"], &input)?;
    Ok(copies.put(std::fs::File::open(&draft)?, draft.metadata()?.len())?.0)
}

/// Whether `folder` is a repository that no longer has the object `name`.
pub(super) fn has_lost(folder: &Path, name: &str) -> bool {
    let answer = run(folder, None, &["cat-file", "--batch-check"], name.as_bytes());
    !name.starts_with("ref:") && answer.is_ok_and(|it| it.ends_with(b" missing\n"))
}
