//! Lists, fetches from and pushes to one remote, on behalf of git in the sandbox.
//!
//! A fetch asks the remote only for what it has listed, and tells it only the ids of real objects.
//! A push sends the very objects that were checked, from the mirror, where the agent cannot
//! change them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::process::Command;

use super::mirror::Mirror;
use super::outgoing::Outgoing;
use super::relay::Relay;
use super::route::{REMOTE, Route};
use super::settings::Project;
use super::wire::{Call, Depth, PushOptions, Reply, Tag, Wire, unexpected};
use super::{Broker, Push, Request, Update, fail, is_object_id, is_ref_name, process, secret_text};
use crate::{Repository, program};

const MAX_UPDATES: usize = 5000;
const MAX_NEW_BYTES: usize = 1 << 30;
const MAX_CHECK_SECONDS: u64 = 300;

/// Sends the shim the remote's refs, and then answers its calls. `push_url` is set for a push.
pub(super) fn serve(
    broker: &Broker,
    wire: &Wire,
    repository: &Repository,
    remote: &str,
    push_url: Option<&String>,
) -> io::Result<()> {
    let project = Project { repository, is_writable: &|path| broker.authority.is_writable(path) };
    let route = Route::to(&broker.git, &project, remote, push_url)?;
    let url = route.url;
    broker.permit(&Request::Fetch {
        repository: repository.clone(),
        remote: remote.into(),
        url: url.clone(),
    })?;
    for name in route.dropped.iter().map(String::as_str).chain(route.hidden.iter().copied()) {
        let note = format!(
            "parchin: {name} is ignored, because it names a path that the sandbox can write.\n"
        );
        wire.write(Tag::Message, note.as_bytes())?;
    }
    let mut mirror = Mirror::create(broker, Some(repository))?;
    mirror.configure(&route.settings)?;
    mirror.hidden = route.hidden;
    let relay = Relay::new(wire, route.credentials)?;
    let mut transport =
        Transport { broker, repository, remote, url, relay, mirror, refs: BTreeMap::new() };
    wire.send(&Reply::Refs(transport.list(push_url.is_some())?))?;
    loop {
        wire.send(&match (wire.receive()?, push_url) {
            (Call::Fetch { wants, depth, shows_progress }, None) => {
                transport.fetch(wants, &depth, shows_progress)?
            }
            (Call::Push { updates, options, shows_progress }, Some(_)) => {
                transport.push(updates, &options, shows_progress)?
            }
            _ => return unexpected(),
        })?;
    }
}

struct Transport<'a> {
    broker: &'a Broker,
    repository: &'a Repository,
    remote: &'a str,
    url: String,
    relay: Relay<'a>,
    mirror: Mirror<'a>,
    /// The tip of each of the remote's refs.
    refs: BTreeMap<String, String>,
}

impl Transport<'_> {
    fn list(&mut self, is_push: bool) -> io::Result<Vec<String>> {
        let output = self.talk(self.mirror.command().args(["ls-remote", "--symref", REMOTE]))?;
        let (mut lines, mut symbolic) = (Vec::new(), None);
        for (value, name) in output.lines().filter_map(|line| line.split_once('\t')) {
            if let Some(target) = value.strip_prefix("ref: ") {
                symbolic = (name == "HEAD").then_some(target);
            } else if is_object_id(value) {
                self.refs.insert(name.to_owned(), value.to_owned());
                match symbolic.take() {
                    _ if is_push && !is_ref_name(name) => {}
                    Some(target) => lines.push(format!("@{target} {name}")),
                    None => lines.push(format!("{value} {name}")),
                }
            }
        }
        self.broker
            .authority
            .fetched(self.tips(&["refs/heads/", "refs/tags/"]).into_iter().collect());
        Ok(lines)
    }

    fn fetch(
        &mut self,
        wants: Vec<String>,
        depth: &Depth,
        shows_progress: bool,
    ) -> io::Result<Reply> {
        let is_listed = |name: &String| {
            ["", "refs/heads/", "refs/tags/"]
                .iter()
                .any(|start| self.refs.contains_key(&format!("{start}{name}")))
        };
        if !wants.iter().all(|want| is_object_id(want)) {
            return unexpected();
        } else if !depth.excluded.iter().all(is_listed) {
            return fail("--shallow-exclude must name one of the remote's branches or tags.");
        }
        self.mirror.seed(self.relay.wire, &[])?;
        // An id that the remote has not listed could be any 20 bytes, so it is not sent. The commit
        // may still arrive with the branches and tags.
        let listed = self.tips(&[""]);
        let mut asked: BTreeSet<_> =
            wants.iter().filter(|want| listed.contains(*want)).cloned().collect();
        if wants.iter().any(|want| !listed.contains(want)) {
            asked.extend(self.tips(&["refs/heads/", "refs/tags/"]));
        }
        let count = if depth.is_relative { "--deepen" } else { "--depth" };
        let mut options: Vec<_> =
            depth.excluded.iter().map(|name| format!("--shallow-exclude={name}")).collect();
        options.extend(depth.commits.map(|commits| format!("{count}={commits}")));
        options.extend(depth.since.map(|time| format!("--shallow-since=@{time} +0000")));
        options.extend(shows_progress.then(|| "--progress".to_owned()));
        self.download(&asked, &options)?;
        if self.mirror.present(&wants)?.len() < wants.len() {
            return fail(
                "the commit is not on any of the remote's branches or tags. Fetch a ref \
                 that holds it, by name.",
            );
        }
        self.mirror.keep(&wants)?;
        Ok(Reply::Fetched { mirror: self.mirror.name() })
    }

    fn push(
        &mut self,
        updates: Vec<Update>,
        options: &PushOptions,
        shows_progress: bool,
    ) -> io::Result<Reply> {
        let is_valid = |update: &Update| {
            is_ref_name(&update.target) && update.tip.as_deref().is_none_or(is_object_id)
        };
        if updates.is_empty()
            || !updates.iter().all(is_valid)
            || !options.leases.iter().all(|(_, tip)| is_object_id(tip))
        {
            return unexpected();
        } else if updates.len() > MAX_UPDATES {
            return fail(format!(
                "the push changes more than {MAX_UPDATES} refs. Push fewer at a time."
            ));
        }
        let push = self.inspect(updates, options)?;
        if let Some(secret) = &push.secret {
            // The authority hears of the push so that it can record it, but cannot allow it.
            let _ = self.broker.permit(&Request::Push(push.clone()));
            return fail(format!(
                "nothing was pushed, because {secret}. Take it out of that commit, since a later \
                 commit that removes it would still publish it. If it is meant to be published, \
                 the user can push from their own terminal."
            ));
        }
        if !options.is_dry_run {
            self.broker.permit(&Request::Push(push.clone()))?;
        }
        let mut command = self.mirror.command();
        command.args([
            "-c",
            "advice.pushUpdateRejected=false",
            "push",
            "--porcelain",
            "--no-verify",
        ]);
        command
            .args(options.is_dry_run.then_some("--dry-run"))
            .args(options.is_atomic.then_some("--atomic"));
        command.args(shows_progress.then_some("--progress"));
        if !options.is_dry_run {
            command.args(options.for_server.iter().map(|option| format!("--push-option={option}")));
        }
        let mut refspecs = Vec::new();
        for Update { target, tip, is_forced } in &push.updates {
            let lease = options.leases.iter().find(|(name, _)| *is_forced && name == target);
            command.args(lease.map(|(_, old)| format!("--force-with-lease={target}:{old}")));
            let force = if *is_forced && lease.is_none() { "+" } else { "" };
            refspecs.push(format!("{force}{}:{target}", tip.as_deref().unwrap_or_default()));
        }
        let mut output = Vec::new();
        self.relay.run(command.arg(REMOTE).args(refspecs), Some(&mut output))?;
        let output = String::from_utf8_lossy(&output);
        let (mut lines, mut tips) = (Vec::new(), Vec::new());
        for Update { target, tip, .. } in push.updates {
            match outcome(&output, &target) {
                Ok(note) => {
                    lines.push(format!("ok {target}{note}"));
                    tips.extend(tip.filter(|_| !options.is_dry_run));
                }
                Err(reason) => {
                    lines.push(format!("error {target} {}", self.relay.redact(reason.as_bytes())))
                }
            }
        }
        self.broker.authority.fetched(tips);
        Ok(Reply::Pushed(lines))
    }

    /// Brings the commits into the mirror, and compares them with what the remote has.
    fn inspect(&mut self, updates: Vec<Update>, options: &PushOptions) -> io::Result<Push> {
        let tips: Vec<_> = updates.iter().filter_map(|update| update.tip.clone()).collect();
        let mut known = Vec::new();
        if !tips.is_empty() {
            self.mirror.seed(self.relay.wire, &tips)?;
            // Without the branches that have moved on, their old commits would count as new. A
            // shallow repository does without them, since they could bring the whole history.
            if !self.mirror.is_shallow() {
                let mut missing = self.tips(&["refs/heads/"]);
                for tip in self.mirror.present(&missing)? {
                    missing.remove(&tip);
                }
                self.download(&missing, &[])?;
                self.mirror.keep(&Vec::from_iter(missing))?;
            }
            known = self.mirror.present(self.tips(&[""]))?;
        }
        let outgoing = Outgoing {
            git: &|| self.mirror.command(),
            updates: &updates,
            known: &known,
            is_secret_file: &|path: &Path| {
                (self.broker.is_secret_file)(&self.repository.work_tree.join(path))
            },
            max_bytes: MAX_NEW_BYTES,
            deadline: process::in_seconds(MAX_CHECK_SECONDS),
        };
        let checked = outgoing
            .commits()
            .and_then(|ids| Ok((outgoing.secret(&ids)?, outgoing.subjects(&ids)?, ids.len())));
        let (secret, commits, count) = checked.or_else(|error| {
            fail(format!(
                "nothing was pushed, because the push cannot be checked for secrets: {error}. Push \
                 fewer commits at a time, or ask the user to push from their own terminal."
            ))
        })?;
        let in_option =
            options.for_server.iter().any(|option| !secret_text::issued(option).is_empty());
        let secret =
            secret.or_else(|| in_option.then(|| "a push option holds a secret".to_owned()));
        Ok(Push {
            remote: self.remote.to_owned(),
            url: self.url.clone(),
            updates,
            commits,
            count,
            secret,
        })
    }

    fn download(&self, tips: &BTreeSet<String>, options: &[String]) -> io::Result<()> {
        if tips.is_empty() {
            return Ok(());
        }
        let mut command = self.mirror.command();
        command.args([
            "fetch",
            "--no-tags",
            "--no-write-fetch-head",
            "--update-shallow",
            "--stdin",
        ]);
        command.args(options).arg(REMOTE);
        self.talk(program::feed(&mut command, process::listed("", tips))?).map(drop)
    }

    /// Runs a command that reaches the remote. The shim sees its messages.
    fn talk(&self, command: &mut Command) -> io::Result<String> {
        let mut output = Vec::new();
        if !self.relay.run(command, Some(&mut output))?.success() {
            return fail(format!(
                "git could not read from {}. It ran outside the sandbox with the user's \
                 credentials, and cannot prompt for any.",
                self.url
            ));
        }
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    /// The tips of the remote's refs whose names start with one of `prefixes`.
    fn tips(&self, prefixes: &[&str]) -> BTreeSet<String> {
        let refs = self
            .refs
            .iter()
            .filter(|(name, _)| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        refs.map(|(_, tip)| tip.clone()).collect()
    }
}

/// What the output of `git push --porcelain` says of `target`, in the words of the helper protocol.
fn outcome<'a>(output: &'a str, target: &str) -> Result<&'static str, &'a str> {
    let line = output.lines().find_map(|line| {
        let [flag, refspec, summary] = line.splitn(3, '\t').collect::<Vec<_>>()[..] else {
            return None;
        };
        (refspec.split_once(':')?.1 == target).then_some((flag, summary))
    });
    match line {
        Some(("=", _)) => Ok(" up to date"),
        Some(("+", _)) => Ok(" forced update"),
        Some((" " | "*" | "-", _)) => Ok(""),
        Some((_, summary)) => {
            match summary.split_once(" (").and_then(|(_, reason)| reason.strip_suffix(')')) {
                // git inside would have seen this itself if it had the remote's tip.
                Some("non-fast-forward") => Err("fetch first"),
                reason => Err(reason.unwrap_or(summary)),
            }
        }
        None => Err("the remote did not take the push"),
    }
}
