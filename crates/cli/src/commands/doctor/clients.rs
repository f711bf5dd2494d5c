//! Whether the guard is in the path of each agent client on this machine, and what it leaves uncovered.
//!
//! A hook is proved by running it, as its client would, on a call that it must refuse.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use parchin::{Guard, Source};
use serde_json::{Value, json};

use super::{Check, Status};
use crate::commands::install;
use parchin_hosts::clients::{self, Client, Level, Places};
use parchin_hosts::hook::Agent;
use parchin_hosts::install::document::Document;
use parchin_hosts::install::hooks::{self, Installed};
use parchin_hosts::install::models;

const PATIENCE: Duration = Duration::from_secs(25);

/// The checks of one client.
struct Report<'a> {
    client: Client,
    places: &'a Places,
    checks: Vec<Check>,
}

pub(super) fn checks(guard: &Guard) -> Vec<Check> {
    let places = std::env::current_dir()
        .map_err(anyhow::Error::from)
        .and_then(|folder| Places::find(&Source::find(guard.store(), None, &folder)?.project));
    let note = |name: &str, detail: String, fix: &str| Check {
        name: name.into(),
        status: Status::Note,
        detail,
        fix: Some(fix.into()),
    };
    let places = match places {
        Ok(places) => places,
        Err(error) => {
            return vec![note("clients", format!("{error:#}"), "Correct that, and run this again")];
        }
    };
    let mut checks = Vec::new();
    for client in Client::ALL {
        let mut report = Report { client, places: &places, checks: Vec::new() };
        let is_hooked = install::agent(client).is_some_and(|agent| report.agent(agent));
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
    fn add(&mut self, part: &str, status: Status, detail: impl Into<String>, fix: Option<&str>) {
        let name = format!("{} {part}", self.client.title());
        let client = json!(self.client);
        let fix = fix.map(|fix| fix.replace("CLIENT", client.as_str().unwrap_or_default()));
        self.checks.push(Check { name, status, detail: detail.into(), fix });
    }

    /// Checks a client that has hooks, and says whether ours are in its settings.
    fn agent(&mut self, agent: Agent) -> bool {
        let file = hooks::settings_file(agent, self.places);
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
        let installed = hooks::installed(&settings, agent);
        if installed.is_empty() {
            let detail = "not installed, so its own shell and edits are unguarded";
            self.add("hooks", Status::Note, detail, Some("Run `parchin install CLIENT`"));
            return false;
        }
        match self.hook_fault(agent, &settings, &installed) {
            Some((fault, fix)) => self.add("hooks", Status::Problem, fault, Some(fix)),
            None => {
                self.add("hooks", Status::Ok, "a trial call that reads `.env` was refused", None)
            }
        }
        if agent == Agent::Codex {
            self.trust(&installed);
        }
        self.proxy(agent, &settings);
        let unseen = match agent {
            Agent::Codex => {
                "its hosted web search, and text typed into a running command, fire no hook"
            }
            Agent::ClaudeCode => {
                "`@file` mentions and the commands inside a skill are not judged, and a failed call's output cannot be screened"
            }
        };
        self.add("uncovered", Status::Note, unseen, None);
        true
    }

    fn hook_fault(
        &self,
        agent: Agent,
        settings: &Document,
        installed: &[Installed],
    ) -> Option<(String, &'static str)> {
        let again = "Run `parchin install CLIENT` again";
        if let Some((event, ..)) =
            hooks::events(agent).find(|it| !installed.iter().any(|own| own.event == it.0))
        {
            return Some((format!("there is none for {event}"), again));
        }
        if let Some(hook) = installed.iter().find(|hook| !hook.fails_closed || !hook.is_total) {
            let fault = if hook.is_total {
                "lets the call run if it fails"
            } else {
                "fires only for some tools"
            };
            return Some((format!("the one for {} {fault}", hook.event), again));
        }
        let of_project = match agent {
            Agent::Codex => &[".codex/config.toml"][..],
            Agent::ClaudeCode => &[".claude/settings.json", ".claude/settings.local.json"],
        };
        let of_project: Vec<_> = of_project
            .iter()
            .flat_map(|name| Document::read(&self.places.project.join(name)))
            .collect();
        let is_off = |it: &&Document| {
            it.value["disableAllHooks"] == true || it.value["features"]["hooks"] == false
        };
        if let Some(document) = of_project.iter().chain([settings]).find(is_off) {
            return Some((
                format!("{} switches all hooks off", document.file.display()),
                "Remove that setting",
            ));
        }
        let command = &installed.iter().find(|hook| hook.event == "PreToolUse")?.command;
        let refusal = try_hook(command, &self.places.project);
        let is_refused = refusal.is_some_and(|reason| reason.contains("secret file"));
        (!is_refused)
            .then(|| (format!("`{command}` did not refuse a trial call that reads `.env`"), again))
    }

    fn trust(&mut self, installed: &[Installed]) {
        let (untrusted, witness): (Vec<_>, _) = match ask_codex(&self.places.project) {
            Some(listed) => {
                let is_live = |own: &Installed| {
                    listed.iter().any(|hook| {
                        hook["eventName"]
                            .as_str()
                            .is_some_and(|name| name.eq_ignore_ascii_case(own.event))
                            && hook["command"] == own.command.as_str()
                            && hook["enabled"] == true
                            && matches!(hook["trustStatus"].as_str(), Some("trusted" | "managed"))
                    })
                };
                (
                    installed.iter().filter(|own| !is_live(own)).map(|own| own.event).collect(),
                    "Codex says",
                )
            }
            None => (
                installed.iter().filter(|own| !own.is_trusted).map(|own| own.event).collect(),
                "its config says",
            ),
        };
        if untrusted.is_empty() {
            return self.add(
                "trust",
                Status::Ok,
                format!("{witness} that the hooks are trusted"),
                None,
            );
        }
        let detail = format!(
            "{witness} that these hooks are not trusted, so it skips them without a word: {}",
            untrusted.join(", ")
        );
        self.add(
            "trust",
            Status::Problem,
            detail,
            Some("Trust them under `/hooks` in Codex, or run `parchin install CLIENT` again"),
        );
    }

    fn proxy(&mut self, agent: Agent, settings: &Document) {
        let address =
            settings.get(&models::address_key(agent, settings)).as_str().unwrap_or_default();
        let local = address.strip_prefix("http://").and_then(|rest| rest.split('/').next());
        let local = local
            .filter(|it| ["127.", "localhost:", "[::1]"].iter().any(|start| it.starts_with(start)));
        match local.map(|local| (local, is_served(local))) {
            Some((local, Some(true))) => self.add("proxy", Status::Ok, format!("its model requests go to {local}, which answers as `parchin serve` does"), None),
            Some((local, None)) => self.add("proxy", Status::Problem, format!("its model requests go to {local}, where nothing answers"), Some("Start `parchin serve` in the project")),
            _ => self.add("proxy", Status::Note, "its model requests do not go to a parchin on this machine, so it does not meter or cap them", Some("Run `parchin install CLIENT`")),
        }
    }

    fn servers(&mut self, is_hooked: bool) {
        let (mut entries, problems) = clients::servers(&[self.client], self.places);
        problems.into_iter().for_each(|problem| self.add("servers", Status::Note, problem, None));
        // `.mcp.json` is Claude Code's too, and says nothing of whether VS Code is in use.
        entries.retain(|it| {
            self.client != Client::VsCode
                || it.config.level == Level::User
                || !it.config.file.ends_with(".mcp.json")
        });
        for entry in entries {
            let (part, install) = (
                format!("server {}", entry.name),
                Some("Run `parchin install CLIENT`").filter(|_| entry.url.is_none()),
            );
            match (entry.is_wrapped, is_hooked) {
                (true, _) => self.add(&part, Status::Ok, "it is started through the gateway", None),
                (false, true) => self.add(&part, Status::Note, "the hook judges its calls, but its tools' definitions are neither screened nor pinned", install),
                (false, false) => self.add(&part, Status::Note, "it is unguarded", install),
            }
        }
    }
}

/// The reason for which the hook `command` refuses to let `.env` be read.
fn try_hook(command: &str, project: &Path) -> Option<String> {
    let event = json!({
        "hook_event_name": "PreToolUse",
        "session_id": "doctor",
        "cwd": project,
        "tool_name": "Bash",
        "tool_input": {"command": "cat .env"},
        // Nothing will run, so nothing is recorded.
        "review_only": true,
    });
    let mut hook = start(Command::new("sh").args(["-c", command]).current_dir(project), &[event])?;
    drop(hook.stdin.take());
    let reply = answer(hook, |_| true)?;
    let output =
        Some(&reply["hookSpecificOutput"]).filter(|it| it["permissionDecision"] == "deny")?;
    output["permissionDecisionReason"].as_str().map(String::from)
}

/// Codex's own list of its hooks, if it is on the `PATH`.
fn ask_codex(project: &Path) -> Option<Vec<Value>> {
    let messages = [
        json!({"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "parchin", "version": env!("CARGO_PKG_VERSION")}}}),
        json!({"method": "initialized"}),
        json!({"id": 2, "method": "hooks/list", "params": {"cwds": [project]}}),
    ];
    let codex = start(Command::new("codex").arg("app-server").current_dir(project), &messages)?;
    answer(codex, |reply| reply["id"] == 2)?["result"]["data"][0]["hooks"].as_array().cloned()
}

fn start(command: &mut Command, messages: &[Value]) -> Option<Child> {
    let child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    for (message, mut input) in messages.iter().zip(std::iter::from_fn(|| child.stdin.as_ref())) {
        let _ = writeln!(input, "{message}");
    }
    Some(child)
}

/// The first line of JSON from `child` that is `wanted`. The child is then ended.
fn answer(mut child: Child, wanted: fn(&Value) -> bool) -> Option<Value> {
    let (output, (sender, receiver)) = (child.stdout.take()?, mpsc::channel());
    std::thread::spawn(move || {
        let lines = BufReader::new(output).lines().map_while(Result::ok);
        sender
            .send(lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok()).find(wanted))
            .is_ok()
    });
    let found = receiver.recv_timeout(PATIENCE).ok().flatten();
    drop(child.stdin.take());
    let _ = child.kill().and_then(|()| child.wait());
    found
}

/// Whether what listens at `address` has parchin's health page. `None` if nothing listens.
fn is_served(address: &str) -> Option<bool> {
    let mut sockets = address.to_socket_addrs().ok()?.filter(|socket| socket.ip().is_loopback());
    let mut stream =
        sockets.find_map(|socket| TcpStream::connect_timeout(&socket, PATIENCE).ok())?;
    stream.set_read_timeout(Some(Duration::from_secs(3))).ok()?;
    write!(stream, "GET /health HTTP/1.0\r\nhost: {address}\r\n\r\n").ok()?;
    Some(
        std::io::read_to_string(std::io::Read::take(stream, 4_096))
            .is_ok_and(|page| page.ends_with("\r\n\r\nok\n")),
    )
}
