//! The price table, a policy's changes to it, and the cost of a bill.
//!
//! A model's prices on a day are a stack: its entry in the table, the periods of that entry that cover
//! the day, then the policy's entry and its periods. The topmost layer that has a key decides it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::civil::Date;
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::table::{Table, TableFile};
use super::{Bill, Lifetime, Tier, Usage, Usd};

/// The price table, with the entries of a policy's `[prices]` on top.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(from = "BTreeMap<String, Price>")]
pub struct Prices {
    own: BTreeMap<String, Price>,
    #[serde(skip)]
    newer: Option<Arc<TableFile>>,
}

impl From<BTreeMap<String, Price>> for Prices {
    fn from(own: BTreeMap<String, Price>) -> Self {
        Self { own, newer: None }
    }
}

/// One model's entry: dollars per million tokens, and per thousand searches.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Price {
    /// The model costs nothing, as one on your own machine does.
    free: Option<bool>,
    /// Other names of the model. Names that only add a date or `-latest` need no entry.
    aliases: Vec<String>,
    /// Plain input.
    input: Option<Figure>,
    /// Input read from the cache. Default: as `input`.
    cache_read: Option<Figure>,
    /// Input cached for 30 minutes (OpenAI) or 5 (Anthropic). Default: as `input`.
    cache_write: Option<Figure>,
    /// Input cached for 12 hours (OpenAI) or 1 (Anthropic). Unknown if only `cache_write` is set.
    cache_write_long: Option<Figure>,
    /// Output, reasoning included.
    output: Option<Figure>,
    /// A thousand web searches.
    web_search: Option<Figure>,
    /// A thousand file searches.
    file_search: Option<Figure>,
    /// The most tokens that a request can hold.
    context: Option<u64>,
    /// The most tokens that a reply can hold.
    max_output: Option<u64>,
    /// Higher prices for the whole of a request with much input.
    long_context: Option<LongContext>,
    /// Prices of `batch`, `flex`, `fast` and other tiers: a factor, or a table of rates.
    tiers: BTreeMap<String, TierPrice>,
    /// Keys of this entry on which the sources disagree.
    unconfirmed: Vec<String>,
    /// Why these rates may be higher than the bill. They make a cost an estimate.
    caveats: Vec<Caveat>,
    /// Keys that differ on some days, each table with `from`, `until` or both.
    periods: Vec<Price>,
    /// The first day of a period, such as "2026-08-21".
    #[schemars(with = "Option<String>")]
    from: Option<Date>,
    /// The last day of a period.
    #[schemars(with = "Option<String>")]
    until: Option<Date>,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Caveat {
    /// They are those of the dearest hours of the day.
    PeakHours,
    /// They are the higher ones of two providers that use this name.
    SharedName,
    /// Those for long context are the highest of several.
    LongContext,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LongContext {
    /// Applies when all input, cached or not, is more than this.
    above: u64,
    /// The factor on input and on the cache.
    input: Figure,
    /// The factor on output.
    output: Figure,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a factor such as 0.5, or a table of rates")]
enum TierPrice {
    Factor(Figure),
    Rates(Box<TierRates>),
}

/// Rates for short context, and a factor for whatever they leave open.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TierRates {
    factor: Option<Figure>,
    input: Option<Figure>,
    cache_read: Option<Figure>,
    cache_write: Option<Figure>,
    cache_write_long: Option<Figure>,
    output: Option<Figure>,
    /// Rates for long context, where the factor does not give them.
    long_context: Option<LongRates>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LongRates {
    input: Option<Figure>,
    cache_read: Option<Figure>,
    cache_write: Option<Figure>,
    cache_write_long: Option<Figure>,
    output: Option<Figure>,
}

/// A price or a factor, from 0 to 100,000.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "Decimal")]
#[schemars(with = "f64")]
pub struct Figure(Decimal);

impl TryFrom<Decimal> for Figure {
    type Error = String;

    fn try_from(figure: Decimal) -> Result<Self, String> {
        let sane = (Decimal::ZERO..=100_000.into()).contains(&figure);
        sane.then_some(Self(figure)).ok_or_else(|| format!("{figure} is not between 0 and 100,000"))
    }
}

/// Why there is no cost to give.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unpriced(String);

/// What a bill comes to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cost {
    /// The total.
    pub usd: Usd,
    /// What the total would have been with no cache.
    pub uncached: Usd,
    /// What had to be assumed or left out. With any note, the total is an estimate.
    pub notes: Vec<&'static str>,
}

impl Prices {
    /// Uses the table in `file` in place of the bundled one, if it exists and is no older.
    #[doc(hidden)]
    pub fn prefer(&mut self, file: TableFile) {
        self.newer = Some(Arc::new(file));
    }

    /// The day on which the table in use was made.
    pub fn as_of(&self) -> Result<Date, Unpriced> {
        Ok(self.table()?.as_of)
    }

    fn table(&self) -> Result<&Table, Unpriced> {
        self.newer.as_ref().map_or(Ok(Table::bundled()), |file| file.table().map_err(Unpriced))
    }

    /// The prices of `model` on `day`.
    pub fn tariff<'a>(&'a self, model: &'a str, day: Date) -> Result<Tariff<'a>, Unpriced> {
        // Google's API also takes `models/NAME`.
        let (table, name) = (self.table()?, model.strip_prefix("models/").unwrap_or(model));
        let listed = table.get(name).or_else(|| table.get(undated(name)));
        let entries = listed.into_iter().chain(self.own(model));
        let layers = entries.flat_map(|entry| [entry].into_iter().chain(&entry.periods));
        let covers = |layer: &&Price| {
            layer.from.is_none_or(|from| from <= day) && layer.until.is_none_or(|last| day <= last)
        };
        let tariff = Tariff { model, layers: layers.filter(covers).collect() };
        let known = tariff.top(|p| p.input).is_some() && tariff.top(|p| p.output).is_some();
        if known || tariff.is_free() {
            return Ok(tariff);
        }
        let what = format!("the model `{model}`");
        Err(tariff.lacks(&what, "`input` and `output`, or `free = true`,"))
    }

    /// Whether the policy has an entry for `model`.
    pub fn overrides(&self, model: &str) -> bool {
        self.own(model).is_some()
    }

    /// The names of the models in the table, without aliases and patterns.
    pub fn models(&self) -> Vec<&str> {
        let table = self.table().unwrap_or(Table::bundled());
        let own = self.own.keys().map(String::as_str).filter(|name| !name.ends_with('*'));
        let mut models: Vec<_> = table.models().chain(own).collect();
        models.sort_unstable();
        models.dedup();
        models
    }

    /// The cost of a reply from `model` on `day`.
    pub fn cost(&self, model: &str, bill: &Bill, day: Date) -> Result<Cost, Unpriced> {
        let listed = self.listed_cost(model, bill, day);
        let Some(usd) = bill.reported else { return listed };
        let saved = listed.map_or(Usd::ZERO, |listed| listed.uncached - listed.usd);
        Ok(Cost { usd, uncached: usd + saved, notes: bill.notes.clone() })
    }

    fn listed_cost(&self, model: &str, bill: &Bill, day: Date) -> Result<Cost, Unpriced> {
        let mut cost = Cost { notes: bill.notes.clone(), ..Cost::default() };
        for (other, usage) in &bill.passes {
            let tariff = self.tariff(other.as_deref().unwrap_or(model), day)?;
            cost.usd += tariff.cost(usage, &bill.tier)?;
            cost.uncached += tariff.cost(&usage.uncached(), &bill.tier)?;
            if usage.cache_write_long > 0 && tariff.long_write_is_unconfirmed() {
                cost.notes.push("sources disagree on this model's price for long cache writes");
            }
            cost.notes.extend(tariff.caveats(usage.all_input()));
        }
        cost.notes.dedup();
        Ok(cost)
    }

    /// The policy's entry by name, by alias, or by the longest pattern such as `llama*`.
    fn own(&self, model: &str) -> Option<&Price> {
        let names = [model, undated(model)];
        let by_alias =
            || self.own.values().find(|p| p.aliases.iter().any(|a| names.contains(&&**a)));
        let by_pattern = || {
            let fits = |name: &str| name.strip_suffix('*').is_some_and(|s| model.starts_with(s));
            self.own.iter().filter(|(name, _)| fits(name)).max_by_key(|(name, _)| name.len())
        };
        let by_name = names.iter().find_map(|name| self.own.get(*name));
        by_name.or_else(by_alias).or_else(|| Some(by_pattern()?.1))
    }
}

/// `model` without `-latest`, `-2026-08-21`, `-20260821` or `@20260821`.
fn undated(model: &str) -> &str {
    let without = |pattern: &str| {
        let (name, tail) = model.split_at_checked(model.len().checked_sub(pattern.len())?)?;
        let fits = |(want, got): (u8, u8)| want == got || (want == b'0' && got.is_ascii_digit());
        pattern.bytes().zip(tail.bytes()).all(fits).then_some(name)
    };
    ["-latest", "-2000-00-00", "-20000000", "@20000000"]
        .into_iter()
        .find_map(without)
        .unwrap_or(model)
}

/// One model's prices on one day.
#[derive(Debug, Clone)]
pub struct Tariff<'a> {
    model: &'a str,
    layers: Vec<&'a Price>,
}

/// The price of one token in each bucket, and of one search. `None` is a price that is not known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[expect(missing_docs, reason = "the fields are those of `Usage`")]
pub struct Rates {
    pub input: Usd,
    pub cache_read: Option<Usd>,
    pub cache_write: Option<Usd>,
    pub cache_write_long: Option<Usd>,
    pub output: Usd,
    pub web_search: Option<Usd>,
    pub file_search: Option<Usd>,
}

impl Rates {
    /// The rates of a model that costs nothing.
    pub const FREE: Self = Self {
        input: Usd::ZERO,
        cache_read: Some(Usd::ZERO),
        cache_write: Some(Usd::ZERO),
        cache_write_long: Some(Usd::ZERO),
        output: Usd::ZERO,
        web_search: Some(Usd::ZERO),
        file_search: Some(Usd::ZERO),
    };

    /// The price of writing a token to the cache.
    pub fn write(&self, lifetime: Lifetime) -> Option<Usd> {
        match lifetime {
            Lifetime::Short => self.cache_write,
            Lifetime::Long => self.cache_write_long,
        }
    }

    /// How many uses of a prefix, counting the one that writes it, make caching cheaper than not.
    pub fn uses_to_repay(&self, lifetime: Lifetime) -> Option<u64> {
        let (read, write) = (self.cache_read?, self.write(lifetime)?);
        (read < self.input).then(|| (write - read).buys(self.input - read) + 1)
    }
}

impl Tariff<'_> {
    /// Whether the model costs nothing.
    pub fn is_free(&self) -> bool {
        self.top(|p| p.free) == Some(true)
    }

    /// The most tokens that a request can hold, if known.
    pub fn context(&self) -> Option<u64> {
        self.top(|p| p.context)
    }

    /// The most tokens that a reply can hold, if known.
    pub fn max_output(&self) -> Option<u64> {
        self.top(|p| p.max_output)
    }

    /// The tiers that the table lists for this model, the standard one first.
    pub fn tiers(&self) -> Vec<Tier> {
        let names = self.layers.iter().flat_map(|layer| layer.tiers.keys());
        let mut tiers: Vec<_> = names.map(|name| Tier::named(name)).collect();
        tiers.sort();
        tiers.dedup();
        tiers.insert(0, Tier::STANDARD);
        tiers
    }

    /// The rates in `tier` for a request with `all_input` tokens of input.
    pub fn rates(&self, tier: &Tier, all_input: u64) -> Result<Rates, Unpriced> {
        if self.is_free() {
            return Ok(Rates::FREE);
        }
        let unknown = |at: &str| {
            let what = format!("the tier `{tier}` of `{}`{at}", self.model);
            self.lacks(&what, &format!("`tiers.{tier}`"))
        };
        let mut own = self.tier(tier).ok_or_else(|| unknown(""))?;
        let long = self.long_context(all_input);
        if long.is_some() {
            let LongRates { input, cache_read, cache_write, cache_write_long, output } =
                own.long_context.unwrap_or_default();
            own = TierRates { input, cache_read, cache_write, cache_write_long, output, ..own };
        }
        let (on_input, on_output) =
            long.map_or((Decimal::ONE, Decimal::ONE), |long| (long.input.0, long.output.0));
        let rate = |own_rate: Option<Figure>, list: Option<Figure>, on: Decimal| {
            let per_million =
                own_rate.map(|rate| rate.0).or_else(|| Some(list?.0 * own.factor?.0 * on));
            per_million.map(|dollars| Usd::scaled(dollars, 6))
        };
        let needed = |rate: Option<Usd>| rate.ok_or_else(|| unknown(" at this length"));
        let input = needed(rate(own.input, self.top(|p| p.input), on_input))?;
        let cache = |own_rate: Option<Figure>, list: Option<Figure>| match own_rate.or(list) {
            Some(_) => rate(own_rate, list, on_input),
            None => Some(input),
        };
        let (write, long_write) = (self.top(|p| p.cache_write), self.top(|p| p.cache_write_long));
        let search = |per_thousand: Figure| Usd::scaled(per_thousand.0, 3);
        Ok(Rates {
            input,
            cache_read: cache(own.cache_read, self.top(|p| p.cache_read)),
            cache_write: cache(own.cache_write, write),
            cache_write_long: match write {
                Some(_) => rate(own.cache_write_long, long_write, on_input),
                None => cache(own.cache_write_long, long_write),
            },
            output: needed(rate(own.output, self.top(|p| p.output), on_output))?,
            web_search: self.top(|p| p.web_search).map(search),
            file_search: self.top(|p| p.file_search).map(search),
        })
    }

    /// The cost of one run of the model.
    pub fn cost(&self, usage: &Usage, tier: &Tier) -> Result<Usd, Unpriced> {
        let rates = self.rates(tier, usage.all_input())?;
        let optional = [
            (usage.cache_read, rates.cache_read, "cache_read"),
            (usage.cache_write, rates.cache_write, "cache_write"),
            (usage.cache_write_long, rates.cache_write_long, "cache_write_long"),
            (usage.web_searches, rates.web_search, "web_search"),
            (usage.file_searches, rates.file_search, "file_search"),
        ];
        let mut total = rates.input * usage.input + rates.output * usage.output;
        for (count, rate, key) in optional.into_iter().filter(|(count, ..)| *count > 0) {
            total += rate.ok_or_else(|| self.lacks_key(key, tier))? * count;
        }
        Ok(total)
    }

    pub(super) fn lacks_key(&self, key: &str, tier: &Tier) -> Unpriced {
        self.lacks(&format!("`{key}` on `{}` ({tier})", self.model), &format!("`{key}`"))
    }

    fn lacks(&self, what: &str, key: &str) -> Unpriced {
        let model = self.model;
        Unpriced(format!(
            "no price is known for {what}; set {key} under [prices.\"{model}\"] in the policy"
        ))
    }

    fn top<T>(&self, key: impl Fn(&Price) -> Option<T>) -> Option<T> {
        self.layers.iter().rev().find_map(|layer| key(layer))
    }

    fn tier(&self, tier: &Tier) -> Option<TierRates> {
        // OpenAI's discounts for a completion window are the same for every model.
        let percent = match tier.name() {
            "standard" => Some(100),
            "background_2h" => Some(70),
            "background_8h" => Some(60),
            _ => None,
        };
        let general = percent.map(|percent| TierPrice::Factor(Figure(Decimal::new(percent, 2))));
        Some(match self.top(|p| p.tiers.get(tier.name()).cloned()).or(general)? {
            TierPrice::Factor(factor) => TierRates { factor: Some(factor), ..TierRates::default() },
            TierPrice::Rates(rates) => *rates,
        })
    }

    /// The factors on a request of this size. A period ends a surcharge by making them 1.
    fn long_context(&self, all_input: u64) -> Option<LongContext> {
        let raises = |long: &LongContext| [long.input.0, long.output.0] != [Decimal::ONE; 2];
        self.top(|p| p.long_context).filter(|long| all_input > long.above && raises(long))
    }

    /// The caveats of the layer that sets the price of input.
    fn caveats(&self, all_input: u64) -> impl Iterator<Item = &'static str> {
        let layer = self.layers.iter().rev().find(|p| p.input.is_some() && !self.is_free());
        let is_long = self.long_context(all_input).is_some();
        layer.into_iter().flat_map(|p| &p.caveats).filter_map(move |caveat| match caveat {
            Caveat::PeakHours => Some("priced at the peak rate, which off-peak hours undercut"),
            Caveat::SharedName => Some("priced at the dearer of two providers of this name"),
            Caveat::LongContext => is_long.then_some("priced at the highest long-context rate"),
        })
    }

    fn long_write_is_unconfirmed(&self) -> bool {
        let doubted = |p: &Price| p.unconfirmed.iter().any(|key| key == "cache_write_long");
        !self.is_free() && self.top(|p| p.cache_write_long.map(|_| doubted(p))) == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::money::AS_OF;

    fn priced(prices: &Prices, model: &str, tier: &str, usage: Usage, day: Date) -> String {
        let cost = prices.cost(model, &Bill::new(usage, Tier::named(tier)), day);
        cost.map_or_else(|error| error.to_string(), |cost| cost.usd.to_string())
    }

    fn cost(model: &str, tier: &str, usage: Usage) -> String {
        priced(&Prices::default(), model, tier, usage, AS_OF)
    }

    fn plain(input: u64, output: u64) -> Usage {
        Usage { input, output, ..Usage::default() }
    }

    #[test]
    fn every_bundled_model_has_rates_in_each_of_its_tiers() {
        let prices = Prices::default();
        assert!(prices.models().len() > 900);
        for model in prices.models() {
            let tariff = prices.tariff(model, AS_OF).unwrap();
            for tier in tariff.tiers() {
                let costs = tariff.rates(&tier, 0).unwrap().input > Usd::ZERO;
                assert!(costs || tariff.is_free(), "{model} {tier}");
            }
        }
    }

    #[test]
    fn each_token_is_priced_in_its_own_bucket() {
        let usage = Usage { cache_read: 15_000, cache_write: 3_000, ..plain(6_000, 1_500) };
        assert_eq!(cost("gpt-6-astra", "default", usage), "0.1875");
        assert_eq!(cost("gpt-6-luna", "default", usage), "0.001875");
        let usage = Usage {
            cache_read: 4_000,
            cache_write: 3_000,
            cache_write_long: 4_000,
            ..plain(1_000, 0)
        };
        assert_eq!(cost("gpt-6.1-terra", "default", usage), "0.01495");
    }

    #[test]
    fn long_context_reprices_the_whole_request() {
        let cached = |cache_read| Usage { cache_read, ..plain(2_000, 1_000) };
        assert_eq!(cost("gpt-6-astra", "default", cached(270_000)), "0.34");
        assert_eq!(cost("gpt-6-astra", "default", cached(270_001)), "0.655002");
        assert_eq!(cost("claude-haiku-5-5", "standard", plain(100_001, 1_000)), "0.0525005");
    }

    #[test]
    fn tiers_scale_tokens_and_not_searches() {
        let usage = Usage { web_searches: 2, ..plain(100_000, 0) };
        let tiers = ["standard", "flex", "batch", "fast", "background_2h", "background_8h"];
        let costs = tiers.map(|tier| cost("gpt-6-astra", tier, usage));
        assert_eq!(costs, ["1.02", "0.52", "0.52", "2.02", "0.72", "0.62"]);
    }

    #[test]
    fn prices_follow_the_day() {
        let on = |model, tier, day: &str| {
            priced(&Prices::default(), model, tier, plain(100_000, 0), day.parse().unwrap())
        };
        let days = ["2026-08-20", "2026-08-21", "2026-11-30", "2026-12-01"];
        assert_eq!(
            days.map(|day| on("gpt-5.6-sol", "standard", day)),
            ["0.5", "0.4", "0.4", "0.5"]
        );
        assert_eq!(on("gpt-6.2-sol", "ultrafast", "2027-02-28"), "0.6");
        assert_eq!(on("gpt-6.2-sol", "ultrafast", "2027-03-01"), "1.2");
    }

    #[test]
    fn snapshots_cost_what_their_model_does_and_relatives_do_not() {
        for model in ["gpt-4o-2024-08-06", "gpt-4o"] {
            assert_eq!(cost(model, "default", plain(1_000_000, 0)), "2.5");
        }
        assert_eq!(cost("gpt-4o-2024-05-13", "default", plain(1_000_000, 0)), "5");
        assert_eq!(cost("claude-haiku-4-5-20251001", "standard", plain(1_000, 0)), "0.001");
        assert!(cost("gpt-6-luna-pro", "default", plain(1, 1)).starts_with("no price"));
    }

    #[test]
    fn what_the_table_lacks_is_not_guessed() {
        let long_write = Usage { cache_write_long: 2_000, ..plain(1, 1) };
        assert_eq!(
            cost("gpt-6.2-cyber", "default", long_write),
            "no price is known for `cache_write_long` on `gpt-6.2-cyber` (standard); \
             set `cache_write_long` under [prices.\"gpt-6.2-cyber\"] in the policy"
        );
        assert!(cost("gpt-6-luna", "scale", plain(1, 1)).contains("the tier `scale`"));
        assert!(cost("gpt-5.5", "fast", plain(300_000, 1)).contains("at this length"));
        let bill = Bill::new(long_write, Tier::STANDARD);
        assert_eq!(Prices::default().cost("gpt-6.2-sol", &bill, AS_OF).unwrap().notes.len(), 1);
    }

    #[test]
    fn a_policy_changes_single_keys_and_adds_models() {
        let text = "'gpt-6.2-sol'.cache_write_long = 5\n'llama*'.free = true\n\
                    'llama-hosted' = { input = 0.3, output = 0.6 }";
        let prices: Prices = toml::from_str(text).unwrap();
        let usage = Usage { cache_write_long: 1_000, ..plain(1_000, 0) };
        let cost = prices.cost("gpt-6.2-sol", &Bill::new(usage, Tier::STANDARD), AS_OF).unwrap();
        assert_eq!((cost.usd.to_string(), cost.notes.len()), ("0.007".into(), 0));
        assert_eq!(priced(&prices, "llama3:8b", "flex", usage, AS_OF), "0");
        assert_eq!(priced(&prices, "llama-hosted", "default", usage, AS_OF), "0.0006");
        assert!(toml::from_str::<Prices>("m.input = -1").is_err());
    }

    #[test]
    fn two_uses_repay_half_an_hour_and_three_repay_twelve_hours() {
        let prices = Prices::default();
        let uses = |model| {
            let rates = prices.tariff(model, AS_OF).unwrap().rates(&Tier::STANDARD, 0).unwrap();
            [Lifetime::Short, Lifetime::Long].map(|lifetime| rates.uses_to_repay(lifetime))
        };
        assert_eq!(uses("gpt-6-luna"), [Some(2), Some(3)]);
        assert_eq!(uses("gpt-6.2-cyber"), [Some(2), None]);
        assert_eq!(uses("gpt-4"), [None, None]);
    }
}
