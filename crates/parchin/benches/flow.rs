//! Times a flow-controlled admission after 100 and after 10,000 calls in one session. Each earlier
//! result adds a vouched address, an unvouched one and a link.

use std::time::{Duration, Instant};

use parchin::{Admission, Call, Guard, Output, Source, Store};
use serde_json::{Value, json};

const POLICY: &str = r#"
version = 1
session = { observation_tokens = 1_000_000_000, max_repeats = 1_000_000 }
tools.contacts = { effect = "read", vouches.email = "mail" }
tools.look_up = { effect = "fetch", args.who.kind = "email" }
"#;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Runs a call that must be allowed, and returns how long admitting it took.
fn run(guard: &Guard, tool: &str, args: Value, result: Value) -> Result<Duration> {
    let start = Instant::now();
    let Admission::Permit(permit) = guard.admit(Call::new("s", tool, args))? else {
        return Err("the call was not allowed".into());
    };
    let took = start.elapsed();
    guard.settle(permit.finish(Output::new(result)))?;
    Ok(took)
}

fn main() -> Result<()> {
    let homes = [tempfile::tempdir()?, tempfile::tempdir()?];
    let mut sessions = Vec::new();
    for (home, calls) in homes.iter().zip([100, 10_000]) {
        let guard = Guard::new(Store::open(home.path())?, &Source::from_text(POLICY, ".")?)?;
        for n in 0..calls {
            let bio = format!("also at other{n}@mail.example and https://site{n}.example/about");
            run(
                &guard,
                "contacts",
                json!({"n": n}),
                json!({"mail": format!("p{n}@corp.example"), "bio": bio}),
            )?;
        }
        sessions.push((guard, calls, Vec::new()));
    }
    // Taking turns gives both sessions the same share of whatever else the machine is doing.
    for n in 0..101 {
        for (guard, calls, times) in &mut sessions {
            let who = format!("p{}@corp.example", n * 97 % *calls);
            times.push(run(guard, "look_up", json!({"who": who}), json!("ok"))?);
        }
    }
    for (_, calls, mut times) in sessions {
        times.sort();
        println!("after {calls} calls: median {:?}", times[times.len() / 2]);
    }
    Ok(())
}
