//! Which sandbox back ends and limits work here. Each is found out by starting a sandbox.

use parchin::Guard;
use parchin::sandbox::backend;
use parchin_core::policy::{Sandbox, SandboxBackend};
use parchin_sandbox::{Backend, Enforcement, Error, Probe};

use super::{Check, Status};

/// Trying a container engine reaches its service, so one that the policy does not use is tried only with `tries_all`.
pub(super) fn checks(guard: &Guard, tries_all: bool) -> Vec<Check> {
    let policy = guard.policy();
    let of_servers = policy.servers.iter().filter_map(|server| server.sandbox.as_ref());
    let used: Vec<_> =
        of_servers.map(|own| own.over(&policy.sandbox)).chain([policy.sandbox.clone()]).collect();
    let others = [SandboxBackend::Bubblewrap, SandboxBackend::Podman, SandboxBackend::Docker]
        .map(|chosen| Sandbox { backend: Some(chosen), ..policy.sandbox.clone() });
    let (mut tried, mut checks) = (Vec::new(), Vec::new());
    for candidate in used.iter().chain(others.iter().filter(|_| tries_all)).map(backend) {
        if !tried.contains(&candidate) {
            let users: Vec<_> = used.iter().filter(|it| backend(it) == candidate).collect();
            checks.extend(try_backend(&candidate, &users));
            tried.push(candidate);
        }
    }
    if !tries_all && checks.iter().any(|check| check.status == Status::Problem) {
        checks.push(Check {
            name: "other back ends".into(),
            status: Status::Note,
            detail: "they were not tried".into(),
            fix: Some(
                "Run `parchin doctor --all-backends` to see whether one of them works".into(),
            ),
        });
    }
    let bare = policy.servers.iter().filter(|server| server.sandbox.is_none());
    checks.extend(bare.filter(|server| !server.command.is_empty()).map(|server| Check {
        name: format!("server {}", server.name),
        status: Status::Note,
        detail: "it runs outside the sandbox, and can do whatever you can".into(),
        fix: Some(format!("Add `sandbox = true` to [servers.{}]", server.name)),
    }));
    checks
}

/// `users` are the settings in the policy that rely on this back end.
fn try_backend(backend: &Backend, users: &[&Sandbox]) -> Vec<Check> {
    let name = match backend {
        Backend::Bubblewrap => "bubblewrap".into(),
        Backend::Container(container) => {
            container.engine.as_ref().map_or("container".into(), |it| it.display().to_string())
        }
    };
    let check = |part: &str, needed: bool, result: Result<&str, Error>| {
        let failed = if needed { Status::Problem } else { Status::Note };
        let (status, detail, fix) = match result {
            Ok(detail) => (Status::Ok, detail.to_owned(), None),
            Err(Error::Unavailable { cause, remedy }) => (failed, cause, Some(remedy)),
            Err(error) => (failed, error.to_string(), None),
        };
        // An engine's own message may have several lines.
        let detail = detail.split_whitespace().collect::<Vec<_>>().join(" ");
        Check { name: format!("{name} {part}").trim_end().into(), status, detail, fix }
    };
    let in_use = !users.is_empty();
    let Probe { enforcement, workspace, egress, lasting } = match parchin_sandbox::probe(backend) {
        Ok(probe) => probe,
        Err(error) => return vec![check("", in_use, Err(error))],
    };
    let limits = match enforcement {
        Enforcement::ControlGroups => Ok(
            "time, CPU, memory, processes, disk and output; control groups hold memory and processes",
        ),
        Enforcement::Sampling => Err(Error::Unavailable {
            cause: "time, CPU, memory, processes, disk and output; memory and processes are \
                    sampled, so a command can overshoot for a moment"
                .into(),
            remedy: "For control groups, start parchin under `systemd-run --user --scope`".into(),
        }),
    };
    let needs_network = users.iter().any(|settings| !settings.network.is_empty());
    vec![
        check("", in_use, Ok(if in_use { "works, and the policy uses it" } else { "works" })),
        check("limits", false, limits),
        check("workspace", in_use, workspace.map(|()| "can be written, by an unprivileged user")),
        check("session", in_use, lasting.map(|()| "one sandbox can last for a whole session")),
        check("network", needs_network, egress.map(|()| "a host allow-list can be enforced")),
    ]
}
