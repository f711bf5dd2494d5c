//! Foresees what a `git push` command would send, so that a person can be asked before it runs.
//!
//! It uses no network, so the remote-tracking refs stand for the remote. Those and the objects are
//! the agent's, which makes a plan a forecast and no proof: the broker checks the real push again.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::address::without_credentials;
use super::outgoing::Outgoing;
use super::settings::{Settings, in_repository};
use super::{Push, Update, fail, is_ref_name, process};
use crate::{Git, Repository};

/// Options that do not change which refs are pushed.
const NEUTRAL: &str = "--set-upstream --quiet --verbose --progress --no-progress --porcelain \
    --verify --no-verify --atomic --no-atomic --thin --no-thin --dry-run --ipv4 --ipv6 --no-signed \
    --force-if-includes --no-force-if-includes --no-recurse-submodules --push-option";

/// What `git push ARGS` in `folder` would send, judged by the remote-tracking refs.
///
/// A source branch that does not exist yet gives its target with an empty tip. Tags have no
/// tracking refs, so `--tags` lists them all. The search for a secret is left to the real push if
/// it would read more than 8 MiB or take more than half a second.
///
/// # Errors
///
/// Gives the reason if that cannot be told, or if the remote is not a configured one.
pub fn plan_push(
    git: &Git,
    folder: &Path,
    args: &[String],
    is_secret_file: &dyn Fn(&Path) -> bool,
) -> io::Result<Push> {
    let options = Options::parse(args)?;
    let Some(repository) = Repository::find(&folder.canonicalize()?) else {
        return fail("the folder is not in a git repository");
    };
    let local = Local::read(git, &repository)?;
    let remote = options.remote.map_or_else(|| local.push_remote(), str::to_owned);
    let urls: Vec<_> =
        local.settings.push_urls(&remote)?.iter().map(|url| without_credentials(url)).collect();
    let tracking = local.under(&format!("refs/remotes/{remote}/"));
    let known: Vec<_> = tracking.map(|(_, tip)| tip.clone()).collect();
    let mut updates = Vec::new();
    for refspec in local.refspecs(&options, &remote)? {
        updates.extend(local.updates(&refspec, &options, &remote)?);
    }
    if options.follows_tags.unwrap_or_else(|| local.settings.is_on("push.followtags")) {
        updates.extend(local.following_tags(&updates)?);
    }
    let mut outgoing = Outgoing {
        git: &|| in_repository(git, &repository),
        updates: &updates,
        known: &known,
        is_secret_file: &|path| is_secret_file(&repository.work_tree.join(path)),
        max_bytes: 8 << 20,
        deadline: local.deadline,
    };
    let ids = outgoing.commits()?;
    let commits = outgoing.subjects(&ids)?;
    outgoing.deadline = Instant::now() + Duration::from_millis(500);
    let secret = outgoing.secret(&ids).unwrap_or_default();
    Ok(Push { remote, url: urls.join(", "), updates, commits, count: ids.len(), secret })
}

#[derive(Default)]
struct Options<'a> {
    remote: Option<&'a str>,
    refspecs: Vec<&'a str>,
    is_forced: bool,
    deletes: bool,
    has_all: bool,
    has_tags: bool,
    follows_tags: Option<bool>,
}

impl<'a> Options<'a> {
    fn parse(args: &'a [String]) -> io::Result<Self> {
        let (mut options, mut words, mut args) = (Self::default(), Vec::new(), args.iter());
        while let Some(arg) = args.next() {
            let (name, value) = arg.split_once('=').unwrap_or((arg, ""));
            match name {
                "--" => words.extend(args.by_ref().map(String::as_str)),
                "--force" | "--force-with-lease" => options.is_forced = true,
                "--delete" => options.deletes = true,
                "--all" | "--branches" => options.has_all = true,
                "--tags" => options.has_tags = true,
                "--follow-tags" => options.follows_tags = Some(true),
                "--no-follow-tags" => options.follows_tags = Some(false),
                "--repo" if !value.is_empty() => options.remote = Some(value),
                "--recurse-submodules" if ["no", "check"].contains(&value) => {}
                _ if arg == "-o" || arg == "--push-option" => drop(args.next()),
                _ if NEUTRAL.split(' ').any(|neutral| neutral == name)
                    || name.starts_with("-o") => {}
                _ if !arg.starts_with('-') => words.push(arg.as_str()),
                _ if arg[1..].chars().all(|letter| "ufdnqv46".contains(letter)) => {
                    options.is_forced |= arg.contains('f');
                    options.deletes |= arg.contains('d');
                }
                _ => return fail(format!("parchin cannot tell what a push with {name} sends")),
            }
        }
        if let [remote, refspecs @ ..] = &words[..] {
            (options.remote, options.refspecs) = (Some(*remote), refspecs.to_vec());
        }
        Ok(options)
    }
}

/// The state of the agent's repository.
struct Local<'a> {
    git: &'a Git,
    repository: &'a Repository,
    settings: Settings,
    /// The tip of each ref, by its full name.
    refs: BTreeMap<String, String>,
    /// The current branch, by its short name.
    branch: Option<String>,
    deadline: Instant,
}

impl<'a> Local<'a> {
    fn read(git: &'a Git, repository: &'a Repository) -> io::Result<Self> {
        // Through a link, the question would show the commits of some other repository.
        let objects = repository.common_dir.join("objects");
        let entries = [objects.read_dir(), objects.join("pack").read_dir()].into_iter().flatten();
        if objects.is_symlink()
            || entries.flatten().flatten().any(|entry| entry.path().is_symlink())
        {
            return fail("the repository's objects are behind a link");
        }
        let (settings, deadline) = (Settings::of(git, repository)?, process::in_seconds(3));
        let mut local =
            Self { git, repository, settings, refs: BTreeMap::new(), branch: None, deadline };
        local.refs = local.list(&["refs/"])?;
        let head = local.lines(&["symbolic-ref", "HEAD"]).unwrap_or_default();
        local.branch = head.concat().strip_prefix("refs/heads/").map(str::to_owned);
        Ok(local)
    }

    fn push_remote(&self) -> String {
        let remotes = self.settings.remotes();
        let only = remotes.first().filter(|_| remotes.len() == 1).map(|(name, _)| *name);
        let chosen = self.of_branch("pushremote").or(self.settings.get("remote.pushdefault"));
        chosen.or(self.of_branch("remote")).or(only).unwrap_or("origin").to_owned()
    }

    /// The refspecs that the command gives, or that the settings give in their place.
    fn refspecs(&self, options: &Options, remote: &str) -> io::Result<Vec<String>> {
        let (mut refspecs, mut words) = (Vec::new(), options.refspecs.iter());
        while let Some(&word) = words.next() {
            let tag = (word == "tag").then(|| words.next()).flatten();
            let word = tag.map_or_else(|| word.to_owned(), |tag| format!("refs/tags/{tag}"));
            refspecs.push(if options.deletes { format!(":{word}") } else { word });
        }
        refspecs.extend(options.has_all.then(|| "refs/heads/*:refs/heads/*".to_owned()));
        refspecs.extend(options.has_tags.then(|| "refs/tags/*:refs/tags/*".to_owned()));
        if self.settings.is_on(&format!("remote.{remote}.mirror")) {
            return fail("parchin cannot tell what a push to a mirror sends");
        }
        if refspecs.is_empty() {
            refspecs.extend(
                self.settings.all(&format!("remote.{remote}.push")).into_iter().map(str::to_owned),
            );
        }
        if refspecs.is_empty() {
            refspecs.push(match (self.settings.get("push.default"), &self.branch) {
                (Some("matching"), _) => ":".to_owned(),
                (Some("nothing"), _) | (_, None) => return fail("the push names no branch"),
                (_, Some(branch)) => format!("refs/heads/{branch}"),
            });
        }
        Ok(refspecs)
    }

    fn updates(&self, refspec: &str, options: &Options, remote: &str) -> io::Result<Vec<Update>> {
        let is_forced = options.is_forced || refspec.starts_with('+');
        let refspec = refspec.trim_start_matches('+');
        let (source, target) = refspec.rsplit_once(':').unwrap_or((refspec, ""));
        let tracked = |name: &str| {
            self.refs.get(&name.replacen("refs/heads/", &format!("refs/remotes/{remote}/"), 1))
        };
        let pattern = if refspec == ":" { "refs/heads/*" } else { source };
        if let Some((start, end)) = pattern.split_once('*') {
            let matches = self.under(start).filter_map(|(name, tip)| {
                let middle = name.strip_prefix(start)?.strip_suffix(end)?;
                let target =
                    if target.is_empty() { name.clone() } else { target.replacen('*', middle, 1) };
                let old = tracked(&target).filter(|_| target.starts_with("refs/heads/"));
                let is_sent = old.map_or(refspec != ":", |old| old != tip);
                is_sent.then(|| Update { target, tip: Some(tip.clone()), is_forced })
            });
            return Ok(matches.collect());
        }
        let name = match (source, &self.branch) {
            ("HEAD" | "@", Some(branch)) => format!("refs/heads/{branch}"),
            ("", _) => self.full_name(target),
            _ => self.full_name(source),
        };
        let tip = (!source.is_empty()).then(|| {
            let parsed = || self.lines(&["rev-parse", "--verify", "--end-of-options", source]);
            self.refs.get(&name).cloned().unwrap_or_else(|| parsed().unwrap_or_default().concat())
        });
        let target = match target {
            _ if source.is_empty() => name,
            "" if ["HEAD", "@"].contains(&source) && self.branch.is_none() => String::new(),
            "" if ["HEAD", "@"].contains(&source) => name,
            "" => self.default_target(name, remote),
            _ if target.starts_with("refs/") => target.to_owned(),
            _ if name.starts_with("refs/tags/") => format!("refs/tags/{target}"),
            _ => format!("refs/heads/{target}"),
        };
        if !is_ref_name(&target) {
            return fail(
                "parchin cannot tell which ref the push changes. Name it, as in HEAD:main.",
            );
        }
        Ok(vec![Update { target, tip, is_forced }])
    }

    /// Where the ref `name` goes when the command does not say.
    fn default_target(&self, name: String, remote: &str) -> String {
        let mapped =
            self.settings.all(&format!("remote.{remote}.push")).into_iter().find_map(|refspec| {
                let (source, target) = refspec.trim_start_matches('+').split_once(':')?;
                let Some((start, end)) = source.split_once('*') else {
                    return (source == name).then(|| target.to_owned());
                };
                Some(target.replacen('*', name.strip_prefix(start)?.strip_suffix(end)?, 1))
            });
        let upstream = || {
            matches!(self.settings.get("push.default")?, "upstream" | "tracking").then_some(())?;
            self.settings.get(&format!("branch.{}.merge", name.strip_prefix("refs/heads/")?))
        };
        mapped.or_else(|| upstream().map(str::to_owned)).unwrap_or(name)
    }

    /// The annotated tags in the history of `updates`. git sends those that the remote lacks.
    fn following_tags(&self, updates: &[Update]) -> io::Result<Vec<Update>> {
        let tips =
            updates.iter().filter_map(|update| update.tip.as_ref()).filter(|tip| !tip.is_empty());
        let merged: Vec<_> = tips.map(|tip| format!("--merged={tip}")).collect();
        if merged.is_empty() {
            return Ok(Vec::new());
        }
        let mut args: Vec<_> = merged.iter().map(String::as_str).collect();
        args.extend(["--format=%(if)%(tag)%(then)%(refname) %(objectname)%(end)", "refs/tags/"]);
        let tags = self
            .list(&args)?
            .into_iter()
            .filter(|(name, _)| updates.iter().all(|update| update.target != *name));
        Ok(tags.map(|(target, tip)| Update { target, tip: Some(tip), is_forced: false }).collect())
    }

    /// The ref that `name` abbreviates. One that does not exist yet is taken for a branch.
    fn full_name(&self, name: &str) -> String {
        let mut candidates =
            ["refs/", "refs/tags/"].into_iter().map(|prefix| format!("{prefix}{name}"));
        let prefix = if name.starts_with("refs/") { "" } else { "refs/heads/" };
        candidates
            .find(|full| self.refs.contains_key(full))
            .unwrap_or_else(|| format!("{prefix}{name}"))
    }

    fn of_branch(&self, key: &str) -> Option<&str> {
        self.settings.get(&format!("branch.{}.{key}", self.branch.as_ref()?))
    }

    fn under(&self, prefix: &str) -> impl Iterator<Item = (&String, &String)> + use<'_> {
        let prefix = prefix.to_owned();
        self.refs.iter().filter(move |(name, _)| name.starts_with(&prefix))
    }

    fn list(&self, args: &[&str]) -> io::Result<BTreeMap<String, String>> {
        let lines =
            self.lines(&[&["for-each-ref", "--format=%(refname) %(objectname)"], args].concat())?;
        let pairs = lines.iter().filter_map(|line| line.split_once(' '));
        Ok(pairs.map(|(name, tip)| (name.to_owned(), tip.to_owned())).collect())
    }

    fn lines(&self, args: &[&str]) -> io::Result<Vec<String>> {
        process::lines(in_repository(self.git, self.repository).args(args), "", self.deadline)
    }
}
