//! The networking of a Shoot.

use std::collections::HashSet;

use nat_core::Topology;

use super::{Cloud, Field, Id, Located, Networks, Place, Seed};
use crate::gardener::Severity;
use crate::gardener::cidr::{Family, Origin, Purpose, Range};

const HA_ANNOTATION: &str = "alpha.control-plane.shoot.gardener.cloud/high-availability-vpn";
const DEFAULT_MAX_PODS: u32 = 110;
const NETWORKING_KEYS: [&str; 6] = ["type", "providerConfig", "pods", "services", "nodes", "ipFamilies"];

pub struct Shoot {
    pub id: Id,
    pub name_place: Place,
    /// It has a `metadata.uid`, so it comes from a cluster and has passed Gardener's defaulting.
    pub exported: bool,
    pub seed_name: Option<Located<String>>,
    /// The credentials binding or secret binding.
    pub binding: Option<Id>,
    pub role: Role,
    pub topology: Topology,
    /// Empty if the list is at fault.
    pub families: Located<Vec<Family>>,
    /// A migration to dual-stack is under way, and the VPN still carries the first family alone.
    pub migrating: bool,
    /// Each purpose's range from the spec comes before those from the status.
    pub ranges: Vec<Range>,
    /// Where the ranges that the spec leaves out would stand.
    pub unset: Vec<(Purpose, Place)>,
    /// Whether `spec.networking` is there.
    pub networking: Located<bool>,
    /// `spec.networking.type`.
    pub cni: Located<Option<String>>,
    pub overlay: Option<Located<bool>>,
    /// The fields that are set and that a shoot without workers must not have.
    pub worker_fields: Vec<Place>,
    pub node_mask: Option<Located<u32>>,
    pub node_mask_v6: Option<Located<u32>>,
    /// The highest `maxPods` of any worker pool.
    pub max_pods: u32,
    /// The sum of the worker pools' `maximum`.
    pub max_nodes: u64,
    /// `None` for a provider that has no rules here.
    pub networks: Option<Networks>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Workers, and a control plane in a seed. Only these have a VPN.
    Hosted,
    Workerless,
    SelfHosted,
}

impl Shoot {
    pub(super) fn read(root: &Field) -> Shoot {
        let (metadata, spec, status) = (root.get("metadata"), root.get("spec"), root.get("status"));
        let (networking, kubernetes) = (spec.get("networking"), spec.get("kubernetes"));
        spec.spelling(&["networking", "provider", "seedName", "controlPlane", "kubernetes"]);
        networking.spelling(&NETWORKING_KEYS);
        let (name, namespace) = (super::name(&metadata), metadata.get("namespace").value());
        let binding = spec.get("credentialsBindingName").value().or_else(|| spec.get("secretBindingName").value());

        let workers = spec.get("provider.workers").items();
        let role = match workers.iter().any(|worker| worker.get("controlPlane").is_set()) {
            true => Role::SelfHosted,
            false if workers.is_empty() => Role::Workerless,
            false => Role::Hosted,
        };
        let number = |field: Field| field.number().map(|number| number.value);
        let max_pods = number(kubernetes.get("kubelet.maxPods")).unwrap_or(DEFAULT_MAX_PODS);
        let pool_max_pods = workers.iter().filter_map(|worker| number(worker.get("kubernetes.kubelet.maxPods")));
        let masks =
            ["nodeCIDRMaskSize", "nodeCIDRMaskSizeIPv6"].map(|key| kubernetes.get("kubeControllerManager").get(key));
        let worker_fields = ["type", "providerConfig", "pods", "nodes"].map(|key| networking.get(key));
        let networks = Networks::read(&spec.get("provider"));
        let unset = Purpose::ALL.map(|purpose| (purpose, networking.get(purpose.name())));

        Shoot {
            id: Id::new(namespace.as_deref(), &name.value),
            name_place: name.place,
            exported: metadata.get("uid").value().is_some(),
            seed_name: spec.get("seedName").text().filter(|name| !name.value.is_empty()),
            binding: binding.map(|name| Id::new(namespace.as_deref(), &name)),
            role,
            topology: topology(&metadata, &spec),
            families: networking.get("ipFamilies").families(),
            migrating: status.get("constraints").items().iter().any(|constraint| {
                constraint.get("type").value().as_deref() == Some("DualStackNodesMigrationReady")
                    && constraint.get("status").value().as_deref() != Some("True")
            }),
            ranges: ranges(&networking, &status.get("networking"), networks.as_ref()),
            unset: unset.iter().filter(|(_, field)| !field.is_set()).map(|(of, field)| (*of, field.place())).collect(),
            networking: networking.with(networking.is_set()),
            cni: networking.get("type").with(networking.get("type").value()),
            overlay: networks.as_ref().and_then(|_| networking.get("providerConfig.overlay.enabled").flag()),
            worker_fields: worker_fields.iter().chain(&masks).filter(|f| f.is_set()).map(Field::place).collect(),
            node_mask: masks[0].number(),
            node_mask_v6: masks[1].number(),
            max_pods: pool_max_pods.fold(max_pods, u32::max),
            max_nodes: workers.iter().filter_map(|worker| number(worker.get("maximum"))).map(u64::from).sum(),
            networks,
        }
    }

    /// Fills an unset pod or service range from the seed's `shootDefaults`.
    pub fn take_defaults(&mut self, seed: &Seed) {
        for default in &seed.shoot_defaults {
            let wanted = self.has(default.family())
                && (default.purpose == Purpose::Services || self.role != Role::Workerless)
                && !self.of(default.purpose).any(|range| range.family() == default.family());
            if let Some(place) = self.unset(default.purpose).filter(|_| wanted).cloned() {
                self.ranges.insert(0, Range { origin: Origin::SeedDefault(seed.id.clone()), place, ..*default });
            }
        }
    }

    pub fn has(&self, family: Family) -> bool {
        self.families.value.contains(&family)
    }

    pub fn of(&self, purpose: Purpose) -> impl Iterator<Item = &Range> {
        self.ranges.iter().filter(move |range| range.purpose == purpose)
    }

    /// The range that the spec holds once Gardener has applied its defaults.
    pub fn spec(&self, purpose: Purpose) -> Option<&Range> {
        self.of(purpose).find(|range| matches!(range.origin, Origin::Spec | Origin::SeedDefault(_)))
    }

    pub fn unset(&self, purpose: Purpose) -> Option<&Place> {
        self.unset.iter().find(|(of, _)| *of == purpose).map(|(_, place)| place)
    }

    /// The ranges that gardenlet hands to the VPN, in its order, which decides their aliases.
    pub fn vpn_ranges(&self) -> impl Iterator<Item = &Range> {
        let families = self.families.value.iter().take(if self.migrating { 1 } else { 2 });
        Purpose::ALL.into_iter().flat_map(move |purpose| {
            families.clone().flat_map(move |&family| self.of(purpose).filter(move |range| range.family() == family))
        })
    }

    /// Whether pod traffic is encapsulated, so that the cloud's network never sees pod addresses.
    pub fn has_overlay(&self) -> bool {
        let cni = self.cni.value.as_deref();
        match (&self.overlay, self.networks.as_ref().map(|networks| networks.cloud)) {
            (Some(overlay), _) => overlay.value,
            // Azure leaves Calico's key unset, and switches its backend off instead.
            (None, Some(Cloud::Azure)) if cni == Some("calico") => false,
            (None, Some(Cloud::Aws | Cloud::Gcp)) if self.has(Family::V6) => false,
            // Admission writes the key into new shoots. Where it is still missing, the controllers read it as on.
            _ if self.exported => true,
            (None, Some(Cloud::OpenStack)) => matches!(cni, Some("calico" | "cilium") | None),
            (None, cloud) => cloud.is_none(),
        }
    }
}

fn topology(metadata: &Field, spec: &Field) -> Topology {
    // The spellings are those of Go's `strconv.ParseBool`. Gardener passes over any other.
    match metadata.get("annotations").key(HA_ANNOTATION).value().as_deref() {
        Some("1" | "t" | "T" | "true" | "TRUE" | "True") => Topology::Ha,
        Some("0" | "f" | "F" | "false" | "FALSE" | "False") => Topology::NonHa,
        _ if spec.get("controlPlane.highAvailability").is_set() => Topology::Ha,
        _ => Topology::NonHa,
    }
}

fn ranges(spec: &Field, status: &Field, networks: Option<&Networks>) -> Vec<Range> {
    let mut ranges = Vec::new();
    for purpose in Purpose::ALL {
        let written =
            spec.get(purpose.name()).cidr(Severity::Error).map(|cidr| Range::new(purpose, Origin::Spec, cidr));
        let configured = networks.iter().flat_map(|networks| &networks.ranges).filter(|range| range.purpose == purpose);
        ranges.extend(written.into_iter().chain(configured.cloned()));
        let known: HashSet<_> = ranges.iter().filter(|range| range.purpose == purpose).map(|range| range.net).collect();
        // The status may list one range twice. gardenlet keeps both, and each takes a slot in the pool.
        let reported = status.get(purpose.name()).items().into_iter().filter_map(|item| item.cidr(Severity::Error));
        let added = reported.filter(|cidr| !known.contains(&cidr.value));
        ranges.extend(added.map(|cidr| Range::new(purpose, Origin::Status, cidr)));
    }
    ranges
}
