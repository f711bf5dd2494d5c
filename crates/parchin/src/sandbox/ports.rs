//! The ports that parchin itself listens on. No sandbox may reach one, or take its place.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;

use crate::Store;

/// Where `parchin serve` listens unless it is told otherwise.
const USUAL: u16 = 8787;
/// What is written for a port that clients go on sending to while nothing listens.
const LASTING: &str = "lasting";

#[doc(hidden)]
impl Store {
    /// Marks `port` as parchin's own while the returned file is open and, with `lasts`, from then on too.
    pub fn claim_port(&self, port: u16, lasts: bool) -> io::Result<File> {
        let path = self.home().join("ports").join(port.to_string());
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = File::options().create(true).append(true).open(path)?;
        if lasts && file.metadata()?.len() == 0 {
            io::Write::write_all(&mut file, LASTING.as_bytes())?;
        }
        file.lock_shared().map(|()| file)
    }

    /// Whether a running process has claimed `port`.
    #[cfg(unix)]
    pub(crate) fn is_port_claimed(&self, port: u16) -> bool {
        let file = File::open(self.home().join("ports").join(port.to_string()));
        file.is_ok_and(|file| file.try_lock().is_err())
    }

    pub(crate) fn own_ports(&self) -> BTreeSet<u16> {
        let entries = fs::read_dir(self.home().join("ports")).into_iter().flatten().flatten();
        let is_claimed = |entry: &fs::DirEntry| {
            let Ok(file) = File::open(entry.path()) else { return false };
            file.metadata().is_ok_and(|it| it.len() > 0) || file.try_lock().is_err()
        };
        entries
            .filter(is_claimed)
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .chain([USUAL])
            .collect()
    }
}
