//! Measures a process tree through its own `/proc`, where no control group can be had.
//!
//! It misses what happens wholly between two readings, and memory that no process has mapped.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::Limits;
use crate::usage::Usage;

/// `in_files` is the memory that the sandbox's temporary folders hold.
pub(crate) fn sample(proc: &Path, limits: &Limits, own_processes: u32, in_files: u64) -> Usage {
    let (mut ticks, mut threads, mut resident, mut processes) = (0, 0, 0, Vec::new());
    for entry in fs::read_dir(proc).into_iter().flatten().flatten() {
        if !entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit) {
            continue;
        }
        let Ok(stat) = fs::read(entry.path().join("stat")) else { continue };
        // The process chooses its name, which may hold anything; the fields of proc_pid_stat(5) follow from the third.
        let fields =
            String::from_utf8_lossy(stat.rsplit(|&byte| byte == b')').next().unwrap_or_default());
        let fields: Vec<u64> =
            fields.split_whitespace().map(|field| field.parse().unwrap_or(0)).collect();
        let field = |number: usize| fields.get(number - 3).copied().unwrap_or(0);
        let bytes = field(24) * rustix::param::page_size() as u64;
        ticks += (14..=17).map(field).sum::<u64>();
        threads += field(20);
        resident += bytes;
        processes.push((entry.path(), bytes));
    }
    // Resident sizes count shared pages many times over, so they only say when the slower, fair count is needed.
    let fair = || {
        processes.iter().map(|(process, bytes)| own_share(process).unwrap_or(*bytes)).sum::<u64>()
    };
    Usage {
        cpu: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
        out_of_memory: resident + in_files > limits.memory && fair() + in_files > limits.memory,
        out_of_processes: threads > u64::from(limits.processes + own_processes),
        out_of_disk: false,
    }
}

fn own_share(process: &Path) -> Option<u64> {
    let rollup = fs::read_to_string(process.join("smaps_rollup")).ok()?;
    let kibibytes = |key| {
        rollup.lines().find_map(|line| {
            line.strip_prefix(key)?.trim().strip_suffix(" kB")?.parse::<u64>().ok()
        })
    };
    Some((kibibytes("Pss_Anon:")? + kibibytes("Pss_Shmem:")? + kibibytes("SwapPss:")?) << 10)
}
