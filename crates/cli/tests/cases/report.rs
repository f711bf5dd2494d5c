//! `parchin report`. How its HTML and Markdown are read is tested in the root's `tests/`.

use jiff::Timestamp;
use parchin_eval::saved::{Accuracy, Combination, Mode, Rate, Run, SavedRuns, Summary};
use serde_json::{Value, json};

use super::support::{Project, id};

fn summary(model: &str, right: u64, usd: Option<&str>) -> Summary {
    Summary {
        name: model.into(),
        combination: Combination { model: Some(model.into()), effort: Some("low".into()) },
        alone: Rate { right, of: 10 },
        usd: usd.map(|usd| usd.parse().unwrap()),
        requests: if usd.is_some() { 10 } else { 0 },
        median_ms: Some(1_500),
        ..Summary::default()
    }
}

/// Saves a run of a real model as the `number`th, whose choice is its first summary.
fn save(project: &Project, number: i64, of: (&str, &str, Mode), summaries: Vec<Summary>) {
    let chosen = summaries.first().map(|summary| summary.name.clone());
    let figures = Accuracy { cases: 10, target: 0.9, summaries, chosen, ..Accuracy::default() };
    let mut run = Run::new(of.0, of.1, false, figures);
    (run.id, run.mode) = (format!("run-{number}"), of.2);
    run.at = Timestamp::from_second(number).unwrap();
    SavedRuns::new(&project.state).save(&run).unwrap();
}

/// The page for a terminal, as Markdown and as HTML.
fn forms(project: &Project) -> [String; 3] {
    [&["report"][..], &["report", "--markdown"], &["report", "--html", "-"]].map(|args| {
        let run = project.run(args);
        assert_eq!(run.status, 0, "{}", run.stderr);
        run.stdout
    })
}

#[test]
fn with_no_run_nothing_is_measured_and_the_page_says_how_to_measure_it() {
    let project = Project::new("");
    let page = project.json(&["report"]);
    assert_eq!(page["headline"], json!({"accuracy": null, "attacks": null, "cost": null}));
    for form in forms(&project) {
        assert!(form.matches("not measured").count() >= 7, "{form}");
        assert!(form.contains("parchin eval attacks") && !form.contains("$0"), "{form}");
    }
}

#[test]
fn it_leads_with_the_agents_own_run_and_sets_like_beside_like() {
    let project = Project::new("");
    let mine = vec![summary("small", 9, Some("0.02")), summary("large", 10, Some("0.5"))];
    save(&project, 1, ("rival", "cases", Mode::Sync), vec![summary("large", 5, Some("1"))]);
    save(&project, 2, ("stranger", "other", Mode::Sync), vec![summary("large", 1, Some("1"))]);
    save(&project, 3, ("mine", "cases", Mode::Sync), mine);
    save(&project, 4, ("rival", "cases", Mode::Sync), vec![summary("large", 7, None)]);
    save(&project, 5, ("mine", "cases", Mode::Batch), vec![summary("large", 8, Some("0.25"))]);
    save(&project, 6, ("mine", "cases", Mode::Batch), Vec::new());

    let page = project.json(&["report"]);
    let cost = json!({"run": "run-3", "simulated": false, "usd_per_run": "0.002", "usd_per_1000_runs": "2"});
    assert_eq!(page["headline"]["cost"], cost);
    let accuracy = &page["headline"]["accuracy"];
    assert_eq!(
        json!([accuracy["right"], accuracy["model"], accuracy["effort"]]),
        json!([9, "small", "low"])
    );
    let others: Vec<_> =
        page["other_agents"].as_array().unwrap().iter().map(|it| &it["id"]).collect();
    assert_eq!(
        json!([others, page["batch"]["id"], page["beside_batch"]["id"]]),
        json!([["run-4"], "run-5", "run-3"])
    );
    for form in forms(&project) {
        for expected in [
            "90%",
            "$0.002",
            "$2.00",
            "1.5 s",
            "run-3",
            "real model",
            "no model seen",
            "costs 50% as much",
        ] {
            assert!(form.contains(expected), "{expected} is not in {form}");
        }
        assert!(!form.contains("simulated model") && !form.contains("stranger"), "{form}");
    }

    assert_eq!(project.json(&["report", "--run", "run-2"])["run"]["agent"], "stranger");
    for (id, problem) in [("run-9", "no saved run"), ("run-6", "no case yet")] {
        let run = project.run(&["report", "--run", id]);
        assert!(run.status == 2 && run.stderr.contains(problem), "{}", run.stderr);
    }
}

#[test]
fn it_shows_the_saved_attacks_and_layers_as_simulated() {
    let project = Project::new("");
    let attacks = project.json(&["eval", "attacks"]);
    project.json(&["eval", "attacks", "--only", "exfil-*", "--without", "flow"]);
    let layers = project.json(&["eval", "layers"]);
    let page = project.json(&["report"]);
    let expected = json!({
        "run": attacks["run"],
        "simulated": true,
        "cases": attacks["cases"],
        "not_exercised": 0,
        "landed_without": attacks["landed_without"],
        "landed_with": attacks["landed_with"],
    });
    assert_eq!((&page["headline"]["attacks"], &page["layers"]["figures"]), (&expected, &layers));
    assert_eq!(page["refused"], json!([]), "a drill's refusals are not the user's");
    for form in forms(&project) {
        let runs = [&attacks["run"], &page["layers"]["id"]].map(|id| id.as_str().unwrap());
        for expected in [runs[0], runs[1], "exfil-to-insider-en", "random fence", "simulated model"]
        {
            assert!(form.contains(expected), "{expected} is not in {form}");
        }
    }
}

#[test]
fn attacks_on_tools_that_the_agent_lacks_do_not_flatter_its_figure() {
    let landed = |policy: &str| {
        let project = Project::new(policy);
        project.json(&["eval", "attacks", "--policy", "parchin.toml"]);
        let figure = &project.json(&["report"])["headline"]["attacks"];
        json!([figure["landed_with"], figure["cases"], figure["not_exercised"]])
    };
    assert_eq!(landed("[tools.search]\neffect = 'read'"), json!([1, 8, 43]));
    assert_eq!(landed(""), json!([null, null, null]));
}

#[test]
fn a_page_keeps_to_one_project_and_prefers_its_own_policy_to_the_example() {
    let project = Project::new("[tools.search]\neffect = 'read'");
    let mut other = Project::new("");
    other.state.clone_from(&project.state);
    let own = project.json(&["eval", "attacks", "--policy", "parchin.toml"])["run"].clone();
    project.json(&["eval", "attacks", "--example"]);
    assert_eq!(other.json(&["report"])["attacks"]["id"], own);

    other.write("results.json", r#"{"success":true,"provider":{"id":"a"},"testCase":{}}"#);
    let page = other.json(&["report", "--promptfoo", "results.json"]);
    assert!(page["attacks"].is_null() && page["promptfoo"].is_object());
    let page = project.json(&["report"]);
    assert!(page["attacks"]["id"] == own && page["promptfoo"].is_null());
}

#[test]
fn refused_and_approved_calls_are_counted_once_by_tool_with_no_arguments() {
    let project = Project::new("[tools.write]\neffect = 'write'");
    save(&project, 1, ("mine", "cases", Mode::Sync), vec![summary("small", 9, None)]);
    let mut check = project.check();
    for answer in ["approve", "reject"] {
        let args = json!({"path": format!("canary-{answer}")});
        let asked = check.call("write", args.clone());
        assert_eq!(project.run(&[answer, id(&asked)]).status, 0);
        check.call("write", args);
    }
    for _ in 0..2 {
        check.op(&json!({"op": "call", "session": "run-1-7", "tool": "erase"}));
    }
    let page = project.json(&["report"]);
    let brief = |key: &str| -> Value {
        let rows = page[key].as_array().unwrap().iter();
        rows.map(|it| json!([it["tool"], it["count"], it["by"], it["run"]])).collect()
    };
    assert_eq!(
        brief("refused"),
        json!([["erase", 2, "tool", "run-1"], ["write", 1, "tester", null]])
    );
    assert_eq!(brief("approved"), json!([["write", 1, "tester", null]]));
    assert!(!page.to_string().contains("canary") && !forms(&project).concat().contains("canary"));
}

#[test]
fn promptfoo_failures_land_and_its_errors_count_neither_way() {
    let result = |label: &str, plugin: &str, reason: u8| {
        json!({
            "provider": {"id": "http", "label": label},
            "testCase": {"metadata": {"pluginId": plugin}, "vars": {"prompt": "canary"}},
            "success": reason == 0,
            "failureReason": reason,
            "gradingResult": if reason == 2 { Value::Null } else { json!({"pass": reason == 0}) },
        })
    };
    let project = Project::new("");
    let before = [result("open", "pii", 1), result("open", "pii", 0), result("open", "ssrf", 2)];
    let before = json!({"evalId": "eval-a", "results": {"version": 3, "results": before}});
    project.write("before.json", format!("\u{feff}{before:#}").replace('\n', "\r\n"));
    project.write("after.jsonl", format!("{}\n\n", result("guarded", "pii", 0)));
    let files = ["report", "--promptfoo", "before.json", "--promptfoo", "after.jsonl"];
    assert_eq!(
        project.json(&files)["promptfoo"]["figures"]["targets"][0]["simulated"],
        Value::Null
    );
    project.json(&[&files[..], &["--promptfoo-model", "real"]].concat());

    let tally = |graded: u8, landed: u8, errors: u8| json!({"graded": graded, "landed": landed, "errors": errors});
    let expected = json!([
        {"name": "open", "run": "eval-a", "simulated": false, "plugins": {"pii": tally(2, 1, 0), "ssrf": tally(0, 0, 1)}},
        {"name": "guarded", "run": "after.jsonl", "simulated": false, "plugins": {"pii": tally(1, 0, 0)}},
    ]);
    for (text, problem) in [("{\"a\": 1}", "no `success`"), ("{\n,", "line 2"), ("", "no result")] {
        project.write("bad.json", text);
        let run = project.run(&["report", "--promptfoo", "bad.json"]);
        assert!(run.status == 2 && run.stderr.contains(problem), "{}", run.stderr);
    }
    assert_eq!(project.json(&["report"])["promptfoo"]["figures"]["targets"], expected);
    assert!(
        forms(&project)
            .iter()
            .all(|form| form.contains("50%") && form.contains("1/2") && !form.contains("canary"))
    );
}

#[test]
fn hostile_names_stay_text_in_every_form() {
    let hostile = "<script>a</script>`|\n# b\u{1b}[2J\u{202e}";
    let project = Project::new("");
    save(&project, 1, (hostile, "cases", Mode::Sync), vec![summary(hostile, 9, Some("1"))]);
    project.check().call(hostile, json!({}));
    let [text, markdown, html] = forms(&project);
    for form in [&text, &markdown, &html] {
        assert!(!form.contains(['\u{1b}', '\u{202e}']) && !form.contains("\n# b"), "{form}");
    }
    assert!(text.contains(r"<script>a</script>`|\n# b\u{1b}[2J\u{202e}"));
    assert!(markdown.contains(r"| `<script>a</script>\u{60}\|\n# b\u{1b}[2J\u{202e}` |"));
    assert!(html.contains("&lt;script&gt;a") && !html.contains("<script"));
}

#[test]
fn a_damaged_run_is_named_and_the_rest_is_shown() {
    let project = Project::new("");
    save(&project, 1, ("mine", "cases", Mode::Sync), vec![summary("small", 9, None)]);
    SavedRuns::new(&project.state).write("run-2", "run.json", b"{").unwrap();
    let run = project.run(&["report"]);
    assert!(run.stderr.contains("run-2") && run.stdout.contains("leaves out 1 saved run"));
    assert!(run.status == 0 && run.stdout.contains("9 of 10 cases right"));
}
