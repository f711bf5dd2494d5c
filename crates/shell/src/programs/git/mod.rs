//! git: its own options, and whether a command only reads, changes the repository or leaves it.

mod change;
mod remote;
mod settings;
mod show;

use super::Run;
use crate::Act;
use crate::options::among;
use crate::word::Word;

/// Options that write a file, read one, or run a program.
const ACTIVE: &str = "--output --ext-diff --no-index --open-files-in-pager --contents --exclude-from \
    --exclude-per-directory --pathspec-from-file --ignore-revs-file --show-signature --help --stdin \
    --exec --upload-pack --receive-pack --template --interactive --resolve-git-dir --filters --parseopt";
/// Options whose full name is the start of an active one's.
const INNOCENT: &str = "--exclude --filter";

pub(super) fn read(run: &mut Run, mut args: &[Word]) -> Option<()> {
    let (command, args) = loop {
        let (word, rest) = args.split_first()?;
        args = rest;
        match word.known()? {
            "--no-pager" | "-P" | "--no-optional-locks" => {}
            "-C" => run.folder.push(args.split_off_first()?.known()?),
            "-c" if is_cosmetic(args.first()?.known()?) => args = &args[1..],
            flag if flag.starts_with('-') && flag != "--version" => {
                run.walk.unsure("an option that changes git's settings");
                run.is_altered = true;
                args = args.get(usize::from(among("-c --git-dir --work-tree", flag))..)?;
            }
            command => break (command, args),
        }
    };
    run.name = format!("git {command}");
    run.walk.act(Act::Repository(run.folder.clone()));
    let is_active = args
        .iter()
        .filter_map(|word| word.text.split('=').next())
        .any(|flag| may_be_active(flag) && !among(INNOCENT, flag));
    if args.first().is_some_and(|word| among("-h --help", &word.text)) {
        run.opaque(None);
        return Some(());
    }
    match show::shows(run, command, args) {
        Some(true) if !is_active => {}
        Some(true) => {
            run.mention(args);
            run.opaque(None);
        }
        _ if !run.walk.is_captured && show::prints_objects(run, command, args) => {
            run.walk.act(Act::Objects(run.step(None)));
        }
        _ => {
            run.is_altered |= is_active;
            change::read(run, command, args);
        }
    }
    Some(())
}

/// Whether `flag` is one of [`ACTIVE`], or short for one.
fn may_be_active(flag: &str) -> bool {
    flag.len() > 3 && ACTIVE.split_ascii_whitespace().any(|it| it.starts_with(flag))
}

fn is_cosmetic(setting: &str) -> bool {
    let setting = setting.to_lowercase();
    setting == "core.pager=cat"
        || setting.starts_with("color.")
        || setting.starts_with("core.quotepath=")
}
