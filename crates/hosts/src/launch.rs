//! Guarding one run of a host through its command line, with no change to its files.
//!
//! The run gets the hooks and the route that an install would give it. Where parchin is installed as well, each event
//! still reaches one hook, and each request one proxy.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use parchin::Store;
use parchin::agent::AGENT_MARKER;
use parchin::model::{ClientProvider, ClientRoutes};
use serde_json::Value;
use tempfile::TempDir;

use crate::configs::ConfigRoots;
use crate::document::Document;
use crate::hosts::{HOSTS, Hooks, Host};
use crate::install::{self, plan::Plan};
use crate::routing::{ModelApi, Route};

/// Tells the hooks that `parchin run` has the proxy, and will end the session.
pub(crate) const RUN_MARKER: &str = "PARCHIN_RUN";

/// How a host is given settings for one run.
pub struct Launcher {
    /// The name of its program.
    pub program: &'static str,
    /// Reads its arguments. The document is the user's settings file.
    pub read: fn(&[String], &Document) -> Result<CommandLine>,
    /// Adds our hooks, given the user's settings file and the shell text that starts parchin.
    pub add_hooks: fn(&mut CommandLine, &Document, program: &str) -> Result<()>,
    /// What switches its hooks off in this project, if anything does.
    pub switches_off: fn(&CommandLine, &ConfigRoots) -> Option<String>,
    /// The arguments again. They may name a file in the given folder, which lasts as long as the run.
    pub write: fn(&CommandLine, &Path) -> Result<Vec<String>>,
}

/// A host's arguments.
pub struct CommandLine {
    /// The settings that they give, which outrank those of any file.
    pub settings: Document,
    /// The settings that the host reads from outside the project, the weakest first.
    pub beneath: Vec<Value>,
    /// The other arguments.
    pub rest: Vec<String>,
}

/// One run of a host that is being prepared.
pub struct Launch {
    /// What the person should know before it starts.
    pub notes: Vec<String>,
    host: &'static Host,
    hooks: &'static Hooks,
    launcher: &'static Launcher,
    api: &'static ModelApi,
    line: CommandLine,
    route: Option<(Route, ClientProvider)>,
    /// Whether an install has sent its telemetry to a proxy.
    sends_telemetry: bool,
    has_hooks: bool,
    folder: TempDir,
}

/// Which parts of the guard a run gets.
#[derive(Clone, Copy)]
pub struct Parts {
    /// The hooks, and with them the sandbox.
    pub hooks: bool,
    /// The model proxy.
    pub proxy: bool,
}

impl Launch {
    /// Plans a run of the command line `words`, if that starts a host that can be given hooks.
    pub fn plan(store: &Store, words: &[String], parts: Parts) -> Result<Option<Self>> {
        let program = words.first().and_then(|word| Path::new(word).file_name());
        let found = HOSTS.iter().find_map(|&host| {
            let hooks = host.hooks.as_ref()?;
            let launcher =
                hooks.launcher.as_ref().filter(|it| program == Some(it.program.as_ref()));
            Some((host, hooks, launcher?, hooks.model_api.as_ref()?))
        });
        let Some((host, hooks, launcher, api)) = found else { return Ok(None) };
        let (roots, title) = (ConfigRoots::here(store)?, host.title);

        // The plan is never carried out. It only knows where requests went before an install.
        let (file, mut plan) = ((hooks.settings_file)(&roots), Plan::new(store, host)?);
        let installed = Document::read(&file)?;
        plan.restore_route(&file, api)?;
        let mut line = (launcher.read)(&words[1..], plan.document(&file)?)?;
        let in_force = line.in_force();
        let proxy = store.client_routes(host.id)?.proxy.map(|it| format!("http://{it}"));

        let has_hooks = parts.hooks && cfg!(unix);
        if has_hooks {
            let switch = (launcher.switches_off)(&line, &roots);
            ensure!(
                switch.is_none(),
                "{} keeps {title} from running parchin's hooks, so its commands would be unguarded. Remove that, \
                 and run this again",
                switch.unwrap_or_default()
            );
            (launcher.add_hooks)(&mut line, &installed, &install::hook_program(store, &roots)?)?;
        }
        if let Some(variables) = hooks.variables {
            line.settings.set(&[variables, &[AGENT_MARKER]].concat(), "1".into())?;
        }

        let (mut notes, mut route) = (Vec::new(), None);
        match api.find(&in_force, &roots, proxy.as_deref()) {
            Ok(found) if parts.proxy => {
                let advice = "To leave the proxy out, use `parchin run --no-proxy`";
                notes.extend(found.0.loss.map(|loss| format!("behind the proxy, {loss}. {advice}.")));
                for &(key, value) in api.proxy_settings {
                    if key.iter().fold(&in_force, |value, part| &value[part]).is_null() {
                        line.settings.set(key, value.into())?;
                    }
                }
                route = Some(found);
            }
            // An empty address stands for the host's usual one.
            Ok((Route { key, base_url, .. }, _)) => {
                if installed.get(&key) != plan.document(&file)?.get(&key) {
                    line.settings.set(&key, base_url.unwrap_or_default().into())?;
                }
            }
            Err(why) => notes.extend(parts.proxy.then(|| {
                format!("{title}'s model requests go as they would without parchin, unmetered, because {why}.")
            })),
        }
        let telemetry = hooks.telemetry.zip(proxy).map(|(settings, proxy)| settings(&proxy));
        let sends_telemetry =
            telemetry.is_some_and(|all| all.iter().all(|(key, ours)| installed.get(key) == ours));
        let folder = tempfile::Builder::new().prefix("run-").tempdir_in(store.home())?;
        Ok(Some(Self {
            notes,
            host,
            hooks,
            launcher,
            api,
            line,
            route,
            sends_telemetry,
            has_hooks,
            folder,
        }))
    }

    /// Whether the host's first hook event will say which project it works in.
    pub fn has_hooks(&self) -> bool {
        self.has_hooks
    }

    /// Where the run's proxy is to forward the host's requests. `None` if they do not pass through it.
    pub fn routes(&self) -> Option<ClientRoutes> {
        let (route, provider) = self.route.as_ref()?;
        let providers = [(route.provider.clone(), provider.clone())].into();
        Some(ClientRoutes { proxy: None, providers })
    }

    /// Gives `command`, which has no arguments yet, those of the run. `proxy` is the root of the run's proxy.
    pub fn command(&mut self, mut command: Command, proxy: &str) -> Result<Command> {
        let settings = &mut self.line.settings;
        if let Some((route, _)) = &self.route {
            let base_url = self.api.base_url(proxy, self.host.id, &route.provider);
            settings.set(&route.key, base_url.into())?;
        }
        let telemetry = self.hooks.telemetry.filter(|_| self.sends_telemetry);
        for (key, value) in telemetry.into_iter().flat_map(|settings| settings(proxy)) {
            settings.set(key, value)?;
        }
        command.args((self.launcher.write)(&self.line, self.folder.path())?).env(RUN_MARKER, "1");
        Ok(command)
    }

    /// Ends `session` and its sandbox, now that the host has gone.
    pub fn end(&self, session: &str) -> Result<()> {
        match self.has_hooks {
            true => crate::hook::end_session(self.host, self.hooks, session),
            false => Ok(()),
        }
    }
}

impl CommandLine {
    /// The settings that hold for the run, apart from the project's.
    pub fn in_force(&self) -> Value {
        let mut merged = Value::Object(Default::default());
        self.beneath
            .iter()
            .chain([&self.settings.value])
            .for_each(|layer| merge(&mut merged, layer));
        merged
    }

    /// The values of the option that has these `names`, among the other arguments.
    pub fn values(&self, names: &[&str]) -> Vec<String> {
        take_option(&mut self.rest.clone(), names, |_| true)
    }

    /// The first of `names` that is among the other arguments, with or without a value.
    pub fn flag<'a>(&self, names: &[&'a str]) -> Option<&'a str> {
        let mut options = self.rest.iter().take_while(|word| *word != "--");
        options.find_map(|word| {
            names.iter().copied().find(|name| word.split('=').next() == Some(name))
        })
    }
}

/// Takes the option that has these `names` out of `words`, wherever its value `is_meant`, and returns the values.
pub fn take_option(
    words: &mut Vec<String>,
    names: &[&str],
    is_meant: fn(&str) -> bool,
) -> Vec<String> {
    let (mut values, mut at) = (Vec::new(), 0);
    while let Some(word) = words.get(at).filter(|word| *word != "--") {
        let found = names.iter().find_map(|name| match word.strip_prefix(name)? {
            "" => Some((words.get(at + 1)?.as_str(), 2)),
            joined if name.starts_with("--") => Some((joined.strip_prefix('=')?, 1)),
            joined => Some((joined.strip_prefix('=').unwrap_or(joined), 1)),
        });
        match found.filter(|(value, _)| is_meant(value)) {
            Some((value, length)) => {
                values.push(value.to_owned());
                words.drain(at..at + length);
            }
            None => at += 1,
        }
    }
    values
}

/// Lays `layer` over `settings`, table by table.
fn merge(settings: &mut Value, layer: &Value) {
    match (settings, layer) {
        (Value::Object(members), Value::Object(layer)) => {
            for (key, value) in layer {
                merge(members.entry(key).or_insert(Value::Null), value);
            }
        }
        (settings, _) => *settings = layer.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_is_found_in_each_spelling_and_not_after_the_last_option() {
        let line = "-c a=1 exec -cb=2 --config=c=3 --configure -c prompt --config d=4 -- -c e=5";
        let mut words: Vec<_> = line.split(' ').map(String::from).collect();
        let values = take_option(&mut words, &["--config", "-c"], |value| value.contains('='));
        assert_eq!(values, ["a=1", "b=2", "c=3", "d=4"]);
        assert_eq!(words.join(" "), "exec --configure -c prompt -- -c e=5");
    }
}
