//! Programs that walk through folders: `grep -r`, `rg`, `diff -r` and `find`.
//!
//! Options are allowed by name, because one that is misread would shift which operand is the pattern.

use super::Run;
use crate::options::{Options, among, texts};
use crate::word::{Kind, Word};
use crate::{Act, Search};

const GREP_VALUED: &str = "-e -f -m -A -B -C --regexp --file --max-count --after-context \
    --before-context --context --include --exclude --exclude-dir --binary-files --label";
const GREP_PLAIN: &str = "-a -b -c -E -F -G -h -H -i -I -l -L -n -o -P -q -r -R -s -T -U -v -w -x -z \
    -Z --color --colour --count --dereference-recursive --extended-regexp --files-with-matches \
    --files-without-match --fixed-strings --ignore-case --invert-match --line-buffered \
    --line-number --line-regexp --no-filename --no-messages --null --only-matching --perl-regexp \
    --quiet --recursive --text --version --with-filename --word-regexp";
const RG_VALUED: &str = "-e -f -g -m -t -T -A -B -C -M -d -j -r -E --regexp --file --glob --max-count \
    --type --type-not --after-context --before-context --context --max-columns --max-depth \
    --max-filesize --threads --replace --encoding --color --sort --sortr --engine";
const RG_PLAIN: &str = "-. -0 -a -b -c -F -H -i -I -l -L -n -N -o -p -P -q -s -S -u -U -v -V -w -x \
    --case-sensitive --column --count --count-matches --files --files-with-matches \
    --files-without-match --fixed-strings --follow --heading --hidden --ignore-case \
    --invert-match --json --line-number --line-regexp --max-columns-preview --multiline \
    --multiline-dotall --no-config --no-filename --no-heading --no-ignore --no-ignore-vcs \
    --no-line-number --no-messages --null --only-matching --pcre2 --pretty --quiet --smart-case \
    --stats --text --trim --type-list --version --vimgrep --with-filename --word-regexp";
const DIFF_VALUED: &str = "-U -C -x -W --exclude --label --width";
const DIFF_PLAIN: &str = "-a -b -B -c -i -N -p -q -r -s -u -w -y --brief --color --ignore-all-space \
    --new-file --recursive --side-by-side --strip-trailing-cr --suppress-common-lines --unified";
const FIND_VALUED: &str = "-amin -atime -cmin -ctime -group -iname -ipath -iregex -links -lname \
    -maxdepth -mindepth -mmin -mtime -name -newer -newermt -path -perm -printf -regex -regextype \
    -size -type -user -wholename -xtype";
const FIND_PLAIN: &str = "-a -and -depth -E -empty -executable -false -H -L -ls -not -o -or -P -print \
    -print0 -prune -quit -readable -true -writable -xdev";

pub(super) fn grep(run: &mut Run, args: &[Word]) -> Option<()> {
    let options = Options::guess(args, GREP_VALUED);
    let operands = after_pattern(run, &options);
    if options.has("-r -R --recursive --dereference-recursive") {
        // Only a bare name means the same to grep and as a glob.
        let is_bare =
            |glob: &&str| !glob.is_empty() && !glob.contains(['/', '{', '!', '#', '\\', '[', ' ']);
        let mut globs: Vec<_> = options.values("--include").into_iter().map(String::from).collect();
        if !options.values("--exclude").is_empty() || !globs.iter().all(|it| is_bare(&it.as_str()))
        {
            globs.clear();
        }
        let skipped = options.values("--exclude-dir").into_iter().filter(is_bare);
        globs.extend(skipped.map(|name| format!("!{name}/")));
        let links = options.has("-R --dereference-recursive");
        walk(run, operands, &Search::of_everything(links, globs));
    } else {
        operands.iter().for_each(|word| run.read(word));
    }
    // Whatever option an unknown word may be, grep only reads.
    if texts(args).is_none() {
        run.walk.act(Act::ReadUnknown);
    }
    options.only(&[GREP_VALUED, GREP_PLAIN]).then_some(())
}

pub(super) fn ripgrep(run: &mut Run, args: &[Word]) -> Option<()> {
    let options = Options::parse(args, RG_VALUED)?;
    let given = |names| options.flags.iter().filter(|(flag, _)| among(names, flag)).count();
    if given("--files --type-list --version -V") == 0 || given("-f --file") > 0 {
        let search = Search {
            // A chosen type picks hidden files too.
            hidden: given("-. --hidden -t --type") > 0 || given("-u") > 1,
            ignored: given("-u --no-ignore --no-ignore-vcs") > 0,
            links: given("-L --follow") > 0,
            globs: options.values("-g --glob").into_iter().map(String::from).collect(),
            ..Search::default()
        };
        let operands = after_pattern(run, &options);
        walk(run, operands, &search);
    } else if given("--files") > 0 {
        run.list(&options.operands);
    }
    options.only(&[RG_VALUED, RG_PLAIN]).then_some(())
}

pub(super) fn diff(run: &mut Run, args: &[Word]) -> Option<()> {
    let options = Options::parse(args, DIFF_VALUED)?;
    if !options.operands.is_empty() {
        walk(run, &options.operands, &Search::of_everything(true, Vec::new()));
    }
    options.only(&[DIFF_VALUED, DIFF_PLAIN]).then_some(())
}

/// The operands that are files. Notes the files that patterns come from.
fn after_pattern<'o, 'w>(run: &mut Run, options: &'o Options<'w>) -> &'o [&'w Word] {
    options.values("-f --file").into_iter().for_each(|name| run.read(&Word::new(name)));
    let has_pattern = options.names("-e -f --regexp --file");
    match options.operands.split_first() {
        // Which of several matches comes first depends on the locale.
        Some((first, rest)) if !has_pattern && first.kind != Kind::Matched => rest,
        _ => &options.operands,
    }
}

fn walk(run: &mut Run, operands: &[&Word], search: &Search) {
    let here = [&Word::new(".")];
    for word in if operands.is_empty() { &here[..] } else { operands } {
        let root = run.folder.join(&word.text);
        run.read(word);
        if word.known().is_some() && run.walk.files.is_folder(&root) {
            run.walk.act(Act::Search(Search { root, from: run.folder.clone(), ..search.clone() }));
        }
    }
}

pub(super) fn find(run: &mut Run, args: &[Word]) -> Option<()> {
    let (mut words, mut is_known) = (args.iter(), args.iter().all(|word| word.known().is_some()));
    let is_root = |word: &&Word| !word.text.starts_with(['-', '(', '!']);
    let roots: Vec<_> =
        args.iter().skip_while(|it| among("-E -H -L -P", &it.text)).take_while(is_root).collect();
    run.list(&roots);
    let mut deleted = None;
    while let Some(word) = words.next() {
        let before = &args[..args.len() - words.len() - 1];
        match word.text.as_str() {
            "-delete" => {
                deleted.get_or_insert(before);
                is_known = false;
            }
            "-exec" | "-execdir" | "-ok" | "-okdir" => {
                let inner: Vec<_> =
                    words.by_ref().take_while(|it| !among("; +", &it.text)).collect();
                if inner.first().is_some_and(|it| among("rm /bin/rm unlink", &it.text)) {
                    deleted.get_or_insert(before);
                }
                let is_plain = word.text == "-exec" && only_reads_matches(&inner);
                if is_plain {
                    let globs = Vec::from_iter(sole_name(before));
                    walk(run, &roots, &Search::of_everything(true, globs));
                }
                // The search stands for what the matches hold.
                let stand_in = if is_plain { Word::new("/dev/null") } else { Word::unknown() };
                let fill = |word: &&Word| {
                    if word.text.contains("{}") { stand_in.clone() } else { (*word).clone() }
                };
                run.is_altered = true;
                run.nested(&inner.iter().map(fill).collect::<Vec<_>>());
                is_known &= is_plain;
            }
            flag if among(FIND_VALUED, flag) => _ = words.next(),
            other => is_known &= !other.starts_with('-') || among(FIND_PLAIN, other),
        }
    }
    deleted.into_iter().for_each(|tests| delete(run, &roots, tests));
    is_known.then_some(())
}

/// Notes that `find` deletes what `tests` pick, if they do not narrow it to some names.
fn delete(run: &mut Run, roots: &[&Word], tests: &[Word]) {
    let text = |at: Option<usize>| at.and_then(|at| tests.get(at)).map_or("", |it| &it.text);
    let narrows = |at: usize| {
        let is_named =
            among("-name -iname -path -ipath -wholename -regex -iregex", &tests[at].text)
                && !among("* .*", text(Some(at + 1)));
        (is_named || tests[at].text == "-empty") && !among("! -not", text(at.checked_sub(1)))
    };
    if texts(tests).is_none() || (0..tests.len()).any(narrows) {
        return;
    }
    if roots.is_empty() {
        run.erase(".");
    }
    roots.iter().for_each(|root| run.erase(&root.text));
}

/// Whether the command of an `-exec` ends in `{}`, and shows each match without going into a folder.
fn only_reads_matches(command: &[&Word]) -> bool {
    let [program, options @ .., last] = command else { return false };
    let is_flat = |word: &&Word| {
        let is_option = word.text.starts_with('-');
        !(word.text.contains("{}") || is_option && word.text.contains(['r', 'R', 'd', 'f']))
    };
    among("cat grep head ls tail wc", &program.text)
        && last.text == "{}"
        && options.iter().all(is_flat)
}

/// The pattern that every match of a `find` expression must fit, if it plainly has one.
fn sole_name(expression: &[Word]) -> Option<String> {
    let mut words = expression.iter().map(|word| word.text.as_str());
    let mut name = None;
    while let Some(word) = words.next() {
        match word {
            "-o" | "-or" | "-not" | "!" | "," | "-exec" => return None,
            "-name" => name = words.next(),
            _ if among(FIND_VALUED, word) => _ = words.next(),
            _ => {}
        }
    }
    let is_bare =
        |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "*._-".contains(c));
    name.filter(|name| !name.is_empty()).filter(is_bare).map(String::from)
}
