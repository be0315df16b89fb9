//! `doctor --target`: how far one connection gets.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::Serialize;
use twinat_netlink::nft::Sender;
use twinat_netlink::route::Rtnl;

use super::check::Findings;
use super::context::Context;
use super::dial::{DialResult, dial};
use crate::dataplane::{Error, Sysctl, TableClient};
use crate::intent::Access;
use crate::status::DropReason;
use crate::text::{escape, few};

/// The way of one connection.
#[derive(Clone, Debug, Serialize)]
pub struct Trace {
    pub outcome: Outcome,
    pub hops: Vec<Hop>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    NotTranslated,
    NoRoute,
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
    pub source: Option<SocketAddr>,
    pub destination: SocketAddr,
}

/// An outcome, with its evidence and its remedy.
struct Diagnosis {
    outcome: Outcome,
    detail: String,
    remedy: String,
}

/// What is known of a connection once it has been tried.
struct Attempt<'a> {
    context: &'a Context<'a>,
    /// The address that the socket was given.
    dialled: SocketAddr,
    /// The callee's real address.
    real: SocketAddr,
    /// The destination that it should have when it leaves this end.
    expected: SocketAddr,
    /// The device that `expected` is routed over.
    device: Option<&'a str>,
    dial: DialResult,
    has_table: bool,
    is_refused: bool,
    /// A reason for which twinat dropped something meanwhile.
    dropped: Option<DropReason>,
}

/// A caller's end dials as its proxy would. A callee's end dials the real address, as its masquerade would.
pub fn follow(
    context: &Context<'_>,
    table: &mut TableClient,
    rtnl: &mut Rtnl,
    target: SocketAddr,
    timeout: Duration,
) -> Result<(Trace, Findings), Error> {
    let Some((callee, real)) = context.callee_at(target.ip()) else {
        let name = context.callees();
        let flags = few(context.intent.callees().map(|site| site.range_flags()));
        let detail = format!("not translated: {} is in none of the {name}'s ranges, so it is not dialled", target.ip());
        let remedy = format!("if it is a {name} host, add its range to {flags} on both ends");
        return Ok(conclude(Diagnosis::new(Outcome::NotTranslated, detail, remedy), Vec::new()));
    };
    let real = SocketAddr::new(real, target.port());
    let (dialled, expected, senders) = match &context.intent.access {
        Access::Outbound { proxy } => {
            let alias = SocketAddr::new(context.classifier.in_tunnel(callee, target.ip()), target.port());
            (target, alias, &proxy.senders[..])
        }
        Access::Inbound => (real, real, &[][..]),
    };
    let device = context.device_to(rtnl, expected.ip()).map(|link| link.name.as_str());
    let is_refused = table
        .recover(context.intent)?
        .inputs
        .refused
        .iter()
        .any(|net| matches!(expected.ip(), IpAddr::V4(ip) if net.contains(&ip)));
    let drops_before = table.drops()?;
    let dial = dial(dialled, senders, timeout)?;
    let drops_after = table.drops()?;
    let has_grown = |reason| drops_before.get(reason).is_some_and(|before| *before < drops_after[reason]);
    // What a peer sends unasked has nothing to do with this connection.
    let dropped = drops_after.keys().find(|&reason| *reason != DropReason::FromTunnel && has_grown(reason)).copied();

    let has_table = table.exists()?;
    let attempt = Attempt { context, dialled, real, expected, device, dial, has_table, is_refused, dropped };
    let stopped_here = context.intent.is_outbound().then(|| attempt.stopped_before_the_tunnel()).flatten();
    let diagnosis = stopped_here.unwrap_or_else(|| attempt.answer(timeout));
    let hops = attempt.hops(diagnosis.outcome);
    Ok(conclude(diagnosis, hops))
}

fn conclude(Diagnosis { outcome, detail, remedy }: Diagnosis, hops: Vec<Hop>) -> (Trace, Findings) {
    let mut findings = Findings::ok(&detail);
    if outcome != Outcome::Connected {
        findings.fail(detail, remedy);
    }
    let width = hops.iter().map(|hop| hop.at.len()).max().unwrap_or(0);
    for Hop { at, source, destination } in &hops {
        let source = source.map_or("its own address".into(), |source| source.to_string());
        findings.note(format!("{at:width$}  {source} -> {destination}"));
    }
    (Trace { outcome, hops }, findings)
}

impl Diagnosis {
    fn new(outcome: Outcome, detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Diagnosis { outcome, detail: detail.into(), remedy: remedy.into() }
    }
}

impl Attempt<'_> {
    /// Why the connection did not enter the tunnel as it should, if it did not.
    fn stopped_before_the_tunnel(&self) -> Option<Diagnosis> {
        const SEE_NAT: &str = "see the checks rules and foreign-nat";
        let untranslated = |how: String, remedy: &str| {
            Some(Diagnosis::new(Outcome::NotTranslated, format!("not translated: {how}"), remedy))
        };
        let no_route =
            |how: String, remedy: &str| Some(Diagnosis::new(Outcome::NoRoute, format!("no route: {how}"), remedy));
        let dropped = |how: &str, remedy: &str| {
            Some(Diagnosis::new(Outcome::Dropped, format!("dropped at this end: {how}"), remedy))
        };
        let site = &self.context.intent.local().name;
        let (dialled, expected) = (self.dialled.ip(), self.expected.ip());
        let needs_nat = self.expected != self.dialled;

        if needs_nat && !self.has_table {
            return untranslated(
                format!("twinat's rules are missing, so {dialled} is the {site}'s own host"),
                "see the check rules",
            );
        }
        if let Some(actual) = self.dial.flow.map(|flow| flow.reply.source).filter(|&actual| actual != self.expected) {
            return untranslated(format!("it went to {actual}, not to {}", self.expected), SEE_NAT);
        }
        match self.device {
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
            return no_route(how, "give this host a default route");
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
            // Only a timeout proves a drop: without events, a refused connection leaves no entry either, and without
            // the table nothing may be tracked at all.
            _ if self.has_table && self.error_kind() == Some(ErrorKind::TimedOut) => {
                dropped("its first packet never left", "see the checks firewall and conntrack")
            }
            _ => None,
        }
    }

    /// What came back to a connection that left this end.
    fn answer(&self, timeout: Duration) -> Diagnosis {
        let (real, port) = (self.real.ip(), self.real.port());
        let Err(error) = &self.dial.result else {
            return Diagnosis::new(Outcome::Connected, format!("connected to {}", self.real), "");
        };
        let sent = if self.expected.ip() == real { "sent" } else { "translated and sent" };
        let callee = self.context.callees();
        let is_outbound = self.context.intent.is_outbound();
        let look_further = match is_outbound {
            true => format!("run `twinat doctor --target {}` at the {callee} end", self.real),
            false => format!("check that {real} is up, and that no network policy keeps the {callee} end from it"),
        };
        match error.kind() {
            ErrorKind::ConnectionRefused if self.dial.flow.is_none() && self.new_flows_are_reported() => {
                Diagnosis::new(Outcome::Dropped, "dropped at this end: a rule rejected it", "see the check firewall")
            }
            ErrorKind::ConnectionRefused => Diagnosis::new(
                Outcome::Refused,
                format!("refused by the target: the way to {real} works, but its port {port} is closed"),
                "check the port, and that the service runs",
            ),
            _ if self.dial.source.is_none() => {
                Diagnosis::new(Outcome::NoRoute, format!("no route: {error}"), format!("add a route to {real}"))
            }
            ErrorKind::TimedOut => {
                let remedy = match is_outbound && !self.context.has_replicas() {
                    true => format!(
                        "check that OpenVPN's client is connected and has an iroute for {} (`twinat plan -o openvpn`); then {look_further}",
                        self.expected.ip()
                    ),
                    false => look_further,
                };
                Diagnosis::new(Outcome::NoAnswer, format!("{sent}, but nothing comes back within {timeout:?}"), remedy)
            }
            _ => {
                Diagnosis::new(Outcome::Unreachable, format!("{sent}, but an error comes back: {error}"), look_further)
            }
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
            let at = tunnel.map_or("after NAT".into(), |device| format!("tunnel {}", escape(device)));
            hops.push(Hop { at, source: Some(flow.reply.destination), destination: flow.reply.source });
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
        self.has_table && Sysctl::conntrack_events().is_on()
    }
}
