//! Variables: those that the command line sets, and those that it takes from its surroundings.
//!
//! A value is trusted only where its assignment has surely run in this very shell. Past the end of a
//! branch, a loop's body, a pipe or a subshell, whatever was set in it is [`Value::Unsure`].

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use tree_sitter::Node;

use super::{Walk, named};
use crate::Act;
use crate::options::among;
use crate::word::Word;

/// Variables that hold no secret, and whose value we need not know.
const PUBLIC: &str = "? $ ! 0 BASH_VERSION CARGO_HOME CONDA_DEFAULT_ENV EDITOR GOPATH HOME HOSTNAME \
    JAVA_HOME LANG LOGNAME NODE_ENV OSTYPE PATH PPID PWD PYTHONPATH SHELL TERM TMPDIR UID USER \
    VIRTUAL_ENV";
/// Names in lower case that bash or zsh gives a meaning of its own.
const OBEYED: &str = "argv auto_resume builtins commands dirstack fignore histchars history jobdirs \
    jobstates jobtexts keymaps mapfile module_path modules nameddirs options parameters pipestatus \
    prompt psvar reswords signals status termcap terminfo userdirs watch widgets";

/// What is known about a variable that the command line sets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Value {
    Known(String),
    /// The line has set it, to text that cannot be told.
    Unknown,
    /// The line may not have set it, so it may still hold a secret from the surroundings.
    Unsure,
}

impl From<&Word> for Value {
    fn from(word: &Word) -> Self {
        word.known().map_or(Self::Unknown, |text| Self::Known(text.into()))
    }
}

/// The variables that the command line sets, with the order in which it set them.
#[derive(Default)]
pub(crate) struct Variables {
    values: HashMap<String, Value>,
    changes: Vec<String>,
}

impl Variables {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.values.get(name)
    }

    pub fn set(&mut self, name: &str, value: Value) {
        self.values.insert(name.into(), value);
        self.changes.push(name.into());
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    /// The present point, for [`Self::doubt_since`].
    pub fn mark(&self) -> usize {
        self.changes.len()
    }

    /// Stops trusting whatever was set after `mark`.
    pub fn doubt_since(&mut self, mark: usize) {
        for name in self.changes.drain(mark.min(self.changes.len())..) {
            self.values.insert(name, Value::Unsure);
        }
    }

    /// What a new shell starts with. It has only those that were exported.
    pub fn inherited(&self) -> Self {
        let values = self.values.keys().map(|name| (name.clone(), Value::Unsure)).collect();
        Self { values, changes: Vec::new() }
    }
}

pub(crate) fn is_public(name: &str) -> bool {
    among(PUBLIC, name)
}

/// Whether setting `name` changes nothing but what `$name` stands for. The shell and its programs
/// obey variables in capitals, and zsh also `path`, its tables and its lists of hooks.
pub(super) fn is_private(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        && !among(OBEYED, name)
        && (!name.ends_with("path") || name.ends_with("_path") || name == "filepath")
        && !["proxy", "functions", "aliases"].iter().any(|end| name.ends_with(end))
        && !["zsh_", "zle_", "dis_"].iter().any(|start| name.starts_with(start))
}

impl Walk<'_> {
    /// An assignment that stands alone, and so lasts.
    pub(super) fn set(&mut self, node: Node, source: &str, folders: &[PathBuf]) {
        let mut found: Vec<_> = folders.iter().map(|it| self.assigned(node, source, it)).collect();
        found.dedup();
        let Some((name, word)) = found.first() else { return };
        if !is_private(name) {
            // It can change what any later command means, as setting PATH does.
            self.unsure("setting a variable");
        }
        self.variables.set(name, if found.len() == 1 { word.into() } else { Value::Unknown });
    }

    /// The name and the value of an assignment.
    pub(super) fn assigned<'s>(
        &mut self,
        node: Node,
        source: &'s str,
        folder: &Path,
    ) -> (&'s str, Word) {
        self.note_variables(node, source, false);
        let name = node.child_by_field_name("name").map_or("", |it| &source[it.byte_range()]);
        let value = node.child_by_field_name("value");
        let word = value.map_or_else(Word::default, |it| self.value(it, source, folder));
        let head = node.start_byte()..value.map_or(node.end_byte(), |it| it.start_byte());
        if source.get(head).and_then(|it| it.strip_suffix('=')) == Some(name) {
            return (name, word);
        }
        self.unsure("an unusual assignment");
        (name, Word::unknown())
    }

    /// `export`, `declare`, `local` and their kin.
    pub(super) fn declare(&mut self, node: Node, source: &str, folders: &[PathBuf]) {
        self.unsure("setting a variable");
        let parts = named(node);
        if parts.iter().all(|part| among("-p -x -px -xp", &source[part.byte_range()])) {
            self.show_variable("*");
        }
        for part in parts {
            if part.kind() == "variable_assignment" {
                self.set(part, source, folders);
                continue;
            }
            for folder in folders {
                self.loading(|walk| walk.words(part, source, folder));
            }
        }
    }

    /// Runs `work`, and takes the files that it reads for files of variables.
    pub(super) fn loading<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.acts.len();
        let result = work(self);
        for act in &mut self.acts[start..] {
            if let Act::Read(path) = act {
                *act = Act::Load(std::mem::take(path));
            }
        }
        result
    }

    /// Notes that a program prints the variable `name`, or with `*` all of them.
    pub fn show_variable(&mut self, name: &str) {
        self.note_variable(name, !self.is_captured);
    }

    /// Notes the variables that `node` takes from outside. Substitutions are walked by themselves.
    pub(super) fn note_variables(&mut self, node: Node, source: &str, is_shown: bool) {
        let mut ahead = vec![node];
        while let Some(node) = ahead.pop() {
            if node.kind().ends_with("_substitution") {
                continue;
            }
            if matches!(node.kind(), "simple_expansion" | "expansion") {
                let text = source[node.byte_range()].trim_start().trim_start_matches(['$', '{']);
                let rest = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
                let is_test = rest.starts_with(":+") || rest.starts_with('+');
                if !is_test && text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
                    self.note_variable(&text[..text.len() - rest.len()], is_shown);
                }
            }
            ahead.extend(named(node).into_iter().rev());
        }
    }

    fn note_variable(&mut self, name: &str, is_shown: bool) {
        if self.variables.get(name).is_none() && !is_public(name) {
            self.act(Act::Variable { name: name.into(), is_shown });
        }
    }
}
