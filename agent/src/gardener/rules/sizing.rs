//! Whether a shoot's pod range can be cut into one block for each node.

use std::ops::RangeInclusive;

use crate::gardener::Rule;
use crate::gardener::cidr::{Family, Origin, Purpose, Range};
use crate::gardener::finding::Finding;
use crate::gardener::manifest::{Located, Role, Shoot};

const DEFAULT_MASK_V6: u32 = 64;

pub fn check(shoot: &Shoot, found: &mut Vec<Finding>) {
    if shoot.role == Role::Workerless {
        return;
    }
    if let Some(mask) = shoot.node_mask_v6.as_ref().filter(|_| shoot.families.value == [Family::V4]) {
        found.push(Finding::new(Rule::NodeMask, &mask.place, "nodeCIDRMaskSizeIPv6 needs IPv6 in ipFamilies"));
    }
    for &family in &shoot.families.value {
        let masks = match family {
            Family::V4 => [shoot.node_mask.as_ref(), None],
            Family::V6 => [shoot.node_mask_v6.as_ref(), shoot.node_mask.as_ref().filter(|_| !shoot.has(Family::V4))],
        };
        let before = found.len();
        found.extend(masks.iter().flatten().filter_map(|mask| bad_mask(shoot, family, mask)));
        if found.len() == before {
            let pods = shoot.of(Purpose::Pods).find(|range| range.family() == family);
            // An IPv6 range that the cloud assigned is also divided by the cloud.
            let pods = pods.filter(|range| family == Family::V4 || range.origin != Origin::Status);
            found.extend(pods.and_then(|pods| too_small(shoot, pods, masks[0].or(masks[1]))));
        }
    }
}

fn bad_mask(shoot: &Shoot, family: Family, mask: &Located<u32>) -> Option<Finding> {
    let (bounds, width): (RangeInclusive<u32>, u32) =
        if family == Family::V4 { (16..=28, 32) } else { (64..=124, 128) };
    let message = if bounds.contains(&mask.value) {
        let usable = (1u128 << (width - mask.value)) - 2;
        (usable < shoot.max_pods.into()).then_some(())?;
        format!("a /{} gives each node {usable} pod addresses, but maxPods is {}", mask.value, shoot.max_pods)
    } else {
        format!("an {} node mask must be {} to {}, not {}", family.name(), bounds.start(), bounds.end(), mask.value)
    };
    Some(Finding::new(Rule::NodeMask, &mask.place, message))
}

fn too_small(shoot: &Shoot, pods: &Range, set: Option<&Located<u32>>) -> Option<Finding> {
    let mask = match (set, pods.family()) {
        (Some(mask), _) => mask.value,
        // Gardener's default leaves room for twice maxPods.
        (None, Family::V4) => 32u32.saturating_sub((2 * u64::from(shoot.max_pods)).next_power_of_two().ilog2()),
        (None, Family::V6) => DEFAULT_MASK_V6,
    };
    let finding = match mask.checked_sub(pods.net.prefix_len().into()) {
        None => {
            let message = format!("{pods} is smaller than the /{mask} that each node takes from it");
            // Gardener admits such an IPv6 range, and whether the default mask applies is up to the provider.
            let doubtful = pods.family() == Family::V6 && set.is_none() && pods.origin != Origin::Infrastructure;
            Finding::new(Rule::PodsSize, &pods.place, message).warning_if(doubtful)
        }
        Some(bits) => {
            let room = 1u64.checked_shl(bits).filter(|&room| room < shoot.max_nodes)?;
            let message = format!(
                "{pods} holds a /{mask} for {room} of the {} nodes that the workers may grow to",
                shoot.max_nodes
            );
            Finding::new(Rule::PodsCapacity, &pods.place, message)
        }
    };
    Some(set.into_iter().fold(finding, |finding, mask| finding.see(&mask.place, "the node mask")))
}
