//! Programs that only print: their arguments, facts about files, or the files that they are given.

use super::Run;
use crate::options::{Options, among};
use crate::word::Word;

/// No argument makes these open a file or run anything.
const INERT: &str = ": arch basename dirname echo false groups id locale logname ls nproc pwd readlink \
    realpath seq sleep stat sw_vers tr true tty type uname uptime whereis which whoami df free";

/// Programs that show what is in their operands, with the options that make them do more.
const READERS: &[(&str, &str)] = &[
    ("cat cmp column comm cut expand fmt fold head join nl od paste rev tac tail unexpand", ""),
    ("b2sum cksum md5 md5sum sha1sum sha256sum sha512sum shasum", "-c --check"),
    ("base32 base64", "-o -i --output --input"),
    (
        "file",
        "-C -m -f -z -Z --compile --magic-file --files-from --uncompress --uncompress-noreport",
    ),
    ("hexdump", "-f --format-file"),
    (
        "sort",
        "-o -T --output --temporary-directory --compress-program --files0-from --random-source",
    ),
    ("strings", ""),
    ("wc", "--files0-from"),
];

/// Programs that show names and sizes, with the options that make them do more.
const LISTERS: &[(&str, &str)] = &[
    ("du", "-X --files0-from --exclude-from"),
    ("tree", "-o -R -H --fromfile --fromtabfile --gitfile --infofile --hintro --houtro --info"),
    ("fd fdfind", "-x -X -l --exec --exec-batch --list-details --ignore-file"),
];

/// Programs that load nothing from the project just to say their version. Those that pick a
/// toolchain by a file there, as `cargo`, `go`, `npm` and `yarn` do, are left out.
const VERSIONED: &str = "awk bash cc clang cmake curl docker g++ gcc grep java jq make node perl \
    python python3 rg ruby sed";

pub(super) fn read(run: &mut Run, name: &str, args: &[Word]) -> Option<()> {
    let find =
        |table: &[(&str, &'static str)]| table.iter().find(|it| among(it.0, name)).map(|it| it.1);
    if among(INERT, name) || is_version(name, args) {
        return Some(());
    }
    let options = Options::parse(args, if name == "sort" { "-o --output" } else { "" })?;
    let texts = || args.iter().map(|word| word.text.as_str());
    if let Some(active) = find(READERS) {
        options.operands.iter().for_each(|word| run.read(word));
        options.values("-o --output").into_iter().for_each(|name| run.write(name));
        // Binutils read more arguments from `@FILE`.
        return (!options.has(active) && !texts().any(|it| it.starts_with('@'))).then_some(());
    }
    if let Some(active) = find(LISTERS) {
        return (!options.has(active)).then_some(());
    }
    let is_harmless = match name {
        // A second operand is written to.
        "uniq" | "xxd" => {
            let options =
                Options::parse(args, if name == "xxd" { "-c -g -l -s" } else { "-f -s -w" })?;
            options.operands.iter().for_each(|word| run.read(word));
            options.operands.len() <= 1
        }
        "date" => {
            options.only(&["-u -I -R --utc"])
                && options.operands.iter().all(|it| it.text.starts_with('+'))
        }
        "hostname" | "lscpu" => args.is_empty(),
        // Its `e` shows each process's variables.
        "ps" => args.len() <= 1 && texts().all(|it| among("aux ax -A -ef", it)),
        "lsb_release" | "getconf" => true,
        "printenv" => !args.is_empty() && texts().all(|it| among("HOME PATH PWD SHELL USER", it)),
        "set" => {
            !args.is_empty()
                && texts().all(|it| among("-e -u -x -o -eu -eo -euo -eux -euxo pipefail", it))
        }
        // A subscript, which `-v` and zsh's numeric formats evaluate, can run a command.
        "printf" | "test" | "[" => {
            !texts().any(|it| it == "-v") && is_free_of_arithmetic(name, args)
        }
        _ => false,
    };
    is_harmless.then_some(())
}

fn is_version(name: &str, args: &[Word]) -> bool {
    let flag = match args {
        [only] => only.known(),
        _ => None,
    };
    match (name, flag) {
        ("python" | "python3", Some("-V")) | ("node", Some("-v")) => true,
        _ => flag == Some("--version") && among(VERSIONED, name),
    }
}

fn is_free_of_arithmetic(name: &str, args: &[Word]) -> bool {
    let Some((format, rest)) = args.split_first() else { return true };
    let is_text = |part: &str| {
        part.trim_start_matches(|c: char| c.is_ascii_digit() || "-.".contains(c)).starts_with('s')
    };
    match name {
        "printf" if format.text.starts_with("-v") => false,
        "printf" if format.text.split('%').skip(1).all(is_text) => true,
        "printf" => rest.iter().all(|word| word.text.parse::<i64>().is_ok()),
        _ => !args
            .iter()
            .any(|word| word.text.contains(['[', '='].as_slice()) && word.text.len() > 2),
    }
}
