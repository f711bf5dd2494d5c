//! git's commands that change something: the files that they touch, and the work that they destroy.

use super::{remote, settings};
use crate::Act;
use crate::options::{Options, among};
use crate::programs::{Run, writers};
use crate::word::{Kind, Word};

/// Commands that change the repository, and for which a prefix means what it seems to.
const EVERYDAY: &str = "add branch checkout cherry-pick commit init merge mv rebase reset restore \
    revert rm stash switch tag";

/// A command that writes in `.git`, reaches a remote, or is not known.
pub(super) fn read(run: &mut Run, command: &str, args: &[Word]) {
    // A message may be any text, but another unknown word could be any option.
    let is_message = |at: usize| {
        at > 0 && among("-m -am --message", &args[at - 1].text) && args[at].kind == Kind::Quoted
    };
    run.is_altered |= (0..args.len()).any(|at| args[at].known().is_none() && !is_message(at));
    let valued = match command {
        "commit" | "merge" | "stash" | "tag" => "-m --message",
        "restore" => "-s --source",
        "clean" => "-e --exclude",
        "worktree" => "-b -B --reason",
        _ => "",
    };
    let options = Options::guess(args, valued);
    if let Some(why) = destroys(run, command, args, &options) {
        run.walk.act(Act::Destroy(why));
    }
    run.mention(args);
    if !options.has("-n --dry-run --cached") {
        note_files(run, command, &options);
    }
    if remote::read(run, command, args).or_else(|| settings::read(run, command, args)).is_none() {
        run.opaque(prefix(command, &options));
    }
}

fn note_files(run: &mut Run, command: &str, options: &Options) {
    let names = options.operands.iter().map(|word| word.known());
    let submodule = |name: &str| {
        Some(run.folder.join(name).join(".git")).filter(|it| run.walk.files.exists(it))
    };
    let removed: Vec<_> = names
        .clone()
        .flatten()
        .filter(|name| command == "rm" && *name != ".")
        .filter_map(submodule)
        .collect();
    if !removed.is_empty()
        || (command == "submodule" && among("add set-branch set-url", options.operand(0)))
    {
        run.walk.act(Act::Write(run.folder.join(".gitmodules")));
        removed.into_iter().for_each(|pointer| run.walk.act(Act::Remove(pointer)));
    }
    match command {
        "rm" => names.flatten().for_each(|name| run.walk.act(Act::Remove(run.folder.join(name)))),
        // Git makes the branch first, so a second try after a refused write would fail.
        "worktree" if options.operand(0) == "add" => {
            let folder = names.skip(1).take(1).flatten();
            folder.for_each(|name| run.walk.act(Act::Write(run.folder.join(name))));
        }
        "mv" if names.clone().all(|name| name.is_some()) => _ = writers::copy(run, "mv", options),
        _ => {}
    }
}

fn prefix(command: &str, options: &Options) -> Option<String> {
    // Without a message, these open an editor, whose later input fires no hook.
    let is_interactive = options.has("-p --patch")
        || (among("commit tag", command) && options.has("-e --edit"))
        || (command == "commit" && !options.has("-m --message -F --file -C --no-edit --fixup"))
        || (among("add rebase", command) && options.has("-x -i -e"));
    let shows = command == "stash" && among("list show", options.operand(0));
    (among(EVERYDAY, command) && !is_interactive && !shows).then(|| format!("git {command}"))
}

fn destroys(run: &Run, command: &str, args: &[Word], options: &Options) -> Option<&'static str> {
    let (first, is_forced) = (options.operand(0), options.has("-f --force"));
    // Bringing back a file that is missing loses nothing, and nor does settling a conflict.
    let is_file = |word: &&Word| match word.known() {
        Some(name) => name.contains(['*', ':']) || run.walk.files.exists(&run.folder.join(name)),
        None => command == "restore" || args.iter().any(|word| word.text == "--"),
    };
    let overwrites = || !options.names("--ours --theirs") && options.operands.iter().any(is_file);
    let discards = "it throws away changes that are not committed";
    match command {
        _ if options.names("-n --dry-run") => None,
        "push"
            if options.has(
                "-f -d --force --force-with-lease --force-if-includes --mirror --delete --prune",
            ) || options.operands.iter().any(|word| word.start().starts_with(['+', ':'])) =>
        {
            Some("it overwrites or deletes history on the remote")
        }
        "reset" if options.has("--hard") => Some(discards),
        "clean" if !options.has("--dry-run") => {
            Some("it deletes the files that git does not track")
        }
        "checkout" if is_forced || (!options.has("-b -B --orphan") && overwrites()) => {
            Some(discards)
        }
        "switch" if options.names("-f --force") || options.has("--discard-changes") => {
            Some(discards)
        }
        "restore"
            if (!options.has("-S --staged") || options.has("-W --worktree")) && overwrites() =>
        {
            Some(discards)
        }
        "rm" if (is_forced || options.has("-r")) && !options.has("--cached") => Some(discards),
        "branch" if options.has("-D") || (is_forced && options.has("-d --delete")) => {
            Some("it can drop commits that are on no other branch")
        }
        "stash" if among("clear drop", first) => Some("it throws away stashed changes"),
        "reflog" if !among("delete drop expire", first) => None,
        "update-ref" if !options.has("-d") => None,
        "reflog" | "prune" | "filter-branch" | "filter-repo" | "update-ref" => {
            Some("it can drop history for good")
        }
        _ => None,
    }
}
