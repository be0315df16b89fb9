//! Whether a shoot's pod range can be cut into one block for each node.

use std::ops::RangeInclusive;

use crate::cidr::{ClusterRange, Family, Purpose, RangeSource};
use crate::finding::Finding;
use crate::location::Located;
use crate::manifest::{Shoot, ShootRole};
use crate::rule::Rule;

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
        found.extend(outgrown_mask(shoot).filter(|_| family == Family::V4));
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
        if usable >= shoot.max_pods.value.into() {
            return None;
        }
        format!("a /{} gives each node {usable} pod addresses, but maxPods is {}", mask.value, shoot.max_pods.value)
    } else {
        format!("an {} node mask must be {} to {}, not {}", family.name(), bounds.start(), bounds.end(), mask.value)
    };
    Some(Finding::new(Rule::NodeMask, &mask.location, message))
}

fn outgrown_mask(shoot: &Shoot) -> Option<Finding> {
    let stored = Located { value: shoot.stored_node_mask?, location: shoot.max_pods.location.clone() };
    let mut finding = bad_mask(shoot, Family::V4, &stored)?;
    finding.message += "; that mask was stored when the shoot was created, and cannot change";
    Some(finding)
}

fn too_small(shoot: &Shoot, pods: &ClusterRange, explicit_mask: Option<&Located<u32>>) -> Option<Finding> {
    let mask = shoot.effective_node_mask(pods.family())?;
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
