//! Asks a site's server. Every query has a random id, and a socket of its own whose port the kernel picks at random.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use hickory_proto::op::{Header, Message, MessageType, ResponseCode};
use hickory_proto::serialize::binary::BinDecodable;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpSocket, UdpSocket};
use tokio::time::timeout;

use super::stream::{read_message, write_message};
use crate::intent::AGENT_MARK;

/// A client usually waits for 5 s. It should get SERVFAIL before that.
const TIMEOUT: Duration = Duration::from_secs(4);
const RESEND_INTERVAL: Duration = Duration::from_secs(1);
/// More than the query offers, since some servers ignore the offer.
const BUFFER_BYTES: usize = 4096;

/// What a message from the server is to a query.
#[derive(Debug)]
pub(super) enum Received {
    Response(Box<Message>),
    Truncated,
    Unrelated,
}

pub(super) async fn ask(server: SocketAddr, mut query: Message) -> io::Result<Message> {
    let attempts = async {
        let response = exchange(server, &mut query).await?;
        if response.response_code != ResponseCode::FormErr {
            return Ok(response);
        }
        // This is how a server says that it does not know EDNS (RFC 6891, section 7).
        query.edns = None;
        exchange(server, &mut query).await
    };
    timeout(TIMEOUT, attempts).await?
}

async fn exchange(server: SocketAddr, query: &mut Message) -> io::Result<Message> {
    query.metadata.id = getrandom::u32().map_err(|error| io::Error::other(error.to_string()))? as u16;
    let bytes = query.to_vec().map_err(io::Error::other)?;
    if let Some(response) = over_udp(server, query, &bytes).await? {
        return Ok(response);
    }
    let mut stream = TcpSocket::from_std_stream(marked_socket(server, Type::STREAM)?.into()).connect(server).await?;
    write_message(&mut stream, &bytes).await?;
    match classify(query, &read_message(&mut stream).await?) {
        Received::Response(response) => Ok(*response),
        _ => Err(io::Error::other("its message over TCP does not answer the query")),
    }
}

/// Sends the query until it is answered. `None` if the response is truncated.
async fn over_udp(server: SocketAddr, query: &Message, bytes: &[u8]) -> io::Result<Option<Message>> {
    let socket = marked_socket(server, Type::DGRAM)?;
    socket.connect(&server.into())?;
    let socket = UdpSocket::from_std(socket.into())?;
    let (mut buffer, mut resend) = (vec![0; BUFFER_BYTES], tokio::time::interval(RESEND_INTERVAL));
    loop {
        tokio::select! {
            _ = resend.tick() => {
                socket.send(bytes).await?;
            }
            length = socket.recv(&mut buffer) => match classify(query, &buffer[..length?]) {
                Received::Response(response) => return Ok(Some(*response)),
                Received::Truncated => return Ok(None),
                Received::Unrelated => {}
            },
        }
    }
}

pub(super) fn classify(query: &Message, bytes: &[u8]) -> Received {
    match Header::from_bytes(bytes) {
        Ok(header) if header.id == query.id && header.message_type == MessageType::Response => {
            // A truncated message may end within a record, so only its header is read.
            if header.truncation {
                return Received::Truncated;
            }
        }
        _ => return Received::Unrelated,
    }
    let Ok(response) = Message::from_vec(bytes) else {
        return Received::Unrelated;
    };
    let is_bare_error = response.queries.is_empty()
        && !matches!(response.response_code, ResponseCode::NoError | ResponseCode::NXDomain);
    match response.op_code == query.op_code && (response.queries == query.queries || is_bare_error) {
        true => Received::Response(Box::new(response)),
        false => Received::Unrelated,
    }
}

fn marked_socket(server: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(server), kind.nonblocking(), None)?;
    socket.set_mark(AGENT_MARK)?;
    Ok(socket)
}
