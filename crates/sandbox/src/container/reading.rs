//! What the keeper reports from inside a container: the limits in force, and what has been used.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use super::OWN_PROCESSES;
use crate::usage::Usage;
use crate::{Error, Limits, layout};

#[derive(Default)]
pub(super) struct Reading {
    pub usage: Usage,
    /// The limits and protections that were found in force.
    facts: BTreeMap<&'static str, u64>,
}

pub(super) fn read_readings(pipe: Option<impl Read + Send + 'static>) -> Receiver<Reading> {
    let (send, receive) = mpsc::channel();
    thread::spawn(move || {
        let mut reading = Reading::default();
        for line in
            pipe.into_iter().flat_map(|pipe| BufReader::new(pipe).lines()).map_while(Result::ok)
        {
            if line != "end" {
                reading.note(&line);
            } else if send.send(std::mem::take(&mut reading)).is_err() {
                return;
            }
        }
    });
    receive
}

impl Reading {
    fn note(&mut self, line: &str) {
        let (fact, value) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["memory.max" | "memory.limit_in_bytes", value] => ("memory", value),
            ["pids.max", value] => ("processes", value),
            ["status", "Seccomp:", value] => ("seccomp", value),
            ["cpuacct.usage", value] | ["cpu.stat", "usage_usec", value] => ("cpu", value),
            [_, _, _, available, _, "/tmp" | "/dev/shm" | layout::TEMPORARY_WORKSPACE] => {
                self.usage.out_of_disk |= available == "0";
                ("disk", available)
            }
            _ => ("", ""),
        };
        self.facts.extend(value.parse().ok().map(|value| (fact, value)));
        if let Some((file, line)) = line.split_once(' ') {
            self.usage.note(file, line);
        }
    }

    /// Refuses a container that does not enforce `limits`.
    pub fn verify(&self, limits: &Limits) -> Result<(), Error> {
        const GROUPS: &str =
            "Rootless engines need control groups of version 2, with memory and pids delegated";
        let at_most = |fact, most| self.facts.get(fact).is_some_and(|&value| value <= most);
        let checks = [
            (at_most("memory", limits.memory), "the memory limit", GROUPS),
            (
                at_most("processes", (limits.processes + OWN_PROCESSES).into()),
                "the process limit",
                GROUPS,
            ),
            (self.facts.contains_key("cpu"), "the CPU limit", GROUPS),
            (self.facts.contains_key("disk"), "the disk limit", "Use an image that has `df`"),
            (
                self.facts.get("seccomp") == Some(&2),
                "a seccomp profile",
                "Turn the engine's default profile back on",
            ),
        ];
        match checks.into_iter().find(|(holds, ..)| !holds) {
            Some((_, what, remedy)) => {
                Err(Error::unavailable(format!("the container does not enforce {what}"), remedy))
            }
            None => Ok(()),
        }
    }
}
