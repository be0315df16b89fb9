//! `doctor --target`: how far one connection or one ping of this gateway gets.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use nat_core::SiteId;
use twinat_netlink::route::{Link, Query};

use super::gateway::{Gateway, SiteHost};
use super::{firewall, passages, routes};
use crate::dataplane::Error;
use crate::dataplane::firewall::Firewalls;
use crate::doctor::check::{Findings, Grade};
use crate::doctor::context::Target;
use crate::doctor::dial::{DialResult, Dialer};
use crate::doctor::target::{Diagnosis, Hop, Journey, Outcome, conclude, trace};
use crate::doctor::trace::Loss;
use crate::text::{escape, few};

/// What is known before anything is dialled.
pub struct Attempt<'a> {
    pub gateway: &'a Gateway<'a>,
    pub firewalls: &'a Firewalls,
    pub has_rules: bool,
    pub refused: &'a [Ipv4Net],
    /// The sites that have just answered doctor's probes.
    pub heard: &'a BTreeSet<SiteId>,
}

type Report = (Option<Journey>, Findings);

impl<'a> Attempt<'a> {
    /// `target` has an address of the tunnel. A host of this site is dialled by its real one.
    pub fn run(&self, target: Target) -> Report {
        let tried = match self.gateway.locate(target.address) {
            None => return report(self.unknown(target), Vec::new()),
            Some(callee) if callee.id == self.gateway.id => self.dial_own_host(callee, target),
            Some(callee) => match self.way_out(callee, target) {
                Ok((caller, tunnel)) => self.dial_far_host(caller, callee, tunnel, target),
                Err(diagnosis) => return self.not_dialled(diagnosis),
            },
        };
        tried.unwrap_or_else(|findings| (None, findings))
    }

    fn unknown(&self, target: Target) -> Diagnosis {
        let holders = self.gateway.plan.sites().iter().filter(|site| site.to_tunnel(target.address).is_some());
        let holders: Vec<_> = holders.map(|site| &site.name).collect();
        let (cause, remedy) = match holders.iter().find(|&&name| *name != self.gateway.site.name).or(holders.first()) {
            Some(name) => (
                format!("is a real address at {}, and does not say which site is meant", few(&holders)),
                format!("name the site, as in `twinat doctor --target {name}:{target}`"),
            ),
            None => (
                "is no site's alias or address".into(),
                "give SITE:ADDRESS, or an alias that `twinat plan --config FILE` lists".into(),
            ),
        };
        Diagnosis::new(Outcome::NotTranslated, format!("not translated: {} {cause}", target.address), remedy)
    }

    /// With `--from` the question is about that host, and it is no fault if the gateway itself may not dial.
    fn not_dialled(&self, diagnosis: Diagnosis) -> Report {
        if diagnosis.outcome == Outcome::NotAllowed && self.gateway.context.request.from.is_some() {
            let mut findings = Findings::default();
            findings.warn(diagnosis.detail, diagnosis.remedies.concat());
            return (Some(Journey { outcome: diagnosis.outcome, hops: Vec::new() }), findings);
        }
        report(diagnosis, Vec::new())
    }

    /// The gateway as a caller, and the device that it would send into. The error says why it must not try.
    fn way_out(&self, callee: SiteHost<'a>, target: Target) -> Result<(SiteHost<'a>, &'a Link), Diagnosis> {
        let Attempt { gateway, .. } = *self;
        let name = &callee.site.name;
        let stop = |outcome, detail: String, remedy: &str| Err(Diagnosis::new(outcome, detail, remedy));
        if !self.has_rules {
            return stop(
                Outcome::NotTranslated,
                "not translated: twinat's rules are not as they should be".into(),
                "see the check rules",
            );
        }
        let Some(tunnel) = gateway.tunnel_to(callee.id) else {
            return stop(Outcome::NoRoute, format!("no route: no device leads to {name}"), "see the check tunnel");
        };
        if let Some(fault) = routes::judge(gateway, None, callee) {
            return stop(Outcome::NoRoute, format!("no route: {}", fault.detail), &fault.remedy);
        }
        if gateway.context.is_own(target.address) {
            return stop(
                Outcome::NoRoute,
                format!("no route: {} is an address of this host", target.address),
                "see the check aliases",
            );
        }
        let source = gateway.context.look_up(&Query::to(target.address)).ok().and_then(|lookup| lookup.source);
        let Some(caller) = source.and_then(|source| gateway.host(source)).filter(|host| host.id == gateway.id) else {
            let source = source.map_or("no address".into(), |source: IpAddr| source.to_string());
            let detail = format!(
                "dropped here: this host would send from {source}, outside the networks of {}",
                gateway.site.name
            );
            return stop(Outcome::Dropped, detail, "see the checks own-address and routes");
        };
        if let Some(rule) = gateway.missing_rule(caller, callee, target.port) {
            let detail = format!(
                "not allowed: no rule of `allow` lets this gateway, {caller}, dial {name}:{}",
                target.at(callee.real)
            );
            return stop(Outcome::NotAllowed, detail, &rule);
        }
        if self.refused.iter().any(|&net| IpNet::V4(net).contains(&target.address)) {
            return stop(
                Outcome::Dropped,
                format!("dropped here: {name} maps {} differently", target.address),
                "see the check sites",
            );
        }
        Ok((caller, tunnel))
    }

    fn dial_own_host(&self, callee: SiteHost<'_>, target: Target) -> Result<Report, Findings> {
        let real = target.at(callee.real);
        let dial = self.dial(real)?;
        let diagnosis = match dial.source {
            Some(_) => self.answer(&dial, callee, real, format!("check that {} is up, and its firewall", callee.real)),
            None => Diagnosis::new(Outcome::NoRoute, format!("no route to {}", callee.real), "see the check routes"),
        };
        Ok(report(diagnosis, vec![Hop { at: "this gateway".into(), source: dial.source, destination: real }]))
    }

    fn dial_far_host(
        &self,
        caller: SiteHost<'a>,
        callee: SiteHost<'a>,
        tunnel: &Link,
        target: Target,
    ) -> Result<Report, Findings> {
        let dial = self.dial(target)?;
        let mut hops = vec![Hop { at: "this gateway".into(), source: dial.source, destination: target }];
        if let Some(mut diagnosis) = self.stopped_here(&dial, target) {
            let passage = passages::requested(self.gateway, caller, callee, target.port);
            let faults = firewall::faults(self.gateway, self.firewalls, passage.as_slice());
            let culprits: Vec<_> =
                faults.drops.into_iter().chain(faults.nat).filter(|fault| fault.grade == Grade::Fail).collect();
            if !culprits.is_empty() {
                diagnosis.remedies = culprits.into_iter().map(|culprit| culprit.remedy).collect();
            }
            return Ok(report(diagnosis, hops));
        }
        let (real, site) = (target.at(callee.real), callee.site);
        let source = dial.flow.map(|flow| Target::from(flow.reply.destination));
        hops.push(Hop { at: format!("tunnel {}", escape(&tunnel.name)), source, destination: target });
        hops.push(Hop {
            at: format!("{}, by the plan", site.name),
            source: source.filter(|_| !site.masquerade),
            destination: real,
        });
        Ok(report(self.answer(&dial, callee, real, self.advice(caller, callee, tunnel, real)), hops))
    }

    fn dial(&self, target: Target) -> Result<DialResult, Findings> {
        let dialer = Dialer::open(target, &[]).map_err(|error| {
            let mut findings = Findings::default();
            findings
                .fail(format!("cannot open a socket to {target}: {error}"), "give a TCP port, or run doctor as root");
            findings
        })?;
        dialer.dial(self.gateway.context.request.timeout).map_err(|error| Error::from(error).into())
    }

    /// Why the connection did not enter the tunnel as it should, or its answer did not arrive, if this gateway is the cause.
    fn stopped_here(&self, dial: &DialResult, target: Target) -> Option<Diagnosis> {
        if let Some(actual) = dial.flow.map(|flow| Target::from(flow.reply.source)).filter(|&actual| actual != target) {
            let detail = format!("not translated: it went to {actual}, not to {target}");
            return Some(Diagnosis::new(Outcome::NotTranslated, detail, "see the check foreign-nat"));
        }
        let error = dial.result.as_ref().err()?.kind();
        let how = match target.port.and_then(|_| trace(self.gateway.context, self.firewalls, target)) {
            Some(Loss::Outgoing(place)) => format!("it is stopped {place}"),
            Some(Loss::Incoming(place)) => format!("its answer comes back, and is stopped {place}"),
            // Conntrack keeps a connection only once its first packet has left.
            None if dial.flow.is_none() && matches!(error, ErrorKind::TimedOut | ErrorKind::PermissionDenied) => {
                "its first packet never left".into()
            }
            _ => return None,
        };
        Some(Diagnosis::new(
            Outcome::Dropped,
            format!("dropped here: {how}"),
            "see the checks firewall, foreign-nat and drops",
        ))
    }

    /// What came back to a connection that left this gateway.
    fn answer(&self, dial: &DialResult, callee: SiteHost<'_>, real: Target, advice: String) -> Diagnosis {
        let timeout = self.gateway.context.request.timeout;
        match (dial.result.as_ref().map_err(|error| (error.kind(), error)), real.port) {
            (Ok(()), Some(_)) => {
                Diagnosis::new(Outcome::Connected, format!("connected to {}:{real}", callee.site.name), "")
            }
            (Ok(()), None) => Diagnosis::new(Outcome::Connected, format!("{callee} answers a ping"), ""),
            (Err((ErrorKind::ConnectionRefused, _)), Some(port)) => Diagnosis::new(
                Outcome::Refused,
                format!("refused by the target: the way to {callee} works, but its port {port} is closed"),
                "check the port, and that the service runs",
            ),
            (Err((ErrorKind::TimedOut, _)), _) => {
                Diagnosis::new(Outcome::NoAnswer, format!("sent, but nothing comes back within {timeout:?}"), advice)
            }
            (Err((_, error)), _) => {
                Diagnosis::new(Outcome::Unreachable, format!("sent, but an error comes back: {error}"), advice)
            }
        }
    }

    /// Where to look when the fault lies beyond this gateway.
    fn advice(&self, caller: SiteHost<'_>, callee: SiteHost<'_>, tunnel: &Link, real: Target) -> String {
        let name = &callee.site.name;
        let mut at_the_host = format!("check that {} is up at {name}", callee.real);
        if !callee.site.masquerade {
            at_the_host +=
                &format!(", and routes {} to its gateway (`twinat plan --site {name} -o routes`)", caller.in_tunnel);
        }
        let ask_there = format!("run `twinat doctor --target {name}:{real}` at {name}");
        let vpn = self.gateway.vpn_advice(tunnel, &[callee.id]);
        match callee.site.has_agent {
            true if self.heard.contains(&callee.id) => format!("the tunnel works, so {at_the_host}; then {ask_there}"),
            true => format!("{vpn}; then {ask_there}"),
            false => format!("{vpn}; then {at_the_host}"),
        }
    }
}

fn report(diagnosis: Diagnosis, hops: Vec<Hop>) -> Report {
    let (journey, findings) = conclude(diagnosis, hops);
    (Some(journey), findings)
}
