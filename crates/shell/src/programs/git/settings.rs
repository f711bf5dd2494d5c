//! git's commands that change its settings, and which settings make it run a program or go elsewhere.

use crate::Act;
use crate::options::{Options, among};
use crate::programs::Run;
use crate::word::Word;

/// Sections in which any key may do so.
const SECTIONS: &str = "alias browser credential difftool filter hook http include includeif \
    instaweb man mergetool pager protocol sendemail url";
/// The last parts of the keys that do so in other sections.
const KEYS: &str = "alternaterefscommand askpass cmd command defaultkeycommand difffilter driver \
    editor external fsmonitor gitproxy hookspath packobjectshook pager program proxy pushurl \
    receivepack sshcommand templatedir textconv uploadpack url vcs worktree";

/// `None` if the command is only opaque.
pub(super) fn read(run: &mut Run, command: &str, args: &[Word]) -> Option<()> {
    let options = Options::guess(args, "-f -t --file --type --default --comment");
    let is_obeyed = match command {
        "remote" => among("add rename set-url", options.operand(0)),
        "config" => config(run, &options)?,
        _ => false,
    };
    let folder = run.folder.clone();
    is_obeyed.then(|| run.walk.act(Act::Configure { folder, step: run.step(None) }))
}

/// Whether it changes such a key in the repository. Notes any other file that it reads or changes.
fn config(run: &mut Run, options: &Options) -> Option<bool> {
    let (first, file) = (options.operand(0), options.values("-f --file").pop());
    let has_verb = among("set unset", first);
    let reads = among("get list", first)
        || options.flags.iter().any(|(flag, _)| flag.starts_with("--get"))
        || (options.operands.len() < 2 && !options.names("--unset --unset-all"));
    match file {
        Some(file) if reads => run.read(&Word::new(file)),
        Some(file) => run.write(file),
        None if reads => {}
        None if options.has("--global") => {
            run.walk.act(Act::Write(run.walk.files.home()?.join(".gitconfig")));
        }
        None if options.has("--system") => run.write("/etc/gitconfig"),
        None => {
            let key = options.operand(usize::from(has_verb)).to_ascii_lowercase();
            let (section, last) = (key.split('.').next()?, key.rsplit('.').next()?);
            return Some((among(SECTIONS, section) && last != "postbuffer") || among(KEYS, last));
        }
    }
    None
}
