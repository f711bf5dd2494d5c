//! Judging a coding agent's built-in tools: its shell, its edits and its searches.
//!
//! The pipeline reads the command and looks at the file system, and sums that up as a [`Survey`].
//! [`Survey::judge`] then says whether the call may run, and where. A command runs as it is only if
//! it provably just reads, or a person has allowed it. Anything else runs in the sandbox, or asks.

mod files;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub use files::RUNS_LATER;
use serde::{Deserialize, Serialize};

use crate::argument::Place;
use crate::flow::Destination;
use crate::policy::{Edits, Folders, Unknown, normalise};
use crate::{Call, Context, Decision, Gate, Policy, secret_files, visible};

/// What a call to a built-in tool would do.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The session's project.
    pub project: PathBuf,
    /// The folder that the call starts in.
    pub folder: PathBuf,
    /// Whether it is a command line, which can be put into the sandbox.
    pub is_command: bool,
    /// What it does.
    pub facts: Vec<Fact>,
    /// Whether the facts rest on a look at folders, which the command's own writes could outdate.
    pub looked_ahead: bool,
    /// Why it cannot be confined, if it would need to be.
    pub no_sandbox: Option<String>,
    /// The prefixes in `facts` that a person has granted.
    pub granted: BTreeSet<String>,
    /// Files besides the usual ones that decide whether hooks run, such as parchin's program.
    pub hook_files: Vec<PathBuf>,
}

/// One thing that a call does.
#[derive(Clone, Debug)]
pub enum Fact {
    /// It reads a file that it names.
    Read(Place),
    /// It creates or changes a file.
    Write(Place),
    /// It removes a file, or a folder with all that is in it.
    Remove(Place),
    /// It hands a file to a program that may do anything with it.
    Mention(Place),
    /// Along with other files, it may read this, which the sandbox would mask.
    Uncover(String),
    /// It destroys work, in this way.
    Destroy(&'static str),
    /// It runs something that cannot be proved harmless.
    Opaque(Step),
    /// It runs something that cannot be confined.
    Outside(Step),
    /// It cannot run whatever anyone says, for this reason.
    Forbidden(String),
}

/// A part of a command that needs the sandbox or a person.
#[derive(Clone, Debug)]
pub struct Step {
    /// A clause that says why.
    pub why: String,
    /// The words by which a person can allow commands like it.
    pub prefix: Option<String>,
}

/// Where a permitted command runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Confinement {
    /// As the host would run it.
    None,
    /// In the sandbox, which shows the project read-only.
    ReadOnly,
    /// In the sandbox, after a snapshot of the project.
    Project,
}

/// What the facts add up to.
#[derive(Default)]
struct Needs<'a> {
    /// Reasons to ask that no grant lifts.
    questions: Vec<String>,
    opaque: Vec<&'a Step>,
    outside: Vec<&'a Step>,
    granted: usize,
    uncovers: Option<&'a str>,
    writes: bool,
    /// Whether it writes where the sandbox would not let it.
    writes_outside: bool,
}

/// Applies [`Survey::judge`] to the calls that have a survey.
pub(crate) struct CodingGate;

impl Gate for CodingGate {
    fn name(&self) -> &str {
        "coding"
    }

    fn evaluate(&self, _call: &Call, context: &Context) -> Decision {
        let judged =
            context.state.survey.as_ref().map(|it| it.judge(context.policy, context.protected));
        judged.map_or_else(Decision::pass, |(decision, _)| decision)
    }
}

/// The grant that allows commands with `prefix` to run unasked and unconfined.
pub fn grant(prefix: &str) -> Destination {
    Destination { kind: "command".into(), value: prefix.into() }
}

impl Survey {
    /// Whether the call may run, and where it runs if it does. `protected` is parchin's own files.
    pub fn judge(&self, policy: &Policy, protected: &[PathBuf]) -> (Decision, Confinement) {
        self.needs(policy, protected)
            .and_then(|needs| self.conclude(needs, policy, protected))
            .unwrap_or_else(|denial| (denial, Confinement::None))
    }

    /// The files that the call would change.
    pub fn targets(&self) -> impl Iterator<Item = &PathBuf> {
        self.facts.iter().filter_map(|fact| match fact {
            Fact::Write(place) | Fact::Remove(place) => Some(&place.path),
            _ => None,
        })
    }

    fn needs(&self, policy: &Policy, protected: &[PathBuf]) -> Result<Needs<'_>, Decision> {
        let mut needs = Needs::default();
        let is_granted = |step: &Step| {
            let allows =
                |it: &String| self.granted.contains(it) || policy.flow.allow.covers(&grant(it));
            step.prefix.as_ref().is_some_and(allows)
        };
        for fact in &self.facts {
            match fact {
                Fact::Forbidden(why) => return Err(Decision::deny(why.clone())),
                Fact::Read(place) => self.check_read(place, policy, protected)?,
                Fact::Write(place) | Fact::Remove(place) => {
                    let is_removal = matches!(fact, Fact::Remove(_));
                    self.check_write(place, is_removal, policy, protected, &mut needs)?;
                }
                Fact::Mention(_) => {}
                Fact::Uncover(what) => needs.uncovers = Some(what),
                Fact::Destroy(how) => needs.questions.push((*how).into()),
                Fact::Opaque(step) | Fact::Outside(step) if is_granted(step) => needs.granted += 1,
                Fact::Opaque(step) => needs.opaque.push(step),
                Fact::Outside(step) => needs.outside.push(step),
            }
        }
        Ok(needs)
    }

    fn conclude(
        &self,
        mut needs: Needs,
        policy: &Policy,
        protected: &[PathBuf],
    ) -> Result<(Decision, Confinement), Decision> {
        let settings = &policy.coding;
        if let Some(step) = needs.opaque.first().filter(|_| settings.unknown == Unknown::Deny) {
            let reason =
                format!("{}, and the policy allows only what is. Leave it to the user", step.why);
            return Err(Decision::deny(reason).by_rule("coding.unknown"));
        }
        if let Some(what) = needs.uncovers.filter(|_| !self.is_command) {
            return Err(Decision::deny(format!(
                "this would read {what}. Narrow it by path or glob, or run `rg` in the shell, where \
                 secret files are masked"
            ))
            .by_rule("secret files"));
        }
        if needs.writes && settings.edits == Edits::Ask {
            needs.questions.push("the policy asks before each write".into());
        }
        let must_leave = !needs.outside.is_empty() || needs.granted > 0 || needs.writes_outside;
        // A granted program may keep its output in a file.
        let has_risky_write =
            self.is_command && needs.writes && (needs.granted == 0 || self.looked_ahead);
        let needs_sandbox = !needs.opaque.is_empty() || needs.uncovers.is_some() || has_risky_write;
        if self.is_command && needs_sandbox && !must_leave && self.no_sandbox.is_none() {
            let is_asked = settings.unknown == Unknown::Ask && !needs.opaque.is_empty();
            needs
                .questions
                .extend(needs.opaque.first().filter(|_| is_asked).map(|it| it.why.clone()));
            // What an opaque command writes can be neither checked against a list nor asked about.
            let may_write = match (needs.opaque.is_empty(), &settings.write) {
                (true, _) => needs.writes,
                (false, Some(_)) => false,
                (false, None) => settings.edits == Edits::Host || !needs.questions.is_empty(),
            };
            let confinement = if may_write { Confinement::Project } else { Confinement::ReadOnly };
            return Ok((question(needs.questions, Vec::new()), confinement));
        }

        for fact in &self.facts {
            if let Fact::Mention(place) = fact {
                self.check_read(place, policy, protected)?;
            }
        }
        let is_settled = needs.outside.is_empty() && needs.questions.is_empty();
        if needs_sandbox && is_settled && needs.granted > 0 && self.no_sandbox.is_none() {
            return Err(Decision::deny(
                "one part of this line is allowed to run outside the sandbox, and another part \
                 needs the sandbox. Send them as separate commands",
            ));
        }
        let steps = || needs.outside.iter().chain(&needs.opaque);
        let can_remember = needs.questions.is_empty()
            && needs.uncovers.is_none()
            && (needs.opaque.is_empty() || self.no_sandbox.is_some());
        let grants: Option<BTreeSet<_>> =
            steps().map(|step| step.prefix.as_deref().map(grant)).collect();
        let mut reasons = needs.questions;
        reasons.extend(steps().map(|step| step.why.clone()));
        reasons.extend(needs.uncovers.map(|what| format!("it would read {what}")));
        if has_risky_write && reasons.is_empty() {
            reasons.push("it writes files".into());
        }
        reasons.dedup();
        reasons.truncate(3);
        if needs_sandbox {
            reasons.push(match &self.no_sandbox {
                Some(cause) if !must_leave => format!("it cannot be confined: {cause}"),
                _ => "the whole line would run outside the sandbox".into(),
            });
        }
        let grants = grants.filter(|_| can_remember).unwrap_or_default();
        Ok((question(reasons, grants.into_iter().collect()), Confinement::None))
    }

    fn check_read(
        &self,
        place: &Place,
        policy: &Policy,
        protected: &[PathBuf],
    ) -> Result<(), Decision> {
        for path in place.names() {
            if self.is_secret(path, policy) {
                return Err(self.refuse(place, "is a secret file", "secret files"));
            } else if secret_files::is_ours(path, protected) {
                return Err(self.refuse(place, "is parchin's own policy or state", "own files"));
            }
        }
        Ok(())
    }

    fn check_write(
        &self,
        place: &Place,
        is_removal: bool,
        policy: &Policy,
        protected: &[PathBuf],
        needs: &mut Needs,
    ) -> Result<(), Decision> {
        let settings = &policy.coding;
        if !place.names().all(|path| settings.names(path)) {
            self.check_read(place, policy, protected)?;
        }
        let holds = |files: &[PathBuf]| {
            let reaches = |path: &PathBuf, file: &PathBuf| {
                path == file || (is_removal && file.starts_with(path))
            };
            place.names().any(|path| files.iter().any(|file| reaches(path, file)))
        };
        if holds(protected) {
            return Err(self.refuse(place, "holds parchin's own policy or state", "own files"));
        }
        if holds(&self.hook_files) || place.names().any(|path| files::is_hook_settings(path)) {
            return Err(self.refuse(
                place,
                "decides whether the agent's hooks run",
                "hook settings",
            ));
        }
        let notes = policy.folders.home.as_ref().map(|home| home.join(".claude"));
        let in_notes = |name: &str| {
            let is_in =
                |path: &PathBuf| notes.as_ref().is_some_and(|it| path.starts_with(it.join(name)));
            !self.is_command
                && place.targets().all(|it| is_in(it) && it.extension() == Some("md".as_ref()))
        };
        // Claude Code keeps its plans and its memory there. Only the memory is read again later.
        if in_notes("plans") {
            return Ok(());
        }
        if !in_notes("projects") && !place.targets().all(|it| settings.may_write(it, &self.project))
        {
            let (limit, rule) = match &settings.write {
                Some(list) => (visible::excerpt(&list.join(", ")), "coding.write"),
                None => (format!("the project, {}", self.project.display()), "project"),
            };
            let path = self.show(&place.path);
            let reason =
                format!("`{path}` is outside what may be written ({limit}). Write there instead");
            return Err(Decision::deny(reason).by_rule(rule));
        }
        needs.writes = true;
        needs.writes_outside |= !place.targets().all(|path| path.starts_with(&self.project));
        if place.names().any(|path| files::runs_later(path, &self.project)) {
            needs.writes_outside = true;
            let path = self.show(&place.path);
            needs
                .questions
                .push(format!("it changes `{path}`, which other programs will obey later"));
        }
        Ok(())
    }

    /// Whether `path` is a secret file that the policy does not reveal by name.
    pub fn is_secret(&self, path: &Path, policy: &Policy) -> bool {
        let Folders { policy: folder, home } = &policy.folders;
        let locate = |name: &String| match Path::new(name).strip_prefix("~").ok().zip(home.as_ref())
        {
            Some((rest, home)) => normalise(&home.join(rest)),
            None => normalise(&folder.join(name)),
        };
        let is_revealed = || policy.sandbox.reveal.iter().any(|name| locate(name) == path);
        policy.sandbox.hide.iter().any(|name| path.starts_with(locate(name)))
            || (secret_files::is_secret(path) && !is_revealed())
    }

    fn refuse(&self, place: &Place, problem: &str, rule: &str) -> Decision {
        let path = self.show(&place.path);
        let remedy = "Go on without it, or ask the user for what you need";
        Decision::deny(format!("`{path}` {problem}. {remedy}")).by_rule(rule)
    }

    /// A path as short as it can be written in the project.
    pub fn show(&self, path: &Path) -> String {
        let inside = path.strip_prefix(&self.project).ok().filter(|it| *it != Path::new(""));
        visible::excerpt(&inside.unwrap_or(path).to_string_lossy())
    }
}

fn question(mut reasons: Vec<String>, grants: Vec<Destination>) -> Decision {
    reasons.truncate(4);
    match reasons.is_empty() {
        true => Decision::pass(),
        false => Decision { grants, ..Decision::ask(reasons.join("; ")) },
    }
}
