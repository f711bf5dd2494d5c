//! What it costs to start `true` in the sandbox, beside bare bubblewrap: `cargo bench -p parchin-sandbox`.
//!
//! The peer is the shortest bubblewrap command that isolates as much: it has no seccomp filter, no limits, no `/etc`
//! and no change of user. The two take turns, so that load on the machine falls on both.

use std::error::Error;
use std::io;
use std::process::Command;
use std::time::Instant;

use parchin_sandbox::{Ending, Spec, Workspace};

const ROUNDS: usize = 300;
const BARE: &str = "--unshare-all --unshare-user --disable-userns --die-with-parent --new-session --cap-drop ALL \
                    --clearenv --ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib \
                    --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp";

type Outcome = Result<(), Box<dyn Error>>;

fn main() -> Outcome {
    let folder = tempfile::tempdir()?;
    for workspace in [None, Some(folder.path())] {
        let bare = || -> Outcome {
            let mut command = Command::new("bwrap");
            command.args(BARE.split_whitespace());
            match workspace {
                Some(path) => command.arg("--bind").args([path, path]),
                None => command.args(["--tmpfs", "/workspace"]),
            };
            if command.arg("/bin/true").output()?.status.success() {
                Ok(())
            } else {
                Err("bwrap failed".into())
            }
        };
        let ours = || -> Outcome {
            let spec =
                Spec { workspace: workspace.map(Workspace::new), ..Spec::new(["/bin/true"]) };
            let ending =
                parchin_sandbox::start(spec)?.relay(io::empty(), io::sink(), io::sink())?.ending;
            if ending == Ending::Exited(0) { Ok(()) } else { Err(format!("{ending:?}").into()) }
        };
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (times, run) in times.iter_mut().zip([&bare as &dyn Fn() -> Outcome, &ours]) {
                let began = Instant::now();
                run()?;
                times.push(began.elapsed().as_secs_f64() * 1000.0);
            }
        }
        let [bare, ours] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 2]
        });
        let kind = if workspace.is_some() { "named" } else { "temporary" };
        println!(
            "{kind} workspace: bubblewrap {bare:.1} ms, parchin {ours:.1} ms, ratio {:.2} (medians of {ROUNDS})",
            ours / bare
        );
    }
    Ok(())
}
