//! A line on stderr that says how far long work has come. Quick work prints nothing.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use parchin_core::visible;

const WIDTH: usize = 78;

/// On a terminal the line is redrawn in place. In a log it is repeated now and then.
pub struct Progress {
    on_terminal: bool,
    last: Instant,
    drawn: bool,
}

impl Progress {
    pub fn new() -> Self {
        Progress { on_terminal: stderr().is_terminal(), last: Instant::now(), drawn: false }
    }

    /// Shows `text`, if it is time to.
    pub fn show(&mut self, text: impl FnOnce() -> String) {
        let pause = Duration::from_millis(if self.on_terminal { 200 } else { 10_000 });
        if self.last.elapsed() < pause {
            return;
        }
        self.clear();
        let text: String = visible::line(&text()).chars().take(WIDTH).collect();
        let _ = write!(stderr(), "{text}{}", if self.on_terminal { "" } else { "\n" });
        (self.last, self.drawn) = (Instant::now(), self.on_terminal);
    }

    /// Takes the line away, so that other output can be printed.
    pub fn clear(&mut self) {
        if std::mem::take(&mut self.drawn) {
            let _ = write!(stderr(), "\r\x1b[K");
        }
    }
}

impl parchin_eval::Progress for Progress {
    fn update(&mut self, text: &dyn Fn() -> String) {
        self.show(text);
    }

    fn warn(&mut self, text: &str) {
        self.clear();
        eprintln!("parchin: {}.", visible::line(text));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Shows how many of the log's records are done, until it is dropped.
pub fn records(total: Option<i64>) -> impl FnMut(i64) {
    let mut progress = Progress::new();
    move |done| match total {
        Some(total) => progress.show(|| format!("{} of {total} records", done.min(total))),
        None => progress.show(|| format!("{done} records")),
    }
}
