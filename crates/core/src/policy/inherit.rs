//! What one entry takes from another that covers the same tool.
//!
//! Restrictions carry over unless the narrower entry lifts them outright. What a wider entry lets a
//! tool do stays with it, if the narrower one gives an effect of its own.

use super::file::{Approval, ArgEntry, OnInjection, ToolEntry, Written};
use super::proposal::ProposalEntry;

impl ToolEntry {
    /// This entry, with the restrictions of `wider` that it does not lift.
    pub fn within(&self, wider: &Self) -> Self {
        let mut entry = self.over(&wider.restrictions());
        // A lighter effect says outright that the tool needs less care.
        if self.effect < wider.effect {
            entry.approval = self.approval.or(entry.approval.filter(|_| wider.asks_for_any_effect));
            entry.wider_scopes.clone_from(&self.wider_scopes);
        }
        entry
    }

    /// This entry, with the restrictions of `other` and whichever effect and approval are stricter.
    pub fn tightened_by(&self, other: &Self) -> Self {
        let mut entry = other.restrictions().over(self);
        entry.effect = self.effect.and(self.effect.max(other.effect));
        let only_asks = other.effect.is_none() && other.approval == Some(Approval::Always);
        entry.asks_for_any_effect = self.asks_for_any_effect || only_asks;
        let theirs = other.effect.map(|_| other.strictness());
        let theirs = theirs.or(only_asks.then_some(Strictness::Asks));
        entry.approval = match theirs.filter(|theirs| *theirs >= self.strictness()) {
            Some(Strictness::Asks) => Some(Approval::Always),
            Some(Strictness::Denied) => None,
            Some(Strictness::Unvouched) if self.effect.is_some() => Some(Approval::Unvouched),
            // A heavier effect would bring its own default.
            _ if entry.effect != self.effect => self.effective_approval(),
            _ => self.approval,
        };
        entry
    }

    /// Only its rules for arguments.
    pub fn argument_rules(&self) -> Self {
        Self { args: self.restrictions().args, ..Self::default() }
    }

    /// Whether it lets a tool do anything that the defaults do not.
    pub fn loosens(&self) -> bool {
        matches!(self.approval, Some(Approval::Never | Approval::Unvouched))
            || self.on_injection == Some(OnInjection::Flag)
            || self.trusted == Some(true)
            || self.vouches.is_some()
            || self.returns.is_some()
            || [self.check_schema, self.pinned].contains(&Some(false))
    }

    fn restrictions(&self) -> Self {
        let set = |flag: Option<bool>| flag.filter(|flag| *flag);
        Self {
            effect: None,
            approval: self.approval.filter(|it| *it == Approval::Always),
            // To hold it in place of the tool's own would open the tool to more callers.
            scope: None,
            wider_scopes: self.wider_scopes.iter().chain(&self.scope).cloned().collect(),
            inherit: None,
            asks_for_any_effect: self.asks_for_any_effect,
            written_as: None,
            observation_tokens: self.observation_tokens,
            result_tokens: self.result_tokens,
            on_injection: self.on_injection.filter(|it| *it == OnInjection::Drop),
            web: set(self.web),
            outside_content: set(self.outside_content),
            check_schema: set(self.check_schema),
            pinned: set(self.pinned),
            trusted: self.trusted.filter(|trusted| !trusted),
            vouches: None,
            returns: None,
            secret: set(self.secret),
            spends: self.spends.clone(),
            public: set(self.public),
            grants_access: set(self.grants_access),
            topics: self.topics.clone(),
            proposal: match self.proposal.is_required() {
                true => self.proposal.clone(),
                false => ProposalEntry::default(),
            },
            args: self.args.iter().map(|(name, arg)| (name.clone(), arg.restrictions())).collect(),
        }
    }

    fn effective_approval(&self) -> Option<Approval> {
        self.approval.or_else(|| self.effect?.default_approval())
    }

    fn strictness(&self) -> Strictness {
        match self.effective_approval() {
            None if self.effect.is_some() => Strictness::Denied,
            Some(Approval::Always) => Strictness::Asks,
            Some(Approval::Unvouched) => Strictness::Unvouched,
            Some(Approval::Never) | None => Strictness::Free,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strictness {
    Free,
    Unvouched,
    Asks,
    Denied,
}

impl ArgEntry {
    fn restrictions(&self) -> Self {
        // `text` turns the checks of a path or a URL off, but a list is read by its kind.
        let has_list = self.allow.is_some() || self.deny.as_ref().is_some_and(|it| !it.is_empty());
        Self {
            kind: self.kind.clone().filter(|kind| has_list || !kind.eq_ignore_ascii_case("text")),
            deny: self.deny.clone().filter(|patterns| !patterns.is_empty()),
            required: self.required.filter(|required| *required),
            tracked: self.tracked.filter(|tracked| *tracked),
            destination: self.destination.filter(|is_one| *is_one),
            ask: self.ask.filter(|asks| *asks),
            written: self.written.min(Written::ForSeveral),
            ..self.clone()
        }
    }
}
