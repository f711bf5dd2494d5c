//! How much of a budget a request must hold before it is sent.
//!
//! A hold is the most that the request can cost: all input at the dearest rate that can apply, and
//! output up to its cap. When that does not fit, the cap is lowered, or the request waits for other
//! holds to settle. It is refused only when even a short reply cannot be paid for.
//!
//! Only the context window bounds what a tool that the provider runs brings in. Unless the policy
//! says how much that is, a whole window is held for each call. Tools that do not fit are taken out.

use serde::Serialize;

use super::{Lifetime, Rates, Tariff, Tier, Unpriced, Usage, Usd};

/// The lowest output cap that every API accepts.
pub const LEAST_OUTPUT: u64 = 16;
/// An output cap that few replies reach, so that waiting for a higher one is not worth the time.
const AMPLE_OUTPUT: u64 = 32_000;
/// No model writes a shorter prompt to its cache.
const LEAST_WRITE: u64 = 512;
/// The context window of a model that the price table does not know.
pub const LARGEST_CONTEXT: u64 = 1_050_000;
/// Provider-run tool calls allowed to a request that names no limit.
const HOSTED_CALLS: u64 = 8;

/// Dollars, tokens and requests, as spent or as held.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[expect(missing_docs, reason = "named above")]
pub struct Amount {
    pub usd: Usd,
    pub tokens: u64,
    pub requests: u64,
}

impl std::ops::Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            usd: self.usd + other.usd,
            tokens: self.tokens.saturating_add(other.tokens),
            requests: self.requests.saturating_add(other.requests),
        }
    }
}

/// Limits on dollars, tokens and requests. `None` is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[expect(missing_docs, reason = "named above")]
pub struct Limits {
    pub usd: Option<Usd>,
    pub tokens: Option<u64>,
    pub requests: Option<u64>,
}

impl Limits {
    /// Whether a request's size matters to these limits.
    pub fn bound_size(&self) -> bool {
        self.usd.is_some() || self.tokens.is_some()
    }

    /// What is left after `used`.
    pub fn less(self, used: Amount) -> Self {
        Self {
            usd: self.usd.map(|usd| (usd - used.usd).max(Usd::ZERO)),
            tokens: self.tokens.map(|tokens| tokens.saturating_sub(used.tokens)),
            requests: self.requests.map(|requests| requests.saturating_sub(used.requests)),
        }
    }

    /// Each limit, `times` over.
    pub fn times(self, times: u64) -> Self {
        Self {
            usd: self.usd.map(|usd| usd * times),
            tokens: self.tokens.map(|tokens| tokens.saturating_mul(times)),
            requests: self.requests.map(|requests| requests.saturating_mul(times)),
        }
    }

    /// The lower of each limit.
    pub fn tighter(self, other: Self) -> Self {
        fn lower<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
            a.into_iter().chain(b).min()
        }
        Self {
            usd: lower(self.usd, other.usd),
            tokens: lower(self.tokens, other.tokens),
            requests: lower(self.requests, other.requests),
        }
    }

    /// One of `parts` equal shares of the dollars and tokens.
    pub fn share(self, parts: u64) -> Self {
        let usd = self.usd.map(|usd| usd.share(parts));
        Self { usd, tokens: self.tokens.map(|tokens| tokens / parts.max(1)), ..self }
    }

    /// The key of the first limit that `amount` is over.
    pub fn exceeded_by(&self, amount: Amount) -> Option<&'static str> {
        let over = [
            (self.requests.is_some_and(|most| amount.requests > most), "requests"),
            (self.usd.is_some_and(|most| amount.usd > most), "usd"),
            (self.tokens.is_some_and(|most| amount.tokens > most), "tokens"),
        ];
        over.into_iter().find_map(|(over, key)| over.then_some(key))
    }
}

/// What a request may use, as far as can be read from it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Demand {
    /// No fewer tokens than its input has.
    pub input: u64,
    /// Its own cap on the output of each choice.
    pub output: Option<u64>,
    /// The lowest cap with which it is still a valid request.
    pub least_output: u64,
    /// How many replies it asks for.
    pub choices: u64,
    /// How often the provider may run the model on it: twice if it may compact first.
    pub passes: u64,
    /// The longest lifetime for which it may write to the cache.
    pub writes: Option<Lifetime>,
    /// The tier that it asks for.
    pub tier: Tier,
    /// The provider-run tools that it offers.
    pub hosted: Option<Hosted>,
}

impl Default for Demand {
    fn default() -> Self {
        Self {
            input: 0,
            output: None,
            least_output: LEAST_OUTPUT,
            choices: 1,
            passes: 1,
            writes: None,
            tier: Tier::STANDARD,
            hosted: None,
        }
    }
}

/// Tools that the provider runs while it answers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Hosted {
    /// The request's own limit on calls.
    pub calls: Option<u64>,
    /// The lowest limit that the request can express.
    pub least_calls: u64,
    /// Whether the whole input is billed again after each call.
    pub rereads: bool,
    /// The most tokens that one call brings in, if the policy says.
    pub call_tokens: Option<u64>,
}

/// What to do with a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Plan {
    /// Hold this much and send it.
    Send(Allowance),
    /// Ask again when a hold has settled.
    Wait,
    /// The budget cannot pay for even this, the least that the request needs.
    Refuse(Amount),
}

/// A hold, and the changes to the request that make it the worst case.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Allowance {
    /// What to hold.
    pub hold: Amount,
    /// The output cap to set, if the request's own will not do.
    pub output: Option<u64>,
    /// The limit on provider-run tool calls to set, if the request's own will not do. With 0, the
    /// tools are taken out.
    pub hosted_calls: Option<u64>,
    /// Whether a limit on dollars or tokens applies.
    pub is_bound: bool,
}

/// What is left of the budgets that a request falls under.
#[derive(Debug, Clone, Copy, Default)]
pub struct Room {
    /// With every hold taken as spent.
    pub now: Limits,
    /// The most that there can be once the holds have settled.
    pub later: Limits,
}

/// Plans a request. With no `tariff` it costs nothing, which is right only with no dollar limit.
/// Pass `later` equal to `now` for a request that has waited long enough.
pub fn plan(demand: &Demand, tariff: Option<&Tariff>, room: Room) -> Result<Plan, Unpriced> {
    let stated_calls = demand.hosted.and_then(|hosted| hosted.calls);
    let least_calls = demand.hosted.map_or(0, |hosted| hosted.least_calls);
    let mut calls =
        demand.hosted.map_or(0, |_| stated_calls.unwrap_or(HOSTED_CALLS.max(least_calls)));
    let mut line = Line::new(demand, tariff, calls)?;
    // Tools that may never be called get a quarter of the room at most.
    while calls > least_calls && room.now.share(4).exceeded_by(line.at(0)).is_some() {
        calls = (calls / 2).max(least_calls);
        line = Line::new(demand, tariff, calls)?;
    }
    // One call may have half of it. Past that, the request is better sent without them.
    if calls > 0 && room.later.share(2).exceeded_by(line.at(0)).is_some_and(|key| key != "requests")
    {
        calls = 0;
        line = Line::new(demand, tariff, calls)?;
    }

    let most = tariff.and_then(|tariff| tariff.max_output().or(tariff.context()));
    let ceiling =
        demand.output.into_iter().chain(tariff.and_then(Tariff::max_output)).min().or(most);
    let wanted = ceiling.unwrap_or(AMPLE_OUTPUT);
    let least = demand.least_output.min(wanted);
    let good = wanted.min(AMPLE_OUTPUT).max(least);
    let (now, later) = (line.affords(room.now), line.affords(room.later));
    if now < Some(good) && later > now && later >= Some(least) {
        return Ok(Plan::Wait);
    }
    let Some(now) = now.filter(|now| *now >= least) else {
        return Ok(Plan::Refuse(line.at(least)));
    };
    // A request with no cap of its own leaves half the room to those beside it.
    let fair = match demand.output {
        Some(_) => now,
        None => line.affords(room.now.share(2)).unwrap_or(0).max(good).min(now),
    };
    let output = wanted.min(fair);
    let bound = room.now.bound_size();
    // An unknown ceiling matters only to a limit that output counts against.
    let open_ended = ceiling.is_none() && now < u64::MAX;
    Ok(Plan::Send(Allowance {
        hold: line.at(output),
        output: (output < wanted || open_ended).then_some(output),
        hosted_calls: (bound && demand.hosted.is_some() && Some(calls) != stated_calls)
            .then_some(calls),
        is_bound: bound,
    }))
}

/// The worst case as a function of the output cap.
struct Line {
    fixed: Amount,
    per_token: Amount,
}

impl Line {
    fn new(demand: &Demand, tariff: Option<&Tariff>, calls: u64) -> Result<Self, Unpriced> {
        // The longest prompt that the model may be given, and the input of all its passes.
        let (longest, input) = match demand.hosted.filter(|_| calls > 0) {
            None => (demand.input, demand.input.saturating_mul(demand.passes)),
            Some(Hosted { call_tokens: Some(each), rereads, .. }) => {
                let longest = demand.input.saturating_add(calls.saturating_mul(each));
                let passes = demand.passes.saturating_add(if rereads { calls } else { 0 });
                (longest, longest.saturating_mul(passes))
            }
            Some(_) => {
                let window = tariff.and_then(Tariff::context).unwrap_or(LARGEST_CONTEXT);
                let first = demand.input.saturating_add(window.saturating_mul(calls));
                (window.max(demand.input), first.saturating_mul(demand.passes))
            }
        };
        let outputs = demand.choices.saturating_mul(demand.passes);
        let mut line = Self {
            fixed: Amount { usd: Usd::ZERO, tokens: input, requests: 1 },
            per_token: Amount { usd: Usd::ZERO, tokens: outputs, requests: 0 },
        };
        let Some(tariff) = tariff else { return Ok(line) };
        // A provider may serve any request at the standard tier instead.
        for tier in [&demand.tier, &Tier::STANDARD] {
            let rates = tariff.rates(tier, longest)?;
            let fee = rates.web_search.max(rates.file_search).unwrap_or_default();
            let rate = dearest_input(&rates, demand.writes, longest)
                .ok_or_else(|| tariff.lacks_key("cache_write_long", tier))?;
            line.fixed.usd = line.fixed.usd.max(rate * input + fee * calls);
            line.per_token.usd = line.per_token.usd.max(rates.output * outputs);
        }
        Ok(line)
    }

    fn at(&self, output: u64) -> Amount {
        Amount {
            usd: self.fixed.usd + self.per_token.usd * output,
            tokens: self.per_token.tokens.saturating_mul(output).saturating_add(self.fixed.tokens),
            requests: 1,
        }
    }

    /// The highest output cap within `room`, or `None` if not even the input fits.
    fn affords(&self, room: Limits) -> Option<u64> {
        if room.exceeded_by(self.fixed).is_some() {
            return None;
        }
        let left = room.less(self.fixed);
        let by_usd = left.usd.map(|usd| usd.buys(self.per_token.usd));
        let by_tokens = left.tokens.and_then(|tokens| tokens.checked_div(self.per_token.tokens));
        Some(by_usd.into_iter().chain(by_tokens).min().unwrap_or(u64::MAX))
    }
}

fn dearest_input(rates: &Rates, writes: Option<Lifetime>, input: u64) -> Option<Usd> {
    let write = match writes.filter(|_| input >= LEAST_WRITE) {
        None => None,
        Some(Lifetime::Short) => rates.cache_write,
        Some(Lifetime::Long) => rates.cache_write.max(Some(rates.cache_write_long?)),
    };
    write.max(rates.cache_read).max(Some(rates.input))
}

/// The usage to assume when a reply gave none: its input is taken as written to the cache if the
/// request allowed that, because a budget must not count too little.
pub fn assumed_usage(input: u64, output: u64, writes: Option<Lifetime>) -> Usage {
    let usage = Usage { output, ..Usage::default() };
    match writes.filter(|_| input >= LEAST_WRITE) {
        None => Usage { input, ..usage },
        Some(Lifetime::Short) => Usage { cache_write: input, ..usage },
        Some(Lifetime::Long) => Usage { cache_write_long: input, ..usage },
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::money::{AS_OF, Prices};

    fn dollars(now: &str, later: &str) -> Room {
        let limits = |usd: &str| Limits { usd: usd.parse().ok(), ..Limits::default() };
        Room { now: limits(now), later: limits(later) }
    }

    /// On gpt-6-astra, 1,000 tokens of input cost $0.01 and 1,000 of output $0.05.
    fn astra(demand: &Demand, room: Room) -> Plan {
        plan(demand, Some(&Prices::default().tariff("gpt-6-astra", AS_OF).unwrap()), room).unwrap()
    }

    fn asking(output: Option<u64>) -> Demand {
        Demand { input: 1_000, output, ..Demand::default() }
    }

    fn allowanceed(plan: Plan) -> (String, Option<u64>) {
        let Plan::Send(allowance) = plan else { panic!("{plan:?}") };
        (allowance.hold.usd.to_string(), allowance.output)
    }

    #[test]
    fn a_request_that_fits_is_unchanged() {
        assert_eq!(
            allowanceed(astra(&asking(Some(1_000)), dollars("0.06", "1"))),
            ("0.06".into(), None)
        );
        assert_eq!(allowanceed(astra(&asking(None), dollars("20", "20"))), ("6.41".into(), None));
        assert_eq!(allowanceed(astra(&asking(None), Room::default())).1, None);
    }

    #[test]
    fn the_cap_is_lowered_to_what_is_left() {
        for output in [Some(1_000), None] {
            let plan = astra(&asking(output), dollars("0.05", "0.05"));
            assert_eq!(allowanceed(plan), ("0.05".into(), Some(800)));
        }
    }

    #[test]
    fn an_open_ended_request_leaves_room_for_others() {
        assert_eq!(
            allowanceed(astra(&asking(None), dollars("5", "5"))),
            ("2.5".into(), Some(49_800))
        );
    }

    #[test]
    fn a_request_waits_only_if_that_can_help() {
        let demand = asking(Some(1_000));
        assert_eq!(astra(&demand, dollars("0.02", "0.05")), Plan::Wait);
        assert_eq!(astra(&demand, dollars("0", "0.05")), Plan::Wait);
        let least = Amount { usd: "0.0108".parse().unwrap(), tokens: 1_016, requests: 1 };
        assert_eq!(astra(&demand, dollars("0", "0.0107")), Plan::Refuse(least));
    }

    #[test]
    fn tokens_and_requests_bind_an_unpriced_model() {
        let room = |tokens, requests| {
            let limits = Limits { usd: None, tokens, requests };
            Room { now: limits, later: limits }
        };
        let planned = |room| plan(&asking(None), None, room).unwrap();
        assert_eq!(allowanceed(planned(room(Some(1_500), None))).1, Some(500));
        assert_eq!(allowanceed(planned(room(Some(1_000_000), None))).1, Some(AMPLE_OUTPUT));
        assert_eq!(allowanceed(planned(room(None, Some(1)))).1, None);
        assert!(matches!(planned(room(None, Some(0))), Plan::Refuse(_)));
    }

    #[test]
    fn provider_run_tools_get_a_limit_that_shrinks_with_the_room() {
        let allowance = |call_tokens, room| {
            let hosted = Some(Hosted { least_calls: 1, call_tokens, ..Hosted::default() });
            match astra(&Demand { hosted, ..asking(Some(100)) }, room) {
                Plan::Send(allowance) => (allowance.hosted_calls, allowance.hold.tokens),
                other => panic!("{other:?}"),
            }
        };
        assert_eq!(allowance(Some(12_000), Room::default()).0, None);
        assert_eq!(allowance(Some(12_000), dollars("50", "50")), (Some(8), 97_100));
        assert_eq!(allowance(Some(12_000), dollars("0.3", "0.3")), (Some(1), 13_100));
        assert_eq!(allowance(Some(12_000), dollars("0.2", "0.2")), (Some(0), 1_100));
        assert_eq!(allowance(None, dollars("50", "50")), (Some(1), 1_051_100));
        assert_eq!(allowance(None, dollars("5", "5")), (Some(0), 1_100));
    }

    proptest! {
        #[test]
        fn no_reply_costs_more_than_its_hold_and_no_hold_exceeds_the_room(
            input in 1u64..400_000,
            output in proptest::option::of(1u64..200_000),
            choices in 1u64..4,
            writes in proptest::option::of(prop_oneof![Just(Lifetime::Short), Just(Lifetime::Long)]),
            tier in prop_oneof![Just(Tier::STANDARD), Just(Tier::FLEX), Just(Tier::FAST)],
            cents in 0i64..5_000,
            used in 1u64..=100,
        ) {
            let limits = Limits { usd: Some(Usd::from_picos(cents * 10_000_000_000)), ..Limits::default() };
            let demand = Demand { input, output, choices, writes, tier: tier.clone(), ..Demand::default() };
            if let Plan::Send(allowance) = astra(&demand, Room { now: limits, later: limits }) {
                prop_assert_eq!(limits.exceeded_by(allowance.hold), None);
                let cap = allowance.output.or(output).unwrap_or(u64::MAX).min(128_000);
                let usage = assumed_usage(input * used / 100, cap * choices, writes);
                let prices = Prices::default();
                for tier in [tier, Tier::STANDARD] {
                    let cost = prices.tariff("gpt-6-astra", AS_OF).unwrap().cost(&usage, &tier).unwrap();
                    prop_assert!(cost <= allowance.hold.usd && usage.tokens() <= allowance.hold.tokens);
                }
            }
        }
    }
}
