//! A reply's usage as a [`Bill`], in which every token is in one bucket.
//!
//! A usage that is missing, or whose parts exceed their whole, is an error and never a zero.

use parchin_core::money::{Bill, Lifetime, Tier, Usage};
use serde_json::Value;

use super::{Api, Context, items, kind, request};

/// More than any reply can use.
const MOST: u64 = 1_000_000_000_000;

type Read<T> = Result<T, &'static str>;

pub(super) fn bill(api: Api, reply: &Value, context: &Context) -> Read<Bill> {
    if !reply["usage"].is_object() {
        return Err("the reply has no usage");
    }
    let mut bill = Bill::default();
    match api {
        Api::Messages => anthropic(&reply["usage"], context, &mut bill)?,
        _ => openai(api, reply, context, &mut bill)?,
    }
    let usage = bill.usage();
    if usage.all_input() == 0 {
        return Err("the usage has no input tokens");
    }
    if usage.reasoning > usage.output {
        return Err("the usage has more reasoning than output");
    }
    Ok(bill)
}

pub(super) fn openai_tier(name: &str) -> Tier {
    if name == "priority" { Tier::FAST } else { tier(name) }
}

/// A tier's name goes into the store and into reports, so it is kept to a plain word.
fn tier(name: &str) -> Tier {
    let plain =
        name.len() <= 32 && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
    Tier::named(if plain { name } else { "unknown" })
}

fn openai(api: Api, reply: &Value, context: &Context, bill: &mut Bill) -> Read<()> {
    let usage = &reply["usage"];
    let [input, input_details, output, output_details] = match api {
        Api::Chat | Api::Embeddings => [
            "prompt_tokens",
            "prompt_tokens_details",
            "completion_tokens",
            "completion_tokens_details",
        ],
        _ => ["input_tokens", "input_tokens_details", "output_tokens", "output_tokens_details"],
    }
    .map(|key| &usage[key]);
    let cache_read = optional(&input_details["cached_tokens"])?;
    let split = &input_details["cache_write_tokens_details"];
    let echoed = reply["prompt_cache_options"]["ttl"].as_str();
    let lifetime = match (api, echoed) {
        (Api::Chat, _) | (_, Some("30m")) => Some(Lifetime::Short),
        (_, Some("12h")) => Some(Lifetime::Long),
        _ => context.writes,
    };
    let parts = [&split["ttl_30m_tokens"], &split["ttl_12h_tokens"]];
    let (cache_write, cache_write_long) =
        writes(&input_details["cache_write_tokens"], parts, lifetime, bill)?;

    let calls = |name| items(&reply["output"]).iter().filter(move |item| kind(item) == name);
    let mut web_searches = optional(&reply["tool_usage"]["web_search"]["num_requests"])?;
    if reply["tool_usage"]["web_search"].is_null() {
        let is_search = |call: &&Value| matches!(kind(&call["action"]), "" | "search");
        web_searches = calls("web_search_call").filter(is_search).count() as u64;
        bill.notes.extend(
            (web_searches > 0)
                .then_some("web searches were counted from the calls; some may be free"),
        );
    }
    let images = optional(&reply["tool_usage"]["image_gen"]["total_tokens"])?;
    if images > 0 || calls("image_generation_call").next().is_some() {
        bill.notes.push("image generation is not included");
    }
    bill.notes
        .extend(calls("code_interpreter_call").next().map(|_| "container time is not included"));

    let cached = cache_read + cache_write + cache_write_long;
    let usage = Usage {
        input: required(input)?
            .checked_sub(cached)
            .ok_or("the usage has more cached tokens than input")?,
        cache_read,
        cache_write,
        cache_write_long,
        output: if api == Api::Embeddings { 0 } else { required(output)? },
        reasoning: optional(&output_details["reasoning_tokens"])?,
        web_searches,
        file_searches: calls("file_search_call").count() as u64,
    };
    bill.passes.push((None, usage));
    // A batch or background reply names the standard tier, whatever it costs.
    let discounted = [Tier::BATCH, Tier::BACKGROUND_2H, Tier::BACKGROUND_8H];
    bill.tier = match (reply["service_tier"].as_str().map(openai_tier), &context.tier) {
        (None, Some(asked)) => asked.clone(),
        (Some(named), Some(asked)) if named == Tier::STANDARD && discounted.contains(asked) => {
            asked.clone()
        }
        (named, _) => named.unwrap_or_default(),
    };
    if reply["background"] == true && context.tier.is_none() {
        bill.notes.push("a background reply does not say whether it had a completion window");
    }
    Ok(())
}

fn anthropic(usage: &Value, context: &Context, bill: &mut Bill) -> Read<()> {
    let iterations = items(&usage["iterations"]);
    // The totals leave out compaction and advisors, and they cannot tell one model from another.
    if !iterations.iter().any(|pass| matches!(kind(pass), "message" | "fallback_message")) {
        let pass = anthropic_pass(usage, context.writes, bill)?;
        bill.passes.push((None, pass));
    }
    let only_long = usage["cache_creation"]["ephemeral_5m_input_tokens"] == 0
        && usage["cache_creation"]["ephemeral_1h_input_tokens"] != 0;
    for pass in iterations {
        let model = pass["model"].as_str().map(super::reply::label);
        let pass = anthropic_pass(
            pass,
            if only_long { Some(Lifetime::Long) } else { context.writes },
            bill,
        )?;
        bill.passes.push((model, pass));
    }
    if let Some((_, last)) = bill.passes.last_mut() {
        last.web_searches = optional(&usage["server_tool_use"]["web_search_requests"])?;
        last.reasoning = optional(&usage["output_tokens_details"]["thinking_tokens"])?;
    }
    bill.tier = match (usage["speed"].as_str(), usage["service_tier"].as_str(), &context.tier) {
        (_, _, Some(asked)) if *asked == Tier::BATCH => Tier::BATCH,
        (Some("fast"), ..) => Tier::FAST,
        (None, None | Some("standard"), Some(asked)) => asked.clone(),
        (_, named, _) => named.map(tier).unwrap_or_default(),
    };
    if usage["inference_geo"]
        .as_str()
        .is_some_and(|geo| !matches!(geo, "" | "global" | "not_available"))
    {
        bill.notes.push("a regional surcharge is not included");
    }
    Ok(())
}

fn anthropic_pass(usage: &Value, lifetime: Option<Lifetime>, bill: &mut Bill) -> Read<Usage> {
    let split = &usage["cache_creation"];
    let parts = [&split["ephemeral_5m_input_tokens"], &split["ephemeral_1h_input_tokens"]];
    let (cache_write, cache_write_long) =
        writes(&usage["cache_creation_input_tokens"], parts, lifetime, bill)?;
    Ok(Usage {
        input: required(&usage["input_tokens"])?,
        cache_read: optional(&usage["cache_read_input_tokens"])?,
        cache_write,
        cache_write_long,
        output: required(&usage["output_tokens"])?,
        ..Usage::default()
    })
}

/// Short and long writes. What the split leaves of the total takes the request's lifetime.
fn writes(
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

fn required(count: &Value) -> Read<u64> {
    match request::count(count) {
        Some(count) if count <= MOST => Ok(count),
        _ if count.is_null() => Err("the usage lacks its input or output tokens"),
        _ => Err("the usage has a count that is not possible"),
    }
}

fn optional(count: &Value) -> Read<u64> {
    if count.is_null() { Ok(0) } else { required(count) }
}

#[cfg(test)]
mod tests {
    use parchin_core::money::{AS_OF, Prices};
    use serde_json::json;

    use super::*;

    fn usd(api: Api, model: &str, reply: Value, context: Context) -> String {
        let bill = bill(api, &reply, &context).unwrap();
        Prices::default().cost(model, &bill, AS_OF).unwrap().usd.to_string()
    }

    #[test]
    fn the_three_apis_give_the_same_buckets() {
        let details = json!({"cached_tokens": 15_000, "cache_write_tokens": 3_000});
        let replies = [
            (
                Api::Responses,
                json!({"input_tokens": 24_000, "input_tokens_details": details, "output_tokens": 1_500}),
            ),
            (
                Api::Chat,
                json!({"prompt_tokens": 24_000, "prompt_tokens_details": details, "completion_tokens": 1_500}),
            ),
            (
                Api::Messages,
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
        assert_eq!(usd(Api::Responses, "gpt-6-astra", reply.clone(), long), "0.05");
        assert_eq!(bill(Api::Responses, &reply, &Context::default()).unwrap().notes.len(), 1);
    }

    #[test]
    fn the_reply_names_the_tier_except_for_batch_and_background() {
        let tier = |named: &str, asked| {
            let reply =
                json!({"service_tier": named, "usage": {"input_tokens": 1, "output_tokens": 1}});
            bill(Api::Responses, &reply, &Context { tier: Some(asked), writes: None }).unwrap().tier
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
        assert_eq!(usd(Api::Messages, "claude-haiku-4-5", reply, Context::default()), "0.1465");
    }

    #[test]
    fn only_billable_searches_are_charged() {
        let reply = json!({"usage": {"input_tokens": 1_000, "output_tokens": 0},
            "tool_usage": {"web_search": {"num_requests": 1}},
            "output": [{"type": "web_search_call"}, {"type": "web_search_call"}, {"type": "file_search_call"}]});
        assert_eq!(usd(Api::Responses, "gpt-6-astra", reply, Context::default()), "0.0225");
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
            json!({"input_tokens": 5, "output_tokens": 1, "input_tokens_details": {"cached_tokens": 6}}),
            json!({"input_tokens": 5, "output_tokens": 1, "output_tokens_details": {"reasoning_tokens": 2}}),
        ];
        for usage in usages {
            assert!(
                bill(Api::Responses, &json!({"usage": usage}), &Context::default()).is_err(),
                "{usage}"
            );
        }
    }
}
