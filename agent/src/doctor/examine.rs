//! Runs the checks, in the order in which they are reported.

use serde::Serialize;
use twinat_netlink::route::Rtnl;

use super::check::{Check, Findings, Grade, with_table};
use super::context::{Context, Request};
use super::foreign::Firewalls;
use super::target::Trace;
use super::{agent, devices, host, routes, rules, samples, target, vpn2};
use crate::dataplane::routes::ROUTE_PROTOCOL;
use crate::dataplane::{Error, TableClient};

/// The JSON of `twinat doctor`.
#[derive(Debug, Serialize)]
pub struct Report {
    pub checks: Vec<Check>,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<Trace>,
}

/// Examines the calling thread's network namespace.
pub fn examine(request: &Request<'_>) -> Result<Report, Error> {
    // The first request shows whether netfilter can be used at all.
    let mut table = TableClient::open().and_then(|mut table| table.exists().map(|_| table));
    let mut checks = vec![
        agent::agent(request).named("agent"),
        agent::settings(request).named("settings"),
        host::capabilities(table.as_ref().err(), request.intent).named("capabilities"),
        host::kernel(&mut table, request.intent).named("kernel"),
    ];
    let conntrack = with_table(&mut table, |_| host::conntrack()).named("conntrack");
    let Some(intent) = request.intent else {
        checks.push(conntrack);
        checks.extend(request.target.map(|_| Findings::skipped("there are no settings").named("target")));
        return Ok(Report { checks, target: None });
    };

    let mut rtnl = Rtnl::open(ROUTE_PROTOCOL)?;
    let network = rtnl.network()?;
    let context = Context::new(intent, &network, request.essential);
    let samples = samples::connections(&context, &mut rtnl, request.target.map(|(target, _)| target));
    let firewalls = table.as_mut().ok().map(|table| Firewalls::read(table.nftables()));
    let with_firewalls = |check: &dyn Fn(&Firewalls) -> Findings| {
        firewalls.as_ref().map_or_else(Findings::netfilter_is_unreadable, check)
    };
    checks.extend([
        with_table(&mut table, |table| rules::rules(&context.host, table)).named("rules"),
        routes::routes(&context, &mut rtnl).named("routes"),
        devices::tunnel(&context).named("tunnel"),
        devices::mtu(&context).named("mtu"),
        devices::forwarding(&context, &samples).named("forwarding"),
        devices::rp_filter(&context, &mut rtnl).named("rp-filter"),
        with_firewalls(&|firewalls| firewalls.drops(&context, &samples)).named("firewall"),
        with_firewalls(&|firewalls| firewalls.nat(&context, &samples)).named("foreign-nat"),
        with_firewalls(&|firewalls| vpn2::vpn2(&context, firewalls)).named("vpn2"),
        routes::pools(&context).named("pools"),
        routes::caller_address(&context).named(&format!("{}-address", context.callers())),
        conntrack,
    ]);
    for (site, peer) in intent.peers() {
        checks.push(agent::peer(request.status.ok(), intent, site, peer).named("peer"));
        if !peer.paths().is_empty() {
            checks.push(agent::paths(request.status.ok(), site).named("paths"));
        }
    }

    let mut trace = None;
    if let Some((address, timeout)) = request.target {
        let findings = with_table(&mut table, |table| {
            let (traced, findings) = target::follow(&context, table, &mut rtnl, address, timeout)?;
            trace = Some(traced);
            Ok(findings)
        });
        checks.push(findings.named("target"));
    }
    Ok(Report { checks, target: trace })
}

impl Report {
    pub fn count(&self, grade: Grade) -> usize {
        self.checks.iter().filter(|check| check.status == grade).count()
    }
}
