//! The server's connections. axum's own loop waits for a request's headers for ever, so anyone
//! could hold every socket without showing a token.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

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
    let (stopping, mut stop) = (watch::Sender::new(()), pin!(stop));
    loop {
        tokio::select! {
            (socket, _) = Listener::accept(&mut listener) => {
                tokio::spawn(converse(socket, app.clone(), stopping.subscribe()));
            }
            () = &mut stop => break,
        }
    }
    drop(listener);
    stopping.send_replace(());
    let _ = tokio::time::timeout(grace, stopping.closed()).await;
}

async fn converse(socket: TcpStream, app: Router, mut stopping: watch::Receiver<()>) {
    // Without this, each small event of a stream would wait for the one before to be acknowledged.
    let _ = socket.set_nodelay(true);
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let service = TowerToHyperService::new(app);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), service));
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = stopping.changed() => {}
    }
    connection.as_mut().graceful_shutdown();
    // A connection that fails has nobody left to tell.
    let _ = connection.await;
}
