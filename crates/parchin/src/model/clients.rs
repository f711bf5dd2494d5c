//! Where a coding agent sent its model requests before it was pointed at the proxy.
//!
//! The agent's settings hold for every project, and most projects have no policy that names its provider.
//! So `install` keeps the address in parchin's state, and the agent's key goes nowhere new.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, Store};

/// What is known of one client's model requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientRoutes {
    /// Where its hooks are to start the proxy, if they are.
    pub proxy: Option<SocketAddr>,
    /// Its providers, by name. One that it has left stays, since a running session may still use it.
    pub providers: BTreeMap<String, ClientProvider>,
}

/// A provider as a client's own settings have it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientProvider {
    /// The address to which an API's path is added.
    pub base_url: String,
    /// The address for a sign-in, if that is not where an API key goes.
    pub sign_in_url: Option<String>,
}

#[doc(hidden)]
impl Store {
    /// The file that holds the routes of the client with this id.
    pub fn client_routes_file(&self, client: &str) -> PathBuf {
        self.home().join("clients").join(format!("{client}.json"))
    }

    /// The routes of the client with this id. There are none unless it has been installed.
    pub fn client_routes(&self, client: &str) -> Result<ClientRoutes> {
        let file = self.client_routes_file(client);
        match std::fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(ClientRoutes::default()),
            read => {
                read.and_then(|it| Ok(serde_json::from_slice(&it)?)).map_err(Error::file(&file))
            }
        }
    }
}
