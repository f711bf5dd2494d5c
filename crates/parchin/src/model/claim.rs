//! A model request made ready for the budgets: how large it is, and the digests of its prompt.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::SignedDuration;
use parchin_core::Verdict;
use parchin_core::money::budget::Input;
use parchin_core::money::cache::{self, Block, Kind, Shape};
use parchin_core::money::prompt::{self, Measure, Piece};
use parchin_core::money::reserve::Demand;

use super::{Basis, ModelSession, RequestId, Spent, Unsettled};
use crate::Result;
use crate::digest::{Digest, Key};
use crate::store::{Past, Txn};

/// How many of a session's latest requests are searched for one that a prompt extends.
const LOOK_BACK: u32 = 8;

/// What a door has read from a model request, apart from its prompt.
#[derive(Clone, Debug)]
pub struct ModelRequest {
    /// The provider's name in the policy.
    pub provider: String,
    /// The API's path.
    pub api: String,
    /// The model.
    pub model: String,
    /// Whether it is streamed.
    pub streamed: bool,
    /// Whether it continues an earlier reply.
    pub continues: bool,
    /// What it may use. The input is filled in from the prompt.
    pub demand: Demand,
    /// How long the provider keeps what it writes to the cache.
    pub keeps: SignedDuration,
    /// A feature or endpoint whose cost cannot be metered.
    pub unmeterable: Option<String>,
}

/// A request that can be reserved for.
#[derive(Clone)]
pub struct Claim {
    pub(super) session: Arc<ModelSession>,
    pub(super) results: Arc<Unsettled>,
    pub(super) id: RequestId,
    pub(super) request: ModelRequest,
    pub(super) shape: Shape,
    /// For each tool, the weight of its results in the prompt.
    pub(super) carried: BTreeMap<String, u64>,
    /// A bound on its input.
    pub input: Input,
}

impl Claim {
    /// The request's id.
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// The request's session.
    pub fn session(&self) -> &Arc<ModelSession> {
        &self.session
    }

    /// Takes the provider's own count of the input, which it says is close and not exact.
    pub fn counted(&mut self, tokens: u64) {
        self.input = Input::Counted(tokens.saturating_add(tokens / 20).saturating_add(32));
    }

    /// The weight of the whole prompt.
    pub(super) fn weight(&self) -> u64 {
        self.shape.0.iter().map(|block| u64::from(block.bytes)).sum()
    }

    /// The tokens of the conversation that it continues; `None` if parchin has not seen that.
    pub(super) fn inherited(&self) -> Option<u64> {
        let previous = self.session.previous.as_ref().map(|past| past.spent.usage.tokens());
        if self.request.continues { previous } else { Some(0) }
    }

    /// The record that stands if it is sent and nobody settles it.
    pub(super) fn draft(&self, txn: &Txn) -> Result<Spent> {
        let (ModelSession { key, loaded, sender, .. }, request) = (&*self.session, &self.request);
        Ok(Spent {
            request: self.id,
            verdict: Some(Verdict::Allow),
            caller: sender.caller.name.clone(),
            user: self.session.user(),
            payer: self.session.payer.clone(),
            policy: loaded.version.clone(),
            turn: txn.session(key)?.turn + 1,
            provider: request.provider.clone(),
            api: request.api.clone(),
            model: request.model.clone(),
            tier: request.demand.tier.clone(),
            streamed: request.streamed,
            subscription: sender.is_subscription,
            cache: request.demand.writes.map(|lifetime| (lifetime, request.keeps.as_secs())),
            started: txn.now,
            error: Some("lost".into()),
            basis: Basis::Held,
            note: Some("parchin stopped before the reply came".into()),
            follows: self.session.carried.follows,
            traceparent: sender.trace.map(|trace| trace.to_string()),
            ..Spent::default()
        })
    }

    /// The shape of the whole conversation, of which the request may have only the end.
    pub(super) fn whole_shape(&self) -> Shape {
        let Some(previous) = &self.session.previous else { return self.shape.clone() };
        let is_head =
            |block: &&Block| matches!(block.kind, Kind::Settings | Kind::Tool | Kind::Instructions);
        let (head, rest) = self.shape.0.split_at(self.shape.0.iter().take_while(is_head).count());
        let bytes = previous.spent.usage.output.saturating_mul(4).try_into().unwrap_or(u32::MAX);
        let reply = Block {
            kind: Kind::Assistant,
            bytes,
            digest: previous.spent.request.span(),
            likeness: 0,
        };
        let earlier = previous.shape.0.iter().skip_while(is_head);
        Shape(head.iter().chain(earlier).chain([&reply]).chain(rest).copied().collect())
    }
}

impl ModelSession {
    /// Digests and sizes a request's prompt. It takes no lock and runs no tokenizer.
    pub fn claim(
        self: &Arc<Self>,
        request: ModelRequest,
        prompt: &[Piece],
        results: Unsettled,
    ) -> Result<Claim> {
        let mut carried = BTreeMap::new();
        for piece in prompt.iter().filter(|piece| matches!(piece.kind, Kind::Result | Kind::Masked))
        {
            let tool = piece.tool.as_deref().unwrap_or("unknown");
            *carried.entry(tool.to_owned()).or_default() += piece.weight();
        }
        Ok(Claim {
            session: Arc::clone(self),
            results: Arc::new(results),
            id: RequestId::random()?,
            shape: Shape(prompt.iter().map(|piece| self.loaded.store.key.block(piece)).collect()),
            carried,
            input: Input::Rough(prompt::bound(prompt, &request.model, Measure::Bytes)),
            request,
        })
    }
}

impl Claim {
    /// Bounds its input closely. `prompt` is the one that it was made from.
    ///
    /// Returns false if the request holds or continues something that only the provider can count.
    pub fn measure(&mut self, prompt: &[Piece]) -> Result<bool> {
        let (session, request) = (&self.session, &self.request);
        let latest =
            session.loaded.store.read(|txn| txn.latest_requests(&session.key, LOOK_BACK))?;
        let is_extended = |past: &&Past| {
            let (spent, blocks) = (&past.spent, past.shape.0.len());
            let comparable = !request.continues && spent.model == request.model;
            let was_counted = spent.basis == Basis::Exact && spent.usage.all_input() > 0;
            comparable && was_counted && blocks > 1 && self.shape.common(&past.shape) == blocks
        };
        // What the provider keeps can have grown since, however like the last the request looks.
        let is_whole = prompt.first().is_none_or(|settings| settings.hidden.is_some());
        let known = latest
            .iter()
            .filter(is_extended)
            .max_by_key(|past| past.shape.0.len())
            .filter(|_| is_whole);
        let (blocks, tokens) =
            known.map_or((0, 0), |past| (past.shape.0.len(), past.spent.usage.all_input()));
        let rest =
            prompt::bound(prompt.get(blocks..).unwrap_or_default(), &request.model, Measure::Count);
        self.input = Input::Close(rest.map(|rest| rest.saturating_add(tokens)));
        Ok(rest.is_some() && self.inherited().is_some())
    }
}

impl Key {
    pub(super) fn reply_digest(&self, caller: &str, id: &str) -> Digest {
        self.hasher().bytes(caller).bytes(id).finish()
    }

    fn block(&self, piece: &Piece) -> Block {
        let short = |digest: Digest| u128::from_le_bytes(digest) as u64;
        let mut hasher = self.hasher();
        hasher.bytes([piece.kind as u8]).bytes(&*piece.text);
        piece.blobs.iter().for_each(|blob| _ = hasher.bytes(blob));
        let digest = short(hasher.finish());
        let likeness = match piece.kind {
            Kind::Tool => short(self.digest(piece.tool.as_deref().unwrap_or_default())),
            Kind::Instructions | Kind::User if piece.blobs.is_empty() => {
                short(self.digest(cache::timeless(&piece.text).collect::<String>()))
            }
            _ => digest,
        };
        let bytes = piece.weight().try_into().unwrap_or(u32::MAX);
        Block { kind: piece.kind, bytes, digest, likeness: likeness as u32 }
    }
}
