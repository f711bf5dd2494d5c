//! Redirections and here-documents: the files that they open, and the input that they give.

use std::path::Path;

use tree_sitter::Node;

use super::{Walk, named};
use crate::Act;
use crate::address::Address;

/// What a statement's redirections add to its command.
#[derive(Default)]
pub(super) struct Extras<'t> {
    /// The grammar takes the words after a redirection for part of it.
    pub words: Vec<Node<'t>>,
    pub input: Option<String>,
    /// Whether the standard output goes to a file.
    pub is_captured: bool,
}

impl Walk<'_> {
    pub(super) fn redirect<'t>(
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
                    let name = &source[target.byte_range()];
                    extras.is_captured |= matches!(operator, ">" | ">>" | "1>" | "&>" | "&>>")
                        && (name == "/dev/null" || !name.starts_with("/dev/"));
                    self.note_variables(*target, source, false);
                    // `{name}>file` sets a variable.
                    if source[..node.start_byte()].ends_with('}') {
                        self.unsure("an unusual redirection");
                    }
                    self.open(
                        operator.trim_start_matches(char::is_numeric),
                        *target,
                        source,
                        folder,
                    );
                    extras.words.extend(rest);
                }
                ("herestring_redirect", [text]) => {
                    self.note_variables(*text, source, false);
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
                    self.connect(name);
                }
                (_, Some("/dev/tty")) => self.unsure("a redirection to the terminal"),
                ("<", Some(name)) => self.act(Act::Read(folder.join(name))),
                (">" | ">>" | ">|" | "&>" | "&>>" | ">&", Some(name)) => {
                    self.act(Act::Write(folder.join(name)));
                }
                _ => self.unsure("a redirection to a file that is not known"),
            }
        }
    }

    fn connect(&mut self, name: &str) {
        let step = self.syntax("a redirection to a socket");
        let parts = name.strip_prefix("/dev/tcp/").and_then(|rest| rest.split_once('/'));
        self.act(match parts.and_then(|(host, port)| Address::new(host, port.parse().ok()?)) {
            Some(Address { host, port }) => Act::Site { host, port, step },
            None => Act::Opaque(step),
        });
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
                    let inner = self.redirect(&[*part], source, folder);
                    extras.words.extend(inner.words);
                    extras.is_captured |= inner.is_captured;
                }
                "word" | "string" | "raw_string" | "number" | "concatenation" => {
                    extras.words.push(*part)
                }
                _ => {
                    // This is walked as if all that stands before the command had succeeded.
                    let before =
                        source[..part.start_byte()].rsplit("<<").next().unwrap_or_default();
                    if before.contains("||") || source[part.byte_range()].contains("||") {
                        self.unsure("`||` beside a here-document");
                    }
                    // It is also walked before the command itself, which must not see what it sets.
                    let mark = self.variables.mark();
                    if self.statement(*part, source, &here, &[]).any != here {
                        self.unsure("`cd` beside a here-document");
                    }
                    self.variables.doubt_since(mark);
                }
            }
        }
    }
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
