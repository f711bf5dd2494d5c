//! Programs that look at processes and sockets, and `kill`.

use super::Run;
use crate::Act;
use crate::options::{Options, among, texts};
use crate::word::Word;

const PS_VALUED: &str = "--cols --columns --format --pid --ppid --sort --user --width";
const PS_PLAIN: &str = "--forest --headers --no-header --no-headers --no-heading";

pub(super) fn read(run: &mut Run, name: &str, args: &[Word]) -> Option<()> {
    if name == "kill" {
        kill(run, args);
        return None;
    }
    let has = |valued, names| Some(Options::parse(args, valued)?.has(names));
    let act = match name {
        "ps" if hides_variables(&texts(args)?) => Act::Processes(named_ids(args)),
        "pgrep" if !has("", "-F --pidfile --env --signal")? => {
            let parents = Options::parse(args, "-P --parent")?.values("-P --parent");
            Act::Processes(parents.into_iter().flat_map(ids).collect())
        }
        "pidof" => texts(args).map(|_| Act::Processes(Vec::new()))?,
        "pstree" if !has("", "-f")? => Act::Processes(named_ids(args)),
        // Without one of these, it takes commands from its input.
        "top" if has("-d -n -o -p -s -u -U -w", "-b -l")? => Act::Processes(
            Options::parse(args, "-p")?.values("-p").into_iter().flat_map(ids).collect(),
        ),
        "lsof" if !texts(args)?.into_iter().any(writes_cache) => Act::Sockets,
        "ss" if !has("", "-D -F -K --diag --filter --kill")? => Act::Sockets,
        "fuser" if !has("", "-k --kill")? => Act::Sockets,
        // On the BSDs, `-z` resets the counters.
        "netstat" if !has("", "-z")? => Act::Sockets,
        _ => return None,
    };
    run.walk.act(act);
    Some(())
}

fn kill(run: &mut Run, args: &[Word]) {
    let options = Options::guess(args, "-n -s --signal");
    let targets: Vec<_> =
        options.operands.iter().filter_map(|it| it.known()?.parse().ok()).collect();
    // Signal 0 only asks whether the process is there.
    let only_looks = args.first().is_some_and(|word| word.text == "-0");
    if !targets.is_empty() && !options.names("-l") {
        run.walk.act(if only_looks { Act::Processes(targets) } else { Act::Signal(targets) });
    }
}

/// The numbers in a list such as `12,13`.
fn ids(list: &str) -> impl Iterator<Item = u32> {
    list.split([',', ' ']).filter_map(|id| id.parse().ok())
}

fn named_ids(args: &[Word]) -> Vec<u32> {
    let options =
        Options::guess(args, "-g -G -o -p -q -u -U --cols --columns --pid --ppid --width");
    let operands = options.operands.iter().map(|word| word.text.as_str());
    options.values("-p -q --pid --ppid").into_iter().chain(operands).flat_map(ids).collect()
}

/// Whether a word holds lsof's `-D`, which writes a file. The rest of `-i` and `-s` is their value.
fn writes_cache(word: &str) -> bool {
    word.starts_with('-') && word.split(['i', 's']).next().is_some_and(|it| it.contains('D'))
}

/// Whether `ps` surely prints no process's variables, as BSD's `e` and macOS's `-E` would.
///
/// If its options make no sense as System V's, Linux's `ps` reads them all again as BSD's. So `-e`
/// is accepted only in company that is known to be valid.
fn hides_variables(args: &[&str]) -> bool {
    let (mut words, mut letters, mut may_be_value) = (args.iter(), String::new(), false);
    while let Some(word) = words.next() {
        if word.starts_with("--") {
            let name = word.split('=').next().unwrap_or_default();
            if among(PS_VALUED, word) {
                words.next();
            } else if !among(PS_VALUED, name) && !among(PS_PLAIN, word) {
                return false;
            }
            continue;
        }
        // These take a value in both styles, and the others below only in System V's.
        let end = word.find(['o', 'O', 'p', 'q', 'U']).map(|at| at + 1);
        let flags = &word[..end.unwrap_or(word.len())];
        let is_dashed = word.starts_with('-');
        if flags.contains('E') || (!is_dashed && flags.contains('e')) {
            return false;
        }
        letters.push_str(if is_dashed { &flags[1..] } else { " " });
        let holds_value =
            flags.contains(['t', 'k']) || is_dashed && flags.contains(['u', 'C', 'g', 'G', 's']);
        if end == Some(word.len()) && !may_be_value && !holds_value {
            words.next();
        }
        may_be_value = holds_value && end.is_none();
    }
    let only = |allowed: &str| letters.chars().all(|letter| allowed.contains(letter));
    let has_format = args.iter().any(|word| word.starts_with("--format"));
    !args.iter().any(|word| word.to_ascii_lowercase().contains("env"))
        && (!letters.contains('e') || only("Aeow") || (only("AefFlLw") && !has_format))
}
