//! Recorded changes as a unified diff, for the person who approves them. Every change is named, even one with no
//! lines to show.

use std::io::Read;
use std::time::{Duration, Instant};

use similar::TextDiff;

use super::Change;
use super::scan::{Content, Objects};
use crate::Error;
use crate::error::Doing;

const MAX_TEXT: u64 = 1 << 20;

pub(super) fn render(
    changes: &[Change],
    objects: &Objects,
    limit: usize,
) -> Result<Option<String>, Error> {
    // Past this, diffs are still right but no longer the shortest.
    let deadline = Instant::now() + Duration::from_secs(2);
    let mut diff = String::new();
    for change in changes {
        // A name may hold a line break, and must not pass for a line of the diff.
        let name = change.path().to_string_lossy().escape_debug().to_string();
        let kinds: Vec<_> =
            [&change.before, &change.after].into_iter().flatten().map(kind).collect();
        let kinds = if kinds.first() == kinds.last() {
            kinds[..kinds.len().min(1)].concat()
        } else {
            kinds.join(" -> ")
        };
        diff.push_str(&format!("{} {name} ({kinds})\n", change.verb()));
        match (text(&change.before, objects)?, text(&change.after, objects)?) {
            (Some(before), Some(after)) => {
                let lines = TextDiff::configure().deadline(deadline).diff_lines(&before, &after);
                diff.push_str(
                    &lines
                        .unified_diff()
                        .header(&format!("a/{name}"), &format!("b/{name}"))
                        .to_string(),
                );
            }
            _ => diff.push_str("NOT SHOWN: the content is binary, or over 1 MiB\n"),
        }
        if diff.len() > limit {
            return Ok(None);
        }
    }
    Ok(Some(diff))
}

fn kind(content: &Content) -> String {
    match content {
        Content::File { mode, .. } => format!("file {mode:03o}"),
        Content::Folder { mode } => format!("folder {mode:03o}"),
        Content::Link(target) => format!("link to {target:?}"),
    }
}

fn text(content: &Option<Content>, objects: &Objects) -> Result<Option<String>, Error> {
    let mut bytes = Vec::new();
    if let Some(digest) = content.as_ref().and_then(Content::digest) {
        objects
            .open(&digest)?
            .take(MAX_TEXT + 1)
            .read_to_end(&mut bytes)
            .doing("read saved content")?;
    }
    Ok((bytes.len() as u64 <= MAX_TEXT && !bytes.contains(&0))
        .then(|| String::from_utf8_lossy(&bytes).into_owned()))
}
