use jiff::{SignedDuration, Timestamp};
use parchin::{Admission, Call, Guard, Source, Store};
use serde_json::json;

use super::support::{Project, id, outcome};

const POLICY: &str = "tools = { write.effect = 'write', other.effect = 'write' }";

#[test]
fn an_approval_covers_one_run_of_one_call_and_survives_a_restart() {
    let project = Project::new(POLICY);
    let args = json!({"to": "ann", "amount": 5});
    let asked = project.check().call("write", args.clone());
    assert_eq!(id(&project.check().call("write", args.clone())), id(&asked));
    project.json(&["approve", id(&asked)]);

    let mut check = project.check();
    assert_eq!(outcome(&check.call("write", json!({"to": "ann", "amount": 50}))), "ask approval");
    assert_eq!(outcome(&check.call("other", args.clone())), "ask approval");
    let elsewhere = json!({"op": "call", "session": "t", "tool": "write", "args": args});
    assert_eq!(outcome(&check.op(&elsewhere)), "ask approval");
    let allowed = check.call("write", json!({"amount": 5, "to": "ann"}));
    assert_eq!((outcome(&allowed).as_str(), id(&allowed)), ("allow", id(&asked)));
    assert_eq!(outcome(&check.call("write", args)), "ask approval");
    assert_eq!(project.run(&["approve", id(&asked)]).status, 2);
    assert_eq!(project.json(&["log", "--verdict", "allow"])[0]["approver"], "tester");
}

#[test]
fn an_approval_does_not_cover_a_file_that_has_changed_since() {
    let project = Project::new(POLICY);
    let (mut check, args) = (project.check(), json!({"path": "a.txt", "content": "new"}));
    project.write("a.txt", "what the person saw");
    project.json(&["approve", id(&check.call("write", args.clone()))]);
    project.write("a.txt", "an hour of someone's work");
    assert_eq!(outcome(&check.call("write", args)), "ask approval");
}

#[test]
fn a_rejection_reaches_the_model_and_cannot_be_overturned() {
    let project = Project::new(POLICY);
    let mut check = project.check();
    let asked = check.call("write", json!({}));
    project.json(&["reject", id(&asked), "use", "a", "branch"]);
    assert_eq!(project.run(&["approve", id(&asked)]).status, 2);
    let refusal = check.call("write", json!({}));
    assert_eq!(outcome(&refusal), "deny approval");
    assert!(refusal["reason"].as_str().unwrap().ends_with("use a branch"));
}

#[test]
fn the_person_sees_the_target_a_diff_and_every_hidden_character() {
    let project = Project::new(POLICY);
    project.write("a.txt", "keep\nold\n");
    let edits = json!([{"oldText": "old", "newText": "new\u{1b}[2K\u{202e}"}]);
    project.check().call("write", json!({"path": "x/../a.txt", "edits": edits}));
    let shown = project.run(&["approvals"]).stdout;
    assert!(shown.contains(&format!("target: {}/a.txt\n", project.path.display())), "{shown}");
    assert!(shown.contains("   keep\n  -old\n  +new\\u{1b}[2K\\u{202e}\n"), "{shown}");
    assert!(!shown.contains(['\u{1b}', '\u{202e}']));
}

#[test]
fn questions_and_answers_expire() {
    let project = Project::new(&format!("approvals.expire_seconds = 60\n{POLICY}"));
    let start = Timestamp::now();
    let at = |seconds| {
        let store = Store::open(&project.state).unwrap();
        let store = store.with_clock(move || start + SignedDuration::from_secs(seconds));
        Guard::new(store, &Source::from_file(project.path.join("parchin.toml")).unwrap()).unwrap()
    };
    let admit = |seconds, tool| at(seconds).admit(Call::new("s", tool, json!({}))).unwrap();
    let (first, second) = (admit(0, "write").call(), admit(0, "other").call());
    assert!(at(60).store().approve(first, "late").is_err());
    for call in [first, second] {
        at(59).store().approve(call, "in time").unwrap();
    }
    assert!(matches!(admit(118, "write"), Admission::Permit(_)));
    assert!(matches!(admit(119, "other"), Admission::Pending(_)));
}

#[test]
fn an_agent_cannot_bury_the_person_in_questions() {
    let project = Project::new(POLICY);
    let mut check = project.check();
    for n in 0..100 {
        assert_eq!(outcome(&check.call("write", json!({"n": n}))), "ask approval");
    }
    assert_eq!(outcome(&check.call("write", json!({}))), "deny approval");
}
