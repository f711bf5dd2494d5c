//! What a survey adds to a call's way through the pipeline: its terms, its record, and what a person is shown.

use parchin_core::coding::{Confinement, Fact, Survey, Terms};
use parchin_core::policy::SHELL;
use parchin_core::{Call, Decision, Verdict};
use parchin_text::secrets;
use serde_json::{Map, Value};

use crate::LoadedPolicy;
use crate::digest::{Digest, Key};
use crate::guard::session_key;
#[cfg(all(unix, feature = "sandbox"))]
use crate::sandbox::session::SessionFolder;
use crate::{Request, Result};

const MAX_LOGGED_COMMAND_BYTES: usize = 200;
const MAX_LOGGED_PATHS: usize = 20;

/// A survey that has been judged.
pub(crate) struct Surveyed {
    pub survey: Survey,
    pub terms: Terms,
    /// The verdict of the `coding` gate.
    pub decision: Decision,
}

impl Surveyed {
    /// Judges `survey`, once it knows what the store has on the session.
    pub fn new(loaded: &LoadedPolicy, call: &Call, mut survey: Survey) -> Result<Self> {
        let (session, store) = (session_key(&call.caller, &call.session)?, &loaded.store);
        let judge = |survey: &Survey| survey.judge(&loaded.policy, &loaded.protected);
        let (mut decision, mut terms) = judge(&survey);
        // Most calls need nothing that a grant could give.
        if decision.verdict != Verdict::Allow
            || !matches!(
                terms.confinement,
                Confinement::Reading | Confinement::Around | Confinement::None
            )
        {
            (survey.granted, survey.secret_read) = store.read(|txn| {
                let secret_read = txn.session(&session)?.labels.secret.clone();
                Ok((txn.granted(&session, &loaded.grant_holder(&call.caller))?, secret_read))
            })?;
            (decision, terms) = judge(&survey);
        }
        Ok(Self { survey, terms, decision })
    }

    /// For a call to the gateway's shell tool: what its sandbox refused to the same command before, if anything.
    #[cfg(all(unix, feature = "sandbox"))]
    pub fn of_shell(loaded: &LoadedPolicy, call: &Call) -> Result<Option<Self>> {
        let Some(command) = call.args.value()["command"].as_str().filter(|_| call.tool == SHELL)
        else {
            return Ok(None);
        };
        let wished =
            SessionFolder::of_gateway(&loaded.store, &session_key(&call.caller, &call.session)?)
                .wished(command);
        let facts: Vec<_> = wished.into_iter().map(|opening| Fact::Need(opening, None)).collect();
        let folder =
            loaded.policy.locate(loaded.policy.sandbox.workspace.as_deref().unwrap_or_default());
        let survey = (!facts.is_empty()).then(|| Survey {
            facts,
            folder,
            is_command: true,
            ..Survey::default()
        });
        survey.map(|survey| Self::new(loaded, call, survey)).transpose()
    }

    /// Here each command has a sandbox of its own, which refuses without asking.
    #[cfg(all(not(unix), feature = "sandbox"))]
    pub fn of_shell(_: &LoadedPolicy, _: &Call) -> Result<Option<Self>> {
        Ok(None)
    }

    /// This build cannot tell what the sandbox has refused, so it cannot judge such a call.
    #[cfg(not(feature = "sandbox"))]
    pub fn of_shell(loaded: &LoadedPolicy, call: &Call) -> Result<Option<Self>> {
        if call.tool == SHELL && loaded.policy.sandbox != Default::default() {
            let what = "a call to `shell` under a policy with `[sandbox]`";
            return Err(crate::Error::MissingFeature { what, feature: "sandbox" });
        }
        Ok(None)
    }

    /// Whether it can change nothing.
    pub fn only_reads(&self) -> bool {
        matches!(self.terms.confinement, Confinement::Reading | Confinement::Around)
            || !self.survey.is_command
                && self.survey.facts.iter().all(|it| !matches!(it, Fact::Question(_)))
                && self.survey.targets().next().is_none()
    }

    /// An approval covers the same folder, the same files and the same terms.
    pub fn bind(&self, key: &Key, binding: &Digest) -> Digest {
        let mut hasher = key.hasher();
        hasher.bytes(binding).bytes(serde_json::to_vec(&self.terms).unwrap_or_default());
        for path in self.survey.targets().chain([&self.survey.folder]) {
            hasher.bytes(path.as_os_str().as_encoded_bytes());
        }
        hasher.finish()
    }

    /// Adds what the log keeps: the start of a command, but not a document that it carries.
    pub fn log(&self, call: &Call, kept: &mut Map<String, Value>) {
        if let Some(command) = self.command(call).filter(|_| self.survey.is_command) {
            let command = secrets::redact(command);
            let line = command.trim_start().lines().next().unwrap_or_default();
            kept.insert(
                "command".into(),
                line[..line.floor_char_boundary(MAX_LOGGED_COMMAND_BYTES)].into(),
            );
        }
        let paths = self.survey.targets().take(MAX_LOGGED_PATHS).map(|path| path.to_string_lossy());
        let paths: Vec<_> = paths.map(|path| secrets::redact(&path).into_owned()).collect();
        if !paths.is_empty() && self.command(call).is_some() {
            kept.insert("writes".into(), paths.into());
        }
        if self.terms.confinement != Confinement::None {
            kept.insert("sandbox".into(), serde_json::json!(self.terms.confinement));
        }
    }

    /// Adds what the person is shown.
    pub fn show(&self, call: &Call, request: &mut Request) {
        let Some(command) = self.command(call) else { return };
        let targets =
            self.survey.targets().map(|path| secrets::redact(&path.to_string_lossy()).into_owned());
        request.targets.extend(targets);
        if self.survey.is_command {
            let place =
                if self.terms.confinement == Confinement::None { "outside" } else { "inside" };
            request
                .targets
                .push(format!("runs in {}, {place} the sandbox", self.survey.folder.display()));
        } else {
            request.diff = Some(secrets::redact_for_review(command, "").into_owned());
        }
    }

    fn command<'a>(&self, call: &'a Call) -> Option<&'a str> {
        call.args.value()["command"].as_str()
    }
}
