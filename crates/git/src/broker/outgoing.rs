//! Works out which commits a push sends, and whether they add a secret.
//!
//! Every new commit is read, since a secret that a later commit removes is still published. Whole
//! files are read and not diffs, so that no attribute can hide one. A secret is not added if the
//! file held it before the commit, or at some time in the remote's history.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use parchin_text::secrets;

use super::process::{self, listed};
use super::{Update, fail, secret_text};

const MAX_COMMITS: usize = 20_000;
const MAX_OBJECT: usize = 100 << 20;
/// How many earlier versions of a file are searched for a secret that the remote already has.
const MAX_VERSIONS: &str = "--max-count=200";

/// The difference between what is pushed and what a remote has.
pub(super) struct Outgoing<'a> {
    /// Makes a git command on the repository that has the objects.
    pub git: &'a dyn Fn() -> Command,
    pub updates: &'a [Update],
    /// The remote's tips, as far as the repository has them.
    pub known: &'a [String],
    /// Takes a path from the top of the work tree.
    pub is_secret_file: &'a dyn Fn(&Path) -> bool,
    /// The most bytes of new content to read.
    pub max_bytes: usize,
    pub deadline: Instant,
}

/// A file that a commit adds or changes.
struct Change {
    commit: String,
    path: String,
    /// The path before a rename.
    old_path: String,
    /// The file in each parent of the commit.
    old_blobs: Vec<String>,
}

struct Object {
    id: String,
    kind: String,
    size: usize,
}

impl Outgoing<'_> {
    /// The ids of the new commits, newest first.
    pub fn commits(&self) -> io::Result<Vec<String>> {
        self.lines(&["rev-list", "--stdin"], &(listed("", self.tips()) + &listed("^", self.known)))
    }

    /// The newest 20 of `commits`, each as `abc1234 subject`.
    pub fn subjects(&self, commits: &[String]) -> io::Result<Vec<String>> {
        let mut subjects = Vec::new();
        self.read(self.objects(commits.iter().take(20))?, |id, text| {
            let message = text.split_once("\n\n").unwrap_or_default().1;
            subjects.push(format!("{id:.7} {}", shown(message.lines().next().unwrap_or_default())));
            Ok(None)
        })?;
        Ok(subjects)
    }

    /// Says where the push adds a secret, if it does. It is an error if it is too large to tell.
    pub fn secret(&self, commits: &[String]) -> io::Result<Option<String>> {
        if commits.len() > MAX_COMMITS {
            return fail(format!("it has more than {MAX_COMMITS} new commits"));
        }
        let mut changes = self.changes(commits)?;
        let mut names = self
            .updates
            .iter()
            .filter(|update| update.tip.is_some())
            .map(|update| &update.target)
            .chain(changes.iter().map(|(_, change)| &change.path));
        if let Some(name) = names.find(|name| !secret_text::issued(name).is_empty()) {
            return Ok(Some(format!("the name {} holds a secret", shown(name))));
        }
        let mut order = self.tags()?;
        order.extend(commits.iter().cloned());
        let mut uses: HashMap<String, Vec<Change>> = HashMap::new();
        // The oldest change comes first, as that is the commit to correct.
        while let Some((blob, change)) = changes.pop() {
            if !uses.contains_key(&blob) {
                order.push(blob.clone());
            }
            uses.entry(blob).or_default().push(change);
        }
        let objects = self.objects(&order)?;
        if objects.len() != order.len() {
            return fail("some of its objects are missing");
        }
        if objects.iter().map(|object| object.size).sum::<usize>() > self.max_bytes {
            return fail(format!("its new files come to more than {} MiB", self.max_bytes >> 20));
        }
        let mut cleared = HashSet::new();
        self.read(objects, |id, text| {
            let tokens = secret_text::issued(text);
            let Some(changes) = uses.get(id) else {
                let what = if text.starts_with("object ") { "tag" } else { "commit" };
                let found = tokens.first().map(|(kind, _)| kind);
                return Ok(found
                    .map(|kind| format!("the message of {what} {id:.7} holds a secret ({kind})")));
            };
            for change in changes {
                let values = self.hidden_values(&change.path, text);
                let mut suspects = tokens.clone();
                suspects.extend(values.iter().map(|value| ("secret file", value.as_str())));
                suspects.retain(|(_, value)| {
                    cleared.insert((change.path.clone(), blake3::hash(value.as_bytes())))
                });
                if let Some(kind) = self.first_added(change, suspects)? {
                    let (commit, path) = (&change.commit, shown(&change.path));
                    return Ok(Some(format!(
                        "commit {commit:.7} adds a secret ({kind}) in {path}"
                    )));
                }
            }
            Ok(None)
        })
    }

    /// The kind of the first of `suspects` that the file has not held before.
    fn first_added(
        &self,
        change: &Change,
        mut suspects: Vec<(&'static str, &str)>,
    ) -> io::Result<Option<&'static str>> {
        if !suspects.is_empty() {
            self.drop_held(&change.old_path, &change.old_blobs, &mut suspects)?;
        }
        if !suspects.is_empty() && !self.known.is_empty() && !change.path.contains('\n') {
            let args = [
                "--literal-pathspecs",
                "rev-list",
                MAX_VERSIONS,
                "--full-history",
                "--stdin",
                "--",
                &change.path,
            ];
            let commits = self.lines(&args, &listed("", self.known))?;
            let versions: Vec<_> =
                commits.iter().map(|commit| format!("{commit}:{}", change.path)).collect();
            self.drop_held(&change.path, &versions, &mut suspects)?;
        }
        Ok(suspects.first().map(|(kind, _)| *kind))
    }

    /// Removes those of `suspects` that one of `blobs`, versions of the file at `path`, holds.
    fn drop_held(
        &self,
        path: &str,
        blobs: &[String],
        suspects: &mut Vec<(&str, &str)>,
    ) -> io::Result<()> {
        let read = self.read(self.objects(blobs)?, |_, text| {
            let tokens = secret_text::issued(text).into_iter().map(|(_, value)| value);
            let values = self.hidden_values(path, text);
            let held: HashSet<_> = tokens.chain(values.iter().map(String::as_str)).collect();
            suspects.retain(|(_, value)| !held.contains(value));
            Ok(None)
        });
        read.map(drop)
    }

    fn hidden_values(&self, path: &str, text: &str) -> Vec<String> {
        let is_secret_file = (self.is_secret_file)(Path::new(path));
        if is_secret_file { secret_text::hidden_values(path, text) } else { Vec::new() }
    }

    fn tips(&self) -> impl Iterator<Item = &String> {
        self.updates.iter().filter_map(|update| update.tip.as_ref()).filter(|tip| !tip.is_empty())
    }

    /// The new annotated tags, with any that they name in turn.
    fn tags(&self) -> io::Result<Vec<String>> {
        let known: HashSet<_> = self.known.iter().collect();
        let mut tags = Vec::new();
        let mut next: Vec<_> = self.tips().filter(|tip| !known.contains(tip)).cloned().collect();
        while !next.is_empty() {
            let mut objects = self.objects(std::mem::take(&mut next))?;
            objects.retain(|object| object.kind != "commit");
            if objects.iter().any(|object| object.kind != "tag") {
                return fail("one of its refs names a file or a folder and not a commit");
            }
            self.read(objects, |id, text| {
                tags.push(id.to_owned());
                next.extend(text.get("object ".len()..47).map(str::to_owned));
                Ok(None)
            })?;
        }
        Ok(tags)
    }

    /// Each blob that one of `commits` has at a path where none of its parents does.
    fn changes(&self, commits: &[String]) -> io::Result<Vec<(String, Change)>> {
        let args =
            ["diff-tree", "--stdin", "-r", "-c", "-M", "-z", "--root", "--raw", "--no-abbrev"];
        let output =
            process::capture((self.git)().args(args), &listed("", commits), self.deadline)?;
        let output = String::from_utf8_lossy(&output);
        let (mut fields, mut commit, mut changes) = (output.split('\0'), "", Vec::new());
        while let Some(field) = fields.next() {
            // A record is a colon for each parent, the modes, the blobs and a status.
            let parents = field.bytes().take_while(|byte| *byte == b':').count();
            if parents == 0 {
                commit = field;
                continue;
            }
            let words: Vec<_> = field[parents..].split(' ').collect();
            let (Some(mode), Some([old_blobs @ .., blob, status])) =
                (words.get(parents), words.get(parents + 1..))
            else {
                return fail("git's list of its changes cannot be read");
            };
            let old_path = fields.next().unwrap_or_default();
            let is_renamed = parents == 1 && status.starts_with(['R', 'C']);
            let path = if is_renamed { fields.next().unwrap_or_default() } else { old_path };
            if !["000000", "160000"].contains(mode) {
                let old_blobs = old_blobs.iter().map(|&blob| blob.to_owned()).collect();
                let change = Change {
                    commit: commit.into(),
                    path: path.into(),
                    old_path: old_path.into(),
                    old_blobs,
                };
                changes.push(((*blob).to_owned(), change));
            }
        }
        Ok(changes)
    }

    /// Those of `names` that exist.
    fn objects(&self, names: impl IntoIterator<Item: AsRef<str>>) -> io::Result<Vec<Object>> {
        let lines = self.lines(&["cat-file", "--batch-check"], &listed("", names))?;
        let object = |line: &String| {
            let [id, kind, size] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            Some(Object { id: id.to_owned(), kind: kind.to_owned(), size: size.parse().ok()? })
        };
        Ok(lines.iter().filter_map(object).collect())
    }

    /// Shows `visit` the id and the content of each object, until it has something to report.
    fn read(
        &self,
        objects: Vec<Object>,
        mut visit: impl FnMut(&str, &str) -> io::Result<Option<String>>,
    ) -> io::Result<Option<String>> {
        if objects.iter().any(|object| object.size > MAX_OBJECT) {
            return fail(format!("one of its files is larger than {} MiB", MAX_OBJECT >> 20));
        }
        let mut rest = &objects[..];
        while !rest.is_empty() {
            let mut bytes = 0;
            let mut count = 0;
            while count < rest.len() && bytes < 16 << 20 {
                bytes += rest[count].size + 64;
                count += 1;
            }
            let batch;
            (batch, rest) = rest.split_at(count);
            let ids = listed("", batch.iter().map(|object| &object.id));
            let output = process::capture(
                (self.git)().args(["cat-file", "--batch=x"]),
                &ids,
                self.deadline,
            )?;
            let mut at = 0;
            for Object { id, size, .. } in batch {
                // Each object stands between the line `x` and a line end.
                let Some(content) = output.get(at + 2..at + 2 + size) else {
                    return fail("one of its objects cannot be read");
                };
                at += size + 3;
                if let Some(report) = visit(id, &String::from_utf8_lossy(content))? {
                    return Ok(Some(report));
                }
            }
        }
        Ok(None)
    }

    fn lines(&self, args: &[&str], input: &str) -> io::Result<Vec<String>> {
        if input.is_empty() {
            return Ok(Vec::new());
        }
        process::lines((self.git)().args(args), input, self.deadline)
    }
}

/// The agent's `text`, made fit to show to a person.
fn shown(text: &str) -> String {
    secrets::redact(text).chars().filter(|c| !c.is_control()).take(200).collect()
}
