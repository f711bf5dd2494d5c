//! From the policy's settings to a confinement spec.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parchin_core::coding::RUNS_LATER;
use parchin_core::policy::{Sandbox, SandboxBackend, Server};
use parchin_core::{address, secret_files};
use parchin_sandbox::{
    Backend, Container, Egress, EgressDecision, Error, HostRule, Limits, PROTECTED, Spec, Workspace,
};
use parchin_text::secrets;
use serde::Serialize;

use super::{Author, Job};
use crate::LoadedPolicy;
use crate::Store;
use crate::store::Event;

/// A sandbox that keeps knocking must not be able to fill the store's disk.
const MAX_LOGGED_REFUSALS: u32 = 1_000;

#[derive(Serialize)]
struct Connection<'a> {
    verdict: &'a str,
    host: &'a str,
    port: u16,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    addresses: &'a [IpAddr],
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'a str>,
}

impl Event for Connection<'_> {
    const KIND: &'static str = "egress";
}

/// The back end that `settings` choose.
pub fn backend(settings: &Sandbox) -> Backend {
    let engine = match settings.backend {
        Some(SandboxBackend::Bubblewrap) => return Backend::Bubblewrap,
        None if settings.image.is_none() => return Backend::default(),
        None => None,
        Some(SandboxBackend::Podman) => Some("podman".into()),
        Some(SandboxBackend::Docker) => Some("docker".into()),
    };
    let image = settings.image.clone().unwrap_or(Container::default().image);
    Backend::Container(Container { engine, image })
}

/// The limits that `settings` set, with the defaults for the rest.
pub fn limits(settings: &Sandbox) -> Limits {
    limits_over(settings, Limits::default())
}

pub(super) fn limits_over(settings: &Sandbox, usual: Limits) -> Limits {
    let time =
        |seconds: Option<u32>, usual| seconds.map_or(usual, |n| Duration::from_secs(n.into()));
    let size = |mebibytes: Option<u32>, usual| mebibytes.map_or(usual, |n| u64::from(n) << 20);
    Limits {
        time: time(settings.seconds, usual.time),
        cpu: time(settings.cpu_seconds, usual.cpu),
        memory: size(settings.memory_mb, usual.memory),
        processes: settings.processes.unwrap_or(usual.processes),
        disk: size(settings.disk_mb, usual.disk),
        output: size(settings.output_mb, usual.output),
    }
}

impl LoadedPolicy {
    pub(super) fn job_spec(&self, job: &Job) -> Result<Spec, Error> {
        self.spec(job.command.clone(), &job.settings, job.directory.as_deref(), &job.author)
    }

    pub(super) fn server_spec(
        &self,
        server: &Server,
        folder: &Path,
        author: &Author,
    ) -> Result<Spec, Error> {
        let mut settings = server.sandbox.clone().unwrap_or_default().over(&self.policy.sandbox);
        settings.env.extend(server.env.clone());
        settings.pass_env.extend(server.pass_env.iter().cloned());
        let home = self.policy.folders.home.as_deref();
        let named =
            |word: &String| parchin_core::path::locate(word, folder, home).canonicalize().ok();
        if settings.workspace.is_none() && server.pack.is_some() {
            // A server that we know is there to serve a folder, which its command line names.
            let words = server.command.iter().skip(1).rev().map(|word| {
                word.split_once('=')
                    .filter(|_| word.starts_with('-'))
                    .map_or(&**word, |it| it.1)
                    .to_owned()
            });
            let served = words.filter_map(|word| named(&word)).find(|path| path.is_dir());
            settings.workspace = Some(served.as_deref().unwrap_or(folder).to_string_lossy().into());
        }
        let command = server.command.iter().map(OsString::from).collect();
        let mut spec = self.spec(command, &settings, Some(folder), author)?;
        spec.add_program(folder, |path| secret_files::is_secret(path, None::<&Path>));
        Ok(spec)
    }

    fn spec(
        &self,
        command: Vec<OsString>,
        settings: &Sandbox,
        directory: Option<&Path>,
        author: &Author,
    ) -> Result<Spec, Error> {
        let locate = |path: &String| self.policy.locate(path);
        let mut spec =
            Spec { backend: backend(settings), limits: limits(settings), ..Spec::new(command) };
        spec.read = settings.read.iter().map(locate).collect();
        spec.hide =
            settings.hide.iter().map(locate).chain([self.store.home().to_owned()]).collect();
        let passed = settings
            .pass_env
            .iter()
            .filter_map(|name| Some((name.clone(), std::env::var_os(name)?)));
        spec.env.extend(
            passed.chain(settings.env.iter().map(|(name, value)| (name.clone(), value.into()))),
        );
        if let Some(path) = settings.workspace.as_ref().map(locate) {
            let path = path.canonicalize().map_err(|cause| Error::Io {
                action: format!("use the workspace {path:?}"),
                cause,
            })?;
            // The policy in force may go by any name.
            let own = self.protected.iter().filter(|own| own.starts_with(&path) && own.is_file());
            spec.read.extend(own.cloned());
            spec.directory =
                directory.filter(|folder| folder.starts_with(&path)).map(Path::to_owned);
            let revealed =
                settings.reveal.iter().map(locate).filter_map(|it| it.canonicalize().ok());
            spec.workspace = Some(workspace(path, settings, revealed.collect())?);
        }
        if settings.toolchains != Some(false) {
            spec.add_toolchains();
        }
        if !settings.network.is_empty() {
            spec.egress = Some(self.egress(&settings.network, author.clone())?);
        }
        Ok(spec)
    }

    fn egress(&self, hosts: &[String], author: Author) -> Result<Egress, Error> {
        let hosts = hosts.iter().map(|host| host.parse()).collect::<Result<Vec<HostRule>, _>>()?;
        let (listed, record) = (hosts.clone(), connection_log(self.store.clone(), author));
        let address = Arc::new(move |host: &str, address| judge_address(&listed, host, address));
        Ok(Egress { hosts, opened: None, upstream: None, address, record: Arc::new(record) })
    }
}

/// Records a sandbox's connections, and says of each whether that worked.
pub(super) fn connection_log(
    store: Store,
    author: Author,
) -> impl Fn(&EgressDecision) -> bool + Send + Sync + use<> {
    let refusals = AtomicU32::new(0);
    move |EgressDecision { host, port, addresses, refusal }: &EgressDecision| {
        let count =
            refusal.as_ref().map(|_| refusals.fetch_add(1, Ordering::Relaxed).saturating_add(1));
        let connection = Connection {
            verdict: if refusal.is_some() { "deny" } else { "allow" },
            host: &secrets::redact(host),
            port: *port,
            addresses,
            reason: refusal.as_deref(),
            note: (count == Some(MAX_LOGGED_REFUSALS)).then_some("later refusals are not logged"),
        };
        count <= Some(MAX_LOGGED_REFUSALS) && store.record(author.subject(), &connection).is_ok()
    }
}

/// Whoever controls a listed name can point it at our own network, so a private address must
/// itself be on the list.
fn judge_address(listed: &[HostRule], host: &str, address: SocketAddr) -> Result<(), String> {
    let ip = address.ip();
    let is_listed = listed.iter().any(|rule| rule.allows(&ip.to_string(), address.port()));
    match !address::is_private(ip) || is_listed || (host == "localhost" && ip.is_loopback()) {
        true => Ok(()),
        false => Err("it resolves to a private address that is not itself on the list".into()),
    }
}

fn workspace(
    path: PathBuf,
    settings: &Sandbox,
    revealed: Vec<PathBuf>,
) -> Result<Workspace, Error> {
    let at_top: Vec<_> = RUNS_LATER.iter().copied().filter(|it| !PROTECTED.contains(it)).collect();
    let names = [PROTECTED, &at_top[..]].concat();
    if let Some(name) = settings.unprotect.iter().find(|name| !names.contains(&name.as_str())) {
        let names = names.join(", ");
        return Err(Error::Spec(format!(
            "`unprotect` names {name:?}, which is not one of: {names}"
        )));
    }
    let mut workspace = Workspace::new(path);
    workspace.read_only = settings.read_only;
    workspace.protected_at_top = at_top.into_iter().map(String::from).collect();
    workspace.protected.retain(|name| !settings.unprotect.contains(name));
    workspace.protected_at_top.retain(|name| !settings.unprotect.contains(name));
    workspace.secret = Arc::new(move |path| secret_files::is_secret(path, &revealed));
    Ok(workspace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_address_passes_only_if_it_is_listed_itself() {
        let listed = ["a.example", "10.0.0.7", "127.0.0.1:8080"].map(|rule| rule.parse().unwrap());
        for (host, address, allowed) in [
            ("a.example", "1.2.3.4:443", true),
            ("a.example", "10.0.0.7:443", true),
            ("a.example", "10.0.0.8:443", false),
            ("a.example", "127.0.0.1:443", false),
            ("a.example", "169.254.0.1:80", false),
            ("a.example", "[fd00::1]:443", false),
            ("127.0.0.1", "127.0.0.1:8080", true),
            ("localhost", "[::1]:9", true),
            ("localhost", "10.0.0.8:9", false),
        ] {
            let verdict = judge_address(&listed, host, address.parse().unwrap());
            assert_eq!(verdict.is_ok(), allowed, "{host} at {address}");
        }
    }
}
