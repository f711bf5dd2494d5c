//! Whether an agent started this process, which must then not act as the operator.
//!
//! It stops an agent that tries the obvious. One that runs unconfined under the user's account can
//! still write to the store itself.

/// Set this in the environment of an agent. It holds for all that the agent starts.
pub const AGENT_MARKER: &str = "PARCHIN_AGENT";
const MARKERS: [&str; 2] = [AGENT_MARKER, "PARCHIN_SANDBOX"];

/// Whether this process, or one that it descends from, is marked as an agent's.
pub fn is_under_agent() -> bool {
    MARKERS.iter().any(|name| std::env::var_os(name).is_some()) || has_marked_ancestor()
}

/// On Linux a process's first environment can be read, so dropping the variable does not help.
fn has_marked_ancestor() -> bool {
    let parent = |id: &String| {
        let status = std::fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned())
    };
    std::iter::successors(Some("self".to_owned()), parent).take(256).any(|id| {
        let variables = std::fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
        let mut names =
            variables.split(|byte| *byte == 0).flat_map(|it| it.split(|byte| *byte == b'=').next());
        names.any(|name| MARKERS.iter().any(|marker| marker.as_bytes() == name))
    })
}
