//! The policy's sandbox settings. Every key widens or adjusts a default that gives a command nothing.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess};
use serde::{Deserialize, Deserializer};

use super::Policy;
use super::error::Mistake;
use crate::{path, secret_files};

/// The gateway's built-in tool that runs a command in the sandbox.
pub const SHELL: &str = "shell";

/// How a command or a server is confined.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sandbox {
    /// What confines it. Default: bubblewrap on Linux, and elsewhere Podman or Docker.
    pub backend: Option<SandboxBackend>,
    /// The container image, which the engine must already have. Default: "debian:stable-slim".
    pub image: Option<String>,
    /// The one folder that it may change. Default: an empty one that ends with it.
    pub workspace: Option<String>,
    /// Whether the workspace is read-only too.
    pub read_only: bool,
    /// More paths that it may read.
    pub read: Vec<String>,
    /// Paths to mask, besides secret files.
    pub hide: Vec<String>,
    /// Files in the workspace that look secret but are not, such as a test's key.
    pub reveal: Vec<String>,
    /// Protected names, such as ".git", that it may write to after all.
    pub unprotect: Vec<String>,
    /// Whether it may read the compilers and interpreters under the home folder. Default: true.
    pub toolchains: Option<bool>,
    /// The hosts that it may reach: "example.com", "*.example.com" or "example.com:8443".
    pub network: Vec<String>,
    /// Environment variables to set for it.
    pub env: BTreeMap<String, String>,
    /// Names of parchin's own environment variables to pass on to it.
    pub pass_env: Vec<String>,
    /// Whether a command works on a copy, whose changes a person then approves.
    pub prepare: bool,
    /// Whether what the agent changes is saved first, for `parchin undo`. Default: true.
    pub snapshot: Option<bool>,
    /// The room for each project's saved files, in MiB. One file may take an eighth of it. Default: 4,096.
    pub undo_mb: Option<u32>,
    /// A command's time on the clock. Default: 600.
    pub seconds: Option<u32>,
    /// A command's processor time, over all cores. Default: 3,600.
    pub cpu_seconds: Option<u32>,
    /// Memory, in MiB. Default: 4,096.
    pub memory_mb: Option<u32>,
    /// Processes and threads at one time. Default: 1,024.
    pub processes: Option<u32>,
    /// What it may write, in MiB. Default: 8,192.
    pub disk_mb: Option<u32>,
    /// A command's output, in MiB. Default: 64, and 8 for the shell tool.
    pub output_mb: Option<u32>,
}

/// What enforces a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SandboxBackend {
    /// Linux namespaces, around the host's own programs.
    Bubblewrap,
    /// A Podman container.
    Podman,
    /// A Docker container.
    Docker,
}

/// `true` for the default sandbox, or its settings.
#[derive(Clone, Debug, JsonSchema)]
#[serde(untagged)]
pub(super) enum ServerSandbox {
    Switch(bool),
    Settings(Box<Sandbox>),
}

impl Policy {
    /// Where a path in the `[sandbox]` settings leads.
    pub fn locate(&self, name: &str) -> PathBuf {
        path::normalise(&path::locate(name, &self.folders.policy, self.folders.home.as_deref()))
    }

    /// The paths that `sandbox.hide` names.
    pub fn hidden(&self) -> impl Iterator<Item = PathBuf> {
        self.sandbox.hide.iter().map(|name| self.locate(name))
    }

    /// Whether `sandbox.hide` names `path`, or a folder above it.
    pub fn hides(&self, path: &Path) -> bool {
        self.hidden().any(|hidden| path.starts_with(hidden))
    }

    /// Whether `path` is hidden, or has a secret file's name and is not revealed.
    pub fn is_secret(&self, path: &Path) -> bool {
        let revealed = self.sandbox.reveal.iter().map(|name| self.locate(name));
        self.hides(path) || secret_files::is_secret(path, revealed)
    }

    /// Whether the gateway offers [`SHELL`]. A wildcard does not switch it on.
    pub fn has_shell(&self) -> bool {
        self.tool(SHELL).is_some_and(|tool| tool.name == SHELL)
    }
}

impl Sandbox {
    pub(super) fn checked(self) -> Result<Self, Mistake> {
        self.check().map(|()| self).map_err(|mistake| mistake.under(&["sandbox"]))
    }

    fn check(&self) -> Result<(), Mistake> {
        let refuse = |key, cause: String, fix: &str| Err(Mistake::new(cause, fix).under(&[key]));
        let ranges: [(_, _, RangeInclusive<u32>); 7] = [
            ("seconds", self.seconds, 1..=u32::MAX),
            ("cpu_seconds", self.cpu_seconds, 1..=u32::MAX),
            ("memory_mb", self.memory_mb, 16..=1 << 30),
            ("processes", self.processes, 16..=1_000_000),
            ("disk_mb", self.disk_mb, 1..=1 << 30),
            ("undo_mb", self.undo_mb, 1..=1 << 30),
            ("output_mb", self.output_mb, 1..=u32::MAX),
        ];
        for (key, value, range) in ranges {
            if let Some(value) = value.filter(|value| !range.contains(value)) {
                let fix = format!("use a number from {} to {}", range.start(), range.end());
                return refuse(key, format!("`{key}` cannot be {value}"), &fix);
            }
        }
        if let Some(host) = self.network.iter().find(|host| !is_host(host)) {
            let fix = "write it like example.com, *.example.com or example.com:8443";
            return refuse("network", format!("`{host}` is not a host"), fix);
        }
        if self.image.is_some() && self.backend == Some(SandboxBackend::Bubblewrap) {
            let fix = r#"remove it, or use `backend = "podman"` or "docker""#;
            return refuse("image", "bubblewrap runs no image".into(), fix);
        }
        if self.prepare && self.snapshot == Some(false) {
            let cause = "a prepared command works on a snapshot".into();
            return refuse("snapshot", cause, "remove `snapshot` or `prepare`");
        }
        Ok(())
    }

    /// The room for a project's saved files, in bytes.
    pub fn undo_bytes(&self) -> u64 {
        u64::from(self.undo_mb.unwrap_or(4_096)) << 20
    }

    /// The largest file that is saved, in bytes.
    pub fn largest_undo_file(&self) -> u64 {
        self.undo_bytes() / 8
    }

    /// These settings of a server, with the back end of `shared` and whatever that hides. A server
    /// inherits nothing that grants access.
    pub fn over(&self, shared: &Self) -> Self {
        let chosen = if self.backend.is_some() { self } else { shared };
        Self {
            backend: chosen.backend,
            image: self.image.clone().or_else(|| chosen.image.clone()),
            hide: [&self.hide[..], &shared.hide].concat(),
            ..self.clone()
        }
    }
}

fn is_host(text: &str) -> bool {
    let text = text.trim();
    let text = text.strip_prefix("*.").unwrap_or(text);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:[]".contains(c);
    text.chars().all(is_plain) && url::Url::parse(&format!("http://{text}")).is_ok()
}

impl ServerSandbox {
    pub(super) fn checked(entry: Option<Self>) -> Result<Option<Sandbox>, Mistake> {
        let settings = match entry {
            None | Some(Self::Switch(false)) => return Ok(None),
            Some(Self::Switch(true)) => Sandbox::default(),
            Some(Self::Settings(settings)) => settings.checked()?,
        };
        let for_commands = [
            ("prepare", settings.prepare),
            ("snapshot", settings.snapshot == Some(true)),
            ("seconds", settings.seconds.is_some()),
            ("cpu_seconds", settings.cpu_seconds.is_some()),
            ("output_mb", settings.output_mb.is_some()),
        ];
        match for_commands.into_iter().find(|(_, is_set)| *is_set) {
            None => Ok(Some(settings)),
            Some((key, _)) => Err(Mistake::new(
                format!("`{key}` is for a command that ends, and a server keeps running"),
                "remove it",
            )
            .under(&["sandbox", key])),
        }
    }
}

// By hand, because an untagged enum would hide which key of the table is wrong.
impl<'de> Deserialize<'de> for ServerSandbox {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = ServerSandbox;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("true, false, or a table of sandbox settings")
            }

            fn visit_bool<E>(self, on: bool) -> Result<ServerSandbox, E> {
                Ok(ServerSandbox::Switch(on))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<ServerSandbox, A::Error> {
                Box::deserialize(MapAccessDeserializer::new(map)).map(ServerSandbox::Settings)
            }
        }

        reader.deserialize_any(Visitor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{Folders, PolicyError};

    fn parse(text: &str) -> Result<Policy, PolicyError> {
        Policy::parse(&format!("version = 1\n{text}"), Folders::default(), None)
    }

    #[test]
    fn a_setting_that_cannot_be_enforced_is_named_with_its_line() {
        for (text, line, cause) in [
            ("[sandbox]\nmemory_mb = 0", 3, "`memory_mb` cannot be 0"),
            ("[sandbox]\nnetwork = ['https://a.example']", 3, "not a host"),
            ("[sandbox]\nnetwork = ['*']", 3, "not a host"),
            ("[sandbox]\nbackend = 'bubblewrap'\nimage = 'a'", 4, "runs no image"),
            ("[servers.a]\ncommand = ['x']\nsandbox = { netwrk = [] }", 4, "unknown key `netwrk`"),
            ("[servers.a]\ncommand = ['x']\nsandbox.seconds = 5", 4, "a server keeps running"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.line == line && error.cause.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_server_inherits_the_back_end_and_no_access() {
        let text = "sandbox = { backend = 'podman', network = ['a.example'], hide = ['x'] }\n\
                    servers.a = { command = ['x'], sandbox = true }\n\
                    servers.b = { command = ['x'], sandbox = false }";
        let policy = parse(text).unwrap();
        let settings = policy.servers[0].sandbox.as_ref().unwrap().over(&policy.sandbox);
        assert_eq!(
            (settings.backend, settings.hide),
            (Some(SandboxBackend::Podman), vec!["x".into()])
        );
        assert!(settings.network.is_empty() && policy.servers[1].sandbox.is_none());
    }

    #[test]
    fn only_its_own_name_declares_the_shell() {
        assert!(!parse("tools.'*'.effect = 'read'").unwrap().has_shell());
        assert!(parse("tools.shell.effect = 'write'").unwrap().has_shell());
    }
}
