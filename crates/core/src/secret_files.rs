//! Which files hold credentials, and which are parchin's own, judged by their path alone.
//!
//! A secret under an ordinary name, or behind a hard link, is not seen here. Redacting results is
//! the second line of defence.

use std::path::{Path, PathBuf};

const NAMES: &[&str] = &[
    ".envrc",
    ".git-credentials",
    ".htpasswd",
    ".my.cnf",
    ".netrc",
    "_netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".s3cfg",
    ".vault-token",
    ".dev.vars",
    ".claude.json",
    ".credentials.json",
    "credentials.json",
    "credentials.toml",
    "application_default_credentials.json",
    "kubeconfig",
    "master.key",
    "mcp-auth.json",
    "secrets.json",
    "secrets.toml",
    "secrets.yaml",
    "secrets.yml",
    ".bash_history",
    ".zsh_history",
];
const ENDINGS: &[&str] = &[
    ".env",
    ".jks",
    ".kdbx",
    ".key",
    ".keystore",
    ".p12",
    ".p8",
    ".pem",
    ".pfx",
    ".ppk",
    ".tfstate",
    ".tfstate.backup",
];
const KEY_PREFIXES: &[&str] = &["id_dsa", "id_ecdsa", "id_ed25519", "id_rsa", "ssh_host_"];
/// Endings of `.env` files that are committed as a blank form.
const TEMPLATES: &[&str] = &[".dist", ".example", ".sample", ".template"];
/// Runs of path components under which everything is secret.
const PLACES: &[&[&str]] = &[
    &[".aws"],
    &[".azure"],
    &[".gnupg"],
    &[".kube"],
    &[".password-store"],
    &[".ssh"],
    &[".cargo", "credentials"],
    &[".codex", "auth.json"],
    &[".config", "gcloud"],
    &[".config", "gh"],
    &[".docker", "config.json"],
    &[".gem", "credentials"],
    &[".gemini", "oauth_creds.json"],
    &["huggingface", "token"],
    &["library", "keychains"],
    &["opencode", "auth.json"],
    &["share", "keyrings"],
    &["etc", "gshadow"],
    &["etc", "shadow"],
    &["run", "secrets"],
];

/// Whether `path` is a secret file or a folder of them, and not among the `revealed`. Ask
/// [`Policy::is_secret`](crate::Policy::is_secret), unless a sandbox has settings of its own.
pub fn is_secret(path: &Path, revealed: impl IntoIterator<Item = impl AsRef<Path>>) -> bool {
    looks_secret(path) && !revealed.into_iter().any(|it| it.as_ref() == path)
}

fn looks_secret(path: &Path) -> bool {
    // Common file systems ignore letter case, and Windows ignores trailing dots and stream names.
    let text = path.to_string_lossy().to_lowercase();
    let mut parts = Vec::with_capacity(16);
    parts.extend(text.split(['/', '\\']).map(|part| {
        let name = part.bytes().position(|byte| byte == b':').map_or(part, |end| &part[..end]);
        name.trim_end_matches([' ', '.'])
    }));
    let starts_place = |(at, part): (usize, &&str)| {
        PLACES.iter().any(|place| place[0] == *part && parts[at..].starts_with(place))
    };
    // Python packages carry the public roots of trust under this name, and fail without them.
    let is_public = parts.ends_with(&["certifi", "cacert.pem"]);
    (!is_public && parts.last().is_some_and(|name| is_secret_name(name)))
        || parts.iter().enumerate().any(starts_place)
        || is_process(&parts)
}

/// Whether `path` is a policy file, or is in one of the `protected` places where parchin keeps its own.
pub fn is_ours(path: &Path, protected: &[PathBuf]) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("parchin.toml"))
        || protected.iter().any(|ours| path.starts_with(ours))
}

fn is_secret_name(name: &str) -> bool {
    let ends_with_any = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let is_env = [".env.", ".env-", ".env_", ".env~"].iter().any(|start| name.starts_with(start));
    let is_key = KEY_PREFIXES.iter().any(|start| name.starts_with(start));
    NAMES.contains(&name)
        || ends_with_any(ENDINGS)
        || (is_env && !ends_with_any(TEMPLATES))
        || (is_key && !name.ends_with(".pub"))
}

/// A process's folder shows its environment and memory, and its links lead somewhere else for the
/// tool than they do for us.
fn is_process(parts: &[&str]) -> bool {
    matches!(parts, ["", "proc", id, ..] if id.ends_with("self") || id.parse::<u32>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_secret() {
        for path in [
            "/p/.env",
            "/p/.ENV",
            "/p/.env.production",
            "/p/deploy/prod.env",
            "/p/.env::$DATA",
            "/p/tls/server.key",
            "/p/tls/cacert.pem",
            "/p/id_ed25519",
            "/home/u/.ssh",
            "/home/u/.aws/credentials",
            "/home/u/.config/gh/hosts.yml",
            "/proc/self/environ",
            "/proc/41/mem",
        ] {
            assert!(looks_secret(Path::new(path)), "{path}");
        }
    }

    #[test]
    fn near_misses_are_not() {
        for path in [
            "/p/.env.example",
            "/p/environment.md",
            "/p/src/key.rs",
            "/p/id_rsa.pub",
            "/p/lib/certifi/cacert.pem",
            "/p/.config/app.toml",
            "/p/proc/1/notes",
            "/proc/cpuinfo",
        ] {
            assert!(!looks_secret(Path::new(path)), "{path}");
        }
    }
}
