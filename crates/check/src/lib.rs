//! The pipeline as JSON, for an agent loop in any language: the lines of `parchin check`, and the
//! same over [HTTP](http).
//!
//! One table of operations both carries out a line and describes it in OpenAPI.

mod calls;
pub mod http;
mod proposals;
mod rag;

use anyhow::{Context, Result, bail};
use parchin::{Call, Caller, Guard, Json};
use parchin_core::json::to_raw;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

const OPERATIONS: &[Operation] = &[
    Operation::of::<calls::PromptOp>("prompt"),
    Operation::of::<calls::CallOp>("call"),
    Operation::of::<calls::ResultOp>("result"),
    Operation::of::<calls::PageOp>("page"),
    Operation::of::<calls::MaskOp>("mask"),
    Operation::of::<calls::LedgerOp>("ledger"),
    Operation::of::<proposals::SchemaOp>("schema"),
    Operation::of::<proposals::ProposeOp>("propose"),
    Operation::of::<proposals::TrailOp>("trail"),
    Operation::rag::<rag::ScreenOp, rag::Sifted>("rag.screen", rag::screen),
    Operation::rag::<rag::MessagesOp, rag::Messages>("rag.messages", rag::messages),
    Operation::rag::<rag::CheckOp, rag::Checked<'static>>("rag.check", rag::check),
];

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
struct Asker<'a> {
    guard: &'a Guard,
    caller: &'a Caller,
    session: &'a str,
}

/// The fields of one kind of line, and what is done with them.
trait Op: DeserializeOwned + JsonSchema {
    type Reply: Serialize + JsonSchema;

    fn run(self, asker: &Asker) -> Result<Self::Reply>;
}

/// One kind of line.
struct Operation {
    /// Its `op`.
    name: &'static str,
    /// Describes its reply.
    reply: fn(&mut SchemaGenerator) -> Schema,
    /// The name of its type, and the objects whose fields it has besides the header's.
    parts: fn(&mut SchemaGenerator) -> (String, Vec<Schema>),
    run: Run,
}

/// Carries out a line, and returns the reply.
type Run = fn(&Asker, &[u8]) -> Result<Box<RawValue>>;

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
    (operation.run)(&Asker { guard, caller, session }, line)
}

impl Operation {
    const fn of<T: Op>(name: &'static str) -> Self {
        Self {
            name,
            reply: SchemaGenerator::subschema_for::<T::Reply>,
            parts: |generator| (T::schema_name().into(), vec![T::json_schema(generator)]),
            run: |asker, line| Ok(to_raw(&parse::<T>(line)?.run(asker)?)),
        }
    }

    const fn rag<T: JsonSchema, R: JsonSchema>(name: &'static str, run: Run) -> Self {
        Self {
            name,
            reply: SchemaGenerator::subschema_for::<R>,
            parts: |generator| {
                let parts = vec![T::json_schema(generator), rag::Settings::json_schema(generator)];
                (format!("Rag{}", T::schema_name()), parts)
            },
            run,
        }
    }

    /// A name for such a line, and its schema as one flat object.
    fn request(&self, generator: &mut SchemaGenerator) -> (String, Value) {
        let (name, parts) = (self.parts)(generator);
        let mut whole = Header::json_schema(generator).to_value();
        whole["properties"]["op"]["const"] = self.name.into();
        whole["description"] = json!(parts.first().and_then(|own| own.get("description")));
        for part in parts.into_iter().map(Schema::to_value) {
            for (field, schema) in part["properties"].as_object().into_iter().flatten() {
                whole["properties"][field] = schema.clone();
            }
            let required = [&whole, &part].map(|object| object["required"].as_array());
            whole["required"] = required.into_iter().flatten().flatten().cloned().collect();
        }
        (name, whole)
    }
}

impl Asker<'_> {
    fn call(&self, tool: String, args: Json) -> Call {
        Call { caller: self.caller.clone(), ..Call::new(self.session, tool, args) }
    }
}

fn parse<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Result<T> {
    serde_json::from_slice(line).context("the line is not a valid operation")
}
