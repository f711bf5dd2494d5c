//! Makes the global git settings for the sandbox, from the user's own.
//!
//! A masked file has a stand-in mounted over it, of the same size and time. Three things keep git
//! from noticing. It compares only size and time. When it does read the file, a clean filter gives
//! it the index's own blob. An untracked one is ignored, and if it is added by force the filter
//! fails. Nothing is written into the repository, so git outside is unaffected.
//!
//! A repository's own `core.attributesFile`, or its own `filter` attribute for the file, overrides
//! the filter. A branch on which the masked file differs cannot be checked out.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::among;
use super::credentials::{SWITCHED_OFF, visible};
use super::place::Place;
use super::settings::{self, Setting};
use crate::files::{self, MAX_SETTINGS};
use crate::{Error, Git, Repository, program};

/// Sections that are resolved here, or that need what the sandbox does not have.
const DROPPED_SECTIONS: &str = "include includeif gpg sendemail imap maintenance safe trace2";
/// A template's hooks would be refused, and the sandbox has a proxy of its own.
const DROPPED_KEYS: &str = "user.signingkey core.sshcommand core.gitproxy init.templatedir \
    http.proxy http.*.proxy https.proxy log.showsignature merge.verifysignatures";

/// The files for the sandbox's git, as names and contents. They will be in `folder` inside, and
/// `GIT_CONFIG_GLOBAL` is to point at the one named `config`. `masked` paths must be canonical.
pub fn inside_settings(
    git: &Git,
    repository: Option<&Repository>,
    masked: &[PathBuf],
    folder: &Path,
) -> Result<Vec<(String, Vec<u8>)>, Error> {
    let users = global_settings(git, repository)?;
    let ignore = users_file(git, repository, &users, "core.excludesfile", "ignore");
    let attributes = users_file(git, repository, &users, "core.attributesfile", "attributes");
    let path_of = |name: &str| folder.join(name).as_os_str().as_bytes().to_vec();

    let mut config: Vec<_> =
        users.iter().filter(|it| works_inside(it)).filter_map(visible).collect();
    let off = SWITCHED_OFF.split(' ').chain(["gc.autodetach", "maintenance.autodetach"]);
    config.extend(off.map(|key| Setting::new(key, "false")));
    config.extend([
        Setting::new("safe.directory", "*"),
        Setting::new("core.excludesfile", path_of("ignore")),
        Setting::new("core.attributesfile", path_of("attributes")),
    ]);

    // Each repository gets its own rules, so a `.env` in any other one is an ordinary file.
    let mut made = Vec::new();
    for (number, (git_dir, paths)) in by_git_dir(masked).into_iter().enumerate() {
        let [masks, own_ignore, own_attributes] =
            ["masks", "ignore", "attributes"].map(|name| format!("{name}-{number}"));
        let condition = [b"includeif.gitdir:", &pattern(&git_dir)[..], b".path"].concat();
        config.push(Setting::new(condition, path_of(&masks)));
        let settings = [
            Setting::new("core.checkstat", "minimal"),
            Setting::new("core.trustctime", "false"),
            Setting::new("core.excludesfile", path_of(&own_ignore)),
            Setting::new("core.attributesfile", path_of(&own_attributes)),
            Setting::new("filter.parchin-masked.clean", CLEAN),
            Setting::new("filter.parchin-masked.smudge", "cat"),
            Setting::new("filter.parchin-masked.required", "true"),
        ];
        let (mut ignore, mut attributes) = (ignore.clone(), attributes.clone());
        for path in paths {
            let pattern = [b"/", &pattern(path)[..]].concat();
            ignore.extend([b"\n", &pattern[..], b"\n"].concat());
            attributes.extend([b"\n", &c_quoted(&pattern)[..], ATTRIBUTES].concat());
        }
        let settings = settings::render(&settings);
        made.extend([(masks, settings), (own_ignore, ignore), (own_attributes, attributes)]);
    }
    made.extend([("ignore".to_owned(), ignore), ("attributes".to_owned(), attributes)]);
    made.insert(0, ("config".to_owned(), settings::render(&config)));
    Ok(made)
}

const ATTRIBUTES: &[u8] = b" filter=parchin-masked -text -ident\n";
const CLEAN: &str = "git cat-file blob :0:%f 2>/dev/null || \
    { echo parchin: %f holds secrets and is masked here, so leave it out of git. >&2; exit 1; }";

/// The user's global settings, with the includes that hold for `repository`.
fn global_settings(git: &Git, repository: Option<&Repository>) -> Result<Vec<Setting>, Error> {
    let list = |git_dir: Option<&Path>| {
        let mut command = git.command();
        command.envs(git_dir.map(|git_dir| ("GIT_DIR", git_dir)));
        program::output(command.args(["config", "--includes", "--show-scope", "-z", "--list"]), b"")
    };
    // A repository with broken settings should not keep the sandbox from starting.
    let listed = match list(repository.map(|repository| repository.git_dir.as_path())) {
        Ok(Some(listed)) => listed,
        _ => list(None)?.ok_or_else(|| Error::Settings("~/.gitconfig".into()))?,
    };
    let records: Vec<_> = listed.split(|byte| *byte == 0).collect();
    let global = records.chunks_exact(2).filter(|pair| pair[0] == b"global");
    Ok(global.map(|pair| Setting::from_record(pair[1])).collect())
}

fn works_inside(setting: &Setting) -> bool {
    // There is no ssh key inside, so a public https URL must stay as it is.
    let leaves_https = setting.section == "url"
        && setting.value.starts_with(b"http")
        && !setting.subsection.as_deref().unwrap_or_default().starts_with(b"http");
    !leaves_https
        && !among(DROPPED_SECTIONS, &setting.section)
        && !among(DROPPED_KEYS, &setting.pattern())
}

/// The content of the user's file that `key` names, or of git's `default` for it.
fn users_file(
    git: &Git,
    repository: Option<&Repository>,
    settings: &[Setting],
    key: &str,
    default: &str,
) -> Vec<u8> {
    let work_tree = repository.map(|repository| repository.work_tree.as_path());
    let path = match settings.iter().rfind(|setting| setting.pattern() == key) {
        Some(setting) => setting.path(git, work_tree.unwrap_or(Path::new("/"))),
        None => git.user_folder().map(|folder| folder.join(default)),
    };
    let content = path.map(|path| {
        if work_tree.is_some_and(|tree| path.starts_with(tree)) {
            // The agent could have made it a link to a secret.
            Place::open(&path)?.read()
        } else {
            files::read(&path.canonicalize()?, MAX_SETTINGS)
        }
    });
    // git too goes on without such a file.
    content.and_then(Result::ok).unwrap_or_default()
}

/// The masked files by git dir, each relative to its work tree. A file outside any repository is
/// listed for every folder above it, where `git init` may yet make one.
fn by_git_dir(masked: &[PathBuf]) -> BTreeMap<PathBuf, Vec<&Path>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for path in masked {
        let mut add = |git_dir: PathBuf, work_tree: &Path| {
            groups.entry(git_dir).or_default().extend(path.strip_prefix(work_tree));
        };
        match path.parent().and_then(Repository::find) {
            Some(repository) => add(repository.git_dir, &repository.work_tree),
            None => path.ancestors().skip(1).for_each(|folder| add(folder.join(".git"), folder)),
        }
    }
    groups
}

/// A pattern that matches `path`. A line end cannot be written in one, so `?` stands for it.
fn pattern(path: &Path) -> Vec<u8> {
    let escaped = path.as_os_str().as_bytes().iter().flat_map(|byte| match byte {
        b'\n' | b'\r' => vec![b'?'],
        b'*' | b'?' | b'[' | b'\\' | b' ' => vec![b'\\', *byte],
        _ => vec![*byte],
    });
    escaped.collect()
}

/// `pattern` as one word of an attributes file.
fn c_quoted(pattern: &[u8]) -> Vec<u8> {
    let escaped = pattern.iter().flat_map(|byte| match byte {
        b'"' | b'\\' => vec![b'\\', *byte],
        _ => vec![*byte],
    });
    [b'"'].into_iter().chain(escaped).chain([b'"']).collect()
}
