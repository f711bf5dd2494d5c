//! Remembers which commits the agent cannot have made, and looks up files in their history.
//!
//! The agent can write objects, packs, replace refs, grafts and the commit graph, and git checks
//! little of what it reads. So git only finds the evidence. Every object on the way from a trusted
//! tip to the file is then hashed here. Tampering can make a true answer false, but not the reverse.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use sha1::{Digest, Sha1};
use sha2::Sha256;

use crate::{Git, Repository, program};

/// The tips are tried first, as they nearly always have the answer. Older commits are not searched.
const SEARCHES: [&str; 2] = ["--no-walk", "--max-count=50000"];

/// The tips of all refs when the sandbox started, and what the broker has fetched since.
#[derive(Clone, Debug)]
pub struct Trusted {
    common_dir: PathBuf,
    tips: BTreeSet<String>,
}

impl Trusted {
    /// Trusts what the refs and `HEAD` point at now. If git fails, nothing is trusted.
    pub fn now(git: &Git, repository: &Repository) -> Self {
        let mut trusted = Self { common_dir: repository.common_dir.clone(), tips: BTreeSet::new() };
        let mut command = git.command();
        command.env("GIT_DIR", &repository.git_dir).args(["show-ref", "--head"]);
        let listed = program::output(&mut command, b"").ok().flatten().unwrap_or_default();
        let listed = String::from_utf8_lossy(&listed);
        let refs = listed.lines().filter_map(|line| line.split_once(' '));
        trusted.add(refs.map(|(id, _)| id.to_owned()));
        trusted
    }

    /// Trusts these commits or tags too. Anything but a full object id is ignored, because the
    /// agent decides what a name means.
    pub fn add(&mut self, tips: impl IntoIterator<Item = String>) {
        let is_id = |id: &String| {
            matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        self.tips.extend(tips.into_iter().filter(is_id).map(|id| id.to_ascii_lowercase()));
    }

    /// Whether the trusted history has exactly `content` at `relative`, a path from the top of the
    /// work tree. For a link, the content is its target.
    pub fn has(&self, git: &Git, relative: &Path, content: &[u8]) -> bool {
        let Some(tip) = self.tips.first() else { return false };
        let is_plain = relative.components().all(|part| matches!(part, Component::Normal(_)))
            && !relative.as_os_str().as_bytes().contains(&b'\n');
        let blob = object_id(tip.len(), "blob", content);
        let is_proved = |search| {
            let objects = self.evidence(git, search, relative, &blob).unwrap_or_default();
            self.proves(&verified(&objects, tip.len()), relative, &blob)
        };
        is_plain && SEARCHES.into_iter().any(is_proved)
    }

    /// The objects that lead to `blob`, as `git cat-file --batch` prints them.
    fn evidence(&self, git: &Git, search: &str, relative: &Path, blob: &str) -> Option<Vec<u8>> {
        let ask = |arguments: &[&str], lines: Vec<Vec<u8>>| {
            let mut command = git.command();
            // With no protocol, a partial clone cannot fetch what is missing.
            command.env("GIT_DIR", &self.common_dir).env("GIT_ALLOW_PROTOCOL", "");
            let input = [lines.join(&b'\n'), b"\n".to_vec()].concat();
            program::output(command.args(arguments), &input).ok().flatten()
        };
        let at = |commit: &[u8], path: &Path| [commit, b":", path.as_os_str().as_bytes()].concat();
        let tips: Vec<_> = self.tips.iter().map(|tip| tip.as_bytes().to_vec()).collect();

        let listed = ask(&["rev-list", "--ignore-missing", search, "--stdin"], tips.clone())?;
        let commits: Vec<_> = listed.trim_ascii().split(|byte| *byte == b'\n').collect();
        let files = commits.iter().map(|commit| at(commit, relative)).collect();
        let ids = ask(&["cat-file", "--batch-check=%(objectname)"], files)?;
        let found = ids.split(|byte| *byte == b'\n').position(|id| id == blob.as_bytes())?;

        // A commit is listed after one of its children, so the list so far holds a way to it.
        let way = commits.get(..=found)?.iter().map(|commit| commit.to_vec());
        let trees = relative.ancestors().skip(1).map(|folder| at(commits[found], folder));
        ask(&["cat-file", "--batch"], tips.into_iter().chain(way).chain(trees).collect())
    }

    fn proves(&self, objects: &Objects, relative: &Path, blob: &str) -> bool {
        let mut pending: Vec<&str> = self.tips.iter().map(String::as_str).collect();
        let mut seen = HashSet::new();
        while let Some(id) = pending.pop() {
            let Some(("commit" | "tag", body)) = objects.get(id) else { continue };
            if !seen.insert(id) {
                continue;
            }
            let header = body.split(|byte| *byte == b'\n').take_while(|line| !line.is_empty());
            for line in header.filter_map(|line| str::from_utf8(line).ok()) {
                match line.split_once(' ') {
                    Some(("parent" | "object", next)) => pending.push(next),
                    Some(("tree", tree))
                        if look_up(objects, tree, relative).as_deref() == Some(blob) =>
                    {
                        return true;
                    }
                    _ => {}
                }
            }
        }
        false
    }
}

/// Kinds and bodies, by the ids that they really hash to.
type Objects<'a> = HashMap<String, (&'a str, &'a [u8])>;

fn verified(mut batch: &[u8], id_length: usize) -> Objects<'_> {
    let mut objects = HashMap::new();
    while let Some(end) = batch.iter().position(|byte| *byte == b'\n') {
        let header: Vec<_> = str::from_utf8(&batch[..end]).unwrap_or("").split(' ').collect();
        batch = &batch[end + 1..];
        if let [_, kind, size] = header[..]
            && let Some((body, rest)) = size.parse().ok().and_then(|n| batch.split_at_checked(n))
        {
            objects.insert(object_id(id_length, kind, body), (kind, body));
            batch = rest;
        }
    }
    objects
}

/// The id of what is at `relative` in `tree`.
fn look_up(objects: &Objects, tree: &str, relative: &Path) -> Option<String> {
    relative.iter().try_fold(tree.to_owned(), |tree, wanted| {
        let &("tree", mut entries) = objects.get(&tree)? else { return None };
        // An entry is a mode, a space, a name, a zero byte and a binary id.
        loop {
            let end = entries.iter().position(|byte| *byte == 0)?;
            let name = entries[..end].splitn(2, |byte| *byte == b' ').nth(1)?;
            let (id, rest) = entries[end + 1..].split_at_checked(tree.len() / 2)?;
            if name == wanted.as_bytes() {
                return Some(hex(id));
            }
            entries = rest;
        }
    })
}

fn object_id(id_length: usize, kind: &str, body: &[u8]) -> String {
    let header = format!("{kind} {}\0", body.len());
    if id_length == 40 {
        hex(&Sha1::new().chain_update(header).chain_update(body).finalize())
    } else {
        hex(&Sha256::new().chain_update(header).chain_update(body).finalize())
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
