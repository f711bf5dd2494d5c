//! Putting a query together from the conditions that a person has chosen.

use std::rc::Rc;

use super::Param;

/// The conditions of one query. Values are only ever parameters.
#[derive(Clone, Default)]
pub(super) struct Query {
    /// Each condition, after ` AND `.
    pub sql: String,
    values: Vec<Rc<dyn Param>>,
    /// Whether a condition has chosen the index.
    pub is_led: bool,
}

/// Which part of a sorted list to read.
#[derive(Clone, Copy, Debug)]
pub struct Page {
    /// Whether the smallest comes first.
    pub is_ascending: bool,
    /// How many rows to skip.
    pub offset: u32,
    /// The most rows to read.
    pub limit: u32,
}

impl Query {
    /// Adds a condition, whose `?` is `value`.
    pub fn and(&mut self, condition: &str, value: impl Param + 'static) {
        self.values.push(Rc::new(value));
        self.sql += &format!(" AND {}", condition.replace('?', &format!("?{}", self.values.len())));
    }

    /// Adds the condition that `expression` is one of `values`.
    pub fn and_among(&mut self, expression: &str, values: &[String]) {
        let mut places = Vec::new();
        for value in values {
            self.values.push(Rc::new(value.clone()));
            places.push(format!("?{}", self.values.len()));
        }
        self.sql += &format!(" AND {expression} IN ({})", places.join(", "));
    }

    /// Adds a condition that spells out that of a partial index, which then leads if none does.
    pub fn and_indexed(&mut self, condition: &str) {
        self.sql += &match std::mem::replace(&mut self.is_led, true) {
            false => format!(" AND {condition}"),
            true => format!(" AND coalesce({condition}, false)"),
        };
    }

    /// Requires each word of `text` in `haystack`, an expression. The case of ASCII letters does not count.
    /// Nor do backslashes, since the expression may hold JSON.
    pub fn and_contains(&mut self, haystack: &str, text: Option<&str>) {
        const MOST_WORDS: usize = 8;
        let condition = format!(r"replace(lower({haystack}), '\', '') LIKE ? ESCAPE '!'");
        for word in text.unwrap_or_default().split_whitespace().take(MOST_WORDS) {
            let word = word.to_ascii_lowercase().replace('\\', "");
            self.and(&condition, format!("%{}%", like(&word)));
        }
    }

    pub fn params(&self) -> Vec<&dyn Param> {
        self.values.iter().map(Rc::as_ref).collect()
    }
}

impl Page {
    /// The end of a query that sorts by `key`. `unique` settles ties, so that no row is on two pages.
    pub(super) fn clause(self, key: &str, unique: &str) -> String {
        let Self { is_ascending, offset, limit } = self;
        let order = if is_ascending { "ASC" } else { "DESC" };
        format!("ORDER BY {key} {order}, {unique} LIMIT {limit} OFFSET {offset}")
    }
}

/// `text` as a pattern for `LIKE … ESCAPE '!'` that matches only itself.
fn like(text: &str) -> String {
    text.replace('!', "!!").replace('%', "!%").replace('_', "!_")
}
