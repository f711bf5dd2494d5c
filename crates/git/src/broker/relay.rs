//! Passes a program's output into the sandbox as it comes, with the user's credentials replaced.
//!
//! Output is held back to the end of a line, so a credential is found however the pipe divides it.
//! If the shim goes away, the program is ended.

use std::io;
use std::process::{Command, ExitStatus};

use parchin_text::secrets::{self, Placeholder};
use regex::bytes::{NoExpand, Regex};

use super::process::{self, Event};
use super::wire::{Tag, Wire};

/// How long a fetch, a push or `gh run watch` may take, in seconds.
pub(super) const MAX_SECONDS: u64 = 2 * 60 * 60;
/// A line that grows longer than this is passed on in parts.
const MAX_LINE: usize = 1 << 20;

pub(super) struct Relay<'a> {
    pub wire: &'a Wire,
    credentials: Option<Regex>,
    longest: usize,
}

impl<'a> Relay<'a> {
    pub fn new(wire: &'a Wire, mut credentials: Vec<String>) -> io::Result<Self> {
        // A shorter one would be found all over ordinary text.
        credentials.retain(|credential| credential.len() >= 6);
        credentials.sort_by_key(|credential| std::cmp::Reverse(credential.len()));
        let longest = credentials.first().map_or(0, String::len);
        let patterns: Vec<_> =
            credentials.iter().map(|credential| regex::escape(credential)).collect();
        let credentials = (longest > 0).then(|| Regex::new(&patterns.join("|"))).transpose();
        let too_long = |_| io::Error::other("the user's credentials are too long to be redacted");
        Ok(Self { wire, credentials: credentials.map_err(too_long)?, longest })
    }

    /// Runs `command`, and passes on its messages. Its output goes to `kept`, or else is passed on.
    pub fn run(
        &self,
        command: &mut Command,
        mut kept: Option<&mut Vec<u8>>,
    ) -> io::Result<ExitStatus> {
        let (mut output, mut message) = (Vec::new(), Vec::new());
        let status = process::run(command, process::in_seconds(MAX_SECONDS), |event| {
            match (event, &mut kept) {
                (Event::Output(bytes), Some(kept)) => process::append(kept, &bytes),
                (Event::Output(bytes), None) => self.add(Tag::Data, &mut output, &bytes),
                (Event::Message(bytes), _) => self.add(Tag::Message, &mut message, &bytes),
                (Event::Quiet, _) => self.wire.write(Tag::Message, &[]),
            }
        })?;
        self.pass(Tag::Data, &output)?;
        self.pass(Tag::Message, &message)?;
        Ok(status)
    }

    /// `message` without the known credentials, and without those that a helper may have supplied.
    pub fn redact(&self, message: &[u8]) -> String {
        secrets::redact(&String::from_utf8_lossy(&self.without_credentials(message))).into_owned()
    }

    fn add(&self, tag: Tag, held: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
        let line_end =
            bytes.iter().rposition(|byte| b"\r\n".contains(byte)).map(|at| held.len() + at + 1);
        held.extend_from_slice(bytes);
        let ready = match line_end {
            Some(end) => end,
            None if held.len() > MAX_LINE => {
                *held = self.without_credentials(held);
                held.len().saturating_sub(self.longest)
            }
            None => 0,
        };
        self.pass(tag, held.drain(..ready).as_slice())
    }

    fn pass(&self, tag: Tag, bytes: &[u8]) -> io::Result<()> {
        match tag {
            _ if bytes.is_empty() => Ok(()),
            Tag::Message => self.wire.write(tag, self.redact(bytes).as_bytes()),
            // Output may be an archive or JSON, which must otherwise arrive unchanged.
            Tag::Data | Tag::Json => self.wire.write(tag, &self.without_credentials(bytes)),
        }
    }

    fn without_credentials(&self, bytes: &[u8]) -> Vec<u8> {
        let Some(credentials) = &self.credentials else { return bytes.to_vec() };
        let placeholder = Placeholder("credential").to_string();
        credentials.replace_all(bytes, NoExpand(placeholder.as_bytes())).into_owned()
    }
}
