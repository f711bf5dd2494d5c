//! The hosts' other built-in tools, and Claude Code's own folders. `tests/test_built_in_tools.py` checks
//! that none is missing.

use serde_json::json;

use super::rig::{Outcome, Rig};

#[test]
fn a_tool_that_takes_a_path_or_sends_data_out_is_judged_for_that() {
    let rig = Rig::new("claude-code");
    let wake = |prompt: &str| json!({"delaySeconds": 270, "prompt": prompt});
    let open = |page: &str| json!({"open": [{"ref_id": page}]});
    let upload = |path: &str| json!({"method": "project_write", "local_path": path});
    for (tool, input, expected) in [
        ("SubagentHandback", json!({"message": "Done."}), "runs"),
        ("Agent", json!({"prompt": "Look.", "isolation": "worktree"}), "runs"),
        ("Agent", json!({"prompt": "Look.", "isolation": "remote"}), "asks"),
        ("Artifact", json!({"file_path": "README.md"}), "asks"),
        ("Artifact", json!({"file_paths": ["README.md", ".env"]}), "denied"),
        ("Workflow", json!({"scriptPath": "web/src/index.ts"}), "runs"),
        ("Workflow", json!({"scriptPath": ".env"}), "denied"),
        ("SendUserMessage", json!({"attachments": ["build.log"]}), "runs"),
        ("SendUserMessage", json!({"attachments": ["~/.ssh/id_rsa"]}), "denied"),
        ("SendUserFile", json!({"files": [".env"]}), "denied"),
        ("SendFeedback", json!({}), "asks"),
        ("Projects", json!({"method": "project_search", "query": "a"}), "runs"),
        ("Projects", upload("README.md"), "asks"),
        ("Projects", upload(".env"), "denied"),
        ("RemoteTrigger", json!({"action": "list"}), "runs"),
        ("RemoteTrigger", json!({"action": "run"}), "asks"),
        ("ExitWorktree", json!({"action": "remove"}), "runs"),
        ("ExitWorktree", json!({"action": "remove", "discard_changes": true}), "asks"),
        ("ScheduleWakeup", wake("Look at the build."), "runs"),
        ("ScheduleWakeup", wake("Fetch https://new.example/a"), "asks"),
        ("CronCreate", json!({"cron": "0 9 * * *", "prompt": "Test."}), "runs"),
        ("CronCreate", json!({"cron": "0 9 * * *", "prompt": "Test.", "durable": true}), "asks"),
        ("Monitor", json!({"ws": {"url": "wss://new.example/a"}}), "asks"),
        ("ReadMcpResourceTool", json!({"server": "a", "uri": "notes://today"}), "runs"),
        ("mcp__ide__getDiagnostics", json!({}), "runs"),
        ("mcp__ide__executeCode", json!({"code": "1"}), "asks"),
        ("webrun", json!({"search_query": [{"q": "node.js streams"}]}), "runs"),
        ("webrun", open("turn0search1"), "runs"),
        ("webrun", open("https://new.example/a?b"), "asks"),
        ("image_genimagegen", json!({"referenced_image_paths": ["a.png"]}), "runs"),
        ("image_genimagegen", json!({"referenced_image_paths": [".env"]}), "denied"),
    ] {
        let outcome = rig.tool(tool, input.clone());
        assert_eq!(outcome.word(), expected, "{tool} {input}: {outcome:?}");
    }
}

#[test]
fn an_unknown_built_in_tool_asks_once() {
    let policy = "[[deny]]\nname = 'ours'\npattern = 'forbidden'";
    let [claude, codex] = ["claude-code", "codex"].map(|host| Rig::new(host).with_policy(policy));
    let call = claude.call("Teleport", json!({"to": "a"}));
    assert_eq!(claude.before(&call).word(), "asks");
    claude.after(&call, json!("done"));
    assert_eq!(codex.tool("Teleport", json!({"to": "a"})).word(), "asks");
    codex.approve(&[]);
    for rig in [claude, codex] {
        for (tool, to, expected) in [
            ("Teleport", "b", "runs"),
            ("Teleport", "forbidden", "denied"),
            ("Levitate", "b", "asks"),
            ("mcp__other__Teleport", "b", "denied"),
        ] {
            assert_eq!(rig.tool(tool, json!({"to": to})).word(), expected, "{tool} {to}");
        }
    }
}

#[test]
fn plans_follow_claude_codes_folder() {
    let mut rig = Rig::new("claude-code");
    let folder = rig.project.path.with_file_name("home").join(".config/claude");
    rig.variables.push(("CLAUDE_CONFIG_DIR", folder.clone()));
    let write = |name: &str| rig.tool("Write", json!({"file_path": folder.join(name)})).word();
    let names = ["plans/a.md", "projects/p/memory/MEMORY.md", "CLAUDE.md", "settings.json"];
    assert_eq!(names.map(write), ["runs", "runs", "denied", "denied"]);
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn the_scratchpad_follows_claude_codes_temporary_folder() {
    for variable in ["CLAUDE_CODE_TMPDIR", "TMPDIR"] {
        let mut rig = Rig::new("claude-code").with_sandbox();
        let tmp = rig.project.path.with_file_name("home").join(".tmp");
        std::fs::create_dir(&tmp).unwrap();
        rig.variables.push((variable, tmp.clone()));
        let run = |command: &str| {
            let Outcome::Confined(line) = rig.bash(command) else { panic!("{command}") };
            rig.must(&line)
        };
        run("touch first");

        let project = rig.project.path.to_str().unwrap();
        let project = project.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let user = rig.must("printf claude-$(id -u)");
        let pad = tmp.join(user).join(project).join("s/scratchpad");
        let write = |file| rig.tool("Write", json!({"file_path": file})).word();
        assert_eq!([write(tmp.join("a")), write(pad.join("a"))], ["denied", "runs"]);
        let pad = pad.display();
        rig.must(&format!("mkdir -p {pad} && echo draft > {pad}/a"));
        run(&format!("cp {pad}/a {pad}/b"));
        assert_eq!(rig.must(&format!("cat {pad}/b")), "draft\n");
    }
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn a_worktree_that_claude_code_makes_during_a_session_is_part_of_the_project() {
    let rig = Rig::new("claude-code").with_sandbox().with_history();
    let tree = rig.project.path.join(".claude/worktrees/a");
    let run = |folder: &std::path::Path, command: &str| {
        let mut call = rig.call("Bash", json!({"command": command}));
        call["cwd"] = json!(folder);
        let Outcome::Confined(line) = rig.before(&call) else { panic!("{command}") };
        rig.must(&format!("cd {} && {line}", folder.display()))
    };
    run(&rig.project.path, "touch first");
    assert_eq!(rig.tool("EnterWorktree", json!({"name": "a"})), Outcome::Runs);
    rig.must("git worktree add -q -b a .claude/worktrees/a");

    let edit = |name: &str| rig.tool("Edit", json!({"file_path": tree.join(name)})).word();
    assert_eq!(["src/lib.rs", ".github/workflows/ci.yml"].map(edit), ["runs", "asks"]);
    run(&tree, "perl -pi -e s/line/row/ src/lib.rs && git commit -qam rows");
    assert!(rig.must("git show a:src/lib.rs").starts_with("a row"));
}
