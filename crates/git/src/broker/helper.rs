//! `git-remote-parchin`: speaks git's remote helper protocol (gitremote-helpers(7)) in the sandbox.
//!
//! git itself matches refspecs, runs hooks and updates the tracking refs, so those behave as usual.
//! Fetched objects come from the broker's mirror through `git fetch-pack`, which also keeps the
//! shallow boundary.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::process::{Command, Stdio};

use super::process::listed;
use super::shims::{git, wait};
use super::wire::{Call, Depth, Opening, PushOptions, Reply, Wire, unexpected};
use super::{SHIMS, Update, fail};
use crate::program;

/// The option with which `git fetch-pack` starts this program in place of `git upload-pack`.
const UPLOAD: &str = "--upload-pack";

pub(super) fn run(args: &[String]) -> io::Result<()> {
    match args {
        [option, mirror] if option == UPLOAD => connect(mirror),
        [remote, url @ ..] => {
            Helper { remote: remote.clone(), url: url.concat(), ..Helper::default() }.run()
        }
        [] => fail("git starts this program itself. Use `git fetch` or `git push`."),
    }
}

#[derive(Default)]
struct Helper {
    remote: String,
    url: String,
    /// The connection on which the remote's refs were last listed.
    wire: Option<Wire>,
    depth: Depth,
    push: PushOptions,
    shows_progress: bool,
    updates_shallow: bool,
}

impl Helper {
    fn run(mut self) -> io::Result<()> {
        let (mut wants, mut refspecs) = (Vec::new(), Vec::new());
        for line in io::stdin().lines() {
            let line = line?;
            let answer = match line.split_once(' ').unwrap_or((&line, "")) {
                ("capabilities", _) => "fetch\npush\noption\n".to_owned(),
                ("option", option) => {
                    self.set(option).unwrap_or("error the value is not valid").to_owned()
                }
                ("list", purpose) => self.list(purpose == "for-push")?,
                ("fetch", want) => {
                    wants.extend(want.split(' ').next().map(str::to_owned));
                    continue;
                }
                ("push", refspec) => {
                    refspecs.push(refspec.to_owned());
                    continue;
                }
                // An empty line ends a batch, or else the conversation.
                ("", _) if !wants.is_empty() => self.fetch(std::mem::take(&mut wants))?,
                ("", _) if !refspecs.is_empty() => self.push(&std::mem::take(&mut refspecs))?,
                ("", _) => break,
                (command, _) => {
                    return fail(format!(
                        "git's request `{command}` cannot be made from the sandbox."
                    ));
                }
            };
            writeln!(io::stdout(), "{answer}")?;
        }
        Ok(())
    }

    fn set(&mut self, option: &str) -> Option<&'static str> {
        let (name, value) = option.split_once(' ')?;
        let value = unquoted(value)?;
        let is_on = value == "true";
        match name {
            "progress" => self.shows_progress = is_on,
            "depth" => {
                self.depth.commits = Some(value.parse().ok()?).filter(|commits| *commits > 0)
            }
            "deepen-relative" => self.depth.is_relative = is_on,
            "deepen-since" => {
                let age = git(&["rev-parse", &format!("--since={value}")], "").ok()?.concat();
                self.depth.since = Some(age.strip_prefix("--max-age=")?.parse().ok()?);
            }
            "deepen-not" => self.depth.excluded.push(value),
            "update-shallow" => self.updates_shallow = is_on,
            "dry-run" => self.push.is_dry_run = is_on,
            "atomic" => self.push.is_atomic = is_on,
            "push-option" => self.push.for_server.push(value),
            "cas" => self
                .push
                .leases
                .push(value.split_once(':').map(|(name, tip)| (name.into(), tip.into()))?),
            // git has made this check itself by the time that it pushes.
            "force-if-includes" => {}
            _ => return Some("unsupported"),
        }
        Some("ok")
    }

    fn list(&mut self, is_push: bool) -> io::Result<String> {
        let (remote, url) = (self.remote.clone(), self.url.clone());
        let wire = Wire::open(&Opening::Remote {
            folder: std::env::current_dir()?,
            remote,
            url,
            is_push,
        })?;
        let Reply::Refs(lines) = wait(self.wire.insert(wire))? else { return unexpected() };
        Ok(listed("", lines))
    }

    fn fetch(&mut self, mut wants: Vec<String>) -> io::Result<String> {
        wants.sort();
        wants.dedup();
        let refs = listed("refs/kept/", &wants);
        let call =
            Call::Fetch { wants, depth: self.depth.clone(), shows_progress: self.shows_progress };
        let Reply::Fetched { mirror } = self.call(&call, false)? else { return unexpected() };
        let mut command = Command::new("git");
        command.args([
            "-c",
            "protocol.file.allow=always",
            "fetch-pack",
            "--stdin",
            "--thin",
            "--quiet",
            "--no-progress",
        ]);
        command.arg(format!("--upload-pack={} {UPLOAD}", SHIMS[0]));
        command.args(self.depth.commits.map(|commits| format!("--depth={commits}")));
        command.args(self.depth.is_relative.then_some("--deepen-relative"));
        command.args(self.depth.since.map(|time| format!("--shallow-since=@{time} +0000")));
        command.args(self.updates_shallow.then_some("--update-shallow"));
        if !self.depth.excluded.is_empty() {
            // The mirror's own boundary already leaves that history out.
            command.arg(format!("--depth={}", i32::MAX));
        }
        if !program::feed(command.arg(mirror), &refs)?.stdout(Stdio::null()).status()?.success() {
            return fail("git could not store what was fetched. Its reason is above.");
        }
        Ok(String::new())
    }

    fn push(&mut self, refspecs: &[String]) -> io::Result<String> {
        let pairs = refspecs.iter().map(|refspec| refspec.trim_start_matches('+').rsplit_once(':'));
        let Some(pairs) = pairs.collect::<Option<Vec<_>>>() else { return unexpected() };
        let sources = pairs
            .iter()
            .map(|(source, _)| *source)
            .filter(|source| !["", "(delete)"].contains(source));
        let mut tips =
            git(&["cat-file", "--batch-check=%(objectname)"], &listed("", sources))?.into_iter();
        let updates = refspecs.iter().zip(pairs).map(|(refspec, (source, target))| Update {
            target: target.to_owned(),
            tip: (!["", "(delete)"].contains(&source)).then(|| tips.next().unwrap_or_default()),
            is_forced: refspec.starts_with('+')
                || self.push.leases.iter().any(|(name, _)| name == target),
        });
        let call = Call::Push {
            updates: updates.collect(),
            options: self.push.clone(),
            shows_progress: self.shows_progress,
        };
        let Reply::Pushed(lines) = self.call(&call, true)? else { return unexpected() };
        Ok(listed("", lines))
    }

    fn call(&mut self, call: &Call, is_push: bool) -> io::Result<Reply> {
        // git lists nothing before it fetches a commit by its id.
        if self.wire.is_none() {
            self.list(is_push)?;
        }
        let Some(wire) = &self.wire else { return unexpected() };
        wire.send(call)?;
        wait(wire)
    }
}

/// Joins standard input and output to `git upload-pack` on the broker's mirror.
fn connect(mirror: &str) -> io::Result<()> {
    let Wire(mut socket) = Wire::open(&Opening::Upload { mirror: mirror.to_owned() })?;
    let mut outgoing = socket.try_clone()?;
    std::thread::Builder::new().spawn(move || {
        let _ = pump(io::stdin(), &mut outgoing);
        let _ = outgoing.shutdown(Shutdown::Write);
    })?;
    pump(&mut socket, io::stdout())
}

/// Copies without holding anything back, since each side waits for the other.
fn pump(mut source: impl Read, mut sink: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = source.read(&mut buffer)? {
        sink.write_all(&buffer[..length])?;
        sink.flush()?;
    }
    Ok(())
}

/// Undoes the C-style quoting that git gives a value with unusual characters.
fn unquoted(value: &str) -> Option<String> {
    let Some(quoted) = value.strip_prefix('"') else { return Some(value.to_owned()) };
    let (mut rest, mut bytes) = (quoted.strip_suffix('"')?.as_bytes(), Vec::new());
    loop {
        let (byte, length) = match *rest {
            [] => return String::from_utf8(bytes).ok(),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | (c & 7), 4)
            }
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', byte @ (b'\\' | b'"'), ..] => (byte, 2),
            [b'\\', ..] => return None,
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
