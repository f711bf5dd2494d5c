//! What it costs to start `true` in the sandbox, beside bare bubblewrap: `cargo bench -p parchin-sandbox`.
//!
//! There are two peers. "Namespaces only" is the shortest bubblewrap command that isolates at all. "With limits" adds
//! what one would type to come near our defaults: a read-only root, the parts of `/etc` that programs need, and
//! `prlimit`. Neither has a seccomp filter or a control group. All take turns, so that load falls on each alike.

use std::error::Error;
use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use parchin_sandbox::{Ending, Spec, Workspace};

const ROUNDS: usize = 300;
const NAMESPACES: &str = "--unshare-all --unshare-user --disable-userns --die-with-parent --new-session --cap-drop ALL \
                          --clearenv --ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib \
                          --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp";
const LIMITS: &str = "--ro-bind-try /etc/alternatives /etc/alternatives --ro-bind-try /etc/ssl/certs /etc/ssl/certs \
                      --ro-bind /etc/ld.so.cache /etc/ld.so.cache --ro-bind /etc/passwd /etc/passwd \
                      --remount-ro / --remount-ro /proc /usr/bin/prlimit --nproc=1024 --data=4294967296 --cpu=3600";

type Outcome = Result<(), Box<dyn Error>>;

fn bare(workspace: Option<&Path>, more: &str) -> Outcome {
    let mut command = Command::new("/usr/bin/bwrap");
    command.args(NAMESPACES.split_whitespace());
    match workspace {
        Some(path) => command.arg("--bind").args([path, path]),
        None => command.args(["--tmpfs", "/workspace"]),
    };
    let output = command.args(more.split_whitespace()).arg("/bin/true").output()?;
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

fn ours(workspace: Option<&Path>) -> Outcome {
    let spec = Spec { workspace: workspace.map(Workspace::new), ..Spec::new(["/bin/true"]) };
    let ending = parchin_sandbox::start(spec)?.relay(io::empty(), io::sink(), io::sink())?.ending;
    if ending == Ending::Exited(0) { Ok(()) } else { Err(format!("{ending:?}").into()) }
}

fn main() -> Outcome {
    let folder = tempfile::tempdir()?;
    for (kind, workspace) in [("temporary", None), ("named", Some(folder.path()))] {
        let contenders: [&dyn Fn() -> Outcome; 3] =
            [&|| ours(workspace), &|| bare(workspace, ""), &|| bare(workspace, LIMITS)];
        let mut times = [const { Vec::new() }; 3];
        for _ in 0..ROUNDS {
            for (times, run) in times.iter_mut().zip(contenders) {
                let began = Instant::now();
                run()?;
                times.push(began.elapsed().as_secs_f64() * 1000.0);
            }
        }
        let [ours, namespaces, limits] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 2]
        });
        println!("{kind} workspace, medians of {ROUNDS}: parchin {ours:.1} ms");
        println!(
            "  bubblewrap, namespaces only {namespaces:.1} ms: ratio {:.2}",
            ours / namespaces
        );
        println!("  bubblewrap, with limits {limits:.1} ms: ratio {:.2}", ours / limits);
    }
    Ok(())
}
