//! Archivers and copiers. They stay opaque, but the files that they are given are noted as read, so
//! that packing a secret file is refused and does not quietly pack its mask.

use super::{Run, outside};
use crate::options::{Options, among};
use crate::word::Word;

const TAR_VALUED: &str =
    "-C -f -I -T -X --directory --exclude --exclude-from --file --files-from --transform";
const RSYNC_VALUED: &str = "-e -f --exclude --exclude-from --filter --include --rsh";

pub(super) fn note_files(run: &mut Run, name: &str, args: &[Word]) {
    let files = match name {
        "tar" | "gtar" | "bsdtar" => return tar(run, args),
        "zip" => {
            // What follows these are patterns, and not files to pack.
            let end = args.iter().position(|it| among("-d -x -i --exclude --include", &it.text));
            let operands = Options::guess(&args[..end.unwrap_or(args.len())], "-P -b -n").operands;
            operands.into_iter().skip(1).collect()
        }
        "7z" | "7za" | "7zz" if args.first().is_some_and(|it| among("a u", &it.text)) => {
            Options::guess(args, "").operands.into_iter().skip(2).collect()
        }
        "rsync" | "scp" => {
            let valued = if name == "scp" { "-c -F -i -J -l -o -P" } else { RSYNC_VALUED };
            let mut sources = Options::guess(args, valued).operands;
            sources.pop();
            sources.retain(|word| !outside::is_remote(word));
            sources
        }
        _ if among("brotli bzip2 gzip lz4 pigz xz zcat zstd", name) => {
            Options::guess(args, "-o -S").operands
        }
        _ => return,
    };
    files.into_iter().for_each(|file| run.read(file));
}

fn tar(run: &mut Run, args: &[Word]) {
    // The first word holds options even with no dash, as in `tar czf`.
    let mut args = args.to_vec();
    if let Some(first) = args.first_mut().filter(|it| !it.text.starts_with('-')) {
        let archive = if first.text.contains('f') { "f" } else { "" };
        *first = Word::new(format!("-{}{archive}", first.text.replace('f', "")));
    }
    let options = Options::guess(&args, TAR_VALUED);
    if !options.names("-c -r -u --create --append --update") {
        return;
    }
    let base = options.values("-C --directory").pop().unwrap_or_default();
    let inside = run.folder.join(base);
    let outer = std::mem::replace(&mut run.folder, inside);
    options.operands.iter().for_each(|file| run.read(file));
    run.folder = outer;
}
