//! The webhooks' TLS listener. Every shoot's API server can reach it, so all that a client can take is bounded.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::admission::{self, Refusal};
use super::state::{Admission, Controller};

/// At this limit a new connection closes the oldest one.
const MAX_CONNECTIONS: usize = 512;
/// An API server stores no object of more than 1.5 MiB.
const MAX_BODY_BYTES: usize = 2 << 20;
/// Requests with a larger body than a pod usually has are read one at a time, so that they cannot fill the memory.
const USUAL_BODY_BYTES: u64 = 128 << 10;
const STEP_TIME: Duration = Duration::from_secs(5);
/// Longer than an API server keeps an idle connection, so that it never sends on one that was just closed.
const IDLE_TIME: Duration = Duration::from_secs(120);

/// Serves until the future is dropped.
pub async fn serve(listener: std::net::TcpListener, controller: Arc<Controller>) -> std::io::Result<Infallible> {
    let listener = TcpListener::from_std(listener)?;
    let large_bodies = Arc::new(Semaphore::new(1));
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front().iter().for_each(JoinHandle::abort);
        }
        connections.push_back(tokio::spawn(serve_connection(stream, controller.clone(), large_bodies.clone())));
    }
}

async fn serve_connection(stream: TcpStream, controller: Arc<Controller>, large_bodies: Arc<Semaphore>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let acceptor = TlsAcceptor::from(controller.certificates.borrow().as_ref()?.server.clone());
    let stream = timeout(STEP_TIME, acceptor.accept(stream)).await.ok()?.ok()?;
    let service = hyper::service::service_fn(|request| async {
        let (status, kind, body) = match answer(request, &controller, &large_bodies).await {
            Ok(review) => (StatusCode::OK, "application/json", review),
            Err(Refusal(status, cause)) => {
                controller.admissions.count(Admission::Malformed);
                (status, "text/plain; charset=utf-8", cause + "\n")
            }
        };
        let mut response = Response::new(Full::<Bytes>::from(body));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        Ok::<_, Infallible>(response)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).max_buf_size(16 << 10);
    builder.serve_connection(TokioIo::new(stream), service).await.ok()
}

async fn answer(
    request: Request<Incoming>,
    controller: &Controller,
    large_bodies: &Semaphore,
) -> Result<String, Refusal> {
    let too_large =
        || Refusal(StatusCode::PAYLOAD_TOO_LARGE, format!("the request is larger than {} MiB", MAX_BODY_BYTES >> 20));
    let (head, body) = request.into_parts();
    let length = body.size_hint().exact();
    if head.method != Method::POST {
        return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "POST an AdmissionReview".into()));
    } else if length > Some(MAX_BODY_BYTES as u64) {
        return Err(too_large());
    }
    let read_and_review = async {
        let _permit = if length.is_some_and(|length| length <= USUAL_BODY_BYTES) {
            None
        } else {
            large_bodies.acquire().await.ok()
        };
        match Limited::new(body, MAX_BODY_BYTES).collect().await {
            Ok(body) => admission::review(controller, head.uri.path(), &body.to_bytes()),
            Err(cause) if cause.is::<LengthLimitError>() => Err(too_large()),
            Err(cause) => Err(Refusal(StatusCode::BAD_REQUEST, format!("cannot read the request: {cause}"))),
        }
    };
    let too_slow = |_| Refusal(StatusCode::REQUEST_TIMEOUT, format!("the request did not come within {STEP_TIME:?}"));
    timeout(STEP_TIME, read_and_review).await.map_err(too_slow)?
}
