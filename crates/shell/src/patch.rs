//! The files that a patch in Codex's `apply_patch` format touches.
//!
//! Codex trims a line before it looks for a header, so every line that could be a header counts as
//! one, even where it would be read as context.

use std::path::Path;

use crate::Act;

/// What `patch` would do in `folder`. It is empty if the text names no file.
pub fn analyse(patch: &str, folder: &Path) -> Vec<Act> {
    let (mut acts, mut updated) = (Vec::new(), None);
    for line in patch.lines() {
        let header = line.trim().strip_prefix("***").and_then(|line| line.split_once(':'));
        let Some((verb, name)) = header else { continue };
        let mut names = vec![name.trim(), name.strip_prefix(' ').unwrap_or(name).trim_end()];
        names.dedup();
        for path in names.into_iter().map(|name| folder.join(name)) {
            match verb.trim().to_ascii_lowercase().as_str() {
                "add file" => acts.push(Act::Write(path)),
                "delete file" => acts.push(Act::Remove(path)),
                "update file" => {
                    updated = Some(path.clone());
                    acts.push(Act::Write(path));
                }
                "move to" => {
                    acts.extend(
                        updated.take().map(Act::Remove).into_iter().chain([Act::Write(path)]),
                    );
                }
                _ => {}
            }
        }
    }
    acts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_header_counts_however_it_is_spaced() {
        let patch = "*** Begin Patch\r\n*** Add File: a b.txt\r\n+*** Add File: content\r\n  \
                     *** Update File: /etc/x \n*** Move to: ../y\n@@\n-a\n+b\n\
                     *** Delete File: c\n*** End Patch";
        let expected = [
            Act::Write("/p/a b.txt".into()),
            Act::Write("/etc/x".into()),
            Act::Remove("/etc/x".into()),
            Act::Write("/p/../y".into()),
            Act::Remove("/p/c".into()),
        ];
        assert_eq!(analyse(patch, Path::new("/p")), expected);
    }
}
