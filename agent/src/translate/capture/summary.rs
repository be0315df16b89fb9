//! What became of a capture's packets.

use std::collections::BTreeMap;
use std::fmt;

use nat_core::Malformed;
use serde::{Serialize, Serializer};

use super::errors::Damage;

/// What became of one packet.
pub(super) enum PacketOutcome {
    Rewritten,
    NoAlias,
    NotIpv4,
    UnknownLink,
    Malformed(Malformed),
}

/// Every packet is counted once. All are written; only the rewritten ones differ.
#[derive(Debug, Default, PartialEq, Eq, Serialize)]
pub struct Summary {
    pub packets: u64,
    pub rewritten: u64,
    pub skipped: Skipped,
    /// The length of the output, which equals that of the input up to any damage.
    pub bytes: u64,
    /// Why the output ends before the input does.
    #[serde(serialize_with = "as_text")]
    pub damage: Option<Damage>,
}

#[derive(Debug, Default, PartialEq, Eq, Serialize)]
pub struct Skipped {
    pub no_alias: u64,
    pub not_ipv4: u64,
    pub unknown_link_type: u64,
    #[serde(serialize_with = "by_reason")]
    pub malformed: BTreeMap<Malformed, u64>,
}

impl PacketOutcome {
    pub fn replaced(addresses: usize) -> PacketOutcome {
        if addresses > 0 { PacketOutcome::Rewritten } else { PacketOutcome::NoAlias }
    }
}

impl Summary {
    #[inline]
    pub(super) fn count(&mut self, outcome: PacketOutcome) {
        self.packets += 1;
        let counter = match outcome {
            PacketOutcome::Rewritten => &mut self.rewritten,
            PacketOutcome::NoAlias => &mut self.skipped.no_alias,
            PacketOutcome::NotIpv4 => &mut self.skipped.not_ipv4,
            PacketOutcome::UnknownLink => &mut self.skipped.unknown_link_type,
            PacketOutcome::Malformed(reason) => self.skipped.malformed.entry(reason).or_default(),
        };
        *counter += 1;
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Summary { packets, rewritten, skipped, .. } = self;
        let noun = if *packets == 1 { "packet" } else { "packets" };
        write!(f, "{packets} {noun}: {rewritten} rewritten, {} skipped", packets - rewritten)?;
        let others = [
            (skipped.no_alias, "with no alias"),
            (skipped.not_ipv4, "not IPv4"),
            (skipped.unknown_link_type, "of an unknown link type"),
        ];
        let others = others.into_iter().filter(|&(count, _)| count > 0).map(|(count, why)| format!("{count} {why}"));
        let malformed = skipped.malformed.iter().map(|(reason, count)| format!("{count} malformed: {reason}"));
        let reasons: Vec<_> = others.chain(malformed).collect();
        if reasons.is_empty() { Ok(()) } else { write!(f, " and copied unchanged ({})", reasons.join(", ")) }
    }
}

fn as_text<S: Serializer>(damage: &Option<Damage>, serializer: S) -> Result<S::Ok, S::Error> {
    damage.map(|damage| damage.to_string()).serialize(serializer)
}

fn by_reason<S: Serializer>(counts: &BTreeMap<Malformed, u64>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(counts.iter().map(|(reason, count)| (reason.to_string(), count)))
}
