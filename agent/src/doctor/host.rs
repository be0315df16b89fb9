//! The checks of what the host gives: privileges, kernel features and room in conntrack.

use twinat_netlink as netlink;
use twinat_netlink::conntrack::{Conntrack, Usage};

use super::check::{Findings, Grade, with_table};
use crate::dataplane::{Error, TableClient, features};
use crate::intent::Intent;
use crate::peer::Pinger;
use crate::status::LockMode;

/// The shares of the limit, in percent, from which conntrack is reported.
const NEARLY_FULL: u64 = 75;
const FULL: u64 = 95;

/// `refusal` is the kernel's answer to a first request.
pub fn capabilities(refusal: Option<&Error>, intent: Option<&Intent>) -> Findings {
    let mut findings = Findings::default();
    if refusal.is_some_and(Error::is_missing_capability) {
        let detail = "this process lacks CAP_NET_ADMIN, without which rules can be neither written nor read";
        findings.fail(detail, "run it as root, or add NET_ADMIN to the container");
    }
    let paths = intent.iter().flat_map(|intent| intent.peers.values()).flat_map(|peer| peer.paths());
    if let Some(error) = paths.filter_map(|path| path.gateway).find_map(|gateway| Pinger::open(gateway).err()) {
        findings.add_message(Grade::Fail, &error.to_string(), "add NET_RAW to the container");
    }
    match refusal {
        Some(error) if !error.is_missing_capability() => Findings::skipped("the kernel takes no request"),
        _ => findings.or_ok("this process has CAP_NET_ADMIN"),
    }
}

pub fn kernel(table: &mut Result<TableClient, Error>, intent: Option<&Intent>) -> Findings {
    if let Err(error) = table
        && !error.is_missing_capability()
    {
        let mut findings = Findings::default();
        findings.add_message(Grade::Fail, &error.to_string(), "use a kernel and a sandbox that allow nftables");
        return findings;
    }
    with_table(table, |table| {
        let missing = features::missing(table.nftables())?;
        if !missing.is_empty() {
            return Err(netlink::Error::MissingFeatures(missing).into());
        }
        Conntrack::open()?.usage()?;
        let lock = intent.map(|intent| intent.lock);
        let protection = if features::can_lock(table.nftables())? {
            "and can lock the table"
        } else if lock == Some(LockMode::Require) {
            return Err(Error::CannotLock);
        } else if features::can_guard(table.nftables())? {
            "but cannot lock the table, so a running agent guards it"
        } else if lock == Some(LockMode::Guard) {
            return Err(Error::CannotGuard);
        } else {
            "but cannot lock the table"
        };
        Ok(Findings::ok(format!("it has every feature that the rules need, {protection}")))
    })
}

pub fn conntrack() -> Result<Findings, Error> {
    let Usage { entries, limit } = Conntrack::open()?.usage()?;
    let Some(percent) = (100 * u64::from(entries)).checked_div(limit.into()) else {
        return Ok(Findings::ok(format!("{entries} entries, and no limit")));
    };
    let mut findings = Findings::ok(format!("{entries} of {limit} entries"));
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
