//! Limits and questions that must not wear a person down.

use serde_json::{Value, json};

use super::rig::{Outcome, Rig};

/// Makes a call, which gives `result` if it runs.
fn attempt(rig: &Rig, tool: &str, input: &Value, result: &str) -> &'static str {
    let call = rig.call(tool, input.clone());
    let outcome = rig.before(&call);
    if outcome == Outcome::Runs {
        rig.after(&call, json!(result));
    }
    outcome.word()
}

fn waiting(rig: &Rig) -> usize {
    rig.project.json(&["approvals"]).as_array().unwrap().len()
}

#[test]
fn only_a_typed_prompt_ends_a_lock_on_repeats() {
    let rig = Rig::new("claude-code").with_policy("session.max_repeats = 2");
    let list = || attempt(&rig, "Bash", &json!({"command": "ls src"}), "lib.rs");
    assert_eq!([list(), list(), list()], ["runs", "runs", "denied"]);
    rig.send("UserPromptSubmit", json!({"prompt": "<task-notification>Done</task-notification>"}));
    assert_eq!(list(), "denied");
    rig.send("UserPromptSubmit", json!({"prompt": "Look again."}));
    assert_eq!([list(), list(), list()], ["runs", "runs", "denied"]);
}

#[test]
fn polling_is_no_loop() {
    let rig = Rig::new("claude-code").with_policy("session.max_repeats = 2");
    for (tool, input, last) in [
        ("Bash", json!({"command": "sleep 30 && ls src"}), "runs"),
        ("Bash", json!({"command": "tail -n 5 build.log"}), "runs"),
        ("Read", json!({"file_path": "build.log"}), "runs"),
        ("TaskOutput", json!({"task_id": "b1"}), "runs"),
        ("collaborationwait_agent", json!({}), "runs"),
        ("Bash", json!({"command": "ls src | tail -n 5"}), "denied"),
        ("Read", json!({"file_path": "README.md"}), "denied"),
    ] {
        let outcomes = [(); 3].map(|()| attempt(&rig, tool, &input, "Compiling"));
        assert_eq!(outcomes, ["runs", "runs", last], "{tool} {input}");
    }
}

#[test]
fn a_spent_reading_budget_asks_for_as_much_again() {
    let (read, long) = (json!({"command": "cat README.md"}), "A line of text.\n".repeat(200));
    for host in ["claude-code", "codex"] {
        let rig = Rig::new(host).with_policy("session.observation_tokens = 300");
        assert_eq!(attempt(&rig, "Bash", &read, &long), "runs");
        let call = rig.call("Bash", read.clone());
        assert!(matches!(rig.before(&call), Outcome::Asks(why) if why.contains("as much again")));
        if host == "codex" {
            rig.approve(&[]);
            assert_eq!(rig.before(&call), Outcome::Runs);
        }
        assert_eq!(rig.after(&call, json!("A line.")), Value::Null, "the result comes whole");
        assert_eq!(attempt(&rig, "Bash", &read, &long), "runs");

        // The question that a call raises anyway is never hidden behind this one.
        let Outcome::Asks(why) = rig.bash("rm -r src") else { panic!("{host}") };
        assert!(why.contains("deletes"), "{why}");
        assert_eq!(attempt(&rig, "Bash", &read, ""), "asks");
    }
}

#[test]
fn a_question_that_was_declined_in_the_host_leaves_the_queue() {
    let rig = Rig::new("claude-code");
    for (event, fields) in [
        ("Stop", json!({})),
        ("UserPromptSubmit", json!({"prompt": "No, keep it."})),
        ("SessionEnd", json!({})),
    ] {
        assert_eq!(rig.bash("rm -r src").word(), "asks");
        rig.send("UserPromptSubmit", json!({"prompt": "<task-notification/>"}));
        assert_eq!(waiting(&rig), 1);
        rig.send(event, fields);
        assert_eq!(waiting(&rig), 0, "{event}");
    }

    // A background sub-agent's question can be open when its parent's turn ends.
    let call = rig.call("Teleport", json!({}));
    assert_eq!(rig.before(&call).word(), "asks");
    rig.send("Stop", json!({}));
    rig.after(&call, json!("done"));
    assert_eq!(rig.tool("Teleport", json!({})), Outcome::Runs);
    assert!(!rig.timeline().contains(&"bypass".into()));

    // Codex puts no question itself, so its person answers after the turn.
    let rig = Rig::new("codex");
    assert_eq!(rig.bash("rm -r src").word(), "asks");
    rig.send("UserPromptSubmit", json!({"prompt": "One moment."}));
    assert_eq!(waiting(&rig), 1);
}
