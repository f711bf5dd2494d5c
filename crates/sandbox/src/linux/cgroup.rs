//! A control group of the sandbox's own, where this user may make one.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::janitor::Janitor;
use crate::usage::Usage;
use crate::{Error, Limits};

const ROOT: &str = "/sys/fs/cgroup";
/// A group can be removed only once its processes, which die with us, are gone.
const CLEAN_UP: &str = r#"for g; do n=0; while [ -d "$g" ] && ! rmdir "$g" && [ $((n += 1)) -lt 300 ]; do sleep 0.1; done; done"#;

pub(crate) struct Group {
    /// The folders that hold the memory, process and CPU controllers. In version 2 they are the same.
    folders: [PathBuf; 3],
    unified: bool,
    _janitor: Janitor,
}

impl Group {
    /// Makes a group with these limits, and the files by which to join it.
    pub fn create(limits: &Limits, own_processes: u32) -> Result<Option<(Self, Vec<File>)>, Error> {
        let Some((parents, unified)) = parents() else { return Ok(None) };
        let name = crate::platform::unique_name();
        let folders = parents.map(|parent| parent.join(&name));
        let group = Self { _janitor: Janitor::hire(CLEAN_UP, &folders)?, folders, unified };
        Ok(group.configure(limits, own_processes).ok().map(|join_files| (group, join_files)))
    }

    fn distinct(&self) -> &[PathBuf] {
        &self.folders[..if self.unified { 1 } else { 3 }]
    }

    fn configure(&self, limits: &Limits, own_processes: u32) -> io::Result<Vec<File>> {
        self.distinct().iter().try_for_each(fs::create_dir)?;
        let [memory, pids, _] = &self.folders;
        let bytes = limits.memory.to_string();
        let (limit, swap, no_swap) = match self.unified {
            true => ("memory.max", "memory.swap.max", "0"),
            false => ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", bytes.as_str()),
        };
        fs::write(memory.join(limit), &bytes)?;
        if memory.join(swap).exists() {
            fs::write(memory.join(swap), no_swap)?;
        }
        fs::write(pids.join("pids.max"), (limits.processes + own_processes).to_string())?;
        self.join_files()
    }

    /// The files by which a process joins the group.
    pub fn join_files(&self) -> io::Result<Vec<File>> {
        // Moving one thread, which is all the child has, spares version 1 a lock that takes milliseconds.
        let join_file = if self.unified { "cgroup.procs" } else { "tasks" };
        self.distinct()
            .iter()
            .map(|folder| File::options().write(true).open(folder.join(join_file)))
            .collect()
    }

    pub fn usage(&self) -> Usage {
        let files = match self.unified {
            true => ["memory.events", "pids.events", "cpu.stat"],
            false => ["memory.oom_control", "pids.events", "cpuacct.usage"],
        };
        let mut usage = Usage::default();
        for (folder, file) in self.folders.iter().zip(files) {
            fs::read_to_string(folder.join(file))
                .unwrap_or_default()
                .lines()
                .for_each(|line| usage.note(file, line));
        }
        usage
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        for folder in self.distinct() {
            let _ = fs::remove_dir(folder);
        }
    }
}

/// Where a new group may go, and whether that is version 2.
fn parents() -> Option<([PathBuf; 3], bool)> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = |controller: &str| {
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers
                .split(',')
                .any(|name| name == controller)
                .then(|| Path::new(ROOT).join(controller).join(path))
        })
    };
    let writable = |path: &Path| rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
    if let (Some(memory), Some(pids), Some(cpu)) = (own("memory"), own("pids"), own("cpuacct")) {
        return Some(([memory, pids, cpu], false))
            .filter(|(parents, _)| parents.iter().all(|path| writable(path)));
    }
    // In version 2 a group that has processes, as ours does, cannot pass controllers down, unless it is the root.
    // So the new group is usually our sibling, in the slice that systemd delegates to the user.
    let own = own("")?;
    let parent = own.ancestors().take(2).find(|folder| {
        let passed = fs::read_to_string(folder.join("cgroup.subtree_control")).unwrap_or_default();
        let passes = |controller| passed.split_whitespace().any(|name| name == controller);
        passes("memory")
            && passes("pids")
            && writable(folder)
            && writable(&folder.join("cgroup.procs"))
    })?;
    Some(([parent.to_owned(), parent.to_owned(), parent.to_owned()], true))
}
