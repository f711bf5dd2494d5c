//! Programs that run another command: shells, `env`, `timeout`, `xargs`, `sudo` and their kin.

use super::Run;
use crate::Outside;
use crate::options::{among, texts};
use crate::word::Word;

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
    ("sudo", "-u -g -p"),
    ("timeout", "-k -s --kill-after --signal"),
    ("watch", "-n"),
    ("xargs", "-a -d -E -I -L -n -P -s"),
];

pub(super) fn read(run: &mut Run, name: &str, args: &[Word]) -> Option<()> {
    let first = args.first().and_then(Word::known).unwrap_or_default();
    match name {
        "env" => environment(run, args),
        "command" if matches!(first, "-v" | "-V") => Some(()),
        "command" | "time" if !first.starts_with('-') => wrapped(run, args),
        "timeout" if first.starts_with(|c: char| c.is_ascii_digit()) => wrapped(run, &args[1..]),
        _ if among(SHELLS, name) => shell(run, args),
        _ => wrapper(run, name, WRAPPERS.iter().find(|it| it.0 == name)?.1, args),
    }
}

/// Notes that the variable `name` is set for the command.
pub(super) fn set(run: &mut Run, name: &str, value: Option<&str>) {
    let is_cosmetic = value.is_some_and(|value| {
        (among(COSMETIC, name) && !value.contains('/'))
            || (among("PAGER GIT_PAGER", name) && value == "cat")
    });
    if !is_cosmetic {
        run.walk.unsure("a variable that is set for a command");
        run.is_altered = true;
    }
}

fn wrapped(run: &mut Run, words: &[Word]) -> Option<()> {
    (!words.is_empty()).then(|| run.nested(words))
}

fn wrapper(run: &mut Run, name: &str, valued: &str, all: &[Word]) -> Option<()> {
    let mut args = all;
    while let Some(flag) = args.first().map(|word| &word.text).filter(|it| it.starts_with('-')) {
        args = args.get(1 + usize::from(among(valued, flag))..)?;
    }
    // With these options, `xargs` does nothing but add words to the end of its command.
    let only_adds = |flag: &&str| {
        among("-0 -r -n --null --no-run-if-empty", flag)
            || flag.trim_start_matches("-n").parse::<u32>().is_ok()
    };
    let flags = texts(&all[..all.len() - args.len()]);
    match name {
        // To ask whether `sudo` works needs nothing: in a sandbox, the answer is no.
        "sudo" | "doas" if args.iter().any(|word| word.text != "true") => {
            run.outside(Outside::System, None);
        }
        "xargs" if flags.is_some_and(|flags| flags.iter().all(only_adds)) => {}
        _ => run.opaque(None),
    }
    run.is_altered = true;
    let args = args.get(usize::from(name == "timeout")..)?;
    let from_input = (name == "xargs" && !args.is_empty()).then(Word::unknown);
    wrapped(run, &args.iter().cloned().chain(from_input).collect::<Vec<_>>())
}

/// `env`. With no command, it prints every variable.
fn environment(run: &mut Run, mut args: &[Word]) -> Option<()> {
    let is_setting =
        |word: &&Word| word.known().is_none_or(|text| text.contains('=') || text.starts_with('-'));
    while let Some(word) = args.first().filter(is_setting) {
        let setting = word.known().and_then(|it| it.split_once('='));
        set(run, setting.map_or("", |it| it.0), setting.map(|it| it.1));
        args = args.get(1 + usize::from(among("-u --unset -C", &word.text))..)?;
    }
    if args.is_empty() {
        run.walk.show_variable("*");
    }
    wrapped(run, args)
}

/// Only `-c` with known text can be read. Any other shell takes its commands from a file, or from
/// later input that fires no hook.
fn shell(run: &mut Run, args: &[Word]) -> Option<()> {
    let at = args.iter().position(|word| !word.text.starts_with('-')).unwrap_or(args.len());
    let flags: String = args[..at].iter().map(|word| word.text.replacen('-', "", 1)).collect();
    if !flags.contains('c') {
        run.script(run.input.filter(|_| !flags.contains('n'))?);
        return None;
    }
    let script = args.get(at)?.known()?;
    run.script(script);
    // Other shells read `$'…'` and `&>` differently.
    let is_read_alike =
        among("bash zsh", &run.name) || !["$'", "&>", "[["].iter().any(|it| script.contains(it));
    let is_plain = flags.chars().all(|flag| "celux".contains(flag)) && texts(args).is_some();
    (is_plain && is_read_alike && args.len() == at + 1).then_some(())
}
