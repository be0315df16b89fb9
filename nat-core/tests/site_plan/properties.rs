use std::collections::BTreeSet;
use std::net::IpAddr;

use fastrand::Rng;
use ipnet::{IpNet, Ipv4Net};
use nat_core::{Alias, Policy, Real, SiteId, SitePlan, SitesRequest};

use crate::model::{self, Host};
use crate::random::{self, DNS};

const TRAFFIC: [(u8, u16); 11] =
    [(6, 50), (6, 52), (6, DNS), (6, 55), (17, 51), (17, DNS), (17, 54), (17, 57), (1, 0), (58, 7), (132, DNS)];

fn plans(seed: u64) -> impl Iterator<Item = (SitesRequest, SitePlan)> {
    let mut rng = Rng::with_seed(seed);
    (0..200).map(move |_| {
        let request = random::valid(&mut rng);
        let plan = SitePlan::new(&request).unwrap_or_else(|faults| panic!("{request:?}: {faults:?}"));
        (request, plan)
    })
}

/// Every pair of hosts of different sites.
fn pairs(request: &SitesRequest) -> Vec<(Host<'_>, Host<'_>)> {
    let hosts = model::hosts(request);
    let all = hosts.iter().flat_map(|&from| hosts.iter().map(move |&to| (from, to)));
    all.filter(|(from, to)| from.site != to.site).collect()
}

#[test]
fn exactly_the_requests_with_a_forbidden_overlap_are_refused() {
    let (mut rng, mut accepted) = (Rng::with_seed(1), 0);
    for _ in 0..3000 {
        let request = random::sites(&mut rng);
        let faulty: BTreeSet<_> =
            model::faulty_sites(&request).iter().map(|site| format!("sites.{site}.networks")).collect();
        let faults = SitePlan::new(&request).err().unwrap_or_default();
        let blamed: BTreeSet<_> = faults.iter().map(|fault| fault.subject.clone()).collect();
        // A range that is wrong in itself is not compared with other sites' ranges.
        let hides_others =
            faults.iter().any(|fault| fault.cause.contains("same site") || fault.cause.contains("equals"));
        assert!(if hides_others { blamed.is_subset(&faulty) } else { blamed == faulty }, "{request:?}: {faults:?}");
        accepted += usize::from(faults.is_empty());
    }
    assert!((300..2700).contains(&accepted), "{accepted}");
}

#[test]
fn every_address_is_located_and_translated_as_the_model_says() {
    for (request, plan) in plans(2) {
        let (hosts, fast) = (model::hosts(&request), plan.address_plan());
        for address in random::addresses() {
            let host = hosts.iter().find(|host| host.in_tunnel == address);
            let found =
                plan.locate(address).map(|(id, network)| (&plan.site(id).name, network.to_real(address).unwrap()));
            assert_eq!(found, host.map(|host| (host.site, host.real)), "{address} in {request:?}");
            for site in plan.sites() {
                let own = hosts.iter().find(|host| *host.site == site.name && host.real == address);
                assert_eq!(site.to_tunnel(address), own.map(|host| host.in_tunnel));
                assert_eq!(site.to_real(address), host.filter(|host| *host.site == site.name).map(|host| host.real));
            }
            if let IpAddr::V4(alias) = address {
                let real = fast.to_real(Alias(alias)).map(|Real(real)| IpAddr::V4(real));
                assert_eq!(real, host.map(|host| host.real).filter(|&real| real != address));
            }
        }
    }
}

#[test]
fn the_policy_allows_what_the_rules_say_and_nothing_else() {
    let mut verdicts = [0; 2];
    for (request, plan) in plans(3) {
        let policy = Policy::new(plan.permits().to_vec());
        for (from, to) in pairs(&request).into_iter().filter(|(from, to)| from.real.is_ipv4() == to.real.is_ipv4()) {
            for (protocol, port) in TRAFFIC {
                let expected = model::allows(&request, from, to, protocol, port);
                let allowed = policy.allows(from.in_tunnel, to.in_tunnel, protocol, port);
                assert_eq!(allowed, expected, "{from:?} to {to:?}, {protocol}/{port}, in {request:?}");
                verdicts[usize::from(allowed)] += 1;
            }
        }
        let member = model::hosts(&request)[0].in_tunnel;
        for stranger in random::addresses().into_iter().filter(|&address| plan.locate(address).is_none()) {
            assert!(!policy.allows(stranger, member, 6, DNS) && !policy.allows(member, stranger, 6, DNS));
        }
    }
    assert!(verdicts.iter().all(|&count| count > 10_000), "{verdicts:?}");
}

#[test]
fn a_permits_ranges_are_sorted_and_disjoint_and_each_lies_in_one_network() {
    for (_, plan) in plans(4) {
        for list in plan.permits().iter().chain(&plan.probe_permits(9)).flat_map(|permit| [&permit.from, &permit.to]) {
            assert!(!list.is_empty() && list.is_sorted_by(|one, next| one.broadcast() < next.network()), "{list:?}");
            assert!(list.iter().all(|range| plan.locate(range.addr()).unwrap().1.in_tunnel().contains(range)));
        }
    }
}

#[test]
fn partners_are_those_that_a_rule_joins_and_only_their_agents_probe_each_other() {
    for (request, plan) in plans(5) {
        let probes = Policy::new(plan.probe_permits(9471));
        for (from, to) in pairs(&request) {
            let [one, other] = [from, to].map(|host| plan.find(host.site.as_str()).unwrap());
            let calls = model::calls(&request, from.site, to.site);
            let are_partners = calls || model::calls(&request, to.site, from.site);
            assert_eq!(
                (plan.callees(one).contains(&other), plan.partners(one).contains(&other)),
                (calls, are_partners)
            );
            assert!(!plan.partners(one).contains(&one));

            let allows = |protocol, port| probes.allows(from.in_tunnel, to.in_tunnel, protocol, port);
            assert_eq!(allows(17, 9471), are_partners && from.is_agent && to.is_probed, "{from:?} {to:?} {request:?}");
            assert!(!allows(17, 9472) && !allows(6, 9471));
        }
    }
}

#[test]
fn a_sites_own_request_names_only_whom_it_talks_with_and_gives_it_the_same_permissions() {
    let mut shrunk = 0;
    for (request, plan) in plans(6) {
        let permits = |plan: &SitePlan| Policy::new(plan.permits().iter().cloned().chain(plan.probe_permits(54)));
        let (whole, pairs) = (permits(&plan), pairs(&request));
        for (id, site) in plan.sites().iter().enumerate().map(|(position, site)| (SiteId(position), site)) {
            let reduced = plan.request_for(id);
            if plan.hub() == Some(id) {
                assert_eq!(reduced, request);
                continue;
            }
            let mut known = plan.partners(id);
            known.extend([id].into_iter().chain(plan.hub()));
            assert!(reduced.sites.keys().eq(known.iter().map(|&id| &plan.site(id).name)), "{reduced:?}");
            if known.len() == 1 {
                continue;
            }
            shrunk += usize::from(known.len() < plan.sites().len());
            let own = permits(&SitePlan::new(&reduced).unwrap());
            for (from, to) in pairs.iter().filter(|(from, to)| [from.site, to.site].contains(&&site.name)) {
                for (protocol, port) in [(6, 52), (17, DNS), (17, 54), (1, 0)] {
                    let [before, after] =
                        [&whole, &own].map(|policy| policy.allows(from.in_tunnel, to.in_tunnel, protocol, port));
                    assert_eq!(before, after, "{from:?} to {to:?} in {request:?}");
                }
            }
        }
    }
    assert!(shrunk > 30, "{shrunk}");
}

#[test]
fn pinning_gives_the_lowest_free_alias_to_each_network_that_needs_one() {
    let (mut rng, mut outcomes) = (Rng::with_seed(7), [0; 2]);
    for _ in 0..1000 {
        let request = random::sites(&mut rng);
        let pool = Ipv4Net::new_assert([10, 0, 0, rng.u8(..64)].into(), rng.u8(25..=29)).trunc();
        let expected = pin_by_trying_every_range(&request, pool);
        let pinned = request.pinned(pool).ok();
        let networks =
            pinned.as_ref().map(|pinned| model::networks(pinned).into_iter().map(|(_, net)| net.alias).collect());
        assert_eq!(networks, expected, "{pool} for {request:?}");
        if let Some(pinned) = &pinned {
            assert_eq!(pinned.pinned(pool).as_ref(), Ok(pinned));
            let faults = SitePlan::new(pinned).err().unwrap_or_default();
            assert!(faults.iter().all(|fault| !fault.remedy.contains("--pin")), "{faults:?}");
        }
        outcomes[usize::from(pinned.is_some())] += usize::from(pinned.as_ref() != Some(&request));
    }
    assert!(outcomes.iter().all(|&count| count > 20), "{outcomes:?}");
}

/// The alias of each network, or `None` if the pool is too small.
fn pin_by_trying_every_range(request: &SitesRequest, pool: Ipv4Net) -> Option<Vec<Option<IpNet>>> {
    let mut networks: Vec<_> = model::networks(request).into_iter().map(|(_, network)| network).collect();
    let mut order: Vec<_> = (0..networks.len()).collect();
    order.sort_by_key(|&position| networks[position].real.prefix_len());
    for position in order {
        let real = networks[position].real;
        let sharers = networks.iter().filter(|other| model::share_an_address(real, other.real)).count();
        if networks[position].alias.is_none() && real.addr().is_ipv4() && sharers > 1 {
            let used: Vec<_> = networks.iter().flat_map(|other| [Some(other.real), other.alias]).flatten().collect();
            let mut candidates = IpNet::V4(pool).subnets(real.prefix_len()).ok()?;
            let free = candidates.find(|&range| !used.iter().any(|&used| model::share_an_address(range, used)))?;
            networks[position].alias = Some(free);
        }
    }
    Some(networks.iter().map(|network| network.alias).collect())
}
