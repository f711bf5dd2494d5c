//! What stands at a path, and how that changed.

use std::ffi::OsString;
use std::fs::Metadata;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::platform;

pub(super) type Digest = [u8; 32];

/// A file's identity, size and change time. While they are the same, so is the file.
pub(super) type Stamp = ((u64, u64), u64, SystemTime);

/// Records hold the number of each variant, so new ones go last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Content {
    File {
        digest: Digest,
        mode: u32,
    },
    Link(OsString),
    Folder {
        mode: u32,
    },
    /// A branch or a tag, which git keeps in a file of its own or in `packed-refs`.
    Ref(String),
    /// git's index. Its bytes change whenever git looks at it, so it is compared entry by entry.
    Index {
        digest: Digest,
        mode: u32,
    },
    /// Something of which there is no copy. If it was only moved, it can be moved back.
    Uncopied {
        file: FileId,
        mode: u32,
        why: Why,
    },
}

/// Recognises a file or folder after it has been moved, as long as a file's content is the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileId((u64, u64), Option<(u64, SystemTime)>);

/// Why there is no copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Why {
    Secret,
    /// It is a folder of dependencies, caches or build output.
    Rebuilt,
    /// It was too large, it could not be read, or it had changed again by then.
    NotKept,
}

/// One path that differs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub(super) path: OsString,
    pub(super) before: Option<Content>,
    pub(super) after: Option<Content>,
}

pub(super) fn stamp(metadata: &Metadata) -> Stamp {
    (platform::identity(metadata), metadata.len(), platform::changed(metadata))
}

pub(super) fn mode(metadata: &Metadata) -> u32 {
    platform::mode(metadata) & 0o777
}

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        let modified = metadata.modified().ok().filter(|_| !metadata.is_dir());
        Self(platform::identity(metadata), modified.map(|time| (metadata.len(), time)))
    }
}

impl Content {
    /// Stands for a content that nobody saw, and is equal to no file.
    pub const UNSEEN: Self =
        Self::Uncopied { file: FileId((0, 0), None), mode: 0, why: Why::NotKept };

    pub fn uncopied(metadata: &Metadata, why: Why) -> Self {
        Self::Uncopied { file: FileId::of(metadata), mode: mode(metadata), why }
    }

    pub fn digest(&self) -> Option<Digest> {
        match self {
            Self::File { digest, .. } | Self::Index { digest, .. } => Some(*digest),
            _ => None,
        }
    }

    /// The file that it stands for and the reason, if it is no copy.
    pub fn uncopied_file(&self) -> Option<(FileId, Why)> {
        if let Self::Uncopied { file, why, .. } = self { Some((*file, *why)) } else { None }
    }
}

impl Change {
    /// The path, from the workspace if it lies in there.
    pub fn path(&self) -> &Path {
        self.path.as_ref()
    }

    /// What a person calls it, such as `src/main.rs` or `branch main`. It is the agent's text: escape it.
    pub fn name(&self) -> String {
        super::git::name(self.path()).unwrap_or_else(|| self.path.to_string_lossy().into())
    }

    /// `created`, `deleted` or `modified`.
    pub fn verb(&self) -> &'static str {
        match (&self.before, &self.after) {
            (None, _) => "created",
            (_, None) => "deleted",
            _ => "modified",
        }
    }

    /// Whether it is worth a line in a summary. Folders and git's own bookkeeping are not.
    pub fn is_notable(&self) -> bool {
        let is_folder = self.contents().all(|it| matches!(it, Content::Folder { .. }));
        let is_in_git = self.path().iter().any(|name| name == ".git");
        !is_folder && (!is_in_git || super::git::name(self.path()).is_some())
    }

    pub(super) fn contents(&self) -> impl Iterator<Item = &Content> {
        self.before.iter().chain(&self.after)
    }
}
