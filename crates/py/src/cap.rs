//! A guard's model proxy, which starts with its first capped client.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use parchin::Guard;
use parchin::model::GuardedTools;
use parchin_proxy::{LibraryProxy, ModelClient, SetupError};
use pyo3::prelude::*;

use crate::error::{PolicyError, StoreError, failed, invalid};
use crate::shared::lock;

/// How long a fork waits for model requests. The forking thread itself may be reading a stream.
const FORK_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Cap {
    pub tools: Arc<GuardedTools>,
    proxy: Mutex<Option<LibraryProxy>>,
}

impl Cap {
    /// The root of the proxy for `client`.
    pub fn url(&self, guard: &Arc<Guard>, client: ModelClient) -> PyResult<String> {
        let mut proxy = lock(&self.proxy);
        let proxy = match &mut *proxy {
            Some(proxy) => proxy,
            none => none.insert(LibraryProxy::start(guard, self.tools.clone()).map_err(unusable)?),
        };
        proxy.url(guard, client).map_err(unusable)
    }

    /// Stops taking requests. True if nothing of the proxy is left but its port.
    pub fn pause_for_fork(&self) -> bool {
        lock(&self.proxy).as_mut().is_none_or(|proxy| proxy.pause(FORK_PATIENCE))
    }

    /// Stops taking requests under a guard that has been replaced.
    pub fn retire(&self) {
        lock(&self.proxy).iter_mut().for_each(|proxy| _ = proxy.pause(Duration::ZERO));
    }

    /// Takes requests again. If it cannot, the port is closed, so that no client waits for ever.
    pub fn resume(&self, guard: impl FnOnce() -> PyResult<Arc<Guard>>) -> PyResult<()> {
        let mut proxy = lock(&self.proxy);
        let Some(paused) = proxy.as_mut().filter(|it| !it.is_serving()) else { return Ok(()) };
        let served = guard().and_then(|guard| paused.serve(&guard).map_err(unusable));
        served.inspect_err(|_| proxy.take().into_iter().for_each(LibraryProxy::close))
    }

    pub fn close(&self) {
        let proxy = lock(&self.proxy).take();
        proxy.into_iter().for_each(LibraryProxy::close);
    }
}

fn unusable(error: SetupError) -> PyErr {
    match error {
        SetupError::Store(error) => failed(error),
        SetupError::Address => invalid(error),
        SetupError::Client(_) | SetupError::Thread(_) => StoreError::new_err(error.to_string()),
        _ => PolicyError::new_err(error.to_string()),
    }
}
