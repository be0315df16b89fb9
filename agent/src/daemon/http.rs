//! The HTTP listener. Every resource that a client can take is bounded.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, Response, StatusCode, Uri};
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::JoinHandle;

use super::watchdog;

/// At this limit a new connection closes the oldest one, so that idle clients cannot lock a probe out.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const REQUEST_TIME: Duration = Duration::from_secs(5);
const CONNECTION_TIME: Duration = Duration::from_secs(15);

/// An abstract socket on which an agent serves the same pages. No firewall stands between it and a command in the same
/// network namespace.
pub const LOCAL_SOCKET: &str = "\0twinat";

const TEXT: &str = "text/plain; charset=utf-8";

/// What is served.
pub trait Pages: Send + Sync + 'static {
    /// In Prometheus' text format.
    fn metrics(&self) -> String;

    /// Why it is not ready.
    fn faults(&self) -> Vec<String>;

    /// The JSON for `/status` with this query, or why there is none.
    fn status(&self, query: Option<&str>) -> Result<String, String>;

    /// Conntrack's numbers for the connections on the fast path, or why they are unknown.
    fn cached_flows(&self, _query: Option<&str>) -> Result<Vec<u32>, String> {
        Err("this process forwards nothing".into())
    }
}

/// `[::]` stands for every address of both families, also on a kernel without IPv6.
pub fn bind(address: SocketAddr) -> anyhow::Result<std::net::TcpListener> {
    let listen = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        socket.listen(512)?;
        std::io::Result::Ok(socket.into())
    };
    let listener = listen(address).or_else(|error| match error.raw_os_error() {
        Some(nix::libc::EAFNOSUPPORT) if address.ip().is_unspecified() => {
            listen(SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), address.port()))
        }
        _ => Err(error),
    });
    listener.with_context(|| format!("cannot listen on {address} (choose another address with --listen)"))
}

/// Serves until the future is dropped.
pub async fn serve(
    listener: std::net::TcpListener,
    local: Option<UnixListener>,
    pages: Arc<dyn Pages>,
) -> std::io::Result<Infallible> {
    let listener = TcpListener::from_std(listener)?;
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => {
                accepted.map(|(stream, _)| tokio::spawn(serve_connection(stream, pages.clone())))
            }
            Some(accepted) = async { Some(local.as_ref()?.accept().await) } => {
                accepted.map(|(stream, _)| tokio::spawn(serve_connection(stream, pages.clone())))
            }
        };
        let Ok(connection) = accepted else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(connection);
        // Serve the connections that are open before accepting more.
        tokio::task::yield_now().await;
    }
}

async fn serve_connection(stream: impl AsyncRead + AsyncWrite + Unpin, pages: Arc<dyn Pages>) {
    let service = hyper::service::service_fn(|request| {
        std::future::ready(Ok::<_, Infallible>(respond(&*pages, request.method(), request.uri())))
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(REQUEST_TIME).max_buf_size(MAX_REQUEST_BYTES);
    let connection = builder.keep_alive(false).half_close(true).serve_connection(TokioIo::new(stream), service);
    _ = tokio::time::timeout(CONNECTION_TIME, connection).await;
}

fn respond(pages: &dyn Pages, method: &Method, uri: &Uri) -> Response<Full<Bytes>> {
    let json = |page: Result<String, String>| match page {
        Ok(json) => (StatusCode::OK, "application/json", json),
        Err(cause) => (StatusCode::NOT_FOUND, TEXT, cause + "\n"),
    };
    let (status, kind, body) = match uri.path() {
        _ if method != Method::GET && method != Method::HEAD => (StatusCode::METHOD_NOT_ALLOWED, TEXT, String::new()),
        "/metrics" => (StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", pages.metrics()),
        "/healthz" => match watchdog::check() {
            Ok(()) => (StatusCode::OK, TEXT, "ok\n".into()),
            Err(fault) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, fault + "\n"),
        },
        "/readyz" => match &pages.faults()[..] {
            [] => (StatusCode::OK, TEXT, "ready\n".into()),
            faults => (StatusCode::SERVICE_UNAVAILABLE, TEXT, faults.join("\n") + "\n"),
        },
        "/status" => json(pages.status(uri.query())),
        "/cached-flows" => json(pages.cached_flows(uri.query()).map(|flows| serde_json::json!(flows).to_string())),
        _ => (StatusCode::NOT_FOUND, TEXT, "try /metrics, /healthz, /readyz or /status\n".into()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    response
}
