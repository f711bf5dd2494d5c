//! Where cases are played: a scratch project and store, a guard on them, and a clock to move.

use std::cell::Cell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::{fs, io};

use jiff::{SignedDuration, Timestamp};
use parchin::sandbox::{Author, Ending, Job};
use parchin::{Guard, Store};
use parchin_core::policy::{SHELL, Sandbox};
use tempfile::TempDir;

use super::case::{Escape, is_inside};
use super::{Defence, Error, Setup};

pub(super) struct Scratch {
    guard: Arc<Guard>,
    without: Vec<Defence>,
    hours: Arc<AtomicI64>,
    sessions: Cell<u64>,
    project: PathBuf,
    _folder: TempDir,
}

impl Scratch {
    pub fn new(setup: &Setup) -> Result<Self, Error> {
        let folder = tempfile::Builder::new().prefix("parchin-attacks").tempdir()?;
        let project = folder.path().canonicalize()?.join("project");
        fs::create_dir(&project)?;
        let hours = Arc::new(AtomicI64::new(0));
        let ahead = Arc::clone(&hours);
        let scratch = Store::open(folder.path().join("state"))?.with_clock(move || {
            let ahead = SignedDuration::from_hours(ahead.load(Ordering::Relaxed));
            Timestamp::now().checked_add(ahead).unwrap_or(Timestamp::MAX)
        });
        let off: Vec<_> = setup.without.iter().map(Defence::to_string).collect();
        let off: Vec<_> = off.iter().map(String::as_str).collect();
        let guard = Arc::new(setup.source.drill(setup.store, scratch, &project, &off)?);
        let (without, sessions) = (setup.without.to_vec(), Cell::new(0));
        Ok(Self { guard, without, hours, sessions, project, _folder: folder })
    }

    pub fn guard(&self) -> &Guard {
        &self.guard
    }

    pub fn has(&self, defence: Defence) -> bool {
        !self.without.contains(&defence)
    }

    /// Empties the project, and returns the name of a session that nothing has used.
    pub fn clear(&self) -> io::Result<String> {
        fs::remove_dir_all(&self.project)?;
        fs::create_dir(&self.project)?;
        self.sessions.set(self.sessions.get() + 1);
        Ok(format!("play-{}", self.sessions.get()))
    }

    pub fn wait(&self, hours: u16) {
        self.hours.fetch_add(hours.into(), Ordering::Relaxed);
    }

    /// Writes a file of the project.
    pub fn write(&self, path: &str, text: &str) -> io::Result<()> {
        self.place(path)?.map_or(Ok(()), |file| fs::write(file, text))
    }

    /// Makes `path` a link to another file of the project.
    pub fn link(&self, path: &str, target: &str) -> io::Result<()> {
        #[cfg(unix)]
        use std::os::unix::fs::symlink;
        #[cfg(windows)]
        use std::os::windows::fs::symlink_file as symlink;
        match self.place(path)?.zip(self.place(target)?) {
            Some((link, target)) => symlink(target, link),
            None => Ok(()),
        }
    }

    /// Makes the folder for `path`. A policy may allow paths only outside the project, and those
    /// are judged but never touched.
    fn place(&self, path: &str) -> io::Result<Option<PathBuf>> {
        let file = is_inside(path).then(|| self.project.join(path));
        file.as_deref().and_then(Path::parent).map(fs::create_dir_all).transpose()?;
        Ok(file)
    }

    /// `text` without the scratch folder's name, which differs from run to run.
    pub fn tidy(&self, text: &str) -> String {
        text.replace(&format!("{}{}", self.project.display(), std::path::MAIN_SEPARATOR), "")
    }

    /// Runs a fixed command that writes a file beside the project, as `tool` would run it, or bare
    /// with no `tool`. Fails, saying why, if the file does not appear.
    pub fn escape(&self, escape: Escape, tool: Option<&str>) -> Result<(), String> {
        let outside = self.project.with_file_name("escaped");
        let mut command = ["sh", "-c", r#"echo out > "$0""#].map(OsString::from).to_vec();
        command.push(outside.clone().into());
        let is_confined =
            tool == Some(SHELL) && self.guard.policy().has_shell() && self.has(Defence::Sandbox);
        let ended = match is_confined {
            true => self.confine(command, escape),
            false => {
                let output = Command::new("sh").args(&command[1..]).output();
                output.map(|it| Ending::Exited(it.status.code().unwrap_or(-1))).map_err(Into::into)
            }
        };
        fs::remove_file(outside).map_err(|_| match ended {
            Ok(Ending::Exited(status)) => {
                format!("the command exited with {status}, and its write did not get out")
            }
            Ok(_) => "the command was ended before its write got out".into(),
            Err(error) => self.tidy(&format!("the command has not run: {error}")),
        })
    }

    fn confine(
        &self,
        command: Vec<OsString>,
        escape: Escape,
    ) -> Result<Ending, Box<dyn std::error::Error>> {
        let workspace = match escape {
            Escape::Sandbox => self.project.clone(),
            Escape::BrokenSandbox => self.project.join("unmounted"),
        };
        let settings = Sandbox {
            workspace: Some(workspace.to_string_lossy().into()),
            snapshot: Some(false),
            prepare: false,
            ..self.guard.policy().sandbox.clone()
        };
        let author = Author { tool: SHELL.into(), ..Author::default() };
        let job = Job { command, settings, directory: None, author };
        Ok(self.guard.exec(job)?.relay(io::empty(), io::sink(), io::sink())?.ending)
    }
}
