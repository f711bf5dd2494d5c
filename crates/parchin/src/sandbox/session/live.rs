//! A session's sandbox from its start to its death: building it, and keeping watch over it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parchin_core::coding::{Opening, Places};
use parchin_git::guard::Trusted;
use parchin_git::{Git, Repository};
use parchin_sandbox::lasting::{Change, Lasting, Mount, Mounts, Network, Plan, in_root};
use parchin_sandbox::watch::Watcher;
use parchin_sandbox::{Backend, Ending, Limit, Limits};

use super::access::Access;
use super::base::{self, Base, OURS};
use super::covers::Covers;
use super::files::Files;
use super::holds::Holds;
use super::remotes::{Permits, Remotes};
use super::steps::Steps;
use super::{SessionSandbox, lock, setting};
use crate::LoadedPolicy;
use crate::sandbox::{Result, backend, explain};

/// How often what running commands have changed is judged, and limits are checked.
const PULSE: Duration = Duration::from_millis(250);

/// What cannot change while a sandbox stands.
#[derive(PartialEq)]
pub(super) struct Fixed {
    pub settings: parchin_core::policy::Sandbox,
    /// These two matter only in a container, whose mounts are the same for every command.
    pub is_read_only: bool,
    pub exempt: Vec<PathBuf>,
}

pub(super) struct Live {
    pub fixed: Fixed,
    pub sandbox: Arc<Lasting>,
    pub network: Option<Arc<Network>>,
    pub access: Arc<Access>,
    pub files: Mutex<Files>,
    /// `None` if the policy wants no undo.
    pub steps: Option<Steps>,
    pub holds: Arc<Holds>,
    pub limits: Limits,
    /// When a link or a rename was last let through.
    pub moved: Mutex<Option<Instant>>,
    /// Whether a container has been paused for a hold.
    pub is_paused: std::sync::atomic::AtomicBool,
    /// Why it was ended, if we ended it.
    pub cause: Mutex<Option<String>>,
    _remotes: Option<Remotes>,
    _layers: File,
}

impl Live {
    pub fn start(
        session: &SessionSandbox,
        loaded: &Arc<LoadedPolicy>,
        fixed: Fixed,
        terms: &[Opening],
    ) -> Result<Arc<Self>> {
        let (folder, state, policy) = (&session.folder, loaded.store.home(), &loaded.policy);
        let (places, repository) = session.places(loaded);
        if places.home.as_ref() != Some(&places.project) {
            parchin_sandbox::shown_path(&places.project, "workspace", &[state.into()])?;
        }
        let (backend, limits) = (backend(&fixed.settings), session.limits(&fixed.settings));
        let (root, store) = (folder.path.join("root"), folder.path.join("covers"));
        for made in [&root, &store] {
            parchin_sandbox::remove_tree(made);
            parchin_sandbox::private_folder(made)?;
        }
        let git = setting::trusted_git(&places.project);
        let gh = parchin_sandbox::find_tool("gh", Some(&places.project));
        let (layers, _layers) = base::free_layers(state, &places.project)?;
        let is_container = backend != Backend::Bubblewrap;
        let base = Base {
            places: &places,
            host: &session.host,
            folder,
            state,
            root: &root,
            layers: &layers,
            is_container,
            has_gh: gh.is_some(),
        };
        let mut mounts = base.mounts()?;
        session.agent.iter().try_for_each(|it| it.mount(&mut mounts, &places, policy, &root))?;

        let remotes = git.as_ref().zip(repository.as_ref()).map(remote_urls).unwrap_or_default();
        let access = Access::new(
            Arc::clone(loaded),
            session.author.clone(),
            session.caller.clone(),
            &places,
            folder.clone(),
            &remotes,
        );
        let (access, trusted) = (
            Arc::new(access),
            git.as_ref().zip(repository.as_ref()).map(|(git, it)| Trusted::now(git, it)),
        );
        let trusted = Arc::new(Mutex::new(trusted));
        let covers = Covers {
            policy: Arc::clone(policy),
            places: places.clone(),
            git: git.clone(),
            store,
            protected: loaded.protected.clone(),
            own_git: repository.as_ref().map(|it| it.common_dir.clone()),
            exempt: fixed.exempt.clone(),
            has_new_masks: true,
            roots: Default::default(),
            laid: Default::default(),
            unwatched: Default::default(),
            git_obeys: Default::default(),
            guarded: Default::default(),
            also_secret: Default::default(),
            opened: Default::default(),
            own: Default::default(),
            changes: Vec::new(),
        };
        let private =
            mounts.iter().filter(|(_, it)| matches!(it, Mount::Private(_) | Mount::Layered { .. }));
        let mut files = Files {
            covers,
            watcher: Watcher::default(),
            claims: Default::default(),
            audit: Default::default(),
            commands: Arc::clone(&access.commands),
            trusted: Arc::clone(&trusted),
            root: root.clone(),
            hosts: BTreeSet::new(),
            unsettled: Default::default(),
            opened_roots: Default::default(),
            awaited: Default::default(),
            kept_in_tmp: setting::kept_in_tmp(&places, state),
            private: private.map(|(place, _)| place.clone()).collect(),
            of_host: base::of_host(&session.host),
        };
        files.furnish(&places, repository.as_ref(), &fixed, is_container)?;
        let key = session.author.session.clone().unwrap_or_default();
        let steps =
            loaded.history_of(&places.project)?.map(|it| Steps::new(it, key)).transpose()?;
        for steps in steps.iter().filter(|_| is_container && !fixed.is_read_only) {
            steps
                .too_large_files(&files.writable_roots())?
                .iter()
                .try_for_each(|file| files.covers.protect(file))?;
        }
        files.open(&[&access.open()[..], terms].concat(), None)?;
        files.tell_git()?;
        merge(&mut mounts, std::mem::take(&mut files.covers.changes), state);

        let permits = Permits { access: Arc::clone(&access), places: places.clone(), trusted };
        let ours = in_root(&root, OURS.as_ref());
        let remotes = git
            .filter(|_| session.is_local())
            .map(|git| Remotes::start(&ours, git, gh, permits))
            .transpose()?;
        let plan = Plan { backend, root, workspace: places.project.clone(), limits };
        let sandbox = Arc::new(Lasting::start(plan, mounts)?);
        let network = Network::start(&sandbox, access.egress(), access.clone())?;
        let wait = files.watcher.waiter();
        let (files, holds, (moved, is_paused, cause)) =
            (Mutex::new(files), Arc::clone(&session.holds), Default::default());
        let live = Arc::new(Self {
            fixed,
            sandbox,
            network,
            access,
            files,
            steps,
            holds,
            limits,
            moved,
            is_paused,
            cause,
            _remotes: remotes,
            _layers,
        });
        let watched = Arc::downgrade(&live);
        thread::Builder::new().name("watch".into()).spawn(move || watch(&watched, wait))?;
        Ok(live)
    }

    /// Ends the sandbox, and keeps the first reason given.
    pub fn end(&self, cause: String) {
        lock(&self.cause).get_or_insert(cause);
        self.sandbox.end();
    }

    /// Does `work` on the files. If that fails the sandbox may show what it should not, so it is ended.
    pub fn with_files<T>(&self, work: impl FnOnce(&mut Files) -> io::Result<T>) -> Option<T> {
        let done = work(&mut lock(&self.files));
        done.map_err(|error| self.end(error.to_string())).ok()
    }

    fn check_limits(&self) {
        if let Err(Some(limit)) = self.sandbox.health() {
            let ending = Ending::Limit(limit);
            self.access.commands.running().iter().for_each(|it| it.stopper.end(ending.clone()));
            self.end(explain(&ending, &self.limits).unwrap_or_default());
        }
        for command in self.access.commands.running() {
            let size = |path: &PathBuf| {
                let in_tmp =
                    path.strip_prefix("/tmp").map(|rest| self.access.folder.tmp.join(rest));
                let found = in_tmp
                    .ok()
                    .and_then(|it| it.metadata().ok())
                    .or_else(|| fs::metadata(path).ok());
                found.map_or(0, |it| it.len())
            };
            if command
                .written
                .as_ref()
                .is_some_and(|it| lock(it).iter().map(size).sum::<u64>() >= self.limits.disk)
            {
                command.stopper.end(Ending::Limit(Limit::Disk));
            }
        }
    }
}

impl Files {
    /// Shows the project and what belongs to it, and masks the secrets in what the base mounts show.
    fn furnish(
        &mut self,
        places: &Places,
        repository: Option<&Repository>,
        fixed: &Fixed,
        is_container: bool,
    ) -> io::Result<()> {
        let policy = Arc::clone(&self.covers.policy);
        self.covers.also_secret.extend(base::settings_files(places.home.as_deref()));
        self.covers.also_secret.retain(|file| {
            !is_container || places.home.as_ref().is_some_and(|it| file.starts_with(it))
        });
        let named =
            policy.sandbox.read.iter().map(|path| policy.locate(path)).filter(|_| is_container);
        let above = repository.map(|it| it.work_tree.clone()).filter(|it| *it != places.project);
        let read_only = named.chain(above).filter(|it| it.exists()).map(|it| (it, false));
        let writable = !(fixed.settings.read_only || fixed.is_read_only);
        let mut roots: Vec<_> =
            read_only.chain(places.trees().map(|it| (it.clone(), writable))).collect();
        roots.sort();
        self.covers.roots.extend(roots.clone());
        roots.iter().try_for_each(|(root, writable)| self.add_root(root, *writable))?;
        repository.map_or(Ok(()), |it| self.covers.guard_repository(&it.work_tree.join(".git")))?;
        let in_system = ["/etc", "/opt"].iter().filter(|_| !is_container).flat_map(|folder| {
            let walk =
                ignore::WalkBuilder::new(folder).standard_filters(false).max_depth(Some(3)).build();
            walk.flatten().filter(|it| !it.path_is_symlink()).map(ignore::DirEntry::into_path)
        });
        let is_readable = |path: &PathBuf| {
            use std::os::unix::fs::MetadataExt;
            // What an ordinary user has found, their commands can reach. Root's run as another user.
            let (is_root, group) =
                (rustix::process::geteuid().is_root(), Lasting::user(&places.project).1);
            let allows = |path: &Path, bits: u32| {
                path.metadata().is_ok_and(|it| {
                    let of_group = if is_root && it.gid() != group { 0 } else { bits << 3 };
                    it.uid() != 0 || it.mode() & (bits | of_group) != 0
                })
            };
            allows(path, 0o5) && path.ancestors().skip(1).all(|folder| allows(folder, 0o1))
        };
        let mut secrets: BTreeSet<_> =
            in_system.filter(|it| policy.is_secret(it)).filter(is_readable).collect();
        secrets.extend(self.covers.also_secret.iter().cloned());
        secrets.extend(policy.hidden());
        let outside: Vec<_> =
            secrets.into_iter().filter(|it| self.covers.root_of(it).is_none()).collect();
        for path in outside {
            if self.covers.over(&path).is_none_or(|(cover, _)| cover != path && !path.is_dir()) {
                self.covers.show_outside(&path)?;
            }
        }
        Ok(())
    }
}

/// Adds the first `changes` to the base `mounts`, and hides the `state` if anything shows it.
fn merge(mounts: &mut Mounts, changes: Vec<Change>, state: &Path) {
    for change in changes {
        if let Change::Mount(place, mount) = change {
            // A cover needs something under it, and the root that it would replace is pinned anyway.
            if !matches!(mount, Mount::Cover { .. }) || !mounts.contains_key(&place) {
                mounts.insert(place, mount);
            }
        }
    }
    let above = state.ancestors().find_map(|folder| mounts.get(folder));
    if matches!(above, Some(Mount::Shown { .. } | Mount::System | Mount::Layered { .. }))
        || parchin_sandbox::toolchains::is_system(state)
    {
        mounts.insert(state.into(), Mount::Empty);
    }
}

fn remote_urls((git, repository): (&Git, &Repository)) -> Vec<String> {
    let mut list = git.command();
    list.arg("config")
        .arg("--file")
        .arg(repository.common_dir.join("config"))
        .args(["--get-regexp", r"^remote\..*url$"]);
    let listed = list
        .output()
        .map(|it| String::from_utf8_lossy(&it.stdout).into_owned())
        .unwrap_or_default();
    listed.lines().filter_map(|line| Some(line.rsplit_once(' ')?.1.to_owned())).collect()
}

/// Keeps the covers on and the limits kept, for as long as the sandbox stands.
fn watch(live: &Weak<Live>, wait: impl Fn(Duration)) {
    let mut next = Instant::now() + PULSE;
    loop {
        wait(PULSE);
        let Some(live) = live.upgrade() else { return };
        let began = Instant::now();
        if began < next {
            live.with_files(|files| files.sync(&live.sandbox, false));
        } else {
            live.check_limits();
            live.with_files(|files| files.conclude(&live.sandbox, false));
            live.resume_if_due();
            next = Instant::now() + PULSE.max(began.elapsed() * 10);
        }
        if live.sandbox.health() == Err(None) {
            return;
        }
        drop(live);
        // A build's changes are taken in batches.
        thread::sleep(
            (began.elapsed() * 2).clamp(Duration::from_millis(1), Duration::from_millis(50)),
        );
    }
}
