//! Shows the compilers and interpreters that are installed outside the system, and nothing that lies beside them.

use std::env;
use std::path::{Path, PathBuf};

use crate::layout::{self, in_system};
use crate::{Backend, Spec, platform};

/// Where the system keeps its programs.
pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin";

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

/// What a lasting sandbox shows besides, in the same form.
const FOR_SESSIONS: &[(&str, &str, &[&str])] = &[
    ("CARGO_HOME", ".cargo", &["env"]),
    ("NVM_DIR", ".nvm", &["alias", "nvm.sh", "nvm-exec"]),
    ("SDKMAN_DIR", ".sdkman", &["bin", "etc", "src", "var"]),
    ("PNPM_HOME", ".local/share/pnpm", &["global"]),
    ("POETRY_HOME", ".local/share/pypoetry", &["venv"]),
    ("WORKON_HOME", ".virtualenvs", &[]),
    ("MAMBA_ROOT_PREFIX", "micromamba", &[]),
    ("ANDROID_HOME", "Android/Sdk", &[]),
    ("DOTNET_ROOT", ".dotnet", &["dotnet", "host", "packs", "sdk", "shared", "tools"]),
    ("FLUTTER_ROOT", "flutter", &[]),
    ("GOROOT", "sdk", &[]),
    ("JAVA_HOME", ".jdks", &[]),
    ("SWIFTLY_HOME_DIR", ".local/share/swiftly", &[]),
    ("GEM_HOME", ".gem", &["ruby"]),
    ("", ".conda", &["environments.txt", "envs"]),
    ("", "", &["anaconda3", "mambaforge", "miniconda3", "miniforge3"]),
    ("", "", &[".elan", ".ghcup", ".juliaup", ".nix-profile", ".opam", ".rvm", ".tool-versions"]),
    ("XDG_CONFIG_HOME", ".config", &["mise/config.toml"]),
];

/// Variables that name a file which programs need, such as the roots of trust.
const NEEDED: &[&str] = &[
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];

/// Folders that a package manager or a compiler writes in, with the parts that hold what it has fetched or built.
/// Credentials lie beside those parts.
const CACHES: &[(&str, &str, &[&str])] = &[
    ("CARGO_HOME", ".cargo", &["git", "registry"]),
    ("npm_config_cache", ".npm", &["_cacache", "_npx"]),
    ("", ".local/share/pnpm/store", &[""]),
    ("", ".local/state/pnpm", &[]),
    ("", ".yarn/berry", &["cache"]),
    ("", ".bun/install", &["cache"]),
    ("GOMODCACHE", "go/pkg/mod", &[""]),
    ("", "go/pkg/sumdb", &[""]),
    ("", ".m2", &["repository", "wrapper"]),
    ("GRADLE_USER_HOME", ".gradle", &["caches", "jdks", "wrapper"]),
    ("", ".ivy2", &["cache"]),
    ("PUB_CACHE", ".pub-cache", &["bin", "git", "global_packages", "hosted", "hosted-hashes"]),
    ("", ".dart-tool", &[]),
    ("", ".nuget", &["packages"]),
    ("", ".dotnet", &[]),
    ("", ".local/share/NuGet", &[]),
    ("", ".swiftpm", &["cache"]),
    ("PLATFORMIO_CORE_DIR", ".platformio", &["packages", "penv", "platforms"]),
    ("", ".conda", &["pkgs"]),
    ("", ".bundle", &["cache"]),
    ("", ".hex", &["packages"]),
    ("CCACHE_DIR", ".ccache", &[""]),
    ("GOCACHE", ".cache/go-build", &[""]),
    ("UV_CACHE_DIR", ".cache/uv", &[""]),
    ("PIP_CACHE_DIR", ".cache/pip", &[""]),
    (
        "XDG_CACHE_HOME",
        ".cache",
        &[
            "Cypress",
            "bazel",
            "ccache",
            "composer",
            "coursier",
            "deno",
            "golangci-lint",
            "huggingface/hub",
            "ms-playwright",
            "node",
            "node-gyp",
            "org.swift.swiftpm",
            "pnpm",
            "pre-commit",
            "prisma",
            "puppeteer",
            "pypoetry",
            "sccache",
            "torch",
            "yarn",
            "zig",
        ],
    ),
];

/// The variables by which the toolchains find themselves.
pub fn variables() -> impl Iterator<Item = &'static str> {
    KNOWN.iter().chain(FOR_SESSIONS).map(|it| it.0).filter(|name| !name.is_empty())
}

/// The system's folders. A lasting sandbox shows all of them.
pub fn system() -> impl Iterator<Item = &'static Path> {
    let more = [
        "/etc",
        "/home/linuxbrew",
        "/nix/var/nix/profiles",
        "/opt",
        "/run/current-system",
        "/snap",
        "/sys",
    ];
    layout::SYSTEM.iter().copied().chain(more).map(Path::new)
}

/// Whether every sandbox under bubblewrap shows `path`.
pub fn is_system(path: &Path) -> bool {
    in_system(path)
}

/// Where the user's compilers, interpreters and programs may be. Some of these paths do not exist.
pub fn installed(home: &Path) -> Vec<PathBuf> {
    let known = KNOWN.iter().chain(FOR_SESSIONS).flat_map(|&(variable, usual, parts)| {
        let root = named_or(variable, home.join(usual));
        let whole = parts.is_empty().then(|| root.clone());
        parts.iter().map(move |part| root.join(part)).chain(whole)
    });
    let mut paths: Vec<_> = known.filter(|path| !path.ends_with(".cargo/config.toml")).collect();
    paths.extend(NEEDED.iter().filter_map(env::var_os).map(PathBuf::from));
    for folder in
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(|it| !in_system(it))
    {
        if let Some(root) = folder.parent().filter(|root| folder.ends_with("bin") && *root != home)
        {
            paths.extend(
                ["conda-meta", "include", "lib", "lib64", "libexec", "pyvenv.cfg"]
                    .map(|it| root.join(it)),
            );
        }
        paths.push(folder);
    }
    paths.retain(|path| path.is_absolute() && !home.starts_with(path));
    paths
}

/// What the programs in `folder` need besides it: whatever they link to, and the Python of a virtual environment.
pub fn needed_by(folder: &Path) -> Vec<PathBuf> {
    let links = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let programs = links.filter(|it| it.is_symlink()).filter_map(|it| it.canonicalize().ok());
    let needed = programs.filter(|it| it.is_file()).flat_map(|it| installation(&it));
    needed.chain(folder.parent().and_then(base_interpreter)).filter(|it| !in_system(it)).collect()
}

/// The user's caches, each with the parts of it that a sandbox may read.
pub fn caches(home: &Path) -> Vec<(PathBuf, Vec<PathBuf>)> {
    let cache = |&(variable, usual, parts): &(&str, &str, &[&str])| {
        let usual = match usual.strip_prefix(".cache/") {
            Some(name) => named_or("XDG_CACHE_HOME", home.join(".cache")).join(name),
            None => home.join(usual),
        };
        let root = named_or(variable, usual);
        (root.clone(), parts.iter().map(|part| root.join(part).components().collect()).collect())
    };
    CACHES
        .iter()
        .map(cache)
        .filter(|(root, _)| root.is_absolute() && !home.starts_with(root))
        .collect()
}

fn named_or(variable: &str, usual: PathBuf) -> PathBuf {
    let named = (!variable.is_empty()).then(|| env::var_os(variable)).flatten();
    named.filter(|value| !value.is_empty()).map_or(usual, PathBuf::from)
}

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
pub fn installation(file: &Path) -> Vec<PathBuf> {
    let packages = file.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    let environment = file.ancestors().nth(2).filter(|root| root.join("pyvenv.cfg").is_file());
    let root = packages.or(environment).unwrap_or(file).to_owned();
    [root].into_iter().chain(environment.and_then(base_interpreter)).collect()
}
