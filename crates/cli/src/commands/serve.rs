//! `parchin serve`: every door that speaks HTTP, on one address.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use parchin::{Guard, Store};
use parchin_console::{Console, Health, webhooks};
use parchin_mcp::http::Door;
use parchin_proxy::connections::{self, GRACE};
use parchin_proxy::otlp::Collector;
use parchin_proxy::{Access, Proxy};
use tokio::net::TcpListener;

use crate::setup::{self, PolicyOption};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyOption,
    /// The address, or a port on loopback; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8787", value_parser = parse_address)]
    listen: SocketAddr,
    /// Let local agents in with no parchin token
    #[arg(long, conflicts_with = "behind_tls_proxy")]
    no_auth: bool,
    /// A proxy in front ends TLS: allow any address, and require a token on every request
    #[arg(long)]
    behind_tls_proxy: bool,
    /// A host name by which the server may be called; may be repeated
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// An origin whose pages may call the server; may be repeated
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// When told to stop, fail /ready but go on serving for this long, until a balancer has noticed
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    drain: u32,
    /// Then give the requests under way this long to finish
    #[arg(long, value_name = "SECONDS", default_value_t = GRACE.as_secs())]
    grace: u64,
}

pub fn run(args: Args) -> Result<()> {
    ensure!(
        args.listen.ip().is_loopback() || args.behind_tls_proxy,
        "{} is not a loopback address, and parchin does not speak TLS, so keys and prompts would \
         cross the network in the clear. Put a proxy that ends TLS in front and add \
         --behind-tls-proxy, or listen on 127.0.0.1",
        args.listen.ip()
    );
    let guard = Arc::new(args.policy.guard()?.for_all_projects());
    let access = Arc::new(Access {
        store: guard.store().clone(),
        exposed: args.behind_tls_proxy,
        no_auth: args.no_auth,
        hosts: args.allow_host,
        origins: args.allow_origin,
    });
    let runtime = runtime()?;
    let served = runtime.block_on(async {
        let mcp = Door::new(Arc::clone(&guard), args.no_auth, setup::named_session())?;
        let health = Health::new(Arc::clone(&guard));
        let app = app(&guard, &access, setup::named_session())?;
        let app = app.merge(access.screen(mcp.router())).merge(health.router());
        let listener = listen(guard.store(), args.listen).await;
        let listener = listener.with_context(|| format!("cannot listen on {}", args.listen))?;
        // Clients keep sending their keys to a chosen port while nothing listens on it.
        let lasts = args.listen.port() != 0;
        let _claim = guard.store().claim_port(listener.local_addr()?.port(), lasts)?;
        let stop = stop_signal()?;
        eprintln!("parchin: listening on http://{}", listener.local_addr()?);
        mcp.warm_up();
        let stop = async {
            stop.await;
            health.stop();
            tokio::time::sleep(Duration::from_secs(args.drain.into())).await;
            mcp.close();
        };
        connections::serve(listener, app, stop, Duration::from_secs(args.grace)).await;
        mcp.stop_servers().await;
        Ok(())
    });
    runtime.shutdown_background();
    served
}

/// Binds `address`, taking it over from a proxy that hooks have started there.
async fn listen(store: &Store, address: SocketAddr) -> std::io::Result<TcpListener> {
    let bound = TcpListener::bind(address).await;
    #[cfg(unix)]
    if bound.is_err()
        && let Some(listener) = parchin::coding::OnDemand::at(store, address).take_over()?
    {
        listener.set_nonblocking(true)?;
        return TcpListener::from_std(listener);
    }
    bound
}

/// The runtime that the doors need.
pub fn runtime() -> Result<tokio::runtime::Runtime> {
    // The store, screening and token counts run on other threads, which need cores too.
    let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?)
}

/// The routes of the console, the API and the proxy, with their background tasks started. `session`
/// is for local requests that name none.
///
/// A door that lends authority joins as `.merge(access.authenticated(its_routes))`.
fn app(guard: &Arc<Guard>, access: &Arc<Access>, session: Option<String>) -> Result<Router> {
    let traces = &guard.policy().traces;
    if let Some(endpoint) = &traces.otlp_endpoint {
        let collector = Collector::new(endpoint, traces.headers_env.as_deref())?;
        tokio::spawn(collector.follow(guard.store().clone())?);
    }
    let console = Console::new(Arc::clone(guard), Store::open_default()?);
    tokio::spawn(Arc::clone(&console).sweep());
    tokio::spawn(webhooks::follow(Arc::clone(guard), Store::open_default()?)?);
    let routes = Router::new()
        .merge(console.router())
        .merge(
            access.authenticated(parchin_check::http::router(Arc::clone(guard), session.clone())),
        )
        .merge(parchin_check::http::description_router())
        .merge(Proxy::new(Arc::clone(guard), Arc::clone(access), session)?.router());
    Ok(access.screen(routes))
}

#[cfg(unix)]
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback =
        text.trim_start_matches(':').parse().map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    let resolved = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    on_loopback.ok().or_else(resolved).ok_or("write a port, or an address such as 127.0.0.1:8787")
}
