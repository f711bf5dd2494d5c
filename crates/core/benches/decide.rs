//! Times one decision under a policy of 100 rules: 50 tools with argument rules, 50 deny patterns.

use std::fmt::Write;
use std::hint::black_box;
use std::time::Instant;

use parchin_core::argument::{self, Place};
use parchin_core::intent::Intent;
use parchin_core::policy::Folders;
use parchin_core::state::State;
use parchin_core::{Call, Chain, Context, Policy, Schema, Verdict};
use serde_json::json;

const ROUNDS: u32 = 20_000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut text = String::from("version = 1\nsession.scopes = ['other.*', 'repo.*']\n");
    for n in 0..50 {
        writeln!(text, "[tools.'repo.tool{n}']\neffect = 'read'")?;
        writeln!(text, "args.path = {{ allow = ['src/**', 'docs/{n}/*.md'] }}")?;
        writeln!(text, "args.repo = {{ allow = ['acme/*'] }}\nargs.query.max_length = 500")?;
        writeln!(text, "[[deny]]\nname = 'rule{n}'\npattern = 'drop{n}\\s+table|word{n}-[0-9]+'")?;
    }
    let policy = Policy::parse(&text, Folders { policy: "/p".into(), home: None }, None)?;
    let query = "where is the retry limit of the scheduler set?";
    let args = json!({"repo": "acme/site", "path": "src/main.rs", "query": query});
    let call = Call::new("s", "repo.tool49", args);
    let schema =
        Schema::new(json!({"required": ["repo"], "additionalProperties": {"type": "string"}}));
    let (chain, state) = (Chain::default(), State::default());
    let decide = || {
        let tool = policy.tool(&call.tool)?;
        let arguments = argument::collect(tool, call.args.value(), |lookup| {
            Ok(Place { path: policy.folders.policy.join(lookup.path), ..Place::default() })
        });
        let (tool, schema) = (Some(tool), Some(&schema));
        let context = Context {
            policy: &policy,
            tool,
            arguments: &arguments,
            schema,
            protected: &[],
            state: &state,
        };
        Some(
            chain
                .decide(
                    Intent::Tool(black_box(&call), &context),
                    (&call.caller, &call.tool),
                    context.policy,
                    context.state,
                )
                .ok()?
                .decision
                .verdict,
        )
    };
    assert_eq!(decide(), Some(Verdict::Allow), "an allowed call passes every gate");
    let mut times: Vec<_> = (0..21)
        .map(|_| {
            let start = Instant::now();
            (0..ROUNDS).for_each(|_| _ = black_box(decide()));
            start.elapsed() / ROUNDS
        })
        .collect();
    times.sort();
    println!("one decision over 100 rules: median {:?}, best {:?}", times[10], times[0]);
    Ok(())
}
