//! The model proxy that hooks start when a session needs it, and that ends when none does.
//!
//! Each session leaves a lease that names its agent's process, so a session that is killed, or lost in a reboot,
//! keeps nothing running. The hook binds the port itself and hands it over, so no request finds it closed.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use super::agent::Process;
use crate::Store;

/// Locked by whoever decides to start or end the proxy, so that they take turns.
const TURN: &str = "turn";
/// Locked by the proxy for as long as it takes connections.
const RUNNING: &str = "running";
/// Exists while `parchin serve` waits for the port.
const WANTED: &str = "wanted";
const LEASES: &str = "leases";

const PULSE: Duration = Duration::from_millis(200);
/// How long the proxy stays after the last session, so that a script's next run finds it.
const LINGER: Duration = Duration::from_secs(5);
/// How long a port may take to pass from one of parchin's processes to another.
const PATIENCE: Duration = Duration::from_secs(3);

/// The proxy at one address, whether or not it is running.
pub struct OnDemand {
    store: Store,
    address: SocketAddr,
    folder: PathBuf,
}

impl OnDemand {
    /// The one at `address`.
    pub fn at(store: &Store, address: SocketAddr) -> Self {
        let folder = store.home().join("proxies").join(address.port().to_string());
        Self { store: store.clone(), address, folder }
    }

    /// Has a proxy listen for as long as `session` lasts. It is an error if another program has the port.
    pub fn need(&self, session: &str) -> io::Result<()> {
        let _turn = self.take_turn()?;
        fs::write(self.lease(session), serde_json::to_vec(&Process::of_agent())?)?;
        let (running, began) = (self.open(RUNNING)?, Instant::now());
        if running.try_lock().is_err() {
            return Ok(());
        }
        while !self.store.is_port_claimed(self.address.port()) {
            match TcpListener::bind(self.address) {
                Ok(listener) => return self.start(listener, running),
                Err(error) => wait_for_port(error, began)?,
            }
        }
        Ok(())
    }

    /// Says that `session` has ended.
    pub fn release(&self, session: &str) {
        let _ = fs::remove_file(self.lease(session));
    }

    /// Takes the port from the proxy, for a server that does all that it does. `None` if it is not running.
    pub fn take_over(&self) -> io::Result<Option<TcpListener>> {
        let _turn = self.take_turn()?;
        if self.open(RUNNING)?.try_lock().is_ok() {
            return Ok(None);
        }
        let began = self.open(WANTED).map(|_| Instant::now())?;
        loop {
            match TcpListener::bind(self.address) {
                Ok(listener) => return Ok(Some(listener)),
                Err(error) => wait_for_port(error, began)?,
            }
        }
    }

    /// In the process that [`Self::need`] has started: the port to serve, and a function that returns when it is
    /// time to close that.
    pub fn inherit(store: &Store) -> io::Result<(TcpListener, impl FnOnce() + Send + use<>)> {
        let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
        let running = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let proxy = Self::at(store, listener.local_addr()?);
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(&nothing).and_then(|()| rustix::stdio::dup2_stdout(&nothing))?;
        let claim = store.claim_port(proxy.address.port(), true)?;
        let store = store.clone();
        Ok((listener, move || {
            let _turn = proxy.wait_until_idle(&store);
            drop((running, claim));
        }))
    }

    fn start(&self, listener: TcpListener, running: File) -> io::Result<()> {
        let _ = fs::remove_file(self.folder.join(WANTED));
        Command::new(std::env::current_exe()?)
            .arg("proxy")
            .current_dir("/")
            // Ctrl-C in this agent's terminal must not end it for the others.
            .process_group(0)
            .stdin(OwnedFd::from(listener))
            .stdout(running)
            .stderr(File::create(self.folder.join("errors"))?)
            .spawn()
            .map(drop)
    }

    /// Returns with the turn if the proxy is idle, so that no hook counts on it as it ends.
    fn wait_until_idle(&self, store: &Store) -> Option<File> {
        let mut needed = Instant::now();
        while self.folder.exists() && !self.folder.join(WANTED).exists() && !store.is_lost() {
            thread::sleep(PULSE);
            let Some(turn) = self.open(TURN).ok().filter(|it| it.try_lock().is_ok()) else {
                continue;
            };
            if self.is_leased() {
                needed = Instant::now();
            } else if needed.elapsed() > LINGER {
                return Some(turn);
            }
        }
        None
    }

    /// Whether any session's agent is alive. The leases of the others are removed.
    fn is_leased(&self) -> bool {
        fs::read_dir(self.folder.join(LEASES)).into_iter().flatten().flatten().any(|lease| {
            let agent = fs::read(lease.path()).ok().and_then(|it| serde_json::from_slice(&it).ok());
            let is_alive = agent.is_some_and(|agent: Process| agent.is_alive());
            if !is_alive {
                let _ = fs::remove_file(lease.path());
            }
            is_alive
        })
    }

    fn take_turn(&self) -> io::Result<File> {
        fs::create_dir_all(self.folder.join(LEASES))?;
        let turn = self.open(TURN)?;
        turn.lock().map(|()| turn)
    }

    fn open(&self, name: &str) -> io::Result<File> {
        File::options().create(true).append(true).open(self.folder.join(name))
    }

    fn lease(&self, session: &str) -> PathBuf {
        self.folder.join(LEASES).join(&blake3::hash(session.as_bytes()).to_hex()[..32])
    }
}

/// Pauses if the port may yet come free, and otherwise gives `error` back.
fn wait_for_port(error: io::Error, began: Instant) -> io::Result<()> {
    if error.kind() != ErrorKind::AddrInUse || began.elapsed() > PATIENCE {
        return Err(error);
    }
    thread::sleep(Duration::from_millis(10));
    Ok(())
}
