//! Any run of datagrams leaves both ends sound. Each is a length byte, in units of four, and then its bytes.
#![no_main]

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use nat_core::Side;
use twinat::config::RawSettings;
use twinat::intent::Intent;
use twinat::peer::wire::{MAX_BYTES, Probe, Reply, mutual};
use twinat::peer::{ProbeTarget, Prober, Responder};
use twinat::profile::Config;
use twinat_netlink::route::LinkIndex;

const PEER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
const TUNNEL: LinkIndex = LinkIndex(1);

static ENDS: LazyLock<[Arc<Intent>; 2]> = LazyLock::new(|| {
    let plan = "topology: ha, tunnel: tap0, seed-pods: 10.0.0.0/16, shoot-pods: [10.0.0.0/16, 10.0.7.0/24]";
    ["seed", "shoot"]
        .map(|side| Config::new(RawSettings::from_text("", &format!("{{side: {side}, {plan}}}"))).unwrap().intent)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut rest, mut now) = (input, Instant::now());
    let (mut prober, mut responder) = (
        Prober::new(ENDS[0].clone(), Side::Shoot.into(), vec![], now),
        Responder::new(ENDS[1].clone(), Side::Seed.into(), 0),
    );
    prober.set_targets(&[ProbeTarget { address: PEER, link: TUNNEL, path: None }], vec![], now);

    while let Some((&length, tail)) = rest.split_first() {
        let datagram;
        (datagram, rest) = tail.split_at(tail.len().min(usize::from(length) * 4));
        // By then the next probe is due.
        now += Duration::from_secs(2);
        if let Some(probe) = mutual::Probe::parse(datagram) {
            assert_eq!(mutual::Probe::parse(&probe.encode(datagram.len())), Some(probe));
        }
        if let Some(reply) = mutual::Reply::parse(datagram) {
            assert!(reply.encode(0).len() <= MAX_BYTES && mutual::Reply::parse(&reply.encode(0)) == Some(reply));
        }
        if let Some(probe) = Probe::parse(datagram) {
            assert_eq!(Probe::parse(&probe.encode()).as_ref(), Some(&probe));
            let reply = responder.answer(PEER, TUNNEL, probe, None, now);
            assert!(reply.encode().len() <= MAX_BYTES && Reply::parse(&reply.encode()) == Some(reply));
            let is_seed = |address: &IpAddr| matches!(address, IpAddr::V4(v4) if v4.octets()[..2] == [241, 0]);
            assert!(responder.learned().keys().all(is_seed));
        }
        if let Some(reply) = Reply::parse(datagram) {
            assert_eq!(Reply::parse(&reply.encode()).as_ref(), Some(&reply));
            // The shoot end sees the nonce, so it can always answer with the right one.
            let (_, _, probe) = prober.poll(now).unwrap();
            assert_eq!(Probe::parse(&probe.encode()).as_ref(), Some(&probe));
            prober.receive(PEER, TUNNEL, Reply { nonce: probe.nonce, ..reply }, now);
            let report = prober.report(now);
            let is_shoots = |alias: Ipv4Addr| (242..=244).contains(&alias.octets()[0]);
            assert!(
                report.refused.iter().all(|aliases| is_shoots(aliases.network()) && is_shoots(aliases.broadcast()))
            );
            assert!(report.peers.iter().flat_map(|peer| &peer.unready).all(|text| !text.contains(char::is_control)));
        }
    }
});
