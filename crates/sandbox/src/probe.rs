//! Finds out what works on this machine, by trying it.

use std::io;
use std::sync::Arc;

use crate::error::Doing;
use crate::{Backend, Egress, Ending, Enforcement, Error, Spec, Workspace};

/// What a working back end can do here.
#[derive(Debug)]
pub struct Probe {
    /// What holds the limits on memory, processes and CPU.
    pub enforcement: Enforcement,
    /// Whether a command could write to a named workspace.
    pub workspace: Result<(), Error>,
    /// Whether the egress proxy could be attached.
    pub egress: Result<(), Error>,
}

/// Starts three small sandboxes. The error says why this back end does not work, and how to get it.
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
    let workspace = tempfile::tempdir().doing("make a temporary folder").and_then(|folder| {
        run("echo >written", &|spec| spec.workspace = Some(Workspace::new(folder.path())))?;
        folder
            .path()
            .join("written")
            .metadata()
            .map(drop)
            .doing("find the file that the sandbox wrote")
    });
    let closed =
        Egress { hosts: Vec::new(), address: Arc::new(|_, _| Ok(())), record: Arc::new(|_| false) };
    let egress = run("true", &|spec| spec.egress = Some(closed.clone())).map(drop);
    Ok(Probe { enforcement, workspace, egress })
}
