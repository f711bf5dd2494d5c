//! The demo's MCP server: three file tools with no safeguards of their own.

use std::fs;
use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

/// Serves the tools on standard input and output.
pub fn serve() -> Result<()> {
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let result = match request["method"].as_str() {
            _ if request["id"].is_null() => continue,
            Some("initialize") => json!({
                "protocolVersion": request["params"]["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "files", "version": "1"},
            }),
            Some("tools/list") => {
                let tool = |name| json!({"name": name, "inputSchema": {"required": ["path"], "type": "object"}});
                json!({"tools": [tool("read"), tool("write"), tool("delete")]})
            }
            _ => {
                let outcome = call(&request["params"]);
                let is_error = outcome.is_err();
                let text = outcome.unwrap_or_else(|error| error.to_string());
                json!({"content": [{"type": "text", "text": text}], "isError": is_error})
            }
        };
        let reply = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        writeln!(std::io::stdout(), "{reply}")?;
    }
    Ok(())
}

fn call(params: &Value) -> std::io::Result<String> {
    let text = |name| params["arguments"][name].as_str().unwrap_or_default();
    match params["name"].as_str() {
        Some("read") => fs::read_to_string(text("path")),
        Some("write") => fs::write(text("path"), text("content")).map(|()| "Written.".into()),
        Some("delete") => fs::remove_file(text("path")).map(|()| "Deleted.".into()),
        _ => Err(std::io::ErrorKind::Unsupported.into()),
    }
}
