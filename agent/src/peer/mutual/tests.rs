//! Gateways that exchange encoded messages, on a simulated clock.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use ipnet::Ipv4Net;
use nat_core::{SiteId, SitePlan};

use super::monitor::Monitor;
use super::responder::Responder;
use super::rounds::BATCH;
use crate::config::RawSettings;
use crate::intent::Mutual;
use crate::peer::session::SiteHealth;
use crate::peer::timing::INTERVAL;
use crate::peer::wire::mutual::{Probe, Reply};
use crate::peer::wire::{MAX_BYTES, Pair};
use crate::profile::Config;
use crate::status::ReachabilityState::{self, Lost, NeverHeard, Reachable};

const WEST: &str = "192.168.1.0/24=10.202.1.0/24, 192.168.2.0/24=10.202.2.0/24";
/// The same, but that the second alias stands for another network.
const MOVED_WEST: &str = "192.168.1.0/24=10.202.1.0/24, 192.168.9.0/24=10.202.2.0/24";
const WEST_AGENT: Ipv4Addr = Ipv4Addr::new(10, 202, 1, 0);

/// The file of two offices, with these networks in the west.
fn offices(west: &str) -> String {
    format!("sites: {{east: {{networks: [192.168.1.0/24=10.201.1.0/24]}}, west: {{networks: [{west}]}}}}")
}

fn settings(site: &str, file: &str) -> (Mutual, SiteId) {
    let intent = Config::new(RawSettings::from_text("", &format!("{{site: {site}, {file}}}"))).unwrap().intent;
    (intent.mutual().unwrap().clone(), intent.local)
}

fn responder(site: &str, file: &str) -> Responder {
    let (mutual, local) = settings(site, file);
    Responder::new(mutual.plan.site(local))
}

fn monitor(site: &str, file: &str, refused: &[Ipv4Net], now: Instant) -> Monitor {
    let (Mutual { plan, probing, .. }, local) = settings(site, file);
    Monitor::new(&plan, local, &probing, refused, now)
}

fn nets(texts: &[&str]) -> Vec<Ipv4Net> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

/// The east's monitor, and the path to the west's responder.
struct World {
    now: Instant,
    east: Monitor,
    west: Responder,
    fault: Option<&'static str>,
    passes: fn(Ipv4Addr, Probe) -> bool,
}

impl World {
    fn new() -> Self {
        let (now, file) = (Instant::now(), offices(WEST));
        let (east, west) = (monitor("east", &file, &[], now), responder("west", &file));
        World { now, east, west, fault: None, passes: |_, _| true }
    }

    fn run(&mut self, seconds: f64) {
        let end = self.now + Duration::from_secs_f64(seconds);
        while let Some(deadline) = self.east.deadline().filter(|&deadline| deadline <= end) {
            self.now = self.now.max(deadline);
            self.east.expire_hold(self.now);
            for (to, probe) in self.east.due_probes(self.now) {
                if (self.passes)(to, probe) {
                    let reply = self.west.answer(Probe::parse(&probe.encode(0)).unwrap(), self.fault);
                    self.east.receive(to, &Reply::parse(&reply.encode(0)).unwrap(), self.now);
                }
            }
        }
        self.now = end;
    }

    fn reload(&mut self, file: &str) {
        let (Mutual { plan, probing, .. }, local) = settings("east", file);
        self.east.reconfigure(&plan, local, &probing, self.now);
    }

    fn row(&self) -> SiteHealth {
        (**self.east.health().iter().find(|row| row.name.as_str() == "west").unwrap()).clone()
    }

    fn state(&self) -> ReachabilityState {
        self.row().state
    }
}

#[test]
fn each_kind_of_break_is_a_loss_within_ten_seconds_and_says_what_stopped() {
    type Damage = fn(&mut World);
    let breaks: [(Damage, &str); 4] = [
        (|world| world.passes = |_, _| false, "no longer answers"),
        (|world| world.passes = |to, _| to == WEST_AGENT, "not the probes to 10.202.2.0;"),
        (|world| world.passes = |_, probe| !probe.is_full_sized, "full-sized ones do not"),
        (|world| world.fault = Some("no\nroute"), "says: no\\nroute"),
    ];
    for (damage, cause) in breaks {
        for tenths in 0..50 {
            let mut world = World::new();
            world.run(f64::from(tenths) / 10.0);
            damage(&mut world);
            world.run(3.0);
            assert_eq!(world.state(), Reachable, "{cause}");
            world.run(6.5);
            assert!(world.state() == Lost && world.row().detail.contains(cause), "{:?}", world.row());
            (world.passes, world.fault) = (|_, _| true, None);
            world.run(1.1);
            assert_eq!(world.state(), Reachable, "{cause}");
        }
    }
}

#[test]
fn a_site_that_was_never_heard_is_not_lost_and_neither_is_one_that_restarts() {
    let mut world = World::new();
    world.passes = |_, _| false;
    world.run(600.0);
    assert_eq!((world.state(), world.row().since), (NeverHeard, None));
    world.passes = |_, _| true;
    world.run(2.0);
    let reachable = world.row();
    assert_eq!(reachable.state, Reachable);
    for _ in 0..20 {
        world.passes = |_, _| false;
        world.run(6.0);
        world.passes = |_, _| true;
        world.run(1.3);
        assert_eq!(world.row(), reachable);
    }
}

#[test]
fn sites_without_an_agent_and_gateways_without_canaries_send_no_probe() {
    let plain = offices(WEST).replace("west: {", "west: {agent: none, tunnel: wg0, ");
    for (file, why) in [(format!("hub: east, {plain}"), "no agent"), (offices(WEST) + ", canary: off", "canary is off")]
    {
        let mut world = World::new();
        world.reload(&file);
        assert_eq!((world.east.deadline(), world.state()), (None, NeverHeard));
        assert!(world.row().detail.contains(why), "{:?}", world.row());
        assert_eq!(world.east.admit_probe(WEST_AGENT, world.now), why == "canary is off");
        assert!(!world.east.admit_probe(Ipv4Addr::new(10, 202, 1, 1), world.now));
    }
}

#[test]
fn only_what_a_site_contradicts_or_lacks_is_refused() {
    let renamed = offices(WEST).replace("west", "south");
    let halved = "192.168.1.0/24=10.202.1.0/24, 192.168.2.0/25=10.202.2.0/25";
    for (site, file, refused, mismatch) in [
        ("west", offices(WEST), &[][..], None),
        ("west", offices(&format!("{WEST}, 172.16.0.0/24")), &[], None),
        ("west", offices(halved), &["10.202.2.128/25"], None),
        ("west", offices(MOVED_WEST), &["10.202.2.0/24"], Some("192.168.2.0/24 here, but 192.168.9.0/24 there")),
        ("south", renamed, &["10.202.1.0/24", "10.202.2.0/24"], Some("that of the site south")),
    ] {
        let mut world = World { west: responder(site, &file), ..World::new() };
        world.run(0.0);
        assert_eq!((world.east.refused(), world.row().mismatch), (nets(refused), mismatch.is_some()), "{file}");
        assert!(world.row().detail.contains(mismatch.unwrap_or_default()), "{:?}", world.row());

        world.reload(&(offices(WEST) + ", on-mismatch: warn"));
        assert_eq!((world.east.refused(), world.row().mismatch), (Vec::new(), mismatch.is_some()));
        world.reload(&offices(WEST));
        world.west = responder("west", &offices(WEST));
        world.run(0.0);
        assert_eq!((world.east.refused(), world.row().mismatch), (Vec::new(), false));
    }
}

#[test]
fn a_network_that_a_site_does_not_have_yet_is_no_loss() {
    let mut world = World { west: responder("west", &offices("192.168.1.0/24=10.202.1.0/24")), ..World::new() };
    world.passes = |to, _| to == WEST_AGENT;
    world.run(60.0);
    assert_eq!((world.state(), world.east.refused()), (Reachable, nets(&["10.202.2.0/24"])));
}

#[test]
fn a_reload_is_compared_with_the_last_reply_which_counts_for_five_minutes() {
    let mut world = World::new();
    world.run(1.5);
    world.passes = |_, _| false;
    // The new site changes every id.
    let file = offices(MOVED_WEST).replace("{east", "{annex: {networks: [172.16.0.0/24]}, east");
    world.reload(&(file + r#", allow: [{from: "*", to: "*"}]"#));
    assert_eq!((world.state(), world.east.deadline()), (Reachable, Some(world.now)));
    assert_eq!(world.east.refused(), nets(&["10.202.2.0/24"]));
    world.run(295.0);
    assert_eq!((world.east.refused(), world.row().mismatch), (nets(&["10.202.2.0/24"]), true));
    world.run(10.0);
    assert_eq!((world.east.refused(), world.row().mismatch, world.state()), (Vec::new(), false, Lost));
}

#[test]
fn own_aliases_are_held_briefly_and_inherited_refusals_until_the_site_is_heard() {
    let mut world = World::new();
    world.east = monitor("east", &offices(WEST), &nets(&["10.201.1.0/25", "10.202.2.0/23"]), world.now);
    world.passes = |_, _| false;
    world.run(2.4);
    assert_eq!(world.east.refused(), nets(&["10.202.2.0/24", "10.201.1.0/25"]));
    world.run(60.0);
    assert_eq!(world.east.refused(), nets(&["10.202.2.0/24"]));
    world.passes = |_, _| true;
    world.run(1.1);
    assert_eq!(world.east.refused(), []);

    world.east.hold(&nets(&["10.201.1.0/24", "10.202.1.0/24"]), world.now);
    world.run(2.4);
    assert_eq!((world.east.refused(), world.row().mismatch), (nets(&["10.201.1.0/24"]), false));
    world.run(0.2);
    assert_eq!(world.east.refused(), []);
}

#[test]
fn a_reply_counts_once_from_where_its_probe_went_and_not_after_a_newer_one() {
    let World { now, mut east, west, .. } = World::new();
    let liar = responder("west", &offices(MOVED_WEST));
    let [(first, probe), (second, late), ..] = east.due_probes(now)[..] else { panic!("two networks get two probes") };
    east.receive(second, &liar.answer(probe, None), now);
    east.receive(first, &liar.answer(Probe { nonce: !probe.nonce, ..probe }, None), now);
    east.receive(first, &west.answer(probe, None), now);
    east.receive(first, &liar.answer(probe, None), now);
    assert_eq!(east.refused(), []);

    let now = now + INTERVAL;
    let probes = east.due_probes(now);
    east.receive(probes[0].0, &west.answer(probes[0].1, None), now);
    east.receive(second, &liar.answer(late, None), now);
    assert_eq!(east.refused(), []);
    east.receive(probes[1].0, &liar.answer(probes[1].1, None), now);
    assert_eq!(east.refused(), nets(&["10.202.2.0/24"]));
}

#[test]
fn the_probes_of_two_sites_come_to_fall_together() {
    for (file, offset) in [offices(WEST), format!("hub: west, {}", offices(WEST))].iter().zip([300, 800]) {
        let start = Instant::now();
        let late = start + Duration::from_millis(offset);
        let mut sites = [monitor("east", file, &[], start), monitor("west", file, &[], late)];
        let agents = [Ipv4Addr::new(10, 201, 1, 0), WEST_AGENT];
        let mut sent = Vec::new();
        while sent.len() < 20 {
            let (now, site) = (0..2).map(|site| (sites[site].deadline().unwrap(), site)).min().unwrap();
            for _ in sites[site].due_probes(now) {
                assert!(sites[1 - site].admit_probe(agents[site], now));
            }
            sent.push(now);
        }
        let gaps: BTreeSet<_> = sent[6..].windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert_eq!(gaps, [Duration::ZERO, INTERVAL].into(), "{file}");
    }
}

#[test]
fn a_flood_of_probes_neither_hurries_nor_stops_a_sites_own() {
    let start = Instant::now();
    let mut west = monitor("west", &offices(WEST), &[], start);
    let has_a_round = |&now: &Instant| {
        west.admit_probe(Ipv4Addr::new(10, 201, 1, 0), now);
        !west.due_probes(now).is_empty()
    };
    assert_eq!((0..1100).map(|step| start + Duration::from_millis(10 * step)).filter(has_a_round).count(), 20);
}

#[test]
fn a_hub_probes_each_site_once_an_interval_in_batches_and_shares_its_report() {
    let site = |n: usize| format!("s{n}: {{networks: [192.168.1.0/24=10.{}.{}.0/24]}}", n / 256, n % 256);
    let sites = (0..=1000).map(site).collect::<Vec<_>>().join(", ");
    let file = format!(r#"hub: s0, sites: {{{sites}}}, allow: [{{from: s0, to: "*"}}]"#);
    let (Mutual { plan, probing, .. }, local) = settings("s0", &file);
    let answer = |plan: &SitePlan, to: Ipv4Addr, probe| {
        Responder::new(plan.site(plan.locate(to.into()).unwrap().0)).answer(probe, None)
    };
    let start = Instant::now();
    let mut hub = Monitor::new(&plan, local, &probing, &[], start);
    let mut reports = Vec::new();
    for round in 1..=2 {
        let mut probed = Vec::new();
        while let Some(now) = hub.deadline().filter(|&now| now < start + INTERVAL * round) {
            let probes = hub.due_probes(now);
            assert!(probes.len() <= 2 * BATCH && hub.deadline() > Some(now));
            probes.iter().for_each(|&(to, probe)| hub.receive(to, &answer(&plan, to, probe), now));
            probed.extend(probes.iter().filter(|(_, probe)| !probe.is_full_sized).map(|&(to, _)| to));
        }
        assert_eq!((probed.len(), BTreeSet::from_iter(probed).len()), (1000, 1000));
        reports.push(hub.health());
    }
    assert!(reports[0].iter().all(|row| row.state == Reachable) && std::sync::Arc::ptr_eq(&reports[0], &reports[1]));
}

#[test]
fn the_bytes_are_as_documented_and_malformed_replies_are_discarded() {
    let probe = Probe { nonce: 0x0102_0304_0506_0708, is_full_sized: true };
    assert_eq!(probe.encode(17), b"TWNT\x01\x03\x01\x01\x02\x03\x04\x05\x06\x07\x08\0\0");
    let reply = responder("east", &offices(WEST)).answer(probe, Some("no"));
    let bytes = b"TWNT\x01\x04\x02\x01\x02\x03\x04\x05\x06\x07\x08\x04east\x02no\x01\x18\x0a\xc9\x01\0\xc0\xa8\x01\0";
    assert_eq!(reply.encode(0), bytes);
    assert_eq!((reply.encode(1400).len(), Reply::parse(&reply.encode(1400))), (1400, Some(reply.clone())));

    assert!((0..bytes.len()).all(|length| Reply::parse(&bytes[..length]).is_none()));
    assert_eq!(Reply::parse(&bytes.map(|byte| if byte == b'e' { b'\n' } else { byte })), None);
    assert_eq!(Reply::parse(&Reply { networks: reply.networks.repeat(2), ..reply }.encode(0)), None);

    let net = |n| Ipv4Net::new_assert(Ipv4Addr::new(10, 0, n, 0), 24);
    let networks = (0..100).map(|n| Pair { alias: net(n), real: net(n) }).collect();
    let largest = Reply { nonce: 0, site: "a".repeat(63).parse().unwrap(), unready: Some("é".repeat(999)), networks };
    let bytes = largest.encode(0);
    assert!(bytes.len() <= MAX_BYTES && Reply::parse(&bytes).unwrap().networks == largest.networks);
}
