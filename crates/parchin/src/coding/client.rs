//! `parchin exec --ticket`: what the host's shell runs in place of a command. It only passes streams on.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use parchin_core::coding::Confinement;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Access, OFlags};

use super::ticket::{self, INPUT, MAY_WRITE, NOT_CONFINED, STATUS, STREAMS, Ticket, open};
use crate::sandbox::session::SessionFolder;

const PULSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

/// Has the command of the ticket in `folder` run, and returns its status. `words` is the command as the host has it.
pub fn redeem(folder: &Path, words: &[OsString]) -> io::Result<u8> {
    let lapsed = || {
        io::Error::other(
            "this command's ticket has lapsed or been used; send the command itself again",
        )
    };
    let Ticket { order, project, .. } = Ticket::read(folder).map_err(|_| lapsed())?;
    if words.last().map(ticket::digest) != Some(order.command) {
        return Err(io::Error::other(
            "this is not the command that was judged; send the command itself again",
        ));
    }
    let read = |name: &str| open(&folder.join(name), OFlags::RDONLY);
    let may_write = rustix::fs::access(&project, Access::WRITE_OK).is_ok();
    let _may_write = may_write.then(|| read(MAY_WRITE)).transpose()?;
    let [stdout, stderr] = STREAMS.map(read);
    let (stdout, stderr, input) = (stdout?, stderr?, open(&folder.join(INPUT), OFlags::RDWR));
    let mut status = BufReader::new(read(STATUS)?);
    let session = SessionFolder::at(folder.parent().unwrap_or(folder).into());
    let mut line = first_line(&mut status, &session)?;
    let mut own_status = None;
    thread::scope(|scope| {
        scope.spawn(|| pass(stderr, io::stderr()));
        let port = line.trim().parse::<u16>();
        if let (Confinement::Host, Ok(port)) = (order.terms.confinement, &port) {
            let _not_confined = (!is_confined(folder, *port)).then(|| read(NOT_CONFINED));
            own_status =
                Some(if _not_confined.is_none() { run_here(words) } else { Err(not_confined()) });
            if let Some(Ok(code)) = own_status {
                writeln!(input?, "{code}")?;
            }
            drop(stdout);
            line.clear();
            return status.read_line(&mut line).map(drop);
        }
        // Never joined: a terminal may have nothing to read for ever.
        thread::spawn(move || {
            let mut input = input?;
            input.write_all(&[serde_json::to_vec(&ticket::variables())?, b"\n".into()].concat())?;
            pass(io::stdin(), input)
        });
        scope.spawn(|| pass(stdout, io::stdout()));
        if port.is_ok() {
            line.clear();
            status.read_line(&mut line)?;
        }
        Ok(())
    })?;
    let ended = line.trim().strip_prefix("ended ").and_then(|status| status.parse().ok());
    own_status.unwrap_or_else(|| ended.ok_or_else(died))
}

/// Waits for the session's process to take the command up, for as long as that process lives.
fn first_line(status: &mut BufReader<File>, session: &SessionFolder) -> io::Result<String> {
    let mut line = String::new();
    loop {
        let ready =
            rustix::event::poll(&mut [PollFd::new(status.get_ref(), PollFlags::IN)], Some(&PULSE));
        if ready == Ok(1) && status.read_line(&mut line)? > 0 {
            return Ok(line);
        } else if !session.is_served() || (ready == Ok(1) && cfg!(target_os = "linux")) {
            let said = std::fs::read_to_string(session.path.join("errors")).unwrap_or_default();
            return Err(io::Error::other(format!("{} {}", died(), said.trim())));
        } else if ready == Ok(1) {
            thread::sleep(Duration::from_millis(2));
        }
    }
}

fn died() -> io::Error {
    io::Error::other(
        "the session's sandbox has ended, and this command with it. Send it again, to run it in a new one.",
    )
}

/// Whether the host has put this process where it can write neither parchin's state nor the home folder, and cannot
/// reach `port`, which is listened on outside.
fn is_confined(state: &Path, port: u16) -> bool {
    let is_writable = |folder: &Path| tempfile::tempfile_in(folder).is_ok();
    !is_writable(state)
        && !std::env::home_dir().is_some_and(|home| is_writable(&home))
        && TcpStream::connect_timeout(&([127, 0, 0, 1], port).into(), Duration::from_secs(2))
            .is_err()
}

fn not_confined() -> io::Error {
    io::Error::other(
        "the command has not run: parchin's sandbox does not work here, and the host did not confine it either. Send \
         the same command again, which will ask the user",
    )
}

fn run_here(words: &[OsString]) -> io::Result<u8> {
    let shell = parchin_sandbox::system_program("bash").unwrap_or("/bin/sh".into());
    let mut command = Command::new(shell);
    for (name, _) in ticket::variables()
        .iter()
        .filter(|(name, value)| parchin_text::settings::is_secret_variable(name, value))
    {
        command.env_remove(name);
    }
    let status = command.arg("-c").args(words.last()).status()?;
    Ok(status.code().and_then(|code| code.try_into().ok()).unwrap_or(137))
}

/// Copies without holding back part of a line, such as a prompt.
fn pass(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count]).and_then(|()| to.flush())?,
        }
    }
}
