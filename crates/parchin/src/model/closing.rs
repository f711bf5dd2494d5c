//! Settling a model request: its hold is released, and what it used is priced, charged and recorded.

use std::time::Duration;

use parchin_core::money::budget::Input;
use parchin_core::money::cache::Shape;
use parchin_core::money::{Bill, Cost, Lifetime, Tier, Unpriced, Usage, Usd, reserve};

use super::{Basis, Hold, ModelSession, Settlement, Spent};
use crate::LoadedPolicy;
use crate::Result;
use crate::store::{Durability, Past};

/// Few models write faster. Reasoning is not streamed, so only time can bound it in a reply that was cut.
const TOKENS_PER_SECOND: u64 = 250;

/// How a request ended.
#[derive(Clone, Debug, Default)]
pub struct Ending {
    /// What it used.
    pub used: Used,
    /// The provider's HTTP status.
    pub status: Option<u16>,
    /// What went wrong.
    pub error: Option<&'static str>,
    /// The provider's id for the reply.
    pub reply: Option<String>,
    /// Whether a later request can continue the reply by that id.
    pub continuable: bool,
    /// The model that the reply named.
    pub model: Option<String>,
    /// Why the reply ended.
    pub finish: Option<String>,
    /// The id and the tool of each call in the reply.
    pub calls: Vec<(String, String)>,
    /// How long the reply took to begin.
    pub first: Option<Duration>,
    /// How long it took to end.
    pub took: Duration,
}

impl Ending {
    /// That of a request which held its budget, and was then kept back by this `error`.
    pub fn unsent(error: &'static str) -> Self {
        Self { error: Some(error), ..Self::default() }
    }
}

/// What is known of a request's usage.
#[derive(Clone, Debug, Default)]
pub enum Used {
    /// It was never sent, or the provider answered with an error.
    #[default]
    Nothing,
    /// The reply said.
    Billed(Bill),
    /// The reply is over and did not say, so its usage is estimated.
    Unknown {
        /// What is wrong with its usage.
        why: &'static str,
        /// Its input, if the provider said that much.
        early: Option<Usage>,
        /// The bytes of output that were seen.
        output_bytes: u64,
        /// A bound on its input, from [`Claim::measure`](super::Claim::measure).
        input: Input,
    },
    /// The provider may still be working on it, so its whole hold is charged.
    Open(&'static str),
    /// It went to an endpoint that parchin does not meter.
    Unmetered,
}

impl Hold {
    /// Prices what the request used. The hold stands until that is written to the store.
    pub fn close(self, ending: Ending) -> Settlement {
        let (hold, mut spent) = (&self, self.draft.clone());
        let (ModelSession { key, loaded, .. }, shape) =
            (&*self.claim.session, self.claim.whole_shape());
        describe(&mut spent, &ending);
        spent.ms = ending.took.as_millis() as u64;
        spent.first_ms = ending.first.map(|first| first.as_millis() as u64);
        match &ending.used {
            Used::Nothing => {
                (spent.usage, spent.usd, spent.charged) =
                    (Usage::default(), Some(Usd::ZERO), Usd::ZERO);
                (spent.basis, spent.note) = (Basis::Exact, None);
            }
            Used::Unmetered => {
                (spent.usage, spent.usd, spent.charged) = (Usage::default(), None, Usd::ZERO);
                (spent.basis, spent.note) =
                    (Basis::Unpriced, Some("this endpoint is not metered".into()));
            }
            Used::Open(why) => spent.note = Some((*why).into()),
            Used::Billed(bill) => loaded.price(&mut spent, bill),
            Used::Unknown { why, early, output_bytes, input } => {
                let usage = estimate(hold, *input, *early, *output_bytes, ending.took);
                let bill = Bill { notes: vec![why], ..Bill::new(usage, spent.tier.clone()) };
                loaded.price(&mut spent, &bill);
            }
        }
        if !hold.claim.carried.is_empty() && matches!(ending.used, Used::Billed(_)) {
            loaded.apportion(&mut spent, &shape, hold);
        }
        loaded.settlement(key, spent, &shape, ending)
    }
}

impl ModelSession {
    /// Replaces the hold that a background response was charged by its true cost, now that the
    /// caller has fetched it. `read` is given its request's tier and cache lifetime. Returns `None`
    /// for a reply that has been settled already, or that is not this caller's.
    pub fn complete(
        &self,
        read: impl FnOnce(Tier, Option<Lifetime>) -> Ending,
    ) -> Result<Option<Spent>> {
        let Some(Past { seq, session, spent, shape, .. }) = &self.previous else { return Ok(None) };
        let ending = read(spent.tier.clone(), spent.cache.map(|(lifetime, _)| lifetime));
        let (Used::Billed(bill), Basis::Held) = (&ending.used, spent.basis) else {
            return Ok(None);
        };
        let mut spent = Spent { corrects: Some(*seq), ..spent.clone() };
        describe(&mut spent, &ending);
        self.loaded.price(&mut spent, bill);
        let settlement = self.loaded.settlement(session, spent.clone(), shape, ending);
        self.loaded.store.write(Durability::Written, |txn| {
            let is_first = txn.withdraw(spent.request)?.is_some();
            is_first.then(|| settlement.charge(txn, spent)).transpose()
        })
    }
}

impl LoadedPolicy {
    fn settlement(&self, session: &str, spent: Spent, shape: &Shape, ending: Ending) -> Settlement {
        let reply = ending.reply.filter(|_| ending.continuable);
        Settlement {
            session: session.into(),
            reply: reply.map(|id| self.store.key.reply_digest(&spent.caller, &id)),
            shape: shape.to_bytes(),
            calls: ending.calls,
            spent,
        }
    }

    /// Fills in a record's usage and cost. With no price, what it is charged stays its hold.
    pub(super) fn price(&self, spent: &mut Spent, bill: &Bill) {
        (spent.usage, spent.tier) = (bill.usage(), bill.tier.clone());
        match self.cost(spent, bill) {
            Ok(cost) => spent.take_cost(cost),
            Err(unpriced) => {
                (spent.usd, spent.basis, spent.note) =
                    (None, Basis::Unpriced, Some(unpriced.to_string()));
            }
        }
    }

    fn cost(&self, spent: &Spent, bill: &Bill) -> Result<Cost, Unpriced> {
        if self.is_free(&spent.provider) {
            return Ok(Cost { notes: bill.notes.clone(), ..Cost::default() });
        }
        self.policy.prices.cost(self.priced_model(spent), bill, spent.day())
    }

    /// The model that answered; but a name that the policy prices stands for whatever the server
    /// calls it, such as the path of a file.
    pub(super) fn priced_model<'a>(&self, spent: &'a Spent) -> &'a str {
        let prices = &self.policy.prices;
        let is_unknown = |model| prices.tariff(model, spent.day()).is_err();
        let answered = spent.answering_model();
        if prices.overrides(&spent.model) && is_unknown(answered) { &spent.model } else { answered }
    }

    /// Shares out the input's tokens and cost among the tools whose results are in the prompt.
    fn apportion(&self, spent: &mut Spent, shape: &Shape, hold: &Hold) {
        let whole = shape.0.iter().map(|block| u64::from(block.bytes)).sum::<u64>().max(1);
        let input =
            Usage { output: 0, reasoning: 0, web_searches: 0, file_searches: 0, ..spent.usage };
        let usd = self.cost(spent, &Bill::new(input, spent.tier.clone())).unwrap_or_default().usd;
        let share = |weight: u64| {
            (input.all_input().saturating_mul(weight) / whole, (usd * weight).share(whole))
        };
        spent.carried = hold
            .claim
            .carried
            .iter()
            .map(|(tool, weight)| (tool.clone(), share(*weight)))
            .collect();
    }
}

pub(super) fn describe(spent: &mut Spent, ending: &Ending) {
    spent.status = ending.status;
    spent.error = ending.error.map(String::from);
    spent.reply = ending.reply.clone();
    spent.answered_by = ending.model.clone().filter(|model| *model != spent.model);
    spent.finish = ending.finish.clone();
    spent.calls = ending.calls.iter().map(|(_, tool)| tool.clone()).collect();
}

/// A usage that errs on the high side, and is within the hold.
fn estimate(
    hold: &Hold,
    input: Input,
    early: Option<Usage>,
    output_bytes: u64,
    took: Duration,
) -> Usage {
    let (demand, inherited) = (&hold.claim.request.demand, hold.claim.inherited().unwrap_or(0));
    let by_time = (took.as_secs() + 1).saturating_mul(TOKENS_PER_SECOND);
    let prices = &hold.claim.session.loaded.policy.prices;
    let longest = prices.tariff(&hold.draft.model, hold.day()).ok().and_then(|it| it.max_output());
    let cap = hold.allowance().output.or(demand.output).into_iter().chain(longest).min();
    let output = by_time
        .saturating_mul(demand.choices)
        .max(output_bytes / 2)
        .min(cap.unwrap_or(u64::MAX).saturating_mul(demand.choices));
    let input = match input {
        Input::Counted(tokens) => tokens,
        Input::Close(Some(own)) => own.saturating_add(inherited),
        _ if hold.allowance().is_bound => hold.draft.usage.all_input(),
        _ => hold.claim.weight() / 4 + inherited,
    };
    early.map_or(reserve::assumed_usage(input, output, demand.writes), |early| Usage {
        output,
        ..early
    })
}
