//! parchin's own errors, in the shape that the provider's SDK expects.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use parchin::Decision;

use crate::wire::Vendor;

/// Why a request gets no answer from the provider.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    status: StatusCode,
    code: String,
    pub message: String,
}

impl Problem {
    pub fn new(status: StatusCode, code: &str, message: impl Into<String>) -> Self {
        Self { status, code: format!("parchin_{code}"), message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    /// A 400, because it is the one status that every known client shows and does not retry.
    pub fn refused(decision: &Decision) -> Self {
        Self::new(
            StatusCode::BAD_REQUEST,
            decision.gate.as_deref().unwrap_or("refused"),
            &*decision.reason,
        )
    }

    pub fn unavailable(cause: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", cause.to_string())
    }

    pub fn answer(self, vendor: &Vendor) -> Response {
        let message = format!("parchin: {}.", self.message.trim_end_matches('.'));
        let body = (vendor.error)(self.status.as_u16(), &self.code, &message).to_string();
        let mut response =
            (self.status, [(header::CONTENT_TYPE, "application/json")], body).into_response();
        if self.status.is_client_error() {
            response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// On a route that is no model's, an error has the most common shape.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        self.answer(Vendor::DEFAULT)
    }
}

impl From<parchin::Error> for Problem {
    fn from(error: parchin::Error) -> Self {
        match error {
            parchin::Error::TooLong { .. } => Self::invalid(error.to_string()),
            _ => Self::unavailable(error),
        }
    }
}
