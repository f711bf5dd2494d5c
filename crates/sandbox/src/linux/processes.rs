//! Finding a sandbox's processes and listening ports through `/proc`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use rustix::process::{Pid, Signal};

/// Kills every process in the UTS namespace `family`, also those that they start meanwhile. They get a moment to
/// tidy up first, as git does with its locks.
pub(crate) fn kill_all(family: &File) {
    let Ok(family) = family.metadata().map(|it| it.ino()) else { return };
    for round in 0..500 {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let members: Vec<_> = entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter(|pid| namespace(*pid, "uts") == Some(family))
            .filter_map(|pid: u32| Pid::from_raw(pid.cast_signed()))
            .collect();
        let signal = match round {
            _ if members.is_empty() => return,
            0 => Some(Signal::TERM),
            1..30 => None,
            _ => Some(Signal::KILL),
        };
        if let Some(signal) = signal {
            members.iter().for_each(|pid| _ = rustix::process::kill_process(*pid, signal));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Whether a signal has stopped the process `pid`.
pub(crate) fn is_stopped(pid: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero()));
    status.is_ok_and(|status| status.lines().any(|line| line.starts_with("State:\tT")))
}

/// A child of the process `parent`.
pub(crate) fn child_of(parent: u32) -> Option<Pid> {
    let is_child = |pid: &i32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let found = status.lines().find_map(|line| line.strip_prefix("PPid:"));
        found.is_some_and(|it| it.trim().parse() == Ok(parent))
    };
    let entries = fs::read_dir("/proc").ok()?.flatten();
    let mut all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Pid::from_raw(all.find(is_child)?)
}

/// The number by which the sandbox whose first process is `first` knows the process that the host calls `pid`.
pub(crate) fn number_inside(first: u32, pid: u32) -> Option<u32> {
    (namespace(pid, "pid")? == namespace(first, "pid")?).then_some(())?;
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let numbers = status.lines().find_map(|line| line.strip_prefix("NSpid:"))?;
    numbers.split_whitespace().next_back()?.parse().ok()
}

fn namespace(pid: u32, kind: &str) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/ns/{kind}")).ok().map(|it| it.ino())
}

/// The TCP ports that are listened on in a process's network namespace, each with a loopback address that reaches it.
pub(crate) fn listening(pid: u32) -> BTreeMap<u16, Vec<IpAddr>> {
    let mut ports = BTreeMap::<_, Vec<_>>::new();
    for table in ["tcp", "tcp6"] {
        let Ok(file) = File::open(format!("/proc/{pid}/net/{table}")) else { continue };
        // The listeners come first.
        let lines = BufReader::new(file).lines().map_while(Result::ok).skip(1);
        for (address, port) in lines.map_while(|line| listener(&line)) {
            let address = match address.to_canonical() {
                IpAddr::V4(any) if any.is_unspecified() => [127, 0, 0, 1].into(),
                IpAddr::V6(any) if any.is_unspecified() => std::net::Ipv6Addr::LOCALHOST.into(),
                address => address,
            };
            ports.entry(port).or_default().extend(address.is_loopback().then_some(address));
        }
    }
    ports
}

/// Reads a line such as `0: 0100007F:1F90 00000000:0000 0A …`, whose addresses are words in the processor's order.
fn listener(line: &str) -> Option<(IpAddr, u16)> {
    let [_, local, _, "0A", ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let (address, port) = local.split_once(':')?;
    let word = |at| u32::from_str_radix(address.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ipv4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let address = ipv4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
    Some((address, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_listener_is_found_and_a_closed_one_is_not() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        assert_eq!(super::listening(std::process::id())[&address.port()], [address.ip()]);
        drop(listener);
        assert!(!super::listening(std::process::id()).contains_key(&address.port()));
    }
}
