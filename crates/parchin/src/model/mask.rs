//! The ledger's totals, and masking for a host that builds its own prompts.

use std::collections::BTreeMap;

use parchin_core::money::Lifetime;
use parchin_core::money::masking::{self, Cache};
use parchin_core::money::reserve::Amount;
use parchin_core::{CallId, Caller};
use serde::Serialize;

use crate::guard::session_key;
use crate::store::{Durability, Shown};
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
        let edition = self.current()?;
        let Some(recent_turns) = edition.policy.session.recent_turns else { return Ok(Vec::new()) };
        let session = session_key(caller, session)?;
        let digest = |call: CallId| self.store.key.digest(call.to_string());
        self.store.write(Durability::Written, |txn| {
            txn.visit(&edition.visit(caller, &session, turn), None)?;
            let (mut masked, mut open, mut tokens_to_end) = (Vec::new(), Vec::new(), 0);
            for entry in txn.ledger(&session)?.into_iter().rev() {
                if txn.shown(&session, &digest(entry.call))?.is_some() {
                    masked.push((entry.call, entry.tokens));
                } else {
                    tokens_to_end += entry.tokens;
                    open.push((
                        entry.call,
                        masking::Shown { turn: entry.turn, tokens: entry.tokens, tokens_to_end },
                    ));
                }
            }
            let (calls, open): (Vec<_>, Vec<_>) = open.into_iter().rev().unzip();
            let cache =
                if cache_is_cold { Cache::Cold } else { Cache::warm(None, Lifetime::Short) };
            for at in masking::step(&open, txn.turn(&session)?, recent_turns, cache) {
                let (call, masking::Shown { turn, tokens, .. }) = (calls[at], open[at]);
                let shown = Shown { call, turn, tokens: Some(tokens), sealed: None, masked: true };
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
            let turn = txn.turn(&session)?;
            let mut ledger =
                Ledger { turn, spent: account.spent, held: account.held, ..Ledger::default() };
            for entry in txn.ledger(&session)? {
                ledger.results += 1;
                ledger.total += entry.tokens;
                *ledger.tools.entry(entry.tool).or_default() += entry.tokens;
            }
            Ok(ledger)
        })
    }
}
