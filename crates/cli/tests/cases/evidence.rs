use jiff::{SignedDuration, Timestamp};
use parchin::store::Filter;
use parchin::{Admission, Call, Exit, Fate, Guard, Output, Source, Status, Store};
use serde_json::{Value, json};

use super::support::{Check, Project, id};

const POLICY: &str = "tools.read.effect = 'read'\ntools.ask.effect = 'write'\n\
                      tools.write = { effect = 'write', approval = 'never', args.path.deny = ['no'] }";

/// A guard on the project's store, `hours` ago.
fn guard(project: &Project, hours: i64) -> Guard {
    let clock = move || Timestamp::now() - SignedDuration::from_hours(hours);
    let source = Source::from_file(project.path.join("parchin.toml")).unwrap();
    Guard::new(Store::open(&project.state).unwrap().with_clock(clock), &source).unwrap()
}

fn read(guard: &Guard, session: &str, n: usize) {
    let Admission::Permit(permit) =
        guard.admit(Call::new(session, "read", json!({"n": n}))).unwrap()
    else {
        unreachable!("a read runs")
    };
    guard.settle(permit.finish(Output::new(json!("text")))).unwrap();
}

#[test]
fn a_receipt_goes_by_what_was_observed() {
    let project = Project::new(POLICY);
    let mut check = project.check();
    // Each call is a tool, a path, and whether its result says that it failed, if one comes.
    type Calls<'a> = &'a [(&'a str, &'a str, Option<bool>)];
    let table: &[(Calls, &str, &str)] = &[
        (&[("read", "a", Some(true)), ("write", "a", Some(false))], "verified", ""),
        (&[("write", "a", Some(true))], "failed", ") failed"),
        (&[("write", "a", Some(true)), ("write", "a", Some(false))], "verified", ""),
        (&[("write", "a", Some(true)), ("write", "b", Some(false))], "failed", ") failed"),
        (
            &[("write", "no", None)],
            "failed",
            "was refused: `path` (no) is on the policy's deny list",
        ),
        (&[("write", "no", None), ("write", "a", Some(false))], "verified", ""),
        (&[("undeclared", "a", None)], "failed", "was refused"),
        (&[("ask", "a", None)], "interrupted", "still waits"),
        (&[("write", "a", None)], "interrupted", "has not ended"),
    ];
    for (index, (calls, status, cause)) in table.iter().enumerate() {
        let session = index.to_string();
        for (tool, path, failed) in *calls {
            let call = check.op(
                &json!({"op": "call", "session": session, "tool": tool, "args": {"path": path}}),
            );
            if let Some(failed) = failed {
                let content = "Done! Everything succeeded.";
                check.op(&json!({"op": "result", "session": session, "call": id(&call), "content": content, "failed": failed}));
            }
        }
        let run = project.run(&["log", "receipt", &session]);
        let first = run.stdout.lines().next().unwrap();
        let word = match *cause {
            "still waits" => "waiting",
            "has not ended" => "running",
            _ => *status,
        };
        assert!(
            first.contains(&format!(" is {word}")) && first.contains(cause),
            "{calls:?}: {first}"
        );
        assert_eq!(run.status, i32::from(*status != "verified"));
    }
}

#[test]
fn a_run_ends_its_open_calls_and_answers_for_its_exit() {
    let project = Project::new(POLICY);
    let guard = guard(&project, 0);
    for (exit, status) in [
        (Exit::Status(0), Status::Verified),
        (Exit::Status(3), Status::Failed),
        (Exit::Signal(2), Status::Interrupted),
    ] {
        read(&guard, &format!("{exit:?}"), 0);
        assert_eq!(guard.store().end_run(&format!("{exit:?}"), exit).unwrap().status, status);
    }
    drop(guard.admit(Call::new("s", "write", json!({}))).unwrap());
    let receipt = guard.store().end_run("s", Exit::Status(0)).unwrap();
    assert_eq!((receipt.status, receipt.calls[0].outcome), (Status::Interrupted, Fate::Unknown));
}

#[test]
fn a_silent_call_becomes_unknown_once_and_a_late_result_still_counts() {
    let project = Project::new(POLICY);
    let call = guard(&project, 2).admit(Call::new("s", "write", json!({}))).unwrap().call();
    project.check().call("write", json!({"recent": true}));
    for _ in 0..2 {
        let results = project.json(&["log", "--kind", "result"]);
        assert_eq!(
            (results.as_array().unwrap().len(), &results[0]["outcome"]),
            (1, &json!("unknown"))
        );
    }
    project.check().op(&json!({"op": "result", "session": "s", "call": call, "content": "late"}));
    let receipt = guard(&project, 0).store().receipt("s").unwrap();
    assert_eq!(
        [receipt.calls[0].outcome, receipt.calls[1].outcome],
        [Fate::Succeeded, Fate::Running]
    );
}

#[test]
fn a_bundle_has_the_story_and_no_secret() {
    let token = format!("ghp_{}", "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8");
    let project =
        Project::new(&format!("{POLICY}\nservers.db = {{ command = ['db'], env.X = 'canary' }}"));
    project.json(&["policy", "apply"]);
    let mut check = Check::start(project.command(&["check"]));
    check.run("write", json!({"path": "out/a", "content": "canary"}), format!("canary {token}"));
    check.call(&token, json!({}));
    check.op(&json!({"op": "call", "session": "other", "tool": "read"}));
    project.json(&["disable", "write", "--reason", &format!("it leaked {token}")]);

    let export = ["log", "export", "--tool", "write", "-o", "bundle.json"];
    assert_eq!([project.run(&export).status, project.run(&export).status], [0, 2]);
    let text = std::fs::read_to_string(project.path.join("bundle.json")).unwrap();
    assert!(!text.contains("canary") && !text.contains(&token), "{text}");
    let bundle: Value = text.parse().unwrap();
    let [story] = &bundle["sessions"].as_array().unwrap()[..] else { panic!("{text}") };
    assert_eq!(story["timeline"].as_array().unwrap().len(), 3);
    assert_eq!(
        story["resources"],
        json!([{"resource": project.path.join("out/a"), "reads": 0, "writes": 1, "refused": 0}])
    );
    assert!(bundle["policies"][0]["text"].as_str().unwrap().contains(POLICY));
    assert_eq!(bundle["operations"][0]["action"], "disable");
    assert_eq!(bundle["log"]["head"], project.json(&["log", "verify"])["head"]);
}

#[test]
fn pruning_leaves_a_log_that_verifies_and_still_shows_tampering() {
    let project = Project::new(POLICY);
    let prune = ["log", "prune", "--before", "1d"];
    let old = guard(&project, 72);
    read(&old, "old", 0);
    let pruned_head = old.store().head().unwrap().to_string();
    (1..2_600).for_each(|n| read(&old, "old", n));
    read(&guard(&project, 0), "new", 0);
    let head = old.store().head().unwrap().to_string();

    project.database().execute_batch("UPDATE records SET tool = 'x' WHERE seq = 2").unwrap();
    assert!(project.run(&prune).stderr.contains("record 2 was changed"));
    project.database().execute_batch("UPDATE records SET tool = 'read' WHERE seq = 2").unwrap();

    assert_eq!(project.json(&prune), json!({"records": 5_200, "sessions": 1}));
    assert_eq!(project.json(&prune), json!({"records": 0, "sessions": 0}));
    assert_eq!(project.json(&["log", "verify", "--head", &head])["pruned"], 5_200);
    assert!(project.run(&["log", "verify", "--head", &pruned_head]).stdout.contains("were pruned"));
    assert_eq!(project.json(&["log", "receipt", "new"])["outcomes"], json!({"succeeded": 1}));
    project.database().execute_batch("DELETE FROM records WHERE seq = 5201").unwrap();
    assert!(project.run(&["log", "verify"]).stdout.contains("5201 is missing"));
}

#[test]
fn pruning_everything_keeps_the_chain() {
    let project = Project::new(POLICY);
    read(&guard(&project, 72), "old", 0);
    project.json(&["log", "prune", "--before", "1d"]);
    read(&guard(&project, 0), "old", 0);
    assert_eq!(project.json(&["log", "verify"])["records"], 3);
}

#[test]
fn every_indexed_search_finds_what_a_plain_one_does() {
    let project = Project::new(POLICY);
    let guards = [5, 0].map(|hours| guard(&project, hours));
    for n in 0..600_usize {
        let guard = &guards[usize::from(n > 350)];
        (0..2).for_each(|k| read(guard, ["a", "b"][k], n));
        if n % 100 != 0 {
            continue;
        }
        for tool in ["ask", "re_d", "re%"] {
            drop(guard.admit(Call::new("a", tool, json!({"n": n}))).unwrap());
        }
    }
    let store = Store::open(&project.state).unwrap();
    let all = store.records(&Filter::default()).unwrap();
    let hour_ago = Timestamp::now() - SignedDuration::from_hours(1);
    let tools = [None, Some("re*"), Some("re_d"), Some("*k"), Some("read*")];
    for (case, tool) in (0..24).flat_map(|case| tools.map(|tool| (case, tool))) {
        let filter = Filter {
            session: (case % 2 == 1).then(|| "a".into()),
            since: (case / 2 % 2 == 1).then_some(hour_ago),
            last: (case / 4 % 2 == 1).then_some(7),
            verdict: [None, Some("ask"), Some("deny")][case / 8].map(String::from),
            tool: tool.map(String::from),
            ..Filter::default()
        };
        let matching = all.iter().filter(|record| {
            let verdict = record.details.get("verdict").and_then(Value::as_str);
            (filter.session.is_none() || filter.session == record.session)
                && Some(record.at) >= filter.since
                && filter.verdict.as_deref().is_none_or(|wanted| Some(wanted) == verdict)
                && tool.is_none_or(|t| {
                    parchin_core::Wildcard::new(t).matches(record.tool.as_ref().unwrap())
                })
        });
        let mut expected: Vec<_> = matching.map(|record| record.seq).collect();
        expected
            .drain(..expected.len().saturating_sub(filter.last.map_or(usize::MAX, |n| n as usize)));
        let found: Vec<_> =
            store.records(&filter).unwrap().iter().map(|record| record.seq).collect();
        assert_eq!(found, expected, "{filter:?}");
    }
}
