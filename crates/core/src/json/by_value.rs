//! Comparing numbers by their value, since a tool takes `100`, `100.0` and `1e2` for the same.

use serde_json::{Number, Value};

/// The one spelling of `number`: with no exponent, and no fraction if it is whole.
pub(crate) fn plain_number(number: &Number) -> String {
    match number.as_f64().filter(|_| number.is_f64()) {
        // Adding zero takes the sign off `-0`.
        Some(float) => (float + 0.0).to_string(),
        None => number.to_string(),
    }
}

/// Whether two values are the same, at any depth, however their numbers are spelled.
pub(crate) fn is_same_value(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) => plain_number(one) == plain_number(other),
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| is_same_value(a, b))
        }
        (Value::Object(one), Value::Object(other)) => {
            let is_in_other =
                |(key, a)| other.get::<String>(key).is_some_and(|b| is_same_value(a, b));
            one.len() == other.len() && one.iter().all(is_in_other)
        }
        _ => one == other,
    }
}
