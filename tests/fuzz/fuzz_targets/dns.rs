//! Any query and any response give a reply that can be read, fits a datagram, and holds no real address. The input is
//! the query's length in one byte, the query, and the response.
#![no_main]

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use hickory_proto::op::{Message, MessageType, OpCode, Query};
use hickory_proto::rr::{Name, RData, RecordType};
use twinat::config::RawSettings;
use twinat::dns::{Decision, Transport, Zones, decide};
use twinat::profile::Config;

/// A zone of one letter and whole /8s, so that random names and addresses often match.
const SITES: &str = "
site: here
sites:
  here: {networks: [10.0.0.0/8=241.0.0.0/8], dns-listen: '10.0.0.1:53'}
  there: {networks: [10.0.0.0/8=242.0.0.0/8], dns: {a: 10.0.0.2}}
";

static ZONES: LazyLock<Zones> = LazyLock::new(|| {
    let intent = Config::new(RawSettings::from_text("", SITES)).unwrap().intent;
    Zones::new(intent.mutual().unwrap().plan.clone(), intent.local)
});

/// These are always forwarded, so every response is rewritten even if the input's own query is refused.
static QUERIES: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    ["a.", "1.0.0.242.in-addr.arpa."].map(|name| {
        let mut query = Message::new(0, MessageType::Query, OpCode::Query);
        query.add_query(Query::query(Name::from_ascii(name).unwrap(), RecordType::ANY)).to_vec().unwrap()
    })
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&length, rest)) = input.split_first() else { return };
    let (query, response) = rest.split_at(rest.len().min(length.into()));
    for query in [query, &QUERIES[0], &QUERIES[1]] {
        let bytes = match decide(&ZONES, query, Ipv4Addr::LOCALHOST.into(), Transport::Udp) {
            Decision::Ignore => continue,
            Decision::Reply(reply) => reply,
            Decision::Forward(forward) => {
                forward.query().to_vec().unwrap();
                Message::from_vec(response).map_or_else(|_| forward.failure(), |response| forward.reply(response))
            }
        };
        assert!(bytes.len() <= 1232 && bytes[..2] == query[..2]);
        let reply = Message::from_vec(&bytes).unwrap();
        assert!(!reply.authentic_data);
        for record in reply.all_sections() {
            assert!(!record.record_type().is_dnssec());
            assert!(!matches!(record.data, RData::A(address) if matches!(address.octets()[0], 10 | 127 | 241)));
        }
    }
});
