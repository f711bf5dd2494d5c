//! git's commands that reach another repository, and how they reach it.

use crate::address::Address;
use crate::options::{Options, among, texts};
use crate::programs::Run;
use crate::word::Word;
use crate::{Act, Outside};

const VALUED: &str = "-b -c -j -o -s -X --branch --config --deepen --depth --filter --jobs --name \
    --origin --reference --shallow-since --sort --strategy --strategy-option";

/// `None` if the command stays on this machine, or where it goes is not known.
pub(super) fn read(run: &mut Run, command: &str, args: &[Word]) -> Option<()> {
    let (options, folder) = (Options::guess(args, VALUED), run.folder.clone());
    let (first, prefix) = (options.operand(0), prefix(command, args));
    let target = match command {
        "push" => {
            let args = texts(args).map(|words| words.into_iter().map(String::from).collect());
            run.walk.act(Act::Push { folder, args, step: run.step(prefix) });
            return Some(());
        }
        "send-email" => {
            run.outside(Outside::Service, None);
            return Some(());
        }
        "clone" => return by_url(run, options.operands.first()?, None),
        "submodule" if first == "add" => return by_url(run, options.operands.get(1)?, None),
        "submodule" if first == "update" && !options.names("-N --no-fetch") => None,
        "remote" if among("prune show update", first) && !options.names("-n") => None,
        "fetch" | "pull" | "ls-remote" => options.operands.first(),
        _ => return None,
    };
    match target {
        Some(url) if url.start().contains(':') => return by_url(run, url, prefix),
        Some(path) if path.known().is_none_or(|it| it.starts_with(['.', '/'])) => {
            run.opaque(prefix)
        }
        _ => run.walk.act(Act::Fetch { folder, step: run.step(prefix) }),
    }
    Some(())
}

fn by_url(run: &mut Run, url: &Word, prefix: Option<String>) -> Option<()> {
    match url.start().split_once(':').filter(|(start, _)| !start.contains('/'))?.0 {
        "http" | "https" => run.connect(Address::of_url(url, 443), prefix),
        "file" => run.opaque(prefix),
        _ => run.outside(Outside::Remote, prefix),
    }
    Some(())
}

fn prefix(command: &str, args: &[Word]) -> Option<String> {
    let options = Options::guess(args, "");
    (among("push pull fetch", command) && !options.has("--repo -o --push-option")).then_some(())?;
    Some(match options.operand(0) {
        "" => format!("git {command}"),
        remote => format!("git {command} {}", crate::quote(remote)),
    })
}
