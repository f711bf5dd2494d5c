//! Where there are no network namespaces to reach into, a lasting sandbox has no network.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use super::{Lasting, Publisher};
use crate::{Egress, Error};

/// There is none.
pub enum Network {}

#[expect(missing_docs, reason = "each is described for Linux")]
impl Network {
    pub fn on_machine() -> BTreeSet<u16> {
        BTreeSet::new()
    }

    pub fn start(
        _: &Lasting,
        _: Egress,
        _: Arc<dyn Publisher>,
    ) -> Result<Option<Arc<Self>>, Error> {
        Ok(None)
    }

    pub fn dialling(&self, _: SocketAddr) {}

    pub fn forward_allowed(&self) {}

    pub fn listening(&self) {}

    pub fn publishes(&self) -> bool {
        match *self {}
    }

    pub fn settle(&self) {}
}
