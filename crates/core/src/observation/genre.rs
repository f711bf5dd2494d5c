//! What kind of text a result is, which decides what a cut keeps of it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

const COMMAND_ARGUMENTS: [&str; 4] = ["command", "cmd", "commands", "script"];
const PATH_ARGUMENTS: [&str; 5] = ["path", "file_path", "filePath", "file", "filename"];
/// Programs that print the file that they name last.
const PRINTERS: [&str; 5] = ["bat", "cat", "head", "nl", "sed"];
/// Files of these kinds may hold anything.
const PLAIN_EXTENSIONS: [&str; 7] = ["err", "jsonl", "ndjson", "out", "output", "tap", "txt"];

/// What kind of text a call returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Genre {
    /// Only the text itself can tell.
    #[default]
    Unknown,
    /// What a program has printed. A cut keeps its start, its errors and its end.
    Log,
    /// A file that is named as a log. It is cut as one if it reads like one, or has an error.
    LogFile,
    /// Something to be read in order. A cut keeps its start, with no gap.
    Document,
}

impl Genre {
    /// What a call to `tool` says about its result.
    pub fn of_call(tool: &str, args: &Value) -> Self {
        let first = |keys: &[&str]| keys.iter().find_map(|key| args.get(key));
        let Some(command) = first(&COMMAND_ARGUMENTS) else {
            let path = first(&PATH_ARGUMENTS).and_then(Value::as_str);
            // Other tools take a path too, such as a test runner.
            let reads = ["read", "view", "open"].iter().any(|it| tool.to_lowercase().contains(it));
            return path.filter(|_| reads).map(Self::of_file).unwrap_or_default();
        };
        let command = command.as_str().unwrap_or_default();
        let mut words = command.split_whitespace();
        let prints = words.next().is_some_and(|program| PRINTERS.contains(&program));
        match words.next_back() {
            Some(file) if prints && !command.contains([';', '&', '|', '\n']) => {
                Some(Self::of_file(file)).filter(|it| *it != Self::LogFile).unwrap_or(Self::Log)
            }
            _ => Self::Log,
        }
    }

    /// What the name of a file says about its content.
    fn of_file(path: &str) -> Self {
        let name = path.trim_matches(['"', '\'']).rsplit(['/', '\\']).next().unwrap_or_default();
        let name = name.to_ascii_lowercase();
        match name.rsplit_once('.') {
            _ if name.ends_with(".log") || name.contains(".log.") => Self::LogFile,
            Some((_, extension)) if !PLAIN_EXTENSIONS.contains(&extension) => Self::Document,
            _ => Self::Unknown,
        }
    }

    /// Whether nothing is known.
    pub fn is_unknown(&self) -> bool {
        *self == Self::Unknown
    }
}
