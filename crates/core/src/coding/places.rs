//! Where a path lies for one session, judged by the path alone. The gate and the sandbox both go by this.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::files::{self, Obeyed};

/// Names in a home folder that hold programs or their settings, though they do not start with a dot.
const NOT_WORK: &[&str] = &["AppData", "Library", "bin", "snap"];
/// No opening makes these writable.
const SYSTEM: &[&str] = &[
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix",
    "/proc",
    "/run",
    "/sbin",
    "/sys",
    "/usr",
    "/var/lib",
    "/var/run",
    "/var/spool",
];
/// Programs that hosts and people start without thinking of it, and that no project brings along.
pub(super) const EVERYDAY: &[&str] =
    &["bash", "bwrap", "env", "gh", "git", "parchin", "sh", "ssh", "sudo", "zsh"];

/// The places of one session.
#[derive(Clone, Debug, Default)]
pub struct Places {
    /// The project.
    pub project: PathBuf,
    /// The other folders that belong to it: its repository's work trees and git folder.
    pub kin: Vec<PathBuf>,
    /// The user's home folder.
    pub home: Option<PathBuf>,
    /// The folder that is the session's `/tmp`, and the host's own scratch folder.
    pub temporary: Vec<PathBuf>,
    /// The host's folder, in which it keeps its plans and its memory.
    pub notes: Option<PathBuf>,
    /// Where package managers and compilers keep their caches.
    pub caches: Vec<PathBuf>,
    /// The system and the toolchains, which the sandbox shows read-only.
    pub shown: Vec<PathBuf>,
    /// The folders on the user's `PATH`.
    pub programs: Vec<PathBuf>,
    /// Files besides the usual ones that decide whether hooks run, such as parchin's program.
    pub hook_files: Vec<PathBuf>,
    /// Protected names that the policy lets the agent write.
    pub unprotected: Vec<String>,
}

/// A kind of place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Region {
    /// The project, or a folder that belongs to it.
    Project,
    /// The session's temporary files.
    Temporary,
    /// A cache. The sandbox writes in a layer of its own.
    Cache,
    /// Something that the sandbox shows read-only.
    Shown,
    /// The user's or the system's settings, which no opening makes writable.
    Settings,
    /// Anywhere else, such as another project.
    Elsewhere,
}

impl Places {
    /// Where `path` lies.
    pub fn region(&self, path: &Path) -> Region {
        let depth = |folders: &[PathBuf]| {
            folders.iter().filter(|it| path.starts_with(it)).map(|it| it.as_os_str().len()).max()
        };
        match (depth(&self.caches), depth(&self.shown)) {
            _ if self.tree_of(path).is_some() => Region::Project,
            _ if depth(&self.temporary).is_some() => Region::Temporary,
            (cache @ Some(_), shown) if cache >= shown => Region::Cache,
            // A home folder may itself lie in a system folder.
            (_, Some(shown))
                if self.in_home(path).is_none_or(|(home, _)| shown > home.as_os_str().len()) =>
            {
                Region::Shown
            }
            _ if self.is_settings(path) => Region::Settings,
            _ => Region::Elsewhere,
        }
    }

    /// The project and its kin.
    pub fn trees(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.project).chain(&self.kin)
    }

    /// The innermost of [`Places::trees`] that holds `path`. A home folder does not hold its settings.
    pub fn tree_of(&self, path: &Path) -> Option<&PathBuf> {
        let holds = |tree: &&PathBuf| {
            path.starts_with(tree) && !(self.home.as_ref() == Some(tree) && self.is_settings(path))
        };
        self.trees().filter(holds).max_by_key(|tree| tree.as_os_str().len())
    }

    /// Whether `path` is among the user's or the system's settings and programs.
    pub fn is_settings(&self, path: &Path) -> bool {
        let is_hidden = |name: &OsStr| {
            name.as_encoded_bytes().starts_with(b".") || NOT_WORK.iter().any(|it| name == *it)
        };
        match self.in_home(path) {
            Some((_, rest)) => rest.iter().next().is_some_and(is_hidden),
            None => SYSTEM.iter().any(|folder| path.starts_with(folder)),
        }
    }

    /// Whether `folder` can be opened: it does not hold the home folder or the project, and is not `/tmp` itself.
    pub fn can_open(&self, folder: &Path) -> bool {
        let wholes = self.home.iter().chain([&self.project]).map(PathBuf::as_path);
        let kernel = ["/dev", "/proc", "/run", "/sys"].iter().any(|it| folder.starts_with(it));
        !kernel
            && !wholes.chain(["/tmp".as_ref(), "/var".as_ref()]).any(|it| it.starts_with(folder))
    }

    /// What programs outside the sandbox obey at or above `path`, which lies in the folder `tree`.
    pub fn obeyed(&self, path: &Path, tree: &Path) -> Option<Obeyed> {
        let is_everyday =
            path.file_name().is_some_and(|name| EVERYDAY.iter().any(|it| name == *it))
                && self.programs.iter().any(|folder| path.parent() == Some(folder));
        if is_everyday || self.hook_files.iter().any(|file| file == path) {
            return Some(Obeyed { root: path.to_owned(), is_at_top: true, counts_below: true });
        }
        files::obeyed(path, tree, &self.unprotected)
    }

    /// Whether `path` is one of the host's plans or memories.
    pub fn is_note(&self, path: &Path) -> bool {
        let rest = self.notes.as_ref().and_then(|notes| path.strip_prefix(notes).ok());
        let parts: Vec<_> = rest.into_iter().flatten().filter_map(OsStr::to_str).collect();
        matches!(parts[..], ["plans", _, ..] | ["projects", _, "memory", _, ..])
            && path.extension() == Some("md".as_ref())
    }

    /// Whether `path` is one of the shell's start-up files, which often hold keys.
    pub fn is_start_up_file(&self, path: &Path) -> bool {
        self.in_home(path)
            .is_some_and(|(_, rest)| files::START_UP.iter().any(|it| rest == Path::new(it)))
    }

    /// A path as short as it can be written in the project.
    pub fn show(&self, path: &Path) -> String {
        let inside = path.strip_prefix(&self.project).ok().filter(|it| *it != Path::new(""));
        crate::visible::excerpt(&inside.unwrap_or(path).to_string_lossy())
    }

    fn in_home<'a>(&'a self, path: &'a Path) -> Option<(&'a Path, &'a Path)> {
        let home = self.home.as_deref()?;
        Some((home, path.strip_prefix(home).ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_home_folder_that_is_the_project_keeps_its_settings() {
        let mut places = Places {
            project: "/h/work/a".into(),
            home: Some("/h".into()),
            caches: vec!["/h/.cargo".into()],
            shown: vec!["/usr".into(), "/h/.cargo/bin".into()],
            ..Places::default()
        };
        let regions = |places: &Places| {
            [
                "/h/work/a/.config",
                "/h/work/b",
                "/h/.config/x",
                "/h/.cargo/git",
                "/h/.cargo/bin/x",
                "/usr/bin",
            ]
            .map(|path| places.region(path.as_ref()))
        };
        use Region::*;
        assert_eq!(regions(&places), [Project, Elsewhere, Settings, Cache, Shown, Shown]);
        assert!(places.can_open("/h/work/b".as_ref()) && !places.can_open("/h/work".as_ref()));
        places.project = "/h".into();
        assert_eq!(regions(&places), [Project, Project, Settings, Cache, Shown, Shown]);
    }
}
