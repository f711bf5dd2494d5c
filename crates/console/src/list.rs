//! What every list has in common: its order, its pages, and searching it.

use parchin::store::Page;
use schemars::JsonSchema;
use serde::Deserialize;

const MOST_ROWS: u32 = 200;

/// Which end of a list comes first: by default the largest or the latest.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Order {
    Asc,
    #[default]
    Desc,
}

pub(crate) fn page(order: Order, offset: Option<u32>, limit: Option<u32>) -> Page {
    let limit = limit.unwrap_or(MOST_ROWS).clamp(1, MOST_ROWS);
    Page { is_ascending: order == Order::Asc, offset: offset.unwrap_or(0), limit }
}

/// One page of `rows`, which are in ascending order.
pub(crate) fn cut<T>(mut rows: Vec<T>, page: Page) -> Vec<T> {
    if !page.is_ascending {
        rows.reverse();
    }
    rows.into_iter().skip(page.offset as usize).take(page.limit as usize).collect()
}

/// Whether each word of `search` is in one of `texts`, in any case.
pub(crate) fn has_words<'a>(
    search: Option<&str>,
    texts: impl IntoIterator<Item = &'a String>,
) -> bool {
    let Some(search) = search else { return true };
    let texts: Vec<_> = texts.into_iter().map(|text| text.to_lowercase()).collect();
    search
        .to_lowercase()
        .split_whitespace()
        .all(|word| texts.iter().any(|text| text.contains(word)))
}
