//! From what a call needs to a verdict, and the terms on which it runs.

use super::needs::{Needs, command_grant};
use super::{Available, Confinement, Opening, Region, Step, Terms};
use crate::Decision;
use crate::flow::Destination;
use crate::policy::{Edits, Unknown};

/// A question gives no more reasons than this, besides its openings.
const MAX_REASONS: usize = 4;

type Judged = Result<(Decision, Terms), Decision>;

impl Needs<'_> {
    pub(super) fn conclude(mut self) -> Judged {
        let settings = &self.policy.coding;
        let unknown =
            self.opaque.iter().find(|step| !self.is_allowed(step) && !self.may_leave(step));
        match unknown.map(|step| (step, settings.unknown)) {
            Some((step, Unknown::Deny)) => {
                let reason = format!(
                    "{}, and the policy allows only what is. Leave it to the user",
                    step.why
                );
                return Err(Decision::deny(reason).by_rule("coding.unknown"));
            }
            Some((step, Unknown::Ask)) => {
                self.questions.push(step.why.clone());
                self.offer_prefixes(self.opaque.clone());
            }
            _ => {}
        }
        if self.writes_project && settings.edits == Edits::Ask {
            self.questions.push("the policy asks before each write".into());
        }
        let leaves = self.outside.iter().any(|step| !self.is_allowed(step))
            || self.steps().any(|step| self.may_leave(step));
        match &self.survey.sandbox {
            _ if !self.survey.is_command => self.for_host_tool(),
            Available::Ours { .. } if leaves => self.outside_once(),
            Available::Ours { can_look_around } => self.inside(*can_look_around),
            Available::Host(cause) => self.with_no_sandbox(cause, true),
            Available::None(cause) => self.with_no_sandbox(cause, false),
        }
    }

    /// Offers the prefixes of `steps` as grants that lift the latest question, if each has one.
    fn offer_prefixes(&mut self, steps: Vec<&Step>) {
        let unknown = steps.iter().filter(|step| !self.is_allowed(step));
        let grants: Option<Vec<_>> =
            unknown.map(|it| it.prefix.as_deref().map(command_grant)).collect();
        self.grantable_questions += usize::from(grants.is_some());
        for grant in grants.into_iter().flatten() {
            if !self.grants.contains(&grant) {
                self.grants.push(grant);
            }
        }
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.outside.iter().chain(&self.connecting).chain(&self.opaque).copied()
    }

    fn is_allowed(&self, step: &Step) -> bool {
        self.is_granted(step.prefix.as_deref())
    }

    /// Whether `[allow] outside` has the step's prefix, or its first words.
    fn may_leave(&self, step: &Step) -> bool {
        let starts = (1..=step.words.len()).map(|count| step.words[..count].join(" "));
        starts.chain(step.prefix.clone()).any(|value| {
            self.policy.flow.allow.covers(&Destination { kind: "outside".into(), value })
        })
    }

    fn for_host_tool(self) -> Judged {
        match self.uncovers {
            Some(what) => Err(Decision::deny(format!(
                "this would read {what}. Narrow it by path or glob, or run `rg` in the shell, where \
                 secret files are masked"
            ))
            .by_rule("secret files")),
            None => self.ask_about_openings(Confinement::None),
        }
    }

    fn inside(mut self, can_look_around: bool) -> Judged {
        let (settings, places) = (&self.policy.coding, &self.survey.places);
        let only_reads = self.steps().next().is_none() && !self.writes;
        if only_reads && can_look_around && (self.looks_at_machine || !self.unseen.is_empty()) {
            return self.ask_about_openings(Confinement::Around);
        }
        for target in std::mem::take(&mut self.unseen) {
            if target.exists && places.region(&target.place.path) != Region::Cache {
                let whole = places.can_open(&target.holder) && !places.is_settings(&target.holder);
                self.open_folder(Opening::Read(
                    if whole { &target.holder } else { &target.place.path }.clone(),
                ));
            }
        }
        // What an unknown program writes can be neither checked against a list nor asked about.
        let unknown: Vec<_> = self.steps().filter(|step| !self.is_allowed(step)).collect();
        let is_git = |step: &&Step| step.words.first().is_some_and(|program| program == "git");
        let is_fenced = settings.write.is_some() || settings.edits == Edits::Ask;
        let confinement = if only_reads {
            Confinement::Reading
        } else if unknown.is_empty() || !is_fenced {
            Confinement::Project
        } else if unknown.iter().all(is_git) {
            self.offer_prefixes([&self.outside[..], &self.connecting, &self.opaque].concat());
            self.questions
                .push("git may change any file, and the policy limits what is written".into());
            Confinement::Project
        } else if settings.write.is_none() && !self.questions.is_empty() {
            Confinement::Project
        } else {
            Confinement::ReadOnly
        };
        self.ask_about_openings(confinement)
    }

    /// Asks about the openings that are not open yet, and whatever else there is to ask.
    fn ask_about_openings(mut self, confinement: Confinement) -> Judged {
        let granted: Vec<_> = self.survey.granted.iter().filter_map(Opening::granted_by).collect();
        self.openings.sort();
        self.openings.dedup_by(|later, earlier| earlier.0.covers(&later.0) && earlier.1 <= later.1);
        let mut closed: Vec<_> = self.openings.iter().filter(|it| !it.1).map(|it| &it.0).collect();
        let all = closed.clone();
        closed.retain(|it| {
            !granted
                .iter()
                .chain(all.iter().copied().filter(|wider| wider != it))
                .any(|open| open.covers(it))
        });
        let goes_out = |it: &&&Opening| matches!(it, Opening::Site(..) | Opening::Registries);
        if let Some((read, opening)) =
            self.survey.secret_read.as_ref().zip(closed.iter().find(goes_out))
        {
            return Err(Decision::deny(format!(
                "{read} was secret, and this would {opening}. Nothing may go to a new place from this \
                 session unless the user runs `parchin session release`"
            ))
            .by_rule("secret"));
        }
        let is_grantable = self.questions.len() == self.grantable_questions
            && closed.iter().all(|opening| opening.grant().is_some());
        self.questions.dedup();
        self.questions.truncate(MAX_REASONS);
        let mut reasons = self.questions;
        reasons.extend(closed.iter().map(|opening| format!("it would {opening}")));
        let lasting: Vec<_> = closed.iter().filter_map(|opening| opening.grant()).collect();
        if !lasting.is_empty() {
            reasons.push("a yes keeps that open for the session".into());
        }
        self.grants.extend(lasting);
        let opened = self.openings.into_iter().map(|(opening, _)| opening).collect();
        let rule = (is_grantable && !reasons.is_empty()).then(|| Decision::NOT_GRANTED.into());
        Ok((Decision { rule, ..question(reasons, self.grants) }, Terms { confinement, opened }))
    }

    fn outside_once(mut self) -> Judged {
        let unlisted: Vec<_> = self.steps().filter(|step| !self.may_leave(step)).collect();
        let must_leave =
            self.outside.iter().any(|step| !self.may_leave(step) && !self.is_allowed(step));
        let is_unsure = self.uncovers.is_some() || (self.writes && self.survey.looked_ahead);
        if !must_leave && (!unlisted.is_empty() || is_unsure) {
            return Err(Decision::deny(
                "one part of this line is allowed to run outside the sandbox, and another part \
                 needs the sandbox. Send them as separate commands",
            ));
        }
        let mut reasons: Vec<_> = unlisted.iter().map(|step| step.why.clone()).collect();
        reasons.splice(..0, std::mem::take(&mut self.questions));
        reasons.dedup();
        reasons.truncate(MAX_REASONS);
        reasons.extend(self.unconfined_reasons());
        let handed = self.handed.iter().map(|it| self.survey.places.show(&it.place.path));
        reasons.extend(handed.take(1).map(|path| format!("it is given the secret file `{path}`")));
        if !reasons.is_empty() {
            reasons.push(
                "the whole line would run once outside the sandbox, with your whole account".into(),
            );
        }
        Ok((question(reasons, Vec::new()), Terms::default()))
    }

    /// `has_host` is whether the host may confine it.
    fn with_no_sandbox(mut self, cause: &str, has_host: bool) -> Judged {
        self.handed.iter().try_for_each(|target| self.check_readable(target))?;
        self.openings.retain(|it| {
            !matches!(it.0, Opening::Registries | Opening::Site(..) | Opening::Port(_))
        });
        let is_free = |step: &&Step| self.is_allowed(step) || self.may_leave(step);
        let (free, unknown): (Vec<_>, Vec<_>) = self.steps().partition(is_free);
        // A granted program may keep its output in a file.
        let has_risky_write = self.writes && (free.is_empty() || self.survey.looked_ahead);
        let others = self.unconfined_reasons();
        let needs_sandbox = !unknown.is_empty() || has_risky_write;
        let stays_in =
            self.outside.is_empty() && self.connecting.is_empty() && self.openings.is_empty();
        let is_fenced =
            self.policy.coding.write.is_some() || self.policy.coding.edits == Edits::Ask;
        if has_host
            && needs_sandbox
            && stays_in
            && !is_fenced
            && others.is_empty()
            && self.questions.is_empty()
        {
            return Ok((
                Decision::pass(),
                Terms { confinement: Confinement::Host, opened: Vec::new() },
            ));
        }
        let grants: Option<Vec<_>> =
            unknown.iter().map(|it| it.prefix.as_deref().map(command_grant)).collect();
        let mut grants =
            grants.filter(|_| self.questions.is_empty() && others.is_empty()).unwrap_or_default();
        let mut reasons = self.questions.clone();
        reasons.extend(unknown.iter().map(|step| step.why.clone()));
        reasons.dedup();
        reasons.truncate(MAX_REASONS);
        reasons.extend(others);
        if has_risky_write && reasons.is_empty() {
            reasons.push("it writes files".into());
        }
        if !reasons.is_empty() {
            reasons
                .push(format!("it would run unconfined, with your whole account, since {cause}"));
        }
        grants.sort();
        grants.dedup();
        Ok((question(reasons, grants), Terms::default()))
    }

    /// What a command that runs unconfined would do, and the sandbox would have asked about or masked.
    fn unconfined_reasons(&self) -> Vec<String> {
        let is_covered =
            |it: &Opening| matches!(it, Opening::Registries | Opening::Site(..) | Opening::Port(_));
        let openings = self
            .openings
            .iter()
            .filter(|(it, is_open)| !is_open && !is_covered(it) && *it != Opening::Outside);
        let uncovered = self.uncovers.map(|what| format!("it would read {what}"));
        openings.map(|(opening, _)| format!("it would {opening}")).chain(uncovered).collect()
    }
}

fn question(reasons: Vec<String>, grants: Vec<Destination>) -> Decision {
    match reasons.is_empty() {
        true => Decision::pass(),
        false => Decision { grants, ..Decision::ask(reasons.join("; ")) },
    }
}
