//! Chooses the order in which a class's ranges get their aliases: the order given, or that of gardener/vpn2.
//!
//! Both place larger ranges first. They differ only between ranges of equal size, in a list of more than twelve.

use ipnet::Ipv4Net;

use crate::allocate::{RequestedRange, allocate};
use crate::go_sort::sorted_like_go;
use crate::{Class, Compat, Mapping, Problem, ProblemKind, Subject};

/// The mappings of `class`, ordered by alias. Adds a warning if they would not work with vpn2 at the other end.
pub(crate) fn allocate_for(
    compat: Compat,
    class: Class,
    pool: Ipv4Net,
    ranges: &[RequestedRange],
    warnings: &mut Vec<Problem>,
) -> Result<Vec<Mapping>, Vec<Problem>> {
    let warning = |cause, remedy| Problem::new(ProblemKind::Compat, Subject::Ranges(class), "", cause, remedy);
    let in_given_order = allocate(class, pool, ranges)?;
    // vpn2 knows no pins and sorts the whole list, so the pinned ranges take part. `allocate` keeps the order of ties.
    let sorted = sorted_like_go(ranges, |range| range.real.prefix_len());
    let in_vpn2_order = allocate(class, pool, &sorted).ok();

    match compat {
        Compat::None => {
            if in_vpn2_order.as_ref() != Some(&in_given_order) {
                let cause = "vpn2 orders these ranges differently, and so gives them other aliases";
                warnings.push(warning(cause, "if vpn2 runs at either end, set compat to vpn2"));
            }
            Ok(in_given_order)
        }
        Compat::Vpn2 => {
            let unpinned: Vec<_> = sorted.iter().map(|&range| RequestedRange { pin: None, ..range }).collect();
            match allocate(class, pool, &unpinned) {
                Ok(of_vpn2) if in_vpn2_order.as_ref() == Some(&of_vpn2) => Ok(of_vpn2),
                // With these pins no order can match vpn2, so the unpinned ranges have no reason to move.
                _ => {
                    let cause = "the pins differ from the aliases that vpn2 computes";
                    warnings.push(warning(cause, "run twinat with them on both ends"));
                    Ok(in_given_order)
                }
            }
        }
    }
}
