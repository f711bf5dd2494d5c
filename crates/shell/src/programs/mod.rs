//! What each known program does with its arguments.
//!
//! Each function here returns `None` when it cannot tell, which makes the command opaque.

mod filters;
mod git;
mod outside;
mod readers;
mod search;
mod writers;

use std::path::{Path, PathBuf};

use crate::options::among;
use crate::script::Walk;
use crate::word::{Kind, Word};
use crate::{Act, Need, Step, patch};

const SYSTEM_FOLDERS: &[&str] = &["/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin"];
const SHELLS: &str = "sh bash zsh dash ksh ash";
/// Variables that change only how output looks.
const COSMETIC: &str = "LANG LC_ALL LC_COLLATE LC_CTYPE TZ COLUMNS NO_COLOR CI GIT_OPTIONAL_LOCKS";
/// Programs that run the command in their arguments, with their options that take a value.
const WRAPPERS: &[(&str, &str)] = &[
    ("builtin", ""),
    ("busybox", ""),
    ("doas", "-u"),
    ("exec", "-a"),
    ("nice", "-n"),
    ("nohup", ""),
    ("setsid", ""),
    ("stdbuf", "-i -o -e"),
    ("sudo", "-u -g"),
    ("watch", "-n"),
    ("xargs", "-a -d -E -I -L -n -P -s"),
];

/// One program's run.
pub(crate) struct Run<'w, 'f> {
    walk: &'w mut Walk<'f>,
    folder: PathBuf,
    /// The here-document on its standard input.
    input: Option<&'w str>,
    name: String,
    /// Whether something around it, such as a variable, may change what its words mean.
    is_altered: bool,
}

impl<'w, 'f> Run<'w, 'f> {
    pub fn new(walk: &'w mut Walk<'f>, folder: &Path, input: Option<&'w str>) -> Self {
        Self { walk, folder: folder.to_owned(), input, name: String::new(), is_altered: false }
    }

    fn read(&mut self, word: &Word) {
        let path = self.folder.join(&word.text);
        match word.kind {
            _ if word.text == "-" => {}
            Kind::Matched => self.walk.act(Act::Sweep(path)),
            _ => self.walk.act(Act::Read(path)),
        }
    }

    fn write(&mut self, name: &str) {
        self.walk.act(Act::Write(self.folder.join(name)));
    }

    fn step(&self, prefix: Option<String>) -> Step {
        Step { what: self.name.clone(), prefix: prefix.filter(|_| !self.is_altered) }
    }

    fn opaque(&mut self, prefix: Option<String>) {
        self.walk.act(Act::Opaque(self.step(prefix)));
    }

    fn outside(&mut self, need: Need, prefix: Option<String>) {
        self.walk.act(Act::Outside(need, self.step(prefix)));
    }

    /// Notes the files that `words` may name, as `FILE`, `@FILE`, `name=FILE` or `-xFILE`.
    fn mention(&mut self, words: &[Word]) {
        for text in words.iter().filter_map(Word::known).filter(|text| text.len() < 4_096) {
            let attached = text.strip_prefix('-').and_then(|it| it.get(1..));
            let named = text.rsplit(['=', '@', '<']).next();
            let names = [Some(text), named, attached, text.strip_prefix("file://")];
            for path in names.into_iter().flatten().map(|name| self.folder.join(name)) {
                if path != self.folder && self.walk.files.exists(&path) {
                    self.walk.act(Act::Mention(path));
                }
            }
        }
    }

    /// Reads a command that this one runs.
    fn nested(&mut self, words: &[Word]) {
        let (folder, input, is_altered) = (&self.folder, self.input, self.is_altered);
        self.walk
            .deeper(|walk| run(&mut Run { is_altered, ..Run::new(walk, folder, input) }, words));
    }

    fn script(&mut self, text: &str) {
        // A new shell has none of this one's variables.
        let (outer, here) = (std::mem::take(&mut self.walk.variables), [self.folder.clone()]);
        self.walk.deeper(|walk| walk.script(text, &here));
        self.walk.variables = outer;
    }
}

/// Notes what the command `words` does.
pub(crate) fn run(run: &mut Run, words: &[Word]) {
    let Some((program, args)) = words.split_first() else { return };
    let Some(written) = program.known() else {
        return run.walk.unsure("a program whose name is not known");
    };
    let (folder, name) = written.rsplit_once('/').map_or((None, written), |it| (Some(it.0), it.1));
    run.name = name.into();
    if folder.is_some_and(|folder| !SYSTEM_FOLDERS.contains(&folder)) && name != "parchin" {
        run.name = written.into();
        run.opaque(outside::prefix(written, args));
        run.is_altered = true;
    }
    if known(run, name, args).is_none() {
        run.mention(args);
        run.opaque(outside::prefix(name, args));
    }
}

fn known(run: &mut Run, name: &str, args: &[Word]) -> Option<()> {
    let first = args.first().and_then(Word::known).unwrap_or_default();
    match name {
        "git" => git::read(run, args),
        "grep" | "egrep" | "fgrep" => search::grep(run, args),
        "rg" => search::ripgrep(run, args),
        "find" => search::find(run, args),
        "diff" => search::diff(run, args),
        "sed" => filters::sed(run, args),
        "awk" | "gawk" | "mawk" => filters::awk(run, args),
        "jq" => filters::jq(run, args),
        "parchin" => own(run, args),
        "env" => environment(run, args),
        "command" if matches!(first, "-v" | "-V") => Some(()),
        "command" | "time" if !first.starts_with('-') => wrapped(run, args),
        "timeout" if first.starts_with(|c: char| c.is_ascii_digit()) => wrapped(run, &args[1..]),
        "eval" => {
            run.script(&args.iter().map(Word::known).collect::<Option<Vec<_>>>()?.join(" "));
            None
        }
        "source" | "." => {
            run.read(args.first().filter(|word| word.known().is_some())?);
            None
        }
        "apply_patch" | "applypatch" => {
            let acts = patch::analyse(run.input.or_else(|| args.first()?.known())?, &run.folder);
            (!acts.is_empty()).then_some(())?;
            acts.into_iter().chain([Act::Patch]).for_each(|act| run.walk.act(act));
            Some(())
        }
        _ if among(SHELLS, name) => shell(run, args),
        _ => match WRAPPERS.iter().find(|wrapper| wrapper.0 == name) {
            Some((_, valued)) => wrapper(run, name, valued, args),
            None => readers::read(run, name, args)
                .or_else(|| writers::read(run, name, args))
                .or_else(|| outside::read(run, name, args)),
        },
    }
}

fn wrapped(run: &mut Run, words: &[Word]) -> Option<()> {
    (!words.is_empty()).then(|| run.nested(words))
}

fn wrapper(run: &mut Run, name: &str, valued: &str, mut args: &[Word]) -> Option<()> {
    while let Some(flag) = args.first().map(|word| &word.text).filter(|it| it.starts_with('-')) {
        args = args.get(1 + usize::from(among(valued, flag))..)?;
    }
    match name {
        "sudo" | "doas" => run.outside(Need::Machine, None),
        _ => run.opaque(None),
    }
    run.is_altered = true;
    let from_input = (name == "xargs" && !args.is_empty()).then(Word::unknown);
    wrapped(run, &args.iter().cloned().chain(from_input).collect::<Vec<_>>())
}

/// `env`, and the assignments before a command. Alone, it prints every variable.
fn environment(run: &mut Run, mut args: &[Word]) -> Option<()> {
    while let Some(word) =
        args.first().filter(|it| it.text.contains('=') || it.text.starts_with('-'))
    {
        let is_cosmetic =
            word.known().and_then(|it| it.split_once('=')).is_some_and(|(name, value)| {
                (among(COSMETIC, name) && !value.contains('/'))
                    || (among("PAGER GIT_PAGER", name) && value == "cat")
            });
        if !is_cosmetic {
            run.walk.unsure("a variable that is set for a command");
            run.is_altered = true;
        }
        args = args.get(1 + usize::from(among("-u --unset -C", &word.text))..)?;
    }
    wrapped(run, args)
}

/// Only `-c` with known text can be read. Any other shell takes its commands from a file, or from
/// later input that fires no hook.
fn shell(run: &mut Run, args: &[Word]) -> Option<()> {
    let at = args.iter().position(|word| !word.text.starts_with('-')).unwrap_or(args.len());
    let flags: String = args[..at].iter().map(|word| word.text.replacen('-', "", 1)).collect();
    if !flags.contains('c') {
        run.script(run.input?);
        return None;
    }
    run.script(args.get(at)?.known()?);
    let is_plain = flags.chars().all(|flag| "celux".contains(flag))
        && args.iter().all(|word| word.known().is_some())
        // Other shells read `$'…'` and `&>` differently.
        && (among("bash zsh", &run.name) || !["$'", "&>", "[["].iter().any(|it| args[at].text.contains(it)));
    (is_plain && args.len() == at + 1).then_some(())
}

/// parchin's own commands. Only those that report are for an agent.
fn own(run: &mut Run, args: &[Word]) -> Option<()> {
    let word = |index: usize| args.get(index).map_or(Some(""), Word::known);
    match (word(0), word(1)) {
        (Some("" | "help" | "-h" | "--help" | "-V" | "--version" | "scan"), _)
        | (Some("policy"), Some("check" | "schema" | "test")) => return None,
        (Some("log"), _) if args.iter().any(|arg| arg.known() == Some("prune")) => {
            run.walk.act(Act::Operator);
        }
        (Some(name @ ("approvals" | "doctor" | "log" | "cost")), _) => {
            run.mention(args);
            run.outside(Need::Machine, Some(format!("parchin {name}")));
        }
        _ => run.walk.act(Act::Operator),
    }
    Some(())
}
