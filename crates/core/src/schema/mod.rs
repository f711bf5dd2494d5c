//! A tool's own JSON Schema, for its arguments or its result.

mod names;

use std::sync::OnceLock;

use jsonschema::Validator;
use serde_json::Value;

const MAX_LINKS: usize = 1_000;
/// So many fit any thread's stack.
const FEW_LINKS: usize = 64;
const DEEP_STACK_BYTES: usize = 256 << 20;
/// Explaining a mismatch tries every branch of a recursive schema at every level of the value.
const EXPLAINED_DEPTH: usize = 4;

/// A JSON Schema that is compiled on first use. References to other documents are never fetched.
#[derive(Debug)]
pub struct Schema {
    source: Value,
    judges_values: bool,
    links: OnceLock<usize>,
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
        Self { source, judges_values: true, links: OnceLock::new(), validator: OnceLock::new() }
    }

    /// A schema that tells only which arguments a tool has. Every value passes it.
    pub fn for_names(source: Value) -> Self {
        Self { judges_values: false, ..Self::new(source) }
    }

    pub(crate) fn check(&self, value: &Value) -> Result<(), Mismatch> {
        if !self.judges_values {
            return Ok(());
        }
        let links = *self.links.get_or_init(|| links(&self.source));
        if links > MAX_LINKS {
            let problem = format!("it has more than {MAX_LINKS} parts that hold a reference");
            return Err(Mismatch::Schema(problem));
        } else if links * depth(value).max(1) <= FEW_LINKS {
            return self.validate(value, links);
        }
        // The validator follows references by recursion, again at each level of the value.
        let checked = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(DEEP_STACK_BYTES);
            thread.spawn_scoped(scope, || self.validate(value, links)).ok()?.join().ok()
        });
        checked.unwrap_or_else(|| Err(Mismatch::Schema("there is no room to follow it".into())))
    }

    fn validate(&self, value: &Value, links: usize) -> Result<(), Mismatch> {
        let compile = || jsonschema::validator_for(&self.source).map_err(|e| describe(&e));
        match self.validator.get_or_init(compile) {
            Ok(validator) if validator.is_valid(value) => Ok(()),
            Ok(_) if links > 0 && depth(value) > EXPLAINED_DEPTH => {
                Err(Mismatch::Value("they are nested too deeply to say where".into()))
            }
            Ok(validator) => validator.validate(value).map_err(|e| Mismatch::Value(describe(&e))),
            Err(problem) => Err(Mismatch::Schema(problem.clone())),
        }
    }
}

/// How many objects and lists hold a reference, at any depth. No chain of references is longer.
fn links(schema: &Value) -> usize {
    let (is_link, inner): (_, usize) = match schema {
        Value::Array(items) => (false, items.iter().map(links).sum()),
        Value::Object(members) => (
            ["$ref", "$dynamicRef", "$recursiveRef"].iter().any(|key| members.contains_key(*key)),
            members.values().map(links).sum(),
        ),
        _ => (false, 0),
    };
    inner + usize::from(is_link || inner > 0)
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn describe(error: &jsonschema::ValidationError) -> String {
    let place = error.instance_path().to_string();
    let subject = if place.is_empty() { "the value".into() } else { format!("`{place}`") };
    crate::visible::excerpt(&error.masked_with(subject).to_string())
}
