//! A model request made ready for the books: whose it is, how large, and the digests of its prompt.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use parchin_core::Caller;
use parchin_core::money::cache::{self, Block, Kind, Shape};
use parchin_core::money::prompt::{self, Measure, Piece};
use parchin_core::money::reserve::Demand;
use parchin_core::trace::TraceParent;

use super::{Basis, RequestId};
use crate::digest::Digest;
use crate::edition::Edition;
use crate::guard::session_key;
use crate::store::{Past, Txn};
use crate::{Guard, Result};

/// How many of a session's latest requests are searched for one that a prompt extends.
const LOOK_BACK: u32 = 8;

/// Who pays for a request.
#[derive(Clone, Debug)]
pub struct Payer {
    /// Daily limits bind to this caller.
    pub caller: Caller,
    /// Whether it is the local user under another name, such as that of a provider's key. The
    /// sessions that it names are then the local user's, shared with the gateway and the hooks.
    pub is_local: bool,
    /// The session, if the host names one.
    pub session: Option<String>,
    /// A cap that the session shares with others.
    pub pool: Option<std::sync::Arc<super::Pool>>,
}

/// What a door has read from a model request, apart from its prompt.
#[derive(Clone, Debug)]
pub struct ModelRequest {
    /// Who pays.
    pub payer: Payer,
    /// The provider's name in the policy.
    pub provider: String,
    /// The API's path.
    pub api: String,
    /// The model.
    pub model: String,
    /// Whether it is streamed.
    pub streamed: bool,
    /// The id of the reply that it continues.
    pub previous: Option<String>,
    /// What it may use. The input is filled in from the prompt.
    pub demand: Demand,
    /// How long the provider keeps what it writes to the cache.
    pub keeps: SignedDuration,
    /// A feature or endpoint whose cost cannot be metered.
    pub unmeterable: Option<String>,
    /// The caller's trace context.
    pub trace: Option<TraceParent>,
}

/// A request that can be reserved for.
#[derive(Clone, Debug)]
pub struct Claim {
    pub(super) id: RequestId,
    pub(super) request: ModelRequest,
    pub(super) shape: Shape,
    /// For each tool, the weight of its results in the prompt.
    pub(super) carried: BTreeMap<String, u64>,
    pub(super) input: Input,
}

/// A bound on a request's input.
#[derive(Clone, Copy, Debug)]
pub(super) enum Input {
    /// From its size in bytes. `None` if it holds something that only the provider can count.
    Rough(Option<u64>),
    /// From the tokenizer, and from what the provider said of an earlier prompt that it extends.
    Close(Option<u64>),
    /// From the provider, with the conversation that it continues.
    Counted(u64),
}

impl Claim {
    /// The request's id.
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// The request.
    pub fn request(&self) -> &ModelRequest {
        &self.request
    }

    /// Takes the provider's own count of the input, which it says is close and not exact.
    pub fn counted(&mut self, tokens: u64) {
        self.input = Input::Counted(tokens.saturating_add(tokens / 20).saturating_add(32));
    }

    /// The weight of the whole prompt.
    pub(super) fn weight(&self) -> u64 {
        self.shape.0.iter().map(|block| u64::from(block.bytes)).sum()
    }

    /// The shape of the whole conversation, when the request has only what follows `previous`.
    pub(super) fn shape_after(&self, previous: &Past) -> Shape {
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

#[doc(hidden)]
impl Guard {
    /// Digests and sizes a request's prompt. It takes no lock and runs no tokenizer.
    pub fn claim(&self, request: ModelRequest, prompt: &[Piece]) -> Result<Claim> {
        let edition = self.current()?;
        if let Some(session) = &request.payer.session {
            session_key(&request.payer.caller, session)?;
        }
        let mut carried = BTreeMap::new();
        for piece in prompt.iter().filter(|piece| matches!(piece.kind, Kind::Result | Kind::Masked))
        {
            let tool = piece.tool.as_deref().unwrap_or("unknown");
            *carried.entry(tool.to_owned()).or_default() += piece.weight();
        }
        Ok(Claim {
            id: RequestId::random()?,
            shape: Shape(prompt.iter().map(|piece| edition.block(piece)).collect()),
            carried,
            input: Input::Rough(prompt::bound(prompt, &request.model, Measure::Bytes)),
            request,
        })
    }

    /// Bounds a claim's input closely. `prompt` is the one that it was made from.
    ///
    /// Returns false if the request holds or continues something that only the provider can count.
    pub fn measure(&self, claim: &mut Claim, prompt: &[Piece]) -> Result<bool> {
        let edition = self.current()?;
        let request = &claim.request;
        let (previous, latest) = self.store.read(|txn| {
            let previous = edition.previous(txn, request)?;
            let session = edition.model_session(txn, request, previous.as_ref())?;
            Ok((previous, txn.latest_requests(&session, LOOK_BACK)?))
        })?;
        let is_extended = |past: &&Past| {
            let (spent, blocks) = (&past.spent, past.shape.0.len());
            let comparable = request.previous.is_none() && spent.model == request.model;
            let was_counted = spent.basis == Basis::Exact && spent.usage.all_input() > 0;
            comparable && was_counted && blocks > 1 && claim.shape.common(&past.shape) == blocks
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
        claim.input = Input::Close(rest.map(|rest| rest.saturating_add(tokens)));
        Ok(rest.is_some() && request.previous.is_some() == previous.is_some())
    }
}

impl Edition {
    /// The request that `request` continues, if its own caller made it through parchin.
    pub(super) fn previous(&self, txn: &Txn, request: &ModelRequest) -> Result<Option<Past>> {
        let Some(id) = &request.previous else { return Ok(None) };
        txn.answered(&self.reply_digest(&request.payer.caller.name, id))
    }

    pub(super) fn reply_digest(&self, caller: &str, id: &str) -> Digest {
        self.store.key.hasher().bytes(caller).bytes(id).finish()
    }

    /// The session that the host names, else that of the reply continued, else the caller's own.
    pub(super) fn model_session(
        &self,
        txn: &Txn,
        request: &ModelRequest,
        previous: Option<&Past>,
    ) -> Result<String> {
        self.session_for(txn, &request.payer, previous)
    }

    pub(super) fn session_for(
        &self,
        txn: &Txn,
        payer: &Payer,
        previous: Option<&Past>,
    ) -> Result<String> {
        if let Some(session) = &payer.session {
            return session_key(
                &if payer.is_local { Caller::local() } else { payer.caller.clone() },
                session,
            );
        }
        if let Some(previous) = previous {
            return Ok(previous.session.clone());
        }
        let prefix = payer.caller.session_key("auto-");
        let fresh = || format!("{prefix}{}", txn.now.strftime("%Y%m%d-%H%M%S"));
        Ok(txn.live_session(&prefix)?.unwrap_or_else(fresh))
    }

    fn block(&self, piece: &Piece) -> Block {
        let short = |digest: Digest| u128::from_le_bytes(digest) as u64;
        let mut hasher = self.store.key.hasher();
        hasher.bytes([piece.kind as u8]).bytes(&*piece.text);
        piece.blobs.iter().for_each(|blob| _ = hasher.bytes(blob));
        let digest = short(hasher.finish());
        let likeness = match piece.kind {
            Kind::Tool => short(self.store.key.digest(piece.tool.as_deref().unwrap_or_default())),
            Kind::Instructions | Kind::User if piece.blobs.is_empty() => {
                short(self.store.key.digest(cache::timeless(&piece.text).collect::<String>()))
            }
            _ => digest,
        };
        let bytes = piece.weight().try_into().unwrap_or(u32::MAX);
        Block { kind: piece.kind, bytes, digest, likeness: likeness as u32 }
    }
}
