use parchin_core::Policy;
use parchin_core::policy::{Approval, Effect, ExtraServer, Folders, OnInjection, PolicyError};

fn parse(text: &str) -> Result<Policy, PolicyError> {
    Policy::parse(text, Folders { policy: "/p".into(), home: None }, None)
}

#[test]
fn a_broken_policy_gets_its_line_cause_and_fix() {
    for (body, line, cause, fix) in [
        ("[session]\nresult_token = 5", 3, "unknown key `result_token`", "`result_tokens`?"),
        ("[tools.fs.read]\neffect = 'read'", 2, "unknown key `read`", "[tools.\"fs.read\"]"),
        ("session.usd =\u{a0}5", 2, "", "no-break"),
        ("[tools.a]\neffect = “read”", 3, "", "curly"),
        ("[tool.a]\neffect = 'read'", 2, "unknown key `tool`", "`tools`?"),
        ("[tools.a]\neffect = 'reads'", 3, "unknown value `reads`", "`read`?"),
        ("\n[tools.a]\nscope = 'x'", 3, "has no effect", "add `effect"),
        ("[tools.a]\neffect = 'destructive'\napproval = 'never'", 4, "never runs", "\"always\""),
        ("[tools.a]\neffect = 'read'\nargs.p = { kind = 'paht' }", 4, "`paht`", "`path`?"),
        ("[tools.a]\neffect = 'read'\nargs.path.allow = ['a[']", 4, "path pattern", "glob"),
        ("[servers.a]\ncommand = ['x']\npack = 'gti'", 4, "no pack `gti`", "`git`?"),
        ("[servers.a__b]\ncommand = ['x']", 2, "start of a tool's name", "letters"),
        ("[servers.a]\ncommand = [\"C:\\data\"]", 3, "escape", "single quotes"),
        (
            "[[deny]]\nname='a'\npattern='a'\n[[deny]]\nname='b'\npattern='('",
            7,
            "unclosed",
            "regular",
        ),
    ] {
        let error = parse(&format!("version = 1\n{body}")).unwrap_err();
        assert_eq!(error.line, line, "{error}");
        assert!(error.cause.contains(cause) && error.fix.contains(fix), "{error}");
    }
    assert!(parse("").unwrap_err().fix.contains("version = 1"));
}

#[test]
fn an_entry_adjusts_a_pack_and_keeps_the_rest() {
    let policy = parse(
        r#"
        version = 1
        servers.fs.command = ["npx", "@modelcontextprotocol/server-filesystem", "."]
        tools."*".effect = "read"
        tools."fs.*".observation_tokens = 7
        tools."fs.edit_file".approval = "Never"
        "#,
    )
    .unwrap();
    let edit = policy.tool("fs.edit_file").unwrap();
    assert_eq!((edit.effect, edit.approval), (Effect::Write, Some(Approval::Never)));
    assert_eq!((edit.observation_tokens, edit.on_injection), (Some(7), OnInjection::Flag));
    assert_eq!(policy.tool("fs.write_file").unwrap().approval, Some(Approval::Always));
    assert_eq!(policy.tool("fs.added_later").unwrap().name, "*");
}

#[test]
fn a_server_on_the_command_line_keeps_bare_names() {
    let extra = ExtraServer { command: vec!["mcp-server-git".into()], ..ExtraServer::default() };
    let policy = Policy::parse("version = 1", Folders::default(), Some(&extra)).unwrap();
    assert_eq!(policy.tool("git_status").unwrap().effect, Effect::Read);
}

#[test]
fn no_wildcard_covers_the_other_requests() {
    let text = "version = 1\ntools.'*'.effect = 'read'\ntools.'prompts/get'.effect = 'read'";
    let policy = parse(text).unwrap();
    assert!(policy.tool("resources/read").is_none());
    assert!(policy.tool("fs.sampling/createMessage").is_none());
    assert!(policy.tool("fs.prompts/get").is_some());
}
