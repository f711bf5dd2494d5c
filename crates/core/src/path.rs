//! Where a written path leads, worked out as text. Nothing here looks at the file system.

use std::path::{Component, Path, PathBuf};

/// `path` under `home`, if its first part is `~`. A name such as `~ann` is an ordinary one.
pub fn expand_home(path: impl AsRef<Path>, home: Option<&Path>) -> Option<PathBuf> {
    Some(home?.join(path.as_ref().strip_prefix("~").ok()?))
}

/// `path` under `home` if it starts with `~`, and otherwise relative to `folder`.
pub fn locate(path: impl AsRef<Path>, folder: &Path, home: Option<&Path>) -> PathBuf {
    expand_home(&path, home).unwrap_or_else(|| folder.join(path))
}

/// `path` with `.` and `..` worked out as text, as if there were no links.
pub fn normalise(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(result.pop()),
            other => result.push(other),
        }
    }
    result
}
