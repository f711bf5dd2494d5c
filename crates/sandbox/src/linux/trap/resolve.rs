//! Works out where a caller's path leads, as the kernel would: see path_resolution(7).
//!
//! The result is an absolute path with no link in it. It need not exist, since an overseer also wants to hear of what
//! cannot succeed. Whoever uses it walks it again with the caller's rights and follows no link, and so meets the
//! errors that are passed over here.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, OFlags};
use rustix::io::Errno;

use super::caller::{Caller, Status, follow, link_to};
use super::request::{Name, has_slash};

const MAX_LINKS: usize = 40;

/// A name in a folder.
pub(super) struct Entry {
    pub folder: PathBuf,
    pub name: OsString,
    /// Whether a slash followed the name, so that only a folder can be meant.
    pub has_slash: bool,
}

/// The file that a path leads to.
pub(super) enum Target {
    Named(Entry),
    /// One that only a descriptor leads to, such as a pipe or a deleted file, and what `/proc` calls it.
    Unnamed {
        handle: File,
        label: PathBuf,
    },
}

/// How far a path has been walked.
enum Position {
    At(PathBuf),
    Unnamed { handle: File, label: PathBuf },
}

/// What a link holds.
enum Link {
    Text(OsString),
    /// The links of a process in `/proc` lead straight to a file, whatever their text says.
    Jump(Position),
}

impl Entry {
    pub fn at(path: &Path, has_slash: bool) -> Self {
        let (folder, name) =
            (path.parent().unwrap_or(path), path.file_name().unwrap_or(".".as_ref()));
        Self { folder: folder.into(), name: name.into(), has_slash }
    }

    pub fn path(&self) -> PathBuf {
        if self.name == "." { self.folder.clone() } else { self.folder.join(&self.name) }
    }

    /// Its path, unless its name is `.` or `..`, which can be neither made, moved nor removed.
    pub fn changeable_path(&self) -> Option<PathBuf> {
        (!is_dots(&self.name)).then(|| self.path())
    }

    /// Its name as the caller wrote it.
    pub fn written(&self) -> OsString {
        [&*self.name, if self.has_slash { "/" } else { "" }.as_ref()].into_iter().collect()
    }
}

impl Caller<'_> {
    /// The last name of a path, and the folder that holds it.
    pub fn entry(self, name: &Name) -> io::Result<Entry> {
        let mut names = names(&name.text);
        let last = names.pop().unwrap_or(".".into());
        // Looking the last name up checks all that these would.
        names.retain(|name| name != ".");
        match self.walk(self.start(name)?, names, true, &mut false)? {
            Position::At(folder) => {
                Ok(Entry { folder, name: last, has_slash: has_slash(&name.text) })
            }
            Position::Unnamed { handle, .. } => Err(dead_end(&handle)),
        }
    }

    pub fn target(self, name: &Name) -> io::Result<Target> {
        let mut has_slash = has_slash(&name.text);
        Ok(match self.walk(self.start(name)?, names(&name.text), name.follows, &mut has_slash)? {
            Position::At(path) => Target::Named(Entry::at(&path, has_slash)),
            Position::Unnamed { handle, .. } if has_slash => return Err(dead_end(&handle)),
            Position::Unnamed { handle, label } => Target::Unnamed { handle, label },
        })
    }

    /// `name` from the root, with its links left in.
    pub fn absolute(self, name: &Name) -> io::Result<PathBuf> {
        let (Position::At(start) | Position::Unnamed { label: start, .. }) = self.start(name)?;
        Ok(start.join(&name.text))
    }

    fn start(self, name: &Name) -> io::Result<Position> {
        match Path::new(&name.text).is_absolute() {
            true => Ok(Position::At("/".into())),
            false => self.locate(self.descriptor(name.start)?),
        }
    }

    /// Where the file of `handle` is. The path that the kernel gives for it leads elsewhere if the file has been
    /// deleted or covered, or if its mount has been detached.
    fn locate(self, handle: File) -> io::Result<Position> {
        let (label, held) = (fs::read_link(link_to(&handle))?, rustix::fs::fstat(&handle)?);
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        let found = label
            .strip_prefix("/")
            .ok()
            .and_then(|it| rustix::fs::statat(&self.confines.root, it, flags).ok());
        Ok(match found.is_some_and(|it| (it.st_dev, it.st_ino) == (held.st_dev, held.st_ino)) {
            true => Position::At(label),
            false => Position::Unnamed { handle, label },
        })
    }

    /// Goes from `position` through `ahead`. `ends_in_slash` is set if a link that is followed at the end does.
    fn walk(
        self,
        mut position: Position,
        mut ahead: Vec<OsString>,
        follows: bool,
        ends_in_slash: &mut bool,
    ) -> io::Result<Position> {
        // Most paths have no link in them, and one call shows that.
        if let Position::At(start) = &position
            && !ahead.iter().any(|name| name == "..")
            && ahead.last().is_none_or(|name| name != ".")
        {
            let mut path = start.clone();
            path.extend(ahead.iter().filter(|name| *name != "."));
            let flags = if follows { OFlags::empty() } else { OFlags::NOFOLLOW };
            if ahead.is_empty()
                || !matches!(self.handle(&path, flags), Err(Errno::LOOP | Errno::NAMETOOLONG))
            {
                return Ok(Position::At(path));
            }
        }
        ahead.reverse();
        let mut links = 0;
        while let Some(name) = ahead.pop() {
            let mut folder = match position {
                Position::At(folder) => folder,
                // A folder that has been deleted can still be left.
                Position::Unnamed { handle, .. } if is_dots(&name) => {
                    position = self.locate(self.acting(|| Ok(follow(&handle, name.as_ref())?))?)?;
                    continue;
                }
                Position::Unnamed { handle, .. } => return Err(dead_end(&handle)),
            };
            let link = match is_dots(&name) || (ahead.is_empty() && !follows) {
                true => None,
                false => self.link(&folder, &name)?,
            };
            // These steps leave the folder out of the result, so nothing would check it later.
            if is_dots(&name) || matches!(link, Some(Link::Text(_))) {
                self.check_searchable(&folder)?;
            }
            links += usize::from(link.is_some());
            position = match link {
                Some(_) if links > MAX_LINKS => return Err(Errno::LOOP.into()),
                Some(Link::Jump(position)) => position,
                Some(Link::Text(text)) => {
                    *ends_in_slash |= ahead.is_empty() && has_slash(&text);
                    ahead.extend(names(&text).into_iter().rev());
                    Position::At(if Path::new(&text).is_absolute() { "/".into() } else { folder })
                }
                None => {
                    match name.as_bytes() {
                        b"." => {}
                        b".." => _ = folder.pop(),
                        _ => folder.push(name),
                    }
                    Position::At(folder)
                }
            };
        }
        Ok(position)
    }

    fn check_searchable(self, folder: &Path) -> io::Result<()> {
        self.acting(|| Ok(self.handle(&folder.join("."), OFlags::empty()).map(drop)?))
    }

    /// What `name` in `folder` holds, if it is a link.
    fn link(self, folder: &Path, name: &OsStr) -> io::Result<Option<Link>> {
        // To us, "self" would be someone else.
        if folder == Path::new("/proc") && (name == "self" || name == "thread-self") {
            let status = self.status()?;
            let (process, thread) = (status.last("NStgid")?, status.last("NSpid")?);
            let text = if name == "self" {
                process.to_string()
            } else {
                format!("{process}/task/{thread}")
            };
            return Ok(Some(Link::Text(text.into())));
        }
        let process = folder
            .strip_prefix("/proc")
            .ok()
            .and_then(|it| it.iter().next()?.to_str()?.parse().ok());
        if let Some(process) = process {
            return Ok(self.link_of_process(process, folder, name)?.map(Link::Jump));
        }
        let text = self
            .handle(folder, OFlags::empty())
            .and_then(|it| rustix::fs::readlinkat(it, name, []));
        Ok(text.ok().map(|text| Link::Text(OsString::from_vec(text.into_bytes()))))
    }

    /// The same, where `folder` is that of `process` in `/proc`, or lies below it.
    fn link_of_process(
        self,
        process: u32,
        folder: &Path,
        name: &OsStr,
    ) -> io::Result<Option<Position>> {
        let is_own = process == self.status()?.last("NStgid")?;
        let fd =
            name.to_str().and_then(|it| it.parse::<u32>().ok()).filter(|_| folder.ends_with("fd"));
        if let Some(fd) = fd.filter(|_| is_own) {
            let handle = self.descriptor(fd.try_into().map_err(|_| Errno::NOENT)?);
            return self.locate(handle.map_err(|_| Errno::NOENT)?).map(Some);
        }
        let Ok(holder) = self.handle(folder, OFlags::empty()) else { return Ok(None) };
        if rustix::fs::readlinkat(&holder, name, []).is_err() {
            return Ok(None);
        }
        if folder.ends_with("map_files") {
            // The kernel keeps these links for those who have capabilities.
            return Err(Errno::PERM.into());
        } else if !is_own {
            self.check_may_inspect(&holder)?;
        }
        self.locate(follow(&holder, name.as_ref())?).map(Some)
    }

    /// Checks what ptrace(2) calls access mode, for the process that `holder` in `/proc` belongs to. We may look into
    /// more processes than the caller, such as a child of ours that has entered the sandbox and still has our files.
    fn check_may_inspect(self, holder: &File) -> io::Result<()> {
        let above = follow(holder, "status".as_ref())
            .is_err()
            .then(|| follow(holder, "..".as_ref()))
            .transpose()?;
        let process = above.as_ref().unwrap_or(holder);
        let theirs = follow(process, "ns/user".as_ref())?.metadata()?;
        let own = fs::metadata(format!("/proc/{}/ns/user", self.thread))?;
        if theirs.ino() != own.ino()
            || Status::read(process, "status".as_ref())?.number("CapPrm", 16)? != 0
        {
            return Err(Errno::ACCESS.into());
        }
        // This is closed to the caller if the process is another user's, or guards its memory.
        self.acting(|| Ok(follow(process, "fd/.".as_ref()).map(drop)?))
    }
}

/// The error for looking up a name in a file that has none itself.
fn dead_end(handle: &File) -> io::Error {
    if handle.metadata().is_ok_and(|it| it.is_dir()) { Errno::NOENT } else { Errno::NOTDIR }.into()
}

fn names(text: &OsStr) -> Vec<OsString> {
    let names = text.as_bytes().split(|byte| *byte == b'/').filter(|name| !name.is_empty());
    names.map(|name| OsStr::from_bytes(name).into()).collect()
}

fn is_dots(name: &OsStr) -> bool {
    name == "." || name == ".."
}
