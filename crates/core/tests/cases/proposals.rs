use parchin_core::intent::Intent;
use parchin_core::policy::{Folders, PolicyError};
use parchin_core::proposal::{Actions, BadActions, MAX_ACTIONS, MAX_REPLY_BYTES, Proposal, Risk};
use parchin_core::state::State;
use parchin_core::{Call, Caller, Chain, Context, Json, Policy, Verdict, Wildcard, argument};
use serde_json::{Value, json};

const POLICY: &str = r#"
[tools]
clock.effect = "read"
purge.effect = "destructive"
"resources/read".effect = "read"
"wiki.*".effect = "read"
files = { effect = "read", proposal = { resource = "names", resource_type = "list" } }
close = { effect = "write", approval = "never", args.issue.enum = [7, 8] }

[tools.comment]
effect = "write"
args.repo = { allow = ["acme/site"] }
args.body = { max_length = 20 }
proposal = { required = true, arguments = { body = "string", issue = "integer" } }

[tools.label]
effect = "write"
approval = "never"
proposal = { resource = "issue", resource_type = "integer", arguments = { body = "list", force = "boolean", weight = "number" } }
"#;

fn parse(text: &str) -> Result<Policy, PolicyError> {
    let folders = Folders { policy: "/p".into(), home: None };
    Policy::parse(&format!("version = 1\n{text}"), folders, None)
}

fn schema(policy: &Policy, caller: &Caller, names: &[&str]) -> Result<Value, BadActions> {
    let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
    Ok(Actions::new(policy, caller, &names)?.schema())
}

/// A reply as a strict model writes it, with `changes` laid over it.
fn reply(action: &str, resource: &str, changes: Value) -> Value {
    let mut reply = json!({"action": action, "resource": resource, "risk": "low", "rationale": "Asked.",
        "arguments": {"body": null, "force": null, "issue": null, "weight": null}});
    for (name, value) in changes.as_object().unwrap() {
        match reply["arguments"].get(name) {
            Some(_) => reply["arguments"][name] = value.clone(),
            None => reply[name] = value.clone(),
        }
    }
    reply
}

fn read(text: &str, given: Value) -> Result<(Proposal, Option<Value>), String> {
    let policy = parse(POLICY).unwrap();
    let read = Actions::new(&policy, &Caller::local(), &[]).unwrap().read(text, &given.into());
    read.map(|(proposal, args)| (proposal, args.map(Json::into_value))).map_err(|e| e.to_string())
}

fn verdict(policy: &Policy, call: &Call) -> Verdict {
    let (tool, state) = (policy.tool(&call.tool), &State::default());
    let arguments = tool.map_or_else(Vec::new, |tool| {
        argument::collect(tool, call.args.value(), |_| Err("no files here".into()))
    });
    let context =
        Context { policy, tool, arguments: &arguments, schema: None, protected: &[], state };
    Chain::default()
        .decide(
            Intent::Tool(call, &context),
            (&call.caller, &call.tool),
            context.policy,
            context.state,
        )
        .unwrap()
        .decision
        .verdict
}

/// Fails unless `schema` keeps to what strict structured outputs take.
fn assert_strict(schema: &Value) {
    let known = "type description enum anyOf items properties required additionalProperties";
    let keys: Vec<_> = schema.as_object().unwrap().keys().collect();
    assert!(keys.iter().all(|key| known.split(' ').any(|known| known == *key)), "{keys:?}");
    assert!(schema["type"].is_string() != schema["anyOf"].is_array(), "{schema}");
    assert!(schema["enum"].as_array().is_none_or(|values| values.len() <= 250));
    let properties = schema["properties"].as_object().into_iter().flatten();
    if schema["type"] == "object" {
        assert_eq!(schema["additionalProperties"], false);
        assert_eq!(schema["required"], json!(properties.clone().map(|p| p.0).collect::<Vec<_>>()));
    }
    let variants = schema["anyOf"].as_array().into_iter().flatten();
    properties.map(|p| p.1).chain(variants).chain(schema.get("items")).for_each(assert_strict);
}

#[test]
fn the_schema_is_strict_and_offers_only_what_could_run() {
    let (policy, local) = (parse(POLICY).unwrap(), Caller::local());
    let scoped = Caller { name: "ann".into(), scopes: Some(vec![Wildcard::new("cl*")]) };
    for (caller, names, offered, fields) in [
        (&local, &[][..], json!(["clock", "close", "comment", "files", "label", "none"]), 5),
        (&local, &["wiki.get", "purge", "wiki.get"], json!(["wiki.get", "none"]), 4),
        (&scoped, &[], json!(["clock", "close", "none"]), 4),
    ] {
        let schema = schema(&policy, caller, names).unwrap();
        assert_strict(&schema);
        assert_eq!(schema["properties"]["action"]["enum"], offered);
        assert_eq!(schema["required"].as_array().unwrap().len(), fields);
    }
    let whole = schema(&policy, &local, &[]).unwrap().to_string();
    assert!(whole.contains("comment: its repo (allowed: acme/site)"), "{whole}");
    assert!(whole.contains("comment (at most 20 characters)"), "{whole}");

    assert!(matches!(schema(&policy, &local, &["typo"]), Err(BadActions::Undeclared(_))));
    assert!(matches!(schema(&policy, &local, &["purge"]), Err(BadActions::None)));
    let many: Vec<_> = (0..=MAX_ACTIONS).map(|n| format!("wiki.{n}")).collect();
    let many: Vec<_> = many.iter().map(String::as_str).collect();
    assert!(matches!(schema(&policy, &local, &many), Err(BadActions::TooMany)));
    assert_strict(&schema(&policy, &local, &many[1..]).unwrap());
}

#[test]
fn a_reply_that_fits_the_schema_becomes_its_call() {
    let schema = schema(&parse(POLICY).unwrap(), &Caller::local(), &[]).unwrap();
    for (reply, args) in [
        (reply("none", "", json!({})), Value::Null),
        (reply("clock", "", json!({})), json!({})),
        (reply("close", "7", json!({})), json!({"issue": 7})),
        (reply("files", "a", json!({})), json!({"names": ["a"]})),
        (
            reply("comment", "12", json!({"body": "سلام", "issue": 3})),
            json!({"repo": "12", "body": "سلام", "issue": 3}),
        ),
        (
            reply("label", "12", json!({"body": ["bug"], "force": false, "weight": 0.5})),
            json!({"issue": 12, "body": ["bug"], "force": false, "weight": 0.5}),
        ),
    ] {
        assert!(jsonschema::is_valid(&schema, &reply), "{reply}");
        let crlf = format!("{reply:#}").replace('\n', "\r\n");
        for text in
            [format!("{reply}"), format!("\u{feff}{crlf}\r\n"), format!("```JSON\n{reply}\n```")]
        {
            assert_eq!(read(&text, Value::Null).unwrap().1.unwrap_or_default(), args, "{text}");
        }
    }
}

#[test]
fn any_other_reply_is_told_what_is_wrong() {
    let good = reply("comment", "acme/site", json!({})).to_string();
    let changed = |changes| reply("comment", "acme/site", changes).to_string();
    for (text, problem) in [
        (String::new(), "Send one JSON object"),
        (format!("Sure! {good}"), "Send one JSON object"),
        (format!("{good}{good}"), "Send one JSON object"),
        (format!("[{good}]"), "one JSON object"),
        (good.replacen('{', r#"{"action":"clock","#, 1), "not valid"),
        (good.replace(r#""risk":"low","#, ""), "`risk` is missing"),
        (changed(json!({"risk": "none"})), "low, medium or high"),
        (changed(json!({"rationale": " "})), "Say why"),
        (changed(json!({"rationale": "x".repeat(MAX_REPLY_BYTES)})), "more than 1048576 bytes"),
        (changed(json!({"approved": true})), "no field `approved`"),
        (changed(json!({"action": "purge"})), "`purge` is not one of the actions"),
        (changed(json!({"resource": ["a"]})), "`resource` must be a string"),
        (changed(json!({"resource": ""})), "must give the `repo`"),
        (changed(json!({"issue": "3"})), "`issue` must be a whole number"),
        (changed(json!({"force": true})), "takes no `force`"),
        (changed(json!({"arguments": {"repo": "evil/site"}})), "takes no `repo`"),
        (reply("clock", "UTC", json!({})).to_string(), "takes no resource"),
        (reply("label", "1.5", json!({})).to_string(), "must be a whole number"),
    ] {
        let said = read(&text, Value::Null).unwrap_err();
        assert!(said.contains(problem), "{problem}: {said}");
    }
}

#[test]
fn a_proposal_covers_only_the_call_that_it_states() {
    let (policy, text) = (parse(POLICY).unwrap(), reply("close", "7", json!({})).to_string());
    let (proposal, args) = read(&text, json!({"note": "done"})).unwrap();
    assert_eq!(args.unwrap(), json!({"note": "done", "issue": 7}));
    assert!(read(&text, json!({"Issue": 8})).unwrap_err().contains("disagree about `issue`"));

    for (tool, args, expected) in [
        ("close", json!({"issue": 7, "note": "x"}), Verdict::Allow),
        ("close", json!({"issue": 8}), Verdict::Deny),
        ("close", json!({"issue": 7, "ISSUE": 8}), Verdict::Deny),
        ("close", json!({}), Verdict::Deny),
        ("label", json!({"issue": 7}), Verdict::Deny),
    ] {
        let call = Call::new("s", tool, args);
        assert_eq!(verdict(&policy, &call), Verdict::Allow);
        let call = Call { proposal: Some(Box::new(proposal.clone())), ..call };
        assert_eq!(verdict(&policy, &call), expected, "{call:?}");
    }
}

#[test]
fn no_rating_lowers_any_verdict() {
    let tools = [
        ("effect = 'read'", Verdict::Allow),
        ("effect = 'write', approval = 'never'", Verdict::Allow),
        ("effect = 'write'", Verdict::Ask),
        ("effect = 'destructive', approval = 'always'", Verdict::Ask),
        ("effect = 'destructive'", Verdict::Deny),
        ("effect = 'read', args.q.required = true", Verdict::Deny),
    ];
    for (ask_at, lowest) in
        [("medium", Some(Risk::Medium)), ("high", Some(Risk::High)), ("never", None)]
    {
        for (tool, plain) in tools {
            let policy =
                parse(&format!("proposals.ask_at = '{ask_at}'\ntools.t = {{ {tool} }}")).unwrap();
            let call = Call::new("s", "t", json!({}));
            assert_eq!(verdict(&policy, &call), plain);
            for risk in [Risk::Low, Risk::Medium, Risk::High] {
                let proposal = Some(Box::new(Proposal::assumed("t", risk)));
                let asks = lowest.is_some_and(|lowest| risk >= lowest);
                let expected = if asks { plain.max(Verdict::Ask) } else { plain };
                assert_eq!(
                    verdict(&policy, &Call { proposal, ..call.clone() }),
                    expected,
                    "{tool}"
                );
            }
        }
    }
}

#[test]
fn a_proposal_that_the_policy_cannot_place_is_an_error_at_its_line() {
    for (setting, cause) in [
        ("{ required = true }", "could be from or to"),
        ("{ resource = 'edits.path' }", "cannot fill `edits.path`"),
        ("{ resource = 'to', arguments.to = 'string' }", "both the resource and an argument"),
        ("{ arguments.n = 'int' }", "unknown value `int`"),
        ("{ require = true }", "unknown key `require`"),
    ] {
        let tool = "[tools.mv]\neffect = 'write'\nargs = { from.kind = 'path', to.kind = 'path' }";
        let error = parse(&format!("{tool}\nproposal = {setting}")).unwrap_err();
        assert!(error.line == 5 && error.cause.contains(cause), "{error}");
    }
}
