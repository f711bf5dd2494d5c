//! Programs that only print: their arguments, facts about files, or the files that they are given.

use super::Run;
use crate::Act;
use crate::options::{Options, among};
use crate::word::Word;

/// No argument makes these open a file or run anything.
const INERT: &str = ": arch basename dirname echo false groups id locale logname nproc pwd seq sleep \
    sw_vers tr true tty type uname uptime whereis which whoami df free";

/// No argument makes these do more than look at names and facts. Each has its options with a value.
const LOOKERS: &[(&str, &str)] = &[
    ("ls", "-I --ignore --hide --sort --time-style"),
    ("stat", "-c --format --printf"),
    ("readlink realpath", "--relative-to --relative-base"),
];

/// No argument makes these do more than read.
const ONLY_READ: &str = "cat cmp comm cut expand fold head join nl od paste rev tac tail unexpand wc \
    b2sum cksum md5sum sha1sum sha256sum sha512sum";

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

const LISTER_VALUED: &str = "-e -E -I -L -t --exclude --extension --max-depth --type";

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
    if let Some(valued) = find(LOOKERS) {
        run.list(&Options::guess(args, valued).operands);
        return Some(());
    }
    if find(READERS).is_some() && args.iter().any(|word| word.known().is_none()) {
        read_operands(run, &Options::guess(args, "-o --output"));
        return among(ONLY_READ, name).then(|| run.walk.act(Act::ReadUnknown));
    }
    let options = Options::parse(args, if name == "sort" { "-o --output" } else { "" })?;
    let texts = || args.iter().map(|word| word.text.as_str());
    if let Some(active) = find(READERS) {
        read_operands(run, &options);
        options.values("-o --output").into_iter().for_each(|name| run.write(name));
        // Binutils read more arguments from `@FILE`.
        return (!options.has(active) && !texts().any(|it| it.starts_with('@'))).then_some(());
    }
    if let Some(active) = find(LISTERS) {
        let operands = Options::guess(args, LISTER_VALUED).operands;
        // The first operand of `fd` is a pattern.
        run.list(operands.get(usize::from(name.starts_with("fd"))..).unwrap_or_default());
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
        "lsb_release" | "getconf" => true,
        "printenv" | "set" if options.operands.is_empty() && (name != "set" || args.is_empty()) => {
            run.walk.show_variable("*");
            false
        }
        "printenv" => {
            options.operands.iter().for_each(|word| run.walk.show_variable(&word.text));
            texts().all(|it| among("HOME PATH PWD SHELL USER", it))
        }
        "set" => texts().all(|it| among("-e -u -x -o -eu -eo -euo -eux -euxo pipefail", it)),
        // A subscript, which `-v` and zsh's numeric formats evaluate, can run a command.
        "printf" | "test" | "[" => {
            let is_file_test = |it: &&[Word]| among("-d -e -f -L -r -s -w -x", &it[0].text);
            for pair in args.windows(2).filter(is_file_test).filter(|_| name != "printf") {
                run.list(&[&pair[1]]);
            }
            !texts().any(|it| it == "-v") && is_free_of_arithmetic(name, args)
        }
        _ => false,
    };
    is_harmless.then_some(())
}

/// An option's value is taken for a file too, unless it is a number that names none, as in `-n 20`.
fn read_operands(run: &mut Run, options: &Options) {
    for word in &options.operands {
        if word.text.parse::<u64>().is_err() || run.walk.files.exists(&run.folder.join(&word.text))
        {
            run.read(word);
        }
    }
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
