//! The programs that stand in for git's transport and for `gh` inside the sandbox.
//!
//! They have only the sandbox's rights, and the broker trusts nothing that they send. Every file
//! and object of the agent's is read here, so that a link leads no further than the agent can see.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::process::{Command, Stdio};

use super::process::{self, listed};
use super::wire::{Opening, Reply, State, Tag, Wire, unexpected};
use super::{SHIMS, fail, helper, is_object_id, is_ref_name, relay};
use crate::program;

/// Acts as the shim called `name`, with the arguments that follow the program's name.
///
/// Returns the exit status, or `None` if `name` is not one of [`SHIMS`].
pub fn shim(name: &OsStr, args: Vec<OsString>) -> Option<u8> {
    let name = SHIMS.into_iter().find(|shim| name == *shim)?;
    let result = match args.into_iter().map(OsString::into_string).collect::<Result<Vec<_>, _>>() {
        Ok(args) if name == "gh" => gh(args),
        Ok(args) => helper::run(&args).map(|()| 0),
        Err(_) => fail("an argument is not valid UTF-8. Put such text in a file."),
    };
    Some(result.unwrap_or_else(|error| {
        let message = match error.kind() {
            // Whoever read the output has had enough, as `head` does.
            io::ErrorKind::BrokenPipe => return 141,
            io::ErrorKind::UnexpectedEof => {
                "the broker has gone. Send the command again.".to_owned()
            }
            _ => error.to_string(),
        };
        let _ = writeln!(io::stderr(), "parchin: {message}");
        1
    }))
}

fn gh(args: Vec<String>) -> io::Result<u8> {
    if std::env::var_os("GH_REPO").is_some_and(|value| !value.is_empty()) {
        return fail("GH_REPO does not reach gh outside the sandbox. Unset it, and use --repo.");
    }
    let head = git(&["symbolic-ref", "HEAD"], "").unwrap_or_default().concat();
    let branch = head.strip_prefix("refs/heads/").map(str::to_owned);
    let wire = Wire::open(&Opening::Forge { folder: std::env::current_dir()?, args, branch })?;
    match wait(&wire)? {
        Reply::Exited(status) => Ok(status),
        _ => unexpected(),
    }
}

/// Prints what the broker sends and supplies what it asks for, until it gives its answer.
pub(super) fn wait(wire: &Wire) -> io::Result<Reply> {
    loop {
        let supplied = match wire.read()? {
            (Tag::Data, bytes) => {
                io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())?;
                continue;
            }
            (Tag::Message, bytes) => io::stderr().write_all(&bytes),
            (Tag::Json, bytes) => match serde_json::from_slice(&bytes)? {
                Reply::WantState => wire.send(&state()?),
                Reply::WantPack { tips, known } => send_pack(wire, &tips, &known),
                Reply::WantFile(path) => send_file(wire, &path),
                Reply::Failed(reason) => return fail(reason),
                reply => return Ok(reply),
            },
        };
        // If the broker has stopped reading, its reason is the next message.
        if supplied.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            supplied?;
        }
    }
}

/// Runs git on the agent's repository.
pub(super) fn git(args: &[&str], input: &str) -> io::Result<Vec<String>> {
    let mut command = Command::new("git");
    process::lines(
        command.args(args).stdin(Stdio::null()),
        input,
        process::in_seconds(relay::MAX_SECONDS),
    )
}

fn state() -> io::Result<State> {
    let format = "--format=%(refname) %(objectname)";
    let lines = git(&["for-each-ref", format, "refs/heads", "refs/remotes", "refs/tags"], "")?;
    let refs =
        lines.iter().filter_map(|line| line.split_once(' ')).filter(|(name, _)| is_ref_name(name));
    let shallow = fs::read_to_string(git(&["rev-parse", "--git-path", "shallow"], "")?.concat());
    Ok(State {
        refs: refs.map(|(name, tip)| (name.to_owned(), tip.to_owned())).collect(),
        shallow: shallow.unwrap_or_default().lines().map(str::to_owned).collect(),
    })
}

fn send_pack(wire: &Wire, tips: &[String], known: &[String]) -> io::Result<()> {
    let mut shared = git(&["cat-file", "--batch-check=%(objectname)"], &listed("", known))?;
    shared.retain(|line| is_object_id(line));
    let mut command = Command::new("git");
    command.args(["pack-objects", "--revs", "--stdout", "--delta-base-offset", "--quiet"]);
    let range = listed("", tips) + &listed("^", shared);
    let mut child = program::feed(&mut command, &range)?.stdout(Stdio::piped()).spawn()?;
    let sent = child.stdout.take().map_or(Ok(()), |pack| wire.send_data(pack));
    let status = child.wait()?;
    sent?;
    if !status.success() {
        return fail("git cannot read this repository's objects. `git fsck` shows what is wrong.");
    }
    wire.end_data()
}

fn send_file(wire: &Wire, path: &str) -> io::Result<()> {
    if path == "-" {
        wire.send_data(io::stdin())?;
    } else {
        wire.send_data(
            File::open(path).or_else(|error| fail(format!("cannot read {path}: {error}")))?,
        )?;
    }
    wire.end_data()
}
