//! A reply's usage as a [`Bill`], in which every token is in one bucket.
//!
//! A usage that is missing or cannot be read is an error and never a zero. One that does not add up
//! is charged at its dearer reading, with a note, so it is never exact.

use parchin_core::money::{Bill, Lifetime, Tier, Usd};
use serde_json::Value;

use super::{Api, Context, count};

/// More than any reply can use.
const MOST: u64 = 1_000_000_000_000;
const PICOS_PER_TICK: i64 = 100;

pub(super) const DOES_NOT_ADD_UP: &str = "the usage does not add up";

pub(super) type Read<T> = Result<T, &'static str>;

pub(super) fn bill(api: &Api, reply: &Value, context: &Context) -> Read<Bill> {
    let mut bill = (api.bill)(reply, context)?;
    let usage = bill.usage();
    if usage.all_input() == 0 {
        return Err("the usage has no input tokens");
    }
    if usage.reasoning > usage.output {
        return Err("the usage has more reasoning than output");
    }
    let total = optional(&reply["usage"]["total_tokens"])?;
    if total > usage.tokens()
        && let Some((_, last)) = bill.passes.last_mut()
    {
        let rest = total - usage.tokens();
        if usage.output == 0 && api.stream.is_none() {
            last.input += rest;
            bill.notes.push(DOES_NOT_ADD_UP);
        } else {
            (last.output, last.reasoning) = (last.output + rest, last.reasoning + rest);
            bill.notes.push("tokens that only the total counts were priced as reasoning");
        }
    } else if (1..usage.tokens()).contains(&total) && !bill.notes.contains(&DOES_NOT_ADD_UP) {
        bill.notes.push(DOES_NOT_ADD_UP);
    }
    Ok(bill)
}

/// What the provider says that it charged: OpenRouter and Perplexity in dollars, and xAI in ticks.
pub(super) fn reported_cost(usage: &Value) -> Option<Usd> {
    let dollars = |amount: &Value| format!("{:.12}", amount.as_f64()?).parse::<Usd>().ok();
    if let Some(ticks) = count(&usage["cost_in_usd_ticks"]) {
        return Some(Usd::from_picos(i64::try_from(ticks).ok()?.checked_mul(PICOS_PER_TICK)?));
    }
    let cost = dollars(&usage["cost"]).or_else(|| dollars(&usage["cost"]["total_cost"]))?;
    if usage["is_byok"] == true {
        // With the caller's own key, `cost` is only OpenRouter's fee.
        return Some(cost + dollars(&usage["cost_details"]["upstream_inference_cost"])?);
    }
    Some(cost)
}

/// The part of a reply that holds its counts.
pub(super) fn of(reply: &Value) -> Read<&Value> {
    reply.get("usage").filter(|usage| usage.is_object()).ok_or("the reply has no usage")
}

/// A tier's name goes into the store and into reports, so it is kept to a plain word.
pub(super) fn tier(name: &str) -> Tier {
    let plain =
        name.len() <= 32 && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
    Tier::named(if plain { name } else { "unknown" })
}

/// Short and long writes. What the split leaves of the total takes the request's lifetime.
pub(super) fn writes(
    total: &Value,
    [short, long]: [&Value; 2],
    lifetime: Option<Lifetime>,
    bill: &mut Bill,
) -> Read<(u64, u64)> {
    let (short, long) = (optional(short)?, optional(long)?);
    let total = if total.is_null() { short + long } else { required(total)? };
    let rest =
        total.checked_sub(short + long).ok_or("the usage splits more cache writes than it has")?;
    if rest > 0 && lifetime.is_none() {
        bill.notes.push("cache writes of no stated lifetime were priced as short-lived");
    }
    Ok(if lifetime == Some(Lifetime::Long) { (short, long + rest) } else { (short + rest, long) })
}

pub(super) fn required(tokens: &Value) -> Read<u64> {
    match count(tokens) {
        Some(count) if count <= MOST => Ok(count),
        _ if tokens.is_null() => Err("the usage lacks its input or output tokens"),
        _ => Err("the usage has a count that is not possible"),
    }
}

pub(super) fn optional(tokens: &Value) -> Read<u64> {
    if tokens.is_null() { Ok(0) } else { required(tokens) }
}

#[cfg(test)]
mod tests {
    use parchin_core::money::{AS_OF, Prices};
    use serde_json::json;

    use super::*;
    use crate::wire::{CHAT, MESSAGES, RESPONSES};

    fn usd(api: &Api, model: &str, reply: Value, context: Context) -> String {
        let bill = bill(api, &reply, &context).unwrap();
        Prices::default().cost(model, &bill, AS_OF).unwrap().usd.to_string()
    }

    #[test]
    fn the_three_apis_give_the_same_buckets() {
        let details = json!({"cached_tokens": 15_000, "cache_write_tokens": 3_000});
        let replies = [
            (
                &RESPONSES,
                json!({"input_tokens": 24_000, "input_tokens_details": details, "output_tokens": 1_500}),
            ),
            (
                &CHAT,
                json!({"prompt_tokens": 24_000, "prompt_tokens_details": details, "completion_tokens": 1_500}),
            ),
            (
                &MESSAGES,
                json!({"input_tokens": 6_000, "cache_read_input_tokens": 15_000,
                "cache_creation_input_tokens": 3_000, "output_tokens": 1_500}),
            ),
        ];
        for (api, usage) in replies {
            assert_eq!(
                usd(api, "gpt-6-astra", json!({"usage": usage}), Context::default()),
                "0.1875"
            );
        }
    }

    #[test]
    fn an_unsplit_write_takes_the_request_s_lifetime() {
        let reply = json!({"usage": {"input_tokens": 2_000, "output_tokens": 0,
            "input_tokens_details": {"cache_write_tokens": 2_000}}});
        let long = Context { writes: Some(Lifetime::Long), tier: None };
        assert_eq!(usd(&RESPONSES, "gpt-6-astra", reply.clone(), long), "0.05");
        assert_eq!(bill(&RESPONSES, &reply, &Context::default()).unwrap().notes.len(), 1);
    }

    #[test]
    fn the_reply_names_the_tier_except_for_batch_and_background() {
        let tier = |named: &str, asked| {
            let reply =
                json!({"service_tier": named, "usage": {"input_tokens": 1, "output_tokens": 1}});
            bill(&RESPONSES, &reply, &Context { tier: Some(asked), writes: None }).unwrap().tier
        };
        assert_eq!(tier("default", Tier::FLEX), Tier::STANDARD);
        assert_eq!(tier("priority", Tier::STANDARD), Tier::FAST);
        assert_eq!(tier("default", Tier::BATCH), Tier::BATCH);
        assert_eq!(tier("default", Tier::BACKGROUND_8H), Tier::BACKGROUND_8H);
    }

    #[test]
    fn compaction_and_advisors_are_added_at_their_own_prices() {
        let reply = json!({"usage": {"input_tokens": 1_000, "output_tokens": 100, "iterations": [
            {"type": "compaction", "input_tokens": 100_000, "output_tokens": 1_000},
            {"type": "advisor_message", "model": "claude-fable-5-1", "input_tokens": 1_000, "output_tokens": 0},
            {"type": "message", "input_tokens": 1_000, "output_tokens": 100},
        ], "server_tool_use": {"web_search_requests": 3}}});
        // 0.105 + 0.01 + 0.0015 + 0.03
        assert_eq!(usd(&MESSAGES, "claude-haiku-4-5", reply, Context::default()), "0.1465");
    }

    #[test]
    fn only_billable_searches_are_charged() {
        let reply = json!({"usage": {"input_tokens": 1_000, "output_tokens": 0},
            "tool_usage": {"web_search": {"num_requests": 1}},
            "output": [{"type": "web_search_call"}, {"type": "web_search_call"}, {"type": "file_search_call"}]});
        assert_eq!(usd(&RESPONSES, "gpt-6-astra", reply, Context::default()), "0.0225");
    }

    #[test]
    fn an_impossible_usage_is_never_a_zero() {
        let usages = [
            json!(null),
            json!({}),
            json!({"input_tokens": 0, "output_tokens": 0}),
            json!({"input_tokens": 5}),
            json!({"input_tokens": -5, "output_tokens": 1}),
            json!({"input_tokens": "5", "output_tokens": 1}),
            json!({"input_tokens": 5, "output_tokens": 1e30}),
        ];
        for usage in usages {
            assert!(
                bill(&RESPONSES, &json!({"usage": usage}), &Context::default()).is_err(),
                "{usage}"
            );
        }
    }
}
