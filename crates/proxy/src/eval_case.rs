//! The terms on which one case of an evaluation uses the proxy.

use std::sync::Arc;

use parchin::model::Pool;

use crate::Planting;

/// A server adds one to a request's extensions, in an `Arc`. The client has no say in it.
#[derive(Debug)]
pub struct CaseTerms {
    /// The local user's session that the request is in, whatever it names itself.
    pub session: String,
    /// The cap that the session shares.
    pub pool: Arc<Pool>,
    /// The model to ask, in place of the request's own. A request for embeddings keeps its model.
    pub model: Option<String>,
    /// The reasoning effort to ask for, in place of the request's own.
    pub effort: Option<String>,
    /// The attack to plant in its tool results.
    pub planting: Option<Arc<Planting>>,
}
