//! From a client's message to the query for a site's server, and from that server's response to the client's.

use std::net::{IpAddr, SocketAddr};

use hickory_proto::op::{Edns, Header, Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::{DNSClass, RecordType};
use hickory_proto::serialize::binary::BinDecodable;
use nat_core::SiteName;

use super::answer;
use super::zones::{Reverse, Route, Server, Zones};

/// The largest UDP message, in both directions. It needs no fragments on a path with an MTU of 1280.
const MAX_UDP_BYTES: u16 = 1232;
const DNS_PORT: u16 = 53;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
}

/// What to do about a client's message.
pub enum Decision<'a> {
    /// It is no query. An answer could start a loop between two servers.
    Ignore,
    Reply(Vec<u8>),
    Forward(Box<Forward<'a>>),
}

/// A query that a site's server must answer.
pub struct Forward<'a> {
    zones: &'a Zones,
    client: Client,
    question: Query,
    server: Server,
    reverse: Option<Reverse>,
}

/// What a reply must repeat of a client's message, and how large it may be.
struct Client {
    metadata: Metadata,
    question: Option<Query>,
    has_edns: bool,
    max_bytes: u16,
}

pub fn decide<'a>(zones: &'a Zones, bytes: &[u8], source: IpAddr, transport: Transport) -> Decision<'a> {
    let metadata = match Header::from_bytes(bytes) {
        Ok(header) if header.message_type == MessageType::Query => header.metadata,
        _ => return Decision::Ignore,
    };
    // A message that cannot be read counts as one with no question.
    let message = Message::from_vec(bytes).unwrap_or_else(|_| Message::new(0, MessageType::Query, OpCode::Query));
    let client = Client {
        metadata,
        question: message.queries.first().filter(|_| message.queries.len() == 1).cloned(),
        has_edns: message.edns.is_some(),
        max_bytes: match transport {
            Transport::Udp => message.max_payload().min(MAX_UDP_BYTES),
            Transport::Tcp => u16::MAX,
        },
    };
    let reply = |code| Decision::Reply(client.encode(client.response(code)));

    if !zones.serves(source) || metadata.op_code != OpCode::Query {
        return reply(ResponseCode::Refused);
    }
    let Some(question) = client.question.clone() else {
        return reply(ResponseCode::FormErr);
    };
    if message.version() > 0 {
        return reply(ResponseCode::BADVERS);
    }
    if question.query_class != DNSClass::IN || matches!(question.query_type, RecordType::AXFR | RecordType::IXFR) {
        return reply(ResponseCode::Refused);
    }
    let (server, reverse) = match zones.route(&question.name) {
        Route::Refuse => return reply(ResponseCode::Refused),
        Route::Empty => return reply(ResponseCode::NoError),
        Route::Forward(server) => (server, None),
        Route::Reverse(server, reverse) => (server, Some(reverse)),
    };
    Decision::Forward(Box::new(Forward { zones, client, question, server, reverse }))
}

impl Forward<'_> {
    pub fn site(&self) -> &SiteName {
        &self.zones.site(self.server.site).name
    }

    pub fn server(&self) -> SocketAddr {
        SocketAddr::new(self.server.address, DNS_PORT)
    }

    /// The query for the server, with the id 0. Of the client's message it has only the question, so no option of the
    /// client's, such as its subnet, reaches the other site.
    pub fn query(&self) -> Message {
        let name = self.reverse.as_ref().map_or(&self.question.name, |reverse| &reverse.real_name);
        let mut query = Message::new(0, MessageType::Query, OpCode::Query);
        query.metadata.recursion_desired = true;
        query.add_query(Query::query(name.clone(), self.question.query_type)).set_edns(edns());
        query
    }

    /// The client's reply, given the server's response.
    pub fn reply(&self, response: Message) -> Vec<u8> {
        let code = match response.response_code {
            ResponseCode::NoError if is_referral(&response) => return self.failure(),
            code @ (ResponseCode::NoError | ResponseCode::NXDomain) => code,
            ResponseCode::Refused => return self.client.encode(self.client.response(ResponseCode::Refused)),
            _ => return self.failure(),
        };
        let mut reply = self.client.response(code);
        reply.metadata.authoritative = response.authoritative;
        match &self.reverse {
            None => answer::forward(self.zones, self.server.site, &self.question.name, response, &mut reply),
            Some(reverse) => answer::reverse(reverse, &self.question.name, response, &mut reply),
        }
        self.client.encode(reply)
    }

    /// The client's reply if the server gave no usable response.
    pub fn failure(&self) -> Vec<u8> {
        self.client.encode(self.client.response(ResponseCode::ServFail))
    }
}

impl Client {
    /// A response with no records. Its flags AD and DO are clear.
    fn response(&self, code: ResponseCode) -> Message {
        let mut response = Message::response(self.metadata.id, self.metadata.op_code);
        response.metadata = Metadata::response_from_request(&self.metadata);
        response.metadata.response_code = code;
        response.metadata.recursion_available = true;
        response.queries.extend(self.question.clone());
        response.edns = self.has_edns.then(edns);
        response
    }

    fn encode(&self, mut response: Message) -> Vec<u8> {
        let is_too_large = |bytes: &Vec<u8>| bytes.len() > usize::from(self.max_bytes);
        let mut encoded = response.to_vec();
        if encoded.as_ref().is_ok_and(is_too_large) && !response.additionals.is_empty() {
            // These may be left out without the flag TC (RFC 2181, section 9).
            response.additionals.clear();
            encoded = response.to_vec();
        }
        if encoded.as_ref().is_ok_and(is_too_large) {
            encoded = response.truncate().to_vec();
        }
        // Some records can be read but not written. A response without records can always be written.
        encoded.or_else(|_| self.response(ResponseCode::ServFail).to_vec()).unwrap_or_default()
    }
}

fn edns() -> Edns {
    let mut edns = Edns::new();
    edns.set_max_payload(MAX_UDP_BYTES);
    edns
}

/// Whether the server only names other servers. A resolver that asked those would get real addresses.
fn is_referral(response: &Message) -> bool {
    let has = |kind| response.authorities.iter().any(|record| record.record_type() == kind);
    response.answers.is_empty() && !response.authoritative && has(RecordType::NS) && !has(RecordType::SOA)
}
