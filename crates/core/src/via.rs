//! How a call came in, by which the pipeline can tell that two doors are seeing the same one.

/// The door that a call came in by, and what its host calls it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Via {
    /// The door.
    pub door: Door,
    /// The host's id for the call, which it gives to every door. Never text that a model can set
    /// for a door other than the proxy.
    pub id: Option<String>,
    /// Whether the host puts an ask to a person itself, and runs the call only if they agree.
    pub host_asks: bool,
    /// Whether the host has named no session, so that the door has made one up.
    pub lacks_session: bool,
}

/// The doors that one call can pass, in the order in which it passes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Door {
    /// The model proxy, where the model asks for it.
    Proxy = 1,
    /// A hook, where the host is about to run it.
    Hook = 2,
    /// Where it runs: the MCP gateway, a library, or `parchin check`.
    #[default]
    Gateway = 3,
}

impl Via {
    /// How an id starts that a door has made up to tell calls apart. No other door knows a call by it.
    pub const MADE_UP: &str = "parchin:";

    /// A call at `door`, whose host does not ask on our behalf.
    pub fn new(door: Door, id: Option<String>) -> Self {
        let id = id.filter(|id| (1..=256).contains(&id.len()) && !id.starts_with(Self::MADE_UP));
        Self { door, id, host_asks: false, lacks_session: false }
    }
}
