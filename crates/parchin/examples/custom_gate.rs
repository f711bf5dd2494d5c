//! A rule that no policy key can say: large refunds ask, and very large ones are denied.

use parchin::{Call, Context, Decision, Gate, Guard, Ran, Source, Store, Value, json};

const POLICY: &str = r#"
version = 1
tools.refund = { effect = "write", approval = "never" }
"#;

struct RefundLimit;

impl Gate for RefundLimit {
    fn name(&self) -> &str {
        "refund-limit"
    }

    fn evaluate(&self, call: &Call, _: &Context) -> Decision {
        if call.tool != "refund" {
            return Decision::pass();
        }
        match call.args.value()["cents"].as_u64() {
            Some(..=5_000) => Decision::pass(),
            Some(..=100_000) => Decision::ask("this refund is over $50"),
            // Whatever a gate cannot read, it should deny.
            _ => Decision::deny("`cents` must be a whole number up to 100000"),
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let home = tempfile::tempdir()?;
    let guard = Guard::new(Store::open(home.path())?, &Source::from_text(POLICY, ".")?)?;
    let guard = guard.with_gate(RefundLimit);

    let mut paid = Vec::new();
    let mut refund = |cents: Value| {
        guard.run(Call::new("s1", "refund", json!({"cents": cents})), |args| {
            paid.push(args["cents"].clone());
            Ok::<_, String>(json!("refunded"))
        })
    };

    assert!(matches!(refund(json!(1_200))?, Ran::Result(_)));
    assert!(matches!(refund(json!("all of it"))?, Ran::Refusal(_)));
    println!("{}", refund(json!(900_000))?.into_content());

    let Ran::Pending(pending) = refund(json!(20_000))? else { return Err("it should ask".into()) };
    assert_eq!(pending.decision.gate.as_deref(), Some("refund-limit"));
    // A person would do this with `parchin approve`, or in the console.
    guard.store().approve(pending.call, "dana")?;
    assert!(matches!(refund(json!(20_000))?, Ran::Result(_)));

    assert_eq!(paid, [1_200, 20_000]);
    Ok(())
}
