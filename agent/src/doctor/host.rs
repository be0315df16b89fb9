//! The checks of what the host gives: privileges, kernel features and room in conntrack.

use super::Grade;
use super::{Findings, with};
use crate::config::{LockMode, Settings};
use crate::kernel::Error;
use crate::kernel::conntrack::{Conntrack, Usage};
use crate::kernel::nft::{Nft, features};
use crate::paths::Echoer;

/// The shares of the limit, in percent, from which conntrack is reported.
const NEARLY_FULL: u64 = 75;
const FULL: u64 = 95;

/// `refusal` is the kernel's answer to a first request.
pub fn capabilities(refusal: Option<&Error>, settings: Option<&Settings>) -> Findings {
    let mut findings = Findings::default();
    if let Some(Error::NoCapability { .. }) = refusal {
        let detail = "this process lacks CAP_NET_ADMIN, without which rules can be neither written nor read";
        findings.fail(detail, "run it as root, or add NET_ADMIN to the container");
    }
    let next_hops = settings.iter().flat_map(|settings| &settings.paths).filter_map(|path| path.next_hop);
    if let Some(error) = next_hops.filter_map(|next_hop| Echoer::open(next_hop).err()).next() {
        findings.quote(Grade::Fail, &error.to_string(), "add NET_RAW to the container");
    }
    match refusal {
        Some(Error::NoCapability { .. }) | None => findings.or("this process has CAP_NET_ADMIN"),
        Some(_) => Findings::skipped("the kernel takes no request"),
    }
}

pub fn kernel(nft: &mut Result<Nft, Error>, settings: Option<&Settings>) -> Findings {
    if let Err(error) = nft
        && !matches!(error, Error::NoCapability { .. })
    {
        let mut findings = Findings::default();
        findings.quote(Grade::Fail, &error.to_string(), "use a kernel and a sandbox that allow nftables");
        return findings;
    }
    with(nft, |nft| {
        let missing = features::missing(nft)?;
        if !missing.is_empty() {
            return Err(Error::MissingFeatures(missing));
        }
        Conntrack::open()?.usage()?;
        match features::can_lock(nft)? {
            true => Ok(Findings::fine("it has every feature that the rules need, and can lock the table")),
            false if settings.is_some_and(|settings| settings.lock == LockMode::Require) => Err(Error::CannotLock),
            false => Ok(Findings::fine("it has every feature that the rules need, but cannot lock the table")),
        }
    })
}

pub fn conntrack() -> Result<Findings, Error> {
    let Usage { entries, limit } = Conntrack::open()?.usage()?;
    let Some(percent) = (100 * u64::from(entries)).checked_div(limit.into()) else {
        return Ok(Findings::fine(format!("{entries} entries, and no limit")));
    };
    let mut findings = Findings::fine(format!("{entries} of {limit} entries"));
    if percent >= NEARLY_FULL {
        findings.add(
            if percent >= FULL { Grade::Fail } else { Grade::Warn },
            format!("{entries} of {limit} entries ({percent}%); at the limit, new connections are dropped"),
            format!(
                "on the node, sysctl -w net.netfilter.nf_conntrack_max={}; `twinat flows` shows who holds them",
                2 * u64::from(limit)
            ),
        );
    }
    Ok(findings)
}
