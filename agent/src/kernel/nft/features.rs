//! Finds out what the kernel can do by trying it, in transactions that are never committed.

use super::ops::{self, Commit};
use super::{Nft, OWNER, PERSIST, diff};
use crate::desired::{
    Chain, ChainKind, DropReason, Field, Hook, HookPoint, Rule, Ruleset, Set, SetName, Step, TUNNEL_MARK, TcpFlags,
};
use crate::kernel::Error;

/// The features that twinat's rules need and this kernel lacks, each with its build option and module.
pub fn missing(nft: &mut Nft) -> Result<Vec<String>, Error> {
    if !takes(nft, &Ruleset::default(), 0)? {
        return Ok(vec!["nftables' inet family (CONFIG_NF_TABLES_INET)".into()]);
    }
    let (filter, nat) = (ChainKind::Filter, ChainKind::Nat);
    let prefix = Step::Translate(Field::Source, SetName::SeedAliases);
    let counted = Step::InSet(Field::Destination, SetName::Connections);
    let features = [
        (
            "conntrack marks in nftables (CONFIG_NFT_CT, CONFIG_NF_CONNTRACK_MARK, nft_ct)",
            filter,
            Step::Mark(TUNNEL_MARK),
        ),
        ("prefix NAT in nftables (CONFIG_NFT_NAT, nft_nat and nft_chain_nat, Linux 5.8)", nat, prefix),
        ("masquerading in nftables (CONFIG_NFT_MASQ, nft_masq)", nat, Step::Masquerade),
        ("rejecting in nftables (CONFIG_NFT_REJECT_INET, nft_reject_inet, Linux 5.9)", filter, Step::Reset),
        ("named counters (CONFIG_NFT_OBJREF, nft_objref)", filter, Step::Count(DropReason::AliasLeak)),
        ("counters in sets (CONFIG_NFT_COUNTER, nft_counter, Linux 5.7)", filter, counted),
        ("setting TCP options in nftables (Linux 4.14)", filter, Step::ClampMss(None)),
    ];
    let mut missing = Vec::new();
    for (name, kind, step) in features {
        if !takes(nft, &table_with(kind, step), 0)? {
            missing.push(name.into());
        }
    }
    Ok(missing)
}

/// Whether a table can be locked, and yet outlive its owner.
pub fn can_lock(nft: &mut Nft) -> Result<bool, Error> {
    takes(nft, &Ruleset::default(), OWNER | PERSIST)
}

pub(super) fn no_nftables() -> Error {
    Error::MissingFeatures(vec!["nftables (CONFIG_NF_TABLES, nf_tables)".into()])
}

fn takes(nft: &mut Nft, table: &Ruleset, flags: u32) -> Result<bool, Error> {
    match ops::send(&mut nft.socket, &diff::replace(table, None, flags), Commit::DryRun)? {
        Some((_, cause)) if cause.kind() == std::io::ErrorKind::PermissionDenied => Err(Error::at("try a rule")(cause)),
        refusal => Ok(refusal.is_none()),
    }
}

fn table_with(kind: ChainKind, step: Step) -> Ruleset {
    let mut table = Ruleset::default();
    match step {
        Step::InSet(_, name) | Step::Translate(_, name) => table.sets.push(Set { name, elements: Vec::new() }),
        Step::Count(reason) => table.counters.push(reason),
        _ => {}
    }
    let point = if step == Step::Reset { HookPoint::Prerouting } else { HookPoint::Postrouting };
    let rules = vec![Rule(vec![Step::Tcp(TcpFlags::AnySyn), step])];
    table.chains.push(Chain { name: "probe", hook: Some(Hook { kind, point, priority: 0 }), rules });
    table
}
