//! The plan: whether to translate, and the mappings.

use std::collections::BTreeMap;
use std::fmt;

use ipnet::{IpNet, Ipv4Net};
use sha2::{Digest, Sha256};

use crate::allocate::RequestedRange;
use crate::compat::allocate_for;
use crate::problem::Problems;
use crate::sites::longest_matches;
use crate::{
    Class, ClassRange, Compat, MAX_RANGES, Mapping, Overlap, Problem, ProblemKind, Request, Segment, Side, Subject,
    Topology, Translate, overlap, validate,
};

/// What follows from a valid request: whether to translate, and with which mappings.
///
/// See the [crate] documentation for an example.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    id: PlanId,
    reason: Reason,
    ranges: Vec<ClassRange>,
    pools: BTreeMap<Class, Ipv4Net>,
    overlaps: Vec<Overlap>,
    mappings: Vec<Mapping>,
    warnings: Vec<Problem>,
}

/// A digest of whether a plan translates and of its mappings, and of nothing else. It prints as 16 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PlanId(pub u64);

/// Why a plan does or does not translate. It prints as a phrase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The non-HA topology always translates.
    NonHa,
    /// The request says [`Translate::Always`].
    Forced,
    /// A seed range overlaps a shoot range.
    Overlap,
    /// Nothing overlaps.
    NoOverlap,
    /// Only ranges that gardener/vpn2 does not look at overlap.
    IgnoredOverlap,
}

impl Plan {
    /// Validates a request, decides whether to translate, and allocates the aliases.
    ///
    /// # Errors
    ///
    /// Every fault in the request, not only the first.
    pub fn new(request: &Request) -> Result<Plan, Vec<Problem>> {
        if let Some(&(class, _)) = request.ranges.get(MAX_RANGES) {
            let cause = format!("{} ranges are given in all, and the limit is {MAX_RANGES}", request.ranges.len());
            let remedy = "merge neighbouring ranges";
            return Err(vec![Problem::new(ProblemKind::TooMany, Subject::Ranges(class), "", cause, remedy)]);
        }
        let mut problems = Problems::default();
        validate::completeness(request, &mut problems);
        let pools = validate::pools(request, &mut problems);
        validate::ranges(request, &pools, &mut problems);

        let mut ranges: Vec<_> =
            request.ranges.iter().map(|&(class, range)| ClassRange { class, cidr: range.net().trunc() }).collect();
        ranges.sort_unstable();
        ranges.dedup();
        let overlaps = find_overlaps(&ranges, &mut problems);
        let reason = decide(request, &overlaps, &mut problems);

        let mut mappings = Vec::new();
        if reason.translates() {
            for (&class, &pool) in &pools {
                mappings.extend(map_class(request, class, pool, &mut problems));
            }
        }
        if !problems.errors.is_empty() {
            return Err(problems.errors);
        }
        let id = digest(reason.translates(), &mappings);
        Ok(Plan { id, reason, ranges, pools, overlaps, mappings, warnings: problems.warnings })
    }

    /// Two ends have the same id exactly when they translate in the same way.
    pub fn id(&self) -> PlanId {
        self.id
    }

    /// Whether the tunnel carries aliases.
    pub fn translates(&self) -> bool {
        self.reason.translates()
    }

    /// Why the plan translates, or why it does not.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// The distinct ranges of both families, ordered by class and address.
    pub fn ranges(&self) -> &[ClassRange] {
        &self.ranges
    }

    /// The pool of each class that gets aliases: the request's, or else the default.
    pub fn pools(&self) -> impl Iterator<Item = (Class, Ipv4Net)> + '_ {
        self.pools.iter().map(|(&class, &pool)| (class, pool))
    }

    /// Every pair of a seed range and a shoot range that share addresses.
    pub fn overlaps(&self) -> &[Overlap] {
        &self.overlaps
    }

    /// The mappings, ordered by class and alias. No two aliases overlap. Empty if the plan does not translate.
    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// The real addresses of one side as disjoint runs in address order, each with its longest match.
    pub fn segments(&self, side: Side) -> Vec<Segment> {
        // The mappings are ordered by class, so of equal ranges the class that is declared first wins.
        let of_side: Vec<_> = self.mappings.iter().copied().filter(|mapping| mapping.class.side() == side).collect();
        longest_matches(&of_side, |mapping| mapping.real, |first, last, mapping| Segment { first, last, mapping })
    }

    /// What is allowed in the request but may be a mistake.
    pub fn warnings(&self) -> &[Problem] {
        &self.warnings
    }
}

impl Reason {
    fn translates(self) -> bool {
        matches!(self, Reason::NonHa | Reason::Forced | Reason::Overlap)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Reason::NonHa => "the non-HA topology always translates",
            Reason::Forced => "translate is set to always",
            Reason::Overlap => "seed and shoot ranges overlap",
            Reason::NoOverlap => "no seed range overlaps a shoot range",
            Reason::IgnoredOverlap => "the seed's pods overlap nothing, and vpn2 looks no further",
        })
    }
}

impl fmt::Display for PlanId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Returns the IPv4 overlaps between seed and shoot, which translation resolves. Reports all others as problems.
fn find_overlaps(ranges: &[ClassRange], problems: &mut Problems) -> Vec<Overlap> {
    let mut overlaps = Vec::new();
    for (first, second) in overlap::across_classes(ranges) {
        let problem = |cause: String, remedy| {
            Problem::new(ProblemKind::Overlap, Subject::Ranges(second.class), second.cidr, cause, remedy)
        };
        if first.class.side() == second.class.side() {
            problems.warnings.push(problem(format!("it overlaps {first}"), "keep one cluster's classes apart"));
        } else if matches!(first.cidr, IpNet::V6(_)) {
            let cause = format!("it overlaps {first}, and IPv6 is never translated");
            problems.errors.push(problem(cause, "give seed and shoot different IPv6 ranges"));
        } else {
            overlaps.push(Overlap { seed: first, shoot: second });
        }
    }
    overlaps
}

fn decide(request: &Request, overlaps: &[Overlap], problems: &mut Problems) -> Reason {
    let triggers_translation =
        |overlap: &Overlap| request.compat == Compat::None || overlap.seed.class == Class::SeedPods;
    match (request.translate, request.topology) {
        (Translate::Always, _) => Reason::Forced,
        (Translate::Auto, Topology::NonHa) => Reason::NonHa,
        _ if overlaps.iter().any(triggers_translation) => Reason::Overlap,
        _ if overlaps.is_empty() => Reason::NoOverlap,
        _ => {
            problems.warnings.extend(overlaps.iter().map(|Overlap { seed, shoot }| {
                let cause = format!("it overlaps {seed}, which vpn2 does not translate for");
                let remedy = "the seed end may lose its way to those seed hosts, so change one of the ranges";
                Problem::new(ProblemKind::Compat, Subject::Ranges(shoot.class), shoot.cidr, cause, remedy)
            }));
            Reason::IgnoredOverlap
        }
    }
}

fn map_class(request: &Request, class: Class, pool: Ipv4Net, problems: &mut Problems) -> Vec<Mapping> {
    let mut ranges = Vec::new();
    for (_, range) in request.ranges.iter().filter(|(range_class, _)| *range_class == class) {
        if let IpNet::V4(real) = range.net() {
            ranges.push(RequestedRange { real: real.trunc(), pin: range.pin().map(|pin| pin.trunc()) });
        }
    }
    match allocate_for(request.compat, class, pool, &ranges, &mut problems.warnings) {
        Ok(mappings) => mappings,
        Err(errors) => {
            problems.errors.extend(errors);
            Vec::new()
        }
    }
}

/// Agents of different versions compare ids, so the bytes hashed here must never change.
fn digest(translates: bool, mappings: &[Mapping]) -> PlanId {
    let mut hasher = Sha256::new_with_prefix([u8::from(translates)]);
    for mapping in mappings {
        hasher.update(mapping.class.name());
        hasher.update(mapping.real.network().octets());
        hasher.update(mapping.alias.network().octets());
        hasher.update([mapping.real.prefix_len()]);
    }
    let first_bytes = *hasher.finalize().first_chunk().expect("SHA-256 gives 32 bytes");
    PlanId(u64::from_be_bytes(first_bytes))
}
