//! The hook's side of each host's protocol: failing closed, results, and one record for one call.

use serde_json::{Value, json};

use super::rig::{Outcome, Rig};
use crate::cases::support::lines;

const TOKEN: &str = concat!("ghp_", "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8");

fn event(rig: &Rig, name: &str, rest: &str) -> String {
    let event = rig.event(name, &json!({})).to_string();
    format!("{},{rest}}}", event.strip_suffix('}').unwrap())
}

#[test]
fn a_bad_event_blocks() {
    for rig in ["codex", "claude-code"].map(Rig::new) {
        let good = event(&rig, "PreToolUse", r#""tool_name":"Bash","tool_input":{"command":"ls"}"#);
        for bad in [
            String::new(),
            "[]".into(),
            good[..good.len() - 2].into(),
            good.replace("session_id", "other"),
            good.replace(r#""tool_name":"Bash","#, ""),
            good.replace(r#""ls""#, r#""ls","command":"cat .env""#),
            good.replace(r#""ls""#, &"[".repeat(100_000)),
        ] {
            let run = rig.send_raw(&bad);
            assert!(
                run.status == 2 && run.stdout.is_empty() && run.stderr.contains("blocked"),
                "{}",
                run.stderr
            );
        }
        let run = rig.send_raw(&format!("\u{feff}{good}\r\n"));
        assert_eq!((run.status, run.stdout.as_str()), (0, ""));
    }
}

#[test]
fn a_command_that_cannot_be_read_never_runs_as_it_is() {
    let rig = Rig::new("codex");
    for (input, expected) in [
        (json!({"command": ["cat", ".env"]}), "denied"),
        (json!({"command": "x".repeat(200_000)}), "denied"),
        (json!({"command": "$(".repeat(20_000)}), "asks"),
        (json!({"command": format!("{}ls{}", "( ".repeat(10_000), " )".repeat(10_000))}), "asks"),
        (json!({"command": format!("{}ls", "eval ".repeat(10_000))}), "asks"),
        (
            json!({"command": format!("{}ls{}", "for a in 1 2 3 4; do ".repeat(40), "; done".repeat(40))}),
            "asks",
        ),
        (json!({"command": "echo 'open"}), "asks"),
    ] {
        assert_eq!(rig.tool("Bash", input).word(), expected);
    }
}

#[test]
fn a_locked_store_blocks_a_call_and_withholds_a_result() {
    let rig = Rig::new("claude-code");
    let call = rig.call("Bash", json!({"command": "ls"}));
    assert_eq!(rig.before(&call), Outcome::Runs);
    let database = rig.project.database();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();

    let run = rig.send_raw(&event(
        &rig,
        "PreToolUse",
        r#""tool_name":"Bash","tool_input":{"command":"ls"}"#,
    ));
    assert!(run.status == 2 && run.stderr.contains("locked"), "{}", run.stderr);
    let reply = rig.after(&call, json!({"stdout": TOKEN, "stderr": "", "interrupted": false}));
    let shown = &reply["hookSpecificOutput"]["updatedToolOutput"];
    assert!(
        shown["stdout"].as_str().unwrap().contains("withheld") && shown["interrupted"] == false
    );
}

#[test]
fn an_event_that_never_ends_blocks() {
    let rig = Rig::new("codex");
    let mut command = rig.project.command(&["hook", "codex"]);
    let mut hook = command
        .stdin(std::process::Stdio::piped())
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let _open = hook.stdin.take();
    let output = hook.wait_with_output().unwrap();
    assert!(output.status.code() == Some(2) && !output.stderr.is_empty());
}

#[test]
fn results_are_screened_in_the_form_that_each_host_takes() {
    let big = format!("token {TOKEN}\n{}", lines(30_000));
    let is_screened = |text: &Value| {
        let text = text.as_str().unwrap();
        !text.contains(TOKEN)
            && text.contains("row 1:")
            && text.contains("truncated")
            && text.len() < 100_000
    };
    let (claude, codex) = (Rig::new("claude-code"), Rig::new("codex"));
    let reply = |rig: &Rig, tool: &str, input: Value, response: Value| {
        let call = rig.call(tool, input);
        assert_eq!(rig.before(&call), Outcome::Runs);
        rig.after(&call, response)
    };
    let ls = || json!({"command": "ls"});
    assert!(reply(&codex, "Bash", ls(), "a.txt".into()).is_null());
    let blocked = reply(&codex, "Bash", ls(), big.as_str().into());
    assert!(
        blocked["decision"] == "block"
            && is_screened(&blocked["reason"])
            && blocked.as_object().unwrap().len() == 2
    );

    let updated = |reply: Value| reply["hookSpecificOutput"]["updatedToolOutput"].clone();
    let shell = updated(reply(
        &claude,
        "Bash",
        ls(),
        json!({"stdout": big, "stderr": TOKEN, "isImage": false}),
    ));
    let [stdout, stderr] = ["stdout", "stderr"].map(|name| shell[name].as_str().unwrap());
    assert!(is_screened(&format!("{stdout}{stderr}").into()) && shell["isImage"] == false);
    assert!(stderr.starts_with("[parchin:redacted"), "{stderr}");
    let file = || json!({"file_path": "README.md"});
    let read = updated(reply(
        &claude,
        "Read",
        file(),
        json!({"type": "text", "file": {"content": big, "numLines": 9}}),
    ));
    assert!(is_screened(&read["file"]["content"]) && read["file"]["numLines"] == 9);
    assert!(
        reply(
            &claude,
            "Read",
            file(),
            json!({"type": "image", "file": {"base64": "QUJD".repeat(99_999)}})
        )
        .is_null()
    );
}

#[test]
fn a_yes_to_the_hosts_prompt_is_recorded_as_the_approval() {
    let rig = Rig::new("claude-code");
    let call = rig.call("Bash", json!({"command": "git commit -m x"}));
    assert_eq!(rig.before(&call).word(), "asks");
    rig.after(&call, json!({"stdout": "done", "stderr": ""}));
    assert_eq!(rig.timeline(), ["ask", "approval", "result"]);
    assert_eq!(rig.project.json(&["approvals"]), json!([]));
    assert_eq!(rig.bash("git commit -m x").word(), "asks", "the yes was for one run");
}

#[test]
fn a_call_that_ran_without_leave_is_a_bypass_and_is_still_screened() {
    let rig = Rig::new("codex");
    let unseen = rig.call("Bash", json!({"command": "ls"}));
    assert_eq!(rig.after(&unseen, TOKEN.into())["decision"], "block");
    for command in ["cat .env", "rm -r src", "ls"] {
        let call = rig.call("Bash", json!({"command": command}));
        rig.before(&call);
        rig.after(&call, "x".into());
    }
    assert_eq!(
        rig.timeline(),
        [
            "bypass", "result", "deny", "bypass", "result", "ask", "bypass", "result", "allow",
            "result"
        ]
    );
}

#[test]
fn a_review_uses_nothing_up_and_a_remote_command_asks() {
    let rig = Rig::new("codex");
    let with = |command: &str, flag: &str| {
        let mut call = rig.call("Bash", json!({"command": command}));
        call[flag] = true.into();
        rig.before(&call).word()
    };
    assert_eq!([with("cat .env", "review_only"), with("ls", "review_only")], ["denied", "runs"]);
    assert!(rig.timeline().is_empty());
    assert_eq!(with("ls", "tool_target_is_remote"), "asks");
}
