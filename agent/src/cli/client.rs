//! Asks a running agent for its `/status`. The answer is bounded in size and time, and its text is not trusted.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use clap::ValueHint;
use hyper::body::Bytes;
use hyper::{StatusCode, Uri};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use twinat_netlink::conntrack::FlowId;

use crate::daemon::http::LOCAL_SOCKET;
use crate::kube::node::api::{NodeStatus, PodName, PodStatus};
use crate::status::Status;

pub const DEFAULT_PORT: u16 = 9470;
const TIME_LIMIT: Duration = Duration::from_secs(5);
/// How much of a refusal's text is shown.
const MAX_EXCERPT: usize = 300;

/// Flatten this into a command that asks the running agent.
#[derive(Clone, Debug, clap::Args)]
pub struct AgentArgs {
    /// Where the agent listens [default: http://127.0.0.1:9470]
    #[arg(long, env = "TWINAT_AGENT", value_name = "URL", value_hint = ValueHint::Url)]
    agent: Option<AgentUrl>,
    /// The pod to look at, when the agent is `twinat node`
    #[arg(long, value_name = "NAMESPACE/NAME")]
    pub pod: Option<PodName>,
}

/// An agent's listener, with the path that a proxy may put before its pages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AgentUrl {
    host: String,
    port: u16,
    prefix: String,
}

/// What an agent says.
pub enum Answer {
    End(Box<Status>),
    Node(NodeStatus),
    Pod(Box<PodStatus>),
}

/// Why there is no answer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no agent answers at {0}: {1}")]
    Silent(AgentUrl, String),
    #[error("the agent at {0} says: {1}")]
    Refused(AgentUrl, String),
    #[error("what answers at {0} is no twinat agent of this version: {1}")]
    Stranger(AgentUrl, String),
    #[error("the agent at {0} keeps one end, and no pods; leave out --pod")]
    NoPods(AgentUrl),
}

impl AgentArgs {
    /// Without `--agent` it asks this namespace's agent on its local socket. Failing that it asks at `listen`, the
    /// address that the settings give the agent, or else at the default.
    pub fn ask(&self, listen: Option<SocketAddr>) -> Result<Answer, Error> {
        /// Tells the three shapes apart.
        #[derive(Deserialize)]
        struct Keys {
            pods: Option<IgnoredAny>,
            programmed: Option<IgnoredAny>,
        }
        let (url, body) = self.get("/status", listen)?;
        let answer = serde_json::from_slice(&body).and_then(|keys| match keys {
            Keys { pods: Some(_), .. } => serde_json::from_slice(&body).map(Answer::Node),
            Keys { programmed: Some(_), .. } => serde_json::from_slice(&body).map(Answer::Pod),
            _ => serde_json::from_slice(&body).map(Answer::End),
        });
        match answer {
            Ok(Answer::End(_) | Answer::Node(_)) if self.pod.is_some() => Err(Error::NoPods(url)),
            answer => answer.map_err(|cause| Error::Stranger(url, excerpt(&cause.to_string()))),
        }
    }

    /// The connections on the agent's fast path.
    pub fn cached_flows(&self, listen: Option<SocketAddr>) -> Result<BTreeSet<FlowId>, Error> {
        let (url, body) = self.get("/cached-flows", listen)?;
        let flows = serde_json::from_slice::<Vec<u32>>(&body);
        Ok(flows.map_err(|cause| Error::Stranger(url, excerpt(&cause.to_string())))?.into_iter().map(FlowId).collect())
    }

    fn get(&self, page: &str, listen: Option<SocketAddr>) -> Result<(AgentUrl, Bytes), Error> {
        let url = self.agent.clone().or(listen.map(AgentUrl::from)).unwrap_or_default();
        let path = self.pod.as_ref().map_or(page.into(), |pod| format!("{page}?pod={pod}"));
        url.get(&path, self.agent.is_none() && self.pod.is_none()).map(|body| (url, body))
    }
}

impl AgentUrl {
    fn get(&self, path: &str, prefers_local: bool) -> Result<Bytes, Error> {
        let silent = |cause| Error::Silent(self.clone(), cause);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|cause| silent(cause.to_string()))?;
        let ask = async {
            if prefers_local && let Ok(stream) = UnixStream::connect(LOCAL_SOCKET).await {
                return self.exchange(stream, path).await;
            }
            let stream = TcpStream::connect(self.authority()).await.map_err(|cause| silent(cause.to_string()))?;
            self.exchange(stream, path).await
        };
        let body = runtime.block_on(async { tokio::time::timeout(TIME_LIMIT, ask).await });
        // Dropping it would wait for a name lookup that hangs.
        runtime.shutdown_background();
        body.map_err(|_| silent(format!("no whole answer came within {TIME_LIMIT:?}")))?
    }

    fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    async fn exchange(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        path: &str,
    ) -> Result<Bytes, Error> {
        let stranger = |cause: &dyn fmt::Display| Error::Stranger(self.clone(), cause.to_string());
        let answer = crate::fetch::get(stream, &self.authority(), &format!("{}{path}", self.prefix)).await;
        let (status, body) = answer.map_err(|cause| stranger(&cause))?;
        match status {
            StatusCode::OK => Ok(body),
            StatusCode::NOT_FOUND if path.contains('?') => {
                Err(Error::Refused(self.clone(), excerpt(&String::from_utf8_lossy(&body))))
            }
            status => Err(stranger(&format_args!("it answers {path} with {status}"))),
        }
    }
}

impl Default for AgentUrl {
    fn default() -> Self {
        SocketAddr::from((Ipv4Addr::LOCALHOST, DEFAULT_PORT)).into()
    }
}

/// A listener on every address is reached over loopback.
impl From<SocketAddr> for AgentUrl {
    fn from(listen: SocketAddr) -> Self {
        let host = match listen {
            _ if listen.ip().is_unspecified() => Ipv4Addr::LOCALHOST.to_string(),
            SocketAddr::V4(listen) => listen.ip().to_string(),
            SocketAddr::V6(listen) => format!("[{}]", listen.ip()),
        };
        AgentUrl { host, port: listen.port(), prefix: String::new() }
    }
}

/// Takes `http://HOST:PORT/PREFIX`, of which only the host is needed. The port is the agent's usual one, not 80.
impl FromStr for AgentUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const MALFORMED: &str = "not an agent's URL; write one like http://127.0.0.1:9470";
        let uri: Result<Uri, _> = match text.trim() {
            "" => return Ok(AgentUrl::default()),
            text if text.contains("://") => text.parse(),
            text if text.parse::<Ipv6Addr>().is_ok() => format!("http://[{text}]").parse(),
            text => format!("http://{text}").parse(),
        };
        let uri = uri.map_err(|_| MALFORMED)?;
        if uri.scheme_str() != Some("http") {
            return Err("the agent speaks plain HTTP; write http://");
        }
        let authority = uri.authority().filter(|authority| !authority.host().is_empty()).ok_or(MALFORMED)?;
        let port = match authority.as_str().strip_prefix(authority.host()).filter(|_| uri.query().is_none()) {
            Some("") => DEFAULT_PORT,
            Some(_) => authority.port_u16().ok_or(MALFORMED)?,
            None => return Err(MALFORMED),
        };
        let path = uri.path().trim_end_matches('/');
        Ok(AgentUrl {
            host: authority.host().into(),
            port,
            prefix: path.strip_suffix("/status").unwrap_or(path).into(),
        })
    }
}

impl fmt::Display for AgentUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}:{}{}", self.host, self.port, self.prefix)
    }
}

fn excerpt(text: &str) -> String {
    let text = text.trim();
    text.char_indices().nth(MAX_EXCERPT).map_or(text.into(), |(cut, _)| format!("{}...", &text[..cut]))
}

#[cfg(test)]
mod tests {
    use super::AgentUrl;

    #[test]
    fn urls_are_taken_as_people_write_them() {
        for (text, url) in [
            ("", "http://127.0.0.1:9470"),
            ("vpn", "http://vpn:9470"),
            ("10.0.0.1:80", "http://10.0.0.1:80"),
            ("::1", "http://[::1]:9470"),
            ("HTTP://[::1]:1/", "http://[::1]:1"),
            (" http://vpn:1/status ", "http://vpn:1"),
            ("http://vpn:8001/pods/vpn:9470/proxy/", "http://vpn:8001/pods/vpn:9470/proxy"),
        ] {
            assert_eq!(text.parse::<AgentUrl>().map(|url| url.to_string()).as_deref(), Ok(url));
        }
        for text in ["https://vpn", "vpn:99999", "vpn:port", ":9470", "me@vpn", "vpn/?pod=a/b", "two words", "http://"]
        {
            assert!(text.parse::<AgentUrl>().is_err(), "{text}");
        }
    }
}
