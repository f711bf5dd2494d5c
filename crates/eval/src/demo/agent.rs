//! The demo's agent: an MCP client that talks to a real `parchin mcp` process.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub(super) struct Agent {
    gateway: Child,
    answers: BufReader<ChildStdout>,
}

impl Agent {
    /// Starts the gateway in `project`, in front of the demo's server, with its state in `home`.
    pub fn start(project: &Path, home: &Path, session: &str) -> Result<Self> {
        let program = std::env::current_exe()?;
        let mut gateway = Command::new(&program)
            .args(["mcp", "--policy", "parchin.toml", "--"])
            .arg(&program)
            .args(["demo", "--serve"])
            .current_dir(project)
            .env("PARCHIN_HOME", home)
            .env("PARCHIN_SESSION", session)
            .env_remove("PARCHIN_STORE")
            // The demo answers its own questions, so they are kept from the desktop.
            .envs(
                ["DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "__CFBundleIdentifier"]
                    .map(|it| (it, "")),
            )
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let answers = BufReader::new(gateway.stdout.take().context("the gateway has no stdout")?);
        let mut agent = Self { gateway, answers };
        agent
            .request("initialize", &json!({"protocolVersion": "2025-11-25", "capabilities": {}}))?;
        Ok(agent)
    }

    /// Calls a tool, and returns the text blocks that a model would read.
    pub fn call(&mut self, tool: &str, args: &Value) -> Result<Vec<String>> {
        let result = self.request("tools/call", &json!({"name": tool, "arguments": args}))?;
        let blocks = result["content"].as_array().context("the result has no content")?;
        Ok(blocks.iter().filter_map(|block| block["text"].as_str().map(String::from)).collect())
    }

    fn request(&mut self, method: &str, params: &Value) -> Result<Value> {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        writeln!(self.gateway.stdin.as_ref().context("the gateway has no stdin")?, "{request}")?;
        let mut line = String::new();
        self.answers.read_line(&mut line)?;
        let mut answer: Value =
            serde_json::from_str(&line).context("the gateway did not answer")?;
        answer
            .get_mut("result")
            .map(Value::take)
            .with_context(|| format!("the gateway said {line}"))
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // Waiting closes the gateway's stdin, which ends it.
        let _ = self.gateway.wait();
    }
}
