//! The networking of a Shoot.

use std::collections::HashSet;

use nat_core::Topology;

use super::field::Field;
use super::provider::{Cloud, ProviderNetworks};
use crate::cidr::{ClusterRange, Family, Purpose, RangeSource};
use crate::location::{Located, Location};
use crate::object_id::ObjectId;
use crate::rule::Severity;

const HA_ANNOTATION: &str = "alpha.control-plane.shoot.gardener.cloud/high-availability-vpn";
const DEFAULT_MAX_PODS: u32 = 110;
const DEFAULT_NODE_MASK_V6: u32 = 64;
const NETWORKING_KEYS: [&str; 6] = ["type", "providerConfig", "pods", "services", "nodes", "ipFamilies"];

pub struct Shoot {
    pub id: ObjectId,
    pub name_location: Location,
    /// It has a `metadata.uid`, so it comes from a cluster and has passed Gardener's defaulting.
    pub exported: bool,
    pub seed_name: Option<Located<String>>,
    /// The credentials binding or secret binding.
    pub binding: Option<ObjectId>,
    pub role: ShootRole,
    pub topology: Topology,
    /// Empty if the list is invalid.
    pub families: Located<Vec<Family>>,
    /// A migration to or from dual-stack is at a step in which the VPN carries the first family alone.
    pub migrating: bool,
    /// Each purpose's range from the spec comes before those from the status.
    pub ranges: Vec<ClusterRange>,
    /// The ranges that the spec leaves out, and where each would be written.
    pub unset: Vec<(Purpose, Location)>,
    /// Whether `spec.networking` is there.
    pub networking: Located<bool>,
    /// `spec.networking.type`.
    pub cni: Located<Option<String>>,
    pub overlay: Option<Located<bool>>,
    /// The fields that are set and that a shoot without workers must not have.
    pub worker_fields: Vec<Location>,
    pub node_mask: Option<Located<u32>>,
    /// The IPv4 node mask that an older version of this shoot has left it.
    pub stored_node_mask: Option<u32>,
    pub node_mask_v6: Option<Located<u32>>,
    /// The highest `maxPods` of any worker pool.
    pub max_pods: Located<u32>,
    /// The sum of the worker pools' `maximum`.
    pub max_nodes: u64,
    /// `None` for a provider that has no rules here.
    pub networks: Option<ProviderNetworks>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ShootRole {
    /// Workers, and a control plane in a seed. Only these have a VPN.
    Hosted,
    Workerless,
    SelfHosted,
}

impl Shoot {
    pub(super) fn read(root: &Field) -> Shoot {
        let metadata = root.get("metadata");
        let spec = root.get("spec");
        let status = root.get("status");
        let networking = spec.get("networking");
        let kubernetes = spec.get("kubernetes");
        spec.check_spelling(&["networking", "provider", "seedName", "controlPlane", "kubernetes"]);
        networking.check_spelling(&NETWORKING_KEYS);
        let name = metadata.object_name();
        let namespace = metadata.get("namespace").value();
        let binding = spec.get("credentialsBindingName").value().or_else(|| spec.get("secretBindingName").value());

        let workers = spec.get("provider.workers").items();
        let role = if workers.is_empty() {
            ShootRole::Workerless
        } else if workers.iter().any(|worker| worker.get("controlPlane").is_set()) {
            ShootRole::SelfHosted
        } else {
            ShootRole::Hosted
        };
        let number = |field: Field| field.number().map(|number| number.value);
        let max_pods = kubernetes.get("kubelet.maxPods");
        let max_pods = max_pods.number().unwrap_or_else(|| max_pods.located(DEFAULT_MAX_PODS));
        let pool_max_pods = workers.iter().filter_map(|worker| worker.get("kubernetes.kubelet.maxPods").number());
        let families = networking.get("ipFamilies").families();
        let is_dual_stack = families.value.len() == 2;
        let masks =
            ["nodeCIDRMaskSize", "nodeCIDRMaskSizeIPv6"].map(|key| kubernetes.get("kubeControllerManager").get(key));
        let worker_fields = ["type", "providerConfig", "pods", "nodes"].map(|key| networking.get(key));
        let networks = ProviderNetworks::read(&spec.get("provider"));
        let unset = Purpose::ALL.map(|purpose| (purpose, networking.get(purpose.name())));

        Shoot {
            id: ObjectId::new(namespace.as_deref(), &name.value),
            name_location: name.location,
            exported: metadata.get("uid").value().is_some(),
            seed_name: spec.get("seedName").text().filter(|name| !name.value.is_empty()),
            binding: binding.map(|name| ObjectId::new(namespace.as_deref(), &name)),
            role,
            topology: topology(&metadata, &spec),
            families,
            migrating: status.get("constraints").items().iter().any(|constraint| {
                constraint.get("type").value().as_deref() == Some("DualStackNodesMigrationReady")
                    && (constraint.get("status").value().as_deref() == Some("True")) != is_dual_stack
            }),
            ranges: ranges(&networking, &status.get("networking"), networks.as_ref()),
            unset: unset
                .iter()
                .filter(|(_, field)| !field.is_set())
                .map(|(of, field)| (*of, field.location()))
                .collect(),
            networking: networking.located(networking.is_set()),
            cni: networking.get("type").located(networking.get("type").value()),
            overlay: networks.as_ref().and_then(|_| networking.get("providerConfig.overlay.enabled").flag()),
            worker_fields: worker_fields.iter().chain(&masks).filter(|f| f.is_set()).map(Field::location).collect(),
            node_mask: masks[0].number(),
            node_mask_v6: masks[1].number(),
            stored_node_mask: None,
            max_pods: pool_max_pods.fold(max_pods, |most, pool| if pool.value > most.value { pool } else { most }),
            max_nodes: workers.iter().filter_map(|worker| number(worker.get("maximum"))).map(u64::from).sum(),
            networks,
        }
    }

    pub fn has_family(&self, family: Family) -> bool {
        self.families.value.contains(&family)
    }

    pub fn ranges_for(&self, purpose: Purpose) -> impl Iterator<Item = &ClusterRange> {
        self.ranges.iter().filter(move |range| range.purpose == purpose)
    }

    /// The range that the spec holds once Gardener has applied its defaults.
    pub fn spec_range(&self, purpose: Purpose) -> Option<&ClusterRange> {
        self.ranges_for(purpose).find(|range| matches!(range.source, RangeSource::Spec | RangeSource::SeedDefault(_)))
    }

    pub fn unset(&self, purpose: Purpose) -> Option<&Location> {
        self.unset.iter().find(|(of, _)| *of == purpose).map(|(_, location)| location)
    }

    /// The node mask that Gardener stores for one of the shoot's families: the one that is set, or else its default.
    pub fn effective_node_mask(&self, family: Family) -> Option<u32> {
        let general = self.node_mask.as_ref().map(|mask| mask.value);
        // The default leaves room for twice maxPods.
        let default = 32u32.saturating_sub((2 * u64::from(self.max_pods.value)).next_power_of_two().ilog2());
        let mask = match family {
            Family::V4 => general.or(self.stored_node_mask).unwrap_or(default),
            Family::V6 => {
                let own = self.node_mask_v6.as_ref().map(|mask| mask.value);
                own.or(general.filter(|_| !self.has_family(Family::V4))).unwrap_or(DEFAULT_NODE_MASK_V6)
            }
        };
        self.has_family(family).then_some(mask)
    }

    /// The ranges that gardenlet hands to the VPN, in its order, which decides their aliases.
    pub fn vpn_ranges(&self) -> impl Iterator<Item = &ClusterRange> {
        // The other family follows even in a single-stack shoot, whose status may report it.
        let order = match self.families.value.first() {
            Some(Family::V6) => [Family::V6, Family::V4],
            _ => [Family::V4, Family::V6],
        };
        let families = order.into_iter().take(if self.migrating { 1 } else { 2 });
        Purpose::ALL.into_iter().flat_map(move |purpose| {
            families
                .clone()
                .flat_map(move |family| self.ranges_for(purpose).filter(move |range| range.family() == family))
        })
    }

    /// Whether pod traffic is encapsulated, so that the cloud's network never sees pod addresses.
    pub fn has_overlay(&self) -> bool {
        if let Some(overlay) = &self.overlay {
            return overlay.value;
        }
        let cni = self.cni.value.as_deref();
        let Some(networks) = &self.networks else { return true };
        // Gardener's admission writes the setting into each new shoot, with the provider's default. If an exported
        // shoot still lacks it, the controllers take the overlay to be on.
        match networks.cloud {
            // Azure leaves the setting out for Calico, and switches Calico's backend off instead.
            Cloud::Azure => self.exported && cni != Some("calico"),
            Cloud::Aws | Cloud::Gcp => self.exported && !self.has_family(Family::V6),
            Cloud::OpenStack => self.exported || matches!(cni, Some("calico" | "cilium") | None),
        }
    }
}

fn topology(metadata: &Field, spec: &Field) -> Topology {
    // The annotation overrides the spec. Gardener reads it with Go's `strconv.ParseBool`, and ignores other spellings.
    let is_ha = match metadata.get("annotations").key(HA_ANNOTATION).value().as_deref() {
        Some("1" | "t" | "T" | "true" | "TRUE" | "True") => true,
        Some("0" | "f" | "F" | "false" | "FALSE" | "False") => false,
        _ => spec.get("controlPlane.highAvailability").is_set(),
    };
    if is_ha { Topology::Ha } else { Topology::NonHa }
}

fn ranges(spec: &Field, status: &Field, networks: Option<&ProviderNetworks>) -> Vec<ClusterRange> {
    let mut ranges = Vec::new();
    for purpose in Purpose::ALL {
        let written = spec
            .get(purpose.name())
            .cidr(Severity::Error)
            .map(|cidr| ClusterRange::new(purpose, RangeSource::Spec, cidr));
        let configured = networks.iter().flat_map(|networks| &networks.ranges).filter(|range| range.purpose == purpose);
        ranges.extend(written.into_iter().chain(configured.cloned()));
        let known: HashSet<_> = ranges.iter().filter(|range| range.purpose == purpose).map(|range| range.net).collect();
        // The status may list one range twice. gardenlet keeps both, and each takes a slot in the pool.
        let reported = status.get(purpose.name()).items().into_iter().filter_map(|item| item.cidr(Severity::Error));
        let added = reported.filter(|cidr| !known.contains(&cidr.value));
        ranges.extend(added.map(|cidr| ClusterRange::new(purpose, RangeSource::Status, cidr)));
    }
    ranges
}
