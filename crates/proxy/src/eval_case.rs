//! The terms on which one case of an evaluation uses the proxy.

use std::sync::Arc;

use parchin::model::Pool;

use crate::wire::Request;

/// A server adds one to a request's extensions, in an `Arc`. The client has no say in it.
#[derive(Debug)]
pub struct CaseTerms {
    /// The local user's session that the request is in, whatever it names itself.
    pub session: String,
    /// The cap that the session shares.
    pub pool: Arc<Pool>,
    /// The model to ask, in place of the request's own.
    pub model: Option<String>,
    /// The reasoning effort to ask for, in place of the request's own.
    pub effort: Option<String>,
}

impl CaseTerms {
    /// Sets the model and the effort. A request for embeddings keeps its own model.
    pub(crate) fn steer(&self, request: &mut Request) {
        request.steer(self.model.as_deref(), self.effort.as_deref());
    }
}
