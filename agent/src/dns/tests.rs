//! What a client gets for a query and a server's response.

use std::net::IpAddr;

use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::svcb::{IpHint, Mandatory, SVCB, SvcParamKey, SvcParamValue};
use hickory_proto::rr::rdata::{A, CNAME, HTTPS, NS, NULL, PTR, SOA};
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType};

use super::upstream::{Received, classify};
use super::{Decision, Transport, Zones, decide};
use crate::config::RawSettings;
use crate::profile::Config;

const SITES: &str = "
site: noc
hub: noc
sites:
  noc: {networks: [192.168.1.0/24=10.200.1.0/24, 198.51.100.0/25=10.200.2.0/25], dns-listen: '192.168.1.1:53'}
  acme:
    networks: [192.168.1.0/24=10.201.1.0/24, 172.16.4.64/26=10.201.2.128/26, 172.20.0.0/16, 'fd00:a::/64']
    dns: {acme.lan: 192.168.1.20, lab.acme.lan: 172.16.4.70}
  bolt: {networks: [192.168.1.0/24=192.0.2.0/24, '2001:db8:b::/64'], dns: {bolt.acme.lan: 192.168.1.20}}
  cole: {networks: [192.168.1.0/24=10.203.1.0/24], dns: {cole.acme.lan: 192.168.1.20}}
allow:
  - {from: noc, to: [acme, bolt]}
";
const CLIENT: &str = "192.168.1.50";

fn zones() -> Zones {
    let intent = Config::new(RawSettings::from_text("", SITES)).unwrap().intent;
    Zones::new(intent.mutual().unwrap().plan.clone(), intent.local)
}

fn name(text: &str) -> Name {
    Name::from_ascii(format!("{text}.")).unwrap()
}

fn reverse_name(address: &str) -> String {
    Name::from(address.parse::<IpAddr>().unwrap()).to_ascii().trim_end_matches('.').to_owned()
}

fn record(owner: &str, data: RData) -> Record {
    Record::from_rdata(name(owner), 60, data)
}

fn address(owner: &str, address: &str) -> Record {
    match address.parse().unwrap() {
        IpAddr::V4(address) => record(owner, RData::A(address.into())),
        IpAddr::V6(address) => record(owner, RData::AAAA(address.into())),
    }
}

fn cname(owner: &str, target: &str) -> Record {
    record(owner, RData::CNAME(CNAME(name(target))))
}

fn soa(owner: &str) -> Record {
    record(owner, RData::SOA(SOA::new(name("ns.acme.lan"), name("admin.acme.lan"), 1, 2, 3, 4, 5)))
}

fn query(asked: &str, kind: RecordType) -> Message {
    let mut query = Message::new(7, MessageType::Query, OpCode::Query);
    query.add_query(Query::query(name(asked), kind));
    query
}

fn with_edns(mut query: Message, size: u16) -> Message {
    query.edns.insert(Edns::new()).set_max_payload(size).set_dnssec_ok(true);
    query
}

/// The reply to `query` if the server fills its response with `fill`.
fn exchange_over(transport: Transport, query: &Message, fill: impl FnOnce(&mut Message)) -> Message {
    let zones = zones();
    let Decision::Forward(forward) = decide(&zones, &query.to_vec().unwrap(), CLIENT.parse().unwrap(), transport)
    else {
        panic!("{query} is not forwarded");
    };
    let mut response = forward.query().into_response();
    fill(&mut response);
    let reply = Message::from_vec(&forward.reply(Message::from_vec(&response.to_vec().unwrap()).unwrap())).unwrap();
    assert_eq!((reply.id, &reply.queries), (query.id, &query.queries));
    reply
}

fn exchange(query: &Message, fill: impl FnOnce(&mut Message)) -> Message {
    exchange_over(Transport::Udp, query, fill)
}

/// The server and the name that it is asked for, or else the response code.
fn outcome_of(bytes: &[u8], client: &str) -> String {
    match decide(&zones(), bytes, client.parse().unwrap(), Transport::Udp) {
        Decision::Ignore => "ignored".into(),
        Decision::Reply(reply) => format!("code {}", u16::from(Message::from_vec(&reply).unwrap().response_code)),
        Decision::Forward(forward) => format!("{} {}", forward.server(), forward.query().queries[0].name.to_ascii()),
    }
}

fn outcome(query: &Message) -> String {
    outcome_of(&query.to_vec().unwrap(), CLIENT)
}

const REFUSED: &str = "code 5";

#[test]
fn the_longest_zone_decides_and_only_callees_are_asked() {
    for (asked, expected) in [
        ("acme.lan", "10.201.1.20:53 acme.lan."),
        ("Files.ACME.lan", "10.201.1.20:53 Files.ACME.lan."),
        ("x.lab.acme.lan", "10.201.2.134:53 x.lab.acme.lan."),
        ("x.bolt.acme.lan", "192.0.2.20:53 x.bolt.acme.lan."),
        ("x.cole.acme.lan", REFUSED),
        ("notacme.lan", REFUSED),
        ("lan", REFUSED),
        ("example.org", REFUSED),
    ] {
        assert_eq!(outcome(&query(asked, RecordType::A)), expected, "{asked}");
    }
}

#[test]
fn a_reverse_name_is_asked_for_as_that_of_the_real_address() {
    let ask = |address| outcome(&query(&reverse_name(address), RecordType::PTR));
    assert_eq!(ask("10.201.1.7"), "10.201.1.20:53 7.1.168.192.in-addr.arpa.");
    assert_eq!(ask("10.201.2.130"), "10.201.2.134:53 66.4.16.172.in-addr.arpa.");
    assert_eq!(ask("172.20.3.4"), "10.201.1.20:53 4.3.20.172.in-addr.arpa.");
    assert_eq!(ask("fd00:a::1"), format!("10.201.1.20:53 {}.", reverse_name("fd00:a::1")));
    for address in ["10.201.2.127", "10.200.1.7", "10.203.1.7", "192.168.1.7"] {
        assert_eq!(ask(address), REFUSED, "{address}");
    }
    assert_eq!(outcome(&query("1.201.10.in-addr.arpa", RecordType::SOA)), "code 0");
    assert_eq!(outcome(&query("201.10.in-addr.arpa", RecordType::SOA)), REFUSED);
}

#[test]
fn only_ordinary_queries_of_this_site_are_forwarded() {
    let changed = |change: fn(&mut Message)| {
        let mut query = query("acme.lan", RecordType::A);
        change(&mut query);
        outcome(&query)
    };
    assert_eq!(changed(|query| query.queries[0].query_type = RecordType::AXFR), REFUSED);
    assert_eq!(changed(|query| query.queries[0].query_type = RecordType::IXFR), REFUSED);
    assert_eq!(changed(|query| query.queries[0].query_class = DNSClass::CH), REFUSED);
    assert_eq!(changed(|query| query.metadata.op_code = OpCode::Update), REFUSED);
    assert_eq!(changed(|query| query.queries.push(query.queries[0].clone())), "code 1");
    assert_eq!(changed(|query| _ = query.edns.insert(Edns::new()).set_version(1)), "code 16");
    assert_eq!(changed(|query| query.metadata.message_type = MessageType::Response), "ignored");

    let bytes = query("acme.lan", RecordType::A).to_vec().unwrap();
    assert_eq!(outcome_of(&bytes[..15], CLIENT), "code 1");
    assert_eq!(outcome_of(&bytes[..11], CLIENT), "ignored");
    assert_eq!(outcome_of(&bytes, "127.0.0.1"), "10.201.1.20:53 acme.lan.");
    for client in ["10.203.1.9", "::ffff:10.203.1.9", "172.20.0.9"] {
        assert_eq!(outcome_of(&bytes, client), REFUSED, "{client}");
    }
}

#[test]
fn an_address_is_translated_kept_or_removed_in_every_section() {
    let same = ["172.20.3.4", "fd00:a::1", "203.0.113.9", "198.51.100.128", "2001:db8:c::1"];
    let private = ["192.168.2.7", "127.0.0.1", "169.254.1.1", "100.64.0.1", "0.0.0.0", "240.0.0.1"];
    let private_v6 = ["::1", "fe80::1", "fd00:b::1", "::ffff:192.168.1.7"];
    let of_other_sites = ["10.200.1.7", "198.51.100.7", "192.0.2.7", "2001:db8:b::1"];
    let cases = [("192.168.1.7", Some("10.201.1.7")), ("172.16.4.66", Some("10.201.2.130"))].into_iter();
    let removed = private.into_iter().chain(private_v6).chain(of_other_sites).map(|address| (address, None));

    for (given, expected) in cases.chain(same.map(|address| (address, Some(address)))).chain(removed) {
        let reply = exchange(&query("x.acme.lan", RecordType::ANY), |response| {
            response.add_answer(address("x.acme.lan", given)).add_additional(address("x.acme.lan", given));
            response.add_authority(address("x.acme.lan", given));
        });
        let expected = Vec::from_iter(expected.map(|expected| address("x.acme.lan", expected)));
        assert_eq!((&reply.answers, &reply.additionals), (&expected, &expected), "{given}");
        assert_eq!((reply.response_code, reply.authorities), (ResponseCode::NoError, vec![]));
    }
}

#[test]
fn a_cname_chain_is_followed_inside_the_sites_zones() {
    let chain = [cname("www.acme.lan", "web.lab.acme.lan"), cname("web.lab.acme.lan", "x.acme.lan")];
    let reply = exchange(&query("www.acme.lan", RecordType::A), |response| {
        response.add_answers([address("x.acme.lan", "192.168.1.7"), address("unasked.acme.lan", "192.168.1.8")]);
        response.add_answers(chain.iter().rev().cloned());
    });
    assert_eq!(reply.answers, [chain.as_slice(), &[address("x.acme.lan", "10.201.1.7")]].concat());

    let circle = [cname("a.acme.lan", "b.acme.lan"), cname("b.acme.lan", "a.acme.lan")];
    let reply = exchange(&query("a.acme.lan", RecordType::A), |response| response.answers = circle.to_vec());
    assert_eq!(reply.answers, circle);
}

#[test]
fn a_site_cannot_speak_for_names_outside_its_zones() {
    for outside in ["example.org", "x.bolt.acme.lan", "x.cole.acme.lan"] {
        let reply = exchange(&query("www.acme.lan", RecordType::A), |response| {
            response.metadata.response_code = ResponseCode::NXDomain;
            response.add_answers([cname("www.acme.lan", outside), address(outside, "203.0.113.9")]);
        });
        // A resolver would follow the CNAME, so none may lead to another site.
        let kept = Vec::from_iter((outside == "example.org").then(|| cname("www.acme.lan", outside)));
        assert_eq!((reply.response_code, reply.answers), (ResponseCode::NoError, kept));

        let reply = exchange(&query("www.acme.lan", RecordType::A), |response| {
            response.add_authorities([soa(outside), soa("acme.lan")]).add_additional(address(outside, "203.0.113.9"));
        });
        assert_eq!(reply.all_sections().collect::<Vec<_>>(), [&soa("acme.lan")]);
    }
}

#[test]
fn pointers_come_back_under_the_name_of_the_alias() {
    let (asked, real) = (reverse_name("10.201.2.130"), reverse_name("172.16.4.66"));
    let pointer = |owner: &str| record(owner, RData::PTR(PTR(name("x.acme.lan"))));
    let delegated = "66.64-26.4.16.172.in-addr.arpa";
    for answers in [vec![pointer(&real), pointer("other.arpa")], vec![cname(&real, delegated), pointer(delegated)]] {
        let reply = exchange(&query(&asked, RecordType::PTR), |response| response.answers = answers);
        assert_eq!(reply.answers, [pointer(&asked)]);
    }

    let reply = exchange(&query(&reverse_name("10.201.1.7"), RecordType::PTR), |response| {
        response.metadata.response_code = ResponseCode::NXDomain;
        response.add_authority(soa("168.192.in-addr.arpa"));
    });
    assert_eq!((reply.response_code, reply.authorities), (ResponseCode::NXDomain, vec![soa("1.201.10.in-addr.arpa")]));
}

#[test]
fn address_hints_are_removed() {
    let https = |parameters| record("x.acme.lan", RData::HTTPS(HTTPS(SVCB::new(1, Name::root(), parameters))));
    let port = (SvcParamKey::Port, SvcParamValue::Port(8443));
    let hint = (SvcParamKey::Ipv4Hint, SvcParamValue::Ipv4Hint(IpHint(vec![A::new(192, 168, 1, 7)])));
    let mandatory = (SvcParamKey::Mandatory, SvcParamValue::Mandatory(Mandatory(vec![SvcParamKey::Ipv4Hint])));
    let reply = exchange(&query("x.acme.lan", RecordType::HTTPS), |response| {
        response.add_answer(https(vec![mandatory, port.clone(), hint]));
    });
    assert_eq!(reply.answers, [https(vec![port])]);
}

#[test]
fn nothing_of_dnssec_and_no_unknown_type_is_passed_on() {
    let opaque =
        |code: u16| record("x.acme.lan", RData::Unknown { code: code.into(), rdata: NULL::with(vec![192, 168, 1, 7]) });
    let [rrsig, nsec, wks, uri] = [46, 47, 11, 256].map(opaque);
    let reply = exchange(&with_edns(query("x.acme.lan", RecordType::ANY), 1232), |response| {
        assert!(!response.edns.as_ref().unwrap().flags().dnssec_ok, "the server was asked for signatures");
        response.edns.as_mut().unwrap().set_dnssec_ok(true);
        response.metadata.authentic_data = true;
        response.add_answers([rrsig, nsec, wks, uri.clone()]);
    });
    assert!(!reply.authentic_data && !reply.edns.unwrap().flags().dnssec_ok);
    assert_eq!(reply.answers, [uri]);
}

#[test]
fn a_reply_is_truncated_to_the_size_of_the_client() {
    let addresses = |count| (0..count).map(|host| address("x.acme.lan", &format!("192.168.1.{host}")));
    let plain = query("x.acme.lan", RecordType::A);
    // The header and the question take 28 bytes, EDNS 11, and each address 16.
    for (query, most) in [
        (plain.clone(), 30),
        (with_edns(plain.clone(), 100), 29),
        (with_edns(plain.clone(), 800), 47),
        (with_edns(plain.clone(), 4096), 74),
    ] {
        let ask = |count| exchange(&query, |response| response.answers.extend(addresses(count)));
        let (fitting, truncated) = (ask(most), ask(most + 1));
        assert_eq!((fitting.truncation, fitting.answers.len()), (false, most));
        assert_eq!((truncated.truncation, truncated.answers.len()), (true, 0));
        assert_eq!(truncated.edns.is_some(), query.edns.is_some());
    }
    let reply = exchange_over(Transport::Tcp, &plain, |response| response.answers.extend(addresses(250)));
    assert_eq!((reply.truncation, reply.answers.len()), (false, 250));

    let reply = exchange(&plain, |response| _ = response.add_answers(addresses(1)).add_additionals(addresses(40)));
    assert_eq!((reply.truncation, reply.all_sections().count()), (false, 1));
}

#[test]
fn a_referral_or_an_unusual_error_becomes_servfail() {
    let query = query("x.acme.lan", RecordType::A);
    let referral = record("x.acme.lan", RData::NS(NS(name("ns.acme.lan"))));
    let reply = exchange(&query, |response| response.authorities.push(referral));
    assert_eq!(reply.response_code, ResponseCode::ServFail);
    let reply = exchange(&query, |response| response.metadata.response_code = ResponseCode::BADCOOKIE);
    assert_eq!(reply.response_code, ResponseCode::ServFail);
}

#[test]
fn a_response_must_repeat_the_id_and_the_question() {
    let query = query("x.acme.lan", RecordType::A);
    let received = |change: fn(&mut Message)| {
        let mut response = query.clone().into_response();
        change(&mut response);
        classify(&query, &response.to_vec().unwrap())
    };
    assert!(matches!(received(|_| ()), Received::Response(_)));
    assert!(matches!(received(|response| response.metadata.truncation = true), Received::Truncated));
    let unrelated: [fn(&mut Message); 5] = [
        |response| response.metadata.id += 1,
        |response| response.metadata.message_type = MessageType::Query,
        |response| response.queries[0].name = name("y.acme.lan"),
        |response| response.queries[0].query_type = RecordType::AAAA,
        |response| response.queries.clear(),
    ];
    for change in unrelated {
        assert!(matches!(received(change), Received::Unrelated));
    }
}

#[test]
fn damaged_messages_give_readable_replies_with_no_real_address() {
    let (zones, mut rng) = (zones(), fastrand::Rng::with_seed(1));
    let longest = format!("{0}.{0}.{0}.{1}.acme.lan", "a".repeat(63), "b".repeat(52));
    let names = ["www.acme.lan", &longest, &reverse_name("10.201.1.7")];
    let queries = names.map(|asked| with_edns(query(asked, RecordType::ANY), 1232).to_vec().unwrap());
    let mut response = query("www.acme.lan", RecordType::ANY).into_response();
    response.add_answers([cname("www.acme.lan", &longest), address(&longest, "192.168.1.7")]);
    let response = response.add_authority(soa("acme.lan")).add_additional(address("acme.lan", "192.168.1.8"));
    let response = response.to_vec().unwrap();
    let mut damaged = |bytes: &[u8]| {
        let mut bytes = bytes.to_vec();
        for _ in 0..rng.u8(..3) {
            let position = rng.usize(..bytes.len());
            bytes[position] = rng.u8(..);
        }
        bytes
    };

    let mut addresses = 0;
    for query in queries.iter().cycle().take(3000) {
        let reply = match decide(&zones, &damaged(query), CLIENT.parse().unwrap(), Transport::Udp) {
            Decision::Ignore => continue,
            Decision::Reply(reply) => reply,
            Decision::Forward(forward) => match Message::from_vec(&damaged(&response)) {
                Ok(response) => forward.reply(response),
                Err(_) => forward.failure(),
            },
        };
        for address in Message::from_vec(&reply).unwrap().all_sections().filter_map(|record| record.data.ip_addr()) {
            assert!(!address.to_string().starts_with("192.168."), "{address}");
            addresses += 1;
        }
    }
    assert!(addresses > 500, "only {addresses} addresses got through");
}
