//! Reading clients' configs, with no server started. The root's `tests/` start real ones.

use serde_json::{Value, json};

use super::support::Project;

const SETTINGS: &str = if cfg!(target_os = "macos") {
    "../home/Library/Application Support"
} else {
    "../home/.config"
};

fn project() -> Project {
    let project = Project::new("");
    std::fs::remove_file(project.path.join("parchin.toml")).unwrap();
    project.write("../home/.profile", "");
    project
}

fn policy(project: &Project) -> String {
    std::fs::read_to_string(project.path.join("parchin.toml")).unwrap()
}

/// The `[servers]` of a draft that `policy check` accepts.
fn drafted_servers(project: &Project) -> Value {
    assert_eq!(project.json(&["policy", "check"])["ok"], true);
    toml::from_str::<Value>(&policy(project)).unwrap()["servers"].clone()
}

#[test]
fn every_clients_configs_are_found() {
    let project = project();
    let json = |key: &str, name: &str| json!({key: {name: {"command": name}}}).to_string();
    let toml = |name: &str| format!("[mcp_servers.{name}]\ncommand = '{name}'");
    project.write(".codex/config.toml", toml("a"));
    project.write("../home/.codex/config.toml", toml("b"));
    project.write(".mcp.json", json("mcpServers", "c"));
    let local = |name: &str| json!({"mcpServers": {name: {"command": name}}});
    let mut claude = local("d");
    claude["projects"] = json!({project.path.to_str().unwrap(): local("e"), "/other": local("x")});
    project.write("../home/.claude.json", claude.to_string());
    project.write(".cursor/mcp.json", json("mcpServers", "f"));
    project.write("../home/.cursor/mcp.json", json("mcpServers", "g"));
    project.write(".vscode/mcp.json", json("servers", "h"));
    project.write("../home/.copilot/mcp-config.json", json("mcpServers", "i"));
    project.write(&format!("{SETTINGS}/Code/User/mcp.json"), json("servers", "j"));
    project
        .write(&format!("{SETTINGS}/Claude/claude_desktop_config.json"), json("mcpServers", "k"));

    let names = |args: &[&str]| {
        project.json(&[&["init", "--no-start", "--force"], args].concat());
        drafted_servers(&project).as_object().unwrap().keys().cloned().collect::<Vec<_>>()
    };
    let mut all = names(&[]);
    all.sort();
    assert_eq!(all.concat(), "abcdefghijk");
    assert_eq!(names(&["--client", "cursor"]), ["f", "g"]);
}

#[test]
fn a_config_reads_the_same_however_it_was_saved() {
    let clean = "{\"mcpServers\": {\n\"a\": {\"command\": \"run\", \"args\": [\"//x\", \"80\"]}}}";
    let typed = "// mine\n{\"mcpServers\": { /* one */\n\"a\": {\"command\": \"run\", \"args\": \
                 [\"//x\", 80,], \"env\": null},\n\"off\": {\"command\": \"x\", \"disabled\": true}}}";
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let windows = format!("\u{feff}{}", typed.replace('\n', "\r\n"));
    for saved in [clean.into(), typed.into(), windows.into_bytes(), utf16] {
        let project = project();
        project.write(".mcp.json", saved);
        project.write(".cursor/mcp.json", "");
        project.json(&["init", "--no-start"]);
        assert_eq!(drafted_servers(&project), json!({"a": {"command": ["run", "//x", "80"]}}));
    }
}

#[test]
fn a_broken_config_is_reported_by_line_and_the_rest_are_read() {
    let project = project();
    project.write(".codex/config.toml", "[mcp_servers.a]\nenv = { TOKEN = tulip }");
    project
        .write(".mcp.json", r#"{"mcpServers": {"b": {"args": "tulip"}, "c": {"command": "c"}}}"#);
    let run = project.run(&["init", "--no-start"]);
    assert_eq!(run.status, 1);
    assert!(run.stderr.contains("config.toml, line 2") && run.stderr.contains("`b` has neither"));
    assert!(!run.stderr.contains("tulip"));
    assert_eq!(drafted_servers(&project), json!({"c": {"command": ["c"]}}));
}

#[test]
fn no_secret_is_copied_or_printed() {
    let project = project();
    let env = json!({
        "API_TOKEN": "tulip", "ACME": "Xy7tulip", "SAME": "${SAME}", "OTHER": "${env:SAME}",
        "FALLBACK": "${UNSET:-tulip}", "LOG_LEVEL": "debug", "DATA": "${workspaceFolder}/data",
    });
    let servers = json!({
        "kept": {"command": "kept", "env": env},
        "db": {"command": "db", "args": ["postgres://app:tulip@db.example/app"]},
        "flag": {"command": "flag", "args": ["--api-key", "tulip"]},
        "variable": {"command": "variable", "args": ["${SAME}"]},
        "remote": {"url": "https://mcp.example/?key=tulip", "headers": {"X-Id": "tulip"}},
    });
    project.write(".mcp.json", json!({"mcpServers": servers}).to_string());
    for args in
        [&["init"][..], &["init", "--no-start", "--print", "--json"], &["init", "--no-start"]]
    {
        let run = project.command(args).env("SAME", "tulip").output().unwrap();
        let said = String::from_utf8([run.stdout, run.stderr].concat()).unwrap();
        assert!(said.contains("flag") && !said.contains("tulip"), "{said}");
    }
    assert!(!policy(&project).contains("tulip") && !project.store_holds("tulip"));
    assert!(policy(&project).contains("environment: ACME, API_TOKEN, FALLBACK, OTHER\n"));
    let kept = json!({
        "command": ["kept"],
        "env": {"DATA": project.path.join("data"), "LOG_LEVEL": "debug"},
        "pass_env": ["ACME", "API_TOKEN", "FALLBACK", "OTHER", "SAME"],
    });
    assert_eq!(drafted_servers(&project), json!({"kept": kept}));
}

#[test]
fn servers_are_unwrapped_merged_and_given_usable_names() {
    let project = project();
    let wrapped = ["mcp", "--env", "KEY", "--", "uvx", "mcp-server-fetch"];
    let servers = json!({
        "My Web.Tool": {"command": "/opt/parchin", "args": wrapped},
        "gateway": {"command": "parchin", "args": ["mcp"]},
        "parchin": {"command": "one"},
        "\n[x]\u{1b}": {"command": "two"},
    });
    project.write(".mcp.json", json!({"mcpServers": servers}).to_string());
    let more =
        json!({"web": {"command": "uvx", "args": ["mcp-server-fetch"]}, "x": {"command": "3"}});
    project.write(".cursor/mcp.json", json!({"mcpServers": more}).to_string());
    project.json(&["init", "--no-start"]);
    let web = json!({"command": ["uvx", "mcp-server-fetch"], "pass_env": ["KEY"], "pack": "fetch"});
    let command = |program| json!({"command": [program]});
    assert_eq!(
        drafted_servers(&project),
        json!({"My_Web_Tool": web, "mcp": command("one"), "x": command("two"), "x-2": command("3")})
    );
}

#[test]
fn an_existing_policy_is_replaced_only_when_asked() {
    let project = Project::new("# mine");
    assert_eq!(project.run(&["init", "--yes"]).status, 2);
    assert!(project.run(&["init", "--print"]).stdout.contains("usd = 5.00"));
    assert_eq!(policy(&project), "version = 1\n# mine");
    project.json(&["init", "--force"]);
    assert!(policy(&project).contains("usd = 5.00"));
    assert_eq!(drafted_servers(&project), Value::Null);
}
