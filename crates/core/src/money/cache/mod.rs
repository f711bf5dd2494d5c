//! Why a prompt missed the provider's cache, and what that cost.
//!
//! A prompt is known only by its [`Shape`]: the kind, size and keyed digests of its blocks. Sizes
//! are bytes, so the tokens of a miss are the provider's count of the earlier prompt, in proportion.
//! A cache that was written or read outside the session cannot be seen.

mod shape;

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
pub use shape::{Block, Kind, Shape, timeless};

use super::{Lifetime, Rates, Usage, Usd};

/// Providers cache no prefix with fewer tokens than this.
pub const LEAST_PREFIX: u64 = 1_024;
/// How many earlier requests are searched for the one that a prompt continues.
const LOOK_BACK: usize = 32;

/// A settled request, as the diagnosis needs it.
#[derive(Debug, Clone)]
pub struct Sample {
    /// The model that it asked for.
    pub model: String,
    /// When it was sent.
    pub started: Timestamp,
    /// When its reply began.
    pub answered: Timestamp,
    /// The lifetime for which it let the provider cache, and how long that is.
    pub lifetime: Option<(Lifetime, SignedDuration)>,
    /// Its prompt.
    pub shape: Shape,
    /// What the reply reported.
    pub usage: Usage,
    /// Its rates, if they are known.
    pub rates: Option<Rates>,
}

/// Why tokens were paid for that need not have been.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "`explain` gives each one's meaning")]
pub enum Cause {
    ModelChanged,
    SettingsChanged,
    ToolsReordered,
    ToolEdited,
    ToolsChanged,
    DateInInstructions,
    InstructionsChanged,
    DateInMessage,
    HistoryRewritten,
    Masked,
    Expired,
    NotRequested,
    SentTogether,
    Provider,
    TooShort,
    NeverRead,
    Unseen,
}

impl Cause {
    /// What happened, and the remedy.
    pub fn explain(self) -> (&'static str, &'static str) {
        match self {
            Self::ModelChanged => ("the model changed", "keep one model for a conversation"),
            Self::SettingsChanged => (
                "the cache key, reasoning or format settings changed",
                "keep those settings the same for a conversation",
            ),
            Self::ToolsReordered => ("the tools were reordered", "sort the tools by name"),
            Self::ToolEdited => {
                ("a tool's definition changed", "keep changing values out of tool descriptions")
            }
            Self::ToolsChanged => (
                "the tool list changed",
                "send the same list each time and narrow it with `allowed_tools` in `tool_choice` \
                 (Anthropic: `defer_loading`)",
            ),
            Self::DateInInstructions => (
                "a date, time or number in the instructions changed",
                "move it to the end of the prompt",
            ),
            Self::InstructionsChanged => {
                ("the instructions changed", "append a new message and leave them as they were")
            }
            Self::DateInMessage => (
                "a date, time or number in an earlier message changed",
                "move it to the end of the prompt",
            ),
            Self::HistoryRewritten => {
                ("the history was rewritten", "only append, or rewrite rarely and much at once")
            }
            Self::Masked => {
                ("parchin masked old tool results", "none needed: later turns repay it")
            }
            Self::Expired => (
                "the cache had expired",
                "ask for the long lifetime, if enough uses follow to repay it",
            ),
            Self::NotRequested => (
                "the earlier request did not ask for caching",
                "put a cache breakpoint after the part that repeats",
            ),
            Self::SentTogether => (
                "it was sent before the earlier request had written the cache",
                "send one request first, or a `prewarm`, and then the rest",
            ),
            Self::Provider => (
                "the shared prefix was not read, though it had not changed",
                "put a cache breakpoint at its end; at OpenAI, also send a steady `prompt_cache_key`",
            ),
            Self::TooShort => (
                "the repeated prefix is under 1,024 tokens, which is never cached",
                "move more of what repeats to the front, or leave it uncached",
            ),
            Self::Unseen => (
                "the prompt was not read from the cache, and a session log does not show why",
                "start the agent with `parchin run`, which finds the first block that changed",
            ),
            Self::NeverRead => (
                "a prefix was written to the cache and never read",
                "for a one-off prompt, set `prompt_cache_options.mode` to `explicit` with no \
                 breakpoint (Anthropic: leave out `cache_control`)",
            ),
        }
    }
}

/// One miss, or one wasted write.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    /// The index of the request among the samples.
    pub request: usize,
    /// The index of the earlier request whose cache it could have read.
    pub earlier: Option<usize>,
    /// What happened.
    pub cause: Cause,
    /// The first block that changed: its kind, and its place among those of that kind, from 1.
    pub block: Option<(Kind, usize)>,
    /// The tokens concerned.
    pub tokens: u64,
    /// What they cost beyond what they needed to, if their prices are known.
    pub usd: Option<Usd>,
}

/// The misses and wasted writes of a session, whose `samples` are in the order of sending.
pub fn diagnose(samples: &[Sample]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut wanted_again = vec![false; samples.len()];
    let mut too_short = false;
    for (request, sample) in samples.iter().enumerate() {
        let known = Known::new(&sample.shape);
        let candidates = (request.saturating_sub(LOOK_BACK)..request)
            .map(|earlier| (known.shared_tokens(&samples[earlier]), earlier));
        let Some((shared, earlier)) = candidates.max() else { continue };
        let (before, usage) = (&samples[earlier], &sample.usage);
        let shared = shared.min(usage.all_input());
        let missed = shared.saturating_sub(usage.cache_read);
        let finding = |cause, block, usd| Finding {
            request,
            earlier: Some(earlier),
            cause,
            block,
            tokens: missed,
            usd,
        };
        if shared < LEAST_PREFIX {
            // Said once: every short request of a session would say the same.
            if !too_short && usage.cache_read == 0 && shared * 2 > usage.all_input() {
                too_short = true;
                findings.push(finding(Cause::TooShort, None, Some(Usd::ZERO)));
            }
        } else if is_miss(usage, shared) {
            let (cause, block) = cause(before, sample, &known);
            findings.push(finding(
                cause,
                block,
                surcharge(sample, missed, |rates| rates.cache_read),
            ));
            // The miss already accounts for the write that it wasted.
            wanted_again[request] = true;
            wanted_again[earlier] = true;
        } else {
            // The read may have been of any recent prompt that starts the same way.
            let common = sample.shape.common(&before.shape);
            for other in request.saturating_sub(LOOK_BACK)..request {
                wanted_again[other] |= sample.shape.common(&samples[other].shape) >= common;
            }
        }
    }
    for (request, sample) in samples.iter().enumerate() {
        let tokens = sample.usage.written();
        if tokens > 0 && sample.usage.cache_read == 0 && !wanted_again[request] {
            let usd = surcharge(sample, tokens, |rates| Some(rates.input));
            findings.push(Finding {
                request,
                earlier: None,
                cause: Cause::NeverRead,
                block: None,
                tokens,
                usd,
            });
        }
    }
    findings.sort_by_key(|finding| finding.request);
    findings
}

/// The misses of one conversation whose prompts are known only by their counts, as in a client's
/// session log. Each prompt is taken to extend the one before, unless it is much shorter, as after
/// a compaction.
pub fn diagnose_counts(samples: &[Sample]) -> Vec<Finding> {
    let miss = |(earlier, (before, now)): (usize, (&Sample, &Sample))| {
        let (was, is) = (before.usage.all_input(), now.usage.all_input());
        let shared = was.min(is);
        if is < was - was / 4 || shared < LEAST_PREFIX || !is_miss(&now.usage, shared) {
            return None;
        }
        // The instructions may stay cached through other sessions, so some reads are no proof.
        let idle = now.started.duration_since(before.answered);
        let cause = match before.lifetime {
            _ if before.model != now.model => Cause::ModelChanged,
            Some((_, lifetime)) if idle > lifetime => Cause::Expired,
            _ => Cause::Unseen,
        };
        let tokens = shared.saturating_sub(now.usage.cache_read);
        let usd = surcharge(now, tokens, |rates| rates.cache_read);
        let (request, earlier) = (earlier + 1, Some(earlier));
        Some(Finding { request, earlier, cause, block: None, tokens, usd })
    };
    samples.iter().zip(samples.iter().skip(1)).enumerate().filter_map(miss).collect()
}

/// Whether a request read notably less than the `shared` tokens that it could have.
fn is_miss(usage: &Usage, shared: u64) -> bool {
    let missed = shared.saturating_sub(usage.cache_read);
    usage.cache_read == 0 || missed >= LEAST_PREFIX.max(shared / 20)
}

/// A prompt's blocks, for recognising them in another prompt.
struct Known<'a> {
    shape: &'a Shape,
    digests: HashSet<u64>,
}

impl<'a> Known<'a> {
    fn new(shape: &'a Shape) -> Self {
        Self { shape, digests: shape.0.iter().map(|block| block.digest).collect() }
    }

    /// Whether the block at `at` of another prompt is in this one, perhaps touched up.
    fn has(&self, at: usize, block: &Block) -> bool {
        let touched_up = |own: &Block| {
            let similar_size = own.bytes.abs_diff(block.bytes) <= block.bytes / 20;
            own.kind == block.kind
                && (own.likeness == block.likeness
                    || (own.kind == Kind::Instructions && similar_size))
        };
        self.digests.contains(&block.digest) || self.shape.0.get(at).is_some_and(touched_up)
    }

    fn shared_tokens(&self, earlier: &Sample) -> u64 {
        let (mut shared, mut all) = (0u128, 0u128);
        for (at, block) in
            earlier.shape.0.iter().enumerate().filter(|(_, b)| b.kind != Kind::Settings)
        {
            all += u128::from(block.bytes);
            shared += if self.has(at, block) { u128::from(block.bytes) } else { 0 };
        }
        (u128::from(earlier.usage.all_input()) * shared).checked_div(all).unwrap_or(0) as u64
    }
}

fn cause(before: &Sample, now: &Sample, known: &Known) -> (Cause, Option<(Kind, usize)>) {
    if before.model != now.model {
        return (Cause::ModelChanged, None);
    }
    let Some((_, lifetime)) = before.lifetime else { return (Cause::NotRequested, None) };
    if now.usage.cache_read == 0 && now.started.duration_since(before.answered) > lifetime {
        return (Cause::Expired, None);
    }
    let at = now.shape.common(&before.shape);
    let stranded =
        before.shape.0.iter().enumerate().skip(at).any(|(at, block)| known.has(at, block));
    let (Some(old), Some(new), true) = (before.shape.0.get(at), now.shape.0.get(at), stranded)
    else {
        let early = now.started < before.answered;
        return (if early { Cause::SentTogether } else { Cause::Provider }, None);
    };
    let same_tools = |key| before.shape.tools(key) == now.shape.tools(key);
    let either = |kind| old.kind == kind || new.kind == kind;
    let dated = old.kind == new.kind && old.likeness == new.likeness;
    let cause = match new.kind {
        Kind::Settings => Cause::SettingsChanged,
        _ if either(Kind::Tool) && same_tools(|tool| tool.digest) => Cause::ToolsReordered,
        _ if either(Kind::Tool) && same_tools(|tool| tool.likeness.into()) => Cause::ToolEdited,
        _ if either(Kind::Tool) => Cause::ToolsChanged,
        Kind::Instructions if dated => Cause::DateInInstructions,
        _ if either(Kind::Instructions) => Cause::InstructionsChanged,
        Kind::Masked => Cause::Masked,
        Kind::User if dated => Cause::DateInMessage,
        _ => Cause::HistoryRewritten,
    };
    let kind = if either(Kind::Tool) { Kind::Tool } else { new.kind };
    let family = |kind| if kind == Kind::Masked { Kind::Result } else { kind };
    let place = now.shape.0[..at].iter().filter(|block| family(block.kind) == family(kind)).count();
    (cause, Some((family(kind), place + 1)))
}

/// What `tokens` of a request's uncached input cost beyond the rate `instead`. They lead the
/// prompt, so they are those that were written, the long-lived first.
fn surcharge(sample: &Sample, tokens: u64, instead: fn(&Rates) -> Option<Usd>) -> Option<Usd> {
    let (rates, usage) = (sample.rates.as_ref()?, &sample.usage);
    let buckets = [
        (usage.cache_write_long, rates.cache_write_long),
        (usage.cache_write, rates.cache_write),
        (usage.input, Some(rates.input)),
    ];
    let (mut left, mut usd) = (tokens, Usd::ZERO);
    for (size, rate) in buckets.into_iter().filter(|(size, _)| *size > 0) {
        usd += (rate? - instead(rates)?) * left.min(size);
        left = left.saturating_sub(size);
    }
    Some(usd)
}

#[cfg(test)]
mod tests {
    use std::hash::{DefaultHasher, Hash, Hasher};

    use super::*;
    use crate::money::{AS_OF, Prices, Tier};

    fn hash(value: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        hasher.finish()
    }

    /// A request on gpt-6-astra whose blocks have 2,000 tokens each. It writes what it does not read.
    fn sample(minute: i64, blocks: &[(Kind, &str)], cache_read: u64) -> Sample {
        let block = |(kind, text): &(Kind, &str)| Block {
            kind: *kind,
            bytes: 8_000,
            digest: hash(text),
            likeness: hash(timeless(text).collect::<Vec<_>>()) as u32,
        };
        let started = Timestamp::from_second(minute * 60).unwrap();
        let cache_write = blocks.len() as u64 * 2_000 - cache_read;
        Sample {
            model: "gpt-6-astra".into(),
            started,
            answered: started + SignedDuration::from_secs(1),
            lifetime: Some((Lifetime::Short, SignedDuration::from_mins(30))),
            shape: Shape(blocks.iter().map(block).collect()),
            usage: Usage { cache_read, cache_write, ..Usage::default() },
            rates: Prices::default()
                .tariff("gpt-6-astra", AS_OF)
                .unwrap()
                .rates(&Tier::STANDARD, 0)
                .ok(),
        }
    }

    const FIRST: [(Kind, &str); 5] = [
        (Kind::Tool, "read"),
        (Kind::Tool, "write"),
        (Kind::Instructions, "Today is Monday, 30 Nov 2026."),
        (Kind::Result, "a file"),
        (Kind::User, "go on"),
    ];

    fn changed(at: usize, block: (Kind, &'static str)) -> Vec<(Kind, &'static str)> {
        let mut blocks = FIRST.to_vec();
        blocks[at] = block;
        blocks
    }

    fn only_finding(second: Sample) -> Finding {
        let findings = diagnose(&[sample(0, &FIRST, 0), second]);
        assert_eq!(findings.len(), 1, "{findings:?}");
        findings[0].clone()
    }

    #[test]
    fn a_growing_conversation_has_no_finding() {
        let longer = [&FIRST[..], &[(Kind::User, "more")]].concat();
        assert_eq!(diagnose(&[sample(0, &FIRST, 0), sample(1, &longer, 10_000)]), []);
        let asked_anew = changed(4, (Kind::User, "another question"));
        assert_eq!(diagnose(&[sample(0, &FIRST, 0), sample(1, &asked_anew, 8_000)]), []);
    }

    #[test]
    fn a_new_date_is_named_and_priced() {
        let blocks = changed(2, (Kind::Instructions, "Today is Tuesday, 1 Dec 2026."));
        let expected = Finding {
            request: 1,
            earlier: Some(0),
            cause: Cause::DateInInstructions,
            block: Some((Kind::Instructions, 1)),
            tokens: 6_000,
            usd: "0.069".parse().ok(),
        };
        assert_eq!(only_finding(sample(1, &blocks, 4_000)), expected);
    }

    #[test]
    fn each_kind_of_change_has_its_own_cause() {
        let mut reordered = FIRST.to_vec();
        reordered.swap(0, 1);
        let cases = [
            (1, reordered, Cause::ToolsReordered),
            (1, changed(1, (Kind::Tool, "write 2")), Cause::ToolEdited),
            (1, FIRST[1..].to_vec(), Cause::ToolsChanged),
            (1, changed(2, (Kind::Instructions, "Be brief.")), Cause::InstructionsChanged),
            (1, changed(3, (Kind::Result, "a summary")), Cause::HistoryRewritten),
            (1, changed(3, (Kind::Masked, "a note")), Cause::Masked),
            (31, FIRST.to_vec(), Cause::Expired),
            (29, FIRST.to_vec(), Cause::Provider),
            (0, FIRST.to_vec(), Cause::SentTogether),
        ];
        for (minute, blocks, cause) in cases {
            assert_eq!(only_finding(sample(minute, &blocks, 0)).cause, cause);
        }
    }

    #[test]
    fn a_one_off_prompt_between_two_turns_is_a_wasted_write_and_no_miss() {
        let aside = sample(1, &[(Kind::User, "name this chat")], 0);
        let findings = diagnose(&[sample(0, &FIRST, 0), aside, sample(2, &FIRST, 10_000)]);
        let found: Vec<_> = findings.iter().map(|f| (f.request, f.cause, f.usd)).collect();
        assert_eq!(found, [(1, Cause::NeverRead, "0.005".parse().ok())]);
    }

    #[test]
    fn a_short_prefix_is_flagged_once() {
        let short = |minute| Sample {
            usage: Usage { input: 600, ..Usage::default() },
            ..sample(minute, &FIRST, 0)
        };
        let causes: Vec<_> =
            diagnose(&[short(0), short(1), short(2)]).iter().map(|f| f.cause).collect();
        assert_eq!(causes, [Cause::TooShort]);
    }
}
