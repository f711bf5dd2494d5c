//! Walking a command line: its lists, pipes, loops and redirections, and the folder of each part.
//!
//! Since `cd` may fail or be skipped, each part is read in every folder that it could run in.

mod command;
mod redirect;
mod variables;

use std::cell::Cell;
use std::collections::HashSet;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Point, Tree};

pub(crate) use self::variables::{Value, is_public};
use self::variables::{Variables, is_private};
use crate::options::among;
use crate::word::Kind;
use crate::{Act, Files, MAX_BYTES, Step};

const MAX_DEPTH: usize = 100;
const MAX_FOLDERS: usize = 8;
/// Nodes, words and file names, all told.
const BUDGET: usize = 100_000;
/// The grammar's memory grows with the square of a pipeline that ends in a mistake.
const MAX_PIPES: usize = 2_000;
/// Its scanner can read the same text again and again. It gets this many chunks, all told.
const READS: usize = 40_000;
const CHUNK_BYTES: usize = 256;
const STREAMS: &[&str] =
    &["/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd/1", "/dev/fd/2"];
/// Commands that print nothing of what is piped into them.
const SINKS: &[&str] = &["wc", "tar x", "tar -x", "tar -C", "git am", "git apply", "sha256sum"];

pub(crate) struct Walk<'a> {
    pub files: &'a dyn Files,
    pub variables: Variables,
    pub budget: usize,
    /// Whether the output of the present command is kept from the agent, as by a redirection.
    pub is_captured: bool,
    /// Whether the line has moved to a folder that is not known, so that later paths are guesses.
    pub is_lost: bool,
    /// Where the present part runs.
    folder: PathBuf,
    acts: Vec<Act>,
    depth: usize,
    reads: Cell<usize>,
}

/// The folders that the shell may be in after a statement.
pub(crate) struct After {
    success: Vec<PathBuf>,
    any: Vec<PathBuf>,
}

impl After {
    fn same(folders: &[PathBuf]) -> Self {
        Self { success: folders.to_vec(), any: folders.to_vec() }
    }
}

impl<'a> Walk<'a> {
    pub fn new(files: &'a dyn Files, folder: &Path) -> Self {
        Self {
            files,
            variables: Variables::default(),
            is_captured: false,
            is_lost: false,
            folder: folder.to_owned(),
            budget: BUDGET,
            acts: Vec::new(),
            depth: 0,
            reads: Cell::new(0),
        }
    }

    pub fn finish(mut self) -> Vec<Act> {
        let has = |test: fn(&Act) -> bool| self.acts.iter().any(test);
        if has(|act| matches!(act, Act::Load(_))) && !has(|act| matches!(act, Act::Opaque(_))) {
            self.unsure("a file of variables");
        }
        let mut seen = HashSet::new();
        self.acts.retain(|act| seen.insert(act.clone()));
        self.acts
    }

    pub fn act(&mut self, act: Act) {
        let is_stream = |path: &PathBuf| STREAMS.iter().any(|it| path.as_os_str() == *it);
        if !matches!(&act, Act::Read(path) | Act::Write(path) if is_stream(path)) {
            self.acts.push(act);
        }
    }

    pub fn unsure(&mut self, what: &str) {
        self.act(Act::Opaque(self.syntax(what)));
    }

    /// The step for a piece of syntax, which no grant covers.
    fn syntax(&self, what: &str) -> Step {
        Step { what: what.into(), prefix: None, folder: self.folder.clone(), words: None }
    }

    /// Runs `work` one level deeper, unless that passes a limit.
    pub fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.depth >= MAX_DEPTH || self.budget == 0 {
            self.unsure("more nesting or more words than are followed");
            return None;
        }
        (self.depth, self.budget) = (self.depth + 1, self.budget - 1);
        let result = work(self);
        self.depth -= 1;
        Some(result)
    }

    pub fn script(&mut self, source: &str, folders: &[PathBuf]) {
        self.budget = self.budget.saturating_sub(source.len() / 16);
        let Some(tree) = self.parse(source) else {
            return self.unsure("a command too long to read");
        };
        let root = tree.root_node();
        let is_odd = |c: char| c.is_control() && !"\n\t".contains(c);
        let edges = [&source[..root.start_byte()], &source[root.end_byte()..]];
        if root.has_error() || source.contains(is_odd) || !edges.into_iter().all(is_blank) {
            self.unsure("syntax that could not be read");
        }
        self.sequence(root, source, folders);
    }

    /// The syntax tree, unless making it would pass a limit.
    fn parse(&self, source: &str) -> Option<Tree> {
        if source.len() > MAX_BYTES || self.budget == 0 || source.matches('|').count() > MAX_PIPES {
            return None;
        }
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
        let (bytes, reads) = (source.as_bytes(), &self.reads);
        let mut read = |at: usize, _: Point| {
            reads.set(reads.get() + 1);
            &bytes[at.min(bytes.len())..(at + CHUNK_BYTES).min(bytes.len())]
        };
        let mut go_on = |_: &ParseState| match reads.get() > READS {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        };
        let options = ParseOptions::new().progress_callback(&mut go_on);
        parser.parse_with_options(&mut read, None, Some(options))
    }

    /// The statements under `node`, one after the other.
    pub fn sequence(&mut self, node: Node, source: &str, folders: &[PathBuf]) -> After {
        self.check_gaps(node, source);
        let mut after = After::same(folders);
        let (parts, start, outer) = (children(node), self.variables.mark(), self.folder.clone());
        for (index, part) in parts.iter().enumerate().filter(|(_, part)| part.is_named()) {
            if matches!(part.kind(), "elif_clause" | "else_clause") {
                self.variables.doubt_since(start);
            }
            let (before, mark) = (after.any, self.variables.mark());
            after = self.statement(*part, source, &before, &[]);
            let is_detached = parts.get(index + 1).is_some_and(|next| next.kind() == "&");
            if is_detached || !matches!(part.kind(), "variable_assignment" | "declaration_command")
            {
                self.variables.doubt_since(mark);
            }
            if is_detached || !matches!(node.kind(), "program" | "subshell" | "compound_statement")
            {
                after = After::same(&self.either(&before, &after.any));
            }
        }
        self.variables.doubt_since(start);
        self.folder = outer;
        after
    }

    /// Looks for commands in syntax that is not understood.
    pub fn salvage(&mut self, node: Node, source: &str, folders: &[PathBuf]) {
        for part in children(node).into_iter().filter(|part| part.child_count() > 0) {
            self.deeper(|walk| match part.kind() {
                "command"
                | "redirected_statement"
                | "list"
                | "pipeline"
                | "for_statement"
                | "variable_assignment"
                | "declaration_command" => {
                    walk.statement(part, source, folders, &[]);
                }
                _ => walk.salvage(part, source, folders),
            });
        }
    }

    /// `redirections` belong to the statement's last command, wherever the grammar hangs them.
    fn statement<'t>(
        &mut self,
        node: Node<'t>,
        source: &str,
        folders: &[PathBuf],
        redirections: &[Node<'t>],
    ) -> After {
        folders.iter().take(1).for_each(|folder| self.folder.clone_from(folder));
        let after = self.deeper(|walk| match node.kind() {
            "command" => walk.command(node, source, folders, redirections),
            "redirected_statement" => {
                walk.check_gaps(node, source);
                let body = node.child_by_field_name("body");
                let mut own = named(node);
                own.retain(|part| Some(*part) != body);
                own.extend(redirections);
                match body {
                    Some(body) => walk.statement(body, source, folders, &own),
                    None => walk.compound(node, source, folders, &own),
                }
            }
            "list" | "pipeline" | "negated_command" => {
                walk.chain(node, source, folders, redirections)
            }
            _ => walk.compound(node, source, folders, redirections),
        });
        after.unwrap_or_else(|| After::same(folders))
    }

    fn chain<'t>(
        &mut self,
        node: Node<'t>,
        source: &str,
        folders: &[PathBuf],
        redirections: &[Node<'t>],
    ) -> After {
        self.check_gaps(node, source);
        let (parts, mut after, mut operator) = (children(node), After::same(folders), "");
        let (mark, was_captured) = (self.variables.mark(), self.is_captured);
        let last = parts.last().map_or("", |part| &source[part.byte_range()]);
        let is_sunk = node.kind() == "pipeline" && SINKS.iter().any(|it| last.starts_with(it));
        // Only after `&&` has all that stands before it surely run.
        let is_sure = parts.iter().any(|part| part.kind() == "&&");
        for (index, part) in parts.iter().enumerate() {
            if !part.is_named() {
                operator = part.kind();
                continue;
            }
            let start = match operator {
                "&&" => &after.success,
                "|" | "|&" => folders,
                _ => &after.any,
            };
            let own = if index + 1 == parts.len() { redirections } else { &[] };
            self.is_captured |= is_sunk;
            let next = self.statement(*part, source, start, own);
            self.is_captured = was_captured;
            // After a here-document, the grammar lets a pipe take in the whole list that follows.
            if node.kind() == "pipeline" && part.kind() == "list" && self.variables.mark() > mark {
                self.unsure("setting a variable in a pipe");
            }
            if !is_sure {
                self.variables.doubt_since(mark);
            }
            let any = self.either(&after.any, &next.any);
            after = match operator {
                _ if part.kind() == "comment" => after,
                "" if node.kind() == "list" => next,
                "&&" => After { success: next.success, any },
                _ => After::same(&any),
            };
        }
        after
    }

    fn compound(
        &mut self,
        node: Node,
        source: &str,
        folders: &[PathBuf],
        redirections: &[Node],
    ) -> After {
        for folder in folders {
            if !self.redirect(redirections, source, folder).words.is_empty() {
                self.unsure("words after a redirection");
            }
        }
        // The rest of a here-document's line is walked first, so it would miss what this part changes.
        if redirections.iter().any(|it| it.kind() == "heredoc_redirect") {
            self.unsure("a here-document for more than one command");
        }
        let text = &source[node.byte_range()];
        let any = match node.kind() {
            "redirected_statement" => Vec::new(),
            "comment" => {
                let before = source[..node.start_byte()].chars().next_back();
                if before.is_some_and(|c| !" \t\n;".contains(c)) {
                    self.unsure("a `#` inside a word");
                }
                Vec::new()
            }
            "subshell" if !text.starts_with("((") => {
                self.sequence(node, source, folders);
                Vec::new()
            }
            "compound_statement" | "if_statement" | "elif_clause" | "else_clause" | "do_group"
                if !text.starts_with("((") =>
            {
                self.sequence(node, source, folders).any
            }
            "for_statement" if text.starts_with("for") => {
                folders.iter().for_each(|folder| self.each(node, source, folder));
                Vec::new()
            }
            "test_command" if plain_test(text).is_some() => {
                let name = plain_test(text).flatten();
                folders.iter().for_each(|folder| self.note_tested(name, folder));
                Vec::new()
            }
            "variable_assignment" => {
                self.set(node, source, folders);
                Vec::new()
            }
            "declaration_command" => {
                self.declare(node, source, folders);
                Vec::new()
            }
            kind => {
                self.unsure(&format!("shell syntax ({})", kind.replace('_', " ")));
                self.salvage(node, source, folders);
                Vec::new()
            }
        };
        After::same(&self.either(folders, &any))
    }

    /// Unrolls a `for` loop.
    fn each(&mut self, node: Node, source: &str, folder: &Path) {
        self.check_gaps(node, source);
        let name = node.child_by_field_name("variable").map_or("", |it| &source[it.byte_range()]);
        let values: Vec<_> = node.children_by_field_name("value", &mut node.walk()).collect();
        self.check_spacing(&values, source);
        if !is_private(name) || values.is_empty() {
            self.unsure("a loop over a variable that the shell may obey");
        }
        values.iter().for_each(|value| self.note_variables(*value, source, false));
        let words: Vec<_> = values.iter().flat_map(|it| self.words(*it, source, folder)).collect();
        // A second round shows what one round leaves for the next.
        let rounds = |kind| if kind == Kind::Loose { 2 } else { 1 };
        for word in words.iter().flat_map(|word| std::iter::repeat_n(word, rounds(word.kind))) {
            self.variables.set(name, word.into());
            let Some(body) = node.child_by_field_name("body") else { break };
            if self.statement(body, source, &[folder.to_owned()], &[]).any != [folder] {
                self.unsure("`cd` in a loop");
            }
        }
        self.variables.set(name, Value::Unsure);
    }

    /// Notes the file that a plain test looks at.
    fn note_tested(&mut self, name: Option<&str>, folder: &Path) {
        let path = name.and_then(|name| match name.strip_prefix("~/") {
            Some(rest) => Some(self.files.home()?.join(rest)),
            None => Some(folder.join(name)),
        });
        path.into_iter().for_each(|path| self.act(Act::List(path)));
    }

    fn either(&mut self, first: &[PathBuf], second: &[PathBuf]) -> Vec<PathBuf> {
        let mut all = first.to_vec();
        all.extend(second.iter().filter(|folder| !first.contains(folder)).cloned());
        if all.len() > MAX_FOLDERS {
            self.unsure("too many changes of folder");
            all.truncate(MAX_FOLDERS);
        }
        all
    }

    /// The grammar skips some text that the shell does not, such as an escaped space.
    fn check_gaps(&mut self, node: Node, source: &str) {
        let parts = children(node);
        if !parts.windows(2).all(|pair| gap(pair, source).is_some_and(is_blank)) {
            self.unsure("unusual spacing");
        }
    }

    /// What the grammar takes for two words of one command must be so for the shell too.
    fn check_spacing(&mut self, parts: &[Node], source: &str) {
        let is_apart = |pair: &[Node]| {
            let gap = gap(pair, source).unwrap_or("\n").replace("\\\n", "");
            !gap.contains('\n') && (!gap.is_empty() || pair[1].kind().ends_with("_redirect"))
        };
        if !parts.windows(2).all(is_apart) {
            self.unsure("unusual spacing");
        }
    }
}

fn children(node: Node) -> Vec<Node> {
    node.children(&mut node.walk()).collect()
}

fn named(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).collect()
}

fn gap<'s>(pair: &[Node], source: &'s str) -> Option<&'s str> {
    source.get(pair[0].end_byte()..pair[1].start_byte())
}

/// A continued line must have a space too, or it would join two words.
fn is_blank(text: &str) -> bool {
    let rest = text.replace("\\\n", "");
    rest.chars().all(|c| " \t\n".contains(c)) && rest.is_empty() == text.is_empty()
}

/// The file that `[ … ]` looks at, or none if it asks whether a variable is set. `None` for any
/// other test, since arithmetic in one can run commands.
fn plain_test(text: &str) -> Option<Option<&str>> {
    let words: Vec<_> = text.split(' ').collect();
    let (["[", inside @ .., "]"] | ["[[", inside @ .., "]]"]) = &words[..] else { return None };
    let (["!", flag, operand] | [flag, operand]) = inside else { return None };
    let quoted = operand.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    if among("-n -z", flag) {
        let name = quoted?.strip_prefix('$')?;
        return name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_').then_some(None);
    }
    let bare = quoted.unwrap_or(operand);
    let is_plain = bare.chars().all(|c| c.is_alphanumeric() || "._-/~".contains(c));
    (is_plain && among("-d -e -f -L -r -s -w -x", flag)).then_some(Some(bare))
}
