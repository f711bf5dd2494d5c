//! Recorded changes as a unified diff, and as counts of lines. Every change is named, even one with no lines to show.

use std::io::Read;
use std::time::{Duration, Instant};

use similar::{ChangeTag, TextDiff};

use super::content::{Change, Content, Why};
use super::{History, git};

const MAX_TEXT: u64 = 1 << 20;
/// Past this, diffs are still right but no longer the shortest.
const PATIENCE: Duration = Duration::from_secs(2);

impl History {
    /// `changes` as a unified diff, unless that is over `limit` bytes. It is the agent's text: escape it.
    pub fn diff(&self, changes: &[Change], limit: usize) -> Option<String> {
        let (deadline, mut diff) = (Instant::now() + PATIENCE, String::new());
        for change in changes {
            // A name may hold a line break, and must not pass for a line of the diff.
            let name = change.path().to_string_lossy().escape_debug().to_string();
            let mut kinds: Vec<_> = change.contents().map(kind).collect();
            kinds.dedup();
            diff += &format!("{} {name} ({})\n", change.verb(), kinds.join(" -> "));
            match self.texts(change) {
                Ok([before, after]) => {
                    let lines =
                        TextDiff::configure().deadline(deadline).diff_lines(&before, &after);
                    let context = if change.contents().any(|it| matches!(it, Content::Index { .. }))
                    {
                        0
                    } else {
                        3
                    };
                    let mut unified = lines.unified_diff();
                    diff += &unified
                        .context_radius(context)
                        .header(&format!("a/{name}"), &format!("b/{name}"))
                        .to_string();
                }
                Err(why) => diff += &format!("NOT SHOWN: {why}\n"),
            }
            if diff.len() > limit {
                return None;
            }
        }
        Some(diff)
    }

    /// How many lines `change` added and removed, if it is to a text file.
    pub fn lines(&self, change: &Change) -> Option<(usize, usize)> {
        change.contents().all(|it| matches!(it, Content::File { .. })).then_some(())?;
        let [before, after] = self.texts(change).ok()?;
        let lines = TextDiff::configure().timeout(PATIENCE / 20).diff_lines(&before, &after);
        let count = |tag| lines.iter_all_changes().filter(|it| it.tag() == tag).count();
        Some((count(ChangeTag::Insert), count(ChangeTag::Delete)))
    }

    /// The text before and after `change`, or why it cannot be shown.
    pub fn texts(&self, change: &Change) -> Result<[String; 2], &'static str> {
        let text = |content: &Option<Content>| match content {
            Some(Content::File { digest, .. }) if self.copies.size(digest) > Some(MAX_TEXT) => {
                Err("it is over 1 MiB")
            }
            Some(Content::File { digest, .. }) => {
                let mut bytes = Vec::new();
                self.copies
                    .open(digest)
                    .and_then(|mut it| it.read_to_end(&mut bytes))
                    .or(Err("its copy is damaged"))?;
                if bytes.contains(&0) {
                    Err("it is binary")
                } else {
                    Ok(String::from_utf8_lossy(&bytes).into())
                }
            }
            Some(Content::Index { digest, .. }) => {
                let folder = self.locate(&change.path).with_file_name("");
                let entries =
                    git::entries(&folder, &self.copies, digest).or(Err("git cannot read it"))?;
                let line = |it: Vec<u8>| {
                    format!("{}\n", String::from_utf8_lossy(&it).replace('\t', " ").escape_debug())
                };
                Ok(entries.into_values().flatten().map(line).collect())
            }
            Some(Content::Uncopied { why: Why::Secret, .. }) => {
                Err("it is a secret file, of which no copy is kept")
            }
            Some(Content::Uncopied { .. }) => Err("there is no copy of it"),
            _ => Ok(String::new()),
        };
        Ok([text(&change.before)?, text(&change.after)?])
    }
}

fn kind(content: &Content) -> String {
    match content {
        Content::Folder { mode } | Content::Uncopied { mode, why: Why::Rebuilt, .. } => {
            format!("folder {mode:03o}")
        }
        Content::File { mode, .. } | Content::Uncopied { mode, .. } => format!("file {mode:03o}"),
        Content::Link(target) => format!("link to {target:?}"),
        Content::Ref(value) => format!("ref {}", value.escape_debug()),
        Content::Index { .. } => "staged files".into(),
    }
}
