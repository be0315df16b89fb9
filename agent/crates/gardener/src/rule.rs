//! The catalogue of rules. People put these names in scripts, so they never change.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Note,
    Warning,
    Error,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Severity::Note => "note",
            Severity::Warning => "warning",
            Severity::Error => "error",
        }
    }
}

macro_rules! rules {
    ($($rule:ident $name:literal $severity:ident $summary:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Rule {
            $(#[doc = $summary] $rule,)*
        }

        impl Rule {
            pub const ALL: &[Rule] = &[$(Rule::$rule,)*];

            pub fn name(self) -> &'static str {
                match self { $(Rule::$rule => $name,)* }
            }

            /// The usual severity. A finding can be milder if the manifests do not prove the problem.
            pub fn severity(self) -> Severity {
                match self { $(Rule::$rule => Severity::$severity,)* }
            }

            pub fn summary(self) -> &'static str {
                match self { $(Rule::$rule => $summary,)* }
            }
        }
    };
}

rules! {
    Unreadable "unreadable" Error "A file or an object cannot be read",
    FieldType "field-type" Error "A field holds the wrong type of value",
    FieldMisspelt "field-misspelt" Warning "A key is one letter away from a networking field",
    DuplicateObject "duplicate-object" Warning "A shoot or seed is defined twice",
    KustomizePartial "kustomize-partial" Warning "A part of a kustomization is not applied",
    CidrInvalid "cidr-invalid" Error "A range does not parse",
    CidrHostBits "cidr-host-bits" Error "A range is not canonical",
    IpFamilies "ip-families" Error "The list of IP families is invalid",
    CidrFamily "cidr-family" Error "A range is not of the cluster's IP family",
    RangeMissing "range-missing" Warning "A required range is not set",
    RangeCount "range-count" Error "A shoot has two pod or service ranges of one family",
    RangeOverlap "range-overlap" Error "Pods, services and nodes of one cluster overlap",
    RangeReserved "range-reserved" Error "A range touches reserved addresses",
    PoolFit "pool-fit" Error "A class of ranges does not fit its pool of aliases",
    ServicesSize "services-size" Error "A service range is too small or too large",
    NodeMask "node-mask" Error "A node mask size is out of bounds, or too small for maxPods",
    PodsSize "pods-size" Error "The pod range is smaller than one node's share",
    PodsCapacity "pods-capacity" Warning "The pod range holds fewer nodes than the workers may grow to",
    WorkersOutsideNodes "workers-outside-nodes" Error "A worker subnet lies outside the node range",
    WorkerlessField "workerless-field" Error "A shoot without workers sets a field that needs them",
    OverlayUnsupported "overlay-unsupported" Error "The overlay is on where the provider cannot have it",
    FamilyUnsupported "family-unsupported" Error "The provider does not take the shoot's IP families",
    NetworkMissing "network-missing" Error "A network field that the provider requires is not set",
    NetworkConflict "network-conflict" Error "A provider's network fields rule each other out",
    NetworkValue "network-value" Error "A provider's network field holds a value that it refuses",
    NetworkOverlap "network-overlap" Error "A cloud network or subnet overlaps a range that it must avoid",
    NetworkContains "network-contains" Error "The nodes or a subnet lie outside their cloud network",
    SeedMissing "seed-missing" Warning "The seed that a shoot names is not in the input",
    SeedUnassigned "seed-unassigned" Note "A shoot names no seed, and several are given",
    SeedNoneFits "seed-none-fits" Warning "A shoot names no seed, and its ranges suit none that is given",
    SeedOverlapIpv6 "seed-overlap-ipv6" Error "An IPv6 range of a shoot overlaps its seed",
    SeedOverlapIpv4 "seed-overlap-ipv4" Note "IPv4 ranges of a shoot overlap its seed, and double NAT applies",
    SeedOverlapUntranslated "seed-overlap-untranslated" Warning "An HA shoot overlaps only its seed's services or nodes",
    ManagedSeedMismatch "managed-seed-mismatch" Error "A ManagedSeed's range differs from its shoot's",
    ByoRequires "byo-requires" Error "A bring-your-own field lacks a field that it needs",
    ByoExcludes "byo-excludes" Error "A bring-your-own field is set with one that it rules out",
    ByoName "byo-name" Error "A bring-your-own id or name is malformed",
    ByoDualStack "byo-dual-stack" Error "Bring-your-own fields do not match the shoot's IP families",
    SharedPods "shared-pods" Error "Shoots on one network have overlapping pod ranges",
    SharedServices "shared-services" Warning "Shoots on one network have overlapping service ranges",
    SharedNodes "shared-nodes" Warning "Shoots on one network have overlapping node ranges",
    SharedPodsNodes "shared-pods-nodes" Warning "One shoot's pods overlap another's nodes on one network",
    Immutable "immutable" Error "A field differs from --previous, and cannot change",
    SubnetNodes "subnet-nodes" Error "A subnet from --subnet and the node range do not nest as they must",
    SubnetOverlap "subnet-overlap" Error "A subnet from --subnet overlaps pods or services",
    SubnetPodRange "subnet-pod-range" Error "A GCP secondary range from --subnet differs from the pod range",
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(name: &str) -> Result<Rule, String> {
        let closest = Rule::ALL.iter().min_by_key(|rule| strsim::osa_distance(rule.name(), name));
        match closest {
            Some(&rule) if rule.name() == name => Ok(rule),
            Some(rule) if strsim::osa_distance(rule.name(), name) <= 3 => {
                Err(format!("there is no such rule; did you mean `{}`?", rule.name()))
            }
            _ => Err("there is no such rule; `twinat check --list-rules` shows them all".into()),
        }
    }
}
