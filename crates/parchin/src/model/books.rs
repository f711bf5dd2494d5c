//! Reserving for a model request: the budgets are read and the hold is made in one transaction.

use std::cell::Cell;
use std::collections::BTreeMap;

use parchin_core::money::cache::Shape;
use parchin_core::money::reserve::{self, Amount, Grant, LARGEST_CONTEXT, Limits, Plan, Room};
use parchin_core::money::{Tariff, Usd};
use parchin_core::{Caller, Decision, Verdict};

use super::claim::Input;
use super::spent::day_of;
use super::{Basis, Claim, RequestId, Spent};
use crate::edition::Edition;
use crate::store::{Account, Durability, Subject, Txn};
use crate::{Guard, Result};

/// With no limit in force, a request that is lost is taken to have written this much.
const USUAL_OUTPUT: u64 = 4_000;

/// One transaction on the money budgets. Many requests can share it, and so share its commit.
pub struct Books<'a> {
    pub(super) edition: &'a Edition,
    pub(super) txn: &'a Txn<'a>,
    swept: Cell<bool>,
}

/// Whether a request may still wait for holds to settle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// It may.
    Waits,
    /// It must go with what there is, or be refused.
    Spent,
}

/// What [`Books::reserve`] says about a request.
#[derive(Debug)]
#[must_use]
pub enum Reservation {
    /// It may be sent, once changed as the hold's grant says.
    Held(Box<Hold>),
    /// The budget is too close to go by its bytes. Call [`Guard::measure`], then ask again.
    Measure,
    /// Ask again when another request has settled.
    Wait,
    /// It must not be sent.
    Refused(Decision),
}

/// The right to send one request. Renew it every second or two, and settle it.
#[derive(Debug)]
pub struct Hold {
    pub(super) session: String,
    pub(super) grant: Grant,
    /// The record that stands if nobody settles it.
    pub(super) draft: Spent,
    pub(super) shape: Shape,
    pub(super) carried: BTreeMap<String, u64>,
    /// The tokens of the conversation that it continues.
    pub(super) inherited: u64,
    /// Whether a limit on dollars or tokens applies.
    pub(super) is_bound: bool,
}

impl Hold {
    /// The request's id.
    pub fn id(&self) -> RequestId {
        self.draft.request
    }

    /// The key of its session.
    pub fn session(&self) -> &str {
        &self.session
    }

    /// The session's turn, from 1.
    pub fn turn(&self) -> u64 {
        self.draft.turn
    }

    /// The day whose prices apply to it.
    pub fn day(&self) -> jiff::civil::Date {
        self.draft.day()
    }

    /// What is held, and the changes that keep the request within it.
    pub fn grant(&self) -> &Grant {
        &self.grant
    }
}

/// One of the budgets that a request falls under.
pub(super) struct Budget {
    /// Its table in the policy, or `run` for a pool.
    pub table: &'static str,
    pub limits: Limits,
    pub account: Account,
}

#[doc(hidden)]
impl Guard {
    /// Runs `work` in one transaction. Nothing that it returns holds unless this succeeds.
    pub fn books<T>(&self, work: impl FnOnce(&Books) -> Result<T>) -> Result<T> {
        let edition = self.current()?;
        self.store.write(Durability::Written, |txn| work(&Books::new(&edition, txn)))
    }

    /// Why `caller` may not use `provider` at all, even where that costs nothing.
    pub fn provider_refusal(&self, caller: &Caller, provider: &str) -> Option<Decision> {
        scope_refusal(caller, provider)
    }
}

fn scope_refusal(caller: &Caller, provider: &str) -> Option<Decision> {
    let (held, scope) = (caller.scopes.as_ref()?, format!("model.{provider}"));
    let reason = format!("this token lacks the scope `{scope}`. Ask for one that has it");
    (!held.iter().any(|held| held.matches(&scope))).then(|| Decision::deny(reason).at_gate("scope"))
}

impl Edition {
    /// Whether the policy says that every model of `provider` costs nothing.
    pub(super) fn is_free(&self, provider: &str) -> bool {
        self.policy.providers.get(provider).is_some_and(|provider| provider.free)
    }
}

impl<'a> Books<'a> {
    pub(super) fn new(edition: &'a Edition, txn: &'a Txn<'a>) -> Self {
        Self { edition, txn, swept: false.into() }
    }

    /// Says that a request is still under way.
    pub fn renew(&self, request: RequestId) -> Result<()> {
        self.txn.renew_hold(request)
    }

    /// Charges the holds of processes that have gone.
    pub fn sweep(&self) -> Result<()> {
        if self.swept.replace(true) { Ok(()) } else { self.txn.settle_lapsed_holds() }
    }

    /// Holds the most that a request can cost, if its budgets have that much.
    pub fn reserve(&self, claim: &Claim, patience: Patience) -> Result<Reservation> {
        self.sweep()?;
        let (edition, txn, request) = (self.edition, self.txn, &claim.request);
        let previous = edition.previous(txn, request)?;
        let session = edition.model_session(txn, request, previous.as_ref())?;
        let mut draft = self.draft(claim, txn.turn(&session)? + 1);
        let refuse = |draft, decision| self.refuse(claim, &session, draft, decision);

        let (caller, provider) = (&request.payer.caller, &request.provider);
        let disabled = edition.provider_switched_off(txn, caller, provider)?;
        if let Some(decision) = disabled.or_else(|| scope_refusal(caller, provider)) {
            return refuse(draft, decision);
        }

        let is_free = edition.is_free(&request.provider);
        let mut budgets = self.budgets(&session, &draft)?;
        if let Some(pool) = &request.payer.pool {
            budgets.push(pool.budget(txn, &session)?);
        }
        budgets.iter_mut().filter(|_| is_free).for_each(|budget| budget.limits.usd = None);
        let left = |used: fn(&Account) -> Amount| {
            let rooms = budgets.iter().map(|budget| budget.limits.less(used(&budget.account)));
            rooms.fold(Limits::default(), Limits::tighter)
        };
        let now = left(|account| account.spent + account.held);
        // A request that is held for has been sent, whatever it turns out to cost.
        let later = Limits { requests: now.requests, ..left(|account| account.spent) };
        let room = Room { now, later: if patience == Patience::Waits { later } else { now } };

        let capped = |budget: &Budget, reason: String| {
            let key = if budget.limits.usd.is_some() { "usd" } else { "model_tokens" };
            Decision::deny(reason).at_gate("budget").by_rule(format!("{}.{key}", budget.table))
        };
        let any_cap = budgets.iter().find(|budget| budget.limits.bound_size());
        if let (Some(what), Some(budget)) = (&request.unmeterable, any_cap) {
            let reason = format!(
                "{what} cannot be metered, so it is refused while dollars or tokens are capped"
            );
            return refuse(draft, capped(budget, reason));
        }
        let dollar_cap = budgets.iter().find(|budget| budget.limits.usd.is_some());
        let tariff = (!is_free).then(|| edition.policy.prices.tariff(&request.model, draft.day()));
        let known = tariff.as_ref().and_then(|tariff| tariff.as_ref().ok());

        let inherited = match (&request.previous, &previous) {
            (None, _) => Some(0),
            (Some(_), previous) => previous.as_ref().map(|past| past.spent.usage.tokens()),
        };
        let mut demand = request.demand.clone();
        let is_bound = now.bound_size();
        let with_inherited = |own: Option<u64>| Some(own?.saturating_add(inherited?));
        demand.input = match claim.input {
            _ if !is_bound => claim.weight() / 4 + inherited.unwrap_or(0),
            Input::Counted(tokens) => tokens,
            Input::Rough(own) | Input::Close(own) => with_inherited(own)
                .unwrap_or_else(|| known.and_then(Tariff::context).unwrap_or(LARGEST_CONTEXT)),
        };
        if !is_bound {
            (demand.output, demand.hosted) = (demand.output.or(Some(USUAL_OUTPUT)), None);
        }

        let planned = match &tariff {
            Some(Err(unpriced)) => Err(unpriced.clone()),
            _ => reserve::plan(&demand, known, room),
        };
        let is_rough = is_bound && matches!(claim.input, Input::Rough(_));
        let (plan, is_priced) = match (planned, dollar_cap) {
            (Ok(plan), _) => (plan, true),
            (Err(_), Some(_)) if is_rough && known.is_some() => return Ok(Reservation::Measure),
            (Err(unpriced), Some(budget)) => {
                return refuse(
                    draft,
                    capped(budget, format!("a dollar cap is set, and {unpriced}")),
                );
            }
            (Err(_), None) => (reserve::plan(&demand, None, room).unwrap_or(Plan::Wait), false),
        };
        let is_slight = |grant: &Grant| now.share(100).exceeded_by(grant.hold).is_none();
        let grant = match plan {
            Plan::Send(grant) if !is_rough || is_slight(&grant) => grant,
            _ if is_rough => return Ok(Reservation::Measure),
            Plan::Refuse(least) => {
                return refuse(draft, self.shortfall(&session, &budgets, least)?);
            }
            _ if patience == Patience::Waits
                && self.only_batches_hold(&session, &caller.name)? =>
            {
                return self.reserve(claim, Patience::Spent);
            }
            _ => return Ok(Reservation::Wait),
        };

        draft.output_cap = grant.output;
        let input = demand.input.min(grant.hold.tokens);
        draft.usage = reserve::assumed_usage(input, grant.hold.tokens - input, demand.writes);
        (draft.charged, draft.usd) = (grant.hold.usd, is_priced.then_some(grant.hold.usd));
        txn.add_hold(&session, &draft)?;
        txn.visit(&edition.visit(&request.payer.caller, &session, Some(draft.turn)), None)?;
        Ok(Reservation::Held(Box::new(Hold {
            shape: previous.map_or_else(|| claim.shape.clone(), |past| claim.shape_after(&past)),
            carried: claim.carried.clone(),
            inherited: inherited.unwrap_or(0),
            session,
            grant,
            draft,
            is_bound,
        })))
    }

    fn draft(&self, claim: &Claim, turn: u64) -> Spent {
        let request = &claim.request;
        Spent {
            request: claim.id,
            verdict: Some(Verdict::Allow),
            caller: request.payer.caller.name.clone(),
            policy: self.edition.version.clone(),
            turn,
            provider: request.provider.clone(),
            api: request.api.clone(),
            model: request.model.clone(),
            tier: request.demand.tier.clone(),
            streamed: request.streamed,
            cache: request.demand.writes.map(|lifetime| (lifetime, request.keeps.as_secs())),
            started: self.txn.now,
            error: Some("lost".into()),
            basis: Basis::Held,
            note: Some("parchin stopped before the reply came".into()),
            traceparent: request.trace.map(|trace| trace.to_string()),
            ..Spent::default()
        }
    }

    /// The budgets that have a limit.
    pub(super) fn budgets(&self, session: &str, draft: &Spent) -> Result<Vec<Budget>> {
        let (policy, mut budgets) = (&self.edition.policy, Vec::new());
        if policy.session.limits() != Limits::default() {
            let account = self.txn.account(session, "")?;
            budgets.push(Budget {
                table: "session",
                limits: policy.session.limits().times(account.grants),
                account,
            });
        }
        if policy.daily.limits() != Limits::default() {
            let account = self.txn.account(&draft.caller, &day_of(self.txn.now).to_string())?;
            budgets.push(Budget { table: "daily", limits: policy.daily.limits(), account });
        }
        Ok(budgets)
    }

    /// The refusal of a request that needs `least`. The day comes first: no person can extend it.
    fn shortfall(&self, session: &str, budgets: &[Budget], least: Amount) -> Result<Decision> {
        let short = budgets.iter().rev().find_map(|budget| {
            let Account { spent, held, .. } = budget.account;
            Some((budget, budget.limits.less(spent + held).exceeded_by(least)?))
        });
        let Some((Budget { table, limits, account }, key)) = short else {
            return Ok(Decision::deny("the budget cannot pay for this request").at_gate("budget"));
        };
        let show = |amount: Amount| match key {
            "usd" => amount.usd.pretty(),
            "tokens" => format!("{} tokens", amount.tokens),
            _ => format!("{} requests", amount.requests),
        };
        let limit = Amount {
            usd: limits.usd.unwrap_or(Usd::ZERO),
            tokens: limits.tokens.unwrap_or(0),
            requests: limits.requests.unwrap_or(0),
        };
        let rule = format!("{table}.{}{key}", if key == "usd" { "" } else { "model_" });
        let (whose, remedy) = if *table == "session" {
            self.txn.note_refusal(session)?;
            let is_plain =
                session.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_./@".contains(&b));
            let name = if is_plain { session } else { "SESSION" };
            ("the session's", format!("Ask the user to run `parchin session extend {name}`"))
        } else if *table == "run" {
            ("the run's", "Raise `--max-usd`".into())
        } else {
            ("today's", format!("Wait for midnight UTC, or ask the user to raise `{rule}`"))
        };
        let (limit, spent, held) = (show(limit), show(account.spent), show(account.held));
        let needs = if key == "requests" {
            String::new()
        } else {
            format!(", and this one needs {}", show(least))
        };
        let reason = format!(
            "{whose} budget of {limit} cannot pay for this request: {spent} spent, {held} held for \
             requests under way{needs}. {remedy}"
        );
        Ok(Decision::deny(reason).at_gate("budget").by_rule(rule))
    }

    fn refuse(
        &self,
        claim: &Claim,
        session: &str,
        draft: Spent,
        decision: Decision,
    ) -> Result<Reservation> {
        claim.request.payer.pool.iter().for_each(|pool| pool.note(session, &decision));
        let record = Spent {
            verdict: Some(Verdict::Deny),
            gate: decision.gate.clone(),
            rule: decision.rule.clone(),
            error: None,
            basis: Basis::Exact,
            note: None,
            usd: Some(Usd::ZERO),
            ..draft
        };
        self.txn.record(Subject { session: Some(session), ..Subject::default() }, &record)?;
        self.txn.visit(&self.edition.visit(&claim.request.payer.caller, session, None), None)?;
        Ok(Reservation::Refused(decision))
    }
}
