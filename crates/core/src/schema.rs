//! A tool's own JSON Schema, for its arguments or its result.

use std::sync::OnceLock;

use jsonschema::Validator;
use serde_json::Value;

/// A JSON Schema that is compiled on first use. References to other documents are never fetched.
#[derive(Debug)]
pub struct Schema {
    source: Value,
    validator: OnceLock<Result<Validator, String>>,
}

/// Why a value did not pass a [`Schema`]. Neither message repeats the value.
#[derive(Debug)]
pub(crate) enum Mismatch {
    /// The schema itself is not valid.
    Schema(String),
    /// The value does not fit.
    Value(String),
}

impl Schema {
    /// Keeps `source` until it is needed.
    pub fn new(source: Value) -> Self {
        Self { source, validator: OnceLock::new() }
    }

    pub(crate) fn check(&self, value: &Value) -> Result<(), Mismatch> {
        let compile = || jsonschema::validator_for(&self.source).map_err(|e| describe(&e));
        match self.validator.get_or_init(compile) {
            Ok(validator) => validator.validate(value).map_err(|e| Mismatch::Value(describe(&e))),
            Err(problem) => Err(Mismatch::Schema(problem.clone())),
        }
    }
}

fn describe(error: &jsonschema::ValidationError) -> String {
    let place = error.instance_path().to_string();
    let subject = if place.is_empty() { "the value".into() } else { format!("`{place}`") };
    crate::visible::excerpt(&error.masked_with(subject).to_string())
}
