//! The parts of a policy that are for its operator: example calls, read-backs and webhooks.

use std::ops::Range;

use parchin_text::secrets;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toml::de::{DeTable, DeValue};

use super::error::Mistake;
use super::{Approval, Effect, Policy};
use crate::Verdict;

/// A call, and the verdict that the policy must give it in a new session.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Example {
    /// What it shows.
    pub name: Option<String>,
    /// The tool.
    pub tool: String,
    /// The arguments.
    #[serde(default)]
    pub args: Map<String, Value>,
    /// What the user asked for before the call.
    pub prompt: Option<String>,
    /// The scopes of the caller's token. Default: a local caller.
    pub scopes: Option<Vec<String>>,
    /// The folder that the tool reads relative paths from. Default: the policy's.
    pub cwd: Option<String>,
    /// The rating of the structured proposal that the call comes from. Default: there is none.
    pub risk: Option<crate::proposal::Risk>,
    /// "allow", "ask" or "deny".
    #[schemars(with = "String", extend("enum" = ["allow", "ask", "deny"]))]
    pub verdict: Verdict,
    /// The gate that must ask or deny. Default: any.
    pub gate: Option<String>,
}

/// A read that shows whether a write had its effect. "$NAME" stands for the write's argument.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadBack {
    /// The tool to read with.
    pub tool: String,
    /// Its arguments.
    #[serde(default)]
    pub args: Map<String, Value>,
    /// What the text of its result must be.
    pub equals: Option<String>,
    /// What the text of its result must hold.
    pub contains: Option<String>,
}

/// An address that `parchin serve` tells of events, with a Standard Webhooks signature.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// Where to post: https, or http on this machine.
    pub url: String,
    /// The environment variable that holds the signing secret, as "whsec_" and base 64.
    pub secret_env: String,
    /// What to post. Default: everything.
    pub events: Option<Vec<Topic>>,
}

/// What a webhook can be told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    /// A call waits for a person.
    Approval,
    /// A spent budget has refused something.
    Budget,
    /// Screening found a planted instruction or a secret.
    Finding,
}

impl ReadBack {
    /// `template` with each "$NAME" filled in from `args`, or the name that `args` lacks.
    pub fn fill(template: &Value, args: &Value) -> Result<Value, String> {
        match template {
            Value::String(text) if text.starts_with("$$") => Ok(text[1..].into()),
            Value::String(text) if text.starts_with('$') => {
                let found = args.pointer(&format!("/{}", text[1..].replace('.', "/")));
                found.cloned().ok_or_else(|| text[1..].into())
            }
            Value::Array(items) => items.iter().map(|item| Self::fill(item, args)).collect(),
            Value::Object(members) => {
                members.iter().map(|(key, member)| Ok((key, Self::fill(member, args)?))).collect()
            }
            other => Ok(other.clone()),
        }
    }

    fn check(&self, write: &str, policy: &Policy) -> Result<(), Mistake> {
        let reads_freely = |name| {
            let tool = policy.tool(name);
            tool.is_some_and(|t| t.effect == Effect::Read && t.approval == Some(Approval::Never))
        };
        if !policy.tool(write).is_some_and(|tool| tool.writes()) {
            let cause = format!("`{write}` is not declared as a write");
            Err(Mistake::new(cause, "name the tool whose effect is to be checked"))
        } else if !reads_freely(&self.tool) {
            let cause = format!("`{}` is not a read that runs without asking", self.tool);
            Err(Mistake::new(cause, r#"name a tool with `effect = "read"`"#).under(&["tool"]))
        } else if self.equals.is_some() == self.contains.is_some() {
            let cause = "a read-back needs one thing to look for";
            Err(Mistake::new(cause, r#"give `equals` or `contains`, as in `equals = "$content"`"#))
        } else {
            Ok(())
        }
    }
}

impl Webhook {
    fn check(&self) -> Result<(), Mistake> {
        let is_safe = |url: url::Url| match (url.scheme(), url.host()) {
            ("https", Some(_)) => true,
            ("http", Some(url::Host::Domain(name))) => name == "localhost",
            ("http", Some(url::Host::Ipv4(address))) => address.is_loopback(),
            ("http", Some(url::Host::Ipv6(address))) => address.is_loopback(),
            _ => false,
        };
        let fix = "write it in full, from `https://`; `http://` is only for this machine";
        match url::Url::parse(&self.url).is_ok_and(is_safe) {
            true => Ok(()),
            false => Err(Mistake::new("a webhook cannot be sent there", fix).under(&["url"])),
        }
    }
}

impl Policy {
    pub(super) fn with_operations_checked(self) -> Result<Self, Mistake> {
        for (write, read_back) in &self.verify {
            read_back.check(write, &self).map_err(|m| m.under(&["verify", write]))?;
        }
        for (index, webhook) in self.webhooks.iter().enumerate() {
            webhook.check().map_err(|m| m.under(&["webhooks", &index.to_string()]))?;
        }
        Ok(self)
    }
}

impl Policy {
    /// The sections in which `new` differs, of those that a running process reads only when it starts.
    pub fn kept_until_restart(&self, new: &Self) -> Vec<&'static str> {
        let read = |it: &Self| {
            [format!("{:?}", it.servers), format!("{:?}", it.auth), format!("{:?}", it.traces)]
        };
        let sections = ["[servers]", "[auth]", "[traces]"]
            .into_iter()
            .zip(read(self).into_iter().zip(read(new)));
        sections.filter(|(_, (old, new))| old != new).map(|(name, _)| name).collect()
    }
}

/// A policy's text for other eyes: without the values of `env` and `headers`, without the parts of
/// an address or a server's command that can be a credential, and without anything else that looks like a secret.
pub fn without_secrets(text: &str) -> String {
    let mut hidden = Vec::new();
    for (key, value) in DeTable::parse_recoverable(text).0.get_ref() {
        find_private(&[key.get_ref()], value, &mut hidden);
    }
    hidden.sort_by_key(|(span, _)| std::cmp::Reverse(span.start));
    let mut text = text.to_owned();
    hidden.into_iter().for_each(|(span, shown)| text.replace_range(span, &shown));
    secrets::redact(&text).into_owned()
}

fn find_private(
    keys: &[&str],
    value: &toml::Spanned<DeValue>,
    hidden: &mut Vec<(Range<usize>, String)>,
) {
    match (value.get_ref(), keys) {
        (DeValue::Table(table), _) => table.iter().for_each(|(key, member)| {
            find_private(&[keys, &[key.get_ref()]].concat(), member, hidden);
        }),
        (DeValue::Array(items), ["servers", _, "command"]) => {
            let mut follows_option = false;
            for item in items.iter() {
                let DeValue::String(argument) = item.get_ref() else { continue };
                match without_credentials(argument, &mut follows_option) {
                    shown if shown == *argument => find_private(keys, item, hidden),
                    shown => hidden.push((item.span(), toml::Value::from(shown).to_string())),
                }
            }
        }
        (DeValue::Array(items), _) => items.iter().for_each(|i| find_private(keys, i, hidden)),
        (DeValue::String(_), [.., "env" | "headers", _]) => {
            hidden.push((value.span(), r#""[hidden]""#.into()));
        }
        (
            DeValue::String(text),
            ["servers" | "providers" | "traces" | "webhooks" | "detect", ..],
        ) => {
            let Some(url) = url::Url::parse(text).ok().filter(url::Url::has_host) else { return };
            let has_more = url.query().is_some() || url.authority().contains('@');
            if has_more || keys[0] == "webhooks" || keys.last() == Some(&"url") {
                let host = url.host_str().unwrap_or_default();
                hidden.push((value.span(), format!(r#""{}://{host}/[hidden]""#, url.scheme())));
            }
        }
        _ => {}
    }
}

/// One argument of a command, with what may be a credential hidden. `follows_option` says whether the argument
/// before it was an option that takes one, and is set for the next.
fn without_credentials(argument: &str, follows_option: &mut bool) -> String {
    const HIDDEN: &str = "[hidden]";
    const OPTIONS: &[&str] = &[
        "key", "token", "secret", "pass", "pw", "auth", "cred", "header", "bearer", "cookie",
        "dsn", "conn", "sig", "env", "user", "login", "session", "licen",
    ];
    let takes_one = |option: &str| match option.strip_prefix('-').map(str::to_ascii_lowercase) {
        Some(letter) if letter.len() == 1 => "aehkpstuw".contains(&letter),
        Some(name) => {
            OPTIONS.iter().any(|word| name.contains(word))
                || ["-pat", "-pin"].iter().any(|it| name.ends_with(it))
        }
        None => false,
    };
    let looks_random = |word: &str| {
        word.split(|c: char| !c.is_ascii_alphanumeric())
            .any(|run| run.len() >= 16 && run.contains(|c: char| c.is_ascii_digit()))
    };
    if std::mem::take(follows_option) && !argument.starts_with("--") {
        return HIDDEN.into();
    }
    // A shell's script is one argument, and has words of its own. Quotes can make one value of several, so
    // the rest of it goes.
    let mut start = 0;
    for word in argument.split(char::is_whitespace) {
        let is_address = word.contains("://");
        let kept = match word.split_once('=') {
            _ if std::mem::take(follows_option) => Some(0),
            _ if is_address && word.len() < argument.len() && word.contains(['@', '?']) => Some(0),
            Some((name, value)) if name.starts_with('-') => {
                let has_login = is_address && value.contains(['@', '?']);
                (takes_one(name) || looks_random(value) || has_login).then_some(name.len() + 1)
            }
            Some((name, _)) if !name.contains("://") => Some(name.len() + 1),
            _ => (looks_random(word) && !word.contains(['@', '?'])).then_some(0),
        };
        if let Some(kept) = kept {
            return format!("{}{HIDDEN}", &argument[..start + kept]);
        }
        *follows_option = takes_one(word) && !word.contains('=');
        start = argument.ceil_char_boundary(start + word.len() + 1);
    }
    argument.into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_webhook_goes_over_tls_or_stays_on_this_machine() {
        for (url, is_valid) in [
            ("https://hooks.example/a", true),
            ("http://127.0.0.1:9/a", true),
            ("http://hooks.example/a", false),
            ("http://localhost.example/", false),
            ("hooks.example", false),
        ] {
            let text = format!("version = 1\nwebhooks = [{{ url = '{url}', secret_env = 'S' }}]");
            assert_eq!(Policy::parse(&text, Default::default(), None).is_ok(), is_valid, "{url}");
        }
    }

    #[test]
    fn a_template_takes_whole_arguments() {
        let args = json!({"id": 7, "edits": [{"new": "x"}]});
        let filled = ReadBack::fill(&json!({"a": ["$id", "$edits.0.new", "$$5", "a$id"]}), &args);
        assert_eq!(filled, Ok(json!({"a": [7, "x", "$5", "a$id"]})));
        assert_eq!(ReadBack::fill(&json!("$name"), &args), Err("name".into()));
    }

    #[test]
    fn a_servers_command_keeps_its_program_and_loses_its_credentials() {
        let shown = |command: &str| without_secrets(&format!("servers.a.command = {command}"));
        for command in [
            "['db', '--key', 'canary']",
            "['db', '--api-key=canary']",
            "['db', '-k', 'canary']",
            "['docker', 'run', '-e', 'A=canary', 'db']",
            "['env', 'A=canary', 'db']",
            "['db', '--header', 'X-Key: canary']",
            "['db', 'canary0123456789abc']",
            "['db', '--to=https://me:canary@db/x']",
            "['sh', '-c', 'db --password \"a canary\" --fast']",
        ] {
            assert!(
                !shown(command).contains("canary") && shown(command).contains("db"),
                "{command}"
            );
        }
        let plain = "['npx', '-y', '@scope/server-files', '--port', '8080', '--root=/srv', '.']";
        assert!(shown(plain).ends_with(plain));
    }

    #[test]
    fn a_shared_policy_keeps_its_rules_and_loses_its_credentials() {
        let text = "[servers.db]\ncommand = ['db', 'postgres://me:canary@db/x']\nenv.A = 'canary'\n\
                    [sandbox.env]\nB = 'canary'\n[[webhooks]]\nurl = 'https://h.example/canary'\n[allow]\nurl = ['https://a/?b']";
        let shown = without_secrets(text);
        assert!(!shown.contains("canary") && shown.contains("https://a/?b"), "{shown}");
    }
}
