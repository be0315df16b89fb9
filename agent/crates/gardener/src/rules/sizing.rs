//! Whether a shoot's pod range can be cut into one block for each node.

use std::ops::RangeInclusive;

use crate::cidr::{ClusterRange, Family, Purpose, RangeSource};
use crate::finding::Finding;
use crate::location::Located;
use crate::manifest::{Shoot, ShootRole};
use crate::rule::Rule;

const DEFAULT_MASK_V6: u32 = 64;

pub fn check(shoot: &Shoot, found: &mut Vec<Finding>) {
    if shoot.role == ShootRole::Workerless {
        return;
    }
    if let Some(mask) = shoot.node_mask_v6.as_ref().filter(|_| shoot.families.value == [Family::V4]) {
        found.push(Finding::new(Rule::NodeMask, &mask.location, "nodeCIDRMaskSizeIPv6 needs IPv6 in ipFamilies"));
    }
    for &family in &shoot.families.value {
        // The masks that apply, the preferred one first. An IPv6-only shoot may also use the general setting.
        let masks = match family {
            Family::V4 => [shoot.node_mask.as_ref(), None],
            Family::V6 => {
                [shoot.node_mask_v6.as_ref(), shoot.node_mask.as_ref().filter(|_| !shoot.has_family(Family::V4))]
            }
        };
        let before = found.len();
        found.extend(masks.iter().flatten().filter_map(|mask| bad_mask(shoot, family, mask)));
        if found.len() == before {
            let pods = shoot.ranges_for(Purpose::Pods).find(|range| range.family() == family);
            // An IPv6 range that the cloud assigned is also divided by the cloud.
            let pods = pods.filter(|range| family == Family::V4 || range.source != RangeSource::Status);
            found.extend(pods.and_then(|pods| too_small(shoot, pods, masks[0].or(masks[1]))));
        }
    }
}

fn bad_mask(shoot: &Shoot, family: Family, mask: &Located<u32>) -> Option<Finding> {
    let (bounds, width): (RangeInclusive<u32>, u32) =
        if family == Family::V4 { (16..=28, 32) } else { (64..=124, 128) };
    let message = if bounds.contains(&mask.value) {
        let usable = (1u128 << (width - mask.value)) - 2;
        if usable >= shoot.max_pods.into() {
            return None;
        }
        format!("a /{} gives each node {usable} pod addresses, but maxPods is {}", mask.value, shoot.max_pods)
    } else {
        format!("an {} node mask must be {} to {}, not {}", family.name(), bounds.start(), bounds.end(), mask.value)
    };
    Some(Finding::new(Rule::NodeMask, &mask.location, message))
}

fn too_small(shoot: &Shoot, pods: &ClusterRange, explicit_mask: Option<&Located<u32>>) -> Option<Finding> {
    let mask = match (explicit_mask, pods.family()) {
        (Some(mask), _) => mask.value,
        // Gardener's default leaves room for twice maxPods.
        (None, Family::V4) => 32u32.saturating_sub((2 * u64::from(shoot.max_pods)).next_power_of_two().ilog2()),
        (None, Family::V6) => DEFAULT_MASK_V6,
    };
    let finding = match mask.checked_sub(pods.net.prefix_len().into()) {
        None => {
            let message = format!("{pods} is smaller than the /{mask} that each node takes from it");
            // Gardener admits such an IPv6 range, and whether the default mask applies is up to the provider.
            let doubtful =
                pods.family() == Family::V6 && explicit_mask.is_none() && pods.source != RangeSource::Infrastructure;
            Finding::new(Rule::PodsSize, &pods.location, message).warning_if(doubtful)
        }
        Some(bits) => {
            let room = 1u64.checked_shl(bits).filter(|&room| room < shoot.max_nodes)?;
            let message = format!(
                "{pods} holds a /{mask} for {room} of the {} nodes that the workers may grow to",
                shoot.max_nodes
            );
            Finding::new(Rule::PodsCapacity, &pods.location, message)
        }
    };
    match explicit_mask {
        Some(mask) => Some(finding.with_related(&mask.location, "the node mask")),
        None => Some(finding),
    }
}
