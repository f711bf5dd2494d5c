//! Fetching, pushing and `gh` for a session's sandbox: what the broker may do with the user's credentials.

use std::fs::File;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;

use parchin_core::coding::{Opening, Places, Push, Region};
use parchin_core::visible;
use parchin_git::broker::{self, Authority, Broker, Forge, Request};
use parchin_git::guard::Trusted;
use parchin_git::{Git, Repository};
use serde::Serialize;

use super::access::Access;
use super::lock;
use crate::store::Event;

/// The broker's socket, in our folder inside.
pub(super) const SOCKET: &str = "broker";
/// The most connections at a time. The broker serves fewer, and tells the others why.
const MAX_OPEN: usize = 128;
/// How many commits a question names.
const MAX_COMMITS: usize = 5;

/// Serves the broker's socket until it is dropped.
pub(super) struct Remotes(UnixListener);

/// Decides for the broker.
pub(super) struct Permits {
    pub access: Arc<Access>,
    pub places: Places,
    pub trusted: Arc<Mutex<Option<Trusted>>>,
}

#[derive(Serialize)]
struct Brokered<'a> {
    verdict: &'a str,
    reason: String,
    /// The remote's addresses, with commas between them.
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<&'a str>,
}

impl Event for Brokered<'_> {
    const KIND: &'static str = "remote";
}

impl Remotes {
    /// `folder` is our folder inside, on the host.
    pub fn start(
        folder: &Path,
        git: Git,
        gh: Option<PathBuf>,
        permits: Permits,
    ) -> io::Result<Self> {
        let listener = at_short_path(&folder.join(SOCKET), |path| UnixListener::bind(path))?;
        let loaded = Arc::clone(&permits.access.loaded);
        let scratch = loaded.store.home().join("mirrors");
        parchin_sandbox::private_folder(&scratch).map_err(io::Error::other)?;
        parchin_git::broker::remove_abandoned(&scratch);
        let is_secret_file = Arc::new(move |path: &Path| loaded.policy.is_secret(path));
        let broker =
            Arc::new(Broker { git, gh, scratch, is_secret_file, authority: Arc::new(permits) });
        let incoming = listener.try_clone()?;
        thread::Builder::new().name("broker".into()).spawn(move || {
            for stream in incoming.incoming().map_while(Result::ok) {
                let broker = Arc::clone(&broker);
                if Arc::strong_count(&broker) <= MAX_OPEN + 1 {
                    let _ = thread::Builder::new().spawn(move || broker.serve(stream));
                }
            }
        })?;
        Ok(Self(listener))
    }
}

impl Drop for Remotes {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
    }
}

/// Gives `use_it` a name for the socket at `path` that fits into a socket's address, which takes about 100 bytes.
pub fn at_short_path<T>(path: &Path, use_it: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    use std::os::fd::AsRawFd;
    match path.parent().zip(path.file_name()).filter(|_| cfg!(target_os = "linux")) {
        Some((folder, name)) => {
            let folder = File::open(folder)?;
            use_it(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        None => use_it(path),
    }
}

/// Connects to the socket at `path`, however long that is.
pub fn connect(path: &Path) -> io::Result<UnixStream> {
    at_short_path(path, |path| UnixStream::connect(path))
}

/// The opening for `push`. With `may_grow`, the same command line may add commits first.
pub fn push_opening(push: &broker::Push, may_grow: bool) -> Push {
    let name = |it: &broker::Update| {
        let name = it.target.trim_start_matches("refs/heads/").trim_start_matches("refs/");
        match (&it.tip, it.is_forced) {
            (None, _) => format!("the deletion of {name}"),
            (_, true) => format!("{name}, by force,"),
            _ => name.to_owned(),
        }
    };
    let mut names: Vec<_> = push.updates.iter().take(MAX_COMMITS).map(name).collect();
    names.extend(
        (push.updates.len() > MAX_COMMITS).then(|| format!("{} refs in all", push.updates.len())),
    );
    let mut commits: Vec<_> =
        push.commits.iter().take(MAX_COMMITS).map(|it| visible::excerpt(it)).collect();
    commits.extend((push.count > commits.len()).then(|| format!("{} in all", push.count)));
    commits.extend(may_grow.then(|| "whatever this command line commits first".into()));
    let commits = if commits.is_empty() { "no new commit".into() } else { commits.join(", ") };
    let summary = format!("{} to {} ({}): {commits}", names.join(", "), push.remote, push.url);
    let bound = |it: &broker::Update| (it.target.clone(), it.tip.clone().filter(|_| !may_grow));
    Push {
        url: Some(push.url.clone()),
        refs: Some(push.updates.iter().map(bound).collect()),
        destroys: push.updates.iter().any(|it| it.is_forced || it.tip.is_none()),
        summary: visible::line(&summary).into_owned(),
    }
}

/// The opening for a `gh` command: its words as far as its first option.
pub fn forge_opening(args: &[String]) -> Opening {
    let is_plain = |word: &&String| !word.is_empty() && !word.starts_with('-');
    Opening::Forge(args.iter().take_while(is_plain).take(2).cloned().collect())
}

impl Permits {
    /// What has to be open for `request`, if anything has.
    fn needed(&self, request: &Request) -> Option<Opening> {
        match request {
            Request::Fetch { repository, url, .. } => {
                let is_own = Repository::find(&self.places.project)
                    .is_some_and(|it| repository.common_dir.starts_with(it.common_dir));
                let is_pushing = || {
                    self.access
                        .open()
                        .iter()
                        .any(|it| matches!(it, Opening::Push(push) if push.goes_to(url)))
                };
                (!is_own && !is_pushing()).then(|| Opening::Remote(url.clone()))
            }
            // The broker refuses these itself.
            Request::Push(broker::Push { secret: Some(_), .. })
            | Request::Forge { kind: Forge::Refused(_), .. } => None,
            Request::Push(push) => Some(Opening::Push(push_opening(push, false))),
            Request::Forge { kind: Forge::Read, .. } => None,
            Request::Forge { args, .. } => Some(forge_opening(args)),
        }
    }
}

impl Authority for Permits {
    fn repository(&self, folder: &Path) -> Option<Repository> {
        let is_reached = |path: &Path| {
            self.places.tree_of(path).is_some() || self.places.shown.iter().any(|it| it == path)
        };
        let is_opened = |path: &Path| self.access.is_open(&Opening::Write(path.into()));
        Repository::find(&folder.canonicalize().ok()?)
            .filter(|it| is_reached(&it.work_tree) || is_opened(&it.work_tree))
    }

    fn permit(&self, request: &Request) -> Result<(), String> {
        let Access { loaded, author, commands, .. } = &*self.access;
        let needed = self.needed(request);
        let refused = needed.clone().filter(|opening| !self.access.is_open(opening));
        let reason = match (&needed, request) {
            (Some(opening), _) => opening.to_string(),
            (None, Request::Fetch { url, .. }) => format!("fetch from {url}"),
            (
                None,
                Request::Push(broker::Push { secret: Some(why), .. })
                | Request::Forge { kind: Forge::Refused(why), .. },
            ) => {
                return loaded
                    .store
                    .record(
                        author.subject(),
                        &Brokered { verdict: "deny", reason: why.clone(), url: None },
                    )
                    .map_err(|error| error.to_string());
            }
            (None, _) => "read this repository with gh".into(),
        };
        let url = match request {
            Request::Fetch { url, .. } => Some(url.as_str()),
            Request::Push(push) => Some(push.url.as_str()),
            Request::Forge { .. } => None,
        };
        let event =
            Brokered { verdict: if refused.is_some() { "deny" } else { "allow" }, reason, url };
        loaded.store.record(author.subject(), &event).map_err(|error| error.to_string())?;
        refused.map_or(Ok(()), |opening| {
            commands.refuse(None, opening);
            Err("the user has not allowed this yet".into())
        })
    }

    fn fetched(&self, tips: Vec<String>) {
        lock(&self.trusted).iter_mut().for_each(|trusted| trusted.add(tips.clone()));
    }

    fn is_writable(&self, path: &Path) -> bool {
        matches!(self.places.region(path), Region::Project | Region::Temporary)
            || self.access.is_open(&Opening::Write(path.into()))
    }
}
