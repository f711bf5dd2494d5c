//! A lasting sandbox in one container, where each command is an `exec`.
//!
//! An engine cannot change the mounts of a container that runs, and does not tell us what its processes attempt.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Child;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Keeper;
use crate::error::Doing;
use crate::lasting::{Change, Killer, LastingBackend, Launch, Mount, Mounts, Plan, in_root};
use crate::layout::{Layout, Tree};
use crate::running::{Cell, Streams};
use crate::usage::Usage;
use crate::{Container, Error, platform};

/// Marks all that one command starts.
const FAMILY: &str = "PARCHIN_COMMAND";
const KILL: &str = r#"for round in 1 2 3; do for p in /proc/[0-9]*; do
  tr '\0' '\n' <"$p/environ" | grep -qx "$1" && kill -9 "${p#/proc/}"; done; done"#;

pub(crate) struct Shared {
    /// `None` once it has been ended.
    keeper: Mutex<Option<Keeper>>,
    pid: Option<u32>,
}

pub(crate) fn start(container: &Container, plan: &Plan, mounts: &Mounts) -> Result<Shared, Error> {
    let tree = |(place, mount): (&PathBuf, &Mount)| {
        let (source, writable) = match mount {
            Mount::System => return None,
            Mount::Shown { source, writable } => (source.clone(), *writable),
            Mount::Cover { writable } => (place.clone(), *writable),
            Mount::Empty => (in_root(&plan.root, place), false),
            Mount::Private(folder) => (folder.clone(), true),
            Mount::Layered { layer, .. } => (layer.join("upper"), true),
        };
        Some(Tree::new(source, place.clone(), writable))
    };
    let mut trees: Vec<_> = mounts.iter().filter_map(tree).collect();
    trees.sort_by_key(|tree| tree.place != plan.workspace);
    let layout = Layout { trees, named: true, directory: None, protected: Default::default() };
    let keeper = Keeper::start(container, &plan.limits, &layout)?;
    Ok(Shared { pid: keeper.pid().ok(), keeper: Mutex::new(Some(keeper)) })
}

impl Shared {
    fn keeper(&self) -> MutexGuard<'_, Option<Keeper>> {
        self.keeper.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LastingBackend for Shared {
    fn pid(&self) -> Option<u32> {
        self.pid
    }

    fn change(&self, _: &[Change]) -> Result<(), Error> {
        Err(Error::Spec(
            "what it shows had to change, which a running container does not allow".into(),
        ))
    }

    fn spawn(&self, launch: Launch, streams: Streams) -> Result<(Child, Killer), Error> {
        let Launch { command, mut env, directory, .. } = launch;
        let keeper = self.keeper();
        let keeper = keeper.as_ref().ok_or(Error::Spec("the container has ended".into()))?;
        let name = platform::unique_name();
        env.insert(FAMILY.into(), name.clone().into());
        let (stdin, stdout, stderr) = streams;
        let mut exec = keeper.exec(&env, &directory, &command);
        let child =
            exec.stdin(stdin).stdout(stdout).stderr(stderr).spawn().at("start", &keeper.engine)?;
        let words = ["sh", "-c", KILL, "kill", &format!("{FAMILY}={name}")].map(Into::into);
        let killer = Mutex::new(keeper.exec(&BTreeMap::new(), "/".as_ref(), &words));
        let kill = move || drop(killer.lock().map(|mut killer| killer.output()));
        Ok((child, Box::new(kill)))
    }

    fn pause(&self, is_paused: bool) -> Result<(), Error> {
        let word = if is_paused { "pause" } else { "unpause" };
        let Some(done) = self.keeper().as_ref().map(|it| it.engine(&[word])) else { return Ok(()) };
        let done = done.doing("run the container engine")?;
        let said =
            || Error::Spec(format!("`{word}` failed: {}", String::from_utf8_lossy(&done.stderr)));
        done.status.success().then_some(()).ok_or_else(said)
    }

    fn usage(&self) -> Option<Usage> {
        let mut keeper = self.keeper();
        let keeper = keeper.as_mut()?;
        matches!(keeper.client.try_wait(), Ok(None)).then(|| keeper.usage(false))
    }

    fn end(&self) {
        self.keeper().take();
    }
}
