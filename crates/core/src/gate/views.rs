//! What every gate says about a call, for a person who wants to know why, without stopping at a denial.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use super::{Chain, Context, Gate, GateId, args};
use crate::policy::{ArgRule, Tool};
use crate::{Call, Decision};

struct Reporter(Sender<Vec<Decision>>);

impl Gate for Reporter {
    fn name(&self) -> &str {
        "reporter"
    }

    fn evaluate(&self, call: &Call, context: &Context) -> Decision {
        let _ = self.0.send(Chain::views(call, context));
        Decision::pass()
    }
}

impl Chain {
    /// The names of its gates, in order.
    pub fn names(&self) -> Vec<String> {
        self.gates.iter().map(|gate| gate.name().into()).collect()
    }

    /// The built-in chain less the gates named in `off`, to measure what each of them stops.
    /// `parchin::Guard` takes one only for a drill, in which no real tool runs.
    pub fn without(off: &[&str]) -> Self {
        let mut chain = Self::default();
        chain.gates.retain(|gate| !off.contains(&gate.name()));
        chain
    }

    /// What each built-in gate says about `call`, in the chain's order.
    pub fn views(call: &Call, context: &Context) -> Vec<Decision> {
        GateId::ALL.iter().map(|gate| gate.evaluate(call, context).by_gate(*gate)).collect()
    }

    /// The `args` gate's denial, going by only the rules that `applies` accepts.
    pub(crate) fn partial_args(
        tool: &Tool,
        context: &Context,
        applies: impl Fn(&ArgRule) -> bool,
    ) -> Option<Decision> {
        let mut rules = tool.args.iter().filter(|rule| applies(rule));
        let mut values =
            context.arguments.iter().filter(|a| !a.rule.is_declared() || applies(a.rule));
        let checked = rules
            .try_for_each(|rule| args::check_count(rule, context))
            .and_then(|()| values.try_for_each(|value| args::check_value(value, tool, context)));
        checked.err().map(|denial| denial.by_gate(GateId::Args))
    }

    /// The built-in chain, which also sends the [`Chain::views`] of each call to `listener`.
    pub fn reporting_to(listener: Sender<Vec<Decision>>) -> Self {
        let mut chain = Self::default();
        chain.gates.insert(0, Arc::new(Reporter(listener)));
        chain
    }
}
