//! The prefixes by which a person can allow commands like this one.
//!
//! A prefix is made to say where the command reaches: the host for `curl`, the packages for an
//! install. Stored grants hold these values, so the tables here are apart from those that foresee
//! needs, and a change to them voids grants.

use crate::options::{Options, among, texts};
use crate::word::Word;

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

/// The prefix of any program but git.
pub(super) fn of(name: &str, args: &[Word]) -> Option<String> {
    let plain: Vec<_> =
        args.iter().map(|it| it.text.as_str()).filter(|it| !it.starts_with('-')).collect();
    let first = plain.first().copied().unwrap_or_default();
    let is_module = name.starts_with("python") && args.first().is_some_and(|it| it.text == "-m");
    if (is_module || name == "uv")
        && matches!(plain[..], ["pip", "download" | "index" | "install", ..])
    {
        return whole("pip", &args[args.iter().position(|word| word.text == "pip")? + 1..]);
    }
    let installs = INSTALLERS.iter().any(|it| among(it.0, name) && among(it.1, first))
        || (name == "yarn" && args.is_empty())
        || (name == "go" && matches!(plain[..], ["mod", "download" | "tidy", ..]));
    match name {
        _ if installs => whole(name, args),
        _ if among(PUBLISHERS, name)
            && among("login publish push unpublish upload yank", first) =>
        {
            None
        }
        "curl" | "wget" => download(name, args),
        "rsync" if plain.iter().any(|word| word.contains(':')) => None,
        "gh" if is_forge_read(args) => Some(format!("gh {}", plain.get(..2)?.join(" "))),
        "at" | "screen" | "su" | "tmux" => None,
        _ if among(CLIENTS, name) || among(MACHINE, name) => whole(name, args),
        _ if among(CONNECTORS, name) && !args.is_empty() => None,
        _ => of_task(name, args),
    }
}

fn whole(name: &str, args: &[Word]) -> Option<String> {
    Some([name].into_iter().chain(texts(args)?).map(crate::quote).collect::<Vec<_>>().join(" "))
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
fn download(name: &str, args: &[Word]) -> Option<String> {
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
pub(super) fn of_task(program: &str, args: &[Word]) -> Option<String> {
    let words = texts(args)?;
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
