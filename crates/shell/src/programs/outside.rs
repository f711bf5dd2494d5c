//! Programs that cannot work in a sandbox, and the prefixes by which a person can allow a command.
//!
//! A prefix is made to say where the command reaches: the host for `curl`, the packages for an
//! install. Missing a program here is safe, since it then runs confined and fails.

use super::Run;
use crate::options::{Options, among};
use crate::word::Word;
use crate::{Act, Need};

/// Package managers, with their commands that reach a registry.
const INSTALLERS: &[(&str, &str)] = &[
    ("npm pnpm yarn bun", "add audit ci i info install outdated search up update upgrade view"),
    ("pip pip3 pipx", "download index install"),
    ("uv poetry pdm pipenv", "add install lock sync update"),
    ("cargo", "add fetch info install search update vendor"),
    ("go", "get install"),
    ("bundle gem composer", "add install require update"),
];
const PUBLISHERS: &str = "npm pnpm yarn bun cargo uv poetry gem twine";
/// Clients of a service, whose first words say what they do there.
const CLIENTS: &str = "aws az flyctl gcloud gh glab helm heroku kubectl netlify pulumi terraform tofu vercel wrangler";
const CONNECTORS: &str = "dig ftp host http mongosh mysql nc ncat netcat nslookup ping psql redis-cli scp sftp socat ssh telnet";
const MACHINE: &str = "apt apt-get at brew crontab dnf docker journalctl kill killall launchctl lsof mount netstat open \
    pacman pgrep pkill podman ps reboot screen service shutdown ss su systemctl tmux xdg-open yum";
/// Programs that run whatever their options or their input say.
const INTERPRETERS: &str = "ash awk bash bun dash deno env eval find fish gawk ipython irb ksh less lua man more node \
    nvim perl php pwsh python python3 ruby sed sh sqlite3 vi vim zsh . source";
const DESTRUCTIVE: &str =
    "delete destroy drop prune rb rm rmi terminate-instances uninstall unpublish";

pub(super) fn read(run: &mut Run, name: &str, args: &[Word]) -> Option<()> {
    let plain: Vec<_> =
        args.iter().map(|it| it.text.as_str()).filter(|it| !it.starts_with('-')).collect();
    let first = plain.first().copied().unwrap_or_default();
    if (name.starts_with("python") && args.first()?.text == "-m" || name == "uv") && first == "pip"
    {
        return read(run, "pip", &args[args.iter().position(|word| word.text == "pip")? + 1..]);
    }
    let whole = || {
        let words = args.iter().map(Word::known).collect::<Option<Vec<_>>>()?;
        Some([name].into_iter().chain(words).map(crate::quote).collect::<Vec<_>>().join(" "))
    };
    let installs = INSTALLERS.iter().any(|it| among(it.0, name) && among(it.1, first))
        || (name == "yarn" && args.is_empty())
        || (name == "go" && matches!(plain[..], ["mod", "download" | "tidy", ..]));
    let (need, prefix) = match name {
        _ if installs => (Need::Registry, whole()),
        _ if among(PUBLISHERS, name)
            && among("login publish push unpublish upload yank", first) =>
        {
            (Need::Network, None)
        }
        "curl" | "wget" => (Need::Network, fetch(run, name, args)),
        "rsync" if plain.iter().any(|word| word.contains(':')) => (Need::Network, None),
        "gh" if is_forge_read(args) => {
            (Need::Network, Some(format!("gh {}", plain[..2].join(" "))))
        }
        _ if among(CLIENTS, name) => (Need::Network, whole()),
        _ if among(CONNECTORS, name) && !args.is_empty() => (Need::Network, None),
        _ if among(MACHINE, name) => {
            (Need::Machine, whole().filter(|_| !among("at screen su tmux", name)))
        }
        _ => return None,
    };
    if need != Need::Registry && plain.iter().take(3).any(|word| among(DESTRUCTIVE, word)) {
        run.walk.act(Act::Destroy(
            "it deletes something outside the project, which no snapshot brings back",
        ));
    }
    run.mention(args);
    run.outside(need, prefix);
    Some(())
}

/// Whether `gh` only looks at the current repository.
fn is_forge_read(args: &[Word]) -> bool {
    let is_local = |word: &Word| {
        word.known().is_some_and(|it| !it.contains(['/', '$']) && !it.contains("env"))
    };
    matches!(args, [noun, verb, ..] if among("issue pr release run", &noun.text)
        && among("checks diff list status view", &verb.text))
        && args.iter().all(is_local)
}

/// The prefix of a plain download: the program and the one site that it reaches.
fn fetch(run: &mut Run, name: &str, args: &[Word]) -> Option<String> {
    let (output, valued, plain) = match name {
        "curl" => (
            "-o --output",
            "-o -m --output --max-time",
            "-f -i -I -L -s -S --fail --head --location --silent",
        ),
        _ => ("-O --output-document", "-O --output-document", "-q --quiet"),
    };
    let options = Options::parse(args, valued)?;
    let targets = options.values(output);
    targets.iter().filter(|it| **it != "-").for_each(|target| run.write(target));
    let [url] = options.operands[..] else { return None };
    let (scheme, rest) = url.text.split_once("://")?;
    let site = rest.split(['/', '?', '#']).next()?;
    let is_plain = among("http https", scheme)
        && site.chars().all(|c| c.is_ascii_alphanumeric() || ".-:".contains(c))
        && options.only(&[valued, plain])
        && (name == "curl" || !targets.is_empty());
    is_plain.then(|| format!("{name} {scheme}://{site}"))
}

/// The prefix of an opaque command: its program, with the task, script or module that it names.
pub(super) fn prefix(program: &str, args: &[Word]) -> Option<String> {
    let words = args.iter().map(Word::known).collect::<Option<Vec<_>>>()?;
    let name = program.rsplit('/').next()?;
    let is_interpreter = among(INTERPRETERS, name) || name.starts_with("python");
    let is_task = |word: &str| {
        word.chars().all(|c| c.is_ascii_alphanumeric() || "-_:".contains(c))
            && !word.starts_with('-')
    };
    let kept = match words[..] {
        ["-m", module, ..]
            if name.starts_with("python") && !among("code pdb timeit asyncio", module) =>
        {
            2
        }
        [script, ..]
            if is_interpreter
                && script.contains('.')
                && !script.starts_with('-')
                && !among("awk gawk sed find env eval less more man vi vim nvim sqlite3", name) =>
        {
            1
        }
        _ if is_interpreter => return None,
        ["run" | "exec", inner, ..] if among(INTERPRETERS, inner) => return None,
        [inner, ..] if among(INTERPRETERS, inner) && inner != "." => return None,
        ["run" | "exec", task, ..] if is_task(task) => 2,
        [task, ..] if is_task(task) => 1,
        // With no task, only the same words again are a command like it.
        _ => words.len(),
    };
    let words = [program].into_iter().chain(words[..kept].iter().copied());
    Some(words.map(crate::quote).collect::<Vec<_>>().join(" "))
}
