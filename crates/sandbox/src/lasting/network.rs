//! What crosses the edge of a lasting sandbox's network, which is otherwise one loopback interface.
//!
//! Outward, an allowed host is reached through the proxy, or through a listener that is put in its place when a
//! program dials it directly. So is an allowed port of the machine's own loopback. Each connection is judged afresh.
//! Inward, a port that is listened on inside is also listened on outside, if the [`Publisher`] agrees.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketType};

use super::dns::Names;
use super::{Lasting, Publisher};
use crate::egress::proxy;
use crate::egress::relay::Acceptor;
use crate::error::Doing;
use crate::linux::processes::listening;
use crate::linux::sys;
use crate::{Egress, Error};

/// The most connections through one forwarded or published port at a time.
const MAX_CONNECTIONS: usize = 512;
/// The most ports that are published, and the most that are forwarded.
const MAX_PORTS: usize = 256;
/// Sockets are made inside this many at a time, since each time takes a process.
const BATCH: usize = 8;
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// A sandbox's network. Dropping it closes every port and connection.
pub struct Network {
    pid: u32,
    egress: Egress,
    publisher: Arc<dyn Publisher>,
    names: Arc<Names>,
    name_server: UdpSocket,
    ports: Mutex<Ports>,
    wake: SyncSender<()>,
    _proxy: Acceptor,
}

#[derive(Default)]
struct Ports {
    /// By the address inside. Both loopback addresses go under the first.
    forwarded: BTreeMap<SocketAddr, Vec<Acceptor>>,
    published: BTreeMap<u16, Vec<Acceptor>>,
    withheld: BTreeSet<u16>,
    /// Those on which we listen inside, besides the egress proxy's.
    own: BTreeSet<u16>,
}

impl Network {
    /// The ports that are listened on outside any sandbox.
    pub fn on_machine() -> BTreeSet<u16> {
        listening(std::process::id()).into_keys().collect()
    }

    /// Connects `sandbox`. `None` if it is on another kernel, or otherwise out of our reach.
    pub fn start(
        sandbox: &Lasting,
        egress: Egress,
        publisher: Arc<dyn Publisher>,
    ) -> Result<Option<Arc<Self>>, Error> {
        let Some(pid) = sandbox.backend.pid() else { return Ok(None) };
        let connect = "connect the sandbox to the egress proxy";
        let listener =
            sys::listen_inside(pid, (Ipv4Addr::LOCALHOST, proxy::PORT)).doing(connect)?;
        let _proxy = proxy::start(egress.clone(), listener)?;
        let name_server =
            sys::bind_inside(pid, (Ipv4Addr::LOCALHOST, 53).into(), SocketType::DGRAM);
        let name_server = UdpSocket::from(name_server.doing(connect)?);
        let (socket, names) = (name_server.try_clone().doing(connect)?, Arc::<Names>::default());
        let ((wake, woken), ports, known) =
            (mpsc::sync_channel(1), Mutex::default(), names.clone());
        let network =
            Arc::new(Self { pid, egress, publisher, names, name_server, ports, wake, _proxy });
        let (weak, is_told) = (Arc::downgrade(&network), sandbox.is_overseen());
        thread::Builder::new().spawn(move || known.serve(&socket)).doing("start a thread")?;
        thread::Builder::new()
            .spawn(move || follow(&weak, &woken, is_told))
            .doing("start a thread")?;
        Ok(Some(network))
    }

    /// Listens on `port` of the sandbox's loopback interface. That port is never published.
    pub fn listen(&self, port: u16) -> Result<TcpListener, Error> {
        self.ports().own.insert(port);
        sys::listen_inside(self.pid, (Ipv4Addr::LOCALHOST, port)).doing("listen in the sandbox")
    }

    /// A program inside is about to connect to `address`. Opens the way if it is allowed, and else has the refusal
    /// recorded. A port that nothing listens on, inside or out, is neither.
    pub fn dialling(&self, address: SocketAddr) {
        let (ip, port) = (address.ip(), address.port());
        let host = match self.names.at(ip) {
            None if ip.is_loopback() || ip.is_unspecified() => return self.dialling_machine(port),
            name => name.unwrap_or_else(|| ip.to_string()),
        };
        if !self.egress.lists(&host, port) {
            drop(self.egress.connect(&host, port));
        } else {
            self.forward(&host, &[ip], port);
        }
    }

    fn dialling_machine(&self, port: u16) {
        let ports = self.ports();
        let is_inside = port == proxy::PORT
            || ports.own.contains(&port)
            || ports.published.contains_key(&port)
            || ports.withheld.contains(&port)
            || ports.forwarded.contains_key(&(LOOPBACK[0], port).into());
        drop(ports);
        if is_inside
            || !Self::on_machine().contains(&port)
            || listening(self.pid).contains_key(&port)
        {
            return;
        }
        match self.egress.lists("localhost", port) {
            true => self.forward("localhost", &LOOPBACK, port),
            false => drop(self.egress.connect("localhost", port)),
        }
    }

    /// Opens the way to each allowed port of the machine's, for a sandbox that does not say what it dials.
    pub fn forward_allowed(&self) {
        for port in Self::on_machine().into_iter().filter(|it| self.egress.lists("localhost", *it))
        {
            self.forward("localhost", &LOOPBACK, port);
        }
    }

    /// A program inside is about to listen.
    pub fn listening(&self) {
        let _ = self.wake.try_send(());
    }

    /// Whether any port is published.
    pub fn publishes(&self) -> bool {
        !self.ports().published.is_empty()
    }

    /// Brings the ports in line with what is listened on, inside and out. Says whether any is left to follow.
    pub fn refresh(&self) -> bool {
        let mut ports = self.ports();
        let (mut inside, outside) = (listening(self.pid), Self::on_machine());
        inside.retain(|port, _| *port != proxy::PORT && !ports.own.contains(port));
        ports.forwarded.retain(|address, _| {
            inside.remove(&address.port());
            // A port that the machine has given up is free for the sandbox's own servers.
            address.ip() != LOOPBACK[0] || outside.contains(&address.port())
        });
        let before =
            (ports.published.keys().copied().collect(), std::mem::take(&mut ports.withheld));
        ports.published.retain(|port, _| inside.contains_key(port) && self.publisher.allows(*port));
        for (port, addresses) in inside {
            if ports.published.contains_key(&port) {
                continue;
            }
            let is_free = !outside.contains(&port) && ports.published.len() < MAX_PORTS;
            let is_wanted = is_free && self.publisher.allows(port);
            match is_wanted.then(|| self.publish(port, addresses)).filter(|it| !it.is_empty()) {
                Some(acceptors) => drop(ports.published.insert(port, acceptors)),
                None => drop(ports.withheld.insert(port)),
            }
        }
        let now = (ports.published.keys().copied().collect(), ports.withheld.clone());
        // The ports of a sandbox that has died stay on record, so that their loss can be told.
        if now != before && std::fs::metadata(format!("/proc/{}/net/tcp", self.pid)).is_ok() {
            self.publisher.changed(&now.0, &now.1);
        }
        !(now.0.is_empty() && now.1.is_empty() && ports.forwarded.is_empty())
    }

    /// Brings the ports up to date at once, if a server may have started or ended.
    pub fn settle(&self) {
        let ports = self.ports();
        let is_idle = ports.published.is_empty() && ports.withheld.is_empty();
        drop(ports);
        if !is_idle {
            self.refresh();
        }
    }

    fn forward(&self, host: &str, addresses: &[IpAddr], port: u16) {
        let mut ports = self.ports();
        let count = ports.forwarded.len();
        let Entry::Vacant(slot) = ports.forwarded.entry((addresses[0], port).into()) else {
            return;
        };
        let listen = |&ip: &IpAddr| {
            if let (IpAddr::V4(ip), false) = (ip, ip.is_loopback()) {
                let socket =
                    sys::sockets_inside(self.pid, (AddressFamily::INET, SocketType::DGRAM), 1)?;
                socket.iter().try_for_each(|socket| sys::add_address(socket, count, ip))?;
            }
            let (egress, host) = (self.egress.clone(), host.to_owned());
            Acceptor::start(
                sys::listen_inside(self.pid, (ip, port))?,
                MAX_CONNECTIONS,
                |_| (),
                move |it| egress.connect(&host, port).map_or(Ok(()), |upstream| it.join(&upstream)),
            )
        };
        let wanted = addresses.iter().filter(|_| count < MAX_PORTS);
        let acceptors: Vec<_> = wanted.flat_map(listen).collect();
        if !acceptors.is_empty() {
            slot.insert(acceptors);
            self.listening();
        }
    }

    /// Listens outside, on the loopback interface alone, for the server that listens inside at one of `addresses`.
    fn publish(&self, port: u16, addresses: Vec<IpAddr>) -> Vec<Acceptor> {
        let (pid, spare) = (self.pid, Mutex::<[Vec<OwnedFd>; 2]>::default());
        let dial = move |ip: &IpAddr| -> io::Result<TcpStream> {
            let family = if ip.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
            let mut spare = spare.lock().unwrap_or_else(PoisonError::into_inner);
            let sockets = &mut spare[usize::from(ip.is_ipv6())];
            if sockets.is_empty() {
                *sockets = sys::sockets_inside(pid, (family, SocketType::STREAM), BATCH)?;
            }
            let socket = sockets.pop().ok_or(io::ErrorKind::NotFound)?;
            drop(spare);
            rustix::net::connect(&socket, &SocketAddr::new(*ip, port))?;
            Ok(socket.into())
        };
        let connect = Arc::new(move || addresses.iter().chain(&LOOPBACK).flat_map(&dial).next());
        let listen = |ip| {
            let connect = Arc::clone(&connect);
            Acceptor::start(
                TcpListener::bind((ip, port))?,
                MAX_CONNECTIONS,
                |_| (),
                move |it| connect().map_or(Ok(()), |server| it.join(&server)),
            )
        };
        LOOPBACK.into_iter().flat_map(listen).collect()
    }

    fn ports(&self) -> MutexGuard<'_, Ports> {
        self.ports.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // Wakes the name server's thread.
        let _ = rustix::net::shutdown(&self.name_server, rustix::net::Shutdown::Both);
    }
}

/// Keeps the ports up to date. It sleeps while there are none, if it `is_told` when a program listens.
fn follow(network: &Weak<Network>, woken: &mpsc::Receiver<()>, is_told: bool) {
    const SLOWEST: Duration = Duration::from_millis(500);
    let mut pause = if is_told { Duration::MAX } else { SLOWEST };
    loop {
        match woken.recv_timeout(pause) {
            Err(RecvTimeoutError::Disconnected) => return,
            // The program has yet to listen.
            Ok(()) => pause = Duration::from_millis(2),
            Err(RecvTimeoutError::Timeout) => {
                let Some(has_ports) = network.upgrade().map(|it| it.refresh()) else { return };
                let may_sleep = is_told && !has_ports && pause == SLOWEST;
                pause = if may_sleep { Duration::MAX } else { (pause * 4).min(SLOWEST) };
            }
        }
    }
}
