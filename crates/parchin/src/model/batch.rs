//! Reserving for a batch, whose requests are answered hours after the process has gone.
//!
//! Its holds are ordinary ones with a long lease, so they count against the session and against
//! each of its caller's days until they are settled. Nobody has to renew them. One that is never
//! settled is charged in full once the provider has dropped the results.

use std::ops::Range;

use jiff::Timestamp;
use parchin_core::intent::Intent;
use parchin_core::money::reserve::Amount;
use parchin_core::money::{Bill, Tier, Usage, Usd, budget};
use parchin_core::{Caller, Decision, Verdict};
use serde::{Deserialize, Serialize};

use super::closing::describe;
use super::{Basis, Ending, Pool, RequestId, Spent, Used};
use crate::admit::Party;
use crate::guard::session_key;
use crate::store::{Durability, Retained};
use crate::{Guard, LoadedPolicy, Result};

const DAY_MS: i64 = 86_400_000;
/// A day to run, and the thirty for which the provider keeps the results.
const LEASE_MS: i64 = 31 * DAY_MS;
/// How many lines share a hold, and so are settled in one transaction.
const LINES_A_HOLD: usize = 500;

/// What the budgets need to know of a batch. Save it before reserving, since only it can settle.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    /// The local user's session that it is charged to.
    pub session: String,
    /// The caller whose daily limits it falls under.
    pub caller: String,
    /// The provider's name in the policy.
    pub provider: String,
    /// The API's path.
    pub api: String,
    /// The model.
    pub model: String,
    /// When it was sent, which fixes its prices and the day that it is charged to.
    pub sent: Timestamp,
    /// Its holds, from [`Guard::batch_shares`].
    pub shares: Vec<Share>,
}

/// Some lines of a batch, and the hold for them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Share {
    hold: RequestId,
    /// Their places in the batch.
    pub lines: Range<usize>,
}

#[doc(hidden)]
impl Guard {
    /// Shares out the lines among holds, none of which spans two `parts`.
    pub fn batch_shares(&self, parts: &[Range<usize>]) -> Result<Vec<Share>> {
        let loaded = self.current()?;
        // A hold counts as one request.
        let limits = loaded.policy.session.limits().tighter(loaded.policy.daily.limits());
        let size = if limits.requests.is_some() { 1 } else { LINES_A_HOLD };
        let runs = parts.iter().flat_map(|part| {
            part.clone().step_by(size).map(move |start| start..part.end.min(start + size))
        });
        runs.map(|lines| Ok(Share { hold: RequestId::random()?, lines })).collect()
    }

    /// The cost of lines that each use their `worst`, or why they have no price.
    pub fn batch_cost(&self, batch: &Batch, worst: &[Usage]) -> Result<Usd, String> {
        let loaded = self.known();
        let cost = |usage: &Usage| {
            let mut spent = loaded.batch_record(batch);
            loaded.price(&mut spent, &Bill::new(*usage, Tier::BATCH));
            spent.usd.ok_or(spent.note.unwrap_or_default())
        };
        worst.iter().map(cost).sum()
    }

    /// Holds the most that the whole batch can cost, or nothing, and returns the refusal then.
    /// `worst` is the most that each line can use, and `cap` a limit for this batch alone.
    pub fn reserve_batch(
        &self,
        batch: &Batch,
        worst: &[Usage],
        cap: Option<Usd>,
    ) -> Result<Option<Decision>> {
        let loaded = self.current()?;
        let session = session_key(&Caller::local(), &batch.session)?;
        let (mut drafts, mut unpriced) = (Vec::new(), None);
        let mut needs = Amount { requests: worst.len() as u64, ..Amount::default() };
        for share in &batch.shares {
            let worst = worst.get(share.lines.clone()).unwrap_or_default();
            let mut draft = Spent { request: share.hold, ..loaded.batch_record(batch) };
            worst.iter().for_each(|usage| draft.usage += *usage);
            draft.usd = self.batch_cost(batch, worst).map_err(|why| unpriced = Some(why)).ok();
            (draft.charged, draft.basis) = (draft.usd.unwrap_or_default(), Basis::Held);
            draft.note = Some("a batch was never collected".into());
            needs =
                needs + Amount { usd: draft.charged, tokens: draft.usage.tokens(), requests: 0 };
            drafts.push(draft);
        }
        let (caller, pool) =
            (Caller { name: batch.caller.clone(), scopes: None }, Pool::new(cap, Usd::ZERO));
        pool.join(&session);
        let tool = format!("model.{}", batch.provider);
        let admission = self.store.write(Durability::Synced, |txn| {
            txn.settle_lapsed_holds()?;
            txn.visit(&loaded, &caller, &session)?;
            let budgets = loaded.budgets(txn, &caller, &session, Some(&pool), &batch.provider)?;
            let intent =
                Intent::Batch(&budgets, &budget::Batch { needs, unpriced: unpriced.as_deref() });
            let party = Party::new(&caller, &session, &tool);
            loaded.admit_plain(txn, party, intent, |_, decided, _| match decided.decision.verdict {
                Verdict::Allow => drafts.iter().try_for_each(|draft| {
                    txn.add_hold(&session, draft)?;
                    txn.lease_hold(draft.request, LEASE_MS)
                }),
                Verdict::Ask | Verdict::Deny => {
                    txn.record_refusal(&session, loaded.batch_record(batch), &decided.decision)
                }
            })
        })?;
        Ok(admission.refusal())
    }

    /// Releases a share's hold, and charges each of its lines at the batch rate. A line that never
    /// reached the provider has no ending. Settling again prices the lines and charges nothing.
    pub fn settle_batch(
        &self,
        batch: &Batch,
        share: &Share,
        worst: &[Usage],
        endings: &[Option<Ending>],
    ) -> Result<Vec<Option<Spent>>> {
        let loaded = self.current()?;
        let record = |line: usize| {
            let Some(Some(ending)) = endings.get(line) else { return Ok(None) };
            let mut spent = Spent { request: RequestId::random()?, ..loaded.batch_record(batch) };
            describe(&mut spent, ending);
            match &ending.used {
                Used::Nothing | Used::Unmetered => {}
                Used::Billed(bill) => loaded.price(&mut spent, bill),
                Used::Open(why) | Used::Unknown { why, .. } => {
                    let bill = Bill::new(worst.get(line).copied().unwrap_or_default(), Tier::BATCH);
                    loaded.price(&mut spent, &Bill { notes: vec![why], ..bill });
                }
            }
            Ok(Some(spent))
        };
        let records: Vec<_> = share.lines.clone().map(record).collect::<Result<_>>()?;
        let session = session_key(&Caller::local(), &batch.session)?;
        self.store.write(Durability::Written, |txn| {
            if txn.remove_hold(share.hold)? || txn.withdraw(share.hold)?.is_some() {
                for spent in records.iter().flatten() {
                    txn.spend(&session, spent, &Retained::default())?;
                }
            }
            Ok(())
        })?;
        Ok(records)
    }
}

impl LoadedPolicy {
    fn batch_record(&self, batch: &Batch) -> Spent {
        Spent {
            verdict: Some(Verdict::Allow),
            caller: batch.caller.clone(),
            policy: self.version.clone(),
            provider: batch.provider.clone(),
            api: batch.api.clone(),
            model: batch.model.clone(),
            tier: Tier::BATCH,
            started: batch.sent,
            usd: Some(Usd::ZERO),
            ..Spent::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;
    use crate::model::{Grouping, Scope};
    use crate::{Source, Store};

    /// Ten million tokens of output, at half of $0.50 a million.
    const WORST: [Usage; 1] = [Usage {
        input: 0,
        cache_read: 0,
        cache_write: 0,
        cache_write_long: 0,
        output: 10_000_000,
        reasoning: 0,
        web_searches: 0,
        file_searches: 0,
    }];

    /// A process that starts `days` into the test, and a batch that it might send.
    fn on_day(home: &std::path::Path, days: i64) -> (Guard, Batch) {
        let start: Timestamp = "2026-12-31T12:00:00Z".parse().unwrap();
        let sent = start + SignedDuration::from_hours(24 * days);
        let store = Store::open(home).unwrap().with_clock(move || sent);
        let source = Source::from_text("version = 1\n[daily]\nusd = 4", home).unwrap();
        let guard = Guard::new(store, &source).unwrap();
        let shares = guard.batch_shares(&[Range { start: 0, end: 1 }]).unwrap();
        let (session, model) = (format!("day{days}"), "gpt-6-luna".into());
        (guard, Batch { session, caller: "me".into(), model, sent, shares, ..Batch::default() })
    }

    fn settle(guard: &Guard, batch: &Batch) -> String {
        let bill = Bill::new(Usage { output: 1_000_000, ..Usage::default() }, Tier::BATCH);
        let ending = Ending { used: Used::Billed(bill), ..Ending::default() };
        guard.settle_batch(batch, &batch.shares[0], &WORST, &[Some(ending)]).unwrap();
        spent(guard)
    }

    fn spent(guard: &Guard) -> String {
        let report = guard.store().cost_report(&Scope::default(), Grouping::Day).unwrap();
        format!("{} and {} held", report.total.usd, report.held)
    }

    #[test]
    fn a_reservation_binds_later_days_until_it_is_settled_once() {
        let home = tempfile::tempdir().unwrap();
        let (guard, first) = on_day(home.path(), 0);
        assert!(guard.reserve_batch(&first, &WORST, None).unwrap().is_none());

        let (guard, second) = on_day(home.path(), 2);
        let refusal = guard.reserve_batch(&second, &WORST, None).unwrap().unwrap();
        assert!(refusal.reason.contains("$2.50, and `daily.usd` leaves $1.50"), "{refusal:?}");
        assert_eq!(settle(&guard, &first), "0.25 and 0 held");
        assert_eq!(settle(&guard, &first), "0.25 and 0 held");
        assert!(guard.reserve_batch(&second, &WORST, None).unwrap().is_none());
    }

    #[test]
    fn a_forgotten_batch_is_charged_in_full_until_its_results_come() {
        let home = tempfile::tempdir().unwrap();
        let (guard, batch) = on_day(home.path(), 0);
        assert!(guard.reserve_batch(&batch, &WORST, None).unwrap().is_none());
        assert_eq!(spent(&on_day(home.path(), 30).0), "0 and 2.5 held");
        let (later, _) = on_day(home.path(), 32);
        assert_eq!(spent(&later), "2.5 and 0 held");
        assert_eq!(settle(&later, &batch), "0.25 and 0 held");
    }
}
