//! The mounts that a session's sandbox starts with: the system, the home folder, and its own folders.
//!
//! The home folder shows only what is listed here. Each cache lies under a layer that is kept for the project.

use std::fs::{self, File};
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use parchin_core::coding::{Places, Region, START_UP};
use parchin_git::broker::SHIMS;
use parchin_sandbox::lasting::{Lasting, Mount, Mounts, in_root};
use parchin_sandbox::toolchains;
use parchin_text::registries;

use super::folder::{SessionFolder, real_tmp};
use super::setting::{HostFiles, kept_in_tmp};

/// Our own folder inside.
pub(super) const OURS: &str = "/run/parchin";

/// What the mounts are made from.
pub(super) struct Base<'a> {
    pub places: &'a Places,
    pub host: &'a HostFiles,
    pub folder: &'a SessionFolder,
    pub state: &'a Path,
    /// The sandbox's root folder, on the host.
    pub root: &'a Path,
    /// Where the layers over the caches are kept.
    pub layers: &'a Path,
    /// A container has a system and toolchains of its own.
    pub is_container: bool,
    pub has_gh: bool,
}

impl Base<'_> {
    pub fn mounts(&self) -> io::Result<Mounts> {
        let mut mounts = Mounts::from([("/tmp".into(), Mount::Private(self.folder.tmp.clone()))]);
        mounts.extend(
            kept_in_tmp(self.places, self.state).into_iter().map(|kept| (kept, Mount::Empty)),
        );
        mounts.extend(self.places.home.iter().map(|home| (home.clone(), Mount::Empty)));
        mounts.extend(of_host(self.host));
        self.add_ours(&mut mounts)?;
        if !self.is_container {
            self.add_system(&mut mounts)?;
        }
        self.add_toolchains(&mut mounts);
        self.add_caches(&mut mounts);
        if let Some(home) = self.places.home.as_ref().filter(|home| **home != self.places.project) {
            // The sandbox has the variables that these set, so sourcing one need not fail.
            START_UP.iter().try_for_each(|name| self.write(&home.join(name), ""))?;
            let named = std::env::home_dir().filter(|named| named != home && named.is_absolute());
            if let Some(link) = named.map(|named| in_root(self.root, &named)) {
                let _ = link.parent().map(fs::create_dir_all).map(|_| symlink(home, &link));
            }
        }
        Ok(mounts)
    }

    fn add_ours(&self, mounts: &mut Mounts) -> io::Result<()> {
        let (ours, bin) = (Path::new(OURS), in_root(self.root, &Path::new(OURS).join("bin")));
        fs::create_dir_all(&bin)?;
        let source = std::env::current_exe()?;
        for name in SHIMS.into_iter().filter(|name| *name != "gh" || self.has_gh) {
            symlink("../parchin", bin.join(name))?;
        }
        mounts.extend([
            (ours.into(), Mount::Empty),
            (ours.join("parchin"), Mount::Shown { source, writable: false }),
            (ours.join("folders"), Mount::Private(self.folder.path.join("folders"))),
        ]);
        Ok(())
    }

    fn add_system(&self, mounts: &mut Mounts) -> io::Result<()> {
        let more =
            toolchains::system().filter(|path| !toolchains::is_system(path) && path.is_dir());
        mounts.extend(more.map(|path| (path.to_owned(), Mount::System)));
        let read = |name: &str| fs::read_to_string(name).unwrap_or_default();
        let is_local = |line: &&str| {
            line.split_whitespace()
                .next()
                .and_then(|it| it.parse::<IpAddr>().ok())
                .is_some_and(|it| it.is_loopback())
        };
        let keep = |text: String, wanted: &dyn Fn(&&str) -> bool| {
            text.lines().filter(wanted).map(|line| format!("{line}\n")).collect::<String>()
        };
        let (uid, gid) = Lasting::user(&self.places.project);
        let with = |file: &str, id: u32, line: String| {
            let text = read(file);
            let has_it = text.lines().any(|it| it.split(':').nth(2) == Some(&id.to_string()));
            (!has_it).then(|| text + &line)
        };
        let name = std::env::var("USER").ok().filter(|it| it != "root").unwrap_or("sandbox".into());
        let home = self.places.home.clone().unwrap_or_default();
        let user = format!("{name}:x:{uid}:{gid}::{}:/bin/sh\n", home.display());
        let others = keep(read("/etc/nsswitch.conf"), &|line| !line.starts_with("hosts"));
        let hosts =
            keep(read("/etc/hosts"), &is_local) + &own_names(&read("/proc/sys/kernel/hostname"));
        for (place, text) in [
            ("/etc/resolv.conf", Some("nameserver 127.0.0.1\n".into())),
            ("/etc/nsswitch.conf", Some(others + "hosts: files dns\n")),
            ("/etc/hosts", Some(hosts)),
            ("/etc/passwd", with("/etc/passwd", uid, user)),
            ("/etc/group", with("/etc/group", gid, format!("{name}:x:{gid}:\n"))),
        ] {
            // It may be a link into `/run`.
            let Some((text, place)) = text.zip(Path::new(place).canonicalize().ok()) else {
                continue;
            };
            self.write(&place, &text)?;
            let source = in_root(self.root, &place);
            mounts.insert(place, Mount::Shown { source, writable: false });
        }
        Ok(())
    }

    fn add_toolchains(&self, mounts: &mut Mounts) {
        let Places { shown, programs, .. } = self.places;
        let is_users = |path: &&PathBuf| {
            let region = self.places.region(path);
            region != Region::Project
                && !path.starts_with(self.state)
                && path.as_path() != real_tmp()
        };
        let on_path = programs.iter().filter(is_users).filter(|it| shown.contains(it));
        let needed: Vec<_> = on_path.flat_map(|folder| toolchains::needed_by(folder)).collect();
        let mut paths: Vec<_> = shown.iter().chain(&needed).filter(is_users).collect();
        paths.sort();
        for path in paths.into_iter().filter(|_| !self.is_container) {
            let above = path.ancestors().find_map(|folder| mounts.get(folder));
            let is_shown = matches!(above, Some(Mount::System | Mount::Shown { .. }))
                || (above.is_none() && toolchains::is_system(path));
            if let Ok(source) = parchin_sandbox::shown_path(path, "toolchain", &[self.state.into()])
                && !is_shown
                && !source.starts_with("/dev")
            {
                mounts.insert(path.clone(), Mount::Shown { source, writable: false });
            }
        }
    }

    fn add_caches(&self, mounts: &mut Mounts) {
        let Some(home) = self.places.home.as_ref().filter(|_| !self.places.caches.is_empty())
        else {
            return;
        };
        let layer = |path: &Path| {
            self.layers.join(&blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex()[..16])
        };
        for (root, parts) in toolchains::caches(home) {
            // Where the home folder is the project, no folder of ours can stand in for one that it lacks.
            let has_place = root.exists() || *home != self.places.project;
            if !has_place || self.places.tree_of(&root).is_some() {
                continue;
            }
            mounts.insert(root.clone(), Mount::Private(layer(&root).join("upper")));
            for part in parts {
                if let Ok(source) =
                    parchin_sandbox::shown_path(&part, "cache", &[self.state.into()])
                {
                    mounts.insert(part.clone(), Mount::Layered { source, layer: layer(&part) });
                }
            }
        }
    }

    fn write(&self, place: &Path, text: &str) -> io::Result<()> {
        let file = in_root(self.root, place);
        file.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(file, text)
    }
}

/// The host's folders for outputs and scratch files, as far as it has made them yet.
pub(super) fn of_host(host: &HostFiles) -> Mounts {
    let folders = host.outputs.iter().chain(&host.readable).map(|folder| (folder, false));
    let folders = folders.chain(host.scratch.iter().map(|folder| (folder, true)));
    let shown = folders.filter_map(|(folder, writable)| {
        let source = folder.canonicalize().ok().filter(|it| it == folder)?;
        Some((source.clone(), Mount::Shown { source, writable }))
    });
    shown.collect()
}

fn own_names(hostname: &str) -> String {
    format!("127.0.0.1 localhost {}\n::1 localhost\n", hostname.trim())
}

/// The package managers' settings files. The sandbox shows them, without their secrets.
pub(super) fn settings_files(home: Option<&Path>) -> Vec<PathBuf> {
    let in_home =
        home.into_iter().flat_map(|home| registries::HOME_FILES.iter().map(|name| home.join(name)));
    let moved = registries::FILE_VARIABLES.iter().filter_map(|(variable, name)| {
        Some(
            PathBuf::from(std::env::var_os(variable)?).join(name).components().collect::<PathBuf>(),
        )
    });
    let all = registries::SYSTEM_FILES.iter().map(PathBuf::from).chain(in_home).chain(moved);
    all.filter(|file| file.is_absolute() && file.is_file()).collect()
}

/// A folder for layers that no other sandbox is using, and the lock that keeps it so. Two cannot share one.
pub(super) fn free_layers(state: &Path, project: &Path) -> io::Result<(PathBuf, File)> {
    let all = state
        .join("caches")
        .join(&blake3::hash(project.as_os_str().as_encoded_bytes()).to_hex()[..16]);
    let mut number = 0;
    loop {
        let folder = all.join(number.to_string());
        parchin_sandbox::private_folder(&folder).map_err(io::Error::other)?;
        let lock = File::create(folder.join("lock"))?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => number += 1,
            locked => return locked.map(|()| (folder, lock)).map_err(io::Error::from),
        }
    }
}
