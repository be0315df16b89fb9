//! `doctor --target`: how far one connection or one ping gets.

use std::io::ErrorKind;
use std::time::Duration;

use ipnet::{IpNet, Ipv4Net};
use serde::Serialize;
use twinat_netlink::nft::{IpVersion, Sender};
use twinat_netlink::route::Link;

use super::check::{Fault, Findings};
use super::context::{Context, Target};
use super::dial::{DialResult, Dialer, bind_to_a_port};
use super::evidence::Evidence;
use super::trace::{Loss, Trace};
use super::vpn;
use crate::dataplane::firewall::Firewalls;
use crate::dataplane::{Error, Sysctl, TableClient};
use crate::peer;
use crate::status::DropReason;
use crate::text::{escape, few};

/// A connection that failed is repeated under a trace, and waited for no longer than this.
const TRACE_WAIT: Duration = Duration::from_secs(1);

const SEE_NAT: &str = "see the checks rules and foreign-nat";

/// The way of one connection.
#[derive(Clone, Debug, Serialize)]
pub struct Journey {
    pub outcome: Outcome,
    pub hops: Vec<Hop>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    NotTranslated,
    NoRoute,
    /// The sites' `allow` forbids it.
    NotAllowed,
    /// A rule at this end stopped it.
    Dropped,
    NoAnswer,
    /// An ICMP error came back.
    Unreachable,
    Refused,
    Connected,
}

/// The connection's addresses at one place.
#[derive(Clone, Debug, Serialize)]
pub struct Hop {
    pub at: String,
    pub source: Option<Target>,
    pub destination: Target,
}

/// An outcome, with its evidence and its remedies.
pub(super) struct Diagnosis {
    pub outcome: Outcome,
    pub detail: String,
    pub remedies: Vec<String>,
}

/// What is known of a connection once it has been tried.
pub struct Attempt<'a> {
    context: &'a Context<'a>,
    /// The address that the socket was given.
    dialled: Target,
    /// The callee's real address.
    real: Target,
    /// The destination that it should have when it leaves this end.
    expected: Target,
    /// The device that `expected` is routed over.
    device: Option<&'a Link>,
    dial: DialResult,
    has_table: bool,
    is_refused: bool,
    /// A reason for which twinat dropped something meanwhile.
    dropped: Option<DropReason>,
    loss: Option<Loss>,
}

/// Why nothing was sent.
pub(super) struct NotTried {
    pub journey: Option<Journey>,
    pub findings: Findings,
}

/// A caller's end dials as its proxy would. A callee's end dials the real address, as its masquerade would.
pub(super) fn attempt<'a>(
    context: &'a Context<'a>,
    table: &mut TableClient,
    firewalls: &Firewalls,
    target: Target,
    refused: &[Ipv4Net],
) -> Result<Attempt<'a>, Box<NotTried>> {
    let Some((callee, real)) = context.callee_at(target.address) else {
        let name = context.callees();
        let flags = few(context.intent.callees().map(|site| site.range_flags()));
        let detail =
            format!("not translated: {} is in none of the {name}'s ranges, so it is not dialled", target.address);
        let remedy = format!("if it is a {name} host, add its range to {flags} on both ends");
        let (journey, findings) = conclude(Diagnosis::new(Outcome::NotTranslated, detail, remedy), Vec::new());
        return Err(NotTried { journey: Some(journey), findings }.into());
    };
    let real = target.at(real);
    let (dialled, expected) = match context.intent.is_outbound() {
        true => (target, target.at(context.classifier.in_tunnel(callee, real.address))),
        false => (real, real),
    };
    let dialer = Dialer::open(dialled, context.intent.proxy_senders()).map_err(|error| {
        let mut findings = Findings::default();
        let remedy = if target.port.is_none() {
            "give a TCP port, or run doctor with CAP_NET_RAW"
        } else {
            "run doctor as root"
        };
        findings.fail(format!("cannot open a socket to {dialled}: {error}"), remedy);
        NotTried { journey: None, findings }
    })?;

    let drops_before = table.drops()?;
    let dial = dialer.dial(context.request.timeout).map_err(Error::from)?;
    let drops_after = table.drops()?;
    let has_grown = |reason| drops_before.get(reason).is_some_and(|before| *before < drops_after[reason]);
    // What a peer sends unasked has nothing to do with this connection.
    let dropped = drops_after.keys().find(|&reason| *reason != DropReason::FromTunnel && has_grown(reason)).copied();

    let has_table = table.exists()?;
    let can_trace = has_table && context.intent.is_outbound() && target.port.is_some();
    let loss = (can_trace && dial.result.is_err()).then(|| trace(context, firewalls, dialled)).flatten();
    let device = context.device_to(expected.address);
    let is_refused = refused.iter().any(|&net| IpNet::V4(net).contains(&expected.address));
    Ok(Attempt { context, dialled, real, expected, device, dial, has_table, is_refused, dropped, loss })
}

/// Dials again, under a trace. `None` if that connects, or shows nothing.
pub(super) fn trace(context: &Context<'_>, firewalls: &Firewalls, target: Target) -> Option<Loss> {
    let dialer = Dialer::open(target, context.intent.proxy_senders()).ok()?;
    let trace = Trace::start(context, firewalls, bind_to_a_port(&dialer.socket).ok()?)?;
    dialer.dial(context.request.timeout.min(TRACE_WAIT)).ok()?.result.err()?;
    trace.finish(IpVersion::of(target.address))
}

pub(super) fn conclude(Diagnosis { outcome, detail, remedies }: Diagnosis, hops: Vec<Hop>) -> (Journey, Findings) {
    let mut findings = Findings::ok(&detail);
    if outcome != Outcome::Connected {
        remedies.into_iter().for_each(|remedy| findings.fail(&detail, remedy));
    }
    let width = hops.iter().map(|hop| hop.at.len()).max().unwrap_or(0);
    for Hop { at, source, destination } in &hops {
        let source = source.map_or("its own address".into(), |source| source.to_string());
        findings.note(format!("{at:width$}  {source} -> {destination}"));
    }
    (Journey { outcome, hops }, findings)
}

impl From<Error> for Box<NotTried> {
    fn from(error: Error) -> Self {
        NotTried { journey: None, findings: error.into() }.into()
    }
}

impl Diagnosis {
    pub fn new(outcome: Outcome, detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Diagnosis { outcome, detail: detail.into(), remedies: vec![remedy.into()] }
    }
}

impl Attempt<'_> {
    pub fn has_connected(&self) -> bool {
        self.dial.result.is_ok() && self.misdirected_to().is_none()
    }

    /// `culprits` are what the other checks have found in this connection's way.
    pub fn report(&self, culprits: &[&Fault], evidence: &Evidence) -> (Journey, Findings) {
        let elsewhere = self.misdirected_to().map(|actual| {
            let detail = format!("not translated: it went to {actual}, not to {}", self.expected);
            Diagnosis::new(Outcome::NotTranslated, detail, SEE_NAT)
        });
        let stopped_here = || self.context.intent.is_outbound().then(|| self.stopped_at_this_end()).flatten();
        let mut diagnosis = elsewhere.or_else(stopped_here).unwrap_or_else(|| self.answer(evidence));
        if let Some(culprit) = culprits.first().filter(|_| diagnosis.outcome != Outcome::Connected) {
            diagnosis.detail += &format!("; {}", culprit.detail);
            diagnosis.remedies = culprits.iter().map(|culprit| culprit.remedy.clone()).collect();
        }
        let hops = self.hops(diagnosis.outcome);
        conclude(diagnosis, hops)
    }

    /// Where another program's NAT has sent the connection. A callee may pass it on to another host, as kube-proxy does.
    fn misdirected_to(&self) -> Option<Target> {
        let actual = Target::from(self.dial.flow?.reply.source);
        let matters =
            if self.context.intent.is_outbound() { self.has_table } else { self.context.is_own(actual.address) };
        (matters && actual != self.expected).then_some(actual)
    }

    /// Why the connection did not enter the tunnel as it should, or its answer did not arrive, if this end is the cause.
    fn stopped_at_this_end(&self) -> Option<Diagnosis> {
        let untranslated = |how: String, remedy: &str| {
            Some(Diagnosis::new(Outcome::NotTranslated, format!("not translated: {how}"), remedy))
        };
        let no_route =
            |how: String, remedy: &str| Some(Diagnosis::new(Outcome::NoRoute, format!("no route: {how}"), remedy));
        let dropped = |how: &str, remedy: &str| {
            Some(Diagnosis::new(Outcome::Dropped, format!("dropped at this end: {how}"), remedy))
        };
        let site = &self.context.intent.local().name;
        let (dialled, expected) = (self.dialled.address, self.expected.address);
        let needs_nat = self.expected != self.dialled;

        if needs_nat && !self.has_table {
            return untranslated(
                format!("twinat's rules are missing, so {dialled} is the {site}'s own host"),
                "see the check rules",
            );
        }
        match self.device.map(|link| &link.name) {
            None => return no_route(format!("nothing leads to {expected}"), "see the checks tunnel and routes"),
            Some(device) if !self.context.intent.is_tunnel(device) => {
                return no_route(
                    format!("{expected} is routed over {device}, not into the tunnel"),
                    "see the check routes",
                );
            }
            Some(_) => {}
        }
        if self.dial.source.is_none() {
            let how = format!("the kernel needs a route to {dialled} before NAT can turn it into {expected}");
            return no_route(how, "see the check routes");
        }
        if let Some(Loss::Incoming(place)) = &self.loss {
            return dropped(&format!("its answer comes back, and is stopped {place}"), "see the check firewall");
        }
        if self.dial.flow.is_some() {
            return None;
        }

        // Conntrack has no entry, so the first packet was dropped here, or was never tracked.
        if self.is_refused {
            return dropped(
                &format!("the {} end maps {expected} differently", self.context.callees()),
                "see the check peer",
            );
        }
        match self.dropped {
            Some(DropReason::UnmappedSource) => {
                dropped("its source has no alias", &format!("see the checks {site}-address and foreign-nat"))
            }
            Some(reason @ (DropReason::Untranslated | DropReason::Untracked)) => untranslated(
                format!("twinat stopped it as {}, before it could reach the {site}'s own host", reason.name()),
                SEE_NAT,
            ),
            _ if needs_nat && self.dial.result.is_ok() => untranslated(
                format!("it was not tracked, and reached the {site}'s own {dialled}"),
                "see the check foreign-nat",
            ),
            _ if let Some(Loss::Outgoing(place)) = &self.loss => {
                dropped(&format!("it is stopped {place}"), "see the check firewall")
            }
            // Only a timeout proves a drop: without events, a refused connection leaves no entry either, and without
            // the table nothing may be tracked at all.
            _ if self.has_table && self.error_kind() == Some(ErrorKind::TimedOut) => {
                dropped("its first packet never left", "see the checks firewall and conntrack")
            }
            _ => None,
        }
    }

    /// What came back to a connection that left this end.
    fn answer(&self, evidence: &Evidence) -> Diagnosis {
        let real = self.real.address;
        let Err(error) = &self.dial.result else {
            let detail = if self.real.port.is_some() {
                format!("connected to {}", self.real)
            } else {
                format!("{real} answers a ping")
            };
            return Diagnosis::new(Outcome::Connected, detail, "");
        };
        let sent = if self.expected.address == real { "sent" } else { "translated and sent" };
        let look_further = self.advice(evidence);
        match error.kind() {
            ErrorKind::ConnectionRefused if self.dial.flow.is_none() && self.new_flows_are_reported() => {
                Diagnosis::new(Outcome::Dropped, "dropped at this end: a rule rejected it", "see the check firewall")
            }
            ErrorKind::ConnectionRefused if let Some(port) = self.real.port => Diagnosis::new(
                Outcome::Refused,
                format!("refused by the target: the way to {real} works, but its port {port} is closed"),
                "check the port, and that the service runs",
            ),
            _ if self.dial.source.is_none() => {
                Diagnosis::new(Outcome::NoRoute, format!("no route to {real}"), format!("add a route to {real}"))
            }
            ErrorKind::TimedOut => {
                let timeout = self.context.request.timeout;
                Diagnosis::new(
                    Outcome::NoAnswer,
                    format!("{sent}, but nothing comes back within {timeout:?}"),
                    look_further,
                )
            }
            _ => {
                Diagnosis::new(Outcome::Unreachable, format!("{sent}, but an error comes back: {error}"), look_further)
            }
        }
    }

    /// Where to look when the fault lies beyond this end.
    fn advice(&self, evidence: &Evidence) -> String {
        let (real, callee) = (self.real.address, self.context.callees());
        let host_is_up = format!("check that {real} is up, and that no network policy keeps the {callee} end from it");
        let ask_there = format!("run `twinat doctor --target {}` at the {callee} end", self.real);
        match (evidence.canary_near(real), self.device) {
            _ if !self.context.intent.is_outbound() => host_is_up,
            (Some((_, _, peer::Outcome::Answered)), _) => {
                format!("the tunnel works, so {host_is_up}; then {ask_there}")
            }
            (_, Some(tunnel)) => {
                format!("{}; then {ask_there}", vpn::advice(self.context, tunnel, self.expected.address))
            }
            (_, None) => ask_there,
        }
    }

    fn hops(&self, outcome: Outcome) -> Vec<Hop> {
        let at = match self.dial.identity {
            Some(Sender::Gid(gid)) => format!("proxy, as gid {gid}"),
            Some(Sender::Uid(uid)) => format!("proxy, as uid {uid}"),
            Some(Sender::Mark(mark)) => format!("proxy, as mark {mark:#x}"),
            None => "this end".into(),
        };
        let mut hops = vec![Hop { at, source: self.dial.source, destination: self.dialled }];
        if !self.context.intent.is_outbound() {
            return hops;
        }
        let has_left = !matches!(outcome, Outcome::NotTranslated | Outcome::NoRoute | Outcome::Dropped);
        if let Some(flow) = self.dial.flow {
            let tunnel = self.device.filter(|_| has_left);
            let at = tunnel.map_or("after NAT".into(), |device| format!("tunnel {}", escape(&device.name)));
            hops.push(Hop { at, source: Some(flow.reply.destination.into()), destination: flow.reply.source.into() });
        }
        if has_left {
            let at = format!("{} end, by the plan", self.context.callees());
            hops.push(Hop { at, source: None, destination: self.real });
        }
        hops
    }

    fn error_kind(&self) -> Option<ErrorKind> {
        self.dial.result.as_ref().err().map(std::io::Error::kind)
    }

    /// If so, a connection that conntrack did not report never left.
    fn new_flows_are_reported(&self) -> bool {
        self.has_table && Sysctl::conntrack("events").is_on()
    }
}
