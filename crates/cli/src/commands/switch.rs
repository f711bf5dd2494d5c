//! `parchin disable` and `enable`: the kill switch.

use std::process::ExitCode;

use anyhow::{Result, bail};
use parchin::{Policy, Source, Store};
use parchin_core::Wildcard;
use parchin_core::switch::{Switch, Target};
use serde_json::json;

use crate::output::{self, Format};
use crate::setup::operator;

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct What {
    /// A tool; `*` is a wildcard, and `model.PROVIDER` names a provider's model requests
    tool: Option<String>,
    /// Everything of this MCP server
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// Everything that this caller sends
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Every call and every model request
    #[arg(long)]
    all: bool,
}

#[derive(clap::Args)]
pub struct DisableArgs {
    #[command(flatten)]
    what: What,
    /// Why. It goes into the log, and the model is told
    #[arg(short = 'm', long)]
    reason: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct EnableArgs {
    #[command(flatten)]
    what: What,
    #[command(flatten)]
    format: Format,
}

impl What {
    fn target(self) -> Option<Target> {
        let named = [
            self.tool.map(Target::Tool),
            self.server.map(Target::Server),
            self.caller.map(Target::Caller),
        ];
        named.into_iter().flatten().next().or(self.all.then_some(Target::All))
    }
}

pub fn disable(DisableArgs { what, reason, format }: DisableArgs) -> Result<()> {
    let store = Store::open_default()?;
    let Some(target) = what.target() else {
        if reason.is_some() {
            bail!("name a tool, or give --server, --caller or --all");
        }
        let switches = store.switches()?;
        return format.print(&switches, || match switches.is_empty() {
            true => "Nothing is disabled. Name a tool, or give --server, --caller or --all.".into(),
            false => table(&switches),
        });
    };
    let policy = policy_here(&store);
    let servers = policy.as_ref().map_or(&[][..], |policy| &policy.servers);
    let done = store.disable(target, &reason.unwrap_or_default(), &operator(), servers)?;
    let target = &done.switch.target;
    format.print(&done, || match done.withdrawn {
        0 => format!("Disabled {target}, from the next call on."),
        count => format!("Disabled {target}, from the next call on. Approvals withdrawn: {count}."),
    })?;
    if let Ok(Some(doubt)) = doubt(&store, target, policy.as_ref()) {
        eprintln!("parchin: {}", parchin_core::visible::line(&doubt));
    }
    Ok(())
}

pub fn enable(EnableArgs { what, format }: EnableArgs) -> Result<ExitCode> {
    let Some(target) = what.target() else {
        bail!("name a tool, or give --server, --caller or --all; `parchin disable` lists them")
    };
    let store = Store::open_default()?;
    let (was_set, left) = (store.enable(&target, &operator())?, store.switches()?);
    let servers = policy_here(&store).map(|policy| policy.servers).unwrap_or_default();
    let is_still_off = left.iter().any(|switch| match &target {
        Target::All => !was_set,
        Target::Caller(name) => switch.target.covers(name, "", &[]),
        Target::Server(name) => switch.target.covers("", &format!("{name}."), &[]),
        Target::Tool(name) => switch.target.covers("", name, &servers),
    });
    format.print(&json!({"lifted": was_set, "disabled": left}), || {
        let done = match was_set {
            true => format!("Lifted the switch on {target}."),
            false => format!("There is no switch on {target}."),
        };
        match left.is_empty() {
            true => done,
            false => format!("{done} These stand until each is enabled:\n{}", table(&left)),
        }
    })?;
    Ok(if is_still_off { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// The policy only refines a switch, so one that cannot be read does not stand in its way.
fn policy_here(store: &Store) -> Option<Policy> {
    Source::find(store, None, &std::env::current_dir().ok()?).ok()?.parse().ok()
}

/// A warning, if `target` covers nothing that is known, since it may then be a slip of the hand.
fn doubt(store: &Store, target: &Target, policy: Option<&Policy>) -> Result<Option<String>> {
    let Some(name) = target.name() else { return Ok(None) };
    let servers = policy.map_or(&[][..], |policy| &policy.servers);
    let (known, is_known) = if let Target::Caller(_) = target {
        let mut callers: Vec<_> = store.sessions(1_000)?.into_iter().map(|s| s.caller).collect();
        callers
            .extend(store.tokens()?.into_iter().map(|token| token.caller).chain(["local".into()]));
        let is_known = callers.iter().any(|caller| target.covers(caller, "", servers));
        (callers, is_known)
    } else {
        let mut tools = store.called_tools()?;
        tools.extend(servers.iter().map(|server| format!("{}.", server.name)));
        if let Some(policy) = policy {
            tools.extend(policy.tools().iter().map(|tool| tool.name.clone()));
            tools.extend(policy.providers.keys().map(|name| format!("model.{name}")));
        }
        let is_known = tools.iter().any(|tool| target.covers("", tool, servers));
        (tools, is_known)
    };
    let alike = Wildcard::new(format!("*{name}*"));
    let hint = known.iter().find(|known| alike.matches(known));
    let hint =
        hint.map_or("Check its spelling.".into(), |known| format!("Did you mean `{known}`?"));
    Ok((!is_known).then(|| format!("neither the policy nor the log knows of {target}. {hint}")))
}

fn table(switches: &[Switch]) -> String {
    let rows = switches.iter().map(|Switch { target, reason, author, at }| {
        [target.to_string(), output::time(*at), author.clone(), reason.clone()]
    });
    output::table(["DISABLED", "SINCE", "BY", "REASON"], rows)
}
