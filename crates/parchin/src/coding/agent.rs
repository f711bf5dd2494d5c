//! Finding the agent's own process from a hook, so that its sandbox can end when it does.

use serde::{Deserialize, Serialize};

/// These only pass a hook's command on, and end with it.
const GO_BETWEENS: &str =
    "ash bash bwrap dash env fish ksh nice parchin runuser setpriv sh su sudo timeout unshare zsh";

/// A process, told from a later one with the same number by when it started.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Process {
    pid: u32,
    started: String,
}

struct Status {
    name: String,
    parent: u32,
    started: String,
}

impl Process {
    /// The nearest ancestor of this process that is not a shell or the like.
    pub fn of_agent() -> Option<Self> {
        let mut pid = std::os::unix::process::parent_id();
        loop {
            let Status { name, parent, started } = status(pid)?;
            if parent <= 1 || !GO_BETWEENS.split(' ').any(|it| it == name) {
                return Some(Self { pid, started });
            }
            pid = parent;
        }
    }

    pub fn is_alive(&self) -> bool {
        status(self.pid).is_some_and(|status| status.started == self.started)
    }
}

/// `None` if it has ended.
#[cfg(target_os = "linux")]
fn status(pid: u32) -> Option<Status> {
    let line =
        String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/stat")).ok()?).into_owned();
    // The name may hold anything. The fields of proc_pid_stat(5) follow it from the third.
    let (name, rest) = line.split_once('(')?.1.rsplit_once(')')?;
    let fields: Vec<_> = rest.split_whitespace().collect();
    let (parent, started) = (fields.get(1)?.parse().ok()?, (*fields.get(19)?).into());
    (fields[0] != "Z").then(|| Status { name: name.into(), parent, started })
}

#[cfg(not(target_os = "linux"))]
fn status(pid: u32) -> Option<Status> {
    let mut ps = std::process::Command::new("/bin/ps");
    let listed =
        ps.args(["-c", "-o", "ppid=,lstart=,comm=", "-p", &pid.to_string()]).output().ok()?;
    let line = String::from_utf8_lossy(&listed.stdout).into_owned();
    let words: Vec<_> = line.split_whitespace().collect();
    let name = words.get(6)?.trim_start_matches('-').into();
    Some(Status { name, parent: words[0].parse().ok()?, started: words[1..6].join(" ") })
}
