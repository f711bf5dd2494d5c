//! Putting the gateway in front of a host's remote servers, and finding one again to log in to it.

use anyhow::Result;
use parchin::{Source, Store};
use parchin_core::policy::{ExtraRemote, ExtraServer, Remote};

use super::{Install, program, servers, text, unusual_state};
use crate::HOSTS;
use crate::configs::{self, ConfigRoots, Entry, remote};
use crate::draft::{Draft, Server};

impl Install {
    /// Plans the gateway for each remote server that it can reach as the host does.
    pub fn wrap_remote_servers(&mut self) -> Result<()> {
        let (program, state) = (program(&self.roots.project)?, unusual_state(&self.store)?);
        for server in &mut self.draft.servers {
            for entry in server.entries.iter_mut().filter(|it| it.url.is_some() && !it.is_wrapped) {
                let name = &server.name;
                if let Some(why) = &server.launch.obstacle {
                    self.notes.push(format!("`{name}` cannot go behind the gateway: {why}."));
                    continue;
                } else if entry.has_login_settings {
                    self.notes.push(format!(
                        "`{name}` has OAuth settings that are {}'s own, so it stays as it is. To \
                         put it behind the gateway, move them to [servers.{name}.oauth] in the \
                         policy, and run this again.",
                        self.host.title
                    ));
                    continue;
                }
                let (file, key) = (&entry.config.file, servers::key(entry, &[]));
                let mut args = ["mcp", "--as", name].map(String::from).to_vec();
                if !servers::starts_in_project(entry) {
                    args.extend(["--project".into(), text(&self.roots.project)?]);
                }
                self.plan.record_table(file, &entry.config.key)?;
                let document = self.plan.document(file)?;
                let wrapped = remote::wrapped(document.get(&key), file, &program, args);
                document.set(&key, wrapped)?;
                if let Some(state) = &state {
                    let key = servers::key(entry, &["env", "PARCHIN_HOME"]);
                    self.plan.set(file, &key, state.as_str().into())?;
                }
                entry.is_wrapped = true;
                if server.launch.remote.as_ref().is_none_or(|it| !it.has_fixed_authorization()) {
                    self.notes.push(format!(
                        "{}'s login to `{name}`, if it has one, does not carry over. parchin gets \
                         its own with `parchin login {name}`.",
                        self.host.title
                    ));
                }
            }
        }
        Ok(())
    }

    /// The servers behind the gateway that have just refused to list their tools without a login.
    pub fn servers_to_log_in_to(&self) -> Vec<(String, Remote)> {
        let wants_login = |server: &&Server| {
            server.entries.iter().any(|entry| entry.is_wrapped)
                && server.tools.as_ref().is_err_and(|why| why.contains("`parchin login "))
        };
        let servers = self.draft.servers.iter().filter(wants_login);
        servers.filter_map(|it| Some((it.name.clone(), it.launch.remote.clone()?))).collect()
    }
}

/// The server that a host's settings have the gateway reach as `name`, with what the policy in `source`
/// says of it.
pub fn remote_server(store: &Store, source: &Source, name: &str) -> Result<Option<Remote>> {
    let roots = ConfigRoots::here(store)?;
    let is_it = |entry: &Entry| entry.gateway_name.as_deref() == Some(name);
    let entries = configs::servers(HOSTS, &roots).0.into_iter().filter(is_it).collect();
    let found = Draft::new(entries, &roots)?.servers.into_iter().find_map(|it| it.launch.remote);
    let Some(found) = found else { return Ok(None) };
    if found.has_fixed_authorization() {
        return Ok(Some(found));
    }
    let remote = Some(ExtraRemote { url: found.url.into(), ..ExtraRemote::default() });
    let mut source = source.clone();
    source.extra_server =
        Some(ExtraServer { name: Some(name.into()), remote, ..ExtraServer::default() });
    Ok(source.parse()?.servers.pop().and_then(|server| server.remote))
}
