//! What a word of a command expands to.
//!
//! The grammar only says where a word is. Its text is read again here by the shell's own quoting
//! rules, so that a word which the grammar misreads comes out opaque and not wrong.

use std::path::Path;

use tree_sitter::Node;

use crate::glob::{self, Letter};
use crate::script::{Value, Walk, is_public};
use crate::{Act, Search};

/// The longest word, in bytes, that variables are filled into.
const MAX_FILLED: usize = 4_096;

/// An argument, after expansion.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Word {
    /// For a word that is not known, the part that is.
    pub text: String,
    pub kind: Kind,
    /// For a word that is not known, how many bytes of `text` come before the first unknown part.
    lead: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    #[default]
    Literal,
    /// One of several names that a pattern matched.
    Matched,
    /// One word, of unknown text.
    Quoted,
    /// Any number of words, of unknown text.
    Loose,
}

impl Word {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn unknown() -> Self {
        Self { kind: Kind::Loose, ..Self::default() }
    }

    pub fn known(&self) -> Option<&str> {
        matches!(self.kind, Kind::Literal | Kind::Matched).then_some(&self.text)
    }

    /// The text that the word surely starts with.
    pub fn start(&self) -> &str {
        self.known().or(self.text.get(..self.lead)).unwrap_or_default()
    }
}

/// A word with its quotes taken off and its variables filled in.
#[derive(Default)]
struct Spelling {
    letters: Vec<Letter>,
    kind: Kind,
    lead: usize,
}

impl Spelling {
    fn push(&mut self, text: &str, unquoted: bool) {
        self.letters.extend(text.chars().map(|c| (c, unquoted)));
    }

    fn push_unknown(&mut self, quoted: bool) {
        if self.kind == Kind::Literal {
            self.lead = glob::text(&self.letters).len();
        }
        self.kind = if quoted && self.kind != Kind::Loose { Kind::Quoted } else { Kind::Loose };
    }
}

impl Walk<'_> {
    /// The arguments that `node` becomes in `folder`. Its substitutions are walked on the way.
    pub(crate) fn words(&mut self, node: Node, source: &str, folder: &Path) -> Vec<Word> {
        if node.kind() == "process_substitution" {
            self.sequence(node, source, &[folder.to_owned()]);
            return vec![Word::new("/dev/stdin")];
        }
        let spelling = self.spell(node, source, folder);
        let words = spelling.and_then(|spelling| self.expand(spelling, folder));
        words.unwrap_or_else(|| vec![self.give_up(node, source, folder)])
    }

    /// The value that an assignment gives. Patterns and braces stay as they are in it.
    pub(crate) fn value(&mut self, node: Node, source: &str, folder: &Path) -> Word {
        let value = self.spell(node, source, folder).and_then(|mut spelling| {
            if spelling.kind != Kind::Literal {
                return Some(Word::unknown());
            }
            self.expand_home(&mut spelling.letters)?;
            // After a colon, these are expanded as they are at the start.
            let is_expanded = |pair: &[Letter]| matches!(pair, [(':', _), ('~' | '=', true)]);
            let letters = spelling.letters;
            (!letters.windows(2).any(is_expanded)).then(|| Word::new(glob::text(&letters)))
        });
        value.unwrap_or_else(|| self.give_up(node, source, folder))
    }

    fn give_up(&mut self, node: Node, source: &str, folder: &Path) -> Word {
        self.unsure("a word that the shell works out");
        self.salvage(node, source, &[folder.to_owned()]);
        Word::unknown()
    }

    fn spell(&mut self, node: Node, source: &str, folder: &Path) -> Option<Spelling> {
        let (mut at, end) = (node.start_byte(), node.end_byte());
        let (mut word, mut quoted) = (Spelling::default(), false);
        while let Some(c) = source.get(at..end)?.chars().next() {
            let rest = &source[at + c.len_utf8()..end];
            let start = std::mem::replace(&mut at, end - rest.len());
            match c {
                '"' => quoted = !quoted,
                '\'' if !quoted => {
                    let (inside, _) = rest.split_once('\'')?;
                    word.push(inside, false);
                    at += inside.len() + 1;
                }
                '\\' => match rest.chars().next()? {
                    '\n' => at += 1,
                    next if quoted && !"$`\"\\".contains(next) => word.push("\\", false),
                    next => {
                        word.letters.push((next, false));
                        at += next.len_utf8();
                    }
                },
                '$' if rest.starts_with('\'') && !quoted => {
                    at += 1 + escaped(&rest[1..], &mut word)?
                }
                '`' | '$' if c == '`' || rest.starts_with('(') => {
                    at = self.substitution(node, start, source, folder)?;
                    match source[start..at].trim_matches(['$', '(', ')', '`']) {
                        "pwd" => self.fill(&mut word, folder.to_str()?, quoted),
                        _ => word.push_unknown(quoted),
                    }
                }
                '$' if rest.is_empty()
                    || (quoted && rest.starts_with(['"', '|', ' ', '\\', ')'])) =>
                {
                    word.push("$", false);
                }
                '$' => at += self.variable(rest, folder, quoted, &mut word)?,
                ' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | '(' | ')' if !quoted => {
                    return None;
                }
                _ => word.letters.push((c, !quoted)),
            }
        }
        (!quoted).then_some(word)
    }

    /// Walks the substitution that opens at `start`, and returns where it ends.
    fn substitution(
        &mut self,
        word: Node,
        start: usize,
        source: &str,
        folder: &Path,
    ) -> Option<usize> {
        let found = word.descendant_for_byte_range(start, start + 1)?.parent()?;
        let text = source.get(start..found.end_byte())?;
        // Between backquotes, the shell reads escapes and quotes twice.
        let is_plain = match text.strip_prefix('`') {
            Some(inside) => inside.find(['\\', '`', '#']).map(|at| at + 1) == Some(inside.len()),
            None => !text.starts_with("$(("),
        };
        (found.kind() == "command_substitution" && is_plain).then_some(())?;
        self.sequence(found, source, &[folder.to_owned()]);
        Some(found.end_byte())
    }

    /// Fills in the variable that `text` starts with, and returns the length of its name.
    fn variable(
        &mut self,
        text: &str,
        folder: &Path,
        quoted: bool,
        word: &mut Spelling,
    ) -> Option<usize> {
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let (name, length) = match text.strip_prefix('{') {
            Some(inside) => inside.split_once('}').map(|(name, _)| (name, name.len() + 2))?,
            None if text.starts_with(['?', '$', '!']) => (&text[..1], 1),
            None => text.split(|c| !is_name(c)).next().map(|name| (name, name.len()))?,
        };
        // In zsh, a subscript or a modifier needs no braces.
        let after = &text[length..];
        let is_modified =
            after.strip_prefix(':').is_some_and(|it| it.starts_with(char::is_alphabetic));
        (!after.starts_with('[') && !is_modified).then_some(())?;
        match (name, self.variables.get(name)) {
            (_, Some(Value::Known(value))) => self.fill(word, value, quoted),
            (_, Some(Value::Unknown)) => word.push_unknown(quoted),
            ("HOME", None) => self.fill(word, self.files.home()?.to_str()?, quoted),
            ("PWD", None) => self.fill(word, folder.to_str()?, quoted),
            (_, None) if is_public(name) => word.push_unknown(quoted),
            _ if !name.is_empty() && name.chars().all(is_name) => {
                self.unsure("a variable whose value is not known");
                word.push_unknown(quoted);
            }
            _ => return None,
        }
        Some(length)
    }

    fn fill(&self, word: &mut Spelling, value: &str, quoted: bool) {
        let may_split = value.is_empty() || value.contains([' ', '\t', '\n', '*', '?', '[', '(']);
        // An assignment can double a value again and again.
        match (quoted || !may_split) && word.letters.len() + value.len() <= MAX_FILLED {
            true => word.push(value, false),
            false => word.push_unknown(false),
        }
    }

    fn expand(&mut self, spelling: Spelling, folder: &Path) -> Option<Vec<Word>> {
        let Spelling { letters, kind, lead } = spelling;
        if kind != Kind::Literal {
            let splits = glob::is_pattern(&letters) || letters.contains(&('{', true));
            let kind = if splits { Kind::Loose } else { kind };
            return Some(vec![Word { text: glob::text(&letters), kind, lead }]);
        }
        let (mut words, alternatives) = (Vec::new(), glob::braces(letters)?);
        self.budget = self.budget.checked_sub(alternatives.len())?;
        let is_list = alternatives.len() > 1;
        for mut letters in alternatives {
            (!is_list || !letters.is_empty()).then_some(())?;
            self.expand_home(&mut letters)?;
            let mut names = Vec::new();
            if glob::is_pattern(&letters) {
                names = glob::expand(&letters, folder, self.files, &mut self.budget)?;
                self.act(Act::Expand);
                self.descend(&letters, folder);
            }
            // A name that starts with a dash would be read as an option.
            (!names.iter().any(|name| name.starts_with('-'))).then_some(())?;
            let kind = if names.len() > 1 { Kind::Matched } else { Kind::Literal };
            words.extend(names.is_empty().then(|| Word::new(glob::text(&letters))));
            words.extend(names.into_iter().map(|text| Word { text, kind, lead: 0 }));
        }
        Some(words)
    }

    fn expand_home(&self, letters: &mut Vec<Letter>) -> Option<()> {
        match letters[..] {
            [('~', true)] | [('~', true), ('/', true), ..] => {
                let home = self.files.home()?.to_str()?;
                letters.splice(..1, home.chars().map(|c| (c, false)));
            }
            // Another user's home; and in zsh, the path of a program.
            [('~', true), ..] | [('=', true), ('a'..='z', _), ..] => return None,
            _ => {}
        }
        Some(())
    }

    /// Notes the folder that a pattern looks into. In zsh, `**` reaches every depth of it.
    fn descend(&mut self, pattern: &[Letter], folder: &Path) {
        let parts: Vec<_> = pattern.split(|letter| letter.0 == '/').collect();
        let fixed = parts.iter().take_while(|part| !glob::is_pattern(part));
        let root = folder.join(fixed.map(|part| glob::text(part) + "/").collect::<String>());
        if self.files.is_folder(&root) {
            self.act(Act::List(root.components().collect()));
        }
        if !pattern.windows(2).any(|pair| pair == [('*', true); 2]) {
            return;
        }
        let globs = parts.last().map(|name| glob::text(name)).filter(|name| !name.starts_with('!'));
        let (from, globs) = (folder.to_owned(), Vec::from_iter(globs));
        self.act(Act::Search(Search { root, from, ..Search::of_everything(true, globs) }));
    }
}

/// Reads the inside of `$'…'`, and returns its length with the closing quote.
fn escaped(text: &str, word: &mut Spelling) -> Option<usize> {
    let code = |digits: Option<&str>, radix| {
        let code = u8::from_str_radix(digits.filter(|it| !it.starts_with('+'))?, radix).ok()?;
        (1..128).contains(&code).then_some((char::from(code), 4))
    };
    let mut at = 0;
    loop {
        let rest = &text[at..];
        let (meant, length) = match rest.as_bytes() {
            [b'\'', ..] => return Some(at + 1),
            [b'\\', b'n', ..] => ('\n', 2),
            [b'\\', b'r', ..] => ('\r', 2),
            [b'\\', b't', ..] => ('\t', 2),
            [b'\\', b'x', ..] => code(rest.get(2..4), 16)?,
            [b'\\', ..] => code(rest.get(1..4), 8)?,
            _ => rest.chars().next().map(|c| (c, c.len_utf8()))?,
        };
        word.letters.push((meant, false));
        at += length;
    }
}
