//! One dollar cap over many sessions, such as the cases of an evaluation.
//!
//! It is one more budget: a request is held for against what all the pool's sessions have spent and
//! hold, in the transaction that makes its hold. It binds only the requests of the process that has it.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use parchin_core::Decision;
use parchin_core::money::Usd;
use parchin_core::money::budget::{Budget, Table};
use parchin_core::money::reserve::{Amount, Limits};

use crate::store::{Account, Durability, Txn};
use crate::{Result, Store};

/// A cap that several sessions share.
#[derive(Debug)]
pub struct Pool {
    cap: Option<Usd>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// What was spent by sessions that can spend no more.
    settled: Usd,
    members: HashMap<String, Member>,
}

#[derive(Debug, Default)]
struct Member {
    has_left: bool,
    refusal: Option<Decision>,
}

impl Pool {
    /// The rule that a refusal by the cap names.
    pub const RULE: &str = "run.usd";

    /// A pool of `cap` dollars, of which `spent` are gone.
    pub fn new(cap: Option<Usd>, spent: Usd) -> Self {
        Self { cap, state: Mutex::new(State { settled: spent, ..State::default() }) }
    }

    /// Lets the session with this key spend from it.
    pub fn join(&self, session: &str) {
        self.state().members.insert(session.into(), Member::default());
    }

    /// Ends a session's spending. Returns the last refusal of one of its requests.
    pub fn leave(&self, store: &Store, session: &str) -> Result<Option<Decision>> {
        let refusal = self.state().members.get_mut(session).and_then(|member| {
            member.has_left = true;
            member.refusal.take()
        });
        // Writing waits for a reservation that had begun before it left.
        let account = store.write(Durability::Written, |txn| txn.account(session, ""))?;
        let mut state = self.state();
        if account.held.requests == 0 && state.members.remove(session).is_some() {
            state.settled += account.spent.usd;
        }
        Ok(refusal)
    }

    /// What its sessions have spent, and what they hold.
    pub fn used(&self, store: &Store) -> Result<(Usd, Usd)> {
        store.read(|txn| self.account(txn)).map(|account| (account.spent.usd, account.held.usd))
    }

    pub(super) fn budget(&self, txn: &Txn, session: &str) -> Result<Budget> {
        let is_in = self.state().members.get(session).is_some_and(|member| !member.has_left);
        let usd = self.cap.map(|cap| if is_in { cap } else { Usd::ZERO });
        let limits = Limits { usd, ..Limits::default() };
        let Account { spent, held, .. } = self.account(txn)?;
        Ok(Budget { table: Table::Run, limits, spent, held })
    }

    pub(super) fn note(&self, session: &str, refusal: &Decision) {
        if let Some(member) = self.state().members.get_mut(session) {
            member.refusal = Some(refusal.clone());
        }
    }

    fn account(&self, txn: &Txn) -> Result<Account> {
        let state = self.state();
        let spent = Amount { usd: state.settled, ..Amount::default() };
        let mut sum = Account { spent, held: Amount::default(), grants: 1 };
        for session in state.members.keys() {
            let own = txn.account(session, "")?;
            (sum.spent, sum.held) = (sum.spent + own.spent, sum.held + own.held);
        }
        Ok(sum)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
