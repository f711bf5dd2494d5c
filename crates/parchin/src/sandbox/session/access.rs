//! What a session's sandbox may reach right now: the policy's hosts, the person's grants, and the terms of the
//! commands that are running. The store is read at each connection, so a withdrawn grant closes at once.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use base64::Engine;
use parchin_core::coding::{Opening, Places};
use parchin_core::{Caller, Policy, address};
use parchin_sandbox::lasting::Publisher;
use parchin_sandbox::{Egress, EgressDecision, HostRule, Upstream};
use parchin_text::registries;

use super::command::Commands;
use super::folder::SessionFolder;
use super::{AGENT_TOOL, base, lock};
use crate::LoadedPolicy;
use crate::sandbox::Author;
use crate::sandbox::spec::connection_log;

/// The most of a settings file that is read for its registries.
const MAX_SETTINGS_BYTES: usize = 1 << 20;

pub(super) struct Access {
    pub loaded: Arc<LoadedPolicy>,
    pub author: Author,
    pub caller: Caller,
    pub commands: Arc<Commands>,
    pub folder: SessionFolder,
    /// The model providers, if the sandbox has a proxy by which alone it is to reach them.
    pub providers: OnceLock<Vec<Opening>>,
    registries: Registries,
    /// The ports that the policy and the project send something to, which a server inside must not pose as.
    relied_on: BTreeSet<u16>,
    logged: Mutex<BTreeSet<(String, u16)>>,
    withheld: Mutex<BTreeSet<u16>>,
}

/// The hosts and ports of some package registries.
pub struct Registries(Vec<(String, u16)>);

impl Registries {
    /// Those that the user's own settings name. The public ones count too.
    pub fn of_machine(home: Option<&Path>) -> Self {
        Self::named_by(base::settings_files(home), &crate::coding::variables())
    }

    /// Those that the files in `folder` name. The agent may have written those.
    pub fn of_project(folder: &Path) -> Self {
        let files = registries::PROJECT_FILES.iter().map(|name| folder.join(name));
        Self::named_by(files.filter(|it| it.is_file()), &[])
    }

    fn named_by(files: impl IntoIterator<Item = PathBuf>, variables: &[(String, String)]) -> Self {
        let read = |file: PathBuf| {
            Some((file.to_str()?.to_owned(), crate::read_text(&file, MAX_SETTINGS_BYTES).ok()?))
        };
        Self(registries::named(&files.into_iter().filter_map(read).collect::<Vec<_>>(), variables))
    }

    /// What has to be open for each of them.
    pub fn openings(&self) -> impl Iterator<Item = Opening> {
        self.0.iter().map(|(host, port)| Opening::to_reach(host, *port))
    }

    /// The opening to ask for, in order to get `wanted`.
    pub fn widen(&self, wanted: Opening) -> Opening {
        let is_public = matches!(&wanted, Opening::Site(host, None) if registries::DEFAULTS.contains(&host.as_str()));
        if is_public || self.openings().any(|it| it == wanted) {
            Opening::Registries
        } else {
            wanted
        }
    }
}

/// Whether the policy's `sandbox.network` lets a sandbox reach `host`.
pub fn is_listed(policy: &Policy, host: &str, port: u16) -> bool {
    let is_loopback = Opening::to_reach(host, port) == Opening::Port(port);
    let names = if is_loopback { &["localhost", "127.0.0.1", "::1"][..] } else { &[host] };
    let mut rules = policy.sandbox.network.iter().filter_map(|rule| rule.parse::<HostRule>().ok());
    rules.any(|rule| names.iter().any(|name| rule.allows(name, port)))
}

impl Access {
    pub fn new(
        loaded: Arc<LoadedPolicy>,
        author: Author,
        caller: Caller,
        places: &Places,
        folder: SessionFolder,
        remotes: &[String],
    ) -> Self {
        let (policy, registries) = (&loaded.policy, Registries::of_machine(places.home.as_deref()));
        let relied_on = policy.addresses().chain(remotes.iter().map(String::as_str));
        let relied_on =
            relied_on.filter_map(|url| url::Url::parse(url).ok()).filter(address::has_private_host);
        let mut relied_on: BTreeSet<_> =
            relied_on.filter_map(|url| url.port_or_known_default()).collect();
        relied_on.extend(
            registries
                .openings()
                .filter_map(|it| if let Opening::Port(port) = it { Some(port) } else { None }),
        );
        let (commands, providers, logged, withheld) = Default::default();
        Self {
            loaded,
            author,
            caller,
            commands,
            folder,
            providers,
            registries,
            relied_on,
            logged,
            withheld,
        }
    }

    /// What is open: the grants of the session and its project, and the terms of the running commands. Nothing is,
    /// if the store cannot be read or a kill switch covers the session's commands.
    pub fn open(&self) -> Vec<Opening> {
        let (session, policy) =
            (self.author.session.as_deref().unwrap_or_default(), &self.loaded.policy);
        let granted = self.loaded.store.read(|txn| {
            let is_on = txn.switched_off(&self.caller, &self.author.tool, policy)?.is_none();
            is_on.then(|| txn.granted(session, &self.loaded.grant_holder(&self.caller))).transpose()
        });
        let Ok(Some(granted)) = granted else { return Vec::new() };
        let terms = self.commands.running().into_iter().flat_map(|command| command.opened());
        // A whole agent would show an opened secret to its model, since nothing filters its commands' output.
        let holds = |opening: &Opening| {
            self.author.tool != AGENT_TOOL
                || !matches!(opening, Opening::SecretFile(_) | Opening::Variable(_))
        };
        granted.iter().filter_map(Opening::granted_by).filter(holds).chain(terms).collect()
    }

    pub fn is_open(&self, opening: &Opening) -> bool {
        let is_open = self.open().iter().any(|open| open.covers(opening));
        for command in self.commands.running().iter().filter(|_| is_open) {
            command.approved.use_for(opening);
        }
        is_open
    }

    pub fn is_provider(&self, opening: &Opening) -> bool {
        self.providers.get().is_some_and(|providers| providers.contains(opening))
    }

    pub fn egress(self: &Arc<Self>) -> Egress {
        let [opened, address, record] = [self; 3].map(Arc::clone);
        let log = connection_log(self.loaded.store.clone(), self.author.clone());
        Egress {
            hosts: Vec::new(),
            opened: Some(Arc::new(move |host, port| opened.may_reach(host, port))),
            upstream: Some(Arc::new(upstream)),
            address: Arc::new(move |host, to| address.judge(host, to)),
            record: Arc::new(move |decision| record.is_repeat(decision) || log(decision)),
        }
    }

    fn may_reach(&self, host: &str, port: u16) -> bool {
        let (wanted, open) = (Opening::to_reach(host, port), self.open());
        !self.is_provider(&wanted)
            && (is_listed(&self.loaded.policy, host, port)
                || open.contains(&wanted)
                || open.contains(&self.registries.widen(wanted)))
    }

    /// Whoever controls an opened name can point it at our own network, so a private address must be open itself.
    fn judge(&self, host: &str, to: SocketAddr) -> Result<(), String> {
        let (ip, port) = (to.ip(), to.port());
        // The machine's own settings send its package managers there.
        let is_registry =
            || self.registries.widen(Opening::to_reach(host, port)) == Opening::Registries;
        if !address::is_private(ip) {
            Ok(())
        } else if self.loaded.store.own_ports().contains(&port) {
            Err("that port is parchin's own".into())
        } else if is_registry() || self.may_reach(&ip.to_string(), port) {
            Ok(())
        } else {
            self.refused(&ip.to_string(), port);
            Err("it resolves to a private address that is not itself open".into())
        }
    }

    /// Notes a refusal, and says whether the log has an allowed connection like this one already.
    fn is_repeat(&self, EgressDecision { host, port, refusal, .. }: &EgressDecision) -> bool {
        if refusal.is_some() && !self.may_reach(host, *port) {
            self.refused(host, *port);
        }
        refusal.is_none() && !lock(&self.logged).insert((host.clone(), *port))
    }

    fn refused(&self, host: &str, port: u16) {
        let wanted = self.registries.widen(Opening::to_reach(host, port));
        if wanted == Opening::Port(port) && self.loaded.store.own_ports().contains(&port) {
            self.commands.note(
                None,
                format!("port {port} is parchin's own, and the sandbox never reaches it"),
            );
        } else if !is_metadata(host) {
            self.commands.refuse(None, wanted);
        }
    }
}

/// A cloud's metadata service hands out the machine's credentials, and libraries try it unasked.
pub fn is_metadata(host: &str) -> bool {
    matches!(host.parse(), Ok(IpAddr::V4(ip)) if ip.is_link_local())
        || host.starts_with("metadata.google.")
}

impl Publisher for Access {
    fn allows(&self, port: u16) -> bool {
        let store = &self.loaded.store;
        let is_approved =
            store.read(|txn| txn.is_granted_to_anyone(&Opening::Port(port))).unwrap_or(true);
        self.caller.name == Caller::local().name
            && !is_approved
            && !self.relied_on.contains(&port)
            && !self.is_provider(&Opening::Port(port))
            && !store.own_ports().contains(&port)
            && !is_listed(&self.loaded.policy, "localhost", port)
    }

    fn changed(&self, published: &BTreeSet<u16>, withheld: &BTreeSet<u16>) {
        self.folder.set_ports(&(published | withheld));
        let before = std::mem::replace(&mut *lock(&self.withheld), withheld.clone());
        for port in withheld - &before {
            let note = format!(
                "port {port} answers only inside the sandbox, since on the machine it is taken or kept for another \
                 service, or the session has too many servers. Use another port if the user is to reach it"
            );
            self.commands.note(None, note);
        }
    }
}

/// The proxy that the user's variables name for `host`.
fn upstream(host: &str) -> Option<Upstream> {
    let variable =
        |name: &str| std::env::var(name).or_else(|_| std::env::var(name.to_uppercase())).ok();
    let url =
        url::Url::parse(&variable("https_proxy")?).ok().filter(|url| url.scheme() == "http")?;
    let is_excepted = |entry: &str| {
        let domain = entry.trim().trim_start_matches(['*', '.']);
        entry.trim() == "*"
            || host == domain
            || (!domain.is_empty() && host.ends_with(&format!(".{domain}")))
    };
    (!variable("no_proxy").unwrap_or_default().split(',').any(is_excepted)).then_some(())?;
    let login = url.password().map(|password| {
        let login: Vec<_> =
            percent_encoding::percent_decode_str(&format!("{}:{password}", url.username()))
                .collect();
        format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(login))
    });
    Some(Upstream {
        address: (url.host_str()?.into(), url.port_or_known_default()?),
        authorization: login,
    })
}
