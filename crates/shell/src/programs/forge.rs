//! `gh`: its words, which the caller classifies, and the files that it would send.

use super::{Run, outside, prefix};
use crate::Act;
use crate::options::{Options, among};
use crate::word::Word;

const SENT: &str = "--body-file --notes-file --input --env-file";
const FIELDS: &str = "-F --field";
const VALUED: &str =
    "-b -d -f -H -n -q -R -t -X --body --desc --jq --notes --repo --search --title";

pub(super) fn read(run: &mut Run, args: &[Word]) -> Option<()> {
    let options = Options::guess(args, &format!("{SENT} {FIELDS} {VALUED}"));
    let (noun, verb) = (options.operand(0), options.operand(1));
    // `-F` gives a field to `api` and `workflow run`, and names a file everywhere else.
    let fields =
        options.values(FIELDS).into_iter().filter_map(|value| match among("api workflow", noun) {
            true => Some(value.split_once("=@")?.1),
            false => Some(value),
        });
    for name in options.values(SENT).into_iter().chain(fields) {
        run.read(&Word::new(name));
    }
    let skipped = match (noun, verb) {
        ("gist", "create") => 2,
        ("release", "create" | "upload") => 3,
        _ => usize::MAX,
    };
    options.operands.iter().skip(skipped).for_each(|file| run.read(file));
    if verb.starts_with("delete") && !options.names("--help") {
        run.walk.act(Act::Destroy(outside::DELETES));
    }
    run.mention(args);
    let (folder, step) = (run.folder.clone(), run.step(prefix::of("gh", args)));
    let args = args.iter().map(|word| word.text.clone()).collect();
    run.walk.act(Act::Forge { folder, args, step });
    Some(())
}
