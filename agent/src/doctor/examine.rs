//! Runs the checks, in the order in which they are reported.

use serde::Serialize;
use twinat_netlink::route::Rtnl;

use super::check::{Check, Findings, Grade, with_table};
use super::context::{Context, Request};
use super::evidence::{Evidence, destinations_in_use};
use super::samples::{Dialler, Purpose};
use super::target::{Journey, NotTried};
use super::{
    agent, canary, devices, drops, foreign, host, lookups, routes, rules, samples, sender, sites, target, vpn2,
};
use crate::dataplane::firewall::Firewalls;
use crate::dataplane::routes::ROUTE_PROTOCOL;
use crate::dataplane::{Error, TableClient};

/// The JSON of `twinat doctor`.
#[derive(Debug, Serialize)]
pub struct Report {
    pub checks: Vec<Check>,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<Journey>,
}

/// Examines the calling thread's network namespace.
pub fn examine(request: &Request<'_>) -> Result<Report, Error> {
    // The first request shows whether netfilter can be used at all.
    let mut table = TableClient::open().and_then(|mut table| table.exists().map(|_| table));
    let checks = vec![
        agent::agent(request).named("agent"),
        agent::settings(request).named("settings"),
        host::capabilities(table.as_ref().err(), request.intent).named("capabilities"),
        host::kernel(&mut table, request.intent).named("kernel"),
        with_table(&mut table, |_| host::conntrack()).named("conntrack"),
    ];
    let mut report = Report { checks, target: None };

    let mut rtnl = Rtnl::open(ROUTE_PROTOCOL)?;
    let (network, policy) = (rtnl.network()?, rtnl.policy()?);
    let firewalls = table.as_mut().ok().map(|table| Firewalls::read(table.nftables()));
    match request.intent {
        Some(intent) => {
            let context = Context::new(request, intent, &network, policy, rtnl);
            match intent.mutual() {
                Some(mutual) => {
                    report.target =
                        sites::examine(&context, mutual, &mut table, firewalls.as_ref(), &mut report.checks);
                }
                None => examine_path(&context, &mut table, firewalls.as_ref(), &mut report),
            }
        }
        None => {
            // A firewall on loopback may be the very reason that the agent's settings are unknown.
            let mut findings = Findings::default();
            let faults =
                firewalls.zip(request.listen_port).map(|(all, port)| foreign::loopback_faults(&all, &network, port));
            findings.extend(faults.into_iter().flatten());
            report.checks.extend(Some(findings.named("firewall")).filter(|check| check.status != Grade::Ok));
            let asked = [request.from.map(|_| "from"), request.target.map(|_| "target")].into_iter().flatten();
            report.checks.extend(asked.map(|name| Findings::skipped("there are no settings").named(name)));
        }
    }
    Ok(report)
}

fn examine_path(
    context: &Context<'_>,
    table: &mut Result<TableClient, Error>,
    firewalls: Option<&Firewalls>,
    report: &mut Report,
) {
    let Context { request, intent, .. } = *context;
    // What real packets show is gathered first, because the other checks are judged by it.
    let rules = with_table(table, |table| rules::rules(&context.host, table));
    let recovered = table.as_mut().ok().and_then(|table| table.recover(intent).ok());
    let refused = recovered.map(|recovered| recovered.inputs.refused).unwrap_or_default();
    let mut evidence = Evidence { in_use: destinations_in_use(context), ..Evidence::default() };
    let mut peer_checks = Vec::new();
    for (site, peer) in intent.peers() {
        let (firewalls, tested) = (firewalls.filter(|_| !rules.has_failed()), evidence.canaries.len());
        let canary =
            firewalls.and_then(|firewalls| canary::canary(context, firewalls, (site, peer), &refused, &mut evidence));
        let status = request.status.ok();
        peer_checks.push(agent::peer(status, intent, (site, peer), evidence.canaries.len() > tested).named("peer"));
        peer_checks.extend((!peer.paths().is_empty()).then(|| agent::paths(status, site).named("paths")));
        peer_checks.extend(canary.map(|findings| findings.named("canary")));
    }
    let attempt = request.target.map(|given| match (table.as_mut(), firewalls) {
        (Ok(table), Some(firewalls)) => target::attempt(context, table, firewalls, given, &refused),
        _ => Err(NotTried { journey: None, findings: Findings::netfilter_is_unreadable() }.into()),
    });
    evidence.has_reached_target = matches!(&attempt, Some(Ok(attempt)) if attempt.has_connected());

    let samples = samples::connections(context, &evidence.in_use);
    let routing = lookups::obstacles(context, firewalls);
    let forwarding = devices::forwarding_faults(context, &samples);
    let foreign =
        firewalls.map(|firewalls| foreign::obstacles(context, firewalls, &samples, &evidence)).unwrap_or_default();
    let with_firewalls =
        |check: &dyn Fn(&Firewalls) -> Findings| firewalls.map_or_else(Findings::netfilter_is_unreadable, check);
    let firewall = with_firewalls(&|firewalls| {
        let mut findings = foreign::report(firewalls, &foreign.filters, "drops the tunnel's connections");
        findings.extend(foreign::canary_faults(context, firewalls));
        findings.extend(
            request.listen_port.into_iter().flat_map(|port| foreign::loopback_faults(firewalls, context.network, port)),
        );
        findings
    });
    let nat =
        with_firewalls(&|all| foreign::report(all, &foreign.nat, "takes the tunnel's connections before twinat's NAT"));
    report.checks.extend([
        rules.named("rules"),
        routes::routes(context, &routing).named("routes"),
        devices::tunnel(context).named("tunnel"),
        devices::mtu(context).named("mtu"),
        devices::forwarding(context, &forwarding).named("forwarding"),
        devices::rp_filter(context).named("rp-filter"),
        firewall.named("firewall"),
        nat.named("foreign-nat"),
        with_firewalls(&|firewalls| vpn2::vpn2(context, firewalls)).named("vpn2"),
        routes::pools(context).named("pools"),
        routes::caller_address(context).named(&format!("{}-address", context.callers())),
        with_table(table, |table| drops::drops(context, table)).named("drops"),
    ]);
    report.checks.extend(peer_checks);

    let obstacles = || routing.iter().chain(&foreign.nat).chain(&foreign.filters);
    if let Some(host) = request.from {
        let in_its_way = obstacles().filter(|found| matches!(found.sample.dialler, Dialler::Forwarded | Dialler::Peer));
        let faults = forwarding.iter().chain(in_its_way.map(|found| &found.fault));
        report.checks.push(sender::from(context, host, faults).named("from"));
    }
    if let Some(attempt) = attempt {
        let in_its_way = obstacles().filter(|found| {
            let is_doctors = matches!(found.sample.dialler, Dialler::Proxy | Dialler::Process);
            is_doctors && found.sample.purpose == Purpose::Requested && found.fault.grade == Grade::Fail
        });
        let culprits: Vec<_> = in_its_way.map(|found| &found.fault).collect();
        let (journey, findings) = match attempt {
            Ok(attempt) => {
                let (journey, findings) = attempt.report(&culprits, &evidence);
                (Some(journey), findings)
            }
            Err(not_tried) => (not_tried.journey, not_tried.findings),
        };
        report.checks.push(findings.named("target"));
        report.target = journey;
    }
}

impl Report {
    pub fn count(&self, grade: Grade) -> usize {
        self.checks.iter().filter(|check| check.status == grade).count()
    }
}
