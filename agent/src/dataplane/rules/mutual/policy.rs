//! Turns the plan's permits into rules.
//!
//! A verdict map leads from the far site's address to a chain with only the permits that name it. So a new connection
//! meets as few rules with a thousand sites as with three. Sites with the same permits share a chain.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;
use nat_core::{Permit, Service, Site};
use nix::libc::{IPPROTO_ICMP, IPPROTO_ICMPV6};
use twinat_netlink::nft::Field::{Destination, Source};
use twinat_netlink::nft::Step::*;
use twinat_netlink::nft::{
    Chain, ChainName, Element, Field, IpVersion, MapValue, Rule, SetKind, SetName, Step, Transport, WordTest,
};

use super::parts::{MAX_INLINE, own_site};
use super::sets::{sorted_set, versioned, versions};
use crate::dataplane::rules::builder::Builder;
use crate::dataplane::rules::names::{ChainId, name};
use crate::intent::{AddressSet, Mutual};

/// A permit that names more far networks than this, as `*` does, is tested for every connection.
const MAX_MAPPED_NETWORKS: usize = 32;

/// For a connection from a tunnel. Only the hub passes one on to another site.
pub(super) fn add_inbound(table: &mut Builder<'_>, mutual: &Mutual, chain: ChainId, verdict: Step) {
    add_from_tunnels(table, mutual, chain, "allow_in", mutual.plan.permits(), verdict);
}

/// The same for the probes that the sites' agents send each other.
pub(super) fn add_probes(table: &mut Builder<'_>, mutual: &Mutual, chain: ChainId, verdict: Step) {
    add_from_tunnels(table, mutual, chain, "allow_probe", &mutual.plan.probe_permits(mutual.probing.port), verdict);
}

/// For a connection that this site opens, while it still has its real source.
pub(super) fn add_outbound(table: &mut Builder<'_>, mutual: &Mutual, chain: ChainId, verdict: &[Step]) {
    let site = own_site(table, mutual);
    let mut compiler = Compiler::new(table, mutual, "allow_out", (Destination, Source));
    for Permit { from, to, services } in mutual.plan.permits() {
        let to_real = |net: IpNet| Some(IpNet::new_assert(site.to_real(net.addr())?, net.prefix_len()));
        compiler.permit(to, &part_of(site, from).filter_map(to_real).collect(), services, verdict);
    }
    compiler.finish(chain);
}

fn add_from_tunnels(
    table: &mut Builder<'_>,
    mutual: &Mutual,
    chain: ChainId,
    stem: &'static str,
    permits: &[Permit],
    verdict: Step,
) {
    let site = own_site(table, mutual);
    let is_the_hub = mutual.plan.hub() == Some(table.intent.local);
    let mut compiler = Compiler::new(table, mutual, stem, (Source, Destination));
    for Permit { from, to, services } in permits {
        let to = if is_the_hub { to.clone() } else { part_of(site, to).collect() };
        compiler.permit(from, &to, services, std::slice::from_ref(&verdict));
    }
    compiler.finish(chain);
}

/// Those of the sorted `nets` that are the site's.
fn part_of<'a>(site: &'a Site, nets: &'a [IpNet]) -> impl Iterator<Item = IpNet> + 'a {
    site.networks.iter().map(|network| network.in_tunnel()).flat_map(|own| {
        let first = nets.partition_point(|net| net.addr() < own.addr());
        nets[first..].iter().copied().take_while(move |net| own.contains(net))
    })
}

/// Collects the rules for one direction. The *far* address is the other site's, and the *near* one is the opposite.
struct Compiler<'a, 'table> {
    table: &'a mut Builder<'table>,
    mutual: &'a Mutual,
    /// The start of all its names.
    stem: &'static str,
    far: Field,
    near: Field,
    versions: &'static [IpVersion],
    by_far_network: BTreeMap<IpNet, Vec<Rule>>,
    for_all: Vec<Rule>,
    /// By the text of their rules.
    chains: BTreeMap<Vec<String>, ChainName>,
    sets: BTreeMap<(Arc<[IpNet]>, IpVersion), SetName>,
}

impl<'a, 'table> Compiler<'a, 'table> {
    fn new(
        table: &'a mut Builder<'table>,
        mutual: &'a Mutual,
        stem: &'static str,
        (far, near): (Field, Field),
    ) -> Self {
        let versions = versions(table.intent);
        let (by_far_network, for_all, chains, sets) = Default::default();
        Compiler { table, mutual, stem, far, near, versions, by_far_network, for_all, chains, sets }
    }

    fn permit(&mut self, far: &Arc<[IpNet]>, near: &Arc<[IpNet]>, services: &[Service], verdict: &[Step]) {
        let (plan, local) = (&self.mutual.plan, self.table.intent.local);
        for &version in self.versions {
            let of_version = |net: &IpNet| IpVersion::of(net.addr()) == version;
            let located =
                far.iter().copied().filter(of_version).filter_map(|net| Some((net, plan.locate(net.addr())?)));
            let far_nets: Vec<_> =
                located.filter(|(_, (site, _))| *site != local).take(MAX_MAPPED_NETWORKS + 1).collect();
            if far_nets.is_empty() || !near.iter().any(of_version) {
                continue;
            }
            let endings = self.endings(near, version, services, verdict);
            let after = |test: Option<Step>| {
                endings.iter().map(move |Rule(ending)| Rule(test.iter().chain(ending).cloned().collect()))
            };
            if far_nets.len() > MAX_MAPPED_NETWORKS {
                let test = InSet(self.far, version, self.set(far, version));
                self.for_all.extend(after(Some(test)));
                continue;
            }
            for (net, (_, network)) in far_nets {
                let test = (net != network.in_tunnel()).then(|| part_test(self.far, net, network.in_tunnel()));
                self.by_far_network.entry(network.in_tunnel()).or_default().extend(after(test));
            }
        }
    }

    /// The rules for one permit, without the test of the far address.
    fn endings(
        &mut self,
        near: &Arc<[IpNet]>,
        version: IpVersion,
        services: &[Service],
        verdict: &[Step],
    ) -> Vec<Rule> {
        let nets: Vec<_> =
            near.iter().filter(|net| IpVersion::of(net.addr()) == version).take(MAX_INLINE + 1).collect();
        let address_tests = match nets.len() > MAX_INLINE {
            true => vec![InSet(self.near, version, self.set(near, version))],
            false => nets.into_iter().map(|&net| Within(self.near, net.into())).collect(),
        };
        let ending = |test: Option<Step>| test.into_iter().chain(verdict.iter().cloned()).collect::<Vec<_>>();
        let mut endings: Vec<_> =
            services.iter().map(|&service| ending(Some(service_test(service, version)))).collect();
        if endings.is_empty() {
            endings.push(ending(None));
        } else if endings.len() > MAX_INLINE {
            endings = vec![vec![Jump(self.chain(endings.into_iter().map(Rule).collect()))]];
        }
        let rules = |test: Step| endings.iter().map(move |ending| Rule([std::slice::from_ref(&test), ending].concat()));
        address_tests.into_iter().flat_map(rules).collect()
    }

    fn set(&mut self, nets: &Arc<[IpNet]>, version: IpVersion) -> SetName {
        let number = self.sets.len() + 1;
        let entry = self.sets.entry((nets.clone(), version)).or_insert_with(|| {
            let set_name: SetName = name(&format!("{}_{number}", self.stem));
            let addresses: AddressSet =
                nets.iter().copied().filter(|net| IpVersion::of(net.addr()) == version).collect();
            let elements = addresses.into_iter().map(Element::of);
            self.table.generated_sets.push(sorted_set(set_name.clone(), SetKind::Addresses(version), elements));
            set_name
        });
        entry.clone()
    }

    fn chain(&mut self, rules: Vec<Rule>) -> ChainName {
        let distinct: BTreeMap<String, Rule> = rules.into_iter().map(|rule| (rule.to_string(), rule)).collect();
        // Every rule only admits, so their order does not matter.
        let (texts, rules) = distinct.into_iter().unzip();
        let number = self.chains.len() + 1;
        let entry = self.chains.entry(texts).or_insert_with(|| {
            let chain_name: ChainName = name(&format!("{}_{number}", self.stem));
            self.table.generated_chains.push(Chain { name: chain_name.clone(), hook: None, rules });
            chain_name
        });
        entry.clone()
    }

    fn finish(mut self, chain: ChainId) {
        let by_far_network = std::mem::take(&mut self.by_far_network).into_iter();
        let jump =
            |(net, rules): (IpNet, _)| Element { key: net.into(), value: Some(MapValue::Jump(self.chain(rules))) };
        let elements: Vec<_> = by_far_network.map(jump).collect();
        for &version in self.versions {
            let map = versioned(self.stem, version);
            let elements = elements.iter().filter(|element| IpVersion::of(element.key.first) == version).cloned();
            self.table.generated_sets.push(sorted_set(map.clone(), SetKind::VerdictMap(version), elements));
            self.table.add(chain, [JumpBy(self.far, version, map)]);
        }
        self.table.chain(chain).extend(self.for_all);
    }
}

/// Tests for a part of a network in which the address is known to lie. In IPv4 it leaves the network's own bits out, so
/// that it is the same for every site.
fn part_test(field: Field, part: IpNet, network: IpNet) -> Step {
    match (WordTest::for_addresses(field, part.into()), network) {
        (Some(test), IpNet::V4(network)) => {
            let host_bits = network.hostmask().to_bits();
            Word(WordTest { mask: test.mask & host_bits, value: test.value & host_bits, ..test })
        }
        _ => Within(field, part.into()),
    }
}

fn service_test(service: Service, version: IpVersion) -> Step {
    match service {
        Service::Tcp(first, last) => Ports(Transport::Tcp, Destination, first, last),
        Service::Udp(first, last) => Ports(Transport::Udp, Destination, first, last),
        Service::Icmp => Protocol(if version == IpVersion::V6 { IPPROTO_ICMPV6 } else { IPPROTO_ICMP } as u8),
    }
}
