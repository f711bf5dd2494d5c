//! Reads a repository's git settings, and keeps those that the agent cannot have written.
//!
//! git reads them for the real repository, so conditional includes apply as they do for the user.
//! Whatever comes from a file in the project, other than the repository's own `config`, is dropped.

use std::io;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use super::address::Address;
use super::{fail, process};
use crate::{Git, Repository};

/// The folders that the agent can write.
pub(super) struct Project<'a> {
    pub repository: &'a Repository,
    /// Tells of such folders outside the repository.
    pub is_writable: &'a dyn Fn(&Path) -> bool,
}

impl Project<'_> {
    /// The repository's folders. A linked work tree or a submodule has its git dir in another one.
    pub fn roots(&self) -> impl Iterator<Item = &Path> {
        let Repository { work_tree, common_dir, .. } = self.repository;
        let owners = common_dir.ancestors().filter(|dir| dir.ends_with(".git"));
        owners.filter_map(Path::parent).chain([work_tree.as_path(), common_dir])
    }

    /// Where `path` leads from the work tree, unless that is in the project or the way there passes
    /// a name that the agent could turn into a link.
    pub fn resolve_outside(&self, path: &Path) -> Option<PathBuf> {
        self.follow(self.repository.work_tree.clone(), path, 0).filter(|end| !self.holds(end))
    }

    fn follow(&self, mut at: PathBuf, path: &Path, links: usize) -> Option<PathBuf> {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(at.pop()),
                Component::Normal(_) if self.holds(&at) || links > 16 => return None,
                _ => match at.join(part).read_link() {
                    Ok(target) => at = self.follow(at, &target, links + 1)?,
                    Err(_) => at.push(part),
                },
            }
        }
        Some(at)
    }

    fn holds(&self, path: &Path) -> bool {
        self.roots().any(|root| path.starts_with(root)) || (self.is_writable)(path)
    }
}

/// Keys and values, in the order in which git reads them.
pub(super) struct Settings(pub Vec<(String, String)>);

impl Settings {
    /// The settings of `repository`, when nothing is known of other folders that the agent can
    /// write.
    pub fn of(git: &Git, repository: &Repository) -> io::Result<Self> {
        Self::read(git, &Project { repository, is_writable: &|_| false })
    }

    pub fn read(git: &Git, project: &Project) -> io::Result<Self> {
        let mut command = in_repository(git, project.repository);
        command.args(["config", "--list", "--includes", "--show-origin", "-z"]);
        let output = process::capture(&mut command, "", process::in_seconds(5))?;
        let output = String::from_utf8_lossy(&output);
        let own = project.repository.common_dir.join("config");
        let mut fields = output.split('\0');
        let mut entries = Vec::new();
        while let (Some(origin), Some(entry)) = (fields.next(), fields.next()) {
            let Some(file) = origin.strip_prefix("file:").map(Path::new) else { continue };
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            if file == own || project.resolve_outside(file).is_some() {
                entries.push((key.to_owned(), value.to_owned()));
            } else if key.starts_with("include") {
                // The files that it names could be anywhere, and would pass for the user's.
                return fail(format!(
                    "{} includes further git settings, and the sandbox can write it. \
                     Ask the user to move those includes to the repository's own config.",
                    file.display()
                ));
            }
        }
        Ok(Self(entries))
    }

    pub fn all(&self, key: &str) -> Vec<&str> {
        self.0.iter().filter(|entry| entry.0 == key).map(|entry| entry.1.as_str()).collect()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).pop()
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key)
            .is_some_and(|value| ["true", "yes", "on", "1"].contains(&&*value.to_lowercase()))
    }

    /// The name and the URL of each remote.
    pub fn remotes(&self) -> Vec<(&str, String)> {
        let named = self.0.iter().filter_map(|(key, url)| {
            Some((key.strip_prefix("remote.")?.strip_suffix(".url")?, self.rewritten(url)))
        });
        named.collect()
    }

    /// The hosts on which the remotes are.
    pub fn hosts(&self) -> Vec<String> {
        self.remotes().iter().map(|(_, url)| Address::of(url).host.to_lowercase()).collect()
    }

    /// The URL from which `remote` is fetched.
    pub fn fetch_url(&self, remote: &str) -> io::Result<String> {
        match self.all(&format!("remote.{remote}.url")).first() {
            Some(url) => Ok(self.rewritten(url)),
            None => fail(
                "that is not one of this repository's remotes. Use a name that `git remote` \
                 lists, or ask the user to add the remote.",
            ),
        }
    }

    /// The URLs to which `remote` is pushed. There is at least one.
    pub fn push_urls(&self, remote: &str) -> io::Result<Vec<String>> {
        let explicit = self.all(&format!("remote.{remote}.pushurl"));
        if !explicit.is_empty() {
            return Ok(explicit.into_iter().map(|url| self.rewritten(url)).collect());
        }
        self.fetch_url(remote)?;
        let urls = self.all(&format!("remote.{remote}.url"));
        let special: Vec<_> =
            urls.iter().filter_map(|url| self.alias(url, ".pushinsteadof")).collect();
        Ok(if special.is_empty() {
            urls.iter().map(|url| self.rewritten(url)).collect()
        } else {
            special
        })
    }

    fn rewritten(&self, url: &str) -> String {
        self.alias(url, ".insteadof").unwrap_or_else(|| url.to_owned())
    }

    /// `url` with the longest prefix that has a replacement replaced.
    fn alias(&self, url: &str, suffix: &str) -> Option<String> {
        let matches = self.0.iter().filter_map(|(key, prefix)| {
            Some((key.strip_prefix("url.")?.strip_suffix(suffix)?, url.strip_prefix(prefix)?))
        });
        matches.min_by_key(|(_, rest)| rest.len()).map(|(base, rest)| format!("{base}{rest}"))
    }
}

/// A git command on the agent's repository, which may only read and cannot reach a remote.
pub(super) fn in_repository(git: &Git, repository: &Repository) -> Command {
    let mut command = git.command();
    command.env("GIT_DIR", &repository.git_dir).env("GIT_COMMON_DIR", &repository.common_dir);
    command.env("GIT_ALLOW_PROTOCOL", "");
    command
}
