//! Every rule that drops a packet records its addresses first, so that `status` and `doctor` can name the sender.
//!
//! The kernel holds the sample, in one small set for each reason. So a flood costs no memory, and a flood for one reason
//! does not crowd out another.

use std::time::Duration;

use twinat_netlink::nft::{Addresses, IpVersion, SampleSet};

use super::names::name;
use crate::status::DropReason;

/// The most pairs of a sender and a target in one set.
const SAMPLE_SIZE: u32 = 32;
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(300);

/// The sets that sample the drops for a reason, each with the addresses that it takes.
pub fn sample_sets(reason: DropReason) -> impl Iterator<Item = (SampleSet, Addresses)> {
    let sources: &[_] = match reason {
        // Another program's NAT may have changed the source, and the sender is the one from before that.
        DropReason::UnmappedSource => &[Addresses::Connection],
        // Only IPv4 has aliases.
        DropReason::UnmappedAlias | DropReason::Mismatch => &[Addresses::Packet(IpVersion::V4)],
        _ => &[Addresses::Packet(IpVersion::V4), Addresses::Packet(IpVersion::V6)],
    };
    sources.iter().map(move |&addresses| {
        let version = addresses.version();
        let suffix = if version == IpVersion::V6 { "6" } else { "" };
        let name = name(&format!("dropped_{}{suffix}", reason.name().replace('-', "_")));
        (SampleSet { name, version, size: SAMPLE_SIZE, timeout: SAMPLE_TIMEOUT }, addresses)
    })
}
