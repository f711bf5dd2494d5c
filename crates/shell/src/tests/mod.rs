//! Tables of commands, each rule with examples that match and near misses that do not.
//!
//! In a table, `⏎` is a line break, and ` => ` parts a command from the acts that are expected.

mod harm;
mod needs;
mod proof;

use std::path::Path;

use crate::{Act, Files, analyse};

const FOLDERS: &[&str] = &["/", "/h", "/other", "/p", "/p/out", "/p/src"];
const FILES: &[&str] = &["/p/.env", "/p/a.txt", "/p/b.txt", "/p/run.sh", "/p/src/m.py"];

struct Project;

impl Files for Project {
    fn home(&self) -> Option<&Path> {
        Some(Path::new("/h"))
    }

    fn list(&self, folder: &Path) -> Option<Vec<String>> {
        let inside =
            FOLDERS.iter().chain(FILES).map(Path::new).filter(|it| it.parent() == Some(folder));
        inside.map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect()
    }

    fn exists(&self, path: &Path) -> bool {
        self.is_folder(path) || FILES.iter().any(|it| Path::new(it) == path)
    }

    fn is_folder(&self, path: &Path) -> bool {
        FOLDERS.iter().any(|it| Path::new(it) == path)
    }
}

fn acts(command: &str) -> Vec<Act> {
    analyse(&command.replace('⏎', "\n"), Path::new("/p"), &Project)
}

/// An act in a word or two, with a path in the project written relative to it.
fn brief(act: &Act) -> String {
    let text = format!("{act:?}");
    let kind = text.split(['(', ' ']).next().unwrap();
    match act {
        Act::Read(path)
        | Act::Write(path)
        | Act::Remove(path)
        | Act::Mention(path)
        | Act::List(path)
        | Act::Erase(path)
        | Act::Load(path) => format!("{kind} {}", path.to_str().unwrap().trim_start_matches("/p/")),
        Act::Program(name) => format!("{kind} {name}"),
        Act::Site { host, port, .. } => format!("{kind} {host}:{port}"),
        Act::Outside(why, _) => format!("{kind} {why:?}"),
        Act::Push { args, .. } => {
            format!("{kind} {}", args.as_ref().map_or("?".into(), |it| it.join(" ")))
        }
        Act::Forge { args, .. } => format!("{kind} {}", args.join(" ")),
        Act::Processes(ids) | Act::Signal(ids) => format!("{kind} {ids:?}"),
        Act::Variable { name, is_shown } => {
            format!("{kind} {name}{}", if *is_shown { " shown" } else { "" })
        }
        _ => kind.into(),
    }
}

/// Checks that each command of `table` has just the expected acts, among those of the `kinds`.
#[track_caller]
fn check(kinds: &str, table: &str) {
    let mut wrong = Vec::new();
    for row in table.lines().map(str::trim).filter(|row| !row.is_empty()) {
        let (command, expected) = row.split_once(" => ").unwrap_or((row, ""));
        let mut found: Vec<_> = acts(command).iter().map(brief).collect();
        found.retain(|act| crate::options::among(kinds, act.split(' ').next().unwrap()));
        found.dedup();
        if found.join(", ") != expected {
            wrong.push(format!("{row}\n    but found: {}", found.join(", ")));
        }
    }
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}
