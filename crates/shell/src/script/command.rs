//! One simple command: its assignments, words and redirections, and where `cd` leads.

use std::path::{Component, Path, PathBuf};

use tree_sitter::Node;

use super::{After, Value, Walk, children, named};
use crate::Act;
use crate::options::among;
use crate::programs::{self, Run};
use crate::word::Word;

impl Walk<'_> {
    pub(super) fn command<'t>(
        &mut self,
        node: Node<'t>,
        source: &str,
        folders: &[PathBuf],
        outer: &[Node<'t>],
    ) -> After {
        let parts = children(node);
        self.check_gaps(node, source);
        self.check_spacing(&parts, source);
        let (mut redirections, parts): (Vec<_>, Vec<_>) =
            parts.into_iter().partition(|part| part.kind().ends_with("_redirect"));
        redirections.extend(outer);
        let mut after = After::same(&[]);
        for folder in folders {
            let next = self.command_in(folder, &parts, &redirections, source);
            after.success = self.either(&after.success, &next.success);
            after.any = self.either(&after.any, &next.any);
        }
        after
    }

    fn command_in<'t>(
        &mut self,
        folder: &Path,
        parts: &[Node<'t>],
        redirections: &[Node<'t>],
        source: &str,
    ) -> After {
        let extras = self.redirect(redirections, source, folder);
        folder.clone_into(&mut self.folder);
        let is_captured = self.is_captured || extras.is_captured;
        let (mut settings, mut words) = (Vec::new(), Vec::<Word>::new());
        for part in parts.iter().chain(&extras.words) {
            if part.kind() == "variable_assignment" && words.is_empty() {
                settings.push(self.assigned(*part, source, folder));
                continue;
            }
            let program = words.first().and_then(Word::known).unwrap_or_default();
            if !among("test [", program) {
                self.note_variables(*part, source, among("echo printf", program) && !is_captured);
            }
            let text = source[part.byte_range()].trim_start_matches('"');
            let is_loaded = among("env eval source .", program)
                && ["$(", "<(", "`"].iter().any(|start| text.starts_with(start));
            words.extend(match is_loaded {
                true => self.loading(|walk| walk.words(*part, source, folder)),
                false => self.words(*part, source, folder),
            });
        }
        let program = words.first().and_then(Word::known).unwrap_or_default();
        for part in redirections.iter().flat_map(|it| named(*it)) {
            if part.kind() == "heredoc_body" {
                self.note_variables(part, source, program == "cat" && !is_captured);
            }
        }
        match program {
            "cd" if settings.is_empty() => {
                return self.change_folder(&words[1..], folder, redirections.is_empty());
            }
            "pushd" | "popd" => self.is_lost = true,
            "read" | "mapfile" | "readarray" => {
                words[1..].iter().for_each(|name| self.variables.set(&name.text, Value::Unsure));
            }
            _ => {}
        }
        let was_captured = std::mem::replace(&mut self.is_captured, is_captured);
        programs::start(&mut Run::new(self, folder, extras.input.as_deref()), &settings, &words);
        self.is_captured = was_captured;
        After::same(&[folder.to_owned()])
    }

    /// A redirection can fail, and `cd` with it, so only a bare one surely enters its folder.
    fn change_folder(&mut self, args: &[Word], folder: &Path, is_bare: bool) -> After {
        let Some(there) = self.destination(args, folder) else {
            self.unsure("`cd` to a folder that is not known");
            self.is_lost = true;
            return After::same(&[folder.to_owned()]);
        };
        self.act(Act::List(there.clone()));
        match is_bare && self.files.is_folder(&there) {
            true => After::same(&[there]),
            false => After { success: vec![there.clone()], any: vec![there, folder.to_owned()] },
        }
    }

    /// Where `cd` leads. The shell works out `..` as text, and tries the links only if that fails.
    fn destination(&self, words: &[Word], folder: &Path) -> Option<PathBuf> {
        let target = match words {
            [] => return self.files.home().map(Path::to_owned),
            [word] => word.known().filter(|it| !it.starts_with(['-', '+']))?,
            _ => return None,
        };
        let mut path = PathBuf::new();
        for part in folder.join(target).components() {
            match part {
                Component::ParentDir => drop(path.pop()),
                other => path.push(other),
            }
        }
        (!target.contains("..") || self.files.is_folder(&path)).then_some(path)
    }
}
