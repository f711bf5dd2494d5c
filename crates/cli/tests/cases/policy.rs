use serde_json::json;

use super::support::{Check, Project, outcome};

#[test]
fn a_file_has_no_effect_until_a_person_applies_it() {
    let project = Project::new("tools.read = { effect = 'read', args.path.allow = ['src'] }");
    project.write("src/a", "");
    let verdict = |tool| {
        let mut command = project.command(&["check"]);
        command.current_dir(project.path.join("src"));
        outcome(&Check::start(command).call(tool, json!({"path": "a"})))
    };
    assert_eq!(verdict("read"), "deny tool");
    assert!(project.run(&["check"]).stderr.contains("has not been applied"));

    project.json(&["policy", "apply"]);
    assert_eq!(verdict("read"), "allow");
    assert_eq!(project.run(&["check"]).stderr, "");

    project.write("parchin.toml", "version = 1\ntools.'*'.effect = 'read'");
    assert_eq!(verdict("other"), "deny tool");
    assert!(project.run(&["check"]).stderr.contains("has changed since"));
}

#[test]
fn a_broken_policy_is_explained_and_not_applied() {
    let project = Project::new("[tools.read]\nefect = 'read'");
    let run = project.run(&["policy", "check"]);
    assert!(run.status == 1 && run.stdout.contains("parchin.toml, line 3: unknown key `efect`"));
    assert!(run.stdout.contains("did you mean `effect`?"), "{}", run.stdout);
    assert_eq!(project.run(&["policy", "apply"]).status, 2);
    assert_eq!(project.run(&["check", "--policy", "parchin.toml"]).status, 2);
    assert_eq!(project.json(&["log"]), json!([]));
}

#[test]
fn a_test_with_no_examples_fails() {
    let project = Project::new("tools.read.effect = 'read'");
    project.json(&["policy", "apply"]);
    for args in [&["policy", "test"][..], &["policy", "test", "--applied"]] {
        let run = project.run(args);
        assert!(run.status == 1 && run.stdout.contains("has no examples"), "{}", run.stdout);
    }
}

#[test]
fn every_command_takes_every_spelling_of_a_tool() {
    for spelling in ["db__query", "mcp__db__query", "mcp__parchin__db__query", "DB.Query"] {
        let project = Project::new(&format!(
            "tools.'db.query'.effect = 'read'
             examples = [{{ tool = '{spelling}', verdict = 'allow' }}]"
        ));
        project.json(&["policy", "apply"]);
        assert_eq!(project.json(&["policy", "explain", spelling])["verdict"], "allow");
        let mut check = project.check();
        assert_eq!(outcome(&check.call("db__query", json!({}))), "allow");
        assert_eq!(outcome(&check.call("db__other", json!({}))), "deny tool");
        for more in [&[][..], &["--session", "s"]] {
            let records = project.json(&[&["log", "--tool", spelling][..], more].concat());
            assert!(records[0]["tool"] == "db.query" && records[1].is_null(), "{records}");
        }
    }
}

#[test]
fn a_policy_saved_on_windows_is_the_same_policy() {
    let project = Project::new("[tools.'خواندن']\neffect = 'read'\n");
    let clean = project.json(&["policy", "check"]);
    let text = "\u{feff}version = 1\r\n[tools.'خواندن']\r\neffect = 'read'\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        project.write("parchin.toml", bytes);
        assert_eq!(project.json(&["policy", "check"]), clean);
    }
}

#[test]
fn the_committed_schema_is_the_current_one() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/policy.schema.json");
    let committed = std::fs::read_to_string(file).unwrap();
    let current = Project::new("").run(&["policy", "schema"]).stdout;
    assert!(committed == current, "run: parchin policy schema > docs/policy.schema.json");
}
