//! A back end to test, with a scratch folder. A container engine gets a store of its own there, and an image imported
//! from a root file system made of the host's static busybox.

use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parchin_sandbox::{Backend, Container, Ending, Outcome, Spec, Workspace};
use tempfile::TempDir;

pub const IMAGE: &str = "localhost/parchin-test:1";

pub struct Rig {
    pub backend: Backend,
    pub workspace: PathBuf,
    service: Option<Child>,
    folder: TempDir,
}

#[derive(Debug)]
pub struct Ran {
    pub outcome: Outcome,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.outcome.ending, Ending::Exited(0), "{self:?}");
        self.stdout
    }

    /// Fails with `message`, which shows that it was the attempt that failed and not the test's own script.
    #[track_caller]
    pub fn failed(self, message: &str) {
        assert!(matches!(self.outcome.ending, Ending::Exited(1..)), "{self:?}");
        assert!(self.stderr.to_lowercase().contains(message), "{self:?}");
    }
}

impl Rig {
    pub fn bubblewrap() -> Self {
        let folder = tempfile::tempdir().unwrap();
        // An awkward name, since it passes through two command lines.
        let workspace = folder.path().canonicalize().unwrap().join("my work,space");
        fs::create_dir(&workspace).unwrap();
        Self { backend: Backend::Bubblewrap, workspace, service: None, folder }
    }

    pub fn podman() -> Self {
        let mut rig = Self::bubblewrap();
        let (folder, bin) = (rig.path("").display().to_string(), rig.path("rootfs/bin"));
        fs::create_dir_all(&bin).unwrap();
        fs::copy("/bin/busybox", bin.join("busybox")).expect("the package busybox-static");
        for applet in host(Command::new("/bin/busybox").arg("--list"))
            .lines()
            .filter(|&name| name != "busybox")
        {
            symlink("busybox", bin.join(applet)).unwrap();
        }
        host(Command::new("tar").current_dir(&folder).args([
            "-cf",
            "rootfs.tar",
            "-C",
            "rootfs",
            ".",
        ]));
        let settings = "[containers]\ndefault_ulimits=['nofile=1024:1024','nproc=4096:4096']\ncgroups='no-conmon'\n\
                        [engine]\nlock_type='file'\ncgroup_manager='cgroupfs'\nevents_logger='none'\nruntime='runc'\n";
        fs::write(rig.path("containers.conf"), settings).unwrap();
        let podman = format!(
            "env CONTAINERS_CONF={folder}containers.conf TMPDIR={folder} podman --root {folder}store --runroot {folder}run \
             --tmpdir {folder}tmp --network-config-dir {folder}net --storage-driver vfs"
        );
        rig.use_engine("podman", &podman, "--cgroups no-conmon");
        host(Command::new(rig.path("podman")).arg("import").arg(rig.path("rootfs.tar")).arg(IMAGE));
        rig
    }

    /// Docker's own client. The engine behind it is Podman's service, which needs no daemon on the machine.
    pub fn docker() -> Self {
        let mut rig = Self::podman();
        // That service cannot take a comma in a path.
        rig.workspace = rig.path("my workspace");
        fs::create_dir(&rig.workspace).unwrap();
        let socket = format!("unix://{}", rig.path("api.sock").display());
        let mut service = Command::new(rig.path("podman"));
        service
            .args(["system", "service", "--time", "120", &socket])
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        rig.service = Some(service.current_dir(rig.path("")).spawn().unwrap());
        eventually("the service listens", || rig.path("api.sock").exists());
        rig.use_engine(
            "docker",
            &format!("docker --config {} -H {socket}", rig.path("docker.d").display()),
            "",
        );
        rig
    }

    /// The parent group is relative, so that containers stay under whatever limits the tests run under.
    fn use_engine(&mut self, name: &str, client: &str, options: &str) {
        let run = format!("run {options} --cgroup-parent {}", self.group());
        let script = format!(
            "#!/bin/sh\n[ \"$1\" = run ] && shift && set -- {run} \"$@\"\nexec {client} \"$@\"\n"
        );
        // Written by another process: a file that one of our threads has open for writing cannot be run.
        host(
            Command::new("sh")
                .args(["-c", r#"printf %s "$1" >"$0"; chmod +x "$0""#])
                .arg(self.path(name))
                .arg(script),
        );
        self.backend =
            Backend::Container(Container { engine: Some(self.path(name)), image: IMAGE.into() });
    }

    fn group(&self) -> String {
        format!("parchin-test{}", self.folder.path().file_name().unwrap().display())
    }

    /// A path beside the workspace.
    pub fn path(&self, name: &str) -> PathBuf {
        self.workspace.with_file_name(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.workspace.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.workspace.join(name)).unwrap()
    }

    pub fn has(&self, name: &str) -> bool {
        self.workspace.join(name).symlink_metadata().is_ok()
    }

    /// Builds `probe.c` in the workspace.
    pub fn build_probe(&self) {
        self.build("probe", include_str!("probe.c"));
    }

    /// Builds a C program in the workspace.
    pub fn build(&self, name: &str, source: &str) {
        let file = format!("{name}.c");
        self.write(&file, source);
        host(
            Command::new("cc")
                .current_dir(&self.workspace)
                .args(["-static", "-pthread", "-o", name, &file]),
        );
        fs::set_permissions(self.workspace.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn named(&self) -> Workspace {
        let mut workspace = Workspace::new(&self.workspace);
        workspace.secret = Arc::new(|path| {
            [".env", ".ssh", ".aws/credentials"].iter().any(|name| path.ends_with(name))
        });
        workspace
    }

    pub fn spec(&self, script: &str) -> Spec {
        Spec {
            backend: self.backend.clone(),
            workspace: Some(self.named()),
            ..Spec::new(["sh", "-c", script])
        }
    }

    pub fn sh(&self, script: &str) -> Ran {
        run(self.spec(script))
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if let Some(service) = &mut self.service {
            let _ = service.kill();
            let _ = service.wait();
        }
        if self.backend != Backend::Bubblewrap {
            let find = [
                "/sys/fs/cgroup",
                "-depth",
                "-type",
                "d",
                "-path",
                &format!("*/{}*", self.group()),
                "-delete",
            ];
            let _ = Command::new("find").args(find).output();
        }
    }
}

pub fn run(spec: Spec) -> Ran {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let command = parchin_sandbox::start(spec).unwrap_or_else(|error| panic!("{error}"));
    let outcome = command.relay(io::empty(), &mut stdout, &mut stderr).unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    Ran { outcome, stdout: text(stdout), stderr: text(stderr) }
}

#[track_caller]
pub fn host(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{command:?}: {stdout}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    stdout
}

#[track_caller]
pub fn eventually(what: &str, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Whether some process holds the lock on this file. Every process of a test's command inherits it.
pub fn is_held(path: &Path) -> bool {
    fs::File::open(path).is_ok_and(|file| file.try_lock().is_err())
}
