//! Finding the errors in the output of `go test`.
//!
//! Go marks no line as an error. It prints a test's messages where the test runs, all in one form,
//! and says that the test has failed only later, perhaps thousands of lines later.

use std::collections::HashSet;

const FAIL: &str = "--- FAIL:";
/// Each of these is followed by the name of the test whose messages come next.
const HEADINGS: [&str; 6] = [FAIL, "--- PASS:", "--- SKIP:", "=== RUN", "=== CONT", "=== NAME"];

/// Follows a log, line by line.
pub(super) struct GoTests<'a> {
    failed: HashSet<&'a str>,
    /// The entry of the heading under which the log is, if that names a failed test.
    pub heading: Option<usize>,
    /// The places in the source from which that test has printed.
    places: HashSet<String>,
}

impl<'a> GoTests<'a> {
    pub fn of(log: &'a str) -> Self {
        let failed = log.split(FAIL).skip(1).map(name).collect();
        Self { failed, heading: None, places: HashSet::new() }
    }

    /// Whether the next line is a failed test's first message from some place in its source.
    pub fn is_new_message(&mut self, entry: usize, line: &str) -> bool {
        if self.failed.is_empty() {
            return false;
        }
        if let Some((_, rest)) = HEADINGS.iter().find_map(|heading| line.split_once(heading)) {
            self.heading = self.failed.contains(name(rest)).then_some(entry);
            self.places = HashSet::new();
            return false;
        }
        let place = line.split_once(".go:").filter(|_| self.heading.is_some());
        place.is_some_and(|(before, after)| {
            let file = before.rsplit([' ', '"']).next().unwrap_or_default();
            self.places.insert(format!("{file}:{}", after.split(':').next().unwrap_or_default()))
        })
    }
}

fn name(after_heading: &str) -> &str {
    let is_end = |c: char| c.is_whitespace() || c == '\\' || c == '"';
    after_heading.trim_start_matches(' ').split(is_end).next().unwrap_or_default()
}
