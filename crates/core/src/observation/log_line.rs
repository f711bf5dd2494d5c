//! What one line of a log says: that something failed, that something passed, or nothing of note.
//!
//! This only ranks lines for a cut. A line that it misses can still be paged or searched for.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Regex, RegexSet};

/// Lines that only a failed run prints. One of them makes a text a log.
const VERDICT: &str = concat!(
    r"^ ?(FAILED|FAIL)\b|^ *--- FAIL: |^not ok [0-9]|^npm (ERR!|error)|^Traceback \(most recent",
    r"|^error(\[E[0-9]+\])?: |^thread '.*panicked at|^panic: |^test .* \.\.\. FAILED|::.* FAILED\b",
    r#"|^ +[0-9]+ failing$|"Output":" *--- FAIL: "#,
);
/// The other lines by which test runners name a failure or explain it, and where a stream begins.
const FAILURE: &str = concat!(
    r"\bFAILED\b|^ *not ok\b|^E  |^>   |^_+ [^_].* _+$|^---- .+ ----$|^ +[0-9]+\) [^ ]|^ERROR:? [^ ]+(::| \()",
    r#"|^ *(●|✖|✕|×|\\u25cf|\\u271[56]) |\bAssertionError\b|["' ]stderr(["']:|=)"#,
);
const ERROR: &str = concat!(
    r"(Error|Exception)( \[[A-Z_]+\])?(:|$)|\b(error|fatal)( [A-Z]+[0-9]+)?:|\b(ERROR|FATAL|CRITICAL|FAIL)\b",
    r"|Segmentation fault|\b[Ee]xit (code|status):? [1-9]|\*\*\* ",
);
const TROUBLE: &str = concat!(
    r"(?i)\b(errors?|exception|fatal|fail(s|ed|ure)?|panic|assert(ion)?|expected|want|denied|refused",
    r"|timed out|killed|cannot|undefined|not found)\b",
);
const PASS: &str = concat!(
    r"\bPASS(ED)?\b|\.\.\. (ok|ignored)$|^ *ok\b|^ *(✓|✔|√|\\u271[34]) |^ *# Subtest: ",
    r"|=== (RUN|PAUSE|CONT|NAME) ",
);
const LEVEL: &str = r"^\[?(TRACE|DEBUG|INFO|WARN|WARNING)\b|^ +(Compiling|Downloading) ";

/// How much a line matters to someone who wants to know what went wrong. The first matters most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rank {
    /// A test runner's or a compiler's own report of a failure.
    Failure,
    /// An error, which a passing test may print too.
    Error,
    /// A word that often goes with one.
    Trouble,
}

/// What a line says.
pub(super) struct Meaning {
    pub rank: Option<Rank>,
    /// Whether only a failed run would print it.
    pub is_verdict: bool,
    /// Whether it reports a test that has passed, or only begun.
    pub is_pass: bool,
    /// Whether it is routine for a log, and rare in other text.
    pub is_routine: bool,
}

/// What a [`plain`] line says.
pub(super) fn meaning(line: &str) -> Meaning {
    static SIGNS: LazyLock<RegexSet> = LazyLock::new(|| {
        let signs = [VERDICT, FAILURE, ERROR, TROUBLE, PASS, LEVEL];
        // Unicode's word boundaries would take the search off its fast path.
        let signs = signs.map(|sign| sign.replace(r"\b", r"(?-u:\b)"));
        RegexSet::new(signs).unwrap_or_else(|_| RegexSet::empty())
    });
    let found = SIGNS.matches(line);
    let [is_verdict, is_failure, is_error, is_trouble, is_pass, has_level] =
        [0, 1, 2, 3, 4, 5].map(|sign| found.matched(sign));
    let rank = if is_verdict || is_failure {
        Some(Rank::Failure)
    } else if is_pass {
        None
    } else if is_error {
        Some(Rank::Error)
    } else {
        is_trouble.then_some(Rank::Trouble)
    };
    let is_routine = is_pass || has_level;
    Meaning { rank, is_verdict, is_pass: is_pass && rank.is_none(), is_routine }
}

/// A line without its colours and the time before it, and whether it had a time.
pub(super) fn plain(line: &str) -> (Cow<'_, str>, bool) {
    static NOISE: LazyLock<Option<[Regex; 2]>> = LazyLock::new(|| {
        let colour = Regex::new(r"(\x1b|\\u001b|\\x1b)\[[0-9;?]*[A-Za-z]").ok()?;
        let time = r"^\[?([0-9/-]{8,10}[T ])?[0-9]{2}:[0-9]{2}:[0-9]{2}[0-9.,:+Z-]*\]?[ \t]?";
        Some([colour, Regex::new(time).ok()?])
    });
    let line = line.trim_end().trim_end_matches(r"\r");
    let Some([colour, time]) = &*NOISE else { return (line.into(), false) };
    let line = if line.contains('[') { colour.replace_all(line, "") } else { line.into() };
    let start = time.find(&line).map_or(0, |time| time.end());
    let rest = match line {
        Cow::Borrowed(line) => line[start..].into(),
        Cow::Owned(line) => line[start..].to_owned().into(),
    };
    (rest, start > 0)
}
