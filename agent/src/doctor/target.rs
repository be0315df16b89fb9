//! `doctor --target`: how far one connection gets.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use nat_core::{Side, Topology};
use serde::Serialize;

use super::dial::{Call, dial};
use super::{End, Findings, rules};
use crate::config::Proxy;
use crate::desired::DropReason;
use crate::kernel::nft::Nft;
use crate::kernel::{Error, Rtnl};
use crate::text::escape;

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

/// An outcome, its evidence and its remedy.
type Verdict = (Outcome, String, String);

/// What is known of a connection once it has been tried.
struct Attempt<'a> {
    end: &'a End<'a>,
    /// The shoot host's real address.
    real: SocketAddr,
    /// Where it is to go when it leaves this end.
    aimed: SocketAddr,
    /// The device that `aimed` is routed over.
    device: Option<&'a str>,
    call: Call,
    has_table: bool,
    is_refused: bool,
    /// A reason for which twinat dropped something meanwhile.
    dropped: Option<DropReason>,
}

/// The seed end dials as its proxy would. The shoot end dials the real address, as its masquerade would.
pub fn follow(
    end: &End<'_>,
    nft: &mut Nft,
    rtnl: &mut Rtnl,
    target: SocketAddr,
    timeout: Duration,
) -> Result<(Trace, Findings), Error> {
    let Some(real) = end.shoot_address(target.ip()).map(|real| SocketAddr::new(real, target.port())) else {
        let detail = format!("not translated: {} is in none of the shoot's ranges, so it is not dialled", target.ip());
        let remedy =
            "if it is a shoot host, add its range to --shoot-nodes, --shoot-pods or --shoot-services on both ends";
        return Ok(conclude((Outcome::NotTranslated, detail, remedy.into()), Vec::new()));
    };
    let (dialled, aimed, proxies) = match end.settings.side {
        Side::Seed => {
            let aimed = SocketAddr::new(end.alias(Side::Shoot, target.ip()), target.port());
            (target, aimed, &end.settings.proxy[..])
        }
        Side::Shoot => (real, real, &[][..]),
    };
    let device = end.way_to(rtnl, aimed.ip()).map(|link| link.name.as_str());
    let is_refused = rules::refused(nft)?.iter().any(|net| matches!(aimed.ip(), IpAddr::V4(ip) if net.contains(&ip)));
    let before = nft.drops()?;
    let call = dial(dialled, proxies, timeout)?;
    let grown =
        nft.drops()?.into_iter().filter(|(reason, count)| before.get(reason).is_some_and(|former| former < count));
    let dropped = grown.map(|(reason, _)| reason).find(|&reason| reason != DropReason::FromTunnel);
    let attempt = Attempt { end, real, aimed, device, call, has_table: nft.has_table()?, is_refused, dropped };
    let verdict = match end.settings.side {
        Side::Seed => attempt.stopped_at_seed(dialled).unwrap_or_else(|| attempt.answer(timeout)),
        Side::Shoot => attempt.answer(timeout),
    };
    let hops = attempt.hops(dialled, verdict.0);
    Ok(conclude(verdict, hops))
}

fn conclude((outcome, detail, remedy): Verdict, hops: Vec<Hop>) -> (Trace, Findings) {
    let mut findings = Findings::fine(&detail);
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

impl Attempt<'_> {
    /// Why the connection did not enter the tunnel as it should, if it did not.
    fn stopped_at_seed(&self, dialled: SocketAddr) -> Option<Verdict> {
        let (aimed, see) = (self.aimed, |check: &str| format!("see the check {check}"));
        let went_to = self.call.flow.map(|flow| flow.reply.source);
        let in_tunnel = self.device.is_some_and(|device| self.end.settings.is_tunnel(device));
        let untranslated =
            |how: String, remedy| Some((Outcome::NotTranslated, format!("not translated: {how}"), remedy));
        let no_route = |how: String, remedy| Some((Outcome::NoRoute, format!("no route: {how}"), remedy));
        let dropped = |how: String, remedy| Some((Outcome::Dropped, format!("dropped at this end: {how}"), remedy));
        match (went_to, self.dropped) {
            _ if aimed != dialled && !self.has_table => untranslated(
                format!("twinat's rules are missing, so {} is the seed's own host", dialled.ip()),
                see("rules"),
            ),
            (Some(other), _) if other != aimed => untranslated(
                format!("it went to {other}, not to {aimed}"),
                "see the checks rules and foreign-nat".into(),
            ),
            _ if !in_tunnel => match self.device {
                Some(device) => {
                    no_route(format!("{} is routed over {device}, not into the tunnel", aimed.ip()), see("routes"))
                }
                None => no_route(format!("nothing leads to {}", aimed.ip()), "see the checks tunnel and routes".into()),
            },
            _ if self.call.source.is_none() => no_route(
                format!("the kernel needs a route to {} before NAT can turn it into {}", dialled.ip(), aimed.ip()),
                "give this host a default route".into(),
            ),
            (None, _) if self.is_refused => {
                dropped(format!("the shoot end maps {} differently", aimed.ip()), see("peer"))
            }
            (None, Some(DropReason::UnmappedSource)) => {
                dropped("its source has no alias".into(), "see the checks seed-address and foreign-nat".into())
            }
            (None, Some(reason @ (DropReason::Untranslated | DropReason::Untracked))) => untranslated(
                format!("twinat stopped it as {}, before it could reach the seed's own host", reason.name()),
                "see the checks rules and foreign-nat".into(),
            ),
            (None, _) if self.call.result.is_ok() && aimed != dialled => untranslated(
                format!("it was not tracked, and reached the seed's own {}", dialled.ip()),
                see("foreign-nat"),
            ),
            // Without events, conntrack keeps no trace of a connection that was refused. Without rules it tracks none.
            (None, _) if self.kind() == Some(ErrorKind::TimedOut) && self.has_table => {
                dropped("its first packet never left".into(), "see the checks firewall and conntrack".into())
            }
            _ => None,
        }
    }

    /// What came back to a connection that left this end.
    fn answer(&self, timeout: Duration) -> Verdict {
        let (settings, real) = (self.end.settings, self.real);
        let sent = if self.aimed.ip() == real.ip() { "sent" } else { "translated and sent" };
        let in_shoot =
            format!("check that {} is up, and that no network policy keeps the shoot end from it", real.ip());
        let further = format!("run `twinat doctor --target {real}` at the shoot end");
        match (&self.call.result, self.kind()) {
            (Ok(()), _) => (Outcome::Connected, format!("connected to {real}"), String::new()),
            (_, Some(ErrorKind::ConnectionRefused)) if self.call.flow.is_none() && self.events_are_heard() => {
                (Outcome::Dropped, "dropped at this end: a rule rejected it".into(), "see the check firewall".into())
            }
            (_, Some(ErrorKind::ConnectionRefused)) => (
                Outcome::Refused,
                format!(
                    "refused by the target: the way to {} works, but its port {} is closed",
                    real.ip(),
                    real.port()
                ),
                "check the port, and that the service runs".into(),
            ),
            (Err(error), _) if self.call.source.is_none() => {
                (Outcome::NoRoute, format!("no route: {error}"), format!("add a route to {}", real.ip()))
            }
            (_, Some(ErrorKind::TimedOut)) => {
                let remedy = match (settings.side, settings.topology) {
                    (Side::Seed, Topology::NonHa) => format!(
                        "check that OpenVPN's client is connected and has an iroute for {} (`twinat plan -o openvpn`); then {further}",
                        self.aimed.ip()
                    ),
                    (Side::Seed, Topology::Ha) => further,
                    (Side::Shoot, _) => in_shoot,
                };
                (Outcome::NoAnswer, format!("{sent}, but nothing comes back within {timeout:?}"), remedy)
            }
            (Err(error), _) => {
                let remedy = if settings.side == Side::Seed { further } else { in_shoot };
                (Outcome::Unreachable, format!("{sent}, but an error comes back: {error}"), remedy)
            }
        }
    }

    fn hops(&self, dialled: SocketAddr, outcome: Outcome) -> Vec<Hop> {
        let at = match self.call.identity {
            Some(Proxy::Gid(gid)) => format!("proxy, as gid {gid}"),
            Some(Proxy::Uid(uid)) => format!("proxy, as uid {uid}"),
            Some(Proxy::Mark(mark)) => format!("proxy, as mark {mark:#x}"),
            None => "this end".into(),
        };
        let mut hops = vec![Hop { at, source: self.call.source, destination: dialled }];
        let left = !matches!(outcome, Outcome::NotTranslated | Outcome::NoRoute | Outcome::Dropped);
        if self.end.settings.side == Side::Seed {
            let at =
                self.device.filter(|_| left).map_or("after NAT".into(), |device| format!("tunnel {}", escape(device)));
            hops.extend(self.call.flow.map(|flow| Hop {
                at,
                source: Some(flow.reply.destination),
                destination: flow.reply.source,
            }));
            hops.extend(left.then(|| Hop {
                at: "shoot end, by the plan".into(),
                source: None,
                destination: self.real,
            }));
        }
        hops
    }

    fn kind(&self) -> Option<ErrorKind> {
        self.call.result.as_ref().err().map(std::io::Error::kind)
    }

    /// If so, a connection that is not in conntrack never left.
    fn events_are_heard(&self) -> bool {
        self.has_table
            && std::fs::read_to_string("/proc/sys/net/netfilter/nf_conntrack_events")
                .is_ok_and(|mode| mode.trim() != "0")
    }
}
