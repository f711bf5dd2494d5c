//! Admitting a model request: the budgets are read and its hold is made in one transaction.

use std::cell::Cell;
use std::sync::Arc;

use parchin_core::intent::Intent;
use parchin_core::money::Usd;
use parchin_core::money::budget::{self, Budget, Budgets, Delay, Reservation, Table};
use parchin_core::money::reserve::{Allowance, Limits};
use parchin_core::state::State;
use parchin_core::{Caller, Decision, GateId, Verdict};

use super::spent::day_of;
use super::{Basis, Claim, Pool, RequestId, Settlement, Spent};
use crate::admit::{Admissible, Concluded, Judged, Party, Undecided};
use crate::store::{Subject, Txn};
use crate::{Admission, LoadedPolicy, Result, Store};

/// One transaction on the money budgets. Many requests can share it, and so share its commit.
pub struct BudgetTxn<'a> {
    txn: &'a Txn<'a>,
    has_swept: Cell<bool>,
}

/// What [`BudgetTxn::admit`] says about a request.
#[must_use]
pub enum ModelAdmission {
    /// It may be sent, once changed as the hold's allowance says.
    Held(Box<Hold>),
    /// It must not be sent.
    Refused(Decision),
    /// There is no verdict yet.
    Delayed(Delay),
    /// Its tool results have not come out as its claim assumes. Screen them and claim again.
    Outdated,
}

/// The permit of one model request. Renew it every second or two, and settle it.
pub struct Hold {
    pub(super) claim: Arc<Claim>,
    pub(super) reservation: Reservation,
    /// The record that stands if nobody settles it.
    pub(super) draft: Spent,
}

impl Hold {
    /// The request's id.
    pub fn id(&self) -> RequestId {
        self.draft.request
    }

    /// The session's turn, from 1.
    pub fn turn(&self) -> u64 {
        self.draft.turn
    }

    /// The day whose prices apply to it.
    pub fn day(&self) -> jiff::civil::Date {
        self.draft.day()
    }

    /// Its terms: what is held, and the changes that keep the request within it.
    pub fn allowance(&self) -> &Allowance {
        &self.reservation.allowance
    }
}

#[doc(hidden)]
impl Store {
    /// Runs `work` in one transaction. Nothing that it returns holds unless this succeeds.
    pub fn with_budgets<T>(&self, work: impl FnOnce(&BudgetTxn) -> Result<T>) -> Result<T> {
        self.write_after_backlog(|txn| work(&BudgetTxn { txn, has_swept: false.into() }))
    }
}

impl BudgetTxn<'_> {
    /// Charges for the request's new tool results, and holds the most that it can cost if its budgets
    /// have that much. Unless it `may_wait` for other holds to settle, it goes with what there is.
    pub fn admit(&self, claim: &Arc<Claim>, may_wait: bool) -> Result<ModelAdmission> {
        if !self.has_swept.replace(true) {
            self.txn.settle_lapsed_holds()?;
        }
        let tool = format!("model.{}", claim.request.provider);
        let mut applicant = ModelApplicant { claim, tool, may_wait, draft: Spent::default() };
        Ok(match claim.session.loaded.admit(self.txn, &mut applicant)? {
            Ok(Admission::Permit(hold)) => ModelAdmission::Held(Box::new(hold)),
            Ok(stopped) => ModelAdmission::Refused(stopped.refusal().unwrap_or_default()),
            Err(Undecided::Budget(delay)) => ModelAdmission::Delayed(delay),
            Err(_) => ModelAdmission::Outdated,
        })
    }

    /// Says that a request is still under way.
    pub fn renew(&self, request: RequestId) -> Result<()> {
        self.txn.renew_hold(request)
    }

    /// Releases a hold, and charges what the request used.
    pub fn settle(&self, settlement: &Settlement) -> Result<Spent> {
        settlement.write(self.txn)
    }
}

struct ModelApplicant<'a> {
    claim: &'a Arc<Claim>,
    tool: String,
    may_wait: bool,
    draft: Spent,
}

impl Admissible for ModelApplicant<'_> {
    type Permit = Hold;

    fn party(&self) -> Party<'_> {
        let session = &self.claim.session;
        Party::new(&session.sender.caller, &session.key, &self.tool)
    }

    fn judge(&mut self, loaded: &LoadedPolicy, txn: &Txn, state: &mut State) -> Result<Judged> {
        let Claim { session, request, .. } = &**self.claim;
        if !self.claim.results.commit(txn, session)? {
            return Ok(Err(Undecided::Results));
        }
        self.draft = self.claim.draft(txn)?;
        let (party, pool) = (self.party(), session.sender.pool.as_deref());
        let payer = session.paying_session();
        let mut budgets = loaded.budgets(txn, party.caller, payer, pool, &request.provider)?;
        let narrower = budgets.all.iter().take_while(|it| it.table == Table::Session).count();
        budgets.all.splice(narrower..narrower, session.user_budget(txn)?);
        budgets.is_free |= session.sender.is_subscription;
        let judge = |may_wait| {
            let request = budget::Request {
                model: &request.model,
                day: self.draft.day(),
                demand: &request.demand,
                input: self.claim.input,
                weight: self.claim.weight(),
                inherited: self.claim.inherited(),
                unmeterable: request.unmeterable.as_deref(),
                may_wait,
            };
            loaded.decide(Intent::Model(&budgets, &request), party, state)
        };
        Ok(match judge(self.may_wait) {
            // A batch holds for days, which is not worth waiting for.
            Err(Undecided::Budget(Delay::Wait))
                if txn.only_batches_hold(payer, &party.caller.name)? =>
            {
                judge(false)
            }
            judged => judged,
        })
    }

    fn record(&mut self, loaded: &LoadedPolicy, txn: &Txn, verdict: &Concluded) -> Result<()> {
        let (party, decision) = (self.party(), &verdict.ruling.decision);
        let is_sent = decision.verdict == Verdict::Allow;
        let turn = is_sent.then_some(self.draft.turn);
        txn.visit_at(loaded, party.caller, party.session, turn, None)?;
        self.claim.session.payer.iter().try_for_each(|it| txn.visit(loaded, party.caller, it))?;
        // A request that is sent gets its record when it is settled.
        if is_sent {
            return Ok(());
        }
        if let (Some(GateId::Budget), Some(rule)) = (decision.gate_id(), &decision.rule) {
            let are_spent = verdict.ruling.exhausted == Some(Table::Session);
            txn.note_refusal(self.claim.session.paying_session(), rule, are_spent)?;
        }
        self.claim.session.sender.pool.iter().for_each(|pool| pool.note(party.session, decision));
        txn.record_refusal(party.session, self.draft.clone(), decision)
    }

    fn permit(&mut self, txn: &Txn, verdict: &Concluded) -> Result<Hold> {
        let reservation @ Reservation { allowance, usage, is_priced } = verdict.ruling.reservation;
        let (charged, draft) = (allowance.hold.usd, std::mem::take(&mut self.draft));
        let usd = is_priced.then_some(charged);
        let draft = Spent { output_cap: allowance.output, usage, charged, usd, ..draft };
        txn.add_hold(self.claim.session.paying_session(), &draft)?;
        Ok(Hold { claim: Arc::clone(self.claim), reservation, draft })
    }
}

impl LoadedPolicy {
    /// Whether the policy says that every model of `provider` costs nothing.
    pub(super) fn is_free(&self, provider: &str) -> bool {
        self.policy.providers.get(provider).is_some_and(|provider| provider.free)
    }

    /// The budgets that have a limit.
    pub(super) fn budgets<'a>(
        &self,
        txn: &Txn,
        caller: &Caller,
        session: &'a str,
        pool: Option<&Pool>,
        provider: &str,
    ) -> Result<Budgets<'a>> {
        let today = day_of(txn.now).to_string();
        let tables = [
            (Table::Session, self.policy.session.limits(), session, ""),
            (Table::Daily, self.policy.daily.limits(), &caller.name, &today),
        ];
        let mut all = Vec::new();
        for (table, limits, owner, day) in tables.into_iter().filter(|it| it.1 != Limits::default())
        {
            let account = txn.account(owner, day)?;
            let limits = limits.times(account.grants);
            all.push(Budget { table, limits, spent: account.spent, held: account.held });
        }
        all.extend(pool.map(|pool| pool.budget(txn, session)).transpose()?);
        Ok(Budgets { session, all, is_free: self.is_free(provider) })
    }
}

impl Txn<'_> {
    /// Logs that the request or the batch of which this is the `draft` was not sent.
    pub(super) fn record_refusal(&self, session: &str, draft: Spent, why: &Decision) -> Result<()> {
        let record = Spent {
            verdict: Some(Verdict::Deny),
            gate: why.gate.clone(),
            rule: why.rule.clone(),
            error: None,
            basis: Basis::Exact,
            note: None,
            usd: Some(Usd::ZERO),
            ..draft
        };
        self.record(Subject::of_session(session), &record)
    }
}
