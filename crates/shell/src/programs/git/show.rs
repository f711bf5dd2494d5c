//! git's commands that only read, and which files those show.
//!
//! A sandbox masks secret files but not git's objects, so whatever prints from those comes with a
//! [`Query`] that lists the files concerned.

use super::may_be_active;
use crate::options::{Options, among, texts};
use crate::programs::Run;
use crate::word::Word;
use crate::{Act, Query};

/// Commands that show names, numbers and messages.
const LISTING: &str = "check-attr check-ignore cherry count-objects describe for-each-ref ls-files ls-tree \
    merge-base name-rev rev-list rev-parse shortlog show-branch show-ref version --version";
/// Options that print no line of a file, unless another asks for that.
const SUMMARY: &str =
    "--stat --shortstat --numstat --name-only --name-status --quiet --no-patch -s --summary --raw";
const PATCH: &str = "-p -u -U -c -W -S -G --patch --patch-with-stat --patch-with-raw --unified --word-diff \
    --word-diff-regex --color-words --cc --dd --remerge-diff --diff-merges --binary --function-context --check";
const LOG_VALUED: &str =
    "-n -S -G -L -O --max-count --skip --since --until --after --before --author --grep";
const LIST_VALUED: &str =
    "--contains --no-contains --merged --no-merged --points-at --sort --format";
/// The tree with no files, which every repository with SHA-1 names knows.
const EMPTY_TREE: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";
/// How many commits one `git grep` may search, and still have their files listed.
const MAX_SEARCHED: usize = 4;
const GREP_VALUED: &str = "-e -f -A -B -C -m --max-depth";

/// Whether the command only reads. `None` if that, or what it reads, cannot be told.
pub(super) fn shows(run: &mut Run, command: &str, args: &[Word]) -> Option<bool> {
    let options = Options::parse(args, LIST_VALUED)?;
    let (first, count) = (options.operand(0), options.operands.len());
    Some(match command {
        "ls-files" => (!options.has("-X")).then_some(true)?,
        "rev-parse" => {
            // The name of a file's object is as good as the file to a later `git show`.
            options.operands.iter().for_each(|word| _ = blob(run, &word.text));
            true
        }
        _ if among(LISTING, command) => true,
        "diff" if options.names("--no-index") => {
            options.operands.iter().for_each(|word| run.read(word));
            return None;
        }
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
    // All that follows a path is a path. Saying so keeps the query from failing on a missing one.
    let is_path = |word: &Word| run.walk.files.exists(&run.folder.join(&word.text));
    if command == "diff"
        && args.first().is_some_and(is_path)
        && args.iter().all(|word| !word.text.starts_with(['-', '/']) && !word.text.contains(".."))
    {
        return history(run, command, &[&[Word::new("--")], args].concat());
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

/// Whether a command that [`shows`] did not follow may print objects of files that cannot be told.
pub(super) fn prints_objects(run: &mut Run, command: &str, args: &[Word]) -> bool {
    let options = Options::guess(args, LOG_VALUED);
    match command {
        "archive" => !options.has("-o --output -l --list --remote"),
        "cat-file" => {
            !options.names("-t -s -e --batch-check")
                && !among("commit tag tree", options.operand(0))
        }
        "diff-files" | "diff-index" | "reflog" => options.has(PATCH),
        "stash" => {
            among("list show", options.operand(0)) && options.has(PATCH) && texts(args).is_some()
        }
        "fast-export" => true,
        "format-patch" | "pack-objects" => options.has("--stdout"),
        "merge-tree" => options.operands.len() == 3 && texts(args).is_some(),
        "range-diff" => !options.has(SUMMARY),
        "grep" => greps_objects(run, args),
        "diff" | "diff-tree" if texts(args).is_some() && !options.names("--no-index") => {
            // Two files that are named have been noted as read. A folder or a hash has not.
            let is_file = |word: &&Word| {
                let path = word.text.split_once(':').map_or(&*word.text, |it| it.1);
                let path = run.folder.join(path);
                run.walk.files.exists(&path) && !run.walk.files.is_folder(&path)
            };
            (options.has(PATCH) || !options.has(SUMMARY)) && !options.operands.iter().all(is_file)
        }
        _ => false,
    }
}

/// Notes the files of the commits that `git grep` searches. True if it searches other objects.
fn greps_objects(run: &mut Run, args: &[Word]) -> bool {
    let end = args.iter().position(|word| word.text == "--").unwrap_or(args.len());
    let options = Options::guess(&args[..end], GREP_VALUED);
    if options.names("-c -l -L -q --count --files-with-matches --name-only --quiet") {
        return false;
    }
    let is_path = |name: &&str| name.contains('*') || run.walk.files.exists(&run.folder.join(name));
    let operands = options.operands.iter().skip(usize::from(!options.names("-e -f")));
    let (mut paths, revisions): (Vec<_>, Vec<_>) =
        operands.filter_map(|word| word.known()).partition(is_path);
    paths.extend(args.iter().skip(end + 1).filter_map(Word::known));
    if revisions.len() > MAX_SEARCHED || revisions.iter().any(|revision| revision.contains(':')) {
        return true;
    }
    for revision in revisions {
        let commit = format!("{revision}^{{commit}}");
        let start = ["diff", "--name-only", "--no-ext-diff", "-z", EMPTY_TREE, &commit, "--"];
        let args = start.iter().chain(&paths).map(|word| (*word).into()).collect();
        run.walk.act(Act::History(Query { folder: run.folder.clone(), args }));
    }
    false
}
