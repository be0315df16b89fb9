//! twinat's own table against the plan.

use ipnet::Ipv4Net;

use super::{End, Findings};
use crate::desired::{Ruleset, SetName};
use crate::kernel::Error;
use crate::kernel::nft::Nft;

pub const REAPPLY: &str =
    "a running agent repairs this at once, or logs why it cannot; without one, `twinat run --once` with these settings";

pub fn rules(end: &End<'_>, nft: &mut Nft) -> Result<Findings, Error> {
    let desired = Ruleset::new(end.settings, &refused(nft)?);
    let mut findings = Findings::default();
    nft.compare(&desired)?.into_iter().for_each(|difference| findings.fail(difference.detail, REAPPLY));
    let rules: usize = desired.chains.iter().map(|chain| chain.rules.len()).sum();
    Ok(findings
        .or(format!("the table inet twinat is as the plan says: {rules} rules in {} chains", desired.chains.len())))
}

/// The aliases that the seed end refuses because the other end maps them differently.
pub fn refused(nft: &mut Nft) -> Result<Vec<Ipv4Net>, Error> {
    Ok(nft.elements(SetName::Mismatched)?.into_iter().flat_map(|element| element.key.ipv4_prefixes()).collect())
}
