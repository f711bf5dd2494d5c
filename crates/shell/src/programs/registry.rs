//! Commands that surely need a package registry.
//!
//! One that merely may, such as `cargo test`, is left out: the sandbox refuses its connection, and
//! the person is asked then.

use crate::options::{Options, among};
use crate::word::Word;

/// Package managers, with their commands that reach a registry.
const INSTALLERS: &[(&str, &str)] = &[
    (
        "npm pnpm yarn bun",
        "add audit ci create dlx i info install outdated search show up update upgrade view",
    ),
    ("pip", "download index install wheel"),
    ("pipx", "inject install run upgrade"),
    ("uv poetry pdm pipenv", "add install lock sync update"),
    ("cargo", "add fetch generate-lockfile info install search update vendor"),
    ("go", "get"),
    ("bundle gem composer", "add create-project install outdated require update"),
    ("brew", "fetch install reinstall update upgrade"),
    ("conda mamba micromamba", "create install search update"),
    ("deno", "add install"),
    ("mix", "deps.get deps.update"),
    ("pod", "install update"),
];
/// Options that may come before the command, and take a value.
const VALUED: &str =
    "-C -F --cwd --dir --directory --filter --prefix --project --python --workspace";

pub(super) fn is_needed(name: &str, args: &[Word]) -> bool {
    let name = if name.starts_with("pip3") { "pip" } else { name };
    let options =
        Options::guess(args, &format!("{VALUED} {}", if name == "npm" { "-w" } else { "" }));
    // `cargo +nightly` picks a toolchain.
    let words = options.operands.iter().map(|it| it.text.as_str());
    let words: Vec<_> = words.filter(|it| !it.starts_with('+')).collect();
    let is_local = |word: &str| word.starts_with(['.', '/']);
    let has_version = |word: &str| !is_local(word) && word.rfind('@').is_some_and(|at| at > 0);
    if options.names("--offline --no-index --no-install --list")
        || (name == "cargo" && options.names("--frozen"))
        || (among("bundle gem", name) && options.names("--local"))
    {
        return false;
    }
    match (name, &words[..]) {
        (_, ["pip", ..]) if name.starts_with("python") => {
            matches!(args, [flag, _, rest @ ..] if flag.text == "-m" && is_needed("pip", rest))
        }
        ("npx" | "bunx", [package, ..]) | ("npm" | "bun", ["exec" | "x", package, ..]) => {
            // What follows the package's name is for the package.
            let mut own = args.iter().take_while(|word| word.text != *package);
            own.any(|word| among("-y --yes", &word.text)) || has_version(package)
        }
        ("npm", ["pack" | "init", package, ..]) => {
            !is_local(package) && !options.names("--pack-destination --scope")
        }
        ("yarn", []) | ("bundle", []) | ("uvx" | "pnpx", [_, ..]) => true,
        ("uv", ["run", ..]) => options.names("--with --with-requirements"),
        ("uv", ["pip" | "tool", task, ..]) => among("compile install run sync upgrade", task),
        ("go", ["mod", "download", ..]) | ("dotnet", ["add", .., "package", _]) => true,
        ("go", ["install" | "run", package, ..]) => has_version(package),
        ("dart" | "flutter", ["pub", task, ..]) => among("add get outdated upgrade", task),
        ("conda" | "mamba" | "micromamba", ["env", task, ..]) => among("create update", task),
        (_, [task, ..]) => INSTALLERS.iter().any(|it| among(it.0, name) && among(it.1, task)),
        _ => false,
    }
}
