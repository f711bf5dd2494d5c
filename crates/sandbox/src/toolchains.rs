//! Shows the compilers and interpreters that are installed outside the system, and nothing that lies beside them.

use std::env;
use std::path::{Path, PathBuf};

use crate::layout::{self, in_system};
use crate::{Backend, Spec, platform};

pub(crate) const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin";

/// The variable that names an installation, its usual place under the home folder, and the parts of it to show (all,
/// if none is named). Credentials are kept beside those parts, as in `.cargo/credentials.toml`.
const KNOWN: &[(&str, &str, &[&str])] = &[
    ("CARGO_HOME", ".cargo", &["bin", "registry", "git", "config.toml"]),
    ("RUSTUP_HOME", ".rustup", &[]),
    ("PYENV_ROOT", ".pyenv", &[]),
    (
        "PYTHONUSERBASE",
        ".local",
        &["bin", "lib", "share/pipx/venvs", "pipx/venvs", "share/uv/tools"],
    ),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", &[]),
    ("MISE_DATA_DIR", ".local/share/mise", &["installs", "shims"]),
    ("ASDF_DATA_DIR", ".asdf", &[]),
    ("NVM_DIR", ".nvm", &["versions"]),
    ("FNM_DIR", ".local/share/fnm", &[]),
    ("VOLTA_HOME", ".volta", &[]),
    ("BUN_INSTALL", ".bun", &["bin"]),
    ("DENO_INSTALL", ".deno", &["bin"]),
    ("GOPATH", "go", &["bin", "pkg/mod"]),
    ("RBENV_ROOT", ".rbenv", &[]),
    ("SDKMAN_DIR", ".sdkman", &["candidates"]),
];

impl Spec {
    /// Shows this user's language toolchains read-only, and sets `PATH` and the variables by which they find
    /// themselves. Call it once the workspace and the back end are set. A container has its image's toolchains instead.
    pub fn add_toolchains(&mut self) {
        if self.backend != Backend::Bubblewrap {
            return;
        }
        let home = platform::home();
        let hidden = layout::resolved(&self.hide);
        let showable = |path: &PathBuf| {
            path.is_absolute() && layout::shown_path(path, "toolchain", &hidden).is_ok()
        };
        for (variable, usual, parts) in KNOWN {
            let Some(root) = env::var_os(variable)
                .map(PathBuf::from)
                .or_else(|| Some(home.as_ref()?.join(usual)))
            else {
                continue;
            };
            let paths = if parts.is_empty() {
                vec![root.clone()]
            } else {
                parts.iter().map(|it| root.join(it)).collect()
            };
            let before = self.read.len();
            self.read.extend(
                paths.into_iter().filter(|path| showable(path) && !may_hold_credentials(path)),
            );
            if self.read.len() > before {
                self.env.entry((*variable).into()).or_insert(root.into());
            }
        }
        let host_path: Vec<_> =
            env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        // A Python or conda environment that is in use, wherever it is.
        let is_environment =
            |root: &&Path| root.join("pyvenv.cfg").is_file() || root.join("conda-meta").is_dir();
        let workspace =
            self.workspace.as_ref().and_then(|workspace| workspace.path.canonicalize().ok());
        let in_workspace =
            |path: &Path| workspace.as_ref().is_some_and(|workspace| path.starts_with(workspace));
        let environments =
            host_path.iter().filter_map(|folder| folder.parent().filter(is_environment));
        let environments = environments.filter(|root| !in_workspace(root));
        let roots = environments.flat_map(|root| [Some(root.to_owned()), base_interpreter(root)]);
        self.read.extend(roots.flatten().filter(showable));

        let shown = |folder: &PathBuf| {
            in_workspace(folder)
                || in_system(folder)
                || self.read.iter().any(|root| folder.starts_with(root))
        };
        let mut path: Vec<_> = host_path.into_iter().filter(shown).collect();
        let system: Vec<_> =
            env::split_paths(SYSTEM_PATH).filter(|folder| !path.contains(folder)).collect();
        path.extend(system);
        if let Ok(path) = env::join_paths(path) {
            self.env.entry("PATH".into()).or_insert(path);
        }
    }

    /// Shows, read-only, the program and the files that the command line names, as they are found from `folder`.
    /// This is for a command line that a person wrote, such as a server's.
    pub fn add_program(&mut self, folder: &Path, secret: impl Fn(&Path) -> bool) {
        if self.backend != Backend::Bubblewrap {
            return;
        }
        let workspace =
            self.workspace.as_ref().and_then(|workspace| workspace.path.canonicalize().ok());
        let in_workspace =
            |path: &Path| workspace.as_ref().is_some_and(|workspace| path.starts_with(workspace));
        for (index, word) in self.command.iter_mut().enumerate() {
            let file = match word.to_str().filter(|name| index == 0 && !name.contains('/')) {
                Some(name) => platform::find_program(name),
                None => std::path::absolute(folder.join(&word)).ok().filter(|file| file.is_file()),
            };
            let Some((real, file)) = file.and_then(|file| Some((file.canonicalize().ok()?, file)))
            else {
                continue;
            };
            if secret(&file) || secret(&real) {
                continue;
            }
            // The workspace is shown already, and a link in it may be of a command's making.
            if !in_workspace(&file) {
                let paths = [&file, &real].into_iter().flat_map(|file| installation(file));
                self.read.extend(paths.filter(|path| !in_system(path) && !in_workspace(path)));
            }
            if index == 0 || !in_workspace(folder) {
                *word =
                    if file.components().any(|it| it.as_os_str() == "..") { real } else { file }
                        .into();
            }
        }
    }
}

/// Cargo needs its settings to find a mirror's downloads, but they can also hold a token, a password or variables.
fn may_hold_credentials(path: &Path) -> bool {
    let telling = |text: String| {
        ["token", "@", "env", "secret", "password"].iter().any(|word| text.contains(word))
    };
    path.is_file()
        && std::fs::read_to_string(path).map_or(true, |text| telling(text.to_lowercase()))
}

/// The Python that a virtual environment was made from, if that is outside the system.
fn base_interpreter(environment: &Path) -> Option<PathBuf> {
    let settings = std::fs::read_to_string(environment.join("pyvenv.cfg")).ok()?;
    let bin =
        settings.lines().find_map(|line| line.strip_prefix("home")?.trim().strip_prefix('='))?;
    let root = Path::new(bin.trim()).parent().filter(|root| !in_system(root))?;
    // Whoever wrote that file does not get to name just any folder.
    let mut libraries = std::fs::read_dir(root.join("lib")).ok()?.flatten();
    libraries.any(|library| library.path().join("os.py").is_file()).then(|| root.to_owned())
}

/// What must be shown for `file` to run: the packages or the environment that it is part of, or else itself.
fn installation(file: &Path) -> Vec<PathBuf> {
    let packages = file.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    let environment = file.ancestors().nth(2).filter(|root| root.join("pyvenv.cfg").is_file());
    let root = packages.or(environment).unwrap_or(file).to_owned();
    [root].into_iter().chain(environment.and_then(base_interpreter)).collect()
}
