//! Reads the formats that assign values to names: dotenv, shell, INI, properties, TOML, JSON, YAML.
//!
//! A value belongs to the last name before it, and names nest by sections, brackets and
//! indentation. Of a shell script, only assignments and direnv's common commands are understood.

use super::cursor::{Cursor, is_line_end, quoted};
use super::{Form, Syntax};
use crate::among;
use crate::secrets::value::{is_random, words};
use crate::settings::{plain, span_in};

const LONGEST_KEY: usize = 256;
const DECLARATIONS: &[&str] = &["export ", "readonly ", "local ", "declare -x "];
const DIRENV_COMMANDS: &str = "use layout dotenv dotenv_if_exists source source_env \
    source_env_if_exists source_up source_up_if_exists PATH_add watch_file strict_env unset";

/// A name that later values may belong to.
struct Scope<'a> {
    name: &'a str,
    end: End,
}

/// What ends a scope.
#[derive(Clone, Copy, PartialEq)]
enum End {
    NextSection,
    ClosingBracket,
    Comma,
    /// A line that is indented this far or less.
    Indent(usize),
}

struct Reader<'a, 'c> {
    cursor: &'c mut Cursor<'a>,
    syntax: Syntax,
    scopes: Vec<Scope<'a>>,
    open_brackets: usize,
    /// How far the current line is indented, with the dashes of a YAML list.
    indent: usize,
}

pub(super) fn read(cursor: &mut Cursor, syntax: Syntax) {
    let mut reader = Reader { cursor, syntax, scopes: Vec::new(), open_brackets: 0, indent: 0 };
    let mut is_first = true;
    loop {
        let gap = reader.cursor.skip_whitespace();
        if reader.cursor.rest.is_empty() {
            return;
        }
        let starts_line = std::mem::take(&mut is_first) || gap.contains(is_line_end);
        if reader.comment() {
            continue;
        }
        if starts_line && reader.open_brackets == 0 && syntax != Syntax::Json {
            reader.line(gap.rsplit(is_line_end).next().map_or(0, str::len));
        } else if !reader.bracket() {
            reader.member();
        }
    }
}

impl<'a> Reader<'a, '_> {
    fn comment(&mut self) -> bool {
        let markers: &[&str] = match self.syntax {
            Syntax::Ini => &["#", ";", "!"],
            Syntax::Json => &["#", "//"],
            _ => &["#"],
        };
        let is_comment = markers.iter().any(|marker| self.cursor.eat(marker));
        if is_comment {
            let line = self.cursor.take_line();
            self.cursor.record_unnamed(Form::Comment, line);
        }
        is_comment
    }

    /// Reads the start of a line that is outside any bracket.
    fn line(&mut self, indent: usize) {
        self.indent = indent;
        let mut is_item = false;
        while self.syntax == Syntax::Yaml && self.eat_word("-") {
            self.indent += 1 + self.cursor.skip_blanks().len();
            is_item = true;
        }
        let indent = self.indent;
        while self.scopes.pop_if(|s| matches!(s.end, End::Indent(own) if own >= indent)).is_some() {
        }
        let is_marker =
            self.syntax == Syntax::Yaml && (self.eat_word("---") || self.eat_word("..."));
        if is_marker || self.section() {
            return;
        }
        if let Some(name) = self.key() {
            self.scopes.push(Scope { name, end: End::Indent(indent) });
            return self.value();
        }
        let continues = self.syntax != Syntax::Shell
            && self.scopes.last().is_some_and(|scope| matches!(scope.end, End::Indent(_)));
        let first_word = self.cursor.rest.split(char::is_whitespace).next().unwrap_or_default();
        let is_flow = self.syntax == Syntax::Yaml && first_word.starts_with(['{', '[']);
        if is_item || continues || is_flow || first_word.contains("://") {
            // The lines of a block in a list are indented as far as the item itself.
            self.indent -= usize::from(is_item);
            self.value();
        } else {
            let line = self.cursor.take_line();
            self.cursor.record_unnamed(Form::Unknown, line);
        }
    }

    /// `[name]` or `[[name]]`.
    fn section(&mut self) -> bool {
        let rest = self.cursor.rest;
        let has_sections = matches!(self.syntax, Syntax::Ini | Syntax::Toml);
        if !has_sections || !rest.starts_with('[') {
            return false;
        }
        let line = ahead(rest).split(is_line_end).next().unwrap_or_default();
        let Some((name, _)) = line.split_once(']') else { return false };
        self.cursor.take(name.len());
        self.cursor.take_until(|c| c != ']');
        self.scopes = vec![Scope { name: name.trim_matches(['[', ' ']), end: End::NextSection }];
        true
    }

    /// Reads a bracket or a comma, in the formats that have them.
    fn bracket(&mut self) -> bool {
        if !matches!(self.syntax, Syntax::Json | Syntax::Toml | Syntax::Yaml) {
            return false;
        }
        if self.cursor.eat("{") || self.cursor.eat("[") {
            // The items of a list take the name of the list.
            let name = self.scopes.last().map_or("", |scope| scope.name);
            self.scopes.push(Scope { name, end: End::ClosingBracket });
            self.open_brackets += 1;
        } else if self.open_brackets > 0 && (self.cursor.eat("}") || self.cursor.eat("]")) {
            while self.scopes.pop().is_some_and(|scope| scope.end != End::ClosingBracket) {}
            self.open_brackets -= 1;
        } else if self.open_brackets > 0 && self.cursor.eat(",") {
            self.scopes.pop_if(|scope| scope.end == End::Comma);
        } else {
            return false;
        }
        true
    }

    /// Reads an item between brackets, or what is left of a line after its value.
    fn member(&mut self) {
        if self.open_brackets == 0 && self.syntax != Syntax::Json {
            let line = self.cursor.take_line();
            return self.cursor.record_unnamed(Form::Unknown, line);
        }
        if let Some(name) = self.key() {
            self.scopes.push(Scope { name, end: End::Comma });
        }
        self.value();
    }

    /// Takes a name and the sign after it, if they are here.
    fn key(&mut self) -> Option<&'a str> {
        let whole = ahead(self.cursor.rest);
        let text = DECLARATIONS.iter().find_map(|word| whole.strip_prefix(word)).unwrap_or(whole);
        let first_word = text.split(char::is_whitespace).next().unwrap_or_default();
        let is_command = self.syntax == Syntax::Shell && among(DIRENV_COMMANDS, first_word);
        let (name, after) = if is_command {
            text.split_at(first_word.len())
        } else if self.syntax == Syntax::Spaced {
            let bare = || text.split_at(first_word.find('=').unwrap_or(first_word.len()));
            let (name, after) = quoted(text).unwrap_or_else(bare);
            (!is_random(name) && !name.is_empty()).then_some(())?;
            (name, after.strip_prefix('=').unwrap_or(after))
        } else if let Some((name, after)) = quoted(text) {
            let after =
                after.trim_start_matches(|c: char| c.is_alphanumeric() || "._-".contains(c));
            let after = if self.syntax == Syntax::Json { after.trim_start() } else { after };
            (name, after.trim_start_matches([' ', '\t']).strip_prefix([':', '='])?)
        } else {
            self.bare_key(text)?
        };
        self.cursor.take(span_in(whole, after).start);
        Some(name)
    }

    /// The name without quotes that `text` starts with, and what follows its sign.
    fn bare_key(&self, text: &'a str) -> Option<(&'a str, &'a str)> {
        // A string that is too long for a key may have an equals sign inside.
        (!text.starts_with(['"', '\''])).then_some(())?;
        let is_sign = |(at, c): &(usize, char)| match c {
            '=' => self.syntax != Syntax::Yaml,
            ':' => text[at + 1..].chars().next().is_none_or(char::is_whitespace),
            _ => false,
        };
        let allows = |c: char| {
            c.is_alphanumeric()
                || "_-.@/:=<+ \t".contains(c)
                || (self.syntax == Syntax::Toml && "\"'()".contains(c))
                || (self.syntax == Syntax::Ini && "[]".contains(c))
        };
        let (at, sign) = text.char_indices().take_while(|(_, c)| allows(*c)).find(is_sign)?;
        let (name, after) = (text[..at].trim_end(), &text[at + 1..]);
        // A line of base64 ends with an equals sign too.
        let is_padding = sign == '='
            && after.chars().next().is_none_or(|c| c == '=' || is_line_end(c))
            && name.contains(char::is_lowercase)
            && words(name).iter().any(|word| word.len() == 1 || word.len() > 15);
        let is_noise = !name.starts_with("//") && name.len() >= 16 && is_random(name);
        let is_url = name.contains("://") && (sign == '=' || name.contains('@'));
        let is_command = self.syntax == Syntax::Shell && name.contains([' ', '\t', ':']);
        let is_key = !(name.is_empty() || is_padding || is_noise || is_url || is_command);
        is_key.then_some((name, after))
    }

    /// Reads the value of the innermost scope, if it starts on this line.
    fn value(&mut self) {
        let mut is_spaced = !self.cursor.skip_blanks().is_empty();
        while self.syntax == Syntax::Yaml && self.eat_yaml_label() {
            is_spaced = !self.cursor.skip_blanks().is_empty();
        }
        let has_comments = self.syntax != Syntax::Ini && (is_spaced || self.syntax == Syntax::Toml);
        if (has_comments && self.comment()) || self.bracket() {
            return;
        }
        let (form, value) = self.block().or_else(|| self.string()).unwrap_or_else(|| self.bare());
        let mut names = self.scopes.iter().rev().map(|scope| scope.name);
        self.cursor.record(form, names.next().unwrap_or_default(), names, value);
    }

    /// A string in quotes. If more is joined to it, as a shell allows, all of that is the value.
    fn string(&mut self) -> Option<(Form, &'a str)> {
        let start = self.cursor.rest;
        let inside = self.cursor.take_quoted()?;
        let after = self.cursor.rest.trim_start_matches([' ', '\t']);
        let is_joined = after.len() == self.cursor.rest.len() && self.syntax != Syntax::Toml;
        let ends = after.chars().next().is_none_or(|c| is_line_end(c) || (c == '#' && !is_joined));
        if ends || self.open_brackets > 0 {
            return Some((Form::Quoted, inside));
        }
        self.cursor.take_line();
        Some((Form::Bare, start[..start.len() - self.cursor.rest.len()].trim_end()))
    }

    /// A value without quotes. A backslash at the end of a line continues it.
    fn bare(&mut self) -> (Form, &'a str) {
        let rest = self.cursor.rest;
        let continues = matches!(self.syntax, Syntax::Shell | Syntax::Ini);
        let end = rest.char_indices().find(|&(at, c)| match c {
            '\r' | '\n' => {
                let line = &rest[..at];
                let line = line.strip_suffix('\r').filter(|_| c == '\n').unwrap_or(line);
                !(continues && line.ends_with('\\'))
            }
            '#' if self.syntax == Syntax::Toml => true,
            '#' => self.syntax != Syntax::Ini && rest[..at].ends_with([' ', '\t']),
            ',' | ']' | '}' => self.open_brackets > 0,
            _ => false,
        });
        (Form::Bare, self.cursor.take(end.map_or(rest.len(), |(at, _)| at)).trim_end())
    }

    /// The indented lines after YAML's `|` or `>`.
    fn block(&mut self) -> Option<(Form, &'a str)> {
        (self.syntax == Syntax::Yaml && self.open_brackets == 0).then_some(())?;
        let header = self.cursor.rest.strip_prefix(['|', '>'])?;
        let after = header.trim_start_matches(|c: char| c.is_ascii_digit() || "+- \t".contains(c));
        after.starts_with(['\r', '\n', '#']).then_some(())?;
        self.cursor.rest = after;
        self.comment();
        let is_inside = |line: &&str| {
            line.trim().is_empty() || line.len() - line.trim_start().len() > self.indent
        };
        let lines = self.cursor.rest.split_inclusive(is_line_end).take_while(is_inside);
        let length = self.cursor.rest[..lines.map(str::len).sum()].trim_end().len();
        Some((Form::Quoted, self.cursor.take(length).trim_start()))
    }

    /// Steps over an anchor, an alias or a tag: `&base`, `*base`, `!!str`.
    fn eat_yaml_label(&mut self) -> bool {
        let word =
            ahead(self.cursor.rest).split(|c: char| c.is_whitespace() || ",]}".contains(c)).next();
        let word = word.unwrap_or_default();
        let label = word.trim_start_matches(['&', '*', '!']);
        let is_label = label.len() < word.len() && !label.is_empty() && plain::is_word(label);
        is_label && self.cursor.eat(word)
    }

    fn eat_word(&mut self, word: &str) -> bool {
        let after = self.cursor.rest.strip_prefix(word);
        after.is_some_and(|after| after.chars().next().is_none_or(char::is_whitespace))
            && self.cursor.eat(word)
    }
}

/// As much of `text` as a key can fill. Looking no further keeps the time linear.
fn ahead(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_KEY)]
}
