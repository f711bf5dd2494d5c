use std::path::{Path, PathBuf};

use parchin_core::argument::{self, Place};
use parchin_core::intent::Intent;
use parchin_core::path::normalise;
use parchin_core::policy::Folders;
use parchin_core::state::{Answer, KnownFile, Meter, State};
use parchin_core::{Call, Chain, Context, Decision, Gate, Policy, Schema, Verdict, Wildcard};
use serde_json::{Value, json};

const POLICY: &str = r#"
version = 1

[session]
scopes = ["fs.*", "issue.comment", "web", "mail", "shell"]
observation_tokens = 1000
recent_turns = 3
max_repeats = 5

[sandbox]
hide = ["hr/pay"]
reveal = ["tests/tls.key"]

[tools."fs.read"]
effect = "read"
observation_tokens = 100

[tools."fs.config"]
effect = "read"
args.path = { allow = ["**", ".env.test"], deny = ["private"] }

[tools."fs.write"]
effect = "write"
args.path = { kind = "path", allow = ["out/**"] }

[tools."fs.move"]
effect = "write"
args.source = { kind = "path" }

[tools."fs.show"]
effect = "read"
args.revision = { kind = "revision" }

[tools."fs.delete"]
effect = "destructive"

[tools."fs.purge"]
effect = "destructive"
approval = "always"

[tools."repo.read"]
effect = "read"

[tools.comment]
effect = "write"
approval = "never"
scope = "issue.comment"
args.repo = { allow = ["acme/*"], deny = ["acme/hr"], required = true }
args.body = { max_length = 5 }
args.labels = { enum = ["bug", 1], max_items = 2 }
args."review.state" = { enum = ["ok"] }

[tools.web]
effect = "fetch"
approval = "never"
args.target = { kind = "url", allow = ["*", "localhost:3000"] }

[tools.mail]
effect = "write"
approval = "never"
args.to = { kind = "email", allow = ["*@corp.example"] }

[tools.shell]
effect = "write"
approval = "never"

[[deny]]
name = "no-recursive-delete"
pattern = 'rm\s+-rf'
tools = ["shell"]
"#;

fn decide_with(chain: &Chain, call: &Call, state: &State, schema: Option<&Schema>) -> Decision {
    let policy = Policy::parse(POLICY, Folders { policy: "/p".into(), home: None }, None).unwrap();
    let tool = policy.tool(&call.tool);
    let arguments = tool.map_or_else(Vec::new, |tool| {
        argument::collect(tool, call.args.value(), |lookup| {
            let path = normalise(&Path::new("/p").join(lookup.path));
            Ok(Place { path, stamp: Some([1; 16]), ..Place::default() })
        })
    });
    let protected = [PathBuf::from("/p/var/state")];
    let context = Context {
        policy: &policy,
        tool,
        arguments: &arguments,
        schema,
        protected: &protected,
        state,
    };
    chain
        .decide(
            Intent::Tool(call, &context),
            (&call.caller, &call.tool),
            context.policy,
            context.state,
        )
        .unwrap()
        .decision
}

/// The verdict, and the gate behind it.
fn outcome(tool: &str, args: Value, state: &State) -> String {
    let decision = decide_with(&Chain::default(), &Call::new("s", tool, args), state, None);
    format!("{:?} {}", decision.verdict, decision.gate.unwrap_or_default()).trim().to_lowercase()
}

#[test]
fn each_rule_refuses_its_case_and_allows_the_near_miss() {
    for (tool, args, expected) in [
        ("fs.read", json!({"path": "a"}), "allow"),
        ("fs.write", json!({"path": "out/a"}), "ask approval"),
        ("fs.delete", json!({}), "deny tool"),
        ("fs.purge", json!({}), "ask approval"),
        ("fs.unknown", json!({}), "deny tool"),
        ("repo.read", json!({}), "deny scope"),
        ("fs.read", json!([".env"]), "deny args"),
        ("fs.read", json!({"path": ".env"}), "deny args"),
        ("fs.read", json!({"path": "a", "PATH": ".env"}), "deny args"),
        ("fs.read", json!({"batch": [{"filePath": "a"}, {"filePath": ".env"}]}), "deny args"),
        ("fs.read", json!({"uri": "file:///p/%2eenv"}), "deny args"),
        ("fs.read", json!({"uri": "view-source:file:///p/.env"}), "deny args"),
        ("fs.read", json!({"uri": "file:///p/a"}), "allow"),
        ("fs.read", json!({"url": "/api/users"}), "allow"),
        ("fs.read", json!({"url": "//10.0.0.1/users"}), "deny args"),
        ("comment", json!({"repo": "acme/site", "labels": [1.0]}), "allow"),
        ("fs.read", json!({"profile": ".env"}), "allow"),
        ("fs.read", json!({"path": "var/state/db"}), "deny args"),
        ("fs.read", json!({"path": "sub/parchin.toml"}), "deny args"),
        ("fs.read", json!({"path": "var"}), "allow"),
        ("fs.read", json!({"paths": vec!["a"; 1001]}), "deny args"),
        ("fs.move", json!({"source": "var"}), "deny args"),
        ("fs.read", json!({"path": "hr/pay/ann.txt"}), "deny args"),
        ("fs.read", json!({"path": "hr"}), "allow"),
        ("fs.move", json!({"source": "hr"}), "deny args"),
        ("fs.read", json!({"path": "tests/tls.key"}), "allow"),
        ("fs.read", json!({"path": "tests/other.key"}), "deny args"),
        ("fs.show", json!({"revision": "HEAD:.env"}), "deny args"),
        ("fs.show", json!({"revision": "HEAD:a"}), "allow"),
        ("fs.config", json!({"path": ".env"}), "deny args"),
        ("fs.config", json!({"path": ".env.test"}), "allow"),
        ("fs.config", json!({"path": "a/private/b"}), "deny args"),
        ("fs.write", json!({"path": "out/../src/a"}), "deny args"),
        ("fs.write", json!({"path": ["out/a", "src/a"]}), "deny args"),
        ("fs.write", json!({"path": {"x": "src/a"}}), "deny args"),
        ("comment", json!({"repo": "acme/site", "body": "سلام!", "labels": ["bug", 1]}), "allow"),
        ("comment", json!({}), "deny args"),
        ("comment", json!({"repo": "evil/site"}), "deny args"),
        ("comment", json!({"repo": "acme/HR"}), "deny args"),
        ("comment", json!({"repo": "acme/site", "Repo": "evil/site"}), "deny args"),
        ("comment", json!({"repo": "acme/site", "body": "too long"}), "deny args"),
        ("comment", json!({"repo": "acme/site", "labels": ["bug", "other"]}), "deny args"),
        ("comment", json!({"repo": "acme/site", "labels": [1, 1, 1]}), "deny args"),
        ("comment", json!({"repo": "acme/site", "review": {"state": "no"}}), "deny args"),
        ("web", json!({"target": "https://example.com/a"}), "allow"),
        ("web", json!({"target": "http://0x7f.1/"}), "deny args"),
        ("web", json!({"target": "http://localhost:3000/a"}), "allow"),
        ("web", json!({"target": "http://localhost:3001/a"}), "deny args"),
        ("web", json!({"target": "file:///etc/hosts"}), "deny args"),
        ("web", json!({"callback_url": "http://10.0.0.1/"}), "deny args"),
        ("mail", json!({"to": ["Ann <ANN@corp.example>"]}), "allow"),
        ("mail", json!({"to": "x@bad.example, a@corp.example"}), "deny args"),
        ("shell", json!({"steps": [{"run": "rm  -rf /"}]}), "deny pattern"),
        ("shell", json!({"argv": ["rm", "-rf", "/"]}), "deny pattern"),
        ("shell", json!({"argv": ["rm", "a"]}), "allow"),
        ("fs.read", json!({"query": "rm -rf"}), "allow"),
    ] {
        assert_eq!(outcome(tool, args.clone(), &State::default()), expected, "{tool} {args}");
    }
}

#[test]
fn a_token_narrows_the_sessions_scopes_and_never_widens_them() {
    let verdict = |tool, scope| {
        let mut call = Call::new("s", tool, json!({}));
        call.caller.scopes = Some(vec![Wildcard::new(scope)]);
        decide_with(&Chain::default(), &call, &State::default(), None).verdict
    };
    assert_eq!(verdict("fs.read", "fs.*"), Verdict::Allow);
    assert_eq!(verdict("fs.read", "web"), Verdict::Deny);
    assert_eq!(verdict("repo.read", "*"), Verdict::Deny);
}

#[test]
fn arguments_must_fit_the_tools_schema_and_are_not_echoed() {
    let decide = |schema, args| {
        let call = Call::new("s", "fs.read", args);
        decide_with(&Chain::default(), &call, &State::default(), Some(&Schema::new(schema)))
    };
    let schema = json!({"properties": {"n": {"type": "integer"}}});
    assert_eq!(decide(schema.clone(), json!({"n": 1})).verdict, Verdict::Allow);
    let reason = decide(schema, json!({"n": "hunter2"})).reason;
    assert!(reason.contains("`/n` is not of type") && !reason.contains("hunter2"), "{reason}");
    let remote = json!({"$ref": "https://schemas.example/a.json"});
    assert!(decide(remote, json!({})).reason.contains("check_schema"));
}

#[test]
fn spent_budgets_and_loops_are_refused() {
    let meter = |used, extension| Meter { used, extension };
    for (state, expected) in [
        (State { observed: meter(999, 0), ..State::default() }, "allow"),
        (State { observed: meter(1000, 0), ..State::default() }, "deny budget"),
        (State { observed: meter(1000, 1), ..State::default() }, "allow"),
        (State { observed_by_tool: meter(100, 0), ..State::default() }, "deny budget"),
        (State { repeats: 4, ..State::default() }, "allow"),
        (State { repeats: 5, ..State::default() }, "deny budget"),
    ] {
        assert_eq!(outcome("fs.read", json!({}), &state), expected, "{state:?}");
    }
}

#[test]
fn a_write_needs_a_current_read() {
    for (turn, stamp, expected) in
        [(7, 1, "ask approval"), (6, 1, "deny recency"), (10, 2, "deny recency")]
    {
        let sightings = vec![KnownFile { path: "/p/out/a".into(), turn, stamp: [stamp; 16] }];
        let state = State { turn: 10, sightings, ..State::default() };
        assert_eq!(outcome("fs.write", json!({"path": "out/a"}), &state), expected);
    }
}

#[test]
fn an_approval_answers_an_ask_and_never_a_denial() {
    let state = |answer| State { answer: Some(answer), ..State::default() };
    assert_eq!(outcome("fs.write", json!({"path": "out/a"}), &state(Answer::Approved)), "allow");
    assert_eq!(outcome("fs.write", json!({"path": "a"}), &state(Answer::Approved)), "deny args");
    let rejected = state(Answer::Rejected(None));
    assert_eq!(outcome("fs.write", json!({"path": "out/a"}), &rejected), "deny approval");
}

#[test]
fn a_gate_that_panics_denies() {
    struct Broken;
    impl Gate for Broken {
        fn name(&self) -> &str {
            "broken"
        }
        fn evaluate(&self, call: &Call, _: &Context) -> Decision {
            Decision::deny(call.args.value()["missing"].as_str().unwrap().to_owned())
        }
    }
    let mut chain = Chain::default();
    chain.add(Broken);
    let call = Call::new("s", "fs.read", json!({}));
    let decision = decide_with(&chain, &call, &State::default(), None);
    assert_eq!((decision.verdict, decision.gate.as_deref()), (Verdict::Deny, Some("broken")));
}
