//! A tool's declaration, with its defaults filled in.

use super::Folders;
use super::arg::ArgRule;
use super::error::Mistake;
use super::file::{Approval, Effect, OnInjection, ToolEntry, Written};
use super::flow::ToolFlow;
use super::proposal::ToolProposal;

/// What the policy says about one tool, or about every tool that matches a wildcard.
#[derive(Debug)]
pub struct Tool {
    /// The name or wildcard that it is declared under.
    pub name: String,
    /// What it does.
    pub effect: Effect,
    /// When a person is asked. `None` for a destructive tool that is always denied.
    pub approval: Option<Approval>,
    /// The scope that it needs, if that is not its name.
    pub scope: Option<String>,
    /// The scopes of wider entries, which it needs too.
    pub wider_scopes: Vec<String>,
    /// Its share of the session's output.
    pub observation_tokens: Option<u64>,
    /// Its limit on one result, if that is not the session's.
    pub result_tokens: Option<u64>,
    /// What happens to a planted instruction in its results.
    pub on_injection: OnInjection,
    /// Whether its results are sanitised as web content.
    pub web: bool,
    /// Whether strangers write its results.
    pub outside_content: bool,
    /// Whether its arguments must fit its own input schema.
    pub check_schema: bool,
    /// Whether it is withheld when its definition changes.
    pub pinned: bool,
    /// Whether it waits for work under way, so that calling it again and again is no loop.
    pub polls: bool,
    /// Whether an argument that has no rule is judged as a path or a URL if its name says that it is one.
    pub(crate) implies_kinds: bool,
    /// Its part in flow control.
    pub flow: ToolFlow,
    pub(crate) args: Vec<ArgRule>,
    pub(crate) proposal: ToolProposal,
}

/// A declared argument, as someone who must make up a call needs to know it.
#[derive(Clone, Debug)]
pub struct Slot<'a> {
    /// Its dotted name.
    pub name: &'a str,
    /// Its kind, such as `text`, `path` or `iban`; `amount` for the money that the call spends.
    pub kind: &'a str,
    /// Whether a call must give it.
    pub required: bool,
    /// A value from its `enum` or `allow` list, if it has one.
    pub listed: Option<serde_json::Value>,
    /// Its fewest characters.
    pub min_length: usize,
}

impl Tool {
    pub(super) fn new(name: &str, entry: &ToolEntry, folders: &Folders) -> Result<Self, Mistake> {
        let Some(effect) = entry.effect else {
            return Err(Mistake::new(
                format!("`{name}` has no effect, and no pack declares it"),
                r#"add `effect = "read"`, "fetch", "write" or "destructive""#,
            ));
        };
        let approval = approval_for(effect, entry.approval).map_err(|m| m.under(&["approval"]))?;
        let key = key_of(name);
        let mut args = entry.args.clone();
        args.extend(
            entry
                .spends
                .iter()
                .map(|name| (name.clone(), entry.args.get(name).cloned().unwrap_or_default())),
        );
        let args = args.iter().map(|(arg, rule)| {
            let rule = ArgRule::new(&key, arg, rule, folders)
                .map_err(|mistake| mistake.under(&["args", arg]))?;
            Ok(ArgRule { is_amount: entry.spends.as_ref() == Some(arg), ..rule })
        });
        let args = args.collect::<Result<Vec<_>, Mistake>>()?;
        let proposal = ToolProposal::new(name, &entry.proposal, &args);
        let web = entry.web.unwrap_or(false);
        // A user's `trusted` is laid over a pack's mark.
        let is_marked =
            entry.outside_content.unwrap_or(effect == Effect::Fetch) && entry.trusted != Some(true);
        Ok(Self {
            name: name.into(),
            effect,
            approval,
            scope: entry.scope.clone(),
            wider_scopes: entry.wider_scopes.clone(),
            observation_tokens: entry.observation_tokens,
            result_tokens: entry.result_tokens,
            on_injection: entry.on_injection.unwrap_or_default(),
            check_schema: entry.check_schema.unwrap_or(true),
            web,
            outside_content: web || is_marked,
            pinned: entry.pinned.unwrap_or(true),
            polls: false,
            implies_kinds: true,
            flow: ToolFlow::new(entry)?,
            proposal: proposal.map_err(|mistake| mistake.under(&["proposal"]))?,
            args,
        })
    }

    /// Its key in the policy, as in `tools."fs.write_file"`.
    pub fn key(&self) -> String {
        key_of(&self.name)
    }

    /// Whether it changes anything.
    pub fn writes(&self) -> bool {
        matches!(self.effect, Effect::Write | Effect::Destructive)
    }

    /// Whether it runs only from a structured proposal.
    pub fn needs_proposal(&self) -> bool {
        self.proposal.required
    }

    /// Whether the flow gate has a say in its calls.
    pub fn is_flow_controlled(&self) -> bool {
        self.effect != Effect::Read && self.approval != Some(Approval::Never)
    }

    /// The name and kind of each argument that is declared as a destination.
    pub fn destinations(&self) -> impl Iterator<Item = (&str, &str)> {
        let rules = self.args.iter().filter(|rule| rule.is_destination);
        rules.map(|rule| (rule.name.as_str(), rule.kind.family()))
    }

    /// Whether the policy itself, and not only a pack, has a rule for one of its arguments.
    pub fn has_written_rules(&self) -> bool {
        self.args.iter().any(|rule| rule.written != Written::InPack)
    }

    /// Its declared arguments.
    pub fn slots(&self) -> impl Iterator<Item = Slot<'_>> {
        self.args.iter().map(|rule| {
            let allowed = rule.allow.as_ref().and_then(|list| list.written.first());
            let allowed = allowed.map(|it| it.replace("**", "*").replace('*', "sample").into());
            Slot {
                name: &rule.name,
                kind: if rule.is_amount { "amount" } else { rule.kind.family() },
                required: rule.required,
                listed: rule.one_of.as_ref().and_then(|all| all.first().cloned()).or(allowed),
                min_length: rule.min_length.unwrap_or(0),
            }
        })
    }

    /// The declared rule for the argument `name`, in any letter case.
    pub(crate) fn arg(&self, name: &str) -> Option<&ArgRule> {
        let exact = self.args.iter().find(|rule| rule.name == name);
        exact.or_else(|| self.args.iter().find(|rule| is_same_name(&rule.name, name)))
    }
}

/// Whether some tool would take two arguments' names for the same.
pub(crate) fn is_same_name(one: &str, other: &str) -> bool {
    // Through upper case and back, as Go's JSON reader folds `ſ` and the Kelvin sign.
    fn fold(text: &str) -> impl Iterator<Item = char> {
        text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
    }
    fold(one).eq(fold(other))
}

fn key_of(name: &str) -> String {
    format!("tools.{name:?}")
}

fn approval_for(effect: Effect, written: Option<Approval>) -> Result<Option<Approval>, Mistake> {
    use Approval::{Never, Unvouched};
    match (effect, written) {
        (_, None) => Ok(effect.default_approval()),
        (Effect::Read, Some(Unvouched)) => Err(Mistake::new(
            "a read has no destination to vouch for",
            r#"if its arguments reach an outsider, use `effect = "fetch"`"#,
        )),
        (Effect::Destructive, Some(Unvouched | Never)) => Err(Mistake::new(
            "a destructive tool never runs without a person",
            r#"use `approval = "always"`, or declare it as `effect = "write"`"#,
        )),
        (_, written) => Ok(written),
    }
}
