//! The server's connections. axum's own loop waits for a request's headers for ever, so anyone
//! could hold every socket without showing a token.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

/// It also ends idle connections, so it is longer than common clients and proxies keep those.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);

/// How long requests under way get to finish once the server is told to stop.
pub const GRACE: Duration = Duration::from_secs(8);

/// Serves until `stop`, and then for at most `grace` while requests are under way.
pub async fn serve(
    mut listener: TcpListener,
    app: Router,
    stop: impl Future<Output = ()>,
    grace: Duration,
) {
    // This builds the routes once, and not for each request.
    let app: Router = app.with_state(());
    let (graceful, mut stop) = (GracefulShutdown::new(), pin!(stop));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    loop {
        let (socket, _) = tokio::select! {
            accepted = Listener::accept(&mut listener) => accepted,
            () = &mut stop => break,
        };
        // Without this, each small event of a stream would wait for the one before to be acknowledged.
        let _ = socket.set_nodelay(true);
        let service = TowerToHyperService::new(app.clone());
        // A connection that fails has nobody left to tell.
        tokio::spawn(graceful.watch(builder.serve_connection(TokioIo::new(socket), service)));
    }
    drop(listener);
    let _ = tokio::time::timeout(grace, graceful.shutdown()).await;
}
