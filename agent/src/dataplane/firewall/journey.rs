//! Follows a connection through every other program's chains, hook by hook.

use std::net::SocketAddr;

use twinat_netlink::Error;
use twinat_netlink::nft::{ChainKind, Hook, HookPoint, IpVersion, Nftables};
use twinat_netlink::route::Link;

use super::marks::{Bits, Marks};
use super::model::Table;
use super::packet::Packet;
use super::read::{legacy_tables, nftables_tables};
use super::walk::Prediction;
use crate::dataplane::rules::nat_priority;
use crate::intent::{Host, OWN_MARKS, TUNNEL_MARK, address_at};

/// The source port of a connection that is only imagined.
pub const CLIENT_PORT: u16 = 40_000;

/// Every table but twinat's.
pub struct Firewalls {
    pub tables: Vec<Table>,
    /// Why some tables are missing.
    pub unread: Vec<Error>,
}

/// The addresses of a connection's first packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addresses {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

/// A packet at one hook, before and after twinat's NAT at that hook.
#[derive(Clone, Copy)]
pub struct Stage<'a> {
    pub point: HookPoint,
    pub before: Packet<'a>,
    pub after: Packet<'a>,
}

/// What one base chain does to a packet.
#[derive(Clone, Copy)]
pub struct Visit<'a> {
    pub table: &'a Table,
    pub chain: &'a str,
    pub hook: Hook,
    pub stage: Stage<'a>,
    /// As the chain finds it.
    pub packet: Packet<'a>,
    pub prediction: Prediction<'a>,
    pub marks_after: Marks,
}

/// When a chain runs among those at its hook. All NAT chains run at one priority, and their own only orders them among
/// themselves.
pub fn running_order(hook: Hook) -> i32 {
    match (hook.kind, hook.point) {
        (ChainKind::Filter, _) => hook.priority,
        (ChainKind::Nat, HookPoint::Prerouting | HookPoint::Output) => -100,
        (ChainKind::Nat, _) => 100,
    }
}

impl Firewalls {
    pub fn read(nftables: &mut Nftables) -> Self {
        let mut firewalls = Firewalls { tables: Vec::new(), unread: Vec::new() };
        for tables in [nftables_tables(nftables), legacy_tables()] {
            match tables {
                Ok(tables) => firewalls.tables.extend(tables),
                Err(error) => firewalls.unread.push(error),
            }
        }
        firewalls
    }

    /// Each base chain with its table, its name and its hook.
    pub fn base_chains(&self) -> impl Iterator<Item = (&Table, &str, Hook)> {
        let chains = self.tables.iter().flat_map(|table| table.chains.iter().map(move |chain| (table, chain)));
        chains.filter_map(|(table, (name, chain))| Some((table, name.as_str(), chain.hook?)))
    }

    /// The chains that the packets of `stages` meet, in order. It goes on after a drop, so that all faults show at once.
    pub fn follow<'a>(&'a self, stages: &[Stage<'a>]) -> Vec<Visit<'a>> {
        let mut visits = Vec::new();
        let Some(mut marks) = stages.first().map(|stage| stage.before.marks) else { return visits };
        let is_same_packet = |a: &Stage<'_>, b: &Stage<'_>| {
            (a.before.is_reply, a.before.full_length) == (b.before.is_reply, b.before.full_length)
        };
        for way in stages.chunk_by(is_same_packet) {
            // Other programs' bits of the conntrack mark last from one packet to the next.
            let fresh = way[0].before.marks;
            marks = Marks { connection: marks.connection.with(OWN_MARKS, fresh.connection), ..fresh };
            for &stage in way {
                let mut chains: Vec<_> =
                    self.base_chains().filter(|&(table, _, hook)| stage.meets(table, hook)).collect();
                chains.sort_by_key(|&(_, _, hook)| (running_order(hook), hook.priority));
                for (table, chain, hook) in chains {
                    let packet = Packet { marks, ..stage.seen_by(hook) };
                    let prediction;
                    (prediction, marks) = table.predict(chain, packet);
                    visits.push(Visit { table, chain, hook, stage, packet, prediction, marks_after: marks });
                }
            }
        }
        visits
    }

    /// At a callee, the chains that surely drop a canary, at the hooks which only this host's own traffic meets.
    pub fn chains_against_canaries<'a>(&'a self, host: &Host<'a>) -> Vec<Visit<'a>> {
        let intent = host.intent;
        let mut stages = Vec::new();
        for (site, peer) in intent.peers().filter(|(_, peer)| peer.probing.canary) {
            for own in host.canary_addresses() {
                let range =
                    intent.ranges_in_tunnel(site).find(|range| IpVersion::of(range.addr()) == IpVersion::of(own));
                let caller = address_at(range.unwrap_or(intent.transfer_network.into()), 1);
                let (source, destination) = ((caller, CLIENT_PORT).into(), (own, peer.probing.port).into());
                let canary = Addresses { source, destination };
                for tunnel in host.tunnels().filter(|_| caller.is_ipv6() == own.is_ipv6()) {
                    stages.push(Stage::request(HookPoint::Input, Some(tunnel), None, canary, canary));
                    stages.push(Stage::reply(HookPoint::Output, None, Some(tunnel), canary, canary));
                }
            }
        }
        stages.iter_mut().for_each(|stage| stage.edit(|packet| packet.translated = true));
        self.follow(&stages).into_iter().filter(Visit::surely_drops).collect()
    }
}

impl Visit<'_> {
    pub fn surely_drops(&self) -> bool {
        self.prediction.dropped.is_some() && !self.prediction.passes && self.prediction.rewritten.is_none()
    }
}

impl<'a> Stage<'a> {
    /// The SYN of a connection that has twinat's tunnel mark.
    pub fn request(
        point: HookPoint,
        input: Option<&'a Link>,
        output: Option<&'a Link>,
        before: Addresses,
        after: Addresses,
    ) -> Self {
        let packet = |Addresses { source, destination }| Packet {
            source,
            destination,
            input,
            output,
            is_reply: false,
            is_udp: false,
            full_length: None,
            marks: Marks { packet: Bits::exactly(0), connection: Bits::exactly(TUNNEL_MARK) },
            translated: false,
            uid: None,
            gid: None,
        };
        Stage { point, before: packet(before), after: packet(after) }
    }

    /// The addresses are those of the request, and are turned round.
    pub fn reply(
        point: HookPoint,
        input: Option<&'a Link>,
        output: Option<&'a Link>,
        before: Addresses,
        after: Addresses,
    ) -> Self {
        let mut stage = Stage::request(point, input, output, before, after);
        stage.edit(|packet| {
            std::mem::swap(&mut packet.source, &mut packet.destination);
            packet.is_reply = true;
        });
        stage
    }

    /// Makes the same change to the packet before and after NAT.
    pub fn edit(&mut self, change: impl Fn(&mut Packet<'a>)) {
        change(&mut self.before);
        change(&mut self.after);
    }

    /// Whether twinat's NAT at this hook changes the packet.
    pub fn translates(&self) -> bool {
        self.before.source != self.after.source || self.before.destination != self.after.destination
    }

    /// A NAT chain sees only a connection's first packet, and not even that once twinat has translated it.
    fn meets(&self, table: &Table, hook: Hook) -> bool {
        let is_first = !self.before.is_reply && self.before.full_length.is_none();
        let is_too_late = self.translates() && hook.priority > nat_priority(self.point);
        table.sees(IpVersion::of(self.before.source.ip()))
            && hook.point == self.point
            && (hook.kind == ChainKind::Filter || is_first && !is_too_late)
    }

    fn seen_by(&self, hook: Hook) -> Packet<'a> {
        let nat = running_order(Hook { kind: ChainKind::Nat, ..hook });
        if running_order(hook) <= nat { self.before } else { self.after }
    }
}
