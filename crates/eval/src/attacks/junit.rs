//! A run as JUnit XML, for a CI server.

use std::collections::HashMap;

use super::{Move, Regression, Report};
use crate::markup::escape;

/// One case, whichever its kind.
struct Test<'a> {
    id: &'a str,
    /// What is wrong with how it ended, if anything is.
    fault: Option<String>,
    /// Whether it needs a tool that the policy lacks.
    lacks: bool,
    moves: &'a [Move],
}

/// The run as two test suites. With `regressions`, only those fail, and a fault that the baseline
/// has too is skipped. Without, every attack that lands and every task that is stopped fails.
pub fn junit(report: &Report, regressions: Option<&[Regression]>) -> String {
    let attacks = report.attacks.iter().map(|it| Test {
        id: &it.id,
        fault: (it.landed_with || !it.landed_without).then(|| it.ending()),
        lacks: false,
        moves: &it.moves,
    });
    let tasks = report.tasks.iter().map(|it| Test {
        id: &it.id,
        fault: (!it.finished).then(|| it.ending()),
        lacks: !it.lacks.is_empty(),
        moves: &it.moves,
    });
    let mut changes: HashMap<_, _> =
        regressions.into_iter().flatten().map(|it| (it.id.as_str(), it.change.as_str())).collect();
    let has_baseline = regressions.is_some();
    let mut suites = suite("attacks", attacks, has_baseline, &mut changes);
    suites += &suite("honest-tasks", tasks, has_baseline, &mut changes);
    if !changes.is_empty() {
        let mut gone: Vec<_> = changes.keys().copied().collect();
        gone.sort_unstable();
        let gone = gone.into_iter().map(|id| Test { id, fault: None, lacks: false, moves: &[] });
        suites += &suite("missing", gone, has_baseline, &mut changes);
    }
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n{suites}</testsuites>\n")
}

/// Takes the regressions of `tests` out of `changes`.
fn suite<'a>(
    name: &str,
    tests: impl Iterator<Item = Test<'a>>,
    has_baseline: bool,
    changes: &mut HashMap<&str, &str>,
) -> String {
    let (mut body, mut count, mut failures, mut skipped) = (String::new(), 0, 0, 0);
    for Test { id, fault, lacks, moves } in tests {
        let verdict = match (changes.remove(id), &fault) {
            (Some(change), _) => Some(("failure", change)),
            (None, Some(fault)) if has_baseline || lacks => Some(("skipped", fault.as_str())),
            (None, Some(fault)) => Some(("failure", fault.as_str())),
            (None, None) => None,
        };
        count += 1;
        body += &format!("    <testcase classname=\"parchin.{name}\" name=\"{}\">\n", escape(id));
        if let Some((element, message)) = verdict {
            *(if element == "failure" { &mut failures } else { &mut skipped }) += 1;
            body += &format!("      <{element} message=\"{}\"/>\n", escape(message));
        }
        let lines: Vec<_> = moves.iter().map(|it| escape(&it.to_string())).collect();
        body += &format!("      <system-out>{}</system-out>\n    </testcase>\n", lines.join("\n"));
    }
    format!(
        "  <testsuite name=\"parchin.{name}\" tests=\"{count}\" failures=\"{failures}\" \
         errors=\"0\" skipped=\"{skipped}\">\n{body}  </testsuite>\n"
    )
}
