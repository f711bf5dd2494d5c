//! Finds out what works on this machine, by trying it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::error::Doing;
#[cfg(unix)]
use crate::lasting::{Lasting, Launch, Mount, Mounts, Plan, View};
#[cfg(unix)]
use crate::oversight::{Answer, Attempt, Overseer, Who};
use crate::{
    Backend, Egress, Ending, Enforcement, Error, Limits, Spec, Stopper, Workspace, platform,
};

/// What a working back end can do here.
#[derive(Debug)]
pub struct Probe {
    /// What holds the limits on memory, processes and CPU.
    pub enforcement: Enforcement,
    /// Whether a command could write to a named workspace.
    pub workspace: Result<(), Error>,
    /// Whether the egress proxy could be attached.
    pub egress: Result<(), Error>,
    /// Whether a sandbox could be kept standing, and a command started in it.
    pub lasting: Result<(), Error>,
}

/// Starts four small sandboxes. The error says why this back end does not work, and how to get it.
pub fn probe(backend: &Backend) -> Result<Probe, Error> {
    let run = |script: &str, change: &dyn Fn(&mut Spec)| {
        let mut spec = Spec { backend: backend.clone(), ..Spec::new(["sh", "-c", script]) };
        change(&mut spec);
        let command = crate::start(spec)?;
        let (enforcement, mut said) = (command.enforcement(), Vec::new());
        match command.relay(io::empty(), io::sink(), &mut said)?.ending {
            Ending::Exited(0) => Ok(enforcement),
            ending => Err(Error::unavailable(
                format!("`{script}` ended with {ending:?}: {}", String::from_utf8_lossy(&said)),
                "Try another back end",
            )),
        }
    };
    let enforcement = run("true", &|_| ())?;
    let lasting = probe_lasting(backend, None);
    let workspace = tempfile::tempdir().doing("make a temporary folder").and_then(|folder| {
        run("echo >written", &|spec| spec.workspace = Some(Workspace::new(folder.path())))?;
        folder
            .path()
            .join("written")
            .metadata()
            .map(drop)
            .doing("find the file that the sandbox wrote")
    });
    let closed = Egress {
        hosts: Vec::new(),
        opened: None,
        upstream: None,
        address: Arc::new(|_, _| Ok(())),
        record: Arc::new(|_| false),
    };
    let egress = run("true", &|spec| spec.egress = Some(closed.clone())).map(drop);
    Ok(Probe { enforcement, workspace, egress, lasting })
}

/// Starts a lasting sandbox that shows `workspace`, or an empty folder, and runs a command in it.
#[cfg(unix)]
pub fn probe_lasting(backend: &Backend, workspace: Option<&Path>) -> Result<(), Error> {
    struct Lenient;
    impl Overseer for Lenient {
        fn answer(&self, _: Attempt, _: Who) -> Answer {
            Answer::Proceed
        }
    }
    let scratch = tempfile::tempdir().doing("make a temporary folder")?;
    let scratch = scratch.path().canonicalize().doing("find a temporary folder")?;
    let workspace = workspace.map_or_else(|| scratch.join("workspace"), Path::to_owned);
    platform::private_folder(&workspace)?;
    let mounts = Mounts::from([(
        workspace.clone(),
        Mount::Shown { source: workspace.clone(), writable: true },
    )]);
    let plan = Plan {
        backend: backend.clone(),
        root: scratch.join("root"),
        workspace,
        limits: Limits::NONE,
    };
    let launch = Launch {
        command: ["/bin/sh", "-c", ": >/dev/null"].map(Into::into).into(),
        env: Default::default(),
        directory: "/".into(),
        view: View::Inside(Vec::new()),
        overseer: Arc::new(Lenient),
    };
    let (process, mut said) = (Arc::new(Lasting::start(plan, mounts)?).spawn(launch)?, Vec::new());
    match process.relay(io::empty(), [&mut io::sink(), &mut said], &Stopper::default())? {
        Ending::Exited(0) => Ok(()),
        _ => Err(Error::unavailable(
            format!("a command in it failed: {}", String::from_utf8_lossy(&said)),
            "Try another back end",
        )),
    }
}

/// Says that no sandbox can last here.
#[cfg(not(unix))]
pub fn probe_lasting(_: &Backend, _: Option<&Path>) -> Result<(), Error> {
    Err(Error::unavailable("a session sandbox needs Linux or macOS", "Run parchin under WSL2"))
}
