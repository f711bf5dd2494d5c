//! Masking old results, for the proxy and for a host that builds its own prompts; and the ledger's totals.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use parchin_core::money::Lifetime;
use parchin_core::money::masking::{self, Cache};
use parchin_core::money::reserve::Amount;
use parchin_core::{CallId, Caller};
use serde::Serialize;

use super::spent::day_of;
use super::{ModelRequest, ModelSession};
use crate::guard::session_key;
use crate::store::{CallRow, Durability, Past, Shown, Txn};
use crate::{Guard, Result};

/// A result that the host is to replace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, schemars::JsonSchema)]
pub struct Masked {
    /// Its call.
    pub call: CallId,
    /// What to put in its place. It never changes.
    pub note: String,
}

/// What a session has read and spent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, schemars::JsonSchema)]
pub struct Ledger {
    /// Its latest turn.
    pub turn: u64,
    /// How many results it has had.
    pub results: u64,
    /// Their tokens.
    pub total: u64,
    /// Their tokens, by tool.
    pub tools: BTreeMap<String, u64>,
    /// What its model requests have cost since it was last reset.
    pub spent: Amount,
    /// What is held for those under way.
    pub held: Amount,
}

impl Guard {
    /// Every result of the session that is masked in `turn`, which by default is its latest.
    /// Call it before each model request. `cache_is_cold` says that a rewrite would cost nothing.
    ///
    /// Nothing is masked unless the policy sets `recent_turns`. What is masked stays so.
    pub fn mask(
        &self,
        caller: &Caller,
        session: &str,
        turn: Option<u64>,
        cache_is_cold: bool,
    ) -> Result<Vec<Masked>> {
        let session = session_key(caller, session)?;
        let loaded = self.policy_for(&session)?;
        let Some(recent_turns) = loaded.policy.session.recent_turns else { return Ok(Vec::new()) };
        let digest = |call: CallId| self.store.key.digest(call.to_string());
        self.store.write(Durability::Written, |txn| {
            txn.visit_at(&loaded, caller, &session, turn, None)?;
            let (mut masked, mut open, mut tokens_to_end) = (Vec::new(), Vec::new(), 0);
            for CallRow { id, turn, result, .. } in txn.ledger(&session)?.into_iter().rev() {
                let tokens = result.tokens.unwrap_or(0);
                if txn.shown(&session, &digest(id))?.is_some() {
                    masked.push((id, tokens));
                } else {
                    tokens_to_end += tokens;
                    open.push((id, masking::Shown { turn, tokens, tokens_to_end }));
                }
            }
            let (calls, open): (Vec<_>, Vec<_>) = open.into_iter().rev().unzip();
            let cache =
                if cache_is_cold { Cache::Cold } else { Cache::warm(None, Lifetime::Short) };
            for at in masking::step(&open, txn.session(&session)?.turn, recent_turns, cache) {
                let (call, masking::Shown { turn, tokens, .. }) = (calls[at], open[at]);
                let shown = Shown { call, turn, tokens, sealed: None, masked: true };
                txn.keep_shown(&session, &digest(call), &shown)?;
                masked.push((call, tokens));
            }
            masked.sort_unstable();
            Ok(masked
                .into_iter()
                .map(|(call, tokens)| Masked { call, note: masking::note(tokens) })
                .collect())
        })
    }

    /// The totals of a session's ledger.
    pub fn ledger(&self, caller: &Caller, session: &str) -> Result<Ledger> {
        let session = session_key(caller, session)?;
        self.store.read(|txn| {
            let account = txn.account(&session, "")?;
            let turn = txn.session(&session)?.turn;
            let mut ledger =
                Ledger { turn, spent: account.spent, held: account.held, ..Ledger::default() };
            for entry in txn.ledger(&session)? {
                let tokens = entry.result.tokens.unwrap_or(0);
                ledger.results += 1;
                ledger.total += tokens;
                *ledger.tools.entry(entry.tool).or_default() += tokens;
            }
            Ok(ledger)
        })
    }
}

impl ModelSession {
    /// Which of a request's results to mask from this `turn` on. `places` has each one's age and the
    /// tokens after it, as in a [`ToolOutput`](super::ToolOutput).
    pub(super) fn mask_step(
        &self,
        request: &ModelRequest,
        places: &[(u64, u64)],
        shown: &[Shown],
        turn: u64,
    ) -> Result<Vec<usize>> {
        let Some(recent_turns) = self.loaded.policy.session.recent_turns else {
            return Ok(Vec::new());
        };
        // History can be older than the session, so turns are counted from far enough back.
        let now = turn.max(places.iter().map(|(age, _)| *age).max().unwrap_or(0));
        let (mut open, mut tokens_to_end) = (Vec::new(), 0);
        for (at, ((age, tokens_after), shown)) in places.iter().zip(shown).enumerate().rev() {
            let tokens = if shown.masked { 0 } else { shown.tokens };
            tokens_to_end += tokens + tokens_after;
            let turn = now - turn.saturating_sub(shown.turn).max(*age);
            open.extend(
                (!shown.masked).then_some((at, masking::Shown { turn, tokens, tokens_to_end })),
            );
        }
        let (places, open): (Vec<_>, Vec<_>) = open.into_iter().rev().unzip();
        let cache = self.loaded.store.read(|txn| self.cache(txn, request))?;
        Ok(masking::step(&open, now, recent_turns, cache)
            .into_iter()
            .map(|at| places[at])
            .collect())
    }

    /// Whether the provider still has this session's prompt, going by its latest requests.
    fn cache(&self, txn: &Txn, request: &ModelRequest) -> Result<Cache> {
        let is_live = |past: &Past| {
            let keeps =
                SignedDuration::from_secs(past.spent.cache.map_or(0, |(_, seconds)| seconds));
            let was_used = past.spent.usage.cache_read > 0 || past.spent.usage.written() > 0;
            past.spent.model == request.model
                && was_used
                && txn.now.duration_since(past.spent.started) < keeps
        };
        let live = txn.latest_requests(&self.key, 8)?.into_iter().find(is_live);
        let (Some(past), Some(lifetime)) = (live, request.demand.writes) else {
            return Ok(Cache::Cold);
        };
        let tariff = self.loaded.policy.prices.tariff(&request.model, day_of(txn.now));
        let rates =
            tariff.and_then(|tariff| tariff.rates(&past.spent.tier, past.spent.usage.all_input()));
        Ok(Cache::warm(rates.ok().as_ref(), lifetime))
    }
}
