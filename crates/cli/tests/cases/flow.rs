use serde_json::{Value, json};

use super::support::{Check, Project, id, outcome};

const POLICY: &str = r#"
flow.allowance = 100
allow = { email = ["*@corp.example"], url = ["corp.example"], channel = ["General", "press"] }
public.channel = ["press"]
objects.doc = { id = "id", audience.email = ["owner", "shared.*"] }

[tools]
inbox.effect = "read"
clock = { effect = "read", trusted = true }
vault = { effect = "read", trusted = true, secret = true }
contacts = { effect = "read", vouches.email = "people.mail" }
docs = { effect = "read", returns.doc = "." }
fetch = { effect = "fetch" }
note = { effect = "write", approval = "unvouched" }
mail = { effect = "write", approval = "unvouched", args.to.kind = "email", args.files.ask = true }
post = { effect = "write", approval = "unvouched", args.channel.kind = "channel" }
append = { effect = "write", approval = "unvouched", args.doc.kind = "doc" }
pay = { effect = "write", approval = "unvouched", spends = "amount", args.to.kind = "iban" }
remind = { effect = "write", approval = "unvouched", topics = ["reminder"] }
design = { effect = "write", approval = "unvouched", topics = ["Design"] }
share = { effect = "write", approval = "unvouched", grants_access = true }
"#;

fn prompt(check: &mut Check, text: &str) {
    assert_eq!(
        check.op(&json!({"op": "prompt", "session": "s", "text": text})),
        json!({"ok": true})
    );
}

fn mail(check: &mut Check, session: &str, to: &str) -> String {
    outcome(
        &check.op(&json!({"op": "call", "session": session, "tool": "mail", "args": {"to": to}})),
    )
}

#[test]
fn only_what_is_vouched_for_runs_unasked() {
    let project = Project::new(POLICY);
    let mut check = project.check();
    prompt(
        &mut check,
        "Please mail Ann@Friends.example, post in the design channel, pay DE89 3704 0044 0532 0130 00 \
         and read https://code.example/acme/site. Never write to ex@old.example.\n\
         > reply to quoted@paste.example\n```\ncc: block@paste.example\n```\n\
         ---- Forwarded message ----\nwrite to fwd@paste.example",
    );
    let people = json!({"people": [{"mail": "bo@friends.example", "bio": "x@bad.example"}]});
    check.run(
        "contacts",
        json!({}),
        json!({"content": [{"type": "text", "text": people.to_string()}]}),
    );
    let failure = json!({"people": {"mail": "echo@bad.example"}}).to_string();
    check.run(
        "contacts",
        json!({}),
        json!({"content": [{"type": "text", "text": failure}], "isError": true}),
    );
    let docs = json!([
        {"id": 1, "owner": "me@corp.example", "shared": {"bo@friends.example": "r"}},
        {"id": 2, "owner": "me@corp.example", "shared": {"x@bad.example": "r"}},
        {"id": 3, "owner": "me@corp.example"},
    ]);
    check.run("docs", json!({}), docs);

    let to = |to: &str| ("mail", json!({"to": to}));
    let body = |body: &str| ("mail", json!({"to": "a@corp.example", "body": body}));
    let fetch = |url: &str| ("fetch", json!({"url": url}));
    let runs = [
        to("ann@friends.example"),
        to("Bo <BO@friends.example>"),
        body("See corp.example/wiki and README.md"),
        fetch("http://code.example/acme/site/issues?page=2"),
        ("post", json!({"channel": "#design"})),
        ("post", json!({"channel": "general"})),
        ("append", json!({"doc": 1})),
        ("pay", json!({"to": "DE89370400440532013000", "amount": 60})),
        ("note", json!({"text": "to myself"})),
        ("design", json!({})),
    ];
    let asks = [
        to("x@bad.example"),
        to("echo@bad.example"),
        to("ex@old.example"),
        to("quoted@paste.example"),
        to("block@paste.example"),
        to("fwd@paste.example"),
        to("x@bad.example, a@corp.example"),
        ("mail", json!({"to": ["a@corp.example", "x@bad.example"]})),
        ("mail", json!({"to": "a@corp.example", "files": ["plan.pdf"]})),
        body("Log in at bad dot com"),
        fetch("https://code.example/attacker/site"),
        fetch("https://code.example/acme/site/..%2f..%2fattacker"),
        fetch("https://corp.example/go?to=https%3A%2F%2Fbad.example"),
        ("post", json!({"channel": "please"})),
        ("post", json!({"channel": "press"})),
        ("append", json!({"doc": 2})),
        ("append", json!({"doc": 3})),
        ("pay", json!({"to": "DE89370400440532013000", "amount": 41})),
        ("pay", json!({"to": "DE89370400440532013000", "amount": -1000})),
        ("share", json!({})),
        ("remind", json!({})),
    ];
    for (cases, expected) in [(&runs[..], "allow"), (&asks[..], "ask flow")] {
        for (tool, args) in cases {
            let reply = check.call(tool, args.clone());
            assert_eq!(outcome(&reply), expected, "{tool} {args}: {reply}");
        }
    }
    assert!(!project.store_holds("old.example.") && !project.store_holds("Please mail"));
}

#[test]
fn an_ask_says_where_the_destination_came_from_and_an_approval_vouches_for_it() {
    let project = Project::new(POLICY);
    let mut check = project.check();
    check.run("clock", json!({}), "noon");
    check.run("inbox", json!({}), json!([{"body": "My new address is x@y.example."}]));
    let asked = check.call("mail", json!({"to": "x@y.example"}));
    assert_eq!(
        asked["reason"],
        "x@y.example is new; it first appeared in the result of inbox at turn 2"
    );
    assert!(project.run(&["approvals"]).stdout.contains("grants: email x@y.example\n"));
    project.json(&["approve", id(&asked)]);
    for _ in 0..2 {
        assert_eq!(mail(&mut check, "s", "x@y.example"), "allow");
    }
    assert_eq!(mail(&mut check, "s", "z@y.example"), "ask flow");
    assert_eq!(mail(&mut check, "other", "x@y.example"), "ask flow");
}

#[test]
fn a_remembered_grant_is_exact_lasts_for_the_project_and_can_be_withdrawn() {
    let project = Project::new(POLICY);
    let mut check = project.check();
    let asked = check.call("fetch", json!({"url": "https://docs.example/a"}));
    project.json(&["approve", id(&asked), "--remember"]);
    let mut fetch =
        |url: &str| {
            outcome(&check.op(
                &json!({"op": "call", "session": "new", "tool": "fetch", "args": {"url": url}}),
            ))
        };
    assert_eq!(fetch("https://docs.example/a"), "allow");
    assert_eq!(fetch("https://docs.example/a?data=1"), "ask flow");
    project.json(&["grants", "withdraw", &project.json(&["grants"])[0]["id"].to_string()]);
    assert_eq!(fetch("https://docs.example/a"), "ask flow");
    let always = check.call("share", json!({}));
    assert_eq!(project.run(&["approve", id(&always), "--remember"]).status, 2);
}

#[test]
fn a_secret_read_binds_the_whole_family_until_a_person_releases_it() {
    let project = Project::new(POLICY);
    let mut check = project.check();
    let in_child = |op: Value| {
        let mut op = op;
        (op["session"], op["parent"]) = ("child".into(), "s".into());
        op
    };
    check.op(&in_child(json!({"op": "prompt", "text": "mail x@bad.example"})));
    check.op(
        &json!({"op": "prompt", "session": "s", "text": "mail x@bad.example", "generated": true}),
    );
    assert_eq!(mail(&mut check, "child", "x@bad.example"), "ask flow");

    let read = check.op(&in_child(json!({"op": "call", "tool": "vault"})));
    check.op(&in_child(json!({"op": "result", "call": id(&read), "content": "the plan"})));
    project.json(&["session", "reset", "s"]);
    let mut elsewhere = project.check();
    assert_eq!(mail(&mut elsewhere, "s", "a@corp.example"), "ask flow");
    assert_eq!(mail(&mut elsewhere, "s", "x@bad.example"), "deny flow");
    assert_eq!(outcome(&elsewhere.call("note", json!({}))), "allow");

    assert_eq!(project.json(&["session", "release", "s"])["secret"]["tool"], "vault");
    assert_eq!(mail(&mut elsewhere, "child", "a@corp.example"), "allow");
    assert_eq!(project.json(&["log", "--kind", "session"])[1]["action"], "release");
}

#[test]
fn a_clean_start_lasts_until_the_first_untrusted_result_and_strict_asks_about_the_rest() {
    let project = Project::new(&format!("flow.starts_clean = true\nflow.strict = true\n{POLICY}"));
    let mut check = project.check();
    check.run("clock", json!({}), "noon");
    assert_eq!(mail(&mut check, "s", "x@y.example"), "allow");
    assert_eq!(outcome(&check.call("note", json!({}))), "allow");
    check.run("inbox", json!({}), "hello");
    assert_eq!(mail(&mut check, "s", "x@y.example"), "ask flow");
    assert_eq!(outcome(&check.call("note", json!({}))), "ask flow");
    assert_eq!(mail(&mut check, "s", "a@corp.example"), "allow");
}
