use serde_json::{Value, json};

use super::support::{Check, Project, id, outcome};

fn apply(project: &Project, policy: &str) {
    project.write("parchin.toml", format!("version = 1\n{policy}\n"));
    project.json(&["policy", "apply"]);
}

#[test]
fn a_running_process_follows_apply_and_rollback() {
    let project = Project::new("");
    let mut check = Check::start(project.command(&["check"]));
    let mut named = project.check();
    assert_eq!(outcome(&named.call("a", json!({}))), "deny tool");
    let mut allowed = || {
        let tools = ["a", "b", "c"].into_iter();
        tools.filter(|tool| outcome(&check.call(tool, json!({}))) == "allow").collect::<String>()
    };
    assert_eq!(allowed(), "");
    for tool in ["a", "b", "c", "c"] {
        apply(&project, &format!("tools.{tool}.effect = 'read'"));
        assert_eq!(allowed(), tool);
    }
    assert_eq!(outcome(&named.call("c", json!({}))), "deny tool");
    for tool in ["b", "a"] {
        project.json(&["policy", "rollback"]);
        assert_eq!(allowed(), tool);
    }
    assert_eq!(project.run(&["policy", "rollback"]).status, 2);
    project.json(&["policy", "rollback", "3"]);
    assert_eq!(allowed(), "c");

    let history = project.json(&["policy", "history"]);
    let restores: Value =
        history.as_array().unwrap().iter().map(|v| v["restores"].clone()).collect();
    assert_eq!(restores, json!([3, 1, 2, null, null, null]));
    assert_eq!(project.json(&["log", "-n1"])[0]["policy"], history[0]["version"]);
    let diff =
        project.run(&["policy", "diff", "1", history[0]["version"].as_str().unwrap()]).stdout;
    assert!(diff.contains("-tools.a.effect = 'read'\n+tools.c.effect"), "{diff}");
    assert_eq!(
        project.run(&["policy", "show", "2"]).stdout,
        "version = 1\ntools.b.effect = 'read'\n"
    );
}

#[test]
fn retrieval_follows_an_applied_policy_too() {
    let project = Project::new("");
    let mut check = Check::start(project.command(&["check"]));
    let candidates = json!([{"source": "faq", "text": "They open the blue vault at nine."}]);
    let mut kept = || {
        let screened = check.op(&json!({"op": "rag.screen", "candidates": candidates}));
        screened["context"]["passages"].to_string().contains("blue vault")
    };
    assert!(kept());
    let rule = "id = 'vault', family = 'exfiltration', pattern = 'open the blue vault'";
    let tests = "examples = ['Open the blue vault.'], near_misses = ['The vault is blue.']";
    apply(&project, &format!("detect.rules = [{{ {rule}, {tests} }}]"));
    assert!(!kept());
}

#[test]
fn an_applied_policy_that_cannot_be_loaded_lets_nothing_through() {
    let project = Project::new("");
    apply(&project, "tools.a.effect = 'read'");
    let mut check = Check::start(project.command(&["check"]));
    assert_eq!(outcome(&check.call("a", json!({}))), "allow");
    let newer = "INSERT INTO policies (project, file, text, at, author)
                 SELECT project, file, 'version = 2', at, author FROM policies";
    project.database().execute_batch(newer).unwrap();
    assert!(outcome(&check.call("a", json!({}))).contains("upgrade parchin"));
    project.json(&["policy", "rollback"]);
    assert_eq!(outcome(&check.call("a", json!({}))), "allow");
}

const EXAMPLES: &str = "
tools.send = { effect = 'write', approval = 'unvouched', args.to.kind = 'email' }
examples = [
  { tool = 'write', args.path = 'out/a', verdict = 'ask' },
  { name = 'stays in out', tool = 'write', args.path = 'src/a', verdict = 'deny', gate = 'args' },
  { tool = 'write', args.path = 'out/a', scopes = ['send'], verdict = 'deny', gate = 'scope' },
  { tool = 'send', args.to = 'bo@a.example', prompt = 'Mail bo@a.example', verdict = 'allow' },
  { tool = 'send', args.to = 'bo@a.example', verdict = 'ask', gate = 'flow' },
]";

#[test]
fn a_policy_that_fails_its_examples_is_not_applied() {
    let project = Project::new("");
    apply(
        &project,
        &format!("tools.write = {{ effect = 'write', args.path.allow = ['out'] }}{EXAMPLES}"),
    );
    project.json(&["disable", "--all"]);
    assert_eq!(project.json(&["policy", "test"])["passed"], 5);

    project.write("parchin.toml", format!("version = 1\ntools.write.effect = 'write'{EXAMPLES}"));
    let (test, refused) = (project.run(&["policy", "test"]), project.run(&["policy", "apply"]));
    assert_eq!((test.status, refused.status), (1, 2));
    let failure = "FAILED  stays in out: expected deny (args), got ask (approval)";
    assert!(test.stdout.contains(failure) && refused.stderr.contains(failure), "{}", test.stdout);
    assert_eq!(project.json(&["policy", "test", "--applied"])["passed"], 5);
    assert_eq!(project.json(&["log", "--kind", "decision"]), json!([]));
}

#[test]
fn explain_hears_every_gate_and_changes_nothing() {
    let project = Project::new("");
    apply(&project, "tools.write = { effect = 'write', args.path.allow = ['out'] }");
    let objections = |args: &[&str]| {
        let explained = project.json(&[&["policy", "explain"][..], args].concat());
        let mut said: Vec<_> = explained["gates"].as_array().unwrap().iter().map(outcome).collect();
        said.retain(|said| !said.starts_with("allow"));
        (outcome(&explained), said.join(", "))
    };
    let (verdict, said) = objections(&["write", r#"{"path": "src/a"}"#]);
    assert_eq!([verdict, said], ["deny args", "deny args, ask approval"]);

    let mut check = Check::start(project.command(&["check"]));
    let asked = check.call("write", json!({"path": "out/a"}));
    project.json(&["approve", id(&asked)]);
    let head = project.json(&["log", "verify"]);
    assert_eq!(objections(&["write", r#"{"path": "out/a"}"#, "--session", "s"]).0, "allow");
    assert_eq!(objections(&["--call", id(&asked)]).1, "ask approval");
    assert_eq!(project.json(&["log", "verify"]), head);
    assert_eq!(outcome(&check.call("write", json!({"path": "out/a"}))), "allow");
}

/// Replay must agree with what the draft really does, wherever it claims to know.
#[test]
fn replay_agrees_with_running_the_draft_or_says_that_it_cannot_tell() {
    const OLD: &str = "tools.read = { effect = 'read', args.path.allow = ['src', 'docs'] }
        tools.post = { effect = 'write', args.repo.enum = [1, 2], args.body = { max_length = 9, required = true } }
        tools.send = { effect = 'write', approval = 'unvouched', args.to.kind = 'email' }
        deny = [{ name = 'rm', pattern = 'rm -rf' }]";
    let calls = [
        ("read", json!({"path": "src/a"})),
        ("read", json!({"path": "docs/a"})),
        ("read", json!({"path": "etc/a"})),
        ("post", json!({"repo": 1, "body": "hello"})),
        ("post", json!({"repo": 2, "body": "far too long"})),
        ("post", json!({"repo": 2, "body": "rm -rf"})),
        ("send", json!({"to": "bo@a.example"})),
        ("other", json!({})),
    ];
    let run = |project: &Project, session: &str| {
        let mut check = Check::start(project.command(&["check"]));
        calls.clone().map(|(tool, args)| {
            let reply = check.op(&json!({"op": "call", "session": session, "tool": tool, "args": args}));
            check.op(&json!({"op": "result", "session": session, "call": reply["call"], "content": "a b c"}));
            reply
        })
    };
    // For each call: `=` is the same, `!` different, and `?` not judged.
    for (from, to, expected) in [
        ("deny =", "# A comment.\ndeny =", "========"),
        ("'src', 'docs'", "'src', 'etc'", "=!?====="),
        ("[1, 2]", "[2]", "===!===="),
        ("max_length = 9", "max_length = 3", "===??==="),
        ("'rm -rf'", "'hello'", "??=?=??="),
        (
            "effect = 'write', args.repo",
            "effect = 'write', approval = 'never', args.repo",
            "===!====",
        ),
        ("deny =", "allow.email = ['*@a.example']\ndeny =", "======?="),
        ("deny =", "session.scopes = ['read']\ndeny =", "===!==!="),
        ("deny =", "session.observation_tokens = 3\ndeny =", "=!=!==!="),
    ] {
        let (project, draft) = (Project::new(""), OLD.replace(from, to));
        apply(&project, OLD);
        let recorded = run(&project, "old");
        project.write("parchin.toml", format!("version = 1\n{draft}"));
        let replay: Value = project.run(&["policy", "replay", "--json"]).stdout.parse().unwrap();
        apply(&project, &draft);
        let mut marks = String::new();
        for (before, really) in recorded.iter().zip(run(&project, "new")) {
            let among = |list: &str| {
                replay[list].as_array().unwrap().iter().find(|row| row["call"] == before["call"])
            };
            let (mark, claimed) = match (among("changed"), among("unjudged")) {
                (Some(row), _) => ('!', &row["decision"]),
                (None, Some(_)) => ('?', &really),
                (None, None) => ('=', before),
            };
            assert_eq!(claimed["verdict"], really["verdict"], "{to}: {before}");
            marks.push(mark);
        }
        assert_eq!(marks, expected, "{to}: {replay:#}");
    }
}
