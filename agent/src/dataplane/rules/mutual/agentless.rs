//! Translation for the sites that have no agent.
//!
//! Behind a dedicated tunnel such a site has its real addresses. They are rewritten packet by packet, before conntrack
//! on the way in and after it on the way out, so that the rest of this host sees only aliases. On a shared tunnel the
//! site's VPN client rewrites them, but not the header that an ICMP error quotes. So that is done here for both kinds.
//!
//! No rule changes a packet twice, which lets the guard table repeat them.

use ipnet::{IpNet, Ipv4Net};
use nat_core::Site;
use twinat_netlink::nft::Field::{Destination, Source};
use twinat_netlink::nft::Step::*;
use twinat_netlink::nft::{Chain, ChainName, Element, IpVersion, MapValue, Rule, SetKind, Step, WordTest};

use super::parts::ICMP4_ERRORS;
use super::sets::sorted_set;
use crate::dataplane::rules::builder::{Builder, jump};
use crate::dataplane::rules::names::{ChainId, name};
use crate::intent::Mutual;

const QUOTES_BY_SOURCE: &str = "quotes_by_source";

pub(super) fn translate_on_the_way_in(table: &mut Builder<'_>, chain: ChainId, site: &Site) {
    for (real, alias) in mappings(site) {
        table.add(chain, [Within(Source, real.into()), Rewrite(Source, alias)]);
    }
    for errors in ICMP4_ERRORS.into_iter().filter(|_| mappings(site).next().is_some()) {
        table.add(chain, [errors, jump(ChainId::QuoteIn)]);
    }
}

/// Sends the ICMP errors that come by a shared tunnel to the chain that translates their quotes.
pub(super) fn look_for_quotes(table: &mut Builder<'_>, mutual: &Mutual, from_the_tunnel: Step) {
    if translated_sites(table, mutual).any(|site| site.tunnel.is_none()) {
        for errors in ICMP4_ERRORS {
            table.add(ChainId::Screen, [from_the_tunnel.clone(), errors, jump(ChainId::QuoteIn)]);
        }
    }
}

/// An error from a site quotes a packet that went to it. The error's source is an alias by now, and tells the site.
pub(super) fn translate_quotes_on_the_way_in(table: &mut Builder<'_>, mutual: &Mutual) {
    let mut by_source = Vec::new();
    for site in translated_sites(table, mutual) {
        let chain: ChainName = name(&format!("quote_from_{}", site.name));
        let rewrite =
            |(real, alias)| Rule(vec![Word(WordTest::for_quote(Destination, real)), RewriteQuote(Destination, alias)]);
        let sources = site.networks.iter().map(|network| network.in_tunnel()).filter(is_ipv4);
        by_source.extend(sources.map(|net| Element { key: net.into(), value: Some(MapValue::Jump(chain.clone())) }));
        table.generated_chains.push(Chain { name: chain, hook: None, rules: mappings(site).map(rewrite).collect() });
    }
    if !by_source.is_empty() {
        table.generated_sets.push(sorted_set(name(QUOTES_BY_SOURCE), SetKind::VerdictMap(IpVersion::V4), by_source));
        table.add(ChainId::QuoteIn, [JumpBy(Source, IpVersion::V4, name(QUOTES_BY_SOURCE))]);
    }
}

pub(super) fn translate_on_the_way_out(table: &mut Builder<'_>, mutual: &Mutual) {
    let mut quotes = translated_sites(table, mutual).flat_map(mappings).peekable();
    for errors in ICMP4_ERRORS.into_iter().filter(|_| quotes.peek().is_some()) {
        table.add(ChainId::Egress, [errors, jump(ChainId::QuoteOut)]);
    }
    for (real, alias) in quotes {
        let tests = [Within(Destination, alias.into()), Word(WordTest::for_quote(Source, alias))];
        table.add(ChainId::QuoteOut, tests.into_iter().chain([RewriteQuote(Source, real), Return]));
    }
    for (&site, tunnel) in &mutual.dedicated_tunnels {
        let site = mutual.plan.site(site);
        for (real, alias) in mappings(site).filter(|_| !site.has_agent) {
            let tests = [OutputDevice(tunnel.clone()), Within(Destination, alias.into())];
            table.add(ChainId::Egress, tests.into_iter().chain([Rewrite(Destination, real), Accept]));
        }
    }
}

/// The hub does this for all.
fn translated_sites<'a>(table: &Builder<'_>, mutual: &'a Mutual) -> impl Iterator<Item = &'a Site> + use<'a> {
    let is_the_hub = mutual.plan.hub() == Some(table.intent.local);
    mutual.plan.sites().iter().filter(move |site| is_the_hub && !site.has_agent && mappings(site).next().is_some())
}

/// Each real network that has an alias, and that alias.
fn mappings(site: &Site) -> impl Iterator<Item = (Ipv4Net, Ipv4Net)> + '_ {
    site.networks.iter().filter_map(|network| match network.real {
        IpNet::V4(real) => Some((real, network.alias?)),
        IpNet::V6(_) => None,
    })
}

fn is_ipv4(net: &IpNet) -> bool {
    net.addr().is_ipv4()
}
