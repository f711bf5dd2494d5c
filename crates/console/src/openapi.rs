//! The OpenAPI description of `/api/`, made from the types that its handlers read and write.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Map, Value, json};

/// The body of a reply that is not a success.
#[derive(Serialize, JsonSchema)]
pub struct Failure {
    /// What is wrong, and what to do about it.
    pub error: String,
}

/// An OpenAPI 3.1 document, as it is put together.
pub struct Description {
    /// Describes types as they are read.
    pub requests: SchemaGenerator,
    /// Describes types as they are written.
    pub replies: SchemaGenerator,
    paths: Value,
}

impl Default for Description {
    fn default() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self {
            requests: settings.clone().for_deserialize().into_generator(),
            replies: settings.for_serialize().into_generator(),
            paths: json!({}),
        }
    }
}

impl Description {
    /// Adds an Operation Object, with the refusal that the server can give on any path.
    pub fn add(&mut self, method: &str, path: &str, mut operation: Value) {
        operation["responses"]["403"] = Self::refusal("The `Host` or `Origin` is not allowed.");
        self.paths[path][method.to_lowercase()] = operation;
    }

    /// A Response Object whose body is a [`Failure`].
    pub fn failure(&mut self, meaning: &str) -> Value {
        Self::response(meaning, self.replies.subschema_for::<Failure>())
    }

    /// A Response Object for what the server refuses before a handler sees it. These have the shape
    /// of a model API's errors, since the same check guards the model proxy.
    pub fn refusal(meaning: &str) -> Value {
        let error = json!({"type": "object", "properties": {"message": {"type": "string"}}, "required": ["message"]});
        let body = schemars::json_schema!({"type": "object", "properties": {"error": error}, "required": ["error"]});
        Self::response(meaning, body)
    }

    /// A Response Object with a JSON body.
    pub fn response(meaning: &str, body: Schema) -> Value {
        json!({"description": meaning, "content": {"application/json": {"schema": body}}})
    }

    /// A Request Body Object in JSON.
    pub fn body(schema: Schema) -> Value {
        json!({"required": true, "content": {"application/json": {"schema": schema}}})
    }

    /// The whole document.
    pub fn finish(mut self) -> Value {
        let mut schemas: Map<_, _> = self.replies.take_definitions(true);
        for (name, read) in self.requests.take_definitions(true) {
            let written = schemas.insert(name.clone(), read.clone());
            debug_assert!(written.is_none_or(|it| it == read), "two schemas are named {name}");
        }
        schemas.sort_keys();
        let bearer = |how| json!({"type": "http", "scheme": "bearer", "description": how});
        json!({
            "openapi": "3.1.0",
            "info": {
                "title": "parchin",
                "version": env!("CARGO_PKG_VERSION"),
                "description": "What `parchin serve` offers under `/api/`: the pipeline, for an agent, and the console's data and controls, for an operator.",
                "license": {"name": env!("CARGO_PKG_LICENSE"), "identifier": env!("CARGO_PKG_LICENSE")},
            },
            "servers": [{"url": "http://127.0.0.1:8787", "description": "The default address."}],
            "paths": self.paths,
            "components": {
                "securitySchemes": {
                    "agent": bearer("From `parchin token create NAME`. Not needed under `--no-auth`."),
                    "operator": bearer("From `parchin token create NAME --operator`."),
                },
                "schemas": schemas,
            },
        })
    }
}
