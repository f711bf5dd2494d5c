//! The verdict on a model request or a batch, under the budgets that it falls under.

use jiff::civil::Date;

use super::reserve::{self, Allowance, Amount, Demand, LARGEST_CONTEXT, Limits, Plan, Room};
use super::{Prices, Tariff, Usage, Usd};
use crate::intent::Ruling;
use crate::{Decision, GateId};

/// With no limit in force, a request that is lost is taken to have written this much.
const USUAL_OUTPUT: u64 = 4_000;

/// The budgets of one session's requests to one provider.
#[derive(Debug)]
pub struct Budgets<'a> {
    /// The session's key, which a refusal names.
    pub session: &'a str,
    /// Those that have a limit, from the narrowest to the widest.
    pub all: Vec<Budget>,
    /// Whether the request adds nothing to a bill, so that no dollar limit applies.
    pub is_free: bool,
}

/// One budget.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// Where its limits are set.
    pub table: Table,
    /// Its limits, with what a person has added.
    pub limits: Limits,
    /// What has been spent of it.
    pub spent: Amount,
    /// What is held for requests under way.
    pub held: Amount,
}

/// Where a budget's limits are set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    /// The policy's `[session]`.
    Session,
    /// The policy's `[daily.user]`.
    User,
    /// The policy's `[daily]`.
    Daily,
    /// `--max-usd`, for an evaluation or a batch.
    Run,
}

/// What the verdict on one request depends on.
#[derive(Debug)]
pub struct Request<'a> {
    /// The model that it asks for.
    pub model: &'a str,
    /// The day whose prices apply.
    pub day: Date,
    /// What it may use, apart from its input.
    pub demand: &'a Demand,
    /// A bound on its input.
    pub input: Input,
    /// The size of its prompt, in bytes or their like.
    pub weight: u64,
    /// The tokens of the conversation that it continues; `None` if parchin has not seen that.
    pub inherited: Option<u64>,
    /// A feature or endpoint whose cost cannot be metered.
    pub unmeterable: Option<&'a str>,
    /// Whether it can wait for holds to settle. If not, it goes with what there is, or is refused.
    pub may_wait: bool,
}

/// A bound on a request's input.
#[derive(Clone, Copy, Debug)]
pub enum Input {
    /// From its size in bytes. `None` if it holds something that only the provider can count.
    Rough(Option<u64>),
    /// From the tokenizer, and from what the provider said of an earlier prompt that it extends.
    Close(Option<u64>),
    /// From the provider, with the conversation that it continues.
    Counted(u64),
}

/// What the verdict on a batch depends on.
#[derive(Debug)]
pub struct Batch<'a> {
    /// The most that all of it can use.
    pub needs: Amount,
    /// Why it has no price, if it has none.
    pub unpriced: Option<&'a str>,
}

/// The terms on which a request may go.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reservation {
    /// What is held, and the changes that keep the request within it.
    pub allowance: Allowance,
    /// The usage that the hold stands for.
    pub usage: Usage,
    /// Whether the hold's dollars come from a price.
    pub is_priced: bool,
}

/// Why a request has no verdict yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    /// The budget is too close to go by the request's bytes. Count its tokens, then ask again.
    Measure,
    /// Ask again when another request has settled.
    Wait,
}

impl Table {
    /// The rule that a refusal names, for the limit on `usd`, `tokens` or `requests`.
    pub fn rule(self, limit: &str) -> String {
        let table = match self {
            Self::Session => "session",
            Self::User => "daily.user",
            Self::Daily => "daily",
            Self::Run => "run",
        };
        format!("{table}.{}{limit}", if limit == "usd" { "" } else { "model_" })
    }
}

impl Budget {
    fn left(&self) -> Limits {
        self.limits.less(self.spent + self.held)
    }

    fn refusal(&self, limit: &str, reason: String) -> Decision {
        Decision::deny(reason).by_gate(GateId::Budget).by_rule(self.table.rule(limit))
    }
}

impl Budgets<'_> {
    pub(crate) fn judge(&self, request: &Request, prices: &Prices) -> Result<Ruling, Delay> {
        let tightest = |left: fn(&Budget) -> Limits| {
            self.each().map(|budget| left(&budget)).fold(Limits::default(), Limits::tighter)
        };
        let now = tightest(Budget::left);
        // A request that is held for has been sent, whatever it turns out to cost.
        let later = Limits { requests: now.requests, ..tightest(|it| it.limits.less(it.spent)) };
        let room = Room { now, later: if request.may_wait { later } else { now } };

        let any_cap = self.each().find(|budget| budget.limits.bound_size());
        if let (Some(what), Some(budget)) = (request.unmeterable, any_cap) {
            let limit = if budget.limits.usd.is_some() { "usd" } else { "tokens" };
            let reason = format!(
                "{what} cannot be metered, so it is refused while dollars or tokens are capped"
            );
            return Ok(budget.refusal(limit, reason).into());
        }
        let tariff = (!self.is_free).then(|| prices.tariff(request.model, request.day));
        let known = tariff.as_ref().and_then(|tariff| tariff.as_ref().ok());
        let is_bound = now.bound_size();
        let demand = request.demand(is_bound, known);
        let planned = match &tariff {
            Some(Err(unpriced)) => Err(unpriced.clone()),
            _ => reserve::plan(&demand, known, room),
        };
        let is_rough = is_bound && matches!(request.input, Input::Rough(_));
        let (plan, is_priced) = match (planned, self.each().find(|it| it.limits.usd.is_some())) {
            (Ok(plan), _) => (plan, true),
            (Err(_), Some(_)) if is_rough && known.is_some() => return Err(Delay::Measure),
            (Err(unpriced), Some(budget)) => {
                let reason = format!("a dollar cap is set, and {unpriced}");
                return Ok(budget.refusal("usd", reason).into());
            }
            (Err(_), None) => (reserve::plan(&demand, None, room).unwrap_or(Plan::Wait), false),
        };
        let is_slight = |it: &Allowance| now.share(100).exceeded_by(it.hold).is_none();
        match plan {
            Plan::Send(allowance) if !is_rough || is_slight(&allowance) => {
                let input = demand.input.min(allowance.hold.tokens);
                let usage =
                    reserve::assumed_usage(input, allowance.hold.tokens - input, demand.writes);
                let reservation = Reservation { allowance, usage, is_priced };
                Ok(Ruling { reservation, ..Decision::pass().into() })
            }
            _ if is_rough => Err(Delay::Measure),
            Plan::Refuse(least) => Ok(self.shortfall(least)),
            Plan::Send(_) | Plan::Wait => Err(Delay::Wait),
        }
    }

    /// A batch holds the most that it can cost, or is refused. It never waits.
    pub(crate) fn judge_batch(&self, Batch { needs, unpriced }: &Batch) -> Decision {
        let refusal = |budget: Budget| {
            let left = budget.left();
            let unpriced = unpriced.filter(|_| left.usd.is_some());
            let limit = unpriced.map(|_| "usd").or_else(|| left.exceeded_by(*needs))?;
            let setting = match budget.table {
                Table::Run => "--max-usd".into(),
                table => table.rule(limit),
            };
            let reason = match unpriced {
                Some(why) => format!("`{setting}` caps dollars, and {why}"),
                None => format!(
                    "the batch may use {}, and `{setting}` leaves {}. Raise that, lower the output \
                     cap, send fewer cases, or collect earlier batches",
                    show(*needs, limit),
                    show(amount_of(left), limit)
                ),
            };
            Some(budget.refusal(limit, reason))
        };
        self.each().find_map(refusal).unwrap_or_else(Decision::pass)
    }

    fn each(&self) -> impl DoubleEndedIterator<Item = Budget> {
        self.all.iter().map(|budget| {
            let usd = budget.limits.usd.filter(|_| !self.is_free);
            Budget { limits: Limits { usd, ..budget.limits }, ..*budget }
        })
    }

    /// The refusal of a request that needs `least`. The widest budget that is short is named, since
    /// extending a narrower one would not help.
    fn shortfall(&self, least: Amount) -> Ruling {
        let short = self.each().rev().find_map(|it| Some((it, it.left().exceeded_by(least)?)));
        let Some((budget, limit)) = short else {
            let reason = "the budget cannot pay for this request";
            return Decision::deny(reason).by_gate(GateId::Budget).into();
        };
        let (whose, remedy) = match budget.table {
            Table::Session => {
                let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./@".contains(&byte);
                let name =
                    if self.session.bytes().all(is_plain) { self.session } else { "SESSION" };
                ("the session's", format!("Ask the user to run `parchin session extend {name}`"))
            }
            Table::Daily => {
                let rule = budget.table.rule(limit);
                ("today's", format!("Wait for midnight UTC, or ask the user to raise `{rule}`"))
            }
            Table::User => {
                let rule = budget.table.rule(limit);
                ("this user's daily", format!("Wait for midnight UTC, or raise `{rule}`"))
            }
            Table::Run => ("the run's", "Raise `--max-usd`".into()),
        };
        let needs = match limit {
            "requests" => String::new(),
            _ => format!(", and this one needs {}", show(least, limit)),
        };
        let [whole, spent, held] =
            [amount_of(budget.limits), budget.spent, budget.held].map(|it| show(it, limit));
        let reason = format!(
            "{whose} budget of {whole} cannot pay for this request: {spent} spent, {held} held for \
             requests under way{needs}. {remedy}"
        );
        Ruling { exhausted: Some(budget.table), ..budget.refusal(limit, reason).into() }
    }
}

impl Request<'_> {
    /// The most that it can use; or, when nothing limits its size, what it is likely to use.
    fn demand(&self, is_bound: bool, tariff: Option<&Tariff>) -> Demand {
        let mut demand = self.demand.clone();
        demand.input = match self.input {
            _ if !is_bound => self.weight / 4 + self.inherited.unwrap_or(0),
            Input::Counted(tokens) => tokens,
            Input::Rough(own) | Input::Close(own) => match own.zip(self.inherited) {
                Some((own, inherited)) => own.saturating_add(inherited),
                None => tariff.and_then(Tariff::context).unwrap_or(LARGEST_CONTEXT),
            },
        };
        if !is_bound {
            (demand.output, demand.hosted) = (demand.output.or(Some(USUAL_OUTPUT)), None);
        }
        demand
    }
}

fn amount_of(Limits { usd, tokens, requests }: Limits) -> Amount {
    let (tokens, requests) = (tokens.unwrap_or(0), requests.unwrap_or(0));
    Amount { usd: usd.unwrap_or(Usd::ZERO), tokens, requests }
}

fn show(amount: Amount, limit: &str) -> String {
    match limit {
        "usd" => amount.usd.pretty(),
        "tokens" => format!("{} tokens", amount.tokens),
        _ => format!("{} requests", amount.requests),
    }
}
