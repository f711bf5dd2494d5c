use parchin_core::Policy;
use parchin_core::policy::{
    Approval, Effect, ExtraServer, Folders, OnInjection, PolicyError, Server,
};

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

const FS: &str = "version = 1\nservers.fs.command = ['mcp-server-filesystem', '.']\n";

#[test]
fn a_rule_that_would_miss_its_tool_or_argument_is_a_mistake() {
    for (rule, fix) in [
        ("tools.'fs.read_file'.args.pth.deny = ['hr']", "`path`?"),
        ("tools.'fs.writefile'.approval = 'never'", "`fs.write_file`?"),
        ("tools.'fs.writefile'.effect = 'destructive'", "`fs.write_file`?"),
    ] {
        let error = parse(&format!("{FS}{rule}")).unwrap_err();
        assert!(error.line == 3 && error.fix.contains(fix), "{error}");
    }
    parse(&format!("{FS}tools.'fs.write_file'.args.content.max_length = 9")).unwrap();
}

#[test]
fn a_server_on_the_command_line_takes_the_rules_of_the_same_server_in_the_policy() {
    let names = |text: &str, folder: &str| {
        let command = ["npx", "@modelcontextprotocol/server-filesystem", folder].map(String::from);
        let extra = ExtraServer { command: command.into(), ..ExtraServer::default() };
        let policy = Policy::parse(&format!("{FS}{text}"), Folders::default(), Some(&extra))?;
        let both = |it: &Server| format!("{} {}", it.wire_name("a"), it.policy_name("a"));
        Ok::<Vec<_>, PolicyError>(policy.servers.iter().map(both).collect())
    };
    let git = "servers.git.command = ['mcp-server-git']";
    assert_eq!(names(git, ".").unwrap(), ["git__a git.a", "a fs.a"]);
    assert_eq!(names("tools.write_file.approval = 'never'", ".").unwrap(), ["fs__a fs.a", "a a"]);
    let second =
        "servers.docs.command = ['npx', '@modelcontextprotocol/server-filesystem', 'docs']";
    assert_eq!(names(second, "docs").unwrap(), ["fs__a fs.a", "a docs.a"]);
    assert!(names(second, "other").unwrap_err().fix.contains("--as"));
}

#[test]
fn no_wildcard_covers_the_other_requests() {
    let text = "version = 1\ntools.'*'.effect = 'read'\ntools.'prompts/get'.effect = 'read'";
    let policy = parse(text).unwrap();
    assert!(policy.tool("resources/read").is_none());
    assert!(policy.tool("fs.sampling/createMessage").is_none());
    assert!(policy.tool("fs.prompts/get").is_some());
}
