//! One HTTP request to an agent's listener. The answer is bounded in size.

use anyhow::{anyhow, bail};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper::body::Bytes;
use hyper::header::HOST;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

/// Room for a plan with the most ranges that it may have.
const MAX_BYTES: usize = 64 << 20;

/// The caller sets the deadline.
pub async fn get(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    host: &str,
    path: &str,
) -> anyhow::Result<(StatusCode, Bytes)> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::get(path).header(HOST, host).body(Empty::<Bytes>::new())?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    match Limited::new(body, MAX_BYTES).collect().await {
        Ok(body) => Ok((head.status, body.to_bytes())),
        Err(cause) if cause.is::<LengthLimitError>() => bail!("its answer is larger than {} MiB", MAX_BYTES >> 20),
        Err(cause) => Err(anyhow!(cause)),
    }
}
