//! What a request used, in one form for every provider.

use std::borrow::Cow;
use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::Usd;

/// Tokens and searches. Every token is in exactly one of the five buckets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Usage {
    /// Input that was neither read from the cache nor written to it.
    pub input: u64,
    /// Input read from the cache.
    pub cache_read: u64,
    /// Input written to the cache for the short lifetime.
    pub cache_write: u64,
    /// Input written to the cache for the long lifetime.
    pub cache_write_long: u64,
    /// Output, reasoning included.
    pub output: u64,
    /// The part of `output` that was reasoning. Not a bucket of its own.
    pub reasoning: u64,
    /// Billable web searches that the provider ran.
    pub web_searches: u64,
    /// File searches that the provider ran.
    pub file_searches: u64,
}

impl Usage {
    /// Input written to the cache, for either lifetime.
    pub fn written(&self) -> u64 {
        self.cache_write.saturating_add(self.cache_write_long)
    }

    /// All input, cached or not.
    pub fn all_input(&self) -> u64 {
        self.input.saturating_add(self.cache_read).saturating_add(self.written())
    }

    /// All input and output.
    pub fn tokens(&self) -> u64 {
        self.all_input().saturating_add(self.output)
    }

    /// The same request, had there been no cache.
    pub fn uncached(&self) -> Self {
        let input = self.all_input();
        Self { input, cache_read: 0, cache_write: 0, cache_write_long: 0, ..*self }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        add(&mut self.input, other.input);
        add(&mut self.cache_read, other.cache_read);
        add(&mut self.cache_write, other.cache_write);
        add(&mut self.cache_write_long, other.cache_write_long);
        add(&mut self.output, other.output);
        add(&mut self.reasoning, other.reasoning);
        add(&mut self.web_searches, other.web_searches);
        add(&mut self.file_searches, other.file_searches);
    }
}

/// How long a cache write is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lifetime {
    /// 30 minutes at OpenAI, 5 at Anthropic.
    Short,
    /// 12 hours at OpenAI, 1 at Anthropic.
    Long,
}

/// A class of service with its own prices. Providers add them, so any name is one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tier(Cow<'static, str>);

impl Tier {
    /// The list price.
    pub const STANDARD: Self = Self(Cow::Borrowed("standard"));
    /// Slower, and sometimes out of capacity.
    pub const FLEX: Self = Self(Cow::Borrowed("flex"));
    /// OpenAI's `priority` or `fast`, and Anthropic's `speed: "fast"`.
    pub const FAST: Self = Self(Cow::Borrowed("fast"));
    /// Either provider's batch API.
    pub const BATCH: Self = Self(Cow::Borrowed("batch"));
    /// A background response that may take two hours.
    pub const BACKGROUND_2H: Self = Self(Cow::Borrowed("background_2h"));
    /// A background response that may take eight hours.
    pub const BACKGROUND_8H: Self = Self(Cow::Borrowed("background_8h"));

    /// The tier with this name in the price table.
    pub fn named(name: &str) -> Self {
        match name {
            "standard" | "default" | "auto" | "standard_only" => Self::STANDARD,
            _ => Self(name.to_owned().into()),
        }
    }

    /// Its name in the price table.
    pub fn name(&self) -> &str {
        &self.0
    }
}

impl Default for Tier {
    fn default() -> Self {
        Self::STANDARD
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Everything that one reply says was used.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Bill {
    /// One entry for each time that a model ran, since each is long or short context by itself.
    /// An entry names its model if that is not the reply's: an advisor, or one that declined.
    pub passes: Vec<(Option<String>, Usage)>,
    /// The tier that served the request.
    pub tier: Tier,
    /// What the provider says that it charged, which counts for more than any list of prices.
    pub reported: Option<Usd>,
    /// What had to be assumed or left out. With any note, the cost is an estimate.
    pub notes: Vec<&'static str>,
}

impl Bill {
    /// The bill for one run of the reply's own model.
    pub fn new(usage: Usage, tier: Tier) -> Self {
        Self { passes: vec![(None, usage)], tier, ..Self::default() }
    }

    /// The sum over all passes.
    pub fn usage(&self) -> Usage {
        let mut sum = Usage::default();
        self.passes.iter().for_each(|(_, usage)| sum += *usage);
        sum
    }
}
