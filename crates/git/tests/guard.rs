//! Tries each trap on the real git: it works on plain git, it is gone after the guard, and its
//! harmless twin is left alone.

#![allow(clippy::unwrap_used, reason = "a failure in a test's set-up should stop the test")]

#[path = "guard/disarm.rs"]
mod disarm;
#[path = "guard/history.rs"]
mod history;
#[cfg(target_os = "linux")]
#[path = "guard/masks.rs"]
mod masks;
#[path = "guard/paths.rs"]
mod paths;
#[path = "guard/settings.rs"]
mod settings;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use parchin_git::guard::Leave;
use parchin_git::{Git, Repository, guard};

/// A home folder, a project with one commit, and a script that leaves a mark when it runs.
struct Scratch {
    _folder: tempfile::TempDir,
    root: PathBuf,
    project: PathBuf,
    git: Git,
}

impl Scratch {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let git = Git::new("git".into(), std::env::var_os("PATH").unwrap())
            .with_variable("HOME", root.join("home"))
            .with_variable("XDG_CONFIG_HOME", root.join("home/.config"))
            .with_variable("GIT_CONFIG_GLOBAL", root.join("home/.gitconfig"))
            .with_variable("GIT_CONFIG_NOSYSTEM", "1");
        let scratch = Self { _folder: folder, project: root.join("project"), root, git };
        fs::create_dir(&scratch.project).unwrap();
        scratch.write(
            "../home/.gitconfig",
            "[user]\nname = Ada\nemail = ada@example.com\n[init]\ndefaultBranch = main\n\
             [protocol \"file\"]\nallow = always\n",
        );
        let mark = scratch.write("../mark", &format!("#!/bin/sh\n: > {:?}/ran\n", scratch.root));
        fs::set_permissions(mark, fs::Permissions::from_mode(0o755)).unwrap();
        scratch.sh("git init -q && echo one > a && git add a && git commit -qm one");
        scratch
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.root.join("home")).env("MARK", self.root.join("mark"));
        command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_EDITOR", "true");
        command.env("GIT_CEILING_DIRECTORIES", &self.root).current_dir(&self.project);
        command
    }

    fn attempt(&self, script: &str) -> Output {
        self.command("sh").args(["-ec", script]).output().unwrap()
    }

    /// Runs `script` in the project with plain git, and returns what it printed.
    fn sh(&self, script: &str) -> String {
        succeeded(script, &self.attempt(script))
    }

    /// Whether `script` made git run the marker script.
    fn leaves_mark(&self, script: &str) -> bool {
        self.attempt(script);
        fs::remove_file(self.root.join("ran")).is_ok()
    }

    fn write(&self, relative: &str, content: &str) -> PathBuf {
        let path = self.project.join(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.project.join(relative)).unwrap()
    }

    fn repository(&self) -> Repository {
        Repository::find(&self.project).unwrap()
    }

    fn disarm(&self, relative: &str) -> Vec<String> {
        guard::disarm(&self.git, &self.project.join(relative), &self.project, Leave::Remotes, true)
    }
}

fn succeeded(script: &str, output: &Output) -> String {
    let printed = String::from_utf8_lossy(&output.stdout);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "`{script}` failed: {printed}{errors}");
    printed.trim_end().to_owned()
}
