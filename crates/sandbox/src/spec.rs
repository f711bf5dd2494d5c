//! What a command may see and use. The defaults give it nothing of the host's but a read-only system.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::oversight::Overseer;
use crate::{Egress, Error};

/// Names that are read-only wherever they stand in a workspace, because programs outside the sandbox obey them.
pub const PROTECTED: &[&str] = &[
    ".git",
    "parchin.toml",
    ".claude",
    ".codex",
    ".cursor",
    ".gemini",
    ".vscode",
    ".mcp.json",
    ".husky",
    ".githooks",
];

/// Says whether the file or folder at an absolute path is secret. It may be asked about paths that do not exist.
pub type SecretTest = Arc<dyn Fn(&Path) -> bool + Send + Sync>;

/// One command and its confinement.
#[derive(Clone)]
pub struct Spec {
    /// The program and its arguments. The program is looked up inside the sandbox.
    pub command: Vec<OsString>,
    /// What enforces this spec.
    pub backend: Backend,
    /// The one host folder that the command may change. With none it gets an empty one, which ends with it.
    pub workspace: Option<Workspace>,
    /// Where the command starts, if not at the top of the workspace.
    pub directory: Option<PathBuf>,
    /// Variables to set besides `PATH`, `HOME` and `PARCHIN_SANDBOX`. Nothing is inherited.
    pub env: BTreeMap<String, OsString>,
    /// More host paths to show, read-only. They are not searched for secrets.
    pub read: Vec<PathBuf>,
    /// Host paths that stay hidden even inside the workspace or a path in `read`.
    pub hide: Vec<PathBuf>,
    /// The hosts that may be reached. With none there is no network.
    pub egress: Option<Egress>,
    /// How much it may use.
    pub limits: Limits,
    /// Who answers for its attempts, if the back end [is overseen](crate::oversight::is_overseen). Otherwise the
    /// command runs without. No attempt is still being answered once the command has been waited for.
    pub overseer: Option<Arc<dyn Overseer>>,
}

impl Spec {
    /// The default confinement for `command`.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            backend: Backend::default(),
            workspace: None,
            directory: None,
            env: BTreeMap::new(),
            read: Vec::new(),
            hide: Vec::new(),
            egress: None,
            limits: Limits::default(),
            overseer: None,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let refuse = |message: String| Err(Error::Spec(message));
        if self
            .command
            .first()
            .is_none_or(|program| program.is_empty() || program.as_encoded_bytes()[0] == b'-')
        {
            return refuse("the command must begin with the name of a program".into());
        }
        if self
            .command
            .iter()
            .any(|word| word.len() >= 128 << 10 || word.as_encoded_bytes().contains(&0))
        {
            return refuse(
                "an argument of the command holds a NUL byte, or is over the limit of 128 KiB"
                    .into(),
            );
        }
        for (name, value) in &self.env {
            let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if !plain || name.bytes().next().is_none_or(|first| first.is_ascii_digit()) {
                return refuse(format!(
                    "{name:?} is not a variable's name: use letters, digits and underscores"
                ));
            }
            if value.as_encoded_bytes().contains(&0) {
                return refuse(format!("the value of {name} holds a NUL byte"));
            }
        }
        self.limits.check()
    }
}

/// A host folder, shown writable at its own path.
#[derive(Clone)]
pub struct Workspace {
    /// The folder.
    pub path: PathBuf,
    /// What is masked: the command sees an empty, read-only file or folder in its place.
    pub secret: SecretTest,
    /// Names that are read-only at any depth. Starts as [`PROTECTED`].
    pub protected: Vec<String>,
    /// Names that are read-only at the top alone, such as `.github`, of which every installed package has one.
    pub protected_at_top: Vec<String>,
    /// Whether the whole folder is read-only.
    pub read_only: bool,
    pub(crate) stand_in: Option<StandIn>,
}

/// A copy that the command works on in the workspace's place.
#[derive(Clone)]
pub(crate) struct StandIn {
    pub copy: PathBuf,
    /// Relative paths that were not copied, and are shown read-only from the real workspace.
    pub borrowed: Vec<PathBuf>,
}

impl Workspace {
    /// A writable workspace in which nothing is secret yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            secret: Arc::new(|_| false),
            protected: PROTECTED.iter().map(|&name| name.to_owned()).collect(),
            protected_at_top: Vec::new(),
            read_only: false,
            stand_in: None,
        }
    }

    /// Letter case is ignored, as the file systems of macOS and Windows ignore it.
    pub(crate) fn protects(&self, name: &std::ffi::OsStr, is_at_top: bool) -> bool {
        let at_top = self.protected_at_top.iter().filter(|_| is_at_top);
        self.protected.iter().chain(at_top).any(|protected| name.eq_ignore_ascii_case(protected))
    }
}

/// What enforces a spec.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backend {
    /// Linux namespaces set up by bubblewrap, with a seccomp filter. The system is the host's.
    Bubblewrap,
    /// Docker or Podman, with the engine's own seccomp profile. The system is the image's.
    Container(Container),
}

impl Default for Backend {
    fn default() -> Self {
        if cfg!(target_os = "linux") {
            Self::Bubblewrap
        } else {
            Self::Container(Container::default())
        }
    }
}

/// Which engine runs which image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    /// The engine's client. With none, the first of `podman` and `docker` on the `PATH`.
    pub engine: Option<PathBuf>,
    /// An image that the engine already has, with `sh` and `df` in it.
    pub image: String,
}

impl Default for Container {
    fn default() -> Self {
        Self { engine: None, image: "debian:stable-slim".into() }
    }
}

/// How much the whole process tree may use. Time, CPU and output do not bind a [server](crate::serve).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Time on the clock.
    pub time: Duration,
    /// Processor time, summed over all cores.
    pub cpu: Duration,
    /// Bytes of memory.
    pub memory: u64,
    /// Processes and threads at one time.
    pub processes: u32,
    /// Bytes in one file, in each temporary folder, and in the workspace files that the command wrote.
    pub disk: u64,
    /// Bytes on standard output and standard error together.
    pub output: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            time: Duration::from_secs(600),
            cpu: Duration::from_secs(3600),
            memory: 4 << 30,
            processes: 1024,
            disk: 8 << 30,
            output: 64 << 20,
        }
    }
}

impl Limits {
    /// Limits that no command reaches.
    pub const NONE: Self = Self {
        time: Duration::MAX,
        cpu: Duration::MAX,
        memory: 1 << 50,
        processes: 1_000_000,
        disk: 1 << 50,
        output: u64::MAX,
    };

    /// Whether one of them needs readings of the process tree.
    pub fn are_measured(&self) -> bool {
        let none = Self::NONE;
        self.cpu < none.cpu || self.memory < none.memory || self.processes < none.processes
    }

    /// Refuses limits under which the sandbox itself could not start, and those that the kernel reads as "none".
    pub fn check(&self) -> Result<(), Error> {
        let bounds = [
            (!self.time.is_zero(), "time limit must be above zero"),
            (!self.cpu.is_zero(), "CPU limit must be above zero"),
            (
                (16 << 20..=1 << 50).contains(&self.memory),
                "memory limit must be from 16 MiB to 1 PiB",
            ),
            (
                (16..=1_000_000).contains(&self.processes),
                "process limit must be from 16 to 1,000,000",
            ),
            ((1 << 20..=1 << 50).contains(&self.disk), "disk limit must be from 1 MiB to 1 PiB"),
            (self.output > 0, "output limit must be above zero"),
        ];
        bounds
            .iter()
            .find(|(holds, _)| !holds)
            .map_or(Ok(()), |(_, rule)| Err(Error::Spec(format!("the {rule}"))))
    }

    /// The value of one limit, with its unit.
    pub fn describe(&self, limit: Limit) -> String {
        match limit {
            Limit::Time => format!("{} s", self.time.as_secs_f64()),
            Limit::Cpu => format!("{} s", self.cpu.as_secs_f64()),
            Limit::Memory => size(self.memory),
            Limit::Processes => self.processes.to_string(),
            Limit::Disk => size(self.disk),
            Limit::Output => size(self.output),
        }
    }
}

fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let unit = units.into_iter().find(|(shift, _)| bytes.trailing_zeros() >= *shift);
    unit.map_or_else(
        || format!("{bytes} bytes"),
        |(shift, name)| format!("{} {name}", bytes >> shift),
    )
}

/// One of the [`Limits`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the field of `Limits` with that name")]
pub enum Limit {
    Time,
    Cpu,
    Memory,
    Processes,
    Disk,
    Output,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Time => "time",
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Processes => "processes",
            Self::Disk => "disk",
            Self::Output => "output",
        })
    }
}
