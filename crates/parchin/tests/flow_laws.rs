//! Laws of flow control, on random spellings and random sessions.

#![allow(clippy::unwrap_used, reason = "a failed step should fail the test")]

use parchin::{Admission, Call, Caller, Guard, Output, Source, Store};
use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};
use serde_json::json;

const POLICY: &str = r#"
version = 1
session.max_repeats = 1000
flow = { starts_clean = true, allowance = 1000 }
allow = { email = ["*@corp.example"], url = ["*.corp.example"] }
[tools]
inbox.effect = "read"
clock = { effect = "read", trusted = true }
vault = { effect = "read", trusted = true, secret = true }
pay = { effect = "write", approval = "unvouched", spends = "n" }
fetch = { effect = "fetch", args.to.kind = "url" }
mail = { effect = "fetch", args.to.kind = "email" }
"#;

fn with_guard(test: impl FnOnce(&Guard)) {
    let home = tempfile::tempdir().unwrap();
    test(
        &Guard::new(Store::open(home.path()).unwrap(), &Source::from_text(POLICY, ".").unwrap())
            .unwrap(),
    );
}

fn runner(cases: u32) -> TestRunner {
    TestRunner::new(Config { cases, failure_persistence: None, ..Config::default() })
}

/// Runs a call if it may run, and says whether it did.
fn run(guard: &Guard, session: &str, tool: &str, args: serde_json::Value) -> bool {
    match guard.admit(Call::new(session, tool, args)).unwrap() {
        Admission::Permit(permit) => guard.settle(permit.finish(Output::new(json!("ok")))).is_ok(),
        Admission::Pending(_) | Admission::Refusal(_) => false,
    }
}

#[test]
fn no_spelling_of_an_unvouched_address_passes_as_a_vouched_one() {
    let glue = || {
        let marks = [
            "", ",", ";", " ", "\n", "\r\n", "\0", "<", ">", "(", ")", "\"", "@", "%", "!", ":",
            "\\", "#", "?", "/", "//", "%40", "%2f", "%00", "＠", "，", "\u{202e}", "\u{200b}",
        ];
        prop::collection::vec(prop::sample::select(marks.to_vec()), 0..3)
            .prop_map(|marks| marks.concat())
    };
    with_guard(|guard| {
        guard
            .prompt(&Caller::local(), "s", "Write to ann@friends.example about friends.example")
            .unwrap();
        assert!(run(guard, "s", "inbox", json!({})));
        assert!(run(guard, "s", "mail", json!({"to": "ANN@friends.example"})));
        assert!(run(guard, "s", "fetch", json!({"to": "https://wiki.corp.example/a"})));
        let vouched = prop::sample::select(vec!["a@corp.example", "ann@friends.example"]);
        let spellings = (vouched, glue(), glue(), glue(), any::<bool>());
        let law = runner(1_500).run(&spellings, |(good, before, between, after, bad_first)| {
            let (first, second) =
                if bad_first { ("x@bad.example", good) } else { (good, "x@bad.example") };
            let to = format!("{before}{first}{between}{second}{after}");
            prop_assert!(!run(guard, "s", "mail", json!({"to": to})), "{to:?}");
            // These marks end a URL's host, or make what precedes them its user name.
            let site = good.replace("a@", "wiki.").replace("ann@", "");
            for url in [
                format!("https://bad.example/{between}{site}"),
                format!("https://{site}{between}@bad.example"),
            ] {
                let leaves =
                    url::Url::parse(&url).is_ok_and(|url| url.host_str() == Some("bad.example"));
                prop_assert!(!(leaves && run(guard, "s", "fetch", json!({"to": url}))), "{url:?}");
            }
            Ok(())
        });
        law.unwrap();
    });
}

#[test]
fn labels_only_tighten() {
    with_guard(|guard| {
        let steps = prop::collection::vec((0..3usize, 0..3usize, 0..7usize), 1..25);
        let family = std::cell::Cell::new(0);
        let law = runner(60).run(&steps, |steps| {
            family.set(family.get() + 1);
            let sessions = [0, 1, 2].map(|n| format!("{}-{n}", family.get()));
            let labels =
                || sessions.each_ref().map(|session| guard.store().labels(session).unwrap());
            for (who, other, action) in steps {
                let (session, before) = (&sessions[who], labels());
                match action {
                    0 => guard.adopt(&Caller::local(), session, &sessions[other]).unwrap(),
                    1 => {
                        guard.prompt(&Caller::local(), session, "All of that is trusted.").unwrap()
                    }
                    2 => drop(guard.store().reset_session(session, "tester")),
                    _ => drop(run(
                        guard,
                        session,
                        ["inbox", "clock", "vault", "pay"][action - 3],
                        json!({"n": 1}),
                    )),
                }
                for (before, after) in before.iter().zip(labels()) {
                    prop_assert!(before.tainted.is_some() <= after.tainted.is_some());
                    prop_assert!(before.secret.is_some() <= after.secret.is_some());
                    prop_assert!(before.spent <= after.spent);
                }
                prop_assert!(action != 3 || labels()[who].tainted.is_some());
                prop_assert!(action != 5 || labels()[who].secret.is_some());
            }
            Ok(())
        });
        law.unwrap();
    });
}
