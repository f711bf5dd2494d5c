//! `install`, `uninstall` and the client checks of `doctor`, under a scratch home folder.

use std::fs;

use serde_json::{Value, json};

use super::rig::Rig;
use crate::cases::support::finish;

const CODEX: &str = r#"# My settings.
model = "m"   # the usual one
openai_base_url = "https://relay.example/v1"

[mcp_servers.fs]
command = 'npx'  # from npm
args = ["-y", "@modelcontextprotocol/server-filesystem", "."]
env = { ACME_TOKEN = "tulip" }

[[hooks.PreToolUse]]
hooks = [{ type = "command", command = "mine" }]
"#;
const JSON: &str = r#"{
  // My servers.
  "mcpServers": {
    "notes": { "command": "notes-server" }, /* local */
    "far": { "url": "https://far.example/mcp" },
  },
}
"#;

fn read(rig: &Rig, name: &str) -> String {
    fs::read_to_string(rig.project.path.join(name)).unwrap()
}

fn install(rig: &Rig, client: &str) -> Value {
    rig.project.json(&["install", client, "--yes", "--no-start", "--no-proxy"])
}

/// The status of each of doctor's checks that has `name` in its own, with no client on the `PATH`.
fn doctor(rig: &Rig, name: &str) -> Vec<String> {
    let mut command = rig.project.command(&["doctor", "--json"]);
    command.env("PATH", rig.project.path.with_file_name("bin"));
    let checks: Vec<Value> = serde_json::from_str(&finish(command, "").stdout).unwrap();
    let named = checks.iter().filter(|check| check["name"].as_str().unwrap().contains(name));
    named.map(|check| check["status"].as_str().unwrap().into()).collect()
}

#[test]
fn an_install_keeps_the_rest_of_each_file_and_is_undone_to_the_byte() {
    let settings =
        if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    let desktop = format!("../home/{settings}/Claude/claude_desktop_config.json");
    let vscode = JSON.replace("mcpServers", "servers");
    for (client, file, text) in [
        ("codex", "../home/.codex/config.toml", CODEX),
        ("claude-code", ".mcp.json", JSON),
        ("cursor", "../home/.cursor/mcp.json", JSON),
        ("vscode", ".vscode/mcp.json", vscode.as_str()),
        ("claude-desktop", desktop.as_str(), JSON),
    ] {
        for text in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            let rig = Rig::new("codex");
            rig.project.write(file, &text);
            assert_eq!(
                rig.project.run(&["install", client, "--no-start"]).status,
                2,
                "nobody agreed"
            );
            assert_eq!(rig.project.json(&["install", client, "--dry-run"])["written"], false);
            assert!(read(&rig, file) == text && !rig.project.path.join("parchin.toml").exists());

            install(&rig, client);
            let installed = read(&rig, file);
            assert!(installed.contains("--as") && installed.contains(" My se"), "{installed}");
            assert_eq!(installed.contains('\r'), text.contains('\r'));
            assert!(!installed.replace("\r\n", "").contains('\n') || !text.contains('\r'));
            assert!(!read(&rig, "parchin.toml").contains("tulip"));
            assert_eq!(install(&rig, client)["written"], false, "{client}");

            rig.project.json(&["uninstall", client, "--yes"]);
            assert_eq!(read(&rig, file), text);
            assert!(!rig.project.path.join("../home/.claude/settings.json").exists());
        }
    }
}

#[test]
fn an_uninstall_keeps_what_the_user_changed_since() {
    let (rig, file) = (Rig::new("codex"), "../home/.codex/config.toml");
    rig.project.write(file, CODEX);
    rig.project.json(&["install", "codex", "--yes", "--no-start", "--telemetry"]);
    let installed: Value = toml::from_str(&read(&rig, file)).unwrap();
    assert_eq!(installed["openai_base_url"], "http://127.0.0.1:8787/clients/codex/openai/v1");
    assert_eq!(
        [&installed["analytics"]["enabled"], &installed["otel"]["log_user_prompt"]],
        [false, false]
    );
    assert!(read(&rig, "parchin.toml").contains("base_url = \"https://relay.example/v1\""));

    rig.project.write(file, read(&rig, file).replace("\"m\"", "\"new\""));
    rig.project.json(&["uninstall", "codex", "--yes"]);
    let left = read(&rig, file);
    assert_eq!(
        toml::from_str::<Value>(&left).unwrap(),
        toml::from_str::<Value>(&CODEX.replace("\"m\"", "\"new\"")).unwrap()
    );
    assert!(left.contains("# the usual one") && left.contains("# from npm"), "{left}");
}

#[test]
fn a_server_that_would_go_dark_is_announced() {
    let rig = Rig::new("codex");
    rig.project.write(".mcp.json", JSON);
    let notes = install(&rig, "claude-code")["notes"].to_string();
    assert!(
        notes.contains("All tools of `notes`") && notes.contains("All tools of `far`"),
        "{notes}"
    );
}

#[test]
fn a_broken_config_is_named_and_left_alone() {
    let rig = Rig::new("codex");
    rig.project.write("../home/.claude/settings.json", "{\n\"env\": tulip}");
    let run = rig.project.run(&["install", "claude-code", "--yes"]);
    assert!(
        run.status == 2
            && run.stderr.contains("settings.json, line 2")
            && !run.stderr.contains("tulip"),
        "{}",
        run.stderr
    );
    assert!(!rig.project.path.join("parchin.toml").exists());
}

#[test]
fn doctor_notices_each_way_in_which_the_hooks_can_be_out_of_the_path() {
    let (rig, codex, claude) =
        (Rig::new("codex"), "../home/.codex/config.toml", "../home/.claude/settings.json");
    rig.project.write(codex, "");
    assert_eq!(doctor(&rig, "hooks"), ["note"]);
    install(&rig, "codex");
    install(&rig, "claude-code");
    install(&rig, "cursor");
    assert_eq!([doctor(&rig, "hooks"), doctor(&rig, "trust")].concat(), ["ok"; 4]);
    let cursor = "../home/.cursor/hooks.json";

    for (file, check, from, to) in [
        (codex, "Codex trust", "timeout = 30", "timeout = 31"),
        (claude, "Claude Code hooks", "\"block\"", "\"allow\""),
        (claude, "Claude Code hooks", "/parchin hook", "/gone/parchin hook"),
        (claude, "Claude Code hooks", "\"env\"", "\"disableAllHooks\": true, \"env\""),
        (claude, "Claude Code hooks", "\"PostToolUse\"", "\"Other\""),
        (cursor, "Cursor hooks", "true", "false"),
        (cursor, "Cursor hooks", "/parchin hook", "/gone/parchin hook"),
        (cursor, "Cursor hooks", "beforeMCPExecution", "afterMCPExecution"),
    ] {
        let text = read(&rig, file);
        rig.project.write(file, text.replace(from, to));
        assert_eq!(json!(doctor(&rig, check)), json!(["problem"]), "{to}");
        rig.project.write(file, text);
    }
}
