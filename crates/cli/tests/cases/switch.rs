use serde_json::json;

use super::support::{Project, id, lines, outcome};

const POLICY: &str = "tools.'fs.read'.effect = 'read'\ntools.'fs.write'.effect = 'write'\n\
                      tools.'web.get'.effect = 'read'\nsession.result_tokens = 200";

#[test]
fn a_switch_holds_from_the_next_call_of_a_running_process() {
    let project = Project::new(POLICY);
    let mut check = project.check();
    for (target, expected) in [
        (&["fs.read"][..], ["deny kill", "allow"]),
        (&["FS__READ"], ["deny kill", "allow"]),
        (&["*.get"], ["allow", "deny kill"]),
        (&["--server", "fs"], ["deny kill", "allow"]),
        (&["--caller", "local"], ["deny kill", "deny kill"]),
        (&["--caller", "ci"], ["allow", "allow"]),
        (&["--all"], ["deny kill", "deny kill"]),
    ] {
        let mut verdicts = || ["fs.read", "web.get"].map(|t| outcome(&check.call(t, json!({}))));
        project.json(&[&["disable", "--reason", "leak"][..], target].concat());
        assert_eq!(verdicts(), expected, "{target:?}");
        project.json(&[&["enable"][..], target].concat());
        assert_eq!(verdicts(), ["allow", "allow"], "{target:?}");
    }
    let log = project.json(&["log", "--kind", "switch"]);
    assert_eq!(
        [&log[0]["author"], &log[0]["reason"], &log[1]["action"]],
        ["tester", "leak", "enable"]
    );
}

#[test]
fn a_switch_beats_an_approval_and_withdraws_it() {
    let project = Project::new(POLICY);
    let mut check = project.check();
    project.json(&["approve", id(&check.call("fs.write", json!({"n": 1})))]);
    check.call("fs.write", json!({"n": 2}));
    assert_eq!(project.json(&["disable", "fs.write", "-m", "incident 7"])["withdrawn"], 2);
    let denied = check.call("fs.write", json!({"n": 1}));
    assert!(
        outcome(&denied) == "deny kill" && denied.to_string().contains("incident 7"),
        "{denied}"
    );
    assert_eq!(project.json(&["approvals"]), json!([]));
    project.json(&["enable", "fs.write"]);
    assert_eq!(outcome(&check.call("fs.write", json!({"n": 1}))), "ask approval");
}

#[test]
fn a_disabled_tools_output_cannot_be_paged() {
    let project = Project::new(POLICY);
    let mut check = project.check();
    let cut = check.run("fs.read", json!({}), lines(200));
    let page = json!({"op": "page", "session": "s", "call": cut["call"], "offset": 500});
    assert!(check.op(&page)["content"].is_string());
    project.json(&["disable", "fs.read"]);
    assert_eq!(outcome(&check.op(&page)), "deny kill");
}

#[test]
fn enabling_lifts_one_switch_and_says_what_stands() {
    let project = Project::new(POLICY);
    project.json(&["disable", "fs.read"]);
    project.json(&["disable", "--all"]);
    assert_eq!(project.json(&["enable", "--all"])["disabled"][0]["name"], "fs.read");
    project.json(&["disable", "fs"]);
    let run = project.run(&["enable", "fs.read"]);
    assert!(run.status == 1 && run.stdout.contains("the tool `fs`"), "{}", run.stdout);
}

#[test]
fn a_name_that_covers_nothing_is_pointed_out() {
    let project = Project::new(POLICY);
    project.json(&["policy", "apply"]);
    assert!(project.run(&["disable", "write"]).stderr.contains("Did you mean `fs.write`?"));
    assert_eq!(project.run(&["disable", "fs.write"]).stderr, "");
    assert_eq!(project.run(&["disable", " "]).status, 2);
}

#[test]
fn narrowing_cannot_widen_or_make_an_operator() {
    let project = Project::new("");
    project.json(&["token", "create", "ci"]);
    assert_eq!(project.run(&["token", "narrow", "ci", "--scope", "parchin.operator"]).status, 2);
    assert_eq!(
        project.json(&["token", "narrow", "ci", "--scope", "fs.r*"])[0]["scopes"],
        json!(["fs.r*"])
    );
    assert_eq!(project.run(&["token", "narrow", "ci", "--scope", "fs.*"]).status, 2);
}
