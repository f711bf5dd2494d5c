//! A policy means what it seems to: its rules hold, or it is refused.

use std::path::Path;

use parchin_core::argument::{self, Place};
use parchin_core::intent::Intent;
use parchin_core::path::normalise;
use parchin_core::policy::{ExtraServer, Folders, PolicyError};
use parchin_core::state::State;
use parchin_core::{Call, Chain, Context, Decision, Policy, Schema, Verdict};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Value, json};

use Verdict::{Allow, Ask, Deny};

const FS: &str = "servers.fs.command = ['mcp-server-filesystem', '.']\n";

fn folders() -> Folders {
    Folders { policy: "/p".into(), home: None }
}

fn parse(text: &str) -> Result<Policy, PolicyError> {
    Policy::parse(&format!("version = 1\n{text}"), folders(), None)
}

fn decide(policy: &Policy, name: &str, args: &Value, schema: Option<&Schema>) -> Decision {
    let call = Call::new("s", policy.name_of(name), args.clone());
    let (tool, state) = (policy.tool(&call.tool), &State::default());
    let arguments = tool.map_or_else(Vec::new, |tool| {
        argument::collect(tool, call.args.value(), |lookup| {
            Ok(Place { path: normalise(&Path::new("/p").join(lookup.path)), ..Place::default() })
        })
    });
    let context = Context { policy, tool, arguments: &arguments, schema, protected: &[], state };
    let (intent, party) = (Intent::Tool(&call, &context), (&call.caller, call.tool.as_str()));
    Chain::default().decide(intent, party, policy, state).unwrap().decision
}

fn verdict(text: &str, name: &str, args: &Value) -> Verdict {
    let mut policy = parse(text).map_err(|error| format!("{text}\n{error}")).unwrap();
    policy.add_coding_tools();
    decide(&policy, name, args, None).verdict
}

#[test]
fn every_spelling_of_a_tool_means_that_tool() {
    let spellings = [
        "my-db.drop",
        "my-db__drop",
        "mcp__my-db__drop",
        "mcp__parchin__my-db__drop",
        "mcp__my_db__drop",
        "MY-DB.Drop",
    ];
    let args = json!({"table": "users"});
    for wider in ["tools.'my-db.*'.effect = 'read'", "tools.'*'.effect = 'read'"] {
        for (written, called) in spellings.iter().flat_map(|a| spellings.map(|b| (a, b))) {
            for rule in [
                format!("tools.'{written}'.effect = 'destructive'"),
                format!("tools.'{written}' = {{ effect = 'read', args.table.deny = ['users'] }}"),
                format!("deny = [{{ name = 'n', pattern = 'users', tools = ['{written}'] }}]"),
            ] {
                let text = format!("{wider}\n{rule}");
                assert_eq!(verdict(&text, called, &args), Deny, "{text}\non {called}");
                assert_eq!(verdict(&text, "my-db.list", &args), Allow, "{text}");
            }
        }
    }
    let rm = json!({"command": "rm a"});
    for rule in [
        "tools.bash.effect = 'destructive'",
        "tools.bash.args.command.deny = ['rm *']",
        "tools.'Ba*'.effect = 'destructive'",
        "session.scopes = ['read']",
        "deny = [{ name = 'n', pattern = '^rm', tools = ['bash'] }]",
    ] {
        assert_eq!(verdict(rule, "Bash", &rm), Deny, "{rule}");
        assert_eq!(verdict(rule, "Read", &rm), Allow, "{rule}");
    }
}

#[test]
fn another_spelling_does_not_pass_for_a_declared_tool() {
    assert_eq!(verdict("tools.look.effect = 'read'", "LOOK", &json!({})), Deny);
    let text = "tools.look.effect = 'read'\ntools.'*'.effect = 'write'";
    assert_eq!(verdict(text, "LOOK", &json!({})), Ask);
    assert_eq!(verdict("tools.'*'.effect = 'read'", "PowerShell", &json!({})), Ask);
}

#[test]
fn a_rule_that_can_match_nothing_is_refused_unless_it_is_already_applied() {
    let deny = |tools: &str| format!("deny = [{{ name = 'n', pattern = 'a', tools = {tools} }}]");
    let rule = |rule: &str| format!("tools.t = {{ effect = 'read', args.{rule} }}");
    for (text, says) in [
        (deny("['sf.*']"), "matches no tool"),
        (deny("['fs.*', 'write_file']"), "`fs.write_file`?"),
        (deny("[]"), "for no tool"),
        (r#"deny = [{ name = 'n', pattern = "\bdrop\b" }]"#.into(), "U+0008"),
        (rule(r#"path.deny = ["out\new"]"#), "U+000A"),
        (r#"sandbox.hide = ["C:\temp"]"#.into(), "U+0009"),
        (rule("to = { kind = 'email', deny = ['bad.example'] }"), "`*@bad.example`"),
        (rule("url.deny = ['.bad.example']"), "`*.bad.example`"),
        (rule("url.deny = ['bad.example/?a=1']"), "query"),
        (rule("text.deny = ['rm ']"), "spaces"),
        (rule("text = { min_length = 2, max_length = 1 }"), "so short"),
        ("tools.'fs.write_file'.args.body.max_length = 1".into(), "Valid here: content, path"),
        ("tools.'fs.*'.args.folder.deny = ['hr']".into(), "no argument `folder`"),
        ("tools.Read.args.path.deny = ['hr']".into(), "file_path"),
        ("tools.'fs.writefile'.effect = 'destructive'".into(), "`fs.write_file`?"),
        ("tools.mcp__fs.effect = 'destructive'".into(), "\"fs.*\""),
        ("tools = { 'a.b'.effect = 'read', a__b.effect = 'write' }".into(), "the same tool"),
        ("public.chanel = ['general']".into(), "kind `chanel`"),
        ("examples = [{ tool = 'fs.writefile', verdict = 'deny' }]".into(), "passes only because"),
    ] {
        let whole = format!("version = 1\n{FS}{text}");
        let error = Policy::parse(&whole, folders(), None).expect_err(&text);
        assert!(error.line == 3 && error.to_string().contains(says), "{text}\n{error}");
        let applied = Policy::parse_applied(&whole, folders(), None).unwrap();
        assert_eq!(applied.dead_rules(&whole), [error]);
    }
    for text in [
        deny("['fs', 'FS__write*', '*.move_file', 'mcp__fs', 'bash', 'web_search']"),
        "deny = [{ name = 'n', pattern = '''(?x)\n a \n b''' }]".into(),
        rule(r#"text.deny = ["*\n*"]"#),
        "tools.'fs.write_file' = { check_schema = false, args.mode.enum = ['a'] }".into(),
        "tools.'fs.move_file'.args.path.deny = ['hr']".into(),
        "examples = [{ tool = 'fs.writefile', verdict = 'deny', gate = 'tool' }]".into(),
    ] {
        parse(&format!("{FS}{text}")).unwrap_or_else(|error| panic!("{text}\n{error}"));
    }
}

#[test]
fn a_gateway_for_one_server_takes_a_policy_with_rules_for_others() {
    let text = format!(
        "version = 1\n{FS}servers.git.command = ['mcp-server-git']\ntools.'git.git_log'.result_tokens = 5\n\
         tools.'git.*'.pinned = false\ndeny = [{{ name = 'n', pattern = 'a', tools = ['git.git_add'] }}]"
    );
    let command = vec!["mcp-server-filesystem".into()];
    let extra = ExtraServer { name: Some("fs".into()), command, ..ExtraServer::default() };
    assert!(Policy::parse(&text, folders(), Some(&extra)).unwrap().tool("git.git_log").is_none());
}

#[test]
fn a_call_is_refused_when_its_schema_shows_that_a_rule_misses() {
    let listed = json!({
        "$defs": {"Row": {"properties": {"id": {"type": "integer"}}}},
        "properties": {
            "table": {"type": "string"},
            "rows": {"anyOf": [{"items": {"$ref": "#/$defs/Row"}}, {"type": "null"}]},
            "options": {"type": "object"},
        },
    });
    for (entry, argument, schema, says) in [
        ("'db.query'", "tbl", &listed, "It has: table, rows, options"),
        ("'db.query'", "'rows.key'", &listed, "It has: rows.id"),
        ("'db.*'", "tabel", &listed, "It has `table`"),
        ("'db.query'", "Table", &listed, ""),
        ("'db.query'", "'rows.id'", &listed, ""),
        ("'db.query'", "'options.any'", &listed, ""),
        ("'db.*'", "column", &listed, ""),
        ("'db.query'", "tbl", &json!({"type": "object"}), ""),
        ("'db.query'", "tbl", &json!({"properties": {"a": {}}, "additionalProperties": true}), ""),
    ] {
        let text = format!("tools.{entry} = {{ effect = 'read', args.{argument}.deny = ['x'] }}");
        let (policy, schema) = (parse(&text).unwrap(), Schema::new(schema.clone()));
        let decision = decide(&policy, "db.query", &json!({"table": "a"}), Some(&schema));
        assert_eq!(decision.verdict == Allow, says.is_empty(), "{text}: {}", decision.reason);
        assert!(decision.reason.contains(says), "{text}: {}", decision.reason);
    }
}

#[test]
fn restrictions_hold_for_a_named_tool_unless_it_lifts_them() {
    let denies = "effect = 'read', args.table.deny = ['pay']";
    let asks = "effect = 'read', approval = 'always'";
    for (wider, own, expected) in [
        (denies, "effect = 'read'", Deny),
        (denies, "effect = 'write', approval = 'never'", Deny),
        (denies, "args.table.deny = ['other']", Deny),
        (denies, "args.TABLE.max_length = 9", Deny),
        (denies, "args.table.deny = []", Allow),
        (denies, "effect = 'read', inherit = false", Allow),
        (asks, "effect = 'read'", Ask),
        (asks, "effect = 'write', approval = 'never'", Allow),
        (asks, "effect = 'destructive'", Deny),
        ("approval = 'always'", "effect = 'read'", Ask),
        ("effect = 'write', approval = 'always'", "effect = 'read'", Allow),
        ("effect = 'write', approval = 'never'", "effect = 'write'", Ask),
        ("effect = 'write', approval = 'never'", "result_tokens = 5", Allow),
        ("effect = 'destructive'", "result_tokens = 5", Deny),
        ("effect = 'read', scope = 'admin'", "effect = 'read'", Deny),
        ("effect = 'read', scope = 'admin'", "effect = 'read', scope = 'db.own'", Allow),
    ] {
        for name in ["db.*", "*", "*.query"] {
            let text = format!(
                "session.scopes = ['db.*']\ntools.'{name}' = {{ {wider} }}\ntools.'db.query' = {{ {own} }}"
            );
            assert_eq!(verdict(&text, "db.query", &json!({"table": "pay"})), expected, "{text}");
        }
    }
    let overlapping = format!("tools.'db.*' = {{ {denies} }}\ntools.'*.query'.effect = 'read'");
    assert_eq!(verdict(&overlapping, "db.query", &json!({"table": "pay"})), Deny);
    assert_eq!(verdict(&overlapping, "web.query", &json!({"table": "pay"})), Allow);
    let requests = "tools.'resources/read' = { effect = 'read', args.uri.deny = ['memo://pay'] }\n\
                    tools.'db.resources/read'.effect = 'read'";
    assert_eq!(verdict(requests, "db.resources/read", &json!({"uri": "memo://pay"})), Deny);
    let github = "servers.gh.command = ['mcp-server-github']\ntools.'gh.*'.args.repo.deny = ['hr']";
    for (repo, expected) in [("hr", Deny), ("../a", Deny), ("site", Allow)] {
        assert_eq!(verdict(github, "gh.get_issue", &json!({"repo": repo})), expected, "{repo}");
    }
}

#[test]
fn numbers_compare_by_value() {
    for (rule, listed) in [
        ("tools.t.args.n.deny = ['100']", Deny),
        ("tools.t.args.n.deny = ['1e2']", Deny),
        ("tools.t.args.n.deny = ['*00']", Deny),
        ("deny = [{ name = 'n', pattern = '^100$' }]", Deny),
        ("tools.t.args.n.allow = ['100.0']", Allow),
        ("tools.t.args.n.enum = [100]", Allow),
        ("tools.t.args.n.enum = [100.0]", Allow),
    ] {
        let text = format!("tools.t.effect = 'read'\n{rule}");
        let of = |n: &str| verdict(&text, "t", &json!({"n": n.parse::<Value>().unwrap()}));
        assert_eq!(["100", "100.0", "1e2", "1000e-1"].map(of), [listed; 4], "{rule}");
        assert!(["101", "100.5", "10"].map(of).iter().all(|other| *other != listed), "{rule}");
    }
    let text = "tools.t = { effect = 'read', args.n.enum = [9007199254740993] }";
    assert_eq!(verdict(text, "t", &json!({"n": 9_007_199_254_740_992.0})), Deny);
}

const TOOLS: [&str; 7] =
    ["db.query", "db.drop", "web.query", "look", "fs.write_file", "fs.move_file", "Bash"];
const NAMES: [&str; 12] = [
    "*",
    "db.*",
    "*.query",
    "db.q*",
    "DB__*",
    "fs.*",
    "B*",
    "db.query",
    "db__drop",
    "DB.Query",
    "bash",
    "fs.move_file",
];
const EFFECTS: [&str; 9] = [
    "",
    "approval = 'always'",
    "effect = 'read'",
    "effect = 'read'\napproval = 'always'",
    "effect = 'fetch'\napproval = 'never'",
    "effect = 'write'",
    "effect = 'write'\napproval = 'never'",
    "effect = 'destructive'",
    "effect = 'destructive'\napproval = 'always'",
];
const RULES: [&str; 7] = [
    "args.table.deny = ['pay']",
    "args.row.enum = [1]",
    "args.path.allow = ['out']",
    "args.key.required = true",
    "args.target.kind = 'path'",
    "scope = 'admin'",
    "proposal = { required = true, resource = 'key' }",
];
const SIZES: [&str; 5] = [
    "result_tokens = 500",
    "observation_tokens = 500",
    "args.Table.max_length = 99",
    "args.path.max_items = 9",
    "args.source.max_length = 99",
];

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn adding_an_entry_that_only_sets_a_size_never_loosens_a_verdict(
        entries in prop::collection::btree_map(
            select(&NAMES[..]), (select(&EFFECTS[..]), subsequence(&RULES[..], 0..3)), 1..5
        ),
        size in select(&SIZES[..]),
    ) {
        // Rules that are dead for one of these tools are of no interest here.
        let parse = |text: &str| {
            let mut policy = Policy::parse_applied(text, folders(), None).ok()?;
            policy.add_coding_tools();
            Some(policy)
        };
        let mut text = format!("version = 1\nsession.scopes = ['*.*', 'look', 'Bash']\n{FS}");
        for (name, (effect, rules)) in &entries {
            text += &format!("[tools.'{name}']\n{effect}\n{}\n", rules.join("\n"));
        }
        let Some(before) = parse(&text) else { return Err(TestCaseError::reject("not a policy")) };
        let calls = [
            json!({"key": 1}),
            json!({}),
            json!({"key": 1, "table": "pay"}),
            json!({"key": 1, "row": 2}),
            json!({"key": 1, "path": "src", "source": "src"}),
            json!({"key": 1, "target": ".env"}),
        ];
        let verdicts = |policy: &Policy| {
            let rank = |verdict| [Allow, Ask, Deny].iter().position(|it| *it == verdict);
            TOOLS.map(|tool| calls.each_ref().map(|args| rank(decide(policy, tool, args, None).verdict)))
        };
        let old = verdicts(&before);
        for name in TOOLS.iter().chain(&NAMES).filter(|name| !entries.contains_key(*name)) {
            // The entry may repeat the effect that its tool has already.
            let tool = before.tool(name).filter(|_| TOOLS.contains(name));
            let repeated = tool.map(|tool| format!("effect = {}", json!(tool.effect)));
            for effect in repeated.iter().map(String::as_str).chain([""]) {
                let longer = format!("{text}[tools.'{name}']\n{effect}\n{size}");
                let Some(after) = parse(&longer) else { continue };
                for ((tool, old), new) in TOOLS.iter().zip(&old).zip(verdicts(&after)) {
                    prop_assert!(old.iter().zip(&new).all(|(old, new)| new >= old), "{tool} under\n{longer}");
                }
            }
        }
    }
}
