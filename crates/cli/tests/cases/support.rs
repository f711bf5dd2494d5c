use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder to work in, with a HOME and a store of its own.
pub struct Project {
    pub path: PathBuf,
    pub state: PathBuf,
    folder: TempDir,
}

/// What a command did.
pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A running `parchin check`.
pub struct Check {
    pub process: Child,
    replies: BufReader<ChildStdout>,
}

impl Project {
    /// A project whose `parchin.toml` holds `policy`, after its version line.
    pub fn new(policy: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let project = Self { path: root.join("project"), state: root.join("state"), folder };
        project.write("parchin.toml", format!("version = 1\n{policy}"));
        project
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let file = self.path.join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_parchin"));
        command.args(args).current_dir(&self.path).env_clear().env("USER", "tester");
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.folder.path().join("home")).env("PARCHIN_HOME", &self.state);
        command
    }

    pub fn run(&self, args: &[&str]) -> Run {
        let output = self.command(args).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let status = output.status.code().unwrap();
        Run { status, stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// Runs a command that must succeed, with `--json`.
    pub fn json(&self, args: &[&str]) -> Value {
        let run = self.run(&[args, &["--json"]].concat());
        assert_eq!(run.status, 0, "{}{}", run.stdout, run.stderr);
        serde_json::from_str(&run.stdout).unwrap()
    }

    /// Starts `parchin check` with the project's policy file.
    pub fn check(&self) -> Check {
        Check::start(self.command(&["check", "--policy", "parchin.toml"]))
    }

    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.state.join("parchin.db")).unwrap()
    }

    /// Whether `text` is anywhere in the store's files.
    pub fn store_holds(&self, text: &str) -> bool {
        fs::read_dir(&self.state)
            .unwrap()
            .filter_map(|file| fs::read(file.unwrap().path()).ok())
            .any(|bytes| bytes.windows(text.len()).any(|window| window == text.as_bytes()))
    }
}

impl Check {
    pub fn start(mut command: Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { replies: BufReader::new(process.stdout.take().unwrap()), process }
    }

    pub fn send(&mut self, line: impl AsRef<[u8]>) {
        self.process.stdin.as_ref().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    /// The next reply as it came; empty if the process has ended.
    pub fn receive(&mut self) -> String {
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        line
    }

    pub fn op(&mut self, op: &Value) -> Value {
        self.send(op.to_string());
        serde_json::from_str(&self.receive()).unwrap()
    }

    /// A call in the session `s`.
    pub fn call(&mut self, tool: &str, args: Value) -> Value {
        self.op(&json!({"op": "call", "session": "s", "tool": tool, "args": args}))
    }

    /// A call that must be allowed, and its result.
    pub fn run(&mut self, tool: &str, args: Value, content: impl Into<Value>) -> Value {
        let decision = self.call(tool, args);
        assert_eq!(outcome(&decision), "allow", "{decision}");
        let content = content.into();
        let mut result = self.op(
            &json!({"op": "result", "session": "s", "call": decision["call"], "content": content}),
        );
        result["call"] = decision["call"].clone();
        result
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

/// Runs `command` to its end, with `input` on its stdin.
pub fn finish(mut command: Command, input: impl AsRef<[u8]>) -> Run {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Run {
        status: output.status.code().unwrap(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// A reply's verdict and gate, as in `deny args`.
pub fn outcome(reply: &Value) -> String {
    let words = [&reply["verdict"], &reply["gate"], &reply["error"]].map(Value::as_str);
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

pub fn id(reply: &Value) -> &str {
    reply["call"].as_str().unwrap()
}

/// Plain text of `count` numbered lines.
pub fn lines(count: usize) -> String {
    (0..count).map(|n| format!("row {n}: the quick brown fox, روباه قهوه‌ای\n")).collect()
}
