//! What the model is told about a cut: what it has been shown, and how to get the rest with the tools that it has.

use parchin_core::CallId;
use parchin_core::observation::{Kept, TRUNCATED_AT};
use parchin_core::policy::WIRE_PAGER;

use crate::Paging;
use crate::page_key::PageKey;

/// All that a note depends on, besides the cut itself.
pub(crate) struct CutNote {
    pub call: CallId,
    pub key: Option<PageKey>,
    /// Where the result is in an earlier one, if it is a page.
    pub window: Option<Window>,
    pub paging: Paging,
    pub stop: Stop,
    /// The lines that screening has added, which the file itself does not have.
    pub added_lines: usize,
}

/// The stretch of an earlier cut result that a page shows.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub call: CallId,
    pub start: usize,
    /// The bytes of all of that result.
    pub total: usize,
    /// Whether it has all that was asked for.
    pub is_whole: bool,
}

/// Why a result stops where it does.
#[derive(Clone, Copy)]
pub(crate) enum Stop {
    Limit,
    Budget,
}

impl CutNote {
    pub fn words(&self, kept: Kept) -> String {
        let (call, offset, total) = match self.window {
            Some(Window { call, start, total, .. }) => (call, start + kept.bytes, total),
            None => (self.call, kept.bytes, kept.whole.len()),
        };
        let call = format!("{call}{}", self.key.map(PageKey::suffix).unwrap_or_default());
        let lines = kept.whole[..kept.bytes].matches('\n').count().saturating_sub(self.added_lines);
        let has_lines = lines > 0 && self.window.is_none() && !kept.is_log;
        let shown = match self.paging {
            Paging::None => String::new(),
            Paging::File { .. } if kept.is_log => {
                " Its errors and end are shown too, but not under their own line numbers.".into()
            }
            _ if kept.is_log => " Its errors and end are shown too.".into(),
            _ if !has_lines => String::new(),
            Paging::File { first_line } => {
                let last = first_line.saturating_add(lines as u64 - 1);
                format!(" Lines {first_line}-{last} are shown.")
            }
            _ => format!(
                " Lines 1-{lines} of {} in this result are shown.",
                kept.whole.lines().count()
            ),
        };
        let next = match (self.stop, self.paging) {
            (Stop::Budget, Paging::None) => "The reading budget is spent".into(),
            (Stop::Budget, _) => {
                format!(
                    "The reading budget is spent; if the user extends it, the rest is in {call}"
                )
            }
            (Stop::Limit, Paging::Tool(tool)) => format!(
                r#"Call {tool} with {{"call":"{call}","offset":{offset}}} to go on, or add "search""#
            ),
            (Stop::Limit, Paging::File { first_line }) if has_lines => format!(
                "Read the file with offset {} to go on, or run the shell command `{WIRE_PAGER} {call} \
                 --search TEXT`",
                first_line.saturating_add(lines as u64)
            ),
            (Stop::Limit, Paging::Command | Paging::File { .. }) => format!(
                "Run the shell command `{WIRE_PAGER} {call} --offset {offset}` by itself to go on. It \
                 also takes `--lines N` and `--search TEXT`"
            ),
            (Stop::Limit, Paging::Host) => format!("Ask for less, or page {call} from that offset"),
            (Stop::Limit, Paging::None) => "Ask for a smaller part".into(),
        };
        format!("{TRUNCATED_AT} {offset} of {total}.{shown} {next}.]")
    }
}
