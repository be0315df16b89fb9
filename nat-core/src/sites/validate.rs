//! The conditions that the lookups rely on.

use std::fmt;

use super::mapping::SiteMapping;

/// Why [`AddressPlan::new`](crate::AddressPlan::new) refused a list of mappings. It prints as a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InvalidMapping {
    mapping: SiteMapping,
    cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    UnequalSizes,
    HostBits,
    /// The tables store the XOR of a range and its alias, and take zero to mean "no mapping".
    AliasEqualsReal,
    AliasOverlaps(SiteMapping),
}

/// Returns the first fault in mappings that are sorted by the first address of their alias.
pub(super) fn validate(by_alias: &[SiteMapping]) -> Result<(), InvalidMapping> {
    for &mapping in by_alias {
        let SiteMapping { real, alias, .. } = mapping;
        let cause = if real.prefix_len() != alias.prefix_len() {
            Cause::UnequalSizes
        } else if real != real.trunc() || alias != alias.trunc() {
            Cause::HostBits
        } else if real == alias {
            Cause::AliasEqualsReal
        } else {
            continue;
        };
        return Err(InvalidMapping { mapping, cause });
    }
    // In a sorted list, any overlap shows as an overlap between two neighbours.
    for &[previous, mapping] in by_alias.array_windows() {
        if mapping.alias.network() <= previous.alias.broadcast() {
            return Err(InvalidMapping { mapping, cause: Cause::AliasOverlaps(previous) });
        }
    }
    Ok(())
}

impl fmt::Display for InvalidMapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |mapping: SiteMapping| format!("{}={} of site {}", mapping.real, mapping.alias, mapping.site.0);
        write!(f, "{}: ", describe(self.mapping))?;
        match self.cause {
            Cause::UnequalSizes => f.write_str("the range and its alias differ in size; give both one prefix length"),
            Cause::HostBits => f.write_str("host bits are set; write each range with its first address"),
            Cause::AliasEqualsReal => f.write_str("the alias equals the range; leave out what is not translated"),
            Cause::AliasOverlaps(other) => {
                write!(f, "the alias overlaps that of {}; give each range its own alias", describe(other))
            }
        }
    }
}

impl std::error::Error for InvalidMapping {}
