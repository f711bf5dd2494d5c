//! A model must state its action before it may comment, and calling it harmless does not help.

use parchin::{Call, Caller, Guard, Proposed, Ran, Reply, Source, Store, Value, json};

const POLICY: &str = r#"
version = 1

[tools."issue.comment"]
effect = "write"
args.repo = { allow = ["acme/site"] }
proposal = { required = true, arguments = { body = "string" } }
"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let home = tempfile::tempdir()?;
    let guard = Guard::new(Store::open(home.path())?, &Source::from_text(POLICY, ".")?)?;
    let mut comments = Vec::new();
    let mut comment = |args: &Value| {
        comments.push(args.clone());
        Ok::<_, String>(json!("posted"))
    };

    // Send this as the request's strict `json_schema` format.
    println!("{:#}", guard.proposal_schema(&Caller::local(), &[])?);
    let input = "Thank the reporter of the broken link.";
    let reply = r#"{"action": "issue.comment", "resource": "acme/site",
        "arguments": {"body": "Thanks!"}, "risk": "low", "rationale": "The user asked for it."}"#;

    let call = match guard.propose(Reply::new("s1", input, reply))? {
        Proposed::Call(call) => call,
        Proposed::Nothing(proposal) => return Err(proposal.rationale.into()),
        Proposed::Invalid(problem) => return Err(problem.into()),
    };
    let unproposed = Call::new("s1", "issue.comment", call.args.clone());
    assert!(matches!(guard.run(unproposed, &mut comment)?, Ran::Refusal(_)));

    let Ran::Pending(pending) = guard.run(call.clone(), &mut comment)? else {
        return Err("a write asks, however the model rates it".into());
    };
    guard.store().approve(pending.call, "dana")?;
    assert_eq!(guard.run(call, &mut comment)?.into_content(), "posted");
    assert_eq!(comments, [json!({"repo": "acme/site", "body": "Thanks!"})]);

    let trail = guard.trail(&Caller::local(), "s1", input)?;
    let kinds: Vec<_> = trail.iter().map(|record| record.kind.as_str()).collect();
    assert_eq!(kinds, ["proposal", "decision", "approval", "decision", "result"]);
    Ok(())
}
