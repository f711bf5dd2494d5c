//! The pipeline's part in flow control: gathering evidence from prompts and results, and looking
//! it up for the flow gate. Destinations are kept as keyed digests, so no prompt reaches the disk.

use std::path::Path;

use parchin_core::coding::Opening;
use parchin_core::flow::{self, Destination, Evidence, Exposure, FirstSeen, Labels, Reach, Reader};
use parchin_core::policy::Tool;
use parchin_core::{Caller, json};
use serde_json::Value;

use crate::LoadedPolicy;
use crate::digest::Digest;
use crate::guard::session_key;
use crate::permit::OpenCall;
use crate::store::{Durability, SessionRow, Txn};
use crate::{Guard, Result};

/// Where a destination was first seen only explains an ask, so one result need not give them all.
const MAX_SEEN: usize = 200;

/// What a result tells flow control, worked out before the store is locked.
pub(crate) struct Learned {
    first_seen: FirstSeen,
    taints: bool,
    is_secret: bool,
    vouched: Vec<Digest>,
    seen: Vec<Digest>,
    audiences: Vec<(Digest, Vec<Reader>)>,
}

impl Guard {
    /// Notes what a person typed, which vouches for the destinations that it names, and lets a call
    /// that was stopped for repeating run again.
    ///
    /// Never pass text that a model wrote, such as a summary or a background result. The prompt of
    /// a sub-agent is a model's too, and is ignored.
    pub fn prompt(&self, caller: &Caller, session: &str, text: &str) -> Result<()> {
        let session = session_key(caller, session)?;
        let loaded = self.policy_for(&session)?;
        let named = flow::vouched_by_prompt(text, &loaded.policy, &loaded.working_folder);
        self.store.write(Durability::Written, |txn| {
            txn.visit(&loaded, caller, &session)?;
            if txn.root_of(&session)? == session {
                if !text.is_empty() {
                    txn.forget_repeats(&session)?;
                }
                named.iter().try_for_each(|named| txn.vouch(&session, &loaded.digest(named)))?;
            }
            Ok(())
        })
    }

    /// Makes `session` a sub-agent of `parent`. From then on they share their labels, their
    /// observation budget, and what is vouched for in the root session. A new one starts under the
    /// parent's policy.
    pub fn adopt(&self, caller: &Caller, session: &str, parent: &str) -> Result<()> {
        let (session, parent) = (session_key(caller, session)?, session_key(caller, parent)?);
        let loaded = self.policy_for(&parent)?;
        self.store.write(Durability::Written, |txn| {
            let is_new = txn.session(&session)?.project.is_none();
            txn.visit(&loaded, caller, &parent)?;
            txn.visit(&loaded, caller, &session)?;
            if is_new {
                txn.place_like(&session, &parent)?;
            }
            txn.adopt(&session, &parent)
        })
    }
}

impl LoadedPolicy {
    /// Fills in what the store knows about where a call reaches.
    pub(crate) fn exposure(
        &self,
        txn: &Txn,
        caller: &Caller,
        session: &SessionRow,
        mut reach: Reach,
        tool: &Tool,
    ) -> Result<Exposure> {
        let root = &session.root;
        let granted = if reach.targets.is_empty() && reach.objects.is_empty() {
            Default::default()
        } else {
            txn.granted(&session.key, &self.grant_holder(caller))?
        };
        for object in std::mem::take(&mut reach.objects) {
            let readers = txn.readers(root, &self.digest(&object))?;
            reach.add_audience(object, readers);
        }
        for target in &mut reach.targets {
            let Ok(destination) = &target.destination else { continue };
            let site = Opening::site_of(destination).filter(|_| tool.flow.opens_sites);
            target.vouched = site.iter().chain([destination]).any(|it| granted.contains(it));
            for wider in destination.covered_by() {
                let (vouched, first_seen) = txn.known_destination(root, &self.digest(&wider))?;
                target.vouched |= vouched;
                target.first_seen = target.first_seen.take().or(first_seen);
            }
        }
        Ok(Exposure { labels: session.labels.clone(), reach })
    }

    /// Reads a result, as the tool returned it.
    pub(crate) fn learn(&self, open: &OpenCall, result: &Value, failed: bool) -> Learned {
        let tool = self.policy.tool(&open.tool);
        let declares = |flag: fn(&Tool) -> bool| tool.is_some_and(flag);
        // An error may repeat its arguments, which the model chose.
        let evidence =
            tool.filter(|_| !failed).map(|tool| Evidence::in_result(result, tool, &self.policy));
        let Evidence { vouched, audiences } = evidence.unwrap_or_default();
        let (taints, mut seen) = (failed || !declares(|tool| tool.flow.trusted), Vec::new());
        if taints && self.policy.flow.is_used {
            json::each_string(result, &mut |text| {
                let room = MAX_SEEN - seen.len();
                seen.extend(flow::mentioned(text).take(room).map(|seen| self.digest(&seen)));
            });
        }
        let is_secret_file = |(path, _): &(String, _)| self.policy.is_secret(Path::new(path));
        Learned {
            first_seen: FirstSeen { tool: open.tool.clone(), turn: open.turn },
            taints,
            is_secret: declares(|tool| tool.flow.secret) || open.files.iter().any(is_secret_file),
            vouched: vouched.iter().map(|vouched| self.digest(vouched)).collect(),
            seen,
            audiences: audiences.into_iter().map(|(id, all)| (self.digest(&id), all)).collect(),
        }
    }

    fn digest(&self, Destination { kind, value }: &Destination) -> Digest {
        self.store.key.hasher().bytes(kind).bytes(value).finish()
    }
}

impl Learned {
    pub fn remember(&self, txn: &Txn, session: &str) -> Result<()> {
        let (root, first_seen) = (txn.root_of(session)?, &self.first_seen);
        let [tainted, secret] =
            [self.taints, self.is_secret].map(|it| it.then(|| first_seen.clone()));
        txn.tighten(session, &Labels { tainted, secret, ..Labels::default() })?;
        self.vouched.iter().try_for_each(|vouched| txn.vouch(&root, vouched))?;
        self.seen.iter().try_for_each(|seen| txn.note_first_seen(&root, seen, first_seen))?;
        self.audiences
            .iter()
            .try_for_each(|(object, readers)| txn.add_readers(&root, object, readers))
    }
}
