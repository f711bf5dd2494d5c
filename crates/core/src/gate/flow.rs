//! Keeping a tainted session to the destinations that something vouches for.

use super::{BuiltIn, Context, Hides};
use crate::coding::Opening;
use crate::flow::{Exposure, FirstSeen, Role, Target};
use crate::policy::{Approval, Effect, Flow, Tool};
use crate::replay::Recheck;
use crate::{Call, Decision, visible};

/// How many new destinations a reason names. The approval lists all of them.
const MAX_NAMED: usize = 3;

/// Asks before an `unvouched` call reaches somewhere new, and denies that after a secret read.
pub(crate) struct FlowGate;

impl BuiltIn for FlowGate {
    const HIDES: Hides = Hides::Nothing;

    fn denial_stands(recheck: &Recheck, _: &str) -> bool {
        recheck.tool.is_flow_controlled() && recheck.keeps_flow()
    }

    fn evaluate(call: &Call, context: &Context) -> Decision {
        let (Some(tool), Some(exposure)) = (context.tool, &context.state.exposure) else {
            return Decision::pass();
        };
        let (flow, labels) = (&context.policy.flow, &exposure.labels);
        let is_tainted = labels.tainted.is_some()
            || labels.planted.is_some()
            || !(flow.settings.starts_clean || labels.released);
        let new: Vec<_> =
            exposure.reach.targets.iter().filter(|t| is_tainted && is_new(t, flow)).collect();

        if let Some(read) = &labels.secret
            && let Some(target) = new.iter().find(|target| is_outward(target))
        {
            return Decision::deny(format!(
                "{read} was secret, and {}. Nothing may go there from this session unless the \
                 user names it, or runs `parchin session release`",
                explain(target)
            ))
            .by_rule("secret");
        }
        if tool.approval != Some(Approval::Unvouched) {
            return Decision::pass();
        }
        let mut reasons: Vec<_> =
            new.iter().take(MAX_NAMED).map(|target| explain(target)).collect();
        if new.len() > MAX_NAMED {
            reasons.push(format!("{} more are new", new.len() - MAX_NAMED));
        }
        let about_new = reasons.len();
        reasons.extend(standing_reasons(tool, exposure, context));
        if is_tainted {
            reasons.extend(tainted_reasons(call, tool, exposure, flow));
        }
        if reasons.is_empty() {
            return Decision::pass();
        }
        // An unseen audience can change, so approving one write to it vouches for nothing.
        let known = new.iter().filter(|target| target.role != Role::Unseen);
        let mut grants: Vec<_> =
            known.filter_map(|target| target.destination.clone().ok()).collect();
        let is_grantable = reasons.len() == about_new && grants.len() == new.len();
        for page in grants.iter_mut().filter(|_| tool.flow.opens_sites) {
            if let Some(site) = Opening::site_of(page) {
                reasons.push(format!("a yes opens {} for the session", site.value));
                *page = site;
            }
        }
        grants.sort();
        grants.dedup();
        let rule = is_grantable.then(|| Decision::NOT_GRANTED.into());
        Decision { grants, rule, ..Decision::ask(reasons.join("; ")) }
    }
}

/// Reasons to ask that no evidence lifts.
fn standing_reasons(tool: &Tool, exposure: &Exposure, context: &Context) -> Vec<String> {
    let flow = &context.policy.flow;
    let mut reasons = Vec::new();
    if tool.flow.grants_access {
        reasons.push("this call gives someone access".into());
    }
    if tool.flow.public {
        reasons.push("anyone can read what this call writes".into());
    }
    let written_to =
        exposure.reach.targets.iter().filter(|t| tool.writes() && t.role != Role::Linked);
    let mut written_to = written_to.filter_map(|target| target.destination.as_ref().ok());
    if let Some(public) = written_to.find(|destination| flow.public.covers(destination)) {
        reasons.push(format!("{} is public", visible::excerpt(&public.value)));
    }
    if let Some(argument) = context.arguments.iter().find(|argument| argument.rule.asks) {
        reasons.push(format!("the policy asks about `{}`", argument.rule.name));
    }
    reasons
}

/// Reasons to ask that hold only once a session is tainted.
fn tainted_reasons(
    call: &Call,
    tool: &Tool,
    Exposure { labels, reach }: &Exposure,
    flow: &Flow,
) -> Vec<String> {
    let mut reasons = Vec::new();
    let left = flow.settings.allowance - labels.spent;
    match &reach.spends {
        Some(Ok(amount)) if *amount > left && !amount.is_zero() => {
            let (amount, left) = (amount.normalize(), left.max(0.into()).normalize());
            reasons
                .push(format!("it spends {amount}, and {left} of the session's allowance is left"));
        }
        Some(Err(text)) => reasons.push(format!("{} is not an amount", visible::excerpt(text))),
        _ => {}
    }
    let goes_out = tool.effect == Effect::Fetch || reach.targets.iter().any(is_outward);
    if let Some(read) = labels.secret.as_ref().filter(|_| goes_out) {
        reasons.push(format!("{read} was secret, and this call reaches someone else"));
    }
    if tool.writes() && !reach.targets.iter().any(|t| t.role == Role::Named) {
        if flow.settings.strict {
            reasons.push("the policy is strict, and this write names no destination".into());
        } else if let Some(found) = &labels.planted {
            reasons.push(after_finding(found, &call.caller.session_key(&call.session)));
        }
    }
    reasons
}

/// Why a write with no destination asks in `session`, and how to end that.
pub(crate) fn after_finding(found: &FirstSeen, session: &str) -> String {
    // A person will paste the command into a shell.
    let is_plain = session.starts_with(|c: char| c.is_ascii_alphanumeric())
        && session.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/@%".contains(c));
    let session = if is_plain { session } else { "SESSION" };
    format!(
        "{found} held a planted instruction, so a write that names no destination asks until the \
         user runs `parchin session release {session}`"
    )
}

fn is_new(target: &Target, flow: &Flow) -> bool {
    match &target.destination {
        Ok(_) if target.role == Role::Unseen => true,
        Ok(destination) => !target.vouched && !flow.allow.covers(destination),
        Err(_) => true,
    }
}

/// Whether data leaves the user's machine for it. A link carries none until somebody follows it,
/// and that is judged with whoever gets the link.
fn is_outward(target: &Target) -> bool {
    !matches!(target.role, Role::Linked | Role::Itself)
        && !target.destination.as_ref().is_ok_and(|d| d.kind == "path")
}

fn explain(target: &Target) -> String {
    let destination = match &target.destination {
        Ok(destination) => destination,
        Err(text) => {
            return format!("`{}` cannot be read as one destination", visible::excerpt(text));
        }
    };
    let value = visible::excerpt(&destination.value);
    let subject = match &target.role {
        Role::Named => value,
        Role::Itself => return format!("the user has not asked for anything like {value}"),
        Role::Linked => format!("the link {value}"),
        Role::Reads(object) => {
            format!("{value}, who can read {} {},", object.kind, visible::excerpt(&object.value))
        }
        Role::Unseen => {
            return format!("no result has shown who can read {} {value}", destination.kind);
        }
    };
    match &target.first_seen {
        Some(first_seen) => format!("{subject} is new; it first appeared in {first_seen}"),
        None => format!("{subject} is new"),
    }
}
