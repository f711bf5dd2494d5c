//! The capability matrix: what a draft would let an agent do, one tool to a row.
//!
//! It is read from the compiled policy and not from the guesses, so it shows what will be enforced.

use parchin::Policy;
use parchin_core::policy::{Approval, Effect, Tool};
use parchin_core::visible;
use serde::Serialize;
use serde_json::Value;

use super::Server;

/// How many tools a warning names for each of its parts.
const MAX_NAMED: usize = 3;

/// The capability matrix of a draft.
#[derive(Serialize)]
pub struct Matrix {
    /// One row for each tool.
    pub tools: Vec<Row>,
    /// Set if the tools are enough, between them, to leak data on a stranger's word.
    pub leak: Option<Leak>,
}

#[derive(Serialize)]
pub struct Row {
    tool: String,
    resource: String,
    /// `None` if the tool is not declared.
    pub effect: Option<Effect>,
    risk: &'static str,
    scope: Option<String>,
    approval: &'static str,
    /// What the log should hold for each call.
    evidence: &'static str,
}

/// The tools that play each part in a leak.
#[derive(Default, Serialize)]
pub struct Leak {
    private_data: Vec<String>,
    untrusted_content: Vec<String>,
    way_out: Vec<String>,
}

impl Matrix {
    pub(super) fn new(servers: &[Server], policy: &Policy) -> Self {
        let (mut rows, mut leak) = (Vec::new(), Leak::default());
        for server in servers {
            let packed = server.alone.tools().into_iter().filter(|_| server.tools.is_err());
            let packed = packed.map(|tool| (tool.name.clone(), &Value::Null));
            let listed = server.listed().map(|(name, tool)| (server.policy_name(name), tool));
            for (name, definition) in listed.chain(packed) {
                let tool = policy.tool(&name);
                let goes_out = tool.is_some_and(|tool| goes_out(server, tool, definition));
                if let Some(tool) = tool.filter(|tool| tool.approval.is_some()) {
                    leak.note(tool, goes_out);
                }
                rows.push(Row::new(&name, server, tool, definition, goes_out));
            }
        }
        let is_whole = leak.parts().iter().all(|(_, tools)| !tools.is_empty());
        Self { tools: rows, leak: is_whole.then_some(leak) }
    }

    /// The rows, in columns.
    pub fn table(&self) -> String {
        let rows = self.tools.iter().map(|row| {
            let effect = row.effect.map(|effect| format!("{effect:?}").to_lowercase());
            [
                row.tool.clone(),
                row.resource.clone(),
                effect.unwrap_or_else(|| "undeclared".into()),
                row.risk.into(),
                row.scope.clone().unwrap_or_else(|| "-".into()),
                row.approval.into(),
                row.evidence.into(),
            ]
        });
        let heading =
            ["TOOL", "RESOURCE", "EFFECT", "RISK", "SCOPE", "APPROVAL", "EVIDENCE EXPECTED"];
        visible::table(heading, rows)
    }
}

impl Row {
    fn new(
        name: &str,
        server: &Server,
        tool: Option<&Tool>,
        definition: &Value,
        goes_out: bool,
    ) -> Self {
        // A pack may have a rule for an argument that only some of its tools take.
        let takes = |name: &str| {
            name.contains('.') || definition["inputSchema"]["properties"].get(name).is_some()
        };
        let mut places: Vec<_> = (tool.into_iter().flat_map(Tool::destinations))
            .filter(|(name, kind)| *kind != "path" || takes(name))
            .map(|(_, kind)| match kind {
                "path" => "files",
                "url" => "web",
                "email" => "mail",
                other => other,
            })
            .collect();
        places.sort_unstable();
        places.dedup();
        let risk = match tool.map(|tool| (tool.effect, tool.flow.secret)) {
            None => "unknown",
            Some((Effect::Destructive, _)) => "critical",
            Some((_, true)) => "high",
            Some((Effect::Write, _)) if goes_out => "high",
            Some((Effect::Write | Effect::Fetch, _)) => "medium",
            Some((Effect::Read, _)) => "low",
        };
        let (approval, evidence) = match tool.and_then(|tool| tool.approval) {
            None => ("denied", "refusal"),
            Some(Approval::Always) => ("always", "approval, decision, result"),
            Some(Approval::Unvouched) => ("unvouched", "vouched destination or approval, result"),
            Some(Approval::Never) => ("never", "decision, result"),
        };
        Self {
            tool: visible::excerpt(&parchin_text::secrets::redact(name)),
            resource: match places.is_empty() {
                true => server.name.clone(),
                false => format!("{} ({})", server.name, places.join(", ")),
            },
            effect: tool.map(|tool| tool.effect),
            risk,
            scope: tool.map(|tool| tool.scope.clone().unwrap_or_else(|| tool.name.clone())),
            approval,
            evidence,
        }
    }
}

/// Whether what the model gives the tool can reach somebody else.
fn goes_out(server: &Server, tool: &Tool, definition: &Value) -> bool {
    // The protocol's default is an open world, but a pack has marked what its tools reach.
    let hint = definition["annotations"]["openWorldHint"].as_bool();
    let is_open = hint.unwrap_or(server.alone.tool(&tool.name).is_none());
    let takes_nothing = definition["inputSchema"]["properties"] == serde_json::json!({});
    let is_open = is_open && !takes_nothing;
    let names_a_place = tool.destinations().any(|(_, kind)| kind != "path");
    tool.effect == Effect::Fetch
        || (tool.writes() && (is_open || names_a_place || tool.flow.public))
}

impl Leak {
    fn note(&mut self, tool: &Tool, goes_out: bool) {
        // A fetch that names no URL reads from the user's own account somewhere.
        let is_from_the_web = tool.destinations().any(|(_, kind)| kind == "url");
        if tool.flow.secret || !(tool.writes() || is_from_the_web) {
            self.private_data.push(tool.name.clone());
        }
        if !tool.writes() && !tool.flow.trusted {
            let at = if is_from_the_web { 0 } else { self.untrusted_content.len() };
            self.untrusted_content.insert(at, tool.name.clone());
        }
        if goes_out {
            self.way_out.push(tool.name.clone());
        }
    }

    fn parts(&self) -> [(&str, &[String]); 3] {
        [
            ("private data", &self.private_data),
            ("untrusted content", &self.untrusted_content),
            ("a way out", &self.way_out),
        ]
    }

    pub fn warning(&self) -> String {
        let parts = self.parts().map(|(part, tools)| {
            let (named, rest) = tools.split_at(tools.len().min(MAX_NAMED));
            let more =
                if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            format!("  {part}: {}{more}\n", named.join(", "))
        });
        format!(
            "Warning: these tools combine private data, untrusted content and a way out.\n{}A \
             planted instruction can use them to leak the data. The draft asks before a call \
             reaches somewhere new, so keep `approval = \"never\"` off every way out.",
            parts.concat()
        )
    }
}
