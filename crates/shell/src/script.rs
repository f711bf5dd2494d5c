//! Walking a command line: its lists, pipes, loops and redirections, and the folder of each part.
//!
//! Since `cd` may fail or be skipped, each part is read in every folder that it could run in.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::path::{Component, Path, PathBuf};

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Point, Tree};

use crate::programs::{self, Run};
use crate::word::Word;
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
const STREAMS: &[&str] = &["/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr"];

pub(crate) struct Walk<'a> {
    pub files: &'a dyn Files,
    /// What the command line itself has set; `None` if the value is not known.
    pub variables: HashMap<String, Option<String>>,
    pub budget: usize,
    acts: Vec<Act>,
    depth: usize,
    reads: Cell<usize>,
}

/// The folders that the shell may be in after a statement.
pub(crate) struct After {
    success: Vec<PathBuf>,
    any: Vec<PathBuf>,
}

/// What a statement's redirections add to its command.
#[derive(Default)]
struct Extras<'t> {
    /// The grammar takes the words after a redirection for part of it.
    words: Vec<Node<'t>>,
    input: Option<String>,
}

impl After {
    fn same(folders: &[PathBuf]) -> Self {
        Self { success: folders.to_vec(), any: folders.to_vec() }
    }
}

impl<'a> Walk<'a> {
    pub fn new(files: &'a dyn Files) -> Self {
        Self {
            files,
            variables: HashMap::new(),
            budget: BUDGET,
            acts: Vec::new(),
            depth: 0,
            reads: Cell::new(0),
        }
    }

    pub fn finish(mut self) -> Vec<Act> {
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
        self.act(Act::Opaque(Step { what: what.into(), prefix: None }));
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
        let parts = children(node);
        for (index, part) in parts.iter().enumerate().filter(|(_, part)| part.is_named()) {
            let before = after.any;
            after = self.statement(*part, source, &before, &[]);
            let is_detached = parts.get(index + 1).is_some_and(|next| next.kind() == "&");
            if is_detached || !matches!(node.kind(), "program" | "subshell" | "compound_statement")
            {
                after = After::same(&self.either(&before, &after.any));
            }
        }
        after
    }

    /// Looks for commands in syntax that is not understood.
    pub fn salvage(&mut self, node: Node, source: &str, folders: &[PathBuf]) {
        for part in children(node).into_iter().filter(|part| part.child_count() > 0) {
            self.deeper(|walk| match part.kind() {
                "command" | "redirected_statement" | "list" => {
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
            let next = self.statement(*part, source, start, own);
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
            "test_command" if is_plain_test(text) => Vec::new(),
            "variable_assignment" => {
                // It can change what any later command means, as setting PATH does.
                self.unsure("setting a variable");
                folders.iter().for_each(|folder| drop(self.assign(node, source, folder, true)));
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
        // The shell obeys variables in capitals, and zsh also `path` and its kin.
        let is_ours = name.chars().all(|c| c.is_ascii_lowercase() || c == '_')
            && !name.ends_with("path")
            && !name.ends_with("proxy");
        if !is_ours || values.is_empty() {
            self.unsure("a loop over a variable that the shell may obey");
        }
        let words: Vec<_> = values.iter().flat_map(|it| self.words(*it, source, folder)).collect();
        for word in words {
            self.variables.insert(name.into(), word.known().map(String::from));
            let Some(body) = node.child_by_field_name("body") else { break };
            if self.statement(body, source, &[folder.to_owned()], &[]).any != [folder] {
                self.unsure("`cd` in a loop");
            }
        }
        self.variables.insert(name.into(), None);
    }

    /// Returns `NAME=value`, as a word.
    fn assign(&mut self, node: Node, source: &str, folder: &Path, lasts: bool) -> Word {
        let name = node.child_by_field_name("name").map_or("", |it| &source[it.byte_range()]);
        let words = node.child_by_field_name("value").map(|it| self.words(it, source, folder));
        let value = match words.as_deref() {
            None => Some(String::new()),
            Some([word]) => word.known().map(String::from),
            Some(_) => None,
        };
        if lasts {
            self.variables.insert(name.into(), value.clone());
        }
        Word::new(format!("{name}={}", value.as_deref().unwrap_or("?")))
    }

    fn command<'t>(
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
            let extras = self.redirect(&redirections, source, folder);
            let mut words = Vec::new();
            for part in parts.iter().chain(&extras.words) {
                match part.kind() {
                    "variable_assignment" => {
                        words.extend(words.is_empty().then(|| Word::new("env")));
                        words.push(self.assign(*part, source, folder, false));
                    }
                    _ => words.extend(self.words(*part, source, folder)),
                }
            }
            let here = [folder.clone()];
            let next = match words.split_first() {
                Some((name, rest)) if name.known() == Some("cd") => {
                    match self.enter(rest, folder) {
                        Some(there) if self.files.is_folder(&there) && redirections.is_empty() => {
                            After::same(&[there])
                        }
                        Some(there) => {
                            After { success: vec![there.clone()], any: vec![there, folder.clone()] }
                        }
                        None => {
                            self.unsure("`cd` to a folder that is not known");
                            After::same(&here)
                        }
                    }
                }
                _ => {
                    let input = extras.input.as_deref();
                    programs::run(&mut Run::new(self, folder, input), &words);
                    After::same(&here)
                }
            };
            after.success = self.either(&after.success, &next.success);
            after.any = self.either(&after.any, &next.any);
        }
        after
    }

    /// Where `cd` leads. The shell works out `..` as text, and tries the links only if that fails.
    fn enter(&self, words: &[Word], folder: &Path) -> Option<PathBuf> {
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

    fn redirect<'t>(
        &mut self,
        redirections: &[Node<'t>],
        source: &str,
        folder: &Path,
    ) -> Extras<'t> {
        let mut extras = Extras::default();
        for node in redirections {
            let mut parts = named(*node);
            parts.retain(|part| part.kind() != "file_descriptor");
            // The grammar looks for what follows the operator in the next line; the shell does not.
            let operator =
                parts.first().and_then(|it| source.get(node.start_byte()..it.start_byte()));
            if operator.is_some_and(|text| text.replace("\\\n", "").contains('\n')) {
                self.unsure("unusual spacing");
            }
            match (node.kind(), &parts[..]) {
                ("file_redirect", [target, rest @ ..]) => {
                    self.check_gaps(*node, source);
                    self.check_spacing(&parts, source);
                    let operator = source[node.start_byte()..target.start_byte()].trim();
                    self.open(
                        operator.trim_start_matches(char::is_numeric),
                        *target,
                        source,
                        folder,
                    );
                    extras.words.extend(rest);
                }
                ("herestring_redirect", [text]) => {
                    extras.input = self.words(*text, source, folder).pop().map(|word| word.text);
                }
                ("heredoc_redirect", _) => self.document(&parts, source, folder, &mut extras),
                _ => self.unsure("an unusual redirection"),
            }
        }
        extras
    }

    fn open(&mut self, operator: &str, target: Node, source: &str, folder: &Path) {
        for word in self.words(target, source, folder) {
            match (operator, word.known()) {
                (">&" | "<&", Some("0" | "1" | "2")) => {}
                // Bash itself makes a connection for these.
                (_, Some(name)) if name.starts_with("/dev/tcp") || name.starts_with("/dev/udp") => {
                    let step = Step { what: "a redirection to a socket".into(), prefix: None };
                    self.act(Act::Outside(crate::Need::Network, step));
                }
                ("<", Some(name)) => self.act(Act::Read(folder.join(name))),
                (">" | ">>" | ">|" | "&>" | "&>>" | ">&", Some(name)) => {
                    self.act(Act::Write(folder.join(name)));
                }
                _ => self.unsure("a redirection to a file that is not known"),
            }
        }
    }

    /// A here-document, with the rest of its first line, which the grammar puts inside it.
    fn document<'t>(
        &mut self,
        parts: &[Node<'t>],
        source: &str,
        folder: &Path,
        extras: &mut Extras<'t>,
    ) {
        let find = |kind| parts.iter().find(|part| part.kind() == kind);
        let body = find("heredoc_start").zip(find("heredoc_end"));
        extras.input = body.and_then(|(start, end)| plain_document(*start, *end, source));
        if extras.input.is_none() {
            self.unsure("a here-document that the shell fills in");
        }
        let here = [folder.to_owned()];
        for part in parts {
            match part.kind() {
                "heredoc_start" | "heredoc_end" => {}
                "heredoc_body" => self.salvage(*part, source, &here),
                "file_redirect" => {
                    extras.words.extend(self.redirect(&[*part], source, folder).words)
                }
                "word" | "string" | "raw_string" | "number" | "concatenation" => {
                    extras.words.push(*part)
                }
                _ => {
                    if self.statement(*part, source, &here, &[]).any != here {
                        self.unsure("`cd` beside a here-document");
                    }
                }
            }
        }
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

/// Whether `[ … ]` only looks at files and strings. Its arithmetic can run commands.
fn is_plain_test(text: &str) -> bool {
    let words: Vec<_> = text.split(' ').collect();
    let (["[", inside @ .., "]"] | ["[[", inside @ .., "]]"]) = &words[..] else { return false };
    let (["!", flag, operand] | [flag, operand]) = inside else { return false };
    let bare = operand.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(operand);
    ["-d", "-e", "-f", "-L", "-r", "-s", "-w", "-x"].contains(flag)
        && bare.chars().all(|c| c.is_alphanumeric() || "._-/~".contains(c))
}

/// The text of a here-document, if the shell ends it where the grammar does and fills in nothing.
fn plain_document(start: Node, end: Node, source: &str) -> Option<String> {
    let written = &source[start.byte_range()];
    let unquote = |quote| written.strip_prefix(quote)?.strip_suffix(quote);
    let name = unquote('\'').or_else(|| unquote('"')).unwrap_or(written);
    let (line, rest) = source.get(start.end_byte()..)?.split_once('\n')?;
    let body = rest.get(..(rest.len() + end.start_byte()).checked_sub(source.len())?)?;
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !line.contains(['\\', '`', '(', '<'])
        && (body.is_empty() || body.ends_with('\n'))
        && rest[body.len()..].lines().next() == Some(name)
        && body.lines().all(|line| line.trim_start_matches('\t') != name)
        && (name != written || !body.contains(['$', '`', '\\']));
    is_plain.then(|| body.into())
}
