//! The pipeline as JSON, for an agent loop in any language: the lines of `parchin check`, and the
//! same over [HTTP](http).
//!
//! One table of operations both carries out a line and describes it in OpenAPI.

mod calls;
pub mod http;
pub mod library;
mod proposals;
mod rag;

use std::borrow::Cow;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use parchin::{Call, Caller, Guard, Json};
use parchin_core::json::to_raw;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

static OPERATIONS: LazyLock<[Operation; 12]> = LazyLock::new(|| {
    [
        Operation::new("prompt", calls::prompt),
        Operation::new("call", calls::call),
        Operation::new("result", calls::result),
        Operation::new("page", calls::page),
        Operation::new("mask", calls::mask),
        Operation::new("ledger", calls::ledger),
        Operation::new("schema", proposals::schema),
        Operation::new("propose", proposals::propose),
        Operation::new("trail", proposals::trail),
        Operation::new("rag.screen", rag::screen),
        Operation::new("rag.messages", rag::messages),
        Operation::new("rag.check", rag::check),
    ]
});

/// The fields that every operation has.
#[derive(Deserialize, JsonSchema)]
struct Header {
    op: String,
    /// The session, as the host names it. Never text that a model wrote.
    session: Option<String>,
    /// The session that started this one, if it is a sub-agent.
    parent: Option<String>,
}

/// Who sent a line, and the guard that answers it.
struct Sender<'a> {
    guard: &'a Guard,
    caller: &'a Caller,
    session: &'a str,
}

/// One kind of line.
struct Operation {
    /// Its `op`.
    name: &'static str,
    /// Describes its reply.
    reply: fn(&mut SchemaGenerator) -> Schema,
    /// The name of the type that holds its fields besides the header's.
    type_name: Cow<'static, str>,
    /// Describes those fields.
    fields: fn(&mut SchemaGenerator) -> Schema,
    run: Box<Run>,
}

/// Carries out a line, and returns the reply.
type Run = dyn Fn(&Sender, &[u8]) -> Result<Box<RawValue>> + Send + Sync;

/// Carries out one operation. `session` is for an operation that names none.
pub fn answer(
    guard: &Guard,
    caller: &Caller,
    session: Option<&str>,
    line: &[u8],
) -> Result<Box<RawValue>> {
    let header: Header = parse(line)?;
    let Some(operation) = OPERATIONS.iter().find(|operation| operation.name == header.op) else {
        let names: Vec<_> = OPERATIONS.iter().map(|operation| operation.name).collect();
        bail!("unknown `op`; use one of {}", names.join(", "));
    };
    let session = header
        .session
        .as_deref()
        .or(session)
        .context("name a session, in `session` or in the header x-parchin-session")?;
    if let Some(parent) = &header.parent {
        guard.adopt(caller, session, parent)?;
    }
    (operation.run)(&Sender { guard, caller, session }, line)
}

impl Operation {
    /// The operation whose line is read as a `T`, and carried out by `run`.
    fn new<T, R>(name: &'static str, run: fn(&Sender, T) -> Result<R>) -> Self
    where
        T: DeserializeOwned + JsonSchema + 'static,
        R: Serialize + JsonSchema + 'static,
    {
        Self {
            name,
            reply: SchemaGenerator::subschema_for::<R>,
            type_name: T::schema_name(),
            fields: T::json_schema,
            run: Box::new(move |sender, line| Ok(to_raw(&run(sender, parse(line)?)?))),
        }
    }

    /// The schema of such a line, as one flat object.
    fn request(&self, generator: &mut SchemaGenerator) -> Value {
        let own = (self.fields)(generator).to_value();
        let mut whole = Header::json_schema(generator).to_value();
        whole["properties"]["op"]["const"] = self.name.into();
        whole["description"] = own["description"].clone();
        for (field, schema) in own["properties"].as_object().into_iter().flatten() {
            whole["properties"][field] = schema.clone();
        }
        let required = [&whole, &own].map(|object| object["required"].as_array());
        whole["required"] = required.into_iter().flatten().flatten().cloned().collect();
        whole
    }
}

impl Sender<'_> {
    fn call(&self, tool: String, args: Json) -> Call {
        Call { caller: self.caller.clone(), ..Call::new(self.session, tool, args) }
    }
}

fn parse<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Result<T> {
    serde_json::from_slice(line).context("the line is not a valid operation")
}
