//! Judges the files that a stopped rebase, cherry-pick or `git am` leaves behind.
//!
//! The person may finish such a command outside with `--continue`. git would then run the `exec`
//! lines of the to-do list, and the program `git-merge-STRATEGY`.

use super::among;
use super::settings::Setting;

const STRATEGIES: &str = "ort recursive resolve octopus ours subtree";
const STRATEGY_OPTIONS: &str = "ours theirs patience histogram diff-algorithm renormalize \
    no-renormalize ignore-space-change ignore-all-space ignore-space-at-eol ignore-cr-at-eol \
    no-renames find-renames rename-threshold subtree";
/// The options that `git am` hands to `git apply`. Others, such as `--build-fake-ancestor`, write
/// to a file of the agent's choice.
const APPLY_OPTIONS: &str =
    "whitespace ignore-space-change ignore-whitespace directory exclude include reject quiet";

/// `list` without its `exec` lines, or `None` if it has none.
pub(super) fn without_commands(list: &[u8]) -> Option<Vec<u8>> {
    let is_command = |line: &[u8]| {
        let mut words = line.split(|byte| byte.is_ascii_whitespace() || *byte == 0);
        words.find(|word| !word.is_empty()).is_some_and(|word| word == b"x" || word == b"exec")
    };
    let lines = list.split_inclusive(|byte| *byte == b'\n');
    let kept: Vec<u8> = lines.filter(|line| !is_command(line)).flatten().copied().collect();
    (kept.len() != list.len()).then_some(kept)
}

/// Whether `content` names one of git's own strategies. git creates the file before it fills it.
pub(super) fn is_known_strategy(content: &[u8]) -> bool {
    let name = content.strip_suffix(b"\n").unwrap_or(content);
    name.is_empty() || str::from_utf8(name).is_ok_and(|name| among(STRATEGIES, name))
}

pub(super) fn are_strategy_options(content: &[u8]) -> bool {
    all_words(content, |word| among(STRATEGY_OPTIONS, option_name(word)))
}

pub(super) fn are_apply_options(content: &[u8]) -> bool {
    all_words(content, |word| {
        let number = word.strip_prefix("-C").or_else(|| word.strip_prefix("-p"));
        word == "-q"
            || number.is_some_and(|number| number.parse::<u32>().is_ok())
            || among(APPLY_OPTIONS, option_name(word))
    })
}

/// Whether a line of `sequencer/opts` is harmless.
pub(super) fn is_harmless_option(setting: &Setting) -> bool {
    match setting.pattern().as_str() {
        "options.strategy" => is_known_strategy(&setting.value),
        "options.strategy-option" => are_strategy_options(&setting.value),
        _ => setting.section == "options",
    }
}

/// Splitting inside quotes only makes more words to pass, so it errs on the safe side.
fn all_words(content: &[u8], is_known: impl Fn(&str) -> bool) -> bool {
    str::from_utf8(content).is_ok_and(|text| {
        text.split_whitespace().all(|word| is_known(word.trim_matches(['\'', '"'])))
    })
}

fn option_name(word: &str) -> &str {
    let word = word.strip_prefix("--").unwrap_or(word);
    word.split_once('=').map_or(word, |(name, _)| name)
}
