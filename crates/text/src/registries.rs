//! Which package registries a machine and a project are set up to use.
//!
//! Only the settings that choose a registry count, so a package's home page or an HTTP proxy is
//! never named. Only hosts and ports are returned, never credentials. A project's files may have
//! been written by an agent, so show the result to a person before trusting it.
//!
//! Not found: a registry that a program sets, such as a Gradle script, one whose host is a
//! reference to a variable, and a host to which a registry redirects its downloads.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use url::Url;

use crate::among;
use crate::secrets::value::words;
use crate::settings::entries::{self, Entry, Form, Syntax};

/// The settings files that can name a registry, relative to the home folder.
pub const HOME_FILES: &[&str] = &[
    ".bundle/config",
    ".bunfig.toml",
    ".cargo/config",
    ".cargo/config.toml",
    ".conda/.condarc",
    ".condarc",
    ".config/NuGet/NuGet.Config",
    ".config/conda/.condarc",
    ".config/go/env",
    ".config/pip/pip.conf",
    ".config/pnpm/rc",
    ".config/uv/uv.toml",
    ".gemrc",
    ".m2/settings.xml",
    ".mambarc",
    ".npmrc",
    ".nuget/NuGet/NuGet.Config",
    ".pip/pip.conf",
    ".yarnrc",
    ".yarnrc.yml",
    "Library/Application Support/go/env",
    "Library/Application Support/pip/pip.conf",
];

/// The settings files of the whole machine that can name a registry.
pub const SYSTEM_FILES: &[&str] = &[
    "/etc/conda/.condarc",
    "/etc/conda/condarc",
    "/etc/gemrc",
    "/etc/maven/settings.xml",
    "/etc/npmrc",
    "/etc/pip.conf",
    "/etc/uv/uv.toml",
    "/etc/xdg/pip/pip.conf",
    "/usr/etc/npmrc",
    "/usr/local/etc/npmrc",
];

/// The files that can name a registry, relative to a project.
pub const PROJECT_FILES: &[&str] = &[
    ".bundle/config",
    ".cargo/config",
    ".cargo/config.toml",
    ".condarc",
    ".mvn/settings.xml",
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    "Gemfile",
    "NuGet.Config",
    "Pipfile",
    "bunfig.toml",
    "environment.yml",
    "nuget.config",
    "pom.xml",
    "pyproject.toml",
    "requirements-dev.txt",
    "requirements.txt",
    "uv.toml",
];

/// Each variable that moves a settings file, with the file's name below the variable's value. The
/// name is empty if the variable names the file itself.
pub const FILE_VARIABLES: &[(&str, &str)] = &[
    ("BUNDLE_USER_CONFIG", ""),
    ("CARGO_HOME", "config"),
    ("CARGO_HOME", "config.toml"),
    ("CONDARC", ""),
    ("GEMRC", ""),
    ("GOENV", ""),
    ("MAMBARC", ""),
    ("NPM_CONFIG_GLOBALCONFIG", ""),
    ("NPM_CONFIG_USERCONFIG", ""),
    ("PIP_CONFIG_FILE", ""),
    ("UV_CONFIG_FILE", ""),
    ("XDG_CONFIG_HOME", "go/env"),
    ("XDG_CONFIG_HOME", "pip/pip.conf"),
    ("XDG_CONFIG_HOME", "pnpm/rc"),
    ("XDG_CONFIG_HOME", "uv/uv.toml"),
    ("npm_config_globalconfig", ""),
    ("npm_config_userconfig", ""),
];

/// The public hosts that package managers download from when nothing else is set. Hosts that also
/// serve anyone's own site or files, such as `github.com`, are left out.
pub const DEFAULTS: &[&str] = &[
    "api.nuget.org",
    "builds.hex.pm",
    "conda.anaconda.org",
    "files.pythonhosted.org",
    "index.crates.io",
    "index.rubygems.org",
    "jsr.io",
    "npm.jsr.io",
    "packagist.org",
    "plugins-artifacts.gradle.org",
    "plugins.gradle.org",
    "proxy.golang.org",
    "pub.dev",
    "pypi.org",
    "registry.npmjs.org",
    "registry.yarnpkg.com",
    "repo.anaconda.com",
    "repo.hex.pm",
    "repo.maven.apache.org",
    "repo.packagist.org",
    "repo.yarnpkg.com",
    "repo1.maven.org",
    "rubygems.org",
    "services.gradle.org",
    "static.crates.io",
    "sum.golang.org",
];

/// The settings whose values are registries, as [`joined`] spells them.
const KEYS: &str = "registry npm-registry npm-registry-server index index-url extra-index-url \
    default-index find-links i f goproxy gosumdb source sources channels default-channels \
    channel-alias pypi-mirror";
/// The tables and elements in which a `url` is that of a registry.
const TABLES: &str = "index source registry mirror repository pluginRepository";
/// The tables and elements in which every value is a registry, whatever its name.
const LISTS: &str = "packageSources scopes custom_channels custom_multichannels mirrored_channels";
/// The places where those names mean something else: links and publishing.
const ELSEWHERE: &str = "urls project.urls tool.poetry tool.poetry.urls distributionManagement";
/// What comes before the name of a setting in the name of a variable.
const TOOLS: &[&str] = &[
    "npm-config-",
    "bun-config-",
    "yarn-",
    "corepack-",
    "pip-",
    "pipenv-",
    "uv-",
    "conda-",
    "mamba-",
];
/// Cargo's name for crates.io. It no longer downloads from there.
const CRATES_IO: &str = "https://github.com/rust-lang/crates.io-index";

/// The host and port of each registry that these settings files (name and text) and variables
/// name. The hosts are in lower case, and the list is sorted and has no repeats.
pub fn named(files: &[(String, String)], variables: &[(String, String)]) -> Vec<(String, u16)> {
    let mut found = BTreeSet::new();
    for (name, text) in files {
        let syntax = match Syntax::of(name, text) {
            // A variable can give a file any name, and npm's keys are not those of a shell.
            Syntax::Shell => Syntax::Ini,
            syntax => syntax,
        };
        for entry in entries::read(text, syntax).into_iter().filter(is_registry_setting) {
            found.extend(addresses(&text[entry.span]));
        }
    }
    for (_, value) in variables.iter().filter(|(name, _)| is_registry_variable(name)) {
        found.extend(addresses(value));
    }
    found.into_iter().collect()
}

fn is_registry_setting(entry: &Entry) -> bool {
    let is_in =
        |list, depth| entry.outer.iter().take(depth).any(|name| among(list, last_part(name)));
    let key = joined(last_part(entry.name));
    matches!(entry.form, Form::Quoted | Form::Bare)
        && !entry.name.starts_with("urls.")
        && !entry.outer.iter().any(|name| among(ELSEWHERE, name))
        && (among(KEYS, &key)
            || is_bundler_mirror(entry.name)
            || (key == "url" && is_in(TABLES, 1))
            || is_in(LISTS, 2))
}

fn is_registry_variable(name: &str) -> bool {
    let key = joined(name);
    let of_tool = TOOLS.iter().find_map(|tool| key.strip_prefix(tool));
    let is_cargo = key.starts_with("cargo-registries-") && key.ends_with("-index");
    is_cargo
        || is_bundler_mirror(name)
        || of_tool.is_some_and(|key| among(KEYS, key) || name.ends_with(":registry"))
        || among(
            "goproxy gosumdb pub-hosted-url hex-mirror hex-mirror-url jsr-url mvnw-repourl",
            &key,
        )
}

fn is_bundler_mirror(name: &str) -> bool {
    name.starts_with("BUNDLE_MIRROR__")
}

/// The `registry` of `@scope:registry`, and the `index` of `tool.uv.index`.
fn last_part(name: &str) -> &str {
    name.rsplit([':', '.']).next().unwrap_or(name)
}

/// One spelling for `index_url`, `--index-url`, `INDEX_URL` and `indexUrl`.
fn joined(name: &str) -> String {
    words(name).join("-")
}

/// The host and port of each HTTP URL in `value`, up to a comment.
fn addresses(value: &str) -> impl Iterator<Item = (String, u16)> {
    let lines = value
        .lines()
        .flat_map(|line| line.split_whitespace().take_while(|word| !word.starts_with(['#', ';'])));
    lines.flat_map(|word| word.split([',', '|', '"', '\''])).filter_map(|item| {
        // A URL may follow `sparse+`, or `name=` in uv's variables.
        let start = item[..item.find("://")?].rfind(['+', '=']).map_or(0, |at| at + 1);
        let url = Url::parse(&item[start..]).ok()?;
        let host = url.host_str()?.trim_matches(['[', ']']).trim_end_matches('.');
        let is_literal = host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._:".contains(&b));
        let counts = among("http https", url.scheme()) && !url.as_str().starts_with(CRATES_IO);
        (counts && is_literal).then_some((host.to_owned(), url.port_or_known_default()?))
    })
}
