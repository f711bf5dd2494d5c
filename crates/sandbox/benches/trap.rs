//! What the trap adds to a command that does nothing but change files: `cargo bench -p parchin-sandbox --bench trap`.
#![expect(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

use std::sync::Arc;
use std::time::Instant;
use std::{env, fs, io};

use parchin_sandbox::oversight::{Answer, Attempt, Overseer, Who};
use parchin_sandbox::{Ending, Spec, Workspace};

const FILES: u32 = 5_000;
const RUNS: usize = 9;

struct Lenient;

impl Overseer for Lenient {
    fn answer(&self, _: Attempt, _: Who) -> Answer {
        Answer::Proceed
    }
}

fn main() {
    if env::var_os("PARCHIN_SANDBOX").is_some() {
        return change_files();
    }
    for (name, is_trapped) in [("without the trap", false), ("with the trap", true)] {
        let mut times: Vec<_> = (0..RUNS).map(|_| milliseconds(is_trapped)).collect();
        times.sort_unstable();
        let (least, median) = (times[0], times[RUNS / 2]);
        println!(
            "{FILES} files created, overwritten and deleted {name}: median {median} ms, least {least} ms"
        );
    }
}

/// Runs this program again in a sandbox, and returns the time that it reports.
fn milliseconds(is_trapped: bool) -> u64 {
    let (folder, program) = (tempfile::tempdir().unwrap(), env::current_exe().unwrap());
    let spec = Spec {
        workspace: Some(Workspace::new(folder.path())),
        read: vec![program.clone()],
        overseer: is_trapped.then(|| Arc::new(Lenient) as _),
        ..Spec::new([program])
    };
    let mut said = Vec::new();
    let outcome = parchin_sandbox::start(spec).unwrap().relay(io::empty(), &mut said, io::stderr());
    assert_eq!(outcome.unwrap().ending, Ending::Exited(0));
    String::from_utf8(said).unwrap().trim().parse().unwrap()
}

fn change_files() {
    let began = Instant::now();
    for number in 0..FILES {
        let name = number.to_string();
        fs::write(&name, "first").unwrap();
        fs::write(&name, "second").unwrap();
        fs::remove_file(&name).unwrap();
    }
    println!("{}", began.elapsed().as_millis());
}
