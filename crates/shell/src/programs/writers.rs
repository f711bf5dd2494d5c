//! Programs that change files. Their targets are noted so that they can be judged. Most stay opaque
//! as well, since a link or a move changes what later paths lead to.

use std::path::Path;

use super::Run;
use crate::options::{Options, among};
use crate::word::Word;
use crate::{Act, Search};

pub(super) fn read(run: &mut Run, name: &str, args: &[Word]) -> Option<()> {
    let is_complete = args.iter().all(|word| word.known().is_some());
    let known: Vec<_> = args.iter().filter(|word| word.known().is_some()).cloned().collect();
    let valued = match name {
        "cp" | "mv" | "ln" => "-t -S --target-directory --suffix",
        "mkdir" | "install" => "-m --mode",
        "touch" | "truncate" => "-d -r -s -t",
        _ => "",
    };
    let options = Options::parse(&known, valued)?;
    let is_recursive = options.has("-r -R --recursive");
    match name {
        "rm" | "rmdir" | "unlink" | "shred" => {
            if name == "shred" {
                run.walk.act(Act::Destroy("it overwrites files for good"));
            }
            for word in options.operands.iter().filter(|word| !word.text.is_empty()) {
                match is_recursive {
                    true => run.erase(&word.text),
                    false => run.walk.act(Act::Remove(run.folder.join(&word.text))),
                }
            }
        }
        "perl" | "ruby" => edit_in_place(run, args),
        "tee" | "touch" | "mkdir" | "truncate" | "mkfifo" => {
            options.operands.iter().for_each(|word| run.write(&word.text));
        }
        "chmod" | "chown" | "chgrp" if is_complete => {
            // A mode such as `-x` reads as an option.
            let skipped = usize::from(!options.has("-x -w --reference"));
            options.operands.iter().skip(skipped).for_each(|word| run.write(&word.text));
        }
        "cp" | "mv" | "ln" | "install" if is_complete => copy(run, name, &options)?,
        "dd" => {
            for (key, value) in known.iter().filter_map(|word| word.text.split_once('=')) {
                match key {
                    "if" => run.read(&Word::new(value)),
                    "of" => run.write(value),
                    _ => {}
                }
            }
        }
        _ if (name.starts_with("mkfs") || among("wipefs fdisk parted", name))
            && !options.names("-l --list")
            && options.operands.iter().any(|word| word.text.starts_with("/dev/")) =>
        {
            run.walk.act(Act::Destroy("it can erase a disk"));
        }
        _ => {}
    }
    let plain = match name {
        "cp" => "-f -v",
        "mkdir" | "rmdir" => "-p -v --parents",
        "rm" => "-f -r -R -v --force --recursive",
        "tee" | "touch" => "-a",
        _ => return None,
    };
    (is_complete && options.only(&[plain])).then_some(())
}

/// Notes the files that `perl -i` rewrites. Its options end at the first operand.
fn edit_in_place(run: &mut Run, args: &[Word]) {
    let (mut words, mut edits, mut has_script) = (args.iter().peekable(), false, false);
    while let Some(flag) = words.next_if(|word| word.start().starts_with('-')) {
        // Any other letter takes the rest of the word for its value.
        let rest =
            flag.text[1..].trim_start_matches(|c: char| c.is_ascii_digit() || "alnpw".contains(c));
        edits |= rest.starts_with('i');
        if among("e E", rest) {
            has_script = words.next().is_some();
        }
    }
    let files = words.skip(usize::from(!has_script)).filter_map(Word::known);
    files.filter(|_| edits).for_each(|name| run.write(name));
}

pub(super) fn copy(run: &mut Run, name: &str, options: &Options) -> Option<()> {
    let (target, sources) = match options.values("-t --target-directory").pop() {
        Some(folder) => (folder, &options.operands[..]),
        None if name == "ln" && options.operands.len() == 1 => (".", &options.operands[..]),
        None => options.operands.split_last().map(|(last, rest)| (last.text.as_str(), rest))?,
    };
    let target = run.folder.join(target);
    for source in sources {
        let root = run.folder.join(&source.text);
        run.read(source);
        if name == "mv" {
            run.walk.act(Act::Remove(root.clone()));
        }
        if name != "ln" && run.walk.files.is_folder(&root) {
            let from = run.folder.clone();
            let search = Search { root, from, ..Search::of_everything(false, Vec::new()) };
            run.walk.act(Act::Search(search));
        }
        let inside =
            Path::new(&source.text).file_name().filter(|_| run.walk.files.is_folder(&target));
        run.walk.act(Act::Write(inside.map_or_else(|| target.clone(), |name| target.join(name))));
    }
    Some(())
}
