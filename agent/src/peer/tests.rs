//! A prober and a responder, joined by their wire format.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::Ipv4Net;
use nat_core::{Alias, PlanId, SiteId};

use twinat_netlink::route::{Address, Link, LinkIndex, Network, NextHop, Route, RouteKind};

use super::compare::{PlanSummary, compare};
use super::gateways::Gateways;
use super::responder::MAX_LEARNED;
use super::search::{BATCH, LONGEST_PAUSE, Search};
use super::targets::{probe_targets, search_candidates};
use super::timing::{INTERVAL, SILENCE};
use super::wire::{self, Agreement, CanaryNews, Conflict, Page, Pair, Probe, Reply};
use super::{ProbeTarget, Prober, Responder};
use crate::intent::{Host, Intent};
use crate::profile::testing::intent;
use crate::status::{PeerEnd, PeerState};

const CALLER: SiteId = SiteId(0);
const CALLEE: SiteId = SiteId(1);
const TUNNEL: LinkIndex = LinkIndex(7);
const SEED: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 168, 0, 1));
const SHOOT: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 168, 0, 2));
const NODES: &str = "shoot-nodes: [10.250.8.0/24, 10.250.9.0/24]";
const REVERSED: &str = "shoot-nodes: [10.250.9.0/24, 10.250.8.0/24]";
const HA_SHOOT: &str = "side: shoot, topology: ha, tunnel: tap0";

struct Ends {
    prober: Prober,
    responder: Responder,
    now: Instant,
    probes: usize,
}

impl Ends {
    fn new(seed: &str, shoot: &str) -> Self {
        let now = Instant::now();
        let mut prober = new_prober(intent(seed), Vec::new(), now);
        prober.set_targets(&[ProbeTarget { address: SHOOT, link: TUNNEL, path: None }], Vec::new(), now);
        Ends { prober, responder: new_responder(intent(&format!("side: shoot, {shoot}")), 1), now, probes: 0 }
    }

    /// `wire` may change or lose each reply.
    fn talk(&mut self, span: Duration, mut wire: impl FnMut(Reply) -> Option<Reply>) {
        let end = self.now + span;
        while let Some(due) = self.prober.deadline().filter(|&due| due <= end) {
            self.now = self.now.max(due);
            let probe = Probe::parse(&self.prober.poll(self.now).unwrap().2.encode()).unwrap();
            let reply = wire(self.responder.answer(SEED, TUNNEL, probe, None, self.now));
            if let Some(reply) = reply.and_then(|reply| Reply::parse(&reply.encode())) {
                self.prober.receive(SHOOT, TUNNEL, reply, self.now);
            }
            self.probes += 1;
            assert!(self.probes < 10_000, "the probes never pause");
        }
        self.now = end;
        self.responder.expire(end);
    }

    fn states(&self) -> [PeerState; 2] {
        [self.prober.report(self.now).state, self.responder.report().state]
    }

    fn refused(&self) -> Vec<String> {
        self.prober.refused(self.now).iter().map(ToString::to_string).collect()
    }
}

#[test]
fn the_wire_format_is_as_documented() {
    let (probe, reply) = (sample_probe(), sample_reply());
    let hex = |bytes: Vec<u8>| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let expected = [
        "54574e54 01 01 1f 0000000000000001 0000000000000002 0000000000000003 0000000000000004 01 04f1641700 \
         00000064 0000000000000005 01 18 f2000000 0afa0800 0afa0900",
        "54574e54 01 02 07 0000000000000001 0000000000000005 0000000000000006 02 6e6f 00000001 00000000 \
         01 18 f2000000 0afa0900",
    ];
    assert_eq!([hex(probe.encode()), hex(reply.encode())], expected.map(|text| text.replace(' ', "")));

    let flags = |bytes: Vec<u8>| bytes[6];
    for (canaries, flag) in [(CanaryNews::Missed, 32), (CanaryNews::Lost, 64)] {
        let probe = Probe { canaries, ..probe.clone() };
        assert_eq!((flags(probe.encode()), Probe::parse(&probe.encode())), (0x1f | flag, Some(probe)));
    }
    assert_eq!(flags(Reply { answers_canaries: true, ..reply.clone() }.encode()), 0x0f);

    // A later release may add to the end, and an earlier one still understands.
    assert_eq!(Probe::parse(&[probe.encode(), vec![9; 5]].concat()), Some(probe.clone()));
    assert_eq!(Reply::parse(&[reply.encode(), vec![9; 5]].concat()), Some(reply.clone()));
    assert_eq!((Probe::parse(&reply.encode()), Reply::parse(&probe.encode())), (None, None));
    assert!((0..probe.encode().len()).all(|length| Probe::parse(&probe.encode()[..length]).is_none()));
    assert!((0..reply.encode().len()).all(|length| Reply::parse(&reply.encode()[..length]).is_none()));
}

#[test]
fn the_largest_messages_fit_one_packet() {
    let mut probe = Probe { addresses: vec![ip("fd00::1"); 300], ..sample_probe() };
    probe.agreement.iter_mut().for_each(|agreement| agreement.conflicts = agreement.conflicts.repeat(300));
    let page = Page { total: 300, offset: 0, pairs: sample_reply().page.unwrap().pairs.repeat(300) };
    let reply = Reply { unready: Some("é".repeat(300)), page: Some(page), ..sample_reply() };
    assert!(probe.encode().len() <= wire::MAX_BYTES && reply.encode().len() <= wire::MAX_BYTES);
    assert_eq!(Probe::parse(&probe.encode()).unwrap().addresses.len(), wire::MAX_ADDRESSES);
    assert_eq!(Reply::parse(&reply.encode()).unwrap().unready, Some("é".repeat(127)));
}

#[test]
fn exactly_the_aliases_with_two_meanings_are_unsafe() {
    let mut mismatches = 0;
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let [ours, theirs] = [(); 2].map(|()| {
            let range = |_| Ipv4Net::new_assert([10, 0, 0, random.u8(..64)].into(), random.u8(27..=32)).trunc();
            let ranges: Vec<_> = (0..1 + seed % 4).map(range).map(|net| net.to_string()).collect();
            intent(&format!("shoot-nodes: [{}]", ranges.join(",")))
        });
        let comparison =
            compare(ours.site(CALLEE), &PlanSummary::new(&ours, CALLEE), &PlanSummary::new(&theirs, CALLEE));
        let translators = [&ours, &theirs].map(|end| end.address_plan());
        let mut any = false;
        for alias in net("242.0.0.0/24").subnets(32).unwrap().map(|host| host.addr()) {
            let [ours, theirs] = translators.each_ref().map(|translator| translator.to_real(Alias(alias)));
            let differs = ours.zip(theirs).is_some_and(|(ours, theirs)| ours != theirs);
            assert_eq!(comparison.unsafe_aliases.iter().any(|net| net.contains(&alias)), differs, "{seed}: {alias}");
            any |= differs;
        }
        assert_eq!(comparison.mismatch, any, "seed {seed}");
        mismatches += u32::from(any);
    }
    assert!((100..300).contains(&mismatches));
}

#[test]
fn both_ends_reach_the_same_verdict_and_then_probe_once_an_interval() {
    for (seed, shoot, state, refused) in [
        (NODES, NODES, PeerState::Agree, &[][..]),
        (NODES, "shoot-nodes: 10.250.8.0/24", PeerState::Agree, &[]),
        (NODES, REVERSED, PeerState::Mismatch, &["242.0.0.0/23"]),
        // The seed's aliases are not the shoot's to block.
        ("", "seed-pods: 11.100.0.0/16", PeerState::Mismatch, &[]),
        ("", "translate: on-overlap, shoot-pods: 10.1.0.0/16", PeerState::Mismatch, &["242.0.0.0/7", "244.0.0.0/8"]),
    ] {
        let mut ends = Ends::new(seed, shoot);
        ends.talk(Duration::ZERO, Some);
        assert_eq!((ends.states(), ends.refused()), ([state; 2], refused.iter().map(|r| r.to_string()).collect()));
        ends.probes = 0;
        ends.talk(10 * INTERVAL, Some);
        assert_eq!(ends.probes, 10);
    }
}

#[test]
fn probes_soon_leave_a_whole_second_of_any_clock_quiet() {
    let mut ends = Ends::new(NODES, NODES);
    let start = ends.now;
    ends.talk(Duration::ZERO, Some);
    let mut sent = vec![Duration::ZERO];
    while ends.now < start + Duration::from_secs(11) {
        let due = ends.prober.deadline().unwrap();
        sent.push(due - start);
        ends.talk(due - ends.now, Some);
    }
    for phase in (0..1000).map(Duration::from_millis) {
        assert!(sent.windows(2).any(|pair| (pair[1] + phase).as_secs() - (pair[0] + phase).as_secs() > 1), "{phase:?}");
    }
}

#[test]
fn many_pages_arrive_although_replies_are_lost() {
    let mut nodes: Vec<_> = net("172.16.0.0/16").subnets(26).unwrap().map(|net| net.to_string()).collect();
    let ours = format!("shoot-nodes: [{}]", nodes.join(","));
    nodes.swap(0, 1023);
    let mut ends = Ends::new(&ours, &format!("shoot-nodes: [{}]", nodes.join(",")));
    let mut random = fastrand::Rng::with_seed(1);
    ends.talk(3 * INTERVAL, |reply| (random.u8(..3) > 0).then_some(reply));
    assert_eq!(ends.refused(), ["242.0.0.0/26", "242.0.255.192/26"]);
}

#[test]
fn a_conflict_that_this_end_makes_is_refused_before_any_probe() {
    let mut ends = Ends::new(NODES, NODES);
    ends.talk(INTERVAL, Some);
    ends.prober.reconfigure(intent(REVERSED), ends.now);
    assert_eq!(ends.refused(), ["242.0.0.0/23"]);
}

#[test]
fn a_refusal_outlasts_silence_but_not_for_ever() {
    let mut ends = Ends::new(NODES, REVERSED);
    ends.talk(INTERVAL, Some);
    let restarted = new_prober(intent(NODES), ends.prober.refused(ends.now), ends.now);
    ends.talk(60 * INTERVAL, |_| None);
    assert_eq!((ends.states()[0], ends.refused().len(), restarted.refused(ends.now).len()), (PeerState::Silent, 1, 1));
    ends.talk(300 * INTERVAL, |_| None);
    assert_eq!((ends.refused().len(), restarted.refused(ends.now).len()), (0, 0));
}

#[test]
fn where_another_routes_every_shoot_end_counts_also_while_it_is_silent() {
    let (start, inherited) = (Instant::now(), vec![net("242.0.0.0/24")]);
    let mut prober = new_prober(intent(&format!("topology: ha, compat: vpn2, {NODES}")), inherited.clone(), start);
    prober.set_targets(
        &[SHOOT, SEED].map(|address| ProbeTarget { address, link: TUNNEL, path: None }),
        Vec::new(),
        start,
    );
    let [agreeing, differing] = [(SHOOT, NODES), (SEED, REVERSED)];

    converse(&mut prober, &[agreeing], start);
    assert_eq!(prober.refused(start), inherited);
    converse(&mut prober, &[agreeing, differing], start + INTERVAL);
    converse(&mut prober, &[agreeing], start + 60 * INTERVAL);
    assert_eq!(prober.refused(start + 60 * INTERVAL), [net("242.0.0.0/23")]);
}

#[test]
fn with_paths_only_the_active_shoot_end_counts() {
    let now = Instant::now();
    let mut prober = with_paths(&[SHOOT, SEED], vec![net("242.0.0.0/24")], now);
    converse(&mut prober, &[(SEED, NODES)], now);
    assert_eq!(prober.refused(now), [net("242.0.0.0/24")]);

    let later = now + INTERVAL;
    converse(&mut prober, &[(SHOOT, REVERSED), (SEED, NODES)], later);
    for (path, refused) in [(0, vec![net("242.0.0.0/23")]), (1, vec![])] {
        prober.set_active_path(Some(path), later);
        assert_eq!(prober.refused(later), refused);
    }
}

#[test]
fn until_the_active_shoot_end_is_judged_the_others_stand_for_it() {
    let now = Instant::now();
    let mut prober = with_paths(&[SHOOT, SEED], Vec::new(), now);
    converse(&mut prober, &[(SEED, REVERSED)], now);
    assert_eq!((prober.report(now).state, prober.refused(now)), (PeerState::Mismatch, vec![net("242.0.0.0/23")]));
    converse(&mut prober, &[(SHOOT, NODES), (SEED, REVERSED)], now + INTERVAL);
    assert_eq!(prober.refused(now + INTERVAL), []);
}

#[test]
fn news_of_the_active_shoot_end_counts_on_whichever_path_it_comes() {
    let (now, other_path) = (Instant::now(), ip("192.168.1.2"));
    let mut prober = with_paths(&[SHOOT, other_path], Vec::new(), now);
    converse(&mut prober, &[(SHOOT, NODES), (other_path, NODES)], now);
    assert_eq!(prober.refused(now), []);
    converse(&mut prober, &[(other_path, REVERSED)], now + INTERVAL);
    assert_eq!(prober.refused(now + INTERVAL), [net("242.0.0.0/23")]);
}

#[test]
fn a_reply_with_a_wrong_nonce_or_from_elsewhere_is_ignored() {
    let mut ends = Ends::new("", "");
    let now = ends.now;
    let reply = ends.responder.answer(SEED, TUNNEL, ends.prober.poll(now).unwrap().2, None, now);
    ends.prober.receive(SHOOT, TUNNEL, Reply { nonce: reply.nonce ^ 1, ..reply.clone() }, now);
    ends.prober.receive(SEED, TUNNEL, reply.clone(), now);
    ends.prober.receive(SHOOT, LinkIndex(2), reply.clone(), now);
    assert_eq!(ends.states()[0], PeerState::Silent);
    ends.prober.receive(SHOOT, TUNNEL, Reply { unready: Some("\x1b[2J\n".into()), ..reply }, now);
    assert_eq!(ends.prober.report(now).peers[0].unready.as_deref(), Some("\\u{1b}[2J\\n"));
}

#[test]
fn a_shoot_end_that_lies_gets_little_time_and_blocks_only_its_own_aliases() {
    for seed in 0..50 {
        let (mut random, mut ends) = (fastrand::Rng::with_seed(seed), Ends::new(NODES, REVERSED));
        let mut plan = 0;
        ends.talk(10 * INTERVAL, |mut reply| {
            plan += u64::from(random.u64(..=seed % 5) == 0);
            (reply.plan, reply.translates) = (PlanId(plan), random.u8(..10) > 0);
            for pair in reply.page.iter_mut().flat_map(|page| &mut page.pairs).filter(|_| seed % 2 == 0) {
                let length = random.u8(..=32);
                let mut range = |from| Ipv4Net::new_assert(random.u32(from..).into(), length).trunc();
                *pair = Pair { alias: range(240 << 24), real: range(0) };
            }
            Some(reply)
        });
        assert!(ends.probes < 150, "seed {seed}: {} probes", ends.probes);
        let pools = [net("242.0.0.0/7"), net("244.0.0.0/8")];
        assert!(ends.prober.refused(ends.now).iter().all(|alias| pools.iter().any(|pool| pool.contains(alias))));
    }
}

#[test]
fn only_seed_addresses_are_learned_from_the_newest_active_probe_and_only_so_many() {
    let (now, mut responder) = (Instant::now(), new_responder(intent(HA_SHOOT), 1));
    let mut teach = |link, sequence, active, addresses: &[IpAddr]| {
        let probe = Probe { sequence, active, addresses: addresses.into(), ..sample_probe() };
        responder.answer(SEED, LinkIndex(link), probe, None, now);
        responder.learned().into_iter().map(|(address, way)| (address, way.link.0)).collect::<Vec<_>>()
    };
    let seed = ip("241.100.0.1");
    assert_eq!(teach(1, 1, true, &["10.100.0.1", "241.101.0.1", "244.0.0.1", "8.8.8.8", "fd00::1"].map(ip)), []);
    assert_eq!(teach(1, 2, false, &[seed]), []);
    assert_eq!(teach(1, 5, true, &[seed]), [(seed, 1)]);
    assert_eq!(teach(2, 4, true, &[seed]), [(seed, 1)]);
    assert_eq!(teach(2, 6, true, &[seed]), [(seed, 2)]);
    let many: Vec<_> = net("241.100.0.0/20").hosts().map(IpAddr::from).collect();
    assert_eq!(teach(1, 7, true, &many).len(), MAX_LEARNED);

    responder.expire(now + Duration::from_secs(600));
    assert_eq!((responder.learned().len(), responder.deadline()), (0, None));
}

#[test]
fn probes_go_to_the_likely_peers_of_a_tunnel_and_nowhere_else() {
    let guess = |entries: &str, device: &str, own: &str, peer: Option<&str>| {
        let network = network(device, own, peer);
        let intent = intent(entries);
        probe_targets(&Host::new(&intent, &network, &[]), &intent.peers[&CALLEE])
            .iter()
            .map(|target| target.address.to_string())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(guess("", "tun0", "fd00::1/96", None), "fd00::2 fd00::1000 fd00::1001 fd00::1002 fd00::1003");
    assert_eq!(guess("", "tun0", "10.8.0.2/29", None), "10.8.0.1 10.8.0.3 10.8.0.4 10.8.0.5");
    assert_eq!(guess("", "tun0", "10.8.0.1/32", Some("10.8.0.2")), "10.8.0.2 10.8.0.6 10.8.0.10 10.8.0.14");
    assert_eq!(guess("", "tun0", "10.9.0.1/32", Some("10.9.0.2")), "10.9.0.2", "no subnet is routed there");
    assert_eq!(guess("", "tun0", "fd00::1/127", None), "fd00::");
    assert_eq!(guess("", "tun0", "10.8.0.2/32", Some("10.8.0.1")), "10.8.0.1");
    assert_eq!(guess("topology: ha, compat: vpn2", "bond0", "fd00::a:7/104", None), "fd00::b:0 fd00::b:1");
    assert_eq!(guess("path: tun0@fd00::9", "tun0", "fd00::1/96", None), "fd00::9");
    assert_eq!(guess("peer: 192.0.2.1", "tun0", "fd00::1/96", None), "192.0.2.1");
    assert_eq!(guess("peer: 192.0.2.1", "eth0", "192.0.2.2/24", None), "");
    assert_eq!(guess("peer: none", "tun0", "fd00::1/96", None), "");
    assert_eq!(guess("", "tun0", "fe80::1/64", None), "");
}

#[test]
fn the_search_stays_in_the_tunnels_subnet_and_out_of_vpn2s() {
    let search = |entries: &str, own: &str, peer: Option<&str>| {
        let (intent, network) = (intent(entries), network("tun0", own, peer));
        let candidates = search_candidates(&Host::new(&intent, &network, &[]), &intent.peers[&CALLEE]);
        candidates.first().zip(candidates.last()).map(|(first, last)| format!("{}-{}", first.address, last.address))
    };
    assert_eq!(search("", "10.8.0.1/25", None).unwrap(), "10.8.0.2-10.8.0.126");
    assert_eq!(search("", "10.8.7.9/8", None).unwrap(), "10.8.7.0-10.8.7.255");
    assert_eq!(search("", "10.8.0.1/32", Some("10.8.0.2")).unwrap(), "10.8.0.2-10.8.0.254");
    assert_eq!(search("", "fd00::1/96", None).unwrap(), "fd00::2-fd00::ff");
    assert_eq!(search("", "10.9.0.1/32", Some("10.9.0.2")), None);
    assert_eq!(search("", "fd8f:6d53:b97a:1::1/96", None), None);
    for entries in ["transfer-network: fd00::/96", "peer: none", "peer: fd00::9", "path: tun0@fd00::9"] {
        assert_eq!(search(entries, "fd00::1/96", None), None, "{entries}");
    }
}

#[test]
fn a_search_that_finds_nobody_is_bounded_and_slows_down() {
    let start = Instant::now();
    let candidate = |address: Ipv4Addr| ProbeTarget { address: address.into(), link: TUNNEL, path: None };
    let mut search = Search::new([], start);
    search.set_candidates(net("192.168.0.0/24").hosts().map(candidate).collect(), start);
    let (mut now, mut pauses, mut probes) = (start, Vec::new(), 0);
    for _ in 0..40 {
        let due = search.deadline().unwrap();
        pauses.push(due - std::mem::replace(&mut now, due));
        let batch = search.poll(|_| true, now);
        assert!(batch.len() <= BATCH && search.poll(|_| true, now).is_empty());
        probes += batch.len();
    }
    assert_eq!(probes, 10 * 254);
    assert_eq!(pauses[36..], [LONGEST_PAUSE, INTERVAL, INTERVAL, INTERVAL]);

    let nonce = search.nonce();
    assert!(!search.receive(SHOOT, TUNNEL, !nonce) && !search.receive(ip("192.0.2.1"), TUNNEL, nonce));
    assert!(search.receive(SHOOT, TUNNEL, nonce) && !search.receive(SHOOT, TUNNEL, nonce));
    assert_eq!(search.found().map(|target| target.address).collect::<Vec<_>>(), [SHOOT]);
    assert_eq!(search.poll(|_| false, now + LONGEST_PAUSE), []);
}

#[test]
fn a_gateway_stays_until_it_is_silent_and_another_is_heard() {
    let (start, intent, other) = (Instant::now(), intent("tunnel: tap0"), ip("192.168.0.9"));
    let mut gateways = Gateways::new([SHOOT].into(), start);
    gateways.observe(&Host::new(&intent, &network("tap0", "192.168.0.1/24", None), &[]), &intent.peers[&CALLEE]);
    let agent = |&address: &IpAddr| PeerEnd {
        address,
        state: PeerState::Agree,
        plan_id: String::new(),
        translate: true,
        unready: None,
        conflicts: Vec::new(),
    };
    let mut after = |heard: &[IpAddr], now| {
        gateways.follow(|| heard.iter().map(agent).collect(), now);
        Vec::from_iter(gateways.chosen())
    };
    assert_eq!(after(&[other], start), [SHOOT]);
    assert_eq!(after(&[other, SHOOT], start + SILENCE), [SHOOT]);
    assert_eq!(after(&[], start + SILENCE), [SHOOT]);
    assert_eq!(after(&[ip("192.0.2.1")], start + SILENCE), [SHOOT]);
    assert_eq!(after(&[other], start + SILENCE), [other]);
}

/// One device with one address. 10.8.0.0/24 is routed over it, as at a server under `topology net30`.
fn network(device: &str, own: &str, peer: Option<&str>) -> Network {
    let link = Link { index: TUNNEL, name: device.into(), up: true, uses_arp: device == "tap0", ..Link::default() };
    let own = Address { link: TUNNEL, net: own.parse().unwrap(), peer: peer.map(ip), usable: true };
    let kind = RouteKind::Via(NextHop { link: TUNNEL, gateway: own.peer });
    let route = Route { destination: net("10.8.0.0/24").into(), metric: 0, kind, source: None };
    Network { links: vec![link], addresses: vec![own], foreign_routes: vec![route], ..Network::default() }
}

/// A seed end with a path to each address. The first is active.
fn with_paths(addresses: &[IpAddr], inherited: Vec<Ipv4Net>, now: Instant) -> Prober {
    let paths: Vec<_> = addresses.iter().map(|address| format!("tap0@{address}")).collect();
    let mut prober = new_prober(intent(&format!("topology: ha, path: [{}], {NODES}", paths.join(","))), inherited, now);
    let target = |(path, &address)| ProbeTarget { address, link: TUNNEL, path: Some(path) };
    prober.set_targets(&addresses.iter().enumerate().map(target).collect::<Vec<_>>(), Vec::new(), now);
    prober.set_active_path(Some(0), now);
    prober
}

/// The shoot ends at these addresses, with these settings, answer all that is due. An address's last byte names its end.
fn converse(prober: &mut Prober, ends: &[(IpAddr, &str)], now: Instant) {
    while let Some((address, link, probe)) = prober.poll(now) {
        for (_, entries) in ends.iter().filter(|&&(at, _)| at == address) {
            let IpAddr::V4(own) = address else { panic!("{address} is not IPv4") };
            let mut responder = new_responder(intent(&format!("side: shoot, {entries}")), own.octets()[3].into());
            prober.receive(address, link, responder.answer(SEED, link, probe.clone(), None, now), now);
        }
    }
}

fn new_prober(intent: Arc<Intent>, refused: Vec<Ipv4Net>, now: Instant) -> Prober {
    Prober::new(intent, CALLEE, refused, now)
}

fn new_responder(intent: Arc<Intent>, replica: u64) -> Responder {
    Responder::new(intent, CALLER, replica)
}

fn sample_probe() -> Probe {
    let conflict =
        Conflict { alias: net("242.0.0.0/24"), at_caller: net("10.250.8.0/24"), at_callee: net("10.250.9.0/24") };
    Probe {
        nonce: 1,
        plan: PlanId(2),
        translates: true,
        instance: 3,
        sequence: 4,
        active: true,
        page: Some(100),
        agreement: Some(Agreement { about: PlanId(5), mismatch: true, conflicts: vec![conflict] }),
        addresses: vec![ip("241.100.23.0")],
        canaries: CanaryNews::None,
    }
}

fn sample_reply() -> Reply {
    let page =
        Page { total: 1, offset: 0, pairs: vec![Pair { alias: net("242.0.0.0/24"), real: net("10.250.9.0/24") }] };
    Reply {
        nonce: 1,
        plan: PlanId(5),
        translates: true,
        replica: 6,
        unready: Some("no".into()),
        page: Some(page),
        answers_canaries: false,
    }
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn net(text: &str) -> Ipv4Net {
    text.parse().unwrap()
}
