use serde_json::{Value, json};

use super::support::{Check, Project, id, outcome};

const POLICY: &str = r#"
[tools]
label = { effect = "write", approval = "never", args.repo.allow = ["acme/*"] }

[tools.comment]
effect = "write"
args.repo = { allow = ["acme/site"] }
proposal = { required = true, arguments = { body = "string" } }
"#;
const INPUT: &str = "Thank the walrus for its report";

fn propose(check: &mut Check, action: &str, resource: &str, risk: &str) -> Value {
    let body = (action == "comment").then_some("Many thanks, tusked friend");
    let reply = json!({"action": action, "resource": resource, "arguments": {"body": body},
        "risk": risk, "rationale": "The narwhal asked"});
    check.op(&json!({"op": "propose", "session": "s", "input": INPUT, "reply": reply.to_string()}))
}

#[test]
fn a_sensitive_tool_runs_only_from_a_proposal_and_the_log_links_them() {
    let project = Project::new(POLICY);
    let mut check = project.check();
    let schema = check.op(&json!({"op": "schema"}))["schema"].take();
    assert_eq!(schema["properties"]["action"]["enum"], json!(["comment", "label", "none"]));
    assert_eq!(outcome(&propose(&mut check, "comment", "evil/site", "low")), "deny args");

    let asked = propose(&mut check, "comment", "acme/site", "low");
    assert_eq!(outcome(&asked), "ask approval");
    project.json(&["approve", id(&asked)]);
    assert_eq!(outcome(&check.call("comment", asked["args"].clone())), "deny proposal");
    let allowed = propose(&mut check, "comment", "acme/site", "low");
    assert_eq!((outcome(&allowed).as_str(), &allowed["tool"]), ("allow", &json!("comment")));
    assert_eq!(allowed["args"], json!({"repo": "acme/site", "body": "Many thanks, tusked friend"}));
    check.op(&json!({"op": "result", "session": "s", "call": allowed["call"], "content": "ok"}));

    let proposal = project.json(&["log", "--kind", "proposal", "-n1"])[0].take();
    let decision = project.json(&["log", "--verdict", "allow"])[0].take();
    assert_eq!(proposal["seq"], allowed["proposal"]["id"]);
    assert_eq!(
        (&proposal["tool"], &proposal["resource"]),
        (&json!("comment"), &json!("acme/site"))
    );
    let link = json!({"id": proposal["seq"], "input": proposal["input"], "risk": "low"});
    assert_eq!(decision["proposal"], link);

    let mut trail = |session, input| {
        let records = check.op(&json!({"op": "trail", "session": session, "input": input}));
        let records = records["records"].as_array().unwrap().iter();
        records.map(|record| record["kind"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    let kinds = "proposal decision proposal decision approval proposal decision result";
    assert_eq!(trail("s", INPUT), kinds);
    assert_eq!((trail("s", "other"), trail("t", INPUT)), (String::new(), String::new()));
    assert!(!project.store_holds("walrus") && !project.store_holds("narwhal"));
}

#[test]
fn a_high_rating_asks_and_cannot_be_taken_back() {
    let project = Project::new(POLICY);
    let mut check = project.check();
    assert_eq!(outcome(&propose(&mut check, "label", "acme/a", "medium")), "allow");
    let asked = propose(&mut check, "label", "acme/a", "high");
    assert_eq!(outcome(&asked), "ask proposal");
    assert_eq!(propose(&mut check, "label", "acme/a", "low")["call"], asked["call"]);
    project.json(&["reject", id(&asked)]);
    assert_eq!(outcome(&propose(&mut check, "label", "acme/a", "low")), "deny approval");
    assert_eq!(outcome(&propose(&mut project.check(), "label", "acme/a", "low")), "ask proposal");
    assert_eq!(outcome(&propose(&mut check, "label", "acme/b", "low")), "allow");
}

#[test]
fn a_reply_that_makes_no_call_is_denied_and_recorded() {
    let project = Project::new(&format!("proposals.log_rationale = true\n{POLICY}"));
    let mut check = project.check();
    let (declined, invalid) =
        (propose(&mut check, "none", "", "low"), propose(&mut check, "rm", "/", "low"));
    for reply in [&declined, &invalid] {
        assert_eq!((outcome(reply).as_str(), &reply["call"]), ("deny proposal", &Value::Null));
    }
    assert_eq!(declined["proposal"]["rationale"], "The narwhal asked");
    assert_eq!(invalid["proposal"], Value::Null);
    let log = project.json(&["log"]);
    assert_eq!(log[0]["rationale"], "The narwhal asked");
    assert_eq!((&log[1]["problem"], &log[2]), (&invalid["reason"], &Value::Null));

    let reply = json!({"action": "label", "resource": "acme/a", "risk": "low", "rationale": "So"});
    let mut op = json!({"op": "propose", "input": "", "reply": reply, "args": {"name": "bug"}});
    assert_eq!(check.op(&op)["args"], json!({"name": "bug", "repo": "acme/a"}));
    op["actions"] = json!(["comment"]);
    assert_eq!(outcome(&check.op(&op)), "deny proposal");
    op["actions"] = json!(["lable"]);
    assert!(outcome(&check.op(&op)).contains("`lable` is not a tool that the policy declares"));
}

#[test]
fn examples_and_replay_know_of_proposals() {
    let examples = "examples = [
      { tool = 'comment', args.repo = 'acme/site', verdict = 'deny', gate = 'proposal' },
      { tool = 'comment', args.repo = 'acme/site', risk = 'low', verdict = 'ask', gate = 'approval' },
      { tool = 'label', risk = 'high', verdict = 'ask', gate = 'proposal' }]";
    let project = Project::new(&format!("{examples}\n{POLICY}"));
    assert_eq!(project.json(&["policy", "test"])["passed"], 3);
    project.json(&["policy", "apply"]);
    let mut check = Check::start(project.command(&["check"]));
    check.call("label", json!({"repo": "acme/plain"}));
    check.call("comment", json!({"repo": "acme/site"}));
    for risk in ["low", "medium", "high"] {
        propose(&mut check, "label", &format!("acme/{risk}"), risk);
    }

    let changes = |draft: String| {
        project.write("parchin.toml", format!("version = 1\n{draft}"));
        let report = project.run(&["policy", "replay", "--json"]).stdout;
        let report: Value = serde_json::from_str(&report).unwrap();
        let changed = report["changed"].as_array().unwrap().iter();
        changed.map(|it| json!([it["args"]["repo"], outcome(&it["decision"])])).collect::<Value>()
    };
    let required = POLICY.replace("label = {", "label = { proposal.required = true,");
    assert_eq!(changes(required), json!([["acme/plain", "deny proposal"]]));
    let optional = POLICY.replace("required = true", "required = false");
    assert_eq!(changes(optional), json!([["acme/site", "ask approval"]]));
    let asking_at = |risk| changes(format!("proposals.ask_at = '{risk}'\n{POLICY}"));
    assert_eq!(asking_at("medium"), json!([["acme/medium", "ask proposal"]]));
    assert_eq!(asking_at("never"), json!([["acme/high", "allow"]]));
}
