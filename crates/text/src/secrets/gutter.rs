//! What a tool puts before each line of a file that it shows.

/// The kind of prefix that the lines of one listing share.
#[derive(Clone, Copy)]
pub(super) enum Gutter<'a> {
    None,
    /// `+`, `-` or a space.
    Diff,
    /// `12→`, `12:`, or a number and a tab, as from `cat -n`.
    Number,
    /// `file:`, as from grep, and whether a line's number follows it.
    File(&'a str, bool),
}

impl<'a> Gutter<'a> {
    /// The gutter of a `line` whose own text starts with no number, and that text.
    pub(super) fn of(line: &'a str) -> (Self, &'a str) {
        if let Some(rest) = after_number(line) {
            (Self::Number, rest)
        } else if let Some(rest) = line.strip_prefix(['+', '-', ' ']) {
            (Self::Diff, rest)
        } else if let Some((file, rest)) = line.split_once(':') {
            let numbered = after_number(rest);
            (Self::File(file, numbered.is_some()), numbered.unwrap_or(rest))
        } else {
            (Self::None, line)
        }
    }

    /// The rest of `line`, if it belongs to the same listing.
    pub(super) fn strip(self, line: &str) -> Option<&str> {
        match self {
            _ if line.trim().is_empty() => Some(line),
            Self::None => Some(line),
            // Git repeats an earlier line after the range of a hunk.
            Self::Diff if line.starts_with("@@") => Some(line.split_once(" @@")?.1.trim_start()),
            Self::Diff => line.strip_prefix(['+', '-', ' ', '\\']),
            Self::Number => after_number(line),
            Self::File(file, is_numbered) => {
                let rest = line.strip_prefix(file)?.strip_prefix([':', '-'])?;
                if is_numbered { after_number(rest) } else { Some(rest) }
            }
        }
    }
}

fn after_number(line: &str) -> Option<&str> {
    let number = line.trim_start_matches(' ');
    let rest = number.trim_start_matches(|c: char| c.is_ascii_digit());
    (rest.len() < number.len()).then_some(())?;
    rest.strip_prefix(": ").or_else(|| rest.strip_prefix(['\t', '→', ':', '-', '|']))
}
