//! Finding out which file a path argument really leads to.
//!
//! Tools read paths in different ways, so a path is resolved in each of them: `..` before links or
//! after, `~` expanded or not, and against each folder that the tool might start from. A link that
//! is changed between this look and the tool's own is not seen; only a sandbox closes that gap.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use icu_normalizer::ComposingNormalizerBorrowed;
use parchin_core::argument::{Lookup, Place};
use parchin_core::path::{expand_home, normalise};
use parchin_core::state::Stamp;

use crate::digest::shorten;

const MAX_PATH_BYTES: usize = 4_096;
const MAX_LINKS: usize = 40;
/// A larger file is stamped by its size and time instead of its content.
const MAX_HASHED_BYTES: u64 = 64 * 1024 * 1024;

/// Resolves a path for a tool that starts in the first of `folders`, or possibly in another.
pub(crate) fn resolve(
    lookup: &Lookup,
    folders: &[PathBuf],
    home: Option<&Path>,
) -> Result<Place, String> {
    if lookup.path.len() > MAX_PATH_BYTES || lookup.path.contains('\0') {
        return Err(format!("a path has at most {MAX_PATH_BYTES} bytes, and no NUL"));
    }
    let given = Path::new(lookup.base.unwrap_or_default()).join(lookup.path);
    let expanded = expand_home(&given, home);
    let climbs = given.components().any(|part| part == Component::ParentDir);
    let folders = if given.is_absolute() { &folders[..folders.len().min(1)] } else { folders };
    let spellings = expanded.into_iter().chain(folders.iter().map(|folder| folder.join(&given)));

    let (mut targets, mut aliases) = (Vec::new(), Vec::new());
    for (index, spelling) in spellings.enumerate() {
        let plain = normalise(&spelling);
        for reading in [&plain, &spelling].into_iter().take(if climbs { 2 } else { 1 }) {
            let found = follow(reading, &mut aliases).map_err(|error| error.to_string())?;
            // A path that climbs out of the first folder makes some servers try the next.
            let list = if index == 0 || climbs { &mut targets } else { &mut aliases };
            if !list.contains(&found) {
                list.push(found);
            }
        }
        aliases.push(plain);
    }
    let mut targets = targets.into_iter();
    let path = targets.next().ok_or("the tool has no folder to start from")?;
    aliases.retain(|alias| *alias != path);
    let stamp = lookup.tracked.then(|| stamp(&path)).flatten();
    Ok(Place { path, alternatives: targets.collect(), aliases, stamp })
}

/// A digest of the file's content. `None` if it is not a file that we can read.
pub(crate) fn stamp(path: &Path) -> Option<Stamp> {
    let metadata = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    let mut hasher = blake3::Hasher::new();
    if (1..=MAX_HASHED_BYTES).contains(&metadata.len()) {
        hasher.update_reader(io::Read::take(fs::File::open(path).ok()?, metadata.len())).ok()?;
    } else if metadata.len() > 0 {
        hasher.update(format!("{} {:?}", metadata.len(), metadata.modified().ok()?).as_bytes());
    }
    Some(shorten(&hasher.finalize()))
}

/// Like `canonicalize`, but the file need not exist, and each link on the way goes into `links`.
fn follow(path: &Path, links: &mut Vec<PathBuf>) -> io::Result<PathBuf> {
    let parts = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut current, mut ahead, mut followed) = (PathBuf::new(), parts(path), 0);
    while let Some(part) = ahead.pop() {
        if part == ".." {
            current.pop();
            continue;
        }
        let mut next = normalise(&current.join(&part));
        let mut found = fs::symlink_metadata(&next);
        if found.is_err()
            && let Some(equivalent) = equivalent_name(&current, &part)
        {
            next = current.join(equivalent);
            found = fs::symlink_metadata(&next);
        }
        match found {
            Ok(metadata) if metadata.is_symlink() => {
                followed += 1;
                if followed > MAX_LINKS {
                    return Err(io::Error::other("its links go round in a circle"));
                }
                ahead.extend(parts(&fs::read_link(&next)?));
                links.push(next);
            }
            Err(error) if !is_absent(&error) => return Err(error),
            _ => current = next,
        }
    }
    Ok(current)
}

fn is_absent(error: &io::Error) -> bool {
    use ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename)
}

/// The entry of `folder` that is `name` in another Unicode form, which some servers open instead.
fn equivalent_name(folder: &Path, name: &OsStr) -> Option<OsString> {
    let nfc = ComposingNormalizerBorrowed::new_nfc();
    let wanted = nfc.normalize(name.to_str()?);
    let mut names = fs::read_dir(folder).ok()?.flatten().map(|entry| entry.file_name());
    names.find(|name| name.to_str().is_some_and(|name| nfc.normalize(name) == wanted))
}
