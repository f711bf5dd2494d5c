//! What a model's reply cost, by the code that prices `parchin cost FILE`.

use parchin_core::money::Prices;
use parchin_proxy::wire::Reply;
use parchin_proxy::wire::saved::{self, Saved};
use pyo3::prelude::*;
use serde_json::json;

use crate::error::{Unpriced, invalid};
use crate::guard::Guard;
use crate::process::released;

/// The cost of one reply, at the bundled prices or at those of a guard's policy.
#[pyfunction]
pub fn cost(
    py: Python<'_>,
    reply: &str,
    guard: Option<&Bound<'_, Guard>>,
    day: Option<&str>,
    tier: Option<&str>,
) -> PyResult<String> {
    let shared = guard.map(|guard| &guard.get().shared);
    released(py, || {
        let day = day.map(str::parse::<jiff::civil::Date>).transpose().map_err(invalid)?;
        let policy = shared.map(|it| it.guard().map(|guard| guard.policy())).transpose()?;
        let bundled = Prices::default();
        let prices = policy.as_ref().map_or(&bundled, |policy| &policy.prices);
        let spent = saved::price(read(reply)?, prices, day, tier);
        let Some(usd) = spent.usd else {
            return Err(Unpriced::new_err(spent.note.unwrap_or_default()));
        };
        let cost = json!({
            "usd": usd,
            "uncached_usd": spent.uncached_usd.unwrap_or(usd),
            "model": spent.model,
            "usage": spent.usage,
            "note": spent.note,
        });
        Ok(cost.to_string())
    })
}

/// The one reply in `text`.
pub fn read(text: &str) -> PyResult<Reply> {
    let mut records = Vec::new();
    let read = saved::read(text, |_, saved| records.push(saved));
    match (read, records.pop()) {
        (Ok(()), Some(Saved::Reply(reply))) if records.is_empty() => Ok(*reply),
        (Ok(()), Some(Saved::Failed)) if records.is_empty() => {
            Err(Unpriced::new_err("the request failed, so there is no usage to price"))
        }
        _ => Err(invalid(
            "that is not one reply of Responses, Chat Completions, Messages or a batch. Pass the \
             SDK's whole response, with its `model` and `usage`",
        )),
    }
}
