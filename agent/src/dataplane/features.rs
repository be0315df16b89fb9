//! Finds out what the kernel can do by trying it, in transactions that are never committed.

use twinat_netlink::nft::{
    Chain, ChainKind, Field, Hook, HookPoint, IpVersion, Nftables, Ownership, Rate, RateUnit, Rule, Set, SetKind, Step,
    Table, TcpFlags,
};

use super::error::Error;
use super::rules::name;
use crate::intent::TUNNEL_MARK;

/// The features that twinat's rules need and this kernel lacks, each with its build option and module.
pub fn missing(nftables: &mut Nftables) -> Result<Vec<String>, Error> {
    use ChainKind::{Filter, Nat};
    if !nftables.accepts(&empty_table(), Ownership::Shared)? {
        return Ok(vec!["nftables' inet family (CONFIG_NF_TABLES_INET)".into()]);
    }
    let prefix_nat = Step::Translate(Field::Source, name("probe"));
    let counted_lookup = Step::InSet(Field::Destination, IpVersion::V4, name("probe"));
    let limit = Step::Exceeds(Rate { per_second: 1, burst: 1, unit: RateUnit::Packets });
    let features = [
        (
            "conntrack marks in nftables (CONFIG_NFT_CT, CONFIG_NF_CONNTRACK_MARK, nft_ct)",
            Filter,
            Step::SetMark(TUNNEL_MARK),
        ),
        ("prefix NAT in nftables (CONFIG_NFT_NAT, nft_nat and nft_chain_nat, Linux 5.8)", Nat, prefix_nat),
        ("masquerading in nftables (CONFIG_NFT_MASQ, nft_masq)", Nat, Step::Masquerade),
        ("rejecting in nftables (CONFIG_NFT_REJECT_INET, nft_reject_inet, Linux 5.9)", Filter, Step::Reset),
        ("named counters (CONFIG_NFT_OBJREF, nft_objref)", Filter, Step::Count(name("probe"))),
        ("counters in sets (CONFIG_NFT_COUNTER, nft_counter, Linux 5.7)", Filter, counted_lookup),
        ("route lookups in nftables (CONFIG_NFT_FIB_INET, nft_fib_inet)", Filter, Step::NotForwarded),
        ("rate limits in nftables (CONFIG_NFT_LIMIT, nft_limit)", Filter, limit),
        ("setting TCP options in nftables (Linux 4.14)", Filter, Step::ClampMss(None)),
    ];
    let mut missing = Vec::new();
    for (feature, kind, step) in features {
        if !nftables.accepts(&table_with(kind, step), Ownership::Shared)? {
            missing.push(feature.into());
        }
    }
    Ok(missing)
}

/// Whether a table can be locked, and yet outlive its owner.
pub fn can_lock(nftables: &mut Nftables) -> Result<bool, Error> {
    Ok(nftables.accepts(&empty_table(), Ownership::OwnedPersistent)?)
}

/// Whether a table can be safe from other programs for as long as its owner lives.
pub fn can_guard(nftables: &mut Nftables) -> Result<bool, Error> {
    Ok(nftables.accepts(&empty_table(), Ownership::Owned)?)
}

/// Whether the kernel takes rules from this process, but none that write into a packet. That is so in a user namespace.
pub fn forbids_rewriting(nftables: &mut Nftables) -> bool {
    let mut accepts = |step| nftables.accepts(&table_with(ChainKind::Filter, step), Ownership::Shared).is_ok();
    accepts(Step::Accept) && !accepts(Step::Rewrite(Field::Source, ipnet::Ipv4Net::default()))
}

fn empty_table() -> Table {
    Table::empty(name("twinat-probe"))
}

/// A table with one rule that ends in `step`, and whatever that step refers to.
fn table_with(kind: ChainKind, step: Step) -> Table {
    let mut table = empty_table();
    let set = |kind, counts| Set { name: name("probe"), kind, counts, elements: Vec::new() };
    match &step {
        Step::InSet(_, version, _) => table.sets.push(set(SetKind::Addresses(*version), true)),
        Step::Translate(..) => table.sets.push(set(SetKind::PrefixMap, false)),
        Step::Count(counter) => table.counters.push(counter.clone()),
        _ => {}
    }
    let point =
        if matches!(step, Step::Reset | Step::NotForwarded) { HookPoint::Prerouting } else { HookPoint::Postrouting };
    let rules = vec![Rule(vec![Step::Tcp(TcpFlags::AnySyn), step])];
    table.chains.push(Chain { name: name("probe"), hook: Some(Hook { kind, point, priority: 0 }), rules });
    table
}
