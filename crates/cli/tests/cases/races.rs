//! Several processes on one store, some of them killed between a request and its reply.

use serde_json::{Value, json};

use super::support::{Check, Project, id, lines, outcome};

const PROCESSES: usize = 6;

/// Sends each process its line at once, kills the first two, and returns the replies that came.
/// The killed ones are replaced.
fn race(project: &Project, checks: &mut [Check], round: u64, lines: &[Value]) -> Vec<Value> {
    checks.iter_mut().zip(lines).for_each(|(check, line)| check.send(line.to_string()));
    for victim in &mut checks[..2] {
        // Only to vary where the kill lands; nothing depends on the length.
        std::thread::sleep(std::time::Duration::from_micros(round * 150));
        victim.process.kill().unwrap();
    }
    let replies = checks.iter_mut().filter_map(|check| serde_json::from_str(&check.receive()).ok());
    let replies = replies.collect();
    checks[..2].fill_with(|| project.check());
    replies
}

#[test]
fn one_approval_lets_exactly_one_process_through() {
    let project = Project::new("tools.pay.effect = 'write'");
    let mut checks: Vec<_> = (0..PROCESSES).map(|_| project.check()).collect();
    for round in 0..15 {
        let call = json!({"op": "call", "session": "s", "tool": "pay", "args": {"invoice": round}});
        let asked: Vec<_> = checks.iter_mut().map(|check| check.op(&call)).collect();
        project.json(&["approve", id(&asked[0])]);
        let replies = race(&project, &mut checks, round, &vec![call; PROCESSES]);
        assert!(replies.len() >= PROCESSES - 2);
        let allowed = replies.iter().filter(|reply| outcome(reply) != "ask approval").count();
        let logged = project.json(&["log", "--verdict", "allow"]).as_array().unwrap().len();
        // A winner that was killed before it could say so has still used the approval up.
        assert!(allowed <= 1 && logged as u64 == round + 1, "{replies:?}");
    }
    assert_eq!(project.json(&["log", "verify"])["ok"], true);
}

#[test]
fn the_last_of_a_budget_is_handed_out_once() {
    let project = Project::new("session.observation_tokens = 1000\ntools.read.effect = 'read'");
    let mut checks: Vec<_> = (0..PROCESSES).map(|_| project.check()).collect();
    for round in 0..8 {
        let session = format!("s{round}");
        let mut open = |check: &mut Check| {
            // A first small result loads the tokenizer, so that the race is for the store.
            check.run("read", json!({"warm": check.process.id()}), "up");
            let call = check.op(&json!({"op": "call", "session": session, "tool": "read"}));
            json!({"op": "result", "session": session, "call": id(&call), "content": lines(25)})
        };
        let results: Vec<_> = checks.iter_mut().map(&mut open).collect();
        let replies = race(&project, &mut checks, round, &results);
        let tokens =
            |rows: &[Value]| rows.iter().map(|row| row["tokens"].as_u64().unwrap()).sum::<u64>();
        let ledger = project.json(&["log", "--kind", "result", "--session", &session]);
        assert!(tokens(&replies) <= 1000);
        assert_eq!(tokens(ledger.as_array().unwrap()), 1000);
        let shown = replies.iter().flat_map(|reply| reply["content"].as_str().unwrap().lines());
        let shown: Vec<_> = shown.filter(|line| line.starts_with("row")).collect();
        assert!(parchin_text::tokens::count(&shown.join("\n")) <= 1000);
    }
    assert_eq!(project.json(&["log", "verify"])["ok"], true);
}
