//! What a process tree has used, as the files of a control group (version 1 or 2) tell it.

use std::time::Duration;

use crate::{Limit, Limits};

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub cpu: Duration,
    pub out_of_memory: bool,
    pub out_of_processes: bool,
    pub out_of_disk: bool,
}

impl Usage {
    /// Takes in one line of the control file with that name.
    pub fn note(&mut self, file: &str, line: &str) {
        let (key, value) = line.split_once(' ').unwrap_or(("", line));
        let Ok(value) = value.trim().parse::<u64>() else { return };
        match (file, key) {
            ("memory.events" | "memory.oom_control", "oom_kill") => self.out_of_memory |= value > 0,
            ("pids.events", "max") => self.out_of_processes |= value > 0,
            ("cpu.stat", "usage_usec") => self.cpu = Duration::from_micros(value),
            ("cpuacct.usage", "") => self.cpu = Duration::from_nanos(value),
            _ => {}
        }
    }

    /// The limit that was hit. `limits` is given when processor time is limited.
    pub fn exceeded(&self, limits: Option<&Limits>) -> Option<Limit> {
        let hits = [
            (self.out_of_memory, Limit::Memory),
            (self.out_of_processes, Limit::Processes),
            (self.out_of_disk, Limit::Disk),
            (limits.is_some_and(|limits| self.cpu >= limits.cpu), Limit::Cpu),
        ];
        hits.into_iter().find_map(|(hit, limit)| hit.then_some(limit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_of_the_control_files_are_read() {
        let limits = Limits { cpu: Duration::from_secs(2), ..Limits::default() };
        for (file, line, expected) in [
            ("memory.events", "oom_kill 1", Some(Limit::Memory)),
            ("memory.events", "max 40", None),
            ("memory.oom_control", "oom_kill 2", Some(Limit::Memory)),
            ("memory.oom_control", "oom_kill_disable 1", None),
            ("pids.events", "max 3", Some(Limit::Processes)),
            ("pids.events", "max 0", None),
            ("cpu.stat", "usage_usec 2000000", Some(Limit::Cpu)),
            ("cpu.stat", "usage_usec 1999999", None),
            ("cpuacct.usage", "2000000000", Some(Limit::Cpu)),
            ("cpuacct.usage", "2000000", None),
        ] {
            let mut usage = Usage::default();
            usage.note(file, line);
            assert_eq!(usage.exceeded(Some(&limits)), expected, "{file}: {line}");
        }
    }
}
