//! Decides how git outside reaches a remote: the URL, and the user's settings for the transport.
//!
//! Nothing else of the user's settings is carried over. A setting that names a path in the project
//! is left out, since the agent could replace the program or the file. So is a local remote there,
//! whose hooks would be the agent's.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::address::{Address, without_credentials};
use super::fail;
use super::settings::{Project, Settings};
use crate::Git;

/// The name of the remote in the mirror.
pub(super) const REMOTE: &str = "remote";

const SECTIONS: [&str; 5] = ["credential.", "http.", "protocol.", "ssh.", "fetch.fsck"];
const KEYS: [&str; 5] =
    ["core.askpass", "core.gitproxy", "core.sshcommand", "safe.directory", "transfer.fsckobjects"];
const REMOTE_KEYS: [&str; 4] = ["proxy", "proxyauthmethod", "receivepack", "uploadpack"];
/// The variables that name a program or a file for the transport.
const VARIABLES: [&str; 10] = [
    "GIT_ASKPASS",
    "GIT_SSH",
    "GIT_SSH_COMMAND",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
    "GIT_SSL_CERT",
    "GIT_SSL_KEY",
    "SSH_ASKPASS",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];

pub(super) struct Route {
    /// The URL without credentials.
    pub url: String,
    /// The settings for the mirror.
    pub settings: Vec<(String, String)>,
    /// The variables that point into the project.
    pub hidden: Vec<&'static str>,
    /// The settings that point into the project.
    pub dropped: Vec<String>,
    /// The credentials that the settings hold.
    pub credentials: Vec<String>,
}

impl Route {
    /// The route for a fetch, or for a push to the URL that git inside knows as `push_url`.
    pub fn to(
        git: &Git,
        project: &Project,
        remote: &str,
        push_url: Option<&String>,
    ) -> io::Result<Self> {
        let all = Settings::read(git, project)?;
        if all.get("extensions.objectformat").is_some_and(|format| format != "sha1")
            || all
                .0
                .iter()
                .any(|(key, _)| key.ends_with(".promisor") || key == "extensions.partialclone")
        {
            return fail(
                "a partial clone or a SHA-256 repository cannot reach its remote from the sandbox. \
                 Ask the user to run the command in their own terminal.",
            );
        }
        let url = match push_url {
            Some(wanted) => choose(all.push_urls(remote)?, wanted)?,
            None => all.fetch_url(remote)?,
        };
        let address = Address::of(&url);
        let home = variable(git, "HOME").unwrap_or_default().to_string_lossy().into_owned();
        let target = if address.is_local() {
            local_path(project, address.path, &home)?
        } else {
            url.clone()
        };
        let is_unsafe = |value: &str| points_into(project, value, &home);
        let is_hidden = |name: &&str| {
            variable(git, name).is_some_and(|value| is_unsafe(&value.to_string_lossy()))
        };
        let mut route = Self {
            url: without_credentials(&url),
            settings: vec![(format!("remote.{REMOTE}.url"), target)],
            hidden: VARIABLES.into_iter().filter(is_hidden).collect(),
            dropped: Vec::new(),
            credentials: credentials_in(&url),
        };
        for (key, value) in all.0 {
            let of_remote = key
                .strip_prefix(&format!("remote.{remote}."))
                .filter(|name| REMOTE_KEYS.contains(name));
            let key = match of_remote {
                Some(name) => format!("remote.{REMOTE}.{name}"),
                None if KEYS.contains(&&*key)
                    || SECTIONS.iter().any(|start| key.starts_with(start)) =>
                {
                    key
                }
                None => continue,
            };
            if key.ends_with(".extraheader") {
                route.credentials.extend(value.rsplit([' ', ':']).next().map(str::to_owned));
            } else if key.ends_with(".proxy") {
                route.credentials.extend(credentials_in(&value));
            } else if key != "safe.directory" && is_unsafe(&value) {
                // The middle of a key can be a URL with credentials.
                let (section, name) = (key.split('.').next(), key.rsplit('.').next());
                route.dropped.push([section, name].map(Option::unwrap_or_default).join("."));
                continue;
            }
            route.settings.push((key, value));
        }
        Ok(route)
    }
}

/// The value that the programs outside see for the variable `name`.
pub(super) fn variable(git: &Git, name: &str) -> Option<OsString> {
    let command = git.command();
    let set = command.get_envs().find(|(key, _)| *key == name);
    set.map_or_else(|| std::env::var_os(name), |(_, value)| value.map(OsString::from))
}

/// git starts the shim once for each of a remote's push URLs, and tells it which is meant.
fn choose(mut urls: Vec<String>, wanted: &str) -> io::Result<String> {
    if urls.len() > 1 {
        urls.retain(|url| without_credentials(url) == without_credentials(wanted));
    }
    urls.pop().map_or_else(
        || fail("that is not one of the remote's URLs. Push to the remote by its name."),
        Ok,
    )
}

fn local_path(project: &Project, path: &str, home: &str) -> io::Result<String> {
    let path =
        path.strip_prefix("~/").map_or_else(|| path.to_owned(), |rest| format!("{home}/{rest}"));
    // git tries these endings too.
    let resolve = |ending| {
        project.resolve_outside(Path::new(&format!("{}{ending}", path.trim_end_matches('/'))))
    };
    match ["", ".git", "/.git"].map(resolve) {
        [Some(resolved), Some(_), Some(_)] => Ok(resolved.to_string_lossy().into_owned()),
        _ => fail(
            "the remote is in a folder that the sandbox can write, so its hooks must not run \
             outside. Give git its path in place of its name, which keeps the command inside.",
        ),
    }
}

/// Whether a path or a command line names something in the project. A relative path does not,
/// because git runs in the mirror.
fn points_into(project: &Project, value: &str, home: &str) -> bool {
    let value =
        value.replace("${HOME}", home).replace("$HOME", home).replace("~/", &format!("{home}/"));
    let words = value.split(|c: char| c.is_whitespace() || "!\"'=;|&<>()`".contains(c));
    let mut paths = words.chain([value.as_str()]).filter(|word| word.starts_with('/'));
    paths.any(|path| project.resolve_outside(Path::new(path)).is_none())
        || project.roots().any(|root| value.contains(&format!("{}/", root.display())))
}

fn credentials_in(url: &str) -> Vec<String> {
    let Address { scheme, user, path, .. } = Address::of(url);
    let (name, password) = user.split_once(':').unwrap_or((user, ""));
    // Some forges take a token in place of the user's name.
    let token = if scheme.starts_with("http") && name.len() >= 16 { name } else { "" };
    let query = path.split_once('?').unwrap_or_default().1;
    [password, token, query].map(str::to_owned).into()
}
