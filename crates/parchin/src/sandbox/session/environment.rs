//! A command's variables, and the shell that runs it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use parchin_core::coding::{Opening, Places};
use parchin_core::policy::Sandbox;
use parchin_git::broker::SOCKET_VARIABLE;
use parchin_text::settings::is_secret_variable;

use super::base::OURS;
use super::remotes::SOCKET;

/// These lead to things that the sandbox does not have, or would tell a program that it is in another one.
const DROPPED: &[&str] = &[
    "all_proxy",
    "codex_sandbox",
    "dbus_",
    "display",
    "ftp_proxy",
    "git_askpass",
    "git_config",
    "git_ssh",
    "gpg_",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "oldpwd",
    "parchin_",
    "ssh_a",
    "tmux",
    "wayland_display",
    "xauthority",
    "xdg_runtime_dir",
];
/// Checks for new versions would each be a refused connection, and so a note or a question.
const QUIET: &[(&str, &str)] =
    &[("PIP_DISABLE_PIP_VERSION_CHECK", "1"), ("npm_config_update_notifier", "false")];
/// Carries the command, which `pkill -f` would otherwise find among its own shell's arguments.
const SCRIPT: &str = "PARCHIN_SCRIPT";

#[derive(Default)]
pub(super) struct Environment {
    pub variables: BTreeMap<String, OsString>,
    /// The names of those that were left out as secret.
    pub withheld: Vec<String>,
    /// The values of the secret ones that are opened.
    pub opened: Vec<String>,
}

impl Environment {
    /// What the sandbox gets of `given`, which are the variables of the host's shell.
    pub fn new(
        given: &[(String, String)],
        settings: &Sandbox,
        open: &[Opening],
        places: &Places,
        is_container: bool,
    ) -> Self {
        let mut made = Self::default();
        made.variables.extend(QUIET.iter().map(|(name, value)| ((*name).into(), value.into())));
        for (name, value) in given.iter().filter(|(name, _)| is_name(name)) {
            let is_dropped = DROPPED.iter().any(|start| name.to_lowercase().starts_with(start));
            // A container has its image's programs, in its own places.
            if is_dropped || (is_container && value.contains('/') && !value.contains("://")) {
                continue;
            } else if is_secret_variable(name, value) {
                if !settings.pass_env.contains(name)
                    && !open.contains(&Opening::Variable(name.clone()))
                {
                    made.withheld.push(name.clone());
                    continue;
                }
                made.opened.push(value.clone());
            }
            made.set(name, value);
        }
        let passed =
            settings.pass_env.iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
        for (name, value) in
            passed.chain(settings.env.iter().map(|(name, value)| (name, value.clone())))
        {
            made.set(name, value);
        }
        made.set("HOME", places.home.as_deref().unwrap_or("/tmp".as_ref()));
        if let Some(named) = std::env::home_dir().filter(|_| !is_container && places.home.is_some())
        {
            made.set("HOME", named);
        }
        for name in ["TMPDIR", "TMP", "TEMP"] {
            made.variables.entry(name.into()).and_modify(|folder| *folder = "/tmp".into());
        }
        made.set("PARCHIN_SANDBOX", "1");
        made
    }

    /// Adds what only a command inside needs: the way to the broker and to git's settings.
    pub fn inside(&mut self, places: &Places) {
        let ours = Path::new(OURS);
        self.set(SOCKET_VARIABLE, ours.join(SOCKET));
        self.set("GIT_CONFIG_GLOBAL", ours.join("git/config"));
        self.set("GIT_CONFIG_PARAMETERS", "'protocol.parchin.allow'='always'");
        for (name, folder) in [("XDG_CACHE_HOME", ".cache"), ("npm_config_cache", ".npm")] {
            if places.home.as_ref() == Some(&places.project)
                && !places.project.join(folder).exists()
            {
                self.set(name, Path::new("/tmp").join(folder));
            }
        }
    }

    /// Keeps a look around to programs that the agent cannot have written.
    pub fn around(&mut self, project: &Path) {
        let path = self
            .variables
            .get("PATH")
            .map(|path| parchin_sandbox::trusted_path(path, Some(project)));
        self.set("PATH", path.unwrap_or_else(|| parchin_sandbox::toolchains::SYSTEM_PATH.into()));
        self.variables.retain(|name, _| {
            !["BASH_ENV", "ENV", "LD_", "RIPGREP_CONFIG_PATH", "ZDOTDIR"]
                .iter()
                .any(|it| name.starts_with(it))
        });
        self.set("GIT_OPTIONAL_LOCKS", "0");
    }

    /// The command line that runs `script`, between `before` and `after`, in the user's kind of shell.
    pub fn shell(
        &mut self,
        [before, script, after]: [&str; 3],
        wants_zsh: bool,
        is_container: bool,
    ) -> Vec<OsString> {
        self.set(SCRIPT, script);
        let line =
            format!("{before}set -- \"${SCRIPT}\"; unset {SCRIPT}; eval \"shift; $1\"{after}");
        let find = |name| parchin_sandbox::system_program(name);
        let shell = wants_zsh.then(|| find("zsh")).flatten().or_else(|| find("bash"));
        match shell.filter(|_| !is_container) {
            Some(shell) => {
                let name = PathBuf::from(shell.file_name().unwrap_or_default());
                vec![shell.into(), "-c".into(), line.into(), name.into()]
            }
            None => {
                let either =
                    r#"[ -x /bin/bash ] && exec /bin/bash -c "$0" bash; exec sh -c "$0" sh"#;
                ["sh", "-c", either, &line].map(OsString::from).into()
            }
        }
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }
}

fn is_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !name.starts_with(|c: char| c.is_ascii_digit())
        && !name.is_empty()
}
