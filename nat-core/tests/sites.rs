//! The address plan of many sites against a search through all mappings.

mod common;

use std::cmp::Reverse;
use std::net::Ipv4Addr;

use common::{net, probes, random_net};
use fastrand::Rng;
use ipnet::Ipv4Net;
use nat_core::{AddressPlan, Alias, Real, Side, SiteId, SiteMapping, segments};

/// Every site draws up to `most` ranges from one short list, so that sites share ranges, and ranges nest and repeat.
fn random_mappings(rng: &mut Rng, sites: usize, most: usize) -> Vec<SiteMapping> {
    let shared: Vec<_> = (0..2 * most).map(|_| random_net(rng, 16)).collect();
    let mut mappings = Vec::new();
    for site in (0..sites).map(SiteId) {
        for _ in 0..rng.usize(0..=most) {
            let real = shared[rng.usize(..shared.len())];
            let own_slash_16 = (0x4000 + mappings.len() as u32) << 16;
            let alias = net(own_slash_16 | u32::from(rng.u16(..)), real.prefix_len());
            mappings.push(SiteMapping { site, real, alias });
        }
    }
    rng.shuffle(&mut mappings);
    mappings
}

fn moved(address: Ipv4Addr, from: Ipv4Net, to: Ipv4Net) -> Ipv4Addr {
    (to.network().to_bits() + (address.to_bits() - from.network().to_bits())).into()
}

fn mapping(site: usize, real: &str, alias: &str) -> SiteMapping {
    SiteMapping { site: SiteId(site), real: real.parse().unwrap(), alias: alias.parse().unwrap() }
}

fn check_real_addresses(rng: &mut Rng, plan: &AddressPlan, mappings: &[SiteMapping], site: SiteId) {
    let own: Vec<_> = mappings.iter().copied().filter(|mapping| mapping.site == site).collect();
    let runs = segments(&own);
    assert!(runs.iter().all(|run| run.first <= run.last));
    assert!(runs.windows(2).all(|pair| pair[0].last < pair[1].first));
    for range in own.iter().chain(mappings.iter().take(3)).map(|mapping| mapping.real) {
        for address in probes(rng, range) {
            let matches = own.iter().copied().filter(|mapping| mapping.real.contains(&address));
            // Of equal keys, `min_by_key` returns the first.
            let longest = matches.min_by_key(|mapping| Reverse(mapping.real.prefix_len()));
            let alias = longest.map(|mapping| Alias(moved(address, mapping.real, mapping.alias)));
            assert_eq!(plan.to_alias(site, Real(address)), alias, "{address} in {own:?}");
            let run = runs.iter().find(|run| (run.first..=run.last).contains(&Real(address)));
            assert_eq!(run.map(|run| run.mapping), longest, "{address} in {own:?}");
        }
    }
}

fn check_aliases(rng: &mut Rng, plan: &AddressPlan, mappings: &[SiteMapping]) {
    for sample in mappings.iter().take(100) {
        for address in probes(rng, sample.alias) {
            let owner = mappings.iter().copied().find(|mapping| mapping.alias.contains(&address));
            assert_eq!(plan.mapping_of_alias(Alias(address)), owner, "{address}");
            let real = owner.map(|mapping| Real(moved(address, mapping.alias, mapping.real)));
            assert_eq!(plan.to_real(Alias(address)), real, "{address}");
        }
    }
}

#[test]
fn lookups_and_segments_agree_with_the_model_for_few_and_many_sites() {
    for (sites, most, plans) in [(1, 4, 50), (3, 8, 50), (5, 30, 10), (1000, 4, 1)] {
        for seed in 0..plans {
            let rng = &mut Rng::with_seed(seed);
            let mappings = random_mappings(rng, sites, most);
            let plan = AddressPlan::new(&mappings).unwrap();
            // The last of these sites is not in the plan.
            for site in 0..=sites {
                check_real_addresses(rng, &plan, &mappings, SiteId(site));
            }
            check_aliases(rng, &plan, &mappings);
        }
    }
}

#[test]
fn any_site_number_works_at_both_ends_of_the_address_space() {
    let mappings = [mapping(usize::MAX, "128.0.0.0/1", "0.0.0.0/1"), mapping(7, "0.0.0.0/1", "128.0.0.0/1")];
    let (rng, plan) = (&mut Rng::with_seed(0), AddressPlan::new(&mappings).unwrap());
    for site in [0, 7, 8, usize::MAX] {
        check_real_addresses(rng, &plan, &mappings, SiteId(site));
    }
    check_aliases(rng, &plan, &mappings);
}

#[test]
fn a_plan_is_refused_exactly_when_two_aliases_overlap() {
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let aliases: Vec<_> = (0..rng.usize(2..6)).map(|_| random_net(rng, 20)).collect();
        let with_alias = |(site, &alias): (usize, &Ipv4Net)| SiteMapping {
            site: SiteId(site),
            real: net(0xc0a8_0000, alias.prefix_len()),
            alias,
        };
        let mappings: Vec<_> = aliases.iter().enumerate().map(with_alias).collect();
        let overlap = mappings.iter().any(|a| mappings.iter().any(|b| a != b && a.alias.contains(&b.alias)));
        assert_eq!(AddressPlan::new(&mappings).is_err(), overlap, "{aliases:?}");
    }
}

#[test]
fn a_refusal_names_the_mapping_and_the_cause() {
    let valid = mapping(0, "10.0.0.0/16", "100.64.0.0/16");
    for (real, alias, cause) in [
        ("10.0.0.0/24", "100.65.0.0/25", "differ in size"),
        ("10.0.0.1/24", "100.65.0.0/24", "host bits"),
        ("10.0.0.0/24", "100.65.0.1/24", "host bits"),
        ("10.0.0.0/24", "10.0.0.0/24", "the alias equals the range"),
        ("10.0.0.0/24", "100.64.9.0/24", "overlaps that of 10.0.0.0/16=100.64.0.0/16 of site 0"),
    ] {
        let message = AddressPlan::new(&[valid, mapping(4, real, alias)]).unwrap_err().to_string();
        assert!(message.starts_with(&format!("{real}={alias} of site 4: ")) && message.contains(cause), "{message}");
    }
}

#[test]
fn the_seed_is_site_0_and_the_shoot_site_1() {
    assert_eq!([Side::Seed, Side::Shoot].map(SiteId::from), [SiteId(0), SiteId(1)]);
}
