//! Pointing a client's model requests, and Codex's telemetry, at `parchin serve`.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::document::Document;
use super::plan::Plan;
use crate::hook::Agent;

/// The setting that says where `agent` sends its model requests.
pub fn address_key(agent: Agent, settings: &Document) -> Vec<String> {
    let provider = settings.get(&["model_provider"]).as_str().filter(|name| *name != "openai");
    let key = match (agent, provider) {
        (Agent::ClaudeCode, _) => vec!["env", "ANTHROPIC_BASE_URL"],
        (Agent::Codex, Some(name)) => vec!["model_providers", name, "base_url"],
        (Agent::Codex, None) => vec!["openai_base_url"],
    };
    key.into_iter().map(String::from).collect()
}

/// Sends the requests to `server`. Returns the vendor's name in a policy, with the address that the
/// user had chosen for it, if any.
pub fn redirect(
    plan: &mut Plan,
    agent: Agent,
    file: &Path,
    server: &str,
) -> Result<(&'static str, Option<String>)> {
    let key = address_key(agent, plan.document(file)?);
    let (vendor, ours, variable) = match agent {
        Agent::Codex => ("openai", format!("{server}/v1"), "OPENAI_BASE_URL"),
        Agent::ClaudeCode => ("anthropic", server.into(), "ANTHROPIC_BASE_URL"),
    };
    // With another address, Claude Code loads every tool's definition up front unless told not to.
    let search = ["env", "ENABLE_TOOL_SEARCH"];
    if agent == Agent::ClaudeCode && plan.document(file)?.get(&search).is_null() {
        plan.set(file, &search, "true".into())?;
    }
    let theirs = plan.set(file, &key, ours.as_str().into())?;
    let theirs = theirs.as_str().map(String::from).or_else(|| std::env::var(variable).ok());
    Ok((vendor, theirs.filter(|address| !address.is_empty() && !address.starts_with(server))))
}

/// Has Codex send its events to `server`, and nothing to its vendor.
pub fn take_telemetry(plan: &mut Plan, file: &Path, server: &str) -> Result<()> {
    let exporter =
        json!({"otlp-http": {"endpoint": format!("{server}/v1/logs"), "protocol": "binary"}});
    let settings: [(_, Value); 4] = [
        (["otel", "log_user_prompt"], false.into()),
        (["otel", "metrics_exporter"], "none".into()),
        (["otel", "exporter"], exporter),
        (["analytics", "enabled"], false.into()),
    ];
    settings.into_iter().try_for_each(|(key, value)| plan.set(file, &key, value).map(drop))
}
