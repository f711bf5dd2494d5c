//! What a question can be about, and the narrowest lines that allow each.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use parchin::Policy;
use parchin::sandbox::session::is_listed;
use parchin_core::coding::{Opening, may_be_obeyed};
use parchin_core::flow::Destination;
use parchin_core::policy::Approval;
use parchin_core::{GateId, address};
use url::Url;

use super::asked::Asked;
use super::edit::Line;

/// Sites, with all under them, at which any stranger can be sent data. No list of them is complete.
const SHARED: &str = "0x0.st amazonaws.com api.telegram.org azurewebsites.net bitbucket.org \
    blob.core.windows.net cloudfront.net codeberg.org discord.com docs.google.com drive.google.com \
    dropboxapi.com file.io github.com gitlab.com googleapis.com herokuapp.com huggingface.co netlify.app \
    ngrok-free.app ngrok.app ngrok.io pages.dev pastebin.com pipedream.net requestbin.com \
    script.google.com slack.com transfer.sh trycloudflare.com vercel.app webhook.site workers.dev";
/// On these, the first part of a path names an owner, and reading one owner's pages tells no other.
const BY_OWNER: &str = "bitbucket.org codeberg.org github.com gitlab.com huggingface.co";

/// One thing that questions were about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// A host for the sandbox, spelt as in `sandbox.network`.
    Network(String),
    Registries,
    /// The prefix of a command that runs in the sandbox.
    Command(String),
    /// Web pages of one site, for a tool.
    Pages(String),
    /// A file that a tool writes.
    File {
        tool: String,
        path: PathBuf,
    },
    /// Any other destination of a tool.
    Destination(Destination),
    /// Any other opening in the sandbox.
    Opening(Opening),
    /// A tool or a command that asks whatever has been granted.
    Other(String),
}

impl Topic {
    /// That of a grant which `gate` has offered.
    pub fn of_grant(grant: &Destination, gate: Option<GateId>) -> Self {
        match (gate == Some(GateId::Coding), site_of(grant), Opening::granted_by(grant)) {
            (true, Some(site), _) => Self::Network(site),
            (true, None, Some(Opening::Registries)) => Self::Registries,
            (true, None, Some(opening)) => Self::Opening(opening),
            (true, None, None) if grant.kind == "command" => Self::Command(grant.value.clone()),
            (false, Some(site), _) => Self::Pages(site),
            (_, None, _) => Self::Destination(grant.clone()),
        }
    }

    /// The lines that allow it, or the reason why there should be none.
    pub fn lines(&self, asked: &Asked, policy: &Policy) -> Result<Vec<Line>> {
        let allow = |kind: &str, value: &str| {
            let is_exact = !value.contains(['*', '?', '[', '{', '\\']) && !value.starts_with('~');
            ensure!(
                is_exact && parchin_core::visible::line(value) == value,
                "no pattern covers exactly that"
            );
            Ok(Line::Allow { kind: kind.into(), value: value.into() })
        };
        let shared = "any stranger can be sent data there";
        Ok(match self {
            Self::Network(site) => {
                ensure!(!is_among(SHARED, site), shared);
                ensure!(!site.contains('*'), "no pattern covers exactly that");
                vec![Line::Network(site.clone())]
            }
            Self::Registries => {
                ensure!(
                    !asked.registries.is_empty(),
                    "the log does not show which of them were reached"
                );
                asked.registries.iter().cloned().map(Line::Network).collect()
            }
            Self::Command(prefix) => vec![allow("command", prefix)?],
            Self::Pages(site) => {
                let folder = asked
                    .pages
                    .get(site)
                    .map(common_path)
                    .context("the log does not have the pages")?;
                let has_owner =
                    !folder.is_empty() && BY_OWNER.split_whitespace().any(|it| it == site);
                ensure!(!is_among(SHARED, site) || has_owner, shared);
                vec![allow("url", &format!("{site}{folder}"))?]
            }
            Self::File { tool, path } => {
                vec![allow("path", &in_project(path, policy)?)?, Line::Unvouched(tool.clone())]
            }
            Self::Destination(Destination { kind, value }) => match kind.as_str() {
                "path" => vec![allow(kind, &in_project(value.as_ref(), policy)?)?],
                "tool" | "command" | "outside" | "url" => {
                    bail!("a line would allow far more than was asked about")
                }
                _ => vec![allow(kind, value)?],
            },
            Self::Opening(Opening::Read(_) | Opening::Write(_)) => {
                bail!(
                    "no policy line is as narrow as the opening; answer with `parchin approve --remember`"
                )
            }
            Self::Opening(_) => bail!("it hands over secrets or credentials"),
            Self::Other(_) => bail!("it cannot be allowed safely without seeing each call"),
        })
    }

    /// Whether `policy` asks about it no more.
    pub fn is_allowed(&self, policy: &Policy, asked: &Asked) -> bool {
        let allows = |kind: &str, value: &str| {
            policy.flow.allows(&Destination { kind: kind.into(), value: value.into() })
        };
        let reaches = |site: &String| {
            let with_port =
                site.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
            let (host, port) = with_port.unwrap_or((site, 443));
            is_listed(policy, host, port)
        };
        match self {
            Self::Network(site) => reaches(site),
            Self::Registries => {
                !asked.registries.is_empty() && asked.registries.iter().all(reaches)
            }
            Self::Command(prefix) => allows("command", prefix),
            Self::Pages(site) => {
                asked.pages.get(site).is_some_and(|all| all.iter().all(|it| allows("url", it)))
            }
            Self::File { tool, path } => match policy.tool(tool).and_then(|it| it.approval) {
                Some(Approval::Never) => true,
                Some(Approval::Unvouched) => allows("path", &path.to_string_lossy()),
                Some(Approval::Always) | None => false,
            },
            Self::Destination(destination) => policy.flow.allows(destination),
            Self::Opening(_) | Self::Other(_) => false,
        }
    }

    /// Whether allowing this would allow some of `other`, or would reach the same site.
    pub fn overlaps(&self, other: &Self, asked: &Asked) -> bool {
        let path = |topic: &Self| match topic {
            Self::File { path, .. } => Some(path.clone()),
            Self::Destination(it) if it.kind == "path" => Some(it.value.clone().into()),
            _ => None,
        };
        match (self, other) {
            (Self::Network(own) | Self::Pages(own), Self::Network(site) | Self::Pages(site)) => {
                own == site
            }
            (Self::Registries, Self::Network(site) | Self::Pages(site)) => {
                asked.registries.contains(site)
            }
            _ => {
                self == other
                    || path(self).zip(path(other)).is_some_and(|(own, it)| it.starts_with(own))
            }
        }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Network(site) => write!(f, "connect to {site}"),
            Self::Registries => Opening::Registries.fmt(f),
            Self::Command(words) | Self::Other(words) => write!(f, "run `{words}`"),
            Self::Pages(site) => write!(f, "open pages of {site}"),
            Self::File { tool, path } => write!(f, "write {} with {tool}", path.display()),
            Self::Destination(destination) => write!(f, "reach the {destination}"),
            Self::Opening(opening) => opening.fmt(f),
        }
    }
}

/// The host that a grant leads to, with its port unless that is the web's.
pub fn site_of(grant: &Destination) -> Option<String> {
    match grant.kind.as_str() {
        "site" => Some(grant.value.clone()),
        "port" => Some(format!("localhost:{}", grant.value)),
        "url" => {
            let url = Url::parse(&grant.value).ok().filter(address::is_web)?;
            let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
            Some(format!("{}{port}", url.host_str()?))
        }
        _ => None,
    }
}

fn is_among(sites: &str, site: &str) -> bool {
    let host = site.split(':').next().unwrap_or(site);
    sites
        .split_whitespace()
        .any(|it| host.strip_suffix(it).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')))
}

/// The longest path that all `pages` are at or under, such as `/a/b`. Empty if that is the site's root.
fn common_path(pages: &BTreeSet<String>) -> String {
    let parts = |url: Url| {
        url.path().split('/').skip(1).take_while(|it| !it.is_empty()).map(String::from).collect()
    };
    let paths = pages.iter().filter_map(|it| Url::parse(it).ok()).map(parts);
    let common = paths.reduce(|all: Vec<String>, next| {
        all.into_iter().zip(next).take_while(|(own, other)| own == other).map(|it| it.0).collect()
    });
    common.into_iter().flatten().map(|part| format!("/{part}")).collect()
}

/// `path` from the policy's folder, if it is an ordinary file there.
fn in_project(path: &std::path::Path, policy: &Policy) -> Result<String> {
    let inside =
        path.strip_prefix(&policy.folders.policy).ok().context("it is outside the project")?;
    ensure!(!path.is_dir(), "it is a whole folder");
    let is_special = |it: &std::path::Path| {
        may_be_obeyed(it)
            || it.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    ensure!(!inside.ancestors().any(is_special), "other programs may obey that file");
    Ok(inside.to_string_lossy().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_share_only_whole_parts_of_a_path() {
        let common = |paths: &[&str]| {
            common_path(&paths.iter().map(|it| format!("https://a.example{it}")).collect())
        };
        assert_eq!(common(&["/docs/v1/a", "/docs/v1/b?q=1"]), "/docs/v1");
        assert_eq!(common(&["/docs/a", "/docs2/a"]), "");
        assert_eq!(common(&["/docs/a"]), "/docs/a");
    }

    #[test]
    fn a_shared_site_is_known_under_any_name_and_port() {
        for (site, expected) in
            [("github.com", true), ("b.s3.amazonaws.com:8443", true), ("notgithub.com", false)]
        {
            assert_eq!(is_among(SHARED, site), expected, "{site}");
        }
    }
}
