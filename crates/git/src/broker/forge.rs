//! Judges a `gh` command by its words and the repository's remotes.
//!
//! A command is a read only if it cannot change anything and all that it names is this repository.
//! One that names a host with no remote is refused, since `gh` could send a token there.

use super::address::Address;
use super::forge_words::Words;
use super::settings::Settings;
use crate::{Git, Repository};

/// What a `gh` command would do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Forge {
    /// It reads this repository, or prints help or the state of the login.
    Read,
    /// It changes something or reads elsewhere, and needs a person's yes.
    Other,
    /// It never runs. The sentence says why, and what to do in its place.
    Refused(String),
}

impl Forge {
    /// Judges `gh ARGS`, run in `repository`. It starts git once, to read the remotes.
    pub fn of(git: &Git, args: &[String], repository: Option<&Repository>) -> Self {
        let words = match Words::parse(args) {
            Ok(words) => words,
            Err(reason) => return Self::Refused(reason),
        };
        match repository.map(|repository| Settings::of(git, repository)) {
            Some(Ok(settings)) => Self::judge(&words, &settings),
            Some(Err(error)) => Self::Refused(error.to_string()),
            None => Self::judge(&words, &Settings(Vec::new())),
        }
    }

    pub(super) fn judge(words: &Words, settings: &Settings) -> Self {
        if words.is_help {
            return Self::Read;
        }
        if words.values("jq").any(reads_variables) {
            return Self::Refused(
                "--jq cannot use `env` or `$ENV`, which hold the user's \
                 token. Pipe the output to jq."
                    .to_owned(),
            );
        }
        // gh hands these to git, which would take one for an option such as `--output`.
        let mut branches = words.values("base").chain(words.values("head"));
        if branches.any(|branch| branch.split(':').any(|part| part.starts_with('-'))) {
            return Self::Refused("a branch's name cannot start with a dash.".to_owned());
        }
        let places = places(words);
        let hosts = settings.hosts();
        let is_known = |host: &str| {
            ["", "github.com"].contains(&host) || hosts.iter().any(|known| known == host)
        };
        if !places.iter().all(|place| is_known(&place.host)) {
            return Self::Refused(
                "gh can reach only github.com and the hosts of this repository's remotes, \
                 because it would send the user's token along. Ask the user to run the \
                 command in their own terminal."
                    .to_owned(),
            );
        }
        let remotes = settings.remotes();
        let addresses =
            remotes.iter().map(|(_, url)| Address::of(url)).filter(|address| !address.is_local());
        let own: Vec<_> =
            addresses.map(|address| (address.host.to_lowercase(), address.repository())).collect();
        let is_own = |place: &Place| {
            own.iter().any(|(host, name)| {
                (place.host.is_empty() || place.host == *host)
                    && place.name.as_ref().is_none_or(|named| named == name)
            })
        };
        let is_here = !own.is_empty() && places.iter().all(is_own) && !reaches_further(words);
        if words.command == "auth status" || (words.is_reading && is_here) {
            Self::Read
        } else {
            Self::Other
        }
    }
}

/// A host or a repository that a command names, in lower case.
struct Place {
    /// Empty for the default host.
    host: String,
    /// `owner/name`. It is `None` if gh takes that from the remotes.
    name: Option<String>,
}

impl Place {
    /// Reads a URL, `HOST/OWNER/NAME` or `OWNER/NAME`.
    fn of(text: &str) -> Self {
        let mut address = Address::of(text);
        if address.is_local() && text.matches('/').count() > 1 {
            (address.host, address.path) = text.split_once('/').unwrap_or_default();
        }
        // gh's parser of URLs ends the host at these, where ours would take it for a user's name.
        let host =
            if address.user.contains(['#', '?', '\\']) { address.user } else { address.host };
        Self { host: host.to_lowercase(), name: Some(address.repository()) }
    }

    /// Reads the path or the URL that `gh api` is given.
    fn of_endpoint(endpoint: &str) -> Self {
        let (mut host, mut path) = (String::new(), endpoint);
        if endpoint.contains("://") {
            host = Self::of(endpoint).host.replace("api.github.com", "github.com");
            if !endpoint.starts_with("https://") {
                // The token would travel in the clear, so this counts as an unknown host.
                host.insert_str(0, "http://");
            }
            path = Address::of(endpoint).path;
            path = path.strip_prefix("/api/v3").unwrap_or(path);
        }
        let path = path.split('?').next().unwrap_or_default().to_lowercase();
        let name = match path.trim_start_matches('/').split('/').collect::<Vec<_>>()[..] {
            ["repos", "{owner}" | ":owner", "{repo}" | ":repo", ..] => None,
            ["repos", owner, name, ..] => Some(format!("{owner}/{name}")),
            _ => Some(String::new()),
        };
        Self { host, name }
    }
}

fn places(words: &Words) -> Vec<Place> {
    let repositories = words
        .values("repo")
        .chain(words.values("template").filter(|_| words.command == "repo create"));
    let mut places: Vec<_> = repositories.map(Place::of).collect();
    places.extend(
        words.values("hostname").map(|host| Place { host: host.to_lowercase(), name: None }),
    );
    let command = words.command.as_str();
    for argument in words.values("") {
        let is_repository =
            command.starts_with("repo ") || ["label clone", "issue transfer"].contains(&command);
        if command == "api" {
            places.push(Place::of_endpoint(argument));
        } else if let Some((name, _)) =
            argument.split_once('#').filter(|(name, _)| words.is_reading && name.contains('/'))
        {
            places.push(Place::of(name));
        } else if is_repository || (argument.contains("://") && command != "search") {
            places.push(Place::of(argument));
        }
    }
    places
}

/// Whether a command that reads is made to write, or to look beyond the repository that it names.
fn reaches_further(words: &Words) -> bool {
    let is_plain_header = |header: &str| {
        ["accept:", "x-github-api-version:"]
            .iter()
            .any(|name| header.to_lowercase().starts_with(name))
    };
    let sent = words.words.iter().filter(|word| !["jq", "template"].contains(&&*word.option));
    let mut sent = sent.filter_map(|word| word.value.as_deref()).map(str::to_lowercase);
    let leaves = |value: String| {
        let path = value.replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
        path.split(['/', '\\', '?', '#']).any(|part| part == "..")
            || ["repo:", "org:", "user:", "owner:"]
                .iter()
                .any(|scope| words.command != "api" && value.contains(scope))
    };
    ["field", "raw-field", "input"].into_iter().any(|option| words.has(option))
        || words.values("method").any(|method| !method.eq_ignore_ascii_case("GET"))
        || !words.values("header").all(is_plain_header)
        || sent.any(leaves)
}

/// Whether a jq program has `env` or `$ENV`, other than as the name of a field.
fn reads_variables(program: &str) -> bool {
    let is_name = |c: char| c.is_ascii_alphabetic() || c == '_';
    ["env", "ENV"].into_iter().flat_map(|word| program.match_indices(word)).any(|(at, word)| {
        let (before, after) = (&program[..at], &program[at + word.len()..]);
        let is_field = before.ends_with('.') && !before.ends_with("..");
        !is_field && !before.ends_with(is_name) && !after.starts_with(is_name)
    })
}
