//! Writing a draft as TOML.
//!
//! Whatever a config or a server wrote reaches the file only through [`quote`] or [`comment`], so
//! it cannot start a line, a key or a table of its own.

use parchin_core::policy::Effect;
use parchin_core::visible;
use parchin_text::secrets::redact;
use serde_json::Value;

use super::Server;
use super::guess::{self, Guess};
use crate::configs::{Entry, Header, Resolved, UNKNOWN_URL};

const HEAD: &str = r#"# Drafted by `parchin init`. Read it, correct it, and put it in force with `parchin policy apply`.
#
# A tool that is not declared, here or by a pack, is hidden and denied. By its effect:
#   read         runs
#   fetch        a read whose arguments reach an outsider; asks before it reaches somewhere new
#   write        asks; with approval = "unvouched", only before it reaches somewhere new
#   destructive  is denied; with approval = "always", it asks
version = 1

[session]
# usd = 5.00                     # what one session may spend on models with an API key
observation_tokens = 2_000_000   # all tool output in one session
result_tokens = 10_000           # one result; the rest can be paged

# Destinations that need no approval.
[allow]
# email = ["*@corp.example"]
# url = ["docs.corp.example"]
# command = ["git push origin"]   # runs unasked, inside the sandbox
# outside = ["docker compose"]    # runs unasked, outside it, with your whole account

# A coding agent's own shell and edits. `parchin policy suggest` proposes lines from your answers.
[coding]
# write = ["src/**", "tests/**"]  # where it may write; builds then see the project read-only
# edits = "ask"                   # ask before each write
# unknown = "ask"                 # ask before a command that cannot be proved harmless

# What its commands get without asking.
[sandbox]
# network = ["pypi.org", "files.pythonhosted.org", "localhost:5432"]
# read = ["../shared-library"]    # more folders to read; their secrets are not masked
# pass_env = ["DATABASE_URL"]     # secret variables that programs need
# hide = ["customer-data"]        # more paths to treat as secret
# reveal = ["tests/fixture.pem"]  # files that only look secret

[approvals]
# notify = false                  # no desktop notification for a question
"#;

const EXAMPLE: &str = r#"
# No client has an MCP server yet. Add one like this:
# [servers.fs]
# command = ["npx", "-y", "@modelcontextprotocol/server-filesystem", "."]
"#;

/// Which servers get a `[servers]` table that is not a comment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Starts {
    WhatItCan,
    All,
}

pub fn policy(servers: &[Server], starts: Starts) -> String {
    let mut text = String::from(HEAD);
    if servers.is_empty() {
        text += EXAMPLE;
    }
    for server in servers {
        text += &format!("\n\n{}", table(server, starts));
        for (name, definition) in server.listed() {
            text.extend(tool(server, name, definition).map(|tool| format!("\n{tool}")));
        }
    }
    text
}

/// The keys that start a server or reach it. They are always valid.
pub fn launch(entry: &Entry, launch: &Resolved) -> String {
    if launch.obstacle.is_some() {
        return format!("url = {}\n", quote(UNKNOWN_URL));
    } else if entry.url.is_some() {
        return remote(
            if launch.stays.is_some() { UNKNOWN_URL } else { &launch.command[0] },
            launch,
        );
    }
    let mut text = format!("command = {}\n", list(&launch.command));
    for (name, value) in &launch.env {
        text += &format!("env.{} = {}\n", key(name), quote(value));
    }
    if !launch.pass_env.is_empty() {
        text += &format!("pass_env = {}\n", list(&launch.pass_env));
    }
    text
}

fn remote(url: &str, launch: &Resolved) -> String {
    let headers = launch.headers.iter().map(|(name, header)| match header {
        Header::Plain(value) => format!("headers.{} = {}\n", key(name), quote(value)),
        Header::Variable(variable) => format!("headers_env.{} = {}\n", key(name), quote(variable)),
        Header::Token(variable) => format!("token_env = {}\n", quote(variable)),
    });
    format!("url = {}\n{}", quote(url), headers.collect::<String>())
}

fn table(server: &Server, starts: Starts) -> String {
    let mut text = String::new();
    for entry in &server.entries {
        let (host, file) = (entry.host.title, entry.config.file.file_name());
        let file = file.unwrap_or_default().to_string_lossy();
        text += &comment(&format!("{host} has this as \"{}\", in {file}.", entry.name));
    }
    if let Err(reason) = &server.tools {
        text += &comment(&format!("Its tools were not listed: {reason}."));
    }
    let entry = &server.entries[0];
    let keys = match entry.url.is_some() && starts == Starts::WhatItCan {
        true => remote(&server.launch.command[0], &server.launch),
        false => launch(entry, &server.launch),
    };
    let mut table = format!("[servers.{}]\n{keys}", server.name);
    if entry.has_login_settings && server.launch.obstacle.is_none() {
        text +=
            &comment("`parchin install` leaves it alone, as its client has OAuth settings for it.");
    }
    if let Some(pack) = &server.pack {
        table += &format!("pack = {}\n", quote(pack));
    }
    if let Some(reason) = server.launch.stays.as_ref().filter(|_| starts == Starts::WhatItCan) {
        let verb = if entry.url.is_some() { "reach" } else { "start" };
        text += &comment(&format!("This policy does not {verb} it, because {reason}."));
        if server.launch.obstacle.is_some() {
            return text + &comment("Only a client's hooks can judge its calls.");
        } else if !entry.has_login_settings {
            text += &comment("`parchin install` guards it where it is.");
        }
        return text + &disable(&table);
    }
    if !server.launch.to_set.is_empty() {
        let names = server.launch.to_set.join(", ");
        text += &comment(&format!("Not copied, so set in parchin's environment: {names}"));
    }
    if server.pack.as_deref() == Some("github") {
        table += "# confine = \"OWNER/REPO\"   # or \"OWNER/REPO#12\", for one issue\n";
    }
    text + &table
}

/// The declaration of one tool, unless the server's pack says all that there is to say.
fn tool(server: &Server, name: &str, definition: &Value) -> Option<String> {
    if !guess::is_plain(name) {
        return Some(comment(&format!("Left out, as its name is not a plain one: {name}")));
    }
    let name_in_policy = server.policy_name(name);
    let mut table = format!("[tools.{}]\n", quote(&name_in_policy));
    if !server.entries.iter().any(|entry| entry.offers(name)) {
        let why = comment("Your client has this tool switched off, so it is denied.");
        return Some(format!("{why}{table}effect = \"destructive\"\n"));
    } else if server.alone.tool(&name_in_policy).is_some() {
        return None;
    }

    let guess = Guess::of(name, definition);
    table += &format!("effect = {}\n", serde_json::json!(guess.effect));
    let goes_out = guess.destinations.iter().any(|(_, kind)| *kind != "path");
    match guess.effect {
        Effect::Write if goes_out && guess.is_founded => {
            table += "# approval = \"unvouched\"   # if these are all of its destinations\n";
        }
        Effect::Destructive => table += "# approval = \"always\"\n",
        Effect::Read | Effect::Fetch | Effect::Write => {}
    }
    if guess.outside_content {
        table += "outside_content = true   # strangers write its results\n";
    }
    for (argument, kind) in &guess.destinations {
        table += &format!("args.{} = {{ kind = \"{kind}\" }}\n", key(argument));
    }

    if guess::is_planted(definition) {
        let why = "Left out: its definition reads like a planted instruction, and is not shown.";
        return Some(comment(why) + &disable(&table));
    }
    let description = definition["description"].as_str().unwrap_or_default().trim();
    let mut text = match description.lines().next() {
        Some(first) => comment(&format!("The server says: {first}")),
        None => String::new(),
    };
    text += &match guess.is_founded {
        true => comment(&format!("A guess: {}.", guess.basis)) + &table,
        false => comment(&format!("Left out: {}.", guess.basis)) + &disable(&table),
    };
    Some(text)
}

/// One line of comment.
fn comment(text: &str) -> String {
    format!("# {}\n", visible::excerpt(&redact(text)))
}

/// Our own TOML, as comments.
fn disable(table: &str) -> String {
    table.lines().map(|line| format!("# {line}\n")).collect()
}

fn list<'a>(words: impl IntoIterator<Item = &'a String>) -> String {
    format!("[{}]", words.into_iter().map(|word| quote(word)).collect::<Vec<_>>().join(", "))
}

fn key(name: &str) -> String {
    if guess::is_plain(name) && !name.contains('.') { name.into() } else { quote(name) }
}

/// A TOML string on one line, in which every character can be seen.
fn quote(text: &str) -> String {
    let escaped = text.chars().map(|c| match c.to_string() {
        text if c == '"' || c == '\\' => format!("\\{text}"),
        text if visible::line(&text) == text => text,
        _ => format!("\\U{:08X}", u32::from(c)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_quoting_on_one_line() {
        let text = "a\"\\\n[tools.x]\r\u{7f}\u{202e}\u{2028}پرچین";
        let table: toml::Table = format!("{} = {}", key(text), quote(text)).parse().unwrap();
        assert_eq!(table[text].as_str(), Some(text));
        assert_eq!(visible::line(&quote(text)), quote(text));
    }
}
