//! The checks at a site's gateway, where connections cross in both directions and `allow` says which.

mod addresses;
mod devices;
mod drops;
mod firewall;
mod gateway;
mod partners;
mod passages;
mod routes;
mod sender;
mod target;

use self::gateway::Gateway;
use super::check::{Check, Findings, with_table};
use super::context::Context;
use super::target::Journey;
use super::{foreign, rules};
use crate::dataplane::firewall::Firewalls;
use crate::dataplane::{Error, TableClient};
use crate::intent::Mutual;

/// Adds the checks in the order in which they are reported. Returns the journey of `--target`.
pub fn examine(
    context: &Context<'_>,
    mutual: &Mutual,
    table: &mut Result<TableClient, Error>,
    firewalls: Option<&Firewalls>,
    checks: &mut Vec<Check>,
) -> Option<Journey> {
    let (gateway, request) = (Gateway::new(context, mutual), context.request);
    let rules = with_table(table, |table| rules::rules(&context.host, table));
    let has_rules = table.is_ok() && !rules.has_failed();
    let recovered = table.as_mut().ok().and_then(|table| table.recover(context.intent).ok());
    let refused = recovered.map(|recovered| recovered.inputs.refused).unwrap_or_default();

    // Without the right rules, a packet to an alias might go anywhere. So none is sent.
    let partners = if has_rules {
        partners::probe(&gateway, &refused)
    } else {
        partners::Probed {
            findings: Findings::skipped("twinat's rules are not as they should be"),
            ..Default::default()
        }
    };
    let target = request.target.map(|given| match firewalls {
        Some(firewalls) => {
            target::Attempt { gateway: &gateway, firewalls, has_rules, refused: &refused, heard: &partners.heard }
                .run(given)
        }
        None => (None, Findings::netfilter_is_unreadable()),
    });

    let passages = passages::of_all_hosts(&gateway);
    let (mut filters, nat) = match firewalls {
        Some(firewalls) => firewall::checks(&gateway, firewalls, &passages),
        None => (Findings::netfilter_is_unreadable(), Findings::netfilter_is_unreadable()),
    };
    let listener = firewalls.zip(request.listen_port);
    filters.extend(listener.into_iter().flat_map(|(all, port)| foreign::loopback_faults(all, context.network, port)));

    checks.extend([
        rules.named("rules"),
        routes::routes(&gateway).named("routes"),
        devices::tunnel(&gateway).named("tunnel"),
        super::devices::mtu(context).named("mtu"),
        devices::forwarding(&gateway).named("forwarding"),
        super::devices::rp_filter(context).named("rp-filter"),
        filters.named("firewall"),
        nat.named("foreign-nat"),
        addresses::aliases(&gateway).named("aliases"),
        addresses::own_address(&gateway).named("own-address"),
        with_table(table, |table| drops::drops(&gateway, table)).named("drops"),
        partners.findings.named("sites"),
    ]);
    checks.extend(request.from.map(|host| sender::from(&gateway, firewalls, host).named("from")));
    let (journey, findings) = target?;
    checks.push(findings.named("target"));
    journey
}
