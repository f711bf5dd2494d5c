//! The counts in a usage of OpenAI's form, as it and the servers that follow it write them.
//!
//! They differ in what they call the cache, and in whether reasoning and cached tokens are within
//! the output and the input or beside them. The total decides. Where it cannot, the dearer reading
//! is taken, with a note.

use parchin_core::money::{Bill, Lifetime, Usage};
use serde_json::Value;

use crate::wire::usage::{self, DOES_NOT_ADD_UP, Read, optional, required};

/// The tokens in `usage`, whose keys are `input` and `output`. Only a model that writes nothing has
/// no `output`. Cache writes that the usage does not split have `lifetime`.
pub(super) fn tokens(
    usage: &Value,
    (input, output): (&str, Option<&str>),
    lifetime: Option<Lifetime>,
    bill: &mut Bill,
) -> Read<Usage> {
    let details = |key| &usage[format!("{key}_details")];
    let (of_input, of_output) = (details(input), output.map_or(&Value::Null, details));
    let total = optional(&usage["total_tokens"])?;
    let input = match output {
        None if usage[input].is_null() => total,
        _ => required(&usage[input])?,
    };
    let output = match output.map(|key| &usage[key]) {
        // Gemini leaves it out when all of the output was reasoning.
        Some(count) if total > 0 => optional(count)?,
        Some(count) => required(count)?,
        None => 0,
    };
    let reasoning = optional(first([&of_output["reasoning_tokens"], &usage["reasoning_tokens"]]))?;
    let cache_read = optional(first([
        &of_input["cached_tokens"],
        &of_input["cache_read_input_tokens"],
        &usage["prompt_cache_hit_tokens"],
        &usage["cache_read_input_tokens"],
        &usage["cached_tokens"],
        &usage["num_cached_tokens"],
        &usage["cached_prompt_text_tokens"],
    ]))?;
    let (cache_write, cache_write_long) = writes(usage, of_input, lifetime, bill)?;
    let cached = cache_read + cache_write + cache_write_long;

    let beside = total.checked_sub(input + output).filter(|rest| *rest > 0);
    let is_reasoning_beside = beside == Some(reasoning);
    let is_cache_beside = !is_reasoning_beside && beside == Some(cached);
    let misses = &usage["prompt_cache_miss_tokens"];
    if (reasoning > output && !is_reasoning_beside)
        || (cached > input && !is_cache_beside)
        || (!misses.is_null() && required(misses)? + cache_read != input)
    {
        bill.notes.push(DOES_NOT_ADD_UP);
    }
    if optional(&of_input["audio_tokens"])? + optional(&of_output["audio_tokens"])? > 0
        && bill.reported.is_none()
    {
        bill.notes.push("audio was priced as text");
    }
    Ok(Usage {
        input: input.checked_sub(cached).filter(|_| !is_cache_beside).unwrap_or(input),
        cache_read,
        cache_write,
        cache_write_long,
        output: output + if is_reasoning_beside || reasoning > output { reasoning } else { 0 },
        reasoning,
        ..Usage::default()
    })
}

/// Short and long writes to the cache. Gateways to Anthropic's models keep its names.
fn writes(
    usage: &Value,
    of_input: &Value,
    lifetime: Option<Lifetime>,
    bill: &mut Bill,
) -> Read<(u64, u64)> {
    let total = first([
        &of_input["cache_write_tokens"],
        &of_input["cache_creation_tokens"],
        &of_input["cache_creation_input_tokens"],
        &usage["cache_creation_input_tokens"],
    ]);
    let part = |openai: &str, anthropic: &str| {
        first([
            &of_input["cache_write_tokens_details"][openai],
            &of_input["cache_creation_token_details"][anthropic],
            &usage["cache_creation"][anthropic],
        ])
    };
    let short = part("ttl_30m_tokens", "ephemeral_5m_input_tokens");
    let long = part("ttl_12h_tokens", "ephemeral_1h_input_tokens");
    usage::writes(total, [short, long], lifetime, bill)
}

/// The first of several names for a count that has one. A server may send 0 under those it does not use.
fn first<const N: usize>(counts: [&Value; N]) -> &Value {
    counts.into_iter().find(|count| !count.is_null() && **count != 0).unwrap_or(counts[0])
}
