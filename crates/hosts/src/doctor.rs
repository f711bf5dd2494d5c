//! `doctor`'s checks of whether the guard is in each host's path, and what it leaves uncovered.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use parchin::{Guard, Store};
use serde::Serialize;
use serde_json::Value;

use crate::configs::{self, ConfigRoots};
use crate::document::Document;
use crate::hosts::{HOSTS, Hooks, Host};

const TIMEOUT: Duration = Duration::from_secs(25);

/// One thing that was tried.
#[derive(Serialize)]
pub struct Check {
    /// What was tried.
    pub name: String,
    /// How it went.
    pub status: Status,
    /// What was found.
    pub detail: String,
    /// What to do about it.
    pub fix: Option<String>,
}

/// How a check went.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It works.
    Ok,
    /// Missing or weaker than it could be, but the policy in force can do without it.
    Note,
    /// The policy in force needs it. This makes the exit status 1.
    Problem,
}

/// The checks of one host.
pub(crate) struct Report<'a> {
    host: &'static Host,
    store: &'a Store,
    pub roots: &'a ConfigRoots,
    checks: Vec<Check>,
}

/// Checks every host that is set up on this machine.
pub fn checks(guard: &Guard) -> Vec<Check> {
    let note = |name: &str, detail: String, fix: &str| Check {
        name: name.into(),
        status: Status::Note,
        detail,
        fix: Some(fix.into()),
    };
    let roots = match ConfigRoots::here(guard.store()) {
        Ok(roots) => roots,
        Err(error) => {
            return vec![note("clients", format!("{error:#}"), "Correct that, and run this again")];
        }
    };
    let mut checks = Vec::new();
    for &host in HOSTS {
        let mut report = Report { host, store: guard.store(), roots: &roots, checks: Vec::new() };
        let is_hooked = host.hooks.as_ref().is_some_and(|hooks| report.hooks(hooks));
        report.servers(is_hooked);
        checks.append(&mut report.checks);
    }
    checks.push(note(
        "uncovered",
        "an agent with a shell that is neither hooked nor in the sandbox, and a command that you let \
         out of the sandbox, can do whatever your account can, including changing parchin's state"
            .into(),
        "Run such an agent under another account, or in a container",
    ));
    checks
}

impl Report<'_> {
    /// Adds a check. `CLIENT` in `fix` stands for the host's id.
    pub fn add(
        &mut self,
        part: &str,
        status: Status,
        detail: impl Into<String>,
        fix: Option<&str>,
    ) {
        let name = format!("{} {part}", self.host.title);
        let fix = fix.map(|fix| fix.replace("CLIENT", self.host.id));
        self.checks.push(Check { name, status, detail: detail.into(), fix });
    }

    /// Checks a host that has hooks, and says whether ours are in its settings.
    fn hooks(&mut self, hooks: &Hooks) -> bool {
        let file = (hooks.settings_file)(self.roots);
        if !file.parent().is_some_and(Path::exists) {
            return false;
        }
        let settings = match Document::read(&file) {
            Ok(settings) => settings,
            Err(error) => {
                self.add("settings", Status::Problem, format!("{error:#}"), None);
                return false;
            }
        };
        if !(hooks.check)(self, &settings) {
            let detail = "not installed, so its own shell and edits are unguarded";
            self.add("hooks", Status::Note, detail, Some("Run `parchin install CLIENT`"));
            return false;
        }
        match hooks.model_api.as_ref().map(|api| (api.route)(&settings.value, self.roots)) {
            None => {}
            Some(Ok(route)) => self.proxy(&route.base_url.unwrap_or_default()),
            Some(Err(why)) => self.add(
                "proxy",
                Status::Note,
                format!("its model requests are not metered, because {why}"),
                None,
            ),
        }
        self.add("uncovered", Status::Note, hooks.uncovered, None);
        true
    }

    fn proxy(&mut self, address: &str) {
        let local = address.strip_prefix("http://").and_then(|rest| rest.split('/').next());
        let local = local
            .filter(|it| ["127.", "localhost:", "[::1]"].iter().any(|start| it.starts_with(start)));
        let routes = self.store.client_routes(self.host.id).unwrap_or_default();
        match local.map(|local| (local, is_served(local))) {
            Some((local, None)) if routes.proxy.is_some() => self.add("proxy", Status::Ok, format!("its model requests go to {local}, where its hooks start the proxy"), None),
            Some((local, Some(false))) if routes.proxy.is_some() => self.add("proxy", Status::Problem, format!("its model requests go to {local}, where another program listens"), Some("Run `parchin install CLIENT --proxy http://127.0.0.1:PORT` with a free port")),
            Some((local, Some(true))) => self.add("proxy", Status::Ok, format!("its model requests go to {local}, which answers as `parchin serve` does"), None),
            Some((local, None)) => self.add("proxy", Status::Problem, format!("its model requests go to {local}, where nothing answers"), Some("Run `parchin install CLIENT` again, so that its hooks start the proxy")),
            _ => self.add("proxy", Status::Note, "its model requests do not go to a parchin on this machine, so it does not meter or cap them", Some("Run `parchin install CLIENT`")),
        }
    }

    fn servers(&mut self, is_hooked: bool) {
        let (entries, problems) = configs::servers(&[self.host], self.roots);
        problems.into_iter().for_each(|problem| self.add("servers", Status::Note, problem, None));
        for entry in entries.iter().filter(|entry| !entry.config.is_borrowed) {
            let (part, install) = (
                format!("server {}", entry.name),
                Some("Run `parchin install CLIENT`").filter(|_| entry.can_be_wrapped(self.roots)),
            );
            match (entry.is_wrapped, is_hooked) {
                (true, _) => self.add(&part, Status::Ok, "it is started through the gateway", None),
                (false, true) => self.add(&part, Status::Note, "the hook judges its calls, but its tools' definitions are neither screened nor pinned", install),
                (false, false) => self.add(&part, Status::Note, "it is unguarded", install),
            }
        }
    }
}

/// Starts `command`, and sends it `messages` as lines of JSON.
pub(crate) fn start(command: &mut Command, messages: &[Value]) -> Option<Child> {
    let child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    for (message, mut input) in messages.iter().zip(std::iter::from_fn(|| child.stdin.as_ref())) {
        let _ = writeln!(input, "{message}");
    }
    Some(child)
}

/// The first line of JSON from `child` that is `wanted`. The child is then ended.
pub(crate) fn first_reply(mut child: Child, wanted: fn(&Value) -> bool) -> Option<Value> {
    let (output, (sender, receiver)) = (child.stdout.take()?, mpsc::channel());
    std::thread::spawn(move || {
        let lines = BufReader::new(output).lines().map_while(Result::ok);
        sender
            .send(lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok()).find(wanted))
            .is_ok()
    });
    let found = receiver.recv_timeout(TIMEOUT).ok().flatten();
    drop(child.stdin.take());
    let _ = child.kill().and_then(|()| child.wait());
    found
}

/// Whether what listens at `address` has parchin's health page. `None` if nothing listens.
fn is_served(address: &str) -> Option<bool> {
    let mut sockets = address.to_socket_addrs().ok()?.filter(|socket| socket.ip().is_loopback());
    let mut stream =
        sockets.find_map(|socket| TcpStream::connect_timeout(&socket, TIMEOUT).ok())?;
    stream.set_read_timeout(Some(Duration::from_secs(3))).ok()?;
    write!(stream, "GET /health HTTP/1.0\r\nhost: {address}\r\n\r\n").ok()?;
    Some(
        std::io::read_to_string(std::io::Read::take(stream, 4_096))
            .is_ok_and(|page| page.ends_with("\r\n\r\nok\n")),
    )
}
