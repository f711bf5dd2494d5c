//! Programs that cannot work in a sandbox at all.
//!
//! Missing a program here is safe, since it then runs confined and fails. Naming one that would have
//! worked costs a needless question, so their local commands are left out.

use super::Run;
use crate::options::{Options, among};
use crate::word::Word;
use crate::{Act, Outside};

pub(super) const DELETES: &str =
    "it deletes something outside the project, which no snapshot brings back";

const PROGRAMS: &[(Outside, &str)] = &[
    (
        Outside::Device,
        "adb avrdude bluetoothctl chrome chromium chromium-browser dfu-util esptool esptool.py \
         fastboot firefox google-chrome google-chrome-stable minicom nmcli open openocd osascript \
         picocom st-flash xdg-open",
    ),
    (Outside::Engine, "colima docker docker-compose kind minikube nerdctl podman podman-compose"),
    (
        Outside::Remote,
        "dig ftp host mosh mtr nslookup ping sftp ssh ssh-copy-id sshpass traceroute whois",
    ),
    (
        Outside::Service,
        "aws az doctl fly flyctl gcloud glab gsutil helm heroku kubectl netlify pulumi terraform \
         tofu vercel wrangler",
    ),
    (
        Outside::System,
        "apk apt apt-get at crontab dnf journalctl launchctl mount pacman reboot service shutdown \
         snap su systemctl umount yum",
    ),
];
/// Commands of those programs that work in a sandbox, or need only a site.
const LOCAL: &[(&str, &str)] = &[
    ("terraform tofu", "fmt get graph init providers validate"),
    ("helm", "create dep dependency lint package repo search show template"),
    ("kubectl", "completion kustomize"),
    ("netlify vercel wrangler", "build dev init types"),
    ("apk apt apt-get dnf yum", "depends info list policy search show"),
];
const PUBLISHERS: &str = "npm pnpm yarn bun cargo uv poetry gem twine";
const DESTRUCTIVE: &str =
    "delete destroy drop prune rb rm rmi terminate-instances uninstall unpublish";

pub(super) fn read(
    run: &mut Run,
    name: &str,
    args: &[Word],
    prefix: &Option<String>,
) -> Option<()> {
    let options = Options::guess(args, "--env-file --file --filter --prefix --profile");
    let why = match PROGRAMS.iter().find(|it| among(it.1, name)) {
        Some((why, _)) => (!is_local(name, args, &options)).then_some(*why)?,
        None => by_arguments(name, args, &options)?,
    };
    if options.operands.iter().take(3).any(|word| among(DESTRUCTIVE, &word.text)) {
        run.walk.act(Act::Destroy(DELETES));
    }
    run.outside(why, prefix.clone());
    Some(())
}

fn is_local(name: &str, args: &[Word], options: &Options) -> bool {
    let has = |text: &str| args.iter().any(|word| word.text == text);
    let is_loopback =
        |word: &Word| ["//localhost", "//127.0.0.1"].iter().any(|it| word.text.contains(it));
    LOCAL.iter().any(|it| among(it.0, name) && among(it.1, options.operand(0)))
        || match name {
            "reboot" | "shutdown" | "su" | "vercel" => false,
            "docker" | "podman" if options.operand(0) == "compose" => {
                has("config") || has("version")
            }
            "docker-compose" | "podman-compose" => has("config"),
            "aws" => args.iter().any(is_loopback),
            "kubectl" => has("--dry-run=client"),
            "wrangler" => has("--local") || has("--dry-run"),
            "apt" | "apt-get" => options.names("-s --dry-run --simulate"),
            "pacman" => options.names("-Q"),
            _ => args.is_empty(),
        }
}

/// Programs that need to be outside only for some of their arguments.
fn by_arguments(name: &str, args: &[Word], options: &Options) -> Option<Outside> {
    let is_port = |word: &Word| {
        let path = word.text.rsplit('=').next().unwrap_or_default();
        let starts = |it: &&str| path.len() > it.len() && path.starts_with(it);
        ["/dev/tty", "/dev/cu.", "/dev/serial/"].iter().any(starts) && !path.contains('*')
    };
    let publishes = among("login publish push unpublish upload yank", options.operand(0));
    match name {
        "rsync" | "scp" if options.operands.iter().any(|it| is_remote(it)) => Some(Outside::Remote),
        _ if among(PUBLISHERS, name) && publishes && !options.names("--dry-run") => {
            Some(Outside::Service)
        }
        _ => args.iter().any(is_port).then_some(Outside::Device),
    }
}

/// Whether `word` is a path on another machine, as in `host:path`.
pub(super) fn is_remote(word: &Word) -> bool {
    word.text.split_once(':').is_some_and(|(host, _)| !host.contains('/'))
}
