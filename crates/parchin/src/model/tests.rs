//! The budgets over time, with a clock that the tests move.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use jiff::{SignedDuration, Timestamp};
use parchin_core::Caller;
use parchin_core::money::budget::Delay;
use parchin_core::money::reserve::Demand;
use parchin_core::money::{Bill, Tier, Usage, Usd};
use proptest::prelude::*;

use super::*;
use crate::{Guard, Source, Store};

struct Bench {
    guard: Guard,
    second: Arc<AtomicI64>,
    _home: tempfile::TempDir,
}

impl Bench {
    /// The clock starts at noon, UTC.
    fn new(policy: &str) -> Self {
        let (home, second) =
            (tempfile::tempdir().unwrap(), Arc::new(AtomicI64::new(1_798_718_400)));
        let clock = Arc::clone(&second);
        let clock = move || Timestamp::from_second(clock.load(Ordering::Relaxed)).unwrap();
        let store = Store::open(home.path()).unwrap().with_clock(clock);
        let source = Source::from_text(format!("version = 1\n{policy}"), home.path()).unwrap();
        Self { guard: Guard::new(store, &source).unwrap(), second, _home: home }
    }

    fn wait(&self, seconds: i64) {
        self.second.fetch_add(seconds, Ordering::Relaxed);
    }

    /// A request whose output alone can cost $0.05.
    fn reserve(&self, session: Option<&str>, may_wait: bool) -> ModelAdmission {
        let request = ModelRequest {
            provider: "openai".into(),
            api: "responses".into(),
            model: "gpt-6-astra".into(),
            streamed: false,
            continues: false,
            demand: Demand { output: Some(1_000), ..Demand::default() },
            keeps: SignedDuration::ZERO,
            unmeterable: None,
        };
        let sender = Sender::local(session.map(String::from));
        let session = self.guard.model_session(self.guard.known(), sender, None).unwrap();
        let mut claim = session.claim(request, &[], Unsettled::default()).unwrap();
        claim.measure(&[]).unwrap();
        self.guard
            .store()
            .with_budgets(|budgets| budgets.admit(&Arc::new(claim), may_wait))
            .unwrap()
    }

    fn hold(&self, session: Option<&str>) -> Box<Hold> {
        match self.reserve(session, true) {
            ModelAdmission::Held(hold) => hold,
            _ => panic!("it was not held for"),
        }
    }

    /// Settles at $0.01.
    fn settle(&self, hold: Hold) -> Spent {
        let bill = Bill::new(Usage { output: 200, ..Usage::default() }, Tier::STANDARD);
        let ending = Ending { used: Used::Billed(bill), ..Ending::default() };
        self.guard.store().with_budgets(|budgets| budgets.settle(&hold.close(ending))).unwrap()
    }

    fn spent(&self) -> String {
        self.guard.store().cost_report(&Scope::default(), Grouping::Day).unwrap();
        self.guard.ledger(&Caller::local(), "s").unwrap().spent.usd.to_string()
    }
}

#[test]
fn a_hold_that_lapses_is_charged_in_full_until_its_usage_comes() {
    let bench = Bench::new("session.usd = 1");
    let hold = bench.hold(Some("s"));
    bench.wait(4);
    bench.guard.store().with_budgets(|budgets| budgets.renew(hold.id())).unwrap();
    bench.wait(4);
    assert_eq!(bench.spent(), "0");
    bench.wait(2);
    assert_eq!(bench.spent(), "0.05024");

    assert!(bench.settle(*hold).corrects.is_some());
    assert_eq!(bench.spent(), "0.01");
    let total = bench.guard.store().cost_report(&Scope::default(), Grouping::Day).unwrap().total;
    assert_eq!((total.requests, total.usd.to_string()), (1, "0.01".into()));
}

#[test]
fn a_correction_after_a_reset_refunds_nothing_twice() {
    let bench = Bench::new("session.usd = 1");
    let lapsed = bench.hold(Some("s"));
    bench.wait(6);
    bench.spent();
    bench.guard.store().reset_session("s", "me").unwrap();
    bench.settle(*bench.hold(Some("s")));
    bench.settle(*lapsed);
    assert_eq!(bench.spent(), "0.02");
}

#[test]
fn a_request_that_has_waited_enough_takes_what_there_is() {
    let bench = Bench::new("session.usd = 0.06");
    let _first = bench.hold(Some("s"));
    assert!(matches!(bench.reserve(Some("s"), true), ModelAdmission::Delayed(Delay::Wait)));
    let ModelAdmission::Held(second) = bench.reserve(Some("s"), false) else { panic!() };
    assert_eq!(second.allowance().output, Some(190));
    let ModelAdmission::Refused(third) = bench.reserve(Some("s"), false) else { panic!() };
    assert!(third.reason.contains("$0.00 spent, $0.05998 held"), "{}", third.reason);
}

#[test]
fn a_day_s_limit_ends_at_midnight() {
    let bench = Bench::new("daily.usd = 0.0105");
    bench.settle(*bench.hold(Some("a")));
    bench.wait(12 * 3_600 - 1);
    assert!(matches!(bench.reserve(Some("b"), true), ModelAdmission::Refused(_)));
    bench.wait(1);
    bench.hold(Some("b"));
}

#[test]
fn an_unnamed_session_ends_after_an_idle_hour() {
    let bench = Bench::new("");
    let sessions = [0, 3_599, 3_599, 3_600].map(|idle| {
        bench.wait(idle);
        bench.hold(None).claim.session.key.to_owned()
    });
    assert!(sessions[0] == sessions[1] && sessions[1] == sessions[2] && sessions[2] != sessions[3]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    /// Requests are held, billed, failed and lost in any order.
    #[test]
    fn budgets_balance(steps in prop::collection::vec((0u8..6, 0usize..8, 0u64..=1_000), 1..40)) {
        let bench = Bench::new("session.usd = 0.3");
        let (mut open, mut spent) = (Vec::<Box<Hold>>::new(), Usd::ZERO);
        for (step, which, output) in steps {
            match step {
                0..=2 => {
                    if let ModelAdmission::Held(hold) = bench.reserve(Some("s"), false) {
                        open.push(hold);
                    }
                }
                _ if open.is_empty() => continue,
                3 | 4 => {
                    let hold = open.remove(which % open.len());
                    let cap = hold.allowance().output.unwrap_or(1_000);
                    let output = if step == 3 { output.min(cap) } else { 0 };
                    let bill = Bill::new(Usage { output, ..Usage::default() }, Tier::STANDARD);
                    let used = if step == 3 { Used::Billed(bill) } else { Used::Nothing };
                    let ending = Ending { used, ..Ending::default() };
                    bench.guard.store().with_budgets(|budgets| budgets.settle(&hold.close(ending))).unwrap();
                    spent += "0.00005".parse::<Usd>().unwrap() * output;
                }
                _ => {
                    bench.wait(6);
                    spent = open.drain(..).fold(spent, |sum, hold| sum + hold.allowance().hold.usd);
                }
            }
            let held = open.iter().fold(Usd::ZERO, |sum, hold| sum + hold.allowance().hold.usd);
            prop_assert_eq!(bench.spent(), spent.to_string());
            prop_assert_eq!(bench.guard.ledger(&Caller::local(), "s").unwrap().held.usd, held);
            prop_assert!(spent + held <= "0.3".parse::<Usd>().unwrap());
        }
    }
}
