//! The openings in a session's sandbox. A question is about one of these, and a yes opens nothing else.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::flow::Destination;
use crate::visible::excerpt;

/// Something that the sandbox withholds until a person says yes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Opening {
    /// A host's web ports, or the one port given.
    Site(String, Option<u16>),
    /// The package registries that the machine is set up to use.
    Registries,
    /// A port of the machine's own loopback interface.
    Port(u16),
    /// A file or folder outside the project, to read.
    Read(PathBuf),
    /// A folder outside the project, to read and write.
    Write(PathBuf),
    /// A secret file, for programs.
    SecretFile(PathBuf),
    /// A secret variable, for programs.
    Variable(String),
    /// A git remote of some other repository than the project's, to fetch from with the user's credentials.
    Remote(String),
    /// For one command: changing this file or folder, which other programs obey.
    Change(PathBuf),
    /// For one command: changing this file or folder, of which undo can keep no copy.
    Discard(PathBuf),
    /// For one command: a push.
    Push(Push),
    /// For one command: `gh` with these first words, with the user's credentials.
    Forge(Vec<String>),
    /// For one command: running outside the sandbox.
    Outside,
}

/// What a push may send.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Push {
    /// The remote's addresses, without credentials and with commas between them. `None` is any configured remote.
    pub url: Option<String>,
    /// The refs that it may change, each with the commit if that is known beforehand. `None` is any ref.
    pub refs: Option<Vec<(String, Option<String>)>>,
    /// Whether it may overwrite or delete what the remote has.
    pub destroys: bool,
    /// The remote, the branches and the commits, for the person.
    pub summary: String,
}

impl Opening {
    /// The opening that a connection needs. Every loopback address goes by `localhost`.
    pub fn to_reach(host: &str, port: u16) -> Self {
        let is_loopback = host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback());
        match port {
            _ if is_loopback || host.rsplit('.').next() == Some("localhost") => Self::Port(port),
            80 | 443 => Self::Site(host.into(), None),
            _ => Self::Site(host.into(), Some(port)),
        }
    }

    /// The site of a web page. The sandbox and the host's web fetch share it.
    pub fn site_of(page: &Destination) -> Option<Destination> {
        let url = page.url().filter(crate::address::is_web)?;
        let site = Self::to_reach(url.host_str()?, url.port_or_known_default()?);
        site.grant().filter(|_| matches!(site, Self::Site(..)))
    }

    /// The grant that keeps it open. One that is for a single command has none.
    pub fn grant(&self) -> Option<Destination> {
        let text = |path: &PathBuf| path.to_str().map(String::from);
        let (kind, value) = match self {
            Self::Site(host, None) => ("site", host.clone()),
            Self::Site(host, Some(port)) => ("site", format!("{host}:{port}")),
            Self::Registries => ("registries", "of this machine".into()),
            Self::Port(port) => ("port", port.to_string()),
            Self::Read(path) => ("read", text(path)?),
            Self::Write(path) => ("write", text(path)?),
            Self::SecretFile(path) => ("secret-file", text(path)?),
            Self::Variable(name) => ("variable", name.clone()),
            Self::Remote(url) => ("remote", url.clone()),
            Self::Change(_) | Self::Discard(_) | Self::Push(_) | Self::Forge(_) | Self::Outside => {
                return None;
            }
        };
        Some(Destination { kind: kind.into(), value })
    }

    /// The opening that a grant stands for, if it stands for one.
    pub fn granted_by(Destination { kind, value }: &Destination) -> Option<Self> {
        Some(match kind.as_str() {
            "site" => {
                match value.rsplit_once(':').and_then(|it| Some((it.0, it.1.parse().ok()?))) {
                    Some((host, port)) => Self::Site(host.into(), Some(port)),
                    None => Self::Site(value.clone(), None),
                }
            }
            "registries" => Self::Registries,
            "port" => Self::Port(value.parse().ok()?),
            "read" => Self::Read(value.into()),
            "write" => Self::Write(value.into()),
            "secret-file" => Self::SecretFile(value.into()),
            "variable" => Self::Variable(value.clone()),
            "remote" => Self::Remote(value.clone()),
            _ => return None,
        })
    }

    /// Whether `other` is open once this is.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Read(open) | Self::Write(open), Self::Read(path))
            | (Self::Write(open), Self::Write(path))
            | (Self::Discard(open), Self::Discard(path))
            | (Self::Change(open), Self::Change(path)) => path.starts_with(open),
            (Self::Forge(open), Self::Forge(words)) => words.starts_with(open),
            (Self::Push(open), Self::Push(push)) => open == push || open.covers(push),
            _ => self == other,
        }
    }
}

impl Push {
    /// Whether it may go to `url`.
    pub fn goes_to(&self, url: &str) -> bool {
        self.url.as_ref().is_none_or(|own| own.split(", ").any(|it| it == url))
    }

    fn covers(&self, other: &Self) -> bool {
        let has = |allowed: &[(String, Option<String>)], (name, tip): &(String, Option<String>)| {
            allowed.iter().any(|it| it.0 == *name && (it.1.is_none() || it.1 == *tip))
        };
        let refs_fit = match (&self.refs, &other.refs) {
            (None, _) => true,
            (Some(allowed), refs) => {
                refs.as_ref().is_some_and(|refs| refs.iter().all(|it| has(allowed, it)))
            }
        };
        other.url.as_ref().is_some_and(|url| self.url == other.url || self.goes_to(url))
            && refs_fit
            && (self.destroys || !other.destroys)
    }
}

/// What a command would do with it, as a verb phrase.
impl fmt::Display for Opening {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let path = |path: &PathBuf| crate::visible::line(&path.to_string_lossy()).into_owned();
        match self {
            Self::Site(host, None) => write!(f, "reach the site {host}"),
            Self::Site(host, Some(port)) => write!(f, "reach {host} on port {port}"),
            Self::Registries => f.write_str("reach the package registries"),
            Self::Port(port) => write!(f, "connect to port {port} of this machine"),
            Self::Read(it) => write!(f, "read {}, outside the project", path(it)),
            Self::Write(it) => write!(f, "write in {}, outside the project", path(it)),
            Self::SecretFile(it) => write!(f, "give programs the secrets in {}", path(it)),
            Self::Variable(name) => {
                write!(f, "give programs the secret variable {}", excerpt(name))
            }
            Self::Remote(url) => write!(f, "fetch from {} with your credentials", excerpt(url)),
            Self::Change(it) => {
                write!(f, "change {}, which other programs will obey later", path(it))
            }
            Self::Discard(it) => {
                write!(f, "change {} for good, since undo can keep no copy of it", path(it))
            }
            Self::Push(push) => write!(f, "push {}", push.summary),
            Self::Forge(words) => {
                write!(f, "run `gh {}` with your credentials", excerpt(&words.join(" ")))
            }
            Self::Outside => f.write_str("run outside the sandbox"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_leads_back_to_its_opening() {
        for opening in [
            Opening::to_reach("a.example", 443),
            Opening::to_reach("a.example", 5432),
            Opening::to_reach("127.0.0.2", 80),
            Opening::Registries,
            Opening::Write("/w/other".into()),
            Opening::SecretFile("/w/.env".into()),
        ] {
            assert_eq!(Opening::granted_by(&opening.grant().unwrap()), Some(opening));
        }
        assert_eq!(Opening::Outside.grant(), None);
    }

    #[test]
    fn an_opening_covers_no_more_than_it_says() {
        let push = |name: &str, tip: Option<&str>, destroys| {
            let refs = Some(vec![(name.into(), tip.map(String::from))]);
            Opening::Push(Push { url: Some("u".into()), refs, destroys, summary: String::new() })
        };
        let (read, write) =
            (|it: &str| Opening::Read(it.into()), |it: &str| Opening::Write(it.into()));
        for (open, wanted, is_covered) in [
            (write("/a"), read("/a/b"), true),
            (read("/a"), write("/a/b"), false),
            (read("/a"), read("/ab"), false),
            (push("main", None, false), push("main", Some("1"), false), true),
            (push("main", Some("1"), false), push("main", Some("2"), false), false),
            (push("main", None, false), push("other", Some("1"), false), false),
            (push("main", None, false), push("main", Some("1"), true), false),
        ] {
            assert_eq!(open.covers(&wanted), is_covered, "{open:?} {wanted:?}");
        }
    }
}
