//! The input of an address plan, taken from a shoot and its seed.

use nat_core::{Compat, Request, Side};

use crate::cidr::{ClusterRange, Purpose};
use crate::landscape::Landscape;
use crate::manifest::{Seed, Shoot, ShootRole};
use crate::rule::Rule;
use crate::wording::{count, some_of};

pub struct PlanRequest {
    pub request: Request,
    /// Why a cluster's own plan may differ from this one.
    pub warnings: Vec<String>,
}

/// The request that Gardener's VPN would work from. `shoot` is `NAME` or `NAMESPACE/NAME`, and is needed only if
/// the manifests hold several. The error has one line for each fault.
pub fn plan_request(landscape: &Landscape, shoot: Option<&str>) -> Result<PlanRequest, Vec<String>> {
    let unreadable: Vec<_> = landscape.unreadable().map(|fault| landscape.describe(fault)).collect();
    if !unreadable.is_empty() {
        return Err(unreadable);
    }
    let shoot = choose_shoot(landscape, shoot).map_err(|fault| vec![fault])?;
    let seed = seed_for(landscape, shoot).map_err(|cause| vec![format!("shoot {} {cause}", shoot.id)])?;
    let faults = lost_ranges(landscape, shoot, seed);
    if !faults.is_empty() {
        return Err(faults);
    }
    if seed.range(Purpose::Pods).is_none() {
        let position = landscape.position(&seed.name_location);
        return Err(vec![format!("{position}: seed {} has no pod range", seed.id)]);
    }
    Ok(PlanRequest { request: request(shoot, seed, shoot.vpn_ranges()), warnings: warnings(landscape, shoot) })
}

fn warnings(landscape: &Landscape, shoot: &Shoot) -> Vec<String> {
    let partial = landscape.faults.iter().filter(|fault| fault.rule == Rule::KustomizePartial);
    let is_open = |&purpose: &Purpose| shoot.vpn_ranges().all(|range| range.purpose != purpose);
    let open = [Purpose::Pods, Purpose::Services].into_iter().filter(is_open);
    let open = open.map(|purpose| format!("the manifests give shoot {} no range for its {}", shoot.id, purpose.name()));
    partial.map(|fault| landscape.describe(fault)).chain(open).collect()
}

/// The request for some of a shoot's ranges against all of its seed's.
pub(crate) fn request<'r>(shoot: &Shoot, seed: &Seed, ranges: impl Iterator<Item = &'r ClusterRange>) -> Request {
    let mut request = Request::default();
    request.ranges.extend(seed.ranges.iter().map(|range| range.for_request(Side::Seed)));
    request.ranges.extend(ranges.map(|range| range.for_request(Side::Shoot)));
    request.topology = shoot.topology;
    request.compat = Compat::Vpn2;
    request
}

/// The faults because of which a range that the manifests give would silently be missing from the plan.
fn lost_ranges(landscape: &Landscape, shoot: &Shoot, seed: &Seed) -> Vec<String> {
    let unparsed = landscape.faults.iter().filter(|fault| {
        matches!(fault.rule, Rule::FieldType | Rule::CidrInvalid | Rule::IpFamilies)
            && (fault.objects.contains(&shoot.id) || fault.objects.contains(&seed.id))
    });
    let mut faults: Vec<_> = unparsed.map(|fault| landscape.describe(fault)).collect();
    for range in Purpose::ALL.into_iter().filter_map(|purpose| shoot.spec_range(purpose)) {
        if !shoot.families.value.is_empty() && !shoot.has_family(range.family()) {
            let position = landscape.position(&range.location);
            let family = range.family().name();
            faults.push(format!("{position}: {range} is {family}, which the shoot's ipFamilies do not list"));
        }
    }
    faults
}

fn choose_shoot<'l>(landscape: &'l Landscape, name: Option<&str>) -> Result<&'l Shoot, String> {
    let is_named = |shoot: &&Shoot| name.is_none_or(|name| name == shoot.id.as_str() || name == shoot.id.name());
    let matches: Vec<_> = landscape.shoots.iter().filter(is_named).collect();
    match (&matches[..], name) {
        ([shoot], _) => Ok(shoot),
        ([], Some(name)) if !landscape.shoots.is_empty() => {
            let known = some_of(landscape.shoots.iter().map(|shoot| shoot.id.as_str()));
            Err(format!("no shoot is named `{name}`; the manifests hold {known}"))
        }
        ([], _) => Err(format!("no Shoot found in {}", count(landscape.counts().files, "file"))),
        ([first, rest @ ..], _) if rest.iter().all(|shoot| shoot.id == first.id) => {
            let positions = some_of(matches.iter().map(|shoot| landscape.position(&shoot.name_location)));
            Err(format!("shoot {} is defined more than once, at {positions}; give only one of them", first.id))
        }
        _ => {
            let known = some_of(matches.iter().map(|shoot| shoot.id.as_str()));
            Err(format!("several shoots match: {known}; choose one with --shoot NAMESPACE/NAME"))
        }
    }
}

/// The seed at the other end of the shoot's VPN. The error continues a sentence that starts with the shoot's name.
fn seed_for<'l>(landscape: &'l Landscape, shoot: &Shoot) -> Result<&'l Seed, String> {
    match shoot.role {
        ShootRole::Workerless => return Err("is workerless, so it has no VPN".into()),
        ShootRole::SelfHosted => return Err("is self-hosted, so it has no VPN".into()),
        ShootRole::Hosted => {}
    }
    let seed = landscape.seed_of(shoot).ok_or_else(|| why_no_seed(landscape, shoot))?;
    if let Some(other) = landscape.seeds.iter().find(|other| contradict(seed, other)) {
        let [first, second] = [seed, other].map(|seed| landscape.position(&seed.name_location));
        let id = &seed.id;
        return Err(format!("runs on seed {id}, which {first} and {second} define differently; give only one of them"));
    }
    Ok(seed)
}

fn why_no_seed(landscape: &Landscape, shoot: &Shoot) -> String {
    if let Some(name) = &shoot.seed_name {
        format!("runs on seed {}, which is not in the manifests; add it", name.value)
    } else if landscape.seed_names().len() > 1 {
        format!("names none of the seeds {}; set spec.seedName, or give one seed", some_of(landscape.seed_names()))
    } else {
        "has no seed in the manifests; add a Seed, Gardenlet or ManagedSeed".into()
    }
}

/// Whether two objects of one kind and name give different ranges.
fn contradict(a: &Seed, b: &Seed) -> bool {
    let ranges = |seed: &Seed| Purpose::ALL.map(|purpose| seed.range(purpose).map(|range| range.net));
    let defaults = |seed: &Seed| seed.shoot_defaults.iter().map(|range| (range.purpose, range.net)).collect::<Vec<_>>();
    a.id == b.id && a.kind == b.kind && (ranges(a) != ranges(b) || defaults(a) != defaults(b))
}
