//! Acts as the shim whose name it is started under, as the `parchin` program does.

use std::path::PathBuf;
use std::process::ExitCode;

fn main() -> ExitCode {
    let mut args = std::env::args_os();
    let program = PathBuf::from(args.next().unwrap_or_default());
    let name = program.file_name().unwrap_or_default();
    parchin_git::broker::shim(name, args.collect()).unwrap_or(127).into()
}
