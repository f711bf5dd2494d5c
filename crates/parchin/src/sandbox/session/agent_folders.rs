//! What a whole agent needs of the machine: its own program, and folders for its settings and its state.
//!
//! The folders that bear its name in the home folder are replaced by ones that parchin keeps for the project. They
//! start with copies of the user's settings, less the credentials. Nothing is ever copied back, so what the agent
//! writes there is not obeyed outside.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use cap_std::fs::Dir;
use parchin_core::Policy;
use parchin_core::coding::Places;
use parchin_sandbox::lasting::{Mount, Mounts, in_root};
use parchin_sandbox::toolchains;
use parchin_text::secrets;
use parchin_text::settings::{MASK, is_secret_variable};
use regex::{Captures, Regex};

use super::covers::read_plain;
use crate::Store;
use crate::sandbox::{Error, Result};

/// Where programs keep a folder under their own name: the variable that moves the place, the place in the home
/// folder, and whether it holds settings. The others hold past conversations and sign-ins, and start empty.
const PLACES: [(&str, &str, bool); 4] = [
    ("XDG_CONFIG_HOME", ".config", true),
    ("XDG_DATA_HOME", ".local/share", false),
    ("XDG_STATE_HOME", ".local/state", false),
    ("XDG_CACHE_HOME", ".cache", false),
];
/// The libraries of agents that keep state under a name of their own.
const LIBRARIES: [(&str, &str); 1] = [("opencode", "opentui")];
/// Names, or their beginnings, under which agents keep programs, logs and other projects' conversations.
const NOT_SETTINGS: &str = "archived_ backups bin cache debug file-history history log node_modules \
    paste-cache projects session shell-snapshots shell_snapshots tasks tmp todos";
/// Parts of the names of files that hold a sign-in.
const SIGN_INS: [&str; 5] = ["account", "auth", "cred", "secret", "token"];
const MAX_FILES: usize = 2_000;
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The program and the folders of one agent, in one project.
pub(super) struct AgentFolders {
    /// The program's name, without its folder and its extension.
    pub name: String,
    pub program: PathBuf,
    /// Where the folders are kept.
    store: PathBuf,
    state: PathBuf,
}

impl AgentFolders {
    /// Finds the program that a shell would run for `word`.
    pub fn of(word: &str, project: &Path, store: &Store) -> Result<Self> {
        let is_program = |it: &PathBuf| {
            it.is_file() && rustix::fs::access(it, rustix::fs::Access::EXEC_OK).is_ok()
        };
        let candidates: Vec<_> = match word.contains('/') {
            true => vec![word.into()],
            false => env::split_paths(&env::var_os("PATH").unwrap_or_default())
                .map(|it| it.join(word))
                .collect(),
        };
        let program = candidates.into_iter().find(is_program).ok_or_else(|| {
            Error::Refused(format!("there is no program `{word}`; install it, or give its path"))
        })?;
        let program = std::path::absolute(program)?;
        let folder = program.parent().unwrap_or(&program).canonicalize()?;
        let program = folder.join(program.file_name().unwrap_or_default());
        let stem = program.file_stem().unwrap_or_default().to_string_lossy();
        let name = stem.trim_start_matches('.').to_owned();
        let mut key = blake3::Hasher::new();
        key.update(project.as_os_str().as_encoded_bytes());
        let state = store.home().to_owned();
        let store = state.join("agents").join(&key.finalize().to_hex()[..16]).join(&name);
        Ok(Self { name, program, store, state })
    }

    /// Adds its program to what the sandbox shows, and its folders to those that it may write.
    pub fn add_to(&self, places: &mut Places) {
        let real = self.program.canonicalize().unwrap_or_else(|_| self.program.clone());
        // A link has to stay one, since a script finds its modules from where it really is.
        let folder = self.program.parent().filter(|it| real != self.program && places.can_open(it));
        let needed = toolchains::installation(&real).into_iter().chain(folder.map(PathBuf::from));
        places.shown.extend(needed.filter(|it| !toolchains::is_system(it)));
        let folders: Vec<_> = self.folders(places).into_iter().map(|it| it.0).collect();
        places.caches.extend(folders);
    }

    /// Mounts its folders, with the user's settings in them. `root` is the sandbox's root folder, on the host.
    pub fn mount(
        &self,
        mounts: &mut Mounts,
        places: &Places,
        policy: &Policy,
        root: &Path,
    ) -> io::Result<()> {
        for (place, has_settings) in self.folders(places) {
            // A cache may be there already, or above it.
            let above = place.ancestors().find_map(|folder| mounts.get(folder));
            if matches!(above, Some(Mount::Private(_) | Mount::Layered { .. })) {
                continue;
            }
            let name = blake3::hash(place.as_os_str().as_encoded_bytes()).to_hex();
            let folder = self.store.join(&name[..16]);
            parchin_sandbox::private_folder(&folder).map_err(io::Error::other)?;
            if has_settings && place.is_dir() {
                copy_settings(&place, &folder, policy)?;
            }
            mounts.insert(place, Mount::Private(folder));
        }
        // Such as `~/.aider.conf.yml`. These stay read-only.
        let start = format!(".{}.", self.name);
        for entry in places.home.iter().flat_map(fs::read_dir).flatten().flatten() {
            let (file, name) = (entry.path(), entry.file_name());
            let is_its =
                name.to_str().is_some_and(|it| it.starts_with(&start) && !it.contains("history"));
            if let Some(text) = is_its.then(|| without_secrets(&file, policy)).flatten() {
                let copy = in_root(root, &file);
                copy.parent().map_or(Ok(()), fs::create_dir_all)?;
                fs::write(copy, text)?;
            }
        }
        Ok(())
    }

    /// Its folders, each with whether it holds settings.
    fn folders(&self, places: &Places) -> Vec<(PathBuf, bool)> {
        let Some(home) = places.home.as_ref().filter(|_| !self.name.is_empty()) else {
            return Vec::new();
        };
        let libraries = LIBRARIES.iter().filter(|it| it.0 == self.name).map(|it| it.1);
        let usual = libraries.chain([self.name.as_str()]).flat_map(|name| {
            PLACES.map(|(variable, usual, has_settings)| {
                let named = env::var_os(variable).map(PathBuf::from).filter(|it| it.is_absolute());
                (named.unwrap_or_else(|| home.join(usual)).join(name), has_settings)
            })
        });
        let all = [(home.join(format!(".{}", self.name)), true)].into_iter().chain(usual);
        // A folder above a mount could be renamed, which would move that mount out of the trap's sight.
        let is_apart = |place: &PathBuf| {
            let mut others = places.trees().chain([&self.state]);
            !others.any(|it| it.starts_with(place) || place.starts_with(it)) && !place.is_file()
        };
        all.filter(|(place, _)| is_apart(place)).collect()
    }
}

/// Copies the settings in `from` that are newer than their copies in `to`.
fn copy_settings(from: &Path, to: &Path, policy: &Policy) -> io::Result<()> {
    let is_setting = |entry: &ignore::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_other = NOT_SETTINGS.split_whitespace().any(|it| name.starts_with(it));
        !(entry.depth() == 1 && is_other) && name != "node_modules" && name != ".git"
    };
    let mut walk = ignore::WalkBuilder::new(from);
    walk.standard_filters(false).follow_links(true).max_depth(Some(5)).filter_entry(is_setting);
    // The agent may have left links in there, and this keeps them from leading out.
    let to = Dir::open_ambient_dir(to, cap_std::ambient_authority())?;
    for entry in walk.build().flatten().filter(|it| it.path().is_file()).take(MAX_FILES) {
        let (file, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
        let rest = file.strip_prefix(from).unwrap_or(file);
        let copied = to.symlink_metadata(rest).and_then(|it| it.modified()).map(|it| it.into_std());
        if copied.ok() >= metadata.modified().ok() {
            continue;
        }
        let Some(text) = without_secrets(file, policy) else { continue };
        let write = || {
            to.create_dir_all(rest.parent().unwrap_or(rest))?;
            let _ = to.remove_file(rest);
            let mut new = cap_std::fs::OpenOptions::new();
            let mut copy = to.open_with(rest, new.write(true).create_new(true))?.into_std();
            copy.write_all(text.as_bytes())?;
            copy.set_permissions(metadata.permissions())
        };
        // Whatever the agent has put in the way only keeps the setting from itself.
        let _ = write();
    }
    Ok(())
}

/// The text of a settings file with its secrets masked. `None` if it is secret as a whole, or is not text.
fn without_secrets(file: &Path, policy: &Policy) -> Option<String> {
    let real = file.canonicalize().ok()?;
    let name = file.file_name()?.to_string_lossy().to_lowercase();
    let is_sign_in = SIGN_INS.iter().any(|it| name.contains(it)) && !name.ends_with(".md");
    if is_sign_in || policy.is_secret(file) || policy.is_secret(&real) {
        return None;
    }
    Some(mask(&String::from_utf8(read_plain(&real, MAX_FILE_BYTES).ok()?).ok()?))
}

/// Masks the values in JSON, TOML or YAML that are secret by their name or their look, and keeps the syntax.
fn mask(text: &str) -> String {
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        let value = r#"(?:"((?:[^"\\\n]|\\.)*)"|'([^'\n]*)'|([^\s"'\[{#|>][^\s,"']*)$)"#;
        Regex::new(&format!(r#"(?m)([\w.-]+)["']?[ \t]*[:=][ \t]*{value}"#)).expect("it is tested")
    });
    let masked = SETTING.replace_all(text, |found: &Captures| {
        let (whole, name) = (&found[0], &found[1]);
        let Some(value) = found.iter().skip(2).flatten().next() else { return whole.to_owned() };
        let is_reference = ["{env:", "{file:", "$"].iter().any(|it| value.as_str().starts_with(it));
        let is_literal = found.get(4).is_some()
            && serde_json::from_str::<serde_json::Value>(value.as_str()).is_ok();
        // Such as `api_key_env`, which only names a variable.
        let is_name = name.to_lowercase().split(['_', '-']).any(|word| word == "env");
        let is_secret = secrets::is_secret_field(name, value.as_str())
            || is_secret_variable(name, value.as_str());
        if is_reference || is_literal || is_name || !is_secret {
            return whole.to_owned();
        }
        let start = found.get_match().start();
        format!("{}{MASK}{}", &whole[..value.start() - start], &whole[value.end() - start..])
    });
    let mut masked = masked.into_owned();
    for secret in secrets::find(&masked).into_iter().rev() {
        let text = &masked[secret.span.clone()];
        if !text.contains(MASK) && !text.starts_with(['{', '$']) {
            masked.replace_range(secret.span, MASK);
        }
    }
    masked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_keep_their_syntax_and_lose_their_secrets() {
        for (before, after) in [
            (r#"{"apiKey": "tulip-77", "model": "a/b"}"#, r#"{"apiKey": "@", "model": "a/b"}"#),
            (r#"{"apiKey": "{env:OPENAI_API_KEY}"}"#, r#"{"apiKey": "{env:OPENAI_API_KEY}"}"#),
            (
                "env_key = 'OPENAI_API_KEY'\ntoken = 'Tq7quince'",
                "env_key = 'OPENAI_API_KEY'\ntoken = '@'",
            ),
            ("openai-api-key: Tq7quince\nmax_tokens: 4096", "openai-api-key: @\nmax_tokens: 4096"),
        ] {
            assert_eq!(mask(before), after.replace('@', MASK));
        }
    }
}
