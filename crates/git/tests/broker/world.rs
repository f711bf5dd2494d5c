//! A project, a remote and a running broker, all in one scratch folder.
//!
//! There is no real sandbox. "Inside" is a shell with another home, no credentials and the shims.

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use parchin_git::broker::{Authority, Broker, Forge, Push, Request, SHIMS, SOCKET_VARIABLE};
use parchin_git::{Git, Repository};

pub const PASSWORD: &str = "dummy-word-for-the-remote";
pub const FORGE_TOKEN: &str = "dummy-token-for-the-forge";

/// Something in the shape of an issued token.
pub fn token() -> String {
    format!("ghp_{}", "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8")
}

pub fn is_secret_file(path: &Path) -> bool {
    path.ends_with(".env")
}

#[derive(Default)]
pub struct Session {
    root: PathBuf,
    pub requests: Mutex<Vec<Request>>,
    pub tips: Mutex<Vec<String>>,
    /// Whether the person says no to a push, and to a `gh` command that is not a read.
    pub declines: Mutex<bool>,
}

impl Authority for Session {
    fn repository(&self, folder: &Path) -> Option<Repository> {
        Repository::find(folder)
            .filter(|found| found.common_dir.starts_with(self.root.join("project")))
    }

    fn permit(&self, request: &Request) -> Result<(), String> {
        self.requests.lock().unwrap().push(request.clone());
        let asks = matches!(request, Request::Push(_) | Request::Forge { kind: Forge::Other, .. });
        if asks && *self.declines.lock().unwrap() {
            Err("The person said no.".into())
        } else {
            Ok(())
        }
    }

    fn fetched(&self, tips: Vec<String>) {
        self.tips.lock().unwrap().extend(tips);
    }

    fn is_writable(&self, path: &Path) -> bool {
        path.starts_with(self.root.join("opened"))
    }
}

pub struct World {
    _folder: tempfile::TempDir,
    pub root: PathBuf,
    pub git: Git,
    pub session: Arc<Session>,
}

impl World {
    /// `project` and `other` are clones of `remote.git`, which has one commit on `main`.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["bin", "home", "inside", "opened", "project", "scratch"] {
            fs::create_dir(root.join(name)).unwrap();
        }
        let shim = std::env::current_exe().unwrap().with_file_name("../examples/broker-shim");
        assert!(shim.exists(), "build the shim first: cargo build -p parchin-git --examples");
        for name in SHIMS {
            std::os::unix::fs::symlink(&shim, root.join("bin").join(name)).unwrap();
        }
        let git = Git::new("git".into(), std::env::var_os("PATH").unwrap())
            .with_variable("HOME", root.join("home"))
            .with_variable("XDG_CONFIG_HOME", root.join("home/.config"))
            .with_variable("GH_CONFIG_DIR", root.join("home/gh"))
            .with_variable("GH_HOST", "github.com")
            .with_variable("GH_TOKEN", FORGE_TOKEN)
            .with_variable("GIT_CONFIG_GLOBAL", root.join("home/.gitconfig"))
            .with_variable("GIT_CONFIG_NOSYSTEM", "1")
            .with_variable("no_proxy", "*");
        let session = Arc::new(Session { root: root.clone(), ..Session::default() });
        let broker = Broker {
            git: git.clone(),
            gh: Some("gh".into()),
            scratch: root.join("scratch"),
            is_secret_file: Arc::new(is_secret_file),
            authority: session.clone(),
        };
        let listener = UnixListener::bind(root.join("socket")).unwrap();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let broker = broker.clone();
                std::thread::spawn(move || broker.serve(stream));
            }
        });
        let world = Self { _folder: folder, root, git, session };
        world.outside(
            "cd ..; git init -q --bare -b main remote.git; git init -qb main other; cd other
             git remote add origin ../remote.git; commit first one; git push -qu origin main
             cd ..; git clone -q remote.git project; git -C project remote set-url origin ../remote.git",
        );
        fs::write(world.root.join("inside/.gitconfig"), "[remote \"origin\"]\nvcs = parchin\n")
            .unwrap();
        world
    }

    /// Runs a script in the project as the user, and returns all that it printed.
    #[track_caller]
    pub fn outside(&self, script: &str) -> String {
        self.run(script, false, true)
    }

    /// Runs a script in the project as the agent.
    #[track_caller]
    pub fn inside(&self, script: &str) -> String {
        self.run(script, true, true)
    }

    /// Checks that the agent's script fails for `reason`, and that the remote is as it was.
    #[track_caller]
    pub fn refuses(&self, script: &str, reason: &str) -> String {
        let remote = || self.outside("cd ../remote.git; git for-each-ref; git count-objects -v");
        let before = remote();
        let printed = self.run(script, true, false);
        assert!(printed.contains(reason), "`{script}` printed: {printed}");
        assert_eq!(remote(), before);
        printed
    }

    pub fn remote_tip(&self, name: &str) -> String {
        self.outside(&format!("git -C ../remote.git rev-parse -q --verify {name} || true"))
    }

    pub fn last_push(&self) -> Option<Push> {
        self.session.requests.lock().unwrap().iter().rev().find_map(|request| match request {
            Request::Push(push) => Some(push.clone()),
            _ => None,
        })
    }

    #[track_caller]
    fn run(&self, script: &str, is_inside: bool, succeeds: bool) -> String {
        let prelude = r#"exec 2>&1; commit() { echo "$2" >"$1"; git add -f "$1"; git commit -qm "Write $1"; }"#;
        let mut command = Command::new("sh");
        command
            .args(["-ec", &format!("{prelude}\n{script}")])
            .current_dir(self.root.join("project"));
        let path = std::env::var("PATH").unwrap();
        command
            .env_clear()
            .env("ROOT", &self.root)
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .stdin(Stdio::null());
        command.envs([
            ("GIT_AUTHOR_NAME", "A"),
            ("GIT_COMMITTER_NAME", "A"),
            ("EMAIL", "a@example.test"),
        ]);
        if is_inside {
            command
                .env("HOME", self.root.join("inside"))
                .env(SOCKET_VARIABLE, self.root.join("socket"));
            command.env("PATH", format!("{}/bin:{path}", self.root.display()));
        } else {
            command.env("HOME", self.root.join("home")).env("PATH", path);
        }
        let output = command.output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        assert_eq!(output.status.success(), succeeds, "`{script}` printed: {printed}");
        printed
    }
}
