//! Printing, such that nothing a tool or a model wrote can act on the terminal, and a closed pipe is
//! an error and not a panic.

use std::io::{self, Write};

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use parchin_core::visible;
pub use parchin_core::visible::table;
pub use parchin_eval::report::count;
use serde::Serialize;

// The `--json` option.
#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    /// Prints `value` as JSON if that was asked for, and `text` if not.
    pub fn print(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        Ok(if self.json { json_line(value) } else { line(&text()) }?)
    }
}

/// Prints text, with its invisible characters spelled out.
pub fn line(text: &str) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{}", visible::block(text))
}

/// Prints one line of JSON, at once.
pub fn json_line(value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    // Relayed JSON may have line breaks between its tokens.
    line.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    line.push(b'\n');
    io::stdout().lock().write_all(&line)
}

/// Asks a question on stderr. Only `y` or `yes` is a yes.
pub fn is_agreed(question: &str) -> io::Result<bool> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// A time on the user's clock.
pub fn time(at: Timestamp) -> String {
    at.to_zoned(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}
