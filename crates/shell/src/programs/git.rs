//! git: which of its commands only read, which files those show, and which commands destroy work.
//!
//! A sandbox masks secret files but not git's objects, so whatever prints from those comes with a
//! [`Query`] that lists the files concerned.

use super::Run;
use crate::options::{Options, among};
use crate::word::{Kind, Word};
use crate::{Act, Need, Query};

/// Commands that show names, numbers and messages.
const LISTING: &str = "check-attr check-ignore cherry count-objects describe for-each-ref ls-files ls-tree \
    merge-base name-rev rev-list rev-parse shortlog show-branch show-ref version --version";
/// Commands that print objects, or copy them, without saying of which files.
const DUMPING: &str = "archive bundle checkout-index diff-files diff-index fast-export format-patch \
    merge-tree pack-objects range-diff unpack-file";
const REMOTE: &str = "clone fetch lfs ls-remote pull push send-email submodule";
/// Commands that change the repository, and for which a prefix means what it seems to.
const EVERYDAY: &str = "add branch checkout cherry-pick commit init merge mv rebase reset restore revert rm stash switch tag";
/// Options that write a file, read one, or run a program.
const ACTIVE: &str = "--output --ext-diff --no-index --open-files-in-pager --contents --exclude-from \
    --exclude-per-directory --pathspec-from-file --ignore-revs-file --show-signature --help --stdin \
    --exec --upload-pack --receive-pack --template --interactive --resolve-git-dir --filters --parseopt";
/// Options whose full name is the start of an active one's.
const INNOCENT: &str = "--exclude --filter";
/// Options that print no line of a file, unless another asks for that.
const SUMMARY: &str =
    "--stat --shortstat --numstat --name-only --name-status --quiet --no-patch -s --summary --raw";
const PATCH: &str = "-p -u -U -c -W -S -G --patch --patch-with-stat --patch-with-raw --unified --word-diff \
    --word-diff-regex --color-words --cc --dd --remerge-diff --diff-merges --binary --function-context --check";
const LOG_VALUED: &str =
    "-n -S -G -L -O --max-count --skip --since --until --after --before --author --grep";
const LIST_VALUED: &str =
    "--contains --no-contains --merged --no-merged --points-at --sort --format";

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
    match shows(run, command, args) {
        Some(true) if !is_active => {}
        Some(true) => {
            run.mention(args);
            run.opaque(None);
        }
        Some(false) => {
            run.is_altered |= is_active;
            change(run, command, args);
        }
        None if among(
            "show diff log whatchanged diff-tree cat-file grep blame annotate",
            command,
        ) =>
        {
            run.outside(Need::Objects, None);
        }
        None if among(LISTING, command) || command == "status" => run.opaque(None),
        None => change(run, command, args),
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

/// Whether the command only reads. `None` if that, or what it reads, cannot be told.
fn shows(run: &mut Run, command: &str, args: &[Word]) -> Option<bool> {
    let options = Options::parse(args, LIST_VALUED)?;
    let (first, count) = (options.operand(0), options.operands.len());
    Some(match command {
        "ls-files" => (!options.has("-X")).then_some(true)?,
        _ if among(LISTING, command) => true,
        "status" => {
            if options.has("-v --verbose") {
                history(run, "diff", &[])?;
                history(run, "diff", &[Word::new("--cached")])?;
            }
            true
        }
        "diff" | "show" | "log" | "whatchanged" | "diff-tree" => history(run, command, args)?,
        "reflog" if !among("delete drop expire write", first) => {
            (!options.has(PATCH)).then_some(true)?
        }
        "stash" if first == "list" => !options.has(PATCH),
        "stash" if first == "show" && options.only(&[SUMMARY, "-p --patch"]) => {
            let stash = if count > 1 { options.operand(1) } else { "stash" };
            let range = Word::new(format!("{stash}^..{stash}"));
            !options.has(PATCH) || history(run, "diff", &[range])?
        }
        "blame" | "annotate" => {
            let options = Options::parse(args, "-L")?;
            options.operands.iter().for_each(|word| run.read(word));
            (!options.has("-S")).then_some(true)?
        }
        "cat-file" if options.only(&["-t -s -e"]) && !options.flags.is_empty() => true,
        "cat-file" if options.only(&["-p"]) && count > 0 => {
            let object = options.operand(count - 1);
            (object == "HEAD" || blob(run, object)).then_some(true)?
        }
        "cat-file" => return None,
        "grep" => grep(run, args)?,
        "branch" => {
            let listing =
                "-a -r -v -l --all --remotes --verbose --list --show-current --color --no-color";
            options.only(&[listing, LIST_VALUED]) && (count == 0 || options.has("--list"))
        }
        "tag" => {
            options.only(&["-l -n --list", LIST_VALUED]) && (count == 0 || options.has("-l --list"))
        }
        "remote" => count == 0 || first == "get-url" || (first == "show" && count == 1),
        "worktree" => first == "list",
        "submodule" => first == "status",
        "symbolic-ref" => count == 1 && options.only(&["-q --short --quiet"]),
        "config" => {
            let reading = "-l --list --get --get-all --get-regexp --local --global --show-origin";
            options.only(&[reading]) && count <= 1 && first != "edit"
        }
        _ => false,
    })
}

/// Notes the file that `REVISION:PATH` names.
fn blob(run: &mut Run, object: &str) -> bool {
    // In `HEAD@{1:00}` and `:/text` the colon means something else.
    let is_path =
        |(revision, path): &(&str, &str)| !revision.contains('{') && !path.starts_with('/');
    let path = object.split_once(':').filter(is_path).and_then(|it| it.1.rsplit(':').next());
    path.inspect(|path| run.read(&Word::new(*path))).is_some()
}

fn history(run: &mut Run, command: &str, args: &[Word]) -> Option<bool> {
    let options = Options::parse(args, LOG_VALUED)?;
    (!options.has("-O")).then_some(())?;
    for lines in options.values("-L") {
        run.read(&Word::new(lines.rsplit(':').next()?));
    }
    let end = args.iter().position(|word| word.text == "--").unwrap_or(args.len());
    let is_quiet = !options.has(PATCH) && (options.has(SUMMARY) || !among("diff show", command));
    let (mut query, mut words, mut blobs, mut commits) =
        (vec![command.to_owned()], args[..end].iter(), 0, 0);
    while let Some(Word { text, .. }) = words.next() {
        let name = text.split('=').next()?;
        let is_display = among(SUMMARY, name)
            || among(
                "-p -u --patch --check --graph --oneline --format --pretty --exit-code --output --ext-diff",
                name,
            );
        if among(LOG_VALUED, text) {
            query.extend([text.clone(), words.next()?.text.clone()]);
        } else if text.starts_with('-') {
            // The query is run unasked, so it gets no option that could make it do more than read.
            query.extend((!is_display && !may_be_active(name)).then(|| text.clone()));
        } else if blob(run, text) {
            blobs += 1;
        } else if command == "show" && !run.walk.files.exists(&run.folder.join(text)) {
            // This fails for a blob that is named by its hash.
            query.push(format!("{text}^{{commit}}"));
            commits += 1;
        } else {
            run.mention(&[Word::new(text)]);
            query.push(text.clone());
            commits += 1;
        }
    }
    // `show` prints a blob whatever its options say, and a tree can be compared with another.
    let may_be_blob = command == "show" && query.iter().any(|word| is_hash(word));
    (blobs == 0 || command == "show").then_some(())?;
    if (!is_quiet || may_be_blob) && (blobs == 0 || commits > 0) {
        // After the command's own options, which these override, and before any path.
        let at = query.iter().rposition(|word| word.starts_with('-'));
        let at =
            at.map_or(1, |at| at + 1 + usize::from(among(LOG_VALUED, &query[at]))).min(query.len());
        let ours = ["--name-only", "--no-renames", "--no-ext-diff", "-z"].into_iter();
        query.splice(
            at..at,
            ours.chain((command != "diff").then_some("--format=")).map(String::from),
        );
        query.extend(args[end..].iter().map(|word| word.text.clone()));
        // With pathspecs that a summary does not show, only the kind of the objects matters.
        query.extend(
            if is_quiet { &["--", ":(top).git"][..] } else { &[] }.iter().map(|it| (*it).into()),
        );
        run.walk.act(Act::History(Query { folder: run.folder.clone(), args: query }));
    }
    Some(true)
}

fn is_hash(word: &str) -> bool {
    word.split('^')
        .next()
        .is_some_and(|it| it.len() >= 4 && it.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn grep(run: &mut Run, args: &[Word]) -> Option<bool> {
    const VALUED: &str = "-e -A -B -C -m --max-depth";
    const PLAIN: &str = "-c -E -F -h -H -i -I -l -L -n -o -p -P -q -v -w -W --and --or --not --break --color \
        --count --extended-regexp --files-with-matches --fixed-strings --full-name --heading \
        --ignore-case --line-number --name-only --no-color";
    let end = args.iter().position(|word| word.text == "--").unwrap_or(args.len());
    let options = Options::parse(&args[..end], VALUED)?;
    let paths = options.operands.get(usize::from(options.values("-e").is_empty())..)?;
    // Anything else before `--` is a revision.
    let is_path = |word: &&Word| run.walk.files.exists(&run.folder.join(&word.text));
    (options.only(&[VALUED, PLAIN])
        && paths.iter().all(is_path)
        && (paths.is_empty() || end == args.len()))
    .then_some(())?;
    let paths =
        paths.iter().copied().chain(args.iter().skip(end + 1)).map(|word| word.text.clone());
    let args = ["ls-files", "-z", "--"].map(String::from).into_iter().chain(paths).collect();
    run.walk.act(Act::Tracked(Query { folder: run.folder.clone(), args }));
    Some(true)
}

/// A command that writes in `.git`, reaches a remote, or is not known.
fn change(run: &mut Run, command: &str, args: &[Word]) {
    // A message may be any text, but another unknown word could be any option.
    let is_message = |at: usize| {
        at > 0 && among("-m -am --message", &args[at - 1].text) && args[at].kind == Kind::Quoted
    };
    run.is_altered |= (0..args.len()).any(|at| args[at].known().is_none() && !is_message(at));
    let words: Vec<_> = args.iter().map(|word| Word::new(&word.text)).collect();
    let valued = if among("commit merge stash tag", command) { "-m --message" } else { "" };
    let options = Options::parse(&words, valued).unwrap_or_default();
    if let Some(why) = destroys(run, command, &options) {
        run.walk.act(Act::Destroy(why));
    }
    run.mention(args);
    let first = options.operand(0);
    match command {
        "push" | "pull" | "fetch" if !options.has("--repo -o --push-option") => {
            let remote =
                if first.is_empty() { String::new() } else { format!(" {}", crate::quote(first)) };
            run.outside(Need::Network, Some(format!("git {command}{remote}")));
        }
        _ if among(REMOTE, command) => run.outside(Need::Network, None),
        _ if among(DUMPING, command) || (command == "stash" && among("list show", first)) => {
            run.outside(Need::Objects, None)
        }
        "apply" if !options.has("--cached --index -3 --3way") => run.opaque(None),
        "clean" => run.opaque(None),
        // Without a message, these open an editor, whose later input fires no hook.
        "commit" | "tag"
            if options.has("-e --edit")
                || (command == "commit"
                    && !options.has("-m --message -F --file -C --no-edit --fixup")) =>
        {
            run.outside(Need::Git, None);
        }
        _ if among(EVERYDAY, command)
            && !options.has("-p --patch")
            && !(among("add rebase", command) && options.has("-x -i -e")) =>
        {
            run.outside(Need::Git, Some(format!("git {command}")));
        }
        _ => run.outside(Need::Git, None),
    }
}

fn destroys(run: &Run, command: &str, options: &Options) -> Option<&'static str> {
    let any = |test: &dyn Fn(&str) -> bool| options.operands.iter().any(|word| test(&word.text));
    let (first, is_forced) = (options.operand(0), options.has("-f --force"));
    let discards = "it throws away changes that are not committed";
    match command {
        "push"
            if options.has(
                "-f -d --force --force-with-lease --force-if-includes --mirror --delete --prune",
            ) || any(&|it| it.starts_with(['+', ':'])) =>
        {
            Some("it overwrites or deletes history on the remote")
        }
        "reset" if options.has("--hard --merge") => Some(discards),
        "clean" if !options.has("-n --dry-run") => {
            Some("it deletes the files that git does not track")
        }
        "checkout" if is_forced || options.has("-B") => Some(discards),
        "checkout"
            if !options.has("-b")
                && any(&|it| {
                    it.contains(['*', ':']) || run.walk.files.exists(&run.folder.join(it))
                }) =>
        {
            Some(discards)
        }
        "switch" if is_forced || options.has("-C --discard-changes --force-create") => {
            Some(discards)
        }
        "restore" if !options.has("-S --staged") || options.has("-W --worktree") => Some(discards),
        "rm" if (is_forced || options.has("-r")) && !options.has("--cached") => Some(discards),
        "branch" if is_forced || options.has("-D -M -C") => {
            Some("it can drop commits that are on no other branch")
        }
        "stash" if among("clear drop", first) => Some("it throws away stashed changes"),
        "reflog" | "prune" | "filter-branch" | "filter-repo" | "update-ref" => {
            Some("it can drop history for good")
        }
        _ => None,
    }
}
