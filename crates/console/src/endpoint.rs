//! One endpoint of the operator's API. Its route and its description come from the same function,
//! so neither can be added or changed without the other.

use std::sync::Arc;

use axum::extract::{FromRequest, Path, Query, Request, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Extension, Json};
use parchin::{Error, Result};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::task::block_in_place;

use crate::Console;
use crate::openapi::{Description, Failure};

pub(crate) const PREFIX: &str = "/api/operator";
const MAX_REJECTION_BYTES: usize = 4 * 1024;

/// The name of the operator whose token a request carries.
#[derive(Clone)]
pub(crate) struct Operator(pub String);

pub(crate) struct Endpoint {
    pub path: &'static str,
    pub route: MethodRouter<Arc<Console>>,
    method: Method,
    name: &'static str,
    summary: &'static str,
    types: fn(&mut Description, &str) -> Value,
}

/// What a handler reads from a request.
pub(crate) trait Input {
    /// Adds its parameters or its body to `operation`, which is at `path`.
    fn describe(generator: &mut SchemaGenerator, path: &str, operation: &mut Value);
}

impl Endpoint {
    /// `work` is given the operator's name, and may block.
    pub fn new<I, M, O>(
        (method, path): (Method, &'static str),
        name: &'static str,
        summary: &'static str,
        work: fn(&Console, &str, I) -> Result<O>,
    ) -> Self
    where
        I: Input + FromRequest<(), M> + Send + 'static,
        M: 'static,
        O: Serialize + JsonSchema + 'static,
    {
        let handle = move |State(console): State<Arc<Console>>,
                           Extension(Operator(by)): Extension<Operator>,
                           request: Request| async move {
            let input = I::from_request(request, &()).await.map_err(IntoResponse::into_response);
            match input {
                Ok(input) => block_in_place(|| match work(&console, &by, input) {
                    Ok(output) => Json(output).into_response(),
                    Err(error) => failure(&error),
                }),
                Err(rejection) => unreadable(rejection).await,
            }
        };
        let filter = if method == Method::POST { MethodFilter::POST } else { MethodFilter::GET };
        Self { path, route: on(filter, handle), method, name, summary, types: types::<I, O> }
    }

    pub fn describe(&self, description: &mut Description) {
        let mut operation = (self.types)(description, self.path);
        operation["operationId"] = self.name.into();
        operation["summary"] = self.summary.into();
        description.add(self.method.as_str(), &format!("{PREFIX}{}", self.path), operation);
    }
}

fn types<I: Input, O: JsonSchema>(description: &mut Description, path: &str) -> Value {
    let output = description.replies.subschema_for::<O>();
    let mut operation = json!({
        "operationId": null,
        "summary": null,
        "tags": ["operator"],
        "security": [{"operator": []}],
        "responses": {
            "200": Description::response("Done.", output),
            "400": description.failure("The request is not valid."),
            "401": description.failure("There is no valid operator's token."),
            "404": description.failure("There is no such waiting call, grant, session, version, project, step or file."),
            "503": description.failure("The store failed."),
        },
    });
    I::describe(&mut description.requests, path, &mut operation);
    operation
}

pub(crate) fn failure(error: &Error) -> Response {
    let status = match error {
        Error::NotPending(_)
        | Error::NoGrant(_)
        | Error::NoSession(_)
        | Error::NoVersion(_)
        | Error::NotInHistory(_) => StatusCode::NOT_FOUND,
        Error::TooLong { .. }
        | Error::NoTarget
        | Error::NothingToRemember(_)
        | Error::NotExtendable { .. }
        | Error::NotExcusable(_)
        | Error::Policy { .. } => StatusCode::BAD_REQUEST,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    (status, Json(Failure { error: error.to_string() })).into_response()
}

/// axum says in plain text, under several statuses, why it cannot read a request.
async fn unreadable(rejection: Response) -> Response {
    let why = axum::body::to_bytes(rejection.into_body(), MAX_REJECTION_BYTES).await;
    let why = why.unwrap_or_else(|_| "the request is not valid".into());
    let error = String::from_utf8_lossy(&why).into_owned();
    (StatusCode::BAD_REQUEST, Json(Failure { error })).into_response()
}

impl Input for () {
    fn describe(_: &mut SchemaGenerator, _: &str, _: &mut Value) {}
}

/// A path has at most one parameter.
impl<T: JsonSchema> Input for Path<T> {
    fn describe(generator: &mut SchemaGenerator, path: &str, operation: &mut Value) {
        let (name, schema) = (path.split(['{', '}']).nth(1), generator.subschema_for::<T>());
        operation["parameters"] =
            json!([{"name": name, "in": "path", "required": true, "schema": schema}]);
    }
}

impl<T: JsonSchema> Input for Query<T> {
    fn describe(generator: &mut SchemaGenerator, _: &str, operation: &mut Value) {
        let whole = T::json_schema(generator).to_value();
        let parameter = |(name, schema): (&String, &Value)| {
            let is_required =
                whole["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
            json!({"name": name, "in": "query", "required": is_required, "schema": schema})
        };
        operation["parameters"] =
            whole["properties"].as_object().into_iter().flatten().map(parameter).collect();
    }
}

impl<T: JsonSchema> Input for Json<T> {
    fn describe(generator: &mut SchemaGenerator, _: &str, operation: &mut Value) {
        operation["requestBody"] = Description::body(generator.subschema_for::<T>());
    }
}

impl<A: Input, B: Input> Input for (A, B) {
    fn describe(generator: &mut SchemaGenerator, path: &str, operation: &mut Value) {
        A::describe(generator, path, operation);
        B::describe(generator, path, operation);
    }
}
