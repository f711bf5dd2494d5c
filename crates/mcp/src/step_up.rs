//! A server that wants more scopes than parchin's token has.
//!
//! Whatever a model tries, the token gets wider only when a person says so, and that is asked in
//! the approval queue alone: the token is the operator's, and a client's user may be someone else.

use parchin::{Lack, Permit, StepUp};
use tokio::task::block_in_place;

use crate::server::Upstream;
use crate::{Gateway, notice};

impl Gateway {
    /// Succeeds if the token has been widened, so that the refused call can be sent again. Fails
    /// with the cause, for the model.
    pub(crate) async fn step_up(
        &self,
        upstream: &Upstream,
        permit: &Permit,
        scopes: &[String],
    ) -> Result<(), String> {
        let (server, list) = (upstream.name(), scopes.join(" "));
        let lacks = format!(
            "the call has not run, because parchin's token for the server `{server}` lacks the \
             scope `{list}` (403)"
        );
        let (Some(endpoint), Some(remote)) = (&upstream.endpoint, &upstream.server.remote) else {
            return Err(lacks);
        };
        let (credentials, is_unattended) = (&endpoint.credentials, remote.oauth.client_credentials);
        let lack = Lack { server, scopes, login: credentials.key(), is_unattended };
        match block_in_place(|| self.guard.step_up(permit, lack))
            .map_err(|e| format!("{lacks}; {e}"))?
        {
            StepUp::Pending(id) => {
                let login = format!(" and `parchin login {server}`");
                let steps =
                    format!("`parchin approve {id}`{}", if is_unattended { "" } else { &login });
                notice(&format!("`{server}` wants the scope `{list}`; to grant it, run {steps}"));
                Err(format!(
                    "approval pending, retry: {lacks}. Ask the user to run {steps}, then send the \
                     same call again. Other tools still work"
                ))
            }
            StepUp::Approved if is_unattended => {
                let granted = credentials.log_in_as_client(&[], "parchin").await;
                granted.map(drop).map_err(|error| format!("{lacks}, and {error}"))
            }
            StepUp::Approved => Err(format!(
                "{lacks}. The user has approved it, and must now run `parchin login {server}`"
            )),
            StepUp::Rejected(message) => {
                let message = message.map(|text| format!(": {text}")).unwrap_or_default();
                Err(format!("{lacks}, and the user will not grant it{message}"))
            }
        }
    }
}
