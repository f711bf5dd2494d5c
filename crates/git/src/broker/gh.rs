//! Runs `gh` outside the sandbox, for the shim of that name.
//!
//! It runs in a mirror with the repository's remotes, branch and tracking, and no work tree. The
//! git that it starts can reach no remote, so `gh` cannot push. Each file that the command names is
//! read by the shim, and `gh` gets a private copy. The token is replaced in all that it prints.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::address::without_credentials;
use super::forge_words::{Content, Word, Words};
use super::mirror::Mirror;
use super::relay::Relay;
use super::route::variable;
use super::settings::{Project, Settings};
use super::wire::{Reply, Wire};
use super::{Broker, Forge, Request, fail, is_ref_name, process};
use crate::Repository;

/// The largest file, which is also the largest asset of a release on GitHub.
const MAX_FILE: u64 = 2 << 30;
const TOKENS: [&str; 4] =
    ["GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"];

pub(super) fn serve(
    broker: &Broker,
    wire: &Wire,
    repository: Option<&Repository>,
    args: Vec<String>,
    branch: Option<String>,
) -> io::Result<()> {
    let is_writable = |path: &Path| broker.authority.is_writable(path);
    let read = |repository| {
        Settings::read(&broker.git, &Project { repository, is_writable: &is_writable })
    };
    let settings = repository.map_or(Ok(Settings(Vec::new())), read)?;
    let words = Words::parse(&args);
    let kind = words.as_ref().map_or_else(
        |reason| Forge::Refused(reason.clone()),
        |words| Forge::judge(words, &settings),
    );
    let Some(program) = &broker.gh else {
        return fail(
            "gh is not installed on this machine. Ask the user to install it and run `gh \
             auth login`.",
        );
    };
    // The authority hears of a refused command so that it can record it, but cannot allow it.
    let permitted = broker.permit(&Request::Forge { args, kind: kind.clone() });
    if let Forge::Refused(reason) = kind {
        return fail(reason);
    }
    permitted?;
    let words = words.or_else(fail)?;

    let mut mirror = Mirror::create(broker, repository)?;
    let branch = branch
        .filter(|branch| !branch.starts_with('-') && is_ref_name(&format!("refs/heads/{branch}")));
    mirror.configure(&tracking(&settings, branch.as_deref()))?;
    if let Some(branch) = branch {
        fs::write(mirror.path().join("HEAD"), format!("ref: refs/heads/{branch}\n"))?;
    }
    if words.command == "pr create" && repository.is_some() {
        let mut refs = mirror.seed(wire, &[])?;
        refs.retain(|(name, _)| {
            name.starts_with("refs/heads/") || name.starts_with("refs/remotes/")
        });
        mirror.set_refs(&refs)?;
    }
    let mut command = command(program, &mirror);
    add_words(&mut command, &words, wire, mirror.path())?;
    let relay = Relay::new(wire, tokens(broker, program, &mirror, &settings))?;
    let status = relay.run(&mut command, None)?;
    wire.send(&Reply::Exited(status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1)))
}

/// The settings by which `gh` finds the repository, and the pull request of `branch`.
fn tracking(settings: &Settings, branch: Option<&str>) -> Vec<(String, String)> {
    let mut carried = Vec::new();
    let mut keys = vec!["push.default".to_owned(), "remote.pushdefault".to_owned()];
    for (name, url) in settings.remotes() {
        carried.push((format!("remote.{name}.url"), without_credentials(&url)));
        keys.extend(["fetch", "gh-resolved"].map(|key| format!("remote.{name}.{key}")));
    }
    if let Some(branch) = branch {
        keys.extend(
            ["remote", "pushremote", "merge", "gh-merge-base"]
                .map(|key| format!("branch.{branch}.{key}")),
        );
    }
    let entries =
        settings.0.iter().filter(|(key, value)| keys.contains(key) && !value.starts_with('-'));
    carried.extend(entries.map(|(key, value)| (key.clone(), without_credentials(value))));
    carried
}

/// `gh`, with the variables that git has in the mirror.
fn command(program: &Path, mirror: &Mirror) -> Command {
    let mut command = Command::new(program);
    for (name, value) in mirror.command().get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    for name in ["DEBUG", "GH_DEBUG", "GH_FORCE_TTY", "GH_REPO", "CLICOLOR_FORCE"] {
        command.env_remove(name);
    }
    command.envs([
        ("GH_PROMPT_DISABLED", "1"),
        ("GH_NO_UPDATE_NOTIFIER", "1"),
        ("GH_PAGER", "cat"),
    ]);
    command.envs([("GH_BROWSER", "false"), ("GH_EDITOR", "false"), ("GIT_ALLOW_PROTOCOL", "")]);
    command.current_dir(mirror.path()).stdin(Stdio::null());
    command
}

/// Gives `command` its words and its input, with a copy in `folder` in place of each file.
fn add_words(command: &mut Command, words: &Words, wire: &Wire, folder: &Path) -> io::Result<()> {
    // Standard input is taken only if gh will read it, or a shell loop would lose its own input.
    let mut reads_input = match words.command.as_str() {
        "secret set" | "variable set" => !words.has("body") && !words.has("env-file"),
        "gist create" => !words.has(""),
        "workflow run" => words.has("json"),
        _ => false,
    };
    command.args(words.command.split(' '));
    let mut has_separator = false;
    for (number, Word { option, value, content }) in words.words.iter().enumerate() {
        let Some(value) = value else {
            command.arg(format!("--{option}"));
            continue;
        };
        let (start, path, end) = match (content, value.split_once('=')) {
            (Content::Field, Some((key, rest))) if rest.starts_with('@') => {
                (&value[..key.len() + 2], Some(&rest[1..]), "")
            }
            // An asset of a release may be followed by `#label`.
            (Content::File, _) if option.is_empty() && words.command.starts_with("release") => {
                let (path, label) = value.split_at(value.find('#').unwrap_or(value.len()));
                ("", Some(path), label)
            }
            (Content::File, _) => ("", Some(value.as_str()), ""),
            _ => (value.as_str(), None, ""),
        };
        reads_input |= path == Some("-");
        let copy = match path {
            Some("-") => PathBuf::from("-"),
            Some(path) => receive(wire, path, &folder.join(format!("file-{number}")))?,
            None => PathBuf::new(),
        };
        let value = format!("{start}{}{end}", copy.display());
        if !option.is_empty() {
            command.arg(format!("--{option}={value}"));
            continue;
        }
        if value.starts_with('-') && value != "-" && !std::mem::replace(&mut has_separator, true) {
            // An option that is not known to us could take one `--` for its value, so it must not
            // be the last word before it.
            command.args(["--help=false", "--"]);
        }
        command.arg(value);
    }
    if reads_input {
        command.stdin(File::open(receive(wire, "-", &folder.join("input"))?)?);
    }
    Ok(())
}

/// Has the shim send the file at `path`, and stores it under its own name in the new `folder`.
fn receive(wire: &Wire, path: &str, folder: &Path) -> io::Result<PathBuf> {
    let name = Path::new(path).file_name().unwrap_or("file".as_ref());
    fs::create_dir(folder)?;
    wire.send(&Reply::WantFile(path.to_owned()))?;
    wire.receive_data(File::create_new(folder.join(name))?, MAX_FILE)?;
    Ok(folder.join(name))
}

/// The tokens that `gh` could use, from the variables and from its own store.
fn tokens(broker: &Broker, program: &Path, mirror: &Mirror, settings: &Settings) -> Vec<String> {
    let mut tokens: Vec<_> =
        TOKENS.iter().filter_map(|name| variable(&broker.git, name)?.into_string().ok()).collect();
    let mut hosts = settings.hosts();
    hosts.push("github.com".to_owned());
    hosts.sort();
    hosts.dedup();
    for host in hosts {
        let mut command = command(program, mirror);
        command.args(["auth", "token", &format!("--hostname={host}")]);
        // It fails for a host with no token.
        tokens
            .extend(process::lines(&mut command, "", process::in_seconds(10)).unwrap_or_default());
    }
    tokens
}
