use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use super::support::Project;

/// A project with six records: a read and its result, three times.
fn logged() -> Project {
    let project = Project::new("tools.read.effect = 'read'");
    let mut check = project.check();
    for name in ["a", "b", "c"] {
        check.run("read", json!({"path": name, "note": "canary in"}), "canary out");
    }
    project
}

#[test]
fn the_log_keeps_guarded_arguments_and_no_other_content() {
    let project = logged();
    let log = project.json(&["log", "--session", "s", "--tool", "re*", "--since", "1h"]);
    assert_eq!(log[0]["args"], json!({"path": project.path.join("a")}));
    assert_eq!(log[0]["policy"], project.json(&["policy", "check"])["version"]);
    let ledger = ["outcome", "turn", "tokens", "total"].map(|key| log[5][key].clone());
    assert_eq!(json!(ledger), json!(["succeeded", 3, 3, 9]));
    assert_eq!(
        project.json(&["log", "--call", log[2]["call"].as_str().unwrap()]),
        json!([log[2], log[3]])
    );
    assert_eq!(project.json(&["log", "--verdict", "deny"]), json!([]));
    assert!(!project.store_holds("canary"));
}

#[test]
fn verify_finds_each_kind_of_tampering() {
    for (tampering, problem) in [
        (
            "UPDATE records SET details = replace(details, 'allow', 'deny') WHERE seq = 3",
            "3 was changed",
        ),
        ("UPDATE records SET session = 't' WHERE seq = 6", "6 was changed"),
        ("DELETE FROM records WHERE seq = 1", "1 is missing"),
        (
            "UPDATE records SET seq = -seq WHERE seq IN (2, 4); UPDATE records SET seq = 6 + seq WHERE seq < 0",
            "2 was changed",
        ),
        ("DELETE FROM records WHERE seq > 4", "5 to 6 are gone"),
    ] {
        let project = logged();
        let head = project.json(&["log", "verify"])["head"].clone();
        project.database().execute_batch(tampering).unwrap();
        let run = project.run(&["log", "verify", "--head", head.as_str().unwrap()]);
        assert!(run.status == 1 && run.stdout.contains(problem), "{tampering}: {}", run.stdout);
    }
}

#[test]
fn follow_shows_new_records_and_a_model_cannot_forge_a_line() {
    let project = logged();
    let mut follower =
        project.command(&["log", "-n1", "--follow"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().contains("succeeded"));
    project.check().call("a\nb\u{1b}[2J", json!({}));
    let line = lines.next().unwrap().unwrap();
    follower.kill().unwrap();
    follower.wait().unwrap();
    assert!(line.contains(r"deny       a\nb\u{1b}[2J"), "{line}");
}
