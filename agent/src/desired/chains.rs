//! The rules of each end. docs/how-it-works.md draws the hooks.

use std::net::Ipv6Addr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use nat_core::{Compat, Side, Topology};

use super::DropReason::{self, AliasLeak, FromTunnel, Mismatch, UnmappedAlias, UnmappedSource};
use super::Field::{Destination, Source};
use super::HookPoint::{Forward, Input, Output, Postrouting, Prerouting};
use super::Step::*;
use super::{
    Chain, ChainKind, ChainName, DOCTOR_MARK, Hook, HookPoint, Interval, PROXY_MARK, Rule, Ruleset, STALE_MARK,
    SetName, State, Step, TUNNEL_MARK, TcpFlags, Word, sets,
};
use crate::config::{DevicePattern, Proxy, Settings};

/// The first NAT chain to translate a connection decides, so ours run just ahead of the standard -100 and 100.
const DNAT_PRIORITY: i32 = -101;
const SNAT_PRIORITY: i32 = 99;
/// Ahead of conntrack's reassembly, at -400.
const BEFORE_REASSEMBLY: i32 = -410;
/// After conntrack, before any translation.
const BEFORE_DNAT: i32 = -150;
/// Sees the addresses that go on the wire.
const AFTER_SNAT: i32 = 110;

const TCP: u8 = 6;
const NEIGHBOUR_DISCOVERY: Step = Icmp6(135, 136);
const GARDENER_TRANSFER: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0xfd8f, 0x6d53, 0xb97a, 1, 0, 0, 0, 0), 96);

impl Ruleset {
    /// The table for one end. New connections to the `mismatched` aliases are refused at the seed end.
    pub fn new(settings: &Settings, mismatched: &[Ipv4Net]) -> Ruleset {
        let mut table = Table { settings, translates: settings.plan.translates(), chains: Vec::new() };
        match settings.side {
            Side::Seed => table.seed(),
            Side::Shoot => table.shoot(),
        }
        table.both();

        let mut sets = Vec::new();
        for step in table.chains.iter().flat_map(|chain| &chain.rules).flat_map(|rule| &rule.0) {
            if let InSet(_, name) | Translate(_, name) = step
                && !sets.contains(name)
            {
                sets.push(*name);
            }
        }
        let sets = sets.into_iter().map(|name| sets::set(name, &settings.plan, mismatched)).collect();
        // Every counter exists on every end, so that none starts again when the plan changes.
        Ruleset { counters: DropReason::ALL.into(), sets, chains: table.chains }
    }
}

struct Table<'a> {
    settings: &'a Settings,
    translates: bool,
    chains: Vec<Chain>,
}

impl Table<'_> {
    fn seed(&mut self) {
        self.keep_the_shoot_out();
        self.keep_foreign_fragments_out();
        self.add("to_tunnel", [Unmarked(TUNNEL_MARK), Original, Mark(TUNNEL_MARK)]);
        if !self.translates {
            return;
        }
        self.translate_for_the_proxy();

        self.hook("nat_postrouting", ChainKind::Nat, Postrouting, SNAT_PRIORITY);
        self.add_per_tunnel("nat_postrouting", To, [Goto("tunnel_snat")]);
        self.add("tunnel_snat", [InSet(Destination, SetName::Connections)]);
        self.add("tunnel_snat", [Translate(Source, SetName::SeedAliases)]);

        for chain in ["output", "forward"] {
            self.add(chain, [InSet(Destination, SetName::Mismatched), Goto("mismatch")]);
        }
        // The shoot end never moves an open TCP connection to another host. A datagram flow can move, so it stops too.
        self.add("mismatch", [Protocol(TCP), InState(State::Established), Accept]);
        self.add("mismatch", [Protocol(TCP), Count(Mismatch), Reset]);
        self.add("mismatch", [Count(Mismatch), Prohibit]);
        self.keep_translations_for_the_proxy();
    }

    /// Reassembly ignores devices too, so a fragment from the tunnel could complete a seed host's datagram.
    fn keep_foreign_fragments_out(&mut self) {
        self.hook("fragments", ChainKind::Filter, Prerouting, BEFORE_REASSEMBLY);
        for fragment in [Fragment, Fragment6] {
            for tunnel in &self.settings.tunnels {
                self.add("fragments", [fragment.clone(), From(tunnel.clone()), Goto("tunnel_fragment")]);
            }
        }
        let mut sources: Vec<_> = match self.translates {
            true => self.pools(Some(Side::Shoot)).into_iter().map(|pools| Within(Source, pools)).collect(),
            false => vec![InSet(Source, SetName::ShootRanges)],
        };
        sources.extend([InSet(Source, SetName::ShootRanges6), Within(Source, IpNet::V6(GARDENER_TRANSFER).into())]);
        sources.into_iter().for_each(|source| self.add("tunnel_fragment", [source, Accept]));
        self.add("tunnel_fragment", [Count(FromTunnel), Drop]);
    }

    /// Conntrack knows a connection by its ports, so whoever gets the proxy's port next would inherit its translation.
    fn keep_translations_for_the_proxy(&mut self) {
        self.add("output", [Marked(PROXY_MARK), Original, Owned, Goto("proxy_only")]);
        for proxy in self.proxies() {
            self.add("proxy_only", [SentBy(proxy), Accept]);
        }
        self.add("proxy_only", [Tcp(TcpFlags::Later), Accept]);
        // Once the agent has deleted the marked entry, the next packet reaches the seed's own host.
        self.add("proxy_only", [Mark(STALE_MARK), Count(DropReason::Untranslated), Drop]);
    }

    fn proxies(&self) -> Vec<Proxy> {
        self.settings.proxy.iter().copied().chain([Proxy::Mark(DOCTOR_MARK)]).collect()
    }

    /// Conntrack ignores devices, so "established" would also let in forged replies to the seed's own connections.
    fn keep_the_shoot_out(&mut self) {
        self.hook("prerouting", ChainKind::Filter, Prerouting, BEFORE_DNAT);
        self.add_per_tunnel("prerouting", From, [Goto("from_tunnel")]);

        let ours = |state| [InState(state), Reply, Marked(TUNNEL_MARK)];
        self.add("from_tunnel", ours(State::Established).into_iter().chain([Accept]));
        // Unreachable, time exceeded and parameter problem. Conntrack calls a redirect "related" too.
        for errors in [Icmp(3, 3), Icmp(11, 12), Icmp6(1, 4)] {
            self.add("from_tunnel", ours(State::Related).into_iter().chain([errors, Accept]));
        }
        self.add("from_tunnel", [NEIGHBOUR_DISCOVERY, OnLink, Accept]);
        self.add_per_tunnel("forward", From, [NEIGHBOUR_DISCOVERY, Count(FromTunnel), Drop]);

        // vpn2's HA wraps each packet in IPv6, and conntrack forgets a quiet wrapper before the connection inside.
        // What is unwrapped arrives anew on a bond0-ip6tnl device, or on the catch-all ip6tnl0, and is judged there.
        let Settings { topology, compat, .. } = *self.settings;
        if (topology, compat) == (Topology::Ha, Compat::Vpn2) && self.settings.is_tunnel("bond0-ip6tnl0") {
            self.add("prerouting", [From(DevicePattern::fixed("ip6tnl0")), Count(FromTunnel), Drop]);
            for wrapped in [4, 41] {
                let transfer = Within(Destination, IpNet::V6(GARDENER_TRANSFER).into());
                self.add("from_tunnel", [From(DevicePattern::fixed("bond0")), Protocol(wrapped), transfer, Accept]);
            }
        }
        self.add("from_tunnel", [Count(FromTunnel), Drop]);
    }

    fn translate_for_the_proxy(&mut self) {
        self.hook("nat_output", ChainKind::Nat, Output, DNAT_PRIORITY);
        self.hook("output", ChainKind::Filter, Output, 0);
        for proxy in self.proxies() {
            for (chain, then) in [("nat_output", "proxy_dnat"), ("output", "proxy_stray")] {
                self.add(chain, [SentBy(proxy), InSet(Destination, SetName::ShootRanges), Goto(then)]);
            }
        }

        // Sockets that the proxy accepted have its gid too, and their peers are seed hosts in the same ranges.
        // Conntrack takes their segments for new connections if it missed the handshake. They must end here, since
        // vpn2's rules come next and would translate them.
        let (untracked, untranslated) = (Count(DropReason::Untracked), Count(DropReason::Untranslated));
        self.add("proxy_dnat", [Tcp(TcpFlags::Later), untracked.clone(), Reset]);
        self.add("proxy_dnat", [Mark(PROXY_MARK), Translate(Destination, SetName::ShootAliases)]);

        // What the proxy sends to a real shoot address after NAT would reach the seed's host at that address.
        self.add("proxy_stray", [Reply, Accept]);
        self.add("proxy_stray", [DestinationWasTranslated, Accept]);
        // Perhaps one out-of-window segment of a healthy connection, which a reset would end.
        self.add("proxy_stray", [InState(State::Untracked), untracked, Drop]);
        self.add("proxy_stray", [Mark(STALE_MARK)]);
        // Once the agent has deleted the marked entry, the next retransmission is translated.
        self.add("proxy_stray", [Tcp(TcpFlags::BareSyn), untranslated.clone(), Drop]);
        self.add("proxy_stray", [Protocol(TCP), untranslated.clone(), Reset]);
        self.add("proxy_stray", [untranslated, Prohibit]);
    }

    fn shoot(&mut self) {
        self.hook("nat_prerouting", ChainKind::Nat, Prerouting, DNAT_PRIORITY);
        self.add_per_tunnel("nat_prerouting", From, [Goto("tunnel_dnat")]);
        self.add("tunnel_dnat", [Mark(TUNNEL_MARK)]);

        self.hook("nat_postrouting", ChainKind::Nat, Postrouting, SNAT_PRIORITY);
        if self.translates {
            // Conntrack picks a connection up in the middle after a sweep or a failover, and by then its alias may
            // stand for another host.
            for pools in self.pools(Some(Side::Shoot)) {
                let reset = [Within(Destination, pools), Count(DropReason::Untracked), Reset];
                self.add("tunnel_dnat", rare(TcpFlags::Later).into_iter().chain(reset));
            }
            if sets::counted(&self.settings.plan).iter().all(|series| series.real.is_some()) {
                self.add("tunnel_dnat", [Translate(Destination, SetName::ShootReals)]);
            } else {
                let by_class = InSet(Destination, SetName::Connections);
                self.add("tunnel_dnat", [by_class, Translate(Destination, SetName::UncountedReals)]);
            }
            self.add("tunnel_snat", [Translate(Source, SetName::ShootAliases)]);
        }
        self.add_for_pool_destinations("tunnel_dnat", [Count(UnmappedAlias), Drop]);
        self.add_per_tunnel("nat_postrouting", To, [if self.translates { Goto("tunnel_snat") } else { Accept }]);
        self.add_per_tunnel("nat_postrouting", From, [Masquerade]);

        // NAT passes an out-of-window segment by. From the tunnel it would go on with the seed's address. From a shoot
        // host it ends here, at a port with no socket, and this host's reset would end the connection.
        self.add_per_tunnel("invalid", From, [Count(DropReason::Untracked), Drop]);
        for ranges in [SetName::ShootRanges, SetName::ShootRanges6] {
            let to_shoot = InSet(Destination, ranges);
            self.add("invalid", [Local, Tcp(TcpFlags::Reset), to_shoot, Count(DropReason::Untracked), Drop]);
        }
    }

    fn both(&mut self) {
        // Every forwarded packet meets two of these chains, so their first tests are the ones that most packets fail.
        let (syn, clamp) = (|| rare(TcpFlags::AnySyn).into_iter(), ClampMss(self.settings.mss));
        // This host's own sockets heed the route's MTU unasked, but the proxy's route is that of the real address.
        let only_forwarded = self.settings.mss.is_none() && self.settings.side == Side::Shoot;
        let input = self.settings.mss.map(|_| ("input", Input));
        for (chain, point) in input.into_iter().chain([("forward", Forward)]) {
            self.hook(chain, ChainKind::Filter, point, 0);
            self.add(chain, syn().chain([Goto("clamp")]));
        }
        self.add_per_tunnel("clamp", From, [clamp.clone(), Accept]);
        if only_forwarded {
            self.add_per_tunnel("clamp", To, [clamp.clone()]);
        }
        self.hook("postrouting", ChainKind::Filter, Postrouting, AFTER_SNAT);
        self.add_per_tunnel("postrouting", To, [Goto("to_tunnel")]);
        // It has no rules at a shoot end that only routes.
        self.chain("to_tunnel");
        if self.settings.side == Side::Shoot {
            self.add("postrouting", [InState(State::Invalid), Jump("invalid")]);
        }
        for (field, then) in [(Destination, "leak"), (Source, "alias_source")] {
            for pools in self.pools(None) {
                let around = Word::around(field, pools).map(Glance);
                self.add("postrouting", around.into_iter().chain([Within(field, pools), Goto(then)]));
            }
        }

        // A reply comes from an alias only if its client dialled one.
        self.add("alias_source", [Reply, Accept]);
        self.add("alias_source", [Goto("leak")]);
        self.add("leak", [To(DevicePattern::fixed("lo")), Accept]);
        self.add("leak", [Count(AliasLeak), Drop]);

        if !only_forwarded {
            self.add("to_tunnel", syn().chain([clamp]));
        }
        if self.translates {
            for prefix in self.pools(Some(self.settings.side)).into_iter().flat_map(Interval::ipv4_prefixes) {
                self.add("to_tunnel", [Within(Source, prefix.into()), Accept]);
            }
            self.add("to_tunnel", [Ipv6, Accept]);
            self.add_for_pool_destinations("to_tunnel", [Count(UnmappedSource), Drop]);
            // This host's own traffic on an IPv4 transfer network, such as echoes and probes.
            self.add("to_tunnel", [Local, Accept]);
            self.add("to_tunnel", [Count(UnmappedSource), Drop]);
        }
    }

    fn hook(&mut self, name: ChainName, kind: ChainKind, point: HookPoint, priority: i32) {
        self.chain(name).hook = Some(Hook { kind, point, priority });
    }

    fn add(&mut self, chain: ChainName, steps: impl IntoIterator<Item = Step>) {
        self.chain(chain).rules.push(Rule(steps.into_iter().collect()));
    }

    fn add_per_tunnel<const N: usize>(&mut self, chain: ChainName, test: fn(DevicePattern) -> Step, then: [Step; N]) {
        for tunnel in &self.settings.tunnels {
            self.add(chain, [test(tunnel.clone())].into_iter().chain(then.clone()));
        }
    }

    fn add_for_pool_destinations<const N: usize>(&mut self, chain: ChainName, then: [Step; N]) {
        for pools in self.pools(None) {
            self.add(chain, [Within(Destination, pools)].into_iter().chain(then.clone()));
        }
    }

    /// The default pools adjoin, so this is usually one interval.
    fn pools(&self, of: Option<Side>) -> Vec<Interval> {
        let pools = self.settings.plan.pools().filter(|(class, _)| of.is_none_or(|side| side == class.side()));
        Interval::merge(pools.map(|(_, pool)| pool.into()))
    }

    fn chain(&mut self, name: ChainName) -> &mut Chain {
        let index = self.chains.iter().position(|chain| chain.name == name).unwrap_or_else(|| {
            self.chains.push(Chain { name, hook: None, rules: Vec::new() });
            self.chains.len() - 1
        });
        &mut self.chains[index]
    }
}

/// A test for flags that few of the packets which meet it have.
fn rare(flags: TcpFlags) -> [Step; 2] {
    [Glance(Word::of_flags(flags)), Tcp(flags)]
}
