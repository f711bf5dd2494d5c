//! An agent reads a document a turn. The first fits its budget, the second is cut to what is left,
//! and the third is never read.

use parchin::{Admission, Call, Caller, Guard, Output, Source, Store, json};

const POLICY: &str = r#"
version = 1
session.observation_tokens = 1_000
tools."docs.read".effect = "read"
"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let home = tempfile::tempdir()?;
    let guard = Guard::new(Store::open(home.path())?, &Source::from_text(POLICY, ".")?)?;
    guard.prompt(&Caller::local(), "s1", "Summarise the three reports.")?;

    let mut reads = Vec::new();
    for (turn, report) in (1..).zip(["January", "February", "March"]) {
        // A model would choose this call.
        let call = Call::new("s1", "docs.read", json!({"name": report}));
        let for_model = match guard.admit(Call { turn: Some(turn), ..call })? {
            Admission::Permit(permit) => {
                let text = format!("Sales rose in {report}.\n").repeat(120);
                let result = guard.settle(permit.finish(Output::new(json!(text))))?;
                reads.push((report, result.truncated));
                format!("({} tokens of the report, {} in all)", result.tokens, result.total)
            }
            Admission::Pending(pending) => pending.message(),
            Admission::Refusal(refusal) => refusal.message(),
        };
        println!("turn {turn}: {for_model}");
    }

    assert_eq!(reads, [("January", false), ("February", true)]);
    assert_eq!(guard.ledger(&Caller::local(), "s1")?.total, 1_000);
    Ok(())
}
