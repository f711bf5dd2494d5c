//! Azure OpenAI's routes that name a deployment. Its other routes are OpenAI's own, under `openai/`.
//!
//! The deployment decides which model answers, whatever the body says, so it is priced by that name.

use parchin_core::money::reserve::Allowance;

use super::CHAT;
use super::embeddings::EMBEDDINGS;
use crate::wire::dialect::{InPath, Target};
use crate::wire::{Api, Request, fields};

pub(super) static DEPLOYED_CHAT: Api = Api {
    path: "deployments/chat/completions",
    in_path: Some(InPath { target: |path| target(path, CHAT.path), check: |_, _| Ok(()) }),
    batching: None,
    cache_probe: None,
    has_flex: false,
    keep_to,
    model: None,
    ..CHAT
};

pub(super) static DEPLOYED_EMBEDDINGS: Api = Api {
    path: "deployments/embeddings",
    in_path: Some(InPath { target: |path| target(path, EMBEDDINGS.path), check: |_, _| Ok(()) }),
    ..EMBEDDINGS
};

fn target(path: &str, api: &str) -> Option<Target> {
    let (deployment, rest) = path.strip_prefix("deployments/")?.split_once('/')?;
    (rest == api).then(|| Target { model: deployment.into(), is_streamed: None })
}

/// A deployment's name does not tell its model, and the newer models refuse `max_tokens`.
fn keep_to(request: &mut Request, allowance: &Allowance) {
    if request.body()["max_tokens"].is_null() {
        fields::cap_output(request, &["max_completion_tokens"], allowance.output);
    }
    (CHAT.keep_to)(request, allowance);
}
