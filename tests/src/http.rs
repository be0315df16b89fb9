//! Just enough HTTP and Prometheus text format to question an agent.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::netns::Netns;
use crate::wait::patience;

/// An HTTP response.
#[derive(Debug, Clone)]
pub struct Response {
    /// The status code.
    pub status: u16,
    /// The status line and the headers.
    pub head: String,
    /// The body.
    pub body: String,
}

impl Netns {
    /// Sends a GET request from inside the namespace.
    pub fn http_get(&self, server: SocketAddr, path: &str) -> io::Result<Response> {
        let mut stream = self.enter(|| TcpStream::connect_timeout(&server, patience()))?;
        stream.set_read_timeout(Some(patience()))?;
        // HTTP/1.0 rules out a chunked body.
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {server}\r\n\r\n").as_bytes())?;
        let mut text = String::new();
        stream.read_to_string(&mut text)?;
        let response = text.split_once("\r\n\r\n").and_then(|(head, body)| {
            let status = head.split(' ').nth(1)?.parse().ok()?;
            Some(Response { status, head: head.to_owned(), body: body.to_owned() })
        });
        response.ok_or_else(|| io::Error::other(format!("not an HTTP response: {text:?}")))
    }
}

/// One scrape. Names are given without the prefix `twinat_`.
#[derive(Debug, Clone)]
pub struct Metrics {
    /// The text as it was served.
    pub text: String,
}

impl Metrics {
    /// The sum of the samples of `name` that carry all of `labels`, or `None` if there is no such sample.
    pub fn get(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let wanted = |set: &str| labels.iter().all(|(key, value)| label(set, key) == Some(value));
        self.samples(name).filter(|(set, _)| wanted(set)).map(|(_, value)| value).reduce(|sum, value| sum + value)
    }

    /// Like [`Metrics::get`] for whole numbers, taking a missing sample as zero.
    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        self.get(name, labels).unwrap_or(0.0) as u64
    }

    /// The values of the label `key` on those samples of `name` that are 1, such as the active path or the peer's state.
    pub fn set_labels(&self, name: &str, key: &str) -> Vec<String> {
        let set = self.samples(name).filter(|(_, value)| *value == 1.0);
        set.filter_map(|(labels, _)| label(labels, key).map(str::to_owned)).collect()
    }

    fn samples(&self, name: &str) -> impl Iterator<Item = (&str, f64)> {
        self.text.lines().filter_map(move |line| {
            let (labels, value) = line.strip_prefix("twinat_")?.strip_prefix(name)?.rsplit_once(' ')?;
            (labels.is_empty() || labels.starts_with('{')).then_some((labels, value.parse().ok()?))
        })
    }
}

fn label<'a>(set: &'a str, key: &str) -> Option<&'a str> {
    let (_, rest) = set.split_once(&format!("{{{key}=\"")).or_else(|| set.split_once(&format!(",{key}=\"")))?;
    rest.split('"').next()
}
