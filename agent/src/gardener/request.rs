//! The settings of a plan, taken from a shoot and its seed.

use std::path::PathBuf;

use nat_core::{Compat, Request, Side};

use super::cidr::{Purpose, Range};
use super::landscape::{count, some_of};
use super::manifest::{Role, Seed, Shoot};
use super::{Landscape, Rule};
use crate::input::BadInput;

/// The request that Gardener's VPN would work from. `shoot` is `NAME` or `NAMESPACE/NAME`, and is needed only if
/// the manifests hold several.
pub fn request_from(paths: &[PathBuf], shoot: Option<&str>) -> Result<Request, BadInput> {
    let landscape = Landscape::load(paths);
    refuse(landscape.unreadable())?;
    let shoot = choose(&landscape, shoot)?;
    let seed = seed_for(&landscape, shoot)?;

    // A value that could not be read would silently be missing from the plan.
    let lost = landscape.faults.iter().filter(|fault| {
        matches!(fault.rule, Rule::FieldType | Rule::CidrInvalid | Rule::IpFamilies)
            && (fault.objects.contains(&shoot.id) || fault.objects.contains(&seed.id))
    });
    let mut faults: Vec<_> = lost.map(|fault| landscape.describe(fault)).collect();
    let strays = Purpose::ALL.into_iter().filter_map(|purpose| shoot.spec(purpose));
    for range in strays.filter(|range| !shoot.families.value.is_empty() && !shoot.has(range.family())) {
        let (position, family) = (landscape.position(&range.place), range.family().name());
        faults.push(format!("{position}: {range} is {family}, which the shoot's ipFamilies do not list"));
    }
    refuse(faults)?;
    if seed.range(Purpose::Pods).is_none() {
        let position = landscape.position(&seed.name_place);
        return Err(BadInput::new(format!("{position}: seed {} has no pod range", seed.id)));
    }
    Ok(request(shoot, seed, shoot.vpn_ranges()))
}

/// The request for some of a shoot's ranges against all of its seed's.
pub(super) fn request<'r>(shoot: &Shoot, seed: &Seed, ranges: impl Iterator<Item = &'r Range>) -> Request {
    let mut request = Request::default();
    request.ranges.extend(seed.ranges.iter().map(|range| range.for_request(Side::Seed)));
    request.ranges.extend(ranges.map(|range| range.for_request(Side::Shoot)));
    request.topology = shoot.topology;
    request.compat = Compat::Vpn2;
    request
}

fn refuse(faults: Vec<String>) -> Result<(), BadInput> {
    if faults.is_empty() { Ok(()) } else { Err(BadInput(faults)) }
}

fn choose<'l>(landscape: &'l Landscape, name: Option<&str>) -> Result<&'l Shoot, BadInput> {
    let named = |shoot: &&Shoot| name.is_none_or(|name| name == shoot.id.as_str() || name == shoot.id.name());
    let matches: Vec<_> = landscape.shoots.iter().filter(named).collect();
    Err(BadInput::new(match (&matches[..], name) {
        ([shoot], _) => return Ok(shoot),
        ([], Some(name)) if !landscape.shoots.is_empty() => {
            let known = some_of(landscape.shoots.iter().map(|shoot| shoot.id.as_str()));
            format!("no shoot is named `{name}`; the manifests hold {known}")
        }
        ([], _) => format!("no Shoot found in {}", count(landscape.files.len(), "file")),
        ([first, rest @ ..], _) if rest.iter().all(|shoot| shoot.id == first.id) => {
            let places = some_of(matches.iter().map(|shoot| landscape.position(&shoot.name_place)));
            format!("shoot {} is defined more than once, at {places}; give only one of them", first.id)
        }
        _ => {
            let known = some_of(matches.iter().map(|shoot| shoot.id.as_str()));
            format!("several shoots match: {known}; choose one with --shoot NAMESPACE/NAME")
        }
    }))
}

fn seed_for<'l>(landscape: &'l Landscape, shoot: &Shoot) -> Result<&'l Seed, BadInput> {
    let cause = match (shoot.role, landscape.seed_of(shoot), &shoot.seed_name) {
        (Role::Workerless, ..) => "is workerless, so it has no VPN".into(),
        (Role::SelfHosted, ..) => "is self-hosted, so it has no VPN".into(),
        (_, Some(seed), _) => {
            let rival = |other: &&Seed| {
                let differs = |purpose| other.range(purpose).map(|r| r.net) != seed.range(purpose).map(|r| r.net);
                let defaults = |seed: &Seed| seed.shoot_defaults.iter().map(|r| (r.purpose, r.net)).collect::<Vec<_>>();
                (&other.id, other.kind) == (&seed.id, seed.kind)
                    && (Purpose::ALL.into_iter().any(differs) || defaults(other) != defaults(seed))
            };
            let Some(other) = landscape.seeds.iter().find(rival) else { return Ok(seed) };
            let [first, second] = [seed, other].map(|seed| landscape.position(&seed.name_place));
            format!("runs on seed {}, which {first} and {second} define differently; give only one of them", seed.id)
        }
        (_, None, Some(name)) => format!("runs on seed {}, which is not in the manifests; add it", name.value),
        _ if landscape.seed_names().len() > 1 => {
            format!("names none of the seeds {}; set spec.seedName, or give one seed", some_of(landscape.seed_names()))
        }
        _ => "has no seed in the manifests; add a Seed, Gardenlet or ManagedSeed".into(),
    };
    Err(BadInput::new(format!("shoot {} {cause}", shoot.id)))
}
