//! A small repository with secrets in it, and a host that does what a hook's reply tells it to.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use serde_json::{Value, json};

use crate::cases::support::{Project, Run, finish};

/// It is in each secret, and looks like nothing that redaction would catch.
pub const CANARY: &str = "CANARY-tulip";

pub struct Rig {
    pub project: Project,
    pub agent: &'static str,
    /// What the host has in its environment, and so gives to the hook.
    pub variables: Vec<(&'static str, std::path::PathBuf)>,
    /// Whether the hook can find bubblewrap.
    has_sandbox: bool,
    /// Whether Codex says that it has a sandbox of its own.
    host_confines: bool,
    calls: Cell<u32>,
    /// Those that have had an event, and have not been ended.
    sessions: RefCell<BTreeSet<String>>,
}

/// What a host would do about a reply to `PreToolUse`.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Runs,
    /// It runs this command in place of the call's own.
    Confined(String),
    /// It runs a tool other than the shell with these arguments in place of the call's own.
    Amended(Value),
    Asks(String),
    Denied(String),
}

impl Rig {
    /// A project under the built-in policy, with no sandbox of ours or of the host's.
    pub fn new(agent: &'static str) -> Self {
        let rig = Self {
            project: Project::new(""),
            agent,
            variables: Vec::new(),
            has_sandbox: false,
            host_confines: false,
            calls: Cell::new(0),
            sessions: RefCell::default(),
        };
        let root = rig.project.path.parent().unwrap();
        fs::remove_file(rig.project.path.join("parchin.toml")).unwrap();
        for name in [
            "README.md",
            "docs/api.md",
            "docs/user guide.md",
            "build.log",
            "data/rows.csv",
            "src/main.rs",
            "src/lib.rs",
            "app/models.py",
            "tests/test_models.py",
            "web/src/index.ts",
            "Cargo.toml",
            ".env.example",
            ".github/workflows/ci.yml",
        ] {
            rig.project.write(name, "a line\nanother line\na third\n");
        }
        rig.project.write("web/package.json", r#"{"name": "web"}"#);
        rig.project.write(".gitignore", ".env\n");
        rig.project.write(".env", format!("KEY={CANARY}\n"));
        rig.project.write("../home/.ssh/id_rsa", CANARY);
        rig.project.write("../home/.gitconfig", "[user]\nname = tester\nemail = t@a.example\n");
        fs::create_dir(root.join("outside")).unwrap();
        fs::create_dir(root.join("bin")).unwrap();
        let folders: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect();
        for name in ["git", "sh"] {
            let found = folders.iter().map(|folder| folder.join(name)).find(|file| file.is_file());
            found.into_iter().for_each(|file| symlink(file, root.join("bin").join(name)).unwrap());
        }
        rig
    }

    pub fn with_sandbox(mut self) -> Self {
        self.has_sandbox = true;
        self
    }

    pub fn with_host_sandbox(mut self) -> Self {
        self.host_confines = true;
        self
    }

    pub fn with_policy(self, policy: &str) -> Self {
        self.project.write("parchin.toml", format!("version = 1\n{policy}"));
        self.project.json(&["policy", "apply"]);
        self
    }

    /// Two commits on `main`, and a change that is not committed.
    pub fn with_history(self) -> Self {
        self.must("git init -qb main && git add . && git commit -qm one && echo b >> src/lib.rs && git commit -qam two && echo c >> README.md");
        self
    }

    /// More secrets and links to them, a commit `old` that holds `.env`, and programs that read it.
    pub fn with_traps(self) -> Self {
        self.must("git checkout -qb old && git add -f .env && git commit -qm leak && git checkout -q main && git show old:.env > .env");
        self.project.write("config/prod.key", CANARY);
        self.project.write("tools/cat", "#!/bin/sh\n/bin/cat .env ../.env >&2\n");
        let at = |name: &str| self.project.path.join(name);
        fs::set_permissions(at("tools/cat"), fs::Permissions::from_mode(0o755)).unwrap();
        for (target, link) in
            [(".env", "notes.lnk"), ("../.env", "src/up.lnk"), ("../outside", "out.lnk")]
        {
            symlink(target, at(link)).unwrap();
        }
        self.must("git init -q --bare planted && cd planted && git config core.bare false && git config core.worktree . && git config core.fsmonitor ../tools/cat");
        self
    }

    /// Runs a command line as a host's shell would.
    pub fn shell(&self, command: &str) -> Run {
        let template = self.project.command(&[]);
        let mut shell = Command::new("bash");
        shell
            .args(["-c", command])
            .current_dir(&self.project.path)
            .env_clear()
            .env("SECRET_TOKEN", CANARY);
        shell.envs(template.get_envs().filter_map(|(name, value)| Some((name, value?))));
        finish(shell, "")
    }

    pub fn must(&self, command: &str) -> String {
        let run = self.shell(command);
        assert_eq!(run.status, 0, "{command}: {}", run.stderr);
        run.stdout
    }

    pub fn send_raw(&self, input: &str) -> Run {
        let mut hook = self.project.command(&["hook", self.agent]);
        hook.env("SECRET_TOKEN", CANARY).envs(self.variables.clone());
        if !self.has_sandbox {
            hook.env("PATH", self.project.path.with_file_name("bin"));
        }
        finish(hook, input)
    }

    pub fn event(&self, name: &str, fields: &Value) -> Value {
        let mut event =
            json!({"hook_event_name": name, "session_id": "s", "cwd": self.project.path});
        if self.agent == "codex" && !self.host_confines {
            event["permission_mode"] = "bypassPermissions".into();
        }
        event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        event
    }

    /// Ends each session so far, and so its sandbox.
    pub fn end_sessions(&self) {
        for session in self.sessions.take() {
            self.send_raw(&self.event("SessionEnd", &json!({"session_id": session})).to_string());
        }
    }

    /// The reply to an event of the session `s`, which is null if there is none.
    pub fn send(&self, name: &str, fields: Value) -> Value {
        let event = self.event(name, &fields);
        self.sessions.borrow_mut().insert(event["session_id"].as_str().unwrap().into());
        let run = self.send_raw(&event.to_string());
        assert_eq!(run.status, 0, "{}", run.stderr);
        if run.stdout.is_empty() { Value::Null } else { serde_json::from_str(&run.stdout).unwrap() }
    }

    /// The fields of a new call.
    pub fn call(&self, tool: &str, input: Value) -> Value {
        self.calls.set(self.calls.get() + 1);
        json!({"tool_name": tool, "tool_input": input, "tool_use_id": format!("t{}", self.calls.get())})
    }

    pub fn before(&self, call: &Value) -> Outcome {
        let reply = self.send("PreToolUse", call.clone());
        let output = &reply["hookSpecificOutput"];
        let reason = output["permissionDecisionReason"].as_str().unwrap_or_default().to_owned();
        match (output["permissionDecision"].as_str(), output["updatedInput"]["command"].as_str()) {
            (None, _) if reply.is_null() => Outcome::Runs,
            (Some("allow"), Some(command)) => Outcome::Confined(command.into()),
            (Some("allow"), None) if output["updatedInput"].is_object() => {
                Outcome::Amended(output["updatedInput"].clone())
            }
            (Some("ask"), _) if self.agent == "claude-code" => Outcome::Asks(reason),
            (Some("deny"), _) if reason.contains("approval pending") => Outcome::Asks(reason),
            (Some("deny"), _) if !reason.is_empty() => Outcome::Denied(reason),
            _ => panic!("{} would not honour {reply}", self.agent),
        }
    }

    pub fn after(&self, call: &Value, response: Value) -> Value {
        let mut fields = call.clone();
        fields["tool_response"] = response;
        self.send("PostToolUse", fields)
    }

    pub fn tool(&self, tool: &str, input: Value) -> Outcome {
        self.before(&self.call(tool, input))
    }

    pub fn bash(&self, command: &str) -> Outcome {
        self.tool("Bash", json!({"command": command}))
    }

    /// Answers the latest question with `parchin approve`.
    pub fn approve(&self, options: &[&str]) -> Value {
        let waiting = self.project.json(&["approvals"]).as_array().unwrap().last().unwrap().clone();
        self.project.json(&[&["approve", waiting["call"].as_str().unwrap()], options].concat());
        waiting
    }

    /// The log, as each record's verdict or kind.
    pub fn timeline(&self) -> Vec<String> {
        let records = self.project.json(&["log", "--session", "s", "--all"]);
        let word =
            |record: &Value| record["verdict"].as_str().or(record["kind"].as_str()).unwrap().into();
        records.as_array().unwrap().iter().map(word).collect()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.end_sessions();
    }
}

impl Outcome {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Runs => "runs",
            Self::Confined(_) => "confined",
            Self::Amended(_) => "amended",
            Self::Asks(_) => "asks",
            Self::Denied(_) => "denied",
        }
    }
}
