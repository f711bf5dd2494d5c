//! What each known program does with its arguments.
//!
//! Each function here returns `None` when it cannot tell, which makes the command opaque.

mod archives;
mod filters;
mod forge;
mod git;
mod machine;
mod outside;
mod prefix;
mod processes;
mod readers;
mod registry;
mod search;
mod sites;
mod wrappers;
mod writers;

use std::path::{Path, PathBuf};

use crate::Audience;
use crate::address::Address;
use crate::options::{Options, among, texts};
use crate::script::Walk;
use crate::word::{Kind, Word};
use crate::{Act, Outside, Step, patch};

const SYSTEM_FOLDERS: &[&str] = &["/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin"];
/// The known commands that every shell has built in, so that no file on the `PATH` stands for them.
const BUILTINS: &str = ": . [ command echo eval false kill printf pwd set source test true type";

const MAX_STEP_WORDS: usize = 64;

/// One program's run.
pub(crate) struct Run<'w, 'f> {
    walk: &'w mut Walk<'f>,
    folder: PathBuf,
    /// The here-document on its standard input.
    input: Option<&'w str>,
    name: String,
    /// See [`Step::words`].
    words: Option<Vec<String>>,
    /// Whether the shell starts it, and not another program.
    is_from_shell: bool,
    /// Whether something around it, such as a variable, may change what its words mean.
    is_altered: bool,
}

impl<'w, 'f> Run<'w, 'f> {
    pub fn new(walk: &'w mut Walk<'f>, folder: &Path, input: Option<&'w str>) -> Self {
        Self {
            walk,
            folder: folder.to_owned(),
            input,
            name: String::new(),
            words: None,
            is_from_shell: true,
            is_altered: false,
        }
    }

    fn read(&mut self, word: &Word) {
        let path = self.folder.join(&word.text);
        match word.kind {
            _ if word.text == "-" => {}
            Kind::Quoted | Kind::Loose => {}
            Kind::Matched => self.walk.act(Act::Sweep(path)),
            _ => self.walk.act(Act::Read(path)),
        }
    }

    fn write(&mut self, name: &str) {
        self.walk.act(Act::Write(self.folder.join(name)));
    }

    /// Notes the known `operands` as looked at, or with none at all the working folder.
    fn list(&mut self, operands: &[&Word]) {
        if operands.is_empty() {
            self.walk.act(Act::List(self.folder.clone()));
        }
        for name in operands.iter().filter_map(|word| word.known()) {
            self.walk.act(Act::List(self.folder.join(name)));
        }
    }

    /// Notes that all under `name` is deleted.
    fn erase(&mut self, name: &str) {
        let path = self.folder.join(name);
        self.walk.act(Act::Remove(path.clone()));
        if !self.walk.is_lost || name.starts_with('/') {
            self.walk.act(Act::Erase(path));
        }
    }

    fn step(&self, prefix: Option<String>) -> Step {
        Step {
            what: self.name.clone(),
            prefix: prefix.filter(|_| !self.is_altered),
            folder: self.folder.clone(),
            words: self.words.clone(),
        }
    }

    fn opaque(&mut self, prefix: Option<String>) {
        self.walk.act(Act::Opaque(self.step(prefix)));
    }

    fn outside(&mut self, why: Outside, prefix: Option<String>) {
        self.walk.act(Act::Outside(why, self.step(prefix)));
    }

    /// Notes a connection, or an opaque step if its address is not known.
    fn connect(&mut self, address: Option<Address>, prefix: Option<String>) {
        let step = self.step(prefix);
        self.walk.act(match address {
            Some(Address { host, port }) => Act::Site { host, port, step },
            None => Act::Opaque(step),
        });
    }

    /// Notes the files that `words` may name, as `FILE`, `@FILE`, `name=FILE` or `-xFILE`.
    fn mention(&mut self, words: &[Word]) {
        let loaders = match among("dotenv dotenvx env-cmd", &self.name) {
            true => "-e -f --file --env-file",
            false => "--env-file --env-file-if-exists",
        };
        // These name a file that the program leaves alone, or a key that it only logs in with.
        let unread = if among("ssh scp sftp", &self.name) { "-i" } else { "--exclude" };
        let mut previous = "";
        for text in words.iter().map(|it| it.known().unwrap_or_default()) {
            let attached = text.split_once('=').filter(|_| text.starts_with("--"));
            let (option, value) = attached.unwrap_or((previous, text));
            previous = text;
            if value.is_empty() || text.len() >= 4_096 || option == unread {
                continue;
            } else if among(loaders, option) {
                self.walk.act(Act::Load(self.folder.join(value)));
                continue;
            }
            let attached = text.strip_prefix('-').and_then(|it| it.get(1..));
            let named = text.rsplit(['=', '@', '<']).next();
            let names = [Some(text), named, attached, text.strip_prefix("file://")];
            for path in names.into_iter().flatten().map(|name| self.folder.join(name)) {
                if path != self.folder && self.walk.files.exists(&path) {
                    self.walk.act(Act::Mention(path));
                }
            }
        }
    }

    /// Reads a command that this one runs.
    fn nested(&mut self, words: &[Word]) {
        let (folder, input, is_altered) = (&self.folder, self.input, self.is_altered);
        let is_from_shell = self.is_from_shell && self.name == "command";
        self.walk.deeper(|walk| {
            run(&mut Run { is_altered, is_from_shell, ..Run::new(walk, folder, input) }, words);
        });
    }

    fn script(&mut self, text: &str) {
        let (inner, here) = (self.walk.variables.inherited(), [self.folder.clone()]);
        self.walk.budget = self.walk.budget.saturating_sub(inner.count());
        let outer = std::mem::replace(&mut self.walk.variables, inner);
        self.walk.deeper(|walk| walk.script(text, &here));
        self.walk.variables = outer;
    }
}

/// Notes what the command `words` does, with the variables `settings` set for it.
pub(crate) fn start(command: &mut Run, settings: &[(&str, Word)], words: &[Word]) {
    settings.iter().for_each(|(name, value)| wrappers::set(command, name, value.known()));
    run(command, words);
}

fn run(run: &mut Run, words: &[Word]) {
    let Some((program, args)) = words.split_first() else { return };
    let Some(written) = program.known() else {
        return run.walk.unsure("a program whose name is not known");
    };
    let (folder, name) = written.rsplit_once('/').map_or((None, written), |it| (Some(it.0), it.1));
    let leading = words.iter().map_while(Word::known).take(MAX_STEP_WORDS).map(String::from);
    run.words = (!run.is_altered).then(|| leading.collect());
    run.name = name.into();
    let is_foreign = folder.is_some_and(|it| !SYSTEM_FOLDERS.contains(&it)) && name != "parchin";
    if is_foreign {
        run.name = written.into();
        run.mention(std::slice::from_ref(program));
        run.opaque(prefix::of_task(written, args));
        run.is_altered = true;
    }
    if known(run, name, args).is_some() {
        let is_built_in = run.is_from_shell && among(BUILTINS, written);
        if !is_built_in && !is_foreign && !among("apply_patch applypatch", written) {
            run.walk.act(Act::Program(written.into()));
        }
        return;
    }
    run.mention(args);
    let prefix = prefix::of(name, args);
    if foresee(run, name, args, &prefix).is_none() && !is_foreign {
        run.opaque(prefix);
    }
}

/// The programs that may be understood in full.
fn known(run: &mut Run, name: &str, args: &[Word]) -> Option<()> {
    match name {
        "git" => git::read(run, args),
        "gh" => forge::read(run, args),
        "grep" | "egrep" | "fgrep" => search::grep(run, args),
        "rg" => search::ripgrep(run, args),
        "find" => search::find(run, args),
        "diff" => search::diff(run, args),
        "sed" => filters::sed(run, args),
        "awk" | "gawk" | "mawk" => filters::awk(run, args),
        "jq" => filters::jq(run, args),
        "parchin" => own(run, args),
        "eval" => {
            run.script(&texts(args)?.join(" "));
            None
        }
        "source" | "." => {
            let file = args.first()?.known().filter(|it| *it != "/dev/stdin")?;
            run.walk.act(Act::Load(run.folder.join(file)));
            run.mention(&args[1..]);
            run.opaque(prefix::of(name, args));
            Some(())
        }
        "apply_patch" | "applypatch" => {
            let acts = patch::analyse(run.input.or_else(|| args.first()?.known())?, &run.folder);
            (!acts.is_empty()).then_some(())?;
            acts.into_iter().chain([Act::Patch]).for_each(|act| run.walk.act(act));
            Some(())
        }
        _ => wrappers::read(run, name, args)
            .or_else(|| readers::read(run, name, args))
            .or_else(|| writers::read(run, name, args))
            .or_else(|| processes::read(run, name, args))
            .or_else(|| machine::read(run, name, args)),
    }
}

/// Notes what a program that is not understood will need. `None` if no need is foreseen.
fn foresee(run: &mut Run, name: &str, args: &[Word], prefix: &Option<String>) -> Option<()> {
    archives::note_files(run, name, args);
    (!wants_help(name, args)).then_some(())?;
    if registry::is_needed(name, args) {
        run.walk.act(Act::Registry(run.step(prefix.clone())));
        return Some(());
    }
    sites::read(run, name, args, prefix).or_else(|| outside::read(run, name, args, prefix))
}

/// Whether it only asks for the program's help or version, and not for those of one that it runs.
fn wants_help(name: &str, args: &[Word]) -> bool {
    let options = Options::guess(args, "");
    let operands = &options.operands[..];
    let passes_on = among("ssh sshpass su npx uvx bunx", name) && !operands.is_empty()
        || operands.iter().rev().skip(1).any(|it| among("dlx exec run shell", &it.text));
    let is_bare = operands.iter().all(|it| it.text == "compose");
    among("help version", options.operand(0))
        || (options.names("--help") && !passes_on)
        || (options.names("--version") && is_bare)
        || matches!(args, [only] if among("-h -v -V -version", &only.text))
}

/// parchin's own commands. A word that is only known at run time matches none.
fn own(run: &mut Run, args: &[Word]) -> Option<()> {
    let words: Vec<_> = args.iter().map(|word| word.known().unwrap_or("?")).collect();
    let (command, arguments) = words.split_first()?;
    match Audience::of(command, arguments) {
        _ if among("help -h --help -V --version", command) => return None,
        Audience::Anyone => return None,
        Audience::AgentIfApproved => {
            run.mention(args);
            run.outside(Outside::System, Some(format!("parchin {command}")));
        }
        Audience::Host | Audience::User => run.walk.act(Act::Operator),
    }
    Some(())
}
